// The dot product of two long vectors. Memory bounds it. The pieces that threads take depend on the length alone.
#include "cpu/kernels/tiles.h"

enum { PIECE = LONG_DOT / 2, SUMS = 4 };

typedef struct dot_job {
    matrix a;
    matrix b;
    double *sums; // of each piece
} dot_job;

INLINE double dot_floats(wk_dtype dtype, const char *a, const char *b, int64_t at, int64_t end) {
    floats sums[SUMS] = {0};
    while (at < end) {
        UNROLLED for (int i = 0; i < SUMS; i++, at += LANES) {
            if (at < end) sums[i] = multiply_add(load_until(dtype, a, at, end), load_until(dtype, b, at, end), sums[i]);
        }
    }
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static double dot_doubles(const double *a, const double *b, int64_t at, int64_t end) {
    f64s sums[SUMS] = {0};
    while (at + SUMS * LANES / 2 <= end) {
        UNROLLED for (int i = 0; i < SUMS; i++, at += LANES / 2) {
            sums[i] = multiply_add_f64((f64s)load(a + at), (f64s)load(b + at), sums[i]);
        }
    }

    const f64s lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double total = 0;
    for (int i = 0; i < LANES / 2; i++) total += lanes[i];
    for (; at < end; at++) total += a[at] * b[at];
    return total;
}

static bool dot_task(const void *context, int64_t begin, int64_t end) {
    const dot_job *job = context;
    const char *a = job->a.data;
    const char *b = job->b.data;

    for (int64_t piece = begin; piece < end; piece++) {
        const int64_t at = piece * PIECE;
        const int64_t stop = least(at + PIECE, job->a.depth);
        job->sums[piece] = job->a.dtype == WK_F64   ? dot_doubles((const double *)a, (const double *)b, at, stop)
                           : job->a.dtype == WK_F32 ? dot_floats(WK_F32, a, b, at, stop)
                                                    : dot_floats(job->a.dtype, a, b, at, stop);
    }
    return true;
}

wk_status ISA(long_dot)(double *result, matrix a, matrix b) {
    const int64_t pieces = divide_up(a.depth, PIECE);
    const dot_job job = {a, b, wk_scratch(WK_SCRATCH_SHARED, (size_t)pieces * sizeof(double))};
    if (!job.sums) return wk_fail_scratch();

    const wk_status status = wk_parallel(dot_task, &job, pieces, PIECE / 4);
    *result = 0;
    for (int64_t i = 0; i < pieces; i++) *result += job.sums[i];
    return status;
}
