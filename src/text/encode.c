// Text to ids. Each stage hands its pieces to the next as it finds them, so no list of pieces is ever built:
// added tokens, the normalizer, added tokens that match normalized text, the pre-tokenizer's steps, the model.
#include "text/encode.h"

#include "text/rewrite.h"

// One call's own state. Each step of the pre-tokenizer has a buffer, since its result is in use until the later steps
// are through with it. The normalizer's steps take turns with two.
typedef struct encoder {
    const wk_tokenizer *tokenizer;
    bool split_special_tokens;
    wk_matcher matcher;
    size_t room;
    wk_rewritten normalized[2];
    wk_rewritten pre_tokenized[WK_MAX_STEPS];
    wk_word_tokens tokens;
    wk_bytes places;
    int32_t word_count;
} encoder;

static void free_scratch(encoder *state) {
    wk_matcher_free(&state->matcher);
    for (int i = 0; i < 2; i++) wk_rewritten_free(&state->normalized[i]);
    for (int i = 0; i < state->tokenizer->pre_tokenizer.count; i++) wk_rewritten_free(&state->pre_tokenized[i]);
    free(state->tokens.ranges.data);
    free(state->tokens.scratch.data);
}

static wk_status normalize(encoder *state, wk_piece *input) {
    const wk_steps *steps = &state->tokenizer->normalizer;
    wk_status status = WK_OK;
    for (int i = 0, turn = 0; status == WK_OK && i < steps->count && input->text.length; i++) {
        status = wk_rewrite(&steps->items[i], &state->matcher, input, &state->room, &state->normalized[turn]);
        if (input->text.data == state->normalized[turn].text.data) turn = !turn;
    }
    return status;
}

wk_status wk_normalize(const wk_tokenizer *tokenizer, wk_span text, wk_bytes *out) {
    encoder state = {.tokenizer = tokenizer, .room = wk_room_for(text)};
    wk_piece input = {.text = text};
    const wk_status status = normalize(&state, &input);
    if (status == WK_OK) wk_bytes_append_span(out, input.text);
    free_scratch(&state);
    return status == WK_OK ? wk_bytes_status(out) : status;
}

static bool spells_space(const char *character) {
    enum { SPELLED_SPACE = 0x120 };
    const int32_t code = wk_utf8_code(character);
    return code == SPELLED_SPACE || wk_is_space(code);
}

static void count_spaces(wk_span token, wk_token_place *place) {
    for (size_t at = 0; at < token.length && spells_space(token.data + at); at += wk_utf8_width(token.data[at]))
        place->leading_spaces++;
    for (size_t at = token.length; at > 0 && spells_space(token.data + (at = wk_utf8_previous(token.data, at)));)
        place->trailing_spaces++;
}

// Notes where the tokens of the word that was just encoded lie in the input. An added token is spelled as it was found.
static void place_tokens(encoder *state, const wk_piece *word, bool is_added) {
    wk_word_tokens *tokens = &state->tokens;
    const size_t count = tokens->ids.failed || tokens->ranges.failed ? 0 : tokens->ranges.length / sizeof(wk_range);

    for (size_t i = 0; i < count; i++) {
        const wk_range range = ((const wk_range *)tokens->ranges.data)[i];
        const int32_t id = ((const int32_t *)tokens->ids.data)[tokens->ids.length / sizeof id - count + i];
        wk_token_place place = {.bytes = {word->origins[range.start].start, word->origins[range.end - 1].end},
                                .word = state->word_count};
        if (state->tokenizer->frame.trims)
            count_spaces(is_added ? word->text : wk_vocabulary_spelling(&state->tokenizer->vocabulary, id), &place);
        wk_bytes_append(&state->places, &place, sizeof place);
    }

    tokens->ranges.length = 0;
    state->word_count++;
}

static wk_status encode_word(encoder *state, const wk_piece *word) {
    const wk_tokenizer *tokenizer = state->tokenizer;
    const wk_span text = word->text;
    if (text.length > INT32_MAX) return wk_fail(WK_UNSUPPORTED, "a word of %zu bytes is too long", text.length);

    const wk_status status = tokenizer->kind == WK_MODEL_BPE ? wk_bpe_encode(&tokenizer->bpe, text, &state->tokens)
                             : tokenizer->kind == WK_MODEL_UNIGRAM
                                 ? wk_unigram_encode(&tokenizer->unigram, text, &state->tokens)
                                 : wk_wordpiece_encode(&tokenizer->wordpiece, text, &state->tokens);
    if (word->origins) place_tokens(state, word, false);
    return status;
}

static wk_status pre_tokenize(encoder *state, int step_index, wk_piece *input);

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

static wk_status pass_on(encoder *state, int step_index, const wk_piece *input, const gathering *gathered) {
    const wk_step *step = &state->tokenizer->pre_tokenizer.items[step_index];
    if (step->behavior == WK_SPLIT_REMOVED && gathered->last_is_match) return WK_OK;

    wk_piece part = wk_piece_part(input, gathered->start, gathered->end);
    return pre_tokenize(state, step_index + 1, &part);
}

// Takes the stretch from the gathering's end to `end`.
static wk_status gather(encoder *state, int step_index, const wk_piece *input, gathering *gathered, size_t end,
                        bool is_match) {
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

static wk_status split(encoder *state, int step_index, const wk_piece *input) {
    const wk_step *step = &state->tokenizer->pre_tokenizer.items[step_index];
    gathering gathered = {0};
    wk_status status = WK_OK;

    while (status == WK_OK && gathered.end < input->text.length) {
        size_t start;
        size_t end;
        status = wk_find(&step->finder, &state->matcher, input->text, gathered.end, &start, &end);
        if (status == WK_OK) status = gather(state, step_index, input, &gathered, start, step->invert);
        if (status == WK_OK) status = gather(state, step_index, input, &gathered, end, !step->invert);
    }
    return status == WK_OK ? pass_on(state, step_index, input, &gathered) : status;
}

// Runs the pre-tokenizer from `step_index` on, and then the model.
static wk_status pre_tokenize(encoder *state, int step_index, wk_piece *input) {
    const wk_steps *steps = &state->tokenizer->pre_tokenizer;
    if (!input->text.length) return WK_OK;

    for (int i = step_index; i < steps->count; i++) {
        if (steps->items[i].kind == WK_STEP_SPLIT) return split(state, i, input);

        const wk_status status =
            wk_rewrite(&steps->items[i], &state->matcher, input, &state->room, &state->pre_tokenized[i]);
        if (status != WK_OK) return status;
    }
    return encode_word(state, input);
}

// Gives added tokens their ids, and sends the text between them on.
static wk_status encode_around_added(encoder *state, const wk_piece *input, bool is_normalized) {
    const wk_added_set *set = is_normalized ? &state->tokenizer->normalized_added : &state->tokenizer->raw_added;
    wk_added_search search = {0};

    for (;;) {
        const size_t start = search.consumed;
        wk_span before;
        const int32_t id = wk_added_next(set, input->text, state->split_special_tokens, &search, &before);

        wk_piece part = wk_piece_part(input, start, start + before.length);
        wk_status status = is_normalized ? pre_tokenize(state, 0, &part) : normalize(state, &part);
        if (status == WK_OK && !is_normalized) status = encode_around_added(state, &part, true);
        if (status != WK_OK || id < 0) return status;

        const wk_piece token = wk_piece_part(input, search.start, search.consumed);
        wk_add_word_token(&state->tokens, id, 0, token.text.length);
        if (token.origins) place_tokens(state, &token, true);
    }
}

static wk_range *own_origins(wk_span text) {
    wk_range *origins = malloc((text.length + 1) * sizeof *origins);
    for (size_t at = 0; origins && at < text.length;) {
        const wk_range character = {(uint32_t)at, (uint32_t)(at + wk_utf8_width(text.data[at]))};
        while (at < character.end) origins[at++] = character;
    }
    return origins;
}

wk_status wk_encode_text(const wk_tokenizer *tokenizer, wk_span text, const wk_encode_options *options,
                         wk_text_tokens *tokens) {
    wk_range *origins = options->details ? own_origins(text) : NULL;
    if (options->details && !origins) return wk_text_no_memory();

    encoder state = {.tokenizer = tokenizer,
                     .split_special_tokens = options->split_special_tokens,
                     .room = wk_room_for(text),
                     .tokens = {.keeps_ranges = options->details}};
    const wk_status status = encode_around_added(&state, &(wk_piece){text, origins, true}, false);
    const bool failed = state.tokens.ids.failed || state.tokens.ranges.failed || state.places.failed;

    *tokens = (wk_text_tokens){state.tokens.ids, state.places};
    free_scratch(&state);
    free(origins);
    return status == WK_OK && failed ? wk_text_no_memory() : status;
}
