// The fuzzer's calls, from seeded random bytes. A broken promise ends the program.
#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "hub/scratch.h"

static void random_calls_give_results_or_errors(void **state) {
    (void)state;
    enum { SEQUENCES = 3000 };

    int results = 0;
    unsigned seed = 1;
    for (int i = 0; i < SEQUENCES; i++) {
        char input[200];
        for (size_t at = 0; at < sizeof input; at++) input[at] = (char)rand_r(&seed);
        results += run_calls((bytes){input, sizeof input});
    }

    // Calls that all failed their first check would show nothing.
    assert_true(results > 2 * SEQUENCES);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_calls_give_results_or_errors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
