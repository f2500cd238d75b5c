// Keepers: the nodes that hold tensors' gradients. A leaf's keeper is where the graph ends.
#ifndef WICK_AUTOGRAD_KEEPER_H
#define WICK_AUTOGRAD_KEEPER_H

#include "autograd/node.h"
#include "ops/operands.h"

// The tensor's keeper, which is made if need be. NULL, with an error set, if there is no memory.
wk_node *wk_keeper_of(wk_tensor *tensor);

// Says whether gradients that arrive are kept.
void wk_keeper_accept(wk_node *keeper, bool accepts);

// Gives it the layout of a tensor that has changed its memory.
void wk_keeper_reform(wk_node *keeper, const wk_tensor *tensor);

// For a tensor that has died: drops its gradient and its hooks.
void wk_keeper_close(wk_node *keeper);

// Adds to the gradient, and calls the hooks. Takes over one reference to `gradient`.
wk_status wk_keeper_add(wk_node *keeper, wk_tensor *gradient);

#endif
