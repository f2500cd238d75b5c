// Sharing memory with other libraries, on the CPU and on CUDA. Metal's buffers have no address, and cannot be shared.
//
// On CUDA, Wick queues its work on one stream of the device's primary context. Streams here are CUstream or
// cudaStream_t handles, and CUDA's own names for the default streams (NULL, 1 and 2) are allowed.
#ifndef WICK_INTEROP_H
#define WICK_INTEROP_H

#include <wick/tensor.h>

typedef struct wk_borrow_options {
    size_t size;
    wk_shape strides; // in elements, none negative; packed and row-major by default
    bool read_only;   // ops refuse to write to the tensor and its views

    // Called exactly once, on any thread: when no view, graph or queued work uses the memory any more, or at once if
    // wk_borrow fails. Dropping the last view waits for the device's queued work.
    void (*release)(void *context);
    void *context;
} wk_borrow_options;

// A tensor over memory that the device can address and someone else owns. `data` is its first element, aligned to the
// dtype. On CUDA, work that writes the memory must be finished, or ordered before wk_device_stream.
WK_API wk_tensor *wk_borrow(wk_device *device, wk_dtype dtype, wk_shape shape, void *data,
                            const wk_borrow_options *options);

WK_API bool wk_is_read_only(const wk_tensor *tensor);

// Where the first element is, or NULL for an empty tensor. The address holds while a reference to the tensor does; the
// memory is then reused at once, so on CUDA call wk_wait_for_all_streams before dropping that reference.
WK_API wk_status wk_address(wk_tensor *tensor, void **address);

// The stream that Wick queues work on. WK_UNSUPPORTED except on CUDA, as is wk_stream_follow.
WK_API wk_status wk_device_stream(wk_device *device, void **stream);

// Makes what is queued on `stream` from now on wait for the work that Wick has queued so far. The caller does not wait.
WK_API wk_status wk_stream_follow(wk_device *device, void *stream);

// Waits for the work that any library has queued on the device. An index out of range stays to be reported by the next
// read or wk_synchronize.
WK_API wk_status wk_wait_for_all_streams(wk_device *device);

#endif
