package engine

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/touch"
	"github.com/vkattn/vkattn/spirv"
)

// Grid is the size of a dispatch. It is plain data.
type Grid struct {
	// X, Y and Z count workgroups. A zero Y or Z means 1; a zero X records nothing.
	X, Y, Z int
	// Work estimates the cost: multiply-adds, plus 8 for each byte moved.
	// It decides where a recording is cut into submissions.
	Work int64
}

// Arg is one argument of a dispatch. It is plain data.
type Arg struct {
	name   string
	memory Range
	word   uint32
	role   role
	kind   spirv.Kind
}

type role uint8

const (
	roleBind role = iota
	roleUnused
	rolePush
	roleReads
	roleWrites
	roleTouches
)

// Bind gives a range to the storage block of that name. It must start at a multiple of
// [Limits.BindingAlignment], as [Range.Aligned] does. An empty range is like [Unused].
func Bind(block string, r Range) Arg { return Arg{role: roleBind, name: block, memory: r} }

// Unused gives a placeholder to a block that this dispatch does not touch, if the shader has it.
func Unused(block string) Arg { return Arg{role: roleUnused, name: block} }

// Uint sets a uint push constant.
func Uint(name string, v uint32) Arg {
	return Arg{role: rolePush, kind: spirv.Uint, name: name, word: v}
}

// Int sets an int push constant.
func Int(name string, v int32) Arg {
	return Arg{role: rolePush, kind: spirv.Int, name: name, word: uint32(v)}
}

// Float sets a float push constant.
func Float(name string, v float32) Arg {
	return Arg{role: rolePush, kind: spirv.Float, name: name, word: math.Float32bits(v)}
}

// Reads declares memory that the shader reads by address, for barriers and lifetime.
func Reads(r Range) Arg { return Arg{role: roleReads, memory: r} }

// Writes declares memory that the shader writes, and may read, by address.
func Writes(r Range) Arg { return Arg{role: roleWrites, memory: r} }

// touches is kernel.Touches, which has the contract.
func touches(block string, r Range) Arg { return Arg{role: roleTouches, name: block, memory: r} }

func init() { touch.Declare = touches }

// Dispatch runs a pipeline. args must give every storage block and push constant once, by its
// GLSL name. Barriers follow from the blocks' readonly qualifiers and from where ranges overlap.
func (r *Recording) Dispatch(p *Pipeline, g Grid, args ...Arg) {
	switch {
	case !r.open():
	case p == nil || p.dev == nil:
		r.Fail(fmt.Errorf("%w: Dispatch got a nil pipeline", ErrInvalid))
	case p.dev != r.dev:
		r.Fail(fmt.Errorf("%w: pipeline %s belongs to another Device (%s)", ErrWrongDevice, p.module.Name(), p.dev.info.Name))
	case g.X != 0:
		if err := r.dispatch(p, g, args); err != nil {
			r.Fail(fmt.Errorf("dispatch %s: %w", p.module.Name(), err))
		}
	}
}

func (r *recorder) dispatch(p *Pipeline, g Grid, args []Arg) error {
	c := command{op: opDispatch, pipeline: p, push: len(r.pushes)}
	for axis, n := range [3]int{g.X, g.Y, g.Z} {
		if n < 0 {
			return fmt.Errorf("%w: %d workgroups along %c", ErrInvalid, n, "XYZ"[axis])
		}
		if limit := r.device.info.Limits.Groups[axis]; n > limit {
			return fmt.Errorf("%w: %d workgroups along %c, and the limit is %d", ErrLimit, n, "XYZ"[axis], limit)
		}
		c.groups[axis] = uint32(max(n, 1))
	}
	given := arguments{
		descriptors: extend(&r.descriptors, len(p.bindings)), texels: extend(&r.texels, p.layout.texels), words: extend(&r.pushes, p.layout.pushWords),
	}
	if err := given.findPartial(p, args); err != nil {
		return err
	}
	for i := range args {
		var err error
		switch a := &args[i]; a.role {
		case rolePush:
			err = given.push(p, a)
		case roleBind, roleUnused:
			err = r.bind(p, a, &given)
		case roleReads:
			err = r.reach(a.memory, reading)
		case roleWrites:
			err = r.reach(a.memory, writing)
		case roleTouches: // below, once every block is bound
		}
		if err != nil {
			return err
		}
	}
	if i := bits.TrailingZeros64(^given.bound); i < len(p.bindings) {
		return fmt.Errorf("%w: block %v (binding %d) was not given", ErrInvalid, p.bindings[i].Names, p.bindings[i].Index)
	}
	if i := bits.TrailingZeros64(^given.pushed); i < len(p.push) {
		return fmt.Errorf("%w: push constant %s was not given", ErrInvalid, p.push[i].Name)
	}
	for i := 0; i < len(args) && given.partial != 0; i++ {
		if a := &args[i]; a.touches() {
			if err := r.touch(p, a, &given); err != nil {
				return fmt.Errorf("touched part of block %s: %w", a.name, err)
			}
		}
	}
	r.add(c, g.Work)
	return nil
}

func (a *Arg) touches() bool { return a.role == roleTouches && a.memory != Range{} }

// findPartial notes the blocks that have a Touches.
func (given *arguments) findPartial(p *Pipeline, args []Arg) error {
	for i := range args {
		if a := &args[i]; a.touches() {
			binding, ok := p.bindingName[a.name]
			if !ok {
				return fmt.Errorf("%w: the shader has no block %q", ErrInvalid, a.name)
			}
			given.partial |= 1 << binding
		}
	}
	return nil
}

// touch notes a Touches, once its block is bound.
func (r *recorder) touch(p *Pipeline, a *Arg, given *arguments) error {
	if err := a.memory.usableOn(r.device); err != nil || a.memory.size == 0 {
		return err
	}
	i := p.bindingName[a.name]
	part, bound := a.memory.span(), given.descriptors[i]
	if part.buffer != bound.Buffer || uint64(part.start) < bound.Offset || uint64(part.end) > bound.Offset+bound.Range {
		return fmt.Errorf("%w: it is not within the bound range", ErrInvalid)
	}
	part.start, part.end = part.start&^3, roundUp(part.end, 4) // shaders reach bytes by their word
	if p.bindings[i].Write {
		r.accesses = append(r.accesses, access{part, writing})
	}
	return nil
}

// reach notes memory that a shader finds by its address.
func (r *recorder) reach(memory Range, mode mode) error {
	if memory == (Range{}) {
		return nil
	}
	if err := r.use(memory, mode); err != nil {
		return err
	}
	if r.device.info.Features.Addresses && memory.Address() == 0 {
		return fmt.Errorf("%w: the shader reaches a wrapped buffer by address, and its Buffer.Address is 0", ErrInvalid)
	}
	return nil
}

// extend appends n zeros to s and returns them.
func extend[T any](s *[]T, n int) []T {
	start := len(*s)
	*s = slices.Grow(*s, n)[:start+n]
	clear((*s)[start:])
	return (*s)[start:]
}

// arguments collects those of one dispatch.
type arguments struct {
	descriptors            []vk.DescriptorBufferInfo
	texels                 []texelBinding
	words                  []uint32
	bound, partial, pushed uint64 // by index in the pipeline's lists
}

func (given *arguments) push(p *Pipeline, a *Arg) error {
	i, ok := p.pushName[a.name]
	switch {
	case !ok:
		return fmt.Errorf("%w: the shader has no push constant %q", ErrInvalid, a.name)
	case given.pushed>>i&1 != 0:
		return fmt.Errorf("%w: push constant %s was given twice", ErrInvalid, a.name)
	case p.push[i].Kind != a.kind:
		return fmt.Errorf("%w: push constant %s is a %v and was given a %v", ErrInvalid, a.name, p.push[i].Kind, a.kind)
	}
	given.pushed |= 1 << i
	given.words[p.push[i].Offset/4] = a.word
	return nil
}

func (r *recorder) bind(p *Pipeline, a *Arg, given *arguments) error {
	i, ok := p.bindingName[a.name]
	switch {
	case !ok && a.role == roleUnused:
		return nil
	case !ok:
		return fmt.Errorf("%w: the shader has no block %q", ErrInvalid, a.name)
	case given.bound>>i&1 != 0:
		return fmt.Errorf("%w: block %s was given twice", ErrInvalid, a.name)
	}
	given.bound |= 1 << i
	memory, err := r.bindable(a, p.bindings[i].Write)
	mode := reading
	switch {
	case !p.bindings[i].Write:
	case given.partial>>i&1 != 0:
		mode = sharing
	default:
		mode = writing
	}
	if err == nil {
		err = r.use(memory, mode)
	}
	if err == nil && p.bindings[i].Texels {
		err = given.bindTexels(p, i, memory)
	}
	if err != nil {
		return fmt.Errorf("block %s: %w", a.name, err)
	}
	given.descriptors[i] = vk.DescriptorBufferInfo{Buffer: memory.storage.buffer, Offset: uint64(memory.start()), Range: uint64(memory.size)}
	return nil
}

func (given *arguments) bindTexels(p *Pipeline, binding int, memory Range) error {
	if memory.storage.block == nil || memory.storage.pooled {
		return fmt.Errorf("%w: texels come from a tensor of NewTensor, not from a wrapped buffer, scratch or an input", ErrInvalid)
	}
	earlier := 0
	for _, b := range p.bindings[:binding] {
		if b.Texels {
			earlier++
		}
	}
	given.texels[earlier].memory = memory
	return nil
}

// bindable returns the range that the descriptor of an argument covers.
func (r *recorder) bindable(a *Arg, write bool) (Range, error) {
	memory, limits := a.memory, &r.device.info.Limits
	if a.role == roleBind {
		if err := memory.usableOn(r.device); err != nil {
			return Range{}, err
		}
	}
	switch {
	case memory.size == 0:
		return r.placeholder(write)
	case memory.offset&int64(limits.BindingAlignment-1) != 0:
		return Range{}, fmt.Errorf("%w: offset %d is not a multiple of BindingAlignment %d; see Range.Aligned",
			ErrInvalid, memory.offset, limits.BindingAlignment)
	case memory.size > limits.BindingBytes:
		return Range{}, fmt.Errorf("%w: %d bytes, and BindingBytes is %d", ErrLimit, memory.size, limits.BindingBytes)
	case memory.storage.pooled:
		memory.size = roundUp(memory.offset+memory.size, padding) - memory.offset
	default:
		memory.size = roundUp(memory.size, 4) // shaders reach the last bytes by their word
	}
	return memory, nil
}

// placeholderSlots is how many writable placeholders a recording uses before it repeats one.
const placeholderSlots = 1024

// placeholder returns memory for an unused binding. Writable bindings take turns over many
// slots, because to the validation layer each is a write that needs a barrier.
func (r *recorder) placeholder(write bool) (Range, error) {
	d := r.device
	s := d.memory.placeholder.Load()
	if s == nil {
		if err := d.enter(); err != nil {
			return Range{}, err
		}
		defer d.leave()
		fresh, err := d.memory.allocate(forShaders, (placeholderSlots+1)*granule)
		if err != nil {
			return Range{}, err
		}
		if !d.memory.placeholder.CompareAndSwap(nil, fresh) {
			d.memory.release(fresh)
		}
		s = d.memory.placeholder.Load()
	}
	memory := Range{storage: s, size: granule}
	if write {
		memory.offset = (1 + r.placeholders%placeholderSlots) * granule
		r.placeholders++
	}
	return memory, nil
}
