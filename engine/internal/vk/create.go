package vk

import "unsafe"

// The structures for creating objects and submitting work. Each mirrors the C structure of the same name.
//
//nolint:revive // the Vulkan specification documents them
type (
	ApplicationInfo struct {
		SType              uint32
		PNext              unsafe.Pointer
		PApplicationName   *byte
		ApplicationVersion uint32
		PEngineName        *byte
		EngineVersion      uint32
		ApiVersion         uint32
	}

	InstanceCreateInfo struct {
		SType                   uint32
		PNext                   unsafe.Pointer
		Flags                   uint32
		PApplicationInfo        *ApplicationInfo
		EnabledLayerCount       uint32
		PpEnabledLayerNames     **byte
		EnabledExtensionCount   uint32
		PpEnabledExtensionNames **byte
	}

	DeviceQueueCreateInfo struct {
		SType            uint32
		PNext            unsafe.Pointer
		Flags            uint32
		QueueFamilyIndex uint32
		QueueCount       uint32
		PQueuePriorities *float32
	}

	DeviceCreateInfo struct {
		SType                   uint32
		PNext                   unsafe.Pointer
		Flags                   uint32
		QueueCreateInfoCount    uint32
		PQueueCreateInfos       *DeviceQueueCreateInfo
		EnabledLayerCount       uint32
		PpEnabledLayerNames     **byte
		EnabledExtensionCount   uint32
		PpEnabledExtensionNames **byte
		PEnabledFeatures        *PhysicalDeviceFeatures
	}

	BufferViewCreateInfo struct {
		SType  uint32
		PNext  unsafe.Pointer
		Flags  uint32
		Buffer Handle
		Format uint32
		Offset uint64
		Range  uint64
	}

	BufferCreateInfo struct {
		SType                 uint32
		PNext                 unsafe.Pointer
		Flags                 uint32
		Size                  uint64
		Usage                 uint32
		SharingMode           uint32
		QueueFamilyIndexCount uint32
		PQueueFamilyIndices   *uint32
	}

	MemoryAllocateInfo struct {
		SType           uint32
		PNext           unsafe.Pointer
		AllocationSize  uint64
		MemoryTypeIndex uint32
	}

	MemoryAllocateFlagsInfo struct {
		SType      uint32
		PNext      unsafe.Pointer
		Flags      uint32
		DeviceMask uint32
	}

	BufferDeviceAddressInfo struct {
		SType  uint32
		PNext  unsafe.Pointer
		Buffer Handle
	}

	MappedMemoryRange struct {
		SType  uint32
		PNext  unsafe.Pointer
		Memory Handle
		Offset uint64
		Size   uint64
	}

	ShaderModuleCreateInfo struct {
		SType    uint32
		PNext    unsafe.Pointer
		Flags    uint32
		CodeSize uintptr
		PCode    *uint32
	}

	DescriptorSetLayoutBinding struct {
		Binding            uint32
		DescriptorType     uint32
		DescriptorCount    uint32
		StageFlags         uint32
		PImmutableSamplers *Handle
	}

	DescriptorSetLayoutCreateInfo struct {
		SType        uint32
		PNext        unsafe.Pointer
		Flags        uint32
		BindingCount uint32
		PBindings    *DescriptorSetLayoutBinding
	}

	PushConstantRange struct {
		StageFlags uint32
		Offset     uint32
		Size       uint32
	}

	PipelineLayoutCreateInfo struct {
		SType                  uint32
		PNext                  unsafe.Pointer
		Flags                  uint32
		SetLayoutCount         uint32
		PSetLayouts            *Handle
		PushConstantRangeCount uint32
		PPushConstantRanges    *PushConstantRange
	}

	SpecializationMapEntry struct {
		ConstantID uint32
		Offset     uint32
		Size       uintptr
	}

	SpecializationInfo struct {
		MapEntryCount uint32
		PMapEntries   *SpecializationMapEntry
		DataSize      uintptr
		PData         unsafe.Pointer
	}

	PipelineShaderStageCreateInfo struct {
		SType               uint32
		PNext               unsafe.Pointer
		Flags               uint32
		Stage               uint32
		Module              Handle
		PName               *byte
		PSpecializationInfo *SpecializationInfo
	}

	PipelineShaderStageRequiredSubgroupSizeCreateInfo struct {
		SType                uint32
		PNext                unsafe.Pointer
		RequiredSubgroupSize uint32
	}

	ComputePipelineCreateInfo struct {
		SType              uint32
		PNext              unsafe.Pointer
		Flags              uint32
		Stage              PipelineShaderStageCreateInfo
		Layout             Handle
		BasePipelineHandle Handle
		BasePipelineIndex  int32
	}

	PipelineCacheCreateInfo struct {
		SType           uint32
		PNext           unsafe.Pointer
		Flags           uint32
		InitialDataSize uintptr
		PInitialData    unsafe.Pointer
	}

	DescriptorPoolSize struct {
		Type            uint32
		DescriptorCount uint32
	}

	DescriptorPoolCreateInfo struct {
		SType         uint32
		PNext         unsafe.Pointer
		Flags         uint32
		MaxSets       uint32
		PoolSizeCount uint32
		PPoolSizes    *DescriptorPoolSize
	}

	DescriptorSetAllocateInfo struct {
		SType              uint32
		PNext              unsafe.Pointer
		DescriptorPool     Handle
		DescriptorSetCount uint32
		PSetLayouts        *Handle
	}

	DescriptorBufferInfo struct {
		Buffer Handle
		Offset uint64
		Range  uint64
	}

	WriteDescriptorSet struct {
		SType            uint32
		PNext            unsafe.Pointer
		DstSet           Handle
		DstBinding       uint32
		DstArrayElement  uint32
		DescriptorCount  uint32
		DescriptorType   uint32
		PImageInfo       unsafe.Pointer
		PBufferInfo      *DescriptorBufferInfo
		PTexelBufferView *Handle
	}

	CommandPoolCreateInfo struct {
		SType            uint32
		PNext            unsafe.Pointer
		Flags            uint32
		QueueFamilyIndex uint32
	}

	CommandBufferAllocateInfo struct {
		SType              uint32
		PNext              unsafe.Pointer
		CommandPool        Handle
		Level              uint32
		CommandBufferCount uint32
	}

	CommandBufferBeginInfo struct {
		SType            uint32
		PNext            unsafe.Pointer
		Flags            uint32
		PInheritanceInfo unsafe.Pointer
	}

	MemoryBarrier struct {
		SType         uint32
		PNext         unsafe.Pointer
		SrcAccessMask uint32
		DstAccessMask uint32
	}

	BufferCopy struct {
		SrcOffset uint64
		DstOffset uint64
		Size      uint64
	}

	FenceCreateInfo struct {
		SType uint32
		PNext unsafe.Pointer
		Flags uint32
	}

	SemaphoreCreateInfo struct {
		SType uint32
		PNext unsafe.Pointer
		Flags uint32
	}

	QueryPoolCreateInfo struct {
		SType              uint32
		PNext              unsafe.Pointer
		Flags              uint32
		QueryType          uint32
		QueryCount         uint32
		PipelineStatistics uint32
	}

	SubmitInfo struct {
		SType                uint32
		PNext                unsafe.Pointer
		WaitSemaphoreCount   uint32
		PWaitSemaphores      *Handle
		PWaitDstStageMask    *uint32
		CommandBufferCount   uint32
		PCommandBuffers      *Handle
		SignalSemaphoreCount uint32
		PSignalSemaphores    *Handle
	}

	TimelineSemaphoreSubmitInfo struct {
		SType                     uint32
		PNext                     unsafe.Pointer
		WaitSemaphoreValueCount   uint32
		PWaitSemaphoreValues      *uint64
		SignalSemaphoreValueCount uint32
		PSignalSemaphoreValues    *uint64
	}
)
