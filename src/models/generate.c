// The generation loop: each prompt is fed into its own sequence, and then all of them are decoded as one batch.
#include "models/generate.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/last_error.h"
#include "core/options.h"
#include "models/architecture.h"
#include "models/state.h"
#include "text/sampler.h"

enum {
    DEFAULT_MAX_TOKENS = 256,

    // A high limit on new tokens is seldom reached, so the cache gets room for this many at first.
    RESERVED_TOKENS = 1024,

    PHASES = 2,
};

typedef struct byte_buffer {
    char *bytes; // with a NUL after them
    size_t length;
    size_t room;
} byte_buffer;

// One prompt's continuation. The decoder lasts only while it is generated.
typedef struct continuation {
    size_t prompt_length;
    byte_buffer tokens;
    byte_buffer text;
    size_t told; // how much of the text the caller has been given
    wk_finish finish;
    wk_decoder *decoder;
} continuation;

struct wk_generation {
    int64_t tokens_fed[PHASES];
    double seconds[PHASES];
    size_t count;
    continuation continuations[];
};

typedef struct generator {
    wk_state *state;
    const wk_model *model;
    wk_generate_options options;
    wk_text_rules rules;
    int32_t tokenizer_end_token;
    wk_generation *result;
    int32_t *next_tokens;  // for each of the state's sequences: its token for the next step, or WK_NO_TOKEN
    wk_sampler **samplers; // for each of the state's sequences, or NULL for one that has no prompt
    size_t unfinished;
    double callback_seconds;
} generator;

double wk_seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static wk_status append(byte_buffer *buffer, const void *bytes, size_t length) {
    if (buffer->length + length >= buffer->room) {
        const size_t room = 2 * (buffer->length + length) + 64;
        char *larger = realloc(buffer->bytes, room);
        if (!larger) return wk_fail(WK_NO_MEMORY, "wk_generate: out of memory");
        buffer->bytes = larger;
        buffer->room = room;
    }

    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
    return WK_OK;
}

static bool contains(const int32_t *tokens, size_t count, int32_t token) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] == token) return true;
    return false;
}

static wk_finish finish_after(const generator *run, const continuation *output, int32_t token) {
    const bool is_end = token == run->tokenizer_end_token ||
                        contains(run->model->end_tokens, run->model->end_token_count, token) ||
                        contains(run->options.end_tokens, run->options.end_token_count, token);
    if (is_end && !run->options.ignore_end_tokens) return WK_FINISH_END_TOKEN;

    const int64_t count = (int64_t)(output->tokens.length / sizeof token);
    if (count >= run->options.max_tokens) return WK_FINISH_MAX_TOKENS;
    return (int64_t)output->prompt_length + count >= run->model->context ? WK_FINISH_CONTEXT : WK_FINISH_NONE;
}

// Adds a token's text, or for WK_NO_TOKEN the text that was held back.
static wk_status add_text(continuation *output, int32_t token) {
    if (!output->decoder) return WK_OK;

    size_t length;
    const char *piece = token == WK_NO_TOKEN ? wk_decoder_finish(output->decoder, &length)
                                             : wk_decoder_push(output->decoder, token, &length);
    return piece ? append(&output->text, piece, length) : wk_last_status();
}

static bool is_blank(char letter) {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

// Trims an answer, and ends it at `end_text`. Returns how much of it is certain: white space, and what may be the start
// of `end_text`, wait for what follows them.
static size_t settle_answer(continuation *output, const char *end_text) {
    byte_buffer *text = &output->text;
    size_t blanks = 0;
    while (!output->told && is_blank(text->bytes[blanks])) blanks++;
    text->length -= blanks;
    memmove(text->bytes, text->bytes + blanks, text->length + 1);

    const size_t whole = strlen(end_text);
    size_t certain = output->told;
    for (; certain < text->length; certain++) {
        const size_t left = text->length - certain;
        if (memcmp(text->bytes + certain, end_text, left < whole ? left : whole) != 0) continue;

        if (left >= whole) output->finish = WK_FINISH_END_TOKEN;
        break;
    }
    while (certain > output->told && is_blank(text->bytes[certain - 1])) certain--;

    if (output->finish) text->bytes[text->length = certain] = '\0';
    return certain;
}

static size_t settle(const generator *run, continuation *output) {
    return run->rules.end_text ? settle_answer(output, run->rules.end_text) : output->text.length;
}

static bool tell_caller(generator *run, size_t index, int32_t token) {
    continuation *output = &run->result->continuations[index];
    const size_t certain = settle(run, output);
    char *piece = output->text.bytes + output->told;
    const size_t length = certain - output->told;
    output->told = certain;
    if (!run->options.on_token) return true;

    const char held_back = piece[length];
    piece[length] = '\0';
    const double start = wk_seconds_now();
    const bool go_on = run->options.on_token(run->options.on_token_context, index, token, piece, length);
    run->callback_seconds += wk_seconds_now() - start;
    piece[length] = held_back;
    return go_on;
}

static wk_status accept(generator *run, size_t index, int32_t token) {
    continuation *output = &run->result->continuations[index];
    wk_status status = append(&output->tokens, &token, sizeof token);

    output->finish = finish_after(run, output, token);
    if (status == WK_OK && output->finish != WK_FINISH_END_TOKEN) status = add_text(output, token);
    if (status == WK_OK && output->finish) status = add_text(output, WK_NO_TOKEN);
    if (status != WK_OK) return status;

    if (!tell_caller(run, index, token) && !output->finish) {
        output->finish = WK_FINISH_CALLBACK;
        status = add_text(output, WK_NO_TOKEN);
        settle(run, output);
    }

    run->next_tokens[index] = output->finish ? WK_NO_TOKEN : token;
    if (output->finish) run->unfinished--;
    return status;
}

static wk_status prefill_one(generator *run, size_t index, wk_prompt prompt) {
    size_t count;
    const int32_t *cached = wk_state_tokens(run->state, (int64_t)index, &count);

    // The last token is fed in any case, for its logits.
    size_t shared = 0;
    while (shared < count && shared + 1 < prompt.count && cached[shared] == prompt.tokens[shared]) shared++;
    wk_state_rewind(run->state, (int64_t)index, shared);
    run->result->tokens_fed[WK_PHASE_PREFILL] += (int64_t)(prompt.count - shared);

    wk_scope scope = wk_scope_begin();
    wk_tensor *logits = wk_state_feed(run->state, prompt.tokens + shared, prompt.count - shared,
                                      WK_OPTIONS(wk_feed_options, .sequence = (int64_t)index));
    const int32_t *history = wk_state_tokens(run->state, (int64_t)index, &count);
    int32_t token = WK_NO_TOKEN;
    const wk_status status = wk_sample(run->samplers[index], logits, history, count, &token);
    wk_scope_end(scope);

    return status == WK_OK ? accept(run, index, token) : status;
}

static wk_status prefill(generator *run, const wk_prompt *prompts) {
    size_t longest = 0;
    for (size_t index = 0; index < run->result->count; index++)
        if (prompts[index].count > longest) longest = prompts[index].count;

    const int64_t expected = run->options.max_tokens < RESERVED_TOKENS ? run->options.max_tokens : RESERVED_TOKENS;
    wk_status status = wk_state_reserve(run->state, (int64_t)longest + expected - 1);
    for (size_t index = 0; index < run->result->count && status == WK_OK; index++)
        status = prefill_one(run, index, prompts[index]);
    return status;
}

static wk_status pick_tokens(generator *run) {
    wk_status status = WK_OK;
    for (size_t index = 0; index < run->result->count && status == WK_OK; index++) {
        if (run->result->continuations[index].finish) continue;

        const wk_logits_row source = wk_state_logits(run->state, (int64_t)index);
        size_t count;
        const int32_t *history = wk_state_tokens(run->state, (int64_t)index, &count);

        int32_t token = WK_NO_TOKEN;
        status = wk_sampler_pick(run->samplers[index], source, history, count, &token);
        if (status == WK_OK) status = accept(run, index, token);
    }
    return status;
}

// A GPU that has run ahead works during the callbacks, and that part of their time is not theirs. No step is taken to
// need longer than the quickest round did.
static wk_status decode(generator *run) {
    double quickest = INFINITY;
    double overlapped = 0; // the most that may have been, in the last round's callbacks
    double last_end = wk_seconds_now();

    wk_status status = WK_OK;
    for (int64_t made = 2; run->unfinished && status == WK_OK; made++) {
        status = wk_state_decode(run->state, run->next_tokens, run->samplers, made < run->options.max_tokens);
        run->result->tokens_fed[WK_PHASE_DECODE] += (int64_t)run->unfinished;

        const double round = wk_seconds_now() - last_end;
        last_end += round;
        quickest = fmin(quickest, round);
        run->callback_seconds -= fmax(0, quickest - (round - overlapped));

        const double before = run->callback_seconds;
        if (status == WK_OK) status = pick_tokens(run);
        overlapped = wk_state_is_ahead(run->state) ? run->callback_seconds - before : 0;
    }
    return status;
}

static wk_status check_prompt(const wk_model *model, wk_prompt prompt) {
    if (!prompt.tokens || !prompt.count) return wk_fail(WK_INVALID, "the prompt is empty");
    if (prompt.count >= (size_t)model->context)
        return wk_fail(WK_INVALID, "the prompt has %zu tokens, which leaves no room in the model's context of %" PRId64,
                       prompt.count, model->context);
    return WK_OK;
}

static wk_status check_call(const wk_state *state, const wk_prompt *prompts, size_t count,
                            const wk_generate_options *options) {
    if (!state) return wk_fail_null("wk_generate", "state");
    if (!prompts || (options->end_token_count && !options->end_tokens))
        return wk_fail(WK_INVALID, "wk_generate: an argument is NULL");
    if (count < 1 || count > (size_t)wk_state_batch(state))
        return wk_fail(WK_INVALID, "wk_generate: got %zu prompts for a state whose batch is %" PRId64, count,
                       wk_state_batch(state));
    if (options->max_tokens < 0) return wk_fail(WK_INVALID, "wk_generate: max_tokens is negative");

    for (size_t index = 0; index < count; index++) {
        const wk_status status = check_prompt(wk_state_model(state), prompts[index]);
        if (status != WK_OK) return count == 1 ? status : wk_fail(status, "prompts[%zu]: %s", index, wk_last_error());
    }
    return WK_OK;
}

// The tokens after the last embedding that was fed.
static wk_prompt last_text_of(wk_prompt prompt) {
    size_t start = prompt.count;
    while (start && prompt.tokens[start - 1] != WK_NO_TOKEN) start--;
    return (wk_prompt){prompt.tokens + start, prompt.count - start};
}

static wk_status begin(const generator *run, size_t index, const wk_tokenizer *tokenizer, wk_prompt prompt) {
    continuation *output = &run->result->continuations[index];
    output->prompt_length = prompt.count;
    run->samplers[index] = wk_sampler_new(run->options.sampling);
    if (!run->samplers[index]) return wk_last_status();
    if (run->options.seeds) wk_sampler_seed(run->samplers[index], run->options.seeds[index]);

    if (tokenizer) {
        const wk_prompt before = run->rules.start == WK_TEXT_AFTER_PROMPT ? last_text_of(prompt) : (wk_prompt){0};
        output->decoder = wk_decoder_new(tokenizer, before.tokens, before.count,
                                         WK_OPTIONS(wk_decode_options, .skip_special_tokens = true));
        if (!output->decoder) return wk_last_status();
    }
    return append(&output->text, "", 0);
}

static wk_status generate(generator *run, const wk_tokenizer *tokenizer, const wk_prompt *prompts) {
    wk_generation *result = run->result;
    const char *end_name = run->model->end_token_name;
    run->tokenizer_end_token = tokenizer && end_name ? wk_token_to_id(tokenizer, end_name, strlen(end_name)) : -1;
    for (int64_t index = 0; index < wk_state_batch(run->state); index++) run->next_tokens[index] = WK_NO_TOKEN;

    wk_status status = WK_OK;
    for (size_t index = 0; index < result->count && status == WK_OK; index++)
        status = begin(run, index, tokenizer, prompts[index]);

    for (int phase = 0; phase < PHASES && status == WK_OK; phase++) {
        const double start = wk_seconds_now();
        run->callback_seconds = 0;
        status = phase == WK_PHASE_PREFILL ? prefill(run, prompts) : decode(run);
        result->seconds[phase] = wk_seconds_now() - start - run->callback_seconds;
    }

    for (size_t index = 0; index < result->count; index++) {
        wk_sampler_free(run->samplers[index]);
        wk_decoder_free(result->continuations[index].decoder);
    }
    return status == WK_OK ? WK_OK : wk_state_recover(run->state, status);
}

wk_generation *wk_generate_as(wk_text_rules rules, wk_state *state, const wk_tokenizer *tokenizer,
                              const wk_prompt *prompts, size_t count, const wk_generate_options *options) {
    generator run = {.state = state, .rules = rules, .unfinished = count};
    if (wk_read_options("wk_generate", &run.options, sizeof run.options, options) != WK_OK) return NULL;
    if (check_call(state, prompts, count, &run.options) != WK_OK) return NULL;
    if (!run.options.max_tokens) run.options.max_tokens = DEFAULT_MAX_TOKENS;

    run.model = wk_state_model(state);
    run.next_tokens = malloc((size_t)wk_state_batch(state) * sizeof *run.next_tokens);
    run.samplers = calloc((size_t)wk_state_batch(state), sizeof(wk_sampler *));
    run.result = calloc(1, sizeof *run.result + count * sizeof(continuation));
    if (run.result) run.result->count = count;

    const wk_status status = run.result && run.next_tokens && run.samplers
                                 ? generate(&run, tokenizer, prompts)
                                 : wk_fail(WK_NO_MEMORY, "wk_generate: out of memory");
    free(run.samplers);
    free(run.next_tokens);
    if (status == WK_OK) return run.result;

    wk_generation_free(run.result);
    return NULL;
}

wk_generation *wk_generate(wk_state *state, const wk_tokenizer *tokenizer, const wk_prompt *prompts, size_t count,
                           const wk_generate_options *options) {
    return wk_generate_as((wk_text_rules){.start = WK_TEXT_AFTER_PROMPT}, state, tokenizer, prompts, count, options);
}

// Results

void wk_generation_add_prefill(wk_generation *generation, int64_t tokens, double seconds) {
    generation->tokens_fed[WK_PHASE_PREFILL] += tokens;
    generation->seconds[WK_PHASE_PREFILL] += seconds;
}

void wk_generation_free(wk_generation *generation) {
    for (size_t index = 0; generation && index < generation->count; index++) {
        free(generation->continuations[index].tokens.bytes);
        free(generation->continuations[index].text.bytes);
    }
    free(generation);
}

static const continuation *continuation_at(const wk_generation *generation, size_t prompt) {
    static const continuation none;
    return generation && prompt < generation->count ? &generation->continuations[prompt] : &none;
}

const int32_t *wk_generation_tokens(const wk_generation *generation, size_t prompt, size_t *count) {
    const byte_buffer *tokens = &continuation_at(generation, prompt)->tokens;
    if (count) *count = tokens->length / sizeof(int32_t);
    return (const int32_t *)tokens->bytes;
}

const char *wk_generation_text(const wk_generation *generation, size_t prompt, size_t *length) {
    const byte_buffer *text = &continuation_at(generation, prompt)->text;
    if (length) *length = text->length;
    return text->bytes;
}

size_t wk_generation_prompt_length(const wk_generation *generation, size_t prompt) {
    return continuation_at(generation, prompt)->prompt_length;
}

wk_finish wk_generation_finish(const wk_generation *generation, size_t prompt) {
    return continuation_at(generation, prompt)->finish;
}

int64_t wk_generation_tokens_fed(const wk_generation *generation, wk_phase phase) {
    return generation && (unsigned)phase < PHASES ? generation->tokens_fed[phase] : 0;
}

double wk_generation_seconds(const wk_generation *generation, wk_phase phase) {
    return generation && (unsigned)phase < PHASES ? generation->seconds[phase] : 0;
}
