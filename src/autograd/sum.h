// The gradient of one result, while those of its uses arrive.
#ifndef WICK_AUTOGRAD_SUM_H
#define WICK_AUTOGRAD_SUM_H

#include "autograd/node.h"

// Starts as zeros, and owns its tensor.
typedef struct wk_running_sum {
    wk_tensor *total;

    // While parts of one axis arrive side by side, only entries `first` to `end` - 1 of it have been written.
    bool has_gaps;
    bool is_borrowed; // those came in this very memory, and the gaps may belong to others
    int axis;
    int64_t first;
    int64_t end;
} wk_running_sum;

// Whether the tensor is all of a storage that nothing else can see, given that the caller has one reference.
bool wk_is_ours_alone(const wk_tensor *tensor);

// Takes over one reference to `gradient`, which is in no scope.
wk_status wk_sum_add(wk_running_sum *sum, wk_tensor *gradient);

// Adds the gradient of a part of a tensor with the form `whole`.
wk_status wk_sum_add_part(wk_running_sum *sum, const wk_form *whole, const wk_part *part, wk_tensor *gradient);

// Makes `total` hold the sum so far, if anything has arrived.
wk_status wk_sum_settle(wk_running_sum *sum);

// A gradient summed, cast and moved to fit an input with this form, for the open scope. `op` names its maker.
wk_tensor *wk_conform(wk_tensor *gradient, const wk_form *form, const char *op);

#endif
