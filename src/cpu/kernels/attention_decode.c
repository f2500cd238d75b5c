// Attention for a few queries, bound by reading the KV cache. Each head's visible keys are cut into spans of 128, so
// that one sequence can occupy many threads. A span gives partial sums under its own maximum, and a second pass merges
// them.
#include "cpu/kernels/attention.h"

enum { SPAN = 128 };

// A partial result is `stride` floats: the weighted sum of values, then these.
enum { MAXIMUM = -2, TOTAL = -1 };

typedef struct decode_job {
    const attention *problem;
    int64_t spans; // of the head that has the most
    int64_t stride;
    float *partials; // [heads][spans][queries][stride]
} decode_job;

static key_range keys_of_head(const attention *problem, int64_t head) {
    return (key_range){visible_keys(problem, head, 0).begin, visible_keys(problem, head, problem->queries - 1).end};
}

static int64_t spans_of_head(const attention *problem, int64_t head) {
    const key_range keys = keys_of_head(problem, head);
    return divide_up(most(0, keys.end - keys.begin), SPAN);
}

static float *partial_at(const decode_job *job, int64_t head, int64_t span, int64_t query) {
    return job->partials + ((head * job->spans + span) * job->problem->queries + query) * job->stride;
}

// Turns a query's scores into weights. `visible` counts from the span's first key, and `added` may be NULL.
static void soften_span(const attention *problem, float *scores, const float *added, int64_t count, key_range visible,
                        float *partial_end) {
    const float scale = problem->scale;
    const float softcap = problem->softcap;
    const int32_t begin = (int32_t)most(0, least(count, visible.begin));
    const int32_t end = (int32_t)most(0, least(count, visible.end));

    floats maxima = splat(-INFINITY);
    for (int32_t i = 0; i < count; i += LANES) {
        const ints keys = lane_numbers() + i;
        floats score = load(scores + i) * scale;
        if (softcap > 0) score = capped(score, softcap);
        if (added) score = with_mask(score, load(added + i));
        score = choose((keys >= begin) & (keys < end), score, splat(-INFINITY));
        store(scores + i, score);
        maxima = larger(maxima, score);
    }
    partial_end[MAXIMUM] = largest_lane(maxima);

    const floats shift = shift_for(splat(partial_end[MAXIMUM]));
    floats totals = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        const floats weight = decay(load(scores + i) - shift);
        store(scores + i, weight);
        totals += weight;
    }
    partial_end[TOTAL] = sum_lanes(totals);
}

static unsigned read_masks(float *added, const attention *problem, int64_t head, key_range keys) {
    if (!problem->mask) return SHOWS_KEYS;

    unsigned effect = 0;
    for (int64_t query = 0; query < problem->queries; query++)
        effect |= ISA(read_mask)(added + query * SPAN, problem, head, query, keys);
    return effect;
}

static void leave_span_empty(const decode_job *job, int64_t head, int64_t span) {
    for (int64_t query = 0; query < job->problem->queries; query++) {
        float *partial = partial_at(job, head, span, query);
        memset(partial, 0, (size_t)job->stride * sizeof(float));
        partial[job->stride + MAXIMUM] = -INFINITY;
    }
}

// An item is one span of one head.
static bool span_task(const void *context, int64_t begin, int64_t end) {
    const decode_job *job = context;
    const attention *problem = job->problem;
    _Alignas(CACHE_LINE) float query_room[MOST_DECODE_QUERIES * WK_MAX_HEAD_DIM];
    _Alignas(CACHE_LINE) float scores[MOST_DECODE_QUERIES * SPAN];
    _Alignas(CACHE_LINE) float added[MOST_DECODE_QUERIES * SPAN];

    for (int64_t item = begin; item < end; item++) {
        const int64_t head = item / job->spans;
        const int64_t span = item % job->spans;
        const key_range keys = keys_of_head(problem, head);
        const int64_t first = keys.begin + span * SPAN;
        const int64_t count = least(SPAN, keys.end - first);
        if (count <= 0) continue;

        const unsigned effect = read_masks(added, problem, head, (key_range){first, first + count});
        if (!(effect & SHOWS_KEYS)) {
            leave_span_empty(job, head, span);
            continue;
        }

        const matrix queries = gather_queries(problem, query_room, head, 0, problem->queries);
        ISA(dot_lines)(scores, SPAN, key_rows(problem->k, head, first, count), queries);

        for (int64_t query = 0; query < problem->queries; query++) {
            const key_range visible = visible_keys(problem, head, query);
            soften_span(problem, scores + query * SPAN, effect & CHANGES_SCORES ? added + query * SPAN : NULL, count,
                        (key_range){visible.begin - first, visible.end - first},
                        partial_at(job, head, span, query) + job->stride);
        }

        const matrix weights = {(const char *)scores, WK_F32, problem->queries, count, SPAN, 1};
        const matrix values = transposed(key_rows(problem->v, head, first, count));
        ISA(mix_lines)(partial_at(job, head, span, 0), job->stride, values, weights);
    }
    return true;
}

static void merge_spans(const decode_job *job, int64_t head, int64_t query) {
    const attention *problem = job->problem;
    const int64_t spans = spans_of_head(problem, head);

    floats maximum = splat(-INFINITY);
    for (int64_t span = 0; span < spans; span++)
        maximum = larger(maximum, splat(partial_at(job, head, span, query)[job->stride + MAXIMUM]));

    floats sums[WK_MAX_HEAD_DIM / LANES];
    const int64_t vectors = divide_up(problem->dim, LANES);
    for (int64_t i = 0; i < vectors; i++) sums[i] = splat(0);

    floats total = {0};
    for (int64_t span = 0; span < spans; span++) {
        const float *partial = partial_at(job, head, span, query);
        const floats fade = decay(partial[job->stride + MAXIMUM] - shift_for(maximum));
        total += fade * partial[job->stride + TOTAL];
        for (int64_t i = 0; i < vectors; i++) sums[i] = multiply_add(load(partial + i * LANES), fade, sums[i]);
    }

    const floats inverse = inverse_of(total);
    char *out = query_row(problem, problem->out, head, query);
    for (int64_t i = 0; i < vectors; i++)
        store_until(problem->out->dtype, out, i * LANES, problem->dim, sums[i] * inverse);
}

static bool merge_task(const void *context, int64_t begin, int64_t end) {
    const decode_job *job = context;
    for (int64_t head = begin; head < end; head++)
        for (int64_t query = 0; query < job->problem->queries; query++) merge_spans(job, head, query);
    return true;
}

wk_status ISA(decode_attention)(const attention *job) {
    decode_job decode = {.problem = job, .stride = round_up(job->dim, LANES) + LANES};
    for (int64_t head = 0; head < job->heads; head += job->k->sizes[1])
        decode.spans = most(decode.spans, spans_of_head(job, head));

    const int64_t head_floats = decode.spans * job->queries * decode.stride;
    decode.partials = scratch_floats(WK_SCRATCH_SHARED, job->heads * head_floats);
    if (!decode.partials) return wk_fail_scratch();

    const wk_status status = wk_parallel(span_task, &decode, job->heads * decode.spans, SPAN * job->dim / 2);
    if (status != WK_OK) return status;
    return wk_parallel(merge_task, &decode, job->heads, head_floats / 4);
}
