// Matrix products through cuBLASLt. It thinks in column-major order, so it is asked for the transposed product,
// out^T = b^T a^T, whose memory is the row-major result.
#include "gpu/ops/gemm.h"
#include "core/array.h"
#include "core/hash.h"
#include "gpu/cuda/driver.h"
#include "gpu/timer.h"

enum {
    MAX_WORKSPACE = 32 << 20,
    MAX_BATCH = 65535, // some of cuBLASLt's kernels put the batch on an axis of the grid that ends there
    CACHED_PLANS = 128,
    MOST_USEFUL_ALIGNMENT = 16,
};

// All that a plan depends on. Every field is 64 bits wide, so it can be hashed and compared as bytes.
typedef struct problem {
    int64_t batch;
    int64_t m;
    int64_t n;
    int64_t k;
    int64_t strides[3][3]; // of a, b and out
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
    // Without the library the shared kernel would run, dozens of times slower, and nobody would know why.
    const char *missing = wk_load_cublas();
    if (missing) return wk_fail(WK_DEVICE, "%s; WICK_CUDA_PORTABLE=1 runs without it, slowly", missing);

    wk_cuda_blas *blas = calloc(1, sizeof *blas);
    if (!blas) return wk_fail_host_memory();

    const wk_status status = check(&cuda->gpu, wk_cublas.cublasLtCreate(&blas->handle));
    if (status == WK_OK)
        cuda->blas = blas;
    else
        free(blas);
    return status;
}

static int64_t alignment_of(const wk_view *view) {
    const size_t bits = wk_dtype_bytes(view->dtype, view->offset | view->strides[0]) | MOST_USEFUL_ALIGNMENT;
    return (int64_t)(bits & -bits);
}

// Only cuBLASLt's kernels for aligned rows add a bias before they round. The others leave it to a second pass.
static bool has_aligned_rows(const wk_gpu_gemm *gemm) {
    const wk_view *const views[] = {&gemm->a, &gemm->b, &gemm->out};
    int64_t bits = gemm->out.sizes[2] | gemm->a.sizes[2] | gemm->bias.offset;
    for (int i = 0; i < 3; i++) {
        bits |= views[i]->offset;
        for (int axis = 0; axis < 3; axis++)
            if (views[i]->strides[axis] != 1) bits |= views[i]->strides[axis];
    }
    if (gemm->a.strides[2] != 1) bits |= gemm->a.sizes[1];
    return wk_dtype_bytes(gemm->a.dtype, bits) % MOST_USEFUL_ALIGNMENT == 0;
}

static problem problem_of(const wk_gpu_gemm *gemm) {
    const wk_view *out = &gemm->out;
    problem key = {
        .batch = out->sizes[0],
        .m = out->sizes[1],
        .n = out->sizes[2],
        .k = gemm->a.sizes[2],
        .dtype = gemm->a.dtype,
        .out_dtype = out->dtype,
        .adds_bias = gemm->bias.storage != NULL,
        .alignments = {alignment_of(&gemm->b), alignment_of(&gemm->a), alignment_of(out), alignment_of(out)},
    };
    const wk_view *const views[] = {&gemm->a, &gemm->b, out};
    for (int i = 0; i < 3; i++) memcpy(key.strides[i], views[i]->strides, sizeof key.strides[i]);
    if (key.batch == 1) key.strides[2][0] = key.m * key.strides[2][1];
    return key;
}

static cudaDataType type_of(int64_t dtype) {
    if (dtype == WK_F64) return CUDA_R_64F;
    return dtype == WK_F32 ? CUDA_R_32F : dtype == WK_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

// Describes the transpose of a [rows, columns] matrix: as it lies if it is row-major, else as one to be transposed.
static bool describe_matrix(cublasLtMatrixLayout_t layout, const problem *key, int64_t dtype, int64_t rows,
                            int64_t columns, const int64_t strides[3], cublasOperation_t *operation) {
    const cudaDataType type = type_of(dtype);
    const bool row_major = strides[2] == 1 && strides[1] >= columns;
    const int64_t packed = row_major ? columns : rows;
    const int64_t lines = row_major ? rows : columns;
    const int64_t leading = row_major ? strides[1] : strides[2];
    const int32_t batch = (int32_t)key->batch;
    *operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;

    return leading >= packed && leading <= INT32_MAX && lines <= INT32_MAX &&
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
    const problem *key = &made->key;
    const bool wide = key->dtype == WK_F64;
    const cublasLtEpilogue_t epilogue = made->key.adds_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    cublasOperation_t operations[3];

    // Full f32, never TF32.
    return !wk_cublas.cublasLtMatmulDescInit_internal(&made->operation, sizeof made->operation,
                                                      wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                                      wide ? CUDA_R_64F : CUDA_R_32F) &&
           describe_matrix(&made->first, key, key->dtype, key->k, key->n, key->strides[1], &operations[0]) &&
           describe_matrix(&made->second, key, key->dtype, key->m, key->k, key->strides[0], &operations[1]) &&
           describe_matrix(&made->out, key, key->out_dtype, key->m, key->n, key->strides[2], &operations[2]) &&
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

static void *address_of(const wk_view *view) {
    return wk_cuda_address(wk_gpu_pointer_to(view->storage ? view : NULL));
}

static wk_status queue_product(wk_gpu *gpu, plan *chosen, const wk_gpu_gemm *gemm, bool adding, void *workspace) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const wk_cuda *cuda = wk_cuda_of(gpu);
    const void *one = chosen->key.dtype == WK_F64 ? (const void *)&doubles[1] : &floats[1];
    const void *kept = chosen->key.dtype == WK_F64 ? (const void *)&doubles[adding] : &floats[adding];
    void *out = address_of(&gemm->out);
    return check(gpu, wk_cublas.cublasLtMatmul(cuda->blas->handle, &chosen->operation, one, address_of(&gemm->b),
                                               &chosen->first, address_of(&gemm->a), &chosen->second, kept, out,
                                               &chosen->out, out, &chosen->out, &chosen->choice.algo, workspace,
                                               chosen->choice.workspaceSize, cuda->stream));
}

// cuBLASLt loads a kernel in its first product, which a trace would take for the device's time. So that product goes
// into a recording that is thrown away.
static wk_status rehearse(wk_gpu *gpu, plan *chosen, const wk_gpu_gemm *gemm, bool adding, void *workspace) {
    const wk_span_id span = wk_gpu_hold_up(gpu, "compile", "load", "a kernel of cuBLASLt");
    wk_status status = gpu->driver->begin_recording(gpu);
    if (status == WK_OK) {
        status = queue_product(gpu, chosen, gemm, adding, workspace);
        gpu->driver->end_recording(gpu, false, &(void *){NULL});
    }
    wk_span_end(span);
    return status;
}

// out = a b + bias, plus what out held if `adding`. The bias is one row.
static wk_status multiply(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool adding, bool *done) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    const problem key = problem_of(gemm);
    const void *bias = address_of(&gemm->bias);
    plan *chosen = &cuda->blas->plans[wk_hash(0, &key, sizeof key) % CACHED_PLANS];
    const bool is_new = memcmp(&chosen->key, &key, sizeof key) != 0;
    if (is_new) {
        const wk_span_id span = wk_gpu_hold_up(gpu, "compile", "choose", "a kernel of cuBLASLt");
        chosen->key = key;
        chosen->usable = describe_product(chosen) &&
                         set_option(chosen, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias) &&
                         choose_algorithm(cuda->blas, chosen);
        wk_span_end(span);
    }
    *done = chosen->usable && set_option(chosen, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
    if (!*done) return WK_OK;

    wk_gpu_pointer workspace = {0};
    const size_t workspace_bytes = chosen->choice.workspaceSize;
    wk_status status = workspace_bytes ? wk_gpu_temporary(gpu, workspace_bytes, &workspace) : WK_OK;
    if (status == WK_OK && is_new && gpu->timer.op) status = rehearse(gpu, chosen, gemm, adding, workspace.handle);
    if (status == WK_OK) status = wk_gpu_before_work(gpu);
    return status == WK_OK ? queue_product(gpu, chosen, gemm, adding, workspace.handle) : status;
}

// Fills the output with the bias, and adds the product to it.
static wk_status multiply_onto_bias(wk_gpu *gpu, wk_gpu_gemm gemm, bool *done) {
    const wk_status status = wk_gpu_copy_view(gpu, &gemm.out, &gemm.bias);
    gemm.bias.storage = NULL;
    return status == WK_OK ? multiply(gpu, &gemm, true, done) : status;
}

// The same in f32, rounding after: cuBLASLt may round a product to a half type before it adds what the output held.
static wk_status multiply_onto_wide_bias(wk_gpu *gpu, wk_gpu_gemm gemm, bool *done) {
    const wk_view out = gemm.out;
    wk_storage storage;
    gemm.out.dtype = WK_F32;

    wk_status status = wk_gpu_temporary_view(gpu, &storage, &gemm.out);
    if (status == WK_OK) status = multiply_onto_bias(gpu, gemm, done);
    return status == WK_OK && *done ? wk_gpu_copy_view(gpu, &out, &gemm.out) : status;
}

static wk_status multiply_with_bias(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done) {
    const wk_dtype dtype = gemm->out.dtype;
    const bool one_row = gemm->bias.strides[0] == 0 && gemm->bias.strides[1] == 0 && gemm->bias.strides[2] == 1;
    if (one_row && dtype != WK_F64 && has_aligned_rows(gemm)) return multiply(gpu, gemm, false, done);
    if (dtype == WK_F32 || dtype == WK_F64) return multiply_onto_bias(gpu, *gemm, done);
    return multiply_onto_wide_bias(gpu, *gemm, done);
}

wk_status wk_cuda_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    wk_status status = WK_OK;
    if (!cuda->blas) {
        const wk_span_id span = wk_gpu_hold_up(gpu, "compile", "load", "cuBLASLt");
        status = start_blas(cuda);
        wk_span_end(span);
    }
    if (!cuda->blas) return status;

    const int64_t batch = gemm->out.sizes[0];
    const size_t in_use = gpu->scratch.in_use;
    for (int64_t first = 0; status == WK_OK && first < batch && (first == 0 || *done); first += MAX_BATCH) {
        wk_gpu_gemm part = *gemm;
        wk_gpu_narrow_batch(&part, 0, first, wk_clamp(batch - first, 1, MAX_BATCH));
        status = part.bias.storage ? multiply_with_bias(gpu, &part, done) : multiply(gpu, &part, false, done);
        gpu->scratch.in_use = in_use;
    }
    return status;
}
