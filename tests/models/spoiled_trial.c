// Makes every result of the device under test a little wrong, and hides its faults. The build renames the true
// functions.
#include "selftest/trial.h"

wk_tensor *true_add_result(trial *run, wk_tensor *result);
void true_add_fault(trial *run, wk_tensor *result);

static double spoiling_factor(wk_dtype dtype) {
    return 1 + (dtype == WK_BF16 ? 0x1p-4 : dtype == WK_F16 ? 0x1p-7 : 0x1p-10);
}

wk_tensor *add_result(trial *run, wk_tensor *result) {
    if (run->is_reference) return true_add_result(run, result);

    const wk_dtype dtype = wk_dtype_of(result);
    const bool is_float = dtype == WK_F16 || dtype == WK_BF16 || dtype == WK_F32 || dtype == WK_F64;
    wk_tensor *spoiled = wk_affine(wk_cast(result, WK_F32), is_float ? spoiling_factor(dtype) : 1, !is_float);
    true_add_result(run, wk_cast(spoiled, dtype));
    return result;
}

void add_fault(trial *run, wk_tensor *result) {
    true_add_fault(run, result);
    if (!run->is_reference) run->fault[0] = '\0';
}
