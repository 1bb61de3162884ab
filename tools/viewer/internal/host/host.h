// The viewer's own Vulkan objects. Nothing in the C files knows of vkattn.
// Functions return the first VkResult that is an error, and name its call in Host.failed.
#pragma once

#define VK_NO_PROTOTYPES
#include <stdbool.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#define HOST_FUNCTIONS(X)                                                                        \
  X(AcquireNextImageKHR) X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer)       \
  X(BindBufferMemory) X(CmdCopyBufferToImage) X(CmdPipelineBarrier) X(CreateBuffer)              \
  X(CreateCommandPool) X(CreateDebugUtilsMessengerEXT) X(CreateDevice) X(CreateFence)            \
  X(CreateSemaphore) X(CreateSwapchainKHR) X(DestroyBuffer) X(DestroyCommandPool)                \
  X(DestroyDebugUtilsMessengerEXT) X(DestroyDevice) X(DestroyFence) X(DestroyInstance)           \
  X(DestroySemaphore) X(DestroySurfaceKHR) X(DestroySwapchainKHR) X(DeviceWaitIdle)              \
  X(EndCommandBuffer) X(EnumeratePhysicalDevices)                                                \
  X(FreeMemory) X(GetBufferMemoryRequirements) X(GetDeviceQueue)                                 \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties)                            \
  X(GetPhysicalDeviceQueueFamilyProperties) X(GetPhysicalDeviceSurfaceCapabilitiesKHR)           \
  X(GetPhysicalDeviceSurfaceFormatsKHR) X(GetPhysicalDeviceSurfaceSupportKHR)                    \
  X(GetSwapchainImagesKHR) X(MapMemory) X(QueuePresentKHR) X(QueueSubmit) X(ResetCommandPool)    \
  X(ResetFences) X(WaitForFences)

#define TRY(h, call)                                                                             \
  do {                                                                                           \
    VkResult result_ = (call);                                                                   \
    if (result_ < 0) return host_fail(h, #call, result_);                                        \
  } while (0)

enum { HOST_API_VERSION = VK_API_VERSION_1_3, HOST_MAX_IMAGES = 16 };

#ifdef VK_KHR_cooperative_matrix
enum { HOST_KNOWS_MATRICES = 1 };
#else
enum { HOST_KNOWS_MATRICES = 0 };
#endif

typedef struct {
#define X(name) PFN_vk##name vk##name;
  HOST_FUNCTIONS(X)
#undef X
  const char *failed;

  VkInstance instance;
  VkDebugUtilsMessengerEXT messenger;
  VkSurfaceKHR surface;
  VkPhysicalDevice physical;
  uint32_t family;
  VkDevice device;
  VkQueue queue;

  VkSwapchainKHR swapchain;
  VkExtent2D extent;
  uint32_t image_count, image;
  VkImage images[HOST_MAX_IMAGES];
  VkSemaphore drawn[HOST_MAX_IMAGES];  // one each: only its next acquire shows that a present is over

  // One frame is in flight at a time.
  VkCommandPool pool;
  VkCommandBuffer commands;
  VkSemaphore acquired;
  VkFence finished;
} Host;

typedef struct {
  bool int64, int16, storage16, float16, addresses, memory_model, device_scope;
  bool size_control, full_subgroups, dots, matrices;
} Features;

// A MappedBuffer is coherent, and mapped for as long as it lives.
typedef struct {
  VkBuffer buffer;
  VkDeviceMemory memory;
  void *data;
} MappedBuffer;

static inline VkResult host_fail(Host *h, const char *what, VkResult result) {
  h->failed = what;
  return result;
}

static inline uint64_t buffer_handle(const MappedBuffer *b) { return (uint64_t)b->buffer; }

// instance.c. The list of extensions has room for three more.
VkResult host_create_instance(Host *h, void *get_proc, void *window, const char **extensions, uint32_t count, bool validate);
void host_destroy_instance(Host *h);
int host_validation_messages(void);

// device.c
VkResult host_choose_device(Host *h);
VkResult host_create_device(Host *h, const char **extensions, uint32_t count, Features features);
void host_destroy_device(Host *h);
VkResult host_wait_idle(Host *h);

// buffer.c
VkResult host_create_buffer(Host *h, VkDeviceSize size, MappedBuffer *b);
void host_destroy_buffer(Host *h, MappedBuffer *b);

// swapchain.c
VkResult host_create_swapchain(Host *h, uint32_t width, uint32_t height);
void host_destroy_swapchain(Host *h);

// frame.c. Beginning and presenting may also return VK_SUBOPTIMAL_KHR.
VkResult host_wait_frame(Host *h);
VkResult host_begin_frame(Host *h);
VkResult host_present_frame(Host *h, const MappedBuffer *pixels);
