// COUNT_MASK, NONZERO and MASKED_SELECT. An item is one block of the mask.
#include "cpu/kernels/runs.h"

enum { MASK, ENDS, X };

static int64_t block_length(const wk_call *call, int64_t block) {
    return least(WK_MASK_BLOCK, call->inputs[MASK]->sizes[0] - block * WK_MASK_BLOCK);
}

static bool count_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    for (int64_t block = begin; block < end; block++) {
        const char *mask = element_at(call->inputs[MASK], block * WK_MASK_BLOCK);
        const int64_t length = block_length(call, block);
        uint16_t count = 0;
        for (int64_t i = 0; i < length; i++) count += mask[i] != 0;
        *(int64_t *)element_at(call->outputs[0], block) = count;
    }
    return true;
}

wk_status ISA(count_mask)(const wk_call *call) {
    return wk_parallel(count_task, call, call->outputs[0]->sizes[0], WK_MASK_BLOCK / LANES);
}

// Lists the places of a block's marks, without a branch on any one mark.
static int64_t list_marks(const char *mask, int64_t length, uint16_t *marks) {
    int64_t count = 0;
    for (int64_t first = 0; first < length; first += VECTOR_BYTES) {
        const int64_t end = least(first + VECTOR_BYTES, length);
        if (end - first == VECTOR_BYTES && !any((ints)load(mask + first) != 0)) continue;

        for (int64_t i = first; i < end; i++) {
            marks[count] = (uint16_t)i;
            count += mask[i] != 0;
        }
    }
    return count;
}

// Writes the marked elements of `bytes` each or, for 0, their coordinates.
INLINE void keep_marked(int bytes, const wk_walk *walk, const char *x, int64_t first, const uint16_t *marks,
                        int64_t count, char *out) {
    const int last = walk->rank - 1;
    const int64_t step = walk->strides[0][last];
    cursor at = cursor_at(walk, 1, first);

    for (int64_t i = 0, start = 0; i < count;) {
        const int64_t end = start + left_in_run(walk, &at);
        for (; i < count && marks[i] < end; i++) {
            if (bytes) {
                memcpy(out + i * bytes, x + (at.offsets[0] + (marks[i] - start) * step) * bytes, (size_t)bytes);
                continue;
            }
            int64_t *coordinates = (int64_t *)out + i * walk->rank;
            for (int axis = 0; axis < last; axis++) coordinates[axis] = at.indices[axis];
            coordinates[last] = at.indices[last] + marks[i] - start;
        }
        advance(walk, 1, &at, end - start);
        start = end;
    }
}

static bool compact_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *x = call->inputs[X];
    const int64_t *ends = (const int64_t *)element_at(call->inputs[ENDS], 0);
    const bool locates = call->op == WK_OP_NONZERO;

    wk_walk walk = {.rank = x->rank};
    memcpy(walk.sizes, x->sizes, sizeof walk.sizes);
    if (!locates) walk = wk_coalesce(&x, 1);

    uint16_t marks[WK_MASK_BLOCK];
    for (int64_t block = begin; block < end; block++) {
        const int64_t first = block * WK_MASK_BLOCK;
        const int64_t start = block > 0 ? ends[block - 1] : 0;
        const int64_t found = list_marks(element_at(call->inputs[MASK], first), block_length(call, block), marks);
        const int64_t count = least(found, ends[block] - start); // less only if another thread is writing the mask

        const char *data = element_at(x, 0);
        char *out = element_at(call->outputs[0], locates ? start * x->rank : start);
        switch (locates ? 0 : element_bytes(x->dtype)) {
        case 0:
            keep_marked(0, &walk, data, first, marks, count, out);
            break;
        case 1:
            keep_marked(1, &walk, data, first, marks, count, out);
            break;
        case 2:
            keep_marked(2, &walk, data, first, marks, count, out);
            break;
        case 4:
            keep_marked(4, &walk, data, first, marks, count, out);
            break;
        default:
            keep_marked(8, &walk, data, first, marks, count, out);
        }
    }
    return true;
}

wk_status ISA(compact)(const wk_call *call) {
    return wk_parallel(compact_task, call, call->inputs[ENDS]->sizes[0], (int64_t)2 * WK_MASK_BLOCK);
}
