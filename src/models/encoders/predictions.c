// The results of a call on texts.
#include "models/encoders/predictions.h"

#include <math.h>
#include <stdlib.h>

#include "core/last_error.h"
#include "hub/paths.h"
#include "models/encoders/network.h"

wk_predictions *wk_begin_predictions(const char *function, wk_task task, const wk_model *model,
                                     const wk_tokenizer *tokenizer, const wk_text *texts, size_t count) {
    if (wk_require_task(model, task, function) != WK_OK) return NULL;
    if (!tokenizer) {
        wk_fail_null(function, "tokenizer");
        return NULL;
    }
    if (count && !texts) {
        wk_fail(WK_INVALID, "%s: the texts are NULL", function);
        return NULL;
    }
    if (count > INT32_MAX) {
        wk_fail(WK_INVALID, "%s: a call takes up to %d texts, not %zu", function, INT32_MAX, count);
        return NULL;
    }

    wk_predictions *predictions = wk_new(sizeof *predictions + count * sizeof *predictions->texts);
    if (!predictions) return NULL;

    predictions->task = task;
    predictions->count = count;
    return predictions;
}

// As in sentence-transformers, max_seq_length takes the place of the tokenizer's limit.
size_t wk_token_limit(const wk_model *model, const wk_tokenizer *tokenizer) {
    const size_t own = (size_t)((const wk_encoder *)model->network)->embedder.max_length;
    const size_t limit = own ? own : wk_tokenizer_max_length(tokenizer);
    return limit && limit < (size_t)model->context ? limit : (size_t)model->context;
}

wk_status wk_fail_at_text(const wk_predictions *predictions, size_t index) {
    if (predictions->count == 1) return wk_last_status();
    return wk_fail(wk_last_status(), "texts[%zu]: %s", index, wk_last_error());
}

wk_predictions *wk_end_predictions(wk_predictions *predictions, wk_status status) {
    for (size_t i = 0; i < predictions->count; i++) {
        wk_encoding_free(predictions->texts[i].encoding);
        predictions->texts[i].encoding = NULL;
    }
    if (status == WK_OK) return predictions;

    wk_predictions_free(predictions);
    return NULL;
}

size_t wk_best_index(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best]) best = i;
    return best;
}

double wk_softmax_total(const float *logits, size_t count, float largest) {
    double total = 0;
    for (size_t i = 0; i < count; i++) total += expf(logits[i] - largest);
    return total;
}

static const wk_prediction *prediction_of(const wk_predictions *predictions, size_t text) {
    static const wk_prediction nothing;
    return predictions && text < predictions->count ? &predictions->texts[text] : &nothing;
}

const wk_entity *wk_predictions_entity(const wk_predictions *predictions, size_t text, size_t index) {
    const wk_prediction *prediction = prediction_of(predictions, text);
    return index < prediction->entity_count ? &prediction->entities[index] : NULL;
}

const float *wk_predictions_values(const wk_predictions *predictions, size_t text, size_t *count) {
    const float *values = prediction_of(predictions, text)->values;
    if (count) *count = values ? predictions->value_count : 0;
    return values;
}

int64_t wk_predictions_label(const wk_predictions *predictions, size_t text) {
    const float *values = prediction_of(predictions, text)->values;
    return values && predictions->task == WK_TASK_CLASSIFY ? (int64_t)wk_best_index(values, predictions->value_count)
                                                           : -1;
}

size_t wk_predictions_cut(const wk_predictions *predictions, size_t text) {
    return prediction_of(predictions, text)->cut;
}

void wk_predictions_free(wk_predictions *predictions) {
    for (size_t i = 0; predictions && i < predictions->count; i++) {
        const wk_prediction *prediction = &predictions->texts[i];
        for (size_t j = 0; j < prediction->entity_count; j++) free((char *)prediction->entities[j].word);
        free(prediction->entities);
        free(prediction->values);
    }
    free(predictions);
}
