// The layers that are one op with its weights: linear, embedding, convolution, the norms and dropout.
#include <float.h>

#include <wick/functional.h>
#include <wick/ops.h>

#include "core/options.h"
#include "nn/layer.h"

enum { WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, BATCHES, MOST_TENSORS };

static wk_tensor *linear(const wk_layer *layer, wk_tensor *x) {
    return wk_linear(x, layer->tensors[WEIGHT], layer->tensors[BIAS]);
}

wk_layer *wk_linear_layer(wk_module *module, const char *name, int64_t in, int64_t out,
                          const wk_linear_layer_options *given) {
    wk_builder builder = {.function = "wk_linear_layer", .name = name, .module = module};
    wk_linear_layer_options options;
    wk_status status = wk_read_options(builder.function, &options, sizeof options, given);
    if (status == WK_OK) status = wk_check_layer_sizes(&builder, WK_SHAPE(in, out));
    if (!wk_begin_layer(&builder, status, linear, 2)) return NULL;

    wk_add_layer_parameter(&builder, "weight", wk_first_weights(module, WK_SHAPE(out, in), (double)in));
    wk_add_layer_parameter(&builder, "bias",
                           options.no_bias ? NULL : wk_first_weights(module, WK_SHAPE(out), (double)in));
    return wk_end_layer(&builder);
}

static wk_tensor *embed(const wk_layer *layer, wk_tensor *ids) {
    wk_tensor *table = layer->tensors[WEIGHT];
    return layer->embedding.has_padding_index ? wk_padded_embedding(ids, table, layer->embedding.padding_index)
                                              : wk_embedding(ids, table);
}

wk_layer *wk_embedding_layer(wk_module *module, const char *name, int64_t entries, int64_t width,
                             const wk_embedding_layer_options *given) {
    wk_builder builder = {.function = "wk_embedding_layer", .name = name, .module = module};
    wk_embedding_layer_options options;
    wk_status status = wk_read_options(builder.function, &options, sizeof options, given);
    if (status == WK_OK) status = wk_check_layer_sizes(&builder, WK_SHAPE(entries, width));
    if (status == WK_OK && options.has_padding_index &&
        (options.padding_index < -entries || options.padding_index >= entries))
        status = wk_fail(WK_INVALID, "%s: the padding index %" PRId64 " is not among %" PRId64 " entries",
                         builder.function, options.padding_index, entries);
    if (!wk_begin_layer(&builder, status, embed, 1)) return NULL;

    wk_tensor *table = wk_normal(module->generator, module->dtype, WK_SHAPE(entries, width), 0, 1);
    if (options.has_padding_index &&
        wk_check(wk_copy_(wk_select(table, 0, options.padding_index), wk_number(0))) != WK_OK)
        table = wk_error_tensor();

    builder.layer->embedding = options;
    wk_add_layer_parameter(&builder, "weight", table);
    return wk_end_layer(&builder);
}

static wk_tensor *convolve(const wk_layer *layer, wk_tensor *x) {
    wk_tensor *weight = layer->tensors[WEIGHT];
    return (wk_rank(weight) == 3 ? wk_conv1d : wk_conv2d)(x, weight, layer->tensors[BIAS], &layer->convolution);
}

static wk_tensor *convolve_transposed(const wk_layer *layer, wk_tensor *x) {
    wk_tensor *weight = layer->tensors[WEIGHT];
    return (wk_rank(weight) == 3 ? wk_conv_transpose1d : wk_conv_transpose2d)(x, weight, layer->tensors[BIAS],
                                                                              &layer->convolution);
}

static wk_status check_groups(const wk_builder *builder, int64_t channels, int64_t groups) {
    const wk_status status = wk_check_layer_sizes(builder, WK_SHAPE(channels, groups));
    if (status != WK_OK || channels % groups == 0) return status;
    return wk_fail(WK_INVALID, "%s: %" PRId64 " channels do not divide into %" PRId64 " groups", builder->function,
                   channels, groups);
}

wk_layer *wk_conv_layer(wk_module *module, const char *name, int64_t in, int64_t out, wk_shape kernel,
                        const wk_conv_layer_options *given) {
    wk_builder builder = {.function = "wk_conv_layer", .name = name, .module = module};
    wk_conv_layer_options options;
    wk_status status = wk_read_options(builder.function, &options, sizeof options, given);
    const int64_t groups = options.groups ? options.groups : 1;
    if (status == WK_OK && kernel.rank != 1 && kernel.rank != 2)
        status = wk_fail(WK_INVALID, "%s: a kernel has one or two sizes, not %d", builder.function, kernel.rank);
    if (status == WK_OK) status = wk_check_layer_sizes(&builder, kernel);
    if (status == WK_OK) status = check_groups(&builder, in, groups);
    if (status == WK_OK) status = check_groups(&builder, out, groups);
    if (!wk_begin_layer(&builder, status, options.transposed ? convolve_transposed : convolve, 2)) return NULL;

    builder.layer->convolution =
        *WK_OPTIONS(wk_conv_options, .stride = options.stride, .padding = options.padding, .dilation = options.dilation,
                    .output_padding = options.output_padding, .groups = groups);
    const wk_shape shape = {
        2 + kernel.rank,
        {options.transposed ? in : out, (options.transposed ? out : in) / groups, kernel.sizes[0], kernel.sizes[1]},
    };
    const double fan_in = (double)shape.sizes[1] * (double)(kernel.sizes[0] * (kernel.rank == 2 ? kernel.sizes[1] : 1));
    wk_add_layer_parameter(&builder, "weight", wk_first_weights(module, shape, fan_in));
    wk_add_layer_parameter(&builder, "bias", options.no_bias ? NULL : wk_first_weights(module, WK_SHAPE(out), fan_in));
    return wk_end_layer(&builder);
}

static wk_tensor *layer_norm(const wk_layer *layer, wk_tensor *x) {
    return wk_layer_norm(x, layer->tensors[WEIGHT], layer->tensors[BIAS], layer->norm.epsilon);
}

static wk_tensor *rms_norm(const wk_layer *layer, wk_tensor *x) {
    return wk_rms_norm(x, layer->tensors[WEIGHT], layer->norm.epsilon);
}

static wk_tensor *group_norm(const wk_layer *layer, wk_tensor *x) {
    return wk_group_norm(x, layer->norm.groups, layer->tensors[WEIGHT], layer->tensors[BIAS], layer->norm.epsilon);
}

static wk_tensor *batch_norm(const wk_layer *layer, wk_tensor *x) {
    wk_tensor *const *own = layer->tensors;
    const bool training = layer->module->training;
    wk_tensor *y = wk_batch_norm(x, own[RUNNING_MEAN], own[RUNNING_VARIANCE], own[WEIGHT], own[BIAS], training,
                                 layer->norm.momentum, layer->norm.epsilon);
    if (!training || wk_check(y) != WK_OK) return y;
    return wk_check(wk_add_(own[BATCHES], wk_integer(1))) == WK_OK ? y : wk_error_tensor();
}

static wk_layer *norm_layer(wk_builder builder, wk_layer_function *forward, int64_t groups, int64_t width,
                            const wk_norm_layer_options *given) {
    wk_norm_layer_options options;
    wk_status status = wk_read_options(builder.function, &options, sizeof options, given);
    if (status == WK_OK) status = check_groups(&builder, width, groups);
    if (status == WK_OK && !(options.epsilon >= 0 && options.momentum >= 0 && options.momentum <= 1))
        status = wk_fail(WK_INVALID, "%s: cannot have an epsilon of %g and a momentum of %g", builder.function,
                         options.epsilon, options.momentum);
    if (!wk_begin_layer(&builder, status, forward, MOST_TENSORS)) return NULL;

    wk_device *device = builder.module->device;
    const wk_dtype dtype = builder.module->dtype;
    const double usual_epsilon = forward != rms_norm ? 1e-5 : dtype == WK_F64 ? DBL_EPSILON : FLT_EPSILON;
    builder.layer->norm.epsilon = options.epsilon > 0 ? options.epsilon : usual_epsilon;
    builder.layer->norm.momentum = options.momentum > 0 ? options.momentum : 0.1;
    builder.layer->norm.groups = groups;

    const bool has_bias = !options.no_weight && !options.no_bias && forward != rms_norm;
    wk_add_layer_parameter(&builder, "weight", options.no_weight ? NULL : wk_ones(device, dtype, WK_SHAPE(width)));
    wk_add_layer_parameter(&builder, "bias", has_bias ? wk_zeros(device, dtype, WK_SHAPE(width)) : NULL);
    if (forward == batch_norm) {
        wk_add_layer_buffer(&builder, "running_mean", wk_zeros(device, dtype, WK_SHAPE(width)));
        wk_add_layer_buffer(&builder, "running_var", wk_ones(device, dtype, WK_SHAPE(width)));
        wk_add_layer_buffer(&builder, "num_batches_tracked", wk_zeros(device, WK_I64, WK_SHAPE()));
    }
    return wk_end_layer(&builder);
}

wk_layer *wk_layer_norm_layer(wk_module *module, const char *name, int64_t width,
                              const wk_norm_layer_options *options) {
    const wk_builder builder = {.function = "wk_layer_norm_layer", .name = name, .module = module};
    return norm_layer(builder, layer_norm, 1, width, options);
}

wk_layer *wk_rms_norm_layer(wk_module *module, const char *name, int64_t width, const wk_norm_layer_options *options) {
    const wk_builder builder = {.function = "wk_rms_norm_layer", .name = name, .module = module};
    return norm_layer(builder, rms_norm, 1, width, options);
}

wk_layer *wk_group_norm_layer(wk_module *module, const char *name, int64_t groups, int64_t channels,
                              const wk_norm_layer_options *options) {
    const wk_builder builder = {.function = "wk_group_norm_layer", .name = name, .module = module};
    return norm_layer(builder, group_norm, groups, channels, options);
}

wk_layer *wk_batch_norm_layer(wk_module *module, const char *name, int64_t channels,
                              const wk_norm_layer_options *options) {
    const wk_builder builder = {.function = "wk_batch_norm_layer", .name = name, .module = module};
    return norm_layer(builder, batch_norm, 1, channels, options);
}

static wk_tensor *drop(const wk_layer *layer, wk_tensor *x) {
    return wk_module_dropout(layer->module, x, layer->probability);
}

wk_layer *wk_dropout_layer(wk_module *module, double probability) {
    wk_builder builder = {.function = "wk_dropout_layer", .name = "", .module = module};
    if (!wk_begin_layer(&builder, wk_check_probability(builder.function, probability), drop, 0)) return NULL;

    builder.layer->probability = probability;
    return wk_end_layer(&builder);
}
