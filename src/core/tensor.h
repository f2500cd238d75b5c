// The tensor handle: a view, or an error in its place.
#ifndef WICK_CORE_TENSOR_H
#define WICK_CORE_TENSOR_H

#include "core/view.h"

// What a view that was made with recording off is a view of. It has no tie to that tensor's history.
enum { WK_NOT_CUT_OFF, WK_CUT_FROM_CONSTANT, WK_CUT_FROM_TRACKED };

struct wk_tensor {
    atomic_long references;
    wk_status status;    // WK_OK, unless this is an error tensor
    bool is_number;      // made by wk_number or its like
    const char *message; // an error tensor's cause
    wk_view view;        // all zeros in an error tensor

    // Its history, which src/autograd looks after.
    struct wk_node *_Atomic node;      // where its gradient goes, if it requires one
    struct wk_node *keeper;            // what holds its gradient
    wk_tensor *base;                   // for a view of floats, made while recording: the first tensor in its line
    struct wk_node *_Atomic base_node; // the base's node when `node` was made
    int output;                        // which of the node's outputs it is
    bool retains_grad;
    bool shares_input; // a custom gradient's output, over an input's memory
    atomic_uchar cut_off;
};

// Releases the history of a tensor that is dying.
void wk_end_history(wk_tensor *tensor);

// A new handle on `view`, owned like any result. It takes its own reference to the storage. Fails for a view that
// cuts through quantized blocks.
wk_tensor *wk_tensor_from_view(const wk_view *view);

// A contiguous tensor with undefined values, of a dtype and a shape that have been checked. It is the caller's, and in
// no scope; but an error tensor in its place is owned like any result.
wk_tensor *wk_new_tensor(wk_device *device, wk_dtype dtype, const wk_shape *shape);

// `tensor` again, as a result of its own: for an op that has nothing to do.
wk_tensor *wk_tensor_again(wk_tensor *tensor);

// Gives one of the caller's references to the innermost scope, if one is open. Returns the tensor, or an error tensor
// in its place.
wk_tensor *wk_scope_adopt(wk_tensor *tensor);

// Makes sure that the next of those cannot fail. False, with no error set, for lack of memory.
bool wk_scope_make_room(void);

// Gives up a result that was just made: releases it, unless a scope will.
void wk_scope_disown(wk_tensor *tensor);

// The error tensor that needs no memory and no owner.
wk_tensor *wk_no_memory_tensor(void);

#endif
