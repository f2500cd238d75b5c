// Numbers: the operands that stand for Python's scalars.
#include "ops/numbers.h"

#include "core/capture.h"
#include "core/convert.h"
#include "ops/create.h"

static wk_tensor *number_of(wk_dtype dtype, const void *value) {
    // Opening a device takes a lock, and every op with a number comes through here.
    static wk_device *_Atomic known_cpu;
    wk_device *cpu = atomic_load_explicit(&known_cpu, memory_order_acquire);
    if (!cpu) known_cpu = cpu = wk_device_open("cpu");

    wk_tensor *number = wk_from_data(cpu, dtype, WK_SHAPE(), value);
    if (number->status == WK_OK) number->is_number = true;
    return number;
}

wk_tensor *wk_number(double value) {
    return number_of(WK_F64, &value);
}

wk_tensor *wk_integer(int64_t value) {
    return number_of(WK_I64, &value);
}

wk_tensor *wk_boolean(bool value) {
    return number_of(WK_BOOL, &value);
}

wk_status wk_value_as(const char *function, const wk_tensor *operand, wk_dtype dtype, uint64_t *bits) {
    const wk_view *view = &operand->view;
    const wk_status status = wk_check_has_values(function, view->storage);
    *bits = 0;
    if (status == WK_OK)
        wk_convert(bits, dtype, (const char *)view->storage->buffer.handle + wk_view_byte_offset(view), view->dtype, 1);
    return status;
}

wk_status wk_check_range(const char *function, const wk_tensor *operand, wk_dtype dtype) {
    if (!(WK_INTEGERS >> dtype & 1) || (dtype == WK_I64 && !(WK_REALS >> operand->view.dtype & 1))) return WK_OK;

    uint64_t bits;
    const wk_status status = wk_value_as(function, operand, WK_F64, &bits);
    if (status != WK_OK) return status;

    double value;
    memcpy(&value, &bits, sizeof value);
    return wk_encode_value(function, dtype, value, &bits);
}
