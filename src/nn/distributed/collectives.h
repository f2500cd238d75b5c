// The collective ops, and the two ways in which they run.
#ifndef WICK_NN_DISTRIBUTED_COLLECTIVES_H
#define WICK_NN_DISTRIBUTED_COLLECTIVES_H

#include <wick/distributed.h>

#include "core/call.h"

typedef enum wk_collective_kind { WK_ALL_REDUCE, WK_BROADCAST, WK_ALL_GATHER } wk_collective_kind;

static inline const char *wk_collective_name(int kind) {
    return kind == WK_ALL_REDUCE ? "wk_all_reduce_" : kind == WK_BROADCAST ? "wk_broadcast_" : "wk_all_gather";
}

// The mean over the ranks, in place. Through MPI, they must all give the same `bucket`.
wk_tensor *wk_average_bucket_(wk_tensor *tensor, int bucket);

// The `run` of a call (core/ops/collective.h). NCCL's cannot combine i16.
wk_status wk_run_through_mpi(const wk_call *call, void *stream);
wk_status wk_run_through_nccl(const wk_call *call, void *stream);

// NCCL's communicator for the device, or NULL if its tensors go through MPI. The first call for an NVIDIA GPU is one
// that every rank must make.
wk_status wk_nccl_communicator(wk_device *device, void **communicator);

#endif
