// Launching guess.metal, as a custom op.
#include "models/guess.h"

#include <stddef.h>
#include <stdlib.h>

#include <wick/custom.h>
#include <wick/model.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "models/guess_source.h"

enum { SIMD_WIDTH = 32, SCRATCH_ARRAYS = 4 };

// These two are as in the kernel.

typedef struct settings {
    uint64_t random;
    int64_t last_n;
    float penalty;
    float temperature;
    float top_p;
    int32_t top_k;
} settings;

typedef struct sizes {
    uint32_t batch;
    uint32_t vocabulary;
    uint32_t shortlist;
    uint32_t room;
    uint32_t has_sums;
} sizes;

wk_status wk_guesser_make(wk_guesser *guesser, wk_device *device, int64_t batch, int64_t room) {
    const wk_scope scope = wk_scope_begin();
    guesser->settings = wk_retain(wk_empty(device, WK_F32, WK_SHAPE(batch, sizeof(settings) / sizeof(float))));
    wk_status status = wk_check(guesser->settings);
    if (status == WK_OK) {
        guesser->history = wk_retain(wk_empty(device, WK_I32, WK_SHAPE(batch, room)));
        status = wk_check(guesser->history);
    }
    wk_scope_end(scope);
    return status;
}

void wk_guesser_release(wk_guesser *guesser) {
    wk_release(guesser->settings);
    wk_release(guesser->history);
}

wk_status wk_guesser_follow(const wk_guesser *guesser, wk_sampler *const *samplers) {
    const size_t batch = (size_t)wk_size(guesser->settings, 0);
    settings *rows = calloc(batch, sizeof *rows);
    if (!rows) return wk_fail(WK_NO_MEMORY, "wk_generate: out of memory");

    for (size_t index = 0; index < batch; index++) {
        if (!samplers[index]) continue;

        const wk_sampler_options options = wk_sampler_settings(samplers[index]);
        rows[index] = (settings){.random = options.seed,
                                 .last_n = options.repeat_last_n,
                                 .penalty = (float)options.repeat_penalty,
                                 .temperature = (float)options.temperature,
                                 .top_p = (float)options.top_p,
                                 .top_k = options.top_k ? (int32_t)options.top_k : INT32_MAX};
    }

    const wk_status status = wk_write(guesser->settings, rows, batch * sizeof *rows);
    free(rows);
    return status;
}

wk_status wk_guesser_recall(const wk_guesser *guesser, int64_t sequence, const int32_t *tokens, int64_t count) {
    if (wk_size(guesser->history, 1) == 1) return WK_OK;

    const wk_scope scope = wk_scope_begin();
    wk_tensor *row = wk_narrow(wk_select(guesser->history, 0, sequence), 0, 0, count);
    const wk_status status = wk_write(row, tokens, (size_t)count * sizeof *tokens);
    wk_scope_end(scope);
    return status;
}

static wk_tensor *running_weights(const wk_guesser *guesser, wk_tensor *logits, wk_tensor *largest) {
    wk_tensor *temperatures = wk_narrow(guesser->settings, 1, offsetof(settings, temperature) / sizeof(float), 1);
    wk_tensor *best = wk_gather(logits, 1, wk_narrow(largest, 1, 0, 1));
    return wk_cumsum(wk_exp(wk_div(wk_sub(wk_cast(logits, WK_F32), wk_cast(best, WK_F32)), temperatures)), 1);
}

wk_tensor *wk_guess(const wk_guesser *guesser, wk_tensor *logits, int64_t size, bool sums, wk_tensor *inputs) {
    if (wk_check(logits) != WK_OK) return wk_error_tensor();

    wk_custom_op *op = wk_custom_op_new("guess", WK_OPTIONS(wk_custom_op_options, .source = wk_guess_source));
    if (!op) return wk_error_tensor();

    const int64_t batch = wk_size(logits, 0);
    const int64_t threads = (size + SIMD_WIDTH - 1) / SIMD_WIDTH * SIMD_WIDTH;
    const sizes parameters = {(uint32_t)batch, (uint32_t)wk_size(logits, 1), (uint32_t)size,
                              (uint32_t)wk_size(guesser->history, 1), sums};

    const wk_scope scope = wk_scope_begin();
    wk_tensor *largest = size == 1 ? wk_argmax(logits, 1, true) : wk_topk(logits, size, 1, true).indices;
    wk_tensor *shortlists = wk_empty(wk_device_of(logits), WK_F32, WK_SHAPE(batch, 2 * size + WK_GUESS_FLOATS));
    wk_tensor *read[] = {logits, largest, sums ? running_weights(guesser, logits, largest) : logits};
    wk_tensor *written[] = {shortlists, inputs, guesser->settings, guesser->history};
    shortlists = wk_custom_op_run(
        op, WK_OPTIONS(wk_launch_options, .input_count = 3, .inputs = read, .output_count = 4, .outputs = written,
                       .parameters = &parameters, .parameter_bytes = sizeof parameters, .groups = WK_SHAPE(batch),
                       .threads = WK_SHAPE(threads),
                       .threadgroup_bytes = sizeof(float) * SCRATCH_ARRAYS * (size_t)threads));
    wk_custom_op_free(op);
    return wk_scope_keep(scope, shortlists);
}
