// Describes a case of wk_attention, makes its operands and holds the result to the reference.
#ifndef WICK_TESTS_SUPPORT_ATTENTION_PROBLEM_H
#define WICK_TESTS_SUPPORT_ATTENTION_PROBLEM_H

#include "support/array.h"

enum { MAX_ATTENTION_BATCH = 6 };

typedef enum mask_kind { NO_MASK, BOOL_MASK, ADDED_MASK, F32_MASK, MASK_KIND_COUNT } mask_kind;

typedef struct attention_problem {
    int64_t heads;
    int64_t kv_heads;
    int64_t length;
    int64_t keys;
    int64_t dim;
    int64_t batch; // 1 by default
    bool causal;
    bool is_causal;
    int64_t window;
    double scale;
    double softcap;
    wk_dtype length_dtype; // none for no key lengths
    double key_lengths[MAX_ATTENTION_BATCH];
    layout layouts[3]; // of q, k and v
    int rank;          // 2 or 3 for heads that lie side by side

    // A mask hides a third of the keys at random, every key from some queries, and the first or the last half from
    // others. Its axes are spelled as in "B11K" or "LK", from B, H, L, K and 1; "BHLK" by default.
    mask_kind mask;
    const char *mask_axes;
    layout mask_layout;
    double hidden; // what an added mask holds for a hidden key; minus infinity by default

    // In every other channel, a key's value is 1 in a single one and 0 elsewhere. One key too many or too few then
    // shows even in bf16, where among random values it would drown in the rounding.
    bool marked;

    // The tables of relative terms have a row for each distance, or `buckets` rows that are dealt out at random.
    bool relative_keys;
    bool relative_queries;
    bool one_table; // for all heads
    int64_t buckets;
    layout table_layout;

    bool differentiated; // the gradients of q, k and v are checked too
    layout grad_layout;
} attention_problem;

// Each of these begins a case. NaN lies past each key length.
void check_attention(wk_dtype dtype, const attention_problem *problem);
void check_attention_in_every_dtype(attention_problem problem);

#define CHECK(query_heads, ...) check_attention_in_every_dtype((attention_problem){.heads = query_heads, __VA_ARGS__})

// For uploaded arrays. `lengths` and `mask` may be NULL.
void check_attention_of(const array *q, const array *k, const array *v, const array *lengths, const array *mask,
                        wk_attention_options options);

#endif
