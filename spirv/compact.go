package spirv

import "slices"

// Compact returns the code in the form that compiles fastest on a driver that
// keeps the branches which specialization turns off: specialization constants
// are plain constants, and no loop asks to be unrolled. value is as for
// [Module.WorkgroupSize].
func (m *Module) Compact(value func(id uint32) (uint32, bool)) []uint32 {
	e := m.sizes.evaluate(value)
	code := slices.Clone(m.code[:headerWords])
	stillSpecial := map[uint32]bool{}
	for rest := m.code[headerWords:]; len(rest) > 0; rest = rest[rest[0]>>16:] {
		in, start := instruction(rest[:rest[0]>>16]), len(code)
		code = append(code, in...)
		switch in.op() {
		case opDecorate:
			if in[2] == decorationSpecID {
				code = code[:start]
			}
		case opSpecConstantTrue, opSpecConstantFalse, opSpecConstant, opSpecConstantOp:
			if v := e.values[in[2]]; v.isScalar() {
				code = appendConstant(code[:start], in[1], in[2], v)
			} else {
				stillSpecial[in[2]] = true
			}
		case opSpecConstantComposite:
			if stillSpecial[in[2]] = slices.ContainsFunc(in[3:], func(id uint32) bool { return stillSpecial[id] }); !stillSpecial[in[2]] {
				code[start] = in[0]&^0xffff | opConstantComposite
			}
		case opLoopMerge:
			if len(in) > 3 {
				code[start+3] &^= loopControlUnroll
			}
		}
	}
	return code
}

func appendConstant(code []uint32, typeID, id uint32, v value) []uint32 {
	switch {
	case v.width == 1 && v.bits != 0:
		return append(code, 3<<16|opConstantTrue, typeID, id)
	case v.width == 1:
		return append(code, 3<<16|opConstantFalse, typeID, id)
	case v.width > 32:
		return append(code, 5<<16|opConstant, typeID, id, uint32(v.bits), uint32(v.bits>>32))
	default:
		return append(code, 4<<16|opConstant, typeID, id, uint32(v.bits))
	}
}
