// Pieces of a transformer's layer that several architectures share.
#ifndef WICK_MODELS_LAYER_PARTS_H
#define WICK_MODELS_LAYER_PARTS_H

#include "models/architecture.h"

typedef wk_tensor *(*wk_activation)(wk_tensor *x);

// The activation that `key` names, by transformers' names. NULL if the config fails.
wk_activation wk_read_activation(wk_config config, const char *key, const char *fallback);

enum { WK_QUERY, WK_KEY, WK_VALUE, WK_PROJECTIONS };

// Three linear layers of one input and one size, which a checkpoint stores apart.
typedef struct wk_projections {
    wk_weight_and_bias parts[WK_PROJECTIONS];
    wk_weight_and_bias joined; // all three as one layer, or NULLs
} wk_projections;

// For `prepare`. On a GPU, moves the parts into one matrix so that they take one product. The CPU joins them when it
// captures a pass, and leaves them mapped.
wk_status wk_join_projections(wk_model *model, wk_projections *projections);

// The queries, keys and values of x [batch, length, width], each as [batch, heads, length, head_dim].
void wk_project_heads(wk_tensor *x, const wk_projections *projections, int64_t head_dim,
                      wk_tensor *heads[WK_PROJECTIONS]);

// [batch, heads, length, head_dim] as [batch, length, heads * head_dim].
wk_tensor *wk_merge_heads(wk_tensor *x);

#endif
