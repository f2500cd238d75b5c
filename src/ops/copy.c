// Moving values: between layouts, dtypes and devices, and to and from the caller's memory.
#include "autograd/record.h"
#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/graph.h"
#include "core/last_error.h"
#include "ops/numbers.h"
#include "ops/quantized.h"

static size_t byte_count(const wk_tensor *x) {
    return wk_dtype_bytes(wk_dtype_of(x), wk_numel(x));
}

static wk_status check_copyable(const char *function, wk_tensor *x) {
    const wk_status status = wk_check_any_operand(function, x);
    return status == WK_OK ? wk_check_block_rows(function, x) : status;
}

// Blocks are only ever copied as they are.
static wk_status check_conversion(const char *function, wk_dtype from, wk_dtype to) {
    if (from == to) return WK_OK;
    if (!wk_is_quantized(from) && !wk_is_quantized(to)) return wk_check_dtype(function, WK_OP_COPY, to);
    return wk_fail(WK_UNSUPPORTED, "%s: cannot convert %s to %s; use %s", function, wk_dtype_name(from),
                   wk_dtype_name(to), wk_is_quantized(from) ? "wk_dequantize" : "wk_quantize");
}

static wk_tensor *converted_copy(wk_op op, wk_tensor *x, wk_dtype dtype) {
    wk_record record = {op, &wk_identity_rule, {x}, WK_NO_SETTINGS};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(wk_device_of(x), dtype, wk_shape_of(x));
    out = wk_apply(&(wk_application){.op = WK_OP_COPY, .inputs = {x}, .outputs = {out}});
    return wk_scope_keep(scope, wk_end_record(&record, out));
}

wk_tensor *wk_clone(wk_tensor *x) {
    return check_copyable("wk_clone", x) == WK_OK ? converted_copy(WK_OP_CLONE, x, wk_dtype_of(x)) : wk_error_tensor();
}

wk_tensor *wk_contiguous(wk_tensor *x) {
    if (check_copyable("wk_contiguous", x) != WK_OK) return wk_error_tensor();
    return wk_is_contiguous(x) ? wk_tensor_again(x) : converted_copy(WK_OP_CONTIGUOUS, x, wk_dtype_of(x));
}

wk_tensor *wk_cast(wk_tensor *x, wk_dtype dtype) {
    if (wk_check_any_operand("wk_cast", x) != WK_OK || check_conversion("wk_cast", wk_dtype_of(x), dtype) != WK_OK ||
        wk_check_holds("wk_cast", wk_device_of(x), dtype) != WK_OK)
        return wk_error_tensor();
    return dtype == wk_dtype_of(x) ? wk_tensor_again(x) : converted_copy(WK_OP_CAST, x, dtype);
}

// The next three take contiguous tensors that are not empty.

static wk_status download(const wk_tensor *x, void *data) {
    wk_device *device = wk_device_of(x);
    return device->backend->download(device, x->view.storage->buffer, wk_view_byte_offset(&x->view), data,
                                     byte_count(x));
}

static wk_status upload(const wk_tensor *x, const void *data) {
    wk_device *device = wk_device_of(x);
    return device->backend->upload(device, x->view.storage->buffer, wk_view_byte_offset(&x->view), data, byte_count(x));
}

static void *host_address(const wk_tensor *x) {
    return (char *)x->view.storage->buffer.handle + wk_view_byte_offset(&x->view);
}

static wk_status transfer(const wk_tensor *source, const wk_tensor *destination) {
    if (wk_device_of(source)->host_memory) return upload(destination, host_address(source));
    if (wk_device_of(destination)->host_memory) return download(source, host_address(destination));

    void *staged = malloc(byte_count(source));
    if (!staged) return wk_fail_host_memory();

    wk_status status = download(source, staged);
    if (status == WK_OK) status = upload(destination, staged);
    free(staged);
    return status;
}

wk_tensor *wk_to(wk_tensor *x, wk_device *device) {
    if (wk_check_any_operand("wk_to", x) != WK_OK) return wk_error_tensor();
    if (device == wk_device_of(x)) return wk_tensor_again(x);
    if (!device) {
        wk_fail_no_device("wk_to");
        return wk_error_tensor();
    }
    if (wk_check_holds("wk_to", device, wk_dtype_of(x)) != WK_OK || wk_check_block_rows("wk_to", x) != WK_OK ||
        wk_check_accessible("wk_to", x->view.storage) != WK_OK)
        return wk_error_tensor();

    wk_record record = {WK_OP_TO, &wk_identity_rule, {x}, WK_NO_SETTINGS};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *packed = wk_unpacked(wk_contiguous(x));
    wk_tensor *out = wk_empty(device, wk_dtype_of(x), wk_shape_of(x));

    wk_status status = wk_check(packed);
    if (status == WK_OK) status = wk_check(out);
    if (status == WK_OK) status = wk_numel(x) > 0 ? transfer(packed, out) : wk_synchronize(wk_device_of(x));
    return wk_scope_keep(scope, wk_end_record(&record, status == WK_OK ? out : wk_error_tensor()));
}

static wk_tensor *fill_with(wk_tensor *destination, const wk_tensor *value) {
    const wk_dtype dtype = wk_dtype_of(destination);
    wk_application fill = {.op = WK_OP_FILL, .outputs = {destination}};
    if ((value->is_number && wk_check_range("wk_copy_", value, dtype) != WK_OK) ||
        wk_value_as("wk_copy_", value, dtype, &fill.attributes.bits) != WK_OK)
        return wk_error_tensor();

    wk_tensor *filled = wk_apply(&fill);
    return filled == destination ? wk_tensor_again(destination) : filled;
}

static wk_tensor *copy_into(wk_tensor *destination, wk_tensor *source) {
    wk_device *device = wk_device_of(destination);
    if (wk_goes_by_value(source, device)) return fill_with(destination, source);

    if (wk_views_equal(&source->view, &destination->view)) return wk_tensor_again(destination);

    const wk_scope scope = wk_scope_begin();
    if (wk_views_overlap(&source->view, &destination->view)) source = wk_clone(source);
    if (device->lacks_f64 && wk_dtype_of(source) == WK_F64) source = wk_cast(source, wk_dtype_of(destination));
    source = wk_to(source, device);
    source = wk_expand(source, wk_shape_of(destination));
    return wk_scope_keep(scope,
                         wk_apply(&(wk_application){.op = WK_OP_COPY, .inputs = {source}, .outputs = {destination}}));
}

wk_tensor *wk_copy_(wk_tensor *destination, wk_tensor *source) {
    if (check_copyable("wk_copy_", destination) != WK_OK || check_copyable("wk_copy_", source) != WK_OK ||
        check_conversion("wk_copy_", wk_dtype_of(source), wk_dtype_of(destination)) != WK_OK ||
        wk_check_writable("wk_copy_", destination) != WK_OK)
        return wk_error_tensor();
    if (!wk_broadcasts_to(wk_shape_of(source), wk_shape_of(destination))) {
        wk_fail(WK_INVALID, "wk_copy_: cannot copy %s into %s", WK_SIZES_TEXT(source), WK_SIZES_TEXT(destination));
        return wk_error_tensor();
    }

    wk_record record = {WK_OP_COPY, &wk_copy_rule, {destination, source}, .destination = destination};
    if (wk_begin_record_in_place("wk_copy_", &record) != WK_OK) return wk_error_tensor();
    return wk_end_record(&record, copy_into(destination, source));
}

static wk_status check_access(const char *function, wk_tensor *tensor, const void *data, size_t bytes) {
    wk_status status = check_copyable(function, tensor);
    if (status == WK_OK) status = wk_check_accessible(function, tensor->view.storage);
    if (status != WK_OK) return status;

    if (bytes != byte_count(tensor))
        return wk_fail(WK_INVALID, "%s: %s %s takes %zu bytes, but %zu were given", function,
                       wk_dtype_name(wk_dtype_of(tensor)), WK_SIZES_TEXT(tensor), byte_count(tensor), bytes);
    if (!data && byte_count(tensor) > 0) return wk_fail(WK_INVALID, "%s: the data pointer is NULL", function);
    return WK_OK;
}

wk_status wk_read(wk_tensor *tensor, void *out, size_t bytes) {
    wk_status status = check_access("wk_read", tensor, out, bytes);
    if (status != WK_OK) return status;

    // An op with an empty result may still have met a bad index.
    if (wk_numel(tensor) == 0) return wk_synchronize(wk_device_of(tensor));

    const wk_scope scope = wk_scope_begin();
    wk_tensor *packed = wk_unpacked(wk_contiguous(tensor));
    status = wk_check(packed);
    if (status == WK_OK) status = download(packed, out);
    wk_scope_end(scope);
    return status;
}

wk_status wk_graph_run_after_read(wk_graph *graph, wk_tensor *tensor, void *out, size_t bytes) {
    const char *function = "wk_graph_run_after_read";
    if (!graph) return wk_fail_null(function, "graph");

    wk_status status = check_access(function, tensor, out, bytes);
    if (status != WK_OK) return status;
    if (wk_device_of(tensor) != graph->device)
        return wk_fail(WK_INVALID, "%s: the tensor is on %s, and the graph on %s", function, wk_device_of(tensor)->name,
                       graph->device->name);
    if (wk_graph_can_follow_read(graph, &tensor->view)) return wk_graph_follow_read(graph, &tensor->view, out);

    status = wk_read(tensor, out, bytes);
    return status == WK_OK ? wk_graph_run(graph) : status;
}

wk_status wk_write(wk_tensor *tensor, const void *data, size_t bytes) {
    wk_status status = check_access("wk_write", tensor, data, bytes);
    if (status == WK_OK) status = wk_check_writable("wk_write", tensor);
    if (status != WK_OK || wk_numel(tensor) == 0) return status;
    wk_storage_note_write(tensor->view.storage);
    if (wk_is_contiguous(tensor)) return upload(tensor, data);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *packed = wk_from_data(wk_device_of(tensor), wk_dtype_of(tensor), wk_shape_of(tensor), data);
    status = wk_check(wk_copy_(wk_detach(tensor), packed));
    wk_scope_end(scope);
    return status;
}
