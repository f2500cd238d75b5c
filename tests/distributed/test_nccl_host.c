// The host's side of CUDA collectives, in two ranks, with stand-ins for the GPU and for NCCL. Values are checked by the
// other tests here, on a real GPU.
//
// Usage: test_nccl_host own|shared, for whether the ranks seem to have a GPU each.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/autograd.h>
#include <wick/distributed.h>
#include <wick/interop.h>

#include "distributed/fake_nccl.h"
#include "gpu/fake_cuda.h"
#include "support/expect.h"

static int rank;

static void expect_call(wk_tensor *result, const char *wanted) {
    expect_ok(wk_check(result));
    if (strcmp(fake_nccl.latest, wanted) != 0) fail_case("NCCL got '%s', not '%s'", fake_nccl.latest, wanted);
}

static void *address_of(wk_tensor *tensor) {
    void *address = NULL;
    expect_ok(wk_address_of(tensor, &address));
    return address;
}

static wk_tensor *six(wk_dtype dtype) {
    return wk_empty(device, dtype, WK_SHAPE(2, 3));
}

static void one_ranks_trouble_in_connecting_fails_them_all(void) {
    begin_case("a missing library");
    if (rank == 1) setenv("WICK_NCCL_LIBRARY", "/no/such/libnccl.so.2", 1);
    expect_error(wk_broadcast_(six(WK_F32), 0), rank == 1 ? WK_NOT_FOUND : WK_NETWORK, "NCCL, which was not found");

    begin_case("one rank does without");
    if (rank == 1) setenv("WICK_NCCL_LIBRARY", "none", 1);
    expect_error(wk_broadcast_(six(WK_F32), 0), WK_INVALID, "rank 0 uses NCCL, but rank 1 does without NCCL");
    unsetenv("WICK_NCCL_LIBRARY");

    begin_case("a refusal");
    fake_nccl.fail_next_call = rank == 0;
    expect_error(wk_broadcast_(six(WK_F32), 0), rank == 0 ? WK_DEVICE : WK_NETWORK, "unhandled system error");
    fake_nccl.communicators = 0;
}

static void collectives_are_queued_with_no_wait(void) {
    assert_string_equal(wk_distributed_transport(device), "nccl");
    assert_true(fake_nccl.rank == rank && fake_nccl.size == 2);
    const int waits = fake_cuda.stream_waits + fake_cuda.context_waits;

    for (wk_dtype dtype = WK_U8; dtype <= WK_F64; dtype++) {
        begin_case("%s", wk_dtype_name(dtype));
        char wanted[64];
        snprintf(wanted, sizeof wanted, "all-reduce 6 %s sum", wk_dtype_name(dtype == WK_I16 ? WK_I32 : dtype));
        expect_call(wk_all_reduce_(six(dtype), WK_COMBINE_SUM), wanted);
    }

    begin_case("combinations");
    expect_call(wk_all_reduce_(six(WK_BOOL), WK_COMBINE_SUM), "all-reduce 6 u8 max");
    expect_call(wk_all_reduce_(six(WK_BF16), WK_COMBINE_MEAN), "all-reduce 6 bf16 mean");
    expect_call(wk_all_reduce_(six(WK_F32), WK_COMBINE_PRODUCT), "all-reduce 6 f32 product");
    expect_call(wk_all_reduce_(six(WK_F32), WK_COMBINE_MIN), "all-reduce 6 f32 min");
    expect_call(wk_all_reduce_(six(WK_F32), WK_COMBINE_MAX), "all-reduce 6 f32 max");

    begin_case("addresses");
    wk_tensor *row = wk_select(six(WK_I16), 0, 1);
    expect_call(wk_broadcast_(row, 1), "broadcast 6 u8 from 1");
    assert_true(fake_nccl.in == address_of(row) && fake_nccl.out == address_of(row));
    wk_tensor *rows = wk_all_gather(row);
    expect_call(rows, "all-gather 6 u8");
    assert_true(fake_nccl.in == address_of(row) && fake_nccl.out == address_of(rows));

    void *stream = NULL;
    expect_ok(wk_device_stream(device, &stream));
    assert_ptr_equal(fake_nccl.stream, stream);
    assert_int_equal(fake_cuda.stream_waits + fake_cuda.context_waits, waits);
    assert_int_equal(fake_nccl.communicators, 1);

    begin_case("past 2^31");
    wk_tensor *huge = wk_borrow(device, WK_F16, WK_SHAPE(3000000000), address_of(six(WK_F16)), NULL);
    expect_call(wk_all_reduce_(huge, WK_COMBINE_SUM), "all-reduce 3000000000 f16 sum");

    begin_case("a failure");
    fake_nccl.fail_next_call = true;
    expect_error(wk_all_gather(six(WK_F32)), WK_DEVICE, "wk_all_gather: NCCL failed while queueing: unhandled system");
}

static void a_graph_records_them(void) {
    wk_tensor *x = six(WK_F32);
    fake_nccl.queued = 0;
    expect_ok(wk_capture_begin(device));
    wk_all_gather(wk_all_reduce_(x, WK_COMBINE_SUM));
    wk_graph *graph = wk_capture_end();
    assert_int_equal(fake_nccl.queued, 0);

    for (int run = 0; run < 4; run++) expect_ok(wk_graph_run(graph));
    assert_true(fake_nccl.queued == 2 && fake_nccl.recorded == 2 && fake_cuda.graph_launches == 3);
    wk_graph_free(graph);
}

static wk_status note_queued(void *context, wk_tensor *gradient) {
    (void)gradient;
    *(int *)context = fake_nccl.queued;
    return WK_OK;
}

static void buckets_go_during_the_pass_with_no_wait(void) {
    enum { LAYERS = 6 };
    wk_module *module = wk_module_new(device, NULL);
    wk_tensor *weights[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        weights[i] = wk_module_add_parameter(module, (char[]){(char)('a' + i), 0}, six(WK_F32));
    wk_data_parallel *parallel = wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .bucket_bytes = 48));

    int queued[LAYERS];
    wk_tensor *y = six(WK_F32);
    for (int i = 0; i < LAYERS; i++) {
        expect_ok(wk_add_grad_hook(weights[i], note_queued, &queued[i], NULL));
        y = wk_mul(y, weights[i]);
    }

    const int waits = fake_cuda.stream_waits + fake_cuda.context_waits;
    fake_nccl.queued = 0;
    expect_ok(wk_backward(y, WK_OPTIONS(wk_backward_options, .gradient = six(WK_F32))));
    assert_memory_equal(queued, ((int[]){3, 2, 2, 1, 1, 0}), sizeof queued);
    assert_string_equal(fake_nccl.latest, "all-reduce 16 f32 mean");
    assert_int_equal(fake_cuda.stream_waits + fake_cuda.context_waits, waits);

    wk_data_parallel_free(parallel);
    wk_module_free(module);
}

static void a_shared_gpu_goes_through_the_host(void) {
    assert_string_equal(wk_distributed_transport(device), "mpi");
    wk_tensor *x = wk_from_data(device, WK_F32, WK_SHAPE(3), (float[]){1, 2, (float)rank});

    expect_ok(wk_capture_begin(device));
    wk_tensor *all = wk_all_gather(wk_all_reduce_(x, WK_COMBINE_SUM));
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 3; run++) expect_ok(wk_graph_run(graph));
    wk_graph_free(graph);

    EXPECT_VALUES(all, WK_F32, WK_SHAPE(2, 3), 8, 16, 4, 8, 16, 4);
    assert_int_equal(fake_nccl.communicators, 0);
}

int main(int argc, char **argv) {
    const bool shared = argc > 1 && strcmp(argv[1], "shared") == 0;
    rank = wk_distributed_rank();
    fake_cuda.bus = shared ? 0 : rank;
    unsetenv("WICK_NCCL_LIBRARY");
    setenv("WICK_TEST_DEVICE", "cuda", 1);
    if (open_devices() != 0) return strstr(wk_last_error(), "was not found") ? EXIT_SKIPPED : EXIT_FAILURE;

    const struct CMUnitTest with_one[] = {TEST(a_shared_gpu_goes_through_the_host)};
    const struct CMUnitTest with_two[] = {
        TEST(one_ranks_trouble_in_connecting_fails_them_all),
        TEST(collectives_are_queued_with_no_wait),
        TEST(a_graph_records_them),
        TEST(buckets_go_during_the_pass_with_no_wait),
    };
    return shared ? cmocka_run_group_tests(with_one, NULL, NULL) : cmocka_run_group_tests(with_two, NULL, NULL);
}
