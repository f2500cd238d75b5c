// Generation that starts from text: a plain prompt, or a conversation.
#include <wick/generate.h>

#include <stdlib.h>
#include <string.h>

#include "core/last_error.h"
#include "core/options.h"
#include "models/generate.h"

static wk_generation *continue_encoding(wk_text_start text_start, wk_state *state, const wk_tokenizer *tokenizer,
                                        const wk_encoding *encoding, const wk_generate_options *options) {
    const wk_prompt prompt = {wk_encoding_ids(encoding), wk_encoding_length(encoding)};
    return wk_generate_as((wk_text_rules){.start = text_start}, state, tokenizer, &prompt, 1, options);
}

char *wk_generate_text(wk_model *model, const wk_tokenizer *tokenizer, const char *prompt,
                       const wk_generate_options *options) {
    if (!model || !tokenizer) {
        wk_fail_null("wk_generate_text", model ? "tokenizer" : "model");
        return NULL;
    }
    if (!prompt) {
        wk_fail(WK_INVALID, "wk_generate_text: the prompt is NULL");
        return NULL;
    }

    wk_encoding *encoding = wk_encode(tokenizer, prompt, strlen(prompt), NULL);
    wk_state *state = encoding ? wk_state_new(model, NULL) : NULL;
    wk_generation *generation =
        state ? continue_encoding(WK_TEXT_AFTER_PROMPT, state, tokenizer, encoding, options) : NULL;

    char *text = generation ? strdup(wk_generation_text(generation, 0, NULL)) : NULL;
    if (generation && !text) wk_fail(WK_NO_MEMORY, "wk_generate_text: out of memory");

    wk_generation_free(generation);
    wk_state_free(state);
    wk_encoding_free(encoding);
    return text;
}

static wk_encoding *encode_rendered(const wk_tokenizer *tokenizer, const char *text, size_t length) {
    return wk_encode(tokenizer, text, length, WK_OPTIONS(wk_encode_options, .no_special_tokens = true));
}

// Sets `*token` to the first special token in `text`, if it has one. Those are the tokens that decoding can skip.
static wk_status find_special_token(const wk_tokenizer *tokenizer, const char *text, int32_t *token) {
    wk_encoding *encoding = encode_rendered(tokenizer, text, strlen(text));
    if (!encoding) return wk_last_status();

    wk_status status = WK_OK;
    for (size_t i = 0; i < wk_encoding_length(encoding) && *token == WK_NO_TOKEN && status == WK_OK; i++) {
        const int32_t *id = wk_encoding_ids(encoding) + i;
        char *whole = wk_decode(tokenizer, id, 1, NULL, NULL);
        char *plain = wk_decode(tokenizer, id, 1, WK_OPTIONS(wk_decode_options, .skip_special_tokens = true), NULL);

        if (!whole || !plain) status = wk_last_status();
        if (whole && plain && *whole && !*plain) *token = *id;
        wk_free(whole);
        wk_free(plain);
    }

    wk_encoding_free(encoding);
    return status;
}

// Learns how the format ends a message by having it write a reply, and looking at what follows.
static wk_status find_end_of_turn(const wk_tokenizer *tokenizer, wk_chat *chat, int32_t *token) {
    static const char marker[] = "WickReplyMarker";

    wk_status status = wk_chat_add(chat, "assistant", marker, sizeof marker - 1);
    if (status != WK_OK) return status;
    size_t length;
    char *text = wk_chat_render(chat, WK_OPTIONS(wk_chat_options, .no_generation_prompt = true), &length);
    wk_chat_remove(chat, wk_chat_length(chat) - 1);
    if (!text) return wk_last_status();

    // From the back, since an earlier message may quote the marker.
    for (size_t end = length; end >= sizeof marker - 1; end--) {
        if (memcmp(text + end - (sizeof marker - 1), marker, sizeof marker - 1) != 0) continue;
        status = find_special_token(tokenizer, text + end, token);
        break;
    }

    wk_free(text);
    return status;
}

static wk_generation *reply_to(wk_state *state, const wk_tokenizer *tokenizer, wk_chat *chat,
                               const wk_encoding *encoding, wk_generate_options options) {
    int32_t end_of_turn = WK_NO_TOKEN;
    if (find_end_of_turn(tokenizer, chat, &end_of_turn) != WK_OK) return NULL;

    int32_t *end_tokens = calloc(options.end_token_count + 1, sizeof *end_tokens);
    if (!end_tokens) {
        wk_fail(WK_NO_MEMORY, "wk_generate_reply: out of memory");
        return NULL;
    }
    for (size_t i = 0; i < options.end_token_count; i++) end_tokens[i] = options.end_tokens[i];
    end_tokens[options.end_token_count++] = end_of_turn;
    options.end_tokens = end_tokens;
    options.size = sizeof options;

    wk_generation *generation = continue_encoding(WK_TEXT_ON_ITS_OWN, state, tokenizer, encoding, &options);
    free(end_tokens);
    return generation;
}

wk_generation *wk_generate_reply(wk_state *state, const wk_tokenizer *tokenizer, wk_chat *chat,
                                 const wk_chat_options *chat_options, const wk_generate_options *given) {
    wk_generate_options options;
    if (wk_read_options("wk_generate_reply", &options, sizeof options, given) != WK_OK) return NULL;
    if (!state || !tokenizer || !chat) {
        wk_fail_null("wk_generate_reply", !state ? "state" : !tokenizer ? "tokenizer" : "chat");
        return NULL;
    }
    if (options.end_token_count && !options.end_tokens) {
        wk_fail(WK_INVALID, "wk_generate_reply: the list of end tokens is NULL");
        return NULL;
    }

    size_t length;
    char *prompt = wk_chat_render(chat, chat_options, &length);
    wk_encoding *encoding = prompt ? encode_rendered(tokenizer, prompt, length) : NULL;
    wk_generation *generation = encoding ? reply_to(state, tokenizer, chat, encoding, options) : NULL;
    wk_encoding_free(encoding);
    wk_free(prompt);
    if (!generation) return NULL;

    const char *reply = wk_generation_text(generation, 0, &length);
    if (wk_chat_add(chat, "assistant", reply, length) == WK_OK) return generation;

    wk_generation_free(generation);
    return NULL;
}
