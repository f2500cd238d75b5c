// Lists of the user's functions: a keeper's hooks, and the filters of a node's output. Each is under its node's lock.
#ifndef WICK_AUTOGRAD_HOOKS_H
#define WICK_AUTOGRAD_HOOKS_H

#include "autograd/sum.h"

struct wk_hook {
    wk_grad_hook hook; // one of these two is NULL
    wk_grad_filter filter;
    void *context;
    void (*release)(void *context);

    atomic_long references;
    wk_hook *next; // a later one
    uint64_t serial;
};

wk_status wk_hooks_add(wk_node *node, wk_hook **list, wk_hook added);

// Removes the first with the same function and context, and says whether there was one.
bool wk_hooks_remove(wk_node *node, wk_hook **list, wk_hook like);

// Says whether there were any.
bool wk_hooks_clear(wk_node *node, wk_hook **list);

// Calls each in turn. A filter replaces `*gradient`, to which the caller has one reference.
wk_status wk_hooks_call(wk_node *node, wk_hook **list, wk_tensor **gradient);

#endif
