// A frame for each fragment of C in the manual: the variables that it takes for granted, and a check of what it leaves.
// test_c_examples.py writes a page's fragments to PAGE_1.c, PAGE_2.c and so on, and adds a main that runs one frame.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/wick.h>

#define FLOATS(shape, ...) wk_from_data(device, WK_F32, shape, (float[]){__VA_ARGS__})
#define INDICES(shape, ...) wk_from_data(device, WK_I64, shape, (int64_t[]){__VA_ARGS__})
#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define EXPECT_VALUES(tensor, ...)                                                                                     \
    EXPECT(has_values(tensor, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double)))

static const char *const LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
static wk_device *device;

static wk_status begin(void) {
    device = wk_device_open("cpu");
    return device ? WK_OK : wk_last_status();
}

static void expect(bool holds, const char *condition, int line) {
    if (holds) return;

    fprintf(stderr, "frames.c:%d: expected %s; the last error is: %s\n", line, condition, wk_last_error());
    exit(1);
}

static bool has_values(wk_tensor *tensor, const double *expected, size_t count) {
    double actual[8];
    if (count > 8 || wk_read(wk_cast(tensor, WK_F64), actual, count * sizeof *actual) != WK_OK) return false;

    for (size_t i = 0; i < count; i++)
        if (!(fabs(actual[i] - expected[i]) < 1e-5)) return false;
    return true;
}

static bool has_shape(wk_tensor *tensor, wk_dtype dtype, wk_shape shape) {
    const wk_shape actual = wk_shape_of(tensor);
    return wk_dtype_of(tensor) == dtype && actual.rank == shape.rank &&
           memcmp(actual.sizes, shape.sizes, (size_t)shape.rank * sizeof *shape.sizes) == 0;
}

static wk_model *open_model(const char *name) {
    return wk_model_open(wk_source_open(name, NULL), NULL);
}

static wk_tokenizer *open_tokenizer(const char *name) {
    return wk_tokenizer_open(wk_source_open(name, NULL));
}

// There are three batches, all alike.
static bool next_batch(wk_tensor *inputs, wk_tensor *targets) {
    static int given;
    wk_copy_(inputs, wk_integer(1));
    wk_copy_(targets, wk_integer(2));
    return given++ < 3;
}

// Tensors

static void tensors_1(void) {
    wk_tensor *x = FLOATS(WK_SHAPE(2), -10, 3);
#include "tensors_1.c"
    EXPECT_VALUES(y, -1, 3);
}

static void tensors_2(void) {
    wk_tensor *matrix = FLOATS(WK_SHAPE(2, 2), 1, 2, 3, 4);
    wk_tensor *column = FLOATS(WK_SHAPE(2), 8, 9);
#include "tensors_2.c"
    EXPECT_VALUES(matrix, 8, 2, 9, 4);
}

static void random_1(void) {
#include "random_1.c"
    EXPECT(has_shape(noise, WK_BF16, WK_SHAPE(8, 512)));
}

static void attention_1(void) {
    wk_tensor *q = wk_zeros(device, WK_F32, WK_SHAPE(1, 1, 2, 1));
    wk_tensor *k = q;
    wk_tensor *v = FLOATS(WK_SHAPE(1, 1, 2, 1), 2, 4);
#include "attention_1.c"
    EXPECT_VALUES(y, 2, 3);
}

static void quantization_1(void) {
    wk_tensor *dense = wk_zeros(device, WK_F32, WK_SHAPE(2, 256));
    wk_tensor *x = wk_ones(device, WK_F32, WK_SHAPE(1, 256));
    wk_tensor *bias = FLOATS(WK_SHAPE(2), 5, 6);
    wk_tensor *ids = INDICES(WK_SHAPE(3), 1, 0, 1);
    wk_tensor *table = wk_quantize(dense, WK_Q8_0);
#include "quantization_1.c"
    EXPECT_VALUES(y, 5, 6);
    EXPECT(wk_dtype_of(weight) == WK_Q4_K && has_shape(rows, WK_BF16, WK_SHAPE(3, 256)));
}

static void embedding_1(void) {
    const int rows = 1;
    const int columns = 2;
#include "embedding_1.c"
    values[1] = 7;
    EXPECT_VALUES(x, 0, 7);
    wk_release(x);
}

static wk_tensor *forward(wk_tensor *x) {
    return wk_relu(wk_neg(x));
}

static void capture_1(void) {
    enum { steps = 2 };
    const float inputs[steps][2] = {{-1, 2}, {3, -4}};
    float outputs[steps][2];
    wk_tensor *x = wk_zeros(device, WK_F32, WK_SHAPE(2));
#include "capture_1.c"
    EXPECT_VALUES(wk_from_data(device, WK_F32, WK_SHAPE(4), outputs), 1, 0, 0, 4);
}

static void tracing_1(void) {
    const int step = 1;
    wk_tensor *x = FLOATS(WK_SHAPE(1), -2);
    wk_capture_begin(device);
    wk_tensor *y = forward(x);
    wk_graph *graph = wk_capture_end();
#include "tracing_1.c"
    EXPECT_VALUES(y, 2);
    EXPECT(remove("step.json") == 0);
}

// Training

static void autograd_1(void) {
    wk_tensor *weight = FLOATS(WK_SHAPE(1, 2), 1, 1);
    wk_tensor *x = FLOATS(WK_SHAPE(1, 2), 1, 2);
    wk_tensor *y = FLOATS(WK_SHAPE(1, 1), 1);
#include "autograd_1.c"
    EXPECT_VALUES(weight, 0.96, 0.92);
}

#include "autograd_2.c"

static void autograd_2(void) {
    wk_tensor *x = wk_requires_grad_(FLOATS(WK_SHAPE(1), 2), true);
    wk_tensor *y = cube(x);
    wk_backward(y, NULL);
    EXPECT_VALUES(y, 8);
    EXPECT_VALUES(wk_grad(x), 12);
}

static void losses_1(void) {
    wk_tensor *logits = wk_requires_grad_(wk_zeros(device, WK_BF16, WK_SHAPE(1, 2)), true);
    wk_tensor *targets = INDICES(WK_SHAPE(1), 0);
#include "losses_1.c"
    EXPECT_VALUES(loss, log(2));
    EXPECT_VALUES(wk_grad(logits), -0.5, 0.5);
}

static void training_1(void) {
    wk_tensor *images = wk_zeros(device, WK_F32, WK_SHAPE(2, 784));
    wk_tensor *labels = wk_zeros(device, WK_I64, WK_SHAPE(2));
#include "training_1.c"
    EXPECT(status == WK_OK);
    EXPECT_VALUES(wk_optimizer_steps(optimizer), 3);
}

static wk_status train(wk_module *module, wk_optimizer *optimizer) {
    wk_optimizer_backward(optimizer, wk_module_get(module, "weight"));
    return wk_optimizer_step(optimizer, NULL);
}

static void start_or_resume(const char *path, double weight_afterwards) {
    wk_module *module = wk_module_new(device, NULL);
    wk_module_add_parameter(module, "weight", FLOATS(WK_SHAPE(1), 10));
    wk_optimizer *optimizer = wk_optimizer_new(module, WK_SGD, WK_OPTIONS(wk_optimizer_options, .learning_rate = 1));
#include "checkpoints_1.c"
    EXPECT(status == WK_OK);
    EXPECT_VALUES(wk_module_get(module, "weight"), weight_afterwards);
}

static void checkpoints_1(void) {
    start_or_resume("run.safetensors", 9);
    EXPECT(wk_last_status() == WK_NOT_FOUND);
    wk_fail(WK_OK, "%s", "");
    start_or_resume("run.safetensors", 8);
}

static void distributed_1(void) {
#include "distributed_1.c"
    EXPECT(parallel && has_shape(wk_forward(layer, wk_zeros(device, WK_F32, WK_SHAPE(784))), WK_F32, WK_SHAPE(10)));
}

static void finetuning_1(void) {
    wk_source *source = wk_source_open(LANGUAGE_MODEL, NULL);
    wk_tensor *ids = wk_zeros(wk_device_open("auto"), WK_I64, WK_SHAPE(2, 8));
    wk_tensor *targets = wk_clone(ids);
#include "finetuning_1.c"
    EXPECT_VALUES(wk_optimizer_steps(optimizer), 3);
    EXPECT(wk_model_dtype(open_model("tuned")) == WK_BF16);
}

// Files

static void files_1(void) {
    wk_tensor *weight = FLOATS(WK_SHAPE(2), 1, 2);
    wk_tensor *bias = FLOATS(WK_SHAPE(1), 3);
#include "files_1.c"
    EXPECT_VALUES(again, 1, 2);
}

static void hub_1(void) {
#include "hub_1.c"
    EXPECT(has_shape(bias, WK_F32, WK_SHAPE(9)));
}

static void images_1(void) {
    wk_source *source = wk_source_open("google/siglip-base-patch16-224", NULL);
#include "images_1.c"
    EXPECT(has_shape(input, WK_F32, WK_SHAPE(3, how.height, how.width)));
}

// Models

static void models_1(void) {
#include "models_1.c"
    EXPECT(wk_model_weight_dtype(model) == WK_Q8_0);
}

static void generation_1(void) {
    wk_model *model = open_model(LANGUAGE_MODEL);
    const int32_t prompt[] = {5, 6, 7};
    const size_t prompt_length = 3;
#include "generation_1.c"
    size_t count;
    EXPECT(wk_state_tokens(state, 0, &count) && count == 23);
}

static void tokenizers_1(void) {
#include "tokenizers_1.c"
    EXPECT(strstr(prompt, "Hello") &&
           strcmp(wk_decode(tokenizer, wk_encoding_ids(ids), wk_encoding_length(ids), NULL, NULL), prompt) == 0);
}

static int windows_used;

static void use(const int32_t *ids, const int32_t *starts, size_t count) {
    EXPECT(ids && starts && count == 384);
    windows_used++;
}

// Beside 3 special tokens and the question's 2, a window holds 379 of the passage's 500 words.
static void tokenizers_2(void) {
    wk_tokenizer *tokenizer = open_tokenizer("dslim/bert-base-NER");
    const char *question = "Who?";
    const size_t question_length = strlen(question);
    char passage[1000];
    const size_t passage_length = sizeof passage;
    for (size_t i = 0; i < passage_length; i++) passage[i] = i % 2 ? ' ' : 'a';
#include "tokenizers_2.c"
    EXPECT(windows_used == 2);
}

static void encoders_1(void) {
#include "encoders_1.c"
}

static void vision_1(void) {
    wk_model *model = open_model("google/siglip-base-patch16-224");
    wk_tokenizer *tokenizer = open_tokenizer("google/siglip-base-patch16-224");
#include "vision_1.c"
    EXPECT(scores[0] > 0 && scores[0] < 1 && scores[1] > 0 && scores[1] < 1);
}

static void vision_2(void) {
    wk_model *model = open_model("vikhyatk/moondream1");
    wk_tokenizer *tokenizer = open_tokenizer("vikhyatk/moondream1");
    wk_tensor *image = wk_image_load("cat.jpg", NULL);
#include "vision_2.c"
    EXPECT(first && second);
}
