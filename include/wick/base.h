// What every other header builds on: statuses, the last error and options structs.
//
// Arguments come in one order: the handle or the file that the function is named for, the other inputs, the options,
// and last the places for results. A list comes before its count, and a callback before its context, which comes before
// the function that releases it. What _new makes goes to _free, and what _open makes to _close.
#ifndef WICK_BASE_H
#define WICK_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define WK_API extern "C" __attribute__((visibility("default")))
#else
#define WK_API __attribute__((visibility("default")))
#endif

#define WK_PRINTF(format_index) __attribute__((format(printf, format_index, format_index + 1)))

typedef enum wk_status {
    WK_OK = 0,
    WK_INVALID = 1,     // a wrong argument: shape, dtype, index, name
    WK_UNSUPPORTED = 2, // a valid request that Wick, or this device, does not implement
    WK_NO_MEMORY = 3,   // on the host or on a device
    WK_DEVICE = 4,      // a missing device, or a failure of its driver
    WK_NOT_FOUND = 5,   // a missing file, model or tensor
    WK_IO = 6,          // a file that cannot be read or written
    WK_CORRUPT = 7,     // a file that is damaged, or is not what it should be
    WK_NETWORK = 8,     // a server that cannot be reached, or that refuses
    WK_CANCELLED = 9,   // a callback asked to stop
} wk_status;

// The library's version, as "major.minor.patch".
WK_API const char *wk_version(void);

// One line that names the cause of this thread's latest failure, or "" before the first. Success leaves it as it was.
WK_API const char *wk_last_error(void);

// The status that goes with wk_last_error(), for calls that report failure by returning NULL.
WK_API wk_status wk_last_status(void);

// Sets this thread's last error and returns `status`, so that code built on Wick can fail the way Wick does.
// wk_last_error() may be among the arguments. The message is cut at 1023 bytes; control characters become spaces.
WK_API wk_status wk_fail(wk_status status, const char *format, ...) WK_PRINTF(2);

// Frees memory that a Wick function handed to the caller. NULL is allowed.
WK_API void wk_free(void *memory);

// An options struct starts with its own size, which lets it grow without breaking compiled programs. A field left at
// zero takes its default, and a NULL pointer takes every default. In C:
//     wk_attention(q, k, v, WK_OPTIONS(wk_attention_options, .causal = true));
// In C++, zero the struct and set `size` to its sizeof.
#define WK_OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

#endif
