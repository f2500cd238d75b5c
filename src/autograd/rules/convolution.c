// The gradients of convolutions, which are convolutions too. The "image" is the side that the windows slide over: the
// input of a plain convolution, and the result of a transposed one. The other side has a "response" for each window.
#include "autograd/rules.h"

enum { X, WEIGHT, BIAS };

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

// With the batch as the channels, the responses are a kernel that slides over the image, one step for each tap.
static wk_tensor *weight_gradient(const wk_step *step, wk_tensor *image, wk_tensor *responses) {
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
