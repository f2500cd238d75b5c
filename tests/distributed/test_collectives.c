// The collectives against float64 loops, alone or in any number of ranks. Each rank draws every rank's values.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/autograd.h>
#include <wick/distributed.h>

#include "support/expect.h"
#include "support/tolerance.h"

enum { MOST_RANKS = 8 };

static int rank;
static int size;
static bool through_nccl;
static array *all[MOST_RANKS]; // each rank's values in this case

static void draw(wk_dtype dtype, wk_shape shape, layout kind) {
    for (int each = 0; each < size; each++) {
        all[each] = new_array(dtype, shape);
        for (int64_t i = 0; i < all[each]->count; i++)
            all[each]->values[i] = round_to(dtype, dtype == WK_BOOL  ? (double)random_below(2)
                                                   : is_float(dtype) ? random_real()
                                                                     : (double)random_below(120));
    }
    upload(all[rank], kind);
}

// NCCL may round to a half type after each rank.
static array *combined(wk_combination how) {
    array *wanted = new_array(all[0]->dtype, all[0]->shape);
    const bool rounds_halves = through_nccl && size > 1 && wk_dtype_bytes(wanted->dtype, 1) == 2;
    for (int64_t i = 0; i < wanted->count; i++) {
        double value = all[0]->values[i];
        for (int each = 1; each < size; each++) {
            const double other = all[each]->values[i];
            value = how == WK_COMBINE_PRODUCT ? value * other
                    : how == WK_COMBINE_MIN   ? fmin(value, other)
                    : how == WK_COMBINE_MAX   ? fmax(value, other)
                                              : value + other;
        }

        const double unit = wanted->dtype == WK_F64 ? 0x1p-29 : rounds_halves ? 0x1p16 : 1;
        set_result(wanted, i, how == WK_COMBINE_MEAN ? value / size : value,
                   how >= WK_COMBINE_MIN ? 0 : sum_error(size, size) * unit);
    }
    return wanted;
}

static array *stacked(void) {
    wk_shape shape = {all[0]->shape.rank + 1, {size}};
    memcpy(shape.sizes + 1, all[0]->shape.sizes, (size_t)all[0]->shape.rank * sizeof(int64_t));

    array *wanted = new_array(all[0]->dtype, shape);
    for (int each = 0; each < size; each++)
        memcpy(wanted->values + each * all[0]->count, all[each]->values, (size_t)all[0]->count * sizeof(double));
    return wanted;
}

static void check_all_reduce(wk_dtype dtype, wk_shape shape, layout kind, wk_combination how) {
    begin_case("all-reduce by %d", how);
    draw(dtype, shape, kind);
    expect_array(wk_all_reduce_(all[rank]->tensor, how), combined(how));
}

static void check_moves(wk_dtype dtype, wk_shape shape, layout kind) {
    begin_case("all-gather and broadcast");
    draw(dtype, shape, kind);
    expect_array(wk_all_gather(all[rank]->tensor), stacked());

    expect_array(wk_broadcast_(all[rank]->tensor, size - 1), all[size - 1]);
    all[rank]->values = all[size - 1]->values;
    expect_storage(all[rank]);
}

static void the_group_is_the_launchers(void) {
    const char *told = getenv("OMPI_COMM_WORLD_SIZE") ? getenv("OMPI_COMM_WORLD_SIZE") : getenv("PMI_SIZE");
    assert_int_equal(size, told ? strtol(told, NULL, 10) : 1);
    assert_int_equal(wk_distributed_local_rank(), rank);
    assert_string_equal(wk_distributed_transport(cpu), told ? "mpi" : "none");
    if (told && size == 1 && !getenv("WICK_NCCL_LIBRARY") && on_cuda()) assert_true(through_nccl);
    expect_ok(wk_barrier());
}

static void every_dtype_travels(void) {
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        if (!holds(dtype)) continue;

        check_moves(dtype, WK_SHAPE(5, 7), PACKED);
        for (wk_combination how = WK_COMBINE_SUM; how <= WK_COMBINE_MAX; how++)
            if (how != WK_COMBINE_MEAN || is_float(dtype)) check_all_reduce(dtype, WK_SHAPE(5, 7), PACKED, how);
    }
}

static void every_layout_and_size_travels(void) {
    for (layout kind = OFFSET; kind < WRITABLE_LAYOUT_COUNT; kind++) {
        check_moves(WK_F32, WK_SHAPE(2, 3, 5), kind);
        check_all_reduce(WK_F32, WK_SHAPE(2, 3, 5), kind, WK_COMBINE_SUM);
    }

    const wk_shape shapes[] = {WK_SHAPE(), WK_SHAPE(0, 3), WK_SHAPE(1100003)};
    for (int i = 0; i < COUNT(shapes); i++) {
        check_moves(WK_F32, shapes[i], PACKED);
        check_all_reduce(WK_F32, shapes[i], PACKED, WK_COMBINE_MEAN);
    }
}

static void mpi_sums_halves_in_f32_and_passes_nan_on(void) {
    begin_case("halves");
    wk_tensor *large = wk_full(cpu, WK_F16, WK_SHAPE(1), 60000);
    EXPECT_VALUES(wk_all_reduce_(large, WK_COMBINE_MEAN), WK_F16, WK_SHAPE(1), 60000);
    wk_tensor *uneven = wk_full(cpu, WK_BF16, WK_SHAPE(1), rank == 0 ? 256 : 1);
    EXPECT_VALUES(wk_all_reduce_(uneven, WK_COMBINE_SUM), WK_BF16, WK_SHAPE(1), round_to(WK_BF16, 255 + size));

    begin_case("NaN");
    wk_tensor *spoiled = wk_full(cpu, WK_F32, WK_SHAPE(1), rank == size - 1 ? NAN : 1);
    EXPECT_VALUES(wk_all_reduce_(spoiled, WK_COMBINE_MAX), WK_F32, WK_SHAPE(1), NAN);
}

static void a_graph_replays_them(void) {
    begin_case("graph");
    wk_tensor *x = wk_zeros(device, WK_F32, WK_SHAPE(2));
    expect_ok(wk_capture_begin(device));
    expect_status(wk_barrier(), WK_INVALID, "cannot be captured");
    const wk_scope scope = wk_scope_begin();
    wk_tensor *sum = wk_all_reduce_(wk_affine(x, 1, rank), WK_COMBINE_SUM);
    wk_tensor *last = wk_broadcast_(wk_all_reduce_(wk_affine(sum, 2, 0), WK_COMBINE_MEAN), size - 1);
    wk_tensor *y = wk_scope_keep(scope, wk_select(wk_affine(wk_all_gather(last), 1, 1), 0, 0));
    wk_graph *graph = wk_capture_end();

    for (int run = 0; run < 4; run++) {
        expect_ok(wk_write(x, (float[]){0, (float)run}, 2 * sizeof(float)));
        expect_ok(wk_graph_run(graph));
        EXPECT_VALUES(y, WK_F32, WK_SHAPE(2), size * (size - 1) + 1, size * (size - 1 + 2 * run) + 1);
    }
    wk_graph_free(graph);
}

static void wrong_arguments_are_refused(void) {
    begin_case("refusals");
    wk_tensor *x = wk_zeros(device, WK_I32, WK_SHAPE(1));
    expect_error(wk_all_reduce_(x, WK_COMBINE_MEAN), WK_INVALID, "a mean needs floats, not i32");
    expect_error(wk_all_reduce_(x, (wk_combination)5), WK_INVALID, "5 is no wk_combination");
    expect_error(wk_broadcast_(x, size), WK_INVALID, "there is no rank");
    expect_error(wk_broadcast_(wk_expand(x, WK_SHAPE(3)), 0), WK_INVALID, "wk_broadcast_");
    expect_error(wk_all_gather(NULL), WK_INVALID, "NULL");
    expect_error(wk_all_gather(wk_reshape(x, WK_SHAPE(1, 1, 1, 1, 1, 1, 1, 1))), WK_INVALID, "more than 8 axes");
    expect_error(wk_all_gather(wk_requires_grad_(wk_cast(x, WK_F32), true)), WK_UNSUPPORTED, "has no gradient");
}

static void ranks_out_of_step_get_an_error(void) {
    if (size == 1) skip();

    begin_case("another shape");
    wk_tensor *x = wk_zeros(cpu, WK_F32, WK_SHAPE(rank == 0 ? 2 : 3));
    expect_error(wk_all_reduce_(x, WK_COMBINE_SUM), WK_INVALID,
                 "wk_all_reduce_: rank 0 takes the sum of f32 [2], but rank 1 takes the sum of f32 [3]");
    expect_status(rank == 0 ? wk_barrier() : wk_check(wk_all_gather(x)), WK_INVALID,
                  "rank 0 is at a barrier, but rank 1 gathers f32 [3]");
    expect_ok(wk_barrier());
}

static void counts_pass_two_to_the_31(void) {
    if (!getenv("WICK_TEST_LARGE")) {
        printf("skipped: it needs 2 GiB a rank; set WICK_TEST_LARGE=1\n");
        skip();
    }

    begin_case("large");
    const int64_t count = ((int64_t)1 << 31) + 5;
    wk_tensor *x = wk_full(device, WK_U8, WK_SHAPE(count), 1);
    wk_tensor *end = wk_narrow(x, 0, count - 2, 2);
    expect_ok(wk_write(end, (uint8_t[]){2, (uint8_t)(7 + rank)}, 2));
    expect_ok(wk_check(wk_all_reduce_(wk_broadcast_(x, 0), WK_COMBINE_SUM)));
    EXPECT_VALUES(end, WK_U8, WK_SHAPE(2), 2 * size, 7 * size);
    EXPECT_VALUES(wk_min(x, WK_ALL_AXES, false), WK_U8, WK_SHAPE(), size);
}

// Rank 0 goes on to exit.
static void a_rank_that_ends_is_noticed(void) {
    begin_case("ended");
    for (int call = 0; rank > 0 && call < 2; call++) expect_status(wk_barrier(), WK_NETWORK, "rank 0 has ended");
}

int main(void) {
    const int failure = open_devices();
    if (failure) return failure;

    const char *transport = wk_distributed_transport(device);
    rank = wk_distributed_rank();
    size = wk_distributed_size();
    printf("rank %d of %d, through %s\n", rank, size, transport ? transport : wk_last_error());
    if (!transport || size > MOST_RANKS) return EXIT_FAILURE;
    through_nccl = strcmp(transport, "nccl") == 0;

    const struct CMUnitTest tests[] = {
        TEST(the_group_is_the_launchers),     TEST(every_dtype_travels),
        TEST(every_layout_and_size_travels),  TEST(mpi_sums_halves_in_f32_and_passes_nan_on),
        TEST(a_graph_replays_them),           TEST(wrong_arguments_are_refused),
        TEST(ranks_out_of_step_get_an_error), TEST(counts_pass_two_to_the_31),
        TEST(a_rank_that_ends_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
