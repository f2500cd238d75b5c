// Runs passes that keep no state. Each is captured, which fuses it, and the last few are kept by the shape of their
// input, so that a shape that comes again is replayed without the cost of dispatch.
#ifndef WICK_MODELS_REPLAY_H
#define WICK_MODELS_REPLAY_H

#include <wick/model.h>

// A pass must depend on nothing but the model, the variant and its input.
typedef wk_tensor *wk_stateless_pass(const wk_model *model, int variant, wk_tensor *input);

// Gives pass(model, variant, input) as a tensor of the caller's own, which autograd has not recorded. The input is
// `data`, packed, on the host. Several threads may call this on one model.
wk_tensor *wk_replay(const wk_model *model, wk_stateless_pass *pass, int variant, wk_dtype dtype, wk_shape shape,
                     const void *data);

// The same, with variant 0, for an input on any device, which the pass gets in the model's dtype.
wk_tensor *wk_replay_on(const wk_model *model, wk_stateless_pass *pass, wk_tensor *input);

typedef struct wk_replays wk_replays;

// NULL, with an error, for want of memory.
wk_replays *wk_replays_new(void);
void wk_replays_free(wk_replays *replays);

#endif
