// Attention for a few queries, bound by reading the KV cache, in spans of 128 keys.
#include "cpu/kernels/attention.h"

enum { SPAN = 128 };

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
        effect |= ISA(read_mask)(added + query * SPAN, skip(mask_row(problem, head, query), keys.begin),
                                 keys.end - keys.begin);
    return effect;
}

static void leave_span_empty(const key_spans *job, int64_t head, int64_t span) {
    for (int64_t query = 0; query < job->problem->queries; query++) {
        float *partial = partial_at(job, head, span, query);
        memset(partial, 0, (size_t)job->stride * sizeof(float));
        partial[job->stride + MAXIMUM] = -INFINITY;
    }
}

// An item is one span of one head.
static bool span_task(const void *context, int64_t begin, int64_t end) {
    const key_spans *job = context;
    const attention *problem = job->problem;
    _Alignas(CACHE_LINE) float query_room[MOST_DECODE_QUERIES * WK_MAX_HEAD_DIM];
    _Alignas(CACHE_LINE) float scores[MOST_DECODE_QUERIES * SPAN];
    _Alignas(CACHE_LINE) float added[MOST_DECODE_QUERIES * SPAN];

    for (int64_t item = begin; item < end; item++) {
        const int64_t head = item / job->count;
        const int64_t span = item % job->count;
        const key_range keys = keys_of_span(job, head, span);
        const int64_t first = keys.begin;
        const int64_t count = keys.end - first;
        if (count <= 0) continue;

        const unsigned effect = read_masks(added, problem, head, keys);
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

wk_status ISA(decode_attention)(const attention *job) {
    return ISA(attend_by_spans)(ISA(cut_keys)(job, SPAN), span_task, SPAN * job->dim);
}
