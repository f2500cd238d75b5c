// PAIR_LOSS and its gradient, in blocks of a fixed length, whose sums are added in order.
#include "cpu/kernels/reals.h"
#include "cpu/simd/arithmetic.h"
#include "gpu/kernels/loss_parameters.h"

enum { BLOCK = 1024 };

typedef struct pairs_job {
    const wk_call *call;
    double *sums; // for each block of a loss that is summed
} pairs_job;

INLINE floats float_loss(int kind, floats x, floats target, float delta) {
    const floats size = magnitude(x - target);
    if (kind == WK_PAIR_SQUARED) return size * size;
    if (kind == WK_PAIR_ABSOLUTE) return size;
    if (kind == WK_PAIR_HUBER) return choose(size < delta, 0.5f * size * size, delta * (size - 0.5f * delta));
    if (kind == WK_PAIR_LOGIT)
        return choose(x > 0, 1 - target, target) * magnitude(x) +
               logarithm_of_one_plus(bounded_exponential(-magnitude(x)));

    const floats lowest = splat(WK_LEAST_LOGARITHM);
    return (target - 1) * larger(lowest, logarithm_of_one_plus(-x)) - target * larger(lowest, logarithm(x));
}

INLINE floats float_slope(int kind, floats x, floats target, float delta) {
    const floats gap = x - target;
    if (kind == WK_PAIR_SQUARED) return 2 * gap;
    if (kind == WK_PAIR_ABSOLUTE) return truth(gap > 0) - truth(gap < 0);
    if (kind == WK_PAIR_HUBER) return smaller(splat(delta), larger(splat(-delta), gap));
    if (kind == WK_PAIR_LOGIT) return sigmoid(x) - target;
    return gap / larger(splat(WK_LEAST_VARIANCE), x * (1 - x));
}

// Unlike fmax, this keeps a NaN.
static double at_least(double x, double low) {
    return x < low ? low : x;
}

static double double_loss(int kind, double x, double target, double delta) {
    const double size = fabs(x - target);
    if (kind == WK_PAIR_SQUARED) return size * size;
    if (kind == WK_PAIR_ABSOLUTE) return size;
    if (kind == WK_PAIR_HUBER) return size < delta ? size * size / 2 : delta * (size - delta / 2);
    if (kind == WK_PAIR_LOGIT) return (x > 0 ? 1 - target : target) * fabs(x) + log1p(exp(-fabs(x)));
    return (target - 1) * at_least(log1p(-x), WK_LEAST_LOGARITHM) - target * at_least(log(x), WK_LEAST_LOGARITHM);
}

static double double_slope(int kind, double x, double target, double delta) {
    const double gap = x - target;
    if (kind == WK_PAIR_SQUARED) return 2 * gap;
    if (kind == WK_PAIR_ABSOLUTE) return (gap > 0) - (gap < 0);
    if (kind == WK_PAIR_HUBER) return gap > delta ? delta : at_least(gap, -delta);
    if (kind == WK_PAIR_LOGIT) return 1 / (1 + exp(-x)) - target;
    return gap / at_least(x * (1 - x), WK_LEAST_VARIANCE);
}

// These two write the block's results, if there are any, and return the sum of its losses.

static double float_block(const wk_call *call, int64_t start, int64_t end) {
    const wk_view *g = call->inputs[WK_LOSS_GRADIENT];
    const wk_dtype dtype = call->inputs[WK_LOSS_X]->dtype;
    const char *xs = element_at(call->inputs[WK_LOSS_X], 0);
    const char *targets = element_at(call->inputs[WK_LOSS_TARGETS], 0);
    const char *gs = data_or_null(g);
    char *out = element_at(call->outputs[0], 0);

    const int kind = call->attributes.loss.pairs.kind;
    const bool reduces = call->attributes.loss.pairs.reduces;
    const float delta = (float)call->attributes.loss.pairs.delta;
    const float scale = (float)(call->attributes.loss.pairs.scale * real_at(reduces ? g : NULL, 0, 1));

    floats sum = {0};
    for (int64_t i = start; i < end; i += LANES) {
        const floats x = load_until(dtype, xs, i, end);
        const floats target = load_until(dtype, targets, i, end);
        if (gs) {
            const floats factor = reduces ? splat(scale) : load_until(dtype, gs, i, end) * scale;
            store_until(dtype, out, i, end, float_slope(kind, x, target, delta) * factor);
            continue;
        }

        const floats loss = float_loss(kind, x, target, delta);
        if (reduces)
            sum += first_lanes(loss, end - i, 0);
        else
            store_until(dtype, out, i, end, loss * scale);
    }
    return sum_lanes(sum);
}

static double double_block(const wk_call *call, int64_t start, int64_t end) {
    const wk_view *g = call->inputs[WK_LOSS_GRADIENT];
    const double *x = (const double *)element_at(call->inputs[WK_LOSS_X], 0);
    const double *targets = (const double *)element_at(call->inputs[WK_LOSS_TARGETS], 0);
    double *out = (double *)element_at(call->outputs[0], 0);
    const wk_loss_attributes how = call->attributes.loss;

    double sum = 0;
    for (int64_t i = start; i < end; i++) {
        const double value = (g ? double_slope : double_loss)(how.pairs.kind, x[i], targets[i], how.pairs.delta);
        if (g || !how.pairs.reduces) out[i] = value * how.pairs.scale * real_at(g, how.pairs.reduces ? 0 : i, 1);
        sum += value;
    }
    return sum;
}

static bool pairs_task(const void *context, int64_t begin, int64_t end) {
    const pairs_job *job = context;
    const wk_view *x = job->call->inputs[WK_LOSS_X];
    for (int64_t block = begin; block < end; block++) {
        const int64_t stop = least((block + 1) * BLOCK, x->sizes[0]);
        const double sum = (x->dtype == WK_F64 ? double_block : float_block)(job->call, block * BLOCK, stop);
        if (job->sums) job->sums[block] = sum;
    }
    return true;
}

static int64_t count_blocks(const wk_call *call) {
    return divide_up(call->inputs[WK_LOSS_X]->sizes[0], BLOCK);
}

static wk_status run_blocks(const pairs_job *job) {
    const bool is_cheap = job->call->attributes.loss.pairs.kind < WK_PAIR_PROBABILITY;
    return wk_parallel(pairs_task, job, count_blocks(job->call), is_cheap ? BLOCK / 2 : 4 * BLOCK);
}

wk_status ISA(pair_loss)(const wk_call *call) {
    if (!call->attributes.loss.pairs.reduces) return run_blocks(&(pairs_job){call, NULL});

    const int64_t blocks = count_blocks(call);
    const pairs_job job = {call, wk_scratch(WK_SCRATCH_SHARED, (size_t)blocks * sizeof(double))};
    const wk_status status = job.sums ? run_blocks(&job) : wk_fail_scratch();
    if (status != WK_OK || !job.sums) return status;

    double total = 0;
    for (int64_t block = 0; block < blocks; block++) total += job.sums[block];
    set_real(call->outputs[0], 0, total * call->attributes.loss.pairs.scale);
    return WK_OK;
}

wk_status ISA(pair_loss_gradient)(const wk_call *call) {
    return run_blocks(&(pairs_job){call, NULL});
}
