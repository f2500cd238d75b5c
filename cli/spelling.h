// Finds the name that a mistyped one stands for.
#ifndef WICK_CLI_SPELLING_H
#define WICK_CLI_SPELLING_H

#include <stddef.h>

// Start with `typed` and its `length`, and offer each name that there is.
typedef struct spelling {
    const char *typed;
    size_t length;
    size_t distance;
    char hint[64]; // " (did you mean NAME?)", or "" while no name is near
} spelling;

void offer_spelling(spelling *search, const char *name);

#endif
