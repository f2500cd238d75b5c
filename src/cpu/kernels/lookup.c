// EMBEDDING and CACHE_WRITE: moving whole rows to or from places that indices name. Every index is checked before
// anything is written.
#include "cpu/kernels/kernels.h"

enum { ROW_CYCLES = 20, BYTES_PER_CYCLE = 16 };

wk_status ISA(check_indices)(wk_op op, const wk_view *indices, int64_t limit) {
    const int64_t *values = (const int64_t *)element_at(indices, 0);
    for (int64_t i = 0; i < indices->sizes[0]; i++)
        if (values[i] < 0 || values[i] > limit) return wk_fail_index(op, values[i], limit);
    return WK_OK;
}

static int64_t row_bytes(const wk_view *view) {
    return view->sizes[view->rank - 1] * element_bytes(view->dtype);
}

static bool embedding_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const int64_t *ids = (const int64_t *)element_at(call->inputs[0], 0);
    const wk_view *table = call->inputs[1];
    char *out = element_at(call->outputs[0], 0);
    const int64_t bytes = row_bytes(table);

    for (int64_t i = begin; i < end; i++)
        memcpy(out + i * bytes, element_at(table, ids[i] * table->strides[0]), (size_t)bytes);
    return true;
}

wk_status ISA(embedding)(const wk_call *call) {
    const wk_view *ids = call->inputs[0];
    const wk_view *table = call->inputs[1];
    const wk_status status = ISA(check_indices)(call->op, ids, table->sizes[0] - 1);
    if (status != WK_OK) return status;

    return wk_parallel(embedding_task, call, ids->sizes[0], ROW_CYCLES + row_bytes(table) / BYTES_PER_CYCLE);
}

// An item is one position of one head of one sequence.
static bool cache_write_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *values = call->inputs[0];
    const int64_t *starts = (const int64_t *)element_at(call->inputs[1], 0);
    const int64_t length = values->sizes[2];

    while (begin < end) {
        const int64_t sequence = begin / length / values->sizes[1];
        const int64_t head = begin / length % values->sizes[1];
        for (int64_t position = begin % length; position < length && begin < end; position++, begin++)
            memcpy(row_at(call->outputs[0], sequence, head, starts[sequence] + position),
                   row_at(values, sequence, head, position), (size_t)row_bytes(values));
    }
    return true;
}

wk_status ISA(cache_write)(const wk_call *call) {
    const wk_view *values = call->inputs[0];
    const int64_t length = values->sizes[2];
    const wk_status status = ISA(check_indices)(call->op, call->inputs[1], call->outputs[0]->sizes[2] - length);
    if (status != WK_OK) return status;

    const int64_t cycles = ROW_CYCLES + row_bytes(values) / BYTES_PER_CYCLE;
    return wk_parallel(cache_write_task, call, values->sizes[0] * values->sizes[1] * length, cycles);
}
