// Quantized tensors: their bytes, views and copies, quantizing and dequantizing, and embedding.
#include <math.h>
#include <string.h>

#include <wick/interop.h>

#include "support/blocks.h"
#include "support/reference.h"

static void expect_dequantized(wk_tensor *x, const array *values) {
    expect_array(wk_dequantize(x, WK_F32), values);
}

static void dtypes_have_ggml_sizes(void) {
    static const size_t bytes[] = {18, 20, 22, 24, 34, 84, 110, 144, 176, 210};

    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        assert_true(wk_dtype_is_quantized(dtype));
        assert_int_equal(wk_dtype_block_size(dtype), dtype < WK_Q2_K ? 32 : 256);
        assert_int_equal(wk_dtype_bytes(dtype, 3 * wk_dtype_block_size(dtype)), 3 * bytes[dtype - WK_Q4_0]);
        assert_int_equal(wk_dtype_from_name(wk_dtype_name(dtype)), dtype);
    }
    assert_int_equal(wk_dtype_from_name("Q4_K"), WK_Q4_K);
    assert_false(wk_dtype_is_quantized(WK_F64));
    assert_int_equal(wk_dtype_block_size(WK_F16), 1);
}

static void bytes_survive_moves_and_copies(void) {
    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        for (int repacked = 0; repacked < 2; repacked++) {
            begin_case(repacked ? "repacked" : "plain");
            const blocks *made = random_blocks(dtype, WK_SHAPE(19, 512));
            wk_tensor *x = repacked ? wk_repack(made->tensor) : made->tensor;
            const size_t row = made->byte_count / 19;

            expect_bytes(x, made->bytes, made->byte_count);
            expect_bytes(wk_clone(x), made->bytes, made->byte_count);
            expect_bytes(wk_to(x, cpu), made->bytes, made->byte_count);
            expect_bytes(wk_share(wk_repack(wk_to(x, cpu)), device), made->bytes, made->byte_count);
            expect_bytes(wk_narrow(x, 0, 3, 14), made->bytes + 3 * row, 14 * row);
            expect_bytes(wk_narrow(wk_select(x, 0, 17), 0, 256, 256), made->bytes + 17 * row + row / 2, row / 2);
            expect_bytes(wk_flatten(x, 0, 1), made->bytes, made->byte_count);

            wk_tensor *rows[] = {wk_narrow(x, 0, 0, 5), wk_narrow(x, 0, 5, 14)};
            wk_tensor *columns[] = {wk_narrow(x, 1, 0, 256), wk_narrow(x, 1, 256, 256)};
            expect_bytes(wk_cat(rows, 2, 0), made->bytes, made->byte_count);
            expect_bytes(wk_cat(columns, 2, 1), made->bytes, made->byte_count);
            expect_bytes(wk_stack(columns, 2, 1), made->bytes, made->byte_count);

            wk_tensor *target = wk_empty(device, dtype, WK_SHAPE(19, 1024));
            expect_bytes(wk_copy_(wk_narrow(target, 1, 256, 512), x), made->bytes, made->byte_count);
            expect_ok(wk_write(wk_narrow(target, 1, 512, 512), made->bytes, made->byte_count));
            expect_bytes(wk_narrow(target, 1, 512, 512), made->bytes, made->byte_count);
        }
    }
}

static void values_follow_the_formats(void) {
    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        for (wk_dtype result = WK_F16; result <= WK_F32; result++) {
            begin_case("dequantize to %s", wk_dtype_name(result));
            const blocks *x = random_blocks(dtype, WK_SHAPE(21, 1280));
            const array *wanted = reference_cast(x->values, result);
            expect_array(wk_dequantize(x->tensor, result), wanted);
            expect_array(wk_dequantize(wk_repack(x->tensor), result), wanted);
        }

        begin_case("any bytes");
        const size_t count = wk_dtype_bytes(dtype, 256 * wk_dtype_block_size(dtype));
        uint8_t *bytes = scratch((int64_t)count, 1);
        for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)(random_bits() >> 24);
        const blocks *x = blocks_of(dtype, WK_SHAPE(256 * wk_dtype_block_size(dtype)), bytes);
        expect_dequantized(x->tensor, x->values);
    }
}

static void views_show_whole_blocks(void) {
    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        for (int repacked = 0; repacked < 2; repacked++) {
            begin_case(repacked ? "repacked" : "plain");
            const blocks *made = random_blocks(dtype, WK_SHAPE(12, 768));
            wk_tensor *x = repacked ? wk_repack(made->tensor) : made->tensor;
            const array *values = made->values;

            expect_dequantized(wk_transpose(x, 0, 1), reference_transpose(values, 0, 1));
            expect_dequantized(wk_narrow(x, 1, 256, 512), reference_narrow(values, 1, 256, 512));
            expect_dequantized(wk_reshape(x, WK_SHAPE(2, 9, 512)), reference_reshape(values, WK_SHAPE(2, 9, 512)));
            expect_dequantized(wk_transpose(wk_reshape(x, WK_SHAPE(3, 4, 768)), 0, 1),
                               reference_transpose(reference_reshape(values, WK_SHAPE(3, 4, 768)), 0, 1));
            expect_dequantized(wk_expand(x, WK_SHAPE(2, 12, 768)), reference_expand(values, WK_SHAPE(2, 12, 768)));
            expect_dequantized(wk_narrow(x, 0, 4, 0), new_array(WK_F32, WK_SHAPE(0, 768)));
        }
    }
}

static void text_is_that_of_the_values(void) {
    const wk_shape shapes[] = {WK_SHAPE(2, 32), WK_SHAPE(40, 32), WK_SHAPE(9, 2, 96)};
    for (int i = 0; i < 2 * COUNT(shapes); i++) {
        begin_case("text");
        const blocks *x = random_blocks(WK_Q5_0, shapes[i / 2]);
        char *got = wk_to_string(wk_transpose(x->tensor, 0, -(i % 2)));
        char *wanted = wk_to_string(wk_transpose(upload(x->values, PACKED)->tensor, 0, -(i % 2)));
        if (!got || !wanted || strcmp(got, wanted) != 0) fail_case("%s", got ? got : wk_last_error());
        wk_free(got);
        wk_free(wanted);
    }
}

static void embedding_gives_the_rows(void) {
    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        begin_case("embedding");
        const blocks *table = random_blocks(dtype, WK_SHAPE(37, 512));
        const array *ids = array_of(dtype % 2 ? WK_I32 : WK_I64, WK_SHAPE(2, 3), (double[]){36, 0, 17, 17, 8, 31});
        const array *rows = reference_embedding(ids, table->values);

        expect_array(wk_embedding(ids->tensor, table->tensor), rows);
        expect_array(wk_embedding_as(ids->tensor, wk_repack(table->tensor), WK_BF16), reference_cast(rows, WK_BF16));
        expect_array(wk_embedding_as(ids->tensor, upload(table->values, PACKED)->tensor, WK_F16),
                     reference_cast(rows, WK_F16));

        wk_tensor *outside = wk_embedding(VECTOR(WK_I64, 1, 37)->tensor, table->tensor);
        expect_status(wk_check(outside) == WK_OK ? wk_synchronize(device) : wk_last_status(), WK_INVALID,
                      "wk_embedding: id 37 is out of range");
    }
}

// What x becomes, read from the quantizer's bytes without the library's help.
static const array *round_trip(const array *x, wk_dtype dtype) {
    const size_t count = wk_dtype_bytes(dtype, x->count);
    uint8_t *bytes = scratch((int64_t)count, 1);
    expect_ok(wk_read(wk_quantize(x->tensor, dtype), bytes, count));
    return blocks_of(dtype, x->shape, bytes)->values;
}

// Evenly spread values that are rounded to `levels` steps have a relative error of 1 / (levels - 1).
static void quantizing_is_as_close_as_the_bits_allow(void) {
    static const double levels[] = {16, 16, 32, 32, 255, 4, 8, 16, 32, 64};

    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        for (wk_dtype from = WK_F16; from <= WK_F32; from++) {
            begin_case("quantize");
            const array *x = random_array(from, WK_SHAPE(7, 768), random_below(WRITABLE_LAYOUT_COUNT));
            const array *got = round_trip(x, dtype);

            double misses = 0;
            double squares = 0;
            for (int64_t i = 0; i < x->count; i++) {
                misses += pow(got->values[i] - x->values[i], 2);
                squares += pow(x->values[i], 2);
            }
            if (!(sqrt(misses / squares) < 1 / (levels[dtype - WK_Q4_0] - 1)))
                fail_case("the relative error is %g", sqrt(misses / squares));
        }
    }
}

static void quantizing_takes_any_float(void) {
    static const double rows[][2] = {{0, 0},         {NAN, NAN},    {NAN, 1},       {INFINITY, 0},
                                     {-INFINITY, 0}, {3e38, -3e38}, {1e-42, 1e-39}, {0.5, 0.5},
                                     {-0.25, -0.25}, {4e4, -3e4},   {2e-4, -1e-4}};

    for (wk_dtype dtype = WK_Q4_0; dtype <= WK_Q6_K; dtype++) {
        begin_case("extremes");
        array *x = new_array(WK_F32, WK_SHAPE(COUNT(rows), 256));
        for (int64_t i = 0; i < x->count; i++) x->values[i] = rows[i / 256][i % 2];
        const array *got = round_trip(upload(x, PACKED), dtype);

        for (int64_t i = 0; i < x->count; i++) {
            const double *pair = rows[i / 256];
            const double value = isnan(x->values[i]) ? 0 : x->values[i];
            const double peak = fmax(fmax(fabs(pair[0]), fabs(pair[1])), 0);
            const bool right = fabs(value) > 1e30 ? got->values[i] * value > 0 && fabs(got->values[i]) > 6e4
                                                  : fabs(got->values[i] - value) <= 0.15 * peak + 1e-30;
            if (right && isfinite(got->values[i])) continue;

            fail_case("%g beside %g became %g", x->values[i], pair[1 - i % 2], got->values[i]);
            break;
        }
    }
}

static void wrong_uses_are_refused(void) {
    begin_case("refusals");
    wk_tensor *q = random_blocks(WK_Q4_0, WK_SHAPE(4, 64))->tensor;
    wk_tensor *other = random_blocks(WK_Q8_0, WK_SHAPE(4, 64))->tensor;
    wk_tensor *x = random_array(WK_F32, WK_SHAPE(4, 64), PACKED)->tensor;
    void *address;

    wk_tensor *const computed[] = {
        wk_add(x, q),
        wk_mul_(q, wk_number(2)),
        wk_exp(q),
        wk_sum(q, WK_ALL_AXES, false),
        wk_softmax(q, 1),
        wk_rms_norm(x, q, 1e-5),
        wk_repeat(q, WK_SHAPE(2, 1)),
        wk_tril(q, 0),
        wk_copy_(x, q),
        wk_copy_(q, x),
        wk_cast(q, WK_F32),
        wk_cast(x, WK_Q4_0),
        wk_linear(q, x, NULL),
        wk_zeros(device, WK_Q4_0, WK_SHAPE(32)),
        wk_quantize(q, WK_Q8_0),
        wk_matmul(q, wk_transpose(q, 0, 1)),
        wk_cat((wk_tensor *[]){q, other}, 2, 0),
        wk_cat((wk_tensor *[]){x, q}, 2, 0),
        wk_stack((wk_tensor *[]){q, q}, 2, 2),
        wk_clone(wk_transpose(q, 0, 1)),
        wk_linear(wk_cast(x, WK_I32), q, NULL),
    };
    for (int i = 0; i < COUNT(computed); i++) expect_error(computed[i], WK_UNSUPPORTED, "q4_0");
    expect_status(wk_address_of(q, &address), WK_UNSUPPORTED, "q4_0");

    wk_tensor *const cut[] = {wk_narrow(q, 1, 16, 32), wk_narrow(q, 1, 0, 48), wk_select(q, 1, 0),
                              wk_slice(q, 1, 0, 64, 2), wk_reshape(q, WK_SHAPE(16, 16))};
    for (int i = 0; i < COUNT(cut); i++) expect_error(cut[i], WK_UNSUPPORTED, "blocks of 32 values whole");

    expect_error(wk_quantize(x, WK_Q4_K), WK_INVALID, "multiple of 256, but the shape is [4, 64]");
    expect_error(wk_empty(device, WK_Q8_0, WK_SHAPE()), WK_INVALID, "multiple of 32");
    expect_error(wk_quantize(x, WK_F16), WK_INVALID, "f16 is not a quantized dtype");
    expect_error(wk_dequantize(x, WK_F32), WK_INVALID, "not quantized");
    expect_error(wk_dequantize(q, WK_I32), WK_INVALID, "not i32");
    expect_error(wk_linear(x, q, wk_zeros(device, WK_F16, WK_SHAPE(4))), WK_INVALID, "f32 and f16");
    expect_error(wk_matmul(x, wk_reshape(q, WK_SHAPE(2, 2, 64))), WK_UNSUPPORTED, "one matrix");
    expect_error(wk_copy_(wk_repack(wk_to(q, cpu)), q), WK_INVALID, "read-only");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(dtypes_have_ggml_sizes),
        TEST(bytes_survive_moves_and_copies),
        TEST(values_follow_the_formats),
        TEST(views_show_whole_blocks),
        TEST(text_is_that_of_the_values),
        TEST(embedding_gives_the_rows),
        TEST(quantizing_is_as_close_as_the_bits_allow),
        TEST(quantizing_takes_any_float),
        TEST(wrong_uses_are_refused),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
