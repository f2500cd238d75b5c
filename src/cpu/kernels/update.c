// SQUARES, PLAN_UPDATE, UPDATE and RESCALE. An update reads and writes each element once, and is bound by memory.
#include <float.h>
#include <math.h>

#include "cpu/kernels/kernels.h"

enum { ITEM = 1024, ITEM_CYCLES = 512, SUMS = 4 };

// One tensor of a bundle.
typedef struct member {
    const wk_call *call;
    int slot;
    int64_t count;
    float *sums;
} member;

static float *floats_of(const wk_view *view) {
    return (float *)element_at(view, 0);
}

INLINE floats sum_some_squares(wk_dtype dtype, const void *x, int64_t at, int64_t stop) {
    floats sums[SUMS] = {0};
    while (at < stop) {
        UNROLLED for (int i = 0; i < SUMS; i++, at += LANES) {
            const floats values = at < stop ? load_until(dtype, x, at, stop) : splat(0);
            sums[i] = multiply_add(values, values, sums[i]);
        }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// In short runs, since the roundings of a long sum of positive terms add up.
INLINE float sum_squares(wk_dtype dtype, const void *x, int64_t at, int64_t stop) {
    floats sums = {0};
    for (; at < stop; at += ITEM) sums += sum_some_squares(dtype, x, at, least(at + ITEM, stop));
    return sum_lanes(sums);
}

static bool squares_task(const void *context, int64_t begin, int64_t end) {
    const member *job = context;
    const wk_view *view = job->call->inputs[job->slot];
    const void *x = element_at(view, 0);

    for (int64_t part = begin; part < end; part++) {
        const int64_t at = part * WK_SQUARES_SPAN;
        const int64_t stop = least(at + WK_SQUARES_SPAN, job->count);
        job->sums[part] = view->dtype == WK_F32    ? sum_squares(WK_F32, x, at, stop)
                          : view->dtype == WK_BF16 ? sum_squares(WK_BF16, x, at, stop)
                                                   : sum_squares(WK_F16, x, at, stop);
    }
    return true;
}

wk_status ISA(squares)(const wk_call *call) {
    wk_status status = WK_OK;
    float *sums = floats_of(call->outputs[0]);
    for (int slot = 0; status == WK_OK && slot < WK_BUNDLE && call->inputs[slot]; slot++) {
        const member job = {call, slot, wk_view_numel(call->inputs[slot]), sums};
        const int64_t parts = divide_up(job.count, WK_SQUARES_SPAN);
        status = wk_parallel(squares_task, &job, parts, WK_SQUARES_SPAN / LANES);
        sums += parts;
    }
    return status;
}

static double scheduled_share(double step, const float *settings) {
    const double warmup = settings[WK_COLUMN_WARMUP_STEPS];
    const double length = settings[WK_COLUMN_DECAY_STEPS];
    if (step < warmup) return (step + 1) / warmup;
    if (length <= 0) return 1;

    const double periods = (step - warmup) / length;
    const double last = settings[WK_COLUMN_DECAY_TO];
    if (settings[WK_COLUMN_DECAY] == WK_BY_STEPS) return pow(last, floor(periods));

    const double left = 1 - fmin(periods, 1);
    const double sine = sin(left * M_PI_2);
    return last + (1 - last) * (settings[WK_COLUMN_DECAY] == WK_BY_LINE ? left : sine * sine);
}

// 1 - (1 - inflow)^count
static double gathered_share(double inflow, double count) {
    return -expm1(count * log1p(-inflow));
}

static void plan_rule(float *plan, const float *settings, uint32_t rule, double rate, double updates) {
    const float decay = settings[WK_COLUMN_WEIGHT_DECAY];
    const float momentum = settings[WK_COLUMN_MOMENTUM];
    const float first = settings[WK_COLUMN_FIRST_INFLOW];
    const float second = settings[WK_COLUMN_SECOND_INFLOW];
    const float damped = updates == 0 || momentum == 0 ? 1 : 1 - settings[WK_COLUMN_DAMPENING];

    plan[WK_PLAN_LIMIT] = settings[WK_COLUMN_LIMIT] > 0 ? settings[WK_COLUMN_LIMIT] : INFINITY;
    plan[WK_PLAN_WEIGHT_DECAY] = rule == WK_RULE_ADAMW ? 0 : decay;
    plan[WK_PLAN_SHRINK] = rule == WK_RULE_ADAMW ? (float)(1 - rate * decay) : 1;
    plan[WK_PLAN_KEEP] = momentum;
    plan[WK_PLAN_INFLOW] = rule == WK_RULE_SGD ? damped : first;
    plan[WK_PLAN_NESTEROV] = settings[WK_COLUMN_NESTEROV];
    plan[WK_PLAN_SECOND_INFLOW] = second;
    plan[WK_PLAN_CORRECTION] = rule == WK_RULE_SGD ? 1 : (float)(1 / sqrt(gathered_share(second, updates + 1)));
    plan[WK_PLAN_EPSILON] = settings[WK_COLUMN_EPSILON];
    plan[WK_PLAN_STEP_SIZE] = (float)(rule == WK_RULE_SGD ? rate : rate / gathered_share(first, updates + 1));
    plan[WK_PLAN_RATE] = (float)rate;
}

wk_status ISA(plan_update)(const wk_call *call) {
    const wk_plan_parameters *how = &call->attributes.update.plan;
    const char *present = element_at(call->inputs[1], 0);
    int64_t *updates = (int64_t *)element_at(call->outputs[2], 0);
    int64_t *steps = (int64_t *)element_at(call->outputs[3], 0);

    double sum = 0;
    for (uint32_t part = 0; part < how->parts; part++) sum += floats_of(call->inputs[3])[part];
    float factor = how->factor / *floats_of(call->inputs[2]);
    const float norm = (float)sqrt(sum) * fabsf(factor);
    const bool skips = how->measures && !isfinite(norm);
    factor *= fminf(1, how->max_norm / (norm + 1e-6F));

    for (int64_t row = 0; row < how->count; row++) {
        const float *settings = floats_of(call->inputs[0]) + row * WK_COLUMNS;
        float *plan = floats_of(call->outputs[0]) + row * WK_PLAN_SIZE;
        const double rate = settings[WK_COLUMN_RATE] * scheduled_share((double)*steps, settings);
        plan_rule(plan, settings, how->rule, rate, (double)updates[row]);
        plan[WK_PLAN_SKIP] = skips;
        plan[WK_PLAN_FACTOR] = settings[WK_COLUMN_MAXIMIZE] != 0 ? -factor : factor;
        if (present[row] && !skips) updates[row] = (int64_t)((uint64_t)updates[row] + 1);
    }

    *floats_of(call->outputs[1]) = norm;
    *steps = (int64_t)((uint64_t)*steps + 1);
    return WK_OK;
}

static const float *plan_of(const wk_call *call, int slot) {
    return floats_of(call->inputs[WK_BUNDLE]) + (int64_t)call->attributes.update.bundle.rows[slot] * WK_PLAN_SIZE;
}

INLINE void update_range(const member *job, wk_dtype dtype, int moments, int64_t at, int64_t end) {
    const wk_call *call = job->call;
    const void *gradient = element_at(call->inputs[job->slot], 0);
    void *parameter = element_at(call->outputs[job->slot], 0);
    void *state = data_or_null(call->outputs[WK_BUNDLE]);
    const int64_t first = call->attributes.update.bundle.starts[job->slot];
    const int64_t second = first + wk_state_stride(job->count);
    const int64_t master = first + moments * wk_state_stride(job->count);
    float plan[WK_PLAN_SIZE];
    memcpy(plan, plan_of(call, job->slot), sizeof plan);

    for (; at < end; at += LANES) {
        floats value = load_until(dtype, parameter, at, end);
        if (dtype != WK_F32) {
            const floats exact = load_until(WK_F32, state, master + at, master + end);
            value = choose(round_as(dtype, exact) == value, exact, value);
        }

        floats slope = load_until(dtype, gradient, at, end) * plan[WK_PLAN_FACTOR];
        slope = smaller(splat(plan[WK_PLAN_LIMIT]), larger(splat(-plan[WK_PLAN_LIMIT]), slope));
        if (plan[WK_PLAN_WEIGHT_DECAY] != 0) slope = multiply_add(splat(plan[WK_PLAN_WEIGHT_DECAY]), value, slope);

        floats mean = moments > 0 ? load_until(WK_F32, state, first + at, first + end) : slope;
        if (moments == 1) {
            mean = multiply_add(splat(plan[WK_PLAN_INFLOW]), slope, plan[WK_PLAN_KEEP] * mean);
            slope = plan[WK_PLAN_NESTEROV] != 0 ? multiply_add(splat(plan[WK_PLAN_KEEP]), mean, slope) : mean;
        } else if (moments == 2) {
            const float inflow = plan[WK_PLAN_SECOND_INFLOW];
            const floats kept = (1 - inflow) * load_until(WK_F32, state, second + at, second + end);
            const floats square = multiply_add(inflow * slope, slope, kept);
            store_until(WK_F32, state, second + at, second + end, square);
            mean = multiply_add(splat(plan[WK_PLAN_INFLOW]), slope - mean, mean);
            slope =
                mean / multiply_add(square_root(square), splat(plan[WK_PLAN_CORRECTION]), splat(plan[WK_PLAN_EPSILON]));
        }
        if (moments > 0) store_until(WK_F32, state, first + at, first + end, mean);

        value = multiply_add(splat(-plan[WK_PLAN_STEP_SIZE]), slope, value * plan[WK_PLAN_SHRINK]);
        store_until(dtype, parameter, at, end, value);
        if (dtype != WK_F32) store_until(WK_F32, state, master + at, master + end, value);
    }
}

INLINE void update_as(const member *job, wk_dtype dtype, int64_t at, int64_t end) {
    const int moments = job->call->attributes.update.bundle.moments;
    if (moments == 2)
        update_range(job, dtype, 2, at, end);
    else if (moments == 1)
        update_range(job, dtype, 1, at, end);
    else
        update_range(job, dtype, 0, at, end);
}

static bool update_task(const void *context, int64_t begin, int64_t end) {
    const member *job = context;
    const wk_dtype dtype = job->call->inputs[0]->dtype;
    const int64_t stop = least(end * ITEM, job->count);

    if (dtype == WK_F32)
        update_as(job, WK_F32, begin * ITEM, stop);
    else if (dtype == WK_BF16)
        update_as(job, WK_BF16, begin * ITEM, stop);
    else
        update_as(job, WK_F16, begin * ITEM, stop);
    return true;
}

wk_status ISA(update)(const wk_call *call) {
    if (plan_of(call, 0)[WK_PLAN_SKIP] != 0) return WK_OK;

    wk_status status = WK_OK;
    for (int slot = 0; status == WK_OK && slot < WK_BUNDLE && call->inputs[slot]; slot++) {
        const member job = {call, slot, wk_view_numel(call->inputs[slot]), NULL};
        status = wk_parallel(update_task, &job, divide_up(job.count, ITEM), ITEM_CYCLES);
    }
    return status;
}

wk_status ISA(rescale)(const wk_call *call) {
    const wk_rescale_parameters *how = &call->attributes.update.rescale;
    float *loss_scale = floats_of(call->outputs[0]);

    const bool is_finite = isfinite(*floats_of(call->inputs[0]));
    const bool changes = !is_finite || loss_scale[1] + 1 >= how->interval;
    const float changed = loss_scale[0] * (is_finite ? how->growth : how->backoff);
    if (changes && isfinite(changed) && changed >= FLT_MIN) loss_scale[0] = changed;
    loss_scale[1] = changes ? 0 : loss_scale[1] + 1;
    return WK_OK;
}
