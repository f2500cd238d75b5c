// Gathers texts into groups, runs them, and times them.
#include "text_stream.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "labels.h"
#include "lines.h"
#include "signals.h"

// A group is large enough to hold many texts of like length, and on the CPU still ends within seconds.
enum { MOST_TEXTS = 4096, BYTES_ON_CPU = 32 << 10, BYTES_ON_GPU = 1 << 20 };

typedef struct group {
    size_t count;
    size_t bytes;
    wk_text texts[MOST_TEXTS]; // these own their memory
    wk_text pairs[MOST_TEXTS];
    int64_t numbers[MOST_TEXTS]; // of the lines, or of the sentences
} group;

typedef struct stream {
    session current;
    const text_task *task;
    size_t most_bytes;

    size_t texts_done;
    double *seconds; // for each of --benchmark-iters, over all groups
    group waiting;
} stream;

typedef struct place {
    char text[512];
} place;

static place place_of(const stream *job, size_t index) {
    const arguments *given = job->current.given;
    const int64_t number = job->waiting.numbers[index];
    place result;
    if (given->sentences.count)
        snprintf(result.text, sizeof result.text, "%s %" PRId64, given->pairs ? "pair" : "sentence", number);
    else
        snprintf(result.text, sizeof result.text, "%s, line %" PRId64, input_name(given->input), number);
    return result;
}

static wk_predictions *predict(const stream *job, size_t first, size_t count) {
    if (check_interrupt() != WK_OK) return NULL;

    const group *waiting = &job->waiting;
    return job->task->predict(&job->current, waiting->texts + first,
                              job->current.given->pairs ? waiting->pairs + first : NULL, count);
}

static wk_status print_all(const stream *job, const wk_predictions *predictions, size_t first, size_t count) {
    begin_keeping_work();
    wk_status status = WK_OK;
    for (size_t i = 0; i < count && status == WK_OK; i++) {
        const size_t cut = wk_predictions_cut(predictions, i);
        if (cut)
            fprintf(stderr, "wick: warning: %s: the text is too long for the model, so it was cut by %zu token%s\n",
                    place_of(job, first + i).text, cut, cut == 1 ? "" : "s");
        status = job->task->print(&job->current, predictions, i);
    }
    end_keeping_work();
    return status;
}

// Texts that fail together are tried in halves, so that those before the one at fault still get their results.
static wk_status run_texts(const stream *job, size_t first, size_t count) {
    wk_status status = WK_OK;
    for (size_t size = count; count && status == WK_OK;) {
        wk_predictions *predictions = predict(job, first, size);
        if (predictions) {
            status = print_all(job, predictions, first, size);
            first += size;
            count -= size;
            if (size > count) size = count;
        } else if (size > 1) {
            size /= 2;
        } else {
            status = wk_fail(wk_last_status(), "%s: %s", place_of(job, first).text, wk_last_error());
        }
        wk_predictions_free(predictions);
    }
    return status;
}

// One more run goes untimed, since a GPU records its graph in the second.
static wk_status time_texts(stream *job) {
    for (int64_t run = -1; run < job->current.given->benchmark_iters; run++) {
        const double start = now();
        wk_predictions *predictions = predict(job, 0, job->waiting.count);
        if (!predictions) return wk_last_status();

        if (run >= 0) job->seconds[run] += now() - start;
        wk_predictions_free(predictions);
    }
    return WK_OK;
}

static void report_times(const stream *job) {
    const int64_t runs = job->current.given->benchmark_iters;
    double least = INFINITY;
    double most = 0;
    double total = 0;
    for (int64_t run = 0; run < runs; run++) {
        least = fmin(least, job->seconds[run]);
        most = fmax(most, job->seconds[run]);
        total += job->seconds[run];
    }

    fprintf(stderr, "%s, %s; %" PRId64 " run%s of %zu text%s: minimum %.3f ms, mean %.3f ms, maximum %.3f ms\n",
            wk_device_name(job->current.device), wk_dtype_name(wk_model_dtype(job->current.model)), runs,
            runs == 1 ? "" : "s", job->texts_done, job->texts_done == 1 ? "" : "s", least * 1e3,
            total / (double)runs * 1e3, most * 1e3);
}

static wk_status open_all(stream *job) {
    session *current = &job->current;
    if (open_source(current, current->given->model, true) != WK_OK || open_tokenizer(current) != WK_OK)
        return wk_last_status();

    job->most_bytes = strcmp(wk_device_name(current->device), "cpu") == 0 ? BYTES_ON_CPU : BYTES_ON_GPU;
    if (open_model(current, 0, 0) != WK_OK) return wk_last_status();

    // A call with no texts finds the faults of the flags, which no line should be blamed for.
    wk_predictions *none = predict(job, 0, 0);
    const wk_status status = none ? WK_OK : wk_last_status();
    wk_predictions_free(none);
    return status;
}

static wk_status flush(stream *job) {
    group *waiting = &job->waiting;
    wk_status status = run_texts(job, 0, waiting->count);
    if (status == WK_OK && job->seconds && waiting->count) status = time_texts(job);

    for (size_t i = 0; i < waiting->count; i++) {
        free((char *)waiting->texts[i].text);
        free((char *)waiting->pairs[i].text);
    }
    job->texts_done += waiting->count;
    waiting->count = waiting->bytes = 0;
    return status;
}

static wk_status add(stream *job, wk_text text, const char *pair, int64_t number) {
    group *waiting = &job->waiting;
    char *first = strndup(text.text, text.length);
    char *second = pair ? strdup(pair) : NULL;
    if (!first || (pair && !second)) {
        free(first);
        free(second);
        return wk_fail(WK_NO_MEMORY, "out of memory");
    }

    waiting->texts[waiting->count] = (wk_text){first, text.length};
    waiting->pairs[waiting->count] = (wk_text){second, second ? strlen(second) : 0};
    waiting->numbers[waiting->count] = number;
    waiting->bytes += text.length + waiting->pairs[waiting->count++].length;
    return waiting->count == MOST_TEXTS || waiting->bytes >= job->most_bytes ? flush(job) : WK_OK;
}

// The lines before one that cannot be read still get their results.
static wk_status flush_and_fail(stream *job) {
    const wk_status status = wk_last_status();
    char cause[1024];
    snprintf(cause, sizeof cause, "%s", wk_last_error());
    return flush(job) == WK_OK ? wk_fail(status, "%s", cause) : wk_last_status();
}

static wk_status add_line(stream *job, line current) {
    if (is_blank(current)) return WK_OK;
    if (!job->current.given->pairs) return add(job, (wk_text){current.text, current.length}, NULL, current.number);

    const char *tab = strchr(current.text, '\t');
    if (tab && !strchr(tab + 1, '\t'))
        return add(job, (wk_text){current.text, (size_t)(tab - current.text)}, tab + 1, current.number);

    wk_fail(WK_INVALID, "with --pairs, a line is two texts with one tab between them");
    fail_at_line(current.file, current.number);
    return flush_and_fail(job);
}

// Whoever writes the input may be waiting for the results so far, so no text is held while the next is waited for.
static wk_status read_lines(stream *job, line_reader *input) {
    for (;;) {
        line current;
        const line_outcome outcome = next_line(input, job->waiting.count == 0, &current);
        if (outcome == LINES_FAILED) return flush_and_fail(job);

        const wk_status status = outcome == LINE_READ ? add_line(job, current) : flush(job);
        if (status != WK_OK || outcome == LINES_ENDED) return status;
    }
}

static wk_status read_sentences(stream *job) {
    const arguments *given = job->current.given;
    const size_t step = given->pairs ? 2 : 1;
    for (size_t i = 0; i < given->sentences.count; i += step) {
        const char *const *texts = given->sentences.items + i;
        if (add(job, (wk_text){texts[0], strlen(texts[0])}, given->pairs ? texts[1] : NULL, (int64_t)(i / step) + 1) !=
            WK_OK)
            return wk_last_status();
    }
    return flush(job);
}

wk_status check_text_task(const arguments *given) {
    if (given->pairs && given->sentences.count % 2)
        return wk_fail(WK_INVALID, "with --pairs, give each --sentence a second one");

    label_names labels;
    const wk_status status = parse_label_names(given->id2label, &labels);
    free_label_names(&labels);
    return status;
}

static wk_status run_stream(stream *job) {
    const arguments *given = job->current.given;
    if (given->benchmark_iters) {
        job->seconds = calloc((size_t)given->benchmark_iters, sizeof *job->seconds);
        if (!job->seconds) return wk_fail(WK_NO_MEMORY, "out of memory");
    }

    // A file that is missing is reported before a model is downloaded.
    line_reader *input = given->sentences.count ? NULL : open_lines(given->input);
    wk_status status = input || given->sentences.count ? open_all(job) : wk_last_status();
    if (status == WK_OK) status = input ? read_lines(job, input) : read_sentences(job);
    close_lines(input);

    if (status == WK_OK && job->seconds && job->texts_done) report_times(job);
    return status;
}

wk_status run_text_task(const arguments *given, const text_task *task) {
    stream *job = calloc(1, sizeof *job);
    if (!job) return wk_fail(WK_NO_MEMORY, "out of memory");

    label_names labels;
    wk_status status = parse_label_names(given->id2label, &labels);
    job->current = (session){.given = given, .task = task->task, .labels = labels.names};
    job->task = task;
    if (status == WK_OK) status = run_stream(job);

    close_session(&job->current);
    free_label_names(&labels);
    free(job->seconds);
    free(job);
    return status;
}
