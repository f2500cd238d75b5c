// Quantized tensors for tests: random blocks, and their values by a plain reading of the formats.
#ifndef WICK_TESTS_SUPPORT_BLOCKS_H
#define WICK_TESTS_SUPPORT_BLOCKS_H

#include <wick/quantize.h>

#include "support/expect.h"

// Lasts until the case ends.
typedef struct blocks {
    uint8_t *bytes;
    size_t byte_count;
    wk_tensor *tensor; // on the device
    array *values;     // f32, and not uploaded
    double *reaches;   // for each value, the largest size that a code of its group could give
} blocks;

// Random bytes, with finite scales that make values of about 1.
blocks *random_blocks(wk_dtype dtype, wk_shape shape);

// The same from given bytes.
blocks *blocks_of(wk_dtype dtype, wk_shape shape, uint8_t *bytes);

// The tensor reads back as these bytes.
void expect_bytes(wk_tensor *got, const uint8_t *bytes, size_t count);

#endif
