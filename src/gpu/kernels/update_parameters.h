// The tables and settings of the optimizers' kernels, read as C by src/nn and the CPU, and as Metal by the GPUs.
#ifndef WICK_GPU_KERNELS_UPDATE_PARAMETERS_H
#define WICK_GPU_KERNELS_UPDATE_PARAMETERS_H

enum { WK_BUNDLE = 4, WK_SQUARES_SPAN = 16384, WK_STATE_ALIGNMENT = 32 };

// A parameter's settings, in the order of wk_setting; checkpoints hold them so. A beta is kept as its distance from 1,
// since f32 holds 0.999 too coarsely for 1 - 0.999^n.
enum {
    WK_COLUMN_RATE,
    WK_COLUMN_WEIGHT_DECAY,
    WK_COLUMN_MOMENTUM,
    WK_COLUMN_DAMPENING,
    WK_COLUMN_NESTEROV,
    WK_COLUMN_FIRST_INFLOW,
    WK_COLUMN_SECOND_INFLOW,
    WK_COLUMN_EPSILON,
    WK_COLUMN_MAXIMIZE,
    WK_COLUMN_LIMIT,
    WK_COLUMN_WARMUP_STEPS,
    WK_COLUMN_DECAY_STEPS,
    WK_COLUMN_DECAY_TO,
    WK_COLUMN_DECAY,
    WK_COLUMNS
};

// The values of wk_decay and of wk_algorithm.
enum { WK_BY_COSINE, WK_BY_LINE, WK_BY_STEPS };
enum { WK_RULE_SGD, WK_RULE_ADAM, WK_RULE_ADAMW };

// A parameter's plan for one step.
enum {
    WK_PLAN_SKIP,         // not zero if nothing may change
    WK_PLAN_FACTOR,       // of the gradient
    WK_PLAN_LIMIT,        // of its magnitude after that
    WK_PLAN_WEIGHT_DECAY, // the kind that joins the gradient
    WK_PLAN_SHRINK,       // what the other kind leaves of the parameter
    WK_PLAN_KEEP,         // what stays of SGD's momentum
    WK_PLAN_INFLOW,       // the gradient's share in the first moment
    WK_PLAN_NESTEROV,
    WK_PLAN_SECOND_INFLOW,
    WK_PLAN_CORRECTION, // multiplies the second moment's root, to undo its bias
    WK_PLAN_EPSILON,
    WK_PLAN_STEP_SIZE, // the rate over the first moment's bias correction
    WK_PLAN_RATE,
    WK_PLAN_SIZE
};

typedef struct wk_plan_parameters {
    uint32_t count;
    uint32_t parts;
    uint32_t rule;
    uint32_t measures;
    float factor;
    float max_norm;
} wk_plan_parameters;

// Tensor i takes the threadgroups from firsts[i] on.
typedef struct wk_bundle_parameters {
    int64_t counts[WK_BUNDLE];
    int64_t starts[WK_BUNDLE];
    uint32_t firsts[WK_BUNDLE];
    uint32_t rows[WK_BUNDLE];
} wk_bundle_parameters;

typedef struct wk_rescale_parameters {
    float growth;
    float backoff;
    float interval;
} wk_rescale_parameters;

#endif
