// A text encoder's forward pass.
#include "models/encoders/network.h"

#include <wick/ops.h>
#include <wick/views.h>

typedef struct encoder_pass {
    const wk_encoder *network;
    wk_tensor *key_lengths; // NULL without padding
    wk_bucket_range range;
} encoder_pass;

static wk_tensor *add_and_normalize(const wk_encoder *network, wk_tensor *x, wk_tensor *change,
                                    wk_weight_and_bias norm) {
    return wk_add_layer_norm(change, x, norm.weight, norm.bias, network->epsilon);
}

static wk_tensor *embed(const wk_model *model, wk_tensor *input) {
    const wk_encoder *network = model->network;
    wk_scope scope = wk_scope_begin();

    wk_tensor *x = wk_embedding_as(wk_select(input, 0, WK_PLANE_IDS), network->word_embeddings, model->dtype);
    if (network->type_embeddings)
        x = wk_add(x, wk_embedding(wk_select(input, 0, WK_PLANE_TYPES), network->type_embeddings));
    if (network->position_embeddings)
        x = wk_add(x, wk_embedding(wk_select(input, 0, WK_PLANE_POSITIONS), network->position_embeddings));
    if (network->embedding_projection.weight) x = wk_project(x, network->embedding_projection);
    const wk_weight_and_bias norm = network->embedding_norm;
    return wk_scope_keep(scope, wk_layer_norm(x, norm.weight, norm.bias, network->epsilon));
}

static wk_tensor *within_reach(const encoder_pass *pass, wk_tensor *table) {
    return table ? wk_narrow(table, 1, pass->range.first, pass->range.count) : NULL;
}

static wk_tensor *first_token(wk_tensor *x) {
    return wk_narrow(x, 1, 0, 1);
}

static wk_tensor *attention(const encoder_pass *pass, const wk_encoder_layer *layer, wk_tensor *x, bool first_alone) {
    const wk_encoder *network = pass->network;
    wk_scope scope = wk_scope_begin();

    wk_tensor *heads[WK_PROJECTIONS];
    wk_project_heads(x, &layer->projections, network->head_dim, heads);
    const wk_attention_options options = {.size = sizeof options,
                                          .scale = network->scale,
                                          .key_lengths = pass->key_lengths,
                                          .relative_keys = within_reach(pass, layer->relative_tables[WK_KEY]),
                                          .relative_queries = within_reach(pass, layer->relative_tables[WK_QUERY]),
                                          .relative_buckets = pass->range.buckets};
    wk_tensor *attended = wk_merge_heads(wk_attention(heads[WK_QUERY], heads[WK_KEY], heads[WK_VALUE], &options));

    if (first_alone) {
        x = first_token(x);
        attended = first_token(attended);
    }
    return wk_scope_keep(scope,
                         add_and_normalize(network, x, wk_project(attended, layer->output), layer->attention_norm));
}

static wk_tensor *feed_forward(const wk_encoder *network, const wk_encoder_layer *layer, wk_tensor *x) {
    wk_scope scope = wk_scope_begin();
    wk_tensor *hidden = network->activate(wk_project(x, layer->up));
    return wk_scope_keep(scope,
                         add_and_normalize(network, x, wk_project(hidden, layer->down), layer->feed_forward_norm));
}

wk_tensor *wk_token_mask(wk_tensor *lengths, int64_t length) {
    wk_tensor *positions = wk_arange(wk_device_of(lengths), WK_I32, 0, (double)length, 1);
    return wk_lt(wk_reshape(positions, WK_SHAPE(1, length, 1)), wk_reshape(lengths, WK_SHAPE(-1, 1, 1)));
}

// Adds a convolution of the embeddings to the first layer's output. Padding must look like the edge of a text.
static wk_tensor *convolve(const encoder_pass *pass, wk_tensor *embedded, wk_tensor *x) {
    const wk_encoder_convolution *convolution = &pass->network->convolution;
    wk_scope scope = wk_scope_begin();

    if (pass->key_lengths) embedded = wk_where(wk_token_mask(pass->key_lengths, wk_size(x, 1)), embedded, wk_number(0));
    const wk_conv_options options = {.size = sizeof options,
                                     .padding = WK_SHAPE(wk_size(convolution->filter.weight, 2) / 2),
                                     .groups = convolution->groups};
    wk_tensor *mixed =
        wk_conv1d(wk_transpose(embedded, 1, 2), convolution->filter.weight, convolution->filter.bias, &options);
    mixed = convolution->activate(wk_transpose(mixed, 1, 2));
    return wk_scope_keep(scope, add_and_normalize(pass->network, x, mixed, convolution->norm));
}

// With `first_alone`, gives just the first token: after the last layer's attention, the others have no effect on it.
static wk_tensor *run_layers(const wk_model *model, const encoder_pass *pass, wk_tensor *x, bool first_alone) {
    const wk_encoder *network = model->network;
    for (int64_t index = 0; index < model->layers; index++) {
        const wk_encoder_layer *layer = &network->layers[index];
        const bool convolves = index == 0 && network->convolution.filter.weight;
        wk_tensor *input = x;

        const wk_span_id whole = wk_span_begin("layer %d", (int)index);
        const wk_span_id first_half = wk_span_begin("attention");
        x = attention(pass, layer, x, first_alone && index == model->layers - 1 && !convolves);
        wk_span_end(first_half);

        wk_span_begin("feed-forward");
        x = feed_forward(network, layer, x);
        if (convolves) x = convolve(pass, input, x);
        wk_span_end(whole);
    }
    return x;
}

static wk_tensor *head(const wk_model *model, wk_tensor *x, wk_tensor *lengths) {
    const wk_encoder *network = model->network;
    const wk_classifier *classifier = &network->classifier;
    if (model->task == WK_TASK_EMBED) return wk_pool_tokens(&network->embedder, x, lengths);

    if (model->task == WK_TASK_CLASSIFY) x = classifier->activate(wk_project(wk_select(x, 1, 0), classifier->pooler));
    return wk_cast(wk_project(x, classifier->output), WK_F32);
}

wk_tensor *wk_encoder_pass(const wk_model *model, int variant, wk_tensor *input) {
    const bool wants_states = variant & WK_PASS_HIDDEN_STATES;
    wk_scope scope = wk_scope_begin();

    wk_tensor *lengths =
        wk_narrow(wk_reshape(wk_select(input, 0, WK_PLANE_LENGTHS), WK_SHAPE(-1)), 0, 0, wk_size(input, 1));
    const encoder_pass pass = {.network = model->network,
                               .key_lengths = variant & WK_PASS_PADDED ? lengths : NULL,
                               .range = wk_relative_buckets(model, wk_size(input, 2))};

    wk_tensor *x = run_layers(model, &pass, embed(model, input), model->task == WK_TASK_CLASSIFY && !wants_states);
    return wk_scope_keep(scope, wants_states ? x : head(model, x, lengths));
}
