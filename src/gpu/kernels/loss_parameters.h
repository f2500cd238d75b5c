// The parameters of the kernels of the losses and of dropout, in the manner of parameters.h.
#ifndef WICK_GPU_KERNELS_LOSS_PARAMETERS_H
#define WICK_GPU_KERNELS_LOSS_PARAMETERS_H

#include "line_parameters.h"

// The losses of an element and its target.
enum { WK_PAIR_SQUARED, WK_PAIR_ABSOLUTE, WK_PAIR_HUBER, WK_PAIR_PROBABILITY, WK_PAIR_LOGIT };

// PyTorch's bounds on the logarithms of WK_PAIR_PROBABILITY, and on the divisor of its gradient.
#define WK_LEAST_LOGARITHM (-100.0f)
#define WK_LEAST_VARIANCE 1e-12f

// What a class loss does beyond picking its target's element.
enum { WK_CLASS_LOGITS = 1, WK_CLASS_WEIGHTS = 2, WK_CLASS_SMOOTHS = 4 };

// The unit in which a GPU's caches move memory.
enum { WK_SECTOR_BYTES = 32 };

typedef struct wk_loss_parameters {
    int64_t count; // of elements, or of rows
    int64_t stride;
    int64_t out_stride;
    int64_t ignored;
    wk_real scale;
    wk_real setting; // the delta, or the smoothing
    uint32_t classes;
    uint32_t misalignment; // the first element's place in its sector
    uint32_t team_bits;
    uint32_t span;   // the pairs that a threadgroup takes
    uint32_t groups; // that hand in sums
    uint32_t reduces;
    uint32_t averages;
    uint32_t op; // for a fault
} wk_loss_parameters;

typedef struct wk_dropout_parameters {
    int64_t count;
    int64_t generator_stride;
    uint64_t advance; // 0 where there is no generator to move on
    wk_real scale;
    uint32_t threshold;
} wk_dropout_parameters;

#endif
