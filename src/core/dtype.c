// The dtypes' names and sizes.
#include <string.h>

#include <wick/tensor.h>

#include "gpu/kernels/blocks.h"

typedef struct dtype_info {
    const char *name;
    const char *torch_name;
    size_t bytes; // of a block
    int block;    // 0 where values stand alone
} dtype_info;

#define BLOCK_ROW(id, name, values) [WK_##id] = {#name, #id, sizeof(wk_##name), values},

static const dtype_info dtypes[] = {
    [WK_NO_DTYPE] = {"none", "none", 0, 0},
    [WK_BOOL] = {"bool", "bool", 1, 0},
    [WK_U8] = {"u8", "uint8", 1, 0},
    [WK_I8] = {"i8", "int8", 1, 0},
    [WK_I16] = {"i16", "int16", 2, 0},
    [WK_I32] = {"i32", "int32", 4, 0},
    [WK_U32] = {"u32", "uint32", 4, 0},
    [WK_I64] = {"i64", "int64", 8, 0},
    [WK_F16] = {"f16", "float16", 2, 0},
    [WK_BF16] = {"bf16", "bfloat16", 2, 0},
    [WK_F32] = {"f32", "float32", 4, 0},
    [WK_F64] = {"f64", "float64", 8, 0},
    WK_BLOCK_TYPES(BLOCK_ROW) // with GGML's names in place of PyTorch's
};

enum { DTYPE_COUNT = sizeof dtypes / sizeof *dtypes };

static const dtype_info *info(wk_dtype dtype) {
    return &dtypes[(unsigned)dtype < DTYPE_COUNT ? dtype : WK_NO_DTYPE];
}

const char *wk_dtype_name(wk_dtype dtype) {
    return info(dtype)->name;
}

wk_dtype wk_dtype_from_name(const char *name) {
    for (int dtype = WK_NO_DTYPE + 1; name && dtype < DTYPE_COUNT; dtype++)
        if (strcmp(name, dtypes[dtype].name) == 0 || strcmp(name, dtypes[dtype].torch_name) == 0) return dtype;

    wk_fail(WK_INVALID, "there is no dtype called \"%s\"", name ? name : "");
    return WK_NO_DTYPE;
}

bool wk_dtype_is_quantized(wk_dtype dtype) {
    return info(dtype)->block > 0;
}

int64_t wk_dtype_block_size(wk_dtype dtype) {
    return wk_dtype_is_quantized(dtype) ? info(dtype)->block : 1;
}

size_t wk_dtype_bytes(wk_dtype dtype, int64_t count) {
    const dtype_info *type = info(dtype);
    if (count <= 0) return 0;
    return type->bytes * (size_t)(type->block > 0 ? (count - 1) / type->block + 1 : count);
}
