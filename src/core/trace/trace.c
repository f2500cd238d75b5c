// The running trace: its life, its tracks, and where its events go.
//
// Each thread has a track, and so has each device that queues its work. A track remembers the spans that it is inside,
// and writes one when it leaves it. A thread's moves as its spans begin and end. A device's moves to the span of each
// op that it has run, so there a span lasts from the start of its first op to the end of its last.
//
// One lock guards all of this. It may be taken with a device's or a pool's held, so none of those is taken under it.
#include "core/trace/trace.h"

#include <stdio.h>
#include <time.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/options.h"
#include "core/trace/file.h"
#include "core/trace/table.h"

// Viewers sort tracks by number, which puts the devices first.
enum { FIRST_THREAD_TRACK = 1000 };

typedef struct track {
    uint64_t number;
    wk_device *device;  // NULL for a thread's
    wk_span_node *span; // held
    int64_t last_end;   // of a device's ops
    int64_t starts[WK_MAX_SPAN_DEPTH];
} track;

struct wk_trace {
    bool by_shape;
    bool ending;
    wk_status gap;     // why something is missing from it
    uint64_t first_id; // earlier ops are an earlier trace's
    wk_trace_file *file;
    wk_op_sums sums;

    track *tracks; // a thread has one here only while it is inside a span
    size_t track_count;
    size_t track_capacity;
    uint64_t devices;
    uint64_t threads;
};

atomic_uint wk_watchers;
pthread_mutex_t wk_trace_lock = PTHREAD_MUTEX_INITIALIZER;

static wk_trace *running;
static uint64_t last_id;

int64_t wk_trace_now(void) {
    struct timespec now;
#ifdef __APPLE__
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static uint64_t thread_track_number(wk_trace *trace) {
    static _Thread_local uint64_t number;
    static _Thread_local uint64_t numbered_by;
    if (numbered_by == trace->first_id) return number;

    char name[32];
    snprintf(name, sizeof name, "thread %llu", (unsigned long long)++trace->threads);
    numbered_by = trace->first_id;
    number = FIRST_THREAD_TRACK + trace->threads;
    wk_write_track_name(trace->file, number, name);
    return number;
}

static track *add_track(wk_trace *trace, uint64_t number, wk_device *device) {
    if (!wk_make_room(&trace->tracks, &trace->track_capacity, trace->track_count, sizeof *trace->tracks)) {
        trace->gap = WK_NO_MEMORY;
        return NULL;
    }

    trace->tracks[trace->track_count] = (track){.number = number, .device = device};
    return &trace->tracks[trace->track_count++];
}

static track *device_track(wk_trace *trace, wk_device *device) {
    for (size_t i = 0; i < trace->track_count; i++)
        if (trace->tracks[i].device == device) return &trace->tracks[i];

    char name[sizeof device->name + sizeof device->description + 4];
    snprintf(name, sizeof name, "%s, %s", device->name, device->description);
    wk_write_track_name(trace->file, ++trace->devices, name);
    return add_track(trace, trace->devices, device);
}

// The spans that the track leaves end at `end`, and those that it enters start at `start`.
static void move(wk_trace *trace, track *moved, wk_span_node *to, int64_t end, int64_t start) {
    const wk_span_node *shared = wk_common_span(moved->span, to);
    for (const wk_span_node *left = moved->span; left && left != shared; left = left->parent)
        wk_write_event(trace->file, &(wk_trace_event){.name = left->name,
                                                      .category = left->category,
                                                      .track = moved->number,
                                                      .stretch = {moved->starts[left->depth - 1], end}});
    for (int depth = wk_span_depth(shared); depth < wk_span_depth(to); depth++) moved->starts[depth] = start;

    wk_span_retain(to);
    wk_span_release(moved->span);
    moved->span = to;
}

static void move_thread(wk_trace *trace, wk_span_node *node) {
    const uint64_t number = thread_track_number(trace);
    track *own = NULL;
    for (size_t i = 0; !own && i < trace->track_count; i++)
        if (trace->tracks[i].number == number) own = &trace->tracks[i];
    if (!own && node) own = add_track(trace, number, NULL);
    if (!own) return;

    const int64_t now = wk_trace_now();
    move(trace, own, node, now, now);
    if (!node) *own = trace->tracks[--trace->track_count];
}

void wk_trace_thread_moved(wk_span_node *node) {
    pthread_mutex_lock(&wk_trace_lock);
    if (running && running->file) move_thread(running, node);
    pthread_mutex_unlock(&wk_trace_lock);
}

void wk_trace_admit(wk_traced_op *op) {
    pthread_mutex_lock(&wk_trace_lock);
    if (running && !running->ending) {
        op->id = ++last_id;
        if (op->queued) device_track(running, op->device);
        if (running->file) move_thread(running, op->span); // which may have been begun before the trace
    }
    pthread_mutex_unlock(&wk_trace_lock);
}

static wk_trace *trace_of(uint64_t id) {
    return running && id > running->first_id ? running : NULL;
}

void wk_trace_launch(const wk_device *device, const char *name, uint64_t id, wk_stretch stretch) {
    pthread_mutex_lock(&wk_trace_lock);
    wk_trace *trace = trace_of(id);
    if (trace)
        wk_write_event(trace->file, &(wk_trace_event){.name = name,
                                                      .category = "launch",
                                                      .track = thread_track_number(trace),
                                                      .stretch = stretch,
                                                      .device = device,
                                                      .id = id - trace->first_id});
    pthread_mutex_unlock(&wk_trace_lock);
}

// A device's times come rounded, and from another clock, so one op could seem to start before the last has ended.
static void place_on_device(wk_trace *trace, const wk_traced_op *op, wk_trace_event *event) {
    track *own = device_track(trace, op->device);
    if (!own) return;

    const int64_t overlap = own->last_end > event->stretch.start ? own->last_end - event->stretch.start : 0;
    event->track = own->number;
    event->stretch = (wk_stretch){event->stretch.start + overlap, event->stretch.end + overlap};
    move(trace, own, op->span, own->last_end, event->stretch.start);
    own->last_end = event->stretch.end;
}

static void note_stretch(wk_trace *trace, const wk_traced_op *op, wk_stretch stretch, bool last) {
    wk_trace_event event = {.name = op->text.name,
                            .category = "op",
                            .stretch = stretch,
                            .operands = op->text.operands,
                            .device = op->device,
                            .id = op->id - trace->first_id,
                            .cost = last ? &op->cost : NULL};
    if (op->queued)
        place_on_device(trace, op, &event);
    else
        event.track = thread_track_number(trace);
    wk_write_event(trace->file, &event);

    const wk_trace_row part = {.device = op->device,
                               .op = op->text.name,
                               .operands = trace->by_shape ? op->text.operands : "",
                               .count = last,
                               .seconds = (double)(stretch.end - stretch.start) * 1e-9,
                               .bytes = last ? op->cost.bytes : 0,
                               .flops = last ? op->cost.flops : 0};
    if (!wk_add_to_sums(&trace->sums, &part)) trace->gap = WK_NO_MEMORY;
}

void wk_trace_op_ran(wk_traced_op *op, wk_stretch stretch, bool last) {
    pthread_mutex_lock(&wk_trace_lock);
    wk_trace *trace = trace_of(op->id);
    if (trace) note_stretch(trace, op, stretch, last);
    pthread_mutex_unlock(&wk_trace_lock);
    if (last) wk_trace_op_lost(op);
}

void wk_trace_op_lost(wk_traced_op *op) {
    wk_span_release(op->span);
    free(op);
}

void wk_trace_note_gap(wk_status cause) {
    pthread_mutex_lock(&wk_trace_lock);
    if (running) running->gap = cause;
    pthread_mutex_unlock(&wk_trace_lock);
}

void wk_trace_memory(const wk_device *device, size_t used, size_t cached) {
    pthread_mutex_lock(&wk_trace_lock);
    if (running) wk_write_memory(running->file, device, used, cached);
    pthread_mutex_unlock(&wk_trace_lock);
}

static wk_status start(wk_trace *trace, const char *path) {
    if (running) return wk_fail(WK_INVALID, "wk_trace_begin: a trace is already running");
    if (path && !(trace->file = wk_trace_file_open(path))) return wk_last_status();

    trace->first_id = ++last_id;
    running = trace;
    atomic_fetch_or(&wk_watchers, WK_WATCHED_BY_TRACE);
    if (trace->file) move_thread(trace, wk_current_span());
    return WK_OK;
}

wk_trace *wk_trace_begin(const wk_trace_options *given) {
    wk_trace_options options;
    if (wk_read_options("wk_trace_begin", &options, sizeof options, given) != WK_OK) return NULL;

    wk_trace *trace = calloc(1, sizeof *trace);
    if (!trace) {
        wk_fail_host_memory();
        return NULL;
    }
    trace->by_shape = options.by_shape;

    pthread_mutex_lock(&wk_trace_lock);
    const wk_status status = start(trace, options.path);
    pthread_mutex_unlock(&wk_trace_lock);
    if (status == WK_OK) return trace;

    free(trace);
    return NULL;
}

// With the lock held, which it lets go meanwhile. Devices' tracks are numbered from 1.
static void wait_for_devices(wk_trace *trace) {
    for (uint64_t number = 1; number <= trace->devices; number++) {
        wk_device *device = NULL;
        for (size_t i = 0; i < trace->track_count; i++)
            if (trace->tracks[i].number == number) device = trace->tracks[i].device;

        pthread_mutex_unlock(&wk_trace_lock);
        if (device) device->backend->read_times(device);
        pthread_mutex_lock(&wk_trace_lock);
    }
}

// False if the trace is not running.
static bool stop(wk_trace *trace) {
    pthread_mutex_lock(&wk_trace_lock);
    const bool stops = trace && trace == running && !trace->ending;
    if (stops) {
        trace->ending = true;
        wait_for_devices(trace);
        atomic_fetch_and(&wk_watchers, ~(unsigned)WK_WATCHED_BY_TRACE);

        const int64_t now = wk_trace_now();
        for (track *each = trace->tracks; each < trace->tracks + trace->track_count; each++)
            move(trace, each, NULL, each->device ? each->last_end : now, now);
        wk_sort_sums(&trace->sums);
        running = NULL;
    }
    pthread_mutex_unlock(&wk_trace_lock);
    return stops;
}

wk_status wk_trace_end(wk_trace *trace) {
    if (!stop(trace)) return wk_fail(WK_INVALID, "wk_trace_end: the trace %s", trace ? "has ended already" : "is NULL");

    const wk_status status = wk_trace_file_close(trace->file);
    if (status != WK_OK || trace->gap == WK_OK) return status;
    return wk_fail(trace->gap, "the trace lacks some events: %s",
                   trace->gap == WK_NO_MEMORY ? "out of host memory" : "a device failed to give their times");
}

void wk_trace_free(wk_trace *trace) {
    if (!trace) return;

    if (stop(trace)) wk_trace_file_close(trace->file);
    wk_free_sums(&trace->sums);
    free(trace->tracks);
    free(trace);
}

static bool has_ended(const char *function, const wk_trace *trace) {
    pthread_mutex_lock(&wk_trace_lock);
    const bool ended = trace && trace != running;
    pthread_mutex_unlock(&wk_trace_lock);

    if (!ended) wk_fail(WK_INVALID, "%s: the trace %s", function, trace ? "is still running" : "is NULL");
    return ended;
}

const wk_trace_row *wk_trace_row_at(const wk_trace *trace, size_t index) {
    return has_ended("wk_trace_row_at", trace) && index < trace->sums.count ? &trace->sums.rows[index] : NULL;
}

char *wk_trace_table(const wk_trace *trace) {
    return has_ended("wk_trace_table", trace) ? wk_format_sums(&trace->sums) : NULL;
}
