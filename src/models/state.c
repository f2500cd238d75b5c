// A batch of sequences with its KV cache, and the feed, which extends one of them by a graph that runs once for each
// chunk. step.c extends them all by a token.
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
#include "models/state_parts.h"

enum {
    // Tokens in one pass. More would not run faster, and would hold more activations.
    CPU_CHUNK = 512,
    GPU_CHUNK = 4096,
};

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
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

    wk_step_forget(&state->step);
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
static wk_status store(wk_token_sequence *target, const int32_t *tokens, int64_t count) {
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

wk_status wk_state_stage(wk_state *state, wk_token_sequence *target, const int32_t *tokens, size_t count) {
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

wk_graph *wk_end_pass(wk_scope scope, wk_tensor *result) {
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

// A pass that is captured in pieces, so that a GPU runs one while the host captures the next.
typedef struct pieces {
    wk_device *device;
    wk_tensor *handover; // a reference to what each piece leaves for the next
    bool has_failed;     // and then no capture is open
    wk_earlier_error cause;
} pieces;

static wk_status run_once(wk_graph *graph) {
    const wk_status status = graph ? wk_graph_run(graph) : wk_last_status();
    wk_graph_free(graph);
    return status;
}

// The pieces double in length, from two layers on: one alone would be planned in other buffers than the rest. A layer's
// result is copied out, since it may lie in one buffer with the temporaries.
static wk_tensor *cut_before(void *context, int64_t layer, wk_tensor *x) {
    pieces *pass = context;
    if (pass->has_failed || (layer & (layer - 1)) != 0 || layer == 1) return x;

    const wk_scope scope = wk_scope_begin();
    wk_tensor *next = wk_retain(layer ? wk_copy_(pass->handover, x) : x);
    wk_release(x);
    wk_status status = run_once(wk_end_pass(scope, next));

    if (status == WK_OK && !layer) {
        const wk_scope inner = wk_scope_begin();
        pass->handover = wk_retain(wk_empty(pass->device, wk_dtype_of(next), wk_shape_of(next)));
        wk_scope_end(inner);
        status = wk_check(pass->handover);
    }
    if (status == WK_OK && wk_capture_begin(pass->device) == WK_OK) return next;

    pass->has_failed = true;
    pass->cause = wk_remember_error();
    wk_release(next);
    return wk_retain(wk_error_tensor());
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

    pieces cut = {.device = model->device};
    const wk_pass pass = {.ids = wk_narrow(inputs, 0, 0, 1),
                          .positions = wk_narrow(inputs, 0, 1, 1),
                          .outputs = wk_size(logits, 0),
                          .embeddings = embeddings,
                          .before_layer = wk_is_on_host(model) ? NULL : cut_before,
                          .context = &cut,
                          .caches = state->caches,
                          .first_sequence = index,
                          .span = start + count,
                          .starts = wk_narrow(wk_select(inputs, 0, 1), 0, 0, 1)};
    wk_tensor *results = wk_squeeze(wk_infer(model, &pass), 0);
    wk_release(cut.handover);
    if (!cut.has_failed) return run_once(wk_end_pass(scope, wk_copy_(logits, results)));

    wk_scope_end(scope);
    return wk_fail(cut.cause.status, "%s", cut.cause.message);
}

// Either `tokens` or `embeddings` is NULL.
static wk_tensor *feed(wk_state *state, const int32_t *tokens, wk_tensor *embeddings, size_t token_count,
                       const wk_feed_options *options) {
    const wk_model *model = state->model;
    wk_token_sequence *target = &state->sequences[options->sequence];
    if (wk_state_stage(state, target, tokens, token_count) != WK_OK) return wk_error_tensor();
    const int64_t count = (int64_t)token_count;
    wk_step_note_feed(&state->step);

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
        if (wk_check(rows) != WK_OK || (part && wk_check(part) != WK_OK)) return wk_error_tensor();

        const wk_span_id span = wk_span_begin("prefill");
        const wk_status status = run_chunk(state, options->sequence, target->length + done, size, part, rows);
        wk_span_end(span);
        if (status != WK_OK) return wk_error_tensor();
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
    }

    if (!state || !state->sequences || !state->caches)
        wk_fail(WK_NO_MEMORY, "wk_state_new: out of memory");
    else if (!options.capacity || wk_state_reserve(state, options.capacity) == WK_OK)
        return state;

    wk_state_free(state);
    return NULL;
}

void wk_state_free(wk_state *state) {
    if (!state) return;

    wk_step_forget(&state->step);
    for (int64_t layer = 0; state->caches && layer < state->model->layers; layer++)
        wk_kv_release(&state->caches[layer]);
    for (int64_t index = 0; state->sequences && index < state->batch; index++) free(state->sequences[index].tokens);

    wk_model_close(state->model);
    free(state->caches);
    free(state->sequences);
    free(state);
}

wk_status wk_state_recover(wk_state *state, wk_status failure) {
    const wk_earlier_error first = wk_remember_error();
    if (wk_synchronize(state->model->device) == WK_DEVICE || failure == WK_DEVICE) {
        wk_step_forget(&state->step);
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

    const wk_token_sequence *found = &state->sequences[sequence];
    if (count) *count = (size_t)found->length;
    return found->tokens ? found->tokens : none;
}

wk_status wk_state_rewind(wk_state *state, int64_t sequence, size_t count) {
    if (check_sequence("wk_state_rewind", state, sequence) != WK_OK) return wk_last_status();

    wk_token_sequence *target = &state->sequences[sequence];
    if (count > (size_t)target->length)
        return wk_fail(WK_INVALID, "wk_state_rewind: cannot keep %zu tokens of %" PRId64, count, target->length);
    target->length = (int64_t)count;
    return WK_OK;
}
