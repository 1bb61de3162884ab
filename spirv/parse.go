package spirv

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unicode/utf8"
)

// Parse reads a compiled compute shader, of either byte order, and keeps no
// reference to code. The module must have one entry point, "main"; keep its
// names (glslc -O strips them unless -g is given); and use only storage
// buffers and [Binding.Texels] of set 0, 32-bit specialization constants, and
// push constants made of 32-bit scalars, 64-bit integers and buffer references.
//
// Parse checks the structure and the interface, not the function bodies. A
// driver may crash on code that spirv-val would refuse.
//
// GLSL gives local_size_x_id a default of its own, even when a named constant
// has the same ID. Parse makes the named default hold for both, in the code too.
func Parse(code []byte) (*Module, error) { return parse("shader", code) }

func parse(name string, code []byte) (*Module, error) {
	words, err := decodeWords(code)
	if err != nil {
		return nil, err
	}
	d, err := scan(words)
	if err != nil {
		return nil, err
	}
	slices.Sort(d.capabilities)
	m := &Module{name: name, code: words, capabilities: slices.Compact(d.capabilities)}
	if m.bindings, err = d.bindings(); err != nil {
		return nil, err
	}
	if m.constants, err = d.constants(); err != nil {
		return nil, err
	}
	if m.push, err = d.pushFields(); err != nil {
		return nil, err
	}
	if m.sizes, err = d.sizes(); err != nil {
		return nil, err
	}
	return m, nil
}

func decodeWords(code []byte) ([]uint32, error) {
	if len(code) < headerWords*wordBytes {
		return nil, fmt.Errorf("%w: %d bytes of code, fewer than the %d of a SPIR-V header",
			ErrInvalid, len(code), headerWords*wordBytes)
	}
	var order binary.ByteOrder
	switch {
	case binary.LittleEndian.Uint32(code) == magic:
		order = binary.LittleEndian
	case binary.BigEndian.Uint32(code) == magic:
		order = binary.BigEndian
	case utf8.Valid(code) && !slices.Contains(code, 0):
		return nil, fmt.Errorf("%w: the code is text, not SPIR-V; Compile takes GLSL", ErrInvalid)
	default:
		return nil, fmt.Errorf("%w: the code starts with %#x, not with the SPIR-V magic number", ErrInvalid, code[:wordBytes])
	}
	if len(code)%wordBytes != 0 {
		return nil, fmt.Errorf("%w: the code is cut short: %d bytes are not whole words", ErrInvalid, len(code))
	}
	words := make([]uint32, len(code)/wordBytes)
	for i := range words {
		words[i] = order.Uint32(code[i*wordBytes:])
	}
	return words, nil
}

// instruction is a view of one instruction's words.
type instruction []uint32

func (in instruction) op() uint32 {
	if len(in) == 0 {
		return 0
	}
	return in[0] & 0xffff
}

// target is what a name or a decoration applies to: an ID, or a member of a struct.
type target struct {
	id     uint32
	member int64 // -1 for the ID itself
}

func whole(id uint32) target         { return target{id, -1} }
func member(id uint32, i int) target { return target{id, int64(i)} }

type decoration struct {
	target
	kind uint32
}

// declarations indexes the part of a module that lies outside its functions.
type declarations struct {
	names        map[target]string
	decorations  map[decoration]uint32 // the first literal, or 0
	defined      map[uint32]instruction
	ordered      []instruction // types and constants, each after its operands
	variables    []instruction
	capabilities []uint32
	entryPoints  []instruction
	localSize    instruction
}

// scan splits the words into instructions, and checks that the module is whole.
func scan(words []uint32) (*declarations, error) {
	d := &declarations{
		names:       map[target]string{},
		decorations: map[decoration]uint32{},
		defined:     map[uint32]instruction{},
	}
	functions := map[uint32]bool{}
	var called []uint32
	inFunction := false
	for at := headerWords; at < len(words); {
		op, count := words[at]&0xffff, int(words[at]>>16)
		if count <= leastOperands(op) {
			return nil, fmt.Errorf("%w: the instruction at word %d (opcode %d) has only %d words", ErrInvalid, at, op, count)
		}
		if count > len(words)-at {
			return nil, fmt.Errorf("%w: the code is cut short in the instruction at word %d", ErrInvalid, at)
		}
		in := instruction(words[at : at+count])
		at += count
		switch {
		case op == opFunction:
			functions[in[2]], inFunction = true, true
		case op == opFunctionEnd:
			inFunction = false
		case op == opFunctionCall:
			called = append(called, in[3])
		case !inFunction:
			if err := d.add(in); err != nil {
				return nil, err
			}
		}
	}
	for _, entry := range d.entryPoints {
		called = append(called, entry[2])
	}
	if inFunction || len(functions) == 0 || slices.ContainsFunc(called, func(id uint32) bool { return !functions[id] }) {
		return nil, fmt.Errorf("%w: the code is cut short: a function is missing or unfinished", ErrInvalid)
	}
	return d, d.checkEntryPoint()
}

func (d *declarations) add(in instruction) error {
	switch in.op() {
	case opCapability:
		d.capabilities = append(d.capabilities, in[1])
	case opEntryPoint:
		d.entryPoints = append(d.entryPoints, in)
	case opExecutionMode, opExecutionModeID:
		if (in[2] == modeLocalSize || in[2] == modeLocalSizeID) && len(in) == 6 {
			d.localSize = in
		}
	case opName:
		d.names[whole(in[1])] = decodeString(in[2:])
	case opMemberName:
		d.names[target{in[1], int64(in[2])}] = decodeString(in[3:])
	case opDecorate:
		d.decorate(whole(in[1]), in[2:])
	case opMemberDecorate:
		d.decorate(target{in[1], int64(in[2])}, in[3:])
	case opVariable:
		d.variables = append(d.variables, in)
	case opTypeForwardPointer:
		d.ordered = append(d.ordered, in)
	case opTypeBool, opTypeInt, opTypeFloat, opTypeVector, opTypeMatrix, opTypeImage, opTypeArray,
		opTypeRuntimeArray, opTypeStruct, opTypePointer:
		return d.define(in[1], in)
	case opUndef, opConstantTrue, opConstantFalse, opConstant, opConstantComposite, opConstantNull,
		opSpecConstantTrue, opSpecConstantFalse, opSpecConstant, opSpecConstantComposite, opSpecConstantOp:
		return d.define(in[2], in)
	}
	return nil
}

func (d *declarations) define(id uint32, in instruction) error {
	if _, twice := d.defined[id]; twice {
		return fmt.Errorf("%w: ID %d is defined twice", ErrInvalid, id)
	}
	d.defined[id] = in
	d.ordered = append(d.ordered, in)
	return nil
}

func (d *declarations) decorate(t target, operands []uint32) {
	var literal uint32
	if len(operands) > 1 {
		literal = operands[1]
	}
	d.decorations[decoration{t, operands[0]}] = literal
}

func (d *declarations) decoration(t target, kind uint32) (literal uint32, ok bool) {
	literal, ok = d.decorations[decoration{t, kind}]
	return literal, ok
}

func (d *declarations) has(t target, kind uint32) bool {
	_, ok := d.decoration(t, kind)
	return ok
}

func (d *declarations) checkEntryPoint() error {
	if len(d.entryPoints) != 1 {
		return fmt.Errorf("%w: %d entry points, not one", ErrUnsupported, len(d.entryPoints))
	}
	entry := d.entryPoints[0]
	if entry[1] != modelCompute {
		return fmt.Errorf("%w: not a compute shader (execution model %d)", ErrUnsupported, entry[1])
	}
	if name := decodeString(entry[3:]); name != "main" {
		return fmt.Errorf(`%w: the entry point is named %q, not "main"`, ErrUnsupported, name)
	}
	return nil
}

// pointee returns the ID of the type that a variable holds.
func (d *declarations) pointee(variable instruction) (uint32, error) {
	pointer := d.defined[variable[1]]
	if pointer.op() != opTypePointer {
		return 0, fmt.Errorf("%w: the type of variable %d is not a pointer", ErrInvalid, variable[2])
	}
	return pointer[3], nil
}

// decodeString reads a zero-terminated string, packed from the low byte of each word.
func decodeString(words []uint32) string {
	text := make([]byte, 0, len(words)*wordBytes)
	for _, word := range words {
		text = binary.LittleEndian.AppendUint32(text, word)
	}
	if end := slices.Index(text, 0); end >= 0 {
		text = text[:end]
	}
	return string(text)
}
