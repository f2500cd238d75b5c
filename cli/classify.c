// wick classify: the likeliest label of each text, or of each pair.
#include <stdio.h>

#include "output.h"
#include "text_stream.h"

static wk_predictions *predict(const session *current, const wk_text *texts, const wk_text *pairs, size_t count) {
    return wk_classify(current->model, current->tokenizer, texts, count,
                       WK_OPTIONS(wk_classify_options, .pairs = pairs));
}

static json_object *scored_label(const wk_model *model, const float *scores, int64_t label) {
    json_object *object = json_object_new_object();
    add_json_text(object, "label", wk_model_label(model, label));
    add_json_number(object, "score", scores[label]);
    return object;
}

static wk_status print(const session *current, const wk_predictions *predictions, size_t text) {
    const wk_model *model = current->model;
    const float *scores = wk_predictions_values(predictions, text, NULL);
    const int64_t best = wk_predictions_label(predictions, text);
    const int64_t listed = current->given->all_scores ? wk_model_size(model, WK_MODEL_LABELS) : 0;

    if (!current->given->json) {
        printf("%s %.4f", wk_model_label(model, best), scores[best]);
        for (int64_t label = 0; label < listed; label++)
            if (label != best) printf("; %s %.4f", wk_model_label(model, label), scores[label]);
        putchar('\n');
        return flush_output();
    }

    json_object *object = scored_label(model, scores, best);
    if (listed) {
        json_object *all = json_object_new_array();
        for (int64_t label = 0; label < listed; label++) json_object_array_add(all, scored_label(model, scores, label));
        json_object_object_add(object, "scores", all);
    }
    return print_json(object);
}

static wk_status run(const arguments *given) {
    if (given->group) fputs("wick: --group is ignored: it joins the tokens that 'wick ner' labels\n", stderr);
    return run_text_task(given, &(text_task){WK_TASK_CLASSIFY, predict, print});
}

const command classify_command = {
    .name = "classify",
    .summary = "Labels texts, or pairs of texts.\nEach gets its best label and that label's score.",
    .example = "--input reviews.txt",
    .groups = FLAGS_SENTENCES | FLAGS_CLASSIFY | FLAGS_LABELS | FLAGS_ENCODER | FLAGS_SOURCE | FLAGS_COMPUTE,
    .model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    .check = check_text_task,
    .run = run,
};
