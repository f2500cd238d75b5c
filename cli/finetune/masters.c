// The first values of the optimizer's f32 masters, which would otherwise be the weights as rounded to --dtype.
#include <stdio.h>
#include <string.h>

#include "job.h"

// A checkpoint of a model without its head lacks the first part of each name. NULL if the file has neither form.
static const char *name_in_file(const wk_weights *weights, const char *name) {
    if (wk_weights_has(weights, name)) return name;

    const char *dot = strchr(name, '.');
    return dot && wk_weights_has(weights, dot + 1) ? dot + 1 : NULL;
}

// A tied weight has its master under its first name, and may be stored under either.
static const char *stored_name(const wk_module *module, const wk_weights *weights, const wk_tensor *parameter) {
    const char *found = NULL;
    for (int64_t i = 0; !found && i < wk_module_count(module); i++) {
        const char *name = wk_module_name(module, i);
        if (wk_module_get(module, name) == parameter) found = name_in_file(weights, name);
    }
    return found;
}

static wk_status refine(const tuning_job *job, const wk_weights *weights, const char *name) {
    const wk_module *state = wk_optimizer_state(job->optimizer);
    char master[NAME_BYTES];
    snprintf(master, sizeof master, "%s.master", name);
    if (!wk_module_has(state, master)) return WK_OK;

    const wk_tensor *parameter = wk_module_get(job->module, name);
    const char *stored = name_in_file(weights, name);
    if (!stored) stored = stored_name(job->module, weights, parameter);
    if (!stored) return WK_OK;

    wk_tensor *values = wk_weights_get(weights, stored);
    if (wk_dtype_of(values) == wk_dtype_of(parameter)) return WK_OK;
    return wk_check(wk_copy_(wk_module_get(state, master), values));
}

wk_status refine_masters(tuning_job *job) {
    if (job->settings.lora || wk_model_dtype(job->current.model) == WK_F32) return WK_OK;

    wk_weights *weights = wk_weights_from_source(job->current.source);
    if (!weights) return wk_last_status();

    wk_status status = WK_OK;
    for (int64_t i = 0; i < wk_module_count(job->module) && status == WK_OK; i++) {
        const wk_scope scope = wk_scope_begin();
        status = refine(job, weights, wk_module_name(job->module, i));
        wk_scope_end(scope);
    }
    wk_weights_close(weights);
    return status;
}
