// The sizes of a recurrent network, for wk_recur and its layer.
#ifndef WICK_NN_RECURRENT_H
#define WICK_NN_RECURRENT_H

#include <wick/recurrent.h>

// The tensors of one layer and direction.
enum { WK_WEIGHT_IH, WK_WEIGHT_HH, WK_BIAS_IH, WK_BIAS_HH };
extern const char *const wk_recurrent_roles[];

typedef struct wk_recurrence {
    wk_cell cell;
    wk_recurrent_options options;
    int layers;
    int directions;
    int gates;
    int tensors; // for each layer and direction
    int64_t in;
    int64_t hidden;
} wk_recurrence;

// Fills all but `in` and `hidden`.
wk_status wk_read_recurrence(const char *function, wk_recurrence *network, wk_cell cell,
                             const wk_recurrent_options *given);

static inline int wk_recurrent_count(const wk_recurrence *network) {
    return network->layers * network->directions * network->tensors;
}

wk_shape wk_recurrent_shape(const wk_recurrence *network, int index);

#endif
