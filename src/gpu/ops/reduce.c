// Launching the reductions and running sums: one kernel, or two where a few long lines are cut into parts.
#include <inttypes.h>
#include <math.h>

#include "gpu/ops/lines.h"

// That a thread of the second kernel joins.
enum { PARTIALS_PER_THREAD = 8, PARTIALS_ACROSS = 8 };

static const wk_gpu_kernel reduce[] = WK_LINE_KERNEL("reduce.metal", "reduce", 3, 4, 3);
static const wk_gpu_kernel reduce_partials[] = WK_LINE_KERNEL("reduce.metal", "reduce_partials", 2, 1, 2);
static const wk_gpu_kernel running_sums[] = WK_LINE_KERNEL("reduce.metal", "running_sums", 3, 2, 3);

// A bool is a byte of 0 or 1, and shares the kernels of u8.
static const char *element_type(wk_dtype dtype) {
    return wk_gpu_type(dtype == WK_BOOL ? WK_U8 : dtype);
}

// Sums and products of integers are unsigned, so that they wrap.
static bool wraps(int fold, wk_dtype dtype) {
    return !(WK_REALS >> dtype & 1) && (fold == WK_FOLD_SUM || fold == WK_FOLD_PRODUCT);
}

const char *wk_gpu_fold_type(int fold, wk_dtype dtype) {
    if (wraps(fold, dtype)) return wk_gpu_bits_type(WK_I64);
    return wk_gpu_type(wk_dtype_bytes(dtype, 1) >= 4 ? dtype : WK_FLOATS >> dtype & 1 ? WK_F32 : WK_I32);
}

size_t wk_gpu_fold_bytes(int fold, wk_dtype dtype) {
    const size_t number = wraps(fold, dtype) || wk_dtype_bytes(dtype, 1) == 8 ? 8 : 4;
    return number * (fold == WK_FOLD_SPREAD ? 4 : fold >= WK_FOLD_ARGMAX ? 2 : 1);
}

wk_status wk_gpu_fold_lines(wk_gpu *gpu, const wk_gpu_lines *lines, int fold, const wk_view *out,
                            wk_gpu_pointer *partials) {
    const wk_line_parameters *p = &lines->parameters;
    const wk_dtype dtype = lines->x->dtype;
    const size_t state_bytes = wk_gpu_fold_bytes(fold, dtype);
    const wk_status status =
        p->parts == 1 ? WK_OK : wk_gpu_temporary(gpu, (size_t)(p->lines * p->parts) * state_bytes, partials);
    if (status != WK_OK) return status;

    const wk_gpu_variant variant = {
        reduce,
        {element_type(dtype), wk_gpu_fold_type(fold, dtype), element_type(out->dtype)},
        {fold, lines->width, lines->columns, p->along_rank > 1},
        0,
    };
    wk_gpu_launch launch = wk_gpu_line_launch(lines, variant, state_bytes, 1);

    // Either is bound in both places, so that Metal needs only one pipeline.
    launch.buffers[1] = launch.buffers[2] = p->parts == 1 ? wk_gpu_pointer_to(out) : *partials;
    return wk_gpu_dispatch(gpu, &launch);
}

static wk_status join_parts(wk_gpu *gpu, wk_gpu_lines *lines, int fold, wk_gpu_pointer partials, const wk_view *out) {
    wk_line_parameters *p = &lines->parameters;
    const int across = wk_power_of_two(p->lines, 1, PARTIALS_ACROSS);
    lines->width = 1;
    lines->columns = true;
    p->length = p->parts;
    wk_gpu_set_teams(lines, wk_power_of_two(wk_divide_up(p->parts, PARTIALS_PER_THREAD), 1, WK_LINE_THREADS / across));

    const wk_dtype dtype = lines->x->dtype;
    const wk_gpu_variant variant = {
        reduce_partials, {element_type(out->dtype), wk_gpu_fold_type(fold, dtype)}, {fold}, 0};
    wk_gpu_launch launch = wk_gpu_line_launch(lines, variant, wk_gpu_fold_bytes(fold, dtype), 1);
    launch.buffers[0] = partials;
    launch.buffers[1] = wk_gpu_pointer_to(out);
    return wk_gpu_dispatch(gpu, &launch);
}

static int fold_of(const wk_call *call) {
    static const int folds[WK_OP_COUNT] = {
        [WK_OP_SUM] = WK_FOLD_SUM,
        [WK_OP_MEAN] = WK_FOLD_SUM,
        [WK_OP_PROD] = WK_FOLD_PRODUCT,
        [WK_OP_MAX] = WK_FOLD_LARGEST,
        [WK_OP_MIN] = WK_FOLD_SMALLEST,
        [WK_OP_ANY] = WK_FOLD_ANY,
        [WK_OP_ALL] = WK_FOLD_ALL,
        [WK_OP_ARGMAX] = WK_FOLD_ARGMAX,
        [WK_OP_ARGMIN] = WK_FOLD_ARGMIN,
        [WK_OP_VAR] = WK_FOLD_SPREAD,
        [WK_OP_STD] = WK_FOLD_SPREAD,
        [WK_OP_MOMENTS] = WK_FOLD_SPREAD,
        [WK_OP_LOGSUMEXP] = WK_FOLD_EXPONENTIALS,
    };
    if (call->op != WK_OP_NORM) return folds[call->op];

    const double order = call->attributes.reduce.order;
    if (isinf(order)) return order > 0 ? WK_FOLD_LARGEST_MAGNITUDE : WK_FOLD_SMALLEST_MAGNITUDE;
    return order == 2 ? WK_FOLD_SQUARES : WK_FOLD_POWERS;
}

wk_status wk_gpu_reduce(wk_gpu *gpu, const wk_call *call) {
    const wk_reduce_attributes *attributes = &call->attributes.reduce;
    const int fold = fold_of(call);
    wk_gpu_lines lines = wk_gpu_lines_of(call->inputs[0], attributes->axes, true);

    wk_line_parameters *p = &lines.parameters;
    if ((fold == WK_FOLD_ARGMAX || fold == WK_FOLD_ARGMIN) && p->length >= UINT32_MAX)
        return wk_fail(WK_UNSUPPORTED, "wk_%s: an axis of %" PRId64 " is past the limit of %" PRIu32 " on %s",
                       wk_op_table[call->op].name, p->length, UINT32_MAX - 1, gpu->device->name);

    p->number = wk_gpu_real(call->op == WK_OP_SUM    ? 1
                            : call->op == WK_OP_NORM ? attributes->order
                                                     : attributes->divisor);
    p->flags |= call->op == WK_OP_STD ? WK_LINE_ROOT : call->op == WK_OP_MOMENTS ? WK_LINE_MEANS : 0;
    wk_gpu_share_lines(gpu, &lines);

    wk_gpu_pointer partials = {0};
    const wk_status status = wk_gpu_fold_lines(gpu, &lines, fold, call->outputs[0], &partials);
    return status == WK_OK && p->parts > 1 ? join_parts(gpu, &lines, fold, partials, call->outputs[0]) : status;
}

wk_status wk_gpu_cumsum(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    wk_gpu_lines lines = wk_gpu_lines_of(x, call->attributes.reduce.axes, false);
    wk_gpu_share_lines(gpu, &lines);

    wk_gpu_pointer partials = {0};
    const wk_status status =
        lines.parameters.parts == 1 ? WK_OK : wk_gpu_fold_lines(gpu, &lines, WK_FOLD_SUM, out, &partials);
    if (status != WK_OK) return status;

    const wk_gpu_variant variant = {
        running_sums,
        {element_type(x->dtype), wk_gpu_fold_type(WK_FOLD_SUM, x->dtype), element_type(out->dtype)},
        {lines.width, lines.columns},
        0,
    };
    const size_t sum_bytes = wk_gpu_fold_bytes(WK_FOLD_SUM, x->dtype);
    wk_gpu_launch launch = wk_gpu_line_launch(&lines, variant, sum_bytes, 1);
    if (lines.width == 1 && !lines.columns)
        launch.scratch_bytes += sum_bytes * (WK_ELEMENT_BATCH + 1) * (size_t)lines.threads;
    launch.buffers[1] = wk_gpu_pointer_to(out);
    launch.buffers[2] = partials;
    return wk_gpu_dispatch(gpu, &launch);
}
