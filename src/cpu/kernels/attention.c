// ATTENTION: checking the key lengths, reading masks, and choosing a kernel by how many queries share each key.
#include "cpu/kernels/attention.h"

unsigned ISA(read_mask)(float *added, const attention *job, int64_t head, int64_t query, key_range keys) {
    const wk_view *mask = job->mask;
    const int64_t count = keys.end - keys.begin;
    const bool is_bool = mask->dtype == WK_BOOL;
    const int64_t step_bytes = mask->strides[3] * element_bytes(mask->dtype);
    char *first = query_row(job, mask, head, query) + keys.begin * step_bytes;
    ISA(copy_run)((run){(char *)added, WK_F32, 1}, (run){first, mask->dtype, mask->strides[3]}, count);

    ints shows = {0};
    ints changes = {0};
    for (int32_t i = 0; i < count; i += LANES) {
        const ints inside = lane_numbers() < (int32_t)(count - i);
        floats value = load(added + i);
        if (is_bool) value = choose(value == 0, splat(-INFINITY), splat(0));
        store(added + i, value);
        shows |= inside & (value != -INFINITY);
        changes |= inside & (value != 0);
    }
    return (any(shows) ? SHOWS_KEYS : 0) | (any(changes) ? CHANGES_SCORES : 0);
}

wk_status ISA(attention)(const wk_call *call) {
    const wk_view *q = call->inputs[WK_ATTENTION_Q];
    const wk_view *k = call->inputs[WK_ATTENTION_K];
    const wk_view *key_lengths = call->inputs[WK_ATTENTION_LENGTHS];
    if (key_lengths) {
        const wk_status status = ISA(check_indices)(call->op, key_lengths, k->sizes[2]);
        if (status != WK_OK) return status;
    }

    const int64_t group = q->sizes[1] / k->sizes[1];
    const attention job = {
        .q = q,
        .k = k,
        .v = call->inputs[WK_ATTENTION_V],
        .out = call->outputs[0],
        .mask = call->inputs[WK_ATTENTION_MASK],
        .key_lengths = (const int64_t *)data_or_null(key_lengths),
        .scale = call->attributes.attention.scale,
        .softcap = call->attributes.attention.softcap,
        .causal = call->attributes.attention.causal,
        .from_first_key = call->attributes.attention.from_first_key,
        .window = call->attributes.attention.window,
        .dim = q->sizes[3],
        .group = group,
        .queries = group * q->sizes[2],
        .heads = k->sizes[0] * k->sizes[1],
    };
    return job.queries <= MOST_DECODE_QUERIES ? ISA(decode_attention)(&job) : ISA(flash_attention)(&job);
}
