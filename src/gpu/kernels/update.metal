// The optimizers. A launch covers several tensors, and a threadgroup a stretch of one. An update reads and writes each
// element once, a thread taking WIDTH of them. Bound by memory.
#include "functions.metal"
#include "update_parameters.h"

inline uint slot_of(constant wk_bundle_parameters &p, Thread t) {
    return uint(t.group >= p.firsts[1]) + uint(t.group >= p.firsts[2]) + uint(t.group >= p.firsts[3]);
}

template <typename T, int WIDTH>
void sum_squares(device const T *x0, device const T *x1, device const T *x2, device const T *x3, device float *sums,
                 constant wk_bundle_parameters &p, Thread t) {
    const uint slot = slot_of(p, t);
    const long start = long(t.group - p.firsts[slot]) * WK_SQUARES_SPAN;
    device const T *x = (slot == 0 ? x0 : slot == 1 ? x1 : slot == 2 ? x2 : x3) + start;
    const uint count = uint(min(p.counts[slot] - start, long(WK_SQUARES_SPAN)));
    const uint whole = count / WIDTH * WIDTH;

    float sum = 0.0f;
#pragma unroll 4
    for (uint first = t.index * WIDTH; first < whole; first += t.count * WIDTH) {
        const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + first);
        for (int i = 0; i < WIDTH; i++) sum = fma(values.at[i], values.at[i], sum);
    }
    if (whole + t.index < count) {
        const float value = float(x[whole + t.index]);
        sum = fma(value, value, sum);
    }

    sum = group_sum(sum, 0, t);
    if (t.index == 0) sums[t.group] = sum;
}

inline float scheduled_share(long step, device const float *settings) {
    const long warmup = long(settings[WK_COLUMN_WARMUP_STEPS]);
    const long length = long(settings[WK_COLUMN_DECAY_STEPS]);
    if (step < warmup) return float(step + 1) / float(warmup);
    if (length <= 0) return 1.0f;

    const long since = step - warmup;
    const float last = settings[WK_COLUMN_DECAY_TO];
    const int decay = int(settings[WK_COLUMN_DECAY]);
    if (decay == WK_BY_STEPS) return since < length ? 1.0f : pow(last, float(since / length));

    const float left = float(length - min(since, length)) / float(length);
    const float sine = sin(left * 1.57079633f);
    return last + (1.0f - last) * (decay == WK_BY_LINE ? left : sine * sine);
}

// 1 - (1 - inflow)^count
inline float gathered_share(float inflow, long count) {
    return inflow >= 1.0f ? 1.0f : -exp_minus_one(float(count) * log_of_one_plus(-inflow));
}

inline void plan_rule(device float *plan, device const float *settings, uint rule, float rate, long updates) {
    const float decay = settings[WK_COLUMN_WEIGHT_DECAY];
    const float momentum = settings[WK_COLUMN_MOMENTUM];
    const float first = settings[WK_COLUMN_FIRST_INFLOW];
    const float second = settings[WK_COLUMN_SECOND_INFLOW];
    const float damped = updates == 0 || momentum == 0.0f ? 1.0f : 1.0f - settings[WK_COLUMN_DAMPENING];

    plan[WK_PLAN_LIMIT] = settings[WK_COLUMN_LIMIT] > 0.0f ? settings[WK_COLUMN_LIMIT] : INFINITY;
    plan[WK_PLAN_WEIGHT_DECAY] = rule == WK_RULE_ADAMW ? 0.0f : decay;
    plan[WK_PLAN_SHRINK] = rule == WK_RULE_ADAMW ? 1.0f - rate * decay : 1.0f;
    plan[WK_PLAN_KEEP] = momentum;
    plan[WK_PLAN_INFLOW] = rule == WK_RULE_SGD ? damped : first;
    plan[WK_PLAN_NESTEROV] = settings[WK_COLUMN_NESTEROV];
    plan[WK_PLAN_SECOND_INFLOW] = second;
    plan[WK_PLAN_CORRECTION] = rule == WK_RULE_SGD ? 1.0f : 1.0f / sqrt(gathered_share(second, updates + 1));
    plan[WK_PLAN_EPSILON] = settings[WK_COLUMN_EPSILON];
    plan[WK_PLAN_STEP_SIZE] = rule == WK_RULE_SGD ? rate : rate / gathered_share(first, updates + 1);
    plan[WK_PLAN_RATE] = rate;
}

// One threadgroup.
inline void plan_update(device const float *all_settings, device const uchar *present, device const float *loss_scale,
                        device const float *sums, device float *plans, device float *norm, device long *updates,
                        device long *steps, constant wk_plan_parameters &p, Thread t) {
    const long step = *steps;
    float factor = p.factor / loss_scale[0];

    float sum = 0.0f;
    for (uint part = t.index; part < p.parts; part += t.count) sum += sums[part];
    const float measured = sqrt(group_sum(sum, 0, t)) * fabs(factor);
    const bool skips = p.measures != 0 && !isfinite(measured);
    factor *= min(1.0f, p.max_norm / (measured + 1e-6f));

    for (uint row = t.index; row < p.count; row += t.count) {
        device const float *settings = all_settings + row * WK_COLUMNS;
        device float *plan = plans + row * WK_PLAN_SIZE;
        const long done = updates[row];
        plan_rule(plan, settings, p.rule, settings[WK_COLUMN_RATE] * scheduled_share(step, settings), done);
        plan[WK_PLAN_SKIP] = skips ? 1.0f : 0.0f;
        plan[WK_PLAN_FACTOR] = settings[WK_COLUMN_MAXIMIZE] != 0.0f ? -factor : factor;
        if (present[row] != 0 && !skips) updates[row] = done + 1;
    }

    // Every thread has read the count before it changes.
    threadgroup_barrier(mem_flags::mem_device);
    if (t.index != 0) return;
    *norm = measured;
    *steps = step + 1;
}

template <typename T, int MOMENTS, int WIDTH>
void move_chunk(device const T *gradient, device T *parameter, device float *state, long at, long start, long stride,
                device const float *plan) {
    const bool has_master = sizeof(T) < sizeof(float);
    const long first = start + at;
    const Chunk<float, WIDTH> slopes = load_floats<WIDTH>(gradient + at);
    Chunk<float, WIDTH> values = load_floats<WIDTH>(parameter + at);
    Chunk<float, WIDTH> means = values;
    Chunk<float, WIDTH> squares = values;
    Chunk<float, WIDTH> masters = values;
    if (MOMENTS > 0) means = load_floats<WIDTH>(state + first);
    if (MOMENTS > 1) squares = load_floats<WIDTH>(state + first + stride);
    if (has_master) masters = load_floats<WIDTH>(state + first + MOMENTS * stride);

    for (int i = 0; i < WIDTH; i++) {
        const float value = float(T(masters.at[i])) == values.at[i] ? masters.at[i] : values.at[i];
        float slope = slopes.at[i] * plan[WK_PLAN_FACTOR];
        if (fabs(slope) > plan[WK_PLAN_LIMIT]) slope = copysign(plan[WK_PLAN_LIMIT], slope);
        if (plan[WK_PLAN_WEIGHT_DECAY] != 0.0f) slope = fma(plan[WK_PLAN_WEIGHT_DECAY], value, slope);

        if (MOMENTS == 1) {
            means.at[i] = fma(plan[WK_PLAN_INFLOW], slope, plan[WK_PLAN_KEEP] * means.at[i]);
            slope = plan[WK_PLAN_NESTEROV] != 0.0f ? fma(plan[WK_PLAN_KEEP], means.at[i], slope) : means.at[i];
        } else if (MOMENTS == 2) {
            const float inflow = plan[WK_PLAN_SECOND_INFLOW];
            means.at[i] = fma(plan[WK_PLAN_INFLOW], slope - means.at[i], means.at[i]);
            squares.at[i] = fma(inflow * slope, slope, (1.0f - inflow) * squares.at[i]);
            slope = means.at[i] / fma(sqrt(squares.at[i]), plan[WK_PLAN_CORRECTION], plan[WK_PLAN_EPSILON]);
        }
        values.at[i] = fma(-plan[WK_PLAN_STEP_SIZE], slope, value * plan[WK_PLAN_SHRINK]);
    }
    if (plan[WK_PLAN_SKIP] != 0.0f) return;

    store_floats(parameter + at, values);
    if (MOMENTS > 0) store_floats(state + first, means);
    if (MOMENTS > 1) store_floats(state + first + stride, squares);
    if (has_master) store_floats(state + first + MOMENTS * stride, values);
}

template <typename T, int MOMENTS, int WIDTH>
void update_parameters(device const T *g0, device const T *g1, device const T *g2, device const T *g3,
                       device const float *plans, device T *w0, device T *w1, device T *w2, device T *w3,
                       device float *state, constant wk_bundle_parameters &p, Thread t) {
    const uint slot = slot_of(p, t);
    device const T *gradient = slot == 0 ? g0 : slot == 1 ? g1 : slot == 2 ? g2 : g3;
    device T *parameter = slot == 0 ? w0 : slot == 1 ? w1 : slot == 2 ? w2 : w3;
    device const float *plan = plans + p.rows[slot] * WK_PLAN_SIZE;

    const long count = p.counts[slot];
    const long stride = (count + WK_STATE_ALIGNMENT - 1) & -long(WK_STATE_ALIGNMENT);
    const long first = (long(t.group - p.firsts[slot]) * t.count + t.index) * WIDTH;
    if (first + WIDTH <= count)
        return move_chunk<T, MOMENTS, WIDTH>(gradient, parameter, state, first, p.starts[slot], stride, plan);

    for (long at = first; at < count; at++)
        move_chunk<T, MOMENTS, 1>(gradient, parameter, state, at, p.starts[slot], stride, plan);
}

inline void rescale(device const float *norm, device float *loss_scale, constant wk_rescale_parameters &p, Thread t) {
    if (t.index != 0) return;

    const bool finite = isfinite(*norm);
    const bool changes = !finite || loss_scale[1] + 1.0f >= p.interval;
    const float changed = loss_scale[0] * (finite ? p.growth : p.backoff);
    if (changes && isfinite(changed) && changed >= 0x1p-126f) loss_scale[0] = changed;
    loss_scale[1] = changes ? 0.0f : loss_scale[1] + 1.0f;
}
