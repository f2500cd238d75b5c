// Quantizing rows of floats, a block in each thread. Bound by the search in quantizer.h, which the CPU shares.
#include "blocks.h"
#include "common.metal"

typedef float Reals;
typedef int Ints;
#define LOCAL thread

inline float all_of(float x) {
    return x;
}

inline float pick(bool condition, float yes, float no) {
    return condition ? yes : no;
}

inline float larger(float a, float b) {
    return max(a, b);
}

inline float smaller(float a, float b) {
    return min(a, b);
}

inline float magnitude(float x) {
    return abs(x);
}

inline float square_root(float x) {
    return sqrt(x);
}

inline float nearest(float x) {
    return rint(x);
}

inline int as_ints(float x) {
    return int(x);
}

inline float as_half(float x) {
    return float(half(x));
}

inline int half_bits(float x) {
    return int(as_type<ushort>(half(x)));
}

#include "quantizer.h"

template <typename T, typename Block, int TYPE, int VALUES>
void quantize(device const T *x, device ushort *out, constant wk_quantize_parameters &p, Thread t) {
    const long block = long(t.group) * t.count + t.index;
    if (block >= p.rows * p.blocks) return;

    float values[VALUES];
    int bytes[sizeof(Block)];
    x += block / p.blocks * p.stride + block % p.blocks * VALUES;
    for (int i = 0; i < VALUES; i++) values[i] = float(x[i]);
    wk_quantize_block(TYPE, values, bytes);

    // In pairs, since CUDA 13.0 turns a store of an f16's low byte into a conversion of its value.
    out += block * (sizeof(Block) / 2);
    for (uint i = 0; i < sizeof(Block) / 2; i++) out[i] = ushort((bytes[2 * i] & 255) | bytes[2 * i + 1] << 8);
}
