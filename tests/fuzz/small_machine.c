// What the linker puts in the place of a few functions, for the fuzzers.
//
// ASan knows nothing of a mapping's bounds, and libFuzzer nothing of its size, so mappings come from malloc. The
// machine has little memory, so that Wick refuses a large tensor and does not spend the fuzzer's time on filling it.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/limits.h"
#include "fuzz/fuzz.h"

enum { MEMORY_BYTES = 1 << 20 };

size_t largest_allocation = SIZE_MAX;

// NOLINTBEGIN(*-reserved-identifier): the linker's --wrap sets these names
void *__wrap_mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset);
int __wrap_munmap(void *address, size_t size);
wk_memory_bounds __wrap_wk_usable_memory(void);
void *__wrap_malloc(size_t size);
void *__real_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    (void)protection;
    if (posix_memalign(&address, 64, size) != 0) return MAP_FAILED;

    // A page past the file's end would raise SIGBUS.
    if (flags & MAP_ANONYMOUS)
        memset(address, 0, size);
    else if (pread(descriptor, address, size, offset) != (ssize_t)size)
        abort();
    return address;
}

int __wrap_munmap(void *address, size_t size) {
    (void)size;
    free(address);
    return 0;
}

wk_memory_bounds __wrap_wk_usable_memory(void) {
    return (wk_memory_bounds){MEMORY_BYTES, MEMORY_BYTES};
}

void *__wrap_malloc(size_t size) {
    return size <= largest_allocation ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return !size || count <= largest_allocation / size ? __real_calloc(count, size) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return size <= largest_allocation ? __real_aligned_alloc(alignment, size) : NULL;
}
// NOLINTEND(*-reserved-identifier)
