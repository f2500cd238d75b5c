// Checks of the optimizers: a few steps over tensors that share launches, one of them transposed.
#include "errors.h"
#include "suite.h"

enum { STEPS = 4, OVERFLOWING_STEP = 1, TENSORS = 4 };

#define RATE 0.125
#define LOSS_SCALE 8

typedef struct optimizer_case {
    const char *name;
    wk_algorithm algorithm;
    wk_dtype dtype;
    bool unaligned;
    wk_optimizer_options options;
} optimizer_case;

static const optimizer_case cases[] = {
    {"SGD", WK_SGD, WK_F32,
     .options = {.weight_decay = 0.25, .decay = WK_DECAY_STEP, .decay_steps = 1, .decay_to = 0.9}},
    {"SGD with momentum and a loss scale", WK_SGD, WK_F16, .unaligned = true,
     .options =
         {.momentum = 0.5, .nesterov = true, .loss_scale = LOSS_SCALE, .decay = WK_DECAY_LINEAR, .decay_steps = 5}},
    {"AdamW with clipping", WK_ADAMW, WK_BF16,
     .options =
         {.weight_decay = 0.25, .max_grad_norm = 2, .max_grad_value = 0.02, .warmup_steps = 2, .decay_steps = 3}},
};

static wk_tensor *random_tensor(trial *run, const optimizer_case *how, int index) {
    const int64_t counts[TENSORS] = {1, 17003, 6, 1030};
    if (index == 2) return wk_transpose(random_operand(run, how->dtype, WK_SHAPE(counts[index], 5)), 0, 1);
    return (how->unaligned ? unaligned_operand : random_operand)(run, how->dtype, WK_SHAPE(counts[index]));
}

static wk_tensor *joined(wk_tensor *const *tensors) {
    wk_tensor *flat[TENSORS];
    for (int i = 0; i < TENSORS; i++) flat[i] = wk_flatten(wk_detach(tensors[i]), 0, -1);
    return wk_cat(flat, TENSORS, 0);
}

static wk_status take_steps(trial *run, const optimizer_case *how, wk_optimizer *optimizer, wk_tensor **parameters) {
    wk_status status = optimizer ? WK_OK : wk_last_status();
    for (int step = 0; status == WK_OK && step < STEPS; step++) {
        for (int i = 0; status == WK_OK && i < TENSORS; i++) {
            wk_tensor *gradient = random_tensor(run, how, i);
            if (how->options.loss_scale > 0 && step == OVERFLOWING_STEP && i == 0)
                wk_copy_(gradient, wk_number(INFINITY));
            status = wk_set_grad(parameters[i], gradient);
        }
        if (status == WK_OK) status = wk_optimizer_step(optimizer, NULL);
    }
    return status;
}

// A step moves a value by at most twice the rate, in a dozen roundings and a few functions, after the norm's sum.
static void try_optimizer(trial *run, const void *settings) {
    const optimizer_case *how = settings;
    wk_module *module = wk_module_new(run->device, NULL);
    wk_tensor *parameters[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        parameters[i] = wk_module_add_parameter(module, (char[]){(char)('a' + i), 0}, random_tensor(run, how, i));

    wk_optimizer_options options = how->options;
    options.size = sizeof options;
    options.learning_rate = RATE;
    options.scaling = WK_OPTIONS(wk_scaling_options, .growth = 4, .interval = 2);
    wk_optimizer *optimizer = wk_optimizer_new(module, how->algorithm, &options);

    const wk_status status = take_steps(run, how, optimizer, parameters);
    wk_tensor *values = add_result(run, status == WK_OK ? joined(parameters) : wk_error_tensor());
    const double norm_error = sum_error(wk_numel(values)) + FUNCTION_ERROR;
    const double step_error = 2 * RATE * (12 * ROUNDING + 4 * FUNCTION_ERROR + norm_error);
    if (run->is_reference) allow_error(run, wk_affine(wk_abs(values), 3 * STEPS * ROUNDING, STEPS * step_error));

    wk_tensor *norm = add_result(run, wk_optimizer_grad_norm(optimizer));
    if (run->is_reference) allow_error(run, share_of(norm, norm_error));
    if (options.loss_scale > 0) add_result(run, wk_module_get(wk_optimizer_state(optimizer), "loss_scale"));

    wk_optimizer_free(optimizer);
    wk_module_free(module);
}

void check_optimizers(suite *all) {
    for (const optimizer_case *how = cases; how < cases + COUNT_OF(cases); how++)
        check(all, try_optimizer, how, "%s, %s", how->name, wk_dtype_name(how->dtype));
}
