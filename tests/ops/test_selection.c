// wk_sort, wk_argsort, wk_topk and wk_argmax, against qsort.
#include <math.h>
#include <stdlib.h>

#include "support/expect.h"
#include "support/reference.h"

typedef struct entry {
    double key; // the value, negated where the largest come first
    bool leads; // NaN where the largest come first; any other value where the smallest do
    int64_t index;
} entry;

static int compare_entries(const void *left, const void *right) {
    const entry *a = left;
    const entry *b = right;
    if (a->leads != b->leads) return a->leads ? -1 : 1;
    if (a->key < b->key || a->key > b->key) return a->key < b->key ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

typedef struct sorted {
    array *values;
    array *indices;
} sorted;

static sorted sort_along(const array *x, int axis, bool largest) {
    const sorted result = {new_array(x->dtype, x->shape), new_array(WK_I64, x->shape)};
    const int64_t width = x->shape.sizes[axis];
    const int64_t step = count_after(x->shape, axis);
    entry *entries = scratch(width, sizeof *entries);

    for (int64_t row = 0; row * width < x->count; row++) {
        const int64_t first = row / step * width * step + row % step;
        for (int64_t i = 0; i < width; i++) {
            const double value = x->values[first + i * step];
            entries[i] = (entry){largest ? -value : value, (isnan(value) != 0) == largest, i};
        }

        qsort(entries, (size_t)width, sizeof *entries, compare_entries);
        for (int64_t i = 0; i < width; i++) {
            result.values->values[first + i * step] = x->values[first + entries[i].index * step];
            result.indices->values[first + i * step] = (double)entries[i].index;
        }
    }
    return result;
}

static void check_topk(const array *x, sorted order, int64_t k, int axis, bool largest) {
    begin_step("%s %lld", largest ? "top" : "bottom", (long long)k);
    const wk_selection got = wk_topk(x->tensor, k, axis - x->shape.rank, largest);
    expect_array(got.indices, reference_narrow(order.indices, axis, 0, k));
    expect_array(got.values, reference_narrow(order.values, axis, 0, k));
}

static void check_sort(const array *x, sorted order, int axis, bool descending) {
    begin_step("sort %s", descending ? "down" : "up");
    const wk_selection got = wk_sort(x->tensor, axis, descending);
    expect_array(got.indices, order.indices);
    expect_array(got.values, order.values);
    if (descending) expect_array(wk_argsort(x->tensor, axis, true), order.indices);
}

static void check_argmax(const array *x, sorted order, int axis) {
    begin_step("argmax on axis %d", axis);
    const array *wanted = reference_narrow(order.indices, axis, 0, 1);
    expect_array(wk_argmax(x->tensor, axis, true), wanted);

    wk_shape dropped = x->shape;
    dropped.rank--;
    for (int i = axis; i < dropped.rank; i++) dropped.sizes[i] = x->shape.sizes[i + 1];
    expect_array(wk_argmax(x->tensor, axis - x->shape.rank, false), reference_reshape(wanted, dropped));
}

static void check(const array *x, int axis) {
    static const int64_t counts[] = {0, 1, 2, 50, 128, 513, 1025, 3000};
    const int64_t width = x->shape.sizes[axis];

    for (int largest = 1; largest >= 0; largest--) {
        const sorted order = sort_along(x, axis, largest);
        if (largest && x->dtype != WK_BOOL) check_argmax(x, order, axis);
        for (int i = 0; i < COUNT(counts) && counts[i] < width; i++) check_topk(x, order, counts[i], axis, largest);
        check_sort(x, order, axis, largest);
    }
}

// In the 16-bit floats a wide row is full of ties.
static void every_width(void) {
    static const int64_t widths[] = {1, 2, 15, 32, 33, 257, 1024, 1025, 2048, 8193, 32769, 128256};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(widths); i++) {
            begin_case("selection");
            check(random_array(dtype, WK_SHAPE(widths[i] > 100000 ? 1 : 2, widths[i]), PACKED), 1);
        }
    }
}

// Some 64-bit values differ only in their low half.
static void every_dtype(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        for (int64_t width = 19; width < 10000; width *= 16) {
            begin_case("selection");
            if (!holds(dtype)) continue;

            array *x = new_array(dtype, WK_SHAPE(2, width));
            randomize(x, 1);
            for (int64_t i = 0; wk_dtype_bytes(dtype, 1) == 8 && i < x->count; i += 2)
                x->values[i] = (double)(random_below(5) - 2) * 0x1p45 + (double)random_below(width);
            check(upload(x, PADDED), 1);
        }
    }
}

// A GPU's threads each take every 256th value, so here a few of them hold all the best. Qwen's width takes three
// passes.
static void the_best_lie_a_stride_apart(void) {
    static const int64_t widths[] = {4096 + 3, 151936};

    for (int i = 0; i < COUNT(widths); i++) {
        begin_case("selection");
        array *x = new_array(WK_F32, WK_SHAPE(1, widths[i]));
        for (int64_t at = 0; at < x->count; at++) x->values[at] = (double)(at % 256 * 4 + random_below(4));

        const sorted order = sort_along(upload(x, PACKED), 1, true);
        check_topk(x, order, 127, 1, true);
        check_topk(x, order, 128, 1, true);
    }
}

// A GPU sorts by digits once it has 8192 elements for each core, and narrows rows once it has a piece for each.
static void work_that_fills_the_cores(void) {
    static const struct {
        wk_dtype dtype;
        int rows;
        int width;
    } cases[] = {{WK_F32, 1, 70001}, {WK_BF16, 17, 4099}, {WK_U8, 3, 24576}, {WK_I64, 2, 33000}, {WK_I32, 9, 1500}};
    const int64_t scale = on_cuda() ? 120 : 1;

    for (int i = 0; i < COUNT(cases); i++) {
        begin_case("selection");
        const bool is_one_row = cases[i].rows == 1;
        array *x = new_array(cases[i].dtype, WK_SHAPE(cases[i].rows * (is_one_row ? 1 : scale),
                                                      cases[i].width * (is_one_row ? scale : 1)));
        randomize(x, 1);

        static const double special[] = {0, -0.0, NAN, -NAN, INFINITY, -INFINITY};
        for (int64_t at = 0; at < x->count; at += 1 + random_below(40)) {
            if (x->dtype == WK_F32 || x->dtype == WK_BF16) x->values[at] = special[random_below(COUNT(special))];
            if (x->dtype == WK_I64) x->values[at] = (double)(random_below(5) - 2) * 0x1p45 + (double)random_below(9);
        }
        upload(x, PADDED);

        const bool largest = i % 2 == 0;
        const sorted order = sort_along(x, 1, largest);
        check_topk(x, order, 700, 1, largest);
        check_topk(x, order, x->shape.sizes[1] / 8 * (i % 2 ? 5 : 1), 1, largest);
        check_sort(x, order, 1, largest);
    }
}

// What narrowing leaves is still enough to sort by digits.
static void half_of_each_of_many_rows(void) {
    begin_case("selection");
    const array *x = random_array(WK_F16, WK_SHAPE(on_cuda() ? 600 : 31, 4400), PACKED);
    check_topk(x, sort_along(x, 1, true), 2200, 1, true);
}

// With 64 rows for each core, a threadgroup takes every tile of its row. The rows are alike, which spares the host.
static void so_many_rows_that_none_is_shared(void) {
    begin_case("selection");
    const array *row = random_array(WK_F16, WK_SHAPE(1, 3500), PACKED);
    wk_tensor *wanted = upload(sort_along(row, 1, false).indices, PACKED)->tensor;
    wk_tensor *got = wk_argsort(wk_expand(row->tensor, WK_SHAPE(on_cuda() ? 10000 : 512, 3500)), 1, false);
    expect_values(wk_sum(wk_reshape(wk_ne(got, wanted), WK_SHAPE(-1)), WK_AXES(0), true), WK_I64, WK_SHAPE(1),
                  (double[]){0});
}

static void every_axis_and_layout(void) {
    for (int axis = 0; axis < 3; axis++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            begin_case("selection");
            check(random_array(WK_F16 + (axis + kind) % 3, WK_SHAPE(3, 7, 64), kind), axis);
        }
    }
}

static void many_rows_and_none(void) {
    begin_case("selection");
    check(random_array(WK_F32, WK_SHAPE(66000, 2), PACKED), 1);

    begin_case("selection");
    check(random_array(WK_F32, WK_SHAPE(0, 5), PACKED), 1);
}

static void ties_and_special_values(void) {
    static const double few[] = {0, -0.0, -1, -INFINITY, 1, INFINITY, NAN, -NAN};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int64_t width = 7; width < 10000; width *= 9) {
            begin_case("ties");
            array *x = new_array(dtype, WK_SHAPE(COUNT(few) + 3, width));

            // Row r draws from the first r + 1 values. Then come rows that fall, that rise, and that are all -inf.
            for (int64_t i = 0; i < COUNT(few) * width; i++) x->values[i] = few[random_below(i / width + 1)];
            double *rest = x->values + COUNT(few) * width;
            for (int64_t i = 0; i < width; i++) {
                rest[i] = (double)-i;
                rest[width + i] = (double)i;
                rest[2 * width + i] = -INFINITY;
            }
            check(upload(x, PACKED), 1);
        }
    }
}

static void the_first_nan_wins(void) {
    EXPECT_VALUES(wk_argmax(VECTOR(WK_F32, 3, NAN, 1, 5, NAN)->tensor, 0, false), WK_I64, WK_SHAPE(), 1);

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        begin_case("a lone NaN");
        array *x = new_array(dtype, WK_SHAPE(3, 20001));
        randomize(x, 1);
        x->values[0] = NAN;
        x->values[30000] = NAN;
        x->values[x->count - 1] = NAN;
        EXPECT_VALUES(wk_argmax(upload(x, PACKED)->tensor, 1, false), WK_I64, WK_SHAPE(3), 0, 9999, 20000);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_width),
        TEST(every_dtype),
        TEST(the_best_lie_a_stride_apart),
        TEST(every_axis_and_layout),
        TEST(many_rows_and_none),
        TEST(ties_and_special_values),
        TEST(the_first_nan_wins),
        TEST(work_that_fills_the_cores),
        TEST(half_of_each_of_many_rows),
        TEST(so_many_rows_that_none_is_shared),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
