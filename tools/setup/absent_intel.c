// Preloaded into a process, this answers Mesa's Intel driver as the i915 kernel
// driver would, so that it compiles pipelines for a chip that is not there.
// Nothing can run. ABSENT_INTEL_CHIP is the PCI id in hex, and
// ABSENT_INTEL_DISCRETE, if set, gives the chip memory of its own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <i915_drm.h>
#include <xf86drm.h>

// The render node is a sparse file in memory. Buffer n is mapped from n << 32.
static drmDevicePtr device(void) {
    static char path[32], *nodes[DRM_NODE_MAX];
    static drmPciBusInfo bus;
    static drmPciDeviceInfo pci = {.vendor_id = 0x8086};
    static drmDevice dev = {
        .nodes = nodes, .available_nodes = 1 << DRM_NODE_RENDER,
        .bustype = DRM_BUS_PCI, .businfo.pci = &bus, .deviceinfo.pci = &pci,
    };
    if (!path[0]) {
        int fd = memfd_create("absent-intel", 0);
        if (fd < 0 || ftruncate(fd, 1LL << 50) != 0) abort();
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        nodes[DRM_NODE_RENDER] = path;
        pci.device_id = strtol(getenv("ABSENT_INTEL_CHIP"), NULL, 16);
    }
    return &dev;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int most) {
    if (devices && most > 0) devices[0] = device();
    return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *found) {
    *found = device();
    return 0;
}

void drmFreeDevice(drmDevicePtr *dev) {}
void drmFreeDevices(drmDevicePtr devices[], int count) {}

// A query with no room asks for the size of its answer.
static void answer(struct drm_i915_query_item *item, const void *data, int size) {
    if (item->length >= size) memcpy((void *)item->data_ptr, data, size);
    item->length = size;
}

static void query(struct drm_i915_query_item *item) {
    // One slice of four subslices with 16 execution units each, then their masks.
    static const struct {
        uint16_t header[8];
        uint8_t masks[10];
    } topology = {{0, 1, 4, 16, 1, 1, 2, 2}, {1, 15, 255, 255, 255, 255, 255, 255, 255, 255}};
    struct {
        uint32_t count, reserved[3];
        struct drm_i915_memory_region_info regions[2];
    } memory = {getenv("ABSENT_INTEL_DISCRETE") ? 2 : 1};
    for (int i = 0; i < 2; i++) {
        struct drm_i915_memory_region_info *r = &memory.regions[i];
        r->region.memory_class = i ? I915_MEMORY_CLASS_DEVICE : I915_MEMORY_CLASS_SYSTEM;
        r->probed_size = r->unallocated_size = r->probed_cpu_visible_size = r->unallocated_cpu_visible_size = 8ULL << 30;
    }

    switch (item->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES: answer(item, &topology, sizeof topology); break;
    case DRM_I915_QUERY_MEMORY_REGIONS: answer(item, &memory, sizeof memory); break;
    default: item->length = -EINVAL;
    }
}

int ioctl(int fd, unsigned long request, ...) {
    static _Atomic uint32_t handles;
    va_list rest;
    va_start(rest, request);
    void *arg = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE) {
        int (*next)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
        return next(fd, request, arg);
    }

    switch ((uint32_t)request) {
    case DRM_IOCTL_VERSION: {
        struct drm_version *v = arg;
        if (v->name) memcpy(v->name, "i915", 4);
        if (v->date) *v->date = '0';
        if (v->desc) *v->desc = '0';
        v->name_len = 4, v->date_len = v->desc_len = 1;
        break;
    }
    case DRM_IOCTL_GET_CAP: ((struct drm_get_cap *)arg)->value = 1; break;
    case DRM_IOCTL_I915_GETPARAM: *((drm_i915_getparam_t *)arg)->value = 7; break; // passes every test of a version or a flag
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM: ((struct drm_i915_gem_context_param *)arg)->value = 1ULL << 48; break;
    case DRM_IOCTL_I915_QUERY: {
        struct drm_i915_query *q = arg;
        for (uint32_t i = 0; i < q->num_items; i++) query((struct drm_i915_query_item *)q->items_ptr + i);
        break;
    }
    case DRM_IOCTL_SYNCOBJ_CREATE: ((struct drm_syncobj_create *)arg)->handle = ++handles; break;
    case DRM_IOCTL_I915_GEM_CREATE:
    case DRM_IOCTL_I915_GEM_CREATE_EXT: ((struct drm_i915_gem_create *)arg)->handle = ++handles; break;
    case DRM_IOCTL_I915_GEM_USERPTR: ((struct drm_i915_gem_userptr *)arg)->handle = ++handles; break;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET: {
        struct drm_i915_gem_mmap_offset *m = arg;
        m->offset = (uint64_t)m->handle << 32;
        break;
    }
    }
    return 0;
}
