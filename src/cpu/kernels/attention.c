// ATTENTION: checking the key lengths, and choosing a kernel by how many queries share each key.
#include "cpu/kernels/attention.h"

enum { Q, K, V, KEY_LENGTHS };

wk_status ISA(attention)(const wk_call *call) {
    const wk_view *q = call->inputs[Q];
    const wk_view *k = call->inputs[K];
    if (call->inputs[KEY_LENGTHS]) {
        const wk_status status = ISA(check_indices)(call->op, call->inputs[KEY_LENGTHS], k->sizes[2]);
        if (status != WK_OK) return status;
    }

    const int64_t group = q->sizes[1] / k->sizes[1];
    const attention job = {
        .q = q,
        .k = k,
        .v = call->inputs[V],
        .out = call->outputs[0],
        .key_lengths = (const int64_t *)data_or_null(call->inputs[KEY_LENGTHS]),
        .scale = call->attributes.attention.scale,
        .causal = call->attributes.attention.causal,
        .window = call->attributes.attention.window,
        .dim = q->sizes[3],
        .group = group,
        .queries = group * q->sizes[2],
        .heads = k->sizes[0] * k->sizes[1],
    };
    return job.queries <= MOST_DECODE_QUERIES ? ISA(decode_attention)(&job) : ISA(flash_attention)(&job);
}
