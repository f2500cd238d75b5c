// LINEAR_ATTENTION: the feature maps, the choice of a kernel, and the one for a few tokens, which works on the state
// where it lies and is bound by reading and writing that.
#include "cpu/kernels/linear_attention.h"

#include "cpu/simd/functions.h"

enum { Q, K, V, LENGTHS };
enum { MOST_SINGLE_TOKENS = 3 };

INLINE floats feature_of(wk_feature_map map, floats x) {
    if (map == WK_FEATURES_IDENTITY) return x;
    return map == WK_FEATURES_RELU ? choose(x < 0, splat(0), x) : choose(x < 0, decay(smaller(splat(0), x)), x + 1);
}

INLINE void map_rows(wk_dtype dtype, wk_feature_map map, float *features, matrix rows) {
    for (int64_t row = 0; row < rows.lines; row++) {
        const char *from = some_lines(rows, row, 1).data;
        for (int64_t i = 0; i < rows.depth; i += LANES, features += LANES)
            store(features, feature_of(map, load_until(dtype, from, i, rows.depth)));
    }
}

void ISA(make_features)(const linear_attention *job, float *features, const wk_view *view, const char *first,
                        int64_t rows) {
    const matrix source = {first, view->dtype, rows, job->dim, view->strides[2], 1};
    if (view->dtype == WK_F32)
        map_rows(WK_F32, job->feature_map, features, source);
    else if (view->dtype == WK_BF16)
        map_rows(WK_BF16, job->feature_map, features, source);
    else
        map_rows(WK_F16, job->feature_map, features, source);
}

void ISA(write_answer)(const linear_attention *job, char *out, const float *sums) {
    const int64_t width = job->value_dim;
    const wk_dtype dtype = job->out->dtype;
    const float factor = job->normalized ? 1 / (sums[width] + job->epsilon) : 1;
    for (int64_t i = 0; i < width; i += LANES) store_until(dtype, out, i, width, load(sums + i) * factor);
}

void ISA(clear_answers)(const linear_attention *job, int64_t line, int64_t begin, int64_t end) {
    const size_t bytes = (size_t)(job->value_dim * float_bytes(job->out->dtype));
    for (int64_t token = begin; token < end; token++)
        for (int64_t member = 0; member < job->group; member++)
            memset(member_row(job, job->out, line, member, token), 0, bytes);
}

static void add_outer_product(float *sums, const float *values, int64_t rows, const float *features, int64_t dim) {
    for (int64_t row = 0; row < rows; row++, sums += dim) {
        const floats value = splat(values[row]);
        for (int64_t i = 0; i < dim; i += LANES)
            store_until(WK_F32, sums, i, dim,
                        multiply_add(value, load(features + i), load_until(WK_F32, sums, i, dim)));
    }
}

// `features` has a row for each query head, and so has `rows`, for a token's values and then for its sums.
static void take_token(const linear_attention *job, int64_t line, int64_t token, float *features, float *rows) {
    const int64_t feature_pitch = round_up(job->dim, LANES);
    const int64_t row_pitch = round_up(job->value_dim + 1, LANES);
    float *state = job->state + line * job->state_floats;

    ISA(make_features)(job, features, job->k, key_row(job->k, line, token), 1);
    copy_packed(rows, WK_F32, key_row(job->v, line, token), job->v->dtype, job->value_dim);
    rows[job->value_dim] = 1;
    add_outer_product(state, rows, job->value_dim + 1, features, job->dim);

    for (int64_t member = 0; member < job->group; member++) ISA(make_features)
    (job, features + member * feature_pitch, job->q, member_row(job, job->q, line, member, token), 1);
    const matrix sums = {(const char *)state, WK_F32, job->value_dim + 1, job->dim, job->dim, 1};
    const matrix queries = {(const char *)features, WK_F32, job->group, job->dim, feature_pitch, 1};
    ISA(dot_lines)(rows, row_pitch, sums, queries);

    for (int64_t member = 0; member < job->group; member++)
        ISA(write_answer)(job, member_row(job, job->out, line, member, token), rows + member * row_pitch);
}

// An item is a line.
static bool tokens_task(const void *context, int64_t begin, int64_t end) {
    const linear_attention *job = context;
    const int64_t feature_floats = job->group * round_up(job->dim, LANES);
    float *features =
        scratch_floats(WK_SCRATCH_TASK, feature_floats + job->group * round_up(job->value_dim + 1, LANES));
    if (!features) return false;

    for (int64_t line = begin; line < end; line++) {
        const int64_t count = key_count(job, line);
        for (int64_t token = 0; token < count; token++)
            take_token(job, line, token, features, features + feature_floats);
        ISA(clear_answers)(job, line, count, job->q->sizes[2]);
    }
    return true;
}

wk_status ISA(linear_attention)(const wk_call *call) {
    const wk_view *q = call->inputs[Q];
    const wk_view *v = call->inputs[V];
    if (call->inputs[LENGTHS]) {
        const wk_status status = ISA(check_indices)(call->op, call->inputs[LENGTHS], v->sizes[2]);
        if (status != WK_OK) return status;
    }

    const linear_attention job = {
        .q = q,
        .k = call->inputs[K],
        .v = v,
        .out = call->outputs[0],
        .lengths = (const int64_t *)data_or_null(call->inputs[LENGTHS]),
        .state = (float *)data_or_null(call->outputs[1]),
        .feature_map = call->attributes.linear_attention.feature_map,
        .epsilon = call->attributes.linear_attention.epsilon,
        .causal = call->attributes.linear_attention.causal,
        .normalized = call->attributes.linear_attention.normalized,
        .lines = v->sizes[0] * v->sizes[1],
        .group = q->sizes[1] / v->sizes[1],
        .dim = q->sizes[3],
        .value_dim = v->sizes[3],
        .state_floats = (v->sizes[3] + 1) * q->sizes[3],
    };
    if (!job.state || !job.causal || q->sizes[2] > MOST_SINGLE_TOKENS) return ISA(linear_attention_in_chunks)(&job);
    return wk_parallel(tokens_task, &job, job.lines, q->sizes[2] * (job.group + 2) * job.state_floats / LANES);
}
