// FLIP, ROLL, PAD, TRIL and TRIU. A row of the output is at most three stretches, each an evenly spaced part of a row
// of the input or else the fill.
#include "cpu/kernels/kernels.h"
#include "gpu/kernels/shape_parameters.h"

enum { ITEM = 1024, ITEM_CYCLES = 256, WORTH_A_CALL = 64 };

// The entry of the input's axis that entry `position` of the output's comes from. It is outside the input only where
// the rule is to fill.
INLINE int64_t source_entry(const wk_remap_attributes *how, const wk_view *x, int axis, int64_t position) {
    const int64_t entry = position - how->before[axis];
    const int64_t last = x->sizes[axis] - 1;
    const int rule = how->rules[axis];
    if (rule == WK_RULE_REVERSE) return last - entry;
    if (rule == WK_RULE_FILL || (entry >= 0 && entry <= last)) return entry;
    if (rule == WK_RULE_REFLECT) return entry < 0 ? -entry : 2 * last - entry;
    if (rule == WK_RULE_REPLICATE) return entry < 0 ? 0 : last;
    return entry < 0 ? entry + last + 1 : entry - last - 1;
}

INLINE void move_evenly(char *restrict to, const char *restrict from, int64_t stride, int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * bytes, from + i * stride * bytes, (size_t)bytes);
}

// The constant strides let the compiler use vectors.
INLINE void move(char *to, const void *from, int64_t stride, int64_t count, int64_t bytes) {
    if (stride == 1 && count * bytes >= WORTH_A_CALL)
        memcpy(to, from, (size_t)(count * bytes));
    else if (stride == 0)
        move_evenly(to, from, 0, count, bytes);
    else if (stride == -1)
        move_evenly(to, from, -1, count, bytes);
    else
        move_evenly(to, from, stride, count, bytes);
}

// Writes the columns from `column` up to `end` of the row at `position`.
INLINE void write_row(const wk_call *call, char *to, const int64_t *position, int64_t column, int64_t end,
                      int64_t bytes) {
    const wk_remap_attributes *how = &call->attributes.shape.remap;
    const wk_view *x = call->inputs[0];
    const int last = x->rank - 1;

    int64_t offset = x->offset;
    for (int axis = 0; axis < last; axis++) {
        const int64_t entry = source_entry(how, x, axis, position[axis]);
        if (entry < 0 || entry >= x->sizes[axis]) {
            move(to, &how->fill, 0, end - column, bytes);
            return;
        }
        offset += entry * x->strides[axis];
    }

    const int64_t inside = how->banded ? position[last - 1] + how->lowest : how->before[last];
    const int64_t past = how->banded ? position[last - 1] + how->highest + 1 : inside + x->sizes[last];
    const int64_t stops[] = {inside, past, end};
    for (int part = 0; part < 3; part++) {
        const int64_t count = least(stops[part], end) - column;
        if (count <= 0) continue;

        if (part != 1 && how->rules[last] == WK_RULE_FILL) {
            move(to, &how->fill, 0, count, bytes);
        } else {
            const int64_t entry = source_entry(how, x, last, column);
            const int64_t step = count > 1 ? source_entry(how, x, last, column + 1) - entry : 0;
            const char *from = (const char *)x->storage->buffer.handle + (offset + entry * x->strides[last]) * bytes;
            move(to, from, step * x->strides[last], count, bytes);
        }
        to += count * bytes;
        column += count;
    }
}

INLINE void write_elements(const wk_call *call, int64_t begin, int64_t end, int64_t bytes) {
    const wk_view *out = call->outputs[0];
    const int last = out->rank - 1;
    char *to = element_at(out, 0);

    int64_t position[WK_MAX_RANK] = {0};
    int64_t above = begin;
    for (int axis = last; axis >= 0; axis--) {
        position[axis] = above % out->sizes[axis];
        above /= out->sizes[axis];
    }

    for (int64_t column = position[last]; begin < end; column = 0) {
        const int64_t count = least(out->sizes[last] - column, end - begin);
        write_row(call, to + begin * bytes, position, column, column + count, bytes);
        begin += count;
        for (int axis = last - 1; axis >= 0 && ++position[axis] == out->sizes[axis]; axis--) position[axis] = 0;
    }
}

static bool remap_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const int64_t bytes = element_bytes(call->outputs[0]->dtype);
    begin *= ITEM;
    end = least(end * ITEM, wk_view_numel(call->outputs[0]));

    if (bytes == 1) write_elements(call, begin, end, 1);
    if (bytes == 2) write_elements(call, begin, end, 2);
    if (bytes == 4) write_elements(call, begin, end, 4);
    if (bytes == 8) write_elements(call, begin, end, 8);
    return true;
}

wk_status ISA(remap)(const wk_call *call) {
    return wk_parallel(remap_task, call, divide_up(wk_view_numel(call->outputs[0]), ITEM), ITEM_CYCLES);
}
