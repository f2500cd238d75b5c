// Teaches a convolutional net the direction of stripes in noisy images: example_train_convnet [STEPS [DEVICE]]
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <wick/wick.h>

enum { SIDE = 16, CLASSES = 4, BATCH = 32, TEST_IMAGES = 512 };

typedef struct net {
    wk_layer *convolutions[2];
    wk_layer *norm;
    wk_layer *dropout;
    wk_layer *classifier;
} net;

static net build(wk_module *module) {
    const wk_conv_layer_options *padded = WK_OPTIONS(wk_conv_layer_options, .padding = WK_SHAPE(1));
    net made;
    made.convolutions[0] = wk_conv_layer(module, "first", 1, 8, WK_SHAPE(3, 3), padded);
    made.norm = wk_batch_norm_layer(module, "norm", 8, NULL);
    made.convolutions[1] = wk_conv_layer(module, "second", 8, 16, WK_SHAPE(3, 3), padded);
    made.dropout = wk_dropout_layer(module, 0.1);
    made.classifier = wk_linear_layer(module, "classifier", 16, CLASSES, NULL);
    return made;
}

static wk_tensor *classify(const net *model, wk_tensor *x) {
    x = wk_max_pool2d(wk_relu(wk_forward(model->norm, wk_forward(model->convolutions[0], x))), WK_SHAPE(2), NULL);
    x = wk_mean(wk_relu(wk_forward(model->convolutions[1], x)), WK_AXES(2, 3), false);
    return wk_forward(model->classifier, wk_forward(model->dropout, x));
}

// Waves at one of four angles, with any phase, under as much noise.
static wk_tensor *draw_images(wk_tensor *generator, wk_tensor *labels) {
    const int64_t count = wk_numel(labels);
    wk_tensor *angles = wk_reshape(wk_affine(labels, M_PI / CLASSES, 0), WK_SHAPE(count, 1, 1, 1));
    wk_tensor *places = wk_arange(wk_device_of(labels), WK_F32, 0, SIDE, 1);
    wk_tensor *along = wk_add(wk_mul(wk_cos(angles), places), wk_mul(wk_sin(angles), wk_unsqueeze(places, 1)));
    wk_tensor *waves = wk_sin(wk_add(along, wk_uniform(generator, WK_F32, wk_shape_of(angles), 0, 2 * M_PI)));
    return wk_add(waves, wk_normal(generator, WK_F32, wk_shape_of(waves), 0, 1));
}

static wk_status train(const net *model, wk_tensor *generator, wk_optimizer *optimizer) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *labels = wk_randint(generator, WK_I64, WK_SHAPE(BATCH), 0, CLASSES);
    wk_tensor *loss = wk_cross_entropy(classify(model, draw_images(generator, labels)), labels, NULL);
    const wk_status status = wk_optimizer_backward(optimizer, loss);
    wk_scope_end(scope);
    return status == WK_OK ? wk_optimizer_step(optimizer, NULL) : status;
}

static wk_status test(const net *model, wk_tensor *generator) {
    wk_tensor *labels = wk_randint(generator, WK_I64, WK_SHAPE(TEST_IMAGES), 0, CLASSES);
    wk_tensor *guesses = wk_argmax(classify(model, draw_images(generator, labels)), -1, false);

    int64_t right = 0;
    const wk_status status = wk_read(wk_sum(wk_eq(guesses, labels), WK_ALL_AXES, false), &right, sizeof right);
    if (status == WK_OK) printf("accuracy: %.1f%%\n", 100.0 * (double)right / TEST_IMAGES);
    return status;
}

int main(int argc, char **argv) {
    const long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 300;
    const wk_scope scope = wk_scope_begin();
    wk_module *module = wk_module_new(wk_device_open(argc > 2 ? argv[2] : "auto"), NULL);
    wk_tensor *generator = wk_module_generator(module);
    const net model = build(module);
    wk_optimizer *optimizer =
        wk_optimizer_new(module, WK_ADAMW, WK_OPTIONS(wk_optimizer_options, .learning_rate = 0.01));

    wk_status status = optimizer ? WK_OK : wk_last_status();
    for (long step = 0; status == WK_OK && step < steps; step++) status = train(&model, generator, optimizer);

    wk_module_set_training(module, false);
    wk_set_grad_enabled(false);
    if (status == WK_OK) status = test(&model, generator);
    if (status != WK_OK) fprintf(stderr, "%s\n", wk_last_error());

    wk_optimizer_free(optimizer);
    wk_module_free(module);
    wk_scope_end(scope);
    return status != WK_OK;
}
