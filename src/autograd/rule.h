// What a gradient rule is, and the helpers that rules share.
//
// A rule runs in a scope, with recording off. It passes failures on as error tensors. The walk sums each gradient over
// the axes along which its input was broadcast, and gives it the input's dtype and device.
#ifndef WICK_AUTOGRAD_RULE_H
#define WICK_AUTOGRAD_RULE_H

#include "core/op_table.h"
#include "core/view.h"

enum { WK_RULE_INPUTS = 6 };

// The things that an op can save.
#define WK_INPUT(index) (1U << (index))
#define WK_RESULT (1U << 31)

typedef struct wk_node wk_node;

// One op's turn in the walk. Its arrays have an entry for each input, and at least WK_RULE_INPUTS.
typedef struct wk_step {
    wk_op op;
    int count;
    const void *settings;

    wk_tensor *grad; // of the result, with its shape and dtype, in any layout; it may be broadcast
    bool owns_grad;  // it is dense, and no one else has it, so the rule may overwrite it

    wk_tensor *const *inputs; // NULL where not saved
    wk_tensor *result;        // likewise
    bool owns_first_input;    // as `owns_grad`; no later walk will need it

    const bool *needed;
    wk_tensor **grads; // to fill where needed; others are ignored. They may be views of `grad` or of one another.

    wk_tensor *const *output_grads; // for a custom gradient; NULL where nothing arrived
    const wk_node *node;
} wk_step;

typedef struct wk_rule {
    void (*backward)(const wk_step *step);
    uint32_t reads[WK_RULE_INPUTS]; // what is saved if this input requires a gradient
    uint32_t always_reads;
} wk_rule;

// An input's dtype, sizes, strides and offset, saved or not. It has no storage.
const wk_view *wk_input_layout(const wk_step *step, int input);
wk_shape wk_input_shape(const wk_step *step, int input);

// Zeros in an input's shape, like the gradient. The first can be written; the second is one broadcast element.
wk_tensor *wk_zeros_for(const wk_step *step, int input);
wk_tensor *wk_no_change_for(const wk_step *step, int input);

// The gradient, or a copy if the rule may not overwrite it.
wk_tensor *wk_writable_grad(const wk_step *step);

// `factor` times the gradient. The factor is a new tensor, and may be overwritten.
wk_tensor *wk_times_grad(const wk_step *step, wk_tensor *factor);

// x in f32 if it is of a half type, else x itself. NULL stays NULL.
wk_tensor *wk_widened(wk_tensor *x);

// Whether the kernels of core/ops/gradient.h take a gradient like this one. Formulas of other ops serve the rest.
bool wk_has_fused_gradient(const wk_tensor *grad);

// x with zeros where `mask` holds.
wk_tensor *wk_zero_where(wk_tensor *mask, wk_tensor *x);

// x summed over the axes along which `shape` broadcasts to it.
wk_tensor *wk_sum_to(wk_tensor *x, wk_shape shape);

// Whether each place from a view's first element to its last holds exactly one element.
bool wk_is_dense(const wk_view *view);

// Whether two views of one shape have the same strides, where those matter.
bool wk_same_strides(const wk_view *a, const wk_view *b);

#endif
