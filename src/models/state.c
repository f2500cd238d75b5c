// A batch of sequences with its KV cache, and the two kinds of pass that extend them: a feed, which runs a graph once
// for each chunk of one sequence, and a step, whose graph is captured once and replayed.
#include "models/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/autograd.h>
#include <wick/graph.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "models/architecture.h"
#include "text/sampler.h"

enum {
    // Tokens in one pass. More would not run faster, and would hold more activations.
    CPU_CHUNK = 512,
    GPU_CHUNK = 4096,
};

// The rows of a step's one input tensor, which a single write refreshes. Inputs are i64, as the ops take them: a cast
// in each layer would stand between calls that fuse.
enum { INPUT_IDS, INPUT_POSITIONS, INPUT_STARTS, INPUT_KEY_LENGTHS, INPUT_ROWS };

typedef struct token_sequence {
    int32_t *tokens;
    int64_t length;
    int64_t room;
} token_sequence;

typedef struct captured_step {
    wk_graph *graph;
    int64_t shortlist_size;
    wk_tensor *inputs; // [INPUT_ROWS, batch]
    wk_step_results results;
} captured_step;

struct wk_state {
    wk_model *model;
    int64_t batch;
    int64_t capacity; // above every length, so that a sequence that sits a step out has a place to write to
    token_sequence *sequences;
    wk_kv_memory *caches;
    int64_t *step_inputs;
    captured_step step;
};

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static void forget_step(captured_step *step) {
    wk_graph_free(step->graph);
    wk_release(step->inputs);
    wk_release(step->results.logits);
    wk_release(step->results.shortlist);
    *step = (captured_step){0};
}

// The cache

// A failure part of the way leaves some layers with more room than `state->capacity`, which does no harm.
static wk_status grow(wk_state *state, int64_t capacity) {
    const wk_model *model = state->model;
    char purpose[96];
    snprintf(purpose, sizeof purpose, "a KV cache of %" PRId64 " x %" PRId64 " tokens", state->batch, capacity);
    const double tokens = (double)(state->batch * (capacity - state->capacity));
    wk_status status =
        wk_require_memory(model->device, tokens * (double)wk_model_size(model, WK_MODEL_CACHE_BYTES), purpose);
    if (status != WK_OK) return status;

    int64_t used = 0;
    for (int64_t index = 0; index < state->batch; index++)
        if (state->sequences[index].length > used) used = state->sequences[index].length;

    forget_step(&state->step);
    const wk_shape shape = WK_SHAPE(state->batch, model->kv_heads, capacity, model->head_dim);
    for (int64_t layer = 0; layer < model->layers && status == WK_OK; layer++) {
        status = wk_kv_enlarge(&state->caches[layer], model->device, model->dtype, shape, used);

        // Nothing will ask for the old size again, so the pool would keep a second cache's worth for no use.
        if (state->capacity) wk_empty_cache(model->device);
    }

    if (status == WK_OK) state->capacity = capacity;
    return status;
}

wk_status wk_state_reserve(wk_state *state, int64_t length) {
    const int64_t context = state->model->context;
    if (smaller(length, context) < state->capacity) return WK_OK;
    return grow(state, wk_kv_next_capacity(state->capacity, smaller(length, context) + 1, context + 1));
}

// Passes

static wk_status check_sequence(const char *function, const wk_state *state, int64_t index) {
    if (!state) return wk_fail_null(function, "state");
    if (index >= 0 && index < state->batch) return WK_OK;
    return wk_fail(WK_INVALID, "%s: there is no sequence %" PRId64 " in a batch of %" PRId64, function, index,
                   state->batch);
}

// Copies tokens, which may be the sequence's own, to just past its end. NULL stands for as many WK_NO_TOKEN.
static wk_status store(token_sequence *target, const int32_t *tokens, int64_t count) {
    int32_t *storage = target->tokens;
    if (target->length + count > target->room) {
        const int64_t room = 2 * (target->length + count);
        storage = malloc((size_t)room * sizeof *storage);
        if (!storage) return wk_fail(WK_NO_MEMORY, "out of memory for %" PRId64 " tokens", room);
        if (target->length) memcpy(storage, target->tokens, (size_t)target->length * sizeof *storage);
        target->room = room;
    }

    if (tokens) memmove(storage + target->length, tokens, (size_t)count * sizeof *tokens);
    for (int64_t i = 0; !tokens && i < count; i++) storage[target->length + i] = WK_NO_TOKEN;
    if (storage != target->tokens) free(target->tokens);
    target->tokens = storage;
    return WK_OK;
}

// Readies new tokens, or with NULL the places of embeddings, for a pass. They join the sequence only when its length is
// raised.
static wk_status stage(wk_state *state, token_sequence *target, const int32_t *tokens, size_t count) {
    const wk_model *model = state->model;
    if (count > (size_t)(model->context - target->length))
        return wk_fail(WK_INVALID, "%zu tokens after %" PRId64 " would pass the model's context of %" PRId64, count,
                       target->length, model->context);

    for (size_t i = 0; tokens && i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= model->vocabulary)
            return wk_fail(WK_INVALID, "the token id %" PRId32 " is outside the model's vocabulary of %" PRId64,
                           tokens[i], model->vocabulary);

    const wk_status status = store(target, tokens, (int64_t)count);
    return status == WK_OK ? wk_state_reserve(state, target->length + (int64_t)count) : status;
}

// The tokens and their positions, as [2, count].
static wk_tensor *chunk_inputs(wk_device *device, const int32_t *tokens, int64_t start, int64_t count) {
    int64_t *values = malloc(2 * (size_t)count * sizeof *values);
    if (!values) {
        wk_fail(WK_NO_MEMORY, "wk_state_feed: out of memory");
        return wk_error_tensor();
    }

    for (int64_t i = 0; i < count; i++) {
        values[i] = tokens[i];
        values[count + i] = start + i;
    }
    wk_tensor *inputs = wk_from_data(device, WK_I64, WK_SHAPE(2, count), values);
    free(values);
    return inputs;
}

// Ends a capture whose last op gave `result`.
static wk_graph *end_capture(wk_scope scope, wk_tensor *result) {
    wk_retain(result);
    wk_scope_end(scope);
    wk_graph *graph = wk_capture_end();

    // A failed capture has given the first cause, which a later op's complaint about its sizes must not hide.
    if (graph && wk_check(result) != WK_OK) {
        wk_graph_free(graph);
        graph = NULL;
    }
    wk_release(result);
    return graph;
}

// Runs the tokens that stand at `start` and after, or `embeddings` [1, count, width] in their place, and writes the
// last positions' logits to `logits` [outputs, vocabulary].
static wk_status run_chunk(wk_state *state, int64_t index, int64_t start, int64_t count, wk_tensor *embeddings,
                           wk_tensor *logits) {
    const wk_model *model = state->model;
    wk_scope scope = wk_scope_begin();
    wk_tensor *inputs = chunk_inputs(model->device, state->sequences[index].tokens + start, start, count);
    if (wk_check(inputs) != WK_OK || wk_capture_begin(model->device) != WK_OK) {
        wk_scope_end(scope);
        return wk_last_status();
    }

    const wk_pass pass = {.ids = wk_narrow(inputs, 0, 0, 1),
                          .positions = wk_narrow(inputs, 0, 1, 1),
                          .outputs = wk_size(logits, 0),
                          .embeddings = embeddings,
                          .caches = state->caches,
                          .first_sequence = index,
                          .span = start + count,
                          .starts = wk_narrow(wk_select(inputs, 0, 1), 0, 0, 1)};
    wk_tensor *results = wk_squeeze(wk_infer(model, &pass), 0);
    wk_graph *graph = end_capture(scope, wk_copy_(logits, results));
    if (!graph) return wk_last_status();

    const wk_span_id span = wk_span_begin("prefill");
    const wk_status status = wk_graph_run(graph);
    wk_span_end(span);
    wk_graph_free(graph);
    return status;
}

// Either `tokens` or `embeddings` is NULL.
static wk_tensor *feed(wk_state *state, const int32_t *tokens, wk_tensor *embeddings, size_t token_count,
                       const wk_feed_options *options) {
    const wk_model *model = state->model;
    token_sequence *target = &state->sequences[options->sequence];
    if (stage(state, target, tokens, token_count) != WK_OK) return wk_error_tensor();
    const int64_t count = (int64_t)token_count;

    // Chunks of one size reuse each other's buffers, and leave no short one to run slowly at the end.
    const int64_t most = strcmp(wk_device_name(model->device), "cpu") == 0 ? CPU_CHUNK : GPU_CHUNK;
    const int64_t chunks = (count + most - 1) / most;
    const int64_t chunk = (count + chunks - 1) / chunks;

    wk_tensor *logits = wk_empty(model->device, WK_F32, WK_SHAPE(options->all_logits ? count : 1, model->vocabulary));
    if (wk_check(logits) != WK_OK) return logits;

    for (int64_t done = 0; done < count; done += chunk) {
        const int64_t size = smaller(chunk, count - done);
        wk_tensor *rows = options->all_logits ? wk_narrow(logits, 0, done, size) : logits;
        wk_tensor *part = embeddings ? wk_narrow(embeddings, 1, done, size) : NULL;
        if (wk_check(rows) != WK_OK || (part && wk_check(part) != WK_OK) ||
            run_chunk(state, options->sequence, target->length + done, size, part, rows) != WK_OK)
            return wk_error_tensor();
    }

    if (!options->all_logits) logits = wk_select(logits, 0, 0);
    if (wk_check(logits) == WK_OK) target->length += count;
    return logits;
}

wk_tensor *wk_state_feed(wk_state *state, const int32_t *tokens, size_t count, const wk_feed_options *given) {
    wk_feed_options options;
    if (wk_read_options("wk_state_feed", &options, sizeof options, given) != WK_OK ||
        check_sequence("wk_state_feed", state, options.sequence) != WK_OK)
        return wk_error_tensor();

    if (!tokens || !count) {
        wk_fail(WK_INVALID, "wk_state_feed: there are no tokens to feed");
        return wk_error_tensor();
    }

    wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, feed(state, tokens, NULL, count, &options));
}

static wk_status check_embeddings(const char *function, const wk_model *model, const wk_tensor *embeddings) {
    if (!embeddings) return wk_fail(WK_INVALID, "%s: the embeddings are NULL", function);
    if (wk_check(embeddings) != WK_OK) return wk_last_status();

    const wk_dtype dtype = wk_dtype_of(embeddings);
    if (dtype < WK_F16 || dtype > WK_F64)
        return wk_fail(WK_INVALID, "%s: the embeddings must be floats, not %s", function, wk_dtype_name(dtype));
    if (wk_rank(embeddings) != 2 || !wk_size(embeddings, 0) || wk_size(embeddings, 1) != model->width)
        return wk_fail(WK_INVALID, "%s: the embeddings must be [count, %" PRId64 "], and not empty", function,
                       model->width);
    return WK_OK;
}

wk_tensor *wk_state_feed_embeddings(wk_state *state, wk_tensor *embeddings, const wk_feed_options *given) {
    const char *function = "wk_state_feed_embeddings";
    wk_feed_options options;
    if (wk_read_options(function, &options, sizeof options, given) != WK_OK ||
        check_sequence(function, state, options.sequence) != WK_OK ||
        check_embeddings(function, state->model, embeddings) != WK_OK)
        return wk_error_tensor();

    wk_scope scope = wk_scope_begin();
    wk_tensor *inputs =
        wk_unsqueeze(wk_to(wk_cast(wk_detach(embeddings), state->model->dtype), state->model->device), 0);
    if (wk_check(inputs) != WK_OK) return wk_scope_keep(scope, inputs);
    return wk_scope_keep(scope, feed(state, NULL, inputs, (size_t)wk_size(embeddings, 0), &options));
}

static wk_status capture_step(wk_state *state, int64_t shortlist_size) {
    const wk_model *model = state->model;
    captured_step *step = &state->step;
    forget_step(step);

    wk_scope scope = wk_scope_begin();
    step->inputs = wk_retain(wk_empty(model->device, WK_I64, WK_SHAPE(INPUT_ROWS, state->batch)));
    if (wk_check(step->inputs) != WK_OK || wk_capture_begin(model->device) != WK_OK) {
        wk_scope_end(scope);
        return wk_last_status();
    }

    const wk_pass pass = {.ids = wk_unsqueeze(wk_select(step->inputs, 0, INPUT_IDS), 1),
                          .positions = wk_unsqueeze(wk_select(step->inputs, 0, INPUT_POSITIONS), 1),
                          .outputs = 1,
                          .caches = state->caches,
                          .span = state->capacity,
                          .starts = wk_select(step->inputs, 0, INPUT_STARTS),
                          .key_lengths = wk_select(step->inputs, 0, INPUT_KEY_LENGTHS)};
    wk_step_results *results = &step->results;
    results->logits = wk_retain(wk_squeeze(wk_infer(model, &pass), 1));
    if (shortlist_size) results->shortlist = wk_retain(wk_shortlist(results->logits, shortlist_size));

    step->shortlist_size = shortlist_size;
    step->graph = end_capture(scope, shortlist_size ? results->shortlist : results->logits);
    return step->graph ? WK_OK : wk_last_status();
}

wk_status wk_state_advance(wk_state *state, const int32_t *tokens, int64_t shortlist_size, wk_step_results *results) {
    const int64_t batch = state->batch;
    int64_t *inputs = state->step_inputs;

    // A sequence that sits the step out writes past its end, and attends to its first key alone, which is cheap.
    for (int64_t index = 0; index < batch; index++) {
        token_sequence *target = &state->sequences[index];
        const bool active = tokens[index] != WK_NO_TOKEN;
        if (active && stage(state, target, &tokens[index], 1) != WK_OK) return wk_last_status();

        const int64_t position = active ? target->length : 0;
        inputs[INPUT_IDS * batch + index] = active ? target->tokens[position] : 0;
        inputs[INPUT_POSITIONS * batch + index] = position;
        inputs[INPUT_STARTS * batch + index] = target->length;
        inputs[INPUT_KEY_LENGTHS * batch + index] = position + 1;
    }

    captured_step *step = &state->step;
    wk_status status = wk_state_reserve(state, 0);
    if (status == WK_OK && (!step->graph || step->shortlist_size != shortlist_size))
        status = capture_step(state, shortlist_size);
    if (status == WK_OK) status = wk_write(step->inputs, inputs, INPUT_ROWS * (size_t)batch * sizeof *inputs);
    const wk_span_id span = wk_span_begin("decode");
    if (status == WK_OK) status = wk_graph_run(step->graph);
    wk_span_end(span);
    if (status != WK_OK) return status;

    for (int64_t index = 0; index < batch; index++) state->sequences[index].length += tokens[index] != WK_NO_TOKEN;
    *results = step->results;
    return WK_OK;
}

wk_tensor *wk_state_step(wk_state *state, const int32_t *tokens, size_t count) {
    if (check_sequence("wk_state_step", state, 0) != WK_OK) return wk_error_tensor();
    if (!tokens || count != (size_t)state->batch) {
        wk_fail(WK_INVALID, "wk_state_step: got %zu tokens for a batch of %" PRId64, tokens ? count : 0, state->batch);
        return wk_error_tensor();
    }

    wk_scope scope = wk_scope_begin();
    wk_tensor *logits = wk_empty(state->model->device, WK_F32, WK_SHAPE(state->batch, state->model->vocabulary));
    wk_step_results results = {0};
    if (wk_check(logits) != WK_OK || wk_state_advance(state, tokens, 0, &results) != WK_OK)
        return wk_scope_keep(scope, wk_error_tensor());

    logits = wk_copy_(logits, results.logits);
    for (int64_t index = 0; index < state->batch && wk_check(logits) != WK_OK; index++)
        state->sequences[index].length = state->step_inputs[INPUT_STARTS * state->batch + index];
    return wk_scope_keep(scope, logits);
}

// The state itself

static wk_status check_options(const wk_model *model, const wk_state_options *options) {
    if (!model) return wk_fail_null("wk_state_new", "model");
    if (!model->architecture->forward) return wk_require_task(model, WK_TASK_GENERATE, "wk_state_new");
    if (options->batch < 0 || options->batch > WK_MAX_BATCH)
        return wk_fail(WK_INVALID, "wk_state_new: a batch is from 1 to %d, not %" PRId64, WK_MAX_BATCH, options->batch);
    if (options->capacity < 0) return wk_fail(WK_INVALID, "wk_state_new: the capacity is negative");
    return WK_OK;
}

wk_state *wk_state_new(wk_model *model, const wk_state_options *given) {
    wk_state_options options;
    if (wk_read_options("wk_state_new", &options, sizeof options, given) != WK_OK) return NULL;
    if (check_options(model, &options) != WK_OK) return NULL;

    wk_state *state = calloc(1, sizeof *state);
    if (state) {
        atomic_fetch_add(&model->references, 1);
        state->model = model;
        state->batch = options.batch ? options.batch : 1;
        state->sequences = calloc((size_t)state->batch, sizeof *state->sequences);
        state->caches = calloc((size_t)model->layers, sizeof *state->caches);
        state->step_inputs = calloc(INPUT_ROWS * (size_t)state->batch, sizeof *state->step_inputs);
    }

    if (!state || !state->sequences || !state->caches || !state->step_inputs)
        wk_fail(WK_NO_MEMORY, "wk_state_new: out of memory");
    else if (!options.capacity || wk_state_reserve(state, options.capacity) == WK_OK)
        return state;

    wk_state_free(state);
    return NULL;
}

void wk_state_free(wk_state *state) {
    if (!state) return;

    forget_step(&state->step);
    for (int64_t layer = 0; state->caches && layer < state->model->layers; layer++)
        wk_kv_release(&state->caches[layer]);
    for (int64_t index = 0; state->sequences && index < state->batch; index++) free(state->sequences[index].tokens);

    wk_model_close(state->model);
    free(state->step_inputs);
    free(state->caches);
    free(state->sequences);
    free(state);
}

wk_status wk_state_recover(wk_state *state, wk_status failure) {
    const wk_earlier_error first = wk_remember_error();
    if (wk_synchronize(state->model->device) == WK_DEVICE || failure == WK_DEVICE) {
        forget_step(&state->step);
        for (int64_t index = 0; index < state->batch; index++) state->sequences[index].length = 0;
    }

    wk_restore_error(&first, WK_OK);
    return failure;
}

const wk_model *wk_state_model(const wk_state *state) {
    return state->model;
}

int64_t wk_state_batch(const wk_state *state) {
    return state->batch;
}

const int32_t *wk_state_tokens(const wk_state *state, int64_t sequence, size_t *count) {
    static const int32_t none[1];

    if (count) *count = 0;
    if (check_sequence("wk_state_tokens", state, sequence) != WK_OK) return NULL;

    const token_sequence *found = &state->sequences[sequence];
    if (count) *count = (size_t)found->length;
    return found->tokens ? found->tokens : none;
}

wk_status wk_state_rewind(wk_state *state, int64_t sequence, size_t count) {
    if (check_sequence("wk_state_rewind", state, sequence) != WK_OK) return wk_last_status();

    token_sequence *target = &state->sequences[sequence];
    if (count > (size_t)target->length)
        return wk_fail(WK_INVALID, "wk_state_rewind: cannot keep %zu tokens of %" PRId64, count, target->length);
    target->length = (int64_t)count;
    return WK_OK;
}
