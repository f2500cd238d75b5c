// The parameter structs of the sorting and indexing kernels, for both C and Metal. Sizes and strides count elements.
#ifndef WICK_GPU_KERNELS_INDEX_PARAMETERS_H
#define WICK_GPU_KERNELS_INDEX_PARAMETERS_H

enum {
    WK_SORT_THREADS = 256,
    WK_SORT_ITEMS = 8, // that a thread holds
    WK_SORT_TILE = WK_SORT_THREADS * WK_SORT_ITEMS,
    WK_SORT_SLOTS = WK_SORT_TILE + WK_SORT_TILE / 16, // of threadgroup memory, with padding
    WK_SORT_SEARCHES = 8,                             // that a thread of merge_many makes side by side
};

enum {
    WK_SELECT_ITEMS = 16, // that a thread holds
    WK_SELECT_TILE = WK_SORT_THREADS * WK_SELECT_ITEMS,
    WK_SELECT_MOST = WK_SORT_THREADS / 2,               // that may be kept
    WK_SELECT_SLOTS = WK_SELECT_MOST * WK_SELECT_ITEMS, // of threadgroup memory, before the counts and the bar
};

enum {
    WK_RADIX_BITS = 8,
    WK_RADIX_ITEMS = 12, // that a thread holds, so that a tile fits in Metal's threadgroup memory
    WK_RADIX_TILE = WK_SORT_THREADS * WK_RADIX_ITEMS,
    WK_RADIX_FEW_PIECES = 12, // of a row, whose counts take no launch to sum
};

// A pass of the merge sort joins the sorted runs of each row, `ways` at a time, and keeps the start of each new run.
// Only a row's last run may be short.
typedef struct wk_sort_parameters {
    int64_t rows;
    int64_t width;  // of x
    int64_t stride; // of x
    int64_t read;   // items in a row before the pass,
    int64_t kept;   // and after it
    int64_t run;    // the runs' length before the pass,
    int64_t keep;   // and after it
    uint64_t sign;  // these three are wk_key_format's
    uint64_t infinity;
    uint64_t flip;
    uint32_t ways;
    uint32_t groups_per_row;
    uint32_t span_bits; // a tile has 1 << span_bits places for each row, or piece of one
    uint32_t high_half; // the second round for 64-bit keys, which takes x in the order that the first left
    uint32_t piece;     // how many items a threadgroup of radix.metal takes
    uint32_t shift;     // of its digit in the keys
    uint32_t has_items; // the pass reads items, not x
    uint32_t is_last;   // the pass writes positions, not items
    uint32_t has_values;
} wk_sort_parameters;

// Axes with up to three operands' strides.
typedef struct wk_index_walk {
    int64_t sizes[8];
    int64_t strides[3][8];
    int64_t rank;
} wk_index_walk;

// How to read indices, and what they choose among.
typedef struct wk_index_range {
    int64_t size;
    int64_t stride;
    int64_t wrap; // what a negative index gains
    uint32_t is_wide;
    uint32_t op;
} wk_index_range;

enum { WK_TAKE_CHUNKS = 4 }; // that a thread moves

// The walk covers x and the indices, with its last axis counted in chunks.
typedef struct wk_take_parameters {
    wk_index_walk walk;
    wk_index_range range;
    int64_t count; // of threads
    uint32_t has_earlier;
} wk_take_parameters;

enum { WK_PUT_FAN_BITS = 5, WK_PUT_MAX_LEVELS = 6 };
enum { WK_PUT_WINDOW_BITS = 13, WK_PUT_BATCH = 8 }; // of put_lines: the most places at once, and a thread's entries

// The walk covers every axis but the entries', for the source, the indices and x, with its last axis counted in chunks.
// Threads go through `inner` of its columns, then the entries, and then its other columns.
typedef struct wk_put_parameters {
    wk_index_walk walk;
    wk_index_range range;
    int64_t columns;
    int64_t inner;
    int64_t entries;
    int64_t source_stride;
    int64_t index_stride;
    int64_t row_length;                          // of the last axis in elements, where a chunk's are spread along it
    int64_t level_starts[WK_PUT_MAX_LEVELS + 1]; // where each level's partial sums lie, from level 1 on
    uint32_t levels;
    uint32_t level;  // that sum_blocks makes
    uint32_t sorted; // the indices have been checked and sorted
    uint32_t rivals; // else how many entries a thread compares its own with
    uint32_t window; // the places that a threadgroup of put_lines takes
} wk_put_parameters;

enum { WK_COMPACT_THREADS = 256, WK_COMPACT_MARKS = 16 }; // the bytes of the mask that a thread reads

typedef struct wk_compact_parameters {
    wk_index_walk walk; // of x
    int64_t length;
    uint32_t is_aligned; // the mask, to WK_COMPACT_MARKS
} wk_compact_parameters;

#endif
