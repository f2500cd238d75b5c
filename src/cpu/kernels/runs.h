// Runs: evenly spaced elements, which is what the innermost axis of a strided view is.
#ifndef WICK_CPU_KERNELS_RUNS_H
#define WICK_CPU_KERNELS_RUNS_H

#include "cpu/kernels/kernels.h"

typedef struct run {
    char *data;
    wk_dtype dtype;
    int64_t stride;
} run;

static inline run skip(run whole, int64_t count) {
    whole.data += count * whole.stride * element_bytes(whole.dtype);
    return whole;
}

void ISA(copy_spaced)(char *to, wk_dtype to_dtype, int64_t to_stride, char *from, wk_dtype from_dtype,
                      int64_t from_stride, int64_t count);

// Copies and casts. The two do not overlap. Their fields go one by one, since a struct goes through the stack, where
// reading it whole waits for the writes of its parts.
INLINE void copy_run(run to, run from, int64_t count) {
    ISA(copy_spaced)(to.data, to.dtype, to.stride, from.data, from.dtype, from.stride, count);
}

// Evenly spaced runs.
typedef struct grid {
    run first;
    int64_t row_stride;
} grid;

// As copy_run for each row, but without its cost for each, which is most of the time where rows are short.
void ISA(copy_grid)(grid to, grid from, int64_t rows, int64_t columns);

// Copies and casts packed elements.
static inline void copy_packed(void *to, wk_dtype to_dtype, const void *from, wk_dtype from_dtype, int64_t count) {
    copy_run((run){to, to_dtype, 1}, (run){(char *)from, from_dtype, 1}, count);
}

// The run as packed elements of `dtype`: itself if it is that already, else a copy in `room`.
static inline const void *packed_as(wk_dtype dtype, run from, int64_t count, void *room) {
    if (from.dtype == dtype && from.stride == 1) return from.data;

    copy_run((run){room, dtype, 1}, from, count);
    return room;
}

// A place in a walk over several views, and how far each view's element there lies from its first.
typedef struct cursor {
    int64_t indices[WK_MAX_RANK];
    int64_t offsets[WK_MAX_WALKED];
} cursor;

static inline cursor cursor_at(const wk_walk *walk, int views, int64_t position) {
    cursor at = {{0}, {0}};
    for (int axis = walk->rank - 1; position > 0 && axis >= 0; axis--) {
        at.indices[axis] = position % walk->sizes[axis];
        position /= walk->sizes[axis];
        for (int view = 0; view < views; view++) at.offsets[view] += at.indices[axis] * walk->strides[view][axis];
    }
    return at;
}

static inline int64_t left_in_run(const wk_walk *walk, const cursor *at) {
    return walk->sizes[walk->rank - 1] - at->indices[walk->rank - 1];
}

// Moves on by at most left_in_run().
static inline void advance(const wk_walk *walk, int views, cursor *at, int64_t steps) {
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        const bool wraps = at->indices[axis] + steps == walk->sizes[axis];
        if (wraps) steps = -at->indices[axis];

        at->indices[axis] += steps;
        for (int view = 0; view < views; view++) at->offsets[view] += steps * walk->strides[view][axis];
        if (!wraps) return;
        steps = 1;
    }
}

// The run that starts at the cursor in `view`, which is the walk's view number `which`.
static inline run run_at(const wk_walk *walk, const cursor *at, const wk_view *view, int which) {
    return (run){element_at(view, at->offsets[which]), view->dtype, walk->strides[which][walk->rank - 1]};
}

#endif
