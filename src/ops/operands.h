// What every op does with its operands: check them, bring them to the forms of core/call.h, and hand them over.
//
// A check returns a status and leaves the message in the last error; the op then returns wk_error_tensor(). The other
// helpers make temporaries, so they are called inside a scope, and they pass error tensors along.
#ifndef WICK_OPS_OPERANDS_H
#define WICK_OPS_OPERANDS_H

#include <inttypes.h>

#include <wick/views.h>

#include "core/call.h"
#include "core/tensor.h"

// A shape as "[2, 3]". The text lasts to the end of the expression: wk_fail(..., WK_SHAPE_TEXT(wk_shape_of(x))).
typedef struct wk_shape_text {
    char text[WK_MAX_RANK * 22 + 4];
} wk_shape_text;

wk_shape_text wk_format_shape(wk_shape shape);

#define WK_SHAPE_TEXT(shape) wk_format_shape(shape).text
#define WK_SIZES_TEXT(tensor) wk_format_shape(wk_shape_of(tensor)).text

// Fails for an error tensor, for NULL among the first `required` operands, and for operands on different devices.
wk_status wk_check_any_operands(const char *function, int required, int count, wk_tensor *const *operands);

static inline wk_status wk_check_any_operand(const char *function, wk_tensor *operand) {
    return wk_check_any_operands(function, 1, 1, &operand);
}

// The same, and fails for a quantized operand too, as nearly every op must.
wk_status wk_check_operands(const char *function, int required, int count, wk_tensor *const *operands);

static inline wk_status wk_check_operand(const char *function, wk_tensor *operand) {
    return wk_check_operands(function, 1, 1, &operand);
}

// wk_check_operands, and then that the operands share one dtype, which `op` takes.
wk_status wk_check_alike(const char *function, wk_op op, int required, int count, wk_tensor *const *operands);

wk_status wk_check_dtype(const char *function, wk_op op, wk_dtype dtype);
wk_status wk_check_indices(const char *function, const char *what, const wk_tensor *indices);

// Fails for a bad rank, a negative size, or more elements than can be addressed.
wk_status wk_check_shape(const char *function, wk_shape shape);

// Turns a negative axis into its place among `rank` axes. As in PyTorch, a scalar counts as having one.
wk_status wk_resolve_axis(const char *function, int rank, int *axis);

// Fails if several elements of `destination` share one place in memory, or if its axes interleave so that they might.
wk_status wk_check_writable(const char *function, const wk_tensor *destination);

// The shape that both broadcast to; false if there is none.
bool wk_broadcast_shapes(wk_shape a, wk_shape b, wk_shape *result);

// Whether `shape` broadcasts to exactly `target`.
bool wk_broadcasts_to(wk_shape shape, wk_shape target);

// A new contiguous tensor on the device of `like`, and with its dtype.
wk_tensor *wk_empty_as(const wk_tensor *like, wk_shape shape);

// x itself if its last axis is packed, else a contiguous copy.
wk_tensor *wk_with_packed_rows(wk_tensor *x);

// x [..., width] as [rows, width] with a packed last axis. A scalar is one row of one.
wk_tensor *wk_as_rows(wk_tensor *x);

// NULL for NULL, else a contiguous form.
wk_tensor *wk_contiguous_or_null(wk_tensor *x);

// Indices as a contiguous i64 vector; NULL for NULL.
wk_tensor *wk_as_indices(wk_tensor *indices);

// For an op along one axis: checks x and its dtype, and resolves the axis.
wk_status wk_check_along(const char *function, wk_op op, wk_tensor *x, int *axis);

// A scalar's one axis has size 1.
int64_t wk_axis_size(const wk_tensor *x, int axis);

// x as rows along an axis; and the way back, for a result whose rows have `width` entries.
wk_tensor *wk_rows_along(wk_tensor *x, int axis);
wk_tensor *wk_restore_axes(wk_tensor *rows, const wk_tensor *x, int axis, int64_t width);

// The narrowest dtype that holds both, as PyTorch's promote_types has it.
wk_dtype wk_promote(wk_dtype a, wk_dtype b);

typedef struct wk_application {
    wk_op op;
    wk_tensor *inputs[WK_MAX_INPUTS];
    wk_tensor *outputs[WK_MAX_OUTPUTS];
    wk_attributes attributes;
} wk_application;

// Runs or records the op, unless its output is empty. Returns the first output, with no new reference, or an error
// tensor.
wk_tensor *wk_apply(const wk_application *application);

#endif
