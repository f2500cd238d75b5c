// Checks of convolution, pooling, resizing, and the products that f32 cannot hold.
#include "errors.h"
#include "suite.h"

typedef struct convolution_case {
    const char *name;
    wk_dtype dtype;
    int channels;
    int outputs;
    int kernel;
    int stride;
    int groups;
    bool transposed;
} convolution_case;

static wk_tensor *convolve(const convolution_case *size, wk_tensor *x, wk_tensor *weight, wk_tensor *bias) {
    const wk_conv_options *options = WK_OPTIONS(wk_conv_options, .stride = WK_SHAPE(size->stride),
                                                .padding = WK_SHAPE(size->kernel / 2), .groups = size->groups);
    return (size->transposed ? wk_conv_transpose2d : wk_conv2d)(x, weight, bias, options);
}

static void try_convolution(trial *run, const void *settings) {
    const convolution_case *size = settings;
    const int first = size->transposed ? size->channels : size->outputs;
    const int second = (size->transposed ? size->outputs : size->channels) / size->groups;
    run->may_be_refused = size->dtype == WK_F64;

    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(2, size->channels, 8, 11));
    wk_tensor *weight = random_operand(run, size->dtype, WK_SHAPE(first, second, size->kernel, size->kernel));
    wk_tensor *bias = random_operand(run, size->dtype, WK_SHAPE(size->outputs));
    add_result(run, convolve(size, x, weight, bias));
    if (!run->is_reference) return;

    const double error = sum_error((int64_t)size->channels * size->kernel * size->kernel);
    allow_error(run, share_of(convolve(size, wk_abs(x), wk_abs(weight), wk_abs(bias)),
                              size->dtype == WK_F64 ? error * 0x1p-29 : error));
}

static wk_tensor *weight_gradient(const convolution_case *size, wk_tensor *x, wk_tensor *weight, wk_tensor *g) {
    wk_tensor *gradient = NULL;
    weight = wk_requires_grad_(wk_detach(weight), true);
    wk_gradients(convolve(size, x, weight, NULL), &weight, 1, WK_OPTIONS(wk_backward_options, .gradient = g),
                 &gradient);
    return gradient;
}

static void try_weight_gradient(trial *run, const void *settings) {
    const convolution_case *size = settings;
    const wk_shape shape = WK_SHAPE(size->outputs, size->channels / size->groups, size->kernel, size->kernel);
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(2, size->channels, 8, 11));
    wk_tensor *weight = random_operand(run, size->dtype, shape);
    wk_tensor *g = random_operand(run, size->dtype, WK_SHAPE(2, size->outputs, 8, 11));
    add_result(run, weight_gradient(size, x, weight, g));
    if (!run->is_reference) return;

    const double error = sum_error(wk_numel(g) / size->outputs);
    allow_error(run, share_of(weight_gradient(size, wk_abs(x), weight, wk_abs(g)), error));
}

// Their results are as large as their inputs.
static const convolution_case weight_gradient_cases[] = {
    {"conv2d's weight gradient, depthwise", WK_BF16, 5, 10, 3, 1, 5, false},
    {"conv2d's weight gradient", WK_F32, 3, 9, 3, 1, 1, false},
};

static const convolution_case convolution_cases[] = {
    {"conv2d", WK_BF16, 6, 34, 3, 2, 2, false},
    {"conv2d, pointwise", WK_F16, 16, 24, 1, 1, 1, false},
    {"conv2d, depthwise", WK_F32, 5, 10, 3, 1, 5, false},
    {"conv_transpose2d", WK_BF16, 5, 9, 3, 2, 1, true},
    {"conv2d", WK_F64, 3, 9, 3, 1, 1, false},
};

// Values reach 1, so this bounds a weighted sum of `taps` of them whose weights are within a few roundings.
static void allow_blend_error(trial *run, wk_tensor *result, int taps) {
    if (run->is_reference) allow_error(run, wk_affine(result, 0, 2 * (FUNCTION_ERROR + sum_error(taps))));
}

static void try_pooling(trial *run, const void *settings) {
    (void)settings;
    const wk_pool_options *options =
        WK_OPTIONS(wk_pool_options, .stride = WK_SHAPE(2), .padding = WK_SHAPE(1), .ceil_mode = true);
    wk_tensor *x = random_operand(run, WK_F16, WK_SHAPE(2, 3, 14, 37));

    add_result(run, wk_max_pool2d(x, WK_SHAPE(3), options));
    allow_blend_error(run, add_result(run, wk_avg_pool2d(x, WK_SHAPE(3), options)), 9);
    allow_blend_error(run, add_result(run, wk_adaptive_avg_pool2d(x, WK_SHAPE(1, 2))), 14 * 19);
}

static void try_resizing(trial *run, const void *settings) {
    const wk_interpolate_options *options = settings;
    wk_tensor *x = random_operand(run, WK_F32, WK_SHAPE(2, 3, 14, 17));
    wk_tensor *result = add_result(run, wk_interpolate(x, WK_SHAPE(6, 40), options));
    if (options->mode >= WK_INTERPOLATE_LINEAR) allow_blend_error(run, result, 40);
}

static void try_integer_product(trial *run, const void *settings) {
    const wk_dtype dtype = *(const wk_dtype *)settings;
    wk_tensor *a = random_operand(run, dtype, WK_SHAPE(2, 1, 67, 19));
    add_result(run, wk_matmul(a, random_operand(run, dtype, WK_SHAPE(3, 19, 70))));
}

static void try_crossed_batches(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *a = random_operand(run, WK_F16, WK_SHAPE(2, 1, 64, 64));
    wk_tensor *b = random_operand(run, WK_F16, WK_SHAPE(3, 64, 96));
    wk_tensor *many = random_operand(run, WK_F16, WK_SHAPE(6, 1, 24, 64));
    wk_tensor *others = random_operand(run, WK_F16, WK_SHAPE(5, 64, 32));

    // A driver with one batch axis takes the first in turns, and copies of the second.
    add_result(run, wk_matmul(a, b));
    if (run->is_reference) allow_error(run, share_of(wk_matmul(wk_abs(a), wk_abs(b)), sum_error(64)));
    add_result(run, wk_matmul(many, others));
    if (run->is_reference) allow_error(run, share_of(wk_matmul(wk_abs(many), wk_abs(others)), sum_error(64)));
}

void check_spatial(suite *all) {
    static const wk_dtype integers[] = {WK_I8, WK_I64};
    static const struct {
        const char *name;
        wk_interpolate_options options;
    } resizings[] = {
        {"nearest-exact", {.size = sizeof(wk_interpolate_options), .mode = WK_INTERPOLATE_NEAREST_EXACT}},
        {"bilinear", {.size = sizeof(wk_interpolate_options), .mode = WK_INTERPOLATE_LINEAR, .align_corners = true}},
        {"bicubic", {.size = sizeof(wk_interpolate_options), .mode = WK_INTERPOLATE_CUBIC}},
        {"antialiased bicubic",
         {.size = sizeof(wk_interpolate_options), .mode = WK_INTERPOLATE_CUBIC, .antialias = true}},
    };

    for (size_t i = 0; i < COUNT_OF(integers); i++)
        check(all, try_integer_product, &integers[i], "matmul, %s", wk_dtype_name(integers[i]));
    check(all, try_crossed_batches, NULL, "matmul, two batch axes, f16");
    for (const convolution_case *size = convolution_cases; size < convolution_cases + COUNT_OF(convolution_cases);
         size++)
        check(all, try_convolution, size, "%s, %s", size->name, wk_dtype_name(size->dtype));
    for (const convolution_case *size = weight_gradient_cases;
         size < weight_gradient_cases + COUNT_OF(weight_gradient_cases); size++)
        check(all, try_weight_gradient, size, "%s, %s", size->name, wk_dtype_name(size->dtype));
    check(all, try_pooling, NULL, "max, average and adaptive pooling, f16");
    for (size_t i = 0; i < COUNT_OF(resizings); i++)
        check(all, try_resizing, &resizings[i].options, "%s resizing, f32", resizings[i].name);
}
