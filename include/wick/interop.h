// Sharing memory and queues with the rest of a program. docs/embedding.md is the manual.
//
// Wick queues a GPU's work on one stream. On CUDA that is a CUstream or cudaStream_t of the device's primary context,
// and CUDA's own names for the default streams (NULL, 1 and 2) are allowed. On Metal it is an id<MTLCommandQueue>.
// Handles that Wick gives out are not retained for the caller.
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

// A tensor over someone else's memory, on the CPU or on CUDA. `data` is its first element, aligned to the dtype. Work
// that writes the memory must be finished, or ordered before wk_device_stream.
WK_API wk_tensor *wk_borrow(wk_device *device, wk_dtype dtype, wk_shape shape, void *data,
                            const wk_borrow_options *options);

// The same on Metal, from `offset` bytes into an id<MTLBuffer>, which Wick retains. The buffer must be the device's,
// in shared or private storage, and with its hazards tracked, as they are by default.
WK_API wk_tensor *wk_borrow_buffer(wk_device *device, wk_dtype dtype, wk_shape shape, void *buffer, size_t offset,
                                   const wk_borrow_options *options);

WK_API bool wk_is_read_only(const wk_tensor *tensor);

// Where the first element is, or NULL for an empty tensor. The address holds while a reference to the tensor does; the
// memory is then reused at once, so on CUDA call wk_wait_for_all_streams before dropping that reference.
WK_API wk_status wk_address_of(wk_tensor *tensor, void **address);

// The same on Metal: the id<MTLBuffer>, and the first element's place in it in bytes. Work on Wick's own queue needs
// no wait before the reference is dropped, once it is committed.
WK_API wk_status wk_buffer_of(wk_tensor *tensor, void **buffer, size_t *offset);

// The id<MTLDevice>, or the CUcontext. WK_UNSUPPORTED on the CPU, as are the next two.
WK_API wk_status wk_device_handle(wk_device *device, void **handle);

// The stream that Wick queues work on.
WK_API wk_status wk_device_stream(wk_device *device, void **stream);

// Makes what is queued on `stream` from now on wait for the work that Wick has queued so far. The caller does not wait,
// except on Metal for a queue other than Wick's. There Wick's own needs this too, since it commits work in batches.
WK_API wk_status wk_stream_follow(wk_device *device, void *stream);

// Waits for the work that any library has queued on the device or, on Metal, committed to Wick's queue. An index out of
// range stays to be reported by the next read or wk_synchronize.
WK_API wk_status wk_wait_for_all_streams(wk_device *device);

#endif
