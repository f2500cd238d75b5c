// How views look to a kernel: their types, their reach and their alignment.
#include "gpu/ops.h"

const char *wk_gpu_type(wk_dtype dtype) {
    static const char *const names[] = {
        [WK_BOOL] = "bool",   [WK_U8] = "uchar",  [WK_I8] = "int8_t",  [WK_I16] = "short",
        [WK_I32] = "int",     [WK_U32] = "uint",  [WK_I64] = "long",   [WK_F16] = "half",
        [WK_BF16] = "bfloat", [WK_F32] = "float", [WK_F64] = "double",
    };
    return names[dtype];
}

const char *wk_gpu_bits_type(wk_dtype dtype) {
    static const char *const names[] = {[1] = "uchar", [2] = "ushort", [4] = "uint", [8] = "ulong"};
    return names[wk_dtype_bytes(dtype, 1)];
}

const char *wk_gpu_index_type(int64_t limit) {
    // Half of uint's range, which leaves room for the threads that round a grid up.
    return limit <= INT32_MAX ? "uint" : "ulong";
}

int64_t wk_gpu_span(const wk_view *view) {
    int64_t span = 1;
    for (int axis = 0; axis < view->rank; axis++) span += (view->sizes[axis] - 1) * view->strides[axis];
    return span;
}

bool wk_gpu_rows_aligned(const wk_view *view, int width) {
    if (!view) return true;

    for (int axis = 0; axis < view->rank - 1; axis++)
        if (view->sizes[axis] > 1 && view->strides[axis] % width != 0) return false;
    return view->offset % width == 0;
}

int wk_gpu_width_dividing(wk_dtype dtype, int64_t bits) {
    const int width = WK_CHUNK_BYTES / (int)wk_dtype_bytes(dtype, 1);
    return bits % width == 0 ? width : bits % (width / 2) == 0 ? width / 2 : 1;
}

int wk_gpu_chunk_width(const wk_view *const *views, int count) {
    const int width = WK_CHUNK_BYTES / (int)wk_dtype_bytes(views[0]->dtype, 1);
    for (int i = 0; i < count; i++)
        if (views[i] && (views[i]->sizes[views[i]->rank - 1] % width != 0 || !wk_gpu_rows_aligned(views[i], width)))
            return 1;
    return width;
}
