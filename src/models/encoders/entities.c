// Labels the tokens of texts, in windows where they are long, and joins them into entities.
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "hub/paths.h"
#include "models/encoders/batches.h"
#include "models/encoders/network.h"
#include "models/encoders/predictions.h"

// Neighbouring windows share this part of their tokens.
enum { OVERLAP_SHARE = 4 };

typedef struct verdict {
    int32_t label;
    float score;
} verdict;

typedef struct token {
    wk_entity entity;    // whose word belongs to the tokenizer or the text
    bool continues_word; // and so has no say in its group's label or score
} token;

typedef struct tagging {
    const wk_model *model;
    const wk_tokenizer *tokenizer;
    wk_grouping grouping;
    size_t overlap;
} tagging;

static void receive_verdicts(const wk_model *model, wk_piece piece, const float *logits) {
    const size_t labels = (size_t)model->label_count;
    verdict *verdicts = piece.result;
    for (size_t i = 0; i < wk_encoding_length(piece.encoding); i++, logits += labels) {
        const size_t best = wk_best_index(logits, labels);
        verdicts[i] = (verdict){(int32_t)best, (float)(1 / wk_softmax_total(logits, labels, logits[best]))};
    }
}

static size_t tokens_in_windows(const wk_encoding *window) {
    size_t count = 0;
    for (; window; window = wk_encoding_next(window)) count += wk_encoding_length(window);
    return count;
}

static size_t detail(const wk_encoding *window, wk_token_detail which, size_t at) {
    return (size_t)wk_encoding_detail(window, which)[at];
}

static token token_at(const tagging *job, wk_text text, const wk_encoding *window, size_t at, verdict given) {
    const int32_t id = wk_encoding_ids(window)[at];
    token result = {.entity = {.label = wk_model_label(job->model, given.label),
                               .score = given.score,
                               .start = detail(window, WK_DETAIL_START, at),
                               .end = detail(window, WK_DETAIL_END, at),
                               .start_byte = detail(window, WK_DETAIL_START_BYTE, at),
                               .end_byte = detail(window, WK_DETAIL_END_BYTE, at)},
                    .continues_word = job->grouping == WK_GROUP_WORDS && detail(window, WK_DETAIL_SUBWORD, at)};

    wk_entity *entity = &result.entity;
    entity->word = wk_id_to_token(job->tokenizer, id, &entity->word_length);
    if (!entity->word || id == wk_special_token_id(job->tokenizer, WK_SPECIAL_UNKNOWN)) {
        entity->word = text.text + entity->start_byte;
        entity->word_length = entity->end_byte - entity->start_byte;
    }
    return result;
}

// Lists each of a text's tokens once. One that two windows share is judged by the one that gave it more context.
static size_t gather(const tagging *job, wk_text text, const wk_encoding *first, const verdict *verdicts,
                     token *tokens) {
    size_t count = 0;
    for (const wk_encoding *window = first; window; window = wk_encoding_next(window)) {
        size_t begin = 0;
        size_t end = wk_encoding_length(window);
        while (begin < end && detail(window, WK_DETAIL_SPECIAL, begin)) begin++;
        while (begin < end && detail(window, WK_DETAIL_SPECIAL, end - 1)) end--;

        const size_t opening = begin;
        if (window != first) begin += job->overlap / 2;
        if (wk_encoding_next(window)) end -= job->overlap - job->overlap / 2;
        for (size_t at = begin; at < end; at++, count++) {
            tokens[count] = token_at(job, text, window, at, verdicts[at]);
            tokens[count].entity.index = opening + count;
        }
        verdicts += wk_encoding_length(window);
    }
    return count;
}

static const char *tag_of(const char *label) {
    return wk_starts_with(label, "B-") || wk_starts_with(label, "I-") ? label + 2 : label;
}

// How many tokens belong with the first.
static size_t group_size(const token *tokens, size_t count) {
    size_t size = 1;
    for (; size < count; size++) {
        const char *label = tokens[size].entity.label;
        const bool goes_on = !wk_starts_with(label, "B-") && strcmp(tag_of(label), tag_of(tokens[0].entity.label)) == 0;
        if (!goes_on && !tokens[size].continues_word) break;
    }
    return size;
}

// Adds a copy of `entity` that owns its texts. There is room for it.
static wk_status keep(wk_prediction *prediction, wk_entity entity) {
    const size_t label_bytes = strlen(entity.label) + 1;
    char *texts = wk_new(entity.word_length + 1 + label_bytes);
    if (!texts) return WK_NO_MEMORY;

    entity.word = memcpy(texts, entity.word, entity.word_length);
    entity.label = memcpy(texts + entity.word_length + 1, entity.label, label_bytes);
    prediction->entities[prediction->entity_count++] = entity;
    return WK_OK;
}

// For wk_free(), or NULL.
static char *decode(const tagging *job, const token *tokens, size_t count, size_t *length) {
    const char **words = (const char **)wk_new(count * sizeof *words);
    size_t *lengths = wk_new(count * sizeof *lengths);
    for (size_t i = 0; words && lengths && i < count; i++) {
        words[i] = tokens[i].entity.word;
        lengths[i] = tokens[i].entity.word_length;
    }

    char *text = words && lengths ? wk_decode_tokens(job->tokenizer, words, lengths, count, length) : NULL;
    free((void *)words);
    free(lengths);
    return text;
}

static wk_status keep_group(const tagging *job, wk_prediction *prediction, const token *tokens, size_t count) {
    wk_entity group = tokens[0].entity;
    const char *dash = strchr(group.label, '-');
    if (dash) group.label = dash + 1;
    if (strcmp(group.label, "O") == 0) return WK_OK;

    size_t voices = 1;
    for (size_t i = 1; i < count; i++) {
        voices += !tokens[i].continues_word;
        group.score += tokens[i].continues_word ? 0 : tokens[i].entity.score;
    }
    group.score /= (double)voices;
    group.end = tokens[count - 1].entity.end;
    group.end_byte = tokens[count - 1].entity.end_byte;

    char *word = decode(job, tokens, count, &group.word_length);
    group.word = word;
    const wk_status status = word ? keep(prediction, group) : wk_last_status();
    wk_free(word);
    return status;
}

static wk_status list_entities(const tagging *job, wk_text text, wk_prediction *prediction, const verdict *verdicts) {
    token *tokens = wk_new((tokens_in_windows(prediction->encoding) + 1) * sizeof *tokens);
    if (!tokens) return WK_NO_MEMORY;

    const size_t count = gather(job, text, prediction->encoding, verdicts, tokens);
    size_t most = 1;
    for (size_t i = 0; i < count; i++) most += strcmp(tokens[i].entity.label, "O") != 0;
    prediction->entities = wk_new(most * sizeof *prediction->entities);

    wk_status status = prediction->entities ? WK_OK : WK_NO_MEMORY;
    for (size_t at = 0, size = 1; at < count && status == WK_OK; at += size) {
        if (job->grouping) {
            size = group_size(tokens + at, count - at);
            status = keep_group(job, prediction, tokens + at, size);
        } else if (strcmp(tokens[at].entity.label, "O") != 0) {
            status = keep(prediction, tokens[at].entity);
        }
    }
    free(tokens);
    return status;
}

// `verdicts` has room for every window's tokens, and `pieces` for the windows.
static wk_status label_texts(const tagging *job, const wk_text *texts, wk_predictions *predictions, wk_piece *pieces,
                             verdict *verdicts) {
    size_t count = 0;
    verdict *next = verdicts;
    for (size_t i = 0; i < predictions->count; i++) {
        for (const wk_encoding *window = predictions->texts[i].encoding; window; window = wk_encoding_next(window)) {
            if (wk_encoding_length(window)) pieces[count++] = (wk_piece){window, next};
            next += wk_encoding_length(window);
        }
    }

    wk_status status = wk_run_pieces(job->model, pieces, count, false, receive_verdicts);
    for (size_t i = 0; i < predictions->count && status == WK_OK; i++) {
        status = list_entities(job, texts[i], &predictions->texts[i], verdicts);
        verdicts += tokens_in_windows(predictions->texts[i].encoding);
    }
    return status;
}

static wk_status find(tagging *job, const wk_text *texts, wk_predictions *predictions) {
    const size_t limit = wk_token_limit(job->model, job->tokenizer);
    job->overlap = limit / OVERLAP_SHARE;
    const wk_encode_options options = {.size = sizeof options,
                                       .details = true,
                                       .windows = true,
                                       .max_length = limit,
                                       .stride = job->overlap,
                                       .truncation_side = WK_SIDE_RIGHT};
    size_t windows = 1;
    size_t tokens = 1;
    for (size_t i = 0; i < predictions->count; i++) {
        wk_encoding *encoding = wk_encode(job->tokenizer, texts[i].text, texts[i].length, &options);
        if (!encoding) return wk_fail_at_text(predictions, i);

        predictions->texts[i].encoding = encoding;
        tokens += tokens_in_windows(encoding);
        for (const wk_encoding *window = encoding; window; window = wk_encoding_next(window)) windows++;
    }

    wk_piece *pieces = wk_new(windows * sizeof *pieces);
    verdict *verdicts = wk_new(tokens * sizeof *verdicts);
    const wk_status status = pieces && verdicts ? label_texts(job, texts, predictions, pieces, verdicts) : WK_NO_MEMORY;
    free(pieces);
    free(verdicts);
    return status;
}

wk_predictions *wk_find_entities(const wk_model *model, const wk_tokenizer *tokenizer, const wk_text *texts,
                                 size_t count, const wk_entity_options *given) {
    wk_entity_options options;
    if (wk_read_options("wk_find_entities", &options, sizeof options, given) != WK_OK) return NULL;
    if ((unsigned)options.grouping > WK_GROUP_WORDS) {
        wk_fail(WK_INVALID, "wk_find_entities: there is no grouping %d", options.grouping);
        return NULL;
    }

    wk_predictions *predictions = wk_begin_predictions("wk_find_entities", WK_TASK_NER, model, tokenizer, texts, count);
    tagging job = {.model = model, .tokenizer = tokenizer, .grouping = options.grouping};
    return predictions ? wk_end_predictions(predictions, find(&job, texts, predictions)) : NULL;
}
