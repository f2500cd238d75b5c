// The names that a PyTorch file may use. Any other is refused.
#include <string.h>

#include "formats/pytorch/objects.h"

#define OBJECT(text, what)                                                                                             \
    { .name = text, .role = WK_TORCH_##what }
#define DTYPE(text, bytes, ours)                                                                                       \
    { .name = "torch." text, .role = WK_TORCH_DTYPE, .element_bytes = bytes, .dtype = ours }
#define STORAGE(text, bytes, ours, theirs)                                                                             \
    { "torch." text "Storage", WK_TORCH_STORAGE, bytes, ours, theirs }

static const wk_torch_name names[] = {
    OBJECT("torch._utils._rebuild_tensor_v2", TENSOR),
    OBJECT("torch._utils._rebuild_tensor", TENSOR),
    OBJECT("torch._utils._rebuild_tensor_v3", TYPED_TENSOR),
    OBJECT("torch._utils._rebuild_parameter", PARAMETER),
    OBJECT("torch._utils._rebuild_parameter_with_state", PARAMETER),
    OBJECT("torch.nn.parameter.Parameter", PARAMETER),
    OBJECT("torch._tensor._rebuild_from_type_v2", WITH_ATTRIBUTES),
    OBJECT("torch.Tensor", TENSOR_CLASS),
    OBJECT("torch.Size", SIZE),
    OBJECT("torch.device", DEVICE),
    OBJECT("collections.OrderedDict", DICT),
    OBJECT("collections.Counter", DICT),

    // Protocol 2 has the names of Python 2.
    OBJECT("builtins.set", SET),
    OBJECT("builtins.frozenset", SET),
    OBJECT("builtins.bytearray", BYTES),
    OBJECT("__builtin__.set", SET),
    OBJECT("__builtin__.frozenset", SET),
    OBJECT("__builtin__.bytearray", BYTES),
    OBJECT("__builtin__.bytes", BYTES),
    OBJECT("_codecs.encode", BYTES),

    STORAGE("Bool", 1, WK_BOOL, NULL),
    STORAGE("Byte", 1, WK_U8, NULL),
    STORAGE("Char", 1, WK_I8, NULL),
    STORAGE("Short", 2, WK_I16, NULL),
    STORAGE("Int", 4, WK_I32, NULL),
    STORAGE("Long", 8, WK_I64, NULL),
    STORAGE("Half", 2, WK_F16, NULL),
    STORAGE("BFloat16", 2, WK_BF16, NULL),
    STORAGE("Float", 4, WK_F32, NULL),
    STORAGE("Double", 8, WK_F64, NULL),
    STORAGE("ComplexFloat", 8, WK_NO_DTYPE, "complex64"),
    STORAGE("ComplexDouble", 16, WK_NO_DTYPE, "complex128"),
    STORAGE("storage.Untyped", 1, WK_U8, NULL),

    DTYPE("bool", 1, WK_BOOL),
    DTYPE("uint8", 1, WK_U8),
    DTYPE("int8", 1, WK_I8),
    DTYPE("int16", 2, WK_I16),
    DTYPE("int32", 4, WK_I32),
    DTYPE("uint32", 4, WK_U32),
    DTYPE("int64", 8, WK_I64),
    DTYPE("float16", 2, WK_F16),
    DTYPE("bfloat16", 2, WK_BF16),
    DTYPE("float32", 4, WK_F32),
    DTYPE("float64", 8, WK_F64),
    DTYPE("uint16", 2, WK_NO_DTYPE),
    DTYPE("uint64", 8, WK_NO_DTYPE),
    DTYPE("complex32", 4, WK_NO_DTYPE),
    DTYPE("complex64", 8, WK_NO_DTYPE),
    DTYPE("complex128", 16, WK_NO_DTYPE),
    DTYPE("float8_e4m3fn", 1, WK_NO_DTYPE),
    DTYPE("float8_e4m3fnuz", 1, WK_NO_DTYPE),
    DTYPE("float8_e5m2", 1, WK_NO_DTYPE),
    DTYPE("float8_e5m2fnuz", 1, WK_NO_DTYPE),
    DTYPE("float8_e8m0fnu", 1, WK_NO_DTYPE),
    DTYPE("float4_e2m1fn_x2", 1, WK_NO_DTYPE),
};

int wk_find_torch_name(const char *name) {
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(names[i].name, name) == 0) return (int)i;
    return -1;
}

const wk_torch_name *wk_torch_name_of(const wk_pickled *value) {
    return value->kind == WK_PICKLED_NAME ? &names[value->integer] : NULL;
}
