// Attention over keys that are cut into spans: the memory for the spans' partial results, and their merging.
#include "cpu/kernels/attention.h"

static int64_t spans_of_head(const key_spans *spans, int64_t head) {
    const key_range keys = keys_of_head(spans->problem, head);
    return divide_up(most(0, keys.end - keys.begin), spans->length);
}

key_spans ISA(cut_keys)(const attention *job, int64_t length) {
    key_spans spans = {.problem = job, .length = length, .stride = round_up(job->dim, LANES) + LANES};
    for (int64_t head = 0; head < job->heads; head += job->k->sizes[1])
        spans.count = most(spans.count, spans_of_head(&spans, head));
    return spans;
}

static void merge_spans(const key_spans *job, int64_t head, int64_t query) {
    const attention *problem = job->problem;
    const int64_t spans = spans_of_head(job, head);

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

// An item is one query of one head.
static bool merge_task(const void *context, int64_t begin, int64_t end) {
    const key_spans *job = context;
    const int64_t queries = job->problem->queries;
    for (int64_t item = begin; item < end; item++) merge_spans(job, item / queries, item % queries);
    return true;
}

wk_status ISA(attend_by_spans)(key_spans spans, wk_task *task, int64_t span_cycles) {
    const attention *job = spans.problem;
    const int64_t head_floats = spans.count * job->queries * spans.stride;
    spans.partials = scratch_floats(WK_SCRATCH_SHARED, job->heads * head_floats);
    if (!spans.partials) return wk_fail_scratch();

    const wk_status status = wk_parallel(task, &spans, job->heads * spans.count, span_cycles);
    if (status != WK_OK) return status;

    // The partial results come from other cores' caches, at about a float in each cycle.
    return wk_parallel(merge_task, &spans, job->heads * job->queries, spans.count * spans.stride);
}
