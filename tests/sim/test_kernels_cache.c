// The caches of compiled modules. Each compile happens in a process of its own, which starts with none loaded.
#include "test_kernels_support.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char source[] = "kernel void test(device uint *out) { *out = 42; }";

static pid_t start_process(const char *cache, const char *temporary) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0) return child;

    setenv("WICK_CACHE", cache, true);
    if (temporary) setenv("TMPDIR", temporary, true);

    char *log;
    char problem[SIM_PROBLEM_BYTES];
    uint32_t out = 0;
    const sim_dispatch dispatch = grid_of(1, 1, &out, NULL);
    const sim_module *module = sim_compile(source, &usual, &log);
    _exit(module && sim_run(sim_find_kernel(module, "test"), &dispatch, problem) && out == 42 ? 0 : 1);
}

static bool succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

// There must be exactly one.
static void find_entry(const char *cache, char path[PATH_MAX]) {
    glob_t found;
    snprintf(path, PATH_MAX, "%s/sim/*", cache);
    assert_int_equal(glob(path, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    snprintf(path, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
}

// Fails if anything but the one entry was left behind.
static void remove_cache(const char *cache) {
    char path[PATH_MAX];
    find_entry(cache, path);
    assert_int_equal(unlink(path), 0);
    snprintf(path, sizeof path, "%s/sim", cache);
    assert_int_equal(rmdir(path), 0);
    assert_int_equal(rmdir(cache), 0);
}

static void processes_share_one_entry(void **state) {
    (void)state;
    char cache[] = "/tmp/wick cache $;XXXXXX";
    assert_non_null(mkdtemp(cache));

    // Without a temporary folder nothing can be compiled, so success shows that the cache was used.
    assert_false(succeeds(start_process(cache, "/dev/null")));
    pid_t racers[3];
    for (int i = 0; i < COUNT(racers); i++) racers[i] = start_process(cache, cache);
    for (int i = 0; i < COUNT(racers); i++) assert_true(succeeds(racers[i]));
    assert_true(succeeds(start_process(cache, "/dev/null")));
    remove_cache(cache);
}

static void a_damaged_entry_is_replaced(void **state) {
    (void)state;
    char cache[] = "/tmp/wick-cache-XXXXXX";
    char entry[PATH_MAX];
    assert_non_null(mkdtemp(cache));
    assert_true(succeeds(start_process(cache, NULL)));
    find_entry(cache, entry);

    assert_int_equal(truncate(entry, 5000), 0);
    assert_true(succeeds(start_process(cache, NULL)));

    FILE *file = fopen(entry, "r+b");
    assert_true(file && fputs("spoiled", file) >= 0 && fclose(file) == 0);
    assert_true(succeeds(start_process(cache, NULL)));
    assert_true(succeeds(start_process(cache, "/dev/null")));
    remove_cache(cache);
}

static void a_cache_that_cannot_be_written_is_no_error(void **state) {
    (void)state;
    assert_true(succeeds(start_process("/dev/null", NULL)));
}

static void a_process_loads_a_module_once_for_each_set_of_options(void **state) {
    (void)state;
    sim_compile_options other = usual;
    other.fast_math = true;
    assert_ptr_equal(body_of("", &usual), body_of("", &usual));
    assert_ptr_not_equal(body_of("", &usual), body_of("", &other));
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(processes_share_one_entry),
        cmocka_unit_test(a_damaged_entry_is_replaced),
        cmocka_unit_test(a_cache_that_cannot_be_written_is_no_error),
        cmocka_unit_test(a_process_loads_a_module_once_for_each_set_of_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
