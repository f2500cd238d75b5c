// Spans as a tree, whose nodes are shared by the thread that began them, by graphs, and by ops that are still queued.
#ifndef WICK_CORE_TRACE_SPANS_H
#define WICK_CORE_TRACE_SPANS_H

#include "core/trace/hooks.h"

enum { WK_MAX_SPAN_DEPTH = 128, WK_SPAN_NAME_BYTES = 256 };

// All but the count is constant.
typedef struct wk_span_node {
    atomic_long references;
    struct wk_span_node *parent; // held
    int depth;                   // 1 without a parent
    uint64_t serial;
    uint64_t capture; // the number of the capture that it was begun in, or 0
    bool is_range;    // of NVTX's
    const char *category;
    char name[];
} wk_span_node;

// These take NULL, which stands for the root.
wk_span_node *wk_span_retain(wk_span_node *node);
void wk_span_release(wk_span_node *node);
wk_span_node *wk_common_span(wk_span_node *a, wk_span_node *b);

static inline int wk_span_depth(const wk_span_node *node) {
    return node ? node->depth : 0;
}

// This thread's innermost span; and the same, but only if it was begun in the open capture.
wk_span_node *wk_current_span(void);
wk_span_node *wk_captured_span(void);

// The span of a call that does the work of `a` and `b`, two spans of one graph's calls.
wk_span_node *wk_joined_span(wk_span_node *a, wk_span_node *b);

// Tells the spans that this thread's capture has begun or ended.
void wk_spans_note_capture(bool open);

// Ends and begins this thread's spans, which mirror the captured span `from`, until they mirror `to`.
// `base` is the depth that the thread had before it mirrored any.
void wk_mirror_spans(wk_span_node *from, wk_span_node *to, int base);

#endif
