// wk_to_string. The texts are what NumPy's str() gives; tests/parity/test_ops.py compares many more.
#include <math.h>
#include <string.h>

#include "support/expect.h"

static void expect_text(wk_tensor *tensor, const char *wanted) {
    char *text = wk_to_string(tensor);
    if (!text || strcmp(text, wanted) != 0) fail_case("got\n%s\nwanted\n%s", text ? text : wk_last_error(), wanted);
    wk_free(text);
}

static void integers_and_bool(void) {
    wk_tensor *x = VECTOR(WK_I32, 1, -20, 3, 4, 5, 600, 7, 8)->tensor;
    expect_text(x, "[  1 -20   3   4   5 600   7   8]");
    expect_text(wk_transpose(wk_reshape(x, WK_SHAPE(2, 4)), 0, 1), "[[  1   5]\n [-20 600]\n [  3   7]\n [  4   8]]");
    expect_text(wk_reshape(wk_narrow(x, 0, 6, 2), WK_SHAPE(2, 1, 1)), "[[[7]]\n\n [[8]]]");
    expect_text(VECTOR(WK_BOOL, 1, 0)->tensor, "[ True False]");
    expect_text(wk_full(device, WK_I64, WK_SHAPE(), -0x1p63), "-9223372036854775808");
}

static void floats(void) {
    expect_text(VECTOR(WK_F32, 0.1, -2.25, 30)->tensor, "[ 0.1  -2.25 30.  ]");
    expect_text(VECTOR(WK_F32, 1e-5, 1.5)->tensor, "[1.0e-05 1.5e+00]");
    expect_text(VECTOR(WK_F16, NAN, -INFINITY, 0.1)->tensor, "[ nan -inf  0.1]");
    expect_text(VECTOR(WK_BF16, 1.5, 2)->tensor, "[1.5 2. ]");
    expect_text(wk_full(device, WK_F32, WK_SHAPE(), 2), "2.0");
    expect_text(wk_zeros(device, WK_F32, WK_SHAPE(2, 0)), "[]");
}

// Only what is shown may be read: this tensor would take 4 TiB.
static void the_middle_of_a_large_tensor_is_left_out(void) {
    wk_tensor *vast = wk_expand(wk_full(device, WK_I32, WK_SHAPE(), 7), WK_SHAPE(1 << 20, 1 << 20));
    expect_text(vast, "[[7 7 7 ... 7 7 7]\n [7 7 7 ... 7 7 7]\n [7 7 7 ... 7 7 7]\n ...\n"
                      " [7 7 7 ... 7 7 7]\n [7 7 7 ... 7 7 7]\n [7 7 7 ... 7 7 7]]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(integers_and_bool),
        TEST(floats),
        TEST(the_middle_of_a_large_tensor_is_left_out),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
