// Low-rank adapters, as functions and as a layer.
#include <math.h>

#include <wick/functional.h>
#include <wick/ops.h>

#include "core/options.h"
#include "nn/layer.h"

enum { WEIGHT, BIAS, DOWN, UP, TENSORS };

// `other` is x or a weight. Either ends in the adapter's input axis.
static wk_status check_adapter(const char *function, wk_tensor *other, wk_tensor *a, wk_tensor *b) {
    const wk_status status = wk_check_operands(function, 3, 3, (wk_tensor *[]){other, a, b});
    if (status != WK_OK) return status;

    if (wk_rank(a) == 2 && wk_rank(b) == 2 && wk_size(a, 0) == wk_size(b, 1) && wk_size(a, 1) == wk_size(other, -1))
        return wk_check_dtype(function, WK_OP_LINEAR, wk_dtype_of(other));
    return wk_fail(WK_INVALID, "%s: an adapter of %s and %s does not fit %s", function, WK_SIZES_TEXT(a),
                   WK_SIZES_TEXT(b), WK_SIZES_TEXT(other));
}

wk_tensor *wk_lora(wk_tensor *x, wk_tensor *a, wk_tensor *b, double scale) {
    if (check_adapter("wk_lora", x, a, b) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *narrow = wk_linear(wk_cast(x, wk_dtype_of(a)), a, NULL);
    if (scale != 1) narrow = wk_affine(narrow, scale, 0);
    return wk_scope_keep(scope, wk_cast(wk_linear(narrow, b, NULL), wk_dtype_of(x)));
}

wk_tensor *wk_lora_merge(wk_tensor *weight, wk_tensor *a, wk_tensor *b, double scale) {
    if (check_adapter("wk_lora_merge", weight, a, b) != WK_OK) return wk_error_tensor();
    if (wk_rank(weight) != 2 || wk_size(weight, 0) != wk_size(b, 0)) {
        wk_fail(WK_INVALID, "wk_lora_merge: %s does not end an adapter for %s", WK_SIZES_TEXT(b),
                WK_SIZES_TEXT(weight));
        return wk_error_tensor();
    }

    // In f32 at least, so that the sum is rounded once.
    const wk_scope scope = wk_scope_begin();
    const wk_dtype wide = wk_promote(wk_dtype_of(a), WK_F32);
    wk_tensor *change = wk_matmul(wk_affine(wk_cast(b, wide), scale, 0), wk_cast(a, wide));
    return wk_scope_keep(scope, wk_cast(wk_add(weight, change), wk_dtype_of(weight)));
}

static wk_tensor *adapt(const wk_layer *layer, wk_tensor *x) {
    wk_tensor *const *own = layer->tensors;
    wk_tensor *change =
        wk_lora(wk_module_dropout(layer->module, x, layer->lora.dropout), own[DOWN], own[UP], layer->lora.scale);
    return wk_add(wk_linear(x, own[WEIGHT], own[BIAS]), change);
}

static wk_status check_layer(const wk_builder *builder, wk_tensor *weight, wk_tensor *bias, int64_t rank,
                             const wk_lora_layer_options *options) {
    wk_tensor *const given[] = {weight, bias};
    wk_status status = wk_dtype_is_quantized(wk_dtype_of(weight))
                           ? wk_check_any_operands(builder->function, 1, 2, given)
                           : wk_check_alike(builder->function, WK_OP_LINEAR, 1, 2, given);
    if (status != WK_OK) return status;
    if (wk_rank(weight) != 2)
        return wk_fail(WK_INVALID, "%s: a weight is [out, in], not %s", builder->function, WK_SIZES_TEXT(weight));
    if (!isfinite(options->alpha))
        return wk_fail(WK_INVALID, "%s: alpha cannot be %g", builder->function, options->alpha);

    status = wk_check_layer_sizes(builder, WK_SHAPE(wk_size(weight, 0), wk_size(weight, 1), rank));
    return status == WK_OK ? wk_check_probability(builder->function, options->dropout) : status;
}

wk_layer *wk_lora_layer(wk_module *module, const char *name, wk_tensor *weight, wk_tensor *bias, int64_t rank,
                        const wk_lora_layer_options *given) {
    wk_builder builder = {.function = "wk_lora_layer", .name = name, .module = module};
    wk_lora_layer_options options;
    wk_status status = wk_read_options(builder.function, &options, sizeof options, given);
    if (status == WK_OK) status = check_layer(&builder, weight, bias, rank, &options);
    if (!wk_begin_layer(&builder, status, adapt, TENSORS)) return NULL;

    const int64_t out = wk_size(weight, 0);
    const int64_t in = wk_size(weight, 1);
    builder.layer->lora.scale = options.alpha != 0 ? options.alpha / (double)rank : 1;
    builder.layer->lora.dropout = options.dropout;

    wk_hold_in_layer(&builder, weight);
    wk_hold_in_layer(&builder, bias);
    wk_add_layer_parameter(&builder, "lora_A.weight", wk_first_weights(module, WK_SHAPE(rank, in), (double)in));
    wk_add_layer_parameter(&builder, "lora_B.weight", wk_zeros(module->device, module->dtype, WK_SHAPE(out, rank)));
    return wk_end_layer(&builder);
}

wk_tensor *wk_lora_merged_weight(const wk_layer *layer) {
    if (layer && layer->forward == adapt)
        return wk_lora_merge(layer->tensors[WEIGHT], layer->tensors[DOWN], layer->tensors[UP], layer->lora.scale);

    if (layer)
        wk_fail(WK_INVALID, "wk_lora_merged_weight: the layer is not from wk_lora_layer");
    else
        wk_fail_null("wk_lora_merged_weight", "layer");
    return wk_error_tensor();
}
