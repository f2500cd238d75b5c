// The steps of a forward pass that all language models share.
#include <wick/views.h>

#include "models/architecture.h"

wk_tensor *wk_split_heads(wk_tensor *x, int64_t head_dim) {
    return wk_transpose(wk_reshape(x, WK_SHAPE(wk_size(x, 0), wk_size(x, 1), -1, head_dim)), 1, 2);
}

static wk_tensor *append(const wk_pass *pass, wk_tensor *cache, wk_tensor *values) {
    return wk_cache_write_(wk_kv_part(cache, pass->first_sequence, wk_size(pass->ids, 0), pass->span), values,
                           pass->starts);
}

wk_tensor *wk_attend(const wk_pass *pass, int64_t layer, wk_tensor *q, wk_tensor *k, wk_tensor *v, double scale,
                     int64_t window) {
    wk_tensor *keys = append(pass, pass->caches[layer].keys, k);
    wk_tensor *values = append(pass, pass->caches[layer].values, v);

    const wk_attention_options options = {.size = sizeof options,
                                          .scale = scale,
                                          .causal = true,
                                          .window = window < pass->span ? window : 0,
                                          .key_lengths = pass->key_lengths};
    wk_tensor *heads = wk_attention(q, keys, values, &options);
    return wk_reshape(wk_transpose(heads, 1, 2), WK_SHAPE(wk_size(q, 0), wk_size(q, 2), -1));
}

wk_tensor *wk_output_positions(const wk_pass *pass, wk_tensor *x) {
    return wk_narrow(x, 1, -pass->outputs, pass->outputs);
}
