// The gradients of convolutions, which are convolutions too, or products. The "image" is the side that the windows
// slide over: the input of a plain convolution, and the result of a transposed one. The other side has a "response" for
// each window.
#include "autograd/rules.h"

#include "ops/spatial.h"

enum { X, WEIGHT, BIAS };

// About how many elements of patches exist at once, unless the responses have more.
enum { PATCH_ELEMENTS = 1 << 23 };

static wk_conv_options options_of(const wk_convolution_settings *how) {
    return (wk_conv_options){
        .size = sizeof(wk_conv_options),
        .stride = WK_SHAPE(how->axes[0].stride, how->axes[1].stride),
        .padding = WK_SHAPE(how->axes[0].padding, how->axes[1].padding),
        .dilation = WK_SHAPE(how->axes[0].dilation, how->axes[1].dilation),
        .groups = how->groups,
    };
}

static wk_tensor *cropped(wk_tensor *x, wk_shape shape) {
    return wk_narrow(wk_narrow(x, 2, 0, shape.sizes[2]), 3, 0, shape.sizes[3]);
}

static wk_tensor *input_gradient(const wk_step *step) {
    const wk_convolution_settings *how = step->settings;
    const wk_shape shape = wk_input_shape(step, X);
    wk_conv_options options = options_of(how);
    if (how->transposed) return cropped(wk_conv2d(step->grad, step->inputs[WEIGHT], NULL, &options), shape);

    options.output_padding.rank = 2;
    for (int axis = 0; axis < 2; axis++) {
        const wk_sliding along = how->axes[axis];
        const int64_t room = shape.sizes[2 + axis] + 2 * along.padding - (along.kernel - 1) * along.dilation - 1;
        options.output_padding.sizes[axis] = room % along.stride;
    }
    return wk_conv_transpose2d(step->grad, step->inputs[WEIGHT], NULL, &options);
}

// Rows [channels x taps, batch x windows] of an image that is already padded.
static wk_tensor *patches_of(const wk_convolution_settings *how, wk_tensor *image, const wk_tensor *responses) {
    for (int axis = 0; axis < 2; axis++) {
        const wk_sliding along = how->axes[axis];
        image = wk_unfold(image, 2 + axis, wk_window_reach(along), along.stride);
        image = wk_slice(wk_narrow(image, 2 + axis, 0, wk_size(responses, 2 + axis)), -1, 0, INT64_MAX, along.dilation);
    }
    return wk_flatten(wk_flatten(wk_contiguous(wk_permute(image, WK_SHAPE(1, 4, 5, 0, 2, 3))), 3, 5), 0, 2);
}

// Without groups, a product of the responses and the image's patches, which are unfolded a few channels at a time.
static wk_tensor *ungrouped_weight_gradient(const wk_step *step, wk_tensor *image, wk_tensor *responses) {
    const wk_convolution_settings *how = step->settings;
    const wk_shape shape = wk_input_shape(step, WEIGHT);
    const wk_shape padding = options_of(how).padding;
    const int64_t taps = shape.sizes[2] * shape.sizes[3];
    const int64_t windows = wk_numel(responses) / shape.sizes[0];
    const int64_t piece =
        1 + (wk_numel(responses) > PATCH_ELEMENTS ? wk_numel(responses) : PATCH_ELEMENTS) / taps / windows;

    if (padding.sizes[0] || padding.sizes[1]) image = wk_pad(image, padding, padding, WK_PAD_CONSTANT, 0);
    wk_tensor *rows = wk_flatten(wk_transpose(responses, 0, 1), 1, 3);
    wk_tensor *result = wk_empty_as(responses, WK_SHAPE(shape.sizes[0], shape.sizes[1] * taps));
    for (int64_t first = 0; first < shape.sizes[1]; first += piece) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *patches = patches_of(how, wk_slice(image, 1, first, first + piece, 1), responses);
        wk_tensor *part = wk_slice(result, 1, first * taps, (first + piece) * taps, 1);
        const wk_status status = wk_check(wk_copy_(part, wk_matmul(rows, wk_transpose(patches, 0, 1))));
        wk_scope_end(scope);
        if (status != WK_OK) return wk_error_tensor();
    }
    return wk_reshape(result, shape);
}

// With the batch as the channels, the responses are a kernel that slides over the image, one step for each tap.
static wk_tensor *grouped_weight_gradient(const wk_step *step, wk_tensor *image, wk_tensor *responses) {
    const wk_convolution_settings *how = step->settings;
    const wk_shape shape = wk_input_shape(step, WEIGHT);
    const int64_t batch = wk_size(image, 0);
    const int64_t height = wk_size(image, 2);
    const int64_t width = wk_size(image, 3);

    image = wk_reshape(image, WK_SHAPE(batch, how->groups, shape.sizes[1], height, width));
    image = wk_reshape(wk_transpose(image, 0, 2), WK_SHAPE(shape.sizes[1], how->groups * batch, height, width));

    wk_conv_options options = options_of(how);
    options.dilation = options.stride;
    options.stride = options_of(how).dilation;
    return wk_transpose(cropped(wk_conv2d(image, wk_transpose(responses, 0, 1), NULL, &options), shape), 0, 1);
}

static wk_tensor *weight_gradient(const wk_step *step, wk_tensor *image, wk_tensor *responses) {
    const wk_convolution_settings *how = step->settings;
    const wk_application call = {WK_OP_CONV2D,
                                 {image, [WK_CONV_RESPONSES] = responses},
                                 .attributes.spatial.convolution = {{how->axes[0], how->axes[1]}, false}};
    wk_tensor *whole = wk_offer_convolution(call, wk_input_shape(step, WEIGHT));
    if (whole) return whole;
    return (how->groups == 1 ? ungrouped_weight_gradient : grouped_weight_gradient)(step, image, responses);
}

static void convolution(const wk_step *step) {
    const bool transposed = ((const wk_convolution_settings *)step->settings)->transposed;
    const bool is_empty = wk_numel(step->grad) == 0 || wk_view_numel(wk_input_layout(step, X)) == 0;
    wk_tensor *x = step->inputs[X];

    if (step->needed[WEIGHT])
        step->grads[WEIGHT] = is_empty     ? wk_zeros_for(step, WEIGHT)
                              : transposed ? weight_gradient(step, step->grad, x)
                                           : weight_gradient(step, x, step->grad);
    if (step->needed[X]) step->grads[X] = is_empty ? wk_zeros_for(step, X) : input_gradient(step);
    if (step->needed[BIAS]) step->grads[BIAS] = wk_sum(step->grad, WK_AXES(0, 2, 3), false);
}

const wk_rule wk_convolution_rule = {convolution, .reads = {WK_INPUT(WEIGHT), WK_INPUT(X)}};
