// wick embed: a vector for each text.
#include <stdio.h>

#include "output.h"
#include "text_stream.h"

static wk_predictions *predict(const session *current, const wk_text *texts, const wk_text *pairs, size_t count) {
    (void)pairs;
    return wk_embed(current->model, current->tokenizer, texts, count,
                    WK_OPTIONS(wk_embed_options, .prompt = current->given->prompt));
}

// The values are finite, and nine digits bring any float back exactly.
static wk_status print(const session *current, const wk_predictions *predictions, size_t text) {
    const bool as_json = current->given->json;
    size_t count;
    const float *values = wk_predictions_values(predictions, text, &count);

    if (as_json) fputs("{\"embedding\":[", stdout);
    for (size_t i = 0; i < count; i++) printf("%s%.9g", !i ? "" : as_json ? "," : " ", values[i]);
    puts(as_json ? "]}" : "");
    return flush_output();
}

static wk_status run(const arguments *given) {
    return run_text_task(given, &(text_task){WK_TASK_EMBED, predict, print});
}

const command embed_command = {
    .name = "embed",
    .summary = "Turns texts into vectors.\nThe pooling is the model's own, or else the mean of the tokens.",
    .example = "--input notes.txt --json",
    .groups = FLAGS_SENTENCES | FLAGS_EMBED | FLAGS_ENCODER | FLAGS_SOURCE | FLAGS_COMPUTE,
    .model = "sentence-transformers/all-MiniLM-L6-v2",
    .run = run,
};
