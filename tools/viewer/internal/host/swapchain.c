//go:build viewer

#include "host.h"

static uint32_t clamp(uint32_t x, uint32_t low, uint32_t high) { return x < low ? low : x > high ? high : x; }

// Frames are copied in as bytes, so the UNORM and SRGB formats show the same picture.
static VkResult choose_format(Host *h, VkSwapchainCreateInfoKHR *info) {
  VkSurfaceFormatKHR formats[256];
  uint32_t count = 256;
  TRY(h, h->vkGetPhysicalDeviceSurfaceFormatsKHR(h->physical, h->surface, &count, formats));
  for (uint32_t i = 0; i < count; i++) {
    bool bgra = formats[i].format == VK_FORMAT_B8G8R8A8_UNORM || formats[i].format == VK_FORMAT_B8G8R8A8_SRGB;
    if (bgra && formats[i].colorSpace == VK_COLOR_SPACE_SRGB_NONLINEAR_KHR) {
      info->imageFormat = formats[i].format;
      info->imageColorSpace = formats[i].colorSpace;
      return VK_SUCCESS;
    }
  }
  return host_fail(h, "finding an 8-bit BGRA format for the window", VK_ERROR_FORMAT_NOT_SUPPORTED);
}

// The device must be idle. A window with no area is left with no swapchain.
VkResult host_create_swapchain(Host *h, uint32_t width, uint32_t height) {
  host_destroy_swapchain(h);
  VkSurfaceCapabilitiesKHR caps;
  TRY(h, h->vkGetPhysicalDeviceSurfaceCapabilitiesKHR(h->physical, h->surface, &caps));
  if (!(caps.supportedUsageFlags & VK_IMAGE_USAGE_TRANSFER_DST_BIT))
    return host_fail(h, "copying to the window's images", VK_ERROR_FEATURE_NOT_PRESENT);
  VkExtent2D extent = caps.currentExtent;
  if (extent.width == UINT32_MAX) {
    extent.width = clamp(width, caps.minImageExtent.width, caps.maxImageExtent.width);
    extent.height = clamp(height, caps.minImageExtent.height, caps.maxImageExtent.height);
  }
  if (!extent.width || !extent.height) return VK_SUCCESS;

  VkSwapchainCreateInfoKHR info = {
      .sType = VK_STRUCTURE_TYPE_SWAPCHAIN_CREATE_INFO_KHR,
      .surface = h->surface,
      .minImageCount = caps.minImageCount,
      .imageExtent = extent,
      .imageArrayLayers = 1,
      .imageUsage = VK_IMAGE_USAGE_TRANSFER_DST_BIT,
      .preTransform = caps.currentTransform,
      .compositeAlpha = caps.supportedCompositeAlpha & -caps.supportedCompositeAlpha,  // opaque if it can be
      .presentMode = VK_PRESENT_MODE_FIFO_KHR,
      .clipped = VK_TRUE,
  };
  VkResult result = choose_format(h, &info);
  if (result < 0) return result;
  TRY(h, h->vkCreateSwapchainKHR(h->device, &info, NULL, &h->swapchain));

  uint32_t count;
  TRY(h, h->vkGetSwapchainImagesKHR(h->device, h->swapchain, &count, NULL));
  if (count > HOST_MAX_IMAGES) return host_fail(h, "holding the swapchain's images", VK_ERROR_TOO_MANY_OBJECTS);
  TRY(h, h->vkGetSwapchainImagesKHR(h->device, h->swapchain, &count, h->images));
  VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO};
  for (; h->image_count < count; h->image_count++) TRY(h, h->vkCreateSemaphore(h->device, &semaphore, NULL, &h->drawn[h->image_count]));
  h->extent = extent;
  return VK_SUCCESS;
}

void host_destroy_swapchain(Host *h) {
  h->vkDestroySwapchainKHR(h->device, h->swapchain, NULL);
  while (h->image_count) h->vkDestroySemaphore(h->device, h->drawn[--h->image_count], NULL);
  h->swapchain = VK_NULL_HANDLE;
  h->extent = (VkExtent2D){0, 0};
}
