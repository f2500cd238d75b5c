// Sampling in two halves, so that the device's half can be part of a captured graph: the device shortlists the largest
// logits, and the host picks among them, reading the whole row only where the shortlist cannot settle the matter.
#ifndef WICK_TEXT_SAMPLER_H
#define WICK_TEXT_SAMPLER_H

#include <wick/sampler.h>

enum { WK_MAX_SHORTLIST = 256 };

// How long a shortlist the sampler wants, or 0 if it needs every logit.
int64_t wk_sampler_shortlist_size(const wk_sampler *sampler, int64_t vocabulary);

// For a sampler that needs every logit: how long a shortlist mostly does instead, beside wk_weight_sums; or 0.
int64_t wk_sampler_summed_size(const wk_sampler *sampler, int64_t vocabulary);

// For logits [batch, vocabulary], f32 [batch, 2, size]: each row's largest values, largest first, and then their ids.
wk_tensor *wk_shortlist(wk_tensor *logits, int64_t size);

// What a device has made of a whole row's weights, exp((logit - largest) / temperature), in f32.
typedef struct wk_weight_sums {
    float total;
    float token;   // where the sampler's next draw seems to fall,
    float before;  // and, if there is no top-p, the sum of the weights of the lower ids,
    float through; // and that with its own
} wk_weight_sums;

typedef struct wk_logits_row {
    wk_tensor *logits; // [batch, vocabulary]
    int64_t row;
    const float *shortlist;     // that row's, of the size that the sampler wants; NULL if it wants none
    const wk_weight_sums *sums; // with a shortlist of the summed size; else NULL
} wk_logits_row;

// As wk_sample, with the same result. The history must start with that of the sampler's last such call.
wk_status wk_sampler_pick(wk_sampler *sampler, wk_logits_row source, const int32_t *history, size_t count,
                          int32_t *token);

// The options with their defaults filled in, and a seed that continues the random stream from where it stands.
wk_sampler_options wk_sampler_settings(const wk_sampler *sampler);

// Starts the random stream again, from another seed.
void wk_sampler_seed(wk_sampler *sampler, uint64_t seed);

#endif
