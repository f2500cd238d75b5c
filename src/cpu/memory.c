// Host buffers: small ones from malloc, and large ones mapped, so that they cost nothing until they are touched.
#include "cpu/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/limits.h"

enum { ALIGNMENT = 64, SMALLEST_MAPPED = 1 << 20 };

// The system counts only pages that were touched, so it cannot tell us what we have already promised.
static atomic_size_t mapped_bytes;

// Huge pages would make a KV cache resident long before it fills, so a buffer starts without them.
static void *map_buffer(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;

#ifdef MADV_NOHUGEPAGE
    madvise(memory, bytes, MADV_NOHUGEPAGE);
#endif
    mapped_bytes += bytes;
    return memory;
}

wk_status wk_cpu_allocate(wk_device *device, size_t bytes, void **handle) {
    if (bytes < SMALLEST_MAPPED) return posix_memalign(handle, ALIGNMENT, bytes) == 0 ? WK_OK : WK_NO_MEMORY;

    // The system would grant more than it has, and kill the process when the pages are used.
    size_t total;
    size_t available;
    wk_cpu_memory(device, &total, &available);
    *handle = bytes <= available ? map_buffer(bytes) : NULL;
    return *handle ? WK_OK : WK_NO_MEMORY;
}

void wk_cpu_free(wk_device *device, wk_buffer buffer) {
    (void)device;
    if (buffer.bytes < SMALLEST_MAPPED) {
        free(buffer.handle);
    } else {
        munmap(buffer.handle, buffer.bytes);
        mapped_bytes -= buffer.bytes;
    }
}

void wk_cpu_memory(wk_device *device, size_t *total, size_t *available) {
    (void)device;
    const wk_memory_bounds bounds = wk_usable_memory();
    const size_t promised = mapped_bytes;
    const size_t unpromised = promised < bounds.total ? bounds.total - promised : 0;

    *total = bounds.total;
    *available = unpromised < bounds.available ? unpromised : bounds.available;
}

void wk_cpu_will_fill(void *start, size_t bytes) {
    if (bytes < WK_HUGE_PAGE) return;

#ifdef MADV_HUGEPAGE
    const size_t into_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)start - into_page, bytes + into_page, MADV_HUGEPAGE);
#else
    (void)start;
#endif
}
