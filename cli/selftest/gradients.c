// Checks of the fused gradients. Every operand reaches 1, so a gradient's terms are about that large, and its error is
// a share of its own magnitude plus theirs.
#include "errors.h"
#include "suite.h"

enum { X, WEIGHT, BIAS, INPUTS };

typedef struct gradient_case {
    const char *name;
    wk_tensor *(*op)(wk_tensor *const *inputs);
    wk_dtype dtype;
    int rows;
    int channels; // 0 for no such axis
    int width;
    int vectors; // the weight, and then the bias
    bool gated;  // the second input is shaped like the first
} gradient_case;

static wk_tensor *relu(wk_tensor *const *in) {
    return wk_relu(in[X]);
}

static wk_tensor *leaky_relu(wk_tensor *const *in) {
    return wk_leaky_relu(in[X], 0.25);
}

static wk_tensor *elu(wk_tensor *const *in) {
    return wk_elu(in[X], 0.75);
}

static wk_tensor *sigmoid(wk_tensor *const *in) {
    return wk_sigmoid(in[X]);
}

static wk_tensor *hyperbolic_tangent(wk_tensor *const *in) {
    return wk_tanh(in[X]);
}

static wk_tensor *silu(wk_tensor *const *in) {
    return wk_silu(in[X]);
}

static wk_tensor *gelu(wk_tensor *const *in) {
    return wk_gelu(in[X]);
}

static wk_tensor *gelu_tanh(wk_tensor *const *in) {
    return wk_gelu_tanh(in[X]);
}

static wk_tensor *swiglu(wk_tensor *const *in) {
    return wk_swiglu(in[0], in[1]);
}

static wk_tensor *geglu(wk_tensor *const *in) {
    return wk_geglu(in[0], in[1]);
}

static wk_tensor *softmax(wk_tensor *const *in) {
    return wk_softmax(in[X], -1);
}

static wk_tensor *log_softmax(wk_tensor *const *in) {
    return wk_log_softmax(in[X], -1);
}

static wk_tensor *rms_norm(wk_tensor *const *in) {
    return wk_rms_norm(in[X], in[WEIGHT], 0.01);
}

static wk_tensor *layer_norm(wk_tensor *const *in) {
    return wk_layer_norm(in[X], in[WEIGHT], in[BIAS], 0.01);
}

static wk_tensor *group_norm(wk_tensor *const *in) {
    return wk_group_norm(in[X], 2, in[WEIGHT], in[BIAS], 0.01);
}

static wk_tensor *batch_norm(wk_tensor *const *in) {
    return wk_batch_norm(in[X], NULL, NULL, in[WEIGHT], in[BIAS], true, 0, 0.01);
}

static wk_tensor *max_pool(wk_tensor *const *in) {
    return wk_max_pool2d(in[X], WK_SHAPE(3),
                         WK_OPTIONS(wk_pool_options, .stride = WK_SHAPE(2), .padding = WK_SHAPE(1)));
}

static wk_tensor *avg_pool(wk_tensor *const *in) {
    return wk_avg_pool2d(in[X], WK_SHAPE(2, 3), WK_OPTIONS(wk_pool_options, .stride = WK_SHAPE(2), .ceil_mode = true));
}

static void try_gradient(trial *run, const void *settings) {
    const gradient_case *size = settings;
    const wk_shape shape =
        size->channels ? WK_SHAPE(size->rows, size->channels, size->width) : WK_SHAPE(size->rows, size->width);
    const int count = 1 + size->gated + size->vectors;

    wk_tensor *inputs[INPUTS] = {0};
    for (int i = 0; i < count; i++) {
        const wk_shape own = i == X || size->gated ? shape : WK_SHAPE(shape.sizes[1]);
        inputs[i] = wk_requires_grad_(random_operand(run, size->dtype, own), true);
    }

    wk_tensor *gradients[INPUTS] = {0};
    wk_tensor *y = size->op(inputs);
    wk_tensor *g = random_operand(run, size->dtype, wk_shape_of(y));
    wk_gradients(y, inputs, count, WK_OPTIONS(wk_backward_options, .gradient = g), gradients);

    for (int i = 0; i < count; i++) {
        add_result(run, gradients[i]);
        if (!run->is_reference) continue;

        // A vector's gradient sums many terms, and those of softmax are as small as its results.
        const int64_t terms = wk_numel(inputs[X]) / wk_numel(inputs[i]);
        const double share = sum_error(size->width) + sum_error(terms) + 4 * FUNCTION_ERROR;
        const double reach = size->op == softmax ? 1.0 / size->width : sqrt((double)terms);
        allow_error(run, wk_affine(wk_abs(gradients[i]), share, share * reach));
    }
}

// Those that read their own result are in f32, where its rounding is no larger than the reference's.
static const gradient_case gradient_cases[] = {
    {"relu", relu, WK_F32, .rows = 3, .width = 37},
    {"leaky_relu", leaky_relu, WK_F16, .rows = 3, .width = 37},
    {"elu", elu, WK_F32, .rows = 3, .width = 37},
    {"sigmoid", sigmoid, WK_F32, .rows = 3, .width = 37},
    {"tanh", hyperbolic_tangent, WK_F32, .rows = 3, .width = 37},
    {"silu", silu, WK_F16, .rows = 3, .width = 37},
    {"gelu", gelu, WK_F32, .rows = 3, .width = 37},
    {"gelu_tanh", gelu_tanh, WK_BF16, .rows = 3, .width = 37},
    {"swiglu", swiglu, WK_BF16, .rows = 5, .width = 1032, .gated = true},
    {"geglu", geglu, WK_F32, .rows = 3, .width = 37, .gated = true},
    {"softmax", softmax, WK_F32, .rows = 3, .width = 301},
    {"log_softmax", log_softmax, WK_F32, .rows = 2, .width = 17000},
    {"rms_norm", rms_norm, WK_F32, .rows = 70, .width = 37},
    {"rms_norm with weight", rms_norm, WK_BF16, .rows = 5, .width = 4096, .vectors = 1},
    {"layer_norm with weight and bias", layer_norm, WK_BF16, .rows = 21, .width = 768, .vectors = 2},
    {"layer_norm of long rows", layer_norm, WK_F16, .rows = 3, .width = 4099, .vectors = 2},
    {"group_norm", group_norm, WK_F32, .rows = 3, .channels = 6, .width = 37, .vectors = 2},
    {"batch_norm", batch_norm, WK_BF16, .rows = 5, .channels = 3, .width = 2056, .vectors = 2},
    {"max_pool2d", max_pool, WK_BF16, .rows = 5, .channels = 9, .width = 37},
    {"avg_pool2d", avg_pool, WK_F32, .rows = 5, .channels = 9, .width = 38},
};

void check_gradients(suite *all) {
    for (const gradient_case *size = gradient_cases; size < gradient_cases + COUNT_OF(gradient_cases); size++)
        check(all, try_gradient, size, "gradient of %s, %s %dx%d", size->name, wk_dtype_name(size->dtype),
              size->rows * (size->channels ? size->channels : 1), size->width);
}
