// LSTM and GRU in plain ops. One product projects all of a layer's inputs, and each step adds one for its state.
#include "nn/recurrent.h"

#include <wick/autograd.h>
#include <wick/functional.h>
#include <wick/ops.h>

#include "core/array.h"
#include "core/options.h"
#include "core/shape.h"
#include "nn/layer.h"

enum { MOST_LAYERS = 1024, MOST_GATES = 4 };

static const char FUNCTION[] = "wk_recur";

const char *const wk_recurrent_roles[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};

wk_status wk_read_recurrence(const char *function, wk_recurrence *network, wk_cell cell,
                             const wk_recurrent_options *given) {
    wk_recurrent_options options;
    *network = (wk_recurrence){.cell = cell};
    if (wk_read_options(function, &options, sizeof options, given) != WK_OK) return wk_last_status();
    if (cell != WK_LSTM && cell != WK_GRU) return wk_fail(WK_INVALID, "%s: %d is not a cell", function, (int)cell);
    if (options.layers < 0 || options.layers > MOST_LAYERS)
        return wk_fail(WK_INVALID, "%s: there can be 1 to %d layers, not %" PRId64, function, MOST_LAYERS,
                       options.layers);

    options.size = sizeof options;
    network->options = options;
    network->layers = options.layers > 0 ? (int)options.layers : 1;
    network->directions = options.bidirectional ? 2 : 1;
    network->gates = cell == WK_LSTM ? 4 : 3;
    network->tensors = options.no_bias ? 2 : 4;
    return wk_check_probability(function, options.dropout);
}

wk_shape wk_recurrent_shape(const wk_recurrence *network, int index) {
    const int64_t rows = network->gates * network->hidden;
    const int role = index % network->tensors;
    if (role >= WK_BIAS_IH) return WK_SHAPE(rows);
    if (role == WK_WEIGHT_HH) return WK_SHAPE(rows, network->hidden);
    return WK_SHAPE(rows, index < network->directions * network->tensors ? network->in
                                                                         : network->directions * network->hidden);
}

typedef struct cut {
    int count;
    int axis;
} cut;

static wk_status join_gradients(const wk_gradient_call *call) {
    const cut *made = call->context;
    call->input_grads[0] = wk_cat(call->output_grads, made->count, made->axis);
    return wk_check(call->input_grads[0]);
}

// Cuts x into equal parts along an axis. As separate views, each would have a gradient of all x's size, which over the
// steps of a sequence takes quadratic time.
static void cut_up(wk_tensor *x, int axis, int count, wk_tensor **parts) {
    const int64_t size = wk_size(x, axis) / count;
    const bool recording = wk_set_grad_enabled(false);
    for (int i = 0; i < count; i++) parts[i] = wk_narrow(x, axis, i * size, size);
    wk_set_grad_enabled(recording);
    if (!recording || !wk_requires_grad(x)) return;

    cut *made = malloc(sizeof *made);
    for (int i = 0; !made && i < count; i++) parts[i] = wk_no_memory_tensor();
    if (!made) return;

    *made = (cut){count, axis};
    wk_custom_gradient(&x, 1, parts, count,
                       WK_OPTIONS(wk_custom_gradient_options, .name = "wk_recur", .backward = join_gradients,
                                  .context = made, .release = free));
}

static wk_recurrent_state lstm_step(wk_tensor *from_input, wk_tensor *from_state, wk_recurrent_state state) {
    enum { INPUT, FORGET, CELL, OUTPUT };
    wk_tensor *gates[MOST_GATES];
    cut_up(wk_add(from_state, from_input), -1, 4, gates);

    wk_tensor *kept = wk_mul(wk_sigmoid(gates[FORGET]), state.cell);
    wk_tensor *cell = wk_add(kept, wk_mul(wk_sigmoid(gates[INPUT]), wk_tanh(gates[CELL])));
    return (wk_recurrent_state){wk_mul(wk_sigmoid(gates[OUTPUT]), wk_tanh(cell)), cell};
}

static wk_recurrent_state gru_step(wk_tensor *from_input, wk_tensor *from_state, wk_recurrent_state state) {
    enum { RESET, UPDATE, NEW };
    wk_tensor *x[MOST_GATES];
    wk_tensor *h[MOST_GATES];
    cut_up(from_input, -1, 3, x);
    cut_up(from_state, -1, 3, h);

    wk_tensor *reset = wk_sigmoid(wk_add(x[RESET], h[RESET]));
    wk_tensor *update = wk_sigmoid(wk_add(x[UPDATE], h[UPDATE]));
    wk_tensor *fresh = wk_tanh(wk_add(x[NEW], wk_mul(reset, h[NEW])));
    return (wk_recurrent_state){wk_add(fresh, wk_mul(update, wk_sub(state.hidden, fresh))), NULL};
}

// One direction of one layer, over x [length, batch, in] from a state [1, batch, hidden]. `steps` is room for a tensor
// a step.
static wk_tensor *sweep(const wk_recurrence *network, wk_tensor *x, wk_tensor *const *weights, bool reverse,
                        wk_recurrent_state *state, wk_tensor **steps, int length) {
    const bool biased = !network->options.no_bias;
    cut_up(wk_linear(x, weights[WK_WEIGHT_IH], biased ? weights[WK_BIAS_IH] : NULL), 0, length, steps);

    for (int i = 0; i < length; i++) {
        const int time = reverse ? length - 1 - i : i;
        const wk_scope scope = wk_scope_begin();
        wk_tensor *from_state = wk_linear(state->hidden, weights[WK_WEIGHT_HH], biased ? weights[WK_BIAS_HH] : NULL);
        *state = (network->cell == WK_LSTM ? lstm_step : gru_step)(steps[time], from_state, *state);

        wk_retain(state->cell);
        steps[time] = state->hidden = wk_scope_keep(scope, state->hidden);
        if (state->cell) state->cell = wk_scope_adopt(state->cell);
    }
    return wk_cat(steps, length, 0);
}

static wk_tensor *first_state(const wk_recurrence *network, wk_tensor *x, wk_tensor *given, int index) {
    if (given) return wk_narrow(given, 0, index, 1);
    return wk_zeros(wk_device_of(x), wk_dtype_of(x), WK_SHAPE(1, wk_size(x, 1), network->hidden));
}

// `room` takes two tensors for each layer and direction, and one for each step.
static wk_tensor *run(const wk_recurrence *network, wk_tensor *x, wk_tensor *const *weights, wk_recurrent_state *state,
                      wk_tensor **room, int length) {
    const wk_recurrent_options *options = &network->options;
    const int sweeps = network->layers * network->directions;
    wk_tensor **hiddens = room;
    wk_tensor **cells = hiddens + sweeps;

    if (options->batch_first) x = wk_transpose(x, 0, 1);
    for (int index = 0; index < sweeps;) {
        if (index > 0 && options->generator && options->dropout > 0)
            x = wk_dropout(x, options->dropout, options->generator);

        wk_tensor *halves[2] = {0};
        for (int direction = 0; direction < network->directions; direction++, index++) {
            wk_recurrent_state own = {first_state(network, x, state->hidden, index), NULL};
            if (network->cell == WK_LSTM) own.cell = first_state(network, x, state->cell, index);
            halves[direction] = sweep(network, x, weights, direction == 1, &own, cells + sweeps, length);
            weights += network->tensors;
            hiddens[index] = own.hidden;
            cells[index] = own.cell;
        }
        x = options->bidirectional ? wk_cat(halves, 2, -1) : halves[0];
        if (wk_check(x) != WK_OK) return x;
    }

    *state =
        (wk_recurrent_state){wk_cat(hiddens, sweeps, 0), network->cell == WK_LSTM ? wk_cat(cells, sweeps, 0) : NULL};
    if (wk_check(state->hidden) != WK_OK || (state->cell && wk_check(state->cell) != WK_OK)) return wk_error_tensor();
    return options->batch_first ? wk_transpose(x, 0, 1) : x;
}

static wk_status check_fit(const char *what, wk_tensor *x, wk_tensor *tensor, wk_shape shape) {
    const wk_status status = wk_check_alike(FUNCTION, WK_OP_LINEAR, 2, 2, (wk_tensor *[]){x, tensor});
    if (status != WK_OK) return status;
    if (wk_shapes_equal(wk_shape_of(tensor), shape)) return WK_OK;
    return wk_fail(WK_INVALID, "%s: for an input of %s, %s must be %s, not %s", FUNCTION, WK_SIZES_TEXT(x), what,
                   WK_SHAPE_TEXT(shape), WK_SIZES_TEXT(tensor));
}

static wk_status check(wk_recurrence *network, wk_tensor *x, int count, wk_tensor *const *weights,
                       const wk_recurrent_state *state) {
    if (!weights || count != wk_recurrent_count(network))
        return wk_fail(WK_INVALID, "%s: these options need %d weights, not %d", FUNCTION, wk_recurrent_count(network),
                       weights ? count : 0);

    wk_status status = wk_check_operands(FUNCTION, 2, 2, (wk_tensor *[]){x, weights[WK_WEIGHT_HH]});
    if (status != WK_OK) return status;

    const int64_t length = wk_size(x, network->options.batch_first);
    if (wk_rank(x) != 3 || length < 1 || length > INT32_MAX)
        return wk_fail(WK_INVALID, "%s: the input must be %s with a length of 1 or more, not %s", FUNCTION,
                       network->options.batch_first ? "[batch, length, in]" : "[length, batch, in]", WK_SIZES_TEXT(x));
    if (network->cell == WK_GRU && state->cell) return wk_fail(WK_INVALID, "%s: a GRU's state has no cell", FUNCTION);

    network->in = wk_size(x, 2);
    network->hidden = wk_axis_size(weights[WK_WEIGHT_HH], -1);
    for (int i = 0; status == WK_OK && i < count; i++)
        status = check_fit(wk_recurrent_roles[i % network->tensors], x, weights[i], wk_recurrent_shape(network, i));

    const wk_shape shape = WK_SHAPE((int64_t)network->layers * network->directions,
                                    wk_size(x, !network->options.batch_first), network->hidden);
    if (status == WK_OK && state->hidden) status = check_fit("the hidden state", x, state->hidden, shape);
    return status == WK_OK && state->cell ? check_fit("the cell state", x, state->cell, shape) : status;
}

wk_tensor *wk_recur(wk_cell cell, wk_tensor *x, wk_tensor *const *weights, int count, wk_recurrent_state *state,
                    const wk_recurrent_options *options) {
    const wk_scope scope = wk_scope_begin();
    wk_recurrent_state last = state ? *state : (wk_recurrent_state){0};
    wk_recurrence network;
    wk_status status = wk_read_recurrence(FUNCTION, &network, cell, options);
    if (status == WK_OK) status = check(&network, x, count, weights, &last);

    wk_tensor *y = NULL;
    if (status == WK_OK) {
        const int length = (int)wk_size(x, network.options.batch_first);
        wk_tensor **room = (wk_tensor **)calloc((size_t)count + (size_t)length, sizeof(wk_tensor *));
        y = room ? run(&network, x, weights, &last, room, length) : wk_no_memory_tensor();
        status = wk_check(y);
        free((void *)room);
    }
    if (status != WK_OK) y = last.hidden = last.cell = wk_error_tensor();
    if (!state) return wk_scope_keep(scope, y);

    *state = (wk_recurrent_state){wk_retain(last.hidden), cell == WK_GRU ? NULL : wk_retain(last.cell)};
    y = wk_scope_keep(scope, y);
    state->hidden = wk_scope_adopt(state->hidden);
    if (state->cell) state->cell = wk_scope_adopt(state->cell);
    return y;
}
