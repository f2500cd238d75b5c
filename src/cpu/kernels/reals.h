// Single elements of any floating dtype, as doubles.
#ifndef WICK_CPU_KERNELS_REALS_H
#define WICK_CPU_KERNELS_REALS_H

#include "cpu/kernels/kernels.h"

// `otherwise` stands for the elements of a view that is NULL.
static inline double real_at(const wk_view *view, int64_t index, double otherwise) {
    if (!view) return otherwise;

    const void *from = element_at(view, index);
    if (view->dtype == WK_F64) return *(const double *)from;
    if (view->dtype == WK_F32) return *(const float *)from;
    return view->dtype == WK_F16 ? wk_f16_to_float(*(const uint16_t *)from) : wk_bf16_to_float(*(const uint16_t *)from);
}

// Does nothing for NULL.
static inline void set_real(const wk_view *view, int64_t index, double value) {
    if (!view) return;

    void *to = element_at(view, index);
    if (view->dtype == WK_F64)
        *(double *)to = value;
    else if (view->dtype == WK_F32)
        *(float *)to = (float)value;
    else
        *(uint16_t *)to = view->dtype == WK_F16 ? wk_float_to_f16((float)value) : wk_float_to_bf16((float)value);
}

#endif
