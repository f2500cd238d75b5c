// Checks of the kernels that make and rearrange tensors. Every result is exact.
#include "suite.h"

enum { SEVERAL_GROUPS = 20001 };

typedef struct shape_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
} shape_case;

static void try_moves(trial *run, const void *settings) {
    const wk_dtype dtype = ((const shape_case *)settings)->dtype;
    wk_tensor *x = random_operand(run, dtype, WK_SHAPE(3, 21, 96));
    add_result(run, wk_flip(x, WK_AXES(0, 2)));
    add_result(run, wk_roll(x, WK_SHAPE(5, -16), WK_AXES(1, 2)));
    add_result(run, wk_tril(x, 30));
    add_result(run, wk_triu(wk_transpose(x, 1, 2), -3));
}

static void try_padding(trial *run, const void *settings) {
    wk_tensor *x = unaligned_operand(run, ((const shape_case *)settings)->dtype, WK_SHAPE(3, 21, 45));
    for (wk_pad_mode mode = WK_PAD_CONSTANT; mode <= WK_PAD_CIRCULAR; mode++)
        add_result(run, wk_pad(x, WK_SHAPE(2, 19), WK_SHAPE(-1, 3), mode, 7));
}

static void try_sequences(trial *run, const void *settings) {
    const wk_dtype dtype = ((const shape_case *)settings)->dtype;
    run->may_be_refused = dtype == WK_F64;
    add_result(run, wk_arange(run->device, dtype, 5000, -SEVERAL_GROUPS, -3));
    add_result(run, wk_linspace(run->device, dtype, -64, 64, 4097));
    if (dtype == WK_F32) add_result(run, wk_arange(run->device, dtype, 0.3, 2000.25, 0.1));
}

static void try_one_hot(trial *run, const void *settings) {
    (void)settings;
    add_result(run, wk_one_hot(wk_arange(run->device, WK_I64, 0, 101, 2), 101));
}

static void try_bad_class(trial *run, const void *settings) {
    (void)settings;
    add_fault(run, wk_one_hot(wk_arange(run->device, WK_I64, 0, 8, 1), 7));
}

// The last draw shows that the others moved the generator on alike.
static void try_random_floats(trial *run, const void *settings) {
    const wk_dtype dtype = ((const shape_case *)settings)->dtype;
    run->may_be_refused = dtype == WK_F64;
    wk_tensor *generator = wk_generator(run->device, run->random);
    add_result(run, wk_uniform(generator, dtype, WK_SHAPE(SEVERAL_GROUPS), -0.3, 1.7));
    add_result(run, wk_normal(generator, dtype, WK_SHAPE(7), 0, 1));
    add_result(run, wk_normal(generator, dtype, WK_SHAPE(10, SEVERAL_GROUPS), 0.1, 0.3));
}

static void try_random_integers(trial *run, const void *settings) {
    const wk_dtype dtype = ((const shape_case *)settings)->dtype;
    wk_tensor *generator = wk_generator(run->device, run->random);
    add_result(run, wk_randint(generator, dtype, WK_SHAPE(SEVERAL_GROUPS), 3, 200));
    add_result(run, wk_randint(generator, dtype, WK_SHAPE(999), 0, dtype == WK_I64 ? INT64_MAX / 3 : 256));
}

static const shape_case shape_cases[] = {
    {"flips, rolls and triangles", try_moves, WK_U8},
    {"flips, rolls and triangles", try_moves, WK_BF16},
    {"flips, rolls and triangles", try_moves, WK_I64},
    {"padding", try_padding, WK_BF16},
    {"padding", try_padding, WK_F32},
    {"sequences", try_sequences, WK_I64},
    {"sequences", try_sequences, WK_F32},
    {"sequences", try_sequences, WK_F64},
    {"one-hot rows", try_one_hot, WK_I64},
    {"one-hot rows, an id out of range", try_bad_class, WK_I64},
    {"random numbers", try_random_floats, WK_BF16},
    {"random numbers", try_random_floats, WK_F32},
    {"random numbers", try_random_floats, WK_F64},
    {"random numbers", try_random_integers, WK_U8},
    {"random numbers", try_random_integers, WK_I64},
};

void check_shapes(suite *all) {
    for (const shape_case *next = shape_cases; next < shape_cases + COUNT_OF(shape_cases); next++)
        check(all, next->body, next, "%s, %s", next->name, wk_dtype_name(next->dtype));
}
