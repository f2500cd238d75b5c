// The elements of a tensor that indices name, in the one form that every indexing op reads or writes. The functions
// make temporaries, so they are called inside a scope.
#ifndef WICK_OPS_PLACES_H
#define WICK_OPS_PLACES_H

#include "ops/operands.h"

typedef struct wk_places {
    wk_view x;          // in the shape of what is picked, with stride 0 on the axes along which the indices choose
    int first;          // the first of those axes,
    int count;          // and how many there are
    wk_tensor *indices; // of x's rank, and broadcasting to it
    wk_index_attributes attributes;
} wk_places;

static inline wk_shape wk_shape_of_places(const wk_places *places) {
    return wk_make_shape(places->x.sizes, places->x.rank);
}

// LOCATE. `earlier` may be NULL.
wk_tensor *wk_locate(wk_tensor *indices, wk_tensor *earlier, wk_index_attributes attributes);

// Has the device look for an index out of range, for an op that will not meet the indices itself.
static inline wk_status wk_check_only(wk_tensor *indices, wk_index_attributes attributes) {
    return wk_check(wk_locate(indices, NULL, attributes));
}

// A new tensor of the elements.
wk_tensor *wk_take(wk_op op, const wk_places *places);

// Writes or adds `source`, which broadcasts to the places and does not overlap them.
wk_status wk_put(const char *function, wk_op op, const wk_places *places, wk_tensor *source, bool adds);

// Readies the operands of an op that writes: `*x` becomes a copy unless the op is in place, and `*source` becomes a
// tensor of x's dtype and device that does not overlap it.
wk_status wk_prepare_put(const char *function, bool in_place, wk_tensor **x, wk_tensor **source);

// `operand`, or a copy if it overlaps x.
wk_tensor *wk_apart_from(const wk_tensor *x, wk_tensor *operand);

#endif
