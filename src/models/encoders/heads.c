// Which task an encoder is for, and a classifier's layers and labels.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <wick/encoder.h>

#include "hub/paths.h"
#include "models/encoders/network.h"

enum { MOST_LABELS = 1 << 20 };

// The rows of `module`.weight in the checkpoint, or 0 if it is not there.
static int64_t stored_rows(const wk_weights *weights, const char *module) {
    char name[WK_PARAMETER_NAME_BYTES];
    snprintf(name, sizeof name, "%s.weight", module);
    return weights && wk_weights_has(weights, name) ? wk_weights_shape(weights, name).sizes[0] : 0;
}

// A BERT that labels tokens may have kept the pooler that it never used, so there the caller's word decides.
static wk_task task_by_weights(wk_model *model, wk_config config) {
    const wk_encoder_family *family = model->architecture->family;
    const wk_task wanted = model->wanted_task;
    const wk_weights *weights = wk_peek_weights(model, config);
    if (!weights) return wanted == WK_TASK_NER || wanted == WK_TASK_CLASSIFY ? wanted : WK_TASK_EMBED;

    const bool may_be_unused = wk_starts_with(family->pooler, family->base) && wanted == WK_TASK_NER;
    if (stored_rows(weights, family->pooler) && stored_rows(weights, family->classifier) && !may_be_unused)
        return WK_TASK_CLASSIFY;
    return stored_rows(weights, "classifier") ? WK_TASK_NER : WK_TASK_EMBED;
}

static wk_task read_task(wk_model *model, wk_config config) {
    if (!wk_config_count(config, "architectures")) return task_by_weights(model, config);

    const char *name = wk_config_text_at(config, "architectures", 0);
    if (wk_ends_with(name, "ForTokenClassification")) return WK_TASK_NER;
    return wk_ends_with(name, "ForSequenceClassification") ? WK_TASK_CLASSIFY : WK_TASK_EMBED;
}

// transformers leaves id2label out of a config that has two labels with no names, and so do some people.
static int64_t count_labels(wk_model *model, wk_config config, const char *classifier) {
    int64_t count = (int64_t)wk_config_members(wk_config_section(config, "id2label"));
    if (!count) count = stored_rows(wk_peek_weights(model, config), classifier);
    if (!count)
        count = wk_config_size(config, "num_labels", model->given_label_count ? (int64_t)model->given_label_count : 2);
    if (count <= MOST_LABELS) return count;

    wk_config_fail(config, WK_UNSUPPORTED, "there are %" PRId64 " labels, and Wick allows %d", count, MOST_LABELS);
    return 1;
}

static char *label_at(const wk_model *model, wk_config config, int64_t index) {
    if (model->given_label_count) return wk_format_text("%s", model->given_labels[index]);
    if (!wk_config_has(config, "id2label")) return wk_format_text("LABEL_%" PRId64, index);

    char key[24];
    snprintf(key, sizeof key, "%" PRId64, index);
    const wk_config names = wk_config_section(config, "id2label");
    if (!wk_config_has(names, key)) wk_config_fail(config, WK_CORRUPT, "\"id2label\" has no name for label %s", key);
    return wk_format_text("%s", wk_config_text(names, key, ""));
}

static void read_labels(wk_model *model, wk_config config, wk_classifier *classifier) {
    if (*config.status != WK_OK) return;
    if (model->given_label_count && model->given_label_count != (size_t)model->label_count) {
        *config.status = wk_fail(WK_INVALID, "the model has %" PRId64 " labels, but the names given are for %zu",
                                 model->label_count, model->given_label_count);
        return;
    }

    classifier->labels = (char **)wk_new((size_t)model->label_count * sizeof *classifier->labels);
    if (!classifier->labels) *config.status = WK_NO_MEMORY;
    for (int64_t index = 0; classifier->labels && index < model->label_count && *config.status == WK_OK; index++) {
        classifier->labels[index] = label_at(model, config, index);
        if (!classifier->labels[index]) *config.status = WK_NO_MEMORY;
    }
}

static wk_scoring read_scoring(wk_config config, int64_t labels) {
    const char *problem = wk_config_text(config, "problem_type", "single_label_classification");
    if (strcmp(problem, "regression") == 0) return WK_SCORE_RAW;
    if (strcmp(problem, "multi_label_classification") == 0) return WK_SCORE_SIGMOID;

    if (strcmp(problem, "single_label_classification") != 0) wk_config_refuse(config, "problem_type");
    return labels == 1 ? WK_SCORE_SIGMOID : WK_SCORE_SOFTMAX;
}

// A head is small, and its errors go straight into the scores, so it is never quantized.
static void declare_dense(wk_model *model, const char *module, wk_weight_and_bias *layer, int64_t out) {
    const wk_path root = {.parameters = &model->parameters};
    const wk_encoder *network = model->network;
    wk_declare_tensor(root, module, "weight", &layer->weight, WK_SHAPE(out, network->width));
    wk_declare_tensor(root, module, "bias", &layer->bias, WK_SHAPE(out));
}

static void define_classifier(wk_model *model, wk_config config) {
    const wk_encoder_family *family = model->architecture->family;
    wk_encoder *network = model->network;
    wk_classifier *classifier = &network->classifier;
    const char *output = model->task == WK_TASK_NER ? "classifier" : family->classifier;

    model->label_count = count_labels(model, config, output);
    read_labels(model, config, classifier);
    declare_dense(model, output, &classifier->output, model->label_count);
    if (model->task == WK_TASK_NER) return;

    declare_dense(model, family->pooler, &classifier->pooler, network->width);
    classifier->activate =
        wk_read_activation(family->is_deberta ? config : (wk_config){.path = config.path, .status = config.status},
                           "pooler_hidden_act", family->pooler_activation);
    classifier->scoring = read_scoring(config, model->label_count);
}

void wk_define_head(wk_model *model, wk_config config) {
    model->task = read_task(model, config);
    if (*config.status != WK_OK || (model->wanted_task && model->wanted_task != model->task)) return;

    if (model->task == WK_TASK_EMBED)
        wk_define_embedder(model, config);
    else
        define_classifier(model, config);
}

const char *wk_model_label(const wk_model *model, int64_t index) {
    if (!model || index < 0 || index >= model->label_count) return NULL;
    return ((const wk_encoder *)model->network)->classifier.labels[index];
}
