// Grids, threadgroups, their memory and their barriers.
#include "test_kernels_support.h"

#include <math.h>

static void built_ins_describe_a_ragged_grid(void **state) {
    (void)state;
    const sim_kernel *kernel = kernel_of(
        "kernel void test(device packed_uint3 *out, uint3 id [[thread_position_in_grid]],\n"
        "    ushort3 local [[thread_position_in_threadgroup]], uint3 group [[threadgroup_position_in_grid]],\n"
        "    uint3 size [[threads_per_threadgroup]], uint3 grid [[threads_per_grid]],\n"
        "    uint3 groups [[threadgroups_per_grid]], ushort index [[thread_index_in_threadgroup]],\n"
        "    uint lane [[thread_index_in_simdgroup]], uint simdgroup [[simdgroup_index_in_threadgroup]]) {\n"
        "    out += 5 * ((id.z * grid.y + id.y) * grid.x + id.x);\n"
        "    out[0] = uint3(local); out[1] = group; out[2] = size; out[3] = groups;\n"
        "    out[4] = uint3(index, lane, simdgroup);\n"
        "}",
        &usual);
    static uint32_t out[11 * 7 * 5][5][3];
    const sim_dispatch dispatch = {.buffers = {out}, .threads = {11, 7, 5}, .group_size = {4, 5, 3}};
    run(kernel, dispatch);

    for (uint32_t i = 0; i < COUNT(out); i++) {
        const uint32_t id[3] = {i % 11, i / 11 % 7, i / 77};
        uint32_t index = 0;
        for (int axis = 2; axis >= 0; axis--) {
            const uint32_t full = dispatch.group_size[axis];
            const uint32_t left = dispatch.threads[axis] - id[axis] / full * full;
            const uint32_t size = left < full ? left : full;
            assert_int_equal(out[i][0][axis], id[axis] % full);
            assert_int_equal(out[i][1][axis], id[axis] / full);
            assert_int_equal(out[i][2][axis], size);
            assert_int_equal(out[i][3][axis], (dispatch.threads[axis] + full - 1) / full);
            index = index * size + id[axis] % full;
        }
        assert_memory_equal(out[i][4], ((uint32_t[]){index, index % 32, index / 32}), sizeof out[i][4]);
    }
}

static void barriers_order_a_tree_sum(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("threadgroup uint sums[1024];"
                                       "sums[index] = id * 3;"
                                       "for (uint gap = 512; gap > 0; gap /= 2) {"
                                       "    threadgroup_barrier(mem_flags::mem_threadgroup);"
                                       "    if (index < gap) sums[index] += sums[index + gap];"
                                       "}"
                                       "if (index == 0) out[group] = sums[0];",
                                       &usual);
    uint32_t out[37];
    run(kernel, grid_of(COUNT(out), 1024, out, NULL));

    for (uint32_t group = 0; group < COUNT(out); group++) {
        uint32_t sum = 0;
        for (uint32_t i = 0; i < 1024; i++) sum += (group * 1024 + i) * 3;
        assert_int_equal(out[group], sum);
    }
}

static void threadgroup_memory_starts_as_garbage(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("threadgroup float own;"
                                       "reals[2 * id] = own; reals[2 * id + 1] = as_type<float>(scratch[63]);"
                                       "own = 1.0f; scratch[63] = 0;",
                                       &usual);
    float seen[8];
    run(kernel, grid_of(4, 1, NULL, seen));
    for (int i = 0; i < COUNT(seen); i++) assert_true(isnan(seen[i]) || seen[i] > 1e30f);
}

static void threadgroups_run_once_each_in_a_scrambled_order(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of(
        "out[1 + group] = atomic_fetch_add_explicit((device atomic_uint *)out, 1, memory_order_relaxed);", &usual);
    uint32_t out[1 + 60] = {0};
    run(kernel, grid_of(60, 1, out, NULL));

    int in_order = 0;
    uint64_t turns = 0;
    for (int i = 1; i <= 60; i++) {
        turns |= 1ULL << out[i];
        in_order += i > 1 && out[i] == out[i - 1] + 1;
    }
    assert_int_equal(out[0], 60);
    assert_int_equal(turns, (1ULL << 60) - 1);
    assert_true(in_order < 10);
}

static void a_missing_barrier_shows(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("if (index == 0) scratch[0] = 7; out[id] = scratch[0];", &usual);
    uint32_t out[64];
    run(kernel, grid_of(1, 64, out, NULL));
    assert_int_not_equal(out[63], 7);
}

static void atomics_hold_across_processors(void **state) {
    (void)state;
    const sim_kernel *kernel =
        body_of("device atomic_uint *words = (device atomic_uint *)out;"
                "atomic_fetch_add_explicit(words, 1, memory_order_relaxed);"
                "atomic_fetch_max_explicit(words + 1, id, memory_order_relaxed);"
                "atomic_fetch_add_explicit((device atomic_float *)reals, 0.5f, memory_order_relaxed);"
                "uint seen = atomic_load_explicit(words + 2, memory_order_relaxed);"
                "while (!atomic_compare_exchange_weak_explicit(words + 2, &seen, seen + 2, memory_order_relaxed,"
                "                                              memory_order_relaxed)) {}",
                &usual);
    uint32_t out[3] = {0};
    float sum = 0;
    run(kernel, grid_of(2000, 100, out, &sum));
    assert_memory_equal(out, ((uint32_t[]){200000, 199999, 400000}), sizeof out);
    assert_true(sum == 100000);
}

static void a_barrier_that_some_threads_miss_is_reported(void **state) {
    (void)state;
    const char *const bodies[] = {
        "\nif (index < 5) threadgroup_barrier(mem_flags::mem_none);",
        "if (simdgroup == 1) return;\nthreadgroup_barrier(mem_flags::mem_none);",
        "\nif (simdgroup) threadgroup_barrier(mem_flags::mem_none);\nelse threadgroup_barrier(mem_flags::mem_none);",
        "for (uint i = 0; i < 2; i++)\nif (i == simdgroup) threadgroup_barrier(mem_flags::mem_none);",
        "\nif (lane) simdgroup_barrier(mem_flags::mem_none);",
    };
    for (int i = 0; i < COUNT(bodies); i++)
        expect_problem(body_of(bodies[i], &usual), grid_of(100, 64, NULL, NULL), "program_source:2: only some threads");

    const sim_kernel *kernel = kernel_of("void wait() { threadgroup_barrier(mem_flags::mem_none); }\n"
                                         "kernel void test(uint index [[thread_index_in_threadgroup]]) {\n"
                                         "    if (index < 32) wait(); else wait();\n"
                                         "}",
                                         &usual);
    expect_problem(kernel, grid_of(1, 64, NULL, NULL), "reach this barrier (kernel test, threadgroup 0, 0, 0)");
    run(kernel, grid_of(1, 32, NULL, NULL));
}

static void a_write_past_threadgroup_memory_is_reported(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("scratch[index] = 1;", &usual);
    expect_problem(kernel, grid_of(1, 65, NULL, NULL), "outside its threadgroup memory");
    run(kernel, grid_of(1, 64, NULL, NULL));
}

static void a_division_by_zero_is_reported(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("\nout[1] = 12 / out[0];", &usual);
    uint32_t out[2] = {0};
    expect_problem(kernel, grid_of(1, 1, out, NULL), "program_source:2: an integer is divided by zero");

    out[0] = 4;
    run(kernel, grid_of(1, 1, out, NULL));
    assert_int_equal(out[1], 3);
}

static void a_misaligned_access_is_reported(void **state) {
    (void)state;
    const sim_kernel *kernel = body_of("\n*(device uint4 *)(out + id) = uint4(7);", &usual);
    _Alignas(16) uint32_t out[8] = {0};
    run(kernel, grid_of(1, 1, out, NULL));
    assert_memory_equal(out, ((uint32_t[8]){7, 7, 7, 7}), sizeof out);
    expect_problem(kernel, grid_of(1, 2, out, NULL), "program_source:2: a pointer is not aligned");
}

static void an_impossible_threadgroup_is_reported(void **state) {
    (void)state;
    expect_problem(body_of("", &usual), grid_of(1, 1025, NULL, NULL), "from 1 to 1024 threads");
    expect_problem(body_of("", &usual), grid_of(1, 0, NULL, NULL), "from 1 to 1024 threads");
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(built_ins_describe_a_ragged_grid),
        cmocka_unit_test(barriers_order_a_tree_sum),
        cmocka_unit_test(threadgroup_memory_starts_as_garbage),
        cmocka_unit_test(threadgroups_run_once_each_in_a_scrambled_order),
        cmocka_unit_test(a_missing_barrier_shows),
        cmocka_unit_test(atomics_hold_across_processors),
        cmocka_unit_test(a_barrier_that_some_threads_miss_is_reported),
        cmocka_unit_test(a_write_past_threadgroup_memory_is_reported),
        cmocka_unit_test(a_division_by_zero_is_reported),
        cmocka_unit_test(a_misaligned_access_is_reported),
        cmocka_unit_test(an_impossible_threadgroup_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
