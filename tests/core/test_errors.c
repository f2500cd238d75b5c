// Error tensors, and the refusal of every wrong argument with a message that names it.
#include <limits.h>
#include <math.h>
#include <string.h>

#include "support/expect.h"

#define REFUSED(call, words) (begin_case("%s", #call), expect_error(call, WK_INVALID, words))
#define UNSUPPORTED(call, words) (begin_case("%s", #call), expect_error(call, WK_UNSUPPORTED, words))
#define TYPED(dtype, ...) wk_zeros(device, dtype, WK_SHAPE(__VA_ARGS__))
#define FLOATS(...) TYPED(WK_F32, __VA_ARGS__)

// Takes no memory, however large.
#define BROADCAST(...) wk_expand(FLOATS(), WK_SHAPE(__VA_ARGS__))

static const int64_t HUGE_SIZE = INT64_C(1) << 40;

static void the_last_error_is_one_bounded_line(void) {
    assert_int_equal(wk_fail(WK_IO, "cannot read %s", "a\nb\033c"), WK_IO);
    assert_string_equal(wk_last_error(), "cannot read a b c");

    wk_fail(WK_CORRUPT, "model: %s", wk_last_error());
    expect_ok(wk_check(wk_neg(FLOATS(2))));
    assert_string_equal(wk_last_error(), "model: cannot read a b c");
    assert_int_equal(wk_last_status(), WK_CORRUPT);

    wk_fail(WK_INVALID, "%5000s", "x");
    assert_int_equal(strlen(wk_last_error()), 1023);

    wk_fail(WK_NOT_FOUND, "100%%s %s", "%n");
    expect_error(wk_neg(wk_error_tensor()), WK_NOT_FOUND, "100%s %n");
}

static void the_first_cause_reaches_the_read(void) {
    wk_tensor *y = wk_relu(wk_add(wk_matmul(FLOATS(2, 3), FLOATS(4, 5)), FLOATS(7)));
    y = wk_softmax(wk_reshape(y, WK_SHAPE(-5)), 99);

    float out[4] = {9};
    assert_int_equal(wk_read(y, out, sizeof out), WK_INVALID);
    assert_string_equal(wk_last_error(), "wk_matmul: cannot multiply [2, 3] by [4, 5]");
    assert_true(out[0] == 9);
}

// Gives `bad` to every function, in each place where it needs a tensor.
static void expect_refusal_everywhere(wk_tensor *bad, wk_status status, const char *words) {
    wk_tensor *x = FLOATS(1, 1, 2, 2);
    wk_tensor *matrix = FLOATS(2, 2);
    wk_tensor *angles = FLOATS(1);
    wk_tensor *ids = TYPED(WK_I64, 1);
    wk_tensor *const results[] = {
        wk_reshape(bad, WK_SHAPE(1)),
        wk_transpose(bad, 0, 1),
        wk_permute(bad, WK_SHAPE(0)),
        wk_narrow(bad, 0, 0, 1),
        wk_slice(bad, 0, 0, 1, 1),
        wk_select(bad, 0, 0),
        wk_squeeze(bad, 0),
        wk_unsqueeze(bad, 0),
        wk_expand(bad, WK_SHAPE(2)),
        wk_contiguous(bad),
        wk_clone(bad),
        wk_cast(bad, WK_F16),
        wk_to(bad, cpu),
        wk_copy_(bad, x),
        wk_copy_(x, bad),
        wk_exp(bad),
        wk_affine(bad, 1, 0),
        wk_add(bad, x),
        wk_swiglu(x, bad),
        wk_matmul(bad, x),
        wk_matmul(x, bad),
        wk_softmax(bad, 0),
        wk_argmax(bad, 0, false),
        wk_topk(bad, 1, 0, true).values,
        wk_topk(bad, 1, 0, true).indices,
        wk_embedding(bad, matrix),
        wk_embedding(ids, bad),
        wk_linear(bad, matrix, NULL),
        wk_linear(x, bad, NULL),
        wk_rms_norm(bad, NULL, 0),
        wk_layer_norm(bad, NULL, NULL, 0),
        wk_rope(bad, angles, angles, WK_ROPE_HALVES),
        wk_rope(x, bad, angles, WK_ROPE_HALVES),
        wk_rope(x, angles, bad, WK_ROPE_HALVES),
        wk_attention(bad, x, x, NULL),
        wk_attention(x, bad, x, NULL),
        wk_attention(x, x, bad, NULL),
        wk_cache_write_(bad, x, ids),
        wk_cache_write_(x, bad, ids),
        wk_cache_write_(x, x, bad),
        wk_scope_keep(wk_scope_begin(), bad),
    };
    for (int i = 0; i < COUNT(results); i++) expect_error(results[i], status, words);

    float value = 0;
    expect_status(wk_check(bad), status, words);
    expect_status(wk_read(bad, &value, sizeof value), status, words);
    expect_status(wk_write(bad, &value, sizeof value), status, words);
    assert_null(wk_to_string(bad));
    expect_status(wk_last_status(), status, words);

    assert_null(wk_device_of(bad));
    assert_int_equal(wk_dtype_of(bad), WK_NO_DTYPE);
    assert_int_equal(wk_rank(bad), 0);
    assert_int_equal(wk_shape_of(bad).rank, 0);
    assert_int_equal(wk_numel(bad), 0);
    assert_true(wk_size(bad, 0) == WK_NO_SIZE && wk_stride(bad, -1) == WK_NO_SIZE);
}

static void every_function_refuses_null(void) {
    expect_refusal_everywhere(NULL, WK_INVALID, "NULL");
}

static void every_function_passes_an_error_along(void) {
    wk_fail(WK_NOT_FOUND, "no such weight");
    wk_tensor *bad = wk_error_tensor();
    expect_refusal_everywhere(bad, WK_NOT_FOUND, "no such weight");

    // In an optional place it must not be taken for "none".
    wk_tensor *x = FLOATS(1, 1, 2, 2);
    expect_error(wk_linear(x, FLOATS(2, 2), bad), WK_NOT_FOUND, "no such weight");
    expect_error(wk_rms_norm(x, bad, 0), WK_NOT_FOUND, "no such weight");
    expect_error(wk_layer_norm(x, NULL, bad, 0), WK_NOT_FOUND, "no such weight");
    expect_error(wk_attention(x, x, x, WK_OPTIONS(wk_attention_options, .key_lengths = bad)), WK_NOT_FOUND,
                 "no such weight");
    expect_error(wk_attention(x, x, x, WK_OPTIONS(wk_attention_options, .mask = bad)), WK_NOT_FOUND, "no such weight");
}

static void making_tensors(void) {
    REFUSED(wk_empty(NULL, WK_F32, WK_SHAPE(1)), "wk_empty: the device is NULL");
    REFUSED(TYPED(WK_NO_DTYPE, 1), "wk_zeros: 0 is not a dtype");
    REFUSED(TYPED((wk_dtype)1000, 1), "1000 is not a dtype");
    REFUSED(TYPED((wk_dtype)-1, 1), "-1 is not a dtype");
    REFUSED(FLOATS(2, -3), "shape [2, -3] has a negative size");
    REFUSED(FLOATS(0, INT64_MIN), "negative size");
    REFUSED(FLOATS(INT64_MAX), "too large");
    REFUSED(FLOATS(INT64_C(1) << 32, INT64_C(1) << 32), "too large");
    REFUSED(FLOATS(0, HUGE_SIZE, HUGE_SIZE), "too large");
    REFUSED(FLOATS(1, 1, 1, 1, 1, 1, 1, 1, 1), "rank 9 is out of range");
    REFUSED(wk_empty(device, WK_F32, (wk_shape){.rank = INT_MIN}), "out of range");
    REFUSED(wk_empty(device, WK_F32, wk_make_shape(NULL, 2)), "out of range");
    REFUSED(wk_from_data(device, WK_F32, WK_SHAPE(1), NULL), "data is NULL");
    REFUSED(wk_full(device, WK_U8, WK_SHAPE(1), 256), "256 is out of range for u8");
    REFUSED(wk_full(device, WK_U32, WK_SHAPE(1), -1), "out of range for u32");
    REFUSED(wk_full(device, WK_I8, WK_SHAPE(1), -129), "out of range for i8");
    REFUSED(wk_full(device, WK_I64, WK_SHAPE(1), 0x1p63), "out of range for i64");
    REFUSED(wk_full(device, WK_I32, WK_SHAPE(1), NAN), "out of range for i32");
}

static void reading_and_writing(void) {
    float values[7] = {0};
    wk_tensor *x = FLOATS(2, 3);
    expect_status(wk_read(x, values, 23), WK_INVALID, "wk_read: f32 [2, 3] takes 24 bytes, but 23 were given");
    expect_status(wk_read(wk_cast(x, WK_BF16), values, 24), WK_INVALID,
                  "bf16 [2, 3] takes 12 bytes, but 24 were given");
    expect_status(wk_check(wk_reshape(x, WK_SHAPE(wk_size(x, 2), 2))), WK_INVALID, "wk_reshape");
    expect_status(wk_check(wk_to(x, wk_device_open("gpu"))), WK_INVALID, "no device called \"gpu\"");
    expect_status(wk_read(x, NULL, 24), WK_INVALID, "NULL");
    expect_status(wk_write(x, values, 20), WK_INVALID, "takes 24 bytes");
    expect_status(wk_write(x, values, 28), WK_INVALID, "takes 24 bytes");
    expect_status(wk_write(x, NULL, 24), WK_INVALID, "NULL");
    expect_status(wk_write(BROADCAST(6), values, 24), WK_INVALID, "broadcast");

    values[6] = 5;
    expect_ok(wk_read(x, values, 24));
    assert_true(values[6] == 5);
    expect_ok(wk_read(FLOATS(0), NULL, 0));
    expect_ok(wk_write(FLOATS(0), NULL, 0));
}

static void views(void) {
    REFUSED(wk_reshape(FLOATS(2, 3), WK_SHAPE(4, -1)), "wk_reshape: cannot reshape [2, 3] to [4, -1]");
    REFUSED(wk_reshape(FLOATS(2, 3), WK_SHAPE(-1, -1)), "only one size of [-1, -1] can be -1");
    REFUSED(wk_reshape(FLOATS(2, 3), WK_SHAPE(-2, -3)), "negative");
    REFUSED(wk_reshape(FLOATS(0), WK_SHAPE(0, -1)), "cannot reshape");
    REFUSED(wk_reshape(FLOATS(0), WK_SHAPE(INT64_C(1) << 32, INT64_C(1) << 32)), "too large");
    REFUSED(wk_reshape(FLOATS(1), (wk_shape){.rank = INT_MAX}), "out of range");
    REFUSED(wk_transpose(FLOATS(2, 3), 0, 2), "wk_transpose: axis 2 is out of range (-2 to 1)");
    REFUSED(wk_transpose(FLOATS(2, 3), INT_MIN, 0), "out of range");
    REFUSED(wk_permute(FLOATS(2, 3), WK_SHAPE(0, -2)), "[0, -2] is not an order of the axes of [2, 3]");
    REFUSED(wk_permute(FLOATS(2, 3), WK_SHAPE(0)), "not an order");
    REFUSED(wk_permute(FLOATS(2, 3), WK_SHAPE(INT64_MIN, (INT64_C(1) << 32) + 1)), "not an order");
    REFUSED(wk_permute(FLOATS(2, 3), (wk_shape){.rank = INT_MAX}), "not an order");
    REFUSED(wk_narrow(FLOATS(5), 0, 3, 3), "3 entries from 3 are out of range for axis 0 of [5]");
    REFUSED(wk_narrow(FLOATS(5), 0, 1, INT64_MAX), "out of range");
    REFUSED(wk_narrow(FLOATS(5), 0, INT64_MAX, 0), "out of range");
    REFUSED(wk_narrow(FLOATS(5), 0, INT64_MIN, 1), "out of range");
    REFUSED(wk_narrow(FLOATS(5), 0, 2, -1), "out of range");
    REFUSED(wk_narrow(FLOATS(), 0, 0, 1), "a scalar has no axis");
    REFUSED(wk_slice(FLOATS(5), 0, 0, 5, 0), "the step must be positive");
    REFUSED(wk_slice(FLOATS(5), 0, 4, 0, -1), "the step must be positive");
    REFUSED(wk_select(FLOATS(5), 0, -6), "index -6 is out of range for axis 0 of [5]");
    REFUSED(wk_select(FLOATS(0), 0, 0), "out of range");
    REFUSED(wk_squeeze(FLOATS(1), 1), "out of range");
    REFUSED(wk_unsqueeze(FLOATS(1), -3), "axis -3 is out of range (-2 to 1)");
    REFUSED(wk_unsqueeze(FLOATS(1, 1, 1, 1, 1, 1, 1, 1), 0), "rank 9");
    REFUSED(wk_expand(FLOATS(2, 3), WK_SHAPE(4, 3)), "cannot expand [2, 3] to [4, 3]");
    REFUSED(wk_expand(FLOATS(1, 3), WK_SHAPE(3)), "cannot expand");
    REFUSED(wk_expand(FLOATS(3), WK_SHAPE(-1, 3)), "wk_expand");
    REFUSED(BROADCAST(HUGE_SIZE, HUGE_SIZE), "too large");
    REFUSED(wk_cast(FLOATS(1), WK_NO_DTYPE), "wk_cast: 0 is not a dtype");
    REFUSED(wk_to(FLOATS(1), NULL), "the device is NULL");
    REFUSED(wk_copy_(FLOATS(3), FLOATS(2, 3)), "cannot copy [2, 3] into [3]");
    REFUSED(wk_copy_(BROADCAST(3), FLOATS(3)), "broadcast");
}

static void arithmetic(void) {
    REFUSED(wk_add(FLOATS(2, 3), FLOATS(2)), "wk_add: cannot broadcast [2, 3] with [2]");
    REFUSED(wk_mul(FLOATS(0), FLOATS(2)), "cannot broadcast");
    REFUSED(wk_add(BROADCAST(HUGE_SIZE, 1), BROADCAST(HUGE_SIZE)), "too large");
    UNSUPPORTED(wk_sub(FLOATS(2), TYPED(WK_BOOL, 2)), "wk_sub: not available for bool");
    REFUSED(wk_matmul(FLOATS(), FLOATS(1)), "cannot multiply [] by [1]");
    REFUSED(wk_matmul(FLOATS(2, 3, 4), FLOATS(3, 4, 5)), "cannot multiply");
    REFUSED(wk_matmul(FLOATS(2, 2), TYPED(WK_F16, 2, 2)), "different dtypes, f32 and f16");
    REFUSED(wk_matmul(FLOATS(HUGE_SIZE, 0), FLOATS(0, HUGE_SIZE)), "too large");
    REFUSED(wk_matmul(BROADCAST(HUGE_SIZE, 1, 1, 1), BROADCAST(HUGE_SIZE, 1, 1)), "too large");
    UNSUPPORTED(wk_matmul(TYPED(WK_BOOL, 2), TYPED(WK_BOOL, 2)), "bool");
    REFUSED(wk_softmax(FLOATS(2), 1), "wk_softmax: axis 1 is out of range");
    UNSUPPORTED(wk_softmax(TYPED(WK_I64, 2), 0), "i64");
    REFUSED(wk_argmax(FLOATS(2, 0), 1, false), "axis 1 of [2, 0] is empty");
    REFUSED(wk_topk(FLOATS(3), 4, 0, true).values, "k 4 is out of range");
    REFUSED(wk_topk(FLOATS(3), -1, 0, true).indices, "k -1 is out of range");
}

static void layers(void) {
    REFUSED(wk_embedding(FLOATS(1), FLOATS(2, 2)), "ids must be i64 or i32, not f32");
    REFUSED(wk_embedding(TYPED(WK_I64, 1), FLOATS(2)), "the table must be [entries, width], not [2]");
    REFUSED(wk_embedding(TYPED(WK_I64, 1, 1, 1, 1, 1, 1, 1, 1), FLOATS(2, 2)), "rank 9");
    REFUSED(wk_linear(FLOATS(2, 3), FLOATS(3, 4), NULL), "cannot apply weight [3, 4] to input [2, 3]");
    REFUSED(wk_linear(FLOATS(), FLOATS(1, 1), NULL), "cannot apply");
    REFUSED(wk_linear(FLOATS(3), FLOATS(4, 3), FLOATS(3)), "bias [3] does not fit weight [4, 3]");
    REFUSED(wk_linear(FLOATS(3), FLOATS(4, 3), TYPED(WK_BF16, 4)), "different dtypes");
    REFUSED(wk_rms_norm(FLOATS(), NULL, 0), "a scalar has no axis");
    REFUSED(wk_rms_norm(FLOATS(2, 3), FLOATS(2), 0), "weight [2] does not fit input [2, 3]");
    REFUSED(wk_rms_norm(FLOATS(3), NULL, -1), "epsilon");
    REFUSED(wk_layer_norm(FLOATS(3), NULL, NULL, NAN), "epsilon");
    REFUSED(wk_layer_norm(FLOATS(3), NULL, FLOATS(1, 3), 0), "bias [1, 3] does not fit");
    REFUSED(wk_rope(FLOATS(7), FLOATS(4), FLOATS(4), WK_ROPE_HALVES), "angles [4] do not fit input [7]");
    REFUSED(wk_rope(FLOATS(3, 8), FLOATS(2, 4), FLOATS(2, 4), WK_ROPE_HALVES), "do not fit");
    REFUSED(wk_rope(FLOATS(8), FLOATS(), FLOATS(), WK_ROPE_HALVES), "do not fit");
    REFUSED(wk_rope(FLOATS(8), FLOATS(4), FLOATS(1), WK_ROPE_HALVES), "differ in shape");
    REFUSED(wk_rope(FLOATS(1, 1, 1, 1, 8), FLOATS(4), FLOATS(4), WK_ROPE_HALVES), "1 to 4 axes");
    REFUSED(wk_rope(FLOATS(8), FLOATS(4), FLOATS(4), (wk_rope_pairing)2), "2 is not a pairing");
}

static wk_tensor *attend(wk_tensor *q, wk_tensor *keys) {
    return wk_attention(q, keys, keys, NULL);
}

static wk_tensor *attend_to_values(wk_tensor *v) {
    wk_tensor *x = FLOATS(1, 2, 3, 8);
    return wk_attention(x, x, v, NULL);
}

static wk_tensor *attend_with(const void *options) {
    wk_tensor *x = FLOATS(2, 1, 3, 8);
    return wk_attention(x, x, x, options);
}

static wk_tensor *write_to(wk_tensor *cache) {
    return wk_cache_write_(cache, FLOATS(1, 2, 3, 8), TYPED(WK_I64, 1));
}

static void attention_and_its_cache(void) {
    REFUSED(attend(FLOATS(1, 3, 8), FLOATS(1, 3, 8)), "head_dim]: each needs 4 axes, unless `heads` is set");
    REFUSED(attend(FLOATS(2, 2, 3, 8), FLOATS(1, 2, 3, 8)), "their batches differ");
    REFUSED(attend_to_values(FLOATS(2, 2, 3, 8)), "their batches differ");
    REFUSED(attend(FLOATS(1, 2, 3, 4), FLOATS(1, 2, 3, 8)), "q and k differ in head size");
    REFUSED(attend_to_values(FLOATS(1, 1, 3, 8)), "k and v differ in their counts of heads");
    REFUSED(attend_to_values(FLOATS(1, 2, 1, 8)), "k and v differ in length");
    REFUSED(attend_to_values(FLOATS(1, 2, 3, 4)), "v must have the head size of q and k, 8, not 4");
    REFUSED(attend(FLOATS(1, 3, 1, 8), FLOATS(1, 2, 1, 8)), "3 query heads do not divide among 2");
    REFUSED(attend(FLOATS(1, 3, 1, 8), FLOATS(1, 0, 1, 8)), "do not divide");
    UNSUPPORTED(attend(FLOATS(1, 1, 1, 513), FLOATS(1, 1, 1, 513)), "limit of 512");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .window = -1)), "window");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .scale = NAN)), "scale");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .softcap = -2)), "must be from 1e-12 to 1e+12, or 0 for none");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .softcap = 3e38)), "but is 3e+38");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .softcap = NAN)), "softcap must be");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .softcap = INFINITY)), "but is inf");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .softcap = 2e-38)), "but is 2e-38");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .causal = true, .is_causal = true)), "not both");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .mask = TYPED(WK_F16, 3))), "dtype (f32), not f16");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .mask = TYPED(WK_I64, 3))), "not i64");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .mask = FLOATS(2, 3))),
            "mask [2, 3] does not broadcast to [2, 1, 3, 3]");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .mask = FLOATS(1, 1, 1, 1, 3))), "does not broadcast");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .key_lengths = FLOATS(2))), "i64 or i32");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .key_lengths = TYPED(WK_I32, 1))), "must be [2]");

    REFUSED(write_to(FLOATS(1, 2, 2, 8)), "values [1, 2, 3, 8] do not fit cache [1, 2, 2, 8]");
    REFUSED(write_to(FLOATS(1, 1, 5, 8)), "do not fit");
    REFUSED(write_to(TYPED(WK_F16, 1, 2, 5, 8)), "different dtypes");
    REFUSED(write_to(wk_transpose(FLOATS(1, 2, 8, 5), 2, 3)), "last axis must be packed");
    REFUSED(write_to(wk_expand(FLOATS(1, 1, 5, 8), WK_SHAPE(1, 2, 5, 8))), "broadcast");
}

static wk_tensor *attend_by_heads(wk_tensor *q, wk_tensor *k, wk_tensor *v, int64_t heads) {
    return wk_attention(q, k, v, WK_OPTIONS(wk_attention_options, .heads = heads));
}

static void heads_side_by_side(void) {
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .heads = -1)), "heads is negative (-1)");
    REFUSED(attend_with(WK_OPTIONS(wk_attention_options, .heads = 2)), "must be [length, width]");
    REFUSED(attend_by_heads(FLOATS(3, 8), FLOATS(1, 3, 8), FLOATS(1, 3, 8), 2), "q [3, 8], k [1, 3, 8]");
    REFUSED(attend_by_heads(FLOATS(3, 8), FLOATS(3, 8), FLOATS(3, 8), 3), "q, 8, does not divide among 3 heads");
    REFUSED(attend_by_heads(FLOATS(3, 8), FLOATS(3, 6), FLOATS(3, 6), 2), "k, 6, does not divide into heads of size 4");
    REFUSED(attend_by_heads(FLOATS(3, 8), FLOATS(3, 8), FLOATS(3, 7), 2), "v, 7, does not divide among 2 heads");
    REFUSED(attend_by_heads(FLOATS(3, 12), FLOATS(3, 8), FLOATS(3, 8), 3), "3 query heads do not divide among 2");
    REFUSED(attend_by_heads(FLOATS(3, 8), FLOATS(3, 8), FLOATS(5, 8), 2), "k [1, 2, 3, 4] and v [1, 2, 5, 4]");
}

static void options_of_other_sizes(void) {
    typedef struct newer_options {
        wk_attention_options known;
        int64_t added;
    } newer_options;

    REFUSED(attend_with(&(wk_attention_options){.causal = true}), "size field is 0");
    REFUSED(attend_with(&(wk_attention_options){.size = SIZE_MAX}), "size field");
    UNSUPPORTED(attend_with(&(newer_options){{.size = sizeof(newer_options)}, 1}), "an option is set");

    begin_case("a newer struct that leaves its new field alone");
    expect_ok(wk_check(attend_with(&(newer_options){{.size = sizeof(newer_options)}, 0})));

    begin_case("an older struct, past whose end nothing is read");
    expect_ok(
        wk_check(attend_with(&(wk_attention_options){.size = offsetof(wk_attention_options, window), .window = -1})));
}

static void tensors_on_two_devices(void) {
    if (device == cpu) {
        print_message("skipped: needs a second device in $WICK_TEST_DEVICE\n");
        skip();
    }
    REFUSED(wk_add(FLOATS(1), wk_zeros(cpu, WK_F32, WK_SHAPE(1))), "different devices");
    REFUSED(wk_embedding(wk_zeros(cpu, WK_I64, WK_SHAPE(1)), FLOATS(2, 2)), "different devices");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_last_error_is_one_bounded_line),
        TEST(the_first_cause_reaches_the_read),
        TEST(every_function_refuses_null),
        TEST(every_function_passes_an_error_along),
        TEST(making_tensors),
        TEST(reading_and_writing),
        TEST(views),
        TEST(arithmetic),
        TEST(layers),
        TEST(attention_and_its_cache),
        TEST(heads_side_by_side),
        TEST(options_of_other_sizes),
        TEST(tensors_on_two_devices),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
