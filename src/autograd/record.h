// How an op is recorded. Once its operands are checked, it describes itself and does its work between two calls:
//
//     wk_record record = {WK_OP_FLIP, &wk_flip_rule, {x}, WK_SETTINGS(axes)};
//     wk_begin_record(&record);
//     return wk_end_record(&record, work(x, axes));
//
// Recording is off in between, so every path must reach the end. An op that is made of recorded ops needs none of this.
// One that hands a tracked tensor to a kernel without it fails, in wk_apply.
#ifndef WICK_AUTOGRAD_RECORD_H
#define WICK_AUTOGRAD_RECORD_H

#include <wick/autograd.h>

#include "autograd/rules.h"
#include "core/tensor.h"

// The tensor that a view shares its history with; else the tensor itself. wk_set_data may have parted the two.
static inline wk_tensor *wk_root_of(const wk_tensor *tensor) {
    return tensor->base && tensor->base->view.storage == tensor->view.storage ? tensor->base : (wk_tensor *)tensor;
}

// Whether the tensor, which may be NULL, requires a gradient.
static inline bool wk_is_tracked(const wk_tensor *tensor) {
    return tensor && (tensor->node || (tensor->base && wk_root_of(tensor)->node));
}

typedef struct wk_record {
    wk_op op;
    const wk_rule *rule; // NULL if there is none, and then a gradient that reaches the op is an error

    // The operands, and whatever else the rule reads. One that the work makes may be filled in before the end.
    wk_tensor *inputs[WK_RULE_INPUTS];

    const void *settings; // plain data, which is copied for the rule
    size_t settings_bytes;

    wk_tensor *const *list; // stands in for `inputs`, where there are more
    int list_count;

    wk_tensor *destination; // the input that an in-place form changes

    // The rest is the recorder's.
    bool active;
    wk_tensor *originals[WK_MAX_ARITY]; // copies of the inputs that the rule reads and the op overwrites
} wk_record;

#define WK_SETTINGS(value) .settings = &(value), .settings_bytes = sizeof(value)
#define WK_NO_SETTINGS .settings = NULL

void wk_begin_record(wk_record *record);

// The same for an op that may have a destination. It fails for one that cannot be changed, and then has no end.
wk_status wk_begin_record_in_place(const char *function, wk_record *record);

wk_tensor *wk_finish_record(wk_record *record, wk_tensor *result);

// `result` is the destination, a tensor that no one else has yet, or an error tensor. Returns it or an error tensor.
static inline wk_tensor *wk_end_record(wk_record *record, wk_tensor *result) {
    return record->active ? wk_finish_record(record, result) : result;
}

// A new tensor that shows `view` of x's memory, and shares x's history. The rule gets `settings`, which may be NULL.
wk_tensor *wk_record_view(wk_op op, const wk_rule *rule, wk_tensor *x, const wk_view *view, const wk_part *settings);

#endif
