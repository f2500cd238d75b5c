// Arithmetic on sizes and strides.
#include "core/view.h"

#include "core/backend.h"

int64_t wk_view_numel(const wk_view *view) {
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++) count *= view->sizes[axis];
    return count;
}

bool wk_view_is_contiguous(const wk_view *view) {
    int64_t expected = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->sizes[axis] != 1 && view->strides[axis] != expected) return wk_view_numel(view) == 0;
        expected *= view->sizes[axis];
    }
    return true;
}

int wk_block_axis(const wk_view *view) {
    if (wk_view_numel(view) == 0) return view->rank - 1;

    const int64_t block = wk_dtype_block_size(view->dtype);
    int found = -1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->sizes[axis] == 1 || view->strides[axis] % block == 0) continue;
        if (found >= 0 || view->strides[axis] != 1 || view->sizes[axis] % block != 0) return -1;
        found = axis;
    }
    return view->offset % block == 0 ? found : -1;
}

wk_view wk_packed_view(wk_storage *storage, wk_dtype dtype, int rank, const int64_t *sizes) {
    wk_view view = {.storage = storage, .dtype = dtype, .rank = rank};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        view.sizes[axis] = sizes[axis];
        view.strides[axis] = stride;
        stride *= sizes[axis] > 0 ? sizes[axis] : 1;
    }
    return view;
}

bool wk_views_equal(const wk_view *a, const wk_view *b) {
    if (a->storage != b->storage || a->dtype != b->dtype || a->offset != b->offset || a->rank != b->rank) return false;

    for (int axis = 0; axis < a->rank; axis++)
        if (a->sizes[axis] != b->sizes[axis] || (a->sizes[axis] > 1 && a->strides[axis] != b->strides[axis]))
            return false;
    return true;
}

static size_t span_bytes(const wk_view *view) {
    int64_t last = 0;
    for (int axis = 0; axis < view->rank; axis++) last += (view->sizes[axis] - 1) * view->strides[axis];
    return wk_dtype_bytes(view->dtype, last + 1);
}

// Two storages share memory only if one is over an address that the caller gave, which may even be Wick's own.
static bool may_share(const wk_storage *a, const wk_storage *b) {
    if (a == b) return true;
    if (!(a->borrowed || b->borrowed) || a->device != b->device || !a->buffer.handle || !b->buffer.handle) return false;
    return !a->device->has_buffer_objects || a->buffer.handle == b->buffer.handle;
}

bool wk_views_overlap(const wk_view *a, const wk_view *b) {
    if (!may_share(a->storage, b->storage)) return false;
    if (wk_view_numel(a) == 0 || wk_view_numel(b) == 0) return false;

    const uintptr_t a_start = (uintptr_t)a->storage->buffer.handle + wk_view_byte_offset(a);
    const uintptr_t b_start = (uintptr_t)b->storage->buffer.handle + wk_view_byte_offset(b);
    return a_start < b_start + span_bytes(b) && b_start < a_start + span_bytes(a);
}

static void walk_axes(const wk_view *const *views, int count, const int *axes, int axis_count, wk_walk *walk) {
    int rank = 0;
    for (const int *axis = axes; axis < axes + axis_count; axis++) {
        const int64_t size = views[0]->sizes[*axis];

        bool merges = rank > 0;
        for (int i = 0; merges && i < count; i++)
            merges = !views[i] || walk->strides[i][rank - 1] == views[i]->strides[*axis] * size;

        if (merges)
            walk->sizes[rank - 1] *= size;
        else
            walk->sizes[rank++] = size;
        for (int i = 0; i < count; i++) walk->strides[i][rank - 1] = views[i] ? views[i]->strides[*axis] : 0;
    }

    if (rank == 0) {
        walk->sizes[rank++] = 1;
        for (int i = 0; i < count; i++) walk->strides[i][0] = views[i] != NULL;
    }
    walk->rank = rank;
}

wk_walk wk_coalesce(const wk_view *const *views, int count) {
    int axes[WK_MAX_RANK];
    int axis_count = 0;
    for (int axis = 0; axis < views[0]->rank; axis++)
        if (views[0]->sizes[axis] != 1) axes[axis_count++] = axis;

    wk_walk walk = {0};
    walk_axes(views, count, axes, axis_count, &walk);
    return walk;
}

int wk_axes_by_stride(const wk_view *view, int axes[WK_MAX_RANK]) {
    int count = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->sizes[axis] <= 1) continue;

        int place = count++;
        for (; place > 0 && view->strides[axes[place - 1]] < view->strides[axis]; place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    return count;
}

void wk_coalesce_in_memory_order(const wk_view *const *views, int count, wk_walk *walk) {
    int axes[WK_MAX_RANK];
    const int axis_count = wk_axes_by_stride(views[0], axes);
    walk_axes(views, count, axes, axis_count, walk);
}
