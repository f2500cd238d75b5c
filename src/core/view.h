// Storage, and strided views of it: all that a back end knows of a tensor.
#ifndef WICK_CORE_VIEW_H
#define WICK_CORE_VIEW_H

#include <stdatomic.h>

#include <wick/tensor.h>

// A back end's memory. The handle is a host pointer on the CPU, and whatever the driver uses on a GPU.
typedef struct wk_buffer {
    void *handle;
    size_t bytes;
} wk_buffer;

typedef struct wk_storage {
    atomic_long references;
    wk_device *device;
    size_t bytes;
    wk_buffer buffer; // no handle while empty, or while the capture that made it is open
    size_t start;     // where it begins in the buffer; always 0 in host memory, where the handle says so instead
    struct wk_storage *whole; // the storage whose buffer it uses, with a reference; or NULL
    bool pooled;              // the buffer goes back to the device's pool with the last reference
    bool borrowed;            // from wk_wrap or wk_borrow: the handle is an address, which may lie in any other storage
    bool read_only;
    int64_t repacked_width;  // of the quantized rows that it holds in the CPU's own layout; else 0
    void (*release)(void *); // for wrapped memory
    void *release_context;
    const void *capture;           // the open or failed capture that owes this storage its memory, else NULL
    size_t capture_slot;           // its place in that capture's list
    atomic_uint_least64_t version; // changes with each write
} wk_storage;

static inline uint64_t wk_storage_version(const wk_storage *storage) {
    return atomic_load_explicit(&storage->version, memory_order_relaxed);
}

// Writers that race may count as one, which still changes the version, and spares every op a locked instruction.
static inline void wk_storage_note_write(wk_storage *storage) {
    atomic_store_explicit(&storage->version, wk_storage_version(storage) + 1, memory_order_relaxed);
}

// Storage with one reference. If `deferrable` and this thread is capturing, its memory comes when the capture ends.
wk_status wk_storage_create(wk_device *device, size_t bytes, bool deferrable, wk_storage **storage);
wk_storage *wk_storage_retain(wk_storage *storage);
void wk_storage_release(wk_storage *storage);

// Makes `storage` show the memory of `whole` from `offset` bytes on. It takes no reference.
void wk_storage_point_into(wk_storage *storage, const wk_storage *whole, size_t offset);

// Strides and the offset count elements, and are never negative.
typedef struct wk_view {
    wk_storage *storage;
    wk_dtype dtype;
    int rank;
    int64_t offset;
    int64_t sizes[WK_MAX_RANK];
    int64_t strides[WK_MAX_RANK];
} wk_view;

int64_t wk_view_numel(const wk_view *view);
bool wk_view_is_contiguous(const wk_view *view);

static inline bool wk_is_quantized(wk_dtype dtype) {
    return dtype >= WK_Q4_0 && dtype <= WK_Q6_K;
}

// The axis along which a quantized view's blocks lie, or -1 if it cuts through them. The last axis of an empty view.
int wk_block_axis(const wk_view *view);

// A row-major view of `storage` from its start.
wk_view wk_packed_view(wk_storage *storage, wk_dtype dtype, int rank, const int64_t *sizes);

// Whether two views have the same storage, dtype, offset and sizes, and the same strides where those matter.
bool wk_views_equal(const wk_view *a, const wk_view *b);

// Whether the stretches of memory from each view's first element to its last one meet.
bool wk_views_overlap(const wk_view *a, const wk_view *b);

// The first element's distance from the start of the buffer.
static inline size_t wk_view_byte_offset(const wk_view *view) {
    return view->storage->start + wk_dtype_bytes(view->dtype, view->offset);
}

enum { WK_MAX_WALKED = 4 };

// Views of one shape, with axes of size 1 dropped and neighbours merged wherever every view allows it. The rank is at
// least 1, and the last axis is the innermost.
typedef struct wk_walk {
    int rank;
    int64_t sizes[WK_MAX_RANK];
    int64_t strides[WK_MAX_WALKED][WK_MAX_RANK];
} wk_walk;

wk_walk wk_coalesce(const wk_view *const *views, int count);

// The same, but with the axes in the order in which the first view lies in memory. Any other may be NULL, and then has
// strides of 0.
void wk_coalesce_in_memory_order(const wk_view *const *views, int count, wk_walk *walk);

// Lists the axes of size above 1, from the largest stride to the smallest, and returns their number.
int wk_axes_by_stride(const wk_view *view, int axes[WK_MAX_RANK]);

#endif
