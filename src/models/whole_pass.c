// The differentiable pass over whole sequences, and its loss.
#include <inttypes.h>
#include <string.h>

#include <wick/finetune.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "models/architecture.h"

enum {
    VECTOR_BYTES = 16,  // a GPU's matrix products are several times slower on rows that are not a multiple of this
    PADDED_LOGITS = 64, // so such logits are padded to a multiple of this
};

static wk_status check_tokens(const char *function, const char *what, const wk_model *model, wk_tensor *tokens) {
    if (!tokens) return wk_fail(WK_INVALID, "%s: the %s are NULL", function, what);
    if (wk_check(tokens) != WK_OK) return wk_last_status();

    const wk_dtype dtype = wk_dtype_of(tokens);
    if (dtype != WK_I64 && dtype != WK_I32)
        return wk_fail(WK_INVALID, "%s: the %s must be i64 or i32, not %s", function, what, wk_dtype_name(dtype));
    if (wk_rank(tokens) != 2 || wk_numel(tokens) == 0)
        return wk_fail(WK_INVALID, "%s: the %s must be [batch, length], and not empty", function, what);
    if (wk_device_of(tokens) != model->device)
        return wk_fail(WK_INVALID, "%s: the %s are on %s, and the model is on %s", function, what,
                       wk_device_name(wk_device_of(tokens)), wk_device_name(model->device));
    if (wk_size(tokens, 1) > model->context)
        return wk_fail(WK_INVALID, "%s: %" PRId64 " tokens would pass the model's context of %" PRId64, function,
                       wk_size(tokens, 1), model->context);
    return WK_OK;
}

static wk_status check_call(const char *function, const wk_model *model, wk_tensor *ids, wk_model_pass_options *options,
                            const wk_model_pass_options *given) {
    if (wk_read_options(function, options, sizeof *options, given) != WK_OK) return wk_last_status();
    if (model && wk_require_task(model, WK_TASK_GENERATE, function) != WK_OK) return WK_INVALID;
    if (model) return check_tokens(function, "ids", model, ids);

    wk_fail_null(function, "model");
    return WK_INVALID;
}

static wk_tensor *forward(const wk_model *model, wk_tensor *ids, bool recomputes, int64_t padded_logits) {
    const int64_t length = wk_size(ids, 1);
    const wk_pass pass = {.ids = wk_cast(ids, WK_I64),
                          .positions = wk_unsqueeze(wk_arange(model->device, WK_I64, 0, (double)length, 1), 0),
                          .outputs = length,
                          .recomputes = recomputes,
                          .padded_logits = padded_logits};
    return model->architecture->forward(model, &pass);
}

wk_tensor *wk_model_logits(const wk_model *model, wk_tensor *ids, const wk_model_pass_options *given) {
    wk_model_pass_options options;
    if (check_call("wk_model_logits", model, ids, &options, given) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, forward(model, ids, options.recompute, 0));
}

static int64_t logits_to_pad(const wk_model *model) {
    const bool aligned = wk_dtype_bytes(model->dtype, model->vocabulary) % VECTOR_BYTES == 0;
    if (aligned || strcmp(wk_device_name(model->device), "cpu") == 0) return 0;

    // Only a dense output layer can be given rows of zeros.
    for (size_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].quantized) return 0;
    return PADDED_LOGITS - model->vocabulary % PADDED_LOGITS;
}

// A target among the padded logits would give an infinite loss. Looking it up makes it the error that it is elsewhere.
static wk_status check_in_vocabulary(const wk_model *model, wk_tensor *targets) {
    wk_tensor *table = wk_zeros(model->device, model->dtype, WK_SHAPE(model->vocabulary, 1));
    return wk_check(wk_embedding(wk_maximum(targets, wk_integer(0)), table));
}

static wk_tensor *loss(const wk_model *model, wk_tensor *ids, wk_tensor *targets,
                       const wk_model_pass_options *options) {
    const int64_t padded = logits_to_pad(model);
    if (padded && check_in_vocabulary(model, targets) != WK_OK) return wk_error_tensor();

    wk_tensor *logits = forward(model, ids, options->recompute, padded);
    wk_tensor *losses =
        wk_cross_entropy(wk_flatten(logits, 0, 1), wk_flatten(targets, 0, 1),
                         WK_OPTIONS(wk_class_loss_options, .f32_result = true, .reduction = options->reduction));
    return options->reduction == WK_REDUCE_NONE ? wk_reshape(losses, wk_shape_of(ids)) : losses;
}

wk_tensor *wk_model_loss(const wk_model *model, wk_tensor *ids, wk_tensor *targets,
                         const wk_model_pass_options *given) {
    wk_model_pass_options options;
    if (check_call("wk_model_loss", model, ids, &options, given) != WK_OK ||
        check_tokens("wk_model_loss", "targets", model, targets) != WK_OK)
        return wk_error_tensor();

    if (wk_size(targets, 0) != wk_size(ids, 0) || wk_size(targets, 1) != wk_size(ids, 1)) {
        wk_fail(WK_INVALID,
                "wk_model_loss: the targets are [%" PRId64 ", %" PRId64 "], and the ids [%" PRId64 ", %" PRId64 "]",
                wk_size(targets, 0), wk_size(targets, 1), wk_size(ids, 0), wk_size(ids, 1));
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, loss(model, ids, targets, &options));
}
