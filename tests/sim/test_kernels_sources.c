// Every file of Wick's own kernels is accepted. Their instantiations are compiled, and run, by the op tests.
#include "test_kernels_support.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

static void every_kernel_file_compiles(void **state) {
    (void)state;
    glob_t found;
    setenv("WICK_CACHE", "/dev/null", true); // a key does not cover what its source includes
    assert_int_equal(glob(KERNEL_FOLDER "/*.metal", 0, NULL, &found), 0);

    for (size_t i = 0; i < found.gl_pathc; i++) {
        char source[4096];
        snprintf(source, sizeof source,
                 "inline void await_inputs() {}\n"
                 "inline void prefetch(device const void *, uint) {}\n"
                 "template <typename T> T load_once(device const T *pointer) { return *pointer; }\n"
                 "inline uint with_byte(uint word, int, uint, int) { return word; }\n"
                 "#include \"%s\"\n"
                 "kernel void test() {}",
                 found.gl_pathv[i]);
        kernel_of(source, &usual);
    }
    globfree(&found);
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_file_compiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
