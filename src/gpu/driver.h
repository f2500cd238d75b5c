// What the shared GPU layer asks of a vendor's driver.
#ifndef WICK_GPU_DRIVER_H
#define WICK_GPU_DRIVER_H

#include "core/backend.h"
#include "gpu/kernels/parameters.h"

enum { WK_GPU_MAX_TYPES = 4, WK_GPU_MAX_VALUES = 7, WK_GPU_MAX_BUFFERS = 28 };

// Apple's GPUs have less arithmetic for each byte of bandwidth, so the GEMV's reductions must be rarer there.
enum { WK_GPU_APPLE_GEMV_STEPS = 8 };

// A function template in one of the embedded sources, or in text of its own. Its template arguments are types and then
// integers; its arguments are device pointers, then the parameter struct, then the Thread. A kernel is known by its
// address, so one that is made at run time is never freed or changed.
typedef struct wk_gpu_kernel {
    const char *file;
    const char *name;
    const char *parameters; // the struct's type
    int types;
    int values;
    int buffers;
    int groups_per_core; // the fewest threadgroups that must fit in a core's registers; 0 leaves it to the compiler
    bool awaits_inputs;  // it calls await_inputs() itself; the entry point does that for every other kernel
    int cluster;         // on Hopper, how many neighbouring threadgroups reach one another's memory, or 0

    // Generated source, which may include the embedded ones, and which messages call `file`; or NULL.
    const char *text;
    // A user's source, or NULL. It follows the entry point, which its macros therefore cannot change.
    const char *foreign_text;
} wk_gpu_kernel;

// One instantiation. It has no padding, and is hashed and compared as bytes.
typedef struct wk_gpu_variant {
    const wk_gpu_kernel *kernel;
    const char *types[WK_GPU_MAX_TYPES]; // string constants
    int values[WK_GPU_MAX_VALUES];
    int threads; // in a threadgroup: a multiple of 32, but for a user's kernel
} wk_gpu_variant;

// A place in device memory. A kernel never touches one that has no handle.
typedef struct wk_gpu_pointer {
    void *handle;
    size_t offset;
} wk_gpu_pointer;

typedef struct wk_gpu_launch {
    wk_gpu_variant variant;
    wk_gpu_pointer buffers[WK_GPU_MAX_BUFFERS];
    const void *parameters;
    size_t parameter_bytes;
    int64_t groups;
    size_t scratch_bytes; // of threadgroup memory
    double products;      // roughly how many multiplications, for a kernel that they keep busy; else 0
} wk_gpu_launch;

// out = a b + bias. The views have one rank, at least 3, and the same batch axes; the bias is broadcast to the shape of
// out, whose rows are packed. Each of a and b has stride 1 along one of its matrix axes.
typedef struct wk_gpu_gemm {
    wk_view a;
    wk_view b;
    wk_view bias; // no storage if there is none
    wk_view out;
} wk_gpu_gemm;

typedef struct wk_gpu wk_gpu;
typedef struct wk_gpu_attention_plan wk_gpu_attention_plan;
typedef struct wk_gpu_attention_pass wk_gpu_attention_pass;
typedef struct wk_gpu_windows wk_gpu_windows;

// The shared layer holds the device's lock, and calls everything else between `enter` and `leave`.
typedef struct wk_gpu_driver {
    wk_status (*enter)(wk_gpu *gpu);
    void (*leave)(wk_gpu *gpu);

    wk_status (*allocate)(wk_gpu *gpu, size_t bytes, void **handle);
    void (*free)(wk_gpu *gpu, void *handle);
    void (*memory)(wk_gpu *gpu, size_t *total, size_t *available);
    wk_status (*upload)(wk_gpu *gpu, wk_gpu_pointer destination, const void *data, size_t bytes);
    wk_status (*download)(wk_gpu *gpu, wk_gpu_pointer source, void *data, size_t bytes); // waits

    wk_status (*compile)(wk_gpu *gpu, const wk_gpu_launch *first_launch, void **pipeline);
    wk_status (*launch)(wk_gpu *gpu, void *pipeline, const wk_gpu_launch *launch);
    wk_status (*wait)(wk_gpu *gpu);

    // A fence behind the work queued so far, and the wait for it alone, which follows if the first succeeds. One is
    // open at a time.
    wk_status (*put_fence)(wk_gpu *gpu);
    wk_status (*await_fence)(wk_gpu *gpu);

    // Between these two, work is recorded instead of queued. With `keep` false the recording is thrown away.
    wk_status (*begin_recording)(wk_gpu *gpu);
    wk_status (*end_recording)(wk_gpu *gpu, bool keep, void **recording);
    wk_status (*replay)(wk_gpu *gpu, void *recording);
    void (*discard)(wk_gpu *gpu, void *recording);

    // For a trace: marks in the queue before and after a stretch of work, in one of WK_GPU_STRETCHES slots. Reading the
    // first `count` waits for them, and gives false if the device has failed.
    wk_status (*start_mark)(wk_gpu *gpu, int slot);
    void (*end_mark)(wk_gpu *gpu, int slot);
    bool (*read_marks)(wk_gpu *gpu, int count, wk_stretch *stretches);

    // Optional: begins the vendor's own capture, or with a NULL path ends it.
    wk_status (*capture)(wk_gpu *gpu, const char *path);

    // Optional: a handle over host memory that is aligned to 16, or NULL; and how long the GPU has worked, as of the
    // last wait.
    void *(*borrow)(wk_gpu *gpu, void *start, size_t bytes);
    double (*busy_seconds)(wk_gpu *gpu);

    // Optional, for a driver that sets the GPU's `stream`: makes another stream wait for the work queued so far; and
    // waits for every stream, other libraries' too.
    wk_status (*lead)(wk_gpu *gpu, void *stream);
    wk_status (*wait_for_all)(wk_gpu *gpu);

    // For a driver that sets the device's `has_buffer_objects`; see wk_backend.
    void *(*object_of)(wk_gpu *gpu, void *handle, size_t *offset);
    wk_status (*handle_of)(wk_gpu *gpu, void *object, size_t *offset, size_t bytes, void **handle);

    // For a driver that sets the device's `bus_place`: the stream that launches go to now, which may be recording.
    void *(*launch_stream)(wk_gpu *gpu);

    // Optional vendor paths. One that does not take the work leaves `*done` false, and the shared kernels run. A
    // product comes with one batch axis.
    wk_status (*gemm)(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done);
    wk_status (*attention)(wk_gpu *gpu, wk_gpu_attention_plan *plan, bool *done);
    wk_status (*attention_backward)(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool *done);

    // Optional: the driver's own kernels for some calls of LINEAR and MATMUL, with fused forms that the shared ones
    // lack.
    bool (*takes_product)(wk_gpu *gpu, const wk_call *call);
    wk_status (*product)(wk_gpu *gpu, const wk_call *call);

    // Optional: its own kernels for some convolutions, in any of their forms.
    bool (*takes_convolution)(wk_gpu *gpu, const wk_gpu_windows *work);
    wk_status (*convolution)(wk_gpu *gpu, const wk_gpu_windows *work);

    // Optional: picks a kernel of the driver's own for a pass of attention's gradient, and returns whether it has one.
    bool (*choose_attention_pass)(wk_gpu *gpu, const wk_gpu_attention_plan *plan, wk_gpu_attention_pass *pass);
} wk_gpu_driver;

typedef struct wk_gpu_pipeline {
    wk_gpu_variant variant;
    void *pipeline;
} wk_gpu_pipeline;

// Device memory for the temporaries of one call at a time.
typedef struct wk_gpu_scratch {
    wk_buffer *buffers;
    size_t count;
    size_t capacity;
    size_t in_use; // the first so many belong to the current call
} wk_gpu_scratch;

// A thread that has queued work since the last wait, or has yet to hear of a failure.
typedef struct wk_gpu_client {
    uint64_t thread;
    wk_fault fault;
    wk_status failure; // of the device, while it had this thread's work
    char reason[640];
    bool has_work;
} wk_gpu_client;

typedef struct wk_gpu_faults {
    uint64_t suspect; // the one thread whose work may have written the record since the last wait, or 0
    wk_gpu_client *clients;
    size_t count;
    size_t capacity;
} wk_gpu_faults;

enum { WK_GPU_STRETCHES = 1024 };

typedef struct wk_gpu_timer {
    wk_traced_op *op; // that is being queued, or NULL
    bool open;        // it has a stretch in the slot `count`
    int count;        // of the stretches that have ended, and have not been read
    wk_traced_op *ops[WK_GPU_STRETCHES];
    bool is_last[WK_GPU_STRETCHES]; // of its op's
} wk_gpu_timer;

// A driver's own state starts with this.
struct wk_gpu {
    // Set by the driver.
    const wk_gpu_driver *driver;
    int cores;       // how many units run threadgroups side by side
    int max_threads; // in a threadgroup, for a kernel that needs few registers
    int gemv_steps;  // how many chunks of a weight row a thread should take, where the row is long enough
    bool has_fast_gemm;
    bool has_matrix_unit; // simdgroup_matrix, with the layout of matrix.metal
    bool has_f64;
    bool has_tensor_cores; // NVIDIA's, with TF32, and the kernels in cuda/ may be used
    void *stream;          // what other libraries know the queue by
    wk_gpu_pointer fault;
    volatile wk_fault *fault_on_host; // the same memory, zeroed
    wk_gpu_pointer mailbox;           // WK_MOST_READ_AHEAD bytes, which kernels write and the host reads
    const void *mailbox_on_host;

    wk_device *device;
    int process_depth; // of the process that opened it, which alone can use it
    pthread_mutex_t lock;
    wk_gpu_pipeline *pipelines; // an open-addressed table
    size_t pipeline_count;
    size_t pipeline_capacity;
    wk_gpu_scratch scratch;
    wk_gpu_faults faults;
    wk_gpu_timer timer;
};

// Makes `device` a GPU device over `gpu`, whose first group of fields the driver has set.
void wk_gpu_attach(wk_device *device, wk_gpu *gpu);

// Compiles the variant on its first use, then queues it.
wk_status wk_gpu_dispatch(wk_gpu *gpu, const wk_gpu_launch *launch);

// The embedded kernel sources, by the names that they include one another with. The list ends with a NULL name.
typedef struct wk_gpu_source {
    const char *name;
    const char *text;
} wk_gpu_source;

extern const wk_gpu_source wk_gpu_sources[];

#endif
