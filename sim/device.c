// Finding devices, and what they say of themselves.
#include "device.h"

#include "buffer.h"
#include "foundation.h"
#include "library.h"
#include "pipeline.h"
#include "queue.h"

static const uint64_t FIRST_REGISTRY_ID = 0x100000400;

// Each GPU is one object for as long as anything keeps that alive.
static sim_device *devices[SIM_MAX_DEVICES];

static void *name(sim_device *self, SIM_SELECTOR) {
    return sim_string(self->family->name);
}

static uint64_t registry_id(sim_device *self, SIM_SELECTOR) {
    return FIRST_REGISTRY_ID + self->ordinal;
}

static uint64_t supports_family(sim_device *self, SIM_SELECTOR, int64_t asked) {
    const sim_family *family = self->family;
    if (asked == MTL_MAC2) return sim_bool(family->mac2);
    if (asked == MTL_METAL3) return sim_bool(family->metal3 && sim_settings.macos >= SIM_MACOS(13, 0));
    return sim_bool((asked > MTL_APPLE && asked <= MTL_APPLE + family->apple) ||
                    (asked >= MTL_COMMON1 && asked <= MTL_COMMON3));
}

static uint64_t has_unified_memory(sim_device *self, SIM_SELECTOR) {
    return sim_bool(self->family->apple > 0);
}

static uint64_t allocated_bytes(sim_device *self, SIM_SELECTOR) {
    return self->buffer_bytes;
}

// These four are the same for every device, and so ignore their receiver and selector.
static uint64_t working_set_bytes(void) {
    return sim_memory_bytes();
}

static uint64_t max_buffer_bytes(void) {
    return sim_max_buffer_bytes();
}

static uint64_t max_threadgroup_bytes(void) {
    return SIM_THREADGROUP_BYTES;
}

static mtl_size max_threads(void) {
    return (mtl_size){SIM_MAX_THREADS, SIM_MAX_THREADS, SIM_MAX_THREADS};
}

static void destroy_device(void *object) {
    devices[((sim_device *)object)->ordinal] = NULL;
}

static const sim_method METHODS[] = {
    SIM_METHOD("name", name),
    SIM_METHOD_SINCE(10, 13, "registryID", registry_id),
    SIM_METHOD_SINCE(10, 12, "recommendedMaxWorkingSetSize", working_set_bytes),
    SIM_METHOD_SINCE(10, 15, "supportsFamily:", supports_family),
    SIM_METHOD_SINCE(10, 15, "hasUnifiedMemory", has_unified_memory),
    SIM_METHOD("maxThreadsPerThreadgroup", max_threads),
    SIM_METHOD_SINCE(10, 13, "maxThreadgroupMemoryLength", max_threadgroup_bytes),
    SIM_METHOD_SINCE(10, 13, "currentAllocatedSize", allocated_bytes),
    SIM_METHOD_SINCE(10, 14, "maxBufferLength", max_buffer_bytes),
    SIM_METHOD("newCommandQueue", sim_new_queue),
    SIM_METHOD("newCommandQueueWithMaxCommandBufferCount:", sim_new_queue_of_capacity),
    SIM_METHOD("newBufferWithLength:options:", sim_new_buffer),
    SIM_METHOD("newBufferWithBytes:length:options:", sim_new_buffer_with_bytes),
    SIM_METHOD("newBufferWithBytesNoCopy:length:options:deallocator:", sim_new_buffer_without_copy),
    SIM_METHOD("newLibraryWithSource:options:error:", sim_new_library_from_source),
    SIM_METHOD("newLibraryWithData:error:", sim_new_library_from_data),
    SIM_METHOD_SINCE(10, 13, "newLibraryWithURL:error:", sim_new_library_from_url),
    SIM_METHOD("newComputePipelineStateWithFunction:error:", sim_new_pipeline),
    {0},
};
static const sim_class DEVICE_CLASS = {"MTLDevice", METHODS, destroy_device};

static sim_device *open_device(int64_t ordinal) {
    if (devices[ordinal]) return sim_retain(devices[ordinal]);

    sim_device *device = sim_new(&DEVICE_CLASS, sizeof *device);
    device->family = sim_settings.family;
    device->ordinal = ordinal;
    devices[ordinal] = device;
    return device;
}

void *MTLCreateSystemDefaultDevice(void) {
    sim_enter(__func__);
    int64_t ordinal = sim_settings.default_device;
    sim_device *device = ordinal >= 0 && ordinal < sim_settings.devices ? open_device(ordinal) : NULL;
    sim_leave();
    return device;
}

void *MTLCopyAllDevices(void) {
    sim_enter(__func__);
    void *all[SIM_MAX_DEVICES];
    for (int64_t i = 0; i < sim_settings.devices; i++) all[i] = open_device(i);
    void *array = sim_new_array(all, sim_settings.devices);
    sim_leave();
    return array;
}
