// FLIP, ROLL, PAD, TRIL and TRIU. Each axis of the output is three stretches, any of which may be empty: before the
// input, over it and after it. A stretch is evenly spaced in the input, or is the fill. So a plane of the last two axes
// is nine rectangles, each a strided copy.
#include "cpu/kernels/kernels.h"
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

INLINE void move_evenly(char *restrict to, int64_t to_stride, const char *restrict from, int64_t stride, int64_t count,
                        int64_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride * bytes, from + i * stride * bytes, (size_t)bytes);
}

// A row of at least a vector. memcpy is several times slower on some CPUs when the two sides are a few bytes out of
// step.
INLINE void move_row(char *to, const char *from, int64_t stride, int64_t count, int64_t bytes) {
    if (stride == 1) {
        const int64_t last = count * bytes - VECTOR_BYTES;
        for (int64_t i = 0; i < last; i += VECTOR_BYTES) store(to + i, load(from + i));
        store(to + last, load(from + last));
    } else if (stride == 0) {
        move_evenly(to, 1, from, 0, count, bytes);
    } else if (stride == -1) {
        move_evenly(to, 1, from, -1, count, bytes);
    } else {
        move_evenly(to, 1, from, stride, count, bytes);
    }
}

// Strides count elements.
typedef struct rectangle {
    char *to;
    const char *from;
    int64_t rows;
    int64_t columns;
    int64_t width; // of the output
    int64_t row_stride;
    int64_t column_stride;
} rectangle;

INLINE void move_sized(rectangle area, int64_t bytes) {
    if (area.columns * bytes >= VECTOR_BYTES) {
        for (int64_t row = 0; row < area.rows; row++)
            move_row(area.to + row * area.width * bytes, area.from + row * area.row_stride * bytes, area.column_stride,
                     area.columns, bytes);
    } else {
        for (int64_t column = 0; column < area.columns; column++)
            move_evenly(area.to + column * bytes, area.width, area.from + column * area.column_stride * bytes,
                        area.row_stride, area.rows, bytes);
    }
}

static void move(const rectangle *area, int64_t bytes) {
    if (bytes == 1) move_sized(*area, 1);
    if (bytes == 2) move_sized(*area, 2);
    if (bytes == 4) move_sized(*area, 4);
    if (bytes == 8) move_sized(*area, 8);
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

        rectangle area = {plane + (rows.begin * width + columns.begin) * bytes, (const char *)&how->fill,
                          rows.end - rows.begin, columns.end - columns.begin, .width = width};
        if (!rows.filled && !columns.filled) {
            area.from =
                element_at(x, rows.origin + rows.begin * rows.stride + columns.origin + columns.begin * columns.stride);
            area.row_stride = rows.stride;
            area.column_stride = columns.stride;
        }
        move(&area, bytes);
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
