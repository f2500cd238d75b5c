// The KV cache. An append writes past the sequences' ends and raises their lengths last, so a failure changes nothing.
#include <stdlib.h>

#include <wick/kv_cache.h>

#include "core/capture.h"
#include "core/last_error.h"
#include "core/options.h"
#include "nn/kv_memory.h"
#include "ops/heads.h"

struct wk_kv_cache {
    wk_kv_memory memory;
    int64_t capacity;
    int64_t limit;
    int64_t batch;
    int64_t lengths[];
};

// The sequences that a call means.
typedef struct selection {
    int64_t first;
    int64_t count;
    int64_t shortest;
    int64_t longest;
} selection;

static selection select_range(const wk_kv_cache *cache, int64_t first, int64_t count) {
    selection chosen = {first, count, INT64_MAX, 0};
    for (const int64_t *length = cache->lengths + first; length < cache->lengths + first + count; length++) {
        if (*length < chosen.shortest) chosen.shortest = *length;
        if (*length > chosen.longest) chosen.longest = *length;
    }
    return chosen;
}

static bool select_sequences(const char *function, const wk_kv_cache *cache, int64_t sequence, selection *chosen) {
    const bool is_all = sequence == WK_ALL_SEQUENCES;
    if (!cache) {
        wk_fail_null(function, "cache");
        return false;
    }
    if (!is_all && (sequence < 0 || sequence >= cache->batch)) {
        wk_fail(WK_INVALID, "%s: sequence %" PRId64 " is out of range (0 to %" PRId64 ")", function, sequence,
                cache->batch - 1);
        return false;
    }

    *chosen = is_all ? select_range(cache, 0, cache->batch) : select_range(cache, sequence, 1);
    return true;
}

static bool is_outside_capture(const char *function) {
    if (!wk_is_capturing()) return true;

    wk_fail(WK_INVALID,
            "%s: cannot be captured, as a graph would not follow the cache's lengths; use wk_cache_write_ "
            "and wk_attention",
            function);
    wk_capture_note_failure();
    return false;
}

static wk_tensor *lengths_of(const wk_kv_cache *cache, selection chosen) {
    return wk_from_data(wk_device_of(cache->memory.keys), WK_I64, WK_SHAPE(chosen.count),
                        cache->lengths + chosen.first);
}

static wk_tensor *part_of(wk_tensor *held, selection chosen) {
    return wk_kv_part(held, chosen.first, chosen.count, chosen.longest);
}

static wk_status check_new(const char *function, wk_device *device, wk_dtype dtype, int64_t kv_heads, int64_t head_dim,
                           const wk_kv_cache_options *options) {
    if (!device) return wk_fail_null(function, "device");
    if (kv_heads < 1 || head_dim < 1)
        return wk_fail(WK_INVALID, "%s: a cache cannot have %" PRId64 " heads of size %" PRId64, function, kv_heads,
                       head_dim);
    if (head_dim > WK_MAX_HEAD_DIM)
        return wk_fail(WK_UNSUPPORTED, "%s: head size %" PRId64 " is past the limit of %d", function, head_dim,
                       WK_MAX_HEAD_DIM);
    if (options->batch < 0 || options->batch > INT32_MAX)
        return wk_fail(WK_INVALID, "%s: a cache cannot have a batch of %" PRId64, function, options->batch);
    if (options->limit < 0 || options->limit > INT32_MAX)
        return wk_fail(WK_INVALID, "%s: a cache cannot have a limit of %" PRId64, function, options->limit);
    return wk_check_dtype(function, WK_OP_ATTENTION, dtype);
}

wk_kv_cache *wk_kv_cache_new(wk_device *device, wk_dtype dtype, int64_t kv_heads, int64_t head_dim,
                             const wk_kv_cache_options *options) {
    wk_kv_cache_options settings;
    if (wk_read_options(__func__, &settings, sizeof settings, options) != WK_OK ||
        check_new(__func__, device, dtype, kv_heads, head_dim, &settings) != WK_OK)
        return NULL;

    const int64_t batch = settings.batch ? settings.batch : 1;
    wk_kv_cache *cache = calloc(1, sizeof *cache + (size_t)batch * sizeof *cache->lengths);
    if (!cache) {
        wk_fail(WK_NO_MEMORY, "%s: out of memory for a batch of %" PRId64, __func__, batch);
        return NULL;
    }

    cache->batch = batch;
    cache->limit = settings.limit ? settings.limit : INT32_MAX;
    if (wk_kv_enlarge(&cache->memory, device, dtype, WK_SHAPE(batch, kv_heads, 0, head_dim), 0) == WK_OK) return cache;

    wk_kv_cache_free(cache);
    return NULL;
}

void wk_kv_cache_free(wk_kv_cache *cache) {
    if (cache) wk_kv_release(&cache->memory);
    free(cache);
}

// `length` is within the limit.
static wk_status make_room(wk_kv_cache *cache, int64_t length) {
    if (length <= cache->capacity) return WK_OK;

    const wk_tensor *keys = cache->memory.keys;
    const int64_t rounded = wk_kv_next_capacity(cache->capacity, length, cache->limit);
    const int64_t capacity = rounded < cache->limit ? rounded : cache->limit;
    const wk_status status = wk_kv_enlarge(&cache->memory, wk_device_of(keys), wk_dtype_of(keys),
                                           WK_SHAPE(cache->batch, wk_size(keys, 1), capacity, wk_size(keys, 3)),
                                           select_range(cache, 0, cache->batch).longest);
    if (status == WK_OK) cache->capacity = capacity;
    return status;
}

wk_status wk_kv_cache_reserve(wk_kv_cache *cache, int64_t length) {
    selection all;
    if (!select_sequences(__func__, cache, WK_ALL_SEQUENCES, &all) || !is_outside_capture(__func__)) return WK_INVALID;
    if (length < 0 || length > cache->limit)
        return wk_fail(WK_INVALID, "%s: length %" PRId64 " is out of range (0 to %" PRId64 ")", __func__, length,
                       cache->limit);
    return make_room(cache, length);
}

// x as [count, kv_heads, length, head_dim], in whichever form it came.
static wk_tensor *as_entries(const char *function, const char *name, const wk_kv_cache *cache, int64_t count,
                             wk_tensor *x) {
    const int64_t heads = wk_size(cache->memory.keys, 1);
    const int64_t head_dim = wk_size(cache->memory.keys, 3);
    const bool is_side_by_side = (wk_rank(x) == 2 || wk_rank(x) == 3) && wk_size(x, -1) == heads * head_dim;

    wk_tensor *entries = is_side_by_side ? wk_heads_apart(x, heads) : x;
    if (wk_check(entries) != WK_OK || (wk_rank(entries) == 4 && wk_size(entries, 0) == count &&
                                       wk_size(entries, 1) == heads && wk_size(entries, 3) == head_dim))
        return entries;

    wk_fail(WK_INVALID,
            "%s: %s must be [%" PRId64 ", %" PRId64 ", length, %" PRId64 "] or [%" PRId64 ", length, %" PRId64
            "], not %s",
            function, name, count, heads, head_dim, count, heads * head_dim, WK_SIZES_TEXT(x));
    return wk_error_tensor();
}

static wk_status append(const char *function, wk_kv_cache *cache, selection chosen, wk_tensor *k, wk_tensor *v) {
    k = as_entries(function, "k", cache, chosen.count, k);
    v = as_entries(function, "v", cache, chosen.count, v);
    if (wk_check(k) != WK_OK || wk_check(v) != WK_OK) return wk_last_status();

    const int64_t count = wk_size(k, 2);
    if (wk_size(v, 2) != count)
        return wk_fail(WK_INVALID, "%s: got %" PRId64 " keys and %" PRId64 " values", function, count, wk_size(v, 2));
    if (count > cache->limit - chosen.longest)
        return wk_fail(WK_INVALID, "%s: %" PRId64 " keys after %" PRId64 " would pass the cache's limit of %" PRId64,
                       function, count, chosen.longest, cache->limit);

    chosen.longest += count;
    wk_status status = make_room(cache, chosen.longest);
    if (status != WK_OK) return status;

    // The keys are written first, and v may be a view of them from before a rewind.
    if (wk_views_overlap(&v->view, &cache->memory.keys->view)) v = wk_clone(v);

    wk_tensor *starts = lengths_of(cache, chosen);
    status = wk_check(wk_cache_write_(part_of(cache->memory.keys, chosen), k, starts));
    if (status == WK_OK) status = wk_check(wk_cache_write_(part_of(cache->memory.values, chosen), v, starts));
    for (int64_t i = 0; status == WK_OK && i < chosen.count; i++) cache->lengths[chosen.first + i] += count;
    return status;
}

wk_status wk_kv_cache_append(wk_kv_cache *cache, int64_t sequence, wk_tensor *k, wk_tensor *v) {
    selection chosen;
    if (!select_sequences(__func__, cache, sequence, &chosen) || !is_outside_capture(__func__)) return WK_INVALID;
    if (wk_check_alike(__func__, WK_OP_CACHE_WRITE, 3, 3, (wk_tensor *[]){cache->memory.keys, k, v}) != WK_OK)
        return wk_last_status();

    const wk_scope scope = wk_scope_begin();
    const wk_status status = append(__func__, cache, chosen, k, v);
    wk_scope_end(scope);
    return status;
}

wk_status wk_kv_cache_rewind(wk_kv_cache *cache, int64_t sequence, int64_t length) {
    selection chosen;
    if (!select_sequences(__func__, cache, sequence, &chosen)) return WK_INVALID;
    if (length < 0 || length > chosen.shortest)
        return wk_fail(WK_INVALID, "%s: cannot keep %" PRId64 " keys of %" PRId64, __func__, length, chosen.shortest);

    for (int64_t i = 0; i < chosen.count; i++) cache->lengths[chosen.first + i] = length;
    return WK_OK;
}

static wk_tensor *attend(const char *function, const wk_kv_cache *cache, selection chosen, wk_tensor *q,
                         wk_attention_options options) {
    if (options.key_lengths) {
        wk_fail(WK_INVALID, "%s: key_lengths must not be set, as the cache has its own", function);
        return wk_error_tensor();
    }

    const int rank = wk_rank(q);
    if (wk_unfold_queries(function, options.heads, &q) != WK_OK) return wk_error_tensor();

    options.size = sizeof options;
    options.heads = 0;
    options.key_lengths = chosen.shortest < chosen.longest ? lengths_of(cache, chosen) : NULL;
    wk_tensor *keys = part_of(cache->memory.keys, chosen);
    return wk_fold_heads(wk_attention(q, keys, part_of(cache->memory.values, chosen), &options), rank);
}

wk_tensor *wk_kv_cache_attend(const wk_kv_cache *cache, int64_t sequence, wk_tensor *q,
                              const wk_attention_options *options) {
    selection chosen;
    wk_attention_options settings;
    if (wk_check_operand(__func__, q) != WK_OK || !select_sequences(__func__, cache, sequence, &chosen) ||
        !is_outside_capture(__func__) || wk_read_options(__func__, &settings, sizeof settings, options) != WK_OK)
        return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, attend(__func__, cache, chosen, q, settings));
}

int64_t wk_kv_cache_length(const wk_kv_cache *cache, int64_t sequence) {
    selection chosen;
    return select_sequences(__func__, cache, sequence, &chosen) ? chosen.longest : -1;
}

int64_t wk_kv_cache_capacity(const wk_kv_cache *cache) {
    selection first;
    return select_sequences(__func__, cache, 0, &first) ? cache->capacity : -1;
}

static wk_tensor *view_of(wk_tensor *held, selection chosen) {
    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, part_of(held, chosen));
}

wk_tensor *wk_kv_cache_keys(const wk_kv_cache *cache, int64_t sequence) {
    selection chosen;
    if (!select_sequences(__func__, cache, sequence, &chosen)) return wk_error_tensor();
    return view_of(cache->memory.keys, chosen);
}

wk_tensor *wk_kv_cache_values(const wk_kv_cache *cache, int64_t sequence) {
    selection chosen;
    if (!select_sequences(__func__, cache, sequence, &chosen)) return wk_error_tensor();
    return view_of(cache->memory.values, chosen);
}
