// Opening a model: what is read from its config, and what is refused.
#include <math.h>
#include <stdio.h>

#include "models/tiny_model.h"

enum { PARAMETERS = sizeof(tiny_weights) / sizeof(float) };

static void weights_stay_mapped_unless_converted(void **unused) {
    (void)unused;
    write_model(random_weights(), "\"torch_dtype\": \"float16\",");
    wk_device *cpu = wk_device_open("cpu");

    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .device = cpu));
    assert_string_equal(wk_model_type(model), "llama");
    assert_ptr_equal(wk_model_device(model), cpu);
    assert_int_equal(wk_model_dtype(model), WK_F32);
    assert_int_equal(wk_model_size(model, WK_MODEL_VOCABULARY), VOCABULARY);
    assert_int_equal(wk_model_size(model, WK_MODEL_CONTEXT), CONTEXT);
    assert_int_equal(wk_model_size(model, WK_MODEL_PARAMETERS), PARAMETERS);
    assert_int_equal(wk_model_size(model, WK_MODEL_CACHE_BYTES), 4 * 2 * LAYERS * KV_HEADS * HEAD_DIM);
    assert_true(wk_device_memory(cpu, WK_MEMORY_USED) < 2048);
    wk_model_close(model);

    model = try_model(WK_OPTIONS(wk_model_options, .device = cpu, .dtype = WK_BF16));
    assert_int_equal(wk_model_size(model, WK_MODEL_WEIGHT_BYTES), 2 * PARAMETERS);
    assert_true(wk_device_memory(cpu, WK_MEMORY_USED) >= sizeof(tiny_weights) / 2);
    wk_model_close(model);

    assert_null(try_model(WK_OPTIONS(wk_model_options, .dtype = WK_I8)));
    assert_error(WK_INVALID, "not in i8");
}

static void random_weights_need_only_a_config(void **unused) {
    (void)unused;
    enum { LARGE = 10000 };
    write_config("\"dtype\": \"bfloat16\", \"tie_word_embeddings\": true, \"vocab_size\": 10000,");

    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .random_weights = true));
    assert_int_equal(wk_model_dtype(model), WK_BF16);
    assert_int_equal(wk_model_size(model, WK_MODEL_PARAMETERS), PARAMETERS + (LARGE - 2 * VOCABULARY) * WIDTH);

    static float logits[LARGE];
    wk_state *state = wk_state_new(model, NULL);
    wk_tensor *result = wk_state_feed(state, (int32_t[]){1, LARGE - 1}, 2, NULL);
    assert_int_equal(wk_read(result, logits, sizeof logits), WK_OK);

    // Each logit is a sum of WIDTH products of a normalised value and a weight whose spread is 0.02.
    double squares = 0;
    for (int i = 0; i < LARGE; i++) squares += logits[i] * logits[i];
    assert_true(fabs(sqrt(squares / LARGE) / (0.02 * sqrt(WIDTH)) - 1) < 0.1);

    wk_release(result);
    wk_state_free(state);
    wk_model_close(model);
}

static void assert_end_tokens(const int32_t *expected, size_t expected_count) {
    wk_model *model =
        try_model(WK_OPTIONS(wk_model_options, .random_weights = file_size(TINY "/model.safetensors") < 0));
    assert_non_null(model);

    size_t count;
    const int32_t *tokens = wk_model_end_tokens(model, &count);
    assert_int_equal(count, expected_count);
    for (size_t i = 0; i < count && i < expected_count; i++) assert_int_equal(tokens[i], expected[i]);
    wk_model_close(model);
}

static void end_tokens_come_from_both_configs(void **unused) {
    (void)unused;
    write_text(TINY "/config.json", "{\"model_type\": \"gpt2\", \"n_embd\": 12, \"n_layer\": 1}");
    assert_end_tokens((int32_t[]){50256}, 1);

    write_model(random_weights(), "");
    assert_end_tokens(NULL, 0);
    write_config("\"eos_token_id\": 0,");
    assert_end_tokens((int32_t[]){0}, 1);
    write_text(TINY "/generation_config.json", "{\"eos_token_id\": [7, 0, 9]}");
    assert_end_tokens((int32_t[]){0, 7, 9}, 3);

    write_text(TINY "/generation_config.json", "{\"eos_token_id\": ");
    assert_null(try_model(NULL));
    assert_error(WK_CORRUPT, "generation_config.json");
}

static void rules_of_decoding_are_refused_and_preferences_pass(void **unused) {
    (void)unused;
    const char *rules[] = {"\"num_beams\": 4",
                           "\"no_repeat_ngram_size\": 3",
                           "\"min_new_tokens\": 1",
                           "\"suppress_tokens\": [0]",
                           "\"forced_bos_token_id\": 0",
                           "\"stop_strings\": \"end\"",
                           "\"guidance_scale\": 2",
                           "\"penalty_alpha\": 0.6",
                           "\"token_healing\": true",
                           "\"dola_layers\": \"high\"",
                           "\"watermarking_config\": {\"bias\":2}",
                           "\"encoder_no_repeat_ngram_size\": 2"};
    char text[128];

    write_model(random_weights(), "\"num_beams\": 4,");
    assert_null(try_model(NULL));
    assert_error(WK_UNSUPPORTED, "/config.json: Wick does not implement the setting \"num_beams\": 4");

    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
        snprintf(text, sizeof text, "{%s}", rules[i]);
        write_text(TINY "/generation_config.json", text);
        assert_null(try_model(NULL));
        assert_error(WK_UNSUPPORTED, "generation_config.json");
        assert_error(WK_UNSUPPORTED, rules[i]);
    }

    // This file takes the place of config.json's num_beams, too.
    write_text(TINY "/generation_config.json",
               "{\"do_sample\": true, \"temperature\": 0.6, \"repetition_penalty\": 1.1, \"max_length\": 20,"
               " \"token_healing\": false, \"guidance_scale\": null, \"encoder_no_repeat_ngram_size\": 0,"
               " \"num_beams\": 1, \"min_length\": 0, \"bad_words_ids\": null, \"suppress_tokens\": []}");
    assert_end_tokens(NULL, 0);
}

static void yarn_extends_the_context(void **unused) {
    (void)unused;
    write_model(random_weights(), "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4},"
                                  "\"rope_theta\": 500, \"rope_parameters\": {\"rope_theta\": 500},");

    wk_model *model = try_model(NULL);
    assert_int_equal(wk_model_size(model, WK_MODEL_CONTEXT), 4 * CONTEXT);
    wk_model_close(model);
}

static const struct {
    const char *settings;
    wk_status status;
    const char *words;
} refusals[] = {
    {"\"model_type\": \"mamba\",", WK_UNSUPPORTED,
     "\"mamba\"; Wick runs bert, roberta, xlm-roberta, camembert, distilbert, deberta-v2, llama, mistral, ministral, "
     "qwen2, qwen3, gpt2, phi, siglip, moondream1"},
    {"\"model_type\": null,", WK_CORRUPT, "\"model_type\" is missing"},
    {"\"hidden_act\": \"gelu\",", WK_UNSUPPORTED, "\"hidden_act\": \"gelu\""},
    {"\"quantization_config\": {\"bits\": 4},", WK_UNSUPPORTED, "quantization_config"},
    {"\"is_causal\": false,", WK_UNSUPPORTED, "is_causal"},
    {"\"sliding_window\": 8,", WK_UNSUPPORTED, "sliding_window"},
    {"\"partial_rotary_factor\": 0.5,", WK_UNSUPPORTED, "partial_rotary_factor"},
    {"\"rope_parameters\": {\"partial_rotary_factor\": 0.5},", WK_UNSUPPORTED, "partial_rotary_factor"},
    {"\"rope_interleaved\": true,", WK_UNSUPPORTED, "rope_interleaved"},
    {"\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2},", WK_UNSUPPORTED, "\"dynamic\""},
    {"\"rope_parameters\": {\"rope_type\": \"longrope\"},", WK_UNSUPPORTED, "\"longrope\""},
    {"\"rope_parameters\": {\"full_attention\": {\"rope_theta\": 5}},", WK_UNSUPPORTED, "full_attention"},
    {"\"rope_scaling\": {\"factor\": 2},", WK_UNSUPPORTED, "\"factor\""},
    {"\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8},", WK_CORRUPT, "\"low_freq_factor\" is missing"},
    {"\"rope_scaling\": {\"type\": \"linear\", \"factor\": 0},", WK_CORRUPT, "\"factor\" must be above 0"},
    {"\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}, \"rope_parameters\": {\"rope_theta\": 1e6},", WK_CORRUPT,
     "hides the \"rope_theta\""},
    {"\"rope_scaling\": 2,", WK_CORRUPT, "must be an object"},
    {"\"rope_theta\": NaN,", WK_CORRUPT, "rope_theta"},
    {"\"model_type\": \"mistral\", \"attention_bias\": true,", WK_UNSUPPORTED, "attention_bias"},
    {"\"model_type\": \"qwen3\", \"mlp_bias\": true,", WK_UNSUPPORTED, "mlp_bias"},
    {"\"layer_types\": [\"full_attention\"],", WK_CORRUPT, "lists 1 layers, but the model has 2"},
    {"\"layer_types\": [\"full_attention\", \"linear_attention\"],", WK_UNSUPPORTED, "linear_attention"},
    {"\"layer_types\": [\"full_attention\", \"sliding_attention\"],", WK_CORRUPT, "no sliding window"},
    {"\"model_type\": \"gpt2\", \"add_cross_attention\": true,", WK_UNSUPPORTED, "add_cross_attention"},
    {"\"model_type\": \"gpt2\", \"activation_function\": \"mish\",", WK_UNSUPPORTED, "\"mish\""},
    {"\"model_type\": \"gpt2\", \"num_attention_heads\": 5,", WK_CORRUPT, "does not divide"},
    {"\"num_key_value_heads\": 3,", WK_CORRUPT, "(3) does not divide \"num_attention_heads\" (4)"},
    {"\"num_attention_heads\": 0,", WK_CORRUPT, "\"num_attention_heads\" must be a whole number from 1"},
    {"\"num_hidden_layers\": 1000000000000,", WK_CORRUPT, "from 1 to 4096"},
    {"\"hidden_size\": \"32\",", WK_CORRUPT, "not \"32\""},
    {"\"hidden_size\": 32.5,", WK_CORRUPT, "not 32.5"},
    {"\"head_dim\": 7,", WK_UNSUPPORTED, "must be even"},
    {"\"tie_word_embeddings\": \"no\",", WK_CORRUPT, "true or false"},
    {"\"eos_token_id\": [1, \"two\"],", WK_CORRUPT, "eos_token_id"},
    {"\"num_hidden_layers\": 3,", WK_CORRUPT, "model.layers.2.input_layernorm.weight is missing"},
    {"\"mlp_bias\": true,", WK_CORRUPT, "model.layers.0.mlp.gate_proj.bias is missing"},
    {"\"intermediate_size\": 40,", WK_CORRUPT,
     "gate_proj.weight has the shape [48, 32], but config.json calls for [40, 32]"},
};

static void what_wick_lacks_is_refused_by_name(void **unused) {
    (void)unused;
    write_model(random_weights(), "");

    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        write_config(refusals[i].settings);
        if (try_model(NULL)) fail_msg("accepted %s", refusals[i].settings);
        assert_error(refusals[i].status, refusals[i].words);
    }
    assert_int_equal(wk_device_memory(test_device(), WK_MEMORY_USED), 0);
}

static void too_little_memory_is_found_before_loading(void **unused) {
    (void)unused;
    write_config("\"hidden_size\": 16777216, \"intermediate_size\": 16777216, \"head_dim\": 8,");
    assert_null(try_model(WK_OPTIONS(wk_model_options, .random_weights = true)));
    assert_error(WK_NO_MEMORY, "not enough memory on ");

    // There are no weights to find, so this is said before they would have been downloaded.
    assert_null(try_model(NULL));
    assert_error(WK_NO_MEMORY, "million parameters in 16 bits");

    write_model(random_weights(), "\"max_position_embeddings\": 16777216,");
    assert_null(try_model(WK_OPTIONS(wk_model_options, .planned_batch = 4096, .planned_length = INT64_MAX)));
    assert_error(WK_NO_MEMORY, "16384.0 GiB of KV cache");

    wk_model *model = try_model(NULL);
    assert_null(wk_state_new(model, WK_OPTIONS(wk_state_options, .batch = 4096, .capacity = INT64_MAX)));
    assert_error(WK_NO_MEMORY, "KV cache");
    wk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(weights_stay_mapped_unless_converted),
        SCRATCH_TEST(random_weights_need_only_a_config),
        SCRATCH_TEST(end_tokens_come_from_both_configs),
        SCRATCH_TEST(yarn_extends_the_context),
        SCRATCH_TEST(rules_of_decoding_are_refused_and_preferences_pass),
        SCRATCH_TEST(what_wick_lacks_is_refused_by_name),
        SCRATCH_TEST(too_little_memory_is_found_before_loading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
