// ATTENTION: checking the key lengths, and choosing a kernel by how many queries share each key.
#include "cpu/kernels/attention.h"

wk_status ISA(describe_attention)(const wk_call *call, const wk_view *out, attention *job) {
    const wk_view *q = call->inputs[WK_ATTENTION_Q];
    const wk_view *k = call->inputs[WK_ATTENTION_K];
    const wk_view *key_lengths = call->inputs[WK_ATTENTION_LENGTHS];
    if (key_lengths) {
        const wk_status status = ISA(check_indices)(WK_OP_ATTENTION, key_lengths, k->sizes[2]);
        if (status != WK_OK) return status;
    }

    const int64_t group = q->sizes[1] / k->sizes[1];
    *job = (attention){
        .q = q,
        .k = k,
        .v = call->inputs[WK_ATTENTION_V],
        .out = out,
        .mask = call->inputs[WK_ATTENTION_MASK],
        .relative_keys = call->inputs[WK_ATTENTION_RELATIVE_KEYS],
        .relative_queries = call->inputs[WK_ATTENTION_RELATIVE_QUERIES],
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
    return WK_OK;
}

wk_status ISA(attention)(const wk_call *call) {
    attention job;
    const wk_status status = ISA(describe_attention)(call, call->outputs[0], &job);
    if (status != WK_OK) return status;

    const bool decodes = job.queries <= MOST_DECODE_QUERIES && relative_room(&job) == 0;
    return decodes ? ISA(decode_attention)(&job) : ISA(flash_attention)(&job);
}
