// The gradient of an embedding's table.
#include "autograd/rules.h"

enum { TABLE, IDS };

static void embedding(const wk_step *step) {
    const int64_t padding_row = *(const int64_t *)step->settings;
    wk_tensor *ids = wk_flatten(step->inputs[IDS], 0, -1);
    wk_tensor *rows = wk_reshape(step->grad, WK_SHAPE(wk_numel(ids), wk_size(step->grad, -1)));

    wk_tensor *table = wk_index_add_(wk_zeros_for(step, TABLE), 0, ids, rows);
    if (padding_row >= 0 && wk_check(wk_copy_(wk_select(table, 0, padding_row), wk_integer(0))) != WK_OK)
        table = wk_error_tensor();
    step->grads[TABLE] = table;
}

const wk_rule wk_embedding_rule = {embedding, .reads = {WK_INPUT(IDS)}};
