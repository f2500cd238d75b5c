// A tensor that an op keeps for its gradient; or inside wk_recompute, the promise of one.
#ifndef WICK_AUTOGRAD_SAVED_H
#define WICK_AUTOGRAD_SAVED_H

#include "core/tensor.h"

typedef struct wk_region wk_region;

// All zeros if nothing is saved.
typedef struct wk_saved {
    wk_tensor *tensor;
    uint64_t version;
    wk_region *region; // the region that can make it again,
    size_t place;      // and its place among what that saves
} wk_saved;

wk_status wk_save_for_gradient(wk_saved *saved, const wk_tensor *tensor);

// A copy with references of its own.
wk_saved wk_saved_retain(wk_saved saved);
void wk_saved_release(wk_saved saved);

// Fails if the tensor has been changed in place. `op` names its saver.
wk_status wk_saved_check(const wk_saved *saved, const char *op);

// The tensor, for the open scope; an error tensor; or NULL if nothing is saved.
wk_tensor *wk_saved_fetch(const wk_saved *saved, const char *op);

// Sets the region whose function this thread is running, and returns the one before.
typedef struct wk_pass wk_pass;
wk_pass *wk_swap_pass(wk_pass *pass);

#endif
