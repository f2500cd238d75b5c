// Picks a token from logits. Every step is linear in the vocabulary, and keeps the candidates in the order of their
// ids, so that a draw gives the same token from a shortlist as from the whole row.
#include "text/sampler.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <wick/functional.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/number.h"
#include "core/options.h"
#include "text/sampler_random.h"

enum {
    // A shortlist reaches past top-k, for logits that tie with the last one kept and for those that a penalty lowers.
    TIE_MARGIN = 14,
    PENALTY_MARGIN = 64,
    CHEAP_SHORTLIST = 128, // a GPU selects so many about as soon as fewer

    // Ids pass through f32.
    MAX_VOCABULARY = 1 << 24,

    // Top-p groups weights, which are from 0 to 1, by their exponent and the first four bits of their fraction.
    BUCKET_SHIFT = 19,
    BUCKETS = (0x3f800000 >> BUCKET_SHIFT) + 1,
};

// A device's sums of weights are trusted to this share of their total, which is some ten times their rounding.
static const double SUM_ERROR = 1e-5;

typedef struct candidate {
    int32_t id;
    float value; // a logit at first, and later a weight
} candidate;

typedef struct candidate_list {
    candidate *items;
    size_t count;
} candidate_list;

struct wk_sampler {
    wk_sampler_options options;
    uint64_t random;

    // Scratch, with `room` entries in each.
    size_t room;
    candidate *candidates;
    candidate *spare;
    float *values;

    // For wk_sampler_pick with a penalty on all of a growing history: each of its first `followed` tokens, once.
    size_t followed;
    size_t distinct_count;
    int32_t *distinct; // with room for the vocabulary; `is_listed` follows it
    uint8_t *is_listed;
};

static bool is_greedy(const wk_sampler *sampler) {
    return sampler->options.temperature == 0;
}

static wk_status check_options(const wk_sampler_options *options) {
    if (!(options->temperature >= 0 && isfinite(options->temperature)))
        return wk_fail(WK_INVALID, "the temperature must be 0 or more, not %g", options->temperature);
    if (!(options->top_p >= 0 && options->top_p <= 1))
        return wk_fail(WK_INVALID, "top-p must be from 0 to 1, not %g", options->top_p);

    // It is applied in f32, where one that rounds to 0 would make NaN of a logit of 0.
    if (options->repeat_penalty != 0 && !((float)options->repeat_penalty > 0 && isfinite(options->repeat_penalty)))
        return wk_fail(WK_INVALID, "the repeat penalty must be above 0, not %g", options->repeat_penalty);
    if (options->top_k < 0) return wk_fail(WK_INVALID, "top-k must be 0 or more, not %" PRId64, options->top_k);
    if (options->repeat_last_n < 0)
        return wk_fail(WK_INVALID, "repeat-last-n must be 0 or more, not %" PRId64, options->repeat_last_n);
    return WK_OK;
}

wk_sampler *wk_sampler_new(const wk_sampler_options *given) {
    wk_sampler_options options;
    if (wk_read_options("wk_sampler_new", &options, sizeof options, given) != WK_OK) return NULL;
    if (check_options(&options) != WK_OK) return NULL;

    if (options.top_p == 0) options.top_p = 1;
    if (options.repeat_penalty == 0) options.repeat_penalty = 1;
    if (options.temperature == 0) options.top_k = 1;

    wk_sampler *sampler = malloc(sizeof *sampler);
    if (sampler)
        *sampler = (wk_sampler){.options = options, .random = options.seed};
    else
        wk_fail(WK_NO_MEMORY, "wk_sampler_new: out of memory");
    return sampler;
}

wk_sampler_options wk_sampler_settings(const wk_sampler *sampler) {
    wk_sampler_options settings = sampler->options;
    settings.seed = sampler->random;
    return settings;
}

void wk_sampler_seed(wk_sampler *sampler, uint64_t seed) {
    sampler->random = seed;
}

void wk_sampler_free(wk_sampler *sampler) {
    if (!sampler) return;

    free(sampler->candidates);
    free(sampler->distinct);
    free(sampler);
}

// The device's half

int64_t wk_sampler_shortlist_size(const wk_sampler *sampler, int64_t vocabulary) {
    const wk_sampler_options *options = &sampler->options;

    // A penalty below 1 raises logits, so any token might overtake the shortlist.
    if (!options->top_k || options->top_k > WK_MAX_SHORTLIST || options->repeat_penalty < 1) return 0;

    int64_t size = options->top_k;
    if (!is_greedy(sampler)) size += TIE_MARGIN;
    if (options->repeat_penalty > 1) size += PENALTY_MARGIN;

    // The further down, the more 16-bit logits tie.
    const int64_t roomy = 2 * options->top_k < CHEAP_SHORTLIST ? 2 * options->top_k : CHEAP_SHORTLIST;
    if (!is_greedy(sampler) && size < roomy && roomy < vocabulary) size = roomy;
    return size <= WK_MAX_SHORTLIST && size < vocabulary ? size : 0;
}

int64_t wk_sampler_summed_size(const wk_sampler *sampler, int64_t vocabulary) {
    const wk_sampler_options *options = &sampler->options;
    if (options->top_k || options->repeat_penalty != 1 || vocabulary <= WK_MAX_SHORTLIST) return 0;
    return options->top_p < 1 ? WK_MAX_SHORTLIST : 1;
}

// wk_topk for k = 1 by way of the quicker wk_argmax. The value is needed too, to tell whether it is NaN.
static wk_selection largest(wk_tensor *logits) {
    wk_tensor *indices = wk_argmax(logits, 1, true);
    if (wk_size(logits, 0) > 1) return (wk_selection){wk_gather(logits, 1, indices), indices};

    // One sequence makes do with a kernel that the model has compiled already.
    return (wk_selection){wk_reshape(wk_embedding(indices, wk_transpose(logits, 0, 1)), WK_SHAPE(1, 1)), indices};
}

wk_tensor *wk_shortlist(wk_tensor *logits, int64_t size) {
    if (wk_check(logits) != WK_OK) return wk_error_tensor();
    wk_scope scope = wk_scope_begin();

    const wk_selection top = size == 1 ? largest(logits) : wk_topk(logits, size, 1, true);
    wk_tensor *shortlist = wk_empty(wk_device_of(logits), WK_F32, WK_SHAPE(wk_size(logits, 0), 2, size));
    if (wk_check(wk_copy_(wk_select(shortlist, 1, 0), top.values)) != WK_OK ||
        wk_check(wk_copy_(wk_select(shortlist, 1, 1), top.indices)) != WK_OK)
        shortlist = wk_error_tensor();
    return wk_scope_keep(scope, shortlist);
}

// The host's half

static int compare_ids(const void *left, const void *right) {
    const int32_t a = ((const candidate *)left)->id;
    const int32_t b = ((const candidate *)right)->id;
    return (a > b) - (a < b);
}

// The least likely first, and among equals the highest id.
static int compare_weights(const void *left, const void *right) {
    const float a = ((const candidate *)left)->value;
    const float b = ((const candidate *)right)->value;
    return a == b ? compare_ids(right, left) : a < b ? -1 : 1;
}

// In a whole row, each is at its id.
static candidate *find(candidate_list list, int32_t id) {
    if ((size_t)id < list.count && list.items[id].id == id) return &list.items[id];
    return bsearch(&(candidate){.id = id}, list.items, list.count, sizeof *list.items, compare_ids);
}

static wk_status reserve(wk_sampler *sampler, size_t count) {
    if (count <= sampler->room) return WK_OK;

    candidate *scratch = malloc(count * (2 * sizeof(candidate) + sizeof(float)));
    if (!scratch) return wk_fail(WK_NO_MEMORY, "out of memory for sampling from %zu logits", count);

    free(sampler->candidates);
    sampler->room = count;
    sampler->candidates = scratch;
    sampler->spare = scratch + count;
    sampler->values = (float *)(scratch + 2 * count);
    return WK_OK;
}

static wk_status fail_on_logit(float value) {
    return wk_fail(WK_INVALID, "cannot sample from logits that hold %s; the weights may be damaged, or overflow f16",
                   isnan(value) ? "NaN" : "infinity");
}

static wk_status load_shortlist(wk_sampler *sampler, const float *shortlist, size_t size, candidate_list *list) {
    if (!(shortlist[0] < INFINITY)) return fail_on_logit(shortlist[0]);
    if (reserve(sampler, size) != WK_OK) return WK_NO_MEMORY;

    for (size_t i = 0; i < size; i++) sampler->candidates[i] = (candidate){(int32_t)shortlist[size + i], shortlist[i]};
    qsort(sampler->candidates, size, sizeof *sampler->candidates, compare_ids);
    *list = (candidate_list){sampler->candidates, size};
    return WK_OK;
}

static wk_status load_row(wk_sampler *sampler, wk_logits_row source, candidate_list *list) {
    const size_t vocabulary = (size_t)wk_size(source.logits, 1);
    if (reserve(sampler, vocabulary) != WK_OK) return WK_NO_MEMORY;

    wk_scope scope = wk_scope_begin();
    wk_tensor *row = wk_cast(wk_select(source.logits, 0, source.row), WK_F32);
    const wk_status status = wk_read(row, sampler->values, vocabulary * sizeof *sampler->values);
    wk_scope_end(scope);
    if (status != WK_OK) return status;

    for (size_t id = 0; id < vocabulary; id++) {
        if (!(sampler->values[id] < INFINITY)) return fail_on_logit(sampler->values[id]);
        sampler->candidates[id] = (candidate){(int32_t)id, sampler->values[id]};
    }
    *list = (candidate_list){sampler->candidates, vocabulary};
    return WK_OK;
}

// A token is penalised once however often it was seen, so each new value is made from the old one, kept in `values`.
static void penalise(wk_sampler *sampler, candidate_list list, const int32_t *history, size_t count) {
    const float penalty = (float)sampler->options.repeat_penalty;
    if (penalty == 1) return;

    for (size_t i = 0; i < list.count; i++) sampler->values[i] = list.items[i].value;

    const size_t last_n = (size_t)sampler->options.repeat_last_n;
    for (size_t i = last_n && last_n < count ? count - last_n : 0; i < count; i++) {
        candidate *seen = find(list, history[i]);
        if (!seen) continue;

        const float logit = sampler->values[seen - list.items];
        seen->value = logit < 0 ? logit * penalty : logit / penalty;
    }
}

// Keeps the k largest values so far in a heap with the least on top, which most values then fail to enter.
static float kth_largest(candidate_list list, size_t k, float *heap) {
    for (size_t i = 0; i < k; i++) heap[i] = -INFINITY;

    for (size_t i = 0; i < list.count; i++) {
        const float value = list.items[i].value;
        if (value <= heap[0]) continue;

        size_t hole = 0;
        for (size_t child = 1; child < k; child = 2 * hole + 1) {
            if (child + 1 < k && heap[child + 1] < heap[child]) child++;
            if (heap[child] >= value) break;
            heap[hole] = heap[child];
            hole = child;
        }
        heap[hole] = value;
    }
    return heap[0];
}

// Returns the least logit that is kept.
static float keep_top_k(wk_sampler *sampler, candidate_list *list) {
    const size_t k = (size_t)sampler->options.top_k;
    if (!k || k > list->count) return -INFINITY;

    const float least = kth_largest(*list, k, sampler->values);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].value >= least) list->items[kept++] = list->items[i];
    list->count = kept;
    return least;
}

// Gives no weight to the least likely tokens that together have at most `spare` of it, and returns what they had. Whole
// buckets go unsorted; only the one in which the limit falls is sorted.
static double drop_tail(wk_sampler *sampler, candidate_list list, double spare, int32_t best) {
    double masses[BUCKETS] = {0};
    for (size_t i = 0; i < list.count; i++)
        masses[wk_float_bits(list.items[i].value) >> BUCKET_SHIFT] += list.items[i].value;

    double dropped = 0;
    uint32_t boundary = 0;
    while (boundary < BUCKETS - 1 && dropped + masses[boundary] <= spare) dropped += masses[boundary++];

    size_t count = 0;
    for (size_t i = 0; i < list.count; i++) {
        const uint32_t bucket = wk_float_bits(list.items[i].value) >> BUCKET_SHIFT;
        if (bucket == boundary && list.items[i].id != best)
            sampler->spare[count++] = (candidate){(int32_t)i, list.items[i].value};
        if (bucket < boundary) list.items[i].value = 0;
    }

    qsort(sampler->spare, count, sizeof *sampler->spare, compare_weights);
    for (size_t i = 0; i < count && dropped + sampler->spare[i].value <= spare; i++) {
        dropped += sampler->spare[i].value;
        list.items[sampler->spare[i].id].value = 0;
    }
    return dropped;
}

// Turns the logits into weights, and returns their sum.
static double weigh(const wk_sampler *sampler, candidate_list list, candidate best) {
    const double temperature = sampler->options.temperature;
    double total = 0;
    for (size_t i = 0; i < list.count; i++) {
        list.items[i].value = expf((float)(((double)list.items[i].value - best.value) / temperature));
        total += list.items[i].value;
    }
    return total;
}

static int32_t draw_by_weight(wk_sampler *sampler, candidate_list list, double total, int32_t best) {
    double left = wk_next_uniform(&sampler->random) * total;
    for (size_t i = 0; i < list.count; i++) {
        left -= list.items[i].value;
        if (left < 0) return list.items[i].id;
    }
    return best; // rounding left a sliver
}

static int32_t draw(wk_sampler *sampler, candidate_list list, candidate best) {
    double total = weigh(sampler, list, best);
    if (sampler->options.top_p < 1) total -= drop_tail(sampler, list, (1 - sampler->options.top_p) * total, best.id);
    return draw_by_weight(sampler, list, total, best.id);
}

// The next two draw only if no error in the device's sums could change the token. A NaN among those fails each test.

static bool draw_between_sums(wk_sampler *sampler, const wk_weight_sums *sums, int32_t *token) {
    uint64_t random = sampler->random;
    const double place = wk_next_uniform(&random) * sums->total;
    const double error = SUM_ERROR * sums->total;
    if (!(sums->before + error < place && place < sums->through - error)) return false;

    sampler->random = random;
    *token = (int32_t)sums->token;
    return true;
}

// Top-p must drop all that is off the list, and so all that weighs no more than the list's last.
static bool draw_from_nucleus(wk_sampler *sampler, candidate_list list, wk_logits_row source, int32_t *token) {
    const candidate best = {(int32_t)source.shortlist[list.count], source.shortlist[0]};
    const double listed = weigh(sampler, list, best);
    const double error = SUM_ERROR * source.sums->total;
    const double spare = listed - sampler->options.top_p * source.sums->total - error;
    if (!(spare >= 0)) return false;

    float least = 1;
    for (size_t i = 0; i < list.count; i++) least = fminf(least, list.items[i].value);

    const double dropped = drop_tail(sampler, list, spare, best.id);
    if (drop_tail(sampler, list, spare + 2 * error - dropped, best.id) > 0) return false;
    for (size_t i = 0; least > 0 && i < list.count; i++)
        if (list.items[i].value == least) return false;

    *token = draw_by_weight(sampler, list, listed - dropped, best.id);
    return true;
}

static wk_status choose(wk_sampler *sampler, candidate_list list, int32_t *token) {
    candidate best = {.value = -INFINITY};
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i].value > best.value) best = list.items[i];

    if (best.value == -INFINITY) return wk_fail(WK_INVALID, "cannot sample from logits that are all -inf");
    if (best.value == INFINITY) return wk_fail(WK_INVALID, "the repeat penalty is so small that a logit overflows");

    *token = is_greedy(sampler) ? best.id : draw(sampler, list, best);
    return WK_OK;
}

static wk_status pick(wk_sampler *sampler, wk_logits_row source, const int32_t *history, size_t count, int32_t *token) {
    candidate_list list = {0};

    if (source.sums) {
        const size_t size = (size_t)wk_sampler_summed_size(sampler, wk_size(source.logits, 1));
        const wk_status status = load_shortlist(sampler, source.shortlist, size, &list);
        if (status != WK_OK) return status;
        if (size == 1 ? draw_between_sums(sampler, source.sums, token)
                      : draw_from_nucleus(sampler, list, source, token))
            return WK_OK;
    } else if (source.shortlist) {
        const size_t size = (size_t)wk_sampler_shortlist_size(sampler, wk_size(source.logits, 1));
        const wk_status status = load_shortlist(sampler, source.shortlist, size, &list);
        if (status != WK_OK) return status;

        // No logit off the list is above its last, so the list is enough if top-k cuts above that. A list of one is
        // plain greedy decoding, where the device has already broken any tie.
        penalise(sampler, list, history, count);
        if (size == 1 || keep_top_k(sampler, &list) > source.shortlist[size - 1]) return choose(sampler, list, token);
    }

    const wk_status status = load_row(sampler, source, &list);
    if (status != WK_OK) return status;

    penalise(sampler, list, history, count);
    keep_top_k(sampler, &list);
    return choose(sampler, list, token);
}

static wk_status follow(wk_sampler *sampler, size_t vocabulary, const int32_t *history, size_t count) {
    if (!sampler->distinct) {
        sampler->distinct = calloc(vocabulary, sizeof *sampler->distinct + sizeof *sampler->is_listed);
        if (!sampler->distinct) return wk_fail(WK_NO_MEMORY, "out of memory for the repeat penalty");
        sampler->is_listed = (uint8_t *)(sampler->distinct + vocabulary);
    }

    for (; sampler->followed < count; sampler->followed++) {
        const int32_t id = history[sampler->followed];
        if (id < 0 || (size_t)id >= vocabulary || sampler->is_listed[id]) continue;

        sampler->is_listed[id] = true;
        sampler->distinct[sampler->distinct_count++] = id;
    }
    return WK_OK;
}

wk_status wk_sampler_pick(wk_sampler *sampler, wk_logits_row source, const int32_t *history, size_t count,
                          int32_t *token) {
    if (sampler->options.repeat_penalty == 1 || sampler->options.repeat_last_n)
        return pick(sampler, source, history, count, token);

    const wk_status status = follow(sampler, (size_t)wk_size(source.logits, 1), history, count);
    return status == WK_OK ? pick(sampler, source, sampler->distinct, sampler->distinct_count, token) : status;
}

static wk_status sample(wk_sampler *sampler, wk_tensor *logits, const int32_t *history, size_t count, int32_t *token) {
    float shortlist[2 * WK_MAX_SHORTLIST];
    wk_logits_row source = {.logits = wk_reshape(logits, WK_SHAPE(1, -1))};
    if (wk_check(source.logits) != WK_OK) return wk_last_status();

    const int64_t size = wk_sampler_shortlist_size(sampler, wk_numel(logits));
    if (size) {
        const size_t bytes = 2 * (size_t)size * sizeof *shortlist;
        const wk_status status = wk_read(wk_shortlist(source.logits, size), shortlist, bytes);
        if (status != WK_OK) return status;
        source.shortlist = shortlist;
    }
    return pick(sampler, source, history, count, token);
}

wk_status wk_sample(wk_sampler *sampler, wk_tensor *logits, const int32_t *history, size_t count, int32_t *token) {
    if (!sampler) return wk_fail_null("wk_sample", "sampler");
    if (!logits || !token || (count && !history)) return wk_fail(WK_INVALID, "wk_sample: an argument is NULL");
    if (wk_check(logits) != WK_OK) return wk_last_status();

    const wk_dtype dtype = wk_dtype_of(logits);
    const bool is_row = wk_rank(logits) == 1 || (wk_rank(logits) == 2 && wk_size(logits, 0) == 1);
    if (!is_row || wk_numel(logits) < 1 || wk_numel(logits) > MAX_VOCABULARY ||
        (dtype != WK_F32 && dtype != WK_F16 && dtype != WK_BF16))
        return wk_fail(WK_INVALID, "wk_sample: got %" PRId64 " %s logits of rank %d; give one row of 1 to %d floats",
                       wk_numel(logits), wk_dtype_name(dtype), wk_rank(logits), MAX_VOCABULARY);

    wk_scope scope = wk_scope_begin();
    const wk_status status = sample(sampler, logits, history, count, token);
    wk_scope_end(scope);
    return status;
}
