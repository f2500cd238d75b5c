// Opens what the flags name, and reports on generations.
#include "session.h"

#include <inttypes.h>
#include <stdio.h>

#include "output.h"
#include "signals.h"

const char *device_name(const arguments *given) {
    return given->cpu ? "cpu" : given->device ? given->device : "auto";
}

wk_device *open_device(const arguments *given) {
    if (wk_set_num_threads((int)given->threads) != WK_OK) return NULL;
    return wk_device_open(device_name(given));
}

wk_status open_source(session *current, const char *name, bool computes) {
    const arguments *given = current->given;
    if (computes) {
        current->device = open_device(given);
        if (!current->device) return wk_last_status();
    }

    current->source =
        wk_source_open(name, WK_OPTIONS(wk_source_options, .revision = given->revision, .refresh = given->refresh,
                                        .progress = show_progress, .prefer_pytorch = given->use_pth));
    return current->source ? WK_OK : wk_last_status();
}

static wk_task task_of(const session *current) {
    return current->task ? current->task : WK_TASK_GENERATE;
}

wk_status blame_model_kind(const session *current) {
    const wk_status status = wk_last_status();
    char cause[1024];
    snprintf(cause, sizeof cause, "%s", wk_last_error());

    const wk_status kind = current->device && status != WK_NETWORK && status != WK_CANCELLED
                               ? wk_check_task(current->source, task_of(current))
                               : WK_OK;
    const bool is_no_model = kind == WK_NOT_FOUND && status == WK_NOT_FOUND;
    return kind == WK_INVALID || kind == WK_UNSUPPORTED || is_no_model ? kind : wk_fail(status, "%s", cause);
}

wk_status open_tokenizer(session *current) {
    current->tokenizer = wk_tokenizer_open(current->source);
    return current->tokenizer ? WK_OK : blame_model_kind(current);
}

wk_status open_model(session *current, int64_t batch, int64_t length) {
    const wk_model_options options = {.size = sizeof options,
                                      .device = current->device,
                                      .dtype = current->given->dtype,
                                      .random_weights = current->given->random_weights,
                                      .planned_batch = batch,
                                      .planned_length = length,
                                      .quantization = current->given->quantization,
                                      .task = task_of(current),
                                      .labels = current->labels.items,
                                      .label_count = current->labels.count};
    current->model = wk_model_open(current->source, &options);
    return current->model ? WK_OK : wk_last_status();
}

wk_status open_state(session *current, int64_t batch) {
    current->state = wk_state_new(current->model, WK_OPTIONS(wk_state_options, .batch = batch));
    return current->state ? WK_OK : wk_last_status();
}

void close_session(session *current) {
    wk_state_free(current->state);
    wk_model_close(current->model);
    wk_tokenizer_close(current->tokenizer);
    wk_source_close(current->source);
}

static bool take_piece(void *context, size_t prompt, int32_t token, const char *text, size_t length) {
    session *current = context;
    (void)prompt;
    (void)token;
    if (current->streams) {
        fwrite(text, 1, length, stdout);
        return flush_output() == WK_OK && !is_interrupted();
    }

    if (!current->has_unprinted) begin_keeping_work();
    current->has_unprinted = true;
    return !is_interrupted();
}

wk_generate_options generation_options(session *current, bool stream) {
    const arguments *given = current->given;
    current->streams = stream && !given->json;
    current->sampling = (wk_sampler_options){.size = sizeof current->sampling,
                                             .repeat_penalty = given->repeat_last_n ? given->repeat_penalty : 1,
                                             .repeat_last_n = given->repeat_last_n > 0 ? given->repeat_last_n : 0,
                                             .temperature = given->temperature,
                                             .top_k = given->top_k,
                                             .top_p = given->top_p,
                                             .seed = given->seed};

    return (wk_generate_options){.size = sizeof(wk_generate_options),
                                 .max_tokens = given->max_tokens,
                                 .sampling = &current->sampling,
                                 .on_token = take_piece,
                                 .on_token_context = current};
}

static wk_status print_as_json(const wk_generation *generation, size_t prompt) {
    static const char *const reasons[] = {[WK_FINISH_END_TOKEN] = "end_token",
                                          [WK_FINISH_MAX_TOKENS] = "max_tokens",
                                          [WK_FINISH_CONTEXT] = "context",
                                          [WK_FINISH_CALLBACK] = "stopped"};
    size_t length;
    const char *text = wk_generation_text(generation, prompt, &length);
    size_t count;
    const int32_t *tokens = wk_generation_tokens(generation, prompt, &count);

    json_object *object = json_object_new_object();
    json_object_object_add(object, "text", json_object_new_string_len(text, (int)length));
    add_json_ids(object, "tokens", tokens, count);
    add_json_integer(object, "prompt_tokens", (int64_t)wk_generation_prompt_length(generation, prompt));
    add_json_text(object, "finish_reason", reasons[wk_generation_finish(generation, prompt)]);
    return print_json(object);
}

static wk_status print_as_text(const wk_generation *generation, size_t prompt, bool streamed) {
    size_t length;
    const char *text = wk_generation_text(generation, prompt, &length);
    if (!streamed) fwrite(text, 1, length, stdout);
    putchar('\n');
    return flush_output();
}

wk_status report_generation(session *current, wk_generation *generation) {
    if (!generation) return wk_last_status();

    wk_status status = WK_OK;
    size_t unfinished = 0;
    for (size_t prompt = 0; wk_generation_finish(generation, prompt) && status == WK_OK; prompt++) {
        status = current->given->json ? print_as_json(generation, prompt)
                                      : print_as_text(generation, prompt, current->streams);
        unfinished += wk_generation_finish(generation, prompt) == WK_FINISH_CALLBACK;
        if (wk_generation_finish(generation, prompt) == WK_FINISH_CONTEXT)
            fprintf(stderr, "wick: stopped at the model's context limit of %" PRId64 " tokens\n",
                    wk_model_size(current->model, WK_MODEL_CONTEXT));
    }

    for (wk_phase phase = WK_PHASE_PREFILL; phase <= WK_PHASE_DECODE; phase++) {
        current->tokens_fed[phase] += wk_generation_tokens_fed(generation, phase);
        current->seconds[phase] += wk_generation_seconds(generation, phase);
    }
    wk_generation_free(generation);
    if (current->has_unprinted) end_keeping_work();
    current->has_unprinted = false;

    if (status != WK_OK || !unfinished) return status;
    return wk_fail(WK_CANCELLED, "interrupted, with %zu text%s unfinished", unfinished, unfinished == 1 ? "" : "s");
}

void report_speed(const session *current) {
    static const char *const names[] = {[WK_PHASE_PREFILL] = "prefill", [WK_PHASE_DECODE] = "decode"};

    fprintf(stderr, "%s, %s", wk_device_name(current->device), wk_dtype_name(wk_model_dtype(current->model)));
    if (wk_dtype_is_quantized(wk_model_weight_dtype(current->model)))
        fprintf(stderr, " with %s weights", wk_dtype_name(wk_model_weight_dtype(current->model)));
    for (wk_phase phase = WK_PHASE_PREFILL; phase <= WK_PHASE_DECODE; phase++)
        if (current->tokens_fed[phase])
            fprintf(stderr, "; %s: %" PRId64 " token%s at %.1f/s", names[phase], current->tokens_fed[phase],
                    current->tokens_fed[phase] == 1 ? "" : "s",
                    (double)current->tokens_fed[phase] / current->seconds[phase]);
    if (current->given->temperature > 0) fprintf(stderr, "; seed %" PRIu64, current->given->seed);
    fputc('\n', stderr);
}
