// The steps of a forward pass that all language models share.
#include <math.h>
#include <stdlib.h>

#include <wick/autograd.h>
#include <wick/layers.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "hub/paths.h"
#include "models/architecture.h"

wk_tensor *wk_pass_inputs(const wk_model *model, const wk_pass *pass, wk_tensor *table) {
    return pass->embeddings ? pass->embeddings : wk_embedding_as(pass->ids, table, model->dtype);
}

wk_tensor *wk_project(wk_tensor *x, wk_weight_and_bias layer) {
    wk_tensor *y = wk_linear(x, layer.transposed ? wk_transpose(layer.weight, 0, 1) : layer.weight, layer.bias);
    return layer.lora_a ? wk_add(y, wk_lora(x, layer.lora_a, layer.lora_b, layer.lora_scale)) : y;
}

wk_tensor *wk_logits(const wk_pass *pass, wk_tensor *x, wk_tensor *head, wk_tensor *bias) {
    if (!pass->padded_logits) return wk_linear(x, head, bias);

    // The gradient of a part of a join is a view, where that of a pad would be a copy.
    wk_device *device = wk_device_of(head);
    wk_tensor *rows = wk_zeros(device, wk_dtype_of(head), WK_SHAPE(pass->padded_logits, wk_size(head, 1)));
    if (!bias) bias = wk_zeros(device, wk_dtype_of(head), WK_SHAPE(wk_size(head, 0)));
    return wk_linear(x, wk_cat((wk_tensor *[]){head, rows}, 2, 0),
                     wk_pad(bias, WK_SHAPE(0), WK_SHAPE(pass->padded_logits), WK_PAD_CONSTANT, -INFINITY));
}

wk_tensor *wk_split_heads(wk_tensor *x, int64_t head_dim) {
    return wk_transpose(wk_reshape(x, WK_SHAPE(wk_size(x, 0), wk_size(x, 1), -1, head_dim)), 1, 2);
}

static wk_tensor *append(const wk_pass *pass, wk_tensor *cache, wk_tensor *values) {
    return wk_cache_write_(wk_kv_part(cache, pass->first_sequence, wk_size(pass->ids, 0), pass->span), values,
                           pass->starts);
}

wk_tensor *wk_attend(const wk_pass *pass, int64_t layer, wk_tensor *q, wk_tensor *k, wk_tensor *v, double scale,
                     int64_t window) {
    wk_tensor *keys = pass->caches ? append(pass, pass->caches[layer].keys, k) : k;
    wk_tensor *values = pass->caches ? append(pass, pass->caches[layer].values, v) : v;

    const wk_attention_options options = {.size = sizeof options,
                                          .scale = scale,
                                          .causal = true,
                                          .window = window < wk_size(keys, 2) ? window : 0,
                                          .key_lengths = pass->key_lengths};
    wk_tensor *heads = wk_attention(q, keys, values, &options);
    return wk_reshape(wk_transpose(heads, 1, 2), WK_SHAPE(wk_size(q, 0), wk_size(q, 2), -1));
}

wk_tensor *wk_output_positions(const wk_pass *pass, wk_tensor *x) {
    return pass->outputs == wk_size(x, 1) ? x : wk_narrow(x, 1, -pass->outputs, pass->outputs);
}

// What a checkpointed layer needs to run again, when its pass is long over.
typedef struct layer_call {
    wk_model *model; // a reference
    wk_model_layer *layer;
    int64_t index;
} layer_call;

enum { X, COSINES, SINES, INPUTS };

static wk_tensor *call_layer(void *context, wk_tensor *const *inputs) {
    const layer_call *call = context;
    const wk_pass pass = {.outputs = wk_size(inputs[X], 1)};
    return call->layer(call->model, &pass, call->index, (wk_rotation){inputs[COSINES], inputs[SINES]}, inputs[X]);
}

static void free_call(void *context) {
    wk_model_close(((layer_call *)context)->model);
    free(context);
}

static wk_tensor *checkpointed(layer_call call, wk_rotation rotation, wk_tensor *x) {
    layer_call *kept = wk_new(sizeof *kept);
    if (!kept) return wk_error_tensor();

    *kept = call;
    atomic_fetch_add(&call.model->references, 1);
    return wk_recompute(call_layer, kept, (wk_tensor *[]){x, rotation.cosines, rotation.sines}, INPUTS,
                        WK_OPTIONS(wk_recompute_options, .release = free_call));
}

wk_tensor *wk_run_layers(const wk_model *model, const wk_pass *pass, wk_model_layer *layer, wk_rotation rotation,
                         wk_tensor *x) {
    wk_retain(x);
    for (int64_t index = 0; index < model->layers; index++) {
        if (pass->before_layer) x = pass->before_layer(pass->context, index, x);

        const wk_span_id span = wk_span_begin("layer %d", (int)index);
        const wk_scope scope = wk_scope_begin();
        wk_tensor *input = x;
        x = wk_retain(pass->recomputes ? checkpointed((layer_call){(wk_model *)model, layer, index}, rotation, input)
                                       : layer(model, pass, index, rotation, input));
        wk_scope_end(scope);
        wk_release(input);
        wk_span_end(span);
    }

    wk_tensor *result = wk_scope_keep(wk_scope_begin(), x);
    wk_release(x);
    return result;
}

wk_tensor *wk_infer(const wk_model *model, const wk_pass *pass) {
    const bool recording = wk_set_grad_enabled(false);
    wk_tensor *logits = model->architecture->forward(model, pass);
    wk_set_grad_enabled(recording);
    return logits;
}
