// wick quantize: writes a model as a GGUF file.
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "output.h"
#include "session.h"
#include "signals.h"

// With no terminal to draw on, there is a line for each quarter.
static bool on_written(void *context, const char *file, int64_t done, int64_t total) {
    int64_t *written = context;
    if (done < total && isatty(STDERR_FILENO))
        show_progress(NULL, file, done, total);
    else if (done < total && 4 * done / total > 4 * *written / total)
        fprintf(stderr, "%" PRId64 "%% of %s\n", 100 * done / total, describe_size((double)total).text);

    *written = done;
    return !is_interrupted();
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

    int64_t written = 0;
    wk_source *source = wk_source_open(given->model, WK_OPTIONS(wk_source_options, .revision = given->revision,
                                                                .refresh = given->refresh, .progress = show_progress));
    const wk_save_gguf_options options = {
        .size = sizeof options, .type = given->type, .progress = on_written, .progress_context = &written};

    begin_keeping_work(); // which here is to remove the unfinished file
    const wk_status status = source ? wk_save_gguf(given->output, source, &options) : wk_last_status();
    end_keeping_work();
    wk_source_close(source);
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
