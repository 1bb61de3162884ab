package vk

import "unsafe"

// The structures for what a driver reports. Each mirrors the C structure of the same name.
//
//nolint:revive // the Vulkan specification documents them
type (
	ExtensionProperties struct {
		ExtensionName [256]byte
		SpecVersion   uint32
	}

	LayerProperties struct {
		LayerName             [256]byte
		SpecVersion           uint32
		ImplementationVersion uint32
		Description           [256]byte
	}

	PhysicalDeviceLimits struct {
		MaxImageDimension1D                             uint32
		MaxImageDimension2D                             uint32
		MaxImageDimension3D                             uint32
		MaxImageDimensionCube                           uint32
		MaxImageArrayLayers                             uint32
		MaxTexelBufferElements                          uint32
		MaxUniformBufferRange                           uint32
		MaxStorageBufferRange                           uint32
		MaxPushConstantsSize                            uint32
		MaxMemoryAllocationCount                        uint32
		MaxSamplerAllocationCount                       uint32
		BufferImageGranularity                          uint64
		SparseAddressSpaceSize                          uint64
		MaxBoundDescriptorSets                          uint32
		MaxPerStageDescriptorSamplers                   uint32
		MaxPerStageDescriptorUniformBuffers             uint32
		MaxPerStageDescriptorStorageBuffers             uint32
		MaxPerStageDescriptorSampledImages              uint32
		MaxPerStageDescriptorStorageImages              uint32
		MaxPerStageDescriptorInputAttachments           uint32
		MaxPerStageResources                            uint32
		MaxDescriptorSetSamplers                        uint32
		MaxDescriptorSetUniformBuffers                  uint32
		MaxDescriptorSetUniformBuffersDynamic           uint32
		MaxDescriptorSetStorageBuffers                  uint32
		MaxDescriptorSetStorageBuffersDynamic           uint32
		MaxDescriptorSetSampledImages                   uint32
		MaxDescriptorSetStorageImages                   uint32
		MaxDescriptorSetInputAttachments                uint32
		MaxVertexInputAttributes                        uint32
		MaxVertexInputBindings                          uint32
		MaxVertexInputAttributeOffset                   uint32
		MaxVertexInputBindingStride                     uint32
		MaxVertexOutputComponents                       uint32
		MaxTessellationGenerationLevel                  uint32
		MaxTessellationPatchSize                        uint32
		MaxTessellationControlPerVertexInputComponents  uint32
		MaxTessellationControlPerVertexOutputComponents uint32
		MaxTessellationControlPerPatchOutputComponents  uint32
		MaxTessellationControlTotalOutputComponents     uint32
		MaxTessellationEvaluationInputComponents        uint32
		MaxTessellationEvaluationOutputComponents       uint32
		MaxGeometryShaderInvocations                    uint32
		MaxGeometryInputComponents                      uint32
		MaxGeometryOutputComponents                     uint32
		MaxGeometryOutputVertices                       uint32
		MaxGeometryTotalOutputComponents                uint32
		MaxFragmentInputComponents                      uint32
		MaxFragmentOutputAttachments                    uint32
		MaxFragmentDualSrcAttachments                   uint32
		MaxFragmentCombinedOutputResources              uint32
		MaxComputeSharedMemorySize                      uint32
		MaxComputeWorkGroupCount                        [3]uint32
		MaxComputeWorkGroupInvocations                  uint32
		MaxComputeWorkGroupSize                         [3]uint32
		SubPixelPrecisionBits                           uint32
		SubTexelPrecisionBits                           uint32
		MipmapPrecisionBits                             uint32
		MaxDrawIndexedIndexValue                        uint32
		MaxDrawIndirectCount                            uint32
		MaxSamplerLodBias                               float32
		MaxSamplerAnisotropy                            float32
		MaxViewports                                    uint32
		MaxViewportDimensions                           [2]uint32
		ViewportBoundsRange                             [2]float32
		ViewportSubPixelBits                            uint32
		MinMemoryMapAlignment                           uintptr
		MinTexelBufferOffsetAlignment                   uint64
		MinUniformBufferOffsetAlignment                 uint64
		MinStorageBufferOffsetAlignment                 uint64
		MinTexelOffset                                  int32
		MaxTexelOffset                                  uint32
		MinTexelGatherOffset                            int32
		MaxTexelGatherOffset                            uint32
		MinInterpolationOffset                          float32
		MaxInterpolationOffset                          float32
		SubPixelInterpolationOffsetBits                 uint32
		MaxFramebufferWidth                             uint32
		MaxFramebufferHeight                            uint32
		MaxFramebufferLayers                            uint32
		FramebufferColorSampleCounts                    uint32
		FramebufferDepthSampleCounts                    uint32
		FramebufferStencilSampleCounts                  uint32
		FramebufferNoAttachmentsSampleCounts            uint32
		MaxColorAttachments                             uint32
		SampledImageColorSampleCounts                   uint32
		SampledImageIntegerSampleCounts                 uint32
		SampledImageDepthSampleCounts                   uint32
		SampledImageStencilSampleCounts                 uint32
		StorageImageSampleCounts                        uint32
		MaxSampleMaskWords                              uint32
		TimestampComputeAndGraphics                     Bool
		TimestampPeriod                                 float32
		MaxClipDistances                                uint32
		MaxCullDistances                                uint32
		MaxCombinedClipAndCullDistances                 uint32
		DiscreteQueuePriorities                         uint32
		PointSizeRange                                  [2]float32
		LineWidthRange                                  [2]float32
		PointSizeGranularity                            float32
		LineWidthGranularity                            float32
		StrictLines                                     Bool
		StandardSampleLocations                         Bool
		OptimalBufferCopyOffsetAlignment                uint64
		OptimalBufferCopyRowPitchAlignment              uint64
		NonCoherentAtomSize                             uint64
	}

	PhysicalDeviceSparseProperties struct {
		ResidencyStandard2DBlockShape            Bool
		ResidencyStandard2DMultisampleBlockShape Bool
		ResidencyStandard3DBlockShape            Bool
		ResidencyAlignedMipSize                  Bool
		ResidencyNonResidentStrict               Bool
	}

	PhysicalDeviceProperties struct {
		ApiVersion        uint32
		DriverVersion     uint32
		VendorID          uint32
		DeviceID          uint32
		DeviceType        uint32
		DeviceName        [256]byte
		PipelineCacheUUID [16]byte
		Limits            PhysicalDeviceLimits
		SparseProperties  PhysicalDeviceSparseProperties
	}

	PhysicalDeviceProperties2 struct {
		SType      uint32
		PNext      unsafe.Pointer
		Properties PhysicalDeviceProperties
	}

	PhysicalDeviceFeatures struct {
		RobustBufferAccess                      Bool
		FullDrawIndexUint32                     Bool
		ImageCubeArray                          Bool
		IndependentBlend                        Bool
		GeometryShader                          Bool
		TessellationShader                      Bool
		SampleRateShading                       Bool
		DualSrcBlend                            Bool
		LogicOp                                 Bool
		MultiDrawIndirect                       Bool
		DrawIndirectFirstInstance               Bool
		DepthClamp                              Bool
		DepthBiasClamp                          Bool
		FillModeNonSolid                        Bool
		DepthBounds                             Bool
		WideLines                               Bool
		LargePoints                             Bool
		AlphaToOne                              Bool
		MultiViewport                           Bool
		SamplerAnisotropy                       Bool
		TextureCompressionETC2                  Bool
		TextureCompressionASTC_LDR              Bool
		TextureCompressionBC                    Bool
		OcclusionQueryPrecise                   Bool
		PipelineStatisticsQuery                 Bool
		VertexPipelineStoresAndAtomics          Bool
		FragmentStoresAndAtomics                Bool
		ShaderTessellationAndGeometryPointSize  Bool
		ShaderImageGatherExtended               Bool
		ShaderStorageImageExtendedFormats       Bool
		ShaderStorageImageMultisample           Bool
		ShaderStorageImageReadWithoutFormat     Bool
		ShaderStorageImageWriteWithoutFormat    Bool
		ShaderUniformBufferArrayDynamicIndexing Bool
		ShaderSampledImageArrayDynamicIndexing  Bool
		ShaderStorageBufferArrayDynamicIndexing Bool
		ShaderStorageImageArrayDynamicIndexing  Bool
		ShaderClipDistance                      Bool
		ShaderCullDistance                      Bool
		ShaderFloat64                           Bool
		ShaderInt64                             Bool
		ShaderInt16                             Bool
		ShaderResourceResidency                 Bool
		ShaderResourceMinLod                    Bool
		SparseBinding                           Bool
		SparseResidencyBuffer                   Bool
		SparseResidencyImage2D                  Bool
		SparseResidencyImage3D                  Bool
		SparseResidency2Samples                 Bool
		SparseResidency4Samples                 Bool
		SparseResidency8Samples                 Bool
		SparseResidency16Samples                Bool
		SparseResidencyAliased                  Bool
		VariableMultisampleRate                 Bool
		InheritedQueries                        Bool
	}

	PhysicalDeviceFeatures2 struct {
		SType    uint32
		PNext    unsafe.Pointer
		Features PhysicalDeviceFeatures
	}

	Extent3D struct {
		Width  uint32
		Height uint32
		Depth  uint32
	}

	QueueFamilyProperties struct {
		QueueFlags                  uint32
		QueueCount                  uint32
		TimestampValidBits          uint32
		MinImageTransferGranularity Extent3D
	}

	MemoryType struct {
		PropertyFlags uint32
		HeapIndex     uint32
	}

	MemoryHeap struct {
		Size  uint64
		Flags uint32
	}

	PhysicalDeviceMemoryProperties struct {
		MemoryTypeCount uint32
		MemoryTypes     [32]MemoryType
		MemoryHeapCount uint32
		MemoryHeaps     [16]MemoryHeap
	}

	MemoryRequirements struct {
		Size           uint64
		Alignment      uint64
		MemoryTypeBits uint32
	}
)
