// cuBLASLt's product, as its manual describes it: D = alpha op(A) op(B) + beta C + bias, in column-major order.
#include "gpu/fake_cublas.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include "core/number.h"
#include "gpu/cuda/libraries.h"

fake_cublas_state fake_cublas;
wk_cublas_library wk_cublas;

// What the opaque structs hold here.
typedef struct __attribute__((may_alias)) layout {
    wk_dtype dtype;
    int32_t batch;
    int64_t sizes[2];
    int64_t leading;
    int64_t batch_stride;
} layout;

typedef struct __attribute__((may_alias)) operation {
    bool wide;
    cublasOperation_t transposes[2];
    cublasLtEpilogue_t epilogue;
    const void *bias;
} operation;

typedef struct __attribute__((may_alias)) alignments {
    uint32_t bytes[4];
} alignments;

double get_real(wk_dtype dtype, const void *array, int64_t i) {
    if (dtype == WK_F64) return ((const double *)array)[i];
    if (dtype == WK_F32) return ((const float *)array)[i];
    return (dtype == WK_F16 ? wk_f16_to_float : wk_bf16_to_float)(((const uint16_t *)array)[i]);
}

void set_real(wk_dtype dtype, void *array, int64_t i, double value) {
    if (dtype == WK_F64)
        ((double *)array)[i] = value;
    else if (dtype == WK_F32)
        ((float *)array)[i] = (float)value;
    else
        ((uint16_t *)array)[i] = (dtype == WK_F16 ? wk_float_to_f16 : wk_float_to_bf16)((float)value);
}

static cublasStatus_t take(void *field, size_t size, const void *value, size_t bytes) {
    assert_int_equal(bytes, size);
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t create(cublasLtHandle_t *handle) {
    *handle = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t init_layout(cublasLtMatrixLayout_t made, size_t size, cudaDataType type, uint64_t rows,
                                  uint64_t columns, int64_t leading) {
    const wk_dtype half = type == CUDA_R_16F ? WK_F16 : WK_BF16;
    const wk_dtype dtype = type == CUDA_R_64F ? WK_F64 : type == CUDA_R_32F ? WK_F32 : half;
    assert_true(size >= sizeof(layout) && leading >= (int64_t)rows);
    *(layout *)made = (layout){dtype, 1, {(int64_t)rows, (int64_t)columns}, leading, 0};
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_layout(cublasLtMatrixLayout_t made, cublasLtMatrixLayoutAttribute_t which, const void *value,
                                 size_t bytes) {
    layout *matrix = (layout *)made;
    if (which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return take(&matrix->batch, sizeof(int32_t), value, bytes);
    assert_int_equal(which, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    return take(&matrix->batch_stride, sizeof(int64_t), value, bytes);
}

static cublasStatus_t init_operation(cublasLtMatmulDesc_t made, size_t size, cublasComputeType_t sums,
                                     cudaDataType scales) {
    const bool wide = sums == CUBLAS_COMPUTE_64F;
    assert_true(size >= sizeof(operation) && (wide || sums == CUBLAS_COMPUTE_32F));
    assert_int_equal(scales, wide ? CUDA_R_64F : CUDA_R_32F);
    *(operation *)made = (operation){.wide = wide, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_operation(cublasLtMatmulDesc_t made, cublasLtMatmulDescAttributes_t which, const void *value,
                                    size_t bytes) {
    operation *how = (operation *)made;
    if (which == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return take((void *)&how->bias, sizeof(void *), value, bytes);
    if (which == CUBLASLT_MATMUL_DESC_EPILOGUE) return take(&how->epilogue, sizeof(uint32_t), value, bytes);
    assert_true(which == CUBLASLT_MATMUL_DESC_TRANSA || which == CUBLASLT_MATMUL_DESC_TRANSB);
    return take(&how->transposes[which == CUBLASLT_MATMUL_DESC_TRANSB], sizeof(int32_t), value, bytes);
}

static cublasStatus_t init_wishes(cublasLtMatmulPreference_t made, size_t size) {
    assert_true(size >= sizeof(alignments));
    *(alignments *)made = (alignments){{256, 256, 256, 256}};
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_wish(cublasLtMatmulPreference_t made, cublasLtMatmulPreferenceAttributes_t which,
                               const void *value, size_t bytes) {
    const int operand = (int)which - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (operand < 0 || operand > 3) return CUBLAS_STATUS_SUCCESS;
    return take(&((alignments *)made)->bytes[operand], sizeof(uint32_t), value, bytes);
}

// The algorithm needs all the alignment that it was promised.
static cublasStatus_t choose(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, cublasLtMatrixLayout_t a,
                             cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                             cublasLtMatmulPreference_t wishes, int wanted, cublasLtMatmulHeuristicResult_t choices[],
                             int *found) {
    (void)handle, (void)how, (void)a, (void)b, (void)c, (void)d;
    *(alignments *)&choices->algo = *(alignments *)wishes;
    choices->workspaceSize = 256;
    *found = fake_cublas.declines ? 0 : wanted;
    return CUBLAS_STATUS_SUCCESS;
}

static int64_t place(const layout *matrix, int64_t batch, int64_t row, int64_t column, bool transposed) {
    return batch * matrix->batch_stride +
           (transposed ? column + row * matrix->leading : row + column * matrix->leading);
}

static void check_operands(const operation *how, const layout *const matrices[4], const void *const data[4],
                           const alignments *needed) {
    for (int i = 0; i < 4; i++) {
        const layout *matrix = matrices[i];
        assert_in_range(matrix->batch, 1, UINT16_MAX);
        assert_int_equal(matrix->batch, matrices[0]->batch);
        assert_int_equal(matrix->dtype == WK_F64, how->wide);
        assert_true(matrix->dtype == matrices[0]->dtype || (i >= 2 && matrix->dtype == WK_F32));
        assert_int_equal((uintptr_t)data[i] % needed->bytes[i], 0);
        if (matrix->batch > 1)
            assert_int_equal(wk_dtype_bytes(matrix->dtype, matrix->batch_stride) % needed->bytes[i], 0);

        // Else the bias would be added after rounding.
        if (how->epilogue == CUBLASLT_EPILOGUE_BIAS)
            assert_int_equal(
                ((uintptr_t)how->bias | needed->bytes[i] | wk_dtype_bytes(matrix->dtype, matrix->leading)) % 16, 0);
    }
}

static cublasStatus_t multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void *alpha,
                               const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                               cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                               cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                               const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t bytes,
                               cudaStream_t stream) {
    (void)handle, (void)stream;
    const operation *how = (operation *)description;
    const layout *const in[] = {(layout *)a_layout, (layout *)b_layout, (layout *)c_layout, (layout *)d_layout};
    const layout *out = in[3];
    const bool turned[] = {how->transposes[0] == CUBLAS_OP_T, how->transposes[1] == CUBLAS_OP_T};
    const bool biased = how->epilogue == CUBLASLT_EPILOGUE_BIAS;
    const int64_t depth = in[0]->sizes[!turned[0]];
    check_operands(how, in, (const void *[]){a, b, c, d}, (const alignments *)algorithm);
    assert_true(workspace && bytes >= 256);
    assert_int_equal(in[0]->sizes[turned[0]], out->sizes[0]);
    assert_int_equal(in[1]->sizes[!turned[1]], out->sizes[1]);
    assert_int_equal(in[1]->sizes[turned[1]], depth);

    const double scale = get_real(how->wide ? WK_F64 : WK_F32, alpha, 0);
    const double kept = get_real(how->wide ? WK_F64 : WK_F32, beta, 0);
    for (int64_t i = 0; i < out->batch * out->sizes[0] * out->sizes[1]; i++) {
        const int64_t row = i % out->sizes[0];
        const int64_t column = i / out->sizes[0] % out->sizes[1];
        const int64_t batch = i / out->sizes[0] / out->sizes[1];

        double sum = biased ? get_real(out->dtype, how->bias, row) : 0;
        if (kept != 0) sum += kept * get_real(in[2]->dtype, c, place(in[2], batch, row, column, false));
        for (int64_t step = 0; step < depth; step++)
            sum += scale * get_real(in[0]->dtype, a, place(in[0], batch, row, step, turned[0])) *
                   get_real(in[1]->dtype, b, place(in[1], batch, step, column, turned[1]));
        set_real(out->dtype, d, place(out, batch, row, column, false), sum);
    }

    fake_cublas.products++;
    fake_cublas.fused_biases += biased;
    return CUBLAS_STATUS_SUCCESS;
}

const char *wk_load_cublas(void) {
    wk_cublas = (wk_cublas_library){
        .cublasLtCreate = create,
        .cublasLtMatmul = multiply,
        .cublasLtMatmulAlgoGetHeuristic = choose,
        .cublasLtMatmulDescInit_internal = init_operation,
        .cublasLtMatmulDescSetAttribute = set_operation,
        .cublasLtMatmulPreferenceInit_internal = init_wishes,
        .cublasLtMatmulPreferenceSetAttribute = set_wish,
        .cublasLtMatrixLayoutInit_internal = init_layout,
        .cublasLtMatrixLayoutSetAttribute = set_layout,
    };
    return NULL;
}
