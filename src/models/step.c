// A step, which extends each sequence of a state by a token. Its graph is captured once and replayed. In generation on
// a GPU the graph ends by guessing the next tokens, and is run again on those before the host has picked its own. The
// next step takes that run for its own if they agree. If not, it has only written to the cache past the sequences'
// ends.
#include <inttypes.h>
#include <stdlib.h>

#include "core/last_error.h"
#include "hub/paths.h"
#include "models/state.h"
#include "models/state_parts.h"

// A wrong guess wastes a whole step, and a right one saves only the pause between two: some 3% of a step.
enum { STEPS_TO_REGAIN_TRUST = 32 };

// What a step gives besides logits.
typedef struct step_kind {
    int64_t shortlist_size;
    int64_t history_room; // of its guesser, or 0 if it has none
    bool has_sums;
} step_kind;

void wk_step_forget(wk_step *step) {
    wk_graph_free(step->graph);
    wk_release(step->inputs);
    wk_release(step->logits);
    wk_release(step->shortlists);
    wk_release(step->earlier_logits);
    wk_guesser_release(&step->guesser);
    free(step->inputs_on_host);
    free(step->shortlists_on_host);
    *step = (wk_step){0};
}

static step_kind kind_for(const wk_state *state, const wk_sampler *sampler) {
    if (!sampler) return (step_kind){0};

    const int64_t size = wk_sampler_shortlist_size(sampler, state->model->vocabulary);
    const int64_t summed_size = wk_sampler_summed_size(sampler, state->model->vocabulary);
    if (wk_is_on_host(state->model) || (!size && !summed_size)) return (step_kind){.shortlist_size = size};

    const int64_t room = wk_sampler_settings(sampler).repeat_penalty == 1 ? 1 : state->capacity;
    return (step_kind){size ? size : summed_size, room, !size};
}

static bool is_of_kind(const wk_step *step, step_kind kind) {
    const int64_t room = step->guesser.history ? wk_size(step->guesser.history, 1) : 0;
    return step->graph && step->shortlist_size == kind.shortlist_size && room == kind.history_room &&
           step->has_sums == kind.has_sums;
}

static size_t shortlist_floats(const wk_step *step) {
    return 2 * (size_t)step->shortlist_size + (step->guesser.settings ? WK_GUESS_FLOATS : 0);
}

static const wk_weight_sums *guess_for(const wk_step *step, int64_t index) {
    const float *row = step->shortlists_on_host + (size_t)index * shortlist_floats(step);
    return (const wk_weight_sums *)(row + 2 * step->shortlist_size);
}

// Inside a scope: what must be there before the capture.
static wk_status allocate(wk_state *state, step_kind kind) {
    const wk_model *model = state->model;
    wk_step *step = &state->step;
    step->shortlist_size = kind.shortlist_size;
    step->has_sums = kind.has_sums;
    step->inputs = wk_retain(wk_empty(model->device, WK_I64, WK_SHAPE(WK_STEP_INPUTS, state->batch)));

    wk_status status = wk_check(step->inputs);
    if (status == WK_OK && kind.history_room)
        status = wk_guesser_make(&step->guesser, model->device, state->batch, kind.history_room);
    if (status == WK_OK && kind.history_room && (kind.shortlist_size > 1 || kind.has_sums)) {
        step->earlier_logits =
            wk_retain(wk_empty(model->device, model->dtype, WK_SHAPE(state->batch, model->vocabulary)));
        status = wk_check(step->earlier_logits);
    }
    if (status != WK_OK) return status;

    step->inputs_on_host = wk_new(WK_STEP_INPUTS * (size_t)state->batch * sizeof(int64_t));
    if (!step->inputs_on_host) return WK_NO_MEMORY;
    if (!kind.shortlist_size) return WK_OK;

    step->shortlists_on_host = wk_new((size_t)state->batch * shortlist_floats(step) * sizeof(float));
    return step->shortlists_on_host ? WK_OK : WK_NO_MEMORY;
}

static wk_status capture(wk_state *state, step_kind kind) {
    const wk_model *model = state->model;
    wk_step *step = &state->step;
    wk_step_forget(step);

    const wk_scope scope = wk_scope_begin();
    if (allocate(state, kind) != WK_OK || wk_capture_begin(model->device) != WK_OK) {
        wk_scope_end(scope);
        return wk_last_status();
    }

    const wk_pass pass = {.ids = wk_unsqueeze(wk_select(step->inputs, 0, WK_STEP_IDS), 1),
                          .positions = wk_unsqueeze(wk_select(step->inputs, 0, WK_STEP_POSITIONS), 1),
                          .outputs = 1,
                          .caches = state->caches,
                          .span = state->capacity,
                          .starts = wk_select(step->inputs, 0, WK_STEP_STARTS),
                          .key_lengths = wk_select(step->inputs, 0, WK_STEP_KEY_LENGTHS)};
    step->logits = wk_retain(wk_squeeze(wk_infer(model, &pass), 1));
    if (kind.history_room)
        step->shortlists =
            wk_retain(wk_guess(&step->guesser, step->logits, kind.shortlist_size, kind.has_sums, step->inputs));
    else if (kind.shortlist_size)
        step->shortlists = wk_retain(wk_shortlist(step->logits, kind.shortlist_size));

    step->graph = wk_end_pass(scope, kind.shortlist_size ? step->shortlists : step->logits);
    return step->graph ? WK_OK : wk_last_status();
}

// Stages the tokens, which may lie in a sequence's own memory, and sees to the graph.
static wk_status prepare(wk_state *state, const int32_t *tokens, const wk_sampler *sampler) {
    for (int64_t index = 0; index < state->batch; index++) state->sequences[index].next = tokens[index];
    for (wk_token_sequence *each = state->sequences; each < state->sequences + state->batch; each++)
        if (each->next != WK_NO_TOKEN && wk_state_stage(state, each, &each->next, 1) != WK_OK) return wk_last_status();
    if (wk_state_reserve(state, 0) != WK_OK) return wk_last_status();

    const step_kind kind = kind_for(state, sampler);
    return is_of_kind(&state->step, kind) ? WK_OK : capture(state, kind);
}

static bool takes_part(const wk_state *state, int64_t index) {
    return state->sequences[index].next != WK_NO_TOKEN;
}

static int64_t *input_of(const wk_state *state, int input, int64_t index) {
    return &state->step.inputs_on_host[input * state->batch + index];
}

// A sequence that sits the step out writes past its end, and attends to its first key alone, which is cheap.
static void set_inputs(const wk_state *state, int64_t index, int32_t token) {
    const int64_t length = state->sequences[index].length;
    const int64_t position = token == WK_NO_TOKEN ? 0 : length;
    *input_of(state, WK_STEP_IDS, index) = token == WK_NO_TOKEN ? 0 : token;
    *input_of(state, WK_STEP_POSITIONS, index) = position;
    *input_of(state, WK_STEP_STARTS, index) = length;
    *input_of(state, WK_STEP_KEY_LENGTHS, index) = position + 1;
}

static wk_status brief_guesser(wk_state *state, wk_sampler *const *samplers) {
    wk_step *step = &state->step;
    wk_status status = wk_guesser_follow(&step->guesser, samplers);
    for (int64_t index = 0; !step->has_history && index < state->batch && status == WK_OK; index++) {
        const wk_token_sequence *sequence = &state->sequences[index];
        if (takes_part(state, index))
            status = wk_guesser_recall(&step->guesser, index, sequence->tokens, sequence->length);
    }
    step->has_history = status == WK_OK;
    return status;
}

// Runs the graph on the staged tokens.
static wk_status run(wk_state *state) {
    const wk_step *step = &state->step;
    for (int64_t index = 0; index < state->batch; index++) set_inputs(state, index, state->sequences[index].next);

    const size_t bytes = WK_STEP_INPUTS * (size_t)state->batch * sizeof(int64_t);
    wk_status status = wk_write(step->inputs, step->inputs_on_host, bytes);
    const wk_span_id span = wk_span_begin("decode");
    if (status == WK_OK) status = wk_graph_run(step->graph);
    wk_span_end(span);
    return status;
}

static void lengthen(wk_state *state) {
    for (int64_t index = 0; index < state->batch; index++) state->sequences[index].length += takes_part(state, index);
}

wk_tensor *wk_state_step(wk_state *state, const int32_t *tokens, size_t count) {
    if (!state) {
        wk_fail_null("wk_state_step", "state");
        return wk_error_tensor();
    }
    if (!tokens || count != (size_t)state->batch) {
        wk_fail(WK_INVALID, "wk_state_step: got %zu tokens for a batch of %" PRId64, tokens ? count : 0, state->batch);
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *logits = wk_empty(state->model->device, WK_F32, WK_SHAPE(state->batch, state->model->vocabulary));
    if (wk_check(logits) != WK_OK || prepare(state, tokens, NULL) != WK_OK || run(state) != WK_OK)
        return wk_scope_keep(scope, wk_error_tensor());

    logits = wk_copy_(logits, state->step.logits);
    if (wk_check(logits) == WK_OK) lengthen(state);
    return wk_scope_keep(scope, logits);
}

// Generation

static bool guessed_right(const wk_state *state) {
    for (int64_t index = 0; index < state->batch; index++)
        if (takes_part(state, index) && (*input_of(state, WK_STEP_IDS, index) != state->sequences[index].next ||
                                         *input_of(state, WK_STEP_POSITIONS, index) != state->sequences[index].length))
            return false;
    return true;
}

// The device carries on with the sequences that it has, so the host must write the inputs anew after one has ended. The
// same goes for a cache that is to grow, and a context that is to be full. A trace shows only the steps that count.
static bool can_run_ahead(const wk_state *state) {
    for (int64_t index = 0; index < state->batch; index++) {
        if (!*input_of(state, WK_STEP_POSITIONS, index)) continue;

        const int64_t next_length = state->sequences[index].length + 1;
        if (!takes_part(state, index) || next_length >= state->capacity || next_length >= state->model->context)
            return false;
    }
    return state->step.guesser.settings && !wk_spans_are_seen();
}

static wk_status keep_logits(const wk_step *step) {
    const wk_scope scope = wk_scope_begin();
    const wk_status status = step->earlier_logits ? wk_check(wk_copy_(step->earlier_logits, step->logits)) : WK_OK;
    wk_scope_end(scope);
    return status;
}

static wk_status read_shortlists(wk_state *state, bool runs_ahead) {
    wk_step *step = &state->step;
    const size_t bytes = (size_t)state->batch * shortlist_floats(step) * sizeof(float);
    wk_status status = runs_ahead ? keep_logits(step) : wk_read(step->shortlists, step->shortlists_on_host, bytes);
    if (status == WK_OK && runs_ahead)
        status = wk_graph_run_after_read(step->graph, step->shortlists, step->shortlists_on_host, bytes);
    if (status != WK_OK || !step->guesser.settings) return status;

    for (int64_t index = 0; index < state->batch; index++)
        if (takes_part(state, index)) set_inputs(state, index, (int32_t)guess_for(step, index)->token);
    step->progress = runs_ahead ? WK_RAN_AHEAD : WK_GUESSED;
    return WK_OK;
}

// Guesses are checked whether or not a step has run on them, and steps run ahead only while wrong ones are rare.
wk_status wk_state_decode(wk_state *state, const int32_t *tokens, wk_sampler *const *samplers, bool may_go_on) {
    wk_step *step = &state->step;
    wk_status status = prepare(state, tokens, samplers[0]);
    if (status != WK_OK) return status;

    const bool missed = step->progress != WK_NO_GUESS && !guessed_right(state);
    if (step->distrust) step->distrust--;
    if (missed) step->distrust = STEPS_TO_REGAIN_TRUST;

    if (missed || step->progress != WK_RAN_AHEAD) {
        if (step->guesser.settings) status = brief_guesser(state, samplers);
        if (status == WK_OK) status = run(state);
    }
    step->progress = WK_NO_GUESS;
    if (status != WK_OK) return status;

    lengthen(state);
    return step->shortlists ? read_shortlists(state, may_go_on && !step->distrust && can_run_ahead(state)) : WK_OK;
}

wk_logits_row wk_state_logits(const wk_state *state, int64_t sequence) {
    const wk_step *step = &state->step;
    const size_t start = (size_t)sequence * shortlist_floats(step);
    return (wk_logits_row){
        .logits = wk_state_is_ahead(state) && step->earlier_logits ? step->earlier_logits : step->logits,
        .row = sequence,
        .shortlist = step->shortlists ? step->shortlists_on_host + start : NULL,
        .sums = step->has_sums ? guess_for(step, sequence) : NULL,
    };
}

bool wk_state_is_ahead(const wk_state *state) {
    return state->step.progress == WK_RAN_AHEAD;
}
