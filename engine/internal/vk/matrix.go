package vk

import "unsafe"

// Constants of VK_KHR_cooperative_matrix, which is in the headers from version 255.
const (
	StructureTypePhysicalDeviceCooperativeMatrixFeaturesKHR = 1000506000
	StructureTypeCooperativeMatrixPropertiesKHR             = 1000506001
	ComponentTypeFloat16KHR                                 = 0
	ComponentTypeFloat32KHR                                 = 1
	ScopeSubgroupKHR                                        = 3
)

// Structures of VK_KHR_cooperative_matrix.
//
//nolint:revive // the Vulkan specification documents them
type (
	PhysicalDeviceCooperativeMatrixFeaturesKHR struct {
		SType                               uint32
		PNext                               unsafe.Pointer
		CooperativeMatrix                   Bool
		CooperativeMatrixRobustBufferAccess Bool
	}

	CooperativeMatrixPropertiesKHR struct {
		SType                           uint32
		PNext                           unsafe.Pointer
		MSize, NSize, KSize             uint32
		AType, BType, CType, ResultType uint32
		SaturatingAccumulation          Bool
		Scope                           uint32
	}
)
