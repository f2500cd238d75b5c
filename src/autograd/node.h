// The graph of recorded ops. A result owns its node, and a node those of its inputs. No node refers to a tensor that
// has a history, so there are no cycles.
#ifndef WICK_AUTOGRAD_NODE_H
#define WICK_AUTOGRAD_NODE_H

#include "autograd/record.h"
#include "autograd/saved.h"
#include "core/lock.h"

typedef struct wk_edge {
    wk_node *node; // NULL for a tensor that requires no gradient
    int output;
} wk_edge;

typedef struct wk_form {
    wk_view layout; // without its storage
    wk_device *device;
} wk_form;

typedef struct wk_input {
    wk_edge edge;
    wk_form form;
    wk_saved saved;
} wk_input;

typedef struct wk_hook wk_hook;

typedef struct wk_output {
    wk_form form;
    uint64_t version; // of its memory, for a custom gradient
    wk_node *keeper;  // if the gradient is retained; under the node's lock
    wk_hook *filters; // likewise
} wk_output;

struct wk_node {
    atomic_long references;
    uint64_t serial; // larger than that of any node that it leads to
    wk_op op;
    const char *name;
    const wk_rule *rule;
    bool is_keeper; // holds a tensor's gradient (keeper.h), and is a leaf's whole history

    void *settings;
    void (*release_settings)(void *settings);

    wk_lock lock; // for what is saved, which walks on several threads may share
    bool spent;   // it had saved something, and a walk has freed that
    wk_saved result;

    wk_node *next_to_free;
    int output_count;
    int input_count;
    wk_output *outputs;
    wk_input inputs[];
};

// A node with one reference, and otherwise zeros. NULL, with an error set, if there is no memory.
wk_node *wk_node_new(int input_count, int output_count, size_t settings_bytes);

// Both allow NULL.
wk_node *wk_node_retain(wk_node *node);
void wk_node_release(wk_node *node);

// No node that has been made has a larger one.
uint64_t wk_last_serial(void);

wk_form wk_form_of(const wk_tensor *tensor);

// Where a tensor's gradient goes, with no new reference. That may take a new node, for a view whose base has changed.
wk_status wk_edge_of(wk_tensor *tensor, wk_edge *edge);

// Makes `tensor`, which may be NULL, an input of the node.
wk_status wk_link_input(wk_node *node, int input, wk_tensor *tensor);

// Makes an output of the node the tensor's history, in place of any other. The node then counts as made.
void wk_set_history(wk_tensor *tensor, wk_node *node, int output);

// For an op that writes several tensors in place. The first fails for one that cannot be changed, and the second gives
// each that is not NULL its output of a node that has been made.
wk_status wk_check_in_place(const char *function, wk_tensor *destination, bool recorded);
wk_status wk_change_histories(int count, wk_tensor *const *tensors, wk_node *node);

// Parts a view from its base.
void wk_drop_base(wk_tensor *tensor);

// A handle on the same memory with no history, which is the caller's and in no scope. NULL, with an error set, if there
// is no memory.
wk_tensor *wk_alias(const wk_tensor *tensor);

#endif
