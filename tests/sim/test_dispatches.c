// Compute encoders: bindings, the sizes of a dispatch, and the order of dispatches.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

static const char SOURCE[] =
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "struct padded { ulong wide; uint narrow; };\n"
    "struct pair { float4 first; float4 second; };\n"
    "kernel void idle() {}\n"
    "[[max_total_threads_per_threadgroup(64)]] kernel void narrow() {}\n"
    "kernel void place(device uint *out [[buffer(30)]], uint3 at [[thread_position_in_grid]],\n"
    "                  uint3 size [[threads_per_grid]]) {\n"
    "    out[(at.z * size.y + at.y) * size.x + at.x] = 100 * at.z + 10 * at.y + at.x + 1000;\n"
    "}\n"
    "kernel void append(device uint *out [[buffer(0)]], constant uint &digit [[buffer(1)]]) {\n"
    "    out[0] = 10 * out[0] + digit;\n"
    "}\n"
    "kernel void move(device uint *out [[buffer(0)]], const device uint *in [[buffer(1)]]) { out[0] = in[0]; }\n"
    "kernel void read_padded(constant padded &p [[buffer(0)]]) {}\n"
    "kernel void tiles(threadgroup pair *more [[threadgroup(1)]]) {\n"
    "    threadgroup float fixed[256];\n"
    "    fixed[0] = 0;\n"
    "}\n"
    "kernel void diverge(uint i [[thread_index_in_threadgroup]]) {\n"
    "    if (i > 0) threadgroup_barrier(mem_flags::mem_none);\n"
    "}\n";

static const mtl_size ONE = {1, 1, 1};

static id encoder_of(const char *name, id *command_buffer) {
    return encoder_for(pipeline_of(SOURCE, name), command_buffer);
}

static id concurrent_encoder_of(const char *name, id *command_buffer) {
    id pipeline = pipeline_of(SOURCE, name);
    *command_buffer = SEND(queue, "commandBuffer");
    id encoder = SEND(*command_buffer, "computeCommandEncoderWithDispatchType:", MTL_CONCURRENT);
    SEND(encoder, "setComputePipelineState:", pipeline);
    return encoder;
}

static void set_bytes(id encoder, const void *bytes, uint64_t length, uint64_t index) {
    SEND(encoder, "setBytes:length:atIndex:", (id)bytes, length, index);
}

static void set_threadgroup_length(id encoder, uint64_t length, uint64_t index) {
    SEND(encoder, "setThreadgroupMemoryLength:atIndex:", length, index);
}

static void append(id encoder, uint32_t digit) {
    set_bytes(encoder, &digit, sizeof digit, 1);
    dispatch_one(encoder);
}

static void move(id encoder, id to, id from) {
    bind_buffer(encoder, to, 0, 0);
    bind_buffer(encoder, from, 0, 1);
    dispatch_one(encoder);
}

static void end_and_run(id encoder, id command_buffer) {
    SEND(encoder, "endEncoding");
    assert_int_equal(run(command_buffer), MTL_COMPLETED);
}

static void both_kinds_of_dispatch_cover_their_grid(void) {
    enum { WIDTH = 6, HEIGHT = 4, DEPTH = 3, COUNT = WIDTH * HEIGHT * DEPTH };
    id buffer = buffer_of(sizeof(uint32_t) * 2 * COUNT, 0);
    int64_t before = wk_sim_read_counters().dispatches;
    id command_buffer;
    id encoder = encoder_of("place", &command_buffer);
    bind_buffer(encoder, buffer, 0, 30);
    dispatch_groups(encoder, (mtl_size){2, 1, 3}, (mtl_size){3, 4, 1});
    SEND(encoder, "setBufferOffset:atIndex:", sizeof(uint32_t) * COUNT, 30);
    dispatch_threads(encoder, (mtl_size){WIDTH, HEIGHT, DEPTH}, (mtl_size){4, 3, 2});
    assert_int_equal(*words_of(buffer), 0);
    end_and_run(encoder, command_buffer);

    for (int i = 0; i < 2 * COUNT; i++) {
        int expected = 1000 + 100 * (i / (WIDTH * HEIGHT) % DEPTH) + 10 * (i / WIDTH % HEIGHT) + i % WIDTH;
        assert_int_equal(words_of(buffer)[i], expected);
    }
    assert_int_equal(wk_sim_read_counters().dispatches, before + 2);
}

static void a_dispatch_needs_a_pipeline(void) {
    id encoder = encoder_for(0, NULL);
    dispatch_one(encoder);
    expect_objection("no pipeline");
    SEND(encoder, "endEncoding");
}

static void sizes_are_checked_on_every_axis(void) {
    id encoder = encoder_of("idle", NULL);
    for (int axis = 0; axis < 3; axis++) {
        const struct {
            uint64_t groups;
            uint64_t threads;
            const char *objection;
        } cases[] = {
            {0, 1, "of the grid is zero"},  {1, 0, "of the threadgroup is zero"},  {1, 1025, "over 1024"},
            {1 << 22, 1024, "over 2^32-1"}, {UINT64_C(1) << 63, 2, "over 2^32-1"},
        };
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            uint64_t grid[3] = {1, 1, 1};
            uint64_t group[3] = {1, 1, 1};
            grid[axis] = cases[i].groups;
            group[axis] = cases[i].threads;
            dispatch_groups(encoder, (mtl_size){grid[0], grid[1], grid[2]}, (mtl_size){group[0], group[1], group[2]});
            expect_objection(cases[i].objection);
        }
    }
    dispatch_threads(encoder, (mtl_size){UINT32_MAX, 1, 1}, (mtl_size){1024, 1, 1});
    dispatch_groups(encoder, ONE, (mtl_size){32, 33, 1});
    expect_objection("1056 threads per threadgroup exceed the pipeline's limit of 1024");
    SEND(encoder, "endEncoding");
}

static void each_pipeline_has_its_own_thread_limit(void) {
    set("WICK_SIM_THREAD_LIMIT", "384");
    const char *const names[] = {"idle", "narrow"};
    const uint64_t limits[] = {384, 64};
    for (int i = 0; i < 2; i++) {
        id pipeline = pipeline_of(SOURCE, names[i]);
        assert_int_equal(SEND(pipeline, "maxTotalThreadsPerThreadgroup"), limits[i]);
        id encoder = encoder_for(pipeline, NULL);
        dispatch_groups(encoder, ONE, (mtl_size){limits[i], 1, 1});
        dispatch_groups(encoder, ONE, (mtl_size){limits[i] + 1, 1, 1});
        expect_objection("the pipeline's limit");
        SEND(encoder, "endEncoding");
    }
}

static void bindings_have_limits(void) {
    static const char bytes[4097];
    id buffer = buffer_of(16, 0);
    id encoder = encoder_for(0, NULL);
    bind_buffer(encoder, buffer, 0, 31);
    expect_objection("index 31");
    set_bytes(encoder, bytes, 4, 31);
    expect_objection("index 31");
    set_threadgroup_length(encoder, 16, 31);
    expect_objection("index 31");

    bind_buffer(encoder, buffer, 16, 0);
    expect_objection("outside a buffer of 16 bytes");
    set_bytes(encoder, bytes, 4096, 0);
    set_bytes(encoder, bytes, 4097, 0);
    expect_objection("exceed 4096");
    set_bytes(encoder, bytes, 0, 0);
    expect_objection("no bytes");
    SEND(encoder, "setBufferOffset:atIndex:", 0, 0);
    expect_objection("no buffer is bound");

    set_threadgroup_length(encoder, 24, 0);
    expect_objection("multiple of 16");
    set_threadgroup_length(encoder, 32784, 0);
    expect_objection("exceed 32768");
    SEND(encoder, "endEncoding");
}

static void every_argument_is_bound_in_each_encoder(void) {
    id pipeline = pipeline_of(SOURCE, "place");
    id command_buffer;
    id encoder = encoder_for(pipeline, &command_buffer);
    bind_buffer(encoder, buffer_of(4, 0), 0, 30);
    SEND(encoder, "endEncoding");

    encoder = SEND(command_buffer, "computeCommandEncoder");
    SEND(encoder, "setComputePipelineState:", pipeline);
    dispatch_one(encoder);
    expect_objection("nothing is bound to out at index 30");

    set_bytes(encoder, "abc", 4, 30);
    dispatch_one(encoder);
    expect_objection("cannot take setBytes");
    bind_buffer(encoder, 0, 0, 30);
    dispatch_one(encoder);
    expect_objection("nothing is bound");
    SEND(encoder, "endEncoding");
}

static void a_binding_is_aligned_and_covers_a_padded_element(void) {
    id buffer = buffer_of(36, 0);
    id encoder = encoder_of("read_padded", NULL);
    bind_buffer(encoder, buffer, 8, 0);
    dispatch_one(encoder);
    bind_buffer(encoder, buffer, 4, 0);
    dispatch_one(encoder);
    expect_objection("not a multiple of 8");

    bind_buffer(encoder, buffer, 24, 0);
    dispatch_one(encoder);
    expect_objection("has 12 bytes, and one element takes 16");
    set_bytes(encoder, "twelve bytes", 12, 0);
    dispatch_one(encoder);
    expect_objection("has 12 bytes, and one element takes 16");
    SEND(encoder, "endEncoding");
}

static void mac2_aligns_constants_more_strictly(void) {
    use_family("mac2");
    id encoder = encoder_of("read_padded", NULL);
    bind_buffer(encoder, buffer_of(64, 0), 16, 0);
    dispatch_one(encoder);
    expect_objection("not a multiple of 32");
    SEND(encoder, "endEncoding");
}

static void threadgroup_memory_is_set_and_counted_in_total(void) {
    id encoder = encoder_of("tiles", NULL);
    dispatch_one(encoder);
    expect_objection("no threadgroup memory length is set for more");
    set_threadgroup_length(encoder, 16, 1);
    dispatch_one(encoder);
    expect_objection("one element takes 32");

    set_threadgroup_length(encoder, 32768 - 1024, 1);
    dispatch_one(encoder);
    set_threadgroup_length(encoder, 32768 - 1024 + 16, 1);
    dispatch_one(encoder);
    expect_objection("32784 bytes of threadgroup memory in all");
    SEND(encoder, "endEncoding");
}

static void device_arguments_must_not_overlap(void) {
    size_t page = getpagesize();
    id buffer = buffer_of(1 << 20, 0);
    id alias = SEND(device, "newBufferWithBytesNoCopy:length:options:deallocator:", (id)words_of(buffer) + page, page);
    owned(alias);
    id encoder = encoder_of("move", NULL);
    move(encoder, buffer, buffer);
    expect_objection("out and in overlap");
    move(encoder, alias, buffer);
    expect_objection("out and in overlap");

    bind_buffer(encoder, buffer, 2 * page, 1);
    dispatch_one(encoder);
    SEND(encoder, "endEncoding");
}

static void a_serial_encoder_runs_in_order_on_copied_bytes(void) {
    id buffer = buffer_of(4, 0);
    id command_buffer;
    id encoder = encoder_of("append", &command_buffer);
    bind_buffer(encoder, buffer, 0, 0);
    for (uint32_t digit = 1; digit <= 3; digit++) append(encoder, digit);
    end_and_run(encoder, command_buffer);
    assert_int_equal(*words_of(buffer), 123);
}

static void a_concurrent_encoder_is_ordered_only_by_barriers(void) {
    id buffer = buffer_of(4, 0);
    id command_buffer;
    id encoder = concurrent_encoder_of("append", &command_buffer);
    bind_buffer(encoder, buffer, 0, 0);
    append(encoder, 1);
    append(encoder, 2);
    SEND(encoder, "memoryBarrierWithScope:", MTL_BARRIER_BUFFERS);
    append(encoder, 3);
    end_and_run(encoder, command_buffer);
    assert_int_equal(*words_of(buffer), 213);
}

static void dependent_concurrent_dispatches_need_a_barrier(void) {
    id a = buffer_of(4, 0);
    id b = buffer_of(4, 0);
    id c = buffer_of(4, 0);
    *words_of(a) = 5;
    id command_buffer;
    id encoder = concurrent_encoder_of("move", &command_buffer);
    move(encoder, b, a);
    SEND(encoder, "memoryBarrierWithResources:count:", (id)&a, 1);
    move(encoder, c, b);
    expect_objection("need a barrier");

    SEND(encoder, "memoryBarrierWithResources:count:", (id)&b, 1);
    move(encoder, c, b);
    end_and_run(encoder, command_buffer);
    assert_int_equal(*words_of(c), 5);
}

static void a_kernel_that_breaks_a_rule_fails_its_command_buffer(void) {
    id command_buffer;
    id encoder = encoder_of("diverge", &command_buffer);
    dispatch_groups(encoder, ONE, (mtl_size){64, 1, 1});
    SEND(encoder, "endEncoding");
    assert_int_equal(run(command_buffer), MTL_FAILED);
    expect_objection("barrier");
}

static void asan_sees_a_kernel_pass_the_end_of_a_buffer(void) {
    need_compiler();
    if (!dlsym(RTLD_DEFAULT, "__asan_init")) {
        print_message("Skipped: this build has no ASan\n");
        skip();
    }

    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        setenv("WICK_SIM_ASAN", "1", true);
        id command_buffer;
        id encoder = encoder_of("place", &command_buffer);
        bind_buffer(encoder, buffer_of(20, 0), 0, 30);
        dispatch_threads(encoder, (mtl_size){6, 1, 1}, ONE);
        SEND(encoder, "endEncoding");
        run(command_buffer);
        _exit(0);
    }
    close(ends[1]);

    char report[4096] = "";
    waitpid(child, NULL, 0);
    assert_true(read(ends[0], report, sizeof report - 1) > 0);
    close(ends[0]);
    assert_non_null(strstr(report, "heap-buffer-overflow"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(both_kinds_of_dispatch_cover_their_grid),
        TEST(a_dispatch_needs_a_pipeline),
        TEST(sizes_are_checked_on_every_axis),
        TEST(each_pipeline_has_its_own_thread_limit),
        TEST(bindings_have_limits),
        TEST(every_argument_is_bound_in_each_encoder),
        TEST(a_binding_is_aligned_and_covers_a_padded_element),
        TEST(mac2_aligns_constants_more_strictly),
        TEST(threadgroup_memory_is_set_and_counted_in_total),
        TEST(device_arguments_must_not_overlap),
        TEST(a_serial_encoder_runs_in_order_on_copied_bytes),
        TEST(a_concurrent_encoder_is_ordered_only_by_barriers),
        TEST(dependent_concurrent_dispatches_need_a_barrier),
        TEST(a_kernel_that_breaks_a_rule_fails_its_command_buffer),
        TEST(asan_sees_a_kernel_pass_the_end_of_a_buffer),
    };
    return finish(cmocka_run_group_tests(tests, NULL, NULL));
}
