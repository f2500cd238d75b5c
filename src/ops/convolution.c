// Convolutions. A transposed one is made of plain ones, unless the back end takes it whole.
#include "autograd/record.h"
#include "core/backend.h"
#include "core/options.h"
#include "ops/spatial.h"

typedef struct convolution {
    wk_spatial_function function;
    bool transposed;
    int64_t groups;
    int64_t outputs; // channels
    wk_sliding axes[2];
    int64_t sizes[2]; // of the result
} convolution;

static wk_status check_weight(convolution *plan, wk_tensor *x, wk_tensor *weight, wk_tensor *bias) {
    const char *name = plan->function.name;
    const int axes = plan->function.axes;
    if (wk_rank(weight) != axes + 2)
        return wk_fail(WK_INVALID, "%s: the weight must have %d axes, but is %s", name, axes + 2,
                       WK_SIZES_TEXT(weight));
    if (plan->groups < 1 || wk_size(weight, 0) % plan->groups != 0 || plan->groups > INT32_MAX)
        return wk_fail(WK_INVALID, "%s: weight %s cannot be split into %" PRId64 " groups", name, WK_SIZES_TEXT(weight),
                       plan->groups);

    int64_t grouped;
    const bool overflows = __builtin_mul_overflow(wk_size(weight, 1), plan->groups, &grouped);
    plan->outputs = plan->transposed ? grouped : wk_size(weight, 0);
    if (overflows || wk_size(x, -axes - 1) != (plan->transposed ? wk_size(weight, 0) : grouped))
        return wk_fail(WK_INVALID, "%s: weight %s, with groups %" PRId64 ", does not fit the channels of input %s",
                       name, WK_SIZES_TEXT(weight), plan->groups, WK_SIZES_TEXT(x));
    if (bias && (wk_rank(bias) != 1 || wk_size(bias, 0) != plan->outputs))
        return wk_fail(WK_INVALID, "%s: bias %s does not fit %" PRId64 " output channels", name, WK_SIZES_TEXT(bias),
                       plan->outputs);
    return WK_OK;
}

static wk_status find_size(convolution *plan, wk_tensor *x, int axis, int64_t extra) {
    const char *name = plan->function.name;
    const wk_sliding along = plan->axes[axis];
    const int64_t size = wk_spatial_size(plan->function, x, axis);

    if (!plan->transposed) {
        const int64_t room = size + 2 * along.padding - wk_window_reach(along);
        plan->sizes[axis] = room / along.stride + 1;
        if (extra > 0) return wk_fail(WK_INVALID, "%s: only a transposed convolution takes output padding", name);
        return room < 0 ? wk_fail_window(plan->function, x, along) : WK_OK;
    }

    if (extra >= along.stride && extra >= along.dilation)
        return wk_fail(WK_INVALID,
                       "%s: output padding %" PRId64 " must be less than stride %" PRId64 " or dilation %" PRId64, name,
                       extra, along.stride, along.dilation);
    if (size > INT64_MAX / 4 / along.stride)
        return wk_fail(WK_INVALID, "%s: the result for input %s is too large", name, WK_SIZES_TEXT(x));

    plan->sizes[axis] = (size - 1) * along.stride + wk_window_reach(along) + extra - 2 * along.padding;
    if (plan->sizes[axis] > 0) return WK_OK;
    return wk_fail(WK_INVALID, "%s: padding %" PRId64 " leaves nothing of the result for input %s", name, along.padding,
                   WK_SIZES_TEXT(x));
}

static wk_status make_plan(convolution *plan, wk_tensor *x, wk_tensor *weight, wk_tensor *bias,
                           const wk_conv_options *given) {
    const wk_spatial_function function = plan->function;
    wk_conv_options options;
    wk_status status = wk_check_alike(function.name, function.op, 2, 3, (wk_tensor *[]){x, weight, bias});
    if (status == WK_OK) status = wk_read_options(function.name, &options, sizeof options, given);
    if (status == WK_OK) status = wk_check_image(function, x);
    if (status != WK_OK) return status;

    plan->groups = options.groups ? options.groups : 1;
    status = check_weight(plan, x, weight, bias);
    if (status != WK_OK) return status;

    int64_t kernel[] = {1, 1};
    int64_t stride[] = {1, 1};
    int64_t padding[] = {0, 0};
    int64_t dilation[] = {1, 1};
    int64_t extra[] = {0, 0};
    status = wk_read_setting(function, "kernel size", wk_make_shape(weight->view.sizes + 2, function.axes), 1, kernel);
    if (status == WK_OK) status = wk_read_setting(function, "stride", options.stride, 1, stride);
    if (status == WK_OK) status = wk_read_setting(function, "padding", options.padding, 0, padding);
    if (status == WK_OK) status = wk_read_setting(function, "dilation", options.dilation, 1, dilation);
    if (status == WK_OK) status = wk_read_setting(function, "output padding", options.output_padding, 0, extra);

    for (int axis = 0; status == WK_OK && axis < 2; axis++) {
        plan->axes[axis] = (wk_sliding){kernel[axis], stride[axis], padding[axis], dilation[axis]};
        status = find_size(plan, x, axis, extra[axis]);
    }
    return status;
}

// From here on, tensors have a batch axis and two spatial ones.

static wk_tensor *bias_alone(wk_tensor *x, wk_tensor *bias, wk_shape shape) {
    if (!bias) return wk_zeros(wk_device_of(x), wk_dtype_of(x), shape);
    return wk_clone(wk_expand(wk_reshape(bias, WK_SHAPE(shape.sizes[1], 1, 1)), shape));
}

// Whether there is one window, which is the whole of x; or else one for each pixel, which is that pixel.
static bool has_plain_windows(const convolution *plan, const wk_tensor *x, bool whole) {
    for (int axis = 0; axis < 2; axis++) {
        const wk_sliding along = plan->axes[axis];
        const int64_t size = wk_size(x, 2 + axis);
        if (along.padding != 0 || along.kernel != (whole ? size : 1) || plan->sizes[axis] != (whole ? 1 : size))
            return false;
        if (size > 1 && (whole ? along.dilation : along.stride) != 1) return false;
    }
    return true;
}

// x as one row of pixels, in place if its channels or its pixels are packed.
static wk_tensor *as_pixels(wk_tensor *x) {
    const int64_t channels = wk_size(x, 1);
    const int64_t pixels = wk_size(x, 2) * wk_size(x, 3);
    x = wk_reshape(x, WK_SHAPE(wk_size(x, 0), channels, 1, pixels));
    if (wk_check(x) != WK_OK) return x;

    const bool by_rows = wk_stride(x, 3) == 1 && wk_stride(x, 1) >= pixels;
    const bool by_columns = wk_stride(x, 1) == 1 && wk_stride(x, 3) >= channels;
    return by_rows || by_columns ? x : wk_contiguous(x);
}

wk_tensor *wk_offer_convolution(wk_application call, wk_shape shape) {
    wk_tensor *x = call.inputs[WK_CONV_X];
    const wk_view out = wk_packed_view(NULL, wk_dtype_of(x), shape.rank, shape.sizes);
    wk_call question = {.op = call.op, .outputs = {&out}, .attributes = call.attributes};
    for (int i = 0; i <= WK_CONV_RESPONSES; i++) {
        if (call.inputs[i] && wk_check(call.inputs[i]) != WK_OK) return call.inputs[i];
        question.inputs[i] = call.inputs[i] ? &call.inputs[i]->view : NULL;
    }

    wk_device *device = wk_device_of(x);
    if (!device->backend->accepts(device, &question)) return NULL;

    call.inputs[WK_CONV_BIAS] = wk_contiguous_or_null(call.inputs[WK_CONV_BIAS]);
    call.outputs[0] = wk_empty_as(x, shape);
    return wk_apply(&call);
}

static wk_tensor *convolve(const convolution *plan, wk_tensor *x, wk_tensor *weight, wk_tensor *bias, bool mirrored) {
    if (wk_check(weight) != WK_OK) return weight;

    const int64_t batch = wk_size(x, 0);
    const wk_shape shape = WK_SHAPE(batch, plan->outputs, plan->sizes[0], plan->sizes[1]);
    if (plan->groups == 1 && !mirrored && has_plain_windows(plan, x, true)) {
        wk_tensor *rows = wk_reshape(x, WK_SHAPE(batch, -1));
        return wk_reshape(wk_linear(rows, wk_reshape(weight, WK_SHAPE(plan->outputs, -1)), bias), shape);
    }

    wk_application call = {
        .op = plan->function.axes == 1 ? WK_OP_CONV1D : WK_OP_CONV2D,
        .inputs = {x, weight, bias},
        .attributes.spatial.convolution = {{plan->axes[0], plan->axes[1]}, mirrored},
    };
    wk_tensor *out = wk_offer_convolution(call, shape);
    if (out) return out;

    out = wk_empty_as(x, shape);
    call.inputs[WK_CONV_WEIGHT] = wk_contiguous(weight);
    call.inputs[WK_CONV_BIAS] = wk_contiguous_or_null(bias);
    call.outputs[0] = out;
    if (has_plain_windows(plan, x, false)) {
        call.attributes.spatial.convolution.axes[1].stride = 1;
        call.inputs[0] = as_pixels(x);
        call.outputs[0] = wk_reshape(out, WK_SHAPE(batch, plan->outputs, 1, -1));
    } else {
        call.inputs[0] = wk_with_packed_rows(x);
    }
    return wk_check(wk_apply(&call)) == WK_OK ? out : wk_error_tensor();
}

// Along one axis of a transposed convolution, tap k of input i lands on i * stride + k * dilation - padding. Taps that
// are `period` apart land on one lattice of outputs, a phase, and there they act as a plain convolution of stride 1,
// mirrored. So phases become channels, and are then spread over a canvas that holds the result with margins.
typedef struct phasing {
    wk_sliding along;
    int64_t period;
    int64_t start;  // the first point of the lattices that matters
    int64_t points; // how many do
    int64_t origin; // where the result begins on the canvas
    int64_t canvas;
} phasing;

// Phases with the same number of taps. An axis has at most two such sets.
typedef struct phases {
    int64_t first;
    int64_t count;
    int64_t taps;
} phases;

static phasing phasing_of(wk_sliding along, int64_t size) {
    int64_t common = along.stride;
    for (int64_t other = along.dilation; other > 0;) {
        const int64_t rest = common % other;
        common = other;
        other = rest;
    }

    phasing axis = {.along = along, .period = along.stride / common};
    const int64_t lag = ((along.kernel < axis.period ? along.kernel : axis.period) - 1) * along.dilation;
    const int64_t lowest = along.padding - lag;
    axis.start = lowest / along.stride + (lowest % along.stride > 0);
    axis.points = (along.padding + size - 1) / along.stride + 1 - axis.start;

    const int64_t before = along.padding - axis.start * along.stride;
    const int64_t end = (axis.points - 1) * along.stride + lag + 1 - before;
    axis.origin = before > 0 ? before : 0;
    axis.canvas = axis.origin + (end > size ? end : size);
    return axis;
}

static phases phases_of(phasing axis, bool longer) {
    const int64_t rest = axis.along.kernel % axis.period;
    const int64_t taps = axis.along.kernel / axis.period;
    return longer ? (phases){0, rest, taps + 1} : (phases){rest, taps > 0 ? axis.period - rest : 0, taps};
}

static wk_tensor *regroup(wk_tensor *to, wk_tensor *from) {
    return wk_apply(&(wk_application){.op = WK_OP_REGROUP, .inputs = {from}, .outputs = {to}});
}

// Gives [batch, outputs * phases down * phases across, points, points].
static wk_tensor *convolve_phases(convolution plan, const phasing axes[2], const phases sets[2], wk_tensor *x,
                                  wk_tensor *weight, wk_tensor *bias) {
    const int64_t *strides = weight->view.strides;
    const int64_t channels = wk_size(weight, 0) / plan.groups;
    wk_view taps = {
        .storage = weight->view.storage,
        .dtype = weight->view.dtype,
        .rank = 7,
        .offset = weight->view.offset + sets[0].first * strides[2] + sets[1].first * strides[3],
        .sizes = {plan.groups, wk_size(weight, 1), sets[0].count, sets[1].count, channels, sets[0].taps, sets[1].taps},
        .strides = {channels * strides[0], strides[1], strides[2], strides[3], strides[0]},
    };

    for (int axis = 0; axis < 2; axis++) {
        const phasing *own = &axes[axis];
        const int64_t gap = own->along.dilation * own->period / own->along.stride;
        taps.strides[5 + axis] = sets[axis].taps > 1 ? own->period * strides[2 + axis] : 0;
        plan.axes[axis] = (wk_sliding){sets[axis].taps, 1, (sets[axis].taps - 1) * gap - own->start, gap};
        plan.sizes[axis] = own->points;
    }

    const int64_t count = sets[0].count * sets[1].count;
    if (bias) bias = wk_reshape(wk_expand(wk_unsqueeze(bias, 1), WK_SHAPE(plan.outputs, count)), WK_SHAPE(-1));
    plan.outputs *= count;
    weight = regroup(wk_empty_as(x, wk_make_shape(taps.sizes, taps.rank)), wk_tensor_from_view(&taps));
    weight = wk_reshape(weight, WK_SHAPE(plan.outputs, channels, sets[0].taps, sets[1].taps));
    return convolve(&plan, x, weight, bias, true);
}

static wk_tensor *spread(wk_tensor *canvas, const phasing axes[2], const phases sets[2], wk_tensor *values) {
    wk_view places = canvas->view;
    places.rank = 6;
    for (int axis = 0; axis < 2; axis++) {
        const wk_sliding along = axes[axis].along;
        const int64_t pitch = wk_stride(canvas, 2 + axis);
        const int64_t first = axes[axis].start * along.stride + sets[axis].first * along.dilation - along.padding;
        places.offset += (axes[axis].origin + first) * pitch;
        places.sizes[2 + axis] = sets[axis].count;
        places.strides[2 + axis] = sets[axis].count > 1 ? along.dilation * pitch : 1;
        places.sizes[4 + axis] = axes[axis].points;
        places.strides[4 + axis] = axes[axis].points > 1 ? along.stride * pitch : 1;
    }
    return regroup(wk_tensor_from_view(&places), wk_reshape(values, wk_make_shape(places.sizes, places.rank)));
}

static wk_tensor *convolve_transposed(const convolution *plan, wk_tensor *x, wk_tensor *weight, wk_tensor *bias) {
    const wk_application call = {plan->function.op,
                                 {x, weight, bias},
                                 .attributes.spatial.convolution = {{plan->axes[0], plan->axes[1]}, false}};
    wk_tensor *out = wk_offer_convolution(call, WK_SHAPE(wk_size(x, 0), plan->outputs, plan->sizes[0], plan->sizes[1]));
    if (out) return out;

    const phasing axes[] = {phasing_of(plan->axes[0], plan->sizes[0]), phasing_of(plan->axes[1], plan->sizes[1])};
    if (plan->axes[0].stride == 1 && plan->axes[1].stride == 1)
        return convolve_phases(*plan, axes, (phases[]){phases_of(axes[0], false), phases_of(axes[1], false)}, x, weight,
                               bias);

    bool covered = true;
    for (int axis = 0; axis < 2; axis++)
        covered &= axes[axis].period == plan->axes[axis].stride && plan->axes[axis].kernel >= axes[axis].period;
    const wk_shape shape = WK_SHAPE(wk_size(x, 0), plan->outputs, axes[0].canvas, axes[1].canvas);
    wk_tensor *canvas = covered ? wk_empty_as(x, shape) : bias_alone(x, bias, shape);

    for (int kind = 0; kind < 4 && wk_check(canvas) == WK_OK && axes[0].points > 0 && axes[1].points > 0; kind++) {
        const phases sets[] = {phases_of(axes[0], kind & 1), phases_of(axes[1], kind & 2)};
        if (sets[0].count == 0 || sets[1].count == 0) continue;

        const wk_scope scope = wk_scope_begin();
        wk_tensor *values = convolve_phases(*plan, axes, sets, x, weight, bias);
        const wk_status status = wk_check(spread(canvas, axes, sets, values));
        wk_scope_end(scope);
        if (status != WK_OK) return wk_error_tensor();
    }

    for (int axis = 0; axis < 2; axis++) canvas = wk_narrow(canvas, 2 + axis, axes[axis].origin, plan->sizes[axis]);
    return wk_contiguous(canvas);
}

static wk_tensor *apply(convolution plan, wk_tensor *x, wk_tensor *weight, wk_tensor *bias,
                        const wk_conv_options *options) {
    if (make_plan(&plan, x, weight, bias, options) != WK_OK) return wk_error_tensor();

    const int axes = plan.function.axes;
    wk_shape shape = wk_with_spatial_sizes(plan.function, x, plan.sizes);
    shape.sizes[shape.rank - axes - 1] = plan.outputs;
    if (wk_check_shape(plan.function.name, shape) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    if (wk_rank(x) == axes + 1) x = wk_unsqueeze(x, 0);
    if (axes == 1) {
        x = wk_unsqueeze(x, 2);
        weight = wk_unsqueeze(weight, 2);
    }

    const wk_convolution_settings settings = {{plan.axes[0], plan.axes[1]}, plan.groups, plan.transposed};
    wk_record record = {plan.function.op, &wk_convolution_rule, {x, weight, bias}, WK_SETTINGS(settings)};
    wk_begin_record(&record);

    wk_tensor *out;
    if (wk_check(x) != WK_OK || wk_check(weight) != WK_OK)
        out = wk_error_tensor();
    else if (wk_numel(x) == 0 || plan.outputs == 0)
        out = bias_alone(x, bias, WK_SHAPE(wk_size(x, 0), plan.outputs, plan.sizes[0], plan.sizes[1]));
    else
        out = plan.transposed ? convolve_transposed(&plan, x, weight, bias) : convolve(&plan, x, weight, bias, false);

    out = wk_end_record(&record, out);
    return wk_scope_keep(scope, wk_rank(out) == shape.rank ? out : wk_reshape(out, shape));
}

wk_tensor *wk_conv1d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options) {
    return apply((convolution){.function = {"wk_conv1d", WK_OP_CONV1D, 1}}, x, weight, bias, options);
}

wk_tensor *wk_conv2d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options) {
    return apply((convolution){.function = {"wk_conv2d", WK_OP_CONV2D, 2}}, x, weight, bias, options);
}

wk_tensor *wk_conv_transpose1d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options) {
    const convolution plan = {.function = {"wk_conv_transpose1d", WK_OP_CONV_TRANSPOSE1D, 1}, .transposed = true};
    return apply(plan, x, weight, bias, options);
}

wk_tensor *wk_conv_transpose2d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options) {
    const convolution plan = {.function = {"wk_conv_transpose2d", WK_OP_CONV_TRANSPOSE2D, 2}, .transposed = true};
    return apply(plan, x, weight, bias, options);
}
