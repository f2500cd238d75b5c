// Pooling and resizing, which make each output from a window of one channel.
#include "autograd/record.h"
#include "core/options.h"
#include "ops/spatial.h"

static wk_tensor *resample(wk_spatial_function function, wk_tensor *x, const int64_t sizes[2],
                           wk_spatial_attributes attributes) {
    const wk_shape shape = wk_with_spatial_sizes(function, x, sizes);
    if (wk_check_shape(function.name, shape) != WK_OK) return wk_error_tensor();

    const int64_t height = wk_spatial_size(function, x, 0);
    const int64_t width = wk_spatial_size(function, x, 1);
    const int64_t planes = wk_numel(x) / height / width;

    const wk_scope scope = wk_scope_begin();
    x = wk_reshape(x, WK_SHAPE(planes, height, width));
    const wk_filter filter = attributes.resample.filter;
    const wk_rule *rule = filter == WK_FILTER_MAX       ? &wk_max_pool_rule
                          : filter == WK_FILTER_AVERAGE ? &wk_avg_pool_rule
                                                        : &wk_filter_rule;
    wk_record record = {function.op, rule, {x}, WK_SETTINGS(attributes)};
    wk_begin_record(&record);

    const wk_application call = {
        .op = function.op,
        .inputs = {wk_with_packed_rows(x)},
        .outputs = {wk_empty_as(x, WK_SHAPE(planes, sizes[0], sizes[1]))},
        .attributes.spatial = attributes,
    };
    return wk_scope_keep(scope, wk_reshape(wk_end_record(&record, wk_apply(&call)), shape));
}

static wk_status check_input(wk_spatial_function function, wk_tensor *x) {
    const wk_status status = wk_check_alike(function.name, function.op, 1, 1, &x);
    return status == WK_OK ? wk_check_image(function, x) : status;
}

static wk_status read_required(wk_spatial_function function, const char *what, wk_shape given, int64_t least,
                               int64_t values[2]) {
    if (given.rank == 0) return wk_fail(WK_INVALID, "%s: no %s is given", function.name, what);
    return wk_read_setting(function, what, given, least, values);
}

static wk_status read_windows(wk_spatial_function function, wk_shape kernel_sizes, const wk_pool_options *options,
                              wk_sliding axes[2]) {
    int64_t kernel[] = {1, 1};
    int64_t padding[] = {0, 0};
    int64_t dilation[] = {1, 1};
    wk_status status = read_required(function, "kernel size", kernel_sizes, 1, kernel);

    int64_t stride[] = {kernel[0], kernel[1]};
    if (status == WK_OK) status = wk_read_setting(function, "stride", options->stride, 1, stride);
    if (status == WK_OK) status = wk_read_setting(function, "padding", options->padding, 0, padding);
    if (status == WK_OK) status = wk_read_setting(function, "dilation", options->dilation, 1, dilation);

    for (int axis = 0; axis < 2; axis++)
        axes[axis] = (wk_sliding){kernel[axis], stride[axis], padding[axis], dilation[axis]};
    return status;
}

static wk_status count_windows(wk_spatial_function function, wk_tensor *x, int axis, wk_sliding along, bool ceil_mode,
                               int64_t *count) {
    if (along.padding > along.kernel / 2)
        return wk_fail(WK_INVALID, "%s: padding %" PRId64 " is more than half of kernel size %" PRId64, function.name,
                       along.padding, along.kernel);

    const int64_t size = wk_spatial_size(function, x, axis);
    const int64_t room = size + 2 * along.padding - wk_window_reach(along) + (ceil_mode ? along.stride - 1 : 0);
    if (room < 0) return wk_fail_window(function, x, along);

    // A last window that would start past the input is dropped.
    const int64_t last = room / along.stride;
    *count = ceil_mode && last * along.stride >= size + along.padding ? last : last + 1;
    return WK_OK;
}

static wk_tensor *pool(wk_spatial_function function, wk_filter filter, wk_tensor *x, wk_shape kernel,
                       const wk_pool_options *given) {
    wk_pool_options options;
    if (check_input(function, x) != WK_OK || wk_read_options(function.name, &options, sizeof options, given) != WK_OK)
        return wk_error_tensor();

    wk_spatial_attributes attributes = {.resample = {.filter = filter, .counts_padding = !options.exclude_padding}};
    wk_sliding *axes = attributes.resample.axes;
    wk_status status = read_windows(function, kernel, &options, axes);
    if (status == WK_OK && filter == WK_FILTER_AVERAGE && (axes[0].dilation > 1 || axes[1].dilation > 1))
        status = wk_fail(WK_INVALID, "%s: only max pooling takes a dilation", function.name);

    int64_t sizes[] = {1, 1};
    for (int axis = 0; status == WK_OK && axis < 2; axis++)
        status = count_windows(function, x, axis, axes[axis], options.ceil_mode, &sizes[axis]);
    return status == WK_OK ? resample(function, x, sizes, attributes) : wk_error_tensor();
}

wk_tensor *wk_max_pool1d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options) {
    return pool((wk_spatial_function){"wk_max_pool1d", WK_OP_MAX_POOL1D, 1}, WK_FILTER_MAX, x, kernel, options);
}

wk_tensor *wk_max_pool2d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options) {
    return pool((wk_spatial_function){"wk_max_pool2d", WK_OP_MAX_POOL2D, 2}, WK_FILTER_MAX, x, kernel, options);
}

wk_tensor *wk_avg_pool1d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options) {
    return pool((wk_spatial_function){"wk_avg_pool1d", WK_OP_AVG_POOL1D, 1}, WK_FILTER_AVERAGE, x, kernel, options);
}

wk_tensor *wk_avg_pool2d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options) {
    return pool((wk_spatial_function){"wk_avg_pool2d", WK_OP_AVG_POOL2D, 2}, WK_FILTER_AVERAGE, x, kernel, options);
}

static wk_tensor *pool_adaptively(wk_spatial_function function, wk_tensor *x, wk_shape given) {
    int64_t sizes[] = {1, 1};
    if (check_input(function, x) != WK_OK || read_required(function, "size", given, 0, sizes) != WK_OK)
        return wk_error_tensor();

    // The mean shares out even a few large planes, and sums them in stages.
    if (sizes[0] == 1 && sizes[1] == 1) {
        const wk_scope scope = wk_scope_begin();
        return wk_scope_keep(scope,
                             wk_contiguous(wk_mean(x, function.axes == 1 ? WK_AXES(-1) : WK_AXES(-2, -1), true)));
    }
    return resample(function, x, sizes, (wk_spatial_attributes){.resample.filter = WK_FILTER_ADAPTIVE});
}

wk_tensor *wk_adaptive_avg_pool1d(wk_tensor *x, wk_shape sizes) {
    return pool_adaptively((wk_spatial_function){"wk_adaptive_avg_pool1d", WK_OP_ADAPTIVE_AVG_POOL1D, 1}, x, sizes);
}

wk_tensor *wk_adaptive_avg_pool2d(wk_tensor *x, wk_shape sizes) {
    return pool_adaptively((wk_spatial_function){"wk_adaptive_avg_pool2d", WK_OP_ADAPTIVE_AVG_POOL2D, 2}, x, sizes);
}

static wk_status check_resizing(wk_tensor *x, const wk_interpolate_options *options) {
    const bool nearest = options->mode == WK_INTERPOLATE_NEAREST || options->mode == WK_INTERPOLATE_NEAREST_EXACT;
    if (wk_rank(x) != 3 && wk_rank(x) != 4)
        return wk_fail(WK_INVALID, "wk_interpolate: the input must have 3 or 4 axes, but is %s", WK_SIZES_TEXT(x));
    if ((unsigned)options->mode > WK_INTERPOLATE_CUBIC)
        return wk_fail(WK_INVALID, "wk_interpolate: %d is not a mode", (int)options->mode);
    if (nearest && (options->align_corners || options->antialias))
        return wk_fail(WK_INVALID, "wk_interpolate: align_corners and antialias are for linear and cubic modes");
    if (wk_rank(x) == 3 && (options->mode == WK_INTERPOLATE_CUBIC || options->antialias))
        return wk_fail(WK_INVALID,
                       "wk_interpolate: cubic mode and antialias need two spatial axes, but the input is %s",
                       WK_SIZES_TEXT(x));
    if (!nearest && wk_dtype_of(x) == WK_U8)
        return wk_fail(WK_UNSUPPORTED, "wk_interpolate: only the nearest modes are available for u8");

    // These bounds keep every position within an int64_t.
    for (int axis = 0; axis < wk_rank(x) - 2; axis++) {
        const double scale = options->scales[axis];
        if (scale != 0 && !(scale >= 0x1p-30 && scale <= 0x1p31))
            return wk_fail(WK_INVALID, "wk_interpolate: scale %g is out of range (2^-30 to 2^31)", scale);
    }
    return WK_OK;
}

// How far apart neighbouring outputs lie in the input. PyTorch finds positions in f32, unless `wide`.
static double step_of(const wk_interpolate_options *options, bool wide, int64_t from, int64_t to, double scale) {
    if (from == to && (options->mode == WK_INTERPOLATE_LINEAR || options->antialias)) return -1;

    if (options->align_corners) {
        from--;
        to--;
        if (to == 0) return 0;
    } else if (scale > 0) {
        return wide ? 1 / scale : (float)(1 / scale);
    }
    return wide ? (double)from / (double)to : (float)from / (float)to;
}

wk_tensor *wk_interpolate(wk_tensor *x, wk_shape sizes_given, const wk_interpolate_options *given) {
    const char *name = "wk_interpolate";
    wk_interpolate_options options;
    if (wk_check_alike(name, WK_OP_INTERPOLATE, 1, 1, &x) != WK_OK ||
        wk_read_options(name, &options, sizeof options, given) != WK_OK || check_resizing(x, &options) != WK_OK)
        return wk_error_tensor();

    const wk_spatial_function function = {name, WK_OP_INTERPOLATE, wk_rank(x) == 3 ? 1 : 2};
    int64_t sizes[] = {1, 1};
    if (wk_check_image(function, x) != WK_OK || read_required(function, "size", sizes_given, 1, sizes) != WK_OK)
        return wk_error_tensor();

    wk_spatial_attributes attributes = {.resample.filter = WK_FILTER_NEAREST};
    if (options.mode == WK_INTERPOLATE_LINEAR)
        attributes.resample.filter = options.antialias ? WK_FILTER_WIDE_LINEAR : WK_FILTER_LINEAR;
    if (options.mode == WK_INTERPOLATE_CUBIC)
        attributes.resample.filter = options.antialias ? WK_FILTER_WIDE_CUBIC : WK_FILTER_CUBIC;
    attributes.resample.centered = options.mode != WK_INTERPOLATE_NEAREST && !options.align_corners;

    // PyTorch has its own rules for a small image in the nearest modes: always f32, and in the plain one an axis that
    // keeps or doubles its size ignores the scale.
    const bool small =
        attributes.resample.filter == WK_FILTER_NEAREST && function.axes == 2 && sizes[0] + sizes[1] <= 128;
    attributes.resample.steps[0] = -1;
    for (int axis = 2 - function.axes; axis < 2; axis++) {
        const int64_t from = wk_spatial_size(function, x, axis);
        const bool unscaled =
            small && options.mode == WK_INTERPOLATE_NEAREST && (sizes[axis] == from || sizes[axis] == 2 * from);
        const double scale = unscaled ? 0 : options.scales[axis + function.axes - 2];
        attributes.resample.steps[axis] =
            step_of(&options, wk_dtype_of(x) == WK_F64 && !small, from, sizes[axis], scale);
    }
    return resample(function, x, sizes, attributes);
}
