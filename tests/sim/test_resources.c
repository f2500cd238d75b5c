// Devices, buffers and blits.
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"

static const char COPY[] = "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:";

static bool supports(id family) {
    return is_yes(SEND(device, "supportsFamily:", family));
}

static char *map_pages(size_t count) {
    char *memory = mmap(NULL, count * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

static id wrap(void *memory, size_t length) {
    return SEND(device, "newBufferWithBytesNoCopy:length:options:deallocator:", (id)memory, length, 0, 0);
}

static void families_claim_what_the_real_ones_do(void) {
    assert_true(supports(1001) && supports(1007) && supports(2002) && supports(5001) && !supports(1008));
    assert_true(is_yes(SEND(device, "hasUnifiedMemory")));
    use_family("apple9");
    assert_true(supports(1009) && !supports(1010));
    use_family("paravirtual");
    assert_true(supports(1005) && !supports(1006) && !supports(5001));
    use_family("mac2");
    assert_true(supports(2002) && !supports(1001));
    assert_false(is_yes(SEND(device, "hasUnifiedMemory")));
}

static void there_may_be_many_devices_or_none(void) {
    set("WICK_SIM_DEVICES", "3");
    set("WICK_SIM_DEFAULT_DEVICE", "-1");
    assert_null(MTLCreateSystemDefaultDevice());

    id all = owned((id)MTLCopyAllDevices());
    assert_int_equal(SEND(all, "count"), 3);
    assert_int_equal(SEND(all, "objectAtIndex:", 0), device);
    assert_int_not_equal(SEND(SEND(all, "objectAtIndex:", 2), "registryID"), SEND(device, "registryID"));

    set("WICK_SIM_DEVICES", "0");
    assert_int_equal(SEND(owned((id)MTLCopyAllDevices()), "count"), 0);
}

static void bad_settings_are_refused(void) {
    assert_false(wk_sim_set("WICK_SIM_FAMILY", "apple"));
    assert_false(wk_sim_set("WICK_SIM_DEVICES", "9"));
    assert_false(wk_sim_set("WICK_SIM_THREAD_LIMIT", "64 threads"));
    assert_false(wk_sim_set("WICK_SIM_MACOS", "Sonoma"));
    assert_false(wk_sim_set("WICK_SIM_COLOUR", "1"));
}

static void buffers_start_as_zeros(void) {
    const uint64_t lengths[] = {4, 4000, (3 << 20) + 12};
    for (int turn = 0; turn < 9; turn++) {
        uint64_t length = lengths[turn / 3];
        id buffer = SEND(device, "newBufferWithLength:options:", length, 0);
        uint32_t *words = words_of(buffer);
        uint32_t bits = 0;
        for (size_t i = 0; i < length / 4; i++) {
            bits |= words[i];
            words[i] = UINT32_MAX;
        }
        assert_int_equal(bits, 0);
        assert_int_equal(SEND(device, "currentAllocatedSize"), length);
        SEND(buffer, "release");
    }
}

static void buffer_lengths_and_options_are_checked(void) {
    buffer_of(0, 0);
    expect_objection("zero length");
    buffer_of(SEND(device, "maxBufferLength") + 1, 0);
    expect_objection("exceed maxBufferLength");
    buffer_of(16, 2);
    expect_objection("not resource options");
    buffer_of(16, MTL_MANAGED);
    expect_objection("not simulated");

    assert_null(words_of(buffer_of(16, MTL_PRIVATE)));
    SEND(device, "newBufferWithBytes:length:options:", (id) "abc", 4, MTL_PRIVATE);
    expect_objection("private buffer");
}

static void allocations_fail_on_request_and_at_the_limits(void) {
    wk_sim_fail_allocation(2);
    assert_true(buffer_of(16, 0));
    assert_false(buffer_of(16, 0));
    assert_true(buffer_of(16, 0));

    set("WICK_SIM_MEMORY_MIB", "2");
    assert_true(buffer_of(1 << 20, 0));
    assert_false(buffer_of(1 << 20, 0));

    set("WICK_SIM_BUFFER_LIMIT", "4");
    assert_true(buffer_of(16, 0));
    assert_false(buffer_of(16, 0));
}

static void no_copy_buffers_take_whole_pages_of_one_region(void) {
    size_t page = getpagesize();
    char *memory = map_pages(2);
    wrap(memory + 16, page);
    expect_objection("not aligned to a page");
    wrap(memory, page + 16);
    expect_objection("whole number of pages");
    mprotect(memory + page, page, PROT_READ);
    wrap(memory, 2 * page);
    expect_objection("one mapped region");

    id buffer = wrap(memory, page);
    assert_int_equal(run(filling(buffer, 7)), MTL_COMPLETED);
    assert_int_equal(memory[3], 7);
    SEND(buffer, "release");
    munmap(memory, 2 * page);
}

static void no_copy_memory_must_outlive_its_buffer(void) {
    size_t page = getpagesize();
    char *memory = map_pages(1);
    id buffer = wrap(memory, page);
    munmap(memory, page);
    SEND(buffer, "release");
    expect_objection("unmapped while the buffer lived");

    memory = map_pages(1);
    buffer = wrap(memory, page);
    assert_ptr_equal(mmap(memory, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0), memory);
    SEND(buffer, "release");
    expect_objection("unmapped and reused");
    munmap(memory, page);
}

static void work_on_unmapped_memory_fails(void) {
    size_t page = getpagesize();
    char *memory = map_pages(1);
    id buffer = wrap(memory, page);
    id command_buffer = filling(buffer, 1);
    munmap(memory, page);
    assert_int_equal(run(command_buffer), MTL_FAILED);
    expect_objection("unmapped while the buffer lived");
    SEND(buffer, "release");
    expect_objection("unmapped");
}

static void blits_copy_and_fill_in_order(void) {
    const uint32_t numbers[] = {1, 2, 3, 4};
    id source = owned(SEND(device, "newBufferWithBytes:length:options:", (id)numbers, sizeof numbers, 0));
    id destination = buffer_of(16, 0);
    id command_buffer = SEND(queue, "commandBuffer");
    id encoder = SEND(command_buffer, "blitCommandEncoder");
    fill(encoder, source, (ns_range){12, 4}, 0xab);
    SEND(encoder, COPY, source, 8, destination, 4, 8);
    SEND(encoder, "endEncoding");

    assert_int_equal(run(command_buffer), MTL_COMPLETED);
    assert_memory_equal(words_of(destination), ((uint32_t[]){0, 3, 0xabababab, 0}), 16);
}

static void blit_ranges_are_checked(void) {
    id a = buffer_of(16, 0);
    id b = buffer_of(32, 0);
    id encoder = SEND(SEND(queue, "commandBuffer"), "blitCommandEncoder");
    const struct {
        ns_range range;
        const char *objection;
    } cases[] = {
        {{0, 0}, "empty"},
        {{2, 4}, "multiples of 4"},
        {{0, 6}, "multiples of 4"},
        {{12, 8}, "pass the end"},
        {{UINT64_MAX - 3, 8}, "pass the end"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ns_range range = cases[i].range;
        fill(encoder, a, range, 0);
        expect_objection(cases[i].objection);
        SEND(encoder, COPY, a, range.location, b, 0, range.length);
        expect_objection(cases[i].objection);
        SEND(encoder, COPY, b, 0, a, range.location, range.length);
        expect_objection(cases[i].objection);
    }

    SEND(encoder, COPY, a, 0, a, 8, 8);
    SEND(encoder, COPY, a, 0, a, 4, 8);
    expect_objection("overlap");
    SEND(encoder, "endEncoding");
}

static void a_buffer_serves_only_its_own_device(void) {
    set("WICK_SIM_DEVICES", "2");
    id other = SEND(owned((id)MTLCopyAllDevices()), "objectAtIndex:", 1);
    filling(owned(SEND(other, "newBufferWithLength:options:", 16, 0)), 0);
    expect_objection("another device");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(families_claim_what_the_real_ones_do),
        TEST(there_may_be_many_devices_or_none),
        TEST(bad_settings_are_refused),
        TEST(buffers_start_as_zeros),
        TEST(buffer_lengths_and_options_are_checked),
        TEST(allocations_fail_on_request_and_at_the_limits),
        TEST(no_copy_buffers_take_whole_pages_of_one_region),
        TEST(no_copy_memory_must_outlive_its_buffer),
        TEST(work_on_unmapped_memory_fails),
        TEST(blits_copy_and_fill_in_order),
        TEST(blit_ranges_are_checked),
        TEST(a_buffer_serves_only_its_own_device),
    };
    return finish(cmocka_run_group_tests(tests, NULL, NULL));
}
