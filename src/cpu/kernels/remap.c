// FLIP, ROLL, PAD, TRIL and TRIU. Each axis of the output is three stretches, any of which may be empty: before the
// input, over it and after it. A stretch is evenly spaced in the input, or is the fill. So a plane of the last two axes
// is nine rectangles, each a strided copy.
#include "cpu/kernels/runs.h"
#include "gpu/kernels/shape_parameters.h"

enum { ITEM = 4096, ITEM_CYCLES = 1024, STRETCHES = 3 };

typedef struct stretch {
    int64_t begin;
    int64_t end;
    int64_t origin; // entry i of the output's axis is at origin + i stride in the input
    int64_t stride;
    bool filled;
} stretch;

// The axes are the call's, after one of size 1, so that there are always two.
typedef struct remap_job {
    const wk_call *call;
    int rank;
    int64_t sizes[WK_MAX_RANK + 1];
    stretch stretches[WK_MAX_RANK + 1][STRETCHES];
} remap_job;

static void cut_axis(stretch *parts, int rule, int64_t before, int64_t size, int64_t input_size, int64_t stride) {
    const int64_t last = input_size - 1;
    parts[0] = (stretch){0, before, .filled = rule == WK_RULE_FILL};
    parts[1] = (stretch){before, before + input_size, -before, 1, false};
    parts[2] = (stretch){before + input_size, size, .filled = rule == WK_RULE_FILL};

    if (rule == WK_RULE_REVERSE) parts[1] = (stretch){0, size, last, -1, false};
    if (rule == WK_RULE_REPLICATE) parts[2].origin = last;
    if (rule == WK_RULE_REFLECT || rule == WK_RULE_WRAP) {
        parts[0].origin = rule == WK_RULE_WRAP ? input_size - before : before;
        parts[2].origin = rule == WK_RULE_WRAP ? -input_size - before : 2 * last + before;
        parts[0].stride = parts[2].stride = rule == WK_RULE_WRAP ? 1 : -1;
    }

    for (int i = 0; i < STRETCHES; i++) {
        parts[i].origin *= stride;
        parts[i].stride *= stride;
    }
}

static stretch clipped(stretch part, int64_t begin, int64_t end) {
    part.begin = most(part.begin, begin);
    part.end = least(part.end, end);
    return part;
}

// Writes the given rows and columns of a plane. `rows` lies within one stretch, with the plane's offset in its origin.
static void write_block(const remap_job *job, char *plane, stretch rows, int64_t begin, int64_t end) {
    const wk_remap_attributes *how = &job->call->attributes.shape.remap;
    const wk_view *x = job->call->inputs[0];
    const int64_t bytes = element_bytes(x->dtype);
    const int64_t width = job->sizes[job->rank - 1];
    const int64_t band[] = {0, rows.begin + how->lowest, rows.begin + how->highest + 1, width};

    for (int i = 0; i < STRETCHES; i++) {
        stretch columns = job->stretches[job->rank - 1][i];
        if (how->banded) {
            columns.begin = band[i];
            columns.end = band[i + 1];
        }
        columns = clipped(columns, begin, end);
        if (columns.begin >= columns.end) continue;

        const grid to = {{plane + (rows.begin * width + columns.begin) * bytes, x->dtype, 1}, width};
        grid from = {{(char *)&how->fill, x->dtype, 0}, 0};
        if (!rows.filled && !columns.filled) {
            const int64_t first =
                rows.origin + rows.begin * rows.stride + columns.origin + columns.begin * columns.stride;
            from = (grid){{element_at(x, first), x->dtype, columns.stride}, rows.stride};
        }
        ISA(copy_grid)(to, from, rows.end - rows.begin, columns.end - columns.begin);
    }
}

// The stretch of rows that holds row `number` of the whole output, from that row on.
static stretch rows_from(const remap_job *job, int64_t number) {
    stretch rows = {0};
    for (int axis = job->rank - 2; axis >= 0; axis--) {
        const int64_t entry = number % job->sizes[axis];
        number /= job->sizes[axis];
        const stretch *part = job->stretches[axis];
        while (entry >= part->end) part++;

        if (axis == job->rank - 2)
            rows = clipped(*part, entry, job->sizes[axis]);
        else
            rows.origin += part->origin + entry * part->stride;
        rows.filled |= part->filled;
    }
    return rows;
}

static bool remap_task(const void *context, int64_t begin, int64_t end) {
    const remap_job *job = context;
    const wk_view *out = job->call->outputs[0];
    const int64_t width = job->sizes[job->rank - 1];
    const int64_t most_rows = job->call->attributes.shape.remap.banded ? 1 : most(ITEM / width, 1);
    end = least(end * ITEM, wk_view_numel(out));

    for (int64_t place = begin * ITEM; place < end;) {
        const int64_t column = place % width;
        const int64_t columns = least(width - column, end - place);
        stretch rows = rows_from(job, place / width);
        rows.end = least(rows.end, rows.begin + (columns < width ? 1 : least(most_rows, (end - place) / width)));

        write_block(job, element_at(out, place - column - rows.begin * width), rows, column, column + columns);
        place += (rows.end - rows.begin) * columns;
    }
    return true;
}

wk_status ISA(remap)(const wk_call *call) {
    const wk_remap_attributes *how = &call->attributes.shape.remap;
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];

    remap_job job = {.call = call, .rank = x->rank + 1, .sizes = {1}, .stretches = {{{.end = 1}}}};
    for (int axis = 0; axis < x->rank; axis++) {
        job.sizes[axis + 1] = out->sizes[axis];
        cut_axis(job.stretches[axis + 1], how->rules[axis], how->before[axis], out->sizes[axis], x->sizes[axis],
                 x->sizes[axis] > 1 ? x->strides[axis] : 0);
    }
    return wk_parallel(remap_task, &job, divide_up(wk_view_numel(out), ITEM), ITEM_CYCLES);
}
