// The gradient rules, with the order of each one's inputs and its settings.
#ifndef WICK_AUTOGRAD_RULES_H
#define WICK_AUTOGRAD_RULES_H

#include <wick/functional.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "autograd/rule.h"

// elementwise.c and activations.c: a formula's operands, and its settings as doubles. NULL for an op with no rule.
const wk_rule *wk_elementwise_rule(wk_op op);
const wk_rule *wk_activation_rule(wk_op op);
extern const wk_rule wk_clamp_below_rule, wk_clamp_above_rule; // x, bound

// views.c: x, with a wk_part.

// The entries `start`, `start + step` and so on of an axis. Other views have their own use for some of the fields.
typedef struct wk_part {
    int axis;
    int64_t start;
    int64_t length;
    int64_t step;
    bool drops_axis;
    int8_t order[WK_MAX_RANK]; // axis i of x became this axis
} wk_part;

extern const wk_rule wk_part_rule; // has no function, since the walk joins the parts' gradients itself
extern const wk_rule wk_identity_rule, wk_reshape_rule, wk_permute_rule, wk_unfold_rule, wk_strided_rule;
extern const wk_rule wk_copy_rule;      // destination, source
extern const wk_rule wk_overwrite_rule; // a base as it was, and the new values of a view of it

// shapes.c
typedef struct wk_pad_settings {
    wk_shape before;
    wk_shape after;
    wk_pad_mode mode;
} wk_pad_settings;

typedef struct wk_roll_settings {
    wk_shape shifts;
    wk_shape axes;
} wk_roll_settings;

extern const wk_rule wk_join_rule;     // the parts; int axis
extern const wk_rule wk_repeat_rule;   // x; wk_shape counts
extern const wk_rule wk_flip_rule;     // x; wk_shape axes
extern const wk_rule wk_triangle_rule; // x; int64_t diagonal
extern const wk_rule wk_roll_rule, wk_pad_rule;

// reduce.c: x
typedef struct wk_reduce_settings {
    unsigned axes;  // a bit for each
    int64_t length; // of a line
    double number;  // a norm's order, or what is taken from the length before dividing by it
} wk_reduce_settings;

const wk_rule *wk_reduce_rule(wk_op op);
extern const wk_rule wk_cumsum_rule; // int axis

// softmax.c: x; int axis
extern const wk_rule wk_softmax_rule, wk_log_softmax_rule;

// norms.c: x, (weight), (bias); for group and batch norm, then the variances, means and (drifts) that it used
typedef struct wk_norm_settings {
    double epsilon;
    int64_t groups;
    bool is_fixed; // the statistics did not come from x
} wk_norm_settings;

extern const wk_rule wk_rms_norm_rule, wk_layer_norm_rule, wk_group_norm_rule, wk_batch_norm_rule;

// indexing.c: x, (source), indices; int axis. Those that index several axes have a list of indices, and a bool that
// says whether the values are added.
extern const wk_rule wk_index_select_rule, wk_index_add_rule, wk_gather_rule, wk_scatter_rule, wk_index_rule,
    wk_index_put_rule;
extern const wk_rule wk_masked_select_rule; // x, mask

// embedding.c: table, ids; int64_t padding row, or -1
extern const wk_rule wk_embedding_rule;

// losses.c: the inputs of core/ops/loss.h's calls, and a class loss's records; wk_loss_attributes
extern const wk_rule wk_pair_loss_rule, wk_class_loss_rule, wk_dropout_rule;

// matmul.c
extern const wk_rule wk_matmul_rule; // a, b
extern const wk_rule wk_linear_rule; // x, weight, (bias)

// convolution.c: x, weight, (bias), with a batch axis and two spatial ones
typedef struct wk_convolution_settings {
    wk_sliding axes[2];
    int64_t groups;
    bool transposed;
} wk_convolution_settings;

extern const wk_rule wk_convolution_rule;

// resample.c: x [planes, height, width]; wk_spatial_attributes
extern const wk_rule wk_max_pool_rule, wk_avg_pool_rule, wk_filter_rule;

// rope.c: x, cosines, sines; wk_rope_pairing
extern const wk_rule wk_rope_rule;

// attention.c: q, k, v, (key_lengths), (mask), as the caller gave them but with the heads apart; wk_attributes
extern const wk_rule wk_attention_rule;

// linear_attention.c: q, k, v, (lengths), likewise; wk_linear_attention_options, whose tensors must not be used
extern const wk_rule wk_linear_attention_rule;

#endif
