// The steps of training. Each is two captured graphs: one for a batch's gradients, and one for the update.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

enum { FIRST_LOSS_SCALE = 65536 };

static bool scales_loss(const tuning_job *job) {
    return wk_model_dtype(job->current.model) == WK_F16;
}

static wk_optimizer *new_optimizer(const tuning_job *job) {
    const tuning_flags *settings = &job->settings;
    const int64_t after_warmup = settings->steps > settings->warmup ? settings->steps - settings->warmup : 0;
    const wk_optimizer_options options = {
        .size = sizeof options,
        .learning_rate = settings->learning_rate,
        .weight_decay = settings->weight_decay,
        .warmup_steps = settings->warmup,
        .decay_steps = strcmp(settings->schedule, "constant") == 0 ? 0 : after_warmup,
        .decay = strcmp(settings->schedule, "linear") == 0 ? WK_DECAY_LINEAR : WK_DECAY_COSINE,
        .max_grad_norm = settings->clip > 0 ? settings->clip : INFINITY,
        .loss_scale = scales_loss(job) ? FIRST_LOSS_SCALE : 0,
    };
    return wk_optimizer_new(job->module, WK_ADAMW, &options);
}

// Says what to do about a want of memory.
static wk_status with_advice(wk_status status, const char *advice) {
    return status == WK_NO_MEMORY ? wk_fail(status, "%s; try %s", wk_last_error(), advice) : status;
}

// The optimizer keeps a tied weight's state under its first name alone.
static bool is_first_name(const tuning_job *job, const char *name) {
    char key[NAME_BYTES];
    snprintf(key, sizeof key, "%s.step", name);
    return wk_module_has(wk_optimizer_state(job->optimizer), key);
}

// Biases and the norms' weights get no weight decay.
static wk_status list_parameters(tuning_job *job) {
    job->parameters = (wk_tensor **)calloc((size_t)wk_module_count(job->module), sizeof(wk_tensor *));
    if (!job->parameters) return wk_fail(WK_NO_MEMORY, "out of memory");

    wk_status status = WK_OK;
    const wk_scope scope = wk_scope_begin();
    for (int64_t i = 0; i < wk_module_count(job->module) && status == WK_OK; i++) {
        const char *name = wk_module_name(job->module, i);
        wk_tensor *parameter = wk_module_get(job->module, name);
        if (!is_first_name(job, name)) continue;

        job->parameters[job->parameter_count++] = parameter;
        job->trained_values += wk_numel(parameter);
        if (wk_rank(parameter) == 1) status = wk_optimizer_set(job->optimizer, name, WK_SETTING_WEIGHT_DECAY, 0);
    }
    wk_scope_end(scope);
    return status;
}

wk_status prepare_training(tuning_job *job) {
    const tuning_flags *settings = &job->settings;
    const wk_trainable_options options = {.size = sizeof options,
                                          .lora_rank = settings->lora_rank,
                                          .lora_alpha = settings->lora_alpha,
                                          .lora_targets = settings->lora_targets.items,
                                          .lora_target_count = settings->lora_targets.count,
                                          .seed = settings->seed};
    job->module = wk_model_make_trainable(job->current.model, &options);
    if (job->module && job->ranks > 1) {
        job->parallel = wk_data_parallel_new(job->module, NULL);
        if (!job->parallel) return wk_last_status();
        wk_data_parallel_set_sync(job->parallel, false);
    }

    job->optimizer = job->module ? new_optimizer(job) : NULL;
    if (!job->optimizer) return with_advice(wk_last_status(), settings->lora ? "a lower --lora-rank" : "--lora");
    return list_parameters(job);
}

// Where batches add up, each parameter keeps one gradient, which the update clears. An elementwise op makes it
// in the parameter's own layout.
static wk_status clear_gradients(const tuning_job *job) {
    wk_status status = WK_OK;
    const wk_scope scope = wk_scope_begin();
    for (int64_t i = 0; i < job->parameter_count && status == WK_OK; i++) {
        wk_tensor *parameter = job->parameters[i];
        if (!wk_has_grad(parameter)) status = wk_set_grad(parameter, wk_neg(wk_detach(parameter)));
        if (status == WK_OK) status = wk_check(wk_copy_(wk_grad(parameter), wk_integer(0)));
    }
    wk_scope_end(scope);
    return status;
}

static wk_tensor *batch_loss(const tuning_job *job) {
    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope,
                         wk_model_loss(job->current.model, wk_select(job->inputs, 0, 0), wk_select(job->inputs, 0, 1),
                                       WK_OPTIONS(wk_model_pass_options, .recompute = job->settings.recompute)));
}

static wk_status backward(tuning_job *job) {
    job->loss = batch_loss(job);
    return wk_optimizer_backward(job->optimizer, job->loss);
}

static wk_status update(tuning_job *job) {
    if (job->parallel && wk_data_parallel_average(job->parallel) != WK_OK) return wk_last_status();

    const int64_t batches = job->settings.accumulate;
    const wk_status status = wk_optimizer_step(
        job->optimizer, WK_OPTIONS(wk_step_options, .gradient_factor = 1 / (double)batches, .keep_gradients = true));
    return status == WK_OK && batches > 1 ? clear_gradients(job) : status;
}

static wk_status capture(tuning_job *job, wk_status (*work)(tuning_job *), wk_graph **graph) {
    if (wk_capture_begin(job->current.device) != WK_OK) return wk_last_status();

    const wk_status status = work(job);
    *graph = wk_capture_end();
    return status == WK_OK && *graph ? WK_OK : wk_last_status();
}

wk_status capture_step(tuning_job *job) {
    const tuning_flags *settings = &job->settings;
    job->inputs = wk_empty(job->current.device, WK_I64, WK_SHAPE(2, settings->batch, settings->context));
    wk_status status = wk_check(job->inputs);
    if (status == WK_OK) {
        job->staged = malloc(wk_dtype_bytes(WK_I64, wk_numel(job->inputs)));
        if (!job->staged) status = wk_fail(WK_NO_MEMORY, "out of memory");
    }

    if (status == WK_OK && settings->accumulate > 1) status = clear_gradients(job);
    if (status == WK_OK) status = capture(job, backward, &job->backward);
    if (status == WK_OK) status = capture(job, update, &job->update);
    return with_advice(status, settings->recompute ? "a smaller --batch or --context"
                                                   : "--recompute, or a smaller --batch or --context");
}

static wk_status load_batch(tuning_job *job, int64_t batch_number) {
    const int64_t batch = job->settings.batch;
    const int64_t context = job->settings.context;
    for (int64_t row = 0; row < batch; row++) {
        const int32_t *window = window_at(&job->text, batch_number * batch + row);
        if (!window) return wk_last_status();

        for (int64_t i = 0; i < context; i++) {
            job->staged[row * context + i] = window[i];
            job->staged[(batch + row) * context + i] = window[i + 1];
        }
    }
    return wk_write(job->inputs, job->staged, wk_dtype_bytes(WK_I64, wk_numel(job->inputs)));
}

static wk_status require_finite(const tuning_job *job, double value, const char *what, int64_t step) {
    if (isfinite(value)) return WK_OK;

    const char *advice = job->step == 0 ? "check the model's weights" : "try a lower --learning-rate";
    return wk_fail(WK_INVALID, "%s step %" PRId64 " is not finite, so training has stopped; %s%s", what, step, advice,
                   scales_loss(job) ? ", or use --dtype bf16 or f32" : "");
}

// The loss of the batch in the inputs, whose gradients are added too.
static wk_status run_batch(const tuning_job *job, float *loss) {
    const wk_status status = wk_graph_run(job->backward);
    return status == WK_OK ? wk_read(job->loss, loss, sizeof *loss) : status;
}

static wk_status run_update(const tuning_job *job, step_result *result) {
    const wk_scope scope = wk_scope_begin();
    wk_status status = wk_graph_run(job->update);
    if (status == WK_OK) status = wk_read(wk_optimizer_grad_norm(job->optimizer), &result->grad_norm, sizeof(float));
    if (status == WK_OK)
        status = wk_read(wk_optimizer_rate(job->optimizer, NULL), &result->learning_rate, sizeof(float));
    wk_scope_end(scope);
    return status;
}

wk_status run_step(tuning_job *job, step_result *result) {
    const int64_t batches = job->settings.accumulate;
    *result = (step_result){0};

    wk_status status = WK_OK;
    for (int64_t i = 0; i < batches && status == WK_OK; i++) {
        float loss = 0;
        status = load_batch(job, (job->step * batches + i) * job->ranks + job->rank);
        if (status == WK_OK) status = run_batch(job, &loss);
        result->loss += loss / (double)(batches * job->ranks);
    }

    if (status == WK_OK) status = sum_over_ranks(job, &result->loss, 1);
    if (status == WK_OK) status = require_finite(job, result->loss, "the loss of", job->step + 1);
    if (status == WK_OK) status = run_update(job, result);

    // Under a loss scale an overflow only skips the update, and lowers the scale.
    if (status == WK_OK && !scales_loss(job))
        status = require_finite(job, result->grad_norm, "the gradient of", job->step + 1);
    if (status == WK_OK) job->step++;
    return status;
}

wk_status check_weights(tuning_job *job) {
    float loss = 0;
    wk_status status = load_batch(job, 0);
    if (status == WK_OK) status = run_batch(job, &loss);
    return status == WK_OK ? require_finite(job, loss, "the loss after", job->step) : status;
}

void free_training(tuning_job *job) {
    wk_graph_free(job->backward);
    wk_graph_free(job->update);
    wk_data_parallel_free(job->parallel);
    wk_optimizer_free(job->optimizer);
    wk_release(job->loss);
    wk_release(job->inputs);
    free(job->staged);
    free((void *)job->parameters);
}
