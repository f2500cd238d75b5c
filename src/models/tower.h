// SigLIP's stack of layers, which both of its towers and Moondream's are made of. Each layer normalizes before its
// attention and its feed-forward, and every position sees all the others.
#ifndef WICK_MODELS_TOWER_H
#define WICK_MODELS_TOWER_H

#include "models/layer_parts.h"

typedef struct wk_mlp {
    wk_weight_and_bias up;
    wk_weight_and_bias down;
} wk_mlp;

typedef struct wk_tower_layer {
    wk_weight_and_bias attention_norm;
    wk_projections projections;
    wk_weight_and_bias output;
    wk_weight_and_bias feed_forward_norm;
    wk_mlp feed_forward;
} wk_tower_layer;

typedef struct wk_tower {
    int64_t width;
    int64_t inner_width;
    int64_t heads;
    int64_t depth;
    double epsilon;
    const char *activation; // its name, where a config gives none
    wk_activation activate;

    wk_tower_layer *layers;
    wk_weight_and_bias norm;
} wk_tower;

// Overwrites the settings that the config states, by transformers' names.
void wk_read_tower(wk_tower *tower, wk_config config);

// Which library's names a checkpoint has.
typedef enum wk_tower_layout { WK_TOWER_TRANSFORMERS, WK_TOWER_TIMM } wk_tower_layout;

// Declares the layers, which the tower must have room for, and the last norm, which is called `norm`.
void wk_declare_tower(wk_tower *tower, wk_path path, wk_tower_layout layout, const char *norm);

// Declares `module`.fc1 and `module`.fc2.
void wk_declare_mlp(wk_path path, const char *module, wk_mlp *mlp, int64_t in, int64_t inner, int64_t out);

// For `prepare`, in transformers' layout.
wk_status wk_prepare_tower(wk_model *model, wk_tower *tower);

// Takes x [batch, length, width] through the layers and the last norm, and gives its last `outputs` positions.
wk_tensor *wk_run_tower(const wk_tower *tower, wk_tensor *x, int64_t outputs);

wk_tensor *wk_tower_norm(const wk_tower *tower, wk_tensor *x, wk_weight_and_bias norm);
wk_tensor *wk_run_mlp(const wk_mlp *mlp, wk_activation activate, wk_tensor *x);

// How many of `count` sequences of `length` positions go in one pass.
int64_t wk_tower_batch(const wk_model *model, int64_t count, int64_t length);

// Gathers the results of such passes: puts `part` at row `first` of `all`, which is NULL at the start, and returns
// that.
wk_tensor *wk_place_rows(wk_tensor *all, int64_t count, int64_t first, wk_tensor *part);

#endif
