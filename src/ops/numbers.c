// Numbers: the operands that stand for Python's scalars.
#include "core/tensor.h"

static wk_tensor *number_of(wk_dtype dtype, const void *value) {
    wk_tensor *number = wk_from_data(wk_device_open("cpu"), dtype, WK_SHAPE(), value);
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
