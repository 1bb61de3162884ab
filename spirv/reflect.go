package spirv

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// These bounds are far above what devices offer. They keep a damaged module
// from costing more time or memory than its size warrants.
const (
	maxBindingIndex = 1023
	maxPushBytes    = 4096
	maxPushDepth    = 16
)

func errStripped(what string) error {
	return fmt.Errorf("%w: %s has no name; keep the names when compiling (glslc -O needs -g)", ErrUnsupported, what)
}

// bindings merges the blocks that alias a binding.
func (d *declarations) bindings() ([]Binding, error) {
	byIndex := map[int]Binding{}
	named := map[string]bool{}
	for _, variable := range d.variables {
		if class := variable[3]; class != storageBuffer && class != storageUniform && class != storageUniformConstant {
			continue
		}
		block, err := d.block(variable)
		if err != nil {
			return nil, err
		}
		name := block.Names[0]
		if named[name] {
			return nil, fmt.Errorf("%w: two buffer blocks are named %q", ErrUnsupported, name)
		}
		named[name] = true
		other, aliased := byIndex[block.Index]
		if aliased && other.Texels != block.Texels {
			return nil, fmt.Errorf("%w: binding %d is both a buffer block and an image", ErrUnsupported, block.Index)
		}
		byIndex[block.Index] = Binding{block.Index, append(other.Names, name), block.Read || other.Read, block.Write || other.Write, block.Texels}
	}
	bindings := slices.SortedFunc(maps.Values(byIndex), func(a, b Binding) int { return cmp.Compare(a.Index, b.Index) })
	for _, b := range bindings {
		slices.Sort(b.Names)
	}
	return bindings, nil
}

// block describes one descriptor variable.
func (d *declarations) block(variable instruction) (Binding, error) {
	id := variable[2]
	typeID, err := d.pointee(variable)
	if err != nil {
		return Binding{}, err
	}
	index, bound := d.decoration(whole(id), decorationBinding)
	set, _ := d.decoration(whole(id), decorationDescriptorSet)
	blockType, name := d.defined[typeID], d.names[whole(typeID)]
	switch {
	case !bound:
		return Binding{}, fmt.Errorf("%w: variable %d has no binding", ErrInvalid, id)
	case set != 0:
		return Binding{}, fmt.Errorf("%w: binding %d is in descriptor set %d, not in set 0", ErrUnsupported, index, set)
	case index > maxBindingIndex:
		return Binding{}, fmt.Errorf("%w: binding %d is above the limit of %d", ErrUnsupported, index, maxBindingIndex)
	case blockType.op() == opTypeArray || blockType.op() == opTypeRuntimeArray:
		return Binding{}, fmt.Errorf("%w: binding %d is an array of descriptors", ErrUnsupported, index)
	case d.isTexels(id, blockType) && d.names[whole(id)] != "":
		return Binding{Index: int(index), Names: []string{d.names[whole(id)]}, Read: true, Texels: true}, nil
	case blockType.op() != opTypeStruct, variable[3] != storageBuffer && !d.has(whole(typeID), decorationBufferBlock):
		return Binding{}, fmt.Errorf("%w: binding %d is not a storage buffer; declare it as a buffer block", ErrUnsupported, index)
	case name == "":
		return Binding{}, errStripped(fmt.Sprintf("binding %d", index))
	}
	// A qualifier sits on the variable or on every member, as the compiler prefers.
	allows := func(ban uint32) bool {
		for i := range blockType[2:] {
			if !d.has(member(typeID, i), ban) {
				return !d.has(whole(id), ban)
			}
		}
		return false
	}
	return Binding{int(index), []string{name}, allows(decorationNonReadable), allows(decorationNonWritable), false}, nil
}

// isTexels reports whether a variable is a readonly rgba32ui uimageBuffer.
func (d *declarations) isTexels(variable uint32, t instruction) bool {
	const buffer, storage, rgba32ui = 5, 2, 30
	return t.op() == opTypeImage && t[3] == buffer && t[7] == storage && t[8] == rgba32ui && d.has(whole(variable), decorationNonWritable)
}

// kind returns the kind of a 32-bit scalar type or bool, and 0 for any other type.
func (d *declarations) kind(typeID uint32) Kind {
	switch t := d.defined[typeID]; {
	case t.op() == opTypeBool:
		return Bool
	case t.op() == opTypeFloat && t[2] == 32:
		return Float
	case t.op() == opTypeInt && t[2] == 32 && t[3] == 0:
		return Uint
	case t.op() == opTypeInt && t[2] == 32:
		return Int
	}
	return 0
}

// constants lists the specialization constants, and gives all that share an ID
// the default of the named one by changing the code.
func (d *declarations) constants() ([]Constant, error) {
	byID := map[uint32][]instruction{}
	for _, in := range d.ordered {
		if op := in.op(); op == opSpecConstant || op == opSpecConstantTrue || op == opSpecConstantFalse {
			if id, ok := d.decoration(whole(in[2]), decorationSpecID); ok {
				byID[id] = append(byID[id], in)
			}
		}
	}
	axes := d.axisNames()
	var constants []Constant
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		aliases := byID[id]
		named := aliases[max(0, slices.IndexFunc(aliases, func(in instruction) bool { return d.names[whole(in[2])] != "" }))]
		c := Constant{ID: id, Name: cmp.Or(d.names[whole(named[2])], axes[named[2]]), Kind: d.kind(named[1]), Default: uint32(literalBits(named))}
		if c.Name == "" {
			return nil, errStripped(fmt.Sprintf("specialization constant %d", id))
		}
		if c.Kind == 0 {
			return nil, fmt.Errorf("%w: specialization constant %s is not a bool or a 32-bit scalar", ErrUnsupported, c.Name)
		}
		for _, in := range aliases {
			if in.op() == opSpecConstant {
				in[3] = c.Default
			}
		}
		constants = append(constants, c)
	}
	return constants, nil
}

// axisNames names the IDs that serve as workgroup dimensions.
func (d *declarations) axisNames() map[uint32]string {
	names := map[uint32]string{}
	for axis, id := range d.workgroupIDs() {
		names[id] = cmp.Or(names[id], "local_size_"+"xyz"[axis:axis+1])
	}
	return names
}

// workgroupIDs returns the three constants that give the workgroup size, or nil if literals give it.
func (d *declarations) workgroupIDs() []uint32 {
	for _, in := range d.ordered {
		if (in.op() == opConstantComposite || in.op() == opSpecConstantComposite) && len(in) == 6 {
			if builtIn, _ := d.decoration(whole(in[2]), decorationBuiltIn); builtIn == builtInWorkgroupSize {
				return in[3:]
			}
		}
	}
	if d.localSize != nil && d.localSize[2] == modeLocalSizeID {
		return d.localSize[3:]
	}
	return nil
}

func (d *declarations) pushFields() ([]Field, error) {
	f := flattener{d: d}
	for _, variable := range d.variables {
		if variable[3] != storagePushConstant {
			continue
		}
		typeID, err := d.pointee(variable)
		if err != nil {
			return nil, err
		}
		if err := f.add("", typeID, 0, 0); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(f.fields, func(a, b Field) int { return cmp.Compare(a.Offset, b.Offset) })
	return f.fields, nil
}

// flattener turns the push constant block into 32-bit fields. Each call of add
// fills a new word or fails, which bounds the work.
type flattener struct {
	d      *declarations
	fields []Field
	taken  [maxPushBytes / wordBytes]bool
}

func (f *flattener) add(name string, typeID uint32, offset uint64, depth int) error {
	if depth > maxPushDepth {
		return fmt.Errorf("%w: push constants nest deeper than %d levels", ErrUnsupported, maxPushDepth)
	}
	if kind := f.d.kind(typeID); kind != 0 {
		return f.addWord(name, kind, offset)
	}
	switch t := f.d.defined[typeID]; t.op() {
	case opTypeInt, opTypePointer:
		if t.op() == opTypePointer || t[2] == 64 {
			return cmp.Or(f.addWord(name+"[0]", Uint, offset), f.addWord(name+"[1]", Uint, offset+wordBytes))
		}
	case opTypeVector:
		stride := uint32(wordBytes)
		if f.d.kind(t[2]) == 0 {
			stride *= 2
		}
		return f.addElements(name, t[2], t[3], offset, stride, depth)
	case opTypeArray:
		if length := f.d.defined[t[3]]; length.op() == opConstant {
			stride, _ := f.d.decoration(whole(typeID), decorationArrayStride)
			return f.addElements(name, t[2], length[3], offset, stride, depth)
		}
	case opTypeStruct:
		if len(t) > 2 {
			return f.addMembers(name, t, offset, depth)
		}
	}
	return fmt.Errorf("%w: push constant %q must be a 32-bit scalar, a 64-bit integer, a buffer reference, "+
		"or a vector, struct or fixed array of those", ErrUnsupported, name)
}

func (f *flattener) addElements(name string, typeID, count uint32, offset uint64, stride uint32, depth int) error {
	if count == 0 {
		return fmt.Errorf("%w: push constant %q has no elements", ErrInvalid, name)
	}
	for i := range uint64(count) {
		if err := f.add(fmt.Sprintf("%s[%d]", name, i), typeID, offset+i*uint64(stride), depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (f *flattener) addMembers(prefix string, block instruction, offset uint64, depth int) error {
	if prefix != "" {
		prefix += "."
	}
	for i, typeID := range block[2:] {
		name := f.d.names[member(block[1], i)]
		if name == "" {
			return errStripped(fmt.Sprintf("push constant %d", i))
		}
		within, _ := f.d.decoration(member(block[1], i), decorationOffset)
		if err := f.add(prefix+name, typeID, offset+uint64(within), depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (f *flattener) addWord(name string, kind Kind, offset uint64) error {
	if offset >= maxPushBytes {
		return fmt.Errorf("%w: push constant %q lies past the limit of %d bytes", ErrUnsupported, name, maxPushBytes)
	}
	if offset%wordBytes != 0 || f.taken[offset/wordBytes] {
		return fmt.Errorf("%w: push constant %q at offset %d is unaligned or overlaps another", ErrInvalid, name, offset)
	}
	f.taken[offset/wordBytes] = true
	f.fields = append(f.fields, Field{name, int(offset), kind})
	return nil
}
