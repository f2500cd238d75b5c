// What the launches of attention and of its gradient on tensor cores share. The sizes here mirror the kernels'.
#ifndef WICK_GPU_CUDA_ATTENTION_H
#define WICK_GPU_CUDA_ATTENTION_H

#include "gpu/cuda/driver.h"
#include "gpu/ops/attention.h"

// The sums of a larger head do not fit in a thread's registers: beside the most scores, and at all.
enum { SMALL_HEAD = 128, MAX_SLICE = 256 };

enum {
    WARP_ROWS = 16,
    MAX_WARPS = 4,
    MIN_KEYS = 16,
    MAX_KEYS = 64,
    LINE_BYTES = 128,
    TILE_BYTES = 16 << 10, // of keys; a warp that works apart has half as many
    STAGES = 2,
};

enum { WARPGROUP = 128, READER_ROWS = 64, PANEL_COLUMNS = 64, MOST_ROUNDS = 64, BARRIERS_AND_ALIGNMENT = 2048 };

static inline bool adjusts_scores(const wk_gpu_attention_plan *plan) {
    return plan->call->inputs[WK_ATTENTION_MASK] || plan->shape.softcap > 0 || !(plan->shape.scale > 0);
}

static inline bool has_warpgroups(wk_gpu *gpu, const wk_gpu_attention_plan *plan) {
    return wk_cuda_of(gpu)->architecture == WK_HOPPER && plan->element_bytes == 2;
}

// For the kernels that take neither a mask nor unaligned rows, and give a block the queries of a single head.
static inline bool is_plain_for_warpgroups(wk_gpu *gpu, const wk_gpu_attention_plan *plan) {
    return has_warpgroups(gpu, plan) && plan->shape.length > READER_ROWS && plan->width > 1 && !adjusts_scores(plan);
}

// How many blocks to launch for the warpgroups' jobs: one for each core, unless that makes too many rounds.
static inline int64_t blocks_for_jobs(const wk_gpu *gpu, int64_t jobs) {
    return wk_clamp(jobs, 1, gpu->cores * wk_divide_up(jobs, (int64_t)gpu->cores * MOST_ROUNDS));
}

static inline int64_t count_blocks(const wk_attention_parameters *shape, int queries) {
    return (int64_t)shape->batch * shape->kv_heads * shape->group * wk_divide_up(shape->length, queries);
}

#endif
