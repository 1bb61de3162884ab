//go:build viewer

#include "host.h"

VkResult host_create_buffer(Host *h, VkDeviceSize size, MappedBuffer *b) {
  VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = size,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
  };
  TRY(h, h->vkCreateBuffer(h->device, &info, NULL, &b->buffer));

  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties memory;
  h->vkGetBufferMemoryRequirements(h->device, b->buffer, &needs);
  h->vkGetPhysicalDeviceMemoryProperties(h->physical, &memory);
  // Vulkan promises every buffer a type with these flags.
  VkMemoryPropertyFlags flags = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  uint32_t type = 0;
  while (type + 1 < memory.memoryTypeCount &&
         !((needs.memoryTypeBits >> type & 1) && (memory.memoryTypes[type].propertyFlags & flags) == flags))
    type++;

  VkMemoryAllocateInfo allocation = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = type};
  TRY(h, h->vkAllocateMemory(h->device, &allocation, NULL, &b->memory));
  TRY(h, h->vkBindBufferMemory(h->device, b->buffer, b->memory, 0));
  TRY(h, h->vkMapMemory(h->device, b->memory, 0, VK_WHOLE_SIZE, 0, &b->data));
  return VK_SUCCESS;
}

void host_destroy_buffer(Host *h, MappedBuffer *b) {
  h->vkDestroyBuffer(h->device, b->buffer, NULL);
  h->vkFreeMemory(h->device, b->memory, NULL);
}
