// Training in several processes that mpirun has started. docs/distributed.md is the manual.
//
//     wk_device *device = wk_distributed_device("auto");
//     ...                                                         // build the module on it
//     wk_data_parallel *parallel = wk_data_parallel_new(module, NULL);
//     ...                                                         // wk_backward now averages over the ranks
//
// The processes are the ranks of one group. Any other program is a group of one, and needs no MPI. Every rank must make
// the same calls of this header in the same order, with tensors of the same dtype and shape.
#ifndef WICK_DISTRIBUTED_H
#define WICK_DISTRIBUTED_H

#include <wick/module.h>

// Joins the group, once; every function here does so. It starts MPI unless the program has, and then ends it at exit.
WK_API wk_status wk_distributed_init(void);

// This process's rank, from 0; how many there are; and its rank among those of its machine. If the group cannot be
// joined they are those of a group of one, and the other functions say why.
WK_API int wk_distributed_rank(void);
WK_API int wk_distributed_size(void);
WK_API int wk_distributed_local_rank(void);

// wk_device_open, except that "auto" and "cuda" deal a machine's NVIDIA GPUs out to its ranks in turn.
WK_API wk_device *wk_distributed_device(const char *name);

// What carries the device's tensors: "nccl", "mpi" (through the host's memory), or "none" in a program without MPI.
// NULL on failure.
WK_API const char *wk_distributed_transport(wk_device *device);

// Returns once every rank has called it. It does not wait for any device, and cannot be captured.
WK_API wk_status wk_barrier(void);

// The next three take any dtype and layout, and can be captured. NCCL queues them like any op; MPI waits for the
// values. They have no gradient, so while recording is on a tensor that requires one must be detached first.

typedef enum wk_combination {
    WK_COMBINE_SUM = 0,  // integers wrap, and bools are ored
    WK_COMBINE_MEAN = 1, // of floats only
    WK_COMBINE_PRODUCT = 2,
    WK_COMBINE_MIN = 3,
    WK_COMBINE_MAX = 4,
} wk_combination;

// Replaces each element by that of all the ranks combined, and returns the tensor as an in-place op does.
WK_API wk_tensor *wk_all_reduce_(wk_tensor *tensor, wk_combination combination);

// Gives the tensor the values that it has in the rank `root`.
WK_API wk_tensor *wk_broadcast_(wk_tensor *tensor, int root);

// Every rank's tensor, stacked in their order: [size, ...].
WK_API wk_tensor *wk_all_gather(wk_tensor *tensor);

// Data-parallel training

typedef struct wk_data_parallel wk_data_parallel;

typedef struct wk_data_parallel_options {
    size_t size;
    int64_t bucket_bytes; // gradients travel together up to this size; 25 MiB by default
    bool same_start;      // the ranks' tensors are equal already, so that rank 0's need not be sent
    bool own_buffers;     // each rank keeps its own, such as a batch norm's statistics
} wk_data_parallel_options;

// Checks that the ranks' modules have the same tensors, and gives them all rank 0's values. From then on, a wk_backward
// that reaches the module leaves each gradient as its mean over the ranks, with zeros for a rank that has none, and
// gives the buffers that have changed rank 0's values. It keeps its own references to the tensors, and one thread at a
// time may differentiate them. NULL on failure.
WK_API wk_data_parallel *wk_data_parallel_new(const wk_module *module, const wk_data_parallel_options *options);

// While this is off, gradients add up in each rank alone. The next wk_backward with it on averages the totals.
WK_API void wk_data_parallel_set_sync(wk_data_parallel *parallel, bool sync);

// Does now what such a wk_backward does at its end. It stands in for that pass in a rank that has no batch left, and
// lets one captured pass, with syncing off, serve every batch of a step.
WK_API wk_status wk_data_parallel_average(wk_data_parallel *parallel);

// Leaves the module to train alone. NULL is allowed.
WK_API void wk_data_parallel_free(wk_data_parallel *parallel);

#endif
