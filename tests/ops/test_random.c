// Random numbers, against docs/random.md worked out in wider arithmetic, and as distributions.
#include <math.h>
#include <string.h>

#include <wick/random.h>

#include "support/expect.h"

typedef unsigned __int128 huge;

enum { DRAWN = 9001 }; // several threadgroups, and no whole number of blocks

static const uint64_t SEED = 0x299f31d0a4093822;
static const uint64_t START = 0xffffffffffffff00; // a draw from here carries through both words, and wraps

static huge philox(uint64_t key, huge counter) {
    uint32_t x[4];
    uint32_t keys[2];
    memcpy(x, &counter, sizeof x);
    memcpy(keys, &key, sizeof keys);
    for (int turn = 0; turn < 10; turn++) {
        const uint64_t a = 0xD2511F53ULL * x[0];
        const uint64_t b = 0xCD9E8D57ULL * x[2];
        memcpy(x, (uint32_t[]){b >> 32 ^ x[1] ^ keys[0], b, a >> 32 ^ x[3] ^ keys[1], a}, sizeof x);
        keys[0] += 0x9E3779B9;
        keys[1] += 0xBB67AE85;
    }
    memcpy(&counter, x, sizeof x);
    return counter;
}

static huge join(uint64_t high, uint64_t low) {
    return (huge)high << 64 | low;
}

// Word i of the stream, for words of 32 or 64 bits.
static uint64_t word_at(int64_t i, int bits) {
    const int per_block = 128 / bits;
    return (uint64_t)(philox(SEED, START + (uint64_t)(i / per_block)) >> i % per_block * bits) &
           UINT64_MAX >> (64 - bits);
}

static wk_tensor *started(void) {
    return wk_from_data(device, WK_I64, WK_SHAPE(2), (uint64_t[]){SEED, START});
}

static void expect_advance(wk_tensor *generator, int per_block) {
    uint64_t state[2] = {0};
    expect_ok(wk_read(generator, state, sizeof state));
    if (state[0] != SEED || state[1] != START + (uint64_t)((DRAWN + per_block - 1) / per_block))
        fail_case("the generator is at %llx", (unsigned long long)state[1]);
}

// Random123's published vectors.
static void known_answers(void) {
    assert_true(philox(0, 0) == join(0x9b00dbd8bc57ac4c, 0xe169c58d6627e8d5));
    assert_true(philox(UINT64_MAX, ~(huge)0) == join(0x6d5451fda20bc7c6, 0x41c83b0e408f276d));
    assert_true(philox(SEED, join(0x0370734413198a2e, 0x85a308d3243f6a88)) ==
                join(0x24126ea15001e420, 0x94fdccebd16cfe09));

    begin_case("the first block");
    EXPECT_VALUES(wk_uniform(wk_generator(device, 0), WK_F32, WK_SHAPE(4), 0, 0x1p24), WK_F32, WK_SHAPE(4), 0x6627e8,
                  0xe169c5, 0xbc57ac, 0x9b00db);
}

static double normal_at(int64_t i, int bits) {
    const uint64_t odd = word_at(i / 2 * 2, bits) >> 1 | 1;
    const uint64_t place = word_at(i / 2 * 2 + 1, bits) << (64 - bits);
    const double radius = sqrt(-2 * log(ldexp(bits == 32 ? (float)odd : (double)odd, 1 - bits)));
    const double angle = ldexp((double)(int64_t)(place << 2), -63) * M_PI_4;
    return (place >> 63 ? -radius : radius) * ((uint64_t)i % 2 == (place >> 62 & 1) ? cos(angle) : sin(angle));
}

static void floats_follow_the_stream(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F64; dtype++) {
        begin_case("%s", wk_dtype_name(dtype));
        if (!holds(dtype)) continue;

        const int bits = dtype == WK_F64 ? 64 : 32;
        const int digits = dtype == WK_F64 ? 53 : 24;
        const double below_one = 1 - (dtype == WK_F16 ? 0x1p-11 : dtype == WK_BF16 ? 0x1p-8 : ldexp(1, -digits));
        array *wanted = new_array(dtype, WK_SHAPE(DRAWN));
        for (int i = 0; i < DRAWN; i++)
            wanted->values[i] =
                fmin(round_to(dtype, ldexp((double)(word_at(i, bits) >> (bits - digits)), 1 - digits) - 1), below_one);

        wk_tensor *generator = started();
        expect_array(wk_uniform(generator, dtype, wanted->shape, -1, 1), wanted);
        expect_advance(generator, 128 / bits);

        begin_step("normal");
        generator = started();
        if (dtype < WK_F32) {
            const array *wide = download(wk_normal(started(), WK_F32, wanted->shape, 5, 3));
            for (int i = 0; i < DRAWN; i++) wanted->values[i] = round_to(dtype, wide->values[i]);
        }
        for (int i = 0; dtype >= WK_F32 && i < DRAWN; i++) {
            wanted->values[i] = 5 + 3 * normal_at(i, bits);
            wanted->errors[i] = ldexp(5 + 6 * 3 * fabs(normal_at(i, bits)), 1 - digits);
        }
        expect_array(wk_normal(generator, dtype, wanted->shape, 5, 3), wanted);
        expect_advance(generator, 128 / bits);
    }
}

// The roundings are part of the stream too.
static void normal_bits_never_change(void) {
    const uint64_t pinned[] = {[WK_F32] = 0xeb3dc78415f0bf21, [WK_F64] = 0x1528f661d072bbbb};
    for (wk_dtype dtype = WK_F32; dtype <= WK_F64; dtype++) {
        begin_case("%s", wk_dtype_name(dtype));
        if (!holds(dtype)) continue;

        const size_t bytes = wk_dtype_bytes(dtype, 1 << 16);
        uint8_t *data = scratch((int64_t)bytes, 1);
        expect_ok(wk_read(wk_normal(wk_generator(device, 2011), dtype, WK_SHAPE(1 << 16), 0.1, 0.3), data, bytes));

        uint64_t hash = 0xcbf29ce484222325; // FNV-1a
        for (size_t i = 0; i < bytes; i++) hash = (hash ^ data[i]) * 0x100000001b3;
        if (hash != pinned[dtype]) fail_case("the values hash to 0x%llx", (unsigned long long)hash);
    }
}

static void integers_follow_the_stream(void) {
    static const struct {
        wk_dtype dtype;
        int64_t low;
        int64_t high;
    } ranges[] = {{WK_BOOL, 0, 2},
                  {WK_I8, -128, 128},
                  {WK_I16, -3, 1000},
                  {WK_BF16, -256, 257},
                  {WK_U32, 0, 1LL << 32},
                  {WK_I64, 7, 8},
                  {WK_I64, -1, 1LL << 32},
                  {WK_I64, INT64_MIN, INT64_MAX},
                  {WK_I64, -5, INT64_MAX / 3}};

    for (int which = 0; which < COUNT(ranges); which++) {
        begin_case("range %d", which);
        const uint64_t range = (uint64_t)ranges[which].high - (uint64_t)ranges[which].low;
        const bool wide = range > 1ULL << 32;
        wk_tensor *generator = started();
        wk_tensor *drawn =
            wk_randint(generator, ranges[which].dtype, WK_SHAPE(DRAWN), ranges[which].low, ranges[which].high);
        uint64_t *got = scratch(DRAWN, sizeof *got);
        expect_ok(wk_read(wk_cast(drawn, WK_I64), got, DRAWN * sizeof *got));
        expect_advance(generator, wide ? 1 : 2);

        for (int64_t i = 0; i < DRAWN; i++) {
            const huge product = (huge)word_at(wide ? 2 * i : i, 64) * range >> 64;
            const huge offset = wide ? (product + (huge)word_at(4 * i + 2, 32) * range) >> 32 : product;
            if (got[i] != (uint64_t)ranges[which].low + (uint64_t)offset) fail_case("value %d is wrong", (int)i);
        }
    }
}

// `shares` are values' places in their distribution, from 0 to 1. Neighbours are binned together, so that dependence
// shows too.
static void expect_even(const array *shares, int side) {
    double *counts = scratch((int64_t)side * side, sizeof *counts);
    for (int64_t i = 0; i < shares->count; i += 2)
        counts[(int)(shares->values[i] * side) * side + (int)(shares->values[i + 1] * side)]++;

    const double expected = (double)shares->count / 2 / side / side;
    double chi_square = 0;
    for (int i = 0; i < side * side; i++) chi_square += pow(counts[i] - expected, 2) / expected;
    if (fabs(chi_square - (side * side - 1)) > 4 * sqrt(2) * side) fail_case("chi-square is %g", chi_square);
}

static void distributions(void) {
    begin_case("distributions");
    const wk_shape shape = WK_SHAPE(1 << 19);
    wk_tensor *generator = wk_generator(device, 1);
    expect_even(download(wk_uniform(generator, WK_F32, shape, 0, 1)), 64);

    begin_step("normal");
    array *values = download(wk_normal(generator, WK_F32, shape, -2, 0.5));
    for (int64_t i = 0; i < values->count; i++) values->values[i] = erfc(-(values->values[i] + 2) / 0.5 / sqrt(2)) / 2;
    expect_even(values, 64);

    // A remainder of one word would make the first third of this range twice as likely.
    begin_step("integers");
    values = download(wk_randint(generator, WK_U32, shape, 0, 3LL << 30));
    for (int64_t i = 0; i < values->count; i++) values->values[i] /= 3LL << 30;
    expect_even(values, 30);
}

static void uniform_stays_inside_after_rounding(void) {
    static const double bounds[][2] = {{0, 1}, {-1, 0}, {0.999, 1.01}, {-300.5, -297}, {1000, 1001}, {0, 3e-7}};
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int which = 0; which < COUNT(bounds); which++) {
            const double *ends = bounds[which];
            begin_case("%s from %g to %g", wk_dtype_name(dtype), ends[0], ends[1]);
            const array *got = download(wk_uniform(wk_generator(device, 3), dtype, WK_SHAPE(100000), ends[0], ends[1]));
            for (int64_t i = 0; i < got->count; i++)
                if (!(got->values[i] >= ends[0] && got->values[i] < ends[1])) fail_case("drew %.9g", got->values[i]);
        }
    }
}

static void draws_go_on_and_replay(void) {
    begin_case("four values at a time");
    const array *whole = download(wk_uniform(wk_generator(device, 5), WK_F32, WK_SHAPE(4, 4), 0, 1));
    for (int i = 1; i < 16; i++)
        for (int k = 0; k < i; k++) assert_true(whole->values[i] != whole->values[k] && whole->values[k] != 0);

    wk_tensor *generator = wk_select(wk_zeros(device, WK_I64, WK_SHAPE(2, 3)), 1, 1);
    expect_ok(wk_capture_begin(device));
    wk_tensor *captured = wk_uniform(generator, WK_F32, WK_SHAPE(4), 0, 1);
    wk_graph *graph = wk_capture_end();

    for (int seeding = 0; seeding < 2; seeding++) {
        expect_ok(wk_check(wk_copy_(generator, wk_generator(cpu, 5))));
        expect_ok(wk_check(wk_normal(generator, WK_F32, WK_SHAPE(3, 0), 0, 1)));
        expect_values(wk_uniform(generator, WK_F32, WK_SHAPE(4), 0, 1), WK_F32, WK_SHAPE(4), whole->values);
        for (int64_t run = 1; run < 4; run++) {
            expect_ok(wk_graph_run(graph));
            expect_values(captured, WK_F32, WK_SHAPE(4), whole->values + 4 * run);
        }
    }
    wk_graph_free(graph);
}

static void refusals(void) {
    begin_case("refusals");
    wk_tensor *generator = wk_generator(device, 0);
    const wk_shape shape = WK_SHAPE(3);
    expect_error(wk_normal(wk_cast(generator, WK_I32), WK_F32, shape, 0, 1), WK_INVALID,
                 "a generator is i64 [2], not i32 [2]");
    expect_error(wk_normal(generator, WK_I32, shape, 0, 1), WK_UNSUPPORTED, "wk_normal: not available for i32");
    expect_error(wk_normal(generator, WK_F32, shape, 0, -1), WK_INVALID, "deviation -1");
    expect_error(wk_uniform(generator, WK_F32, shape, 2, 1), WK_INVALID, "from 2 up to 1: there is no such value");
    expect_error(wk_uniform(generator, WK_BF16, shape, 1.001, 1.002), WK_INVALID, "there is no such value");
    expect_error(wk_uniform(generator, WK_F16, shape, 0, 1e5), WK_INVALID, "past the dtype's range");
    expect_error(wk_uniform(generator, WK_F32, shape, -3e38, 3e38), WK_INVALID, "past the dtype's range");
    expect_error(wk_uniform(generator, WK_F32, shape, NAN, 1), WK_INVALID, "past the dtype's range");
    expect_error(wk_randint(generator, WK_U8, shape, 0, 257), WK_INVALID, "past the dtype's range");
    expect_error(wk_randint(generator, WK_F16, shape, 0, 2050), WK_INVALID, "past the dtype's range");
    expect_error(wk_randint(generator, WK_I64, shape, 4, 4), WK_INVALID, "there is no such value");
    EXPECT_VALUES(generator, WK_I64, WK_SHAPE(2), 0, 0);
    EXPECT_VALUES(wk_uniform(generator, WK_F32, shape, 2, 2), WK_F32, shape, 2, 2, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(known_answers),
        TEST(floats_follow_the_stream),
        TEST(normal_bits_never_change),
        TEST(integers_follow_the_stream),
        TEST(distributions),
        TEST(uniform_stays_inside_after_rounding),
        TEST(draws_go_on_and_replay),
        TEST(refusals),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
