// ARGMAX and TOPK. Floats become integer ranks, and a row is scanned a vector at a time for ranks above the worst one
// kept so far. After the first few thousand elements almost no vector has one, so the scan runs at the cache's speed.
#include "cpu/kernels/kernels.h"

enum { ARGMAX_BLOCK = 16 * LANES, ROW_CYCLES = 100, PICK_CYCLES = 200 };

// No float has this rank.
static const int32_t NO_RANK = INT32_MIN;

typedef struct row {
    wk_dtype dtype;
    const char *data;
    int64_t width;
} row;

static row row_of(const wk_view *x, int64_t index) {
    return (row){x->dtype, element_at(x, index * x->strides[0]), x->sizes[1]};
}

// Integers in the floats' order, or in its reverse. The zeros are equal, and so are all NaNs, which are largest.
INLINE ints ranks_at(row x, int64_t index, bool largest) {
    const floats values = load_until(x.dtype, x.data, index, x.width);
    const ints negative = (ints)values >> 31;
    const ints numbers = ((ints)magnitude(values) ^ negative) - negative;
    const ints ranks = (ints)choose(is_nan(values), (floats)((ints){0} + INT32_MAX), (floats)numbers);
    return (ints)first_lanes((floats)(largest ? ranks : -ranks), x.width - index, wk_float_from_bits(NO_RANK));
}

typedef struct pick {
    int32_t rank;
    int64_t index;
} pick;

static bool is_worse(pick a, pick b) {
    return a.rank < b.rank || (a.rank == b.rank && a.index > b.index);
}

// The heap has its worst pick at the root.
static void replace_worst(pick *heap, int64_t count, pick entering) {
    int64_t hole = 0;
    for (int64_t child = 1; child < count; child = 2 * hole + 1) {
        if (child + 1 < count) child += is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entering)) break;

        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = entering;
}

static void keep_best(pick *heap, int64_t k, row x, bool largest) {
    for (int64_t i = 0; i < k; i++) heap[i] = (pick){NO_RANK, 0};

    for (int64_t i = 0; i < x.width; i += LANES) {
        const ints ranks = ranks_at(x, i, largest);
        if (!any(ranks > heap[0].rank)) continue;

        for (int lane = 0; lane < LANES; lane++)
            if (ranks[lane] > heap[0].rank) replace_worst(heap, k, (pick){ranks[lane], i + lane});
    }
}

static bool topk_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const int64_t k = call->outputs[0]->sizes[1];
    const int64_t bytes = float_bytes(call->inputs[0]->dtype);

    pick *heap = wk_scratch(WK_SCRATCH_TASK, (size_t)k * sizeof *heap);
    if (!heap) return false;

    for (int64_t i = begin; i < end; i++) {
        const row x = row_of(call->inputs[0], i);
        keep_best(heap, k, x, call->attributes.index.largest);

        char *values = element_at(call->outputs[0], i * k);
        int64_t *indices = (int64_t *)element_at(call->outputs[1], i * k);
        for (int64_t place = k - 1; place >= 0; place--) {
            indices[place] = heap[0].index;
            memcpy(values + place * bytes, x.data + heap[0].index * bytes, (size_t)bytes);
            replace_worst(heap, place, heap[place]);
        }
    }
    return true;
}

wk_status ISA(topk)(const wk_call *call) {
    const wk_view *x = call->inputs[0];
    return wk_parallel(topk_task, call, x->sizes[0], x->sizes[1] / 4 + PICK_CYCLES * call->outputs[0]->sizes[1]);
}
