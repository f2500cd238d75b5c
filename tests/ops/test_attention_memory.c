// Attention's memory grows with the length, not with its square. The peak is never reset, so this is a program of its
// own, whose lengths rise.
#include <sys/resource.h>

#include "support/expect.h"
#include "support/reference.h"

enum { DIM = 32, SHOWN = 130 };

// What a device may round its buffers up to, at any length.
static const size_t SLACK = 1 << 20;

// A GPU splits the keys only until it is full, twice over, and keeps f32 sums for each part of a row meanwhile.
static const size_t PARTIAL_SUMS = (size_t)(1 << 16) * (DIM + 2) * sizeof(float);

// The CPU's kernels keep their working memory outside the device's count.
static size_t peak_of_the_process(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
#ifdef __APPLE__
    return (size_t)usage.ru_maxrss;
#else
    return (size_t)usage.ru_maxrss * 1024;
#endif
}

// The mask shows only the last keys, so that the reference needs no others and the CPU is quick with no window too.
static void check_peak(int64_t length, int64_t window) {
    if (!affords(2 * length * (window ? window : length) * DIM)) return;

    begin_case("attention's peak memory, window %lld", (long long)window);
    const array *x = random_array(WK_BF16, WK_SHAPE(1, 1, length, DIM), PACKED);
    array *mask = new_array(WK_BOOL, WK_SHAPE(length));
    for (int64_t key = length - SHOWN; key < length; key++) mask->values[key] = key % 3 > 0;
    upload(mask, PACKED);

    const wk_attention_options *options =
        WK_OPTIONS(wk_attention_options, .causal = true, .window = window, .mask = mask->tensor);
    const array *last = reference_narrow(x, 2, length - SHOWN, SHOWN);
    expect_array(
        wk_narrow(wk_attention(x->tensor, x->tensor, x->tensor, options), 2, length - SHOWN, SHOWN),
        reference_masked_attention(last, last, last, NULL, reference_narrow(mask, 0, length - SHOWN, SHOWN), options));

    const size_t operands = 2 * wk_dtype_bytes(WK_BF16, x->count) + (size_t)length;
    const size_t fixed = SLACK + (device == cpu ? 0 : PARTIAL_SUMS);
    assert_in_range(wk_device_memory(device, WK_MEMORY_PEAK), operands, operands + operands / 4 + fixed);
    if (device == cpu) assert_in_range(peak_of_the_process(), operands, 1 << 30);
}

// At 65536 the scores, or the broadcast mask, would take 4 GiB at a byte each. The operands take 8 MiB.
static void memory_is_linear_in_the_length(void) {
    for (int64_t length = 4096; length <= 65536; length *= 4) {
        check_peak(length, 48);
        check_peak(length, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(memory_is_linear_in_the_length)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
