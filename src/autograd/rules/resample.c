// The gradients of pooling and resizing.
#include <math.h>

#include "autograd/rules.h"
#include "ops/spatial.h"

static void pool(const wk_step *step) {
    step->grads[0] = wk_apply(&(wk_application){
        .op = WK_OP_POOL_GRADIENT,
        .inputs = {wk_contiguous(step->grad), wk_contiguous_or_null(step->inputs[0])},
        .outputs = {wk_empty_as(step->grad, wk_input_shape(step, 0))},
        .attributes.spatial = *(const wk_spatial_attributes *)step->settings,
    });
}

// The other filters are linear and separable, and the op itself shows their taps. Cut an axis into teeth that are as
// wide as any window. A comb that is 1 at the same offset in each tooth gives every output its weight for that offset;
// and one that is the tooth's number gives that weight times the number. So the gradient fits the op by construction.

// Past this, f32 would not tell a tooth's number from its neighbours'.
enum { MOST_TEETH = 1 << 21 };

static int64_t widest_window(const wk_spatial_attributes *how, int axis, int64_t size, int64_t outputs) {
    const double step = how->resample.steps[axis];
    switch (how->resample.filter) {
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
    if (how->resample.filter != WK_FILTER_ADAPTIVE) {
        how->resample.steps[1] = how->resample.steps[axis];
        how->resample.steps[0] = -1;
    }

    call.inputs[0] = wk_unsqueeze(wk_contiguous(x), 1);
    call.outputs[0] = wk_empty_as(x, WK_SHAPE(wk_size(x, 0), 1, wk_size(step->grad, 1 + axis)));
    return wk_transpose(wk_squeeze(wk_apply(&call), 1), 0, 1);
}

// Whether each input just comes twice, which no rounding of the step can upset.
static bool is_doubled(const wk_spatial_attributes *how, int axis, int64_t size, int64_t outputs) {
    return how->resample.filter == WK_FILTER_NEAREST && how->resample.steps[axis] == 0.5 && outputs == 2 * size &&
           size <= MOST_TEETH;
}

static wk_tensor *unfilter(const wk_step *step, int axis, wk_tensor *grad) {
    wk_shape shape = wk_shape_of(grad);
    const int64_t size = wk_input_layout(step, 0)->sizes[1 + axis];
    if (is_doubled(step->settings, axis, size, shape.sizes[1 + axis]))
        return wk_add(wk_slice(grad, 1 + axis, 0, INT64_MAX, 2), wk_slice(grad, 1 + axis, 1, INT64_MAX, 2));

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

    // Rows are added whole, and columns one by one, so the columns go when there are fewest rows.
    const bool rows_first = wk_size(step->grad, 1) > wk_input_layout(step, 0)->sizes[1];
    for (int turn = 0; turn < 2 && wk_numel(step->grad) > 0 && wk_check(grad) == WK_OK; turn++) {
        const int axis = rows_first ? turn : 1 - turn;
        const bool is_absent = axis == 0 && wk_size(grad, 1) == 1 && wk_input_layout(step, 0)->sizes[1] == 1;
        const wk_scope scope = wk_scope_begin();
        grad = wk_scope_keep(scope, is_absent ? grad : unfilter(step, axis, grad));
    }
    step->grads[0] = grad;
}

const wk_rule wk_max_pool_rule = {pool, .reads = {WK_INPUT(0)}};
const wk_rule wk_avg_pool_rule = {.backward = pool};
const wk_rule wk_filter_rule = {.backward = filter};
