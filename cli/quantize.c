// wick quantize: writes a model as a GGUF file.
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "output.h"
#include "session.h"

static volatile sig_atomic_t stopping_signal;

static void note_signal(int number) {
    stopping_signal = number;
}

// The next piece of work then stops, so that the unfinished file is removed.
static void catch_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (signal(numbers[i], note_signal) == SIG_IGN) signal(numbers[i], SIG_IGN);
}

static bool on_download(void *context, const char *file, int64_t done, int64_t total) {
    return show_progress(context, file, done, total) && !stopping_signal;
}

// With no terminal to draw on, there is a line for each quarter.
static bool on_written(void *context, const char *file, int64_t done, int64_t total) {
    int64_t *written = context;
    if (done < total && isatty(STDERR_FILENO))
        show_progress(NULL, file, done, total);
    else if (done < total && 4 * done / total > 4 * *written / total)
        fprintf(stderr, "%" PRId64 "%% of %s\n", 100 * done / total, describe_size((double)total).text);

    *written = done;
    return !stopping_signal;
}

static wk_status report(const arguments *given, int64_t bytes) {
    clear_progress();
    if (!given->json) {
        fprintf(stderr, "Wrote %s (%s, %s)\n", given->output, given->type, describe_size((double)bytes).text);
        return WK_OK;
    }

    json_object *object = json_object_new_object();
    add_json_text(object, "file", given->output);
    add_json_text(object, "type", given->type);
    add_json_integer(object, "bytes", bytes);
    return print_json(object);
}

static wk_status run(const arguments *given) {
    if (wk_set_num_threads((int)given->threads) != WK_OK) return wk_last_status();
    if (given->dtype) fprintf(stderr, "wick: --dtype is ignored: --type chooses, and it is %s\n", given->type);
    catch_signals();

    int64_t written = 0;
    wk_source *source = wk_source_open(given->model, WK_OPTIONS(wk_source_options, .revision = given->revision,
                                                                .refresh = given->refresh, .progress = on_download));
    const wk_save_gguf_options options = {
        .size = sizeof options, .type = given->type, .progress = on_written, .progress_context = &written};
    const wk_status status = source ? wk_save_gguf(given->output, source, &options) : wk_last_status();
    wk_source_close(source);

    if (stopping_signal) {
        clear_progress();
        signal(stopping_signal, SIG_DFL);
        raise(stopping_signal);
    }
    return status == WK_OK ? report(given, written) : status;
}

static wk_status check(const arguments *given) {
    return given->output && *given->output ? WK_OK : wk_fail(WK_INVALID, "give the file to write, with -o FILE");
}

const command quantize_command = {
    .name = "quantize",
    .summary = "Writes a model as a GGUF file, with its tokenizer.\nThe types are Q2_K, Q3_K, Q4_0, Q4_1, Q4_K, Q5_0, "
               "Q5_1, Q5_K, Q6_K and Q8_0; the mixes Q4_K_M and Q5_K_M;\nand F16, BF16 and F32.",
    .example = "-m openai-community/gpt2 --type Q8_0 -o gpt2.gguf",
    .groups = FLAGS_QUANTIZE | FLAGS_SOURCE,
    .check = check,
    .run = run,
};
