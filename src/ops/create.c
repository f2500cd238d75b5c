// Making tensors.
#include "ops/create.h"

#include <math.h>

#include <wick/create.h>

#include "core/backend.h"
#include "core/number.h"
#include "ops/quantized.h"

wk_status wk_check_creation(const char *function, wk_op op, const wk_device *device, wk_dtype dtype, wk_shape shape) {
    if (!device) return wk_fail_no_device(function);

    wk_status status = op == WK_OP_EMPTY && wk_is_quantized(dtype) ? WK_OK : wk_check_dtype(function, op, dtype);
    if (status == WK_OK) status = wk_check_holds(function, device, dtype);
    if (status == WK_OK) status = wk_check_shape(function, shape);
    return status == WK_OK ? wk_check_whole_blocks(function, dtype, shape) : status;
}

static size_t packed_bytes(wk_dtype dtype, wk_shape shape) {
    const wk_view view = wk_packed_view(NULL, dtype, shape.rank, shape.sizes);
    return wk_dtype_bytes(dtype, wk_view_numel(&view));
}

// Takes over the caller's reference to the storage.
static wk_tensor *packed_tensor(wk_storage *storage, wk_dtype dtype, wk_shape shape) {
    const wk_view view = wk_packed_view(storage, dtype, shape.rank, shape.sizes);
    wk_tensor *tensor = wk_tensor_from_view(&view);
    wk_storage_release(storage);
    return tensor;
}

wk_tensor *wk_empty(wk_device *device, wk_dtype dtype, wk_shape shape) {
    wk_storage *storage;
    if (wk_check_creation("wk_empty", WK_OP_EMPTY, device, dtype, shape) != WK_OK) return wk_error_tensor();
    if (wk_storage_create(device, packed_bytes(dtype, shape), true, &storage) != WK_OK) return wk_error_tensor();
    return packed_tensor(storage, dtype, shape);
}

wk_tensor *wk_from_data(wk_device *device, wk_dtype dtype, wk_shape shape, const void *data) {
    if (wk_check_creation("wk_from_data", WK_OP_EMPTY, device, dtype, shape) != WK_OK) return wk_error_tensor();

    const size_t bytes = packed_bytes(dtype, shape);
    if (!data && bytes > 0) {
        wk_fail(WK_INVALID, "wk_from_data: the data is NULL");
        return wk_error_tensor();
    }

    wk_storage *storage;
    if (wk_storage_create(device, bytes, false, &storage) != WK_OK) return wk_error_tensor();
    if (bytes > 0 && device->backend->upload(device, storage->buffer, 0, data, bytes) != WK_OK) {
        wk_storage_release(storage);
        return wk_error_tensor();
    }
    return packed_tensor(storage, dtype, shape);
}

static wk_status check_wrapping(const wk_device *device, wk_dtype dtype, wk_shape shape, const void *data) {
    const wk_status status = wk_check_creation("wk_wrap", WK_OP_EMPTY, device, dtype, shape);
    if (status != WK_OK) return status;

    if (!device->host_memory)
        return wk_fail(WK_UNSUPPORTED, "wk_wrap: %s cannot use the caller's memory", device->name);
    if (!data && packed_bytes(dtype, shape) > 0) return wk_fail(WK_INVALID, "wk_wrap: the data is NULL");
    if ((uintptr_t)data % (wk_is_quantized(dtype) ? sizeof(uint16_t) : wk_dtype_bytes(dtype, 1)) != 0)
        return wk_fail(WK_INVALID, "wk_wrap: the data is not aligned for %s", wk_dtype_name(dtype));
    return WK_OK;
}

wk_tensor *wk_wrap(wk_device *device, wk_dtype dtype, wk_shape shape, void *data, void *context,
                   void (*release)(void *)) {
    wk_storage *storage;
    if (check_wrapping(device, dtype, shape, data) != WK_OK || wk_storage_create(device, 0, false, &storage) != WK_OK) {
        wk_tensor *error = wk_error_tensor();
        if (release) release(context);
        return error;
    }

    storage->bytes = packed_bytes(dtype, shape);
    storage->buffer = (wk_buffer){data, storage->bytes};
    storage->borrowed = true;
    storage->release = release;
    storage->release_context = context;
    return packed_tensor(storage, dtype, shape);
}

wk_status wk_encode_value(const char *function, wk_dtype dtype, double value, uint64_t *bits) {
    if (dtype == WK_BOOL) {
        *bits = value != 0;
    } else if (dtype == WK_F16) {
        *bits = wk_float_to_f16((float)value);
    } else if (dtype == WK_BF16) {
        *bits = wk_float_to_bf16((float)value);
    } else if (dtype == WK_F32) {
        *bits = wk_float_bits((float)value);
    } else if (dtype == WK_F64) {
        memcpy(bits, &value, sizeof value);
    } else {
        const bool is_signed = dtype != WK_U8 && dtype != WK_U32;
        const double end = ldexp(1, 8 * (int)wk_dtype_bytes(dtype, 1) - is_signed);
        if (!(trunc(value) >= (is_signed ? -end : 0) && value < end))
            return wk_fail(WK_INVALID, "%s: %g is out of range for %s", function, value, wk_dtype_name(dtype));
        *bits = (uint64_t)(int64_t)value;
    }
    return WK_OK;
}

static wk_tensor *filled(const char *function, wk_device *device, wk_dtype dtype, wk_shape shape, double value) {
    wk_application fill = {.op = WK_OP_FILL};
    if (wk_check_creation(function, WK_OP_FULL, device, dtype, shape) != WK_OK ||
        wk_encode_value(function, dtype, value, &fill.attributes.bits) != WK_OK)
        return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    fill.outputs[0] = wk_empty(device, dtype, shape);
    return wk_scope_keep(scope, wk_apply(&fill));
}

wk_tensor *wk_zeros(wk_device *device, wk_dtype dtype, wk_shape shape) {
    return filled("wk_zeros", device, dtype, shape, 0);
}

wk_tensor *wk_ones(wk_device *device, wk_dtype dtype, wk_shape shape) {
    return filled("wk_ones", device, dtype, shape, 1);
}

wk_tensor *wk_full(wk_device *device, wk_dtype dtype, wk_shape shape, double value) {
    return filled("wk_full", device, dtype, shape, value);
}
