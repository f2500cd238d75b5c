// Reading attention's mask tensor as f32 numbers to add to the scores.
#include "cpu/kernels/attention.h"

// A tile's rows lie too far apart, and are read too briefly, for the CPU's own prefetcher.
enum { AHEAD = 96 };

// Bytes are spread two to a lane, and then put in order.
INLINE void widen_flags(float *out, const char *flags) {
    const words pairs = load_u16(flags);
    const floats even = (floats)((ints)((pairs & 0xff) == 0) & (ints)splat(-INFINITY));
    const floats odd = (floats)((ints)((pairs >> 8) == 0) & (ints)splat(-INFINITY));
    store(out, zip_low(even, odd));
    store(out + LANES, zip_high(even, odd));
}

// Returns how many it read: all but an end of less than two vectors.
INLINE int64_t read_packed(wk_dtype dtype, float *added, const char *data, int64_t count) {
    const int64_t bytes = dtype == WK_BOOL ? 1 : float_bytes(dtype);
    int64_t i = 0;
    for (; i + 2 * (int64_t)LANES <= count; i += 2 * (int64_t)LANES) {
        __builtin_prefetch(data + (i + AHEAD) * bytes, 0, 2);
        if (dtype == WK_BOOL) {
            widen_flags(added + i, data + i);
        } else {
            store(added + i, load_as(dtype, data, i));
            store(added + i + LANES, load_as(dtype, data, i + LANES));
        }
    }
    return i;
}

static void read_any(float *added, run mask, int64_t count) {
    copy_run((run){(char *)added, WK_F32, 1}, mask, count);
    for (int64_t i = 0; mask.dtype == WK_BOOL && i < count; i += LANES)
        store(added + i, choose(load(added + i) == 0, splat(-INFINITY), splat(0)));
}

unsigned ISA(read_mask)(float *added, run mask, int64_t count) {
    const int64_t done = mask.stride != 1        ? 0
                         : mask.dtype == WK_BOOL ? read_packed(WK_BOOL, added, mask.data, count)
                         : mask.dtype == WK_F32  ? read_packed(WK_F32, added, mask.data, count)
                         : mask.dtype == WK_F16  ? read_packed(WK_F16, added, mask.data, count)
                                                 : read_packed(WK_BF16, added, mask.data, count);
    if (done < count) read_any(added + done, skip(mask, done), count - done);
    for (int64_t i = count; i % LANES; i++) added[i] = added[0];

    ints shows = {0};
    words changes = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        shows |= load(added + i) != -INFINITY;
        changes |= (words)load(added + i);
    }
    return (any(shows) ? SHOWS_KEYS : 0) | (any(changes << 1 != 0) ? CHANGES_SCORES : 0);
}
