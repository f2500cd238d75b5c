// The gradients of pooling and resizing.
#include <math.h>

#include "autograd/rules.h"
#include "ops/spatial.h"

// The windows of x [planes, height, width] as [planes, rows, columns, taps], with `mode` past the edges.
static wk_tensor *windows_of(const wk_step *step, wk_tensor *x, wk_pad_mode mode) {
    const wk_sliding *axes = ((const wk_spatial_attributes *)step->settings)->resample.axes;
    wk_shape after = {.rank = 2};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t end = (wk_size(step->grad, 1 + axis) - 1) * axes[axis].stride + wk_window_reach(axes[axis]);
        const int64_t missing = end - axes[axis].padding - wk_size(x, 1 + axis);
        after.sizes[axis] = missing > 0 ? missing : 0;
    }
    if (axes[0].padding || axes[1].padding || after.sizes[0] || after.sizes[1])
        x = wk_pad(x, WK_SHAPE(axes[0].padding, axes[1].padding), after, mode, -INFINITY);

    for (int axis = 0; axis < 2; axis++) {
        x = wk_unfold(x, 1 + axis, wk_window_reach(axes[axis]), axes[axis].stride);
        x = wk_slice(wk_narrow(x, 1 + axis, 0, wk_size(step->grad, 1 + axis)), -1, 0, INT64_MAX, axes[axis].dilation);
    }
    return wk_flatten(x, 3, 4);
}

// The first of a window's largest values gets its gradient.
static void max_pool(const wk_step *step) {
    const wk_shape shape = wk_input_shape(step, 0);
    const int64_t planes = shape.sizes[0];
    const int64_t pixels = shape.sizes[1] * shape.sizes[2];
    if (planes == 0) {
        step->grads[0] = wk_zeros_for(step, 0);
        return;
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *taps = wk_argmax(windows_of(step, step->inputs[0], WK_PAD_CONSTANT), 3, true);
    wk_tensor *positions = wk_arange(wk_device_of(step->grad), WK_I64, 0, (double)pixels, 1);
    positions = windows_of(step, wk_reshape(positions, WK_SHAPE(1, shape.sizes[1], -1)), WK_PAD_REPLICATE);
    positions = wk_scope_keep(scope, wk_gather(wk_expand(positions, WK_SHAPE(planes, -1, -1, -1)), 3, taps));

    wk_tensor *zeros = wk_flatten(wk_zeros_for(step, 0), 1, 2);
    step->grads[0] =
        wk_reshape(wk_scatter_add_(zeros, 1, wk_flatten(positions, 1, 3), wk_flatten(step->grad, 1, 2)), shape);
}

// The other filters are linear and separable, and the op itself shows their taps. Cut an axis into teeth that are as
// wide as any window. A comb that is 1 at the same offset in each tooth gives every output its weight for that offset;
// and one that is the tooth's number gives that weight times the number. So the gradient fits the op by construction.

// Past this, f32 would not tell a tooth's number from its neighbours'.
enum { MOST_TEETH = 1 << 21 };

static int64_t widest_window(const wk_spatial_attributes *how, int axis, int64_t size, int64_t outputs) {
    const double step = how->resample.steps[axis];
    switch (how->resample.filter) {
    case WK_FILTER_AVERAGE:
        return how->resample.axes[axis].kernel;
    case WK_FILTER_ADAPTIVE:
        return size / outputs + (size % outputs ? 2 : 0);
    case WK_FILTER_LINEAR:
        return 2;
    case WK_FILTER_CUBIC:
        return 4;
    case WK_FILTER_WIDE_LINEAR:
        return (int64_t)(2 * fmax(step, 1)) + 2;
    case WK_FILTER_WIDE_CUBIC:
        return (int64_t)(4 * fmax(step, 1)) + 2;
    default:
        return 1;
    }
}

// The op along one of its axes, on the rows of x. Gives them as columns.
static wk_tensor *filter_rows(const wk_step *step, int axis, wk_tensor *x) {
    wk_application call = {.op = step->op, .attributes.spatial = *(const wk_spatial_attributes *)step->settings};
    wk_spatial_attributes *how = &call.attributes.spatial;
    if (how->resample.filter == WK_FILTER_AVERAGE) {
        how->resample.axes[1] = how->resample.axes[axis];
        how->resample.axes[0] = (wk_sliding){.kernel = 1, .stride = 1, .dilation = 1};
    } else if (how->resample.filter != WK_FILTER_ADAPTIVE) {
        how->resample.steps[1] = how->resample.steps[axis];
        how->resample.steps[0] = -1;
    }

    call.inputs[0] = wk_unsqueeze(wk_contiguous(x), 1);
    call.outputs[0] = wk_empty_as(x, WK_SHAPE(wk_size(x, 0), 1, wk_size(step->grad, 1 + axis)));
    return wk_transpose(wk_squeeze(wk_apply(&call), 1), 0, 1);
}

static wk_tensor *unfilter(const wk_step *step, int axis, wk_tensor *grad) {
    wk_shape shape = wk_shape_of(grad);
    const int64_t size = wk_input_layout(step, 0)->sizes[1 + axis];
    const int64_t widest = widest_window(step->settings, axis, size, shape.sizes[1 + axis]);
    const int64_t width = widest < size ? widest : size;
    if (size / width > MOST_TEETH) {
        wk_fail(WK_UNSUPPORTED, "%s has no gradient for an axis of more than %" PRId64, wk_op_table[step->op].name,
                width * MOST_TEETH);
        return wk_error_tensor();
    }

    wk_device *device = wk_device_of(grad);
    wk_tensor *offsets = wk_arange(device, WK_I64, 0, (double)width, 1);
    wk_tensor *positions = wk_arange(device, WK_I64, 0, (double)size, 1);
    wk_tensor *combs = wk_eq(wk_remainder(positions, wk_integer(width)), wk_unsqueeze(offsets, 1));
    combs = wk_cast(combs, wk_dtype_of(grad));

    wk_tensor *weights = filter_rows(step, axis, combs);
    wk_tensor *teeth = filter_rows(step, axis, wk_mul(combs, wk_floor_divide(positions, wk_integer(width))));
    teeth = wk_clamp_(wk_round_(wk_zero_where(wk_logical_not(weights), wk_div(teeth, weights))), wk_integer(0),
                      wk_integer(MOST_TEETH));
    wk_tensor *indices = wk_add_(wk_mul_(wk_cast(teeth, WK_I64), wk_integer(width)), offsets);
    indices = wk_flatten(wk_clamp_(indices, NULL, wk_integer(size - 1)), 0, 1);

    wk_tensor *shares = wk_unsqueeze(grad, 2 + axis);
    shares = wk_mul(shares, axis == 0 ? wk_unsqueeze(wk_contiguous(weights), 2) : wk_contiguous(weights));
    shape.sizes[1 + axis] = size;
    return wk_index_add_(wk_zeros(device, wk_dtype_of(grad), shape), 1 + axis, indices,
                         wk_flatten(shares, 1 + axis, 2 + axis));
}

static void filter(const wk_step *step) {
    wk_tensor *grad = wk_numel(step->grad) > 0 ? wk_widened(step->grad) : wk_zeros_for(step, 0);
    for (int axis = 1; axis >= 0 && wk_numel(step->grad) > 0 && wk_check(grad) == WK_OK; axis--) {
        const bool is_absent = axis == 0 && wk_size(grad, 1) == 1 && wk_input_layout(step, 0)->sizes[1] == 1 &&
                               ((const wk_spatial_attributes *)step->settings)->resample.filter != WK_FILTER_AVERAGE;
        const wk_scope scope = wk_scope_begin();
        grad = wk_scope_keep(scope, is_absent ? grad : unfilter(step, axis, grad));
    }
    step->grads[0] = grad;
}

const wk_rule wk_max_pool_rule = {max_pool, .reads = {WK_INPUT(0)}};
const wk_rule wk_filter_rule = {.backward = filter};
