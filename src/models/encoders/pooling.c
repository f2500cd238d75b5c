// From a text's tokens to its embedding, in f32 whatever the model's dtype.
#include <math.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "models/encoders/network.h"

static wk_tensor *sum_of_tokens(wk_tensor *x, wk_tensor *mask) {
    return wk_sum(wk_where(mask, x, wk_number(0)), WK_AXES(1), false);
}

// `counts` is f32 [batch, 1].
static wk_tensor *pool(wk_pooling mode, wk_tensor *x, wk_tensor *mask, wk_tensor *counts) {
    if (mode == WK_POOL_FIRST) return wk_select(x, 1, 0);
    if (mode == WK_POOL_MAX) return wk_max(wk_where(mask, x, wk_number(-INFINITY)), WK_AXES(1), false);
    if (mode == WK_POOL_MEAN) return wk_div(sum_of_tokens(x, mask), counts);
    if (mode == WK_POOL_ROOT_MEAN) return wk_div(sum_of_tokens(x, mask), wk_sqrt(counts));

    wk_tensor *ranks =
        wk_reshape(wk_arange(wk_device_of(x), WK_F32, 1, (double)wk_size(x, 1) + 1, 1), WK_SHAPE(1, -1, 1));
    if (mode == WK_POOL_LAST) return sum_of_tokens(x, wk_eq(ranks, wk_unsqueeze(counts, 2)));
    return wk_div(sum_of_tokens(wk_mul(x, ranks), mask), sum_of_tokens(ranks, mask));
}

wk_tensor *wk_pool_tokens(const wk_embedder *embedder, wk_tensor *x, wk_tensor *lengths) {
    wk_scope scope = wk_scope_begin();
    wk_tensor *mask = wk_token_mask(lengths, wk_size(x, 1));
    wk_tensor *counts = wk_unsqueeze(wk_cast(lengths, WK_F32), 1);

    wk_tensor *parts[WK_POOLINGS];
    x = wk_cast(x, WK_F32);
    for (int i = 0; i < embedder->pooling_count; i++) parts[i] = pool(embedder->poolings[i], x, mask, counts);
    x = wk_cat(parts, embedder->pooling_count, 1);

    for (const struct wk_embedding_step *step = embedder->steps; step < embedder->steps + embedder->step_count;
         step++) {
        x = step->dense.weight ? wk_project(x, step->dense)
                               : wk_div(x, wk_maximum(wk_norm(x, 2, WK_AXES(1), true), wk_number(1e-12)));
        if (step->activate) x = step->activate(x);
    }
    return wk_scope_keep(scope, x);
}
