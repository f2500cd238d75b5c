// Sorting a view's axes into those along its lines and those between them.
#include "core/lines.h"

// A broadcast axis counts as the farthest apart, since stepping along it reads nothing new.
static uint64_t distance(int64_t stride) {
    return (uint64_t)stride - 1;
}

static wk_walk walk_over(const wk_view *x, const int64_t *out_strides, unsigned axes) {
    wk_view in = {0};
    wk_view out = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(axes >> axis & 1) || x->sizes[axis] == 1) continue;

        int place = in.rank++;
        for (; place > 0 && distance(in.strides[place - 1]) < distance(x->strides[axis]); place--) {
            in.sizes[place] = in.sizes[place - 1];
            in.strides[place] = in.strides[place - 1];
            out.strides[place] = out.strides[place - 1];
        }
        in.sizes[place] = x->sizes[axis];
        in.strides[place] = x->strides[axis];
        out.strides[place] = out_strides[axis];
    }

    out.rank = in.rank;
    for (int axis = 0; axis < in.rank; axis++) out.sizes[axis] = in.sizes[axis];
    return wk_coalesce((const wk_view *[]){&in, &out}, 2);
}

wk_lines wk_lines_of(const wk_view *x, unsigned axes, bool reduces) {
    int64_t out_strides[WK_MAX_RANK] = {0};
    int64_t count = 1;
    int64_t length = 1;
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        const bool along = axes >> axis & 1;
        out_strides[axis] = !reduces ? count * length : along ? 0 : count;
        *(along ? &length : &count) *= x->sizes[axis];
    }

    wk_lines lines = {walk_over(x, out_strides, ~axes), walk_over(x, out_strides, axes), count, length, false};
    const bool closer = distance(wk_inner_stride(&lines.kept, 0)) < distance(wk_inner_stride(&lines.along, 0));
    lines.interleaved = count > 1 && (length == 1 || closer);
    return lines;
}
