// Modules, and what layers do beside their arithmetic, which tests/parity/test_layers.py checks.
#include <wick/autograd.h>
#include <wick/layers.h>

#include "support/expect.h"

static void expect_close(wk_tensor *got, wk_tensor *wanted) {
    array *values = download(wk_detach(wanted));
    assert_non_null(values);
    for (int64_t i = 0; i < values->count; i++) values->errors[i] = 1e-5;
    expect_array(wk_detach(got), values);
}

static void a_module_lists_and_freezes_its_tensors(void) {
    wk_module *module = wk_module_new(device, WK_OPTIONS(wk_module_options, .dtype = WK_BF16));
    wk_linear_layer(module, "blocks[0].up", 2, 3, NULL);
    wk_batch_norm_layer(module, "norm", 3, WK_OPTIONS(wk_norm_layer_options, .no_bias = true));

    const char *const names[] = {"blocks[0].up.weight", "blocks[0].up.bias", "norm.weight",
                                 "norm.running_mean",   "norm.running_var",  "norm.num_batches_tracked"};
    assert_int_equal(wk_module_count(module), COUNT(names));
    for (int i = 0; i < COUNT(names); i++) {
        assert_string_equal(wk_module_name(module, i), names[i]);
        assert_int_equal(wk_module_is_parameter(module, names[i]), i < 3);
        assert_int_equal(wk_dtype_of(wk_module_get(module, names[i])), i < 5 ? WK_BF16 : WK_I64);
    }
    assert_null(wk_module_name(module, COUNT(names)));
    expect_error(wk_module_get(module, "norm.bias"), WK_NOT_FOUND, "no 'norm.bias'");

    expect_ok(wk_module_set_requires_grad(module, "*.weight", false));
    expect_ok(wk_module_set_requires_grad(module, names[0], true));
    for (int i = 0; i < COUNT(names); i++) assert_int_equal(wk_requires_grad(wk_module_get(module, names[i])), i < 2);
    expect_status(wk_module_set_requires_grad(module, "*.running_mean", true), WK_NOT_FOUND, "no parameter matches");
    wk_module_free(module);
}

#define EXPECT_REFUSAL(addition, words)                                                                                \
    module = wk_module_new(device, NULL);                                                                              \
    addition;                                                                                                          \
    expect_refusal(module, words)

// The first cause outlasts later calls.
static void expect_refusal(wk_module *module, const char *words) {
    assert_null(wk_linear_layer(module, "later", 1, 1, NULL));
    assert_null(wk_linear_layer(module, "wrong", -1, 1, NULL));
    expect_status(wk_module_check(module), WK_INVALID, words);
    wk_module_free(module);
}

static void a_module_keeps_its_first_failure(void) {
    wk_module *module;
    wk_tensor *matrix = wk_ones(device, WK_F32, WK_SHAPE(2, 2));
    EXPECT_REFUSAL(wk_linear_layer(module, "empty", 0, 3, NULL), "'empty' cannot have a size of 0");
    EXPECT_REFUSAL(wk_linear_layer(module, NULL, 1, 3, NULL), "the name is NULL");
    EXPECT_REFUSAL(wk_module_add_buffer(module, "later.bias", matrix), "already has 'later.bias'");
    EXPECT_REFUSAL(wk_module_add_parameter(module, "product", wk_matmul(matrix, wk_ones(device, WK_F32, WK_SHAPE(3)))),
                   "cannot multiply");
    EXPECT_REFUSAL(wk_conv_layer(module, "cube", 1, 1, WK_SHAPE(3, 3, 3), NULL), "one or two sizes");
    EXPECT_REFUSAL(wk_group_norm_layer(module, "norm", 4, 6, NULL), "6 channels do not divide into 4 groups");
    EXPECT_REFUSAL(wk_dropout_layer(module, 1.5), "from 0 to 1");
    EXPECT_REFUSAL(wk_lora_layer(module, "adapter", matrix, NULL, 0, NULL), "a size of 0");
    EXPECT_REFUSAL(wk_recurrent_layer(module, "cell", 2, 1, 1, NULL), "2 is not a cell");

    const wk_layer *layer = wk_linear_layer(wk_module_new(wk_device_open("abacus"), NULL), "layer", 2, 2, NULL);
    expect_error(wk_forward(layer, matrix), WK_INVALID, "abacus");
}

static void dropout_follows_the_mode(void) {
    wk_module *module = wk_module_new(device, NULL);
    const wk_layer *dropout = wk_dropout_layer(module, 1);
    const wk_layer *lstm =
        wk_recurrent_layer(module, "lstm", WK_LSTM, 2, 2, WK_OPTIONS(wk_recurrent_options, .layers = 2, .dropout = 1));
    wk_tensor *x = wk_ones(device, WK_F32, WK_SHAPE(1, 1, 2));

    EXPECT_VALUES(wk_forward(dropout, x), WK_F32, WK_SHAPE(1, 1, 2), 0, 0);
    EXPECT_VALUES(wk_all(wk_eq(wk_forward(lstm, x), wk_forward(lstm, wk_neg(x))), WK_ALL_AXES, false), WK_BOOL,
                  WK_SHAPE(), 1);

    wk_module_set_training(module, false);
    EXPECT_VALUES(wk_forward(dropout, x), WK_F32, WK_SHAPE(1, 1, 2), 1, 1);
    EXPECT_VALUES(wk_any(wk_eq(wk_forward(lstm, x), wk_forward(lstm, wk_neg(x))), WK_ALL_AXES, false), WK_BOOL,
                  WK_SHAPE(), 0);
    wk_module_free(module);
}

static void a_state_carries_a_sequence_on(void) {
    for (wk_cell cell = WK_LSTM; cell <= WK_GRU; cell++) {
        begin_case("cell %d", cell);
        wk_module *module = wk_module_new(device, NULL);
        const wk_layer *layer =
            wk_recurrent_layer(module, "", cell, 3, 4, WK_OPTIONS(wk_recurrent_options, .layers = 2));
        wk_tensor *x = random_array(WK_F32, WK_SHAPE(5, 2, 3), PACKED)->tensor;

        wk_recurrent_state state = {0};
        wk_tensor *parts[2];
        parts[0] = wk_forward_from(layer, wk_narrow(x, 0, 0, 2), &state);
        parts[1] = wk_forward_from(layer, wk_narrow(x, 0, 2, 3), &state);
        expect_close(wk_cat(parts, 2, 0), wk_forward(layer, x));

        expect_error(wk_forward_from(layer, wk_narrow(x, 1, 0, 1), &state), WK_INVALID,
                     "state must be [2, 1, 4], not [2, 2, 4]");
        expect_error(state.hidden, WK_INVALID, "state must be");
        expect_error(wk_forward(layer, wk_narrow(x, 2, 0, 2)), WK_INVALID, "weight_ih must be");
        expect_error(wk_forward(layer, wk_narrow(x, 0, 0, 0)), WK_INVALID, "a length of 1 or more");
        wk_module_free(module);
    }
}

static void an_adapter_merges_into_its_weight(void) {
    wk_module *module = wk_module_new(device, NULL);
    wk_tensor *weight = random_array(WK_F32, WK_SHAPE(4, 6), TRANSPOSED)->tensor;
    wk_tensor *bias = random_array(WK_F32, WK_SHAPE(4), PACKED)->tensor;
    wk_tensor *x = random_array(WK_F32, WK_SHAPE(3, 6), PACKED)->tensor;
    const wk_layer *layer = wk_lora_layer(module, "q", weight, bias, 2, WK_OPTIONS(wk_lora_layer_options, .alpha = 6));
    expect_close(wk_forward(layer, x), wk_linear(x, weight, bias));

    expect_ok(wk_check(wk_copy_(wk_detach(wk_module_get(module, "q.lora_B.weight")), wk_narrow(weight, 1, 0, 2))));
    expect_close(wk_forward(layer, x), wk_linear(x, wk_lora_merged_weight(layer), bias));
    expect_error(wk_lora_merged_weight(wk_dropout_layer(module, 0)), WK_INVALID, "not from wk_lora_layer");
    wk_module_free(module);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_module_lists_and_freezes_its_tensors),
        TEST(a_module_keeps_its_first_failure),
        TEST(dropout_follows_the_mode),
        TEST(a_state_carries_a_sequence_on),
        TEST(an_adapter_merges_into_its_weight),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
