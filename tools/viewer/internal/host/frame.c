//go:build viewer

#include "host.h"

VkResult host_wait_frame(Host *h) {
  TRY(h, h->vkWaitForFences(h->device, 1, &h->finished, VK_TRUE, UINT64_MAX));
  return VK_SUCCESS;
}

VkResult host_begin_frame(Host *h) {
  VkResult acquired;
  TRY(h, acquired = h->vkAcquireNextImageKHR(h->device, h->swapchain, UINT64_MAX, h->acquired, VK_NULL_HANDLE, &h->image));
  TRY(h, h->vkResetCommandPool(h->device, h->pool, 0));
  VkCommandBufferBeginInfo begin = {
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  TRY(h, h->vkBeginCommandBuffer(h->commands, &begin));
  return acquired;
}

// The pixels need no barrier here: Recording.Encode ends with one.
static void copy_to_image(Host *h, const MappedBuffer *pixels) {
  VkImageMemoryBarrier barrier = {
      .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
      .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
      .oldLayout = VK_IMAGE_LAYOUT_UNDEFINED,
      .newLayout = VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL,
      .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
      .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
      .image = h->images[h->image],
      .subresourceRange = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT, .levelCount = 1, .layerCount = 1},
  };
  h->vkCmdPipelineBarrier(h->commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL, 0, NULL, 1, &barrier);

  VkBufferImageCopy whole = {
      .imageSubresource = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT, .layerCount = 1},
      .imageExtent = {h->extent.width, h->extent.height, 1},
  };
  h->vkCmdCopyBufferToImage(h->commands, pixels->buffer, barrier.image, barrier.newLayout, 1, &whole);

  barrier.srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT;
  barrier.dstAccessMask = 0;
  barrier.oldLayout = barrier.newLayout;
  barrier.newLayout = VK_IMAGE_LAYOUT_PRESENT_SRC_KHR;
  h->vkCmdPipelineBarrier(h->commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0, 0, NULL, 0, NULL, 1, &barrier);
}

VkResult host_present_frame(Host *h, const MappedBuffer *pixels) {
  copy_to_image(h, pixels);
  TRY(h, h->vkEndCommandBuffer(h->commands));

  VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkSubmitInfo submit = {
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
      .waitSemaphoreCount = 1,
      .pWaitSemaphores = &h->acquired,
      .pWaitDstStageMask = &stage,
      .commandBufferCount = 1,
      .pCommandBuffers = &h->commands,
      .signalSemaphoreCount = 1,
      .pSignalSemaphores = &h->drawn[h->image],
  };
  TRY(h, h->vkResetFences(h->device, 1, &h->finished));
  TRY(h, h->vkQueueSubmit(h->queue, 1, &submit, h->finished));

  VkPresentInfoKHR present = {
      .sType = VK_STRUCTURE_TYPE_PRESENT_INFO_KHR,
      .waitSemaphoreCount = 1,
      .pWaitSemaphores = &h->drawn[h->image],
      .swapchainCount = 1,
      .pSwapchains = &h->swapchain,
      .pImageIndices = &h->image,
  };
  VkResult presented;
  TRY(h, presented = h->vkQueuePresentKHR(h->queue, &present));
  return presented;
}
