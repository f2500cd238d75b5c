// A KV cache: one layer's keys and values for a batch of sequences, each of its own length.
//
//     wk_kv_cache *cache = wk_kv_cache_new(device, WK_BF16, kv_heads, head_dim, NULL);
//     wk_kv_cache_append(cache, WK_ALL_SEQUENCES, k, v);
//     y = wk_kv_cache_attend(cache, WK_ALL_SEQUENCES, q, WK_OPTIONS(wk_attention_options, .causal = true));
//
// A call that fails leaves the keys, values and lengths as they were. No call waits for the device. One thread at a
// time may use a cache.
//
// The lengths are kept on the host, where a graph's runs could not change them. So during a capture, the functions that
// reserve, append and attend fail, and the capture with them. A graph takes wk_cache_write_ and wk_attention, whose
// positions are tensors.
#ifndef WICK_KV_CACHE_H
#define WICK_KV_CACHE_H

#include <wick/attention.h>

typedef struct wk_kv_cache wk_kv_cache;

// `sequence` below is an index from 0, or this. With an index, the tensors have a batch of 1.
enum { WK_ALL_SEQUENCES = INT32_MAX };

typedef struct wk_kv_cache_options {
    size_t size;
    int64_t batch; // 1 by default
    int64_t limit; // the most keys that a sequence may hold; by default, and at most, 2^31 - 1
} wk_kv_cache_options;

// An empty cache in f32, f16 or bf16, which has no device memory yet. NULL on failure.
WK_API wk_kv_cache *wk_kv_cache_new(wk_device *device, wk_dtype dtype, int64_t kv_heads, int64_t head_dim,
                                    const wk_kv_cache_options *options);

// NULL is allowed.
WK_API void wk_kv_cache_free(wk_kv_cache *cache);

// Makes room for `length` keys in every sequence, so that appends up to there move nothing.
WK_API wk_status wk_kv_cache_reserve(wk_kv_cache *cache, int64_t length);

// Writes k and v after each sequence's last key. They are [batch, kv_heads, length, head_dim], or with their heads side
// by side [batch, length, kv_heads * head_dim] or [length, kv_heads * head_dim]. A full cache first moves to memory at
// least half as large again, within its limit.
WK_API wk_status wk_kv_cache_append(wk_kv_cache *cache, int64_t sequence, wk_tensor *k, wk_tensor *v);

// Keeps the first `length` keys, which each sequence that is meant must have, and all the memory.
WK_API wk_status wk_kv_cache_rewind(wk_kv_cache *cache, int64_t sequence, int64_t length);

// wk_attention of q over each sequence's keys. The options are that function's, without `key_lengths`. A mask's last
// axis is as long as the longest of the sequences.
WK_API wk_tensor *wk_kv_cache_attend(const wk_kv_cache *cache, int64_t sequence, wk_tensor *q,
                                     const wk_attention_options *options);

// A sequence's count of keys, or the largest of all. -1 on failure.
WK_API int64_t wk_kv_cache_length(const wk_kv_cache *cache, int64_t sequence);

// How many keys each sequence has room for. -1 on failure.
WK_API int64_t wk_kv_cache_capacity(const wk_kv_cache *cache);

// Views [batch, kv_heads, length, head_dim] of the cache's present memory, as long as the longest of the sequences.
// Past the end of a shorter one their values are undefined. An append after a rewind may overwrite what they show.
WK_API wk_tensor *wk_kv_cache_keys(const wk_kv_cache *cache, int64_t sequence);
WK_API wk_tensor *wk_kv_cache_values(const wk_kv_cache *cache, int64_t sequence);

#endif
