package engine

import (
	"slices"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// Enabled names the device extensions and the members of Vulkan's feature structures that
// vkattn can use. None is required. It is plain data.
type Enabled struct {
	Extensions []string

	ShaderInt64, ShaderInt16                        bool // Vulkan 1.0
	StorageBuffer16BitAccess                        bool // 1.1
	ShaderFloat16                                   bool // 1.2 or VK_KHR_shader_float16_int8
	BufferDeviceAddress                             bool // 1.2 or VK_KHR_buffer_device_address
	VulkanMemoryModel, VulkanMemoryModelDeviceScope bool // 1.2 or VK_KHR_vulkan_memory_model
	SubgroupSizeControl, ComputeFullSubgroups       bool // 1.3 or VK_EXT_subgroup_size_control
	ShaderIntegerDotProduct                         bool // 1.3 or VK_KHR_shader_integer_dot_product
	CooperativeMatrix                               bool // VK_KHR_cooperative_matrix
	PipelineExecutableInfo                          bool // VK_KHR_pipeline_executable_properties
}

const (
	sizeControlExtension = "VK_EXT_subgroup_size_control"
	dotProductExtension  = "VK_KHR_shader_integer_dot_product"
	portabilitySubset    = "VK_KHR_portability_subset"
	neverCore            = ^uint32(0)
)

// featureBit ties a field of Enabled to a member of a Vulkan structure.
type featureBit struct {
	name   string
	field  *bool
	member *vk.Bool
}

// featureGroup is one feature structure and what makes it available.
type featureGroup struct {
	extension string
	core      uint32 // the version that absorbed the extension
	link      func() // chains the structure
	bits      []featureBit
}

func linker[T any](head *vk.PhysicalDeviceFeatures2, s *T, sType uint32) func() {
	return func() { vk.Chain(&head.PNext, s, sType) }
}

// groups describes the fields of e, once for querying, enabling and checking them.
func (e *Enabled) groups() (*vk.PhysicalDeviceFeatures2, []featureGroup) {
	var (
		head    = &vk.PhysicalDeviceFeatures2{SType: vk.StructureTypePhysicalDeviceFeatures2}
		storage vk.PhysicalDevice16BitStorageFeatures
		half    vk.PhysicalDeviceShaderFloat16Int8Features
		address vk.PhysicalDeviceBufferDeviceAddressFeatures
		model   vk.PhysicalDeviceVulkanMemoryModelFeatures
		size    vk.PhysicalDeviceSubgroupSizeControlFeatures
		dots    vk.PhysicalDeviceShaderIntegerDotProductFeatures
		matrix  vk.PhysicalDeviceCooperativeMatrixFeaturesKHR
		stats   vk.PhysicalDevicePipelineExecutablePropertiesFeaturesKHR
	)
	return head, []featureGroup{
		{"", 0, func() {}, []featureBit{
			{"ShaderInt64", &e.ShaderInt64, &head.Features.ShaderInt64},
			{"ShaderInt16", &e.ShaderInt16, &head.Features.ShaderInt16},
		}},
		{"", 0, linker(head, &storage, vk.StructureTypePhysicalDevice16bitStorageFeatures), []featureBit{
			{"StorageBuffer16BitAccess", &e.StorageBuffer16BitAccess, &storage.StorageBuffer16BitAccess},
		}},
		{"VK_KHR_shader_float16_int8", vk.Version12,
			linker(head, &half, vk.StructureTypePhysicalDeviceShaderFloat16Int8Features), []featureBit{
				{"ShaderFloat16", &e.ShaderFloat16, &half.ShaderFloat16},
			}},
		{"VK_KHR_buffer_device_address", vk.Version12,
			linker(head, &address, vk.StructureTypePhysicalDeviceBufferDeviceAddressFeatures), []featureBit{
				{"BufferDeviceAddress", &e.BufferDeviceAddress, &address.BufferDeviceAddress},
			}},
		{"VK_KHR_vulkan_memory_model", vk.Version12,
			linker(head, &model, vk.StructureTypePhysicalDeviceVulkanMemoryModelFeatures), []featureBit{
				{"VulkanMemoryModel", &e.VulkanMemoryModel, &model.VulkanMemoryModel},
				{"VulkanMemoryModelDeviceScope", &e.VulkanMemoryModelDeviceScope, &model.VulkanMemoryModelDeviceScope},
			}},
		{sizeControlExtension, vk.Version13,
			linker(head, &size, vk.StructureTypePhysicalDeviceSubgroupSizeControlFeatures), []featureBit{
				{"SubgroupSizeControl", &e.SubgroupSizeControl, &size.SubgroupSizeControl},
				{"ComputeFullSubgroups", &e.ComputeFullSubgroups, &size.ComputeFullSubgroups},
			}},
		{dotProductExtension, vk.Version13,
			linker(head, &dots, vk.StructureTypePhysicalDeviceShaderIntegerDotProductFeatures), []featureBit{
				{"ShaderIntegerDotProduct", &e.ShaderIntegerDotProduct, &dots.ShaderIntegerDotProduct},
			}},
		{"VK_KHR_cooperative_matrix", neverCore,
			linker(head, &matrix, vk.StructureTypePhysicalDeviceCooperativeMatrixFeaturesKHR), []featureBit{
				{"CooperativeMatrix", &e.CooperativeMatrix, &matrix.CooperativeMatrix},
			}},
		{"VK_KHR_pipeline_executable_properties", neverCore,
			linker(head, &stats, vk.StructureTypePhysicalDevicePipelineExecutablePropertiesFeaturesKHR), []featureBit{
				{"PipelineExecutableInfo", &e.PipelineExecutableInfo, &stats.PipelineExecutableInfo},
			}},
	}
}

func (g featureGroup) used() bool {
	return slices.ContainsFunc(g.bits, func(b featureBit) bool { return *b.field })
}

// queryFeatures returns every feature of Enabled that the adapter supports.
func (a *adapter) queryFeatures() Enabled {
	var e Enabled
	head, groups := e.groups()
	for _, g := range groups {
		if a.has(g.extension, g.core) {
			g.link()
		}
	}
	a.in.vk.Call(vk.GetPhysicalDeviceFeatures2, a.handle, uintptr(unsafe.Pointer(head)))
	for _, g := range groups {
		for _, b := range g.bits {
			*b.field = *b.member != 0
		}
	}
	return e
}

// worthwhile returns what to enable on the adapter, with the extensions that it takes.
func (a *adapter) worthwhile(baseline bool) Enabled {
	e := a.supported
	if baseline {
		e = Enabled{}
	}
	// A layer that predates cooperative matrices rejects every use of them. The memory model
	// serves only them, and without its device scope it would outlaw ordinary atomics.
	oldLayer := a.in.layer != 0 && a.in.layer < firstMatrixLayer
	if oldLayer || len(a.info(e).Features.Matrices) == 0 || !e.VulkanMemoryModelDeviceScope {
		e.CooperativeMatrix, e.VulkanMemoryModel, e.VulkanMemoryModelDeviceScope = false, false, false
	}
	_, groups := e.groups()
	for _, g := range groups {
		if g.used() && a.version < g.core {
			e.Extensions = append(e.Extensions, g.extension)
		}
	}
	if slices.Contains(a.extensions, portabilitySubset) { // mandatory wherever it is listed
		e.Extensions = append(e.Extensions, portabilitySubset)
	}
	return e
}

// chain returns the pNext chain of a VkDeviceCreateInfo that enables e.
func (e Enabled) chain() unsafe.Pointer {
	head, groups := e.groups()
	for _, g := range groups {
		for _, b := range g.bits {
			*b.member = vk.BoolOf(*b.field)
		}
		if g.used() {
			g.link()
		}
	}
	return unsafe.Pointer(head)
}
