// CLASS_LOSS and its gradient. A thread takes whole rows, and makes its passes over one while it is in the cache. Sums
// run in f32 lanes over short blocks and in f64 across them, and the rows' losses are added in order.
#include "cpu/kernels/reals.h"
#include "cpu/simd/functions.h"

enum { SUM_BLOCK = 64 * LANES, ROW_CYCLES = 100 };

typedef struct classes_job {
    const wk_call *call;
    const wk_view *x;
    const wk_view *weights;
    const int64_t *targets;
    int64_t classes;
    int64_t ignored;
    bool logits;
    double smoothing;
    double *losses; // of each row, where they are summed
} classes_job;

typedef struct tally {
    double largest;
    double sum;     // of exp(x - largest)
    double below;   // for smoothing: the weighted sum of largest - x,
    double weights; // and that of the weights
} tally;

INLINE tally tally_floats(wk_dtype dtype, const classes_job *job, int64_t row) {
    const char *x = element_at(job->x, row * job->x->strides[0]);
    const char *next = element_at(job->x, least(row + 1, job->x->sizes[0] - 1) * job->x->strides[0]);
    const char *weights = data_or_null(job->weights);
    const int64_t width = job->classes;
    const bool smooths = job->smoothing > 0;

    floats even = splat(-INFINITY);
    floats odd = even;
    int64_t i = 0;
    for (; i + LANES + LANES <= width; i += LANES + LANES) {
        even = larger(even, load_as(dtype, x, i));
        odd = larger(odd, load_as(dtype, x, i + LANES));
    }
    for (; i < width; i += LANES)
        even = larger(even, first_lanes(load_until(dtype, x, i, width), width - i, -INFINITY));
    const float largest = largest_lane(larger(even, odd));

    tally found = {.largest = largest};
    for (int64_t start = 0; start < width; start += SUM_BLOCK) {
        floats sums[3] = {{0}};
        for (i = start; i < least(width, start + SUM_BLOCK); i += LANES) {
            const floats offset = load_until(dtype, x, i, width) - largest;
            __builtin_prefetch(next + i * float_bytes(dtype), 0, 2);
            sums[0] += first_lanes(decay(offset), width - i, 0);
            if (!smooths) continue;

            const floats weight = weights ? load_until(WK_F32, weights, i, width) : first_lanes(splat(1), width - i, 0);
            sums[1] -= weight * first_lanes(offset, width - i, 0);
            sums[2] += weight;
        }
        const floats totals = sum_lanes_of_four(sums[0], sums[1], sums[2], sums[2]);
        found = (tally){largest, found.sum + totals[0], found.below + totals[1], found.weights + totals[2]};
    }
    return found;
}

static tally tally_doubles(const classes_job *job, int64_t row) {
    const double *x = (const double *)element_at(job->x, row * job->x->strides[0]);
    tally found = {.largest = x[0]};
    for (int64_t i = 1; i < job->classes; i++) found.largest = x[i] > found.largest ? x[i] : found.largest;
    for (int64_t i = 0; i < job->classes; i++) {
        const double weight = real_at(job->weights, i, 1);
        found.sum += exp(x[i] - found.largest);
        found.below += weight * (found.largest - x[i]);
        found.weights += weight;
    }
    return found;
}

// Also writes the row's record.
static double row_loss(const classes_job *job, int64_t row) {
    const double picked = real_at(job->x, row * job->x->strides[0] + job->targets[row], 0);
    const double hit = (1 - job->smoothing) * real_at(job->weights, job->targets[row], 1);
    if (!job->logits) return -picked * hit;

    const wk_dtype dtype = job->x->dtype;
    const tally found = dtype == WK_F64   ? tally_doubles(job, row)
                        : dtype == WK_F32 ? tally_floats(WK_F32, job, row)
                                          : tally_floats(dtype, job, row);
    const double shift = log(found.sum);
    const double share = job->smoothing / (double)job->classes;
    set_real(job->call->outputs[1], 2 * row, found.largest);
    set_real(job->call->outputs[1], 2 * row + 1, (hit + share * found.weights) / found.sum);
    return hit * (found.largest - picked + shift) + (share > 0 ? share * (found.below + found.weights * shift) : 0);
}

static bool losses_task(const void *context, int64_t begin, int64_t end) {
    const classes_job *job = context;
    for (int64_t row = begin; row < end; row++) {
        const double loss = job->targets[row] == job->ignored ? 0 : row_loss(job, row);
        if (job->losses)
            job->losses[row] = loss;
        else
            set_real(job->call->outputs[0], row, loss);
    }
    return true;
}

static classes_job job_of(const wk_call *call) {
    const wk_view *x = call->inputs[WK_LOSS_X];
    return (classes_job){
        .call = call,
        .x = x,
        .weights = call->inputs[WK_LOSS_WEIGHTS],
        .targets = (const int64_t *)element_at(call->inputs[WK_LOSS_TARGETS], 0),
        .classes = x->sizes[1],
        .ignored = call->attributes.loss.classes.ignored,
        .logits = call->attributes.loss.classes.logits,
        .smoothing = call->attributes.loss.classes.smoothing,
    };
}

static bool counts(const classes_job *job, int64_t row) {
    return job->targets[row] != job->ignored && (uint64_t)job->targets[row] < (uint64_t)job->classes;
}

wk_status ISA(class_loss)(const wk_call *call) {
    classes_job job = job_of(call);
    const int64_t rows = job.x->sizes[0];
    double divisor = 0;
    for (int64_t row = 0; row < rows; row++) {
        if (counts(&job, row))
            divisor += real_at(job.weights, job.targets[row], 1);
        else if (job.targets[row] != job.ignored)
            return wk_fail_index(job.logits ? WK_OP_CROSS_ENTROPY : WK_OP_NLL_LOSS, job.targets[row], job.classes - 1);
    }

    if (call->attributes.loss.classes.reduces) {
        job.losses = wk_scratch(WK_SCRATCH_SHARED, (size_t)rows * sizeof *job.losses);
        if (!job.losses) return wk_fail_scratch();
    }
    const wk_status status = wk_parallel(losses_task, &job, rows, ROW_CYCLES + (job.logits ? job.classes : 0));
    if (status != WK_OK || !job.losses) return status;

    double total = 0;
    for (int64_t row = 0; row < rows; row++) total += job.losses[row];
    set_real(call->outputs[0], 0, call->attributes.loss.classes.averages ? total / divisor : total);
    set_real(call->outputs[1], 2 * rows, divisor);
    return WK_OK;
}

// Apart from the target's, an element's gradient is (exp(x - largest) * factor - share * weight) * scale.
typedef struct slopes {
    double largest;
    double factor;
    double share;
    double scale;
} slopes;

static double slope_at(const classes_job *job, int64_t row, int64_t index, slopes by) {
    const double x = real_at(job->x, row * job->x->strides[0] + index, 0);
    return exp(x - by.largest) * by.factor - by.share * real_at(job->weights, index, 1);
}

INLINE void write_floats(wk_dtype dtype, const classes_job *job, int64_t row, char *out, slopes by) {
    const char *x = element_at(job->x, row * job->x->strides[0]);
    const char *weights = by.share > 0 ? data_or_null(job->weights) : NULL;
    const int64_t width = job->classes;
    const float largest = (float)by.largest;
    const floats factor = splat((float)by.factor);
    const floats share = splat((float)-by.share);
    const float scale = (float)by.scale;

    for (int64_t i = 0; i < width; i += LANES) {
        const floats taken = weights ? load_until(WK_F32, weights, i, width) * share : share;
        const floats slope = multiply_add(decay(load_until(dtype, x, i, width) - largest), factor, taken);
        store_until(dtype, out, i, width, slope * scale);
    }
}

static void row_gradient(const classes_job *job, int64_t row) {
    const wk_view *out = job->call->outputs[0];
    const wk_view *records = job->call->inputs[WK_LOSS_RECORDS];
    const wk_loss_attributes *how = &job->call->attributes.loss;
    const int64_t start = row * out->strides[0];
    if (!counts(job, row) || !job->logits) memset(element_at(out, start), 0, wk_dtype_bytes(out->dtype, job->classes));
    if (!counts(job, row)) return;

    const int64_t target = job->targets[row];
    const double scale = real_at(job->call->inputs[WK_LOSS_GRADIENT], how->classes.reduces ? 0 : row, 0) /
                         real_at(how->classes.averages ? records : NULL, 2 * job->x->sizes[0], 1);
    double slope = (job->smoothing - 1) * real_at(job->weights, target, 1);
    if (job->logits) {
        const slopes by = {real_at(records, 2 * row, 0), real_at(records, 2 * row + 1, 0),
                           job->smoothing / (double)job->classes, scale};
        slope += slope_at(job, row, target, by);
        if (out->dtype == WK_F64)
            for (int64_t i = 0; i < job->classes; i++) set_real(out, start + i, slope_at(job, row, i, by) * scale);
        else if (out->dtype == WK_F32)
            write_floats(WK_F32, job, row, element_at(out, start), by);
        else
            write_floats(out->dtype, job, row, element_at(out, start), by);
    }
    set_real(out, start + target, slope * scale);
}

static bool gradients_task(const void *context, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++) row_gradient(context, row);
    return true;
}

wk_status ISA(class_loss_gradient)(const wk_call *call) {
    const classes_job job = job_of(call);
    return wk_parallel(gradients_task, &job, job.x->sizes[0], ROW_CYCLES + job.classes);
}
