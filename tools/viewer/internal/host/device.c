//go:build viewer

#include "host.h"

// presenting_family returns a queue family that both computes and presents, or -1.
static int presenting_family(Host *h, VkPhysicalDevice physical) {
  VkQueueFamilyProperties families[32];
  uint32_t count = 32;
  h->vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  for (uint32_t i = 0; i < count; i++) {
    VkQueueFlags needed = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT;
    VkBool32 presents = VK_FALSE;
    if ((families[i].queueFlags & needed) != needed) continue;
    if (h->vkGetPhysicalDeviceSurfaceSupportKHR(physical, i, h->surface, &presents) == VK_SUCCESS && presents) return i;
  }
  return -1;
}

static int preference(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 4;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 3;
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: return 2;
    default: return 1;
  }
}

VkResult host_choose_device(Host *h) {
  VkPhysicalDevice devices[32];
  uint32_t count = 32;
  TRY(h, h->vkEnumeratePhysicalDevices(h->instance, &count, devices));
  int best = 0;
  for (uint32_t i = 0; i < count; i++) {
    VkPhysicalDeviceProperties properties;
    h->vkGetPhysicalDeviceProperties(devices[i], &properties);
    int family = presenting_family(h, devices[i]);
    if (family < 0 || properties.apiVersion < VK_API_VERSION_1_1 || preference(properties.deviceType) <= best) continue;
    best = preference(properties.deviceType);
    h->physical = devices[i];
    h->family = family;
  }
  if (!best) return host_fail(h, "finding a Vulkan 1.1 device that can draw in this window", VK_ERROR_INCOMPATIBLE_DRIVER);
  return VK_SUCCESS;
}

static void chain(VkDeviceCreateInfo *info, bool wanted, void *features) {
  if (!wanted) return;
  ((VkBaseInStructure *)features)->pNext = info->pNext;
  info->pNext = features;
}

static VkResult create_frame_objects(Host *h) {
  VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = h->family};
  TRY(h, h->vkCreateCommandPool(h->device, &pool, NULL, &h->pool));
  VkCommandBufferAllocateInfo commands = {
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = h->pool, .commandBufferCount = 1};
  TRY(h, h->vkAllocateCommandBuffers(h->device, &commands, &h->commands));
  VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO};
  TRY(h, h->vkCreateSemaphore(h->device, &semaphore, NULL, &h->acquired));
  VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, .flags = VK_FENCE_CREATE_SIGNALED_BIT};
  TRY(h, h->vkCreateFence(h->device, &fence, NULL, &h->finished));
  return VK_SUCCESS;
}

VkResult host_create_device(Host *h, const char **extensions, uint32_t count, Features f) {
  float priority = 1;
  VkDeviceQueueCreateInfo queue = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = h->family, .queueCount = 1, .pQueuePriorities = &priority};
  VkPhysicalDeviceFeatures core = {.shaderInt64 = f.int64, .shaderInt16 = f.int16};
  VkDeviceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = count,
      .ppEnabledExtensionNames = extensions,
      .pEnabledFeatures = &core,
  };
  chain(&info, f.storage16, &(VkPhysicalDevice16BitStorageFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES, .storageBuffer16BitAccess = true});
  chain(&info, f.float16, &(VkPhysicalDeviceShaderFloat16Int8Features){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES, .shaderFloat16 = true});
  chain(&info, f.addresses, &(VkPhysicalDeviceBufferDeviceAddressFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES, .bufferDeviceAddress = true});
  chain(&info, f.memory_model, &(VkPhysicalDeviceVulkanMemoryModelFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
      .vulkanMemoryModel = true, .vulkanMemoryModelDeviceScope = f.device_scope});
  chain(&info, f.size_control || f.full_subgroups, &(VkPhysicalDeviceSubgroupSizeControlFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      .subgroupSizeControl = f.size_control, .computeFullSubgroups = f.full_subgroups});
  chain(&info, f.dots, &(VkPhysicalDeviceShaderIntegerDotProductFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, .shaderIntegerDotProduct = true});
#ifdef VK_KHR_cooperative_matrix
  chain(&info, f.matrices, &(VkPhysicalDeviceCooperativeMatrixFeaturesKHR){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, .cooperativeMatrix = true});
#endif
  TRY(h, h->vkCreateDevice(h->physical, &info, NULL, &h->device));
  h->vkGetDeviceQueue(h->device, h->family, 0, &h->queue);
  return create_frame_objects(h);
}

VkResult host_wait_idle(Host *h) {
  if (h->device) TRY(h, h->vkDeviceWaitIdle(h->device));
  return VK_SUCCESS;
}

void host_destroy_device(Host *h) {
  if (!h->device) return;
  host_destroy_swapchain(h);
  h->vkDestroyFence(h->device, h->finished, NULL);
  h->vkDestroySemaphore(h->device, h->acquired, NULL);
  h->vkDestroyCommandPool(h->device, h->pool, NULL);
  h->vkDestroyDevice(h->device, NULL);
}
