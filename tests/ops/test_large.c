// Tensors of more than 2^31 elements, where 32-bit offsets overflow. Runs only with $WICK_TEST_LARGE set.
#include <stdio.h>
#include <stdlib.h>

#include "support/expect.h"
#include "support/reference.h"

// Row 2^19 starts at element 2^31, and at byte 2^32.
enum { WIDTH = 4096, TAIL = 4, ROWS = (1 << 19) + TAIL };

// The most that a test holds at once: two such tensors, and room to spare.
static const size_t NEEDED_BYTES = (size_t)10 << 30;

typedef struct large {
    wk_tensor *tensor; // [ROWS, WIDTH] of bf16: ones, and then the tail
    const array *tail; // [TAIL, WIDTH]
} large;

static wk_tensor *tail_of(wk_tensor *tensor, int axis) {
    return wk_narrow(tensor, axis, -TAIL, TAIL);
}

static large make_large(const char *name) {
    begin_case("%s past 2^31", name);
    wk_empty_cache(device);

    const large x = {wk_full(device, WK_BF16, WK_SHAPE(ROWS, WIDTH), 1),
                     random_array(WK_BF16, WK_SHAPE(TAIL, WIDTH), PACKED)};
    expect_array(tail_of(x.tensor, 0), reference_expand(VECTOR(WK_BF16, 1), x.tail->shape));
    expect_ok(wk_check(wk_copy_(tail_of(x.tensor, 0), x.tail->tensor)));
    return x;
}

static void elementwise_ops_and_copies(void) {
    large x = make_large("neg");
    expect_array(tail_of(wk_neg(x.tensor), 0), reference_unary(WK_OP_NEG, x.tail));

    x = make_large("add");
    const array *row = random_array(WK_BF16, WK_SHAPE(WIDTH), PACKED);
    expect_array(tail_of(wk_add(x.tensor, row->tensor), 0), reference_binary(WK_OP_ADD, x.tail, row));

    x = make_large("cast");
    expect_array(tail_of(wk_cast(x.tensor, WK_F16), 0), reference_cast(x.tail, WK_F16));

    x = make_large("strided clone");
    expect_array(tail_of(wk_clone(wk_narrow(x.tensor, 1, 1, 9)), 0), reference_narrow(x.tail, 1, 1, 9));
}

static void ops_on_rows(void) {
    large x = make_large("softmax");
    expect_array(tail_of(wk_softmax(x.tensor, 1), 0), reference_softmax(x.tail, 1));

    x = make_large("rms_norm");
    expect_array(tail_of(wk_rms_norm(x.tensor, NULL, 1e-5), 0), reference_rms_norm(x.tail, NULL, 1e-5));

    x = make_large("argmax");
    wk_copy_(wk_select(wk_select(x.tensor, 0, -1), 0, 5), wk_full(device, WK_BF16, WK_SHAPE(), 2));
    EXPECT_VALUES(wk_select(wk_argmax(x.tensor, 1, false), 0, -1), WK_I64, WK_SHAPE(), 5);
    EXPECT_VALUES(wk_argmax(wk_reshape(x.tensor, WK_SHAPE(-1)), 0, false), WK_I64, WK_SHAPE(),
                  (ROWS - 1.0) * WIDTH + 5);
}

static void large_weights(void) {
    const large table = make_large("embedding and linear");
    const array *ids = VECTOR(WK_I32, ROWS - 4, ROWS - 3, ROWS - 2, ROWS - 1);
    expect_array(wk_embedding(ids->tensor, table.tensor), table.tail);

    for (int64_t rows = 1; rows <= 16; rows *= 16) {
        const array *x = random_array(WK_BF16, WK_SHAPE(rows, WIDTH), PACKED);
        expect_array(tail_of(wk_linear(x->tensor, table.tensor, NULL), 1), reference_linear(x, table.tail, NULL));
    }
}

// The tail is the last of many sequences, each with 2 heads of 64 positions.
static void large_cache(void) {
    const large x = make_large("cache_write_ and attention");
    const int64_t batch = ROWS / TAIL;
    wk_tensor *cache = wk_reshape(x.tensor, WK_SHAPE(batch, 2, 64, 128));
    array *last = reference_reshape(x.tail, WK_SHAPE(1, 2, 64, 128));

    const array *step = random_array(WK_BF16, WK_SHAPE(1, 2, 1, 128), PACKED);
    const array *start = VECTOR(WK_I64, 7);
    wk_tensor *steps = wk_expand(step->tensor, WK_SHAPE(batch, 2, 1, 128));
    wk_cache_write_(cache, steps, wk_expand(start->tensor, WK_SHAPE(batch)));
    reference_cache_write(last, step, start);
    expect_array(wk_narrow(cache, 0, -1, 1), last);

    expect_array(wk_narrow(wk_attention(steps, cache, cache, NULL), 0, -1, 1),
                 reference_attention(step, last, last, NULL, &(wk_attention_options){0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(elementwise_ops_and_copies),
        TEST(ops_on_rows),
        TEST(large_weights),
        TEST(large_cache),
    };
    const int status = open_devices();
    if (status) return status;

    if (!getenv("WICK_TEST_LARGE") || wk_device_memory(device, WK_MEMORY_AVAILABLE) < NEEDED_BYTES) {
        printf("skipped: needs WICK_TEST_LARGE=1 and %zu GiB free on the device\n", NEEDED_BYTES >> 30);
        return EXIT_SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
