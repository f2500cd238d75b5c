// Every form of a convolution as one description, for the kernels that read its windows in place.
#ifndef WICK_GPU_OPS_WINDOWS_H
#define WICK_GPU_OPS_WINDOWS_H

#include "core/ops/convolution.h"
#include "gpu/kernels/window_parameters.h"
#include "gpu/ops.h"

struct wk_gpu_windows {
    wk_window_parameters shape; // but for its strides and splits
    wk_view x;                  // this and the next have the axes from WK_BY_ITEM on, and stride 0 where the size is 1
    wk_view factor;
    const wk_view *bias;
    const wk_view *out;
    bool for_weight; // the result is the weight's gradient
};

// The size of the fewest equal blocks of at most `most` that hold `count`.
static inline int wk_even_block(int64_t count, int most) {
    return (int)wk_divide_up(count, wk_divide_up(count, most));
}

// Whether a group has too few outputs to repay a matrix product. The products of several groups are smaller still.
static inline bool wk_gpu_has_few_outputs(const wk_gpu_windows *work) {
    enum { FEW = 7, FEW_IN_GROUPS = 16 };
    return work->shape.outputs <= (work->shape.groups > 1 ? FEW_IN_GROUPS : FEW);
}

// False if there are too many phases.
bool wk_gpu_find_windows(const wk_call *call, wk_gpu_windows *work);

// The shape, with the strides of x and the factor as they now are.
wk_window_parameters wk_gpu_window_parameters(const wk_gpu_windows *work);

// The most taps that a phase has.
int64_t wk_gpu_most_taps(const wk_window_axis *axis);

// Whether 32 bits hold every index and coordinate, with two to spare.
bool wk_gpu_windows_are_small(const wk_gpu_windows *work);

double wk_gpu_window_products(const wk_gpu_windows *work);

// Adds up parts in f32 into the result. Those of a weight's gradient are [outputs, taps, pitch], and any other's are
// laid out as the result is. If the work has merged groups, each output keeps the channels of its own.
wk_status wk_gpu_join_parts(wk_gpu *gpu, const wk_gpu_windows *work, wk_gpu_pointer parts, int64_t splits,
                            int64_t pitch);

wk_status wk_gpu_convolve_directly(wk_gpu *gpu, wk_gpu_windows work);

#endif
