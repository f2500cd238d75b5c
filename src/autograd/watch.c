// Each thread's watcher.
#include "autograd/watch.h"

#include "autograd/node.h"

static _Thread_local wk_watcher current;
static _Thread_local uint64_t serial_at_start;

void wk_watch(const wk_watcher *watcher) {
    if (!current.notice) serial_at_start = wk_last_serial();
    current = watcher ? *watcher : (wk_watcher){0};
}

static bool is_older(const wk_tensor *tensor) {
    const wk_node *node = tensor->node;
    return !tensor->view.storage->capture && (!node || node->is_keeper || node->serial <= serial_at_start);
}

void wk_tell_watcher(wk_watched_event event, const wk_tensor *tensor) {
    const wk_watcher watcher = current;
    if (!watcher.notice) return;
    if (event == WK_TRACKED_INPUT && !(wk_is_tracked(tensor) && is_older(tensor))) return;

    current.notice = NULL;
    watcher.notice(watcher.context, event, (wk_tensor *)tensor);
    current.notice = watcher.notice;
}

bool wk_watcher_spares_leaves(void) {
    return current.spares_leaves;
}
