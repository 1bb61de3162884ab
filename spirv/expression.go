package spirv

import "slices"

// maxComponents is the length of Vulkan's longest vector.
const maxComponents = 4

// value is a scalar or a composite constant. The zero value is unknown: the
// result of an operation that no size can depend on.
type value struct {
	bits  uint64 // zero-extended
	width uint32 // in bits; 0 for a composite
	parts []value
}

func scalar(bits uint64, width uint32) value { return value{bits: bits & (1<<width - 1), width: width} }

func (v value) isScalar() bool { return v.width != 0 }

func (v value) signed() int64 { return int64(v.bits<<(64-v.width)) >> (64 - v.width) }

// part returns component i. A scalar stands for each of its components.
func (v value) part(i uint32) value {
	if v.isScalar() {
		return v
	}
	if uint64(i) < uint64(len(v.parts)) {
		return v.parts[i]
	}
	return value{}
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// literalBits returns the value written in a scalar constant's instruction.
func literalBits(in instruction) uint64 {
	switch in.op() {
	case opConstantTrue, opSpecConstantTrue:
		return 1
	case opConstant, opSpecConstant:
		if len(in) > 4 {
			return uint64(in[3]) | uint64(in[4])<<32
		}
		return uint64(in[3])
	}
	return 0
}

func (e evaluation) lookUp(ids []uint32) []value {
	values := make([]value, len(ids))
	for i, id := range ids {
		values[i] = e.values[id]
	}
	return values
}

// operate evaluates an OpSpecConstantOp whose result has components of width bits.
func (e evaluation) operate(op uint32, operands []uint32, width uint32) value {
	switch op {
	case opCompositeExtract:
		v := e.values[operands[0]]
		for _, i := range operands[1:] {
			v = v.part(i)
		}
		return v
	case opVectorShuffle:
		return e.shuffle(operands)
	}
	args := e.lookUp(operands)
	components := 0
	for _, arg := range args {
		components = max(components, len(arg.parts))
	}
	if components == 0 || components > maxComponents {
		return operateOnScalars(op, args, width)
	}
	parts := make([]value, components)
	lane := make([]value, len(args))
	for i := range parts {
		for j, arg := range args {
			lane[j] = arg.part(uint32(i))
		}
		parts[i] = operateOnScalars(op, lane, width)
	}
	return value{parts: parts}
}

func (e evaluation) shuffle(operands []uint32) value {
	if len(operands) < 2 {
		return value{}
	}
	first, second := e.values[operands[0]], e.values[operands[1]]
	var parts []value
	for _, i := range operands[2:] {
		if n := uint32(len(first.parts)); i < n {
			parts = append(parts, first.part(i))
		} else {
			parts = append(parts, second.part(i-n))
		}
	}
	return value{parts: parts}
}

func operateOnScalars(op uint32, args []value, width uint32) value {
	if slices.ContainsFunc(args, func(v value) bool { return !v.isScalar() }) {
		return value{}
	}
	var bits uint64
	ok := false
	switch len(args) {
	case 1:
		bits, ok = unaryOp(op, args[0])
	case 2:
		bits, ok = binaryOp(op, args[0], args[1])
	case 3:
		bits, ok = args[2].bits, op == opSelect
		if args[0].bits != 0 {
			bits = args[1].bits
		}
	}
	if !ok {
		return value{}
	}
	return scalar(bits, width)
}

func unaryOp(op uint32, a value) (bits uint64, ok bool) {
	switch op {
	case opUConvert:
		return a.bits, true
	case opSConvert:
		return uint64(a.signed()), true
	case opSNegate:
		return -a.bits, true
	case opNot, opLogicalNot:
		return ^a.bits, true
	}
	return 0, false
}

func binaryOp(op uint32, a, b value) (bits uint64, ok bool) {
	switch op {
	case opIAdd:
		return a.bits + b.bits, true
	case opISub:
		return a.bits - b.bits, true
	case opIMul:
		return a.bits * b.bits, true
	case opUDiv, opSDiv, opUMod, opSRem, opSMod:
		return divide(op, a, b), true
	case opShiftLeftLogical:
		return a.bits << b.bits, true
	case opShiftRightLogical:
		return a.bits >> b.bits, true
	case opShiftRightArithmetic:
		return uint64(a.signed() >> b.bits), true
	case opBitwiseOr, opLogicalOr:
		return a.bits | b.bits, true
	case opBitwiseAnd, opLogicalAnd:
		return a.bits & b.bits, true
	case opBitwiseXor:
		return a.bits ^ b.bits, true
	case opIEqual, opLogicalEqual:
		return truth(a.bits == b.bits), true
	case opINotEqual, opLogicalNotEqual:
		return truth(a.bits != b.bits), true
	case opULessThan:
		return truth(a.bits < b.bits), true
	case opULessThanEqual:
		return truth(a.bits <= b.bits), true
	case opUGreaterThan:
		return truth(a.bits > b.bits), true
	case opUGreaterThanEqual:
		return truth(a.bits >= b.bits), true
	case opSLessThan:
		return truth(a.signed() < b.signed()), true
	case opSLessThanEqual:
		return truth(a.signed() <= b.signed()), true
	case opSGreaterThan:
		return truth(a.signed() > b.signed()), true
	case opSGreaterThanEqual:
		return truth(a.signed() >= b.signed()), true
	}
	return 0, false
}

// divide gives 0 for a zero divisor. SPIR-V leaves that undefined, and it
// occurs in sound shaders: in the branch of ?: that is not taken.
func divide(op uint32, a, b value) uint64 {
	if b.bits == 0 {
		return 0
	}
	switch op {
	case opUDiv:
		return a.bits / b.bits
	case opUMod:
		return a.bits % b.bits
	case opSDiv:
		return uint64(a.signed() / b.signed())
	}
	remainder := a.signed() % b.signed()
	if op == opSMod && remainder != 0 && (remainder < 0) != (b.signed() < 0) {
		remainder += b.signed() // SMod takes the divisor's sign
	}
	return uint64(remainder)
}
