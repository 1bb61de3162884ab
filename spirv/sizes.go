package spirv

import (
	"fmt"
	"math"
)

// sizes holds what is needed to compute the workgroup size and the shared
// memory for any values of the specialization constants.
type sizes struct {
	ordered      []instruction     // types and constants, each after its operands
	specIDs      map[uint32]uint32 // by the constant's result ID
	workgroupIDs []uint32          // nil when literals give the size
	literals     []uint32
	shared       []uint32 // the type of each shared variable
}

func (d *declarations) sizes() (sizes, error) {
	s := sizes{ordered: d.ordered, specIDs: map[uint32]uint32{}, workgroupIDs: d.workgroupIDs()}
	for dec, literal := range d.decorations {
		if dec.kind == decorationSpecID && dec.target == whole(dec.id) {
			s.specIDs[dec.id] = literal
		}
	}
	if s.workgroupIDs == nil {
		if d.localSize == nil {
			return sizes{}, fmt.Errorf("%w: the module has no workgroup size", ErrInvalid)
		}
		s.literals = d.localSize[3:]
	}
	for _, variable := range d.variables {
		if variable[3] == storageWorkgroup {
			typeID, err := d.pointee(variable)
			if err != nil {
				return sizes{}, err
			}
			s.shared = append(s.shared, typeID)
		}
	}
	// Whether a size can be computed does not depend on the values, so the defaults answer for all.
	e := s.evaluate(nil)
	if _, ok := s.workgroup(e); !ok {
		return sizes{}, fmt.Errorf("%w: the workgroup size is not an integer constant expression", ErrUnsupported)
	}
	if _, ok := s.sharedBytes(e); !ok {
		return sizes{}, fmt.Errorf("%w: the size of a shared variable is not an integer constant expression", ErrUnsupported)
	}
	return s, nil
}

// layout is a type's std430 size and alignment in bytes. An alignment of 0 means unknown.
type layout struct{ size, align uint64 }

func saturate(n uint64) uint64 { return min(n, math.MaxInt32) }

func roundUp(n, align uint64) uint64 { return saturate((n + align - 1) / align * align) }

// evaluation holds every type and constant of a module under one specialization.
type evaluation struct {
	layouts map[uint32]layout
	widths  map[uint32]uint32 // the bits of a scalar type, or of a vector's components
	values  map[uint32]value
}

// evaluate takes one pass, because SPIR-V defines each operand before its use.
func (s *sizes) evaluate(specialize func(id uint32) (uint32, bool)) evaluation {
	e := evaluation{map[uint32]layout{}, map[uint32]uint32{}, map[uint32]value{}}
	for _, in := range s.ordered {
		switch in.op() {
		case opUndef, opConstantNull, opConstantTrue, opConstantFalse, opConstant:
			e.values[in[2]] = scalar(literalBits(in), e.widths[in[1]])
		case opSpecConstantTrue, opSpecConstantFalse, opSpecConstant:
			bits := literalBits(in)
			if id, ok := s.specIDs[in[2]]; ok && specialize != nil {
				if given, ok := specialize(id); ok {
					bits = uint64(given)
				}
			}
			if in.op() != opSpecConstant {
				bits = truth(bits != 0)
			}
			e.values[in[2]] = scalar(bits, e.widths[in[1]])
		case opConstantComposite, opSpecConstantComposite:
			e.values[in[2]] = value{parts: e.lookUp(in[3:])}
		case opSpecConstantOp:
			e.values[in[2]] = e.operate(in[3], in[4:], e.widths[in[1]])
		default:
			e.addType(in)
		}
	}
	return e
}

func (e evaluation) addType(in instruction) {
	id := in[1]
	switch in.op() {
	case opTypeBool:
		e.widths[id], e.layouts[id] = 1, layout{4, 4}
	case opTypeInt, opTypeFloat:
		if bits := in[2]; bits <= 64 {
			e.widths[id], e.layouts[id] = bits, layout{uint64(bits / 8), uint64(bits / 8)}
		}
	case opTypePointer, opTypeForwardPointer:
		e.layouts[id] = layout{8, 8}
	case opTypeVector:
		size, count := e.layouts[in[2]].size, uint64(in[3])
		e.widths[id], e.layouts[id] = e.widths[in[2]], layout{saturate(size * count), saturate(size * (count + count%2))}
	case opTypeMatrix:
		e.layouts[id] = e.layouts[in[2]].repeat(uint64(in[3]))
	case opTypeArray:
		if length := e.values[in[3]]; length.isScalar() {
			e.layouts[id] = e.layouts[in[2]].repeat(length.bits)
		}
	case opTypeStruct:
		if l := e.sequence(in[2:]); l.align != 0 {
			e.layouts[id] = l.repeat(1)
		}
	}
}

// repeat returns the layout of an array.
func (l layout) repeat(count uint64) layout {
	if l.align == 0 {
		return layout{}
	}
	return layout{saturate(roundUp(l.size, l.align) * saturate(count)), l.align}
}

// sequence lays the types out one after another, with no padding at the end.
func (e evaluation) sequence(typeIDs []uint32) layout {
	total := layout{0, 1}
	for _, id := range typeIDs {
		l := e.layouts[id]
		if l.align == 0 {
			return layout{}
		}
		total = layout{saturate(roundUp(total.size, l.align) + l.size), max(total.align, l.align)}
	}
	return total
}

func (s *sizes) workgroup(e evaluation) (size [3]int, ok bool) {
	for axis, literal := range s.literals {
		size[axis] = int(saturate(uint64(literal)))
	}
	for axis, v := range e.lookUp(s.workgroupIDs) {
		if !v.isScalar() {
			return size, false
		}
		size[axis] = int(saturate(v.bits))
	}
	return size, true
}

func (s *sizes) sharedBytes(e evaluation) (bytes int, ok bool) {
	l := e.sequence(s.shared)
	return int(l.size), l.align != 0
}
