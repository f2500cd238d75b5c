// SORT, ARGSORT and TOPK, on the keys of wk_key_format. 64-bit keys are sorted by their high half, and each run of ties
// then by the low one. For a few of many, the row is instead scanned a vector at a time for keys below the worst one
// kept so far; after the first few thousand elements almost no vector has one, so the scan runs at the cache's speed.
#include "cpu/kernels/sort.h"

enum { HEAP_SHARE = 32, SMALL_HEAP = 8, SMALL_HEAP_SHARE = 12 };
enum { ROW_CYCLES = 100, PICK_CYCLES = 200, SORT_CYCLES = 20 };

typedef struct row {
    const char *data;
    int64_t width;
    wk_key_format format;
} row;

INLINE uint64_t key_at(int bytes, row x, int64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, x.data + index * bytes, (size_t)bytes);
    if (!x.format.infinity) return bits ^ x.format.sign ^ x.format.flip;

    const uint64_t size = bits & ~x.format.sign;
    const uint64_t negative = -(uint64_t)(bits != size);
    const uint64_t distance = size > x.format.infinity ? x.format.infinity + 1 : (size ^ negative) - negative;
    return (x.format.sign + distance) ^ x.format.flip;
}

// key_at for a vector's worth of elements of 2 or 4 bytes.
INLINE words keys_at(int bytes, row x, int64_t index) {
    const words bits = bytes == 2 ? load_u16((const uint16_t *)x.data + index) : (words)load(x.data + index * 4);
    const uint32_t sign = (uint32_t)x.format.sign;
    const uint32_t infinity = (uint32_t)x.format.infinity;
    if (!infinity) return bits ^ (sign ^ (uint32_t)x.format.flip);

    const words size = bits & ~sign;
    const words negative = (words)((ints)(bits << (32 - 8 * bytes)) >> 31);
    const floats distance = choose((ints)size > (int32_t)infinity, (floats)((words){0} + (infinity + 1)),
                                   (floats)((size ^ negative) - negative));
    return (sign + (words)distance) ^ (uint32_t)x.format.flip;
}

INLINE int64_t vector_part(int bytes, row x) {
    return bytes == 2 || bytes == 4 ? x.width / LANES * LANES : 0;
}

// Orders the runs that begin among the first k items by the low halves of their 64-bit keys.
static void break_ties(row x, item *items, item *spare, int64_t k) {
    for (int64_t first = 0, end = 1; first < k; first = end++) {
        while (end < x.width && items[end].key == items[first].key) end++;
        if (end - first == 1) continue;

        for (int64_t i = first; i < end; i++) items[i].key = (uint32_t)key_at(8, x, items[i].position);
        if (ISA(sort_items)(items + first, spare, end - first) == spare)
            memcpy(items + first, spare, (size_t)(end - first) * sizeof *items);
    }
}

INLINE void sort_row(int bytes, row x, item *items, int64_t k, int64_t *indices) {
    const int64_t whole = vector_part(bytes, x);
    for (int64_t i = 0; i < whole; i += LANES) {
        const floats keys = (floats)keys_at(bytes, x, i);
        const floats positions = (floats)((words)lane_numbers() + (uint32_t)i);
        store(items + i, zip_low(keys, positions));
        store(items + i + LANES / 2, zip_high(keys, positions));
    }
    for (int64_t i = whole; i < x.width; i++)
        items[i] = (item){(uint32_t)(key_at(bytes, x, i) >> (bytes == 8 ? 32 : 0)), (uint32_t)i};

    item *sorted = ISA(sort_items)(items, items + x.width, x.width);
    if (bytes == 8) break_ties(x, sorted, sorted == items ? items + x.width : items, k);
    for (int64_t i = 0; i < k; i++) indices[i] = sorted[i].position;
}

typedef struct pick {
    uint64_t key;
    int64_t index;
} pick;

static bool is_worse(pick a, pick b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.index > b.index));
}

// Fills a hole in a heap that has its worst pick at the root.
static void sift_down(pick *heap, int64_t count, int64_t hole, pick entering) {
    for (int64_t child = 2 * hole + 1; child < count; child = 2 * hole + 1) {
        if (child + 1 < count) child += is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entering)) break;

        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = entering;
}

INLINE void pick_from_row(int bytes, row x, pick *heap, int64_t k, int64_t *indices) {
    for (int64_t i = k - 1; i >= 0; i--) sift_down(heap, k, i, (pick){key_at(bytes, x, i), i});

    int64_t i = k;
    for (const int64_t whole = vector_part(bytes, x); i + LANES <= whole; i += LANES) {
        const words keys = keys_at(bytes, x, i);
        if (!any(keys < (uint32_t)heap[0].key)) continue;

        for (int lane = 0; lane < LANES; lane++)
            if (keys[lane] < heap[0].key) sift_down(heap, k, 0, (pick){keys[lane], i + lane});
    }
    for (; i < x.width; i++)
        if (key_at(bytes, x, i) < heap[0].key) sift_down(heap, k, 0, (pick){key_at(bytes, x, i), i});

    for (int64_t place = k - 1; place >= 0; place--) {
        indices[place] = heap[0].index;
        sift_down(heap, place, 0, heap[place]);
    }
}

static bool uses_heap(const wk_call *call) {
    const int64_t k = call->outputs[0]->sizes[1];
    return k <= call->inputs[0]->sizes[1] / (k <= SMALL_HEAP ? SMALL_HEAP_SHARE : HEAP_SHARE);
}

INLINE bool order_rows(int bytes, const wk_call *call, int64_t begin, int64_t end) {
    const wk_view *x = call->inputs[0];
    const int64_t k = call->outputs[0]->sizes[1];
    row current = {.width = x->sizes[1], .format = wk_key_format_of(x->dtype, call->attributes.index.largest)};

    void *room = wk_scratch(WK_SCRATCH_TASK, uses_heap(call) ? k * sizeof(pick) : 2 * current.width * sizeof(item));
    if (!room) return false;

    const char *data = element_at(x, 0);
    int64_t *indices = (int64_t *)element_at(call->outputs[0], begin * k);
    char *values = data_or_null(call->outputs[1]);
    for (int64_t i = begin; i < end; i++, indices += k) {
        current.data = data + i * x->strides[0] * bytes;
        if (uses_heap(call))
            pick_from_row(bytes, current, room, k, indices);
        else
            sort_row(bytes, current, room, k, indices);

        for (int64_t place = 0; values && place < k; place++)
            memcpy(values + (i * k + place) * bytes, current.data + indices[place] * bytes, (size_t)bytes);
    }
    return true;
}

static bool sort_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    switch (element_bytes(call->inputs[0]->dtype)) {
    case 1:
        return order_rows(1, call, begin, end);
    case 2:
        return order_rows(2, call, begin, end);
    case 4:
        return order_rows(4, call, begin, end);
    default:
        return order_rows(8, call, begin, end);
    }
}

wk_status ISA(sort)(const wk_call *call) {
    const int64_t width = call->inputs[0]->sizes[1];
    const int64_t cycles = uses_heap(call) ? width / 4 + PICK_CYCLES * call->outputs[0]->sizes[1] : width * SORT_CYCLES;
    return wk_parallel(sort_task, call, call->inputs[0]->sizes[0], ROW_CYCLES + cycles);
}
