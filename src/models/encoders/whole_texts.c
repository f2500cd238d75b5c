// The tasks that give one row of values for a text: classes and embeddings.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "formats/utf8.h"
#include "hub/paths.h"
#include "models/encoders/batches.h"
#include "models/encoders/network.h"
#include "models/encoders/predictions.h"

static wk_status encode(wk_prediction *prediction, const wk_tokenizer *tokenizer, wk_text text,
                        const wk_encode_options *options) {
    prediction->encoding = wk_encode(tokenizer, text.text, text.length, options);
    if (!prediction->encoding) return wk_last_status();

    prediction->cut = wk_encoding_cut(prediction->encoding);
    return wk_encoding_length(prediction->encoding) ? WK_OK : wk_fail(WK_INVALID, "the text has no tokens");
}

static wk_status run(const wk_model *model, wk_predictions *predictions, bool has_types, wk_piece_receiver *receive) {
    wk_piece *pieces = wk_new((predictions->count + 1) * sizeof *pieces);
    if (!pieces) return WK_NO_MEMORY;

    wk_status status = WK_OK;
    for (size_t i = 0; i < predictions->count && status == WK_OK; i++) {
        wk_prediction *prediction = &predictions->texts[i];
        prediction->values = wk_new(predictions->value_count * sizeof *prediction->values);
        if (!prediction->values) status = WK_NO_MEMORY;
        pieces[i] = (wk_piece){prediction->encoding, prediction->values};
    }

    if (status == WK_OK) status = wk_run_pieces(model, pieces, predictions->count, has_types, receive);
    free(pieces);
    return status;
}

static void receive_scores(const wk_model *model, wk_piece piece, const float *logits) {
    const wk_scoring scoring = ((const wk_encoder *)model->network)->classifier.scoring;
    const size_t count = (size_t)model->label_count;
    const float largest = logits[wk_best_index(logits, count)];
    const double total = wk_softmax_total(logits, count, largest);

    float *scores = piece.result;
    for (size_t i = 0; i < count; i++)
        scores[i] = scoring == WK_SCORE_SOFTMAX   ? (float)(expf(logits[i] - largest) / total)
                    : scoring == WK_SCORE_SIGMOID ? 1 / (1 + expf(-logits[i]))
                                                  : logits[i];
}

wk_predictions *wk_classify(const wk_model *model, const wk_tokenizer *tokenizer, const wk_text *texts, size_t count,
                            const wk_classify_options *given) {
    wk_classify_options options;
    if (wk_read_options("wk_classify", &options, sizeof options, given) != WK_OK) return NULL;
    wk_predictions *predictions = wk_begin_predictions("wk_classify", WK_TASK_CLASSIFY, model, tokenizer, texts, count);
    if (!predictions) return NULL;

    // RoBERTa's tokenizers hand the model no types.
    const wk_encoder *network = model->network;
    const bool has_types = options.pairs && network->types > 1 && network->padding_id < 0;
    wk_encode_options encoding = {
        .size = sizeof encoding, .details = has_types, .max_length = wk_token_limit(model, tokenizer)};

    wk_status status = WK_OK;
    for (size_t i = 0; i < count && status == WK_OK; i++) {
        if (options.pairs) {
            encoding.pair = options.pairs[i].text;
            encoding.pair_length = options.pairs[i].length;
        }
        if (encode(&predictions->texts[i], tokenizer, texts[i], &encoding) != WK_OK)
            status = wk_fail_at_text(predictions, i);
    }

    predictions->value_count = (size_t)model->label_count;
    return wk_end_predictions(predictions,
                              status == WK_OK ? run(model, predictions, has_types, receive_scores) : status);
}

static void receive_embedding(const wk_model *model, wk_piece piece, const float *values) {
    memcpy(piece.result, values, (size_t)model->embedding_size * sizeof *values);
}

static utf8proc_int32_t to_lower_case(utf8proc_int32_t code, void *unused) {
    (void)unused;
    return utf8proc_tolower(code);
}

// Text that is not UTF-8 goes to the tokenizer as it is, to be refused with the right offset.
static wk_status encode_as_embedder(wk_prediction *prediction, const wk_tokenizer *tokenizer, wk_text text,
                                    const char *prompt, bool lowers_case, const wk_encode_options *options) {
    if ((!*prompt && !lowers_case) ||
        (text.length && (!text.text || wk_utf8_valid_length(text.text, text.length) < text.length)))
        return encode(prediction, tokenizer, text, options);

    const size_t start = strlen(prompt);
    char *joined = wk_new(start + text.length + 1);
    if (!joined) return WK_NO_MEMORY;
    memcpy(joined, prompt, start + 1);
    if (text.length) memcpy(joined + start, text.text, text.length);
    text = (wk_text){joined, start + text.length};

    utf8proc_uint8_t *lowered = NULL;
    const utf8proc_ssize_t length =
        lowers_case ? utf8proc_map_custom((const utf8proc_uint8_t *)joined, (utf8proc_ssize_t)text.length, &lowered, 0,
                                          to_lower_case, NULL)
                    : 0;
    const wk_status status =
        length < 0
            ? wk_fail(WK_INVALID, "cannot lower the text's case: %s", utf8proc_errmsg(length))
            : encode(prediction, tokenizer, lowered ? (wk_text){(char *)lowered, (size_t)length} : text, options);
    free(lowered);
    free(joined);
    return status;
}

wk_predictions *wk_embed(const wk_model *model, const wk_tokenizer *tokenizer, const wk_text *texts, size_t count,
                         const wk_embed_options *given) {
    wk_embed_options options;
    if (wk_read_options("wk_embed", &options, sizeof options, given) != WK_OK) return NULL;
    wk_predictions *predictions = wk_begin_predictions("wk_embed", WK_TASK_EMBED, model, tokenizer, texts, count);
    if (!predictions) return NULL;

    const wk_embedder *embedder = &((const wk_encoder *)model->network)->embedder;
    const char *prompt = options.prompt ? options.prompt : embedder->prompt ? embedder->prompt : "";
    const wk_encode_options encoding = {.size = sizeof encoding, .max_length = wk_token_limit(model, tokenizer)};

    wk_status status = WK_OK;
    if (*prompt && embedder->skips_prompt)
        status = wk_fail(WK_UNSUPPORTED, "Wick does not implement a prompt with the setting \"include_prompt\": false");
    if (wk_utf8_valid_length(prompt, strlen(prompt)) < strlen(prompt))
        status = wk_fail(WK_INVALID, "wk_embed: the prompt is not valid UTF-8");
    for (size_t i = 0; i < count && status == WK_OK; i++)
        if (encode_as_embedder(&predictions->texts[i], tokenizer, texts[i], prompt, embedder->lowers_case, &encoding) !=
            WK_OK)
            status = wk_fail_at_text(predictions, i);

    predictions->value_count = (size_t)model->embedding_size;
    return wk_end_predictions(predictions,
                              status == WK_OK ? run(model, predictions, false, receive_embedding) : status);
}
