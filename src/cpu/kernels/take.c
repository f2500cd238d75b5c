// Reading by index, and LOCATE. Where one index serves a packed run, the run is copied whole.
#include "cpu/kernels/indices.h"

enum { X, INDICES, ELEMENT_CYCLES = 3 };

// Whether all lie from 0 up to `end`, in a form that the compiler makes vectors of.
static bool all_below(const int64_t *indices, int64_t count, int64_t end) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) signs |= (uint64_t)indices[i] | ((uint64_t)(end - 1) - (uint64_t)indices[i]);
    return signs >> 63 == 0;
}

typedef struct check_job {
    index_reader reader;
    atomic_bool *has_doubts;
} check_job;

static bool check_task(const void *context, int64_t begin, int64_t end) {
    const check_job *job = context;
    if (!all_below((const int64_t *)job->reader.data + begin, end - begin, job->reader.size)) *job->has_doubts = true;
    return true;
}

wk_status ISA(check_range)(const wk_view *indices, const wk_index_attributes *attributes) {
    wk_view distinct = *indices;
    for (int axis = 0; axis < distinct.rank; axis++)
        if (distinct.strides[axis] == 0) distinct.sizes[axis] = 1;

    const index_reader reader = read_indices(indices, attributes);
    wk_walk walk;
    wk_coalesce_in_memory_order((const wk_view *[]){&distinct}, 1, &walk);
    const int64_t length = walk.sizes[walk.rank - 1];
    const int64_t step = walk.strides[0][walk.rank - 1];

    if (reader.is_wide && step == 1 && walk.rank == 1) {
        atomic_bool has_doubts = false;
        const wk_status status = wk_parallel(check_task, &(check_job){reader, &has_doubts}, length, 0);
        if (!has_doubts) return status;
    }

    cursor at = cursor_at(&walk, 1, 0);
    for (int64_t left = wk_view_numel(&distinct); left > 0; left -= length, advance(&walk, 1, &at, length)) {
        if (reader.is_wide && step == 1 && all_below((const int64_t *)reader.data + at.offsets[0], length, reader.size))
            continue;

        for (int64_t i = 0, offset = at.offsets[0]; i < length; i++, offset += step)
            if (!in_range(reader, index_at(reader, offset)))
                return wk_fail_index(attributes->fault, index_as_given(reader, offset), attributes->size - 1);
    }
    return WK_OK;
}

wk_status ISA(locate)(const wk_call *call) {
    const wk_index_attributes *attributes = &call->attributes.index;
    const wk_status status = ISA(check_range)(call->inputs[0], attributes);
    if (status != WK_OK) return status;

    const index_reader reader = read_indices(call->inputs[0], attributes);
    const int64_t *earlier = (const int64_t *)data_or_null(call->inputs[1]);
    int64_t *out = (int64_t *)element_at(call->outputs[0], 0);
    const wk_walk walk = wk_coalesce(call->inputs, 1);
    const int64_t length = walk.sizes[walk.rank - 1];
    const int64_t step = walk.strides[0][walk.rank - 1];
    const int64_t count = wk_view_numel(call->outputs[0]);

    cursor at = cursor_at(&walk, 1, 0);
    for (int64_t first = 0; first < count; first += length, advance(&walk, 1, &at, length))
        for (int64_t i = 0; i < length; i++)
            out[first + i] =
                (earlier ? earlier[first + i] : 0) + index_at(reader, at.offsets[0] + i * step) * attributes->stride;
    return WK_OK;
}

typedef struct take_job {
    const wk_call *call;
    wk_walk walk;
    bool copies_runs;
    atomic_bool *met_bad_index;
} take_job;

// This and the next stop, and return false, at an index out of range.
INLINE bool take_run(int bytes, char *out, int64_t count, const char *x, int64_t x_step, int64_t stride,
                     index_reader reader, int64_t first_index, int64_t index_step) {
    for (int64_t i = 0; i < count; i++) {
        int64_t index = index_as_given(reader, first_index + i * index_step);
        if (__builtin_expect(!in_range(reader, index), 0)) {
            index = index_at(reader, first_index + i * index_step);
            if (!in_range(reader, index)) return false;
        }
        memcpy(out + i * bytes, x + (i * x_step + index * stride) * bytes, (size_t)bytes);
    }
    return true;
}

INLINE bool take_elements(int bytes, const take_job *job, int64_t begin, int64_t end) {
    const wk_walk *walk = &job->walk;
    const index_reader reader = read_indices(job->call->inputs[INDICES], &job->call->attributes.index);
    const int64_t stride = job->call->attributes.index.stride;
    const int64_t x_step = walk->strides[X][walk->rank - 1];
    const int64_t index_step = walk->strides[INDICES][walk->rank - 1];
    const char *x = element_at(job->call->inputs[X], 0);
    char *out = element_at(job->call->outputs[0], begin);

    for (cursor at = cursor_at(walk, 2, begin); begin < end;) {
        const int64_t count = least(left_in_run(walk, &at), end - begin);
        const char *from = x + at.offsets[X] * bytes;
        const int64_t first_index = at.offsets[INDICES];
        if (job->copies_runs) {
            const int64_t index = index_at(reader, first_index);
            if (!in_range(reader, index)) return false;
            memcpy(out, from + index * stride * bytes, (size_t)(count * bytes));
        } else if (reader.is_wide && index_step == 1 && x_step == 0 && stride == 1) {
            if (!take_run(bytes, out, count, from, 0, 1, reader, first_index, 1)) return false;
        } else if (!take_run(bytes, out, count, from, x_step, stride, reader, first_index, index_step)) {
            return false;
        }

        out += count * bytes;
        begin += count;
        advance(walk, 2, &at, count);
    }
    return true;
}

static bool take_task(const void *context, int64_t begin, int64_t end) {
    const take_job *job = context;
    const int64_t bytes = element_bytes(job->call->outputs[0]->dtype);
    const bool good = bytes == 1   ? take_elements(1, job, begin, end)
                      : bytes == 2 ? take_elements(2, job, begin, end)
                      : bytes == 4 ? take_elements(4, job, begin, end)
                                   : take_elements(8, job, begin, end);
    if (!good) *job->met_bad_index = true;
    return true;
}

wk_status ISA(take)(const wk_call *call) {
    atomic_bool met_bad_index = false;
    take_job job = {call, wk_coalesce(call->inputs, 2), .met_bad_index = &met_bad_index};
    const int last = job.walk.rank - 1;
    job.copies_runs = job.walk.strides[X][last] == 1 && job.walk.strides[INDICES][last] == 0;

    const wk_status status =
        wk_parallel(take_task, &job, wk_view_numel(call->outputs[0]), job.copies_runs ? 0 : ELEMENT_CYCLES);

    // Looking again names the first bad index, whichever thread met one.
    return met_bad_index ? ISA(check_range)(call->inputs[INDICES], &call->attributes.index) : status;
}
