// Package spirv holds compute shaders as SPIR-V, and reads their bindings,
// specialization constants and push constants from the code, so that no
// interface is typed twice.
//
// [Builtin] returns the library's own kernels, which are embedded. [Compile]
// builds a module from GLSL with glslc, and [Parse] reads a compiled one.
package spirv

import (
	"errors"
	"fmt"
	"slices"
)

//go:generate go run ./internal/generate -root ..

var (
	// ErrInvalid means that the code is not SPIR-V or is damaged, or that an argument is malformed.
	ErrInvalid = errors.New("spirv: invalid input")
	// ErrUnsupported means that the module is outside what [Parse] accepts.
	ErrUnsupported = errors.New("spirv: unsupported module")
	// ErrNoCompiler means that glslc is not on the PATH.
	ErrNoCompiler = errors.New("spirv: no compiler")
	// ErrCompile means that glslc refused the source. The error carries its message.
	ErrCompile = errors.New("spirv: compilation failed")
)

// Kind is the type of a 32-bit scalar.
type Kind uint8

// The kinds of scalar. Push constants are never Bool: GLSL stores those as Uint.
const (
	Bool Kind = iota + 1
	Uint
	Int
	Float
)

// String returns the type's name in GLSL.
func (k Kind) String() string {
	switch k {
	case Bool:
		return "bool"
	case Uint:
		return "uint"
	case Int:
		return "int"
	case Float:
		return "float"
	}
	return fmt.Sprintf("Kind(%d)", uint8(k))
}

// Binding is a buffer of descriptor set 0. It is plain data.
type Binding struct {
	Index int
	// Names holds the name of every block declared on this binding, sorted.
	Names []string
	// Read is false when every block is writeonly, and Write when every block is readonly.
	Read, Write bool
	// Texels marks a readonly rgba32ui uimageBuffer, which has its variable's name.
	Texels bool
}

// Constant is a specialization constant. It is plain data.
type Constant struct {
	ID uint32
	// Name is the GLSL name. A constant that exists only as a workgroup
	// dimension is named local_size_x, local_size_y or local_size_z.
	Name string
	Kind Kind
	// Default holds the bits of the value that the source gives.
	Default uint32
}

// Field is one 32-bit word of the push constants. It is plain data.
type Field struct {
	// Name is the member's name. Vectors and arrays are flattened as name[i],
	// structs as name.member, and 64-bit integers and buffer references as
	// name[0] (the low word) and name[1].
	Name   string
	Offset int // in bytes
	Kind   Kind
}

// Module is a compute shader with its interface. It is immutable, so
// goroutines may share it. Its methods return copies.
type Module struct {
	name         string
	code         []uint32
	bindings     []Binding
	constants    []Constant
	push         []Field
	capabilities []uint32
	sizes        sizes
}

// Name returns the name given to [Compile], a built-in kernel's name with its
// variants ("decode.SUBGROUP"), or "shader" for a module from [Parse].
func (m *Module) Name() string { return m.name }

// Code returns the SPIR-V words. The entry point is "main".
func (m *Module) Code() []uint32 { return slices.Clone(m.code) }

// Bindings returns the buffers, used or not, in order of index.
func (m *Module) Bindings() []Binding {
	bindings := slices.Clone(m.bindings)
	for i := range bindings {
		bindings[i].Names = slices.Clone(bindings[i].Names)
	}
	return bindings
}

// Constants returns the specialization constants, one for each ID, in order of ID.
func (m *Module) Constants() []Constant { return slices.Clone(m.constants) }

// Push returns the push constants in order of offset.
func (m *Module) Push() []Field { return slices.Clone(m.push) }

// PushSize returns the bytes of push constants, up to the end of the last field.
func (m *Module) PushSize() int {
	if len(m.push) == 0 {
		return 0
	}
	return m.push[len(m.push)-1].Offset + wordBytes
}

// Capabilities returns the SPIR-V capabilities that the module declares, sorted.
func (m *Module) Capabilities() []uint32 { return slices.Clone(m.capabilities) }

// WorkgroupSize returns the workgroup's dimensions once specialized. value
// gives the bits of the constant with an ID; where it reports false, or is
// nil, the default holds. Results saturate at math.MaxInt32.
func (m *Module) WorkgroupSize(value func(id uint32) (uint32, bool)) [3]int {
	size, _ := m.sizes.workgroup(m.sizes.evaluate(value))
	return size
}

// SharedBytes returns the size of the shared variables once specialized, laid
// out by the std430 rules, which bound what a driver may use. value is as for
// [Module.WorkgroupSize]. The result saturates at math.MaxInt32.
func (m *Module) SharedBytes(value func(id uint32) (uint32, bool)) int {
	bytes, _ := m.sizes.sharedBytes(m.sizes.evaluate(value))
	return bytes
}
