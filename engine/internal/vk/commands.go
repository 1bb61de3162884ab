package vk

// Command names a Vulkan entry point.
type Command uint8

// The commands in use: global ones, then those of an instance, then those of a device.
const (
	GetInstanceProcAddr Command = iota
	EnumerateInstanceVersion
	EnumerateInstanceLayerProperties
	EnumerateInstanceExtensionProperties
	CreateInstance

	DestroyInstance
	CreateDebugUtilsMessengerEXT
	DestroyDebugUtilsMessengerEXT
	EnumeratePhysicalDevices
	EnumerateDeviceExtensionProperties
	GetPhysicalDeviceProperties
	GetPhysicalDeviceProperties2
	GetPhysicalDeviceFeatures2
	GetPhysicalDeviceMemoryProperties
	GetPhysicalDeviceMemoryProperties2
	GetPhysicalDeviceQueueFamilyProperties
	GetPhysicalDeviceCooperativeMatrixPropertiesKHR
	CreateDevice
	GetDeviceProcAddr

	DestroyDevice
	GetDeviceQueue
	QueueSubmit
	AllocateMemory
	FreeMemory
	MapMemory
	FlushMappedMemoryRanges
	InvalidateMappedMemoryRanges
	CreateBuffer
	DestroyBuffer
	CreateBufferView
	DestroyBufferView
	GetBufferMemoryRequirements
	BindBufferMemory
	GetBufferDeviceAddress
	CreateShaderModule
	DestroyShaderModule
	CreateDescriptorSetLayout
	DestroyDescriptorSetLayout
	CreatePipelineLayout
	DestroyPipelineLayout
	CreatePipelineCache
	DestroyPipelineCache
	GetPipelineCacheData
	CreateComputePipelines
	DestroyPipeline
	GetPipelineExecutableStatisticsKHR
	CreateDescriptorPool
	DestroyDescriptorPool
	AllocateDescriptorSets
	UpdateDescriptorSets
	CreateCommandPool
	DestroyCommandPool
	ResetCommandPool
	AllocateCommandBuffers
	BeginCommandBuffer
	EndCommandBuffer
	CreateFence
	DestroyFence
	ResetFences
	WaitForFences
	CreateSemaphore
	DestroySemaphore
	CreateQueryPool
	DestroyQueryPool
	GetQueryPoolResults
	CmdBindPipeline
	CmdBindDescriptorSets
	CmdPushConstants
	CmdDispatch
	CmdCopyBuffer
	CmdFillBuffer
	CmdPipelineBarrier
	CmdResetQueryPool
	CmdWriteTimestamp

	commandCount
	firstInstanceCommand = DestroyInstance
	firstDeviceCommand   = DestroyDevice
)

var commandNames = [commandCount]string{
	GetInstanceProcAddr:                             "vkGetInstanceProcAddr",
	EnumerateInstanceVersion:                        "vkEnumerateInstanceVersion",
	EnumerateInstanceLayerProperties:                "vkEnumerateInstanceLayerProperties",
	EnumerateInstanceExtensionProperties:            "vkEnumerateInstanceExtensionProperties",
	CreateInstance:                                  "vkCreateInstance",
	DestroyInstance:                                 "vkDestroyInstance",
	CreateDebugUtilsMessengerEXT:                    "vkCreateDebugUtilsMessengerEXT",
	DestroyDebugUtilsMessengerEXT:                   "vkDestroyDebugUtilsMessengerEXT",
	EnumeratePhysicalDevices:                        "vkEnumeratePhysicalDevices",
	EnumerateDeviceExtensionProperties:              "vkEnumerateDeviceExtensionProperties",
	GetPhysicalDeviceProperties:                     "vkGetPhysicalDeviceProperties",
	GetPhysicalDeviceProperties2:                    "vkGetPhysicalDeviceProperties2",
	GetPhysicalDeviceFeatures2:                      "vkGetPhysicalDeviceFeatures2",
	GetPhysicalDeviceMemoryProperties:               "vkGetPhysicalDeviceMemoryProperties",
	GetPhysicalDeviceMemoryProperties2:              "vkGetPhysicalDeviceMemoryProperties2",
	GetPhysicalDeviceQueueFamilyProperties:          "vkGetPhysicalDeviceQueueFamilyProperties",
	GetPhysicalDeviceCooperativeMatrixPropertiesKHR: "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR",
	CreateDevice:                                    "vkCreateDevice",
	GetDeviceProcAddr:                               "vkGetDeviceProcAddr",
	DestroyDevice:                                   "vkDestroyDevice",
	GetDeviceQueue:                                  "vkGetDeviceQueue",
	QueueSubmit:                                     "vkQueueSubmit",
	AllocateMemory:                                  "vkAllocateMemory",
	FreeMemory:                                      "vkFreeMemory",
	MapMemory:                                       "vkMapMemory",
	FlushMappedMemoryRanges:                         "vkFlushMappedMemoryRanges",
	InvalidateMappedMemoryRanges:                    "vkInvalidateMappedMemoryRanges",
	CreateBuffer:                                    "vkCreateBuffer",
	DestroyBuffer:                                   "vkDestroyBuffer",
	CreateBufferView:                                "vkCreateBufferView",
	DestroyBufferView:                               "vkDestroyBufferView",
	GetBufferMemoryRequirements:                     "vkGetBufferMemoryRequirements",
	BindBufferMemory:                                "vkBindBufferMemory",
	GetBufferDeviceAddress:                          "vkGetBufferDeviceAddress",
	CreateShaderModule:                              "vkCreateShaderModule",
	DestroyShaderModule:                             "vkDestroyShaderModule",
	CreateDescriptorSetLayout:                       "vkCreateDescriptorSetLayout",
	DestroyDescriptorSetLayout:                      "vkDestroyDescriptorSetLayout",
	CreatePipelineLayout:                            "vkCreatePipelineLayout",
	DestroyPipelineLayout:                           "vkDestroyPipelineLayout",
	CreatePipelineCache:                             "vkCreatePipelineCache",
	DestroyPipelineCache:                            "vkDestroyPipelineCache",
	GetPipelineCacheData:                            "vkGetPipelineCacheData",
	CreateComputePipelines:                          "vkCreateComputePipelines",
	DestroyPipeline:                                 "vkDestroyPipeline",
	GetPipelineExecutableStatisticsKHR:              "vkGetPipelineExecutableStatisticsKHR",
	CreateDescriptorPool:                            "vkCreateDescriptorPool",
	DestroyDescriptorPool:                           "vkDestroyDescriptorPool",
	AllocateDescriptorSets:                          "vkAllocateDescriptorSets",
	UpdateDescriptorSets:                            "vkUpdateDescriptorSets",
	CreateCommandPool:                               "vkCreateCommandPool",
	DestroyCommandPool:                              "vkDestroyCommandPool",
	ResetCommandPool:                                "vkResetCommandPool",
	AllocateCommandBuffers:                          "vkAllocateCommandBuffers",
	BeginCommandBuffer:                              "vkBeginCommandBuffer",
	EndCommandBuffer:                                "vkEndCommandBuffer",
	CreateFence:                                     "vkCreateFence",
	DestroyFence:                                    "vkDestroyFence",
	ResetFences:                                     "vkResetFences",
	WaitForFences:                                   "vkWaitForFences",
	CreateSemaphore:                                 "vkCreateSemaphore",
	DestroySemaphore:                                "vkDestroySemaphore",
	CreateQueryPool:                                 "vkCreateQueryPool",
	DestroyQueryPool:                                "vkDestroyQueryPool",
	GetQueryPoolResults:                             "vkGetQueryPoolResults",
	CmdBindPipeline:                                 "vkCmdBindPipeline",
	CmdBindDescriptorSets:                           "vkCmdBindDescriptorSets",
	CmdPushConstants:                                "vkCmdPushConstants",
	CmdDispatch:                                     "vkCmdDispatch",
	CmdCopyBuffer:                                   "vkCmdCopyBuffer",
	CmdFillBuffer:                                   "vkCmdFillBuffer",
	CmdPipelineBarrier:                              "vkCmdPipelineBarrier",
	CmdResetQueryPool:                               "vkCmdResetQueryPool",
	CmdWriteTimestamp:                               "vkCmdWriteTimestamp",
}

func (c Command) String() string { return commandNames[c] }
