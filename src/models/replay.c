// A model's recently captured passes.
#include "models/replay.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <wick/autograd.h>
#include <wick/graph.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "core/lock.h"
#include "core/shape.h"
#include "hub/paths.h"
#include "models/architecture.h"

// A graph holds its temporaries, whose size goes with its input's, so the inputs that are kept are bounded too, for
// each function, whose newest pass stays whatever its size. On the CPU only a small pass takes so little time that its
// capture counts.
enum { MOST_PASSES = 16, MOST_VALUES_ON_GPU = 1 << 15, MOST_VALUES_ON_HOST = 1 << 11 };

typedef struct captured_pass {
    wk_stateless_pass *pass;
    int variant;
    wk_dtype dtype;
    wk_shape shape;
    bool on_host;

    wk_graph *graph;
    wk_tensor *input;
    wk_tensor *output;
} captured_pass;

// A thread takes a pass off the list while it uses it.
struct wk_replays {
    wk_lock lock;
    int count;
    captured_pass passes[MOST_PASSES]; // the oldest first
};

// A list that was being changed at a fork is given up.
static void lock_list(wk_replays *replays) {
    if (wk_lock_take_in(&replays->lock, getpid())) replays->count = 0;
}

static void forget(captured_pass *captured) {
    wk_graph_free(captured->graph);
    wk_release(captured->input);
    wk_release(captured->output);
}

static void remove_at(wk_replays *replays, int index) {
    captured_pass *place = &replays->passes[index];
    memmove(place, place + 1, (size_t)(--replays->count - index) * sizeof *place);
}

static bool is_same(const captured_pass *a, const captured_pass *b) {
    return a->pass == b->pass && a->variant == b->variant && a->dtype == b->dtype &&
           wk_shapes_equal(a->shape, b->shape);
}

static int64_t input_values(const captured_pass *captured) {
    int64_t values = 1;
    for (int axis = 0; axis < captured->shape.rank; axis++) values *= captured->shape.sizes[axis];
    return values;
}

// Forgets the oldest passes until `next` fits. The lock is held.
static void make_room(wk_replays *replays, const captured_pass *next) {
    const int64_t most = next->on_host ? MOST_VALUES_ON_HOST : MOST_VALUES_ON_GPU;
    int64_t values = input_values(next);
    int kept = 1;

    for (int index = replays->count - 1; index >= 0; index--) {
        captured_pass *earlier = &replays->passes[index];
        const bool competes = earlier->pass == next->pass;
        if (competes) values += input_values(earlier);
        if (kept < MOST_PASSES && !(competes && values > most)) {
            kept++;
        } else {
            forget(earlier);
            remove_at(replays, index);
        }
    }
}

// Fills in `wanted` if it is on the list. Otherwise room is made now, so that its capture can reuse the memory.
static bool take(wk_replays *replays, captured_pass *wanted) {
    lock_list(replays);
    int index = 0;
    while (index < replays->count && !is_same(&replays->passes[index], wanted)) index++;

    const bool found = index < replays->count;
    if (found) {
        *wanted = replays->passes[index];
        remove_at(replays, index);
    } else {
        make_room(replays, wanted);
    }
    wk_lock_give(&replays->lock);
    return found;
}

static void put_back(wk_replays *replays, const captured_pass *captured) {
    lock_list(replays);
    make_room(replays, captured);
    replays->passes[replays->count++] = *captured;
    wk_lock_give(&replays->lock);
}

static wk_status capture(const wk_model *model, captured_pass *captured) {
    const wk_scope scope = wk_scope_begin();
    captured->input = wk_retain(wk_empty(model->device, captured->dtype, captured->shape));
    if (wk_check(captured->input) != WK_OK || wk_capture_begin(model->device) != WK_OK) {
        wk_scope_end(scope);
        return wk_last_status();
    }

    const bool recording = wk_set_grad_enabled(false);
    captured->output = wk_retain(captured->pass(model, captured->variant, captured->input));
    wk_set_grad_enabled(recording);
    wk_scope_end(scope);

    captured->graph = wk_capture_end();
    return captured->graph ? wk_check(captured->output) : wk_last_status();
}

// Takes the pass off the list, or captures it.
static wk_status obtain(const wk_model *model, captured_pass *captured) {
    captured->on_host = wk_is_on_host(model);
    return take(model->replays, captured) ? WK_OK : capture(model, captured);
}

// Runs a pass whose input has been filled with `status`, and gives it up.
static wk_tensor *finish(const wk_model *model, captured_pass *captured, wk_status status) {
    if (status == WK_OK) status = wk_graph_run(captured->graph);

    wk_tensor *result = status == WK_OK ? wk_clone(captured->output) : wk_error_tensor();
    if (status == WK_OK)
        put_back(model->replays, captured);
    else
        forget(captured);
    return result;
}

wk_tensor *wk_replay(const wk_model *model, wk_stateless_pass *pass, int variant, wk_dtype dtype, wk_shape shape,
                     const void *data) {
    captured_pass captured = {.pass = pass, .variant = variant, .dtype = dtype, .shape = shape};
    wk_status status = obtain(model, &captured);
    if (status == WK_OK) status = wk_write(captured.input, data, wk_dtype_bytes(dtype, input_values(&captured)));
    return finish(model, &captured, status);
}

wk_tensor *wk_replay_on(const wk_model *model, wk_stateless_pass *pass, wk_tensor *input) {
    if (wk_check(input) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    captured_pass captured = {.pass = pass, .dtype = model->dtype, .shape = wk_shape_of(input)};
    wk_status status = obtain(model, &captured);
    if (status == WK_OK) status = wk_check(wk_copy_(captured.input, wk_detach(input)));
    return wk_scope_keep(scope, finish(model, &captured, status));
}

wk_replays *wk_replays_new(void) {
    return wk_new(sizeof(wk_replays));
}

void wk_replays_free(wk_replays *replays) {
    if (!replays) return;

    lock_list(replays);
    for (int i = 0; i < replays->count; i++) forget(&replays->passes[i]);
    wk_lock_give(&replays->lock);
    wk_lock_end(&replays->lock);
    free(replays);
}
