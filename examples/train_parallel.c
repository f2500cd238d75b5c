// Fits an MLP to sin(3a) + b, each rank with batches of its own: mpirun -n 2 example_train_parallel [DEVICE]
#include <stdio.h>

#include <wick/wick.h>

enum { STEPS = 300, BATCH = 64, HIDDEN = 64 };

int main(int argc, char **argv) {
    wk_device *device = wk_distributed_device(argc > 1 ? argv[1] : "auto");
    const int rank = wk_distributed_rank();

    // The seeds differ for the batches' sake. The weights become rank 0's.
    wk_module *module = wk_module_new(device, WK_OPTIONS(wk_module_options, .seed = (uint64_t)rank));
    wk_layer *first = wk_linear_layer(module, "first", 2, HIDDEN, NULL);
    wk_layer *last = wk_linear_layer(module, "last", HIDDEN, 1, NULL);
    wk_data_parallel *parallel = wk_data_parallel_new(module, NULL);
    wk_optimizer *optimizer =
        parallel ? wk_optimizer_new(module, WK_ADAM, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.02)) : NULL;

    wk_status status = optimizer ? WK_OK : wk_last_status();
    for (int step = 1; status == WK_OK && step <= STEPS; step++) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *x = wk_uniform(wk_module_generator(module), WK_F32, WK_SHAPE(BATCH, 2), -1, 1);
        wk_tensor *y = wk_add(wk_sin(wk_affine(wk_narrow(x, 1, 0, 1), 3, 0)), wk_narrow(x, 1, 1, 1));
        wk_tensor *loss = wk_mse_loss(wk_forward(last, wk_relu(wk_forward(first, x))), y, WK_REDUCE_MEAN);
        status = wk_optimizer_backward(optimizer, loss);
        if (status == WK_OK) status = wk_optimizer_step(optimizer, NULL);

        if (status == WK_OK && step % 100 == 0) {
            float mean = 0;
            status = wk_read(wk_all_reduce_(wk_detach(loss), WK_COMBINE_MEAN), &mean, sizeof mean);
            if (rank == 0) printf("step %d: loss %.4f over %d ranks\n", step, mean, wk_distributed_size());
        }
        wk_scope_end(scope);
    }
    if (status != WK_OK) fprintf(stderr, "rank %d: %s\n", rank, wk_last_error());

    wk_optimizer_free(optimizer);
    wk_data_parallel_free(parallel);
    wk_module_free(module);
    return status != WK_OK;
}
