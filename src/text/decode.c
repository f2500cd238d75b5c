// Ids to text. Each token runs down the decoder's steps, and a step holds back only what a later token could change.
// Decoding in one go is the same stream, read at its end.
#include "core/last_error.h"
#include "core/options.h"
#include "text/tokenizer.h"

typedef struct step_state {
    wk_bytes held; // bytes that are not text yet, after the first `handed_on`
    size_t handed_on;
    wk_bytes out;
    size_t seen; // tokens so far; for a strip, the characters that are dealt with

    // As the current call found them.
    size_t first_held;
    size_t first_seen;
} step_state;

struct wk_decoder {
    const wk_tokenizer *tokenizer;
    bool skip_special_tokens;
    wk_matcher matcher;
    size_t room;
    step_state states[WK_MAX_STEPS];
    wk_bytes text;
};

static wk_status feed(wk_decoder *decoder, int index, wk_span token);

// Hands on what a step has written.
static wk_status feed_next(wk_decoder *decoder, int index) {
    const step_state *state = &decoder->states[index];
    if (state->held.failed || state->out.failed) return wk_text_no_memory();
    return feed(decoder, index + 1, wk_span_of_bytes(&state->out));
}

static wk_span waiting(const step_state *state) {
    return wk_span_part(wk_span_of_bytes(&state->held), state->handed_on, state->held.length);
}

// Hands on the first `count` bytes of a run of byte tokens. As in the tokenizers library, one bad byte turns every byte
// of its run into U+FFFD, which is why a run is held until it ends.
static wk_status release_byte_run(wk_decoder *decoder, int index, size_t count) {
    step_state *state = &decoder->states[index];
    if (state->held.failed || state->out.failed) return wk_text_no_memory();
    if (!count) return WK_OK;

    wk_status status = WK_OK;
    const wk_span run = wk_span_part(waiting(state), 0, count);
    if (wk_utf8_valid_length(run.data, count) == count)
        status = feed(decoder, index + 1, run);
    else
        for (size_t i = 0; i < count && status == WK_OK; i++)
            status = feed(decoder, index + 1, wk_span_of(WK_REPLACEMENT_CHARACTER));
    state->handed_on += count;
    return status;
}

static wk_status feed_byte_tokens(wk_decoder *decoder, int index, wk_span token) {
    step_state *state = &decoder->states[index];
    const bool has_form = token.length == 6 && wk_span_starts_with(token, wk_span_of("<0x")) && token.data[5] == '>';

    if (has_form && strspn(token.data + 3, "0123456789ABCDEFabcdef") == 2) {
        const unsigned char byte = (unsigned char)strtoul(token.data + 3, NULL, 16);
        wk_bytes_append(&state->held, &byte, 1);
        return wk_bytes_status(&state->held);
    }

    const wk_status status = release_byte_run(decoder, index, waiting(state).length);
    return status == WK_OK ? feed(decoder, index + 1, token) : status;
}

static wk_status release_characters(wk_decoder *decoder, int index, bool more) {
    step_state *state = &decoder->states[index];
    state->out.length = 0;
    state->handed_on += wk_append_repaired(&state->out, waiting(state), more);
    return feed_next(decoder, index);
}

static wk_span strip(const wk_step *step, step_state *state, wk_span token) {
    if (!step->once) state->seen = 0;

    for (; state->seen < step->count && wk_span_starts_with(token, wk_span_of_bytes(&step->text)); state->seen++)
        token = wk_span_part(token, step->text.length, token.length);
    if (token.length) state->seen = step->count;
    return token;
}

static wk_status replace(wk_decoder *decoder, const wk_step *step, step_state *state, wk_span token) {
    const bool drops = state->seen++ == 0 && step->drop_in_first;
    for (size_t at = 0, end; at < token.length && state->out.length <= decoder->room; at = end) {
        size_t start;
        const wk_status status = wk_find(&step->finder, &decoder->matcher, token, at, &start, &end);
        if (status != WK_OK) return status;

        wk_bytes_append_span(&state->out, wk_span_part(token, at, start));
        if (start < end && !drops) wk_bytes_append_span(&state->out, wk_span_of_bytes(&step->text));
    }
    return wk_use_room(&decoder->room, state->out.length);
}

// No replacement is longer than what it replaces, so each is made in place.
static void clean_up(wk_bytes *token) {
    static const char *const changes[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},    {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };

    for (size_t i = 0; token->length && i < sizeof changes / sizeof *changes; i++) {
        const wk_span text = wk_span_of_bytes(token);
        const wk_span old = wk_span_of(changes[i][0]);
        const wk_span new = wk_span_of(changes[i][1]);
        token->length = 0;

        for (size_t at = 0, start; at < text.length; at = start + old.length) {
            start = wk_find_plain(text, at, old);
            memmove(token->data + token->length, text.data + at, start - at);
            token->length += start - at;
            if (start == text.length) break;

            memcpy(token->data + token->length, new.data, new.length);
            token->length += new.length;
        }
    }
}

static void join(const wk_step *step, step_state *state, wk_span token) {
    const bool continues =
        step->kind == WK_STEP_JOIN_PIECES && wk_span_starts_with(token, wk_span_of_bytes(&step->text));
    if (state->seen++ > 0) {
        if (continues)
            token = wk_span_part(token, step->text.length, token.length);
        else
            wk_bytes_append(&state->out, " ", 1);
    }
    wk_bytes_append_span(&state->out, token);
}

static wk_status feed(wk_decoder *decoder, int index, wk_span token) {
    if (index == decoder->tokenizer->decoder.count) {
        wk_bytes_append_span(&decoder->text, token);
        return wk_bytes_status(&decoder->text);
    }

    const wk_step *step = &decoder->tokenizer->decoder.items[index];
    step_state *state = &decoder->states[index];
    state->out.length = 0;
    if (index == 0) decoder->room += wk_room_for(token);

    switch (step->kind) {
    case WK_STEP_UNSPELL_BYTES:
        wk_append_unspelled_bytes(&state->held, token);
        return release_characters(decoder, index, true);
    case WK_STEP_BYTE_TOKENS:
        return feed_byte_tokens(decoder, index, token);
    case WK_STEP_STRIP:
        return feed(decoder, index + 1, strip(step, state, token));
    case WK_STEP_REPLACE: {
        const wk_status status = replace(decoder, step, state, token);
        return status == WK_OK ? feed_next(decoder, index) : status;
    }
    case WK_STEP_CLEAN_UP:
        wk_bytes_append_span(&state->out, token);
        clean_up(&state->out);
        return feed_next(decoder, index);
    default:
        join(step, state, token);
        return feed_next(decoder, index);
    }
}

// Hands on what the steps hold. With `more`, bytes that may yet become a character stay.
static wk_status release_held(wk_decoder *decoder, bool more) {
    const wk_steps *steps = &decoder->tokenizer->decoder;
    wk_status status = WK_OK;

    for (int i = 0; i < steps->count && status == WK_OK; i++) {
        step_state *state = &decoder->states[i];
        if (steps->items[i].kind == WK_STEP_UNSPELL_BYTES) status = release_characters(decoder, i, more);
        if (steps->items[i].kind == WK_STEP_BYTE_TOKENS)
            status = release_byte_run(decoder, i, wk_append_repaired(&state->out, waiting(state), more));
    }
    return status;
}

static wk_status feed_ids(wk_decoder *decoder, const int32_t *ids, size_t count) {
    const wk_tokenizer *tokenizer = decoder->tokenizer;
    wk_status status = WK_OK;

    for (size_t i = 0; i < count && status == WK_OK; i++) {
        const int32_t id = ids[i];
        if (id < 0) return wk_fail(WK_INVALID, "cannot decode the negative id %d", id);
        if (decoder->skip_special_tokens && id < tokenizer->added.size && tokenizer->is_special[id]) continue;

        wk_span token = wk_vocabulary_spelling(&tokenizer->decoded, id);
        if (!token.data) token = wk_tokenizer_spelling(tokenizer, id);
        if (token.data) status = feed(decoder, 0, token);
    }
    return status;
}

// A decoder that has been fed `ids`, and keeps their text.
static wk_decoder *start(const char *function, const wk_tokenizer *tokenizer, const int32_t *ids, size_t count,
                         const wk_decode_options *options, bool more) {
    wk_decode_options chosen;
    if (wk_read_options(function, &chosen, sizeof chosen, options) != WK_OK) return NULL;
    if (!tokenizer) {
        wk_fail_null(function, "tokenizer");
        return NULL;
    }
    if (!ids && count) {
        wk_fail(WK_INVALID, "%s: the ids are NULL", function);
        return NULL;
    }

    wk_decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) {
        wk_text_no_memory();
        return NULL;
    }
    decoder->tokenizer = tokenizer;
    decoder->skip_special_tokens = chosen.skip_special_tokens;
    if (feed_ids(decoder, ids, count) == WK_OK && release_held(decoder, more) == WK_OK) return decoder;

    wk_decoder_free(decoder);
    return NULL;
}

// Frees the decoder, and returns its text unless `status` is a failure.
static char *take_text(wk_decoder *decoder, wk_status status, size_t *length) {
    char *text = status == WK_OK ? wk_bytes_text(&decoder->text, length) : NULL;
    if (text) decoder->text.data = NULL;
    wk_decoder_free(decoder);
    return text;
}

char *wk_decode(const wk_tokenizer *tokenizer, const int32_t *ids, size_t count, const wk_decode_options *options,
                size_t *length) {
    wk_decoder *decoder = start("wk_decode", tokenizer, ids, count, options, false);
    return decoder ? take_text(decoder, WK_OK, length) : NULL;
}

char *wk_decode_tokens(const wk_tokenizer *tokenizer, const char *const *tokens, const size_t *lengths, size_t count,
                       size_t *length) {
    wk_decoder *decoder = start("wk_decode_tokens", tokenizer, NULL, 0, NULL, true);
    if (!decoder) return NULL;

    wk_status status = WK_OK;
    for (size_t i = 0; i < count && status == WK_OK; i++) {
        if (!tokens || !tokens[i])
            return take_text(decoder, wk_fail(WK_INVALID, "wk_decode_tokens: a token is NULL"), NULL);

        const wk_span token = {tokens[i], lengths ? lengths[i] : strlen(tokens[i])};
        status = wk_check_utf8("wk_decode_tokens", token.data, token.length);
        if (status == WK_OK) status = feed(decoder, 0, token);
    }
    return take_text(decoder, status == WK_OK ? release_held(decoder, false) : status, length);
}

wk_decoder *wk_decoder_new(const wk_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                           const wk_decode_options *options) {
    return start("wk_decoder_new", tokenizer, prompt, count, options, true);
}

static bool begin_piece(const char *function, wk_decoder *decoder) {
    if (!decoder) {
        wk_fail_null(function, "decoder");
        return false;
    }

    decoder->text.length = 0;
    for (int i = 0; i < decoder->tokenizer->decoder.count; i++) {
        step_state *state = &decoder->states[i];
        const wk_span rest = waiting(state);
        if (state->handed_on) memmove(state->held.data, rest.data, rest.length);
        state->handed_on = 0;
        state->first_held = state->held.length = rest.length;
        state->first_seen = state->seen;
    }
    return true;
}

// A failure leaves the decoder as begin_piece found it.
static const char *end_piece(wk_decoder *decoder, wk_status status, size_t *length) {
    const char *text = status == WK_OK ? wk_bytes_text(&decoder->text, length) : NULL;
    if (text) return text;

    decoder->text.failed = false;
    for (int i = 0; i < decoder->tokenizer->decoder.count; i++) {
        step_state *state = &decoder->states[i];
        state->held.failed = state->out.failed = false;
        state->held.length = state->first_held;
        state->handed_on = 0;
        state->seen = state->first_seen;
    }
    return NULL;
}

const char *wk_decoder_push(wk_decoder *decoder, int32_t id, size_t *length) {
    return begin_piece("wk_decoder_push", decoder) ? end_piece(decoder, feed_ids(decoder, &id, 1), length) : NULL;
}

const char *wk_decoder_finish(wk_decoder *decoder, size_t *length) {
    if (!begin_piece("wk_decoder_finish", decoder)) return NULL;

    const char *text = end_piece(decoder, release_held(decoder, false), length);
    for (int i = 0; text && i < WK_MAX_STEPS; i++) decoder->states[i].seen = 0;
    return text;
}

void wk_decoder_free(wk_decoder *decoder) {
    if (!decoder) return;

    wk_matcher_free(&decoder->matcher);
    for (int i = 0; i < WK_MAX_STEPS; i++) {
        free(decoder->states[i].held.data);
        free(decoder->states[i].out.data);
    }
    free(decoder->text.data);
    free(decoder);
}
