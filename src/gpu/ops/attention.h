// What a driver's own attention kernels share with those in attention.c.
#ifndef WICK_GPU_OPS_ATTENTION_H
#define WICK_GPU_OPS_ATTENTION_H

#include "gpu/ops.h"

// The kernels' buffers are the call's inputs, and then these.
enum { WK_ATTENTION_OUT = WK_ATTENTION_MASK + 1, WK_ATTENTION_FAULT, WK_ATTENTION_PARTIALS, WK_ATTENTION_BUFFERS };

// Those with relative terms never split the keys.
enum { WK_ATTENTION_KEY_TABLE = WK_ATTENTION_PARTIALS, WK_ATTENTION_QUERY_TABLE, WK_RELATIVE_ATTENTION_BUFFERS };

// An attention that is yet to get its kernel. The launch has its buffers and parameters.
struct wk_gpu_attention_plan {
    const wk_call *call;
    wk_attention_parameters shape;
    wk_gpu_launch launch;
    const char *type;
    const char *mask_type;
    int element_bytes;
    int head_dim;
    int width; // how many elements can be moved at once
};

// With the buffers of attention's own inputs alone. Fails past the kernels' limit.
wk_status wk_gpu_plan_attention(wk_gpu *gpu, const wk_call *call, const wk_view *out, wk_gpu_attention_plan *plan);

// Those of axes of size 1 become 0. The view may be NULL.
void wk_gpu_copy_strides(int64_t *strides, const wk_view *view, int axes);

// How many blocks of up to `rows` rows there are. The rows of a block share a key head.
static inline int64_t wk_gpu_attention_blocks(const wk_attention_parameters *shape, int rows) {
    return (int64_t)shape->batch * shape->kv_heads * wk_divide_up((int64_t)shape->length * shape->group, rows);
}

// The most keys that one query sees.
static inline int64_t wk_gpu_attention_most_keys(const wk_attention_parameters *shape) {
    return wk_clamp((int64_t)shape->behind + shape->ahead, 1, shape->keys);
}

// Runs a launch that splits the keys into so many parts, and joins their sums. Its last buffer is set for those.
wk_status wk_gpu_attend_and_join(wk_gpu *gpu, wk_gpu_attention_plan *plan, int64_t parts, wk_gpu_launch *launch);

// Runs a plan whose launch is complete, with the keys split if that makes better use of `slots` threadgroups at a time.
wk_status wk_gpu_attend_in_parts(wk_gpu *gpu, wk_gpu_attention_plan *plan, int64_t slots);

static inline bool wk_gpu_has_relative_terms(const wk_gpu_attention_plan *plan) {
    return plan->call->inputs[WK_ATTENTION_RELATIVE_KEYS] || plan->call->inputs[WK_ATTENTION_RELATIVE_QUERIES];
}

// Runs a plan that has them. The driver is offered it with the tables among its buffers and parameters.
wk_status wk_gpu_relative_attention(wk_gpu *gpu, wk_gpu_attention_plan plan);

// One of the two passes of the gradient. Its variant is for `lines` queries or keys in each of `slices` threadgroups.
struct wk_gpu_attention_pass {
    bool of_keys;
    wk_gpu_variant variant;
    int lines;
    int slices;
    size_t scratch_bytes;
};

enum { WK_ATTENTION_BACKWARD_BUFFERS = 10, WK_ATTENTION_SUMMARY_BYTES = 16 };

#endif
