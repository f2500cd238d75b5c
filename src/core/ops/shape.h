// The rows of the ops that create and rearrange tensors, and the forms of their operands.
#ifndef WICK_CORE_OPS_SHAPE_H
#define WICK_CORE_OPS_SHAPE_H

#include <wick/tensor.h>

#define WK_SHAPE_OPS(X)

#define WK_SHAPE_COMPOSITES(X)

typedef union wk_shape_attributes {
    char unused;
} wk_shape_attributes;

#endif
