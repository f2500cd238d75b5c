// A name is near if a few edits make it, or if what was typed is its beginning.
#include "spelling.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST = 32, LETTERS_FOR_AN_EDIT = 3, SHORTEST_BEGINNING = 4 };

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

// Levenshtein's distance, a row at a time.
static size_t count_edits(const char *typed, size_t length, const char *name) {
    size_t row[LONGEST + 1];
    for (size_t i = 0; i <= length; i++) row[i] = i;

    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            const size_t replaced = diagonal + (typed[i - 1] != *name);
            diagonal = row[i];
            row[i] = least(replaced, least(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

void offer_spelling(spelling *search, const char *name) {
    const size_t dashes = least(strspn(search->typed, "-"), search->length);
    const char *typed = search->typed + dashes;
    const size_t length = search->length - dashes;
    if (length > LONGEST) return;

    const char *letters = name + strspn(name, "-");
    const size_t distance = count_edits(typed, length, letters);
    const bool is_beginning = length >= SHORTEST_BEGINNING && strncmp(typed, letters, length) == 0;
    if (!is_beginning && distance > length / LETTERS_FOR_AN_EDIT) return;
    if (*search->hint && distance >= search->distance) return;

    search->distance = distance;
    snprintf(search->hint, sizeof search->hint, " (did you mean %s?)", name);
}
