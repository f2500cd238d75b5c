// Tensors: making them, owning them, asking about them and reading them.
//
// A function that returns a tensor never returns NULL. On failure it returns an error tensor, which later ops pass
// along until wk_check or wk_read reports the first cause. The result belongs to this thread's innermost open scope,
// or to the caller where none is open. Arguments are only borrowed.
#ifndef WICK_TENSOR_H
#define WICK_TENSOR_H

#include <wick/device.h>

typedef struct wk_tensor wk_tensor;

// Zero is no dtype: in an options struct it asks for the default.
typedef enum wk_dtype {
    WK_NO_DTYPE = 0,
    WK_BOOL = 1,
    WK_U8 = 2,
    WK_I8 = 3,
    WK_I16 = 4,
    WK_I32 = 5,
    WK_U32 = 6,
    WK_I64 = 7,
    WK_F16 = 8,
    WK_BF16 = 9,
    WK_F32 = 10,
    WK_F64 = 11,

    // Quantized, in GGML's blocks: of 32 values, and from WK_Q2_K on of 256. See quantize.h.
    WK_Q4_0 = 12,
    WK_Q4_1 = 13,
    WK_Q5_0 = 14,
    WK_Q5_1 = 15,
    WK_Q8_0 = 16,
    WK_Q2_K = 17,
    WK_Q3_K = 18,
    WK_Q4_K = 19,
    WK_Q5_K = 20,
    WK_Q6_K = 21,
} wk_dtype;

// "f32", "bf16" and so on; "none" for anything that is not a dtype.
WK_API const char *wk_dtype_name(wk_dtype dtype);

// The dtype with Wick's name ("bf16", "q4_k"), PyTorch's ("bfloat16") or GGML's for a quantized one ("Q4_K").
// WK_NO_DTYPE, with an error set, for other names.
WK_API wk_dtype wk_dtype_from_name(const char *name);

WK_API bool wk_dtype_is_quantized(wk_dtype dtype);

// The elements in one of a quantized dtype's blocks; 1 for any other dtype.
WK_API int64_t wk_dtype_block_size(wk_dtype dtype);

// The bytes that `count` packed elements take, in whole blocks.
WK_API size_t wk_dtype_bytes(wk_dtype dtype, int64_t count);

enum { WK_MAX_RANK = 8 };

// A list of sizes, or of axes. Write WK_SHAPE(2, 3), or WK_SHAPE() for a scalar.
typedef struct wk_shape {
    int rank;
    int64_t sizes[WK_MAX_RANK];
} wk_shape;

// A shape from an array. A rank past WK_MAX_RANK is kept, so that the call that receives the shape refuses it.
WK_API wk_shape wk_make_shape(const int64_t *sizes, int rank);

#ifdef __cplusplus
extern "C++" template <typename... Sizes> inline wk_shape wk_shape_of_sizes(Sizes... sizes) {
    return wk_shape{static_cast<int>(sizeof...(sizes)), {static_cast<int64_t>(sizes)...}};
}
#define WK_SHAPE(...) wk_shape_of_sizes(__VA_ARGS__)
#else
#define WK_SHAPE(...)                                                                                                  \
    wk_make_shape((int64_t[]){0, __VA_ARGS__} + 1, (int)(sizeof((int64_t[]){0, __VA_ARGS__}) / sizeof(int64_t)) - 1)
#endif

#define WK_AXES(...) WK_SHAPE(__VA_ARGS__)
#define WK_ALL_AXES WK_SHAPE()

// Ownership

typedef struct wk_scope {
    uint32_t depth;
    uint32_t serial;
    size_t mark;
} wk_scope;

// Opens a scope on this thread.
WK_API wk_scope wk_scope_begin(void);

// Ends the scope, and any still open inside it, and releases the tensors that they own. Ending it again does nothing.
WK_API void wk_scope_end(wk_scope scope);

// Ends the scope and returns `tensor`, which now belongs to the enclosing scope, or to the caller if there is none.
WK_API wk_tensor *wk_scope_keep(wk_scope scope, wk_tensor *tensor);

// Takes a reference that outlives every scope, and returns `tensor`. NULL is allowed.
WK_API wk_tensor *wk_retain(wk_tensor *tensor);

// Drops a reference that the caller owns: one from wk_retain, or a result made outside any scope. NULL is allowed.
WK_API void wk_release(wk_tensor *tensor);

// Errors

// WK_OK, or an error tensor's status, with its message left in wk_last_error(). Does not wait for the device.
WK_API wk_status wk_check(const wk_tensor *tensor);

// An error tensor that carries this thread's last error: what a function returns after wk_fail or a failed call.
WK_API wk_tensor *wk_error_tensor(void);

// Making tensors

// Copies packed, row-major `data`, which the caller may free as soon as the call returns.
WK_API wk_tensor *wk_from_data(wk_device *device, wk_dtype dtype, wk_shape shape, const void *data);

// A tensor over the caller's own packed, row-major memory, aligned to the dtype (blocks to 2 bytes), on the CPU device.
// `release(context)`, unless NULL, is called exactly once, on any thread: when no view, graph or queued work uses
// the memory any more, or at once if this call fails.
WK_API wk_tensor *wk_wrap(wk_device *device, wk_dtype dtype, wk_shape shape, void *data, void *context,
                          void (*release)(void *context));

// A tensor whose values are undefined until they are written.
WK_API wk_tensor *wk_empty(wk_device *device, wk_dtype dtype, wk_shape shape);
WK_API wk_tensor *wk_zeros(wk_device *device, wk_dtype dtype, wk_shape shape);

// Fails if `value` is out of an integer dtype's range.
WK_API wk_tensor *wk_full(wk_device *device, wk_dtype dtype, wk_shape shape, double value);

// Numbers, which stand for Python's in an elementwise op: wk_mul(x, wk_number(0.5)). Each is a CPU tensor of rank 0
// (f64, i64 or bool) that goes with a tensor on any device, and changes the result's dtype only by its kind.
WK_API wk_tensor *wk_number(double value);
WK_API wk_tensor *wk_integer(int64_t value);
WK_API wk_tensor *wk_boolean(bool value);

// Asking. An error tensor has no device (NULL), no dtype, rank 0 and no elements.

WK_API wk_device *wk_device_of(const wk_tensor *tensor);
WK_API wk_dtype wk_dtype_of(const wk_tensor *tensor);
WK_API wk_shape wk_shape_of(const wk_tensor *tensor);
WK_API int wk_rank(const wk_tensor *tensor);
WK_API int64_t wk_numel(const wk_tensor *tensor);
WK_API bool wk_is_contiguous(const wk_tensor *tensor);

// An axis's size, and its stride in elements. Negative axes count from the end. Where there is no such axis they
// give WK_NO_SIZE, which no op takes for a wildcard or an index.
enum { WK_NO_SIZE = INT32_MIN };
WK_API int64_t wk_size(const wk_tensor *tensor, int axis);
WK_API int64_t wk_stride(const wk_tensor *tensor, int axis);

// Reading and writing

// Waits for the values and copies them to `out`, packed and row-major, in the tensor's own dtype. `bytes` must be
// their exact size, which catches a buffer of the wrong type.
WK_API wk_status wk_read(wk_tensor *tensor, void *out, size_t bytes);

// Overwrites the values, in order with queued work, from exactly as many packed bytes as the tensor has.
// This is how a captured graph gets new inputs.
WK_API wk_status wk_write(wk_tensor *tensor, const void *data, size_t bytes);

// The values as NumPy's str() lays them out, with the middle of a large tensor left out. Free the text with wk_free.
// NULL on failure.
WK_API char *wk_to_string(wk_tensor *tensor);

#endif
