// wick generate: continues one prompt as a stream, or a file of prompts in batches.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lines.h"
#include "session.h"

enum {
    LARGEST_BATCH = 16,

    // Memory is checked for at most this many new tokens, since a high limit is seldom reached.
    PLANNED_TOKENS = 1024,
};

typedef struct prompt {
    wk_encoding *encoding;
    const char *file; // NULL for --prompt
    int64_t line_number;
} prompt;

typedef struct job {
    session current;
    prompt *prompts;
    size_t count;
    size_t room;
    size_t longest; // the index of the prompt with the most tokens
} job;

static int64_t length_of(const job *work, size_t index) {
    return (int64_t)wk_encoding_length(work->prompts[index].encoding);
}

static wk_status add_prompt(void *context, line text) {
    job *work = context;
    if (!text.length) return wk_fail(WK_INVALID, "the prompt is empty");

    if (work->count == work->room) {
        const size_t room = 2 * work->room + 16;
        prompt *larger = realloc(work->prompts, room * sizeof *larger);
        if (!larger) return wk_fail(WK_NO_MEMORY, "out of memory");
        work->prompts = larger;
        work->room = room;
    }

    wk_encoding *encoding = wk_encode(work->current.tokenizer, text.text, text.length, NULL);
    if (!encoding) return wk_last_status();

    const size_t index = work->count++;
    work->prompts[index] = (prompt){encoding, text.file, text.number};
    if (length_of(work, index) > length_of(work, work->longest)) work->longest = index;
    return length_of(work, index) ? WK_OK : wk_fail(WK_INVALID, "the prompt is empty once it is tokenized");
}

static wk_status read_prompts(job *work) {
    const arguments *given = work->current.given;
    if (given->prompt) return add_prompt(work, (line){.text = given->prompt, .length = strlen(given->prompt)});
    return for_each_prompt(given->prompts, add_prompt, work);
}

// wk_generate checks this too, but only once the earlier batches have run, and it cannot name the line.
static wk_status check_longest(const job *work) {
    const prompt *longest = &work->prompts[work->longest];
    const int64_t context = wk_model_size(work->current.model, WK_MODEL_CONTEXT);
    if (!longest->file || length_of(work, work->longest) < context) return WK_OK;

    wk_fail(WK_INVALID, "the prompt has %" PRId64 " tokens, which leaves no room in the model's context of %" PRId64,
            length_of(work, work->longest), context);
    return fail_at_line(longest->file, longest->line_number);
}

static wk_status run_batch(job *work, size_t first, size_t count) {
    session *current = &work->current;
    wk_prompt prompts[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++) {
        const wk_encoding *encoding = work->prompts[first + i].encoding;
        prompts[i] = (wk_prompt){wk_encoding_ids(encoding), wk_encoding_length(encoding)};

        // A start that was computed for another prompt may be rounded differently.
        wk_state_rewind(current->state, (int64_t)i, 0);
    }

    const wk_generate_options options = generation_options(current, work->count == 1);
    return report_generation(current, wk_generate(current->state, current->tokenizer, prompts, count, &options));
}

// How many sequences of `length` tokens to run at once. Their cache takes at most half of the memory that the weights
// leave; the rest is for activations and growth. Mapped weights count as available, but must stay in memory.
static size_t choose_batch(const job *work, int64_t length) {
    const session *current = &work->current;
    const int64_t context = wk_model_size(current->model, WK_MODEL_CONTEXT);
    const int64_t bytes = (length < context ? length : context) * wk_model_size(current->model, WK_MODEL_CACHE_BYTES);
    const int64_t available = (int64_t)wk_device_memory(current->device, WK_MEMORY_AVAILABLE);
    const int64_t left = (int64_t)wk_device_memory(current->device, WK_MEMORY_TOTAL) -
                         wk_model_size(current->model, WK_MODEL_WEIGHT_BYTES);
    const int64_t fitting = (available < left ? available : left) / 2 / bytes;

    size_t batch = work->count < LARGEST_BATCH ? work->count : LARGEST_BATCH;
    if (fitting < (int64_t)batch) batch = fitting > 1 ? (size_t)fitting : 1;
    return batch;
}

static wk_status generate_all(job *work) {
    session *current = &work->current;
    const arguments *given = current->given;
    const int64_t longest = length_of(work, work->longest);
    const int64_t planned = given->max_tokens < PLANNED_TOKENS ? given->max_tokens : PLANNED_TOKENS;

    wk_status status = open_model(current, 1, longest + planned);
    if (status == WK_OK) status = check_longest(work);
    if (status != WK_OK) return status;

    const size_t batch = choose_batch(work, longest + planned);
    if (open_state(current, (int64_t)batch) != WK_OK) return wk_last_status();

    // A person reads the text better with its beginning; a program already has that.
    const bool fits = longest < wk_model_size(current->model, WK_MODEL_CONTEXT);
    if (given->prompt && fits && !given->json && isatty(STDOUT_FILENO)) fputs(given->prompt, stdout);

    for (size_t first = 0; first < work->count && status == WK_OK; first += batch)
        status = run_batch(work, first, work->count - first < batch ? work->count - first : batch);
    if (status == WK_OK) report_speed(current);
    return status;
}

static wk_status run(const arguments *given) {
    job work = {.current = {.given = given}};
    wk_status status = open_source(&work.current, given->model, true);
    if (status == WK_OK) status = open_tokenizer(&work.current);
    if (status == WK_OK) status = read_prompts(&work);
    if (status == WK_OK && work.count) status = generate_all(&work);

    for (size_t i = 0; i < work.count; i++) wk_encoding_free(work.prompts[i].encoding);
    free(work.prompts);
    close_session(&work.current);
    return status;
}

static wk_status check(const arguments *given) {
    return given->prompt || given->prompts ? WK_OK : wk_fail(WK_INVALID, "give --prompt TEXT or --prompts FILE");
}

const command generate_command = {
    .name = "generate",
    .summary = "Continues text.\nThe prompt is used as it is, with no chat format.",
    .example = "--prompt \"Once upon a time\" --max-tokens 100",
    .groups = FLAGS_GENERATE | FLAGS_SOURCE | FLAGS_COMPUTE,
    .check = check,
    .run = run,
};
