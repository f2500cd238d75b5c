#include "small_run.h"

#include <wick/loss.h>
#include <wick/ops.h>
#include <wick/views.h>

small_run begin_run(wk_device *device, uint64_t seed, int64_t width) {
    small_run run = {.module = wk_module_new(device, WK_OPTIONS(wk_module_options, .seed = seed, .dtype = WK_F16))};
    run.layers[0] = wk_linear_layer(run.module, "first", 2, width, NULL);
    run.layers[1] = wk_batch_norm_layer(run.module, "norm", width, NULL);
    run.layers[2] = wk_dropout_layer(run.module, 0.25);
    run.layers[3] = wk_linear_layer(run.module, "last", width, 2, NULL);
    run.optimizer =
        wk_optimizer_new(run.module, WK_ADAMW,
                         WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.01, .weight_decay = 0.1, .warmup_steps = 5,
                                    .decay_steps = 50, .decay_to = 0.1, .max_grad_norm = 1, .loss_scale = 4096,
                                    .scaling = WK_OPTIONS(wk_scaling_options, .interval = 3)));
    return run;
}

wk_status step_run(const small_run *run) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_normal(wk_module_generator(run->module), WK_F16, WK_SHAPE(8, 2), 0, 1);
    wk_tensor *hidden = wk_relu(wk_forward(run->layers[1], wk_forward(run->layers[0], x)));
    wk_tensor *y = wk_forward(run->layers[3], wk_forward(run->layers[2], hidden));

    const wk_status status =
        wk_optimizer_backward(run->optimizer, wk_mse_loss(wk_cast(y, WK_F32), wk_abs(x), WK_REDUCE_MEAN));
    wk_scope_end(scope);
    return status == WK_OK ? wk_optimizer_step(run->optimizer, NULL) : status;
}

void end_run(const small_run *run) {
    wk_optimizer_free(run->optimizer);
    wk_module_free(run->module);
}
