package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/profile"
)

// adapter is a physical device and what it reports. It does not change once made.
type adapter struct {
	in         *instance
	handle     vk.Handle
	index      int
	name       string
	version    uint32 // the lower of the instance's and the device's
	extensions []string
	supported  Enabled
	matrices   []MatrixShape
	families   []vk.QueueFamilyProperties
	quirks     profile.Quirks

	properties   vk.PhysicalDeviceProperties
	memory       vk.PhysicalDeviceMemoryProperties
	subgroup     vk.PhysicalDeviceSubgroupProperties
	sizeControl  vk.PhysicalDeviceSubgroupSizeControlProperties
	maintenance3 vk.PhysicalDeviceMaintenance3Properties
	maintenance4 vk.PhysicalDeviceMaintenance4Properties
	driver       vk.PhysicalDeviceDriverProperties
	dots         vk.PhysicalDeviceShaderIntegerDotProductProperties
	amd          vk.PhysicalDeviceShaderCorePropertiesAMD
	nvidia       vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV
}

func (in *instance) adapter(handle vk.Handle, index int) (*adapter, error) {
	a := &adapter{in: in, handle: handle, index: index}
	in.vk.Call(vk.GetPhysicalDeviceProperties, handle, uintptr(unsafe.Pointer(&a.properties)))
	in.vk.Call(vk.GetPhysicalDeviceMemoryProperties, handle, uintptr(unsafe.Pointer(&a.memory)))
	a.name = vk.String(a.properties.DeviceName[:])
	a.version = min(in.version, a.properties.ApiVersion)
	a.families, _ = vk.Enumerate(vk.QueueFamilyProperties{}, func(n *uint32, p *vk.QueueFamilyProperties) vk.Result {
		in.vk.Call(vk.GetPhysicalDeviceQueueFamilyProperties, handle, uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(p)))
		return vk.Success
	})
	if a.version < vk.Version11 {
		return a, nil
	}
	var err error
	if a.extensions, err = in.extensions(vk.EnumerateDeviceExtensionProperties, handle); err != nil {
		return nil, err
	}
	a.queryProperties()
	a.findQuirks()
	a.supported = a.queryFeatures()
	mixedDots := a.dots.IntegerDotProduct4x8BitPackedMixedSignednessAccelerated != 0
	if a.supported.CooperativeMatrix && a.quirks.TrustsMatrices(mixedDots) && in.vk.Has(vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR) {
		err = a.queryMatrices()
	}
	return a, err
}

func (a *adapter) has(extension string, core uint32) bool {
	return a.version >= core || slices.Contains(a.extensions, extension)
}

func (a *adapter) queryProperties() {
	head := vk.PhysicalDeviceProperties2{SType: vk.StructureTypePhysicalDeviceProperties2}
	vk.Chain(&head.PNext, &a.subgroup, vk.StructureTypePhysicalDeviceSubgroupProperties)
	vk.Chain(&head.PNext, &a.maintenance3, vk.StructureTypePhysicalDeviceMaintenance3Properties)
	if a.has("VK_KHR_maintenance4", vk.Version13) {
		vk.Chain(&head.PNext, &a.maintenance4, vk.StructureTypePhysicalDeviceMaintenance4Properties)
	}
	if a.has(sizeControlExtension, vk.Version13) {
		vk.Chain(&head.PNext, &a.sizeControl, vk.StructureTypePhysicalDeviceSubgroupSizeControlProperties)
	}
	if a.has("VK_KHR_driver_properties", vk.Version12) {
		vk.Chain(&head.PNext, &a.driver, vk.StructureTypePhysicalDeviceDriverProperties)
	}
	if a.has(dotProductExtension, vk.Version13) {
		vk.Chain(&head.PNext, &a.dots, vk.StructureTypePhysicalDeviceShaderIntegerDotProductProperties)
	}
	if a.has("VK_AMD_shader_core_properties", neverCore) {
		vk.Chain(&head.PNext, &a.amd, vk.StructureTypePhysicalDeviceShaderCorePropertiesAMD)
	}
	if a.has("VK_NV_shader_sm_builtins", neverCore) {
		vk.Chain(&head.PNext, &a.nvidia, vk.StructureTypePhysicalDeviceShaderSmBuiltinsPropertiesNV)
	}
	a.in.vk.Call(vk.GetPhysicalDeviceProperties2, a.handle, uintptr(unsafe.Pointer(&head)))
}

func (a *adapter) queryMatrices() error {
	const query = vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR
	blank := vk.CooperativeMatrixPropertiesKHR{SType: vk.StructureTypeCooperativeMatrixPropertiesKHR}
	list, r := vk.Enumerate(blank, func(n *uint32, p *vk.CooperativeMatrixPropertiesKHR) vk.Result {
		return a.in.vk.Call(query, a.handle, uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(p)))
	})
	for _, m := range list {
		shape := MatrixShape{int(m.MSize), int(m.NSize), int(m.KSize)}
		if m.AType == vk.ComponentTypeFloat16KHR && m.BType == vk.ComponentTypeFloat16KHR &&
			m.CType == vk.ComponentTypeFloat32KHR && m.ResultType == vk.ComponentTypeFloat32KHR &&
			m.Scope == vk.ScopeSubgroupKHR && m.SaturatingAccumulation == 0 && !slices.Contains(a.matrices, shape) {
			a.matrices = append(a.matrices, shape)
		}
	}
	return resultError(query, r)
}

func (a *adapter) kind() Kind {
	switch a.properties.DeviceType {
	case vk.PhysicalDeviceTypeDiscreteGPU:
		return Discrete
	case vk.PhysicalDeviceTypeIntegratedGPU:
		return Integrated
	case vk.PhysicalDeviceTypeVirtualGPU:
		return Virtual
	case vk.PhysicalDeviceTypeCPU:
		return CPU
	default:
		return Other
	}
}

// computeFamily returns a queue family that can compute, or -1. It prefers one without
// graphics, whose work does not hold up the desktop.
func (a *adapter) computeFamily() int {
	best := -1
	for i, f := range a.families {
		if f.QueueFlags&vk.QueueComputeBit == 0 {
			continue
		}
		if f.QueueFlags&vk.QueueGraphicsBit == 0 && f.TimestampValidBits > 0 {
			return i
		}
		if best < 0 {
			best = i
		}
	}
	return best
}

// usable says why the adapter is below the baseline, if it is.
func (a *adapter) usable() error {
	switch bindings := a.limits().Bindings; {
	case a.version < vk.Version11:
		return fmt.Errorf("%w: %s has Vulkan 1.0 and 1.1 is needed", ErrUnsupported, a.name)
	case bindings < minBindings:
		return fmt.Errorf("%w: %s binds %d storage buffers a stage (maxPerStageDescriptorStorageBuffers) and %d are needed",
			ErrUnsupported, a.name, bindings, minBindings)
	case a.computeFamily() < 0:
		return fmt.Errorf("%w: %s has no compute queue", ErrUnsupported, a.name)
	}
	return nil
}

func (a *adapter) limits() Limits {
	l := &a.properties.Limits
	count := func(n uint32) int { return int(min(n, math.MaxInt32)) }
	allocation := min(a.maintenance3.MaxMemoryAllocationSize, cmp.Or(a.maintenance4.MaxBufferSize, math.MaxUint64), 1<<48)
	return Limits{
		BindingBytes:     int64(l.MaxStorageBufferRange) &^ (padding - 1),
		AllocationBytes:  int64(allocation) &^ (granule - 1),
		BindingAlignment: int(max(l.MinStorageBufferOffsetAlignment, 4)),
		SharedBytes:      count(l.MaxComputeSharedMemorySize),
		WorkgroupSize:    count(min(l.MaxComputeWorkGroupInvocations, l.MaxComputeWorkGroupSize[0])),
		PushBytes:        count(l.MaxPushConstantsSize),
		Bindings:         count(min(l.MaxPerStageDescriptorStorageBuffers, l.MaxDescriptorSetStorageBuffers, maxBindings)),
		Groups:           [3]int{count(l.MaxComputeWorkGroupCount[0]), count(l.MaxComputeWorkGroupCount[1]), count(l.MaxComputeWorkGroupCount[2])},
	}
}

// subgroupOperations returns the VkSubgroupFeatureFlags of compute shaders.
func (a *adapter) subgroupOperations() uint32 {
	if a.subgroup.SupportedStages&vk.ShaderStageComputeBit == 0 {
		return 0
	}
	return a.subgroup.SupportedOperations
}

// pins reports whether a compute pipeline can choose its subgroup size.
func (a *adapter) pins(e Enabled) bool {
	return e.SubgroupSizeControl && a.sizeControl.RequiredSubgroupSizeStages&vk.ShaderStageComputeBit != 0 &&
		a.sizeControl.MinSubgroupSize < a.sizeControl.MaxSubgroupSize
}

// oneSubgroupSize reports whether the device has subgroups of a single size.
func (a *adapter) oneSubgroupSize() bool {
	return a.sizeControl.MinSubgroupSize == a.sizeControl.MaxSubgroupSize
}

// fullSubgroups reports whether a compute pipeline can require full subgroups of a known size.
// One that pins no size gets subgroupSize, since we never allow it to vary.
func (a *adapter) fullSubgroups(e Enabled) bool {
	return e.ComputeFullSubgroups && (a.pins(e) || a.oneSubgroupSize() || !a.quirks.VaryingSubgroups)
}

// info describes the adapter with e enabled.
func (a *adapter) info(e Enabled) Info {
	p := &a.properties
	info := Info{
		Index: a.index, Name: a.name, Kind: a.kind(), VendorID: p.VendorID, DeviceID: p.DeviceID,
		Driver:   strings.TrimSpace(vk.String(a.driver.DriverName[:]) + " " + vk.String(a.driver.DriverInfo[:])),
		DriverID: a.driver.DriverID, DriverVersion: p.DriverVersion, APIVersion: p.ApiVersion,
		ComputeUnits: int(a.nvidia.ShaderSMCount +
			a.amd.ShaderEngineCount*a.amd.ShaderArraysPerEngineCount*a.amd.ComputeUnitsPerShaderArray),
		Limits: a.limits(),
		Features: Features{
			SubgroupSize:    int(a.subgroup.SubgroupSize),
			MinSubgroupSize: int(cmp.Or(a.sizeControl.MinSubgroupSize, a.subgroup.SubgroupSize)),
			MaxSubgroupSize: int(cmp.Or(a.sizeControl.MaxSubgroupSize, a.subgroup.SubgroupSize)),
			Shuffle:         a.subgroupOperations()&vk.SubgroupFeatureShuffleBit != 0 && a.fullSubgroups(e),
			Addresses:       e.BufferDeviceAddress,
			Int64:           e.ShaderInt64,
			Float16:         e.ShaderFloat16 && e.StorageBuffer16BitAccess,
			IntegerDots:     e.ShaderIntegerDotProduct,
			FastIntegerDots: e.ShaderIntegerDotProduct && a.dots.IntegerDotProduct4x8BitPackedSignedAccelerated != 0,
			Statistics:      e.PipelineExecutableInfo,
		},
	}
	if f := &info.Features; a.fullSubgroups(e) && !a.pins(e) {
		f.MinSubgroupSize, f.MaxSubgroupSize = f.SubgroupSize, f.SubgroupSize
	}
	info.Features.Texels = a.quirks.FastTexels && a.texelsCoverBindings()
	if e.CooperativeMatrix && e.VulkanMemoryModel && info.Features.Float16 {
		info.Features.Matrices = slices.Clip(a.matrices)
	}
	for _, t := range a.memoryTypes(forShaders, anyMemoryType, false) {
		info.Memory += a.heapSize(t)
	}
	return info
}

// createDevice makes a VkDevice with one queue of the family.
func (a *adapter) createDevice(e Enabled, family int) (vk.Handle, error) {
	priority := float32(0.5)
	info := vk.DeviceCreateInfo{
		SType: vk.StructureTypeDeviceCreateInfo, PNext: e.chain(),
		QueueCreateInfoCount: 1,
		PQueueCreateInfos: &vk.DeviceQueueCreateInfo{
			SType: vk.StructureTypeDeviceQueueCreateInfo, QueueFamilyIndex: uint32(family), QueueCount: 1, PQueuePriorities: &priority,
		},
		EnabledExtensionCount: uint32(len(e.Extensions)), PpEnabledExtensionNames: vk.CStrings(e.Extensions),
	}
	var device vk.Handle
	if r := a.in.vk.Call(vk.CreateDevice, a.handle, uintptr(unsafe.Pointer(&info)), 0, uintptr(unsafe.Pointer(&device))); r < 0 {
		return 0, fmt.Errorf("open %s: %w", a.name, resultError(vk.CreateDevice, r))
	}
	return device, nil
}
