// The promises that every target holds Wick to.
#include <stdio.h>
#include <stdlib.h>

#include "fuzz/fuzz.h"

void require(bool is_kept, const char *promise) {
    if (is_kept) return;
    fprintf(stderr, "It is not so that %s. The last error is: %s\n", promise, wk_last_error());
    abort();
}

// The status is cleared, so that the next failure cannot pass on this one's.
bool went_well(bool succeeded) {
    require(succeeded || (wk_last_status() != WK_OK && *wk_last_error()), "a failure has a status and a message");
    if (!succeeded && getenv("WICK_FUZZ_ERRORS")) fprintf(stderr, "%s\n", wk_last_error());
    if (!succeeded) wk_fail(WK_OK, "%s", wk_last_error());
    return succeeded;
}

bool use_tensor(wk_tensor *tensor) {
    enum { MOST_VALUES = 1 << 14 };
    static double values[MOST_VALUES];
    if (!went_well(wk_check(tensor) == WK_OK)) return false;

    const int64_t count = wk_numel(tensor);
    require(count >= 0, "a tensor's size is not negative");
    if (count <= MOST_VALUES) went_well(wk_read(tensor, values, wk_dtype_bytes(wk_dtype_of(tensor), count)) == WK_OK);
    return true;
}
