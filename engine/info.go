package engine

import (
	"fmt"
	"slices"
)

// Kind is a class of device, in order of preference.
type Kind uint8

// The kinds of device.
const (
	Discrete Kind = iota
	Integrated
	Virtual
	CPU
	Other
)

var kindNames = [...]string{"discrete", "integrated", "virtual", "cpu", "other"}

// String returns the kind in lower case.
func (k Kind) String() string { return kindNames[min(k, Other)] }

// MarshalText returns the same as String.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (k *Kind) UnmarshalText(text []byte) error {
	i := slices.Index(kindNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("%w: the kind of device %q is not one of %v", ErrInvalid, text, kindNames)
	}
	*k = Kind(i)
	return nil
}

// Info describes a device. It is plain data.
type Info struct {
	Index              int // position in [Devices]; -1 for a borrowed device
	Name               string
	Kind               Kind
	VendorID, DeviceID uint32
	Driver             string // name and version, in the driver's words
	DriverID           uint32 // a VkDriverId, or 0 if unknown
	DriverVersion      uint32
	APIVersion         uint32 // packed as by VK_MAKE_API_VERSION
	Memory             int64  // bytes in the heaps that tensors may use; see also [Device.FreeMemory]
	ComputeUnits       int    // 0 if unknown; AMD and NVIDIA report it
	Limits             Limits
	Features           Features
	As                 string `json:",omitempty"` // the card that it decides as, if any: see [Options.As]
}

// Limits are the sizes that a device accepts. It is plain data.
type Limits struct {
	BindingBytes     int64  // largest range bound to a shader
	AllocationBytes  int64  // largest tensor
	BindingAlignment int    // of a bound range's start
	SharedBytes      int    // shared memory of a workgroup
	WorkgroupSize    int    // invocations of a workgroup
	PushBytes        int    // push constants
	Bindings         int    // storage buffers of a shader
	Groups           [3]int // workgroups of a dispatch, by axis
}

// Features are the optional abilities of a device. It is plain data; do not change Matrices.
type Features struct {
	// SubgroupSize is the usual number of lanes; a pipeline may pin any power of two from Min to Max.
	SubgroupSize, MinSubgroupSize, MaxSubgroupSize int
	// Shuffle means that compute shaders have subgroup shuffles, and that
	// [PipelineOptions.SubgroupSize] can require full subgroups of a known size.
	Shuffle bool
	// Addresses means buffer device addresses: see [Range.Address].
	Addresses bool
	// Int64 means 64-bit integers in shaders.
	Int64 bool
	// Float16 means f16 arithmetic and 16-bit access to storage buffers.
	Float16 bool
	// IntegerDots means dot products of four bytes that are packed in a word, and
	// FastIntegerDots that the hardware has an instruction for the signed one.
	IntegerDots, FastIntegerDots bool
	// Matrices lists the cooperative matrices of subgroup scope that multiply f16 by f16 and add to f32.
	Matrices []MatrixShape
	// Texels means that a shader may declare a binding as a readonly rgba32ui uimageBuffer. It is
	// offered only where that reads faster than a storage buffer, which is on Lavapipe. Such a
	// binding takes tensors of [Device.NewTensor], which keep a view of each range until they close.
	Texels bool
	// Statistics means that [Pipeline.Statistics] works.
	Statistics bool
}

// MatrixShape is the product of an M×K and a K×N matrix. It is plain data.
type MatrixShape struct{ M, N, K int }

// Stats counts what a device holds and has done. It is plain data.
type Stats struct {
	LiveBytes      int64 // in open tensors, and in the scratch and inputs of open recordings
	ReservedBytes  int64 // taken from the driver, with staging and free space
	ObjectsCreated int64 // Vulkan objects ever made, descriptor sets and command buffers included
	ObjectsAlive   int64 // those not yet destroyed
	Submissions    int64 // calls of vkQueueSubmit
	Dispatches     int64 // dispatches submitted
	Barriers       int64 // barriers submitted between dependent commands
}

// minBindings is more than the four that Vulkan guarantees, because attention needs more.
const minBindings = 16

// baseline lowers l to what every supported device has.
func (l Limits) baseline() Limits {
	return Limits{
		BindingBytes:     min(l.BindingBytes, 128<<20),
		AllocationBytes:  min(l.AllocationBytes, 1<<30),
		BindingAlignment: 256,
		SharedBytes:      16 << 10,
		WorkgroupSize:    128,
		PushBytes:        128,
		Bindings:         min(l.Bindings, minBindings),
		Groups:           [3]int{65535, 65535, 65535},
	}
}
