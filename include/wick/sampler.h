// Sampling: picking a token from logits.
#ifndef WICK_SAMPLER_H
#define WICK_SAMPLER_H

#include <wick/tensor.h>

// Picks tokens from logits, with a random stream of its own. For one thread at a time.
typedef struct wk_sampler wk_sampler;

// The steps apply in this order, and mean what they mean in transformers. All zeros is greedy decoding.
typedef struct wk_sampler_options {
    size_t size;
    double repeat_penalty; // divides the positive logits of tokens already seen, and multiplies the negative ones
    int64_t repeat_last_n; // how many of the last tokens count as seen; by default all, the prompt included
    double temperature;    // divides the logits; 0 takes the likeliest token, and the lowest id among equals
    int64_t top_k;         // keeps this many of the likeliest tokens, and any that tie with the last; by default all
    double top_p;          // keeps the fewest likeliest tokens whose probabilities reach this; by default all
    uint64_t seed;         // the same seed and logits give the same tokens
} wk_sampler_options;

// Returns NULL if an option is out of range.
WK_API wk_sampler *wk_sampler_new(const wk_sampler_options *options);

// NULL is allowed.
WK_API void wk_sampler_free(wk_sampler *sampler);

// Picks the token that follows `history`, which only the repeat penalty looks at, from float `logits` [vocabulary] or
// [1, vocabulary] on any device. A logit of -inf rules its token out. NaN, +inf, and ruling every token out are errors.
WK_API wk_status wk_sample(wk_sampler *sampler, wk_tensor *logits, const int32_t *history, size_t count,
                           int32_t *token);

#endif
