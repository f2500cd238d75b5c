// Memory for a graph's results. Each needs it from its first use to its last, or to the end if it is held, and those
// whose lives do not meet share it. The plan is the first of these that keeps to the budget, or else the smallest:
//
//   WHOLE_BUFFERS  A result has a buffer to itself while it lives. Metal compiles a kernel again for each way in which
//                  its operands share buffers, so this plan needs the fewest kernels.
//   ONE_BUFFER     The temporaries lie side by side in one buffer.
//   ALL_IN_ONE     So do the results that are held, which then keep all of it alive. A tiny one, such as a loss, does
//                  not.
//
// That search takes quadratic time, so it places only the largest results. The rest share buffers with others of their
// own size, as they would through the pool.
#include "core/array.h"
#include "core/backend.h"
#include "core/graph.h"
#include "core/hash.h"

typedef enum plan_kind { WHOLE_BUFFERS, ONE_BUFFER, ALL_IN_ONE } plan_kind;

enum { ALIGNMENT = 256, TINY_BYTES = 1024, METAL_SHARE = 16, METAL_BYTES = 64 << 10 };

// A plan that misses the budget is tried in other orders, as many as take about so many comparisons.
enum { MOST_ORDERS = 200, COMPARISONS = 1 << 23 };

enum { MOST_SEARCHED = 8192 };

// What `owner` is for a result in the one buffer.
#define SHARED SIZE_MAX

typedef struct item {
    wk_graph_result *result;
    size_t first;
    size_t last;
    size_t bytes;
    double priority;
    size_t owner; // the item whose buffer it uses, which may be itself
    size_t offset;
} item;

typedef struct plan {
    item *items;
    size_t count;
    size_t shared_bytes;
    size_t total;
} plan;

static int by_priority(const void *left, const void *right) {
    const item *a = left;
    const item *b = right;
    if (a->priority != b->priority) return a->priority > b->priority ? -1 : 1;
    return (a->result > b->result) - (a->result < b->result);
}

// Large ones first, and long-lived ones before others of their size. Later attempts shake that order more and more.
static void sort_items(plan *made, plan_kind kind, int attempt) {
    for (item *each = made->items; each < made->items + made->count; each++) {
        const double life = (double)(each->last - each->first + 1);
        const uint64_t noise = wk_hash_step(wk_hash_step(0, (uint64_t)attempt), each->result->storage->capture_slot);
        const double shake = attempt < 3 ? 1 : 1 + (double)(noise % 1024) / 1024 * (double)(attempt % 8 + 1);
        const double by_size = (double)each->bytes * shake;

        each->priority = attempt % 3 == 0 ? by_size + 1 - 1 / life : attempt % 3 == 1 ? by_size * life : life * shake;
        if (kind == WHOLE_BUFFERS && !each->result->temporary) each->priority = (double)SIZE_MAX;
    }
    qsort(made->items, made->count, sizeof *made->items, by_priority);
}

static bool lives_meet(const item *a, const item *b) {
    // Without a branch, since either comparison alone is a toss-up.
    return (a->first <= b->last) & (b->first <= a->last);
}

// `taken` says for each item which later one found its buffer in use.
static void choose_buffer(plan *made, size_t index, size_t *taken) {
    item *items = made->items;
    item *placed = &items[index];
    taken[index] = index;
    for (size_t i = 0; i < index; i++)
        if (lives_meet(&items[i], placed)) taken[items[i].owner] = index;

    for (size_t i = 0; i < index; i++) {
        if (items[i].owner != i || taken[i] == index || items[i].bytes < placed->bytes) continue;
        if (placed->owner == index || items[i].bytes < items[placed->owner].bytes) placed->owner = i;
        if (items[i].bytes == placed->bytes) return;
    }
}

static size_t end_of(const item *placed) {
    return (placed->offset + placed->bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

// Takes the lowest gap that is wide enough. `by_offset` lists the `count` items that are in the buffer already.
static void choose_offset(plan *made, size_t index, size_t *by_offset, size_t count) {
    item *placed = &made->items[index];
    size_t at = 0;
    for (; at < count && made->items[by_offset[at]].offset < placed->offset + placed->bytes; at++) {
        const item *other = &made->items[by_offset[at]];
        if (lives_meet(other, placed) && end_of(other) > placed->offset) placed->offset = end_of(other);
    }

    while (at > 0 && made->items[by_offset[at - 1]].offset > placed->offset) at--;
    memmove(by_offset + at + 1, by_offset + at, (count - at) * sizeof *by_offset);
    by_offset[at] = index;
    placed->owner = SHARED;
    if (end_of(placed) > made->shared_bytes) made->shared_bytes = end_of(placed);
}

static void lay_out(plan *made, plan_kind kind, int attempt, size_t *indices) {
    sort_items(made, kind, attempt);
    made->shared_bytes = made->total = 0;

    size_t shared_count = 0;
    for (size_t index = 0; index < made->count; index++) {
        item *placed = &made->items[index];
        placed->owner = index;
        placed->offset = 0;
        if (kind == WHOLE_BUFFERS)
            choose_buffer(made, index, indices);
        else if (placed->result->temporary || (kind == ALL_IN_ONE && placed->bytes > TINY_BYTES))
            choose_offset(made, index, indices, shared_count++);
        if (placed->owner == index) made->total += wk_pool_size(placed->result->storage->bytes);
    }
    made->total += made->shared_bytes;
}

// Large ones first, and then the later of two calls.
static int by_size_and_call(const item *a, size_t a_call, const item *b, size_t b_call) {
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    if (a_call != b_call) return a_call > b_call ? -1 : 1;
    return (a->result > b->result) - (a->result < b->result);
}

static int by_size_and_last(const void *a, const void *b) {
    return by_size_and_call(a, ((const item *)a)->last, b, ((const item *)b)->last);
}

static int by_size_and_first(const void *a, const void *b) {
    return by_size_and_call(a, ((const item *)a)->first, b, ((const item *)b)->first);
}

// For items in the order of by_size_and_last. It goes back in time, so that a held result owns its buffer. `freed` is
// room for copies of the items, whose owners are their own indices.
static void share_by_size(plan *made, item *freed) {
    item *items = made->items;
    for (size_t index = 0; index < made->count; index++) items[index].owner = index;
    memcpy(freed, items, made->count * sizeof *items);
    qsort(freed, made->count, sizeof *freed, by_size_and_first);

    for (item *placed = items; placed < items + made->count; placed++) {
        while (freed->bytes != placed->bytes) freed++;
        if (freed->first > placed->last)
            placed->owner = items[freed++->owner].owner;
        else
            made->total += wk_pool_size(placed->bytes);
    }
}

static void keep_if_smaller(plan *best, const plan *tried) {
    if (tried->total >= best->total) return;

    memcpy(best->items, tried->items, tried->count * sizeof *tried->items);
    *best = (plan){best->items, tried->count, tried->shared_bytes, tried->total};
}

// How far over the budget whole buffers may go, to spare Metal the kernels.
static size_t slack_for(const wk_device *device, size_t budget) {
    return device->has_buffer_objects ? budget / METAL_SHARE + METAL_BYTES : 0;
}

static void search(const wk_device *device, size_t budget, plan *best, plan *tried, size_t *indices) {
    lay_out(tried, WHOLE_BUFFERS, 0, indices);
    keep_if_smaller(best, tried);
    if (best->total <= budget + slack_for(device, budget)) return;

    for (plan_kind kind = ONE_BUFFER; kind <= ALL_IN_ONE && best->total > budget; kind++) {
        lay_out(tried, kind, 0, indices);
        keep_if_smaller(best, tried);
    }

    const size_t affordable = COMPARISONS / (tried->count * tried->count + 1);
    for (int attempt = 1; best->total > budget && attempt < MOST_ORDERS && (size_t)attempt <= affordable; attempt++) {
        lay_out(tried, ALL_IN_ONE, attempt, indices);
        keep_if_smaller(best, tried);
    }
}

static wk_status take_memory(wk_device *device, const plan *chosen, wk_storage *shared) {
    wk_status status = WK_OK;

    // An owner comes before the items that use its buffer.
    for (size_t index = 0; status == WK_OK && index < chosen->count; index++) {
        const item *placed = &chosen->items[index];
        wk_storage *storage = placed->result->storage;
        if (placed->owner == index) {
            storage->pooled = true;
            status = wk_pool_take(device, storage->bytes, &storage->buffer);
        } else {
            storage->whole =
                wk_storage_retain(placed->owner == SHARED ? shared : chosen->items[placed->owner].result->storage);
            wk_storage_point_into(storage, storage->whole, placed->offset);
        }
    }
    return status;
}

static wk_status carry_out(wk_device *device, plan *chosen, size_t *indices) {
    wk_storage *shared;
    wk_status status = wk_storage_create(device, 0, false, &shared);
    if (status != WK_OK) return status;

    shared->pooled = true;
    if (chosen->shared_bytes > 0) status = wk_pool_take_exactly(device, chosen->shared_bytes, &shared->buffer);

    // Metal limits the size of a buffer.
    if (status == WK_UNSUPPORTED) lay_out(chosen, WHOLE_BUFFERS, 0, indices);
    if (status == WK_OK || status == WK_UNSUPPORTED) status = take_memory(device, chosen, shared);
    wk_storage_release(shared);
    return status;
}

wk_status wk_graph_plan(wk_graph *graph) {
    const size_t room = graph->result_count + 1;
    item *items = malloc(2 * room * sizeof *items);
    size_t *indices = malloc(room * sizeof *indices);
    if (!items || !indices) {
        free(items);
        free(indices);
        return wk_fail_host_memory();
    }

    wk_graph_note_lives(graph);
    plan tried = {.items = items};
    for (wk_graph_result *result = graph->results; result && result < graph->results + graph->result_count; result++)
        if (result->first_call <= result->last_call)
            items[tried.count++] = (item){.result = result,
                                          .first = result->first_call,
                                          .last = result->last_call,
                                          .bytes = result->storage->bytes};

    plan rest = {0};
    if (tried.count > MOST_SEARCHED) {
        qsort(items, tried.count, sizeof *items, by_size_and_last);
        rest = (plan){.items = items + MOST_SEARCHED, .count = tried.count - MOST_SEARCHED};
        tried.count = MOST_SEARCHED;
        share_by_size(&rest, items + room);
    }

    plan best = {.items = items + room, .total = SIZE_MAX};
    search(graph->device, graph->budget > rest.total ? graph->budget - rest.total : 0, &best, &tried, indices);
    wk_status status = carry_out(graph->device, &best, indices);
    if (status == WK_OK) status = carry_out(graph->device, &rest, indices);
    free(items);
    free(indices);
    return status;
}
