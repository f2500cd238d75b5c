// SIMD-group functions, the lanes that they cover, and simdgroup_matrix.
#include "test_kernels_support.h"

static uint32_t datum(uint32_t id) {
    return id * 37 % 101;
}

static void shuffles_read_the_right_lane(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("const uint x = id * 37 % 101; out += 8 * id;"
                                       "out[0] = simd_shuffle(x, lane * 5 % 32);"
                                       "out[1] = simd_shuffle_xor(x, 9);"
                                       "out[2] = simd_shuffle_down(x, 3);"
                                       "out[3] = simd_shuffle_up(x, 3);"
                                       "out[4] = simd_shuffle_rotate_down(x, 3);"
                                       "out[5] = simd_shuffle_rotate_up(x, 3);"
                                       "out[6] = simd_broadcast(uint4(0, 0, 0, x), 7).w;"
                                       "out[7] = uint(simd_broadcast_first(half(x)));",
                                       &usual);
    uint32_t out[128][8];
    run(kernel, grid_of(2, 64, out, NULL));

    for (uint32_t id = 0; id < 128; id++) {
        const uint32_t lane = id % 32;
        const uint32_t from[] = {lane * 5 % 32,
                                 lane ^ 9,
                                 lane < 29 ? lane + 3 : lane,
                                 lane >= 3 ? lane - 3 : lane,
                                 (lane + 3) % 32,
                                 (lane + 29) % 32,
                                 7,
                                 0};
        for (int i = 0; i < COUNT(from); i++) assert_int_equal(out[id][i], datum(id - lane + from[i]));
    }
}

static void reductions_cover_the_lanes_that_exist(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("const uint x = id * 37 % 101; out += 8 * id;"
                                       "out[0] = uint(simd_sum(float(x)));"
                                       "out[1] = simd_max(x);"
                                       "out[2] = simd_xor(x);"
                                       "out[3] = simd_prefix_exclusive_sum(x);"
                                       "out[4] = uint(simd_vote::vote_t(simd_ballot(x % 2)));"
                                       "out[5] = simd_any(x == 37);"
                                       "out[6] = simd_all(x != 37);"
                                       "out[7] = simd_is_first();",
                                       &usual);
    uint32_t out[45][8];
    run(kernel, grid_of(1, 45, out, NULL));

    for (uint32_t id = 0; id < 45; id++) {
        uint32_t wanted[8] = {[6] = 1, [7] = id % 32 == 0};
        for (uint32_t other = id / 32 * 32; other < (id < 32 ? 32 : 45); other++) {
            const uint32_t x = datum(other);
            wanted[0] += x;
            wanted[1] = x > wanted[1] ? x : wanted[1];
            wanted[2] ^= x;
            wanted[3] += other < id ? x : 0;
            wanted[4] |= x % 2 << other % 32;
            wanted[5] |= x == 37;
            wanted[6] &= x != 37;
        }
        assert_memory_equal(out[id], wanted, sizeof wanted);
    }
}

// Each result counts the lanes that are active at one point.
static void lanes_diverge_and_meet_again(void **state) {
    (void)state;
    const sim_kernel *kernel =
        kernel_of("uint active() { return simd_sum(1u); }\n"
                  "template <int N> uint early(uint lane) { if (lane < N) return active(); return 100 + active(); }\n"
                  "kernel void test(device uint *out, uint lane [[thread_index_in_simdgroup]]) {\n"
                  "    out += 10 * lane;\n"
                  "    if (lane % 4 == 0) out[0] = active(); else out[0] = active();\n"
                  "    out[1] = active();\n"
                  "    for (uint i = 0; i < lane; i++) out[2] += active();\n"
                  "    for (uint i = 0; i < 3; i++) { out[3] += active(); if (lane % 3 == i) out[4] = active(); }\n"
                  "    out[5] = early<5>(lane);\n"
                  "    switch (lane / 10) { case 0: out[6] = active(); break; default: out[6] = active(); }\n"
                  "    uint round = 0;\n"
                  "    do { if (lane < round) continue; out[7] += active(); } while (simd_any(++round < 4));\n"
                  "    out[8] = lane < 7 ? simd_sum(1u) : 0;\n"
                  "    if (lane >= 20) return;\n"
                  "    out[9] = active();\n"
                  "}",
                  &usual);
    uint32_t out[32][10] = {0};
    run(kernel, grid_of(1, 32, out, NULL));

    for (uint32_t lane = 0; lane < 32; lane++) {
        uint32_t wanted[10] = {lane % 4 ? 24 : 8, 32, 0, 96, lane % 3 == 2 ? 10 : 11, lane < 5 ? 5 : 127};
        for (uint32_t i = 0; i < lane; i++) wanted[2] += 31 - i;
        wanted[6] = lane < 10 ? 10 : 22;
        for (uint32_t round = 0; round < 4 && round <= lane; round++) wanted[7] += 32 - round;
        wanted[8] = lane < 7 ? 7 : 0;
        wanted[9] = lane < 20 ? 20 : 0;
        for (int i = 0; i < COUNT(wanted); i++) assert_int_equal(out[lane][i], wanted[i]);
    }
}

static void bad_shuffles_are_reported(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"\nif (lane < 16) simd_shuffle_xor(id, 16);", "program_source:2: a shuffle reads an inactive lane"},
        {"if (lane == 31) return; simd_shuffle_down(id, 1);", "inactive lane"},
        {"simd_shuffle(id, 32);", "inactive lane"},
        {"simd_shuffle_xor(id, lane % 2);", "differs between lanes"},
        {"simd_broadcast(id, lane);", "differs between lanes"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        expect_problem(body_of(cases[i][0], &usual), grid_of(1, 32, NULL, NULL), cases[i][1]);
}

static void matrices_multiply(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("threadgroup half narrow[64];"
                                       "for (uint i = lane; i < 64; i += 32) narrow[i] = half(reals[i]);"
                                       "simdgroup_barrier(mem_flags::mem_threadgroup);"
                                       "simdgroup_half8x8 a; simdgroup_float8x8 b, product;"
                                       "simdgroup_float8x8 sum = make_filled_simdgroup_matrix<float, 8, 8>(3.0f);"
                                       "simdgroup_load(a, narrow);"
                                       "simdgroup_load(b, reals, 16, ulong2(5, 2), true);"
                                       "simdgroup_multiply_accumulate(sum, a, b, sum);"
                                       "simdgroup_multiply(product, sum, simdgroup_float8x8(2.0f));"
                                       "simdgroup_store(product, (device float *)out, 9);",
                                       &usual);
    float in[160];
    float out[8][9] = {0};
    for (int i = 0; i < COUNT(in); i++) in[i] = (float)datum(i) - 50;
    run(kernel, grid_of(1, 32, out, in));

    for (int row = 0; row < 8; row++) {
        for (int column = 0; column < 8; column++) {
            float sum = 3;
            for (int k = 0; k < 8; k++) sum += in[row * 8 + k] * in[(2 + column) * 16 + 5 + k];
            assert_true(out[row][column] == 2 * sum);
        }
        assert_true(out[row][8] == 0);
    }
}

static void lanes_hold_the_elements_that_apple_gives_them(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("simdgroup_float8x8 m; simdgroup_load(m, reals);"
                                       "for (int e = 0; e < 2; e++) out[2 * lane + e] = uint(m.thread_elements()[e]);",
                                       &usual);
    float in[64];
    uint32_t out[32][2];
    for (int i = 0; i < 64; i++) in[i] = (float)i;
    run(kernel, grid_of(1, 32, out, in));

    for (int lane = 0; lane < 32; lane++) {
        const int row = 4 * (lane / 16) + 2 * (lane / 4 % 2) + lane / 2 % 2;
        const int column = 4 * (lane / 8 % 2) + 2 * (lane % 2);
        for (int e = 0; e < 2; e++) assert_int_equal(out[lane][e], 8 * row + column + e);
    }
}

static void bad_matrix_operations_are_reported(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"simdgroup_float8x8 m(1.0f); if (lane) simdgroup_multiply(m, m, m);", "only some threads"},
        {"simdgroup_float8x8 m(1.0f); if (lane < 8) simdgroup_store(m, reals);", "only some threads"},
        {"simdgroup_float8x8 m; simdgroup_load(m, reals + lane);", "differs between lanes"},
    };
    float reals[96] = {0};
    for (int i = 0; i < COUNT(cases); i++)
        expect_problem(body_of(cases[i][0], &usual), grid_of(1, 32, NULL, reals), cases[i][1]);
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shuffles_read_the_right_lane),
        cmocka_unit_test(reductions_cover_the_lanes_that_exist),
        cmocka_unit_test(lanes_diverge_and_meet_again),
        cmocka_unit_test(bad_shuffles_are_reported),
        cmocka_unit_test(matrices_multiply),
        cmocka_unit_test(lanes_hold_the_elements_that_apple_gives_them),
        cmocka_unit_test(bad_matrix_operations_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
