// What LINEAR_ATTENTION's two kernels share. Both work on one KV head at a time, which `line` counts over the batch.
#ifndef WICK_CPU_KERNELS_LINEAR_ATTENTION_H
#define WICK_CPU_KERNELS_LINEAR_ATTENTION_H

#include "cpu/kernels/tiles.h"

typedef struct linear_attention {
    const wk_view *q;
    const wk_view *k;
    const wk_view *v;
    const wk_view *out;
    const int64_t *lengths;
    float *state;
    wk_feature_map feature_map;
    float epsilon;
    bool causal;
    bool normalized;

    int64_t lines;
    int64_t group; // query heads for each KV head
    int64_t dim;
    int64_t value_dim;
    int64_t state_floats; // of one line
} linear_attention;

static inline int64_t key_count(const linear_attention *job, int64_t line) {
    return job->lengths ? job->lengths[line / job->k->sizes[1]] : job->k->sizes[2];
}

// A token's row of k or of v.
static inline char *key_row(const wk_view *view, int64_t line, int64_t token) {
    return row_at(view, line / view->sizes[1], line % view->sizes[1], token);
}

// A token's row of q or of the output, in the head that is this member of the line's group.
static inline char *member_row(const linear_attention *job, const wk_view *view, int64_t line, int64_t member,
                               int64_t token) {
    return row_at(view, line / job->k->sizes[1], line % job->k->sizes[1] * job->group + member, token);
}

// The features of `rows` rows of q or of k, from `first` on, as rows of whole vectors.
void ISA(make_features)(const linear_attention *job, float *features, const wk_view *view, const char *first,
                        int64_t rows);

// Writes a query's result from its value_dim sums and the total that follows them.
void ISA(write_answer)(const linear_attention *job, char *out, const float *sums);

// Zeros for a line's queries from `begin` up to `end`.
void ISA(clear_answers)(const linear_attention *job, int64_t line, int64_t begin, int64_t end);

wk_status ISA(linear_attention_in_chunks)(const linear_attention *job);

#endif
