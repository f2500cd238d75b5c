// Token ids in, hidden states or a head's output out.
#include <inttypes.h>
#include <stdlib.h>

#include <wick/encoder.h>

#include "core/last_error.h"
#include "core/options.h"
#include "hub/paths.h"
#include "models/encoders/network.h"
#include "models/replay.h"

#define FUNCTION "wk_run_encoder"

enum { MOST_TOKENS = 1 << 24 };

static wk_status check_call(const wk_model *model, const int32_t *ids, size_t batch, size_t length) {
    if (!model) return wk_fail_null(FUNCTION, "model");
    if (model->task != WK_TASK_NER && model->task != WK_TASK_CLASSIFY &&
        wk_require_task(model, WK_TASK_EMBED, FUNCTION) != WK_OK)
        return WK_INVALID;

    if (!ids || !batch || !length) return wk_fail(WK_INVALID, FUNCTION ": there are no tokens");
    if (length > (size_t)model->context)
        return wk_fail(WK_INVALID, FUNCTION ": %zu tokens would pass the model's context of %" PRId64, length,
                       model->context);
    if (batch > MOST_TOKENS / length)
        return wk_fail(WK_INVALID, FUNCTION ": a pass takes up to %d tokens, not %zu x %zu", MOST_TOKENS, batch,
                       length);
    return WK_OK;
}

// Fills one row of each plane of the input, where `row` is in the first and the planes are `plane` apart.
static wk_status fill_row(const wk_model *model, const int32_t *ids, const int32_t *types, size_t count, int32_t *row,
                          size_t plane) {
    const wk_encoder *network = model->network;
    const int32_t padding = (int32_t)network->padding_id;
    int32_t position = padding;

    for (size_t i = 0; i < count; i++) {
        const int32_t type = types && network->types ? types[i] : 0;
        if (ids[i] < 0 || ids[i] >= model->vocabulary)
            return wk_fail(WK_INVALID, "the token id %" PRId32 " is outside the model's vocabulary of %" PRId64, ids[i],
                           model->vocabulary);
        if (type < 0 || (type && type >= network->types))
            return wk_fail(WK_INVALID, "the token type %" PRId32 " is outside the model's %" PRId64, type,
                           network->types);

        row[WK_PLANE_IDS * plane + i] = ids[i];
        row[WK_PLANE_TYPES * plane + i] = type;
        row[WK_PLANE_POSITIONS * plane + i] = ids[i] == padding ? padding : ++position;
    }
    return WK_OK;
}

wk_tensor *wk_run_encoder(const wk_model *model, const int32_t *ids, size_t batch, size_t length,
                          const wk_encoder_options *given) {
    wk_encoder_options options;
    if (wk_read_options(FUNCTION, &options, sizeof options, given) != WK_OK ||
        check_call(model, ids, batch, length) != WK_OK)
        return wk_error_tensor();

    const size_t plane = batch * length;
    int32_t *input = wk_new(WK_ENCODER_PLANES * plane * sizeof *input);
    if (!input) return wk_error_tensor();

    wk_status status = WK_OK;
    int variant = options.hidden_states ? WK_PASS_HIDDEN_STATES : 0;
    for (size_t row = 0; row < batch && status == WK_OK; row++) {
        const int32_t count = options.lengths ? options.lengths[row] : (int32_t)length;
        const size_t start = row * length;
        input[WK_PLANE_LENGTHS * plane + row] = count;
        if (count < (int32_t)length) variant |= WK_PASS_PADDED;

        status = count < 1 || count > (int32_t)length
                     ? wk_fail(WK_INVALID, FUNCTION ": a row's length is from 1 to %zu, not %" PRId32, length, count)
                     : fill_row(model, ids + start, options.types ? options.types + start : NULL, (size_t)count,
                                input + start, plane);
    }

    const wk_shape shape = WK_SHAPE(WK_ENCODER_PLANES, (int64_t)batch, (int64_t)length);
    wk_tensor *result =
        status == WK_OK ? wk_replay(model, wk_encoder_pass, variant, WK_I32, shape, input) : wk_error_tensor();
    free(input);
    return result;
}
