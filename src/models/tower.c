// SigLIP's stack of layers.
#include "models/tower.h"

#include <inttypes.h>

#include <wick/ops.h>
#include <wick/views.h>

wk_tensor *wk_tower_norm(const wk_tower *tower, wk_tensor *x, wk_weight_and_bias norm) {
    return wk_layer_norm(x, norm.weight, norm.bias, tower->epsilon);
}

wk_tensor *wk_run_mlp(const wk_mlp *mlp, wk_activation activate, wk_tensor *x) {
    return wk_project(activate(wk_project(x, mlp->up)), mlp->down);
}

static wk_tensor *last_positions(wk_tensor *x, int64_t count) {
    return count == wk_size(x, 1) ? x : wk_narrow(x, 1, -count, count);
}

static wk_tensor *block(const wk_tower *tower, const wk_tower_layer *layer, wk_tensor *x, int64_t outputs) {
    const wk_scope scope = wk_scope_begin();
    wk_span_id span = wk_span_begin("attention");

    wk_tensor *heads[WK_PROJECTIONS];
    wk_project_heads(wk_tower_norm(tower, x, layer->attention_norm), &layer->projections, tower->width / tower->heads,
                     heads);
    wk_tensor *queries = wk_narrow(heads[WK_QUERY], 2, -outputs, outputs);
    wk_tensor *attended = wk_merge_heads(wk_attention(queries, heads[WK_KEY], heads[WK_VALUE], NULL));
    x = wk_add(last_positions(x, outputs), wk_project(attended, layer->output));
    wk_span_end(span);

    span = wk_span_begin("feed-forward");
    wk_tensor *normed = wk_tower_norm(tower, x, layer->feed_forward_norm);
    x = wk_add(x, wk_run_mlp(&layer->feed_forward, tower->activate, normed));
    wk_span_end(span);
    return wk_scope_keep(scope, x);
}

wk_tensor *wk_run_tower(const wk_tower *tower, wk_tensor *x, int64_t outputs) {
    for (int64_t index = 0; index < tower->depth; index++) {
        const wk_span_id span = wk_span_begin("layer %d", (int)index);
        x = block(tower, &tower->layers[index], x, index == tower->depth - 1 ? outputs : wk_size(x, 1));
        wk_span_end(span);
    }
    return wk_tower_norm(tower, x, tower->norm);
}

// Passes

int64_t wk_tower_batch(const wk_model *model, int64_t count, int64_t length) {
    // More positions would not run faster, and would hold more activations.
    enum { CPU_POSITIONS = 1024, GPU_POSITIONS = 16384 };

    const int64_t fitting = (wk_is_on_host(model) ? CPU_POSITIONS : GPU_POSITIONS) / length;
    const int64_t most = fitting ? fitting : 1;
    const int64_t passes = (count + most - 1) / most;
    return (count + passes - 1) / passes;
}

wk_tensor *wk_place_rows(wk_tensor *all, int64_t count, int64_t first, wk_tensor *part) {
    wk_shape shape = wk_shape_of(part);
    if (wk_check(part) != WK_OK || shape.sizes[0] == count) return part;

    shape.sizes[0] = count;
    if (!all) all = wk_empty(wk_device_of(part), wk_dtype_of(part), shape);
    wk_tensor *placed = wk_copy_(wk_narrow(all, 0, first, wk_size(part, 0)), part);
    return wk_check(placed) == WK_OK ? all : placed;
}

// Reading the config

void wk_read_tower(wk_tower *tower, wk_config config) {
    tower->width = wk_config_size(config, "hidden_size", tower->width);
    tower->inner_width = wk_config_size(config, "intermediate_size", tower->inner_width);
    tower->heads = wk_config_size(config, "num_attention_heads", tower->heads);
    tower->depth = wk_config_integer(config, "num_hidden_layers", tower->depth, 1, WK_MAX_LAYERS);
    tower->epsilon = wk_config_number(config, "layer_norm_eps", tower->epsilon);
    tower->activate = wk_read_activation(config, "hidden_act", tower->activation);

    if (tower->width % tower->heads)
        wk_config_fail(config, WK_CORRUPT,
                       "\"num_attention_heads\" (%" PRId64 ") does not divide \"hidden_size\" (%" PRId64 ")",
                       tower->heads, tower->width);
    if (tower->width / tower->heads > WK_MAX_HEAD_DIM)
        wk_config_fail(config, WK_UNSUPPORTED, "a head has %" PRId64 " channels, and Wick allows %d",
                       tower->width / tower->heads, WK_MAX_HEAD_DIM);
}

void wk_declare_mlp(wk_path path, const char *module, wk_mlp *mlp, int64_t in, int64_t inner, int64_t out) {
    const wk_path inside = wk_path_at(path.parameters, "%s%s.", path.prefix, module);
    wk_declare_linear(inside, "fc1", &mlp->up, in, inner, true);
    wk_declare_linear(inside, "fc2", &mlp->down, inner, out, true);
}

static void declare_attention(wk_path path, wk_tower_layout layout, wk_tower_layer *layer, int64_t width) {
    static const char *const parts[] = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};

    if (layout == WK_TOWER_TIMM) {
        wk_declare_linear(path, "attn.qkv", &layer->projections.joined, width, WK_PROJECTIONS * width, true);
        wk_declare_linear(path, "attn.proj", &layer->output, width, width, true);
        return;
    }

    for (int part = 0; part < WK_PROJECTIONS; part++)
        wk_declare_linear(path, parts[part], &layer->projections.parts[part], width, width, true);
    wk_declare_linear(path, "self_attn.out_proj", &layer->output, width, width, true);
}

void wk_declare_tower(wk_tower *tower, wk_path path, wk_tower_layout layout, const char *norm) {
    const bool timm = layout == WK_TOWER_TIMM;
    for (int64_t index = 0; index < tower->depth; index++) {
        wk_tower_layer *layer = &tower->layers[index];
        const wk_path inside =
            wk_path_at(path.parameters, "%s%s.%" PRId64 ".", path.prefix, timm ? "blocks" : "encoder.layers", index);

        wk_declare_norm(inside, timm ? "norm1" : "layer_norm1", &layer->attention_norm, tower->width, true);
        declare_attention(inside, layout, layer, tower->width);
        wk_declare_norm(inside, timm ? "norm2" : "layer_norm2", &layer->feed_forward_norm, tower->width, true);
        wk_declare_mlp(inside, "mlp", &layer->feed_forward, tower->width, tower->inner_width, tower->width);
    }
    wk_declare_norm(path, norm, &tower->norm, tower->width, true);
}

wk_status wk_prepare_tower(wk_model *model, wk_tower *tower) {
    wk_status status = WK_OK;
    for (int64_t index = 0; index < tower->depth && status == WK_OK; index++)
        status = wk_join_projections(model, &tower->layers[index].projections);
    return status;
}
