// Buffers and their memory, whether allocated here or borrowed from the program.
#include "buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SMALL_ALIGNMENT = 256, LARGE_BYTES = 1 << 20 };

void *sim_kernel_memory(size_t length) {
    size_t page = getpagesize();
    bool large = length >= LARGE_BYTES;
    void *memory;
    if (posix_memalign(&memory, large ? page : SMALL_ALIGNMENT, length) != 0) return NULL;

    // Pages that are handed back read as zero, and cost nothing until they are written.
    size_t cleared = large ? length / page * page : 0;
    if (large && madvise(memory, cleared, MADV_DONTNEED) != 0) cleared = 0;
    memset((char *)memory + cleared, 0, length - cleared);
    return memory;
}

// Whether one region of the address space holds all of the range; if so, gives the inode of its file.
static bool find_region(const void *memory, uint64_t length, uint64_t *inode) {
    FILE *regions = sim_needed(fopen("/proc/self/maps", "re"));
    uint64_t address = (uintptr_t)memory;
    uint64_t start;
    uint64_t end;
    bool found = false;
    while (!found &&
           fscanf(regions, "%" SCNx64 "-%" SCNx64 " %*s %*s %*s %" SCNu64 "%*[^\n]", &start, &end, inode) == 3) {
        found = start <= address && address < end && length <= end - address;
    }
    fclose(regions);
    return found;
}

bool sim_buffer_is_mapped(const sim_buffer *buffer) {
    return SIM_RULE(!buffer->no_copy || msync(buffer->memory, buffer->length, MS_ASYNC) == 0,
                    "the memory of a no-copy buffer was unmapped while the buffer lived");
}

static void *contents(sim_buffer *self, SIM_SELECTOR) {
    return self->options & MTL_PRIVATE ? NULL : self->memory;
}

static uint64_t buffer_length(sim_buffer *self, SIM_SELECTOR) {
    return self->length;
}

static void *device_of(sim_buffer *self, SIM_SELECTOR) {
    return self->device;
}

static uint64_t resource_options(sim_buffer *self, SIM_SELECTOR) {
    return self->options;
}

static void destroy_buffer(void *object) {
    sim_buffer *self = object;
    uint64_t inode;
    if (!self->no_copy) {
        free(self->memory);
    } else if (sim_buffer_is_mapped(self) && find_region(self->memory, 1, &inode) && inode != self->inode) {
        sim_violation("the memory of a no-copy buffer was unmapped and reused while the buffer lived");
    }

    self->device->buffer_count--;
    self->device->buffer_bytes -= self->length;
    sim_counters.live_buffers--;
    sim_counters.live_bytes -= (int64_t)self->length;
    sim_drop(self->device);
}

static const sim_method METHODS[] = {
    SIM_METHOD("contents", contents),
    SIM_METHOD("length", buffer_length),
    SIM_METHOD("device", device_of),
    SIM_METHOD_SINCE(10, 15, "resourceOptions", resource_options),
    {0},
};
const sim_class sim_buffer_class = {"MTLBuffer", METHODS, destroy_buffer};

static bool is_valid_request(uint64_t length, uint64_t options) {
    const uint64_t tracking = MTL_TRACKED | MTL_UNTRACKED;
    const uint64_t known = MTL_WRITE_COMBINED | MTL_MANAGED | MTL_PRIVATE | tracking;
    return SIM_RULE(length > 0, "a buffer cannot have zero length") &&
           SIM_RULE(length <= sim_max_buffer_bytes(), "%" PRIu64 " bytes exceed maxBufferLength", length) &&
           SIM_RULE(!(options & ~known) && (options & tracking) != tracking, "%#" PRIx64 " are not resource options",
                    options) &&
           SIM_RULE(!(options & MTL_MANAGED), "managed storage is not simulated");
}

static bool is_valid_source(const void *bytes, uint64_t options) {
    return SIM_RULE(bytes, "the bytes are NULL") &&
           SIM_RULE(!(options & MTL_PRIVATE), "a private buffer cannot be made from the CPU's bytes");
}

static bool has_room(const sim_device *device, uint64_t length) {
    return !sim_failure_is_due(&sim_settings.fail_allocation) && !sim_is_refused(true) &&
           device->buffer_count < sim_settings.buffer_limit && device->buffer_bytes + length <= sim_memory_bytes();
}

static sim_buffer *wrap(sim_device *device, void *memory, uint64_t length, uint64_t options) {
    sim_buffer *buffer = sim_new(&sim_buffer_class, sizeof *buffer);
    buffer->device = sim_hold(device);
    buffer->memory = memory;
    buffer->length = length;
    buffer->options = options;

    device->buffer_count++;
    device->buffer_bytes += length;
    sim_counters.buffers_made++;
    sim_counters.live_buffers++;
    sim_counters.live_bytes += (int64_t)length;
    return buffer;
}

void *sim_new_buffer(sim_device *device, SIM_SELECTOR, uint64_t length, uint64_t options) {
    if (!is_valid_request(length, options) || !has_room(device, length)) return NULL;
    void *memory = sim_kernel_memory(length);
    return memory ? wrap(device, memory, length, options) : NULL;
}

void *sim_new_buffer_with_bytes(sim_device *device, SIM_SELECTOR, const void *bytes, uint64_t length,
                                uint64_t options) {
    if (!is_valid_source(bytes, options)) return NULL;
    sim_buffer *buffer = sim_new_buffer(device, selector, length, options);
    if (buffer) memcpy(buffer->memory, bytes, length);
    return buffer;
}

void *sim_new_buffer_without_copy(sim_device *device, SIM_SELECTOR, void *memory, uint64_t length, uint64_t options,
                                  void *deallocator) {
    size_t page = getpagesize();
    uint64_t inode = 0;
    bool allowed = is_valid_request(length, options) && is_valid_source(memory, options) &&
                   SIM_RULE((uintptr_t)memory % page == 0, "the pointer is not aligned to a page") &&
                   SIM_RULE(length % page == 0, "the length %" PRIu64 " is not a whole number of pages", length) &&
                   SIM_RULE(find_region(memory, length, &inode), "the memory is not inside one mapped region") &&
                   SIM_RULE(!deallocator, "deallocator blocks are not simulated");
    if (!allowed || !has_room(device, length)) return NULL;

    sim_buffer *buffer = wrap(device, memory, length, options);
    buffer->no_copy = true;
    buffer->inode = inode;
    return buffer;
}
