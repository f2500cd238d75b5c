// wk_linear and wk_matmul.
#include <math.h>

#include <wick/random.h>

#include "support/expect.h"
#include "support/reference.h"

// Both sides of where a matrix-vector kernel may hand over to a tiled one, and of likely tile heights.
static const int64_t row_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 33, 64, 65, 130};

static void check_linear(const array *x, const array *weight, const array *bias) {
    expect_array(wk_linear(x->tensor, weight->tensor, tensor_of(bias)), reference_linear(x, weight, bias));
}

static void check_sizes(wk_dtype dtype, int64_t m, int64_t n, int64_t k, bool biased) {
    if (!affords(m * n * k)) return;

    begin_case("linear");
    const array *x = random_array(dtype, WK_SHAPE(m, k), PACKED);
    const array *weight = random_array(dtype, WK_SHAPE(n, k), PACKED);
    check_linear(x, weight, biased ? random_array(dtype, WK_SHAPE(n), PACKED) : NULL);
}

static void linear_at_every_row_count(void) {
    static const int64_t sizes[][2] = {{1, 1}, {3, 7}, {17, 33}, {64, 64}, {65, 129}, {130, 72}, {48, 576}, {7, 1031}};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
        for (int i = 0; i < COUNT(row_counts); i++)
            for (int j = 0; j < COUNT(sizes); j++)
                check_sizes(dtype, row_counts[i], sizes[j][0], sizes[j][1], (i + j) % 2);
}

static void linear_with_long_sums_and_many_outputs(void) {
    static const int64_t sizes[][3] = {
        {1, 35, 4096},   {1, 16, 4104},  {2, 9, 4099},   {5, 18, 4104},   {8, 32, 4096},
        {33, 40, 4104},  {1, 24, 14336}, {4, 9, 14336},  {8, 10, 14336},  {17, 16, 14336},
        {1, 20011, 16},  {3, 4100, 40},  {20, 4100, 24}, {1, 1024, 512},  {530, 70, 48},
        {260, 264, 520}, {1, 1, 9003},   {1, 1, 8192},   {109, 32, 4096},
    };

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
        for (int i = 0; i < COUNT(sizes); i++) check_sizes(dtype, sizes[i][0], sizes[i][1], sizes[i][2], i % 2);
}

// The CPU takes the first few of them apart from its tiles.
static void linear_with_rows_past_a_whole_vector(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t past = 1; past <= 9; past++) check_sizes(dtype, 32 + past, 53, 515, past % 2);
        check_sizes(dtype, 133, 199, 2071, true);
    }
}

static void linear_in_every_layout(void) {
    static const int64_t rows[] = {1, 3, 20};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(rows); i++) {
            for (int pair = 0; pair < LAYOUT_COUNT * LAYOUT_COUNT; pair++) {
                begin_case("linear");
                const array *x = random_array(dtype, WK_SHAPE(rows[i], 40), pair / LAYOUT_COUNT);
                const array *weight = random_array(dtype, WK_SHAPE(24, 40), pair % LAYOUT_COUNT);
                check_linear(x, weight, random_array(dtype, WK_SHAPE(24), random_below(LAYOUT_COUNT)));
            }
        }
    }
}

static void linear_of_any_rank(void) {
    const wk_shape inputs[] = {WK_SHAPE(12), WK_SHAPE(2, 3, 12), WK_SHAPE(2, 1, 3, 5, 12), WK_SHAPE(2, 0, 12),
                               WK_SHAPE(3, 0)};

    for (int i = 0; i < COUNT(inputs); i++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            begin_case("linear");
            const int64_t n = kind == STEPPED ? 0 : 5;
            const array *x = random_array(WK_F32, inputs[i], kind);
            const array *weight = random_array(WK_F32, WK_SHAPE(n, inputs[i].sizes[inputs[i].rank - 1]), PACKED);
            check_linear(x, weight, kind % 2 ? random_array(WK_F32, WK_SHAPE(n), PACKED) : NULL);
        }
    }
}

// A back end that keeps a packed copy of the weight must notice that it changed.
static void linear_follows_a_changed_weight(void) {
    for (int i = 0; i < COUNT(row_counts); i++) {
        begin_case("linear twice");
        const array *x = random_array(WK_BF16, WK_SHAPE(row_counts[i], 64), PACKED);
        array *weight = random_array(WK_BF16, WK_SHAPE(48, 64), PACKED);
        check_linear(x, weight, NULL);

        change(weight);
        check_linear(x, weight, NULL);
    }
}

static void linear_keeps_large_and_special_values_to_their_rows(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(row_counts); i++) {
            begin_case("linear of special values");
            array *x = random_array(dtype, WK_SHAPE(row_counts[i], 41), PACKED);
            array *weight = random_array(dtype, WK_SHAPE(19, 41), PACKED);

            // The first is too large for f16, to which f32 and bf16 must not be narrowed.
            x->values[5] = dtype == WK_F16 ? 6e4 : 1e5;
            if (row_counts[i] > 1) x->values[41] = INFINITY;
            if (row_counts[i] > 3) x->values[x->count - 1] = NAN;
            weight->values[82] = NAN;
            upload_again(x);
            upload_again(weight);
            check_linear(x, weight, NULL);
        }
    }
}

// In f16 a running sum of ones sticks at 2048, and in bf16 at 256.
static void sums_are_kept_in_f32(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_BF16; dtype++) {
        for (int64_t m = 1; m < 100; m *= 4) {
            begin_case("sum of 4096 ones, %s, %lld rows", wk_dtype_name(dtype), (long long)m);
            wk_tensor *ones = wk_full(device, dtype, WK_SHAPE(m, 4096), 1);
            const array *wanted = reference_expand(VECTOR(dtype, 4096), WK_SHAPE(m, m));
            expect_array(wk_linear(ones, ones, NULL), wanted);
            expect_array(wk_matmul(ones, wk_full(device, dtype, WK_SHAPE(4096, m), 1)), wanted);
        }
    }
}

static void check_matmul(wk_dtype dtype, wk_shape left, layout left_layout, wk_shape right, layout right_layout) {
    if (!affords(left.sizes[left.rank - 2] * left.sizes[left.rank - 1] * right.sizes[right.rank - 1])) return;

    begin_case("matmul");
    const array *a = random_array(dtype, left, left_layout);
    const array *b = random_array(dtype, right, right_layout);
    expect_array(wk_matmul(a->tensor, b->tensor), reference_matmul(a, b));
}

// An H100 has a kernel for these, and takes another of its tiles for each.
static void matmul_of_small_aligned_floats(void) {
    static const int64_t sizes[][4] = {
        {1, 20, 700, 36}, {1, 92, 332, 412}, {3, 100, 36, 236}, {1, 196, 164, 900}, {2, 332, 20, 484}};

    for (int i = 0; i < COUNT(sizes); i++) {
        const int64_t *size = sizes[i];
        for (int pair = 0; pair < 4; pair++)
            check_matmul(WK_F32, WK_SHAPE(size[0], size[1], size[2]), pair / 2 ? TRANSPOSED : SPACED,
                         WK_SHAPE(size[0], size[2], size[3]), pair % 2 ? TRANSPOSED : PACKED);
        check_sizes(WK_F32, size[0] * size[1], size[3], size[2], true);
    }
}

static void matmul_of_many_sizes_in_both_orders(void) {
    static const int64_t sizes[][3] = {
        {1, 1, 1},    {1, 70, 33},   {2, 64, 128},   {5, 3, 1},     {33, 70, 1},    {8, 129, 65},  {17, 1, 19},
        {64, 64, 64}, {65, 31, 130}, {130, 257, 49}, {1, 4104, 24}, {12, 4104, 20}, {3, 40, 2100}, {200, 136, 264},
        {70, 133, 1}, {1, 9003, 1},  {63, 127, 61},  {0, 4, 5},     {4, 0, 5},      {4, 5, 0},
    };

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
        for (int i = 0; i < COUNT(sizes); i++)
            for (int order = 0; order < 4; order++)
                check_matmul(dtype, WK_SHAPE(sizes[i][0], sizes[i][1]), order & 1 ? TRANSPOSED : PACKED,
                             WK_SHAPE(sizes[i][1], sizes[i][2]), order & 2 ? TRANSPOSED : PACKED);
}

// The CPU packs a large operand in several rounds, and writes an output of over 8 MiB past the cache.
static void matmul_with_large_operands_and_outputs(void) {
    static const int64_t sizes[][3] = {{1030, 3, 2064}, {1030, 3, 2050}, {193, 8200, 193}, {198, 40, 1100}};

    for (int i = 0; i < COUNT(sizes); i++)
        for (int order = 0; order < 2; order++)
            check_matmul(WK_F32, WK_SHAPE(sizes[i][0], sizes[i][1]), i % 2 ? TRANSPOSED : PACKED,
                         WK_SHAPE(sizes[i][1], sizes[i][2]), order ? TRANSPOSED : PACKED);
}

static void matmul_in_every_layout(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
        for (layout left = PACKED; left < LAYOUT_COUNT; left++)
            for (layout right = PACKED; right < LAYOUT_COUNT; right++)
                for (int64_t m = 1; m < 20; m += 17)
                    check_matmul(dtype, WK_SHAPE(3, m, 24), left, WK_SHAPE(3, 24, 16), right);
}

static void matmul_broadcasts_its_batches(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t m = 1; m < 40; m *= 3) {
            check_matmul(dtype, WK_SHAPE(2, 3, m, 10), PACKED, WK_SHAPE(10, 7), PACKED);
            check_matmul(dtype, WK_SHAPE(m, 10), PACKED, WK_SHAPE(2, 3, 10, 7), PACKED);
            check_matmul(dtype, WK_SHAPE(2, 1, m, 10), PADDED, WK_SHAPE(3, 10, 7), HEADS_LAST);
            check_matmul(dtype, WK_SHAPE(2, 2, 3, m, 16), PACKED, WK_SHAPE(2, 2, 1, 16, 9), TRANSPOSED);
            check_matmul(dtype, WK_SHAPE(0, m, 10), PACKED, WK_SHAPE(1, 10, 7), PACKED);
        }
    }

    // More batches than a GPU's grid has in its second or third dimension.
    check_matmul(WK_F32, WK_SHAPE(66000, 1, 2), PACKED, WK_SHAPE(66000, 2, 2), PACKED);
}

static void matmul_drops_the_axis_of_a_vector(void) {
    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
        begin_case("matmul");
        const array *vector = random_array(WK_F32, WK_SHAPE(21), kind);
        const array *tall = random_array(WK_F32, WK_SHAPE(2, 21, 5), kind);
        const array *wide = random_array(WK_F32, WK_SHAPE(2, 5, 21), kind);
        const array *row = reference_reshape(vector, WK_SHAPE(1, 21));
        const array *column = reference_reshape(vector, WK_SHAPE(21, 1));

        expect_array(wk_matmul(vector->tensor, tall->tensor),
                     reference_reshape(reference_matmul(row, tall), WK_SHAPE(2, 5)));
        expect_array(wk_matmul(wide->tensor, vector->tensor),
                     reference_reshape(reference_matmul(wide, column), WK_SHAPE(2, 5)));
        expect_array(wk_matmul(vector->tensor, vector->tensor),
                     reference_reshape(reference_matmul(row, column), WK_SHAPE()));
    }
}

static void results_repeat_at_any_thread_count(void) {
    static const int thread_counts[] = {1, 3, 7, 0};

    for (int i = 0; i < COUNT(thread_counts); i++) {
        expect_ok(wk_set_num_threads(thread_counts[i]));
        for (int64_t m = 1; m < 200; m *= 11) {
            begin_case("linear on %d threads", wk_get_num_threads());
            const array *x = random_array(WK_F32, WK_SHAPE(m, 520), PACKED);
            const array *weight = random_array(WK_F32, WK_SHAPE(301, 520), PACKED);
            check_linear(x, weight, NULL);

            const array *first = download(wk_linear(x->tensor, weight->tensor, NULL));
            if (first) expect_array(wk_linear(x->tensor, weight->tensor, NULL), first);
        }
    }
}

// With many threads and few results, the CPU shares out the depth. The last of these sums take it several rounds.
static void deep_products_do_not_depend_on_the_threads(void) {
    static const int64_t sizes[][3] = {{33, 9001, 21}, {133, 4100, 70}, {100, 10240, 80}, {193, 25000, 193}};

    for (int i = 0; i < COUNT(sizes) * 3 && device == cpu; i++) {
        const int64_t *size = sizes[i / 3];
        if (!affords(size[0] * size[1] * size[2])) continue;

        begin_case("deep product %d", i);
        const wk_dtype dtype = i % 3 == 2 ? WK_BF16 : WK_F32;
        wk_tensor *generator = wk_generator(cpu, (uint64_t)i);
        wk_tensor *a = wk_uniform(generator, dtype, WK_SHAPE(size[0], size[1]), -1, 1);
        wk_tensor *b = wk_uniform(generator, dtype, WK_SHAPE(size[1], size[2]), -1, 1);
        if (i % 3) b = wk_transpose(wk_reshape(b, WK_SHAPE(size[2], size[1])), 0, 1);

        expect_ok(wk_set_num_threads(1));
        const array *alone = download(wk_matmul(a, b));
        assert_non_null(alone);
        expect_ok(wk_set_num_threads(7));
        expect_array(wk_matmul(a, b), alone);
    }
    expect_ok(wk_set_num_threads(0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(linear_at_every_row_count),
        TEST(linear_with_long_sums_and_many_outputs),
        TEST(linear_with_rows_past_a_whole_vector),
        TEST(linear_in_every_layout),
        TEST(linear_of_any_rank),
        TEST(linear_follows_a_changed_weight),
        TEST(linear_keeps_large_and_special_values_to_their_rows),
        TEST(sums_are_kept_in_f32),
        TEST(matmul_of_many_sizes_in_both_orders),
        TEST(matmul_of_small_aligned_floats),
        TEST(matmul_with_large_operands_and_outputs),
        TEST(matmul_in_every_layout),
        TEST(matmul_broadcasts_its_batches),
        TEST(matmul_drops_the_axis_of_a_vector),
        TEST(results_repeat_at_any_thread_count),
        TEST(deep_products_do_not_depend_on_the_threads),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
