// LSTM and GRU with weights of their own.
#include <stdio.h>

#include <wick/trace.h>

#include "nn/layer.h"
#include "nn/recurrent.h"

static wk_tensor *recur_from(const wk_layer *layer, wk_tensor *x, wk_recurrent_state *state) {
    wk_recurrent_options options = layer->recurrent.options;
    options.generator = layer->module->training ? layer->module->generator : NULL;
    return wk_recur(layer->recurrent.cell, x, layer->tensors, layer->count, state, &options);
}

static wk_tensor *recur(const wk_layer *layer, wk_tensor *x) {
    return recur_from(layer, x, NULL);
}

wk_tensor *wk_forward_from(const wk_layer *layer, wk_tensor *x, wk_recurrent_state *state) {
    if (layer && layer->forward == recur) {
        const wk_span_id span = wk_span_begin("%s", layer->name);
        wk_tensor *result = recur_from(layer, x, state);
        wk_span_end(span);
        return result;
    }

    if (layer)
        wk_fail(WK_INVALID, "wk_forward_from: the layer is not recurrent");
    else
        wk_fail_null("wk_forward_from", "layer");
    if (state) *state = (wk_recurrent_state){wk_error_tensor(), NULL};
    return wk_error_tensor();
}

wk_layer *wk_recurrent_layer(wk_module *module, const char *name, wk_cell cell, int64_t in, int64_t hidden,
                             const wk_recurrent_options *options) {
    wk_builder builder = {.function = "wk_recurrent_layer", .name = name, .module = module};
    wk_recurrence network;
    wk_status status = wk_read_recurrence(builder.function, &network, cell, options);
    if (status == WK_OK) status = wk_check_layer_sizes(&builder, WK_SHAPE(in, hidden));
    if (!wk_begin_layer(&builder, status, recur, wk_recurrent_count(&network))) return NULL;

    network.in = in;
    network.hidden = hidden;
    builder.layer->recurrent.cell = cell;
    builder.layer->recurrent.options = network.options;

    for (int i = 0; i < wk_recurrent_count(&network); i++) {
        const int sweep = i / network.tensors;
        char own[48];
        snprintf(own, sizeof own, "%s_l%d%s", wk_recurrent_roles[i % network.tensors], sweep / network.directions,
                 sweep % network.directions ? "_reverse" : "");
        wk_add_layer_parameter(&builder, own,
                               wk_first_weights(module, wk_recurrent_shape(&network, i), (double)hidden));
    }
    return wk_end_layer(&builder);
}
