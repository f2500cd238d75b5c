// The numbers that the simulator's Metal library gives.
#include "test_kernels_support.h"

#include <math.h>
#include <stdio.h>

typedef struct example {
    const char *expression;
    double wanted;
} example;

// An expression may use these, which the compiler cannot see through: zero, one, nan, inf and tiny, a denormal.
static void evaluate(const example *examples, int count, const sim_compile_options *options, float *results) {
    char body[4096] = "const float zero = reals[0], one = reals[1], nan = reals[2], inf = reals[3], tiny = reals[4];";
    FILE *text = fmemopen(body, sizeof body, "a");
    for (int i = 0; i < count; i++)
        fprintf(text, "((device float *)out)[%d] = float(%s);\n", i, examples[i].expression);
    fclose(text);

    float inputs[] = {0, 1, NAN, INFINITY, 1e-40f};
    run(body_of(body, options), grid_of(1, 1, results, inputs));
}

static void expect_examples(const example *examples, int count, const sim_compile_options *options, double error) {
    float results[64];
    evaluate(examples, count, options, results);
    for (int i = 0; i < count; i++) {
        const double wanted = examples[i].wanted;
        const bool right = isnan(wanted) ? isnan(results[i])
                                         : results[i] == wanted || fabs(results[i] - wanted) <= error * fabs(wanted);
        if (!right) fail_msg("%s gives %.9g, not %.9g", examples[i].expression, results[i], wanted);
    }
}

static void scalars_behave_as_in_metal(void **state) {
    (void)state;
    const example examples[] = {
        {"sizeof(2.0)", 4},
        {"(one + 1e-10) - one", 0},
        {"sizeof(1.5h * half(one))", 2},
        {"half(2048 * one) + half(one) + half(one)", 2048},
        {"char(200 * int(one))", -56},
        {"int(nan)", 0},
        {"int(-2.75f * one)", -2},
        {"min(nan, one)", 1},
        {"max(one, nan)", 1},
        {"sign(nan)", 0},
        {"select(one, zero, true)", 0},
        {"clamp(7 * int(one), 0, 5)", 5},
        {"sizeof(abs(short(-1)))", 2},
        {"abs(-3 * int(one))", 3},
        {"clz(ushort(one))", 15},
        {"popcount(char(-one))", 8},
        {"mulhi(-int(one), 2)", -1},
        {"isnan(nan) && isinf(half(inf)) && !isfinite(bfloat(inf))", 1},
        {"tiny * 1e30f", 0},
        {"half(0x1p-24f * one) * half(2)", 0x1p-23},
        {"numeric_limits<short>::lowest()", -32768},
        {"numeric_limits<half>::epsilon()", 0x1p-10},
    };
    expect_examples(examples, COUNT(examples), &usual, 0);
}

static void bfloat_rounds_to_nearest_even(void **state) {
    (void)state;
    const example examples[] = {
        {"bfloat(257 * one)", 256},
        {"bfloat(259 * one)", 260},
        {"bfloat(257.01f * one)", 258},
        {"bfloat(-(257l << 32) - long(one))", -258 * 0x1p32},
        {"bfloat(FLT_MAX * one)", INFINITY},
        {"bfloat(as_type<float>(0x7f800000 + uint(one)))", NAN},
        {"bfloat(256 * one) + bfloat(one)", 256},
        {"bfloat(256 * one) + one", 257},
        {"sizeof(bfloat(one) * 2)", 2},
        {"-bfloat(one) < 0", 1},
        {"half(bfloat(3 * one))", 3},
        {"exp2(bfloat(3 * one))", 8},
        {"as_type<ushort>(bfloat(one))", 0x3f80},
    };
    expect_examples(examples, COUNT(examples), &usual, 0);
}

static void vectors_work_by_component(void **state) {
    (void)state;
    const example examples[] = {
        {"sizeof(float3) * 100 + alignof(half4)", 1608},
        {"sizeof(packed_float3) * 100 + alignof(packed_float3)", 1204},
        {"dot(float4(float2(one, 2), 3, 4), float4(2 * one))", 20},
        {"(2 * float3(one, 2, 3) - 1).z", 5},
        {"int4(float4(one, 2.5f, 3.5f, 4)).zw[0]", 3},
        {"max(float2(one, 5), 2.0f).x", 2},
        {"precise::sqrt(float2(9 * one)).y", 3},
        {"any(uint2(one, 2) > 1) && !all(uint2(one, 2) > 1)", 1},
        {"select(int2(1), int2(2), bool2(false, one > 0)).y", 2},
        {"as_type<uint2>(ulong(one) << 33).y", 2},
        {"float4(bfloat4(float4(257 * one))).w", 256},
    };
    expect_examples(examples, COUNT(examples), &usual, 0);
}

static void precise_functions_are_within_their_bounds(void **state) {
    (void)state;
    const example examples[] = {
        {"exp(80 * one)", exp(80)},
        {"log(3 * one)", log(3)},
        {"sin(1e6f * one)", sin(1e6)},
        {"cos(100 * one)", cos(100)},
        {"tanh(50 * one)", 1},
        {"pow(-2 * one, 3.0f)", -8},
        {"exp2(-inf)", 0},
        {"rsqrt(7 * one)", 1 / sqrt(7)},
        {"fast::tanh(50 * one)", NAN},
    };
    expect_examples(examples, COUNT(examples), &usual, 0x1p-22);
}

static void fast_functions_are_dangerous(void **state) {
    (void)state;
    sim_compile_options options = usual;
    options.fast_functions = true;
    const example examples[] = {
        {"tanh(50 * one)", NAN},
        {"tanh(one)", tanh(1)},
        {"precise::tanh(50 * one)", 1},
        {"pow(-2 * one, 2.0f)", NAN},
        {"pow(2 * one, 3.0f)", 8},
        {"sin(1e-5f * one)", 0},
        {"cos(one)", cos(1)},
        {"divide(one, 3e38f * one)", 0},
        {"abs(sin(1e8f * one) - precise::sin(1e8f)) > 0.1f", 1},
    };
    expect_examples(examples, COUNT(examples), &options, 0x1p-12);
}

static void fast_maths_finds_no_nan_or_infinity(void **state) {
    (void)state;
    sim_compile_options options = usual;
    options.fast_math = true;
    const example examples[] = {{"isnan(nan)", 0}, {"isinf(inf)", 0}, {"nan != nan", 0}, {"one + one", 2}};
    expect_examples(examples, COUNT(examples), &options, 0);
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_behave_as_in_metal),   cmocka_unit_test(bfloat_rounds_to_nearest_even),
        cmocka_unit_test(vectors_work_by_component),    cmocka_unit_test(precise_functions_are_within_their_bounds),
        cmocka_unit_test(fast_functions_are_dangerous), cmocka_unit_test(fast_maths_finds_no_nan_or_infinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
