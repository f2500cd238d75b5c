// wick bench: times greedy generation from made-up prompts, through the same calls as wick generate.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "output.h"
#include "session.h"
#include "signals.h"

typedef struct benchmark {
    session current;
    int32_t *tokens;
    wk_prompt *prompts;
    double *rates[2]; // by wk_phase: each run's tokens a second
} benchmark;

static wk_status prepare(benchmark *bench) {
    const arguments *given = bench->current.given;
    const int64_t context = wk_model_size(bench->current.model, WK_MODEL_CONTEXT);
    if (given->prompt_tokens + given->new_tokens >= context)
        return wk_fail(WK_INVALID,
                       "%" PRId64 " prompt tokens and %" PRId64
                       " new ones must together be fewer than the model's context of %" PRId64,
                       given->prompt_tokens, given->new_tokens, context);

    const size_t length = (size_t)given->prompt_tokens;
    const size_t batch = (size_t)given->batch;
    bench->tokens = malloc(batch * length * sizeof *bench->tokens);
    bench->prompts = malloc(batch * sizeof *bench->prompts);
    for (int phase = 0; phase < 2; phase++) bench->rates[phase] = calloc((size_t)given->runs, sizeof(double));
    if (!bench->tokens || !bench->prompts || !bench->rates[0] || !bench->rates[1])
        return wk_fail(WK_NO_MEMORY, "out of memory");

    // A large odd stride scatters the ids over the vocabulary.
    const uint64_t vocabulary = (uint64_t)wk_model_size(bench->current.model, WK_MODEL_VOCABULARY);
    for (size_t i = 0; i < batch * length; i++) bench->tokens[i] = (int32_t)((i + 1) * 2654435761u % vocabulary);
    for (size_t i = 0; i < batch; i++) bench->prompts[i] = (wk_prompt){bench->tokens + i * length, length};
    return WK_OK;
}

static wk_status measure(benchmark *bench, int64_t run) {
    if (check_interrupt() != WK_OK) return WK_CANCELLED;

    const arguments *given = bench->current.given;
    for (int64_t i = 0; i < given->batch; i++) wk_state_rewind(bench->current.state, i, 0);

    // The first new token comes from the prefill.
    wk_generation *generation =
        wk_generate(bench->current.state, NULL, bench->prompts, (size_t)given->batch,
                    WK_OPTIONS(wk_generate_options, .max_tokens = given->new_tokens + 1, .ignore_end_tokens = true));
    if (!generation) return wk_last_status();

    for (wk_phase phase = WK_PHASE_PREFILL; phase <= WK_PHASE_DECODE; phase++) {
        const int64_t tokens = wk_generation_tokens_fed(generation, phase);
        bench->rates[phase][run] = tokens ? (double)tokens / wk_generation_seconds(generation, phase) : 0;
    }
    wk_generation_free(generation);
    return WK_OK;
}

static int compare_numbers(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

// NaN for a phase that did not run.
static double median_rate(const benchmark *bench, wk_phase phase) {
    double *rates = bench->rates[phase];
    const size_t count = (size_t)bench->current.given->runs;
    qsort(rates, count, sizeof *rates, compare_numbers);
    return rates[0] > 0 ? (rates[(count - 1) / 2] + rates[count / 2]) / 2 : NAN;
}

static wk_status report(const benchmark *bench) {
    const session *current = &bench->current;
    const arguments *given = current->given;
    const double prefill = median_rate(bench, WK_PHASE_PREFILL);
    const double decode = median_rate(bench, WK_PHASE_DECODE);
    const double prefill_ms = 1000 * (double)(given->batch * given->prompt_tokens) / prefill;
    const double step_ms = 1000 * (double)given->batch / decode;
    const char *dtype = wk_dtype_name(wk_model_dtype(current->model));
    const char *weight_dtype = wk_dtype_name(wk_model_weight_dtype(current->model));
    const int64_t weight_bytes = wk_model_size(current->model, WK_MODEL_WEIGHT_BYTES);

    if (!given->json) {
        printf("%s, %s of %s weights, batch %" PRId64 ", on %s (%s)\n", wk_model_type(current->model),
               describe_size((double)weight_bytes).text, weight_dtype, given->batch, wk_device_name(current->device),
               wk_device_description(current->device));
        printf("prefill %10.1f tokens/s  (%.2f ms for prompts of %" PRId64 ")\n", prefill, prefill_ms,
               given->prompt_tokens);
        if (!isnan(decode)) printf("decode  %10.1f tokens/s  (%.3f ms a step)\n", decode, step_ms);
        return WK_OK;
    }

    json_object *object = json_object_new_object();
    add_json_number(object, "prefill_tokens_per_s", prefill);
    add_json_number(object, "decode_tokens_per_s", decode);
    add_json_number(object, "prefill_ms", prefill_ms);
    add_json_number(object, "decode_step_ms", step_ms);
    add_json_integer(object, "prompt_tokens", given->prompt_tokens);
    add_json_integer(object, "new_tokens", given->new_tokens);
    add_json_integer(object, "batch", given->batch);
    add_json_text(object, "device", wk_device_name(current->device));
    add_json_text(object, "dtype", dtype);
    add_json_text(object, "weight_dtype", weight_dtype);
    add_json_integer(object, "weight_bytes", weight_bytes);
    add_json_integer(object, "peak_memory_bytes", (int64_t)wk_device_memory(current->device, WK_MEMORY_PEAK));
    return print_json(object);
}

static wk_status run(const arguments *given) {
    benchmark bench = {.current = {.given = given}};
    wk_status status = open_source(&bench.current, given->model, true);
    if (status == WK_OK) status = open_model(&bench.current, given->batch, given->prompt_tokens + given->new_tokens);
    if (status == WK_OK) status = open_state(&bench.current, given->batch);
    if (status == WK_OK) status = prepare(&bench);

    // The first timed run overwrites the warm-up's figures.
    if (status == WK_OK) status = measure(&bench, 0);
    for (int64_t index = 0; index < given->runs && status == WK_OK; index++) status = measure(&bench, index);
    if (status == WK_OK) status = report(&bench);

    for (int phase = 0; phase < 2; phase++) free(bench.rates[phase]);
    free(bench.prompts);
    free(bench.tokens);
    close_session(&bench.current);
    return status;
}

const command bench_command = {
    .name = "bench",
    .summary = "Measures a model's prefill and decode speed.\nThe figures are medians, and count the whole batch. "
               "No tokenizer is needed.",
    .example = "-m openai-community/gpt2 --batch 4",
    .groups = FLAGS_BENCH | FLAGS_SOURCE | FLAGS_COMPUTE,
    .run = run,
};
