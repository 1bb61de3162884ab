//go:build viewer

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "host.h"

// GLFW's own function: its Go wrapper returns the surface through a pointer that the collector cannot see.
VkResult glfwCreateWindowSurface(VkInstance, void *window, const VkAllocationCallbacks *, VkSurfaceKHR *);

static atomic_int messages;

int host_validation_messages(void) { return messages; }

static VKAPI_ATTR VkBool32 VKAPI_CALL report(VkDebugUtilsMessageSeverityFlagBitsEXT severity, VkDebugUtilsMessageTypeFlagsEXT types,
                                             const VkDebugUtilsMessengerCallbackDataEXT *data, void *user) {
  fprintf(stderr, "validation: %s\n", data->pMessage);
  messages++;
  return VK_FALSE;
}

static bool lists_portability(PFN_vkGetInstanceProcAddr get) {
  PFN_vkEnumerateInstanceExtensionProperties enumerate = (void *)get(NULL, "vkEnumerateInstanceExtensionProperties");
  VkExtensionProperties listed[128];
  uint32_t count = 128;
  if (enumerate(NULL, &count, listed) < 0) return false;
  for (uint32_t i = 0; i < count; i++)
    if (!strcmp(listed[i].extensionName, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) return true;
  return false;
}

VkResult host_create_instance(Host *h, void *get_proc, void *window, const char **extensions, uint32_t count, bool validate) {
  PFN_vkGetInstanceProcAddr get = get_proc;
  const char *layer = "VK_LAYER_KHRONOS_validation";
  VkValidationFeatureEnableEXT synchronization = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  VkValidationFeaturesEXT checks = {
      .sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
      .enabledValidationFeatureCount = 1,
      .pEnabledValidationFeatures = &synchronization,
  };
  VkDebugUtilsMessengerCreateInfoEXT messenger = {
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = report,
  };
  VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
      .pApplicationName = "vkattn viewer",
      .apiVersion = HOST_API_VERSION,
  };
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  if (lists_portability(get)) {  // MoltenVK is hidden otherwise
    extensions[count++] = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }
  if (validate) {
    extensions[count++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
    extensions[count++] = VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME;
    checks.pNext = &messenger;  // hears of leaks in vkDestroyInstance
    info.pNext = &checks;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
  }
  info.enabledExtensionCount = count;
  info.ppEnabledExtensionNames = extensions;

  PFN_vkCreateInstance vkCreateInstance = (void *)get(NULL, "vkCreateInstance");
  TRY(h, vkCreateInstance(&info, NULL, &h->instance));
#define X(name) h->vk##name = (void *)get(h->instance, "vk" #name);
  HOST_FUNCTIONS(X)
#undef X
  if (validate) TRY(h, h->vkCreateDebugUtilsMessengerEXT(h->instance, &messenger, NULL, &h->messenger));
  TRY(h, glfwCreateWindowSurface(h->instance, window, NULL, &h->surface));
  return VK_SUCCESS;
}

void host_destroy_instance(Host *h) {
  if (!h->instance) return;
  h->vkDestroySurfaceKHR(h->instance, h->surface, NULL);
  if (h->messenger) h->vkDestroyDebugUtilsMessengerEXT(h->instance, h->messenger, NULL);
  h->vkDestroyInstance(h->instance, NULL);
}
