// REGROUP. A copy's runs would be only a few elements long here. So the axes that lie closest together, in either view,
// become a table of offsets, which is then walked along the next closest.
#include "cpu/kernels/runs.h"

enum { OUT, IN, VIEWS };
enum { MOST_ENTRIES = 512, RUN_ELEMENTS = 4096, SHORTEST_COPIED = 9 };

typedef struct regroup_job {
    const wk_view *views[VIEWS];
    int64_t entries;
    int64_t offsets[MOST_ENTRIES][VIEWS];
    int64_t length; // of the next axis
    int64_t strides[VIEWS];
    int64_t piece; // of that axis, in one item
    wk_walk rest;
} regroup_job;

INLINE void move_as(int64_t bytes, const regroup_job *job, char *out, const char *in, int64_t count) {
    const int64_t entries = job->entries;
    for (int64_t i = 0; i < count; i++, out += job->strides[OUT] * bytes, in += job->strides[IN] * bytes)
        for (int64_t j = 0; j < entries; j++)
            memcpy(out + job->offsets[j][OUT] * bytes, in + job->offsets[j][IN] * bytes, (size_t)bytes);
}

// The rest's innermost axis changes fastest, so that neighbouring items finish each other's cache lines.
static bool regroup_task(const void *context, int64_t begin, int64_t end) {
    const regroup_job *job = context;
    const int64_t bytes = element_bytes(job->views[OUT]->dtype);

    int64_t places = 1;
    for (int axis = 0; axis < job->rest.rank; axis++) places *= job->rest.sizes[axis];

    for (int64_t item = begin; item < end; item++) {
        const cursor at = cursor_at(&job->rest, VIEWS, item % places);
        const int64_t first = item / places * job->piece;
        const int64_t count = least(job->piece, job->length - first);
        char *out = element_at(job->views[OUT], at.offsets[OUT] + first * job->strides[OUT]);
        const char *in = element_at(job->views[IN], at.offsets[IN] + first * job->strides[IN]);

        if (bytes == 2) move_as(2, job, out, in, count);
        if (bytes == 4) move_as(4, job, out, in, count);
        if (bytes == 8) move_as(8, job, out, in, count);
    }
    return true;
}

// -1 if every axis has size 1.
static int closest_axis(const wk_walk *walk) {
    int closest = -1;
    int64_t nearest = INT64_MAX;
    for (int axis = 0; axis < walk->rank; axis++) {
        const int64_t stride = least(walk->strides[OUT][axis], walk->strides[IN][axis]);
        if (walk->sizes[axis] == 1 || stride > nearest) continue;
        closest = axis;
        nearest = stride;
    }
    return closest;
}

// A copy is quicker where both views are packed along an axis that is not so short, as with a plain transpose.
static bool suits_a_copy(const wk_view *out, const wk_walk *walk) {
    bool has_long_runs = false;
    for (int axis = 0; axis < walk->rank; axis++)
        has_long_runs |= walk->strides[IN][axis] == 1 && walk->sizes[axis] >= SHORTEST_COPIED;
    return has_long_runs && walk->sizes[walk->rank - 1] >= SHORTEST_COPIED && wk_view_is_contiguous(out);
}

wk_status ISA(regroup)(const wk_call *call) {
    regroup_job job = {.views = {call->outputs[0], call->inputs[0]}, .entries = 1, .length = 1};
    job.rest = wk_coalesce(job.views, VIEWS);
    if (suits_a_copy(call->outputs[0], &job.rest)) return ISA(copy)(call);

    for (int axis = closest_axis(&job.rest); axis >= 0 && job.length == 1; axis = closest_axis(&job.rest)) {
        const int64_t size = job.rest.sizes[axis];
        job.rest.sizes[axis] = 1;
        if (job.entries * size > MOST_ENTRIES) {
            job.length = size;
            for (int view = 0; view < VIEWS; view++) job.strides[view] = job.rest.strides[view][axis];
            continue;
        }

        for (int64_t i = job.entries; i < job.entries * size; i++)
            for (int view = 0; view < VIEWS; view++)
                job.offsets[i][view] = job.offsets[i - job.entries][view] + job.rest.strides[view][axis];
        job.entries *= size;
    }

    job.piece = least(job.length, RUN_ELEMENTS / job.entries);
    const int64_t places = wk_view_numel(job.views[OUT]) / job.entries / job.length;
    return wk_parallel(regroup_task, &job, places * divide_up(job.length, job.piece), 2 * job.entries * job.piece);
}
