// Writing and adding by index. Only elements along axis 0 can meet, so threads share out the other axes, in strips of
// neighbouring columns, and each goes through the entries in order.
#include "cpu/kernels/put.h"

enum { ENTRY_CYCLES = 4, FEW_ENTRIES = 8 };

typedef struct put_job {
    const wk_call *call;
    wk_walk columns; // every axis but the first
    int64_t width;   // of a strip
    int64_t strips;  // in a run of the walk
} put_job;

// Integers stand for every dtype of their size, and WK_NO_DTYPE for overwriting.
INLINE void put_element(wk_dtype sum, int bytes, char *restrict to, const char *restrict from) {
    switch (sum) {
    case WK_BOOL:
        *(uint8_t *)to |= *(const uint8_t *)from;
        break;
    case WK_U8:
        *(uint8_t *)to += *(const uint8_t *)from;
        break;
    case WK_I16:
        *(uint16_t *)to += *(const uint16_t *)from;
        break;
    case WK_U32:
        *(uint32_t *)to += *(const uint32_t *)from;
        break;
    case WK_I64:
        *(uint64_t *)to += *(const uint64_t *)from;
        break;
    case WK_F32:
        *(float *)to += *(const float *)from;
        break;
    case WK_F64:
        *(double *)to += *(const double *)from;
        break;
    default:
        memcpy(to, from, (size_t)bytes);
    }
}

// Puts `count` elements that lie `steps` apart in each operand.
INLINE void put_line(wk_dtype sum, int bytes, strip s, int64_t count, const int64_t *steps, int64_t x_step) {
    if (s.indices.is_wide && steps[INDICES] == 1 && s.down[X] == 1 && x_step == 0) {
        for (int64_t i = 0; i < count; i++)
            put_element(sum, bytes, s.x + index_at(s.indices, i) * bytes, s.source + i * steps[SOURCE] * bytes);
        return;
    }

    for (int64_t i = 0; i < count; i++)
        put_element(sum, bytes, s.x + (index_at(s.indices, i * steps[INDICES]) * s.down[X] + i * x_step) * bytes,
                    s.source + i * steps[SOURCE] * bytes);
}

INLINE void put_in_order(wk_dtype sum, int bytes, strip s) {
    if (has_packed_rows(&s) && s.width > 1) {
        for (int64_t entry = 0; entry < s.entries; entry++) {
            char *to = s.x + index_at(s.indices, entry * s.down[INDICES]) * s.down[X] * bytes;
            const char *from = s.source + entry * s.down[SOURCE] * bytes;
            for (int64_t i = 0; i < s.width; i++) put_element(sum, bytes, to + i * bytes, from + i * bytes);
        }
        return;
    }

    // One line down the only column, or one across each entry.
    const bool down = s.width == 1;
    const int64_t steps[] = {down ? s.down[SOURCE] : s.across[SOURCE], down ? s.down[INDICES] : s.across[INDICES]};
    for (int64_t line = 0; line < (down ? 1 : s.entries); line++) {
        strip from = s;
        from.source += line * s.down[SOURCE] * bytes;
        from.indices.data += line * s.down[INDICES] * (s.indices.is_wide ? 8 : 4);
        put_line(sum, bytes, from, down ? s.entries : s.width, steps, down ? 0 : s.across[X]);
    }
}

static bool adds_halves(const wk_call *call) {
    return call->attributes.index.adds && (call->outputs[0]->dtype == WK_F16 || call->outputs[0]->dtype == WK_BF16);
}

static void put_strip(const wk_call *call, const strip *s) {
    const wk_dtype dtype = call->outputs[0]->dtype;
    if (!call->attributes.index.adds) {
        switch (element_bytes(dtype)) {
        case 1:
            put_in_order(WK_NO_DTYPE, 1, *s);
            return;
        case 2:
            put_in_order(WK_NO_DTYPE, 2, *s);
            return;
        case 4:
            put_in_order(WK_NO_DTYPE, 4, *s);
            return;
        default:
            put_in_order(WK_NO_DTYPE, 8, *s);
            return;
        }
    }

    switch (dtype) {
    case WK_BOOL:
        put_in_order(WK_BOOL, 1, *s);
        return;
    case WK_U8:
    case WK_I8:
        put_in_order(WK_U8, 1, *s);
        return;
    case WK_I16:
        put_in_order(WK_I16, 2, *s);
        return;
    case WK_I32:
    case WK_U32:
        put_in_order(WK_U32, 4, *s);
        return;
    case WK_I64:
        put_in_order(WK_I64, 8, *s);
        return;
    case WK_F32:
        put_in_order(WK_F32, 4, *s);
        return;
    default:
        put_in_order(WK_F64, 8, *s);
        return;
    }
}

static strip strip_at(const put_job *job, int64_t number) {
    const wk_call *call = job->call;
    const int last = job->columns.rank - 1;
    const int64_t column = number % job->strips * job->width;
    const cursor at = cursor_at(&job->columns, VIEWS, number / job->strips * job->columns.sizes[last] + column);

    strip s = {
        .x = element_at(call->outputs[0], at.offsets[X]),
        .source = element_at(call->inputs[SOURCE], at.offsets[SOURCE]),
        .indices = read_indices(call->inputs[INDICES], &call->attributes.index),
        .entries = call->outputs[0]->sizes[0],
        .width = least(job->width, job->columns.sizes[last] - column),
        .down = {call->inputs[SOURCE]->strides[0], call->inputs[INDICES]->strides[0], call->attributes.index.stride},
    };
    s.indices.data = element_at(call->inputs[INDICES], at.offsets[INDICES]);
    for (int view = 0; view < VIEWS; view++) s.across[view] = job->columns.strides[view][last];
    return s;
}

static bool put_task(const void *context, int64_t begin, int64_t end) {
    const put_job *job = context;
    for (int64_t number = begin; number < end; number++) {
        const strip s = strip_at(job, number);
        if (!adds_halves(job->call))
            put_strip(job->call, &s);
        else if (!ISA(add_halves)(job->call->outputs[0]->dtype, &s))
            return false;
    }
    return true;
}

wk_status ISA(put)(const wk_call *call) {
    const wk_status status = ISA(check_range)(call->inputs[INDICES], &call->attributes.index);
    if (status != WK_OK) return status;

    wk_view views[VIEWS] = {*call->inputs[SOURCE], *call->inputs[INDICES], *call->outputs[0]};
    for (int view = 0; view < VIEWS; view++) views[view].sizes[0] = 1;
    put_job job = {call, wk_coalesce((const wk_view *[]){views, views + 1, views + 2}, VIEWS), 1, 1};

    // Columns go together where they lie closer in x than its entries do, or where a column is too little work.
    const int64_t run_length = job.columns.sizes[job.columns.rank - 1];
    const strip first = strip_at(&job, 0);
    if (adds_halves(call) ? has_packed_rows(&first) : first.across[X] < first.down[X] || first.entries < FEW_ENTRIES)
        job.width = least(round_up(divide_up(run_length, wk_get_num_threads()), CACHE_LINE), MAX_STRIP);
    job.strips = divide_up(run_length, job.width);

    const int64_t cycles = first.entries * (ENTRY_CYCLES + least(job.width, run_length) / 4);
    return wk_parallel(put_task, &job, wk_view_numel(views) / run_length * job.strips, cycles);
}
