// The C functions, types and constants of Apple's that the simulator stands in for.
#ifndef WICK_SIM_APPLE_H
#define WICK_SIM_APPLE_H

#include <stddef.h>
#include <stdint.h>

#include "sim.h"

typedef struct mtl_size {
    uint64_t width;
    uint64_t height;
    uint64_t depth;
} mtl_size;

typedef struct ns_range {
    uint64_t location;
    uint64_t length;
} ns_range;

enum { MTL_WRITE_COMBINED = 1, MTL_MANAGED = 0x10, MTL_PRIVATE = 0x20, MTL_UNTRACKED = 0x100, MTL_TRACKED = 0x200 };
enum { MTL_NOT_ENQUEUED, MTL_ENQUEUED, MTL_COMMITTED, MTL_SCHEDULED, MTL_COMPLETED, MTL_FAILED };
enum { MTL_TIMEOUT = 2, MTL_PAGE_FAULT = 3, MTL_ACCESS_REVOKED = 4 };
enum { MTL_UNSUPPORTED = 1, MTL_COMPILE_FAILURE = 3, MTL_COMPILE_WARNING = 4, MTL_FILE_NOT_FOUND = 6 };
enum { MTL_MATH_SAFE, MTL_MATH_RELAXED, MTL_MATH_FAST };
enum { MTL_FUNCTIONS_FAST, MTL_FUNCTIONS_PRECISE };
enum { MTL_SERIAL, MTL_CONCURRENT };
enum { MTL_BARRIER_BUFFERS = 1 };
enum { MTL_APPLE = 1000, MTL_MAC2 = 2002, MTL_COMMON1 = 3001, MTL_COMMON3 = 3003, MTL_METAL3 = 5001 };

#define MTL_LANGUAGE(major, minor) (((uint64_t)(major) << 16) + (minor))

// Call these through the exact type of the method.
WK_SIM_API void objc_msgSend(void);
#ifdef __x86_64__
WK_SIM_API void objc_msgSend_stret(void);
#endif

WK_SIM_API void *objc_getClass(const char *name);
WK_SIM_API const char *sel_registerName(const char *name);
WK_SIM_API void *objc_autoreleasePoolPush(void);
WK_SIM_API void objc_autoreleasePoolPop(void *token);
WK_SIM_API void *dispatch_data_create(const void *bytes, size_t length, void *queue, void *destructor);
WK_SIM_API void *MTLCreateSystemDefaultDevice(void);
WK_SIM_API void *MTLCopyAllDevices(void);

#endif
