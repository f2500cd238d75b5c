// The input of a tile of a convolution, staged a channel at a time so that each tap of the kernel reads one unbroken
// stretch of f32, in the order of the tile's pixels, with the padding in place.
//
// A tile is whole rows of the output or part of one row, so its pixels are contiguous there too.
#ifndef WICK_CPU_KERNELS_PATCHES_H
#define WICK_CPU_KERNELS_PATCHES_H

#include "cpu/kernels/tiles.h"

// Just past a view's last element.
static inline const char *view_end(const wk_view *view) {
    int64_t last = 0;
    for (int axis = 0; axis < view->rank; axis++) last += (view->sizes[axis] - 1) * view->strides[axis];
    return element_at(view, last + 1);
}

static inline double real_at(wk_dtype dtype, const char *base, int64_t i) {
    if (dtype == WK_F64) return ((const double *)base)[i];
    if (dtype == WK_F32) return ((const float *)base)[i];
    return dtype == WK_F16 ? wk_f16_to_float(((const uint16_t *)base)[i])
                           : wk_bf16_to_float(((const uint16_t *)base)[i]);
}

typedef struct tiling {
    int64_t sizes[2];
    int64_t counts[2];
} tiling;

// Cuts the output's planes into even tiles of at most `limit` pixels, which is a multiple of PANEL.
static inline tiling plan_tiles(const wk_view *out, int64_t limit) {
    const int64_t height = out->sizes[2];
    const int64_t width = out->sizes[3];
    const int64_t rows = divide_up(height, divide_up(height, most(1, limit / width)));
    const int64_t columns = width <= limit ? width : round_up(divide_up(width, divide_up(width, limit)), PANEL);
    return (tiling){{rows, columns}, {divide_up(height, rows), divide_up(width, columns)}};
}

// Along one axis, taps that are `period` apart read the same inputs, `shift` outputs later, and share a copy of them.
typedef struct staged_axis {
    wk_sliding along;
    int64_t size; // of the input
    int64_t tile; // in outputs
    int64_t period;
    int64_t shift;
    int64_t extent; // of a copy
} staged_axis;

typedef struct staging {
    const wk_view *x;
    const char *end; // of x's memory
    staged_axis down;
    staged_axis across;
    int64_t words; // of room for one channel
} staging;

// In a stretch, the tile's rows are `across.extent` apart. That is their length unless `gaps` are allowed, which saves
// copies.
staging ISA(plan_staging)(const wk_view *x, const wk_sliding axes[2], const int64_t tile[2], bool gaps);

// Where each tap's stretch starts in the room. A stretch may be read up to the next multiple of four vectors.
void ISA(find_taps)(const staging *plan, bool mirrored, int64_t *offsets);

// For the tile whose first output is at `top` and `left`.
void ISA(stage)(const staging *plan, float *room, const char *channel, int64_t top, int64_t left);

// The forms of core/ops/convolution.h that backend.c accepts (weight_gradient.c and grouped_gradients.c).
wk_status ISA(weight_gradient)(const wk_call *call);
wk_status ISA(grouped_weight_gradient)(const wk_call *call);
wk_status ISA(grouped_transposed_convolution)(const wk_call *call);

#endif
