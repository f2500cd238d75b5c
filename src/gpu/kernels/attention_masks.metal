// Which keys a query sees, for every attention kernel.
#ifndef WICK_ATTENTION_MASKS_METAL
#define WICK_ATTENTION_MASKS_METAL

#include "common.metal"

typedef constant wk_attention_parameters &Attention;

// Keys from `begin` up to `end`; empty if `end` is not greater.
struct Span {
    int begin;
    int end;
};

// A sequence's count of keys, or 0 once a length out of range has been reported.
inline int key_count(device const long *lengths, int sequence, device wk_fault *fault, Attention p) {
    if (!p.has_lengths) return p.keys;

    const long length = lengths[sequence];
    return check_index(length, p.keys, p.op, fault) ? int(length) : 0;
}

// Both ends only rise with the query.
inline Span visible_keys(int query, int count, Attention p) {
    const int position = count - p.length + query;
    return Span{p.window > 0 ? max(position - p.window + 1, 0) : 0, p.causal ? clamp(position + 1, 0, count) : count};
}

// What to subtract from scores before exp2. A row that has seen no key must not compute infinity minus infinity.
inline float reference_for(float largest) {
    return largest == -INFINITY ? 0.0f : largest;
}

// The factor that turns weighted sums into the result: a row that saw no key gives zeros.
inline float normalizer(float total) {
    return total == 0.0f ? 0.0f : 1.0f / total;
}

#endif
