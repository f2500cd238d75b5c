// wick perplexity: how well a model predicts a text, by llama.cpp's method.
//
// The text's tokens are cut into windows, which are run one by one from an empty cache. Only the second half of each is
// scored, so that every prediction has some text to go on.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lines.h"
#include "output.h"
#include "session.h"
#include "signals.h"

enum { USUAL_CONTEXT = 512, SHORTEST_WINDOW = 3, LOGIT_ROWS = 256 };

typedef struct scoring {
    session current;
    wk_encoding *text;
    int32_t start_token; // or WK_NO_TOKEN
    size_t window;
    size_t windows;

    // Of the negative logarithms of the scored tokens' probabilities.
    int64_t count;
    double sum;
    double sum_of_squares;
} scoring;

static wk_status encode_text(scoring *job, const char *text, size_t length) {
    const wk_tokenizer *tokenizer = job->current.tokenizer;
    job->text = wk_encode(tokenizer, text, length, WK_OPTIONS(wk_encode_options, .split_special_tokens = true));
    if (!job->text) return wk_fail(wk_last_status(), "%s: %s", input_name(job->current.given->input), wk_last_error());

    wk_encoding *empty = wk_encode(tokenizer, "", 0, NULL);
    if (!empty) return wk_last_status();

    const bool opens = wk_encoding_length(empty) && wk_encoding_ids(empty)[0] == wk_encoding_ids(job->text)[0];
    job->start_token = opens ? wk_encoding_ids(empty)[0] : WK_NO_TOKEN;
    wk_encoding_free(empty);

    if (wk_encoding_length(job->text) >= SHORTEST_WINDOW) return WK_OK;
    return wk_fail(WK_INVALID, "%s is too short to score: it has %zu of the %d tokens needed",
                   input_name(job->current.given->input), wk_encoding_length(job->text), SHORTEST_WINDOW);
}

static wk_status choose_window(scoring *job) {
    const int64_t asked = job->current.given->context;
    const int64_t most = wk_model_size(job->current.model, WK_MODEL_CONTEXT);
    if (asked > most || most < SHORTEST_WINDOW)
        return wk_fail(WK_INVALID, "a window of %" PRId64 " tokens is more than the model's context of %" PRId64,
                       asked ? asked : SHORTEST_WINDOW, most);

    const size_t length = wk_encoding_length(job->text);
    job->window = (size_t)(asked ? asked : most < USUAL_CONTEXT ? most : USUAL_CONTEXT);
    if (length < job->window) {
        fprintf(stderr, "wick: the text does not fill a window of %zu tokens, so the window is %zu\n", job->window,
                length);
        job->window = length;
    }
    job->windows = length / job->window;
    return WK_OK;
}

static wk_status feed(scoring *job, const int32_t *tokens, size_t count) {
    const wk_scope scope = wk_scope_begin();
    const wk_status status = count ? wk_check(wk_state_feed(job->current.state, tokens, count, NULL)) : WK_OK;
    wk_scope_end(scope);
    return status;
}

// Feeds up to LOGIT_ROWS tokens, and scores the one that follows each.
static wk_status score(scoring *job, const int32_t *tokens, size_t count) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *logits =
        wk_state_feed(job->current.state, tokens, count, WK_OPTIONS(wk_feed_options, .all_logits = true));
    wk_tensor *targets = wk_from_data(job->current.device, WK_I32, WK_SHAPE((int64_t)count), tokens + 1);

    float losses[LOGIT_ROWS];
    const wk_status status =
        wk_read(wk_cross_entropy(logits, targets, WK_OPTIONS(wk_class_loss_options, .reduction = WK_REDUCE_NONE)),
                losses, count * sizeof *losses);
    wk_scope_end(scope);

    for (size_t i = 0; status == WK_OK && i < count; i++) {
        job->count++;
        job->sum += losses[i];
        job->sum_of_squares += (double)losses[i] * losses[i];
    }
    if (status != WK_OK || isfinite(job->sum)) return status;
    return wk_fail(WK_INVALID,
                   "the model's logits are not finite; its weights are damaged, or too large for its dtype");
}

static wk_status score_window(scoring *job, int32_t *tokens) {
    if (job->start_token != WK_NO_TOKEN) tokens[0] = job->start_token;

    wk_status status = wk_state_rewind(job->current.state, 0, 0);
    if (status == WK_OK) status = feed(job, tokens, job->window / 2);
    for (size_t at = job->window / 2; status == WK_OK && at + 1 < job->window; at += LOGIT_ROWS)
        status = score(job, tokens + at, job->window - 1 - at < LOGIT_ROWS ? job->window - 1 - at : LOGIT_ROWS);
    return status;
}

static wk_status score_windows(scoring *job) {
    int32_t *tokens = malloc(job->window * sizeof *tokens);
    if (!tokens) return wk_fail(WK_NO_MEMORY, "out of memory");

    wk_status status = WK_OK;
    for (size_t index = 0; index < job->windows && status == WK_OK; index++) {
        memcpy(tokens, wk_encoding_ids(job->text) + index * job->window, job->window * sizeof *tokens);
        status = score_window(job, tokens);

        char news[80];
        snprintf(news, sizeof news, "window %zu of %zu: perplexity %.4f so far", index + 1, job->windows,
                 exp(job->sum / (double)job->count));
        show_status(news);

        if (index == 0) begin_keeping_work();
        if (status == WK_OK && index + 1 < job->windows && is_interrupted())
            status = wk_fail(WK_CANCELLED, "interrupted after %s", news);
    }
    clear_progress();
    free(tokens);
    return status;
}

static wk_status report(const scoring *job) {
    const double count = (double)job->count;
    const double mean = job->sum / count;
    const double perplexity = exp(mean);
    const double error =
        count > 1 ? perplexity * sqrt(fmax(job->sum_of_squares / count - mean * mean, 0) / (count - 1)) : NAN;

    if (!job->current.given->json) {
        printf("perplexity %.4f +/- %.4f (%" PRId64 " tokens scored in %zu window%s of %zu)\n", perplexity, error,
               job->count, job->windows, job->windows == 1 ? "" : "s", job->window);
        return WK_OK;
    }

    json_object *object = json_object_new_object();
    add_json_number(object, "perplexity", perplexity);
    add_json_number(object, "standard_error", error);
    add_json_integer(object, "tokens", job->count);
    add_json_integer(object, "windows", (int64_t)job->windows);
    add_json_integer(object, "context", (int64_t)job->window);
    return print_json(object);
}

static wk_status run(const arguments *given) {
    scoring job = {.current = {.given = given}};
    char *text;
    size_t length;
    wk_status status = read_whole_text(given->input, &text, &length);
    if (status == WK_OK) status = open_source(&job.current, given->model, true);
    if (status == WK_OK) status = open_tokenizer(&job.current);
    if (status == WK_OK) status = encode_text(&job, text, length);
    free(text);

    if (status == WK_OK) status = open_model(&job.current, 1, given->context ? given->context : USUAL_CONTEXT);
    if (status == WK_OK) status = choose_window(&job);
    if (status == WK_OK) status = open_state(&job.current, 1);
    if (status == WK_OK) status = score_windows(&job);
    if (status == WK_OK) status = report(&job);

    wk_encoding_free(job.text);
    close_session(&job.current);
    return status;
}

static wk_status check(const arguments *given) {
    return given->input || !isatty(STDIN_FILENO) ? WK_OK : wk_fail(WK_INVALID, "give a text, with --input FILE");
}

const command perplexity_command = {
    .name = "perplexity",
    .summary = "Measures how well a model predicts a text.\nLower is better. As in llama.cpp, the second half of each "
               "window is scored.",
    .example = "--input notes.txt",
    .groups = FLAGS_PERPLEXITY | FLAGS_SOURCE | FLAGS_COMPUTE,
    .check = check,
    .run = run,
};
