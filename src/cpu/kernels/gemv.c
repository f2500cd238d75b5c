// Products with few tokens: sharing out the weights so that each thread streams long stretches of memory.
#include "cpu/kernels/linear.h"

enum { GROUP = 16, BLOCK_GROUPS = 64, BLOCK = GROUP * BLOCK_GROUPS, BYTES_PER_CYCLE = 4 };

static int64_t streaming_cycles(const product *work, int64_t elements) {
    return elements * float_bytes(work->weights[0].dtype) / BYTES_PER_CYCLE + elements * work->x.lines / LANES;
}

// An item is a group of features.
static bool gemv_task(const void *context, int64_t begin, int64_t end) {
    const product *work = context;
    const int64_t tokens = work->x.lines;

    float *sums = scratch_floats(WK_SCRATCH_TASK, 2 * tokens * BLOCK);
    if (!sums) return false;
    float *up_sums = sums + tokens * BLOCK;

    while (begin < end) {
        stretch place = features_of(work, GROUP, begin, least(end - begin, BLOCK_GROUPS));
        ISA(dot_lines)(sums, BLOCK, some_lines(work->weights[place.output], place.first, place.count), work->x);
        if (work->gated)
            ISA(dot_lines)(up_sums, BLOCK, some_lines(work->weights[1], place.first, place.count), work->x);

        place.tokens = tokens;
        ISA(finish)(work, &place, sums, up_sums, BLOCK);
        begin += divide_up(place.count, GROUP);
    }
    return true;
}

wk_status ISA(gemv)(const product *work) {
    const int64_t elements = work->x.depth * GROUP * (work->gated ? 2 : 1);
    return wk_parallel(gemv_task, work, feature_groups(work, GROUP), streaming_cycles(work, elements));
}

// A weight that is packed across its lines is cut along the depth too, or each thread would get only a sliver of every
// row. The cuts depend on the shape alone, so the sums do not depend on the number of threads.
enum { STRIP = 4096, LEAST_SLAB = 64, WANTED_PIECES = 32 };

typedef struct across_job {
    const product *work;
    int64_t strips;
    int64_t slabs;
    int64_t slab_depth;
    int64_t stride;
    float *partial_sums; // [slabs][tokens][stride]
} across_job;

static bool mix_task(const void *context, int64_t begin, int64_t end) {
    const across_job *job = context;
    const product *work = job->work;

    for (int64_t item = begin; item < end; item++) {
        const int64_t slab = item / job->strips;
        const int64_t first = item % job->strips * STRIP;
        const matrix weight = some_depth(work->weights[0], slab * job->slab_depth, job->slab_depth);
        const matrix x = some_depth(work->x, slab * job->slab_depth, job->slab_depth);

        float *sums = job->partial_sums + slab * x.lines * job->stride + first;
        ISA(mix_lines)(sums, job->stride, some_lines(weight, first, STRIP), x);
    }
    return true;
}

// An item is a vector of features.
static bool total_task(const void *context, int64_t begin, int64_t end) {
    const across_job *job = context;
    const int64_t tokens = job->work->x.lines;

    stretch place = features_of(job->work, LANES, begin, end - begin);
    float *totals = job->partial_sums + place.first;
    for (int64_t token = 0; token < tokens; token++) {
        float *sums = totals + token * job->stride;
        for (int64_t slab = 1; slab < job->slabs; slab++)
            for (int64_t i = 0; i < place.count; i += LANES)
                store(sums + i, load(sums + i) + load(sums + slab * tokens * job->stride + i));
    }

    place.tokens = tokens;
    ISA(finish)(job->work, &place, totals, totals, job->stride);
    return true;
}

wk_status ISA(gemv_across)(const product *work) {
    const matrix weight = work->weights[0];
    across_job job = {.work = work, .strips = divide_up(weight.lines, STRIP), .stride = round_up(weight.lines, LANES)};
    job.slab_depth = round_up(divide_up(weight.depth, divide_up(WANTED_PIECES, job.strips)), LEAST_SLAB);
    job.slabs = divide_up(weight.depth, job.slab_depth);

    job.partial_sums = scratch_floats(WK_SCRATCH_SHARED, job.slabs * work->x.lines * job.stride);
    if (!job.partial_sums) return wk_fail_scratch();

    const int64_t cycles = streaming_cycles(work, least(STRIP, weight.lines) * job.slab_depth);
    const wk_status status = wk_parallel(mix_task, &job, job.slabs * job.strips, cycles);
    if (status != WK_OK) return status;
    return wk_parallel(total_task, &job, job.stride / LANES, 4 * job.slabs * work->x.lines);
}
