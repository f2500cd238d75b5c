// Every pair of wk_attention's features, with one query, with a few and with many, and for the gradient.
//
// A feature has several choices. Each case is the one, among some random candidates, that holds the most pairs of
// choices that no earlier case held. Its lengths are drawn from around the edges of tiles.
#include <math.h>

#include "support/attention_problem.h"

typedef enum regime { ONE_QUERY, FEW_QUERIES, MANY_QUERIES } regime;

enum { DTYPE, DIM, MASK, SOFTCAP, SHARING, KEYS, CAUSAL, WINDOW, LENGTHS, SCALE, FORM, MASK_FORM, FEATURES };
enum { OWN_KEYS, GROUPED, MULTI_QUERY };
enum { AS_MANY_KEYS, MORE_KEYS, FAR_MORE_KEYS, FEWER_KEYS };
enum { MOST_CHOICES = 12, CANDIDATES = 300, MOST_CASES = 200 };

static const int64_t DIMS[] = {32, 64, 80, 96, 128, 256, 512, 20, 136, 200, 264, 400};
static const int64_t EDGES[] = {8, 16, 32, 64, 96, 128, 192, 256};
static const double SCALES[] = {0, 0.6, -1.3}; // times the default

static const struct {
    layout kind;
    int rank;
} FORMS[] = {{PACKED, 0}, {HEADS_LAST, 0}, {OFFSET, 0}, {PADDED, 0}, {TRANSPOSED, 0}, {PACKED, 2}, {SPACED, 3}};

static const struct {
    const char *axes;
    layout kind;
} MASK_FORMS[] = {{"BHLK", PACKED},     {"B11K", PACKED}, {"LK", PADDED},
                  {"1HLK", TRANSPOSED}, {"BHL1", PACKED}, {"B1LK", OFFSET}};

static const int CHOICES[FEATURES] = {
    [DTYPE] = 3,
    [DIM] = COUNT(DIMS),
    [MASK] = MASK_KIND_COUNT,
    [SOFTCAP] = 2,
    [SHARING] = 3,
    [KEYS] = FEWER_KEYS + 1,
    [CAUSAL] = 3,
    [WINDOW] = 2,
    [LENGTHS] = 3,
    [SCALE] = COUNT(SCALES),
    [FORM] = COUNT(FORMS),
    [MASK_FORM] = COUNT(MASK_FORMS),
};

typedef struct selection {
    int of[FEATURES];
} selection;

typedef struct coverage {
    bool holds[FEATURES][MOST_CHOICES][FEATURES][MOST_CHOICES];
} coverage;

static int choices_in(regime queries, int feature) {
    return feature == KEYS && queries == ONE_QUERY ? FEWER_KEYS : CHOICES[feature];
}

// A GPU compiles a kernel for each dtype, head size, kind of mask and use of a cap, so two of these follow from the
// other two.
static selection random_selection(regime queries) {
    selection choice;
    for (int feature = 0; feature < FEATURES; feature++)
        choice.of[feature] = (int)random_below(choices_in(queries, feature));
    choice.of[DTYPE] = (choice.of[DIM] + choice.of[MASK] + (int)queries) % 3;
    choice.of[SOFTCAP] = (choice.of[DIM] + choice.of[MASK] / 2 + (int)queries) % 2;
    return choice;
}

// Counts the pairs in a selection that are not yet covered, and may cover them.
static int new_pairs(coverage *covered, const selection *choice, bool cover) {
    const int features = choice->of[MASK] == NO_MASK ? MASK_FORM : FEATURES;
    int count = 0;
    for (int a = 0; a < features; a++) {
        for (int b = a + 1; b < features; b++) {
            bool *holds = &covered->holds[a][choice->of[a]][b][choice->of[b]];
            count += !*holds;
            *holds |= cover;
        }
    }
    return count;
}

// No form of mask goes with NO_MASK.
static int count_pairs(regime queries) {
    int count = -CHOICES[MASK_FORM];
    for (int a = 0; a < FEATURES; a++)
        for (int b = a + 1; b < FEATURES; b++) count += choices_in(queries, a) * choices_in(queries, b);
    return count;
}

static selection best_candidate(coverage *covered, regime queries) {
    selection best = {0};
    int most = -1;
    for (int i = 0; i < CANDIDATES; i++) {
        const selection candidate = random_selection(queries);
        const int count = new_pairs(covered, &candidate, false);
        if (count <= most) continue;
        most = count;
        best = candidate;
    }
    return best;
}

// On an edge or next to one, from `least` to `most`; any such number where no edge is near.
static int64_t near_an_edge(int64_t least, int64_t most) {
    for (int attempt = 0; attempt < 20; attempt++) {
        const int64_t edge = EDGES[random_below(COUNT(EDGES))];
        const int64_t size = edge - 1 + random_below(3);
        if (size >= least && size <= most) return size;
    }
    return least + random_below(most - least + 1);
}

static void choose_heads(attention_problem *p, int sharing, regime queries) {
    static const int64_t groups[] = {2, 3, 4, 7, 8, 12};
    const int64_t group = groups[random_below(queries == ONE_QUERY ? 6 : queries == FEW_QUERIES ? 4 : 2)];

    p->kv_heads = sharing == MULTI_QUERY ? 1 : 2;
    p->heads = sharing == OWN_KEYS ? p->kv_heads : group * p->kv_heads;
}

static void choose_lengths(attention_problem *p, int keys, regime queries) {
    const int64_t group = p->heads / p->kv_heads;
    if (queries == ONE_QUERY) p->length = 1;
    if (queries == FEW_QUERIES) p->length = 2 + random_below(15 / group - 1);
    if (queries == MANY_QUERIES) p->length = near_an_edge(65, p->dim * p->heads > 512 ? 65 : 129);

    if (keys == AS_MANY_KEYS) p->keys = p->length;
    if (keys == MORE_KEYS) p->keys = near_an_edge(p->length + 1, p->length + 128);
    if (keys == FAR_MORE_KEYS) p->keys = (queries == MANY_QUERIES ? 192 : 768) + near_an_edge(1, 129);
    if (keys == FEWER_KEYS) p->keys = near_an_edge(1, p->length - 1);
}

static attention_problem problem_of(const selection *choice, regime queries) {
    static const wk_dtype length_dtypes[] = {0, WK_I64, WK_I32};
    static const double caps[] = {0.7, 2, 30};
    const int *of = choice->of;
    const layout kind = FORMS[of[FORM]].kind;

    attention_problem p = {
        .dim = DIMS[of[DIM]],
        .batch = FORMS[of[FORM]].rank == 2 ? 1 : 2,
        .causal = of[CAUSAL] == 1,
        .is_causal = of[CAUSAL] == 2,
        .scale = SCALES[of[SCALE]] / sqrt((double)DIMS[of[DIM]]),
        .softcap = of[SOFTCAP] ? caps[random_below(COUNT(caps))] : 0,
        .length_dtype = length_dtypes[of[LENGTHS]],
        .layouts = {kind, kind, kind},
        .rank = FORMS[of[FORM]].rank,
        .mask = (mask_kind)of[MASK],
        .mask_axes = MASK_FORMS[of[MASK_FORM]].axes,
        .mask_layout = MASK_FORMS[of[MASK_FORM]].kind,
        .marked = true,
    };
    choose_heads(&p, of[SHARING], queries);
    choose_lengths(&p, of[KEYS], queries);

    const int64_t reach = p.is_causal ? p.length : p.keys;
    if (of[WINDOW]) p.window = near_an_edge(1, reach > 1 ? reach - 1 : 1);
    p.key_lengths[0] = (double)(p.keys - random_below(p.keys / 4 + 1));
    p.key_lengths[1] = (double)near_an_edge(0, p.keys);
    return p;
}

static void check_every_pair(regime queries, bool differentiated) {
    coverage covered = {0};
    int missing = count_pairs(queries);

    for (int i = 0; i < MOST_CASES && missing > 0; i++) {
        const selection choice = best_candidate(&covered, queries);
        attention_problem problem = problem_of(&choice, queries);
        problem.differentiated = differentiated;
        problem.grad_layout = problem.layouts[0];
        check_attention(WK_F16 + choice.of[DTYPE], &problem);
        missing -= new_pairs(&covered, &choice, true);
    }
    assert_int_equal(missing, 0);
}

static void one_query(void) {
    check_every_pair(ONE_QUERY, false);
}

static void a_few_queries(void) {
    check_every_pair(FEW_QUERIES, false);
}

static void many_queries_and_their_gradients(void) {
    check_every_pair(MANY_QUERIES, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(one_query), TEST(a_few_queries), TEST(many_queries_and_their_gradients)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
