// Tracing: what ran, where and for how long, as a timeline in a file and as a table by op.
//
//     wk_trace *trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = "step.json"));
//     wk_span_id span = wk_span_begin("step %d", step);
//     ...
//     wk_span_end(span);
//     wk_trace_end(trace);
//     char *table = wk_trace_table(trace);
#ifndef WICK_TRACE_H
#define WICK_TRACE_H

#include <wick/device.h>

typedef struct wk_trace wk_trace;

typedef struct wk_trace_options {
    size_t size;
    const char *path; // of a file in Chrome's trace format, which replaces only a trace; NULL for the table alone
    bool by_shape;    // the table has a row for each op and set of operands, and not one for each op
} wk_trace_options;

// Starts to trace every thread and device. A process has one running trace at a time. Returns NULL on failure.
WK_API wk_trace *wk_trace_begin(const wk_trace_options *options);

// Waits for the traced work, and completes the file and the table. WK_IO if some of the file could not be written:
// what it holds is still valid, and the table is whole. WK_NO_MEMORY or WK_DEVICE if some events were lost.
WK_API wk_status wk_trace_end(wk_trace *trace);

// Ends the trace if it is still running. NULL is allowed.
WK_API void wk_trace_free(wk_trace *trace);

// Whether a span that this thread began now would be seen: by a trace, by Nsight, or as part of a captured graph.
WK_API bool wk_spans_are_seen(void);

typedef struct wk_span_id {
    uint64_t serial;
} wk_span_id;

// Names this thread's work from here on. Spans nest, 128 deep at most, and a name is cut at 255 bytes. One that is
// begun in a capture shows whenever the graph runs in a trace. An unseen span costs a test, and its name is not
// formatted.
WK_API wk_span_id wk_span_begin(const char *format, ...) WK_PRINTF(1);

// Ends a span and any that are still open inside it. Does nothing for one that has ended, or is another thread's.
WK_API void wk_span_end(wk_span_id span);

// The sums over one op's calls on one device.
typedef struct wk_trace_row {
    wk_device *device;
    const char *op;
    const char *operands; // with `by_shape`, such as "f32[2, 3], f32[3] -> f32[2, 3]"; else ""
    int64_t count;
    double seconds; // on the device
    double bytes;   // that had to be read and written
    double flops;   // two for each multiply-add of a product, an attention or a convolution; 0 for other ops
} wk_trace_row;

// A row of an ended trace, the slowest first, which lasts as long as the trace. NULL past the last one.
WK_API const wk_trace_row *wk_trace_row_at(const wk_trace *trace, size_t index);

// An ended trace's rows as lines of text, with shares and rates. Free it with wk_free. Returns NULL on failure.
WK_API char *wk_trace_table(const wk_trace *trace);

// Records a Metal device's work for Xcode's debugger, in a new document whose name ends in ".gputrace". Metal allows
// one at a time, and only in a process that was started with MTL_CAPTURE_ENABLED=1.
WK_API wk_status wk_metal_capture_begin(wk_device *device, const char *path);
WK_API wk_status wk_metal_capture_end(wk_device *device);

#endif
