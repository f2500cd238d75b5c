// Keeping the first cause of a failure in sight while later calls are made. Both libraries include this.
#ifndef WICK_CORE_LAST_ERROR_H
#define WICK_CORE_LAST_ERROR_H

#include <stdio.h>
#include <string.h>

#include <wick/base.h>

// For a NULL handle, which nearly always comes from a call that failed, whose reason is the one to show.
static inline wk_status wk_fail_null(const char *function, const char *what) {
    static const char AFTER[] = ", after this error: ";
    const char *chained = strstr(wk_last_error(), AFTER);
    const char *earlier = chained ? chained + strlen(AFTER) : wk_last_error();
    wk_fail(WK_INVALID, "%s: the %s is NULL%s%s", function, what, *earlier ? AFTER : "", earlier);
    return WK_INVALID;
}

// Looking for an optional file, or trying a GPU, may fail on the way to a success. That must leave the last error as it
// was, so such a call remembers it first.
typedef struct wk_earlier_error {
    wk_status status;
    char message[1024];
} wk_earlier_error;

static inline wk_earlier_error wk_remember_error(void) {
    wk_earlier_error earlier = {.status = wk_last_status()};
    snprintf(earlier.message, sizeof earlier.message, "%s", wk_last_error());
    return earlier;
}

// Puts it back if `outcome` is WK_OK, and returns `outcome`.
static inline wk_status wk_restore_error(const wk_earlier_error *earlier, wk_status outcome) {
    if (outcome == WK_OK) wk_fail(earlier->status, "%s", earlier->message);
    return outcome;
}

#endif
