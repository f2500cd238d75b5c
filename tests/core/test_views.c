// Views: their sizes and strides, the memory that they share, and copies between views that overlap.
#include <string.h>

#include "support/expect.h"
#include "support/reference.h"

// 0, 1, 2 and so on.
static array *counting(wk_shape shape) {
    array *x = new_array(WK_I32, shape);
    for (int64_t i = 0; i < x->count; i++) x->values[i] = (double)i;
    return upload(x, PACKED);
}

static bool shares_memory(wk_tensor *view, wk_tensor *source) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *saved = wk_clone(source);
    wk_copy_(source, wk_full(device, WK_I32, WK_SHAPE(), -1));
    const array *seen = download(view);
    wk_copy_(source, saved);
    wk_scope_end(scope);
    return seen && seen->values[0] == -1;
}

static void dtypes_have_names_and_sizes(void) {
    static const struct {
        const char *name;
        const char *torch_name;
        size_t bytes;
    } known[] = {
        [WK_BOOL] = {"bool", "bool", 1},  [WK_U8] = {"u8", "uint8", 1},     [WK_I8] = {"i8", "int8", 1},
        [WK_I16] = {"i16", "int16", 2},   [WK_I32] = {"i32", "int32", 4},   [WK_U32] = {"u32", "uint32", 4},
        [WK_I64] = {"i64", "int64", 8},   [WK_F16] = {"f16", "float16", 2}, [WK_BF16] = {"bf16", "bfloat16", 2},
        [WK_F32] = {"f32", "float32", 4}, [WK_F64] = {"f64", "float64", 8},
    };

    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        assert_string_equal(wk_dtype_name(dtype), known[dtype].name);
        assert_int_equal(wk_dtype_from_name(known[dtype].name), dtype);
        assert_int_equal(wk_dtype_from_name(known[dtype].torch_name), dtype);
        assert_int_equal(wk_dtype_bytes(dtype, 3), 3 * known[dtype].bytes);
    }

    assert_string_equal(wk_dtype_name((wk_dtype)-1), "none");
    assert_int_equal(wk_dtype_from_name(NULL), WK_NO_DTYPE);
    assert_int_equal(wk_dtype_from_name("f8"), WK_NO_DTYPE);
    expect_status(wk_last_status(), WK_INVALID, "\"f8\"");
}

static void a_tensor_tells_its_layout(void) {
    wk_tensor *x = counting(WK_SHAPE(2, 3, 4))->tensor;
    assert_ptr_equal(wk_device_of(x), device);
    assert_int_equal(wk_rank(x), 3);
    assert_int_equal(wk_numel(x), 24);
    assert_true(wk_is_contiguous(x));

    wk_tensor *view = wk_permute(x, WK_SHAPE(-1, 0, 1));
    assert_string_equal(shape_text(wk_shape_of(view)), "[4, 2, 3]");
    assert_true(wk_stride(view, 0) == 1 && wk_stride(view, 1) == 12 && wk_stride(view, -1) == 4);
    assert_true(wk_size(view, -3) == 4 && wk_size(view, 3) == WK_NO_SIZE && wk_size(view, -4) == WK_NO_SIZE);
    assert_false(wk_is_contiguous(view));

    // The stride of an axis of size 1 means nothing, and neither does any of an empty tensor.
    assert_true(wk_is_contiguous(wk_transpose(wk_narrow(x, 0, 1, 1), 0, 1)));
    assert_true(wk_is_contiguous(wk_narrow(view, 1, 0, 0)));
    assert_int_equal(wk_numel(wk_zeros(device, WK_F32, WK_SHAPE())), 1);
}

static void views_pick_the_right_elements(void) {
    wk_tensor *x = counting(WK_SHAPE(2, 3))->tensor;
    EXPECT_VALUES(wk_transpose(x, -1, 0), WK_I32, WK_SHAPE(3, 2), 0, 3, 1, 4, 2, 5);
    EXPECT_VALUES(wk_narrow(x, 1, -2, 2), WK_I32, WK_SHAPE(2, 2), 1, 2, 4, 5);
    EXPECT_VALUES(wk_narrow(x, 1, 3, 0), WK_I32, WK_SHAPE(2, 0), 0);
    EXPECT_VALUES(wk_select(x, 1, -1), WK_I32, WK_SHAPE(2), 2, 5);
    EXPECT_VALUES(wk_select(wk_select(x, 0, 1), 0, 1), WK_I32, WK_SHAPE(), 4);
    EXPECT_VALUES(wk_slice(x, 1, INT64_MIN, INT64_MAX, 2), WK_I32, WK_SHAPE(2, 2), 0, 2, 3, 5);
    EXPECT_VALUES(wk_slice(x, 0, -1, 9, INT64_MAX), WK_I32, WK_SHAPE(1, 3), 3, 4, 5);
    EXPECT_VALUES(wk_slice(x, 1, 2, 1, 1), WK_I32, WK_SHAPE(2, 0), 0);
    EXPECT_VALUES(wk_unsqueeze(x, -1), WK_I32, WK_SHAPE(2, 3, 1), 0, 1, 2, 3, 4, 5);
    EXPECT_VALUES(wk_squeeze(wk_squeeze(wk_unsqueeze(x, 1), 0), 1), WK_I32, WK_SHAPE(2, 3), 0, 1, 2, 3, 4, 5);
    EXPECT_VALUES(wk_expand(wk_narrow(x, 1, 1, 1), WK_SHAPE(1, -1, 2)), WK_I32, WK_SHAPE(1, 2, 2), 1, 1, 4, 4);
    EXPECT_VALUES(wk_reshape(wk_transpose(x, 0, 1), WK_SHAPE(-1, 3)), WK_I32, WK_SHAPE(2, 3), 0, 3, 1, 4, 2, 5);
}

static void only_what_must_be_copied_is(void) {
    wk_tensor *x = counting(WK_SHAPE(4, 6))->tensor;
    assert_true(shares_memory(wk_reshape(x, WK_SHAPE(2, -1, 3)), x));
    assert_true(shares_memory(wk_reshape(wk_transpose(x, 0, 1), WK_SHAPE(3, 2, 1, 2, 2)), x));
    assert_true(shares_memory(wk_reshape(wk_slice(x, 1, 0, 6, 2), WK_SHAPE(12)), x));
    assert_true(shares_memory(wk_expand(x, WK_SHAPE(2, 4, 6)), x));
    assert_false(shares_memory(wk_reshape(wk_narrow(x, 1, 0, 3), WK_SHAPE(12)), x));
    assert_false(shares_memory(wk_contiguous(wk_transpose(x, 0, 1)), x));
    assert_false(shares_memory(wk_clone(x), x));

    assert_ptr_equal(wk_contiguous(x), x);
    assert_ptr_equal(wk_cast(x, WK_I32), x);
    assert_ptr_equal(wk_to(x, device), x);
    assert_ptr_equal(wk_copy_(x, wk_clone(x)), x);
}

static void reshape_keeps_the_order_in_every_layout(void) {
    const wk_shape shapes[] = {WK_SHAPE(48), WK_SHAPE(8, 6), WK_SHAPE(2, 24), WK_SHAPE(2, 2, 2, 3, 2),
                               WK_SHAPE(3, 1, 16)};

    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
        begin_case("reshape");
        const array *x = random_array(WK_I32, WK_SHAPE(2, 4, 6), kind);
        for (int i = 0; i < COUNT(shapes); i++)
            expect_array(wk_reshape(x->tensor, shapes[i]), reference_reshape(x, shapes[i]));
    }
}

// The outcome is that of reading the whole source first. The larger size is split between threads.
static void overlapping_copies(void) {
    for (int64_t size = 3; size < 1000; size *= 100) {
        for (int64_t from = 0; from < 2; from++) {
            begin_case("copy_ shifted from row %lld", (long long)from);
            const array *x = counting(WK_SHAPE(size, size));
            wk_tensor *moved =
                wk_copy_(wk_narrow(x->tensor, 0, 1 - from, size - 1), wk_narrow(x->tensor, 0, from, size - 1));
            expect_array(moved, reference_narrow(x, 0, from, size - 1));
        }

        begin_case("copy_ of its own transpose");
        const array *x = counting(WK_SHAPE(size, size));
        expect_array(wk_copy_(x->tensor, wk_transpose(x->tensor, 0, 1)), reference_transpose(x, 0, 1));

        begin_case("copy_ of its own column into every row");
        x = counting(WK_SHAPE(size, size));
        const array *column = reference_reshape(reference_narrow(x, 1, 1, 1), WK_SHAPE(size));
        expect_array(wk_copy_(x->tensor, wk_select(x->tensor, 1, 1)), reference_expand(column, x->shape));
    }
}

static void memory_wrapped_twice_overlaps_too(void) {
    int16_t *values = scratch(4, sizeof *values);
    memcpy(values, (int16_t[]){1, 2, 3, 4}, 4 * sizeof *values);
    wk_tensor *first = wk_wrap(cpu, WK_I16, WK_SHAPE(2, 2), values, NULL, NULL);
    wk_tensor *second = wk_wrap(cpu, WK_I16, WK_SHAPE(2, 2), values, NULL, NULL);
    EXPECT_VALUES(wk_copy_(first, wk_transpose(second, 0, 1)), WK_I16, WK_SHAPE(2, 2), 1, 3, 2, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(dtypes_have_names_and_sizes),
        TEST(a_tensor_tells_its_layout),
        TEST(views_pick_the_right_elements),
        TEST(only_what_must_be_copied_is),
        TEST(reshape_keeps_the_order_in_every_layout),
        TEST(overlapping_copies),
        TEST(memory_wrapped_twice_overlaps_too),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
