// The terms of an attention's scores that depend on the distance between a query and a key.
#ifndef WICK_OPS_RELATIVE_ATTENTION_H
#define WICK_OPS_RELATIVE_ATTENTION_H

#include <wick/attention.h>

static inline bool wk_has_relative_terms(const wk_attention_options *options) {
    return options->relative_keys || options->relative_queries;
}

// For q and k that fit each other as [batch, heads, length, head_dim].
wk_status wk_check_relative_terms(wk_tensor *q, wk_tensor *k, const wk_attention_options *options);

// Brings checked operands into the form that the kernels take: k and v get a head for each of q's, and the tables a row
// for each distance. Where a gradient is wanted, the terms move into the mask instead. Call it in a scope.
void wk_prepare_relative_terms(wk_tensor *q, wk_tensor **k, wk_tensor **v, wk_attention_options *options);

#endif
