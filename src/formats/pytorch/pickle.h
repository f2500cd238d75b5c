// Reading Python's pickles, of protocols 2 to 5, as inert data. Nothing is imported and nothing is called.
#ifndef WICK_FORMATS_PYTORCH_PICKLE_H
#define WICK_FORMATS_PYTORCH_PICKLE_H

#include <wick/base.h>

enum { WK_PICKLE_MAX_BYTES = 100 * 1000 * 1000, WK_PICKLE_MAX_STEPS = 1 << 21 };

typedef enum wk_pickled_kind {
    WK_PICKLED_NONE,
    WK_PICKLED_BOOL,      // `integer`
    WK_PICKLED_INTEGER,   // `integer`
    WK_PICKLED_FLOAT,     // `real`
    WK_PICKLED_NAME,      // of a class, a function or a constant; `integer` is what the caller made of it
    WK_PICKLED_WIDE,      // an integer of over 8 bytes; `count` little-endian `bytes`
    WK_PICKLED_TEXT,      // `count` `bytes`, not checked to be UTF-8
    WK_PICKLED_BYTES,     // `count` `bytes`
    WK_PICKLED_TUPLE,     // `count` `items`, as have all that follow
    WK_PICKLED_LIST,      //
    WK_PICKLED_SET,       //
    WK_PICKLED_DICT,      // keys and values in turn
    WK_PICKLED_CALL,      // a name, a tuple of arguments, and any keys and values that were set in the result
    WK_PICKLED_REFERENCE, // to something outside the pickle; one item says what
} wk_pickled_kind;

// Values may share items, and may contain themselves.
typedef struct wk_pickled {
    wk_pickled_kind kind;
    uint32_t count;
    uint32_t capacity;
    union {
        int64_t integer;
        double real;
        const char *bytes; // inside the pickle
        struct wk_pickled **items;
    };
    struct wk_pickled *older;
} wk_pickled;

typedef struct wk_pickles {
    const char *path; // for errors
    const char *data;
    size_t bytes;
    bool is_partial; // the file goes on past `bytes`

    // A number for a name such as "collections.OrderedDict", or -1 to refuse it.
    int (*find_name)(const char *name);

    size_t offset;      // of the next pickle
    size_t steps;       // the instructions of all so far
    wk_pickled *newest; // `older` leads to every other value
} wk_pickles;

// Reads the next pickle. NULL on failure. The state that it would give to objects is dropped.
const wk_pickled *wk_pickles_next(wk_pickles *pickles);

void wk_pickles_free(wk_pickles *pickles);

#endif
