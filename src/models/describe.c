// Questions about an image, in the format that Moondream was trained on. Its tags are ordinary text:
//
//     <|endoftext|><image>PATCHES</image>\n\nQuestion: QUESTION\n\nAnswer: ANSWER<END>
#include <wick/vision.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "formats/utf8.h"
#include "hub/paths.h"
#include "models/generate.h"
#include "models/state.h"
#include "models/vision_tower.h"

#define START_TOKEN "<|endoftext|>"

typedef struct image_prompt {
    int32_t *tokens; // WK_NO_TOKEN for each patch
    size_t count;
    size_t first_patch;
    size_t patches;
} image_prompt;

static wk_encoding *encode_plain(const wk_tokenizer *tokenizer, const char *text) {
    return wk_encode(tokenizer, text, strlen(text),
                     WK_OPTIONS(wk_encode_options, .no_special_tokens = true, .split_special_tokens = true));
}

static wk_status join(image_prompt *prompt, int32_t start, const wk_encoding *before, const wk_encoding *after) {
    prompt->first_patch = 1 + wk_encoding_length(before);
    prompt->count = prompt->first_patch + prompt->patches + wk_encoding_length(after);
    int32_t *tokens = prompt->tokens = wk_new(prompt->count * sizeof *tokens);
    if (!tokens) return WK_NO_MEMORY;

    *tokens++ = start;
    for (size_t i = 0; i < wk_encoding_length(before); i++) *tokens++ = wk_encoding_ids(before)[i];
    for (size_t i = 0; i < prompt->patches; i++) *tokens++ = WK_NO_TOKEN;
    for (size_t i = 0; i < wk_encoding_length(after); i++) *tokens++ = wk_encoding_ids(after)[i];
    return WK_OK;
}

// A failure leaves the prompt without tokens.
static wk_status build_prompt(image_prompt *prompt, const wk_tokenizer *tokenizer, const char *question) {
    const int32_t start = wk_token_to_id(tokenizer, START_TOKEN, strlen(START_TOKEN));
    if (start < 0) return wk_fail(WK_INVALID, "the tokenizer is not Moondream's: it has no " START_TOKEN);

    const size_t valid = wk_utf8_valid_length(question, strlen(question));
    if (question[valid]) return wk_fail(WK_INVALID, "the question is not UTF-8 at byte %zu", valid);
    if (!*question) return wk_fail(WK_INVALID, "the question is empty");

    char *text = wk_format_text("</image>\n\nQuestion: %s\n\nAnswer:", question);
    wk_encoding *before = text ? encode_plain(tokenizer, "<image>") : NULL;
    wk_encoding *after = before ? encode_plain(tokenizer, text) : NULL;
    const wk_status status = after ? join(prompt, start, before, after) : wk_last_status();

    wk_encoding_free(after);
    wk_encoding_free(before);
    free(text);
    return status;
}

static wk_status check_room(const wk_model *model, const image_prompt *prompt) {
    if (prompt->count < (size_t)model->context) return WK_OK;
    return wk_fail(
        WK_INVALID,
        "the image and the question take %zu tokens, which leaves no room in the model's context of %" PRId64,
        prompt->count, model->context);
}

static wk_status check_has_image(const wk_state *state, const image_prompt *prompt) {
    size_t count;
    const int32_t *tokens = wk_state_tokens(state, 0, &count);
    const size_t needed = prompt->first_patch + prompt->patches;
    if (count >= needed && memcmp(tokens, prompt->tokens, needed * sizeof *tokens) == 0) return WK_OK;
    return wk_fail(WK_INVALID, "wk_describe: the image is NULL, and the state holds no earlier one");
}

static wk_status feed_image(wk_state *state, const image_prompt *prompt, wk_tensor *image) {
    // Room for a usual answer too, so that the cache is not moved at once.
    enum { ANSWER_TOKENS = 256 };

    const wk_scope scope = wk_scope_begin();
    wk_tensor *patches = wk_squeeze(wk_embed_images(wk_state_model(state), &image, 1, NULL), 0);

    wk_status status = wk_check(patches);
    if (status == WK_OK) status = wk_state_rewind(state, 0, 0);
    if (status == WK_OK) status = wk_state_reserve(state, (int64_t)prompt->count + ANSWER_TOKENS);
    if (status == WK_OK) status = wk_check(wk_state_feed(state, prompt->tokens, prompt->first_patch, NULL));
    if (status == WK_OK) status = wk_check(wk_state_feed_embeddings(state, patches, NULL));
    wk_scope_end(scope);
    return status;
}

static wk_generation *answer(wk_state *state, const wk_tokenizer *tokenizer, wk_tensor *image,
                             const image_prompt *prompt, const wk_generate_options *options) {
    const double start = wk_seconds_now();
    if ((image ? feed_image(state, prompt, image) : check_has_image(state, prompt)) != WK_OK) return NULL;
    const double seconds = wk_seconds_now() - start;

    const wk_text_rules rules = {.start = WK_TEXT_ON_ITS_OWN, .end_text = "<END>"};
    wk_generation *generation =
        wk_generate_as(rules, state, tokenizer, &(wk_prompt){prompt->tokens, prompt->count}, 1, options);
    if (generation && image)
        wk_generation_add_prefill(generation, (int64_t)(prompt->first_patch + prompt->patches), seconds);
    return generation;
}

wk_generation *wk_describe(wk_state *state, const wk_tokenizer *tokenizer, wk_tensor *image, const char *question,
                           const wk_generate_options *given) {
    wk_generate_options options;
    if (wk_read_options("wk_describe", &options, sizeof options, given) != WK_OK) return NULL;
    if (!state || !tokenizer) {
        wk_fail_null("wk_describe", state ? "tokenizer" : "state");
        return NULL;
    }
    if (!question) {
        wk_fail(WK_INVALID, "wk_describe: the question is NULL");
        return NULL;
    }

    const wk_model *model = wk_state_model(state);
    if (wk_require_task(model, WK_TASK_DESCRIBE, "wk_describe") != WK_OK) return NULL;

    image_prompt prompt = {.patches = (size_t)wk_trained_patches(model->vision)};
    build_prompt(&prompt, tokenizer, question);
    const bool is_sound = prompt.tokens && check_room(model, &prompt) == WK_OK;
    wk_generation *generation = is_sound ? answer(state, tokenizer, image, &prompt, given) : NULL;
    free(prompt.tokens);
    return generation;
}
