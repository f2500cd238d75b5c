// What DeBERTa-v2 and v3 add to BERT: attention to relative positions, and a convolution beside the first layer.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <wick/views.h>

#include "hub/paths.h"
#include "models/encoders/network.h"

// Whether a setting lists `word`, be it as ["p2c", "c2p"] or as "p2c|c2p".
static bool lists(wk_config config, const char *key, const char *word) {
    for (size_t i = 0; i < wk_config_count(config, key); i++) {
        for (const char *item = wk_config_text_at(config, key, i); *item;) {
            const size_t length = strcspn(item, "| ");
            if (length == strlen(word) && strncasecmp(item, word, length) == 0) return true;
            item += length + strspn(item + length, "| ");
        }
    }
    return false;
}

static void define_relative_positions(wk_model *model, wk_config config) {
    wk_encoder *network = model->network;
    wk_relative_positions *relative = &network->relative;
    const int64_t width = network->width;

    // The terms count in the scale even where relative_attention leaves them out.
    relative->has_term[WK_QUERY] = lists(config, "pos_att_type", "p2c");
    relative->has_term[WK_KEY] = lists(config, "pos_att_type", "c2p");
    const int terms = relative->has_term[WK_QUERY] + relative->has_term[WK_KEY];
    network->scale /= sqrt(1 + terms);
    if (!wk_config_flag(config, "relative_attention", false) || !terms) return;

    const int64_t most =
        wk_config_integer(config, "max_relative_positions", -1, -WK_MAX_CONFIG_SIZE, WK_MAX_CONFIG_SIZE);
    const int64_t buckets = wk_config_integer(config, "position_buckets", -1, -WK_MAX_CONFIG_SIZE, WK_MAX_CONFIG_SIZE);
    const int64_t farthest = most > 0 ? most : model->context;
    relative->span = buckets > 0 ? buckets : farthest;
    relative->farthest = buckets > 0 ? farthest : 0;

    const wk_path path = wk_path_at(&model->parameters, "deberta.encoder.");
    wk_declare_tensor(path, "rel_embeddings", "weight", &relative->embeddings, WK_SHAPE(2 * relative->span, width));
    if (lists(config, "norm_rel_ebd", "layer_norm")) wk_declare_norm(path, "LayerNorm", &relative->norm, width, true);
    if (wk_config_flag(config, "share_att_key", false)) return;

    static const char *const names[] = {[WK_QUERY] = "pos_query_proj", [WK_KEY] = "pos_key_proj"};
    for (int64_t index = 0; index < model->layers; index++) {
        const wk_path self = wk_path_at(&model->parameters, "deberta.encoder.layer.%" PRId64 ".attention.self.", index);
        for (int term = WK_QUERY; term <= WK_KEY; term++)
            if (relative->has_term[term])
                wk_declare_linear(self, names[term], &network->layers[index].relative_projections[term], width, width,
                                  true);
    }
}

static void define_convolution(wk_model *model, wk_config config) {
    wk_encoder *network = model->network;
    wk_encoder_convolution *convolution = &network->convolution;
    const int64_t width = network->width;
    const int64_t size = wk_config_integer(config, "conv_kernel_size", 0, -WK_MAX_CONFIG_SIZE, WK_MAX_CONFIG_SIZE);
    if (size <= 0) return;

    convolution->groups = wk_config_size(config, "conv_groups", 1);
    convolution->activate = wk_read_activation(config, "conv_act", "tanh");
    if (size % 2 == 0) wk_config_fail(config, WK_CORRUPT, "\"conv_kernel_size\" must be odd, not %" PRId64, size);
    if (width % convolution->groups)
        wk_config_fail(config, WK_CORRUPT,
                       "\"conv_groups\" (%" PRId64 ") does not divide \"hidden_size\" (%" PRId64 ")",
                       convolution->groups, width);

    const wk_path path = wk_path_at(&model->parameters, "deberta.encoder.conv.");
    wk_declare_tensor(path, "conv", "weight", &convolution->filter.weight,
                      WK_SHAPE(width, width / convolution->groups, size));
    wk_declare_tensor(path, "conv", "bias", &convolution->filter.bias, WK_SHAPE(width));
    wk_declare_norm(path, "LayerNorm", &convolution->norm, width, true);
}

void wk_define_deberta(wk_model *model, wk_config config) {
    define_relative_positions(model, config);
    define_convolution(model, config);
}

static wk_status project(wk_model *model, wk_encoder_layer *layer, int term, wk_tensor *embeddings) {
    const wk_encoder *network = model->network;
    const wk_weight_and_bias own = layer->relative_projections[term];
    const wk_scope scope = wk_scope_begin();

    wk_tensor *projected = wk_project(wk_unsqueeze(embeddings, 0), own.weight ? own : layer->projections.parts[term]);
    layer->relative_tables[term] =
        wk_hold(model, wk_contiguous(wk_squeeze(wk_split_heads(projected, network->head_dim), 0)));
    const wk_status status = wk_check(layer->relative_tables[term]);
    wk_scope_end(scope);
    return status;
}

wk_status wk_project_relative_embeddings(wk_model *model) {
    wk_encoder *network = model->network;
    const wk_relative_positions *relative = &network->relative;
    wk_tensor *embeddings = relative->embeddings;
    if (!embeddings) return WK_OK;
    if (relative->norm.weight)
        embeddings = wk_layer_norm(embeddings, relative->norm.weight, relative->norm.bias, network->epsilon);

    wk_status status = WK_OK;
    for (int64_t index = 0; index < model->layers; index++)
        for (int term = WK_QUERY; term <= WK_KEY && status == WK_OK; term++)
            if (relative->has_term[term]) status = project(model, &network->layers[index], term, embeddings);
    return status;
}

// The row of the relative embeddings for a query that stands `distance` after its key. The rule is odd in the distance,
// so one row serves both terms. It is worked in f32, as in transformers, which decides the distances at a bucket's
// edge.
static int32_t bucket_of(const wk_relative_positions *relative, int64_t distance) {
    const int64_t middle = relative->span / 2;
    float bucket = (float)distance;
    if (relative->farthest && llabs(distance) > middle) {
        const float whole = logf((float)((double)(relative->farthest - 1) / (double)middle));
        const float share = logf(fabsf(bucket) / (float)middle) / whole;
        bucket = (ceilf(share * (float)(middle - 1)) + (float)middle) * (distance < 0 ? -1.0F : 1.0F);
    }
    return (int32_t)fmin(fmax((double)bucket + (double)relative->span, 0), (double)(2 * relative->span - 1));
}

wk_bucket_range wk_relative_buckets(const wk_model *model, int64_t length) {
    const wk_relative_positions *relative = &((const wk_encoder *)model->network)->relative;
    if (!relative->embeddings) return (wk_bucket_range){0};

    const int64_t count = 2 * length - 1;
    int32_t *buckets = wk_new((size_t)count * sizeof *buckets);
    if (!buckets) return (wk_bucket_range){.count = 1, .buckets = wk_error_tensor()};

    int32_t least = INT32_MAX;
    int32_t most = 0;
    for (int64_t i = 0; i < count; i++) {
        buckets[i] = bucket_of(relative, i - (length - 1));
        if (buckets[i] < least) least = buckets[i];
        if (buckets[i] > most) most = buckets[i];
    }
    bool in_order = true;
    for (int64_t i = 0; i < count; i++) {
        buckets[i] -= least;
        in_order = in_order && buckets[i] == i;
    }

    const wk_bucket_range range = {least, most - least + 1,
                                   in_order ? NULL : wk_from_data(model->device, WK_I32, WK_SHAPE(count), buckets)};
    free(buckets);
    return range;
}
