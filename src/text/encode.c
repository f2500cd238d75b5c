// Text to ids. Each stage hands its pieces to the next as it finds them, so no list of pieces is ever built:
// added tokens, the normalizer, added tokens that match normalized text, the pre-tokenizer's steps, the model.
#include "core/options.h"
#include "text/tokenizer.h"

enum { MAX_TEXT_BYTES = 1 << 30 };

struct wk_encoding {
    wk_bytes ids;
};

typedef struct piece {
    wk_span text;
    bool at_start; // it comes from the first character of the input
} piece;

// One call's own state. Each step has a buffer, since its result is in use until the later steps are through with it.
typedef struct encoder {
    const wk_tokenizer *tokenizer;
    bool split_special_tokens;
    wk_matcher matcher;
    wk_bytes normalized[WK_MAX_STEPS];
    wk_bytes pre_tokenized[WK_MAX_STEPS];
    wk_bytes model_scratch;
    wk_bytes ids;
} encoder;

static void free_scratch(encoder *state) {
    wk_matcher_free(&state->matcher);
    for (int i = 0; i < state->tokenizer->normalizer.count; i++) free(state->normalized[i].data);
    for (int i = 0; i < state->tokenizer->pre_tokenizer.count; i++) free(state->pre_tokenized[i].data);
    free(state->model_scratch.data);
}

static piece part_of(piece whole, wk_span part) {
    return (piece){part, whole.at_start && part.data == whole.text.data};
}

static wk_status replace(encoder *state, const wk_step *step, piece *input, wk_bytes *out) {
    // A replacement counts as coming from the last character that it replaces.
    if (input->at_start) {
        size_t start;
        size_t end;
        const wk_status status = wk_pattern_find(step->pattern, &state->matcher, input->text, 0, &start, &end);
        if (status != WK_OK) return status;
        input->at_start = start > 0 || (step->text.length && end == wk_utf8_width(input->text.data[0]));
    }
    return wk_pattern_replace(step->pattern, &state->matcher, input->text, wk_span_of_bytes(&step->text), out);
}

// Applies any step but a split to a piece that is not empty. The new text may lie in `out`.
static wk_status rewrite(encoder *state, const wk_step *step, piece *input, wk_bytes *out) {
    wk_status status = WK_OK;
    out->length = 0;

    if (step->kind == WK_STEP_SPELL_BYTES) {
        wk_append_spelled_bytes(out, input->text);
    } else if (step->kind == WK_STEP_NORMAL_FORM) {
        wk_append_normalized(out, input->text, step->form);
    } else if (step->kind == WK_STEP_REPLACE) {
        status = replace(state, step, input, out);
    } else {
        const wk_span prefix = wk_span_of_bytes(&step->text);
        if (step->only_at_start && !input->at_start) return WK_OK;
        if (step->unless_present && wk_span_starts_with(input->text, prefix)) return WK_OK;
        wk_bytes_append_span(out, prefix);
        wk_bytes_append_span(out, input->text);
    }

    input->text = wk_span_of_bytes(out);
    return status == WK_OK ? wk_bytes_status(out) : status;
}

static wk_status normalize(encoder *state, piece *input) {
    const wk_steps *steps = &state->tokenizer->normalizer;
    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < steps->count && input->text.length; i++)
        status = rewrite(state, &steps->items[i], input, &state->normalized[i]);
    return status;
}

wk_status wk_normalize(const wk_tokenizer *tokenizer, wk_span text, wk_bytes *out) {
    encoder state = {.tokenizer = tokenizer};
    piece input = {.text = text};
    const wk_status status = normalize(&state, &input);
    if (status == WK_OK) wk_bytes_append_span(out, input.text);
    free_scratch(&state);
    return status == WK_OK ? wk_bytes_status(out) : status;
}

static wk_status pre_tokenize(encoder *state, int step_index, piece input);

// A split sees its text as stretches, each a match or the gap between two. These are the ones gathered for one piece.
typedef struct gathering {
    size_t start;
    size_t end;
    bool last_is_match;
} gathering;

static bool joins_previous(wk_split_behavior behavior, bool previous_is_match, bool is_match) {
    if (behavior == WK_SPLIT_MERGED_WITH_PREVIOUS) return is_match && !previous_is_match;
    if (behavior == WK_SPLIT_MERGED_WITH_NEXT) return previous_is_match && !is_match;
    return behavior == WK_SPLIT_CONTIGUOUS && is_match == previous_is_match;
}

static wk_status pass_on(encoder *state, int step_index, piece input, const gathering *gathered) {
    const wk_step *step = &state->tokenizer->pre_tokenizer.items[step_index];
    if (step->behavior == WK_SPLIT_REMOVED && gathered->last_is_match) return WK_OK;
    return pre_tokenize(state, step_index + 1,
                        part_of(input, wk_span_part(input.text, gathered->start, gathered->end)));
}

// Takes the stretch from the gathering's end to `end`.
static wk_status gather(encoder *state, int step_index, piece input, gathering *gathered, size_t end, bool is_match) {
    if (end == gathered->end) return WK_OK;

    wk_status status = WK_OK;
    if (!joins_previous(state->tokenizer->pre_tokenizer.items[step_index].behavior, gathered->last_is_match,
                        is_match)) {
        status = pass_on(state, step_index, input, gathered);
        gathered->start = gathered->end;
    }
    gathered->end = end;
    gathered->last_is_match = is_match;
    return status;
}

static wk_status split(encoder *state, int step_index, piece input) {
    const wk_step *step = &state->tokenizer->pre_tokenizer.items[step_index];
    gathering gathered = {0};
    wk_status status = WK_OK;

    while (status == WK_OK && gathered.end < input.text.length) {
        size_t start;
        size_t end;
        status = wk_pattern_find(step->pattern, &state->matcher, input.text, gathered.end, &start, &end);
        if (status == WK_OK) status = gather(state, step_index, input, &gathered, start, step->invert);
        if (status == WK_OK) status = gather(state, step_index, input, &gathered, end, !step->invert);
    }
    return status == WK_OK ? pass_on(state, step_index, input, &gathered) : status;
}

// Runs the pre-tokenizer from `step_index` on, and then the model.
static wk_status pre_tokenize(encoder *state, int step_index, piece input) {
    const wk_steps *steps = &state->tokenizer->pre_tokenizer;
    if (!input.text.length) return WK_OK;

    for (int i = step_index; i < steps->count; i++) {
        if (steps->items[i].kind == WK_STEP_SPLIT) return split(state, i, input);

        const wk_status status = rewrite(state, &steps->items[i], &input, &state->pre_tokenized[i]);
        if (status != WK_OK) return status;
    }
    return wk_bpe_encode(&state->tokenizer->model, input.text, &state->model_scratch, &state->ids);
}

// Gives added tokens their ids, and sends the text between them on.
static wk_status encode_around_added(encoder *state, piece input, bool is_normalized) {
    const wk_added_set *set = is_normalized ? &state->tokenizer->normalized_added : &state->tokenizer->raw_added;
    wk_added_search search = {0};

    for (;;) {
        wk_span before;
        const int32_t id = wk_added_next(set, input.text, state->split_special_tokens, &search, &before);

        piece part = part_of(input, before);
        wk_status status = is_normalized ? pre_tokenize(state, 0, part) : normalize(state, &part);
        if (status == WK_OK && !is_normalized) status = encode_around_added(state, part, true);
        if (status != WK_OK || id < 0) return status;

        wk_bytes_append(&state->ids, &id, sizeof id);
    }
}

static wk_status encode(const wk_tokenizer *tokenizer, wk_span text, const wk_encode_options *options, wk_bytes *ids) {
    encoder state = {.tokenizer = tokenizer, .split_special_tokens = options->split_special_tokens};
    const bool adds_special = !options->no_special_tokens;

    wk_bytes_append(&state.ids, tokenizer->opening_ids.data, adds_special ? tokenizer->opening_ids.length : 0);
    const wk_status status = encode_around_added(&state, (piece){text, true}, false);
    wk_bytes_append(&state.ids, tokenizer->closing_ids.data, adds_special ? tokenizer->closing_ids.length : 0);

    *ids = state.ids;
    free_scratch(&state);
    if (status != WK_OK) return status;

    if (ids->length / sizeof(int32_t) > tokenizer->truncation)
        return wk_fail(WK_UNSUPPORTED,
                       "the text has %zu tokens, and tokenizer.json asks for \"truncation\" to %zu, which is not "
                       "supported; change it to null",
                       ids->length / sizeof(int32_t), tokenizer->truncation);
    return wk_bytes_status(ids);
}

static wk_status check_input(const wk_tokenizer *tokenizer, const char *text, size_t length) {
    if (!tokenizer) return wk_fail(WK_INVALID, "wk_encode: the tokenizer is NULL");
    if (length > MAX_TEXT_BYTES)
        return wk_fail(WK_INVALID, "wk_encode: the text has %zu bytes; the limit is %d", length, MAX_TEXT_BYTES);
    return wk_check_utf8("wk_encode", text, length);
}

wk_encoding *wk_encode(const wk_tokenizer *tokenizer, const char *text, size_t length,
                       const wk_encode_options *options) {
    wk_encode_options chosen;
    if (wk_read_options("wk_encode", &chosen, sizeof chosen, options) != WK_OK) return NULL;
    if (check_input(tokenizer, text, length) != WK_OK) return NULL;

    wk_encoding *encoding = calloc(1, sizeof *encoding);
    const wk_span input = {text ? text : "", length};
    if ((encoding ? encode(tokenizer, input, &chosen, &encoding->ids) : wk_text_no_memory()) == WK_OK) return encoding;

    wk_encoding_free(encoding);
    return NULL;
}

size_t wk_encoding_length(const wk_encoding *encoding) {
    return encoding ? encoding->ids.length / sizeof(int32_t) : 0;
}

const int32_t *wk_encoding_ids(const wk_encoding *encoding) {
    return encoding ? (const int32_t *)encoding->ids.data : NULL;
}

void wk_encoding_free(wk_encoding *encoding) {
    if (encoding) free(encoding->ids.data);
    free(encoding);
}
