// Stands in for libc's allocator, for every library in the process: it counts what is live, and fails when the trigger
// says so. AddressSanitizer's allocator does the work where there is one.
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "faults/trigger.h"

// NOLINTBEGIN(*reserved-identifier,cert-dcl*,readability-inconsistent-declaration-parameter-name)

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

__attribute__((weak)) void *__interceptor_malloc(size_t bytes);
__attribute__((weak)) void *__interceptor_calloc(size_t count, size_t bytes);
__attribute__((weak)) void *__interceptor_realloc(void *block, size_t bytes);
__attribute__((weak)) void *__interceptor_memalign(size_t alignment, size_t bytes);
__attribute__((weak)) void __interceptor_free(void *block);

#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)
#define CALLER __builtin_return_address(0)

// The sweeps count leaks themselves. Behind these functions LeakSanitizer could not tell which blocks are the loader's.
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return 1;
}

static _Atomic int64_t blocks;
static _Atomic int64_t pages;

int64_t live_blocks(void) {
    return blocks;
}

int64_t mapped_pages(void) {
    return pages;
}

static bool refuses(const void *caller) {
    if (is_in_device(caller) || !fault_is_due(HOST_MEMORY)) return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    blocks += block != NULL;
    return block;
}

void *malloc(size_t bytes) {
    return refuses(CALLER) ? NULL : counted(REAL(malloc)(bytes));
}

void *calloc(size_t count, size_t bytes) {
    return refuses(CALLER) ? NULL : counted(REAL(calloc)(count, bytes));
}

void *memalign(size_t alignment, size_t bytes) {
    return refuses(CALLER) ? NULL : counted(REAL(memalign)(alignment, bytes));
}

void *aligned_alloc(size_t alignment, size_t bytes) {
    return refuses(CALLER) ? NULL : counted(REAL(memalign)(alignment, bytes));
}

int posix_memalign(void **place, size_t alignment, size_t bytes) {
    void *block = refuses(CALLER) ? NULL : counted(REAL(memalign)(alignment, bytes));
    if (block) *place = block;
    return block ? 0 : ENOMEM;
}

void free(void *block) {
    blocks -= block != NULL;
    REAL(free)(block);
}

void *realloc(void *block, size_t bytes) {
    if (bytes && refuses(CALLER)) return NULL;

    blocks += !block - (block && !bytes);
    return REAL(realloc)(block, bytes);
}

// AddressSanitizer's own would not come through malloc.
char *strndup(const char *text, size_t most) {
    const size_t length = strnlen(text, most);
    char *copy = refuses(CALLER) ? NULL : counted(REAL(calloc)(length + 1, 1));
    return copy ? memcpy(copy, text, length) : NULL;
}

char *strdup(const char *text) {
    return strndup(text, strlen(text));
}

static int64_t pages_in(size_t bytes) {
    return ((int64_t)bytes + getpagesize() - 1) / getpagesize();
}

void *mmap(void *place, size_t bytes, int protection, int flags, int descriptor, off_t offset) {
    if (refuses(CALLER)) return MAP_FAILED;

    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void *memory = (void *)syscall(SYS_mmap, place, bytes, (long)protection, (long)flags, (long)descriptor, offset);
    if (memory != MAP_FAILED && !(flags & MAP_FIXED)) pages += pages_in(bytes);
    return memory;
}

void *mmap64(void *place, size_t bytes, int protection, int flags, int descriptor, off64_t offset) {
    return mmap(place, bytes, protection, flags, descriptor, offset);
}

int munmap(void *memory, size_t bytes) {
    const int result = (int)syscall(SYS_munmap, memory, bytes);
    if (result == 0) pages -= pages_in(bytes);
    return result;
}

// NOLINTEND(*reserved-identifier,cert-dcl*,readability-inconsistent-declaration-parameter-name)
