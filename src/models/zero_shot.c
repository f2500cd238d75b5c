// Zero-shot classification: embeds labels, and scores images against them.
#include <wick/vision.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "hub/paths.h"
#include "models/replay.h"
#include "models/siglip.h"
#include "models/tower.h"

// Fills `ids` with the model's context of tokens.
static wk_status encode_label(const wk_model *model, const wk_tokenizer *tokenizer, const char *label, int32_t *ids,
                              size_t *cut) {
    if (!label) return wk_fail(WK_INVALID, "it is NULL");

    const size_t context = (size_t)model->context;
    wk_encoding *encoding = wk_encode(tokenizer, label, strlen(label),
                                      WK_OPTIONS(wk_encode_options, .max_length = context, .pad_to = context));
    if (!encoding) return wk_last_status();

    memcpy(ids, wk_encoding_ids(encoding), context * sizeof *ids);
    if (cut) *cut = wk_encoding_cut(encoding);
    wk_encoding_free(encoding);

    for (size_t i = 0; i < context; i++)
        if (ids[i] >= model->vocabulary)
            return wk_fail(WK_INVALID, "the token id %" PRId32 " is outside the model's vocabulary of %" PRId64, ids[i],
                           model->vocabulary);
    return WK_OK;
}

static wk_tensor *embed_ids(const wk_model *model, const int32_t *ids, int64_t count) {
    const wk_scope scope = wk_scope_begin();
    const int64_t step = wk_tower_batch(model, count, model->context);

    wk_tensor *all = NULL;
    for (int64_t first = 0; first < count; first += step) {
        const wk_shape shape = WK_SHAPE(count - first < step ? count - first : step, model->context);
        wk_tensor *part = wk_replay(model, wk_siglip_text_pass, 0, WK_I32, shape, ids + first * model->context);
        all = wk_place_rows(all, count, first, part);
        if (wk_check(all) != WK_OK) break;
    }
    return wk_scope_keep(scope, all);
}

wk_tensor *wk_embed_labels(const wk_model *model, const wk_tokenizer *tokenizer, const char *const *labels,
                           size_t count, const wk_label_options *given) {
    wk_label_options options;
    if (wk_read_options("wk_embed_labels", &options, sizeof options, given) != WK_OK ||
        wk_require_task(model, WK_TASK_ZERO_SHOT, "wk_embed_labels") != WK_OK)
        return wk_error_tensor();
    if (!tokenizer) {
        wk_fail_null("wk_embed_labels", "tokenizer");
        return wk_error_tensor();
    }
    if (!labels || !count) {
        wk_fail(WK_INVALID, "wk_embed_labels: there are no labels");
        return wk_error_tensor();
    }

    int32_t *ids = calloc(count, (size_t)model->context * sizeof *ids);
    wk_status status = ids ? WK_OK : wk_out_of_memory();
    for (size_t i = 0; ids && i < count && status == WK_OK; i++) {
        status = encode_label(model, tokenizer, labels[i], ids + i * (size_t)model->context,
                              options.cut ? &options.cut[i] : NULL);
        if (status != WK_OK) wk_fail(status, "label %zu of %zu: %s", i + 1, count, wk_last_error());
    }

    wk_tensor *embeddings = status == WK_OK ? embed_ids(model, ids, (int64_t)count) : wk_error_tensor();
    free(ids);
    return embeddings;
}

// As f32 on the model's device.
static wk_tensor *as_operand(const wk_model *model, wk_tensor *embeddings, const char *whose) {
    if (embeddings && wk_check(embeddings) != WK_OK) return embeddings;
    if (embeddings && wk_rank(embeddings) == 2 && wk_size(embeddings, 1) == model->width)
        return wk_to(wk_cast(embeddings, WK_F32), model->device);

    wk_fail(WK_INVALID, "wk_match_logits: the %s' embeddings must be [count, %" PRId64 "]", whose, model->width);
    return wk_error_tensor();
}

wk_tensor *wk_match_logits(const wk_model *model, wk_tensor *images, wk_tensor *labels) {
    if (wk_require_task(model, WK_TASK_ZERO_SHOT, "wk_match_logits") != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    images = as_operand(model, images, "images");
    labels = as_operand(model, labels, "labels");
    return wk_scope_keep(scope, wk_siglip_logits(model, images, labels));
}

wk_tensor *wk_zero_shot(const wk_model *model, const wk_tokenizer *tokenizer, wk_tensor *const *images,
                        size_t image_count, const char *const *labels, size_t label_count,
                        const wk_vision_options *options) {
    if (wk_require_task(model, WK_TASK_ZERO_SHOT, "wk_zero_shot") != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *texts = wk_embed_labels(model, tokenizer, labels, label_count, NULL);
    if (wk_check(texts) != WK_OK) return wk_scope_keep(scope, texts);

    wk_tensor *seen = wk_embed_images(model, images, image_count, options);
    return wk_scope_keep(scope, wk_sigmoid(wk_match_logits(model, seen, texts)));
}
