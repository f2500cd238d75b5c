// A strict interpreter for the part of Jinja that chat templates use, set up as transformers sets it up. Whatever it
// cannot evaluate exactly as Jinja and Python would, it refuses by name, so a prompt is right or there is none.
#ifndef WICK_TEXT_JINJA_JINJA_H
#define WICK_TEXT_JINJA_JINJA_H

#include <setjmp.h>

#include "text/bytes.h"

enum {
    WK_JINJA_MAX_SOURCE_BYTES = 1 << 20,
    WK_JINJA_MAX_MEMORY = 128 << 20,
    WK_JINJA_MAX_STEPS = 4 * 1000 * 1000,
    WK_JINJA_MAX_DEPTH = 200,
};

// One parse or one rendering. It owns all their memory, so a failure at any depth simply jumps to `escape`.
typedef struct wk_jinja {
    jmp_buf escape;
    struct wk_jinja_block *blocks;
    size_t memory;
    size_t steps;
    int depth;
    int line;
    int64_t time; // for strftime_now
} wk_jinja;

// The order matters: plain data comes first, up to WK_VALUE_MAPPING, and its containers start at WK_VALUE_STRING.
typedef enum wk_value_kind {
    WK_VALUE_UNDEFINED, // `text` names what was missing
    WK_VALUE_NONE,
    WK_VALUE_BOOLEAN,
    WK_VALUE_INTEGER,
    WK_VALUE_STRING,
    WK_VALUE_LIST,
    WK_VALUE_MAPPING,
    WK_VALUE_NAMESPACE,
    WK_VALUE_LOOP,     // the items of a loop, with `integer` as the present index
    WK_VALUE_FUNCTION, // `text` is its name
    WK_VALUE_ITERABLE, // a tuple, range or generator; each differs from a list, so it may only be walked, at once
    WK_VALUE_UNKNOWN,  // a variable whose value Wick cannot tell; reading it fails
} wk_value_kind;

typedef struct wk_value {
    wk_value_kind kind;
    int64_t integer;
    union {
        wk_span text;
        struct {
            struct wk_value *items;
            size_t count;
        };
        struct wk_members *members;
    };
} wk_value;

// Named values in order of insertion: a mapping, a namespace or a scope.
typedef struct wk_member {
    wk_span name;
    wk_value value;
    struct wk_member *next;
} wk_member;

typedef struct wk_members {
    wk_member *first;
    size_t count;
} wk_members;

typedef struct wk_node wk_node;

// Calls `work`, and returns the status of its failure, if any. The memory stays until wk_jinja_free().
wk_status wk_jinja_run(wk_jinja *jinja, void (*work)(wk_jinja *jinja, void *context), void *context);
void wk_jinja_free(wk_jinja *jinja);

// The rest may be called only under wk_jinja_run().

// Parses valid UTF-8. The tree keeps no pointer into `source`.
const wk_node *wk_jinja_parse(wk_jinja *jinja, wk_span source);
void wk_jinja_render(wk_jinja *jinja, const wk_node *tree, wk_members *variables, wk_bytes *out);

// Zeroed memory.
void *wk_jinja_allocate(wk_jinja *jinja, size_t count, size_t size);
wk_value wk_new_list(wk_jinja *jinja, size_t count);
wk_value wk_new_mapping(wk_jinja *jinja);

// Returns NULL if there is no such member.
wk_value *wk_members_find(wk_jinja *jinja, const wk_members *members, wk_span name);
void wk_members_set(wk_jinja *jinja, wk_members *members, wk_span name, wk_value value);

static inline wk_value wk_string_value(wk_span text) {
    return (wk_value){.kind = WK_VALUE_STRING, .text = text};
}

static inline wk_value wk_boolean_value(bool truth) {
    return (wk_value){.kind = WK_VALUE_BOOLEAN, .integer = truth};
}

static inline wk_value wk_integer_value(int64_t integer) {
    return (wk_value){.kind = WK_VALUE_INTEGER, .integer = integer};
}

#endif
