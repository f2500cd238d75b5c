// What each kind of model is for, and the error that points a caller with the wrong kind to the right one.
#include "core/last_error.h"
#include "models/architecture.h"

static const struct {
    const char *kind;
    const char *command;
    const char *function;
} tasks[] = {
    [WK_TASK_GENERATE] = {"a language model", "generate", "wk_generate"},
    [WK_TASK_NER] = {"a token classifier", "ner", "wk_find_entities"},
    [WK_TASK_CLASSIFY] = {"a text classifier", "classify", "wk_classify"},
    [WK_TASK_EMBED] = {"a text encoder without a classifier", "embed", "wk_embed"},
    [WK_TASK_ZERO_SHOT] = {"a model that matches images with texts", "zero-shot", "wk_zero_shot"},
    [WK_TASK_DESCRIBE] = {"a model that describes images", "describe", "wk_describe"},
};

bool wk_is_task(wk_task task) {
    return (size_t)task < sizeof tasks / sizeof *tasks;
}

wk_status wk_require_task(const wk_model *model, wk_task task, const char *who) {
    if (!model) return wk_fail_null(who, "model");
    if (task == WK_ANY_TASK || task == model->task) return WK_OK;

    return wk_fail(WK_INVALID, "%s: this is %s (%s), not %s; use 'wick %s', or %s in C", who, tasks[model->task].kind,
                   model->architecture->type, task == WK_TASK_EMBED ? "an embedding model" : tasks[task].kind,
                   tasks[model->task].command, tasks[model->task].function);
}

wk_task wk_model_task(const wk_model *model) {
    return model ? model->task : WK_ANY_TASK;
}
