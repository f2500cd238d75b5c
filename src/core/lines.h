// A view as lines: the sets of elements that differ only along some of its axes.
#ifndef WICK_CORE_LINES_H
#define WICK_CORE_LINES_H

#include "core/view.h"

// Both walks have the input's strides and then the contiguous output's. Their axes are in the order of the input's
// memory, so a line over several axes is in no particular order.
typedef struct wk_lines {
    wk_walk kept;  // from line to line
    wk_walk along; // within a line
    int64_t count;
    int64_t length;
    bool interleaved; // neighbouring lines lie closer than the neighbours within one
} wk_lines;

// `axes` has a bit for each. If `reduces`, the output has one element for each line; else it is shaped like x.
wk_lines wk_lines_of(const wk_view *x, unsigned axes, bool reduces);

static inline int64_t wk_inner_size(const wk_walk *walk) {
    return walk->sizes[walk->rank - 1];
}

static inline int64_t wk_inner_stride(const wk_walk *walk, int view) {
    return walk->strides[view][walk->rank - 1];
}

#endif
