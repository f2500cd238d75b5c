// Picking and placing by index, and by mask, against loops over doubles.
#include <math.h>

#include <wick/indexing.h>

#include "support/expect.h"

static array *random_indices(wk_shape shape, int64_t low, int64_t end, layout kind) {
    array *indices = new_array(random_below(2) ? WK_I64 : WK_I32, shape);
    for (int64_t i = 0; i < indices->count; i++) indices->values[i] = (double)(low + random_below(end - low));
    return upload(indices, kind);
}

// Small whole numbers, whose sums are exact in f32 in any order.
static array *small_values(wk_dtype dtype, wk_shape shape, layout kind) {
    array *x = new_array(dtype, shape);
    for (int64_t i = 0; i < x->count; i++) x->values[i] = (double)random_below(dtype == WK_BOOL ? 2 : 4);
    return upload(x, kind);
}

static array *copy_of(const array *x) {
    array *copy = new_array(x->dtype, x->shape);
    for (int64_t i = 0; i < x->count; i++) copy->values[i] = x->values[i];
    return copy;
}

// The element of x that element `i` of `shape` goes with, once its coordinate on the axis has been looked up. `indices`
// is a vector, or has that shape.
static int64_t place_of(const array *x, int axis, const array *indices, wk_shape shape, int64_t i) {
    int64_t place = 0;
    int64_t stride = 1;
    for (int64_t rest = i, at = shape.rank - 1; at >= 0; rest /= shape.sizes[at], stride *= x->shape.sizes[at--]) {
        const int64_t own = rest % shape.sizes[at];
        place += stride * (at == axis ? (int64_t)indices->values[indices->shape.rank == 1 ? own : i] : own);
    }
    return place;
}

static array *taken(const array *x, int axis, const array *indices, wk_shape shape) {
    array *result = new_array(x->dtype, shape);
    for (int64_t i = 0; i < result->count; i++) result->values[i] = x->values[place_of(x, axis, indices, shape, i)];
    return result;
}

static array *put_into(array *x, int axis, const array *indices, const array *source, bool adds) {
    for (int64_t i = 0; i < source->count; i++) {
        double *place = &x->values[place_of(x, axis, indices, source->shape, i)];
        *place = (adds ? *place : 0) + source->values[i];
    }
    for (int64_t i = 0; i < x->count; i++) x->values[i] = round_to(x->dtype, x->values[i]);
    return x;
}

static void check_along(wk_dtype dtype, wk_shape shape, int axis, int64_t entries, layout kind, layout other) {
    begin_case("%lld entries on axis %d", (long long)entries, axis);
    if (!holds(dtype)) return;

    array *x = small_values(dtype, shape, kind);
    const int64_t size = shape.sizes[axis];
    shape.sizes[axis] = entries;
    const array *source = small_values(dtype, shape, other);
    const array *vector = random_indices(WK_SHAPE(entries), 0, size, other == STEPPED ? STEPPED : PACKED);
    const array *each = random_indices(shape, 0, size, other);

    begin_step("index_select");
    expect_array(wk_index_select(x->tensor, axis, vector->tensor), taken(x, axis, vector, shape));
    begin_step("gather");
    expect_array(wk_gather(x->tensor, axis, each->tensor), taken(x, axis, each, shape));
    begin_step("scatter_add");
    expect_array(wk_scatter_add(x->tensor, axis, each->tensor, source->tensor),
                 put_into(copy_of(x), axis, each, source, true));

    begin_step("index_add_");
    expect_ok(wk_check(wk_index_add_(x->tensor, axis, vector->tensor, source->tensor)));
    expect_storage(put_into(x, axis, vector, source, true));
    begin_step("scatter_");
    expect_ok(wk_check(wk_scatter_(x->tensor, axis, each->tensor, source->tensor)));
    expect_storage(put_into(x, axis, each, source, false));

    begin_step("index_put_");
    wk_tensor *subscript[WK_MAX_RANK] = {0};
    subscript[axis] = vector->tensor;
    expect_ok(wk_check(wk_index_put_(x->tensor, subscript, axis + 1, source->tensor, false)));
    expect_storage(put_into(x, axis, vector, source, false));
}

static void every_dtype(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        check_along(dtype, WK_SHAPE(7, 272), 0, 17, PACKED, PACKED);
        check_along(dtype, WK_SHAPE(3, 9), 1, 16, OFFSET, PACKED);
    }
}

static void every_axis_and_layout(void) {
    for (layout kind = PACKED; kind < WRITABLE_LAYOUT_COUNT; kind++)
        for (layout other = PACKED; other < LAYOUT_COUNT; other++)
            for (int axis = 0; axis < 3; axis++)
                check_along(other % 2 ? WK_F32 : WK_BF16, WK_SHAPE(3, 5, 8), axis, kind % 2 ? 6 : 21, kind, other);
}

static void long_runs_of_one_index(void) {
    check_along(WK_F32, WK_SHAPE(2), 0, 110000, PACKED, PACKED);
    check_along(WK_BF16, WK_SHAPE(3, 16), 0, 5000, PACKED, PACKED);
    check_along(WK_F16, WK_SHAPE(2, 3), 1, 5000, PACKED, PACKED);
    check_along(WK_U8, WK_SHAPE(2, 3, 2), 1, 700, PADDED, PACKED);
}

// A GPU holds a line in threadgroup memory, in up to four windows, and sorts the entries of a longer one.
static void long_lines(void) {
    check_along(WK_F32, WK_SHAPE(3, 8192), 1, 2048, PACKED, PACKED);
    check_along(WK_BF16, WK_SHAPE(2, 8193), 1, 1999, PADDED, STEPPED);
    check_along(WK_I64, WK_SHAPE(16384, 2), 0, 777, PACKED, PACKED);
    check_along(WK_F32, WK_SHAPE(2, 32769), 1, 1500, PACKED, PACKED);
    check_along(WK_F16, WK_SHAPE(140, 5), 1, 2049, PACKED, PACKED);
    check_along(WK_I32, WK_SHAPE(256), 0, on_cuda() ? 1200000 : 66000, PACKED, PACKED);
}

static void long_rows_without_aligned_chunks(void) {
    check_along(WK_F32, WK_SHAPE(3, 129), 0, 200, PACKED, PACKED);
    check_along(WK_BF16, WK_SHAPE(2, 5, 130), 1, 9, STEPPED, PADDED);
    check_along(WK_I64, WK_SHAPE(5, 128), 0, 40, PACKED, STEPPED);
}

// With two threads the CPU has the last column in a strip of its own. In order, 1 + 2^30 - 2^30 is 0 in f32.
static void sums_do_not_depend_on_the_threads(void) {
    const wk_shape shape = WK_SHAPE(1, 65);
    wk_tensor *column = wk_unsqueeze(VECTOR(WK_BF16, 0x1p30, -0x1p30)->tensor, 1);
    wk_tensor *source = wk_contiguous(wk_expand(column, WK_SHAPE(2, 65)));

    for (int threads = 1; threads <= 2; threads++) {
        expect_ok(wk_set_num_threads(threads));
        wk_tensor *sums = wk_index_add(wk_full(device, WK_BF16, shape, 1), 0, VECTOR(WK_I64, 0, 0)->tensor, source);
        expect_array(sums, new_array(WK_BF16, shape));
    }
    expect_ok(wk_set_num_threads(0));
}

// x[a, :, b], whose new axes come first, and x[:, a, b], whose new axes stay.
static void several_axes(void) {
    for (int first = 0; first < 2; first++) {
        begin_case("axes %d and 2", first);
        array *x = small_values(WK_F32, WK_SHAPE(4, 4, 6, 8), first ? PACKED : HEADS_LAST);
        const array *a = random_indices(WK_SHAPE(5, 1), -4, 4, PACKED);
        const array *b = random_indices(WK_SHAPE(7), -6, 6, STEPPED);
        const array *values = small_values(WK_F32, WK_SHAPE(8), PACKED);
        wk_tensor *subscript[] = {first ? NULL : a->tensor, first ? a->tensor : NULL, b->tensor};

        array *picked = new_array(WK_F32, first ? WK_SHAPE(4, 5, 7, 8) : WK_SHAPE(5, 7, 4, 8));
        array *summed = copy_of(x);
        for (int i = 0; i < picked->count; i++) {
            const int pair = first ? i / 8 % 35 : i / 32;
            const int kept = first ? i / 280 : i / 8 % 4;
            const int chosen = ((int)a->values[pair / 7] + 4) % 4;
            const int outer = first ? kept * 4 + chosen : chosen * 4 + kept;
            const int place = (outer * 6 + ((int)b->values[pair % 7] + 6) % 6) * 8 + i % 8;
            picked->values[i] = x->values[place];
            summed->values[place] += values->values[i % 8];
        }
        expect_array(wk_index(x->tensor, subscript, 3), picked);
        expect_array(wk_index_put(x->tensor, subscript, 3, values->tensor, true), summed);
    }
}

static void operands_may_overlap(void) {
    wk_tensor *x = VECTOR(WK_I64, 1, 2, 3, 0)->tensor;
    EXPECT_VALUES(wk_scatter_(x, 0, x, x), WK_I64, WK_SHAPE(4), 0, 1, 2, 3);
    EXPECT_VALUES(wk_index_add_(x, 0, wk_narrow(x, 0, 1, 3), wk_narrow(x, 0, 0, 3)), WK_I64, WK_SHAPE(4), 0, 1, 3, 5);
    wk_tensor *start = wk_narrow(x, 0, 0, 3);
    EXPECT_VALUES(wk_index_put_(x, &start, 1, wk_integer(2), false), WK_I64, WK_SHAPE(4), 2, 2, 3, 2);
}

static void expect_fault(wk_tensor *result, const char *words) {
    expect_status(device == cpu ? wk_check(result) : wk_synchronize(device), WK_INVALID, words);
}

static void an_index_out_of_range_is_an_error(void) {
    const array *x = random_array(WK_F32, WK_SHAPE(3, 5), PADDED);
    wk_tensor *good = VECTOR(WK_I64, 0, 1)->tensor;
    wk_tensor *bad = VECTOR(WK_I32, 0, 5)->tensor;
    wk_tensor *negative = VECTOR(WK_I64, 0, -4)->tensor;
    wk_tensor *hollow = wk_empty(device, WK_F32, WK_SHAPE(3, 0));

    expect_fault(wk_index_select(x->tensor, 1, bad), "wk_index_select: index 5 is out of range (0 to 4)");
    expect_fault(wk_gather(x->tensor, 1, wk_unsqueeze(negative, 0)), "wk_gather: index -4 is out of range (0 to 4)");
    expect_fault(wk_index(x->tensor, (wk_tensor *[]){good, bad}, 2), "wk_index: index 5 is out of range (-5 to 4)");
    expect_fault(wk_index(x->tensor, (wk_tensor *[]){negative, good}, 2), "index -4 is out of range (-3 to 2)");
    expect_fault(wk_index_select(hollow, 0, bad), "wk_index_select: index 5 is out of range (0 to 2)");
    expect_fault(wk_embedding(bad, hollow), "wk_embedding: id 5 is out of range (0 to 2)");
    expect_fault(wk_index(hollow, (wk_tensor *[]){NULL, VECTOR(WK_I64, 1)->tensor}, 2), "wk_index: index 1 is out");

    // Reading reports it even where there is nothing to read.
    expect_status(wk_read(wk_index_select(hollow, 0, bad), NULL, 0), WK_INVALID, "index 5 is out of range");
    expect_error(wk_to(wk_embedding(bad, hollow), cpu), WK_INVALID, "id 5 is out of range");

    // Too many to compare, and one that is in range in its low 32 bits.
    wk_tensor *many = wk_expand(VECTOR(WK_I64, 0x1p32)->tensor, WK_SHAPE(3, 40));
    expect_fault(wk_scatter_add_(x->tensor, 1, many, wk_number(1)), "wk_scatter_add_: index 4294967296 is out");
    expect_storage(x);

    expect_fault(wk_index_put_(x->tensor, &bad, 1, wk_number(1), false), "wk_index_put_: index 5 is out");
    if (device == cpu) expect_storage(x);
}

// A GPU takes these within threadgroups, by a merge sort, and by a sort of as few digits as the size needs.
static void bad_indices_among_many_spoil_no_others(void) {
    const int64_t by_digits = on_cuda() ? 1300000 : 66000;
    const int64_t cases[][2] = {{9000, 2000}, {255, 3000}, {255, by_digits}, {256, by_digits}};

    for (int which = 0; which < COUNT(cases); which++) {
        begin_case("bad indices");
        const int64_t size = cases[which][0];
        const wk_shape entries = WK_SHAPE(cases[which][1]);
        array *x = small_values(WK_I32, WK_SHAPE(size), PADDED);
        array *source = small_values(WK_I32, entries, PACKED);
        array *good = random_indices(entries, 0, size, PACKED);

        // The last place is the one that a bad index sorts next to.
        for (int64_t i = 0; i < good->count; i += 2) good->values[i] = (double)(size - 1);
        array *given = copy_of(good);
        for (int64_t i = 0; i < given->count; i += 7) {
            given->values[i] = i % 2 ? -1 : (double)size;
            source->values[i] = 0; // on the host alone
        }
        expect_fault(wk_index_add_(x->tensor, 0, upload(given, PACKED)->tensor, source->tensor), "is out of range");
        expect_storage(device == cpu ? x : put_into(x, 0, good, source, true));
    }
}

static void bad_operands_are_refused(void) {
    wk_tensor *x = random_array(WK_U8, WK_SHAPE(3, 5), PACKED)->tensor;
    wk_tensor *two = VECTOR(WK_I64, 0, 1)->tensor;
    wk_tensor *three = VECTOR(WK_I64, 0, 1, 2)->tensor;
    wk_tensor *row = wk_unsqueeze(two, 0);

    expect_error(wk_index_select(x, 0, x), WK_INVALID, "wk_index_select: indices must be i64 or i32, not u8");
    expect_error(wk_index_select(x, 0, row), WK_INVALID, "indices must be a vector, not [1, 2]");
    expect_error(wk_index_add(x, 0, two, x), WK_INVALID, "need a source of [2, 5], not [3, 5]");
    expect_error(wk_gather(x, 0, two), WK_INVALID, "wk_gather: indices [2] must have the rank of [3, 5]");
    expect_error(wk_scatter(x, 0, row, row), WK_INVALID, "wk_scatter: the tensors have different dtypes, u8 and i64");
    expect_error(wk_scatter(x, 0, row, wk_narrow(x, 1, 0, 1)), WK_INVALID, "the source [3, 1]");
    expect_error(wk_scatter_(x, 0, row, wk_integer(300)), WK_INVALID, "wk_scatter_: 300 is out of range for u8");
    expect_error(wk_scatter_(wk_expand(x, WK_SHAPE(2, 3, 5)), 0, wk_unsqueeze(row, 0), wk_integer(1)), WK_INVALID,
                 "wk_scatter_: cannot write");
    expect_error(wk_index(x, (wk_tensor *[]){two, two, two}, 3), WK_INVALID, "cannot index 3 axes of [3, 5]");
    expect_error(wk_index(x, (wk_tensor *[]){two, three}, 2), WK_INVALID, "cannot broadcast indices [2] with [3]");
    expect_error(wk_index_put(x, &two, 1, x, false), WK_INVALID, "cannot broadcast the values [3, 5] to [2, 5]");
    expect_error(wk_masked_select(x, x), WK_INVALID, "the mask must be bool, not u8");
    expect_error(wk_argsort(wk_expand(wk_narrow(two, 0, 0, 1), WK_SHAPE(INT64_C(1) << 32)), 0, false), WK_UNSUPPORTED,
                 "wk_argsort: an axis of 4294967296 is past the limit");
}

static void masks(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        begin_case("mask");
        if (!holds(dtype)) continue;

        const wk_shape shape = WK_SHAPE(3, dtype % 2 ? 1 : 37, 97);
        array *mask = new_array(WK_BOOL, shape);
        for (int64_t i = 0; i < mask->count; i++) mask->values[i] = random_below(i < 4096 ? 2 : 150) == 0;
        upload(mask, dtype % 3 ? PACKED : OFFSET);
        const array *x = random_array(dtype, shape, dtype % LAYOUT_COUNT);

        int64_t count = 0;
        double *kept = scratch(x->count, sizeof *kept);
        double *places = scratch(3 * x->count, sizeof *places);
        for (int64_t i = 0; i < x->count; i++) {
            if (mask->values[i] == 0) continue;
            for (int64_t axis = 2, rest = i; axis >= 0; rest /= shape.sizes[axis--])
                places[3 * count + axis] = (double)(rest % shape.sizes[axis]);
            kept[count++] = x->values[i];
        }
        expect_values(wk_masked_select(x->tensor, mask->tensor), dtype, WK_SHAPE(count), kept);
        expect_values(wk_nonzero(mask->tensor), WK_I64, WK_SHAPE(count, 3), places);
    }
    EXPECT_VALUES(wk_nonzero(VECTOR(WK_F32, -0.0, NAN, 0, 2)->tensor), WK_I64, WK_SHAPE(2, 1), 1, 3);
}

static void capture(void) {
    array *x = small_values(WK_F32, WK_SHAPE(5, 4), PACKED);
    const array *source = small_values(WK_F32, WK_SHAPE(100, 4), PACKED);
    array *indices = random_indices(WK_SHAPE(100), 0, 5, PACKED);

    expect_ok(wk_capture_begin(device));
    wk_tensor *picked =
        wk_index_select(wk_index_add_(x->tensor, 0, indices->tensor, source->tensor), 0, indices->tensor);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 3; run++) {
        indices->values[run] = run;
        upload_again(indices);
        expect_ok(wk_graph_run(graph));
        expect_array(picked, taken(put_into(x, 0, indices, source, true), 0, indices, source->shape));
    }
    wk_graph_free(graph);

    expect_ok(wk_capture_begin(device));
    expect_error(wk_nonzero(x->tensor), WK_INVALID, "wk_nonzero: values cannot be read");
    wk_graph_free(wk_capture_end());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_dtype),
        TEST(every_axis_and_layout),
        TEST(long_runs_of_one_index),
        TEST(long_lines),
        TEST(long_rows_without_aligned_chunks),
        TEST(sums_do_not_depend_on_the_threads),
        TEST(several_axes),
        TEST(operands_may_overlap),
        TEST(an_index_out_of_range_is_an_error),
        TEST(bad_indices_among_many_spoil_no_others),
        TEST(bad_operands_are_refused),
        TEST(masks),
        TEST(capture),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
