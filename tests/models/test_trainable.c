// Trainable models: what they refuse, and that they go on generating. tests/parity checks their gradients.
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/tiny_model.h"

enum { LENGTH = 6 };
static const int32_t tokens[LENGTH + 1] = {3, 1, 4, 1, 5, 9, 2};

static wk_model *open_model(void) {
    wk_model *model = try_model(NULL);
    if (!model) fail_msg("%s", wk_last_error());
    return model;
}

static wk_tensor *row(int first) {
    return wk_from_data(test_device(), WK_I32, WK_SHAPE(1, LENGTH), tokens + first);
}

static void assert_fails(wk_tensor *tensor, const char *words) {
    assert_int_not_equal(wk_check(tensor), WK_OK);
    assert_error(WK_INVALID, words);
}

static void assert_logits(wk_tensor *logits, const double *expected) {
    float values[LENGTH * VOCABULARY];
    assert_int_equal(wk_read(logits, values, sizeof values), WK_OK);
    for (int i = 0; i < LENGTH * VOCABULARY; i++) assert_true(fabs(values[i] - expected[i]) < 1e-4);
}

static void a_trainable_model_gives_the_same_logits_and_generation_is_not_recorded(void **unused) {
    (void)unused;
    const tiny_weights *weights = random_weights();
    write_model(weights, "");
    const double *expected = reference_logits(weights, tokens, LENGTH);

    for (int64_t rank = 0; rank < 2; rank++) {
        const wk_scope scope = wk_scope_begin();
        wk_model *model = open_model();
        assert_false(wk_requires_grad(wk_model_logits(model, row(0), NULL)));
        assert_non_null(wk_model_make_trainable(model, WK_OPTIONS(wk_trainable_options, .lora_rank = rank)));

        wk_tensor *logits = wk_model_logits(model, row(0), NULL);
        assert_true(wk_requires_grad(logits));
        assert_logits(logits, expected);

        wk_state *state = wk_state_new(model, NULL);
        logits = wk_state_feed(state, tokens, LENGTH, WK_OPTIONS(wk_feed_options, .all_logits = true));
        assert_false(wk_requires_grad(logits));
        assert_logits(logits, expected);

        wk_state_free(state);
        wk_model_close(model);
        wk_scope_end(scope);
    }
}

static void a_recomputed_loss_outlives_its_model(void **unused) {
    (void)unused;
    write_model(random_weights(), "");
    const wk_scope scope = wk_scope_begin();

    float gradients[2][WIDTH];
    for (int recompute = 0; recompute < 2; recompute++) {
        wk_model *model = open_model();
        wk_tensor *norm = wk_module_get(wk_model_make_trainable(model, NULL), "model.layers.0.input_layernorm.weight");
        wk_tensor *loss =
            wk_model_loss(model, row(0), row(1), WK_OPTIONS(wk_model_pass_options, .recompute = recompute));
        wk_model_close(model);

        assert_int_equal(wk_backward(loss, NULL), WK_OK);
        assert_int_equal(wk_read(wk_grad(norm), gradients[recompute], sizeof *gradients), WK_OK);
    }
    assert_true(gradients[0][0] != 0);
    assert_memory_equal(gradients[0], gradients[1], sizeof *gradients);
    wk_scope_end(scope);
}

static void wrong_requests_to_train_are_refused(void **unused) {
    (void)unused;
    write_model(random_weights(), "");
    wk_model *model = open_model();
    const char *names[] = {"q_proj", "proj"};

    assert_null(wk_model_make_trainable(NULL, NULL));
    assert_error(WK_INVALID, "the model is NULL");
    assert_null(wk_model_make_trainable(model, WK_OPTIONS(wk_trainable_options, .lora_rank = -1)));
    assert_error(WK_INVALID, "lora_rank cannot be -1");
    assert_null(wk_model_make_trainable(model, WK_OPTIONS(wk_trainable_options, .lora_alpha = 2)));
    assert_error(WK_INVALID, "need a lora_rank");
    assert_null(wk_model_make_trainable(
        model, WK_OPTIONS(wk_trainable_options, .lora_rank = 1, .lora_targets = names, .lora_target_count = 2)));
    assert_error(WK_NOT_FOUND, "matches 'proj'; their names are like model.layers.0.self_attn.q_proj");
    assert_null(wk_model_make_trainable(model, WK_OPTIONS(wk_trainable_options, .weights = names, .weight_count = 1)));
    assert_error(WK_NOT_FOUND, "no weight of the model matches 'q_proj'");

    wk_state *state = wk_state_new(model, NULL);
    assert_null(wk_model_make_trainable(model, NULL));
    assert_error(WK_INVALID, "has states");
    wk_state_free(state);

    assert_int_equal(wk_module_count(wk_model_make_trainable(model, NULL)), 3 + 9 * LAYERS);
    assert_null(wk_model_make_trainable(model, NULL));
    assert_error(WK_INVALID, "trainable already");
    wk_model_close(model);
}

static void wrong_tokens_are_refused(void **unused) {
    (void)unused;
    write_model(random_weights(), "\"max_position_embeddings\": 6,");
    wk_model *model = open_model();
    const wk_scope scope = wk_scope_begin();

    assert_fails(wk_model_logits(NULL, row(0), NULL), "the model is NULL");
    assert_fails(wk_model_logits(model, wk_squeeze(row(0), 0), NULL), "must be [batch, length]");
    assert_fails(wk_model_logits(model, wk_narrow(row(0), 1, 0, 0), NULL), "not empty");
    assert_fails(wk_model_logits(model, wk_cast(row(0), WK_F32), NULL), "i64 or i32, not f32");
    assert_fails(wk_model_logits(model, wk_repeat(row(0), WK_SHAPE(1, 2)), NULL), "12 tokens would pass");
    assert_fails(wk_model_loss(model, row(0), NULL, NULL), "the targets are NULL");
    assert_fails(wk_model_loss(model, row(0), wk_transpose(row(1), 0, 1), NULL), "targets are [6, 1]");

    wk_scope_end(scope);
    wk_model_close(model);
}

static void saving_spares_the_source_and_other_models(void **unused) {
    (void)unused;
    write_model(random_weights(), "");
    write_chat_template();
    wk_model *model = open_model();
    wk_source *source = wk_source_open(TINY, NULL);

    assert_int_equal(wk_save_model("./" TINY "/", model, source, NULL), WK_INVALID);
    assert_error(WK_INVALID, "is that of the source");
    assert_int_equal(mkdir("linked", 0700), 0);
    assert_int_equal(symlink("../" TINY "/model.safetensors", "linked/model.safetensors"), 0);
    assert_int_equal(wk_save_model("linked", model, source, NULL), WK_INVALID);
    assert_error(WK_INVALID, "its model.safetensors is that of the source");

    write_text("other/config.json", "{}");
    assert_int_equal(wk_save_model("other", model, source, NULL), WK_INVALID);
    assert_error(WK_INVALID, "holds another model");
    assert_int_equal(file_size("other/model.safetensors"), -1);
    assert_int_equal(wk_save_model("other/config.json/below", model, source, NULL), WK_IO);

    assert_int_equal(wk_save_model("a/b", model, source, WK_OPTIONS(wk_save_model_options, .check_only = true)), WK_OK);
    assert_int_equal(rmdir("a/b"), 0);
    for (int again = 0; again < 2; again++) assert_int_equal(wk_save_model("a/b", model, source, NULL), WK_OK);
    assert_int_equal(file_size("a/b/chat_template.jinja"), file_size(TINY "/chat_template.jinja"));

    wk_source_close(source);
    wk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_trainable_model_gives_the_same_logits_and_generation_is_not_recorded),
        SCRATCH_TEST(a_recomputed_loss_outlives_its_model),
        SCRATCH_TEST(wrong_requests_to_train_are_refused),
        SCRATCH_TEST(wrong_tokens_are_refused),
        SCRATCH_TEST(saving_spares_the_source_and_other_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
