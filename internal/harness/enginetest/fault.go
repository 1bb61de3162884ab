package enginetest

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/spirv"
)

// A Fault replaces one SPIR-V opcode by another, as if a driver had miscompiled it.
type Fault struct{ from, to uint32 }

// Each fault is named for what the kernel then does.
var (
	Subtracts    = Fault{129, 131} // OpFAdd, OpFSub
	Adds         = Fault{131, 129} // OpFSub, OpFAdd
	Multiplies   = Fault{136, 133} // OpFDiv, OpFMul
	TakesTies    = Fault{186, 190} // OpFOrdGreaterThan, OpFOrdGreaterThanEqual
	TakesLess    = Fault{175, 177} // OpSGreaterThanEqual, OpSLessThan
	TakesUnequal = Fault{170, 171} // OpIEqual, OpINotEqual
	ShiftsRight  = Fault{196, 194} // OpShiftLeftLogical, OpShiftRightLogical
)

// Plant returns a copy of a module with the fault. It fails if that changes nothing.
func (f Fault) Plant(module *spirv.Module) (*spirv.Module, error) {
	const headerWords = 5
	code := module.Code()
	for at := headerWords; at < len(code); at += int(code[at] >> 16) {
		if code[at]&0xffff == f.from {
			code[at] ^= f.from ^ f.to
		}
	}
	if slices.Equal(code, module.Code()) {
		return nil, fmt.Errorf("%s has no opcode %d", module.Name(), f.from)
	}
	return spirv.Parse(kernel.Bytes(code))
}
