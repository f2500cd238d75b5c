// What wick.compile must know of autograd, and is exported for alone: which tensors a function reaches, and what it
// does with their gradients.
#ifndef WICK_AUTOGRAD_WATCH_H
#define WICK_AUTOGRAD_WATCH_H

#include <wick/tensor.h>

// Each is told before it happens.
typedef enum wk_watched_event {
    WK_TRACKED_INPUT,    // a recorded op takes a tensor whose memory and history are older than the watch
    WK_GRADIENT_READ,    // of any tensor that may have one
    WK_GRADIENT_SET,     // likewise
    WK_GRADIENTS_FILLED, // by wk_backward; there is no tensor
} wk_watched_event;

typedef struct wk_watcher {
    void (*notice)(void *context, wk_watched_event event, wk_tensor *tensor); // what it does itself is not watched
    void *context;
    bool spares_leaves; // walks leave out the leaves' filters, which a later walk will call
} wk_watcher;

// Makes a copy of `watcher` this thread's, or with NULL ends its watch.
WK_API void wk_watch(const wk_watcher *watcher);

void wk_tell_watcher(wk_watched_event event, const wk_tensor *tensor);
bool wk_watcher_spares_leaves(void);

// At the start of a custom gradient: whether what it saved is being freed, and so will never be read again.
WK_API bool wk_is_spending_saved(void);

#endif
