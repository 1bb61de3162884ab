package engine

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/spirv"
)

// specialize returns the bits of each declared constant.
func specialize(declared []spirv.Constant, given map[string]any) ([]uint32, error) {
	words := make([]uint32, len(declared))
	for i, c := range declared {
		words[i] = c.Default
	}
	for name, value := range given {
		i := slices.IndexFunc(declared, func(c spirv.Constant) bool { return c.Name == name })
		if i < 0 {
			names := make([]string, len(declared))
			for i, c := range declared {
				names[i] = c.Name
			}
			return nil, fmt.Errorf("%w: no constant %q among %v", ErrInvalid, name, names)
		}
		var ok bool
		if words[i], ok = constantBits(declared[i].Kind, reflect.ValueOf(value)); !ok {
			return nil, fmt.Errorf("%w: constant %s is a %v and cannot hold %T %v", ErrInvalid, name, declared[i].Kind, value, value)
		}
	}
	return words, nil
}

func constantBits(kind spirv.Kind, v reflect.Value) (uint32, bool) {
	var n int64
	switch {
	case v.Kind() == reflect.Bool:
		return uint32(vk.BoolOf(v.Bool())), kind == spirv.Bool
	case v.CanFloat():
		return math.Float32bits(float32(v.Float())), kind == spirv.Float
	case v.CanInt():
		n = v.Int()
	case v.CanUint():
		n = int64(min(v.Uint(), math.MaxInt64))
	default:
		return 0, false
	}
	switch kind {
	case spirv.Uint:
		return uint32(n), n >= 0 && n <= math.MaxUint32
	case spirv.Int:
		return uint32(n), n >= math.MinInt32 && n <= math.MaxInt32
	case spirv.Float:
		return math.Float32bits(float32(n)), true
	default:
		return 0, false
	}
}

// checkSupport finds what would make the pipeline invalid, since drivers need not.
func (p *Pipeline) checkSupport() error {
	d, m := p.dev, p.module
	if version, most := m.Code()[1], spirvVersion(d.adapter.version); version > most {
		return fmt.Errorf("%w: it is SPIR-V 1.%d and the device takes up to 1.%d", ErrUnsupported, version>>8&0xff, most>>8&0xff)
	}
	for _, c := range m.Capabilities() {
		if name, ok := d.capability(c); !ok {
			return fmt.Errorf("%w: it needs capability %s, which is not enabled on %s", ErrUnsupported, name, d.info.Name)
		}
	}
	value := p.constantValues()
	size, limits := m.WorkgroupSize(value), d.info.Limits
	axes := d.adapter.properties.Limits.MaxComputeWorkGroupSize
	if d.baseline {
		axes = [3]uint32{128, 128, 64}
	}
	for axis, n := range size {
		if n < 1 {
			return fmt.Errorf("%w: workgroup size %v is empty", ErrInvalid, size)
		}
		if int64(n) > int64(axes[axis]) {
			return fmt.Errorf("%w: workgroup size %v exceeds %v", ErrLimit, size, axes)
		}
	}
	highest := 0
	for _, b := range p.bindings {
		if highest = max(highest, b.Index); b.Texels && !d.info.Features.Texels {
			return fmt.Errorf("%w: it reads %s as texels, and %s has no Features.Texels", ErrUnsupported, b.Names[0], d.info.Name)
		}
	}
	for _, c := range []struct {
		what       string
		need, have int
	}{
		{"invocations a workgroup", size[0] * size[1] * size[2], limits.WorkgroupSize},
		{"bytes of shared memory", m.SharedBytes(value), limits.SharedBytes},
		{"bytes of push constants", m.PushSize(), min(limits.PushBytes, maxPushBytes)},
		{"storage buffers", len(p.bindings), limits.Bindings},
		{"as a binding number", highest, maxBindings - 1},
	} {
		if c.need > c.have {
			return fmt.Errorf("%w: it needs %d %s and %s allows %d", ErrLimit, c.need, c.what, d.info.Name, c.have)
		}
	}
	return p.checkSubgroup(size)
}

func (p *Pipeline) checkSubgroup(size [3]int) error {
	d, f, lanes := p.dev, p.dev.info.Features, p.subgroup
	most := int(d.adapter.sizeControl.MaxComputeWorkgroupSubgroups)
	switch {
	case lanes == 0:
		return nil
	case lanes < 0 || lanes&(lanes-1) != 0:
		return fmt.Errorf("%w: SubgroupSize %d is not a power of two", ErrInvalid, lanes)
	case !d.adapter.fullSubgroups(d.enabled):
		return fmt.Errorf("%w: SubgroupSize is set and %s cannot promise one", ErrUnsupported, d.info.Name)
	case !d.adapter.pins(d.enabled) && !d.adapter.oneSubgroupSize() && p.module.Code()[1] >= spirv16:
		return fmt.Errorf("%w: %s cannot pin SubgroupSize, which varies from SPIR-V 1.6 on; compile for Vulkan 1.2", ErrUnsupported, d.info.Name)
	case lanes < f.MinSubgroupSize || lanes > f.MaxSubgroupSize:
		return fmt.Errorf("%w: SubgroupSize is %d and %s has %d to %d", ErrUnsupported, lanes, d.info.Name, f.MinSubgroupSize, f.MaxSubgroupSize)
	case size[0]%lanes != 0:
		return fmt.Errorf("%w: workgroup width %d is not a multiple of SubgroupSize %d", ErrInvalid, size[0], lanes)
	case d.adapter.pins(d.enabled) && size[0]*size[1]*size[2]/lanes > most:
		return fmt.Errorf("%w: workgroup size %v is more than %d subgroups of %d", ErrLimit, size, most, lanes)
	}
	return nil
}

const spirv16 = 0x10600

// spirvVersion returns the newest SPIR-V that a version of Vulkan takes.
func spirvVersion(api uint32) uint32 {
	switch {
	case api >= vk.Version13:
		return spirv16
	case api >= vk.Version12:
		return 0x10500
	default:
		return 0x10300
	}
}

// capability names a SPIR-V capability and reports whether shaders may use it.
func (d *Device) capability(c uint32) (name string, enabled bool) {
	// The subgroup capabilities are numbered in the order of VkSubgroupFeatureFlagBits.
	const firstSubgroup = 61
	subgroup := [...]string{"", "Vote", "Arithmetic", "Ballot", "Shuffle", "ShuffleRelative", "Clustered", "Quad"}
	if bit := c - firstSubgroup; bit < uint32(len(subgroup)) {
		operations := d.adapter.subgroupOperations()
		if d.baseline {
			operations &= vk.SubgroupFeatureBasicBit
		}
		return "GroupNonUniform" + subgroup[bit], operations>>bit&1 != 0
	}
	switch e := &d.enabled; c {
	case 0:
		return "Matrix", true
	case 1:
		return "Shader", true
	case 9:
		return "Float16", e.ShaderFloat16
	case 10:
		return "Float64", false
	case 11:
		return "Int64", e.ShaderInt64
	case 22:
		return "Int16", e.ShaderInt16
	case 39:
		return "Int8", false
	case 47:
		return "ImageBuffer", d.info.Features.Texels
	case 4433:
		return "StorageBuffer16BitAccess", e.StorageBuffer16BitAccess
	case 4448:
		return "StorageBuffer8BitAccess", false
	case 5345:
		return "VulkanMemoryModel", e.VulkanMemoryModel
	case 5346:
		return "VulkanMemoryModelDeviceScope", e.VulkanMemoryModelDeviceScope
	case 5347:
		return "PhysicalStorageBufferAddresses", e.BufferDeviceAddress
	case 6018:
		return "DotProductInput4x8BitPacked", e.ShaderIntegerDotProduct
	case 6019:
		return "DotProduct", e.ShaderIntegerDotProduct
	case 6022:
		return "CooperativeMatrixKHR", e.CooperativeMatrix
	default:
		return fmt.Sprint(c), false
	}
}
