// Copying a convolution's two operands so that each pixel's channels lie together, as the tensor cores take them. A
// thread turns eight channels of a few pixels around in its registers. Bound by memory.
#include "common.metal"
#include "window_parameters.h"

enum { CHUNK = 8 };

// Three bf16 that add up to x exactly: the smallest, the largest and the middle one, as the products need them. The
// smallest meets only the other factor's largest, which has that factor's sign and is zero only with it. So that is the
// place for an infinity or a NaN.
inline void split_in_three(float x, ushort &first, ushort &second, ushort &third) {
    constexpr float LARGEST_BFLOAT = 0x1.fep127f;
    const bool is_finite = fabsf(x) < INFINITY;
    const bfloat high = bfloat(is_finite ? clamp(x, -LARGEST_BFLOAT, LARGEST_BFLOAT) : copysignf(1.0f, x));
    const bfloat middle = bfloat(is_finite ? x - high : 0.0f);
    first = bfloat(x - high - middle).bits;
    second = high.bits;
    third = middle.bits;
}

inline void store_parts(ushort *to, ulong, Chunk<ushort, CHUNK> channels) {
    store(to, channels);
}

inline void store_parts(ushort *to, ulong part_size, Chunk<float, CHUNK> channels) {
    Chunk<ushort, CHUNK> parts[3];
#pragma unroll
    for (int i = 0; i < CHUNK; i++) split_in_three(channels.at[i], parts[0].at[i], parts[1].at[i], parts[2].at[i]);
    for (int part = 0; part < 3; part++) store(to + part * part_size, parts[part]);
}

// With a WIDTH over 1, the planes are packed.
template <int WIDTH, typename T> void reorder(const T *from, ushort *to, const wk_reordering &p, uint block, Thread t) {
    const uint plane = p.sizes[WK_BY_ROW] * p.sizes[WK_BY_COLUMN];
    const uint pixels = p.sizes[WK_BY_ITEM] * plane;
    const uint shift = __ffs(p.side_by_side) - 1;
    const uint blocks_across = ((p.chunks - 1) >> shift) + 1;
    const uint chunk = (block % blocks_across << shift) + (t.index & (p.side_by_side - 1));
    const uint group = block / blocks_across % p.sizes[WK_BY_GROUP];
    const uint pixel = (block / blocks_across / p.sizes[WK_BY_GROUP] * (t.count >> shift) + (t.index >> shift)) * WIDTH;
    if (chunk >= p.chunks || pixel >= pixels) return;

    const uint place = pixel % plane;
    const uint first_channel = chunk * CHUNK;
    from += pixel / plane * p.strides[WK_BY_ITEM] + group * p.strides[WK_BY_GROUP];
    from += WIDTH > 1 ? place
                      : place / p.sizes[WK_BY_COLUMN] * p.strides[WK_BY_ROW] +
                            place % p.sizes[WK_BY_COLUMN] * p.strides[WK_BY_COLUMN];

    Chunk<T, WIDTH> lines[CHUNK] = {};
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        if (first_channel + i < p.sizes[WK_BY_CHANNEL])
            lines[i] = load<WIDTH>(from + (first_channel + i) * p.strides[WK_BY_CHANNEL]);

    const ulong part_size = p.sizes[WK_BY_GROUP] * pixels * p.chunks * CHUNK;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
        Chunk<T, CHUNK> channels;
#pragma unroll
        for (int i = 0; i < CHUNK; i++) channels.at[i] = lines[i].at[j];
        store_parts(to + ((group * pixels + pixel + j) * p.chunks + chunk) * CHUNK, part_size, channels);
    }
}

// T is ushort or float. A float becomes three copies, one for each of its parts.
template <typename T, int WIDTH>
void channels_last(const T *first, const T *second, ushort *first_copy, ushort *second_copy,
                   const wk_reorder_parameters &p, Thread t) {
    const bool is_second = t.group >= p.operands[0].threadgroups;
    const wk_reordering &own = p.operands[is_second];
    const T *from = is_second ? second : first;
    ushort *to = is_second ? second_copy : first_copy;
    const uint block = t.group - (is_second ? p.operands[0].threadgroups : 0);
    if (own.width == WIDTH)
        reorder<WIDTH>(from, to, own, block, t);
    else
        reorder<1>(from, to, own, block, t);
}
