// The Metal driver's state, and what its files offer one another. The device's lock is held and a pool is open.
#ifndef WICK_GPU_METAL_DRIVER_H
#define WICK_GPU_METAL_DRIVER_H

#include "gpu/metal/runtime.h"
#include "gpu/metal/source.h"

// Command buffers that have been committed and not waited for. Each keeps alive the buffers that it uses.
enum { WK_METAL_MAX_IN_FLIGHT = 4 };

// What a wk_gpu_pointer's handle points at.
typedef struct wk_metal_buffer {
    wk_id object;
    char *contents;      // NULL in private storage
    uint64_t last_batch; // that uses it
    bool borrowed;       // the memory is someone else's
    size_t lead;         // bytes of `object` before `contents`, which offsets count from

    // Once the program knows the object, the buffer is on the device's list of such, and counts its holders.
    int holders;
    struct wk_metal_buffer *next_known;
} wk_metal_buffer;

// A launch with its pipeline, which needs nothing of the caller's but the parameters.
typedef struct wk_metal_command {
    wk_id pipeline;
    wk_metal_buffer *buffers[WK_GPU_MAX_BUFFERS]; // the distinct ones
    uint64_t table[1 + WK_GPU_MAX_BUFFERS];
    int buffer_count;
    int threads;
    uint64_t groups;
    uint64_t scratch_bytes;
    double products;
    const void *parameters; // a recording has its own copy
    size_t parameter_bytes;
} wk_metal_command;

// A command buffer that is being filled.
typedef struct wk_metal_batch {
    wk_id commands;
    wk_id encoder;
    int dispatches;
    double products;
    size_t staged_bytes;
} wk_metal_batch;

// Batches are numbered from 1, in order.
typedef struct wk_metal_queue {
    wk_id object;
    wk_metal_batch open;
    wk_id in_flight[WK_METAL_MAX_IN_FLIGHT];   // by number
    wk_stretch *timed[WK_METAL_MAX_IN_FLIGHT]; // the stretch that each is a part of, or NULL
    wk_stretch *stretch;                       // the open batch's
    uint64_t committed;
    uint64_t finished;
    uint64_t fenced; // the last before the fence
    double busy_seconds;

    // The first failure of a batch that has not been reported.
    wk_status failure;
    char reason[512];
} wk_metal_queue;

typedef struct wk_metal {
    wk_gpu gpu;
    const wk_metal_runtime *runtime;
    wk_id device;
    wk_id precompiled; // a library, or NULL
    bool borrows_memory;
    wk_metal_buffer *known_buffers;
    wk_metal_queue queue;
    struct wk_metal_recording *recording; // while one is open
    bool captures;
    wk_stretch marks[WK_GPU_STRETCHES];

    void *pool;
    int depth; // of calls between enter and leave
} wk_metal;

static inline wk_metal *wk_metal_of(wk_gpu *gpu) {
    return (wk_metal *)gpu;
}

// pipelines.c
void wk_metal_load_precompiled(wk_metal *metal);
wk_status wk_metal_compile(wk_gpu *gpu, const wk_gpu_launch *first_launch, void **pipeline);
void wk_metal_forget(wk_metal *metal, void *pipeline);
wk_status wk_metal_prepare(wk_metal *metal, void *pipeline, const wk_gpu_launch *launch, wk_metal_command *command);

// queue.c
wk_status wk_metal_encode(wk_metal *metal, const wk_metal_command *command);
wk_status wk_metal_encode_copy(wk_metal *metal, wk_gpu_pointer destination, wk_gpu_pointer source, size_t bytes);
void wk_metal_commit(wk_metal *metal);
void wk_metal_finish(wk_metal *metal, uint64_t batch); // a failure is kept for the next wk_metal_wait
wk_status wk_metal_wait(wk_gpu *gpu);
wk_status wk_metal_put_fence(wk_gpu *gpu);
wk_status wk_metal_await_fence(wk_gpu *gpu);
uint64_t wk_metal_fence(wk_metal *metal); // a batch that comes after all that anyone has committed to the queue

// interop.c
wk_status wk_metal_lead(wk_gpu *gpu, void *queue);
wk_status wk_metal_wait_for_all(wk_gpu *gpu);
void *wk_metal_object_of(wk_gpu *gpu, void *handle, size_t *offset);
wk_status wk_metal_handle_of(wk_gpu *gpu, void *object, size_t *offset, size_t bytes, void **handle);
bool wk_metal_drops_known(wk_metal *metal, wk_metal_buffer *buffer); // whether that was its last holder

// memory.c
wk_status wk_metal_allocate(wk_gpu *gpu, size_t bytes, void **handle);
void *wk_metal_borrow(wk_gpu *gpu, void *start, size_t bytes);
void wk_metal_free(wk_gpu *gpu, void *handle);
void wk_metal_memory(wk_gpu *gpu, size_t *total, size_t *available);
wk_status wk_metal_upload(wk_gpu *gpu, wk_gpu_pointer destination, const void *data, size_t bytes);
wk_status wk_metal_download(wk_gpu *gpu, wk_gpu_pointer source, void *data, size_t bytes);

// recording.c
wk_status wk_metal_launch(wk_gpu *gpu, void *pipeline, const wk_gpu_launch *launch);
wk_status wk_metal_begin_recording(wk_gpu *gpu);
wk_status wk_metal_end_recording(wk_gpu *gpu, bool keep, void **recording);
wk_status wk_metal_replay(wk_gpu *gpu, void *recording);
void wk_metal_discard(wk_gpu *gpu, void *recording);

// tracing.c
wk_status wk_metal_start_mark(wk_gpu *gpu, int slot);
void wk_metal_end_mark(wk_gpu *gpu, int slot);
bool wk_metal_read_marks(wk_gpu *gpu, int count, wk_stretch *stretches);
wk_status wk_metal_capture(wk_gpu *gpu, const char *path);

// probe.c: fails for a GPU that cannot run the kernels, and else sets `has_matrix_unit`. Without one, the
// description says so.
wk_status wk_metal_probe(wk_metal *metal, bool claims_matrix_unit);

// The metallib that the build made, if it made one.
extern const unsigned char wk_metal_library[];
extern const size_t wk_metal_library_bytes;

#endif
