// Random numbers, made on the device. A seed gives the same stream on every device.
//
// A generator is an i64 [2] tensor: the seed and a counter, which each draw advances in place. So a captured graph
// draws new numbers at each run, and a generator is saved, restored and moved like any tensor. Threads that draw at
// once need a generator each.
#ifndef WICK_RANDOM_H
#define WICK_RANDOM_H

#include <wick/tensor.h>

WK_API wk_tensor *wk_generator(wk_device *device, uint64_t seed);

// Floats from `low` up to, but never equal to, `high`, on the generator's device.
WK_API wk_tensor *wk_uniform(wk_tensor *generator, wk_dtype dtype, wk_shape shape, double low, double high);

WK_API wk_tensor *wk_normal(wk_tensor *generator, wk_dtype dtype, wk_shape shape, double mean, double deviation);

// Whole numbers from `low` to `high` - 1, which must fit the dtype.
WK_API wk_tensor *wk_randint(wk_tensor *generator, wk_dtype dtype, wk_shape shape, int64_t low, int64_t high);

// Floats, each times 0 with the given probability and else divided by 1 less that. An element is kept where an f32 from
// wk_uniform, from 0 to 1, would reach the probability. With a probability of 0, x itself, and nothing is drawn.
WK_API wk_tensor *wk_dropout(wk_tensor *x, double probability, wk_tensor *generator);

#endif
