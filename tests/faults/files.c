// Stands in for libc's functions on files, which fail when the trigger says so. A failed fsync or close loses what was
// written since the last good fsync, as it can on a real disk, so a caller that ignores one leaves a wrong file.
#undef _FORTIFY_SOURCE // NOLINT(*reserved*): its inline functions would clash with these

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults/trigger.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are libc's.

#define REAL(name) ((__typeof__(name) *)find_real(#name, &real))

enum { DESCRIPTORS = 128 };

// For each descriptor, how many bytes may not have reached the disk.
static _Thread_local size_t unsynced[DESCRIPTORS];

static void *find_real(const char *name, void *_Atomic *found) {
    if (*found) return *found;

    trigger *held = arm(NULL);
    *found = dlsym(RTLD_NEXT, name);
    arm(held);
    return *found;
}

int64_t open_descriptors(void) {
    struct pollfd all[DESCRIPTORS];
    for (int i = 0; i < DESCRIPTORS; i++) all[i] = (struct pollfd){.fd = i};
    poll(all, DESCRIPTORS, 0);

    int64_t count = 0;
    for (int i = 0; i < DESCRIPTORS; i++) count += !(all[i].revents & POLLNVAL);
    return count;
}

static bool refuses(fault_kind kind) {
    if (!fault_is_due(kind)) return false;
    errno = kind == READ ? EIO : ENOSPC;
    return true;
}

// Pipes and sockets are left alone.
static bool is_file(int descriptor) {
    struct stat facts;
    return descriptor < DESCRIPTORS && fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
}

// How many of the bytes to write, or -1. A full disk can still overwrite; `offset` is -1 for a write at the end.
static ssize_t allowance(int descriptor, size_t bytes, off_t offset) {
    if (!is_file(descriptor)) return (ssize_t)bytes;
    if (refuses(WRITE)) return -1;

    struct stat facts;
    const bool overwrites = offset >= 0 && fstat(descriptor, &facts) == 0 && offset + (off_t)bytes <= facts.st_size;
    const bool is_short = !overwrites && refuses(SHORT_WRITE);
    if (is_short && fault_is_repeated()) return -1;
    if (is_short) bytes = (bytes + 1) / 2;
    unsynced[descriptor] += bytes;
    return (ssize_t)bytes;
}

ssize_t write(int descriptor, const void *data, size_t bytes) {
    static void *_Atomic real;
    const ssize_t allowed = allowance(descriptor, bytes, -1);
    return allowed < 0 ? -1 : REAL(write)(descriptor, data, (size_t)allowed);
}

ssize_t pwrite(int descriptor, const void *data, size_t bytes, off_t offset) {
    static void *_Atomic real;
    const ssize_t allowed = allowance(descriptor, bytes, offset);
    return allowed < 0 ? -1 : REAL(pwrite)(descriptor, data, (size_t)allowed, offset);
}

int ftruncate(int descriptor, off_t size) {
    static void *_Atomic real;
    return refuses(WRITE) ? -1 : REAL(ftruncate)(descriptor, size);
}

static bool loses_data(int descriptor) {
    const size_t lost = descriptor >= 0 && descriptor < DESCRIPTORS ? unsynced[descriptor] : 0;
    if (lost) unsynced[descriptor] = 0;
    if (!lost || !refuses(WRITE)) return false;

    trigger *held = arm(NULL);
    const off_t size = lseek(descriptor, 0, SEEK_END);
    if (ftruncate(descriptor, size > (off_t)lost ? size - (off_t)lost : 0) != 0) abort();
    arm(held);
    return true;
}

// The scratch folder need not outlast a power cut.
int fsync(int descriptor) {
    if (!loses_data(descriptor) && !refuses(WRITE)) return 0;
    errno = ENOSPC;
    return -1;
}

int close(int descriptor) {
    static void *_Atomic real;
    const bool failed = loses_data(descriptor);
    const int result = REAL(close)(descriptor);
    if (failed) errno = ENOSPC;
    return failed ? -1 : result;
}

int rename(const char *from, const char *to) {
    static void *_Atomic real;
    return refuses(WRITE) ? -1 : REAL(rename)(from, to);
}

int symlink(const char *target, const char *path) {
    static void *_Atomic real;
    return refuses(WRITE) ? -1 : REAL(symlink)(target, path);
}

int mkdir(const char *path, mode_t mode) {
    static void *_Atomic real;
    return access(path, F_OK) != 0 && refuses(WRITE) ? -1 : REAL(mkdir)(path, mode);
}

int mkstemp(char *pattern) {
    static void *_Atomic real;
    return refuses(WRITE) ? -1 : REAL(mkstemp)(pattern);
}

int open(const char *path, int flags, ...) {
    static void *_Atomic real;
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return refuses((flags & O_ACCMODE) == O_RDONLY ? READ : WRITE) ? -1 : REAL(open)(path, flags, mode);
}

ssize_t read(int descriptor, void *data, size_t bytes) {
    static void *_Atomic real;
    return is_file(descriptor) && refuses(READ) ? -1 : REAL(read)(descriptor, data, bytes);
}

ssize_t pread(int descriptor, void *data, size_t bytes, off_t offset) {
    static void *_Atomic real;
    return refuses(READ) ? -1 : REAL(pread)(descriptor, data, bytes, offset);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
