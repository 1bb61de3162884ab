package vk

import "unsafe"

// The structures for optional features and properties. Each mirrors the C structure of the same name.
//
//nolint:revive // the Vulkan specification documents them
type (
	PhysicalDeviceSubgroupProperties struct {
		SType                     uint32
		PNext                     unsafe.Pointer
		SubgroupSize              uint32
		SupportedStages           uint32
		SupportedOperations       uint32
		QuadOperationsInAllStages Bool
	}

	PhysicalDeviceMaintenance3Properties struct {
		SType                   uint32
		PNext                   unsafe.Pointer
		MaxPerSetDescriptors    uint32
		MaxMemoryAllocationSize uint64
	}

	PhysicalDeviceMaintenance4Properties struct {
		SType         uint32
		PNext         unsafe.Pointer
		MaxBufferSize uint64
	}

	ConformanceVersion struct {
		Major    byte
		Minor    byte
		Subminor byte
		Patch    byte
	}

	PhysicalDeviceDriverProperties struct {
		SType              uint32
		PNext              unsafe.Pointer
		DriverID           uint32
		DriverName         [256]byte
		DriverInfo         [256]byte
		ConformanceVersion ConformanceVersion
	}

	PhysicalDeviceSubgroupSizeControlProperties struct {
		SType                        uint32
		PNext                        unsafe.Pointer
		MinSubgroupSize              uint32
		MaxSubgroupSize              uint32
		MaxComputeWorkgroupSubgroups uint32
		RequiredSubgroupSizeStages   uint32
	}

	PhysicalDeviceShaderCorePropertiesAMD struct {
		SType                      uint32
		PNext                      unsafe.Pointer
		ShaderEngineCount          uint32
		ShaderArraysPerEngineCount uint32
		ComputeUnitsPerShaderArray uint32
		SimdPerComputeUnit         uint32
		WavefrontsPerSimd          uint32
		WavefrontSize              uint32
		SgprsPerSimd               uint32
		MinSgprAllocation          uint32
		MaxSgprAllocation          uint32
		SgprAllocationGranularity  uint32
		VgprsPerSimd               uint32
		MinVgprAllocation          uint32
		MaxVgprAllocation          uint32
		VgprAllocationGranularity  uint32
	}

	PhysicalDeviceShaderSMBuiltinsPropertiesNV struct {
		SType            uint32
		PNext            unsafe.Pointer
		ShaderSMCount    uint32
		ShaderWarpsPerSM uint32
	}

	PhysicalDeviceShaderIntegerDotProductProperties struct {
		SType                                                                         uint32
		PNext                                                                         unsafe.Pointer
		IntegerDotProduct8BitUnsignedAccelerated                                      Bool
		IntegerDotProduct8BitSignedAccelerated                                        Bool
		IntegerDotProduct8BitMixedSignednessAccelerated                               Bool
		IntegerDotProduct4x8BitPackedUnsignedAccelerated                              Bool
		IntegerDotProduct4x8BitPackedSignedAccelerated                                Bool
		IntegerDotProduct4x8BitPackedMixedSignednessAccelerated                       Bool
		IntegerDotProduct16BitUnsignedAccelerated                                     Bool
		IntegerDotProduct16BitSignedAccelerated                                       Bool
		IntegerDotProduct16BitMixedSignednessAccelerated                              Bool
		IntegerDotProduct32BitUnsignedAccelerated                                     Bool
		IntegerDotProduct32BitSignedAccelerated                                       Bool
		IntegerDotProduct32BitMixedSignednessAccelerated                              Bool
		IntegerDotProduct64BitUnsignedAccelerated                                     Bool
		IntegerDotProduct64BitSignedAccelerated                                       Bool
		IntegerDotProduct64BitMixedSignednessAccelerated                              Bool
		IntegerDotProductAccumulatingSaturating8BitUnsignedAccelerated                Bool
		IntegerDotProductAccumulatingSaturating8BitSignedAccelerated                  Bool
		IntegerDotProductAccumulatingSaturating8BitMixedSignednessAccelerated         Bool
		IntegerDotProductAccumulatingSaturating4x8BitPackedUnsignedAccelerated        Bool
		IntegerDotProductAccumulatingSaturating4x8BitPackedSignedAccelerated          Bool
		IntegerDotProductAccumulatingSaturating4x8BitPackedMixedSignednessAccelerated Bool
		IntegerDotProductAccumulatingSaturating16BitUnsignedAccelerated               Bool
		IntegerDotProductAccumulatingSaturating16BitSignedAccelerated                 Bool
		IntegerDotProductAccumulatingSaturating16BitMixedSignednessAccelerated        Bool
		IntegerDotProductAccumulatingSaturating32BitUnsignedAccelerated               Bool
		IntegerDotProductAccumulatingSaturating32BitSignedAccelerated                 Bool
		IntegerDotProductAccumulatingSaturating32BitMixedSignednessAccelerated        Bool
		IntegerDotProductAccumulatingSaturating64BitUnsignedAccelerated               Bool
		IntegerDotProductAccumulatingSaturating64BitSignedAccelerated                 Bool
		IntegerDotProductAccumulatingSaturating64BitMixedSignednessAccelerated        Bool
	}

	PhysicalDeviceMemoryProperties2 struct {
		SType            uint32
		PNext            unsafe.Pointer
		MemoryProperties PhysicalDeviceMemoryProperties
	}

	PhysicalDeviceMemoryBudgetPropertiesEXT struct {
		SType      uint32
		PNext      unsafe.Pointer
		HeapBudget [16]uint64
		HeapUsage  [16]uint64
	}

	PhysicalDevice16BitStorageFeatures struct {
		SType                              uint32
		PNext                              unsafe.Pointer
		StorageBuffer16BitAccess           Bool
		UniformAndStorageBuffer16BitAccess Bool
		StoragePushConstant16              Bool
		StorageInputOutput16               Bool
	}

	PhysicalDeviceShaderFloat16Int8Features struct {
		SType         uint32
		PNext         unsafe.Pointer
		ShaderFloat16 Bool
		ShaderInt8    Bool
	}

	PhysicalDeviceBufferDeviceAddressFeatures struct {
		SType                            uint32
		PNext                            unsafe.Pointer
		BufferDeviceAddress              Bool
		BufferDeviceAddressCaptureReplay Bool
		BufferDeviceAddressMultiDevice   Bool
	}

	PhysicalDeviceSubgroupSizeControlFeatures struct {
		SType                uint32
		PNext                unsafe.Pointer
		SubgroupSizeControl  Bool
		ComputeFullSubgroups Bool
	}

	PhysicalDeviceShaderIntegerDotProductFeatures struct {
		SType                   uint32
		PNext                   unsafe.Pointer
		ShaderIntegerDotProduct Bool
	}

	PhysicalDeviceVulkanMemoryModelFeatures struct {
		SType                                         uint32
		PNext                                         unsafe.Pointer
		VulkanMemoryModel                             Bool
		VulkanMemoryModelDeviceScope                  Bool
		VulkanMemoryModelAvailabilityVisibilityChains Bool
	}

	PhysicalDevicePipelineExecutablePropertiesFeaturesKHR struct {
		SType                  uint32
		PNext                  unsafe.Pointer
		PipelineExecutableInfo Bool
	}

	PipelineExecutableInfoKHR struct {
		SType           uint32
		PNext           unsafe.Pointer
		Pipeline        Handle
		ExecutableIndex uint32
	}

	PipelineExecutableStatisticKHR struct {
		SType       uint32
		PNext       unsafe.Pointer
		Name        [256]byte
		Description [256]byte
		Format      uint32
		Value       uint64
	}

	ValidationFeaturesEXT struct {
		SType                          uint32
		PNext                          unsafe.Pointer
		EnabledValidationFeatureCount  uint32
		PEnabledValidationFeatures     *uint32
		DisabledValidationFeatureCount uint32
		PDisabledValidationFeatures    *uint32
	}

	DebugUtilsMessengerCreateInfoEXT struct {
		SType           uint32
		PNext           unsafe.Pointer
		Flags           uint32
		MessageSeverity uint32
		MessageType     uint32
		PfnUserCallback uintptr
		PUserData       unsafe.Pointer
	}

	DebugUtilsMessengerCallbackDataEXT struct {
		SType            uint32
		PNext            unsafe.Pointer
		Flags            uint32
		PMessageIdName   *byte
		MessageIdNumber  int32
		PMessage         *byte
		QueueLabelCount  uint32
		PQueueLabels     unsafe.Pointer
		CmdBufLabelCount uint32
		PCmdBufLabels    unsafe.Pointer
		ObjectCount      uint32
		PObjects         unsafe.Pointer
	}
)
