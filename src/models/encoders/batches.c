// Sorts encodings by length, cuts them into padded batches, and runs those.
#include "models/encoders/batches.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "hub/paths.h"
#include "models/architecture.h"

typedef struct batch_rule {
    size_t most_tokens;
    size_t free_padding; // tokens that cost less than another pass would
    size_t multiple;     // of a batch's length, so that shapes come again and are replayed
} batch_rule;

static const batch_rule on_host = {1024, 16, 1};
static const batch_rule on_gpu = {16384, 512, 8};

// Past what is free, at most one token in this many is padding.
enum { PADDING_SHARE = 16 };

static size_t length_of(wk_piece piece) {
    return wk_encoding_length(piece.encoding);
}

// Equal lengths go by their tokens, so that the batches do not depend on how qsort treats ties.
static int longest_first(const void *left, const void *right) {
    const wk_piece *a = left;
    const wk_piece *b = right;
    if (length_of(*a) != length_of(*b)) return length_of(*a) > length_of(*b) ? -1 : 1;
    return memcmp(wk_encoding_ids(a->encoding), wk_encoding_ids(b->encoding), length_of(*a) * sizeof(int32_t));
}

// How many of the first pieces make a batch of rows `length` long.
static size_t batch_size(batch_rule rule, const wk_piece *pieces, size_t count, size_t length) {
    size_t size = 1;
    for (size_t padding = 0; size < count && (size + 1) * length <= rule.most_tokens; size++) {
        padding += length_of(pieces[0]) - length_of(pieces[size]);
        if (padding > rule.free_padding + size * length / PADDING_SHARE) break;
    }
    return size;
}

static wk_tensor *run(const wk_model *model, const wk_piece *pieces, size_t size, size_t length, bool has_types) {
    int32_t *ids = wk_new((2 * length + 1) * size * sizeof *ids);
    if (!ids) return wk_error_tensor();

    int32_t *types = ids + size * length;
    int32_t *lengths = types + size * length;
    for (size_t row = 0; row < size; row++) {
        const size_t bytes = length_of(pieces[row]) * sizeof *ids;
        lengths[row] = (int32_t)length_of(pieces[row]);
        memcpy(ids + row * length, wk_encoding_ids(pieces[row].encoding), bytes);
        if (has_types) memcpy(types + row * length, wk_encoding_detail(pieces[row].encoding, WK_DETAIL_TYPE), bytes);
    }

    wk_tensor *output =
        wk_run_encoder(model, ids, size, length, WK_OPTIONS(wk_encoder_options, .lengths = lengths, .types = types));
    free(ids);
    return output;
}

static wk_status check_finite(const wk_model *model, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return wk_fail(WK_INVALID, "the model's output is not finite; its weights are damaged, or too large for %s",
                           wk_dtype_name(model->dtype));
    return WK_OK;
}

static wk_status hand_out(const wk_model *model, wk_tensor *output, const wk_piece *pieces,
                          wk_piece_receiver *receive) {
    if (wk_check(output) != WK_OK) return wk_last_status();

    const size_t size = (size_t)wk_size(output, 0);
    const size_t stride = (size_t)wk_numel(output) / size;
    float *values = wk_new(size * stride * sizeof *values);
    if (!values) return WK_NO_MEMORY;

    wk_status status = wk_read(output, values, size * stride * sizeof *values);
    for (size_t row = 0; row < size && status == WK_OK; row++) {
        const size_t used = model->task == WK_TASK_NER ? length_of(pieces[row]) * (size_t)model->label_count : stride;
        status = check_finite(model, values + row * stride, used);
        if (status == WK_OK) receive(model, pieces[row], values + row * stride);
    }
    free(values);
    return status;
}

wk_status wk_run_pieces(const wk_model *model, wk_piece *pieces, size_t count, bool has_types,
                        wk_piece_receiver *receive) {
    const batch_rule rule = wk_is_on_host(model) ? on_host : on_gpu;
    if (count) qsort(pieces, count, sizeof *pieces, longest_first);

    wk_status status = WK_OK;
    for (size_t done = 0; done < count && status == WK_OK;) {
        size_t length = (length_of(pieces[done]) + rule.multiple - 1) / rule.multiple * rule.multiple;
        if (length > (size_t)model->context) length = length_of(pieces[done]);
        const size_t size = batch_size(rule, pieces + done, count - done, length);

        const wk_scope scope = wk_scope_begin();
        status = hand_out(model, run(model, pieces + done, size, length, has_types), pieces + done, receive);
        wk_scope_end(scope);
        done += size;
    }
    return status;
}
