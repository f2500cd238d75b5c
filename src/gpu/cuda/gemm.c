// Matrix products through cuBLASLt. It thinks in column-major order, so it is asked for the transposed product,
// out^T = b^T a^T, whose memory is the row-major result.
#include "core/array.h"
#include "core/hash.h"
#include "gpu/cuda/driver.h"
#include "gpu/ops.h"

enum { MAX_WORKSPACE = 32 << 20, CACHED_PLANS = 128, MOST_USEFUL_ALIGNMENT = 16 };

// All that a plan depends on. Every field is 64 bits wide, so it can be hashed and compared as bytes.
typedef struct problem {
    wk_gemm_parameters shape;
    int64_t dtype;
    int64_t out_dtype;
    int64_t adds_bias;
    int64_t alignments[4]; // of b, a, out and out again: cuBLAS's A, B, C and D
} problem;

typedef struct plan {
    problem key;
    bool usable;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t first;
    cublasLtMatrixLayoutOpaque_t second;
    cublasLtMatrixLayoutOpaque_t out;
    cublasLtMatmulHeuristicResult_t choice;
} plan;

typedef struct wk_cuda_blas {
    cublasLtHandle_t handle;
    plan plans[CACHED_PLANS]; // by hash; a newcomer replaces what was there
} wk_cuda_blas;

static wk_status check(const wk_gpu *gpu, cublasStatus_t result) {
    if (result == CUBLAS_STATUS_SUCCESS) return WK_OK;
    return wk_fail(result == CUBLAS_STATUS_ALLOC_FAILED ? WK_NO_MEMORY : WK_DEVICE, "%s failed in cuBLASLt: %s",
                   gpu->device->name, wk_cublas.cublasLtGetStatusString(result));
}

static wk_status start_blas(wk_cuda *cuda) {
    wk_cuda_blas *blas = calloc(1, sizeof *blas);
    if (!blas) return wk_fail_host_memory();

    const wk_status status = check(&cuda->gpu, wk_cublas.cublasLtCreate(&blas->handle));
    if (status == WK_OK)
        cuda->blas = blas;
    else
        free(blas);
    return status;
}

static int64_t alignment_of(wk_gpu_pointer pointer, wk_dtype dtype, int64_t batch_stride) {
    const size_t bits = pointer.offset | wk_dtype_bytes(dtype, batch_stride) | MOST_USEFUL_ALIGNMENT;
    return (int64_t)(bits & -bits);
}

// Only cuBLASLt's kernels for aligned rows add a bias before they round. The others leave it to a second pass.
static bool has_aligned_rows(const wk_gpu_gemm *gemm) {
    const wk_gemm_parameters *shape = &gemm->shape;
    int64_t bits = shape->n | shape->k | gemm->bias->offset | gemm->out->offset;
    for (int axis = 0; axis < 3; axis++) {
        if (shape->a_strides[axis] != 1) bits |= shape->a_strides[axis];
        if (shape->b_strides[axis] != 1) bits |= shape->b_strides[axis];
    }
    if (shape->a_strides[2] != 1) bits |= shape->m;
    return ((size_t)bits * wk_dtype_bytes(gemm->dtype, 1) | gemm->a.offset | gemm->b.offset) % MOST_USEFUL_ALIGNMENT ==
           0;
}

static problem problem_of(const wk_gpu_gemm *gemm) {
    const wk_gemm_parameters *shape = &gemm->shape;
    const int64_t out_stride = shape->batch > 1 ? shape->m * shape->n : 0;
    const int64_t out_alignment = alignment_of(wk_gpu_pointer_to(gemm->out), gemm->out->dtype, out_stride);
    return (problem){
        .shape = *shape,
        .dtype = gemm->dtype,
        .out_dtype = gemm->out->dtype,
        .adds_bias = gemm->bias != NULL,
        .alignments = {alignment_of(gemm->b, gemm->dtype, shape->b_strides[0]),
                       alignment_of(gemm->a, gemm->dtype, shape->a_strides[0]), out_alignment, out_alignment},
    };
}

// Describes the transpose of a [rows, columns] matrix: as it lies if it is row-major, else as one to be transposed.
static bool describe_matrix(cublasLtMatrixLayout_t layout, const problem *key, int64_t dtype, int64_t rows,
                            int64_t columns, const int64_t strides[3], cublasOperation_t *operation) {
    const cudaDataType type = dtype == WK_F32 ? CUDA_R_32F : dtype == WK_F16 ? CUDA_R_16F : CUDA_R_16BF;
    const bool row_major = strides[2] == 1 && strides[1] >= columns;
    const int64_t packed = row_major ? columns : rows;
    const int64_t lines = row_major ? rows : columns;
    const int64_t leading = row_major ? strides[1] : strides[2];
    const int32_t batch = (int32_t)key->shape.batch;
    *operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;

    return leading >= packed && leading <= INT32_MAX && lines <= INT32_MAX && batch == key->shape.batch &&
           !wk_cublas.cublasLtMatrixLayoutInit_internal(layout, sizeof *layout, type, (uint64_t)packed, (uint64_t)lines,
                                                        leading) &&
           !wk_cublas.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                                       sizeof batch) &&
           !wk_cublas.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &strides[0],
                                                       sizeof *strides);
}

static bool set_option(plan *made, cublasLtMatmulDescAttributes_t option, const void *value, size_t bytes) {
    return !wk_cublas.cublasLtMatmulDescSetAttribute(&made->operation, option, value, bytes);
}

static bool describe_product(plan *made) {
    const wk_gemm_parameters *shape = &made->key.shape;
    const int64_t out_strides[] = {shape->m * shape->n, shape->n, 1};
    const cublasLtEpilogue_t epilogue = made->key.adds_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    cublasOperation_t operations[3];

    // Full f32, never TF32.
    return !wk_cublas.cublasLtMatmulDescInit_internal(&made->operation, sizeof made->operation, CUBLAS_COMPUTE_32F,
                                                      CUDA_R_32F) &&
           describe_matrix(&made->first, &made->key, made->key.dtype, shape->k, shape->n, shape->b_strides,
                           &operations[0]) &&
           describe_matrix(&made->second, &made->key, made->key.dtype, shape->m, shape->k, shape->a_strides,
                           &operations[1]) &&
           describe_matrix(&made->out, &made->key, made->key.out_dtype, shape->m, shape->n, out_strides,
                           &operations[2]) &&
           set_option(made, CUBLASLT_MATMUL_DESC_TRANSA, &operations[0], sizeof *operations) &&
           set_option(made, CUBLASLT_MATMUL_DESC_TRANSB, &operations[1], sizeof *operations) &&
           set_option(made, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
}

// The heuristic's first choice is taken untimed, so that results do not vary from run to run.
static bool choose_algorithm(const wk_cuda_blas *blas, plan *made) {
    static const cublasLtMatmulPreferenceAttributes_t alignment_options[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint64_t workspace = MAX_WORKSPACE;
    const uint32_t partial_sums_in_f32 = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;

    cublasLtMatmulPreferenceOpaque_t wishes;
    bool ok = !wk_cublas.cublasLtMatmulPreferenceInit_internal(&wishes, sizeof wishes) &&
              !wk_cublas.cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                              &workspace, sizeof workspace) &&
              !wk_cublas.cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                              &partial_sums_in_f32, sizeof partial_sums_in_f32);
    for (int i = 0; ok && i < 4; i++) {
        const uint32_t bytes = (uint32_t)made->key.alignments[i];
        ok = !wk_cublas.cublasLtMatmulPreferenceSetAttribute(&wishes, alignment_options[i], &bytes, sizeof bytes);
    }

    int found = 0;
    return ok &&
           !wk_cublas.cublasLtMatmulAlgoGetHeuristic(blas->handle, &made->operation, &made->first, &made->second,
                                                     &made->out, &made->out, &wishes, 1, &made->choice, &found) &&
           found > 0;
}

// out = a b + bias + kept * out.
static wk_status multiply(wk_gpu *gpu, const wk_gpu_gemm *gemm, float kept, bool *done) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    const problem key = problem_of(gemm);
    const void *bias = wk_cuda_address(wk_gpu_pointer_to(gemm->bias));
    plan *chosen = &cuda->blas->plans[wk_hash(0, &key, sizeof key) % CACHED_PLANS];
    if (memcmp(&chosen->key, &key, sizeof key) != 0) {
        chosen->key = key;
        chosen->usable = describe_product(chosen) &&
                         set_option(chosen, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias) &&
                         choose_algorithm(cuda->blas, chosen);
    }
    *done = chosen->usable && set_option(chosen, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
    if (!*done) return WK_OK;

    wk_gpu_pointer workspace = {0};
    const size_t workspace_bytes = chosen->choice.workspaceSize;
    const wk_status status = workspace_bytes ? wk_gpu_temporary(gpu, workspace_bytes, &workspace) : WK_OK;
    if (status != WK_OK) return status;

    const float one = 1;
    void *out = wk_cuda_address(wk_gpu_pointer_to(gemm->out));
    return check(gpu, wk_cublas.cublasLtMatmul(cuda->blas->handle, &chosen->operation, &one, wk_cuda_address(gemm->b),
                                               &chosen->first, wk_cuda_address(gemm->a), &chosen->second, &kept, out,
                                               &chosen->out, out, &chosen->out, &chosen->choice.algo, workspace.handle,
                                               workspace_bytes, cuda->stream));
}

static wk_status copy(wk_gpu *gpu, const wk_view *to, const wk_view *from) {
    return wk_gpu_copy(gpu, &(wk_call){.op = WK_OP_COPY, .inputs = {from}, .outputs = {to}});
}

// Adds the product to rows of the bias in f32, and rounds after.
static wk_status multiply_onto_bias(wk_gpu *gpu, wk_gpu_gemm gemm, bool *done) {
    const wk_view *out = gemm.out;
    wk_gpu_pointer memory;
    wk_status status = wk_gpu_temporary(gpu, wk_dtype_bytes(WK_F32, wk_view_numel(out)), &memory);
    if (status != WK_OK) return status;

    wk_storage storage = {.buffer = {.handle = memory.handle}};
    const wk_view sums = wk_packed_view(&storage, WK_F32, out->rank, out->sizes);
    wk_view bias_rows = wk_packed_view(gemm.bias->storage, gemm.dtype, out->rank, out->sizes);
    bias_rows.offset = gemm.bias->offset;
    for (int axis = 0; axis < out->rank - 1; axis++) bias_rows.strides[axis] = 0;
    gemm.bias = NULL;
    gemm.out = &sums;

    status = copy(gpu, &sums, &bias_rows);
    if (status == WK_OK) status = multiply(gpu, &gemm, 1, done);
    return status == WK_OK && *done ? copy(gpu, out, &sums) : status;
}

wk_status wk_cuda_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    if (cuda->portable) return WK_OK;

    // Without the library the shared kernel would run, dozens of times slower, and nobody would know why.
    const char *missing = wk_load_cublas();
    if (missing) return wk_fail(WK_DEVICE, "%s; WICK_CUDA_PORTABLE=1 runs without it, slowly", missing);
    const wk_status status = cuda->blas ? WK_OK : start_blas(cuda);
    if (!cuda->blas) return status;

    return gemm->bias && !has_aligned_rows(gemm) ? multiply_onto_bias(gpu, *gemm, done) : multiply(gpu, gemm, 0, done);
}
