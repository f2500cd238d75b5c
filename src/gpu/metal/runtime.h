// Objective-C and Metal from plain C: Apple's libraries or the simulator, opened at run time, and every message that
// the driver sends.
#ifndef WICK_GPU_METAL_RUNTIME_H
#define WICK_GPU_METAL_RUNTIME_H

#include <wick/base.h>

typedef struct wk_objc_object *wk_id;
typedef struct wk_objc_selector *wk_selector;

// Objective-C's BOOL: one byte, which is 0 or 1.
typedef signed char wk_objc_bool;

typedef struct wk_metal_size {
    uint64_t width;
    uint64_t height;
    uint64_t depth;
} wk_metal_size;

// A row is (name, selector, result, arguments...). Results of the selectors that start with "new" are the caller's to
// release; the others belong to the autorelease pool. None returns a struct, which x86_64 would send another way.
#define WK_SELECTORS(X)                                                                                                \
    X(new_object, "new", wk_id)                                                                                        \
    X(retain, "retain", wk_id)                                                                                         \
    X(release, "release", void)                                                                                        \
    X(responds, "respondsToSelector:", wk_objc_bool, wk_selector)                                                      \
    X(string_with, "stringWithUTF8String:", wk_id, const char *)                                                       \
    X(utf8, "UTF8String", const char *)                                                                                \
    X(describe, "localizedDescription", wk_id)                                                                         \
    X(count, "count", uint64_t)                                                                                        \
    X(object_at, "objectAtIndex:", wk_id, uint64_t)                                                                    \
    X(name, "name", wk_id)                                                                                             \
    X(registry_id, "registryID", uint64_t)                                                                             \
    X(working_set, "recommendedMaxWorkingSetSize", uint64_t)                                                           \
    X(allocated, "currentAllocatedSize", uint64_t)                                                                     \
    X(max_buffer, "maxBufferLength", uint64_t)                                                                         \
    X(max_scratch, "maxThreadgroupMemoryLength", uint64_t)                                                             \
    X(supports_family, "supportsFamily:", wk_objc_bool, int64_t)                                                       \
    X(has_unified_memory, "hasUnifiedMemory", wk_objc_bool)                                                            \
    X(new_queue, "newCommandQueue", wk_id)                                                                             \
    X(new_buffer, "newBufferWithLength:options:", wk_id, uint64_t, uint64_t)                                           \
    X(new_buffer_with, "newBufferWithBytes:length:options:", wk_id, const void *, uint64_t, uint64_t)                  \
    X(new_buffer_over, "newBufferWithBytesNoCopy:length:options:deallocator:", wk_id, void *, uint64_t, uint64_t,      \
      void *)                                                                                                          \
    X(contents, "contents", void *)                                                                                    \
    X(length, "length", uint64_t)                                                                                      \
    X(device_of, "device", wk_id)                                                                                      \
    X(resource_options, "resourceOptions", uint64_t)                                                                   \
    X(set_language, "setLanguageVersion:", void, uint64_t)                                                             \
    X(set_fast_math, "setFastMathEnabled:", void, wk_objc_bool)                                                        \
    X(set_math_mode, "setMathMode:", void, int64_t)                                                                    \
    X(set_math_functions, "setMathFloatingPointFunctions:", void, int64_t)                                             \
    X(new_library, "newLibraryWithSource:options:error:", wk_id, wk_id, wk_id, wk_id *)                                \
    X(new_library_with, "newLibraryWithData:error:", wk_id, wk_id, wk_id *)                                            \
    X(new_function, "newFunctionWithName:", wk_id, wk_id)                                                              \
    X(new_pipeline, "newComputePipelineStateWithFunction:error:", wk_id, wk_id, wk_id *)                               \
    X(max_threads, "maxTotalThreadsPerThreadgroup", uint64_t)                                                          \
    X(simd_width, "threadExecutionWidth", uint64_t)                                                                    \
    X(command_buffer, "commandBuffer", wk_id)                                                                          \
    X(compute_encoder, "computeCommandEncoder", wk_id)                                                                 \
    X(blit_encoder, "blitCommandEncoder", wk_id)                                                                       \
    X(commit, "commit", void)                                                                                          \
    X(wait, "waitUntilCompleted", void)                                                                                \
    X(status, "status", uint64_t)                                                                                      \
    X(error, "error", wk_id)                                                                                           \
    X(start_time, "GPUStartTime", double)                                                                              \
    X(end_time, "GPUEndTime", double)                                                                                  \
    X(set_pipeline, "setComputePipelineState:", void, wk_id)                                                           \
    X(set_buffer, "setBuffer:offset:atIndex:", void, wk_id, uint64_t, uint64_t)                                        \
    X(set_bytes, "setBytes:length:atIndex:", void, const void *, uint64_t, uint64_t)                                   \
    X(set_scratch, "setThreadgroupMemoryLength:atIndex:", void, uint64_t, uint64_t)                                    \
    X(dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", void, wk_metal_size, wk_metal_size)                     \
    X(copy, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", void, wk_id, uint64_t, wk_id, uint64_t,    \
      uint64_t)                                                                                                        \
    X(file_url, "fileURLWithPath:", wk_id, wk_id)                                                                      \
    X(shared_manager, "sharedCaptureManager", wk_id)                                                                   \
    X(is_capturing, "isCapturing", wk_objc_bool)                                                                       \
    X(supports_destination, "supportsDestination:", wk_objc_bool, int64_t)                                             \
    X(start_capture, "startCaptureWithDescriptor:error:", wk_objc_bool, wk_id, wk_id *)                                \
    X(stop_capture, "stopCapture", void)                                                                               \
    X(set_capture_object, "setCaptureObject:", void, wk_id)                                                            \
    X(set_destination, "setDestination:", void, int64_t)                                                               \
    X(set_output, "setOutputURL:", void, wk_id)                                                                        \
    X(end_encoding, "endEncoding", void)

// Each message goes through its exact type: on arm64 a variadic call would put the arguments elsewhere.
#define WK_SENDER_TYPE(name, text, result, ...) typedef result (*wk_send_##name)(wk_id, wk_selector, ##__VA_ARGS__);
WK_SELECTORS(WK_SENDER_TYPE)

#define WK_SEND(runtime, receiver, name, ...)                                                                          \
    ((wk_send_##name)(runtime)->send)((receiver), (runtime)->selectors.name, ##__VA_ARGS__)

#define WK_SELECTOR_FIELD(name, ...) wk_selector name;

enum { WK_METAL_MAX_DEVICES = 8 };

typedef struct wk_metal_runtime {
    void (*send)(void);
    void *(*push_pool)(void);
    void (*pop_pool)(void *pool);
    wk_id (*new_data)(const void *bytes, size_t count, void *queue, void *destructor);
    struct {
        WK_SELECTORS(WK_SELECTOR_FIELD)
    } selectors;
    wk_id string_class;
    wk_id options_class;
    wk_id url_class;
    wk_id capture_manager_class;
    wk_id capture_descriptor_class;

    wk_id devices[WK_METAL_MAX_DEVICES]; // the system's default first
    int device_count;
    char problem[256]; // why it cannot be used, or ""
} wk_metal_runtime;

// Each is loaded once. NULL for lack of memory.
const wk_metal_runtime *wk_apple_runtime(void);
const wk_metal_runtime *wk_simulated_runtime(void);

// An NSError's words, which last until the pool is popped. `error` may be NULL.
const char *wk_metal_error_text(const wk_metal_runtime *runtime, wk_id error);

#endif
