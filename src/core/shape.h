// Comparing shapes.
#ifndef WICK_CORE_SHAPE_H
#define WICK_CORE_SHAPE_H

#include <string.h>

#include <wick/tensor.h>

static inline bool wk_shapes_equal(wk_shape a, wk_shape b) {
    return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes) == 0;
}

#endif
