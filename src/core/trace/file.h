// A file in Chrome's trace format, written as the events come. After each write it is a whole JSON document.
#ifndef WICK_CORE_TRACE_FILE_H
#define WICK_CORE_TRACE_FILE_H

#include "core/trace/describe.h"
#include "core/trace/hooks.h"

typedef struct wk_trace_file wk_trace_file;

// NULL on failure.
wk_trace_file *wk_trace_file_open(const char *path);

// Frees the file, and reports the first failure to write it. The events from that failure on are left out.
wk_status wk_trace_file_close(wk_trace_file *file);

typedef struct wk_trace_event {
    const char *name;
    const char *category;
    uint64_t track;
    wk_stretch stretch;

    // For an op.
    const char *operands;
    const wk_device *device;
    uint64_t id;
    const wk_call_cost *cost; // or NULL
} wk_trace_event;

// Each does nothing if the file is NULL.
void wk_write_event(wk_trace_file *file, const wk_trace_event *event);
void wk_write_track_name(wk_trace_file *file, uint64_t track, const char *name);
void wk_write_memory(wk_trace_file *file, const wk_device *device, size_t used, size_t cached);

#endif
