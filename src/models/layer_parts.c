// Pieces of a transformer's layer that several architectures share.
#include "models/layer_parts.h"

#include <string.h>

#include <wick/ops.h>
#include <wick/views.h>

wk_activation wk_read_activation(wk_config config, const char *key, const char *fallback) {
    static const struct {
        const char *name;
        wk_activation function;
    } activations[] = {
        {"gelu_new", wk_gelu_tanh}, {"gelu_fast", wk_gelu_tanh}, {"gelu_pytorch_tanh", wk_gelu_tanh},
        {"gelu", wk_gelu},          {"gelu_python", wk_gelu},    {"relu", wk_relu},
        {"silu", wk_silu},          {"swish", wk_silu},          {"tanh", wk_tanh},
    };

    const char *name = wk_config_text(config, key, fallback);
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++)
        if (strcmp(name, activations[i].name) == 0) return activations[i].function;

    wk_config_refuse(config, key);
    return NULL;
}

// Joins the tensors in `slots` along their first axis, and leaves views of the result in their place.
static wk_tensor *join(wk_model *model, wk_tensor **slots[WK_PROJECTIONS]) {
    wk_tensor *joined = wk_hold(model, wk_cat((wk_tensor *[]){*slots[0], *slots[1], *slots[2]}, WK_PROJECTIONS, 0));
    const int64_t rows = wk_size(*slots[0], 0);
    for (int part = 0; part < WK_PROJECTIONS; part++) {
        wk_release(*slots[part]);
        *slots[part] = wk_retain(wk_narrow(joined, 0, part * rows, rows));
    }
    return joined;
}

wk_status wk_join_projections(wk_model *model, wk_projections *projections) {
    wk_weight_and_bias *parts = projections->parts;
    if (wk_is_on_host(model)) return WK_OK;
    for (int part = 0; part < WK_PROJECTIONS; part++)
        if (wk_dtype_of(parts[part].weight) != model->dtype || !parts[part].bias) return WK_OK;

    const wk_scope scope = wk_scope_begin();
    wk_weight_and_bias *joined = &projections->joined;
    joined->weight = join(model, (wk_tensor * *[]){&parts[0].weight, &parts[1].weight, &parts[2].weight});
    joined->bias = join(model, (wk_tensor * *[]){&parts[0].bias, &parts[1].bias, &parts[2].bias});
    const wk_status status = wk_check(joined->weight) == WK_OK ? wk_check(joined->bias) : wk_last_status();
    wk_scope_end(scope);
    return status;
}

void wk_project_heads(wk_tensor *x, const wk_projections *projections, int64_t head_dim,
                      wk_tensor *heads[WK_PROJECTIONS]) {
    wk_tensor *all = projections->joined.weight ? wk_split_heads(wk_project(x, projections->joined), head_dim) : NULL;
    const int64_t count = all ? wk_size(all, 1) / WK_PROJECTIONS : 0;
    for (int part = 0; part < WK_PROJECTIONS; part++)
        heads[part] = all ? wk_narrow(all, 1, part * count, count)
                          : wk_split_heads(wk_project(x, projections->parts[part]), head_dim);
}

wk_tensor *wk_merge_heads(wk_tensor *x) {
    return wk_reshape(wk_transpose(x, 1, 2), WK_SHAPE(wk_size(x, 0), wk_size(x, 2), -1));
}
