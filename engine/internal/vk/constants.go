package vk

// Structure types.
const (
	StructureTypePhysicalDeviceProperties2                             = 1000059001
	StructureTypePhysicalDeviceFeatures2                               = 1000059000
	StructureTypePhysicalDeviceSubgroupProperties                      = 1000094000
	StructureTypePhysicalDeviceMaintenance3Properties                  = 1000168000
	StructureTypePhysicalDeviceMaintenance4Properties                  = 1000413001
	StructureTypePhysicalDeviceDriverProperties                        = 1000196000
	StructureTypePhysicalDeviceSubgroupSizeControlProperties           = 1000225000
	StructureTypePhysicalDeviceShaderCorePropertiesAMD                 = 1000185000
	StructureTypePhysicalDeviceShaderSmBuiltinsPropertiesNV            = 1000154001
	StructureTypePhysicalDeviceShaderIntegerDotProductFeatures         = 1000280000
	StructureTypePhysicalDeviceShaderIntegerDotProductProperties       = 1000280001
	StructureTypePhysicalDeviceMemoryProperties2                       = 1000059006
	StructureTypePhysicalDeviceMemoryBudgetPropertiesEXT               = 1000237000
	StructureTypePhysicalDevice16bitStorageFeatures                    = 1000083000
	StructureTypePhysicalDeviceShaderFloat16Int8Features               = 1000082000
	StructureTypePhysicalDeviceBufferDeviceAddressFeatures             = 1000257000
	StructureTypePhysicalDeviceSubgroupSizeControlFeatures             = 1000225002
	StructureTypePhysicalDeviceVulkanMemoryModelFeatures               = 1000211000
	StructureTypePhysicalDevicePipelineExecutablePropertiesFeaturesKHR = 1000269000
	StructureTypePipelineExecutableInfoKHR                             = 1000269003
	StructureTypePipelineExecutableStatisticKHR                        = 1000269004
	StructureTypeValidationFeaturesEXT                                 = 1000247000
	StructureTypeDebugUtilsMessengerCreateInfoEXT                      = 1000128004
	StructureTypeApplicationInfo                                       = 0
	StructureTypeInstanceCreateInfo                                    = 1
	StructureTypeDeviceQueueCreateInfo                                 = 2
	StructureTypeDeviceCreateInfo                                      = 3
	StructureTypeBufferCreateInfo                                      = 12
	StructureTypeMemoryAllocateInfo                                    = 5
	StructureTypeMemoryAllocateFlagsInfo                               = 1000060000
	StructureTypeBufferDeviceAddressInfo                               = 1000244001
	StructureTypeMappedMemoryRange                                     = 6
	StructureTypeShaderModuleCreateInfo                                = 16
	StructureTypeDescriptorSetLayoutCreateInfo                         = 32
	StructureTypePipelineLayoutCreateInfo                              = 30
	StructureTypePipelineShaderStageCreateInfo                         = 18
	StructureTypePipelineShaderStageRequiredSubgroupSizeCreateInfo     = 1000225001
	StructureTypeComputePipelineCreateInfo                             = 29
	StructureTypePipelineCacheCreateInfo                               = 17
	StructureTypeBufferViewCreateInfo                                  = 13
	StructureTypeDescriptorPoolCreateInfo                              = 33
	StructureTypeDescriptorSetAllocateInfo                             = 34
	StructureTypeWriteDescriptorSet                                    = 35
	StructureTypeCommandPoolCreateInfo                                 = 39
	StructureTypeCommandBufferAllocateInfo                             = 40
	StructureTypeCommandBufferBeginInfo                                = 42
	StructureTypeMemoryBarrier                                         = 46
	StructureTypeFenceCreateInfo                                       = 8
	StructureTypeSemaphoreCreateInfo                                   = 9
	StructureTypeQueryPoolCreateInfo                                   = 11
	StructureTypeSubmitInfo                                            = 4
	StructureTypeTimelineSemaphoreSubmitInfo                           = 1000207003
)

// Enumerants and flag bits.
const (
	PhysicalDeviceTypeIntegratedGPU                     = 1
	PhysicalDeviceTypeDiscreteGPU                       = 2
	PhysicalDeviceTypeVirtualGPU                        = 3
	PhysicalDeviceTypeCPU                               = 4
	InstanceCreateEnumeratePortabilityBitKHR            = 0x1
	QueueGraphicsBit                                    = 0x1
	QueueComputeBit                                     = 0x2
	MemoryPropertyDeviceLocalBit                        = 0x1
	MemoryPropertyHostVisibleBit                        = 0x2
	MemoryPropertyHostCoherentBit                       = 0x4
	MemoryPropertyHostCachedBit                         = 0x8
	MemoryHeapDeviceLocalBit                            = 0x1
	MemoryAllocateDeviceAddressBit                      = 0x2
	BufferUsageTransferSrcBit                           = 0x1
	BufferUsageTransferDstBit                           = 0x2
	BufferUsageStorageTexelBufferBit                    = 0x8
	BufferUsageStorageBufferBit                         = 0x20
	BufferUsageShaderDeviceAddressBit                   = 0x20000
	ShaderStageComputeBit                               = 0x20
	FormatR32G32B32A32Uint                              = 107
	DescriptorTypeStorageTexelBuffer                    = 5
	DescriptorTypeStorageBuffer                         = 7
	PipelineBindPointCompute                            = 1
	PipelineCreateCaptureStatisticsBitKHR               = 0x40
	PipelineShaderStageCreateRequireFullSubgroupsBit    = 0x2
	PipelineStageComputeShaderBit                       = 0x800
	PipelineStageTransferBit                            = 0x1000
	PipelineStageBottomOfPipeBit                        = 0x2000
	PipelineStageHostBit                                = 0x4000
	PipelineStageAllCommandsBit                         = 0x10000
	AccessShaderReadBit                                 = 0x20
	AccessShaderWriteBit                                = 0x40
	AccessTransferReadBit                               = 0x800
	AccessTransferWriteBit                              = 0x1000
	AccessHostReadBit                                   = 0x2000
	AccessMemoryReadBit                                 = 0x8000
	AccessMemoryWriteBit                                = 0x10000
	CommandPoolCreateResetCommandBufferBit              = 0x2
	QueryTypeTimestamp                                  = 2
	QueryResult64Bit                                    = 0x1
	SubgroupFeatureBasicBit                             = 0x1
	SubgroupFeatureShuffleBit                           = 0x10
	PipelineExecutableStatisticFormatBool32KHR          = 0
	PipelineExecutableStatisticFormatFloat64KHR         = 3
	ValidationFeatureEnableSynchronizationValidationEXT = 4
	DebugUtilsMessageSeverityWarningBitEXT              = 0x100
	DebugUtilsMessageSeverityErrorBitEXT                = 0x1000
	DebugUtilsMessageTypeValidationBitEXT               = 0x2
)

// Results.
const (
	Success                   Result = 0
	NotReady                  Result = 1
	Timeout                   Result = 2
	Incomplete                Result = 5
	ErrorOutOfHostMemory      Result = -1
	ErrorOutOfDeviceMemory    Result = -2
	ErrorInitializationFailed Result = -3
	ErrorDeviceLost           Result = -4
	ErrorMemoryMapFailed      Result = -5
	ErrorLayerNotPresent      Result = -6
	ErrorExtensionNotPresent  Result = -7
	ErrorFeatureNotPresent    Result = -8
	ErrorIncompatibleDriver   Result = -9
	ErrorTooManyObjects       Result = -10
	ErrorFragmentedPool       Result = -12
	ErrorUnknown              Result = -13
	ErrorOutOfPoolMemory      Result = -1000069000
	ErrorValidationFailedEXT  Result = -1000011001
)

var resultNames = map[Result]string{
	Success:                   "VK_SUCCESS",
	NotReady:                  "VK_NOT_READY",
	Timeout:                   "VK_TIMEOUT",
	Incomplete:                "VK_INCOMPLETE",
	ErrorOutOfHostMemory:      "VK_ERROR_OUT_OF_HOST_MEMORY",
	ErrorOutOfDeviceMemory:    "VK_ERROR_OUT_OF_DEVICE_MEMORY",
	ErrorInitializationFailed: "VK_ERROR_INITIALIZATION_FAILED",
	ErrorDeviceLost:           "VK_ERROR_DEVICE_LOST",
	ErrorMemoryMapFailed:      "VK_ERROR_MEMORY_MAP_FAILED",
	ErrorLayerNotPresent:      "VK_ERROR_LAYER_NOT_PRESENT",
	ErrorExtensionNotPresent:  "VK_ERROR_EXTENSION_NOT_PRESENT",
	ErrorFeatureNotPresent:    "VK_ERROR_FEATURE_NOT_PRESENT",
	ErrorIncompatibleDriver:   "VK_ERROR_INCOMPATIBLE_DRIVER",
	ErrorTooManyObjects:       "VK_ERROR_TOO_MANY_OBJECTS",
	ErrorFragmentedPool:       "VK_ERROR_FRAGMENTED_POOL",
	ErrorUnknown:              "VK_ERROR_UNKNOWN",
	ErrorOutOfPoolMemory:      "VK_ERROR_OUT_OF_POOL_MEMORY",
	ErrorValidationFailedEXT:  "VK_ERROR_VALIDATION_FAILED_EXT",
}
