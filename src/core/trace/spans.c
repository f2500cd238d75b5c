// Each thread's open spans.
#include "core/trace/spans.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/array.h"
#include "core/references.h"
#include "core/trace/nvtx.h"
#include "core/trace/trace.h"

static _Thread_local wk_span_node *innermost;
static _Thread_local uint64_t open_capture;

static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_exit_key;

static uint64_t next_serial(void) {
    static atomic_ullong last;
    return atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;
}

wk_span_node *wk_span_retain(wk_span_node *node) {
    if (node) atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
    return node;
}

void wk_span_release(wk_span_node *node) {
    while (node && wk_drops_last(&node->references)) {
        wk_span_node *parent = node->parent;
        free(node);
        node = parent;
    }
}

wk_span_node *wk_common_span(wk_span_node *a, wk_span_node *b) {
    while (a && b && a != b) {
        if (a->depth >= b->depth)
            a = a->parent;
        else
            b = b->parent;
    }
    return a == b ? a : NULL;
}

static wk_span_node *if_of_capture(wk_span_node *node, uint64_t capture) {
    return node && capture && node->capture == capture ? node : NULL;
}

wk_span_node *wk_joined_span(wk_span_node *a, wk_span_node *b) {
    return a ? if_of_capture(wk_common_span(a, b), a->capture) : NULL;
}

wk_span_node *wk_current_span(void) {
    return innermost;
}

wk_span_node *wk_captured_span(void) {
    return if_of_capture(innermost, open_capture);
}

void wk_spans_note_capture(bool open) {
    open_capture = open ? next_serial() : 0;
}

static void end_down_to(int depth) {
    while (innermost && innermost->depth > depth) {
        wk_span_node *ended = innermost;
        innermost = wk_span_retain(ended->parent);
        if (wk_is_watched_by(WK_WATCHED_BY_TRACE)) wk_trace_thread_moved(innermost);
        if (ended->is_range) wk_nvtx_pop();
        wk_span_release(ended);
    }
}

static void end_thread(void *unused) {
    (void)unused;
    end_down_to(0);
}

static void create_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, end_thread) == 0;
}

// A span that cannot be kept is left out, and the work in it counts as its parent's.
static wk_span_id begin(const char *category, const char *name, uint64_t capture) {
    const size_t bytes = strlen(name) + 1;
    const int depth = wk_span_depth(innermost) + 1;
    wk_span_node *node = depth <= WK_MAX_SPAN_DEPTH ? malloc(sizeof *node + bytes) : NULL;
    if (!node && depth <= WK_MAX_SPAN_DEPTH) wk_trace_note_gap(WK_NO_MEMORY);
    if (!node) return (wk_span_id){0};

    *node = (wk_span_node){.references = 1,
                           .parent = innermost,
                           .depth = depth,
                           .serial = next_serial(),
                           .capture = capture,
                           .is_range = wk_is_watched_by(WK_WATCHED_BY_NVTX),
                           .category = category};
    memcpy(node->name, name, bytes);
    innermost = node;

    pthread_once(&exit_key_once, create_exit_key);
    if (has_exit_key && depth == 1) pthread_setspecific(exit_key, &exit_key);
    if (node->is_range) wk_nvtx_push(name);
    if (wk_is_watched_by(WK_WATCHED_BY_TRACE)) wk_trace_thread_moved(node);
    return (wk_span_id){node->serial};
}

static wk_span_id begin_formatted(const char *category, uint64_t capture, const char *format, va_list arguments) {
    char name[WK_SPAN_NAME_BYTES + 1] = "";
    if (format) vsnprintf(name, sizeof name, format, arguments);

    // A long name is cut between two characters.
    size_t end = strlen(name);
    if (end == WK_SPAN_NAME_BYTES)
        for (end--; end > WK_SPAN_NAME_BYTES - 4 && (name[end] & 0xc0) == 0x80;) end--;
    name[end] = '\0';
    return begin(category, name, capture);
}

bool wk_spans_are_seen(void) {
    return wk_is_watched() || open_capture;
}

wk_span_id wk_span_begin(const char *format, ...) {
    if (!wk_is_watched() && !open_capture) return (wk_span_id){0};

    va_list arguments;
    va_start(arguments, format);
    const wk_span_id span = begin_formatted("span", open_capture, format, arguments);
    va_end(arguments);
    return span;
}

wk_span_id wk_activity_begin(const char *category, const char *format, ...) {
    if (!wk_is_watched()) return (wk_span_id){0};

    va_list arguments;
    va_start(arguments, format);
    const wk_span_id span = begin_formatted(category, 0, format, arguments);
    va_end(arguments);
    return span;
}

void wk_span_end(wk_span_id span) {
    if (!span.serial) return;

    const wk_span_node *node = innermost;
    while (node && node->serial != span.serial) node = node->parent;
    if (node) end_down_to(node->depth - 1);
}

// Lists a captured span and those around it in its capture, up to `stop`, the innermost first.
static int captured_path(wk_span_node *node, const wk_span_node *stop, const wk_span_node **path) {
    int count = 0;
    for (; node && node != stop; node = if_of_capture(node->parent, node->capture)) path[count++] = node;
    return count;
}

void wk_mirror_spans(wk_span_node *from, wk_span_node *to, int base) {
    if (from == to) return;

    const wk_span_node *path[WK_MAX_SPAN_DEPTH];
    wk_span_node *shared = wk_joined_span(from, to);
    end_down_to(base + captured_path(shared, NULL, path));
    for (int i = captured_path(to, shared, path); i-- > 0;) begin(path[i]->category, path[i]->name, 0);
}
