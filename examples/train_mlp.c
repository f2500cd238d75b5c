// Fits an MLP to sin(3a) cos(2b) with SGD, as one captured step: example_train_mlp [STEPS [DEVICE]]
#include <stdio.h>
#include <stdlib.h>

#include <wick/wick.h>

enum { BATCH = 128, HIDDEN = 64 };

// Each run of the graph draws a new batch.
static wk_tensor *train_step(wk_module *module, wk_layer *const *layers, wk_optimizer *optimizer) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_uniform(wk_module_generator(module), WK_F32, WK_SHAPE(BATCH, 2), -1, 1);
    wk_tensor *y =
        wk_mul(wk_sin(wk_affine(wk_narrow(x, 1, 0, 1), 3, 0)), wk_cos(wk_affine(wk_narrow(x, 1, 1, 1), 2, 0)));

    wk_tensor *hidden = wk_relu(wk_forward(layers[1], wk_relu(wk_forward(layers[0], x))));
    wk_tensor *loss = wk_mse_loss(wk_forward(layers[2], hidden), y, WK_REDUCE_MEAN);
    if (wk_optimizer_backward(optimizer, loss) != WK_OK || wk_optimizer_step(optimizer, NULL) != WK_OK)
        loss = wk_error_tensor();
    return wk_scope_keep(scope, wk_detach(loss));
}

int main(int argc, char **argv) {
    const long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 2000;
    wk_device *device = wk_device_open(argc > 2 ? argv[2] : "auto");

    wk_module *module = wk_module_new(device, NULL);
    wk_layer *layers[3];
    layers[0] = wk_linear_layer(module, "first", 2, HIDDEN, NULL);
    layers[1] = wk_linear_layer(module, "second", HIDDEN, HIDDEN, NULL);
    layers[2] = wk_linear_layer(module, "last", HIDDEN, 1, NULL);
    wk_optimizer *optimizer = wk_optimizer_new(
        module, WK_SGD, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.1, .momentum = 0.9, .decay_steps = steps));

    wk_tensor *loss = optimizer && wk_capture_begin(device) == WK_OK ? train_step(module, layers, optimizer) : NULL;
    wk_graph *graph = loss ? wk_capture_end() : NULL;

    wk_status status = graph ? WK_OK : wk_last_status();
    for (long step = 1; status == WK_OK && step <= steps; step++) {
        status = wk_graph_run(graph);
        if (status != WK_OK || (step % 100 != 0 && step != 1)) continue;

        float value = 0;
        status = wk_read(loss, &value, sizeof value);
        printf("step %ld: loss %.4f\n", step, value);
    }
    if (status != WK_OK) fprintf(stderr, "%s\n", wk_last_error());

    wk_graph_free(graph);
    wk_release(loss);
    wk_optimizer_free(optimizer);
    wk_module_free(module);
    return status != WK_OK;
}
