// wk_linear and wk_matmul with a quantized weight, against a float64 loop and the bound in docs/quantization.md.
#include <string.h>

#include <wick/autograd.h>
#include <wick/layers.h>

#include "support/blocks.h"
#include "support/reference.h"
#include "support/tolerance.h"

enum { STRIP = 32 };

// Inputs that rounding to eight bits leaves as they are: whole numbers up to 127, one of which is in every strip, times
// a power of two. They leave a product no error but that of f32.
static array *exact_input(wk_dtype dtype, wk_shape shape, layout kind) {
    array *x = new_array(dtype, shape);
    for (int64_t start = 0; start < x->count; start += STRIP) {
        const double unit = ldexp(1, -5 - (int)random_below(5));
        for (int i = 0; i < STRIP; i++) x->values[start + i] = unit * (double)(random_below(255) - 127);
        x->values[start + random_below(STRIP)] = unit * (random_below(2) ? 127 : -127);
    }
    return upload(x, kind);
}

// How far rounding may move each of a strip's values.
static double rounding_error(const double *strip) {
    double peak = 0;
    for (int i = 0; i < STRIP; i++) peak = fmax(peak, fabs(strip[i]));

    bool is_exact = true;
    for (int i = 0; i < STRIP && peak > 0; i++) is_exact &= fmod(strip[i] * 127, peak) == 0;
    return is_exact ? 0 : peak / 254 + 2 * ROUNDING * peak;
}

// A GPU's matrix units may take the weights in x's dtype.
static double weight_error(wk_dtype dtype) {
    return device == cpu || dtype == WK_F32 ? 0 : dtype == WK_F16 ? 0x1p-11 : 0x1p-8;
}

static array *reference_product(const array *x, const blocks *weight, const array *bias) {
    const int64_t n = weight->values->shape.sizes[0];
    const int64_t k = weight->values->shape.sizes[1];
    wk_shape shape = x->shape;
    shape.sizes[shape.rank - 1] = n;
    array *result = new_array(x->dtype, shape);

    double *moves = scratch(x->count / STRIP, sizeof *moves);
    for (int64_t i = 0; i < x->count / STRIP; i++) moves[i] = rounding_error(x->values + i * STRIP);

    for (int64_t i = 0; i < result->count; i++) {
        double sum = bias ? bias->values[i % n] : 0;
        double magnitude = fabs(sum);
        double error = 0;
        for (int64_t a = i / n * k, b = i % n * k; a < (i / n + 1) * k; a++, b++) {
            const double value = weight->values->values[b];
            sum += x->values[a] * value;
            magnitude += fabs(x->values[a]) * weight->reaches[b];
            error += fabs(value) * (moves[a / STRIP] + weight_error(x->dtype) * fabs(x->values[a]));
        }
        set_result(result, i, sum, error + sum_error(k, magnitude));
    }
    return result;
}

static void check_product(const array *x, const blocks *weight, const array *bias) {
    const array *wanted = reference_product(x, weight, bias);
    expect_array(wk_linear(x->tensor, weight->tensor, tensor_of(bias)), wanted);
    begin_step("repacked");
    expect_array(wk_linear(x->tensor, wk_repack(weight->tensor), tensor_of(bias)), wanted);
}

static void check_sizes(wk_dtype type, wk_dtype dtype, int64_t m, int64_t n, int64_t k, bool exact) {
    if (!affords(m * n * k)) return;

    begin_case(exact ? "exact" : "rounded");
    const array *x = exact ? exact_input(dtype, WK_SHAPE(m, k), PACKED) : random_array(dtype, WK_SHAPE(m, k), PACKED);
    const blocks *weight = random_blocks(type, WK_SHAPE(n, k));
    check_product(x, weight, random_below(2) ? random_array(dtype, WK_SHAPE(n), PACKED) : NULL);
}

static void linear_at_every_row_count(void) {
    static const int64_t row_counts[] = {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64};
    static const int64_t feature_counts[] = {1, 7, 16, 25, 70};

    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++)
        for (int i = 0; i < COUNT(row_counts); i++)
            for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
                check_sizes(type, dtype, row_counts[i], feature_counts[(i + type + dtype) % COUNT(feature_counts)],
                            wk_dtype_block_size(type) * (1 + random_below(3)), dtype == WK_F32 || random_below(2));
}

static void linear_with_long_sums_and_many_outputs(void) {
    static const int64_t sizes[][3] = {{1, 19, 14336},  {2, 4300, 256}, {6, 18, 4352}, {7, 2200, 256},
                                       {20, 150, 1280}, {130, 70, 768}, {270, 35, 256}};

    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++)
        for (int i = 0; i < COUNT(sizes); i++)
            check_sizes(type, WK_F16 + (i + type) % 3, sizes[i][0], sizes[i][1], sizes[i][2], i != (int)type % 5);
}

static wk_tensor *repeated(wk_tensor *x, int64_t times) {
    return wk_flatten(wk_expand(wk_unsqueeze(x, 0), wk_rank(x) == 1 ? WK_SHAPE(times, wk_size(x, 0))
                                                                    : WK_SHAPE(times, wk_size(x, 0), wk_size(x, 1))),
                      0, 1);
}

// Dequantized, the weight passes a GPU's slab of 128 MiB, and each slab fills some columns of rows of an odd length.
static void linear_over_several_slabs(void) {
    enum { M = 65, N = 37, K = 2048 };
    for (wk_dtype dtype = WK_BF16; dtype <= WK_F32; dtype++) {
        const int64_t times = dtype == WK_F32 ? 445 : 889;
        if (!affords(times * M * N * K)) continue;

        begin_case("slabs");
        const array *x = exact_input(dtype, WK_SHAPE(M, K), PACKED);
        const blocks *weight = random_blocks(WK_Q6_K, WK_SHAPE(N, K));
        const array *bias = random_array(dtype, WK_SHAPE(N), PACKED);
        const array *wanted = reference_product(x, weight, bias);

        wk_tensor *got = wk_linear(x->tensor, repeated(weight->tensor, times), repeated(bias->tensor, times));
        got = wk_reshape(got, WK_SHAPE(M, times, N));
        expect_array(wk_max(got, WK_SHAPE(1), false), wanted);
        expect_array(wk_min(got, WK_SHAPE(1), false), wanted);
    }
}

// A GPU's GEMV reaches rows by 32-bit offsets, and must leave these to another kernel.
static void rows_that_lie_far_apart(void) {
    enum { K = 64, STRIDE = (32 << 20) + K };
    begin_case("rows far apart");
    const array *x = exact_input(WK_F32, WK_SHAPE(1, K), PACKED);
    const blocks *weight = random_blocks(WK_Q4_0, WK_SHAPE(2, K));
    wk_tensor *far = wk_narrow(wk_empty(device, WK_Q4_0, WK_SHAPE(2, STRIDE)), 1, 0, K);
    expect_array(wk_linear(x->tensor, wk_copy_(far, weight->tensor), NULL), reference_product(x, weight, NULL));
}

// Every code at one end of its range, by inputs that are all at one end of theirs.
static void integer_sums_do_not_overflow(void) {
    static const uint8_t fillings[] = {0x00, 0xff, 0x80, 0x7f};
    static const int first_half[] = {0, 0, 0, 0, 0, 80, 108, 0, 0, 208};

    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++) {
        for (int64_t rows = 2; rows <= 8; rows += 6) {
            begin_case("extreme codes");
            const size_t block = wk_dtype_bytes(type, 1);
            const bool has_two = block % 4 == 0;
            uint8_t *bytes = scratch(COUNT(fillings), block);
            for (size_t i = 0; i < COUNT(fillings); i++) {
                memset(bytes + i * block, fillings[i], block);
                if (type == WK_Q6_K) memset(bytes + i * block + 192, 0x80, 16);
                memcpy(bytes + i * block + first_half[type - WK_Q4_0], (uint8_t[]){0, 0x20, 0, 0x20}, has_two ? 4 : 2);
            }

            array *x = new_array(WK_F32, WK_SHAPE(rows, wk_dtype_block_size(type)));
            for (int64_t i = 0; i < x->count; i++) x->values[i] = i < x->count / 2 ? 127 : -127;
            check_product(upload(x, PACKED), blocks_of(type, WK_SHAPE(COUNT(fillings), x->shape.sizes[1]), bytes),
                          NULL);
        }
    }
}

static void large_and_special_inputs_keep_to_their_rows(void) {
    static const int64_t row_counts[] = {2, 8, 63, 64};
    static const double specials[] = {1e5, 1e30, NAN, INFINITY};

    for (int i = 0; i < COUNT(row_counts) * COUNT(specials); i++) {
        const double special = specials[i % COUNT(specials)];
        begin_case("an input of %g", special);
        array *x = random_array(i % 3 ? WK_F32 : WK_BF16, WK_SHAPE(row_counts[i / COUNT(specials)], 256), PACKED);
        x->values[40] = round_to(x->dtype, special);
        memset(x->values + 256, 0, STRIP * sizeof(double));
        upload_again(x);

        const blocks *weight = random_blocks(WK_Q4_0 + i % 10, WK_SHAPE(9, 256));
        wk_tensor *got = wk_linear(x->tensor, weight->tensor, NULL);
        const int64_t first = isfinite(special) ? 0 : 1;
        const int64_t rows = x->shape.sizes[0] - first;
        expect_array(wk_narrow(got, 0, first, rows),
                     reference_product(reference_narrow(x, 0, first, rows), weight, NULL));

        const array *values = download(got);
        for (int j = 0; values && j < 9 * first; j++)
            if (isfinite(values->values[j])) fail_case("output %d is %g", j, values->values[j]);
    }
}

// The blocks of a part of `whole`, with `tensor` showing that part of `source`.
static const blocks *part_of(const blocks *whole, wk_tensor *source, int axis, int64_t start, int64_t length) {
    array reaches = *whole->values;
    reaches.values = whole->reaches;

    blocks *part = scratch(1, sizeof *part);
    part->tensor = wk_narrow(source, axis, start, length);
    part->values = reference_narrow(whole->values, axis, start, length);
    part->reaches = reference_narrow(&reaches, axis, start, length)->values;
    return part;
}

static void linear_in_every_layout(void) {
    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++) {
        for (int i = 0; i < 8; i++) {
            begin_case("layouts");
            const blocks *whole = random_blocks(type, WK_SHAPE(37, 512));
            wk_tensor *source = i % 2 ? wk_repack(whole->tensor) : whole->tensor;
            const blocks *weight =
                i % 4 < 2 ? part_of(whole, source, 1, 256, 256) : part_of(whole, source, 0, type % 2 ? 16 : 3, 18);

            const int64_t k = wk_size(weight->tensor, 1);
            const wk_shape shape = i < 4 ? WK_SHAPE(k) : WK_SHAPE(2, 5, k);
            const wk_dtype dtype = WK_F16 + (wk_dtype)random_below(3);
            check_product(exact_input(dtype, shape, random_below(i < 4 ? TRANSPOSED : WRITABLE_LAYOUT_COUNT)), weight,
                          random_array(dtype, WK_SHAPE(wk_size(weight->tensor, 0)), STEPPED));
        }
    }

    begin_case("empty");
    const blocks *weight = random_blocks(WK_Q8_0, WK_SHAPE(3, 32));
    check_product(random_array(WK_F32, WK_SHAPE(0, 32), PACKED), weight, NULL);
    expect_array(wk_linear(wk_empty(device, WK_F32, WK_SHAPE(2, 0)), wk_narrow(weight->tensor, 1, 0, 0), NULL),
                 new_array(WK_F32, WK_SHAPE(2, 3)));
}

static void matmul_takes_the_matrix_on_either_side(void) {
    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++) {
        begin_case("matmul");
        const blocks *weight = random_blocks(type, WK_SHAPE(11, 256));
        wk_tensor *turned = wk_transpose(weight->tensor, 0, 1);

        const array *x = exact_input(WK_F32, WK_SHAPE(2, 3, 256), PACKED);
        const array *along = reference_product(x, weight, NULL);
        expect_array(wk_matmul(x->tensor, turned), along);
        expect_array(wk_transpose(wk_matmul(weight->tensor, wk_transpose(x->tensor, 1, 2)), 1, 2), along);

        const array *y = random_array(WK_F32, WK_SHAPE(5, 11), PACKED);
        const array *across = reference_matmul(y, weight->values);
        expect_array(wk_matmul(y->tensor, weight->tensor), across);
        expect_array(wk_transpose(wk_matmul(turned, wk_transpose(y->tensor, 0, 1)), 0, 1), across);
    }
}

static void check_gradient(wk_dtype type, wk_dtype dtype, int64_t n, int64_t k) {
    if (!affords(3 * n * k)) return;

    begin_case("gradient");
    const blocks *weight = random_blocks(type, WK_SHAPE(n, k));
    const array *grad = random_array(dtype, WK_SHAPE(3, n), PACKED);
    const array *wanted = reference_matmul(grad, reference_cast(weight->values, dtype));
    wk_tensor *packed = wk_repack(weight->tensor);

    for (int form = 0; form < 2; form++) {
        wk_tensor *x = wk_requires_grad_(wk_ones(device, dtype, WK_SHAPE(3, k)), true);
        wk_tensor *y = form ? wk_matmul(x, wk_transpose(packed, 0, 1)) : wk_linear(x, packed, NULL);
        expect_ok(wk_backward(wk_sum(wk_mul(y, grad->tensor), WK_ALL_AXES, false), NULL));
        expect_array(wk_grad(x), wanted);
    }
}

static void gradients_reach_the_input(void) {
    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++) check_gradient(type, WK_F16 + type % 3, 21, 512);
    check_gradient(WK_Q4_0, WK_F32, 4100, 544); // several slabs
}

static void a_lora_layer_starts_as_its_quantized_weight(void) {
    begin_case("lora");
    const blocks *weight = random_blocks(WK_Q4_K, WK_SHAPE(9, 256));
    const array *x = exact_input(WK_F32, WK_SHAPE(3, 256), PACKED);
    wk_module *module = wk_module_new(device, NULL);
    const wk_layer *layer = wk_lora_layer(module, "adapted", wk_repack(weight->tensor), NULL, 2, NULL);
    expect_array(wk_forward(layer, x->tensor), reference_product(x, weight, NULL));
    wk_module_free(module);
}

enum { BLOCK_RESULTS = 5 };

// The steps of a transformer's block that fuse: norm into three, norm into a gate, and a residual.
static void run_block(wk_tensor *x, wk_tensor *norm, wk_tensor *const *weights, wk_tensor *bias, wk_tensor **results) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *normed = norm ? wk_rms_norm(x, norm, 1e-5) : x;
    for (int i = 0; i < 3; i++) results[i] = wk_retain(wk_linear(normed, weights[i], i == 1 ? bias : NULL));

    normed = norm ? wk_rms_norm(x, norm, 1e-5) : wk_clone(x);
    wk_tensor *gate = wk_linear(normed, weights[0], bias);
    results[3] = wk_retain(wk_swiglu(gate, wk_linear(normed, weights[1], NULL)));
    results[4] = wk_retain(wk_add(results[0], wk_linear(x, weights[1], NULL)));
    wk_scope_end(scope);
}

// The separate steps are the reference, and the other tests hold those to float64. The CPU gives the same bits. A GPU
// may sum in another order, or round a normed x another way.
static void expect_as_unfused(wk_tensor *fused, wk_tensor *separate) {
    array *wanted = download(separate);
    if (!wanted) {
        fail_case("%s", wk_last_error());
        return;
    }

    const double share = wanted->dtype == WK_BF16 ? 0x1p-6 : wanted->dtype == WK_F16 ? 0x1p-8 : 0x1p-12;
    double peak = 0;
    for (int64_t i = 0; i < wanted->count; i++) peak = fmax(peak, fabs(wanted->values[i]));
    for (int64_t i = 0; i < wanted->count && device != cpu; i++) wanted->errors[i] = peak * share;
    expect_array(fused, wanted);
}

// `i` picks the dtypes. In every other ten, the first two weights share theirs, as a fused gate needs.
static void check_fused_forms(int i, int64_t rows, int64_t n, int64_t k) {
    begin_case("fused");
    const wk_dtype dtype = WK_F16 + i % 3;
    wk_tensor *x = random_array(dtype, WK_SHAPE(rows, k), PACKED)->tensor;
    wk_tensor *norm = i % 4 ? random_array(dtype, WK_SHAPE(k), PACKED)->tensor : NULL;
    wk_tensor *bias = random_array(dtype, WK_SHAPE(n), PACKED)->tensor;
    wk_tensor *const weights[] = {
        wk_repack(random_blocks(WK_Q4_0 + i % 10, WK_SHAPE(n, k))->tensor),
        random_blocks(WK_Q4_0 + (i + i / 10 % 2) % 10, WK_SHAPE(n, k))->tensor,
        i % 7 ? wk_repack(random_blocks(i % 2 ? WK_Q6_K : WK_Q8_0, WK_SHAPE(20, k))->tensor)
              : random_array(dtype, WK_SHAPE(20, k), PACKED)->tensor,
    };

    wk_tensor *separate[BLOCK_RESULTS];
    wk_tensor *fused[BLOCK_RESULTS];
    run_block(x, norm, weights, bias, separate);
    expect_ok(wk_capture_begin(device));
    run_block(x, norm, weights, bias, fused);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 2; run++) expect_ok(wk_graph_run(graph));

    for (int j = 0; j < BLOCK_RESULTS; j++) {
        begin_step("result %d", j);
        expect_as_unfused(fused[j], separate[j]);
        wk_release(fused[j]);
        wk_release(separate[j]);
    }
    wk_graph_free(graph);
}

static void fused_forms_equal_their_steps(void) {
    static const int64_t row_counts[] = {1, 2, 4, 8, 21};
    for (int i = 0; i < 10 * COUNT(row_counts); i++) check_fused_forms(i, row_counts[i / 10], 75, 512);
}

// A GPU's threadgroups then take several tiles of rows, in several rounds along them.
static void fused_forms_of_large_weights(void) {
    for (int i = 1; i < 8; i += 3)
        if (affords((int64_t)2150 * 2304)) check_fused_forms(i, i, 2150, i == 7 ? 4352 : 2304);
    if (affords((int64_t)40 * 2150 * 2304)) check_fused_forms(9, 40, 2150, 2304);
}

static void cpu_results_depend_on_no_thread_count_batch_or_layout(void) {
    for (wk_dtype type = WK_Q4_0; type <= WK_Q6_K; type++) {
        begin_case("repeats");
        wk_tensor *x = wk_to(random_array(WK_F32, WK_SHAPE(13, 1024), PACKED)->tensor, cpu);
        wk_tensor *weight = wk_to(random_blocks(type, WK_SHAPE(50, 1024))->tensor, cpu);

        expect_ok(wk_set_num_threads(1));
        const array *first = download(wk_linear(x, weight, NULL));
        assert_non_null(first);
        expect_ok(wk_set_num_threads(3));
        expect_array(wk_linear(x, wk_repack(weight), NULL), first);
        expect_array(wk_linear(wk_narrow(x, 0, 5, 1), weight, NULL), reference_narrow(first, 0, 5, 1));
    }
    expect_ok(wk_set_num_threads(0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(linear_at_every_row_count),
        TEST(linear_with_long_sums_and_many_outputs),
        TEST(integer_sums_do_not_overflow),
        TEST(large_and_special_inputs_keep_to_their_rows),
        TEST(linear_over_several_slabs),
        TEST(rows_that_lie_far_apart),
        TEST(linear_in_every_layout),
        TEST(matmul_takes_the_matrix_on_either_side),
        TEST(gradients_reach_the_input),
        TEST(a_lora_layer_starts_as_its_quantized_weight),
        TEST(fused_forms_equal_their_steps),
        TEST(fused_forms_of_large_weights),
        TEST(cpu_results_depend_on_no_thread_count_batch_or_layout),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
