// The way from a general product to cuBLASLt, over host memory: layouts, batch axes and biases against a plain loop.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "core/hash.h"
#include "gpu/cuda/driver.h"
#include "gpu/fake_cublas.h"
#include "gpu/ops/gemm.h"
#include "gpu/timer.h"

enum { ARENA_BYTES = 64 << 20, ALIGNMENT = 256, CASES = 3000, UNTOUCHED = 99 };

// What a timed product did: a letter for each step, and after it how many products had been asked for.
static char steps[32];

static void note_step(char letter) {
    const size_t used = strlen(steps);
    snprintf(steps + used, sizeof steps - used, "%c%d ", letter, fake_cublas.products);
}

static wk_status begin_recording(wk_gpu *gpu) {
    (void)gpu;
    note_step('b');
    return WK_OK;
}

static wk_status end_recording(wk_gpu *gpu, bool keep, void **recording) {
    (void)gpu, (void)recording;
    assert_false(keep);
    note_step('e');
    return WK_OK;
}

static const wk_gpu_driver driver = {
    .gemm = wk_cuda_gemm, .begin_recording = begin_recording, .end_recording = end_recording};
static wk_cuda cuda = {.gpu = {.driver = &driver, .has_fast_gemm = true}};
static _Alignas(ALIGNMENT) char arena[ARENA_BYTES];
static size_t arena_used;
static int shared_launches;
static uint64_t draws;

static int64_t below(int64_t limit) {
    draws++;
    return (int64_t)(wk_hash(0, &draws, sizeof draws) >> 1) % limit;
}

// Where element i, in row-major order, lies in a view's storage.
static int64_t place(const wk_view *view, int64_t i) {
    int64_t offset = view->offset;
    for (int axis = view->rank - 1; axis >= 0; i /= view->sizes[axis--])
        offset += i % view->sizes[axis] * view->strides[axis];
    return offset;
}

static double element(const wk_view *view, int64_t i) {
    return get_real(view->dtype, view->storage->buffer.handle, place(view, i));
}

static void put(const wk_view *view, int64_t i, double value) {
    set_real(view->dtype, view->storage->buffer.handle, place(view, i), value);
}

// The next five take the back end's place. New memory is full of NaN.

wk_status wk_gpu_temporary(wk_gpu *gpu, size_t bytes, wk_gpu_pointer *pointer) {
    (void)gpu;
    assert_true(bytes <= ARENA_BYTES - arena_used);
    *pointer = (wk_gpu_pointer){memset(arena + arena_used, 0xff, bytes), 0};
    arena_used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return WK_OK;
}

wk_status wk_gpu_copy(wk_gpu *gpu, const wk_call *call) {
    (void)gpu;
    for (int64_t i = 0; i < wk_view_numel(call->outputs[0]); i++) put(call->outputs[0], i, element(call->inputs[0], i));
    return WK_OK;
}

wk_status wk_gpu_dispatch(wk_gpu *gpu, const wk_gpu_launch *launch) {
    (void)gpu, (void)launch;
    shared_launches++;
    return WK_OK;
}

wk_status wk_gpu_start_stretch(wk_gpu *gpu) {
    (void)gpu;
    note_step('s');
    return WK_OK;
}

wk_span_id wk_gpu_hold_up(wk_gpu *gpu, const char *category, const char *verb, const char *object) {
    (void)gpu, (void)category, (void)object;
    note_step(*verb);
    return (wk_span_id){0};
}

typedef enum role { FACTOR, RESULT, BIAS_ROW, BIAS_COLUMN } role;

// Matrices in a random layout whose gaps are multiples of `unit`, with small whole values, which keep every sum exact.
static wk_view matrices(wk_storage *storage, wk_dtype dtype, wk_shape batch, int64_t rows, int64_t columns, role kind,
                        int64_t unit) {
    wk_view view = {storage, dtype, batch.rank + 2, below(3) * unit, {0}, {0}};
    memcpy(view.sizes, batch.sizes, sizeof view.sizes);
    view.sizes[batch.rank] = rows;
    view.sizes[batch.rank + 1] = columns;

    const bool turned = kind == BIAS_COLUMN || (kind == FACTOR && below(2));
    int64_t reach = 1;
    for (int i = view.rank - 1; i >= 0; i--) {
        const int axis = turned && i >= batch.rank ? 2 * batch.rank + 1 - i : i;
        const bool spreads = i < batch.rank ? kind == BIAS_ROW || (kind != RESULT && below(3) == 0)
                                            : i == batch.rank && kind >= BIAS_ROW;
        if (spreads) continue;

        view.strides[axis] = reach;
        reach = reach * view.sizes[axis] + (below(4) == 0 ? unit : 0);
    }

    wk_gpu_pointer memory;
    *storage = (wk_storage){.bytes = wk_dtype_bytes(dtype, view.offset + reach)};
    wk_gpu_temporary(&cuda.gpu, storage->bytes, &memory);
    storage->buffer.handle = memory.handle;
    for (int64_t i = 0; kind == RESULT && i < view.offset + reach; i++) set_real(dtype, memory.handle, i, UNTOUCHED);
    for (int64_t i = 0; i < wk_view_numel(&view); i++) put(&view, i, kind == RESULT ? NAN : (double)(below(5) - 2));
    return view;
}

static void check_result(const wk_gpu_gemm *gemm, int64_t m, int64_t k, int64_t n) {
    const wk_view *out = &gemm->out;
    for (int64_t i = 0; i < wk_view_numel(out); i++) {
        double sum = gemm->bias.storage ? element(&gemm->bias, i) : 0;
        for (int64_t step = 0; step < k; step++)
            sum += element(&gemm->a, i / n * k + step) * element(&gemm->b, (i / n / m * k + step) * n + i % n);
        assert_true(element(out, i) == sum);
        put(out, i, UNTOUCHED);
    }

    for (int64_t i = 0; wk_dtype_bytes(out->dtype, i) < out->storage->bytes; i++)
        assert_true(get_real(out->dtype, out->storage->buffer.handle, i) == UNTOUCHED);
}

// A `bias` of RESULT is none.
static void try_product(wk_dtype dtype, wk_shape batch, int64_t m, int64_t k, int64_t n, role bias, int64_t unit) {
    wk_storage storages[4];
    wk_gpu_gemm gemm = {0};
    arena_used = 0;
    shared_launches = 0;
    gemm.a = matrices(&storages[0], dtype, batch, m, k, FACTOR, unit);
    gemm.b = matrices(&storages[1], dtype, batch, k, n, FACTOR, unit);
    gemm.out = matrices(&storages[2], dtype, batch, m, n, RESULT, unit);
    if (bias != RESULT) gemm.bias = matrices(&storages[3], dtype, batch, m, n, bias, unit);

    assert_int_equal(wk_gpu_multiply(&cuda.gpu, &gemm), WK_OK);
    assert_int_equal(shared_launches, fake_cublas.declines);
    if (!fake_cublas.declines) check_result(&gemm, m, k, n);
}

static void every_layout_gives_the_product(void **state) {
    (void)state;
    static const wk_dtype dtypes[] = {WK_F16, WK_BF16, WK_F32, WK_F64};
    for (int i = 0; i < CASES; i++) {
        wk_shape batch = {.rank = 1 + (int)below(3)};
        for (int axis = 0; axis < batch.rank; axis++) batch.sizes[axis] = 1 + below(3);

        const int64_t unit = below(4) == 0 ? 8 : 1;
        int64_t sizes[3];
        for (int axis = 0; axis < 3; axis++) sizes[axis] = unit * (1 + below(unit == 1 ? 4 : 2));
        try_product(dtypes[i % 4], batch, sizes[0], sizes[1], sizes[2], (role)(RESULT + i % 3), unit);
    }
    assert_true(fake_cublas.fused_biases > 0);
}

static void a_long_batch_goes_in_parts(void **state) {
    (void)state;
    try_product(WK_F32, WK_SHAPE(65536), 1, 2, 3, RESULT, 1);
    try_product(WK_BF16, WK_SHAPE(131073), 2, 1, 1, BIAS_COLUMN, 1);
    try_product(WK_F64, WK_SHAPE(300, 300), 1, 2, 1, BIAS_ROW, 1);
}

static void a_timed_product_loads_its_kernel_before_its_stretch(void **state) {
    (void)state;
    fake_cublas = (fake_cublas_state){0};
    *steps = '\0';
    cuda.gpu.timer.op = (wk_traced_op *)steps;
    for (int i = 0; i < 2; i++) {
        draws = 0;
        try_product(WK_F32, WK_SHAPE(1), 11, 12, 13, RESULT, 1);
    }
    cuda.gpu.timer.op = NULL;
    assert_string_equal(steps, "c0 l0 b0 e1 s1 s2 ");
}

static void a_declined_product_goes_to_the_shared_kernel(void **state) {
    (void)state;
    fake_cublas = (fake_cublas_state){.declines = true};
    for (role bias = RESULT; bias <= BIAS_COLUMN; bias++) try_product(WK_BF16, WK_SHAPE(2, 3), 5, 6, 7, bias, 1);
    assert_int_equal(fake_cublas.products, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_the_product),
        cmocka_unit_test(a_long_batch_goes_in_parts),
        cmocka_unit_test(a_timed_product_loads_its_kernel_before_its_stretch),
        cmocka_unit_test(a_declined_product_goes_to_the_shared_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
