// A run of the interpreter: its memory, its limits and its way out on failure.
#include <stdarg.h>
#include <stdio.h>

#include "text/jinja/internal.h"

struct wk_jinja_block {
    struct wk_jinja_block *previous;
    max_align_t data[];
};

wk_status wk_jinja_run(wk_jinja *jinja, void (*work)(wk_jinja *jinja, void *context), void *context) {
    if (setjmp(jinja->escape)) return wk_last_status();
    work(jinja, context);
    return WK_OK;
}

void wk_jinja_free(wk_jinja *jinja) {
    while (jinja->blocks) {
        struct wk_jinja_block *block = jinja->blocks;
        jinja->blocks = block->previous;
        free(block);
    }
}

void wk_jinja_fail(wk_jinja *jinja, wk_status status, const char *format, ...) {
    char cause[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    wk_fail(status, "chat template, line %d: %s", jinja->line + 1, cause);
    longjmp(jinja->escape, 1);
}

void wk_jinja_charge(wk_jinja *jinja, size_t steps) {
    jinja->steps += steps;
    if (jinja->steps > WK_JINJA_MAX_STEPS)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "it takes more than %d steps", WK_JINJA_MAX_STEPS);
}

void wk_jinja_descend(wk_jinja *jinja) {
    wk_jinja_charge(jinja, 1);
    if (++jinja->depth > WK_JINJA_MAX_DEPTH)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "it is nested more than %d deep", WK_JINJA_MAX_DEPTH);
}

void *wk_jinja_allocate(wk_jinja *jinja, size_t count, size_t size) {
    const size_t bytes = count <= WK_JINJA_MAX_MEMORY / size ? sizeof(struct wk_jinja_block) + count * size : SIZE_MAX;
    if (bytes > WK_JINJA_MAX_MEMORY - jinja->memory)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "it needs more than %d MiB", WK_JINJA_MAX_MEMORY >> 20);

    wk_jinja_charge(jinja, WK_ALLOCATION_STEPS);
    struct wk_jinja_block *block = calloc(1, bytes);
    if (!block) wk_jinja_fail(jinja, WK_NO_MEMORY, "out of memory");
    block->previous = jinja->blocks;
    jinja->blocks = block;
    jinja->memory += bytes;
    return block->data;
}

wk_value wk_new_list(wk_jinja *jinja, size_t count) {
    return (wk_value){
        .kind = WK_VALUE_LIST, .items = wk_jinja_allocate(jinja, count, sizeof(wk_value)), .count = count};
}

wk_value wk_new_mapping(wk_jinja *jinja) {
    return (wk_value){.kind = WK_VALUE_MAPPING, .members = wk_jinja_allocate(jinja, 1, sizeof(wk_members))};
}

wk_value *wk_members_find(wk_jinja *jinja, const wk_members *members, wk_span name) {
    wk_jinja_charge(jinja, members->count * (WK_STEP_BYTES + name.length) / (8 * (size_t)WK_STEP_BYTES));
    for (wk_member *member = members->first; member; member = member->next)
        if (wk_span_equal(member->name, name)) return &member->value;
    return NULL;
}

void wk_members_set(wk_jinja *jinja, wk_members *members, wk_span name, wk_value value) {
    wk_value *present = wk_members_find(jinja, members, name);
    if (present) {
        *present = value;
        return;
    }

    wk_member **link = &members->first;
    while (*link) link = &(*link)->next;
    *link = wk_jinja_allocate(jinja, 1, sizeof **link);
    **link = (wk_member){.name = name, .value = value};
    members->count++;
}
