// The running softmax of attention, on the fragments in which tensor cores leave a warp's 16 rows.
//
// A lane has rows lane / 4 (side 0) and lane / 4 + 8 (side 1). Of every 8 columns it has the two from 2 * (lane % 4),
// so its entries go in fours: two on side 0, then two on side 1.
#pragma once

#include "attention_masks.metal"

constexpr int side_of(int entry) {
    return entry / 2 % 2;
}

inline uint shared_address(const void *pointer) {
    return uint(__cvta_generic_to_shared(pointer));
}

// Else bfloat. An instruction names its types in its text, so each is written for both.
template <typename T> constexpr bool IS_HALF = false;
template <> constexpr bool IS_HALF<half> = true;

template <typename T> uint pack(float low, float high) {
    uint pair;
    if constexpr (IS_HALF<T>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Every four words of the result are the left operand of a product over 16 columns.
template <typename T, int COUNT> void pack_all(uint (&pairs)[COUNT / 2], const float (&entries)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++) pairs[i] = pack<T>(entries[2 * i], entries[2 * i + 1]);
}

template <int COUNT>
void mask(float (&scores)[COUNT], int first_query, int first_key, int key_count, uint lane, Attention p) {
    const int own_key = first_key + lane % 4 * 2;
    const Span visible[2] = {visible_keys(first_query + lane / 4, key_count, p),
                             visible_keys(first_query + lane / 4 + 8, key_count, p)};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const int ahead = i / 4 * 8 + i % 2;
        const Span span = visible[side_of(i)];
        if (ahead < span.begin - own_key || ahead >= span.end - own_key) scores[i] = -INFINITY;
    }
}

struct Softmax {
    float largest[2] = {-INFINITY, -INFINITY};
    float totals[2] = {}; // this lane's share of each row's
    float shrinks[2];

    // Turns scores into weights. The scale is positive.
    template <int COUNT> void weigh(float (&scores)[COUNT], float scale) {
        float tops[2] = {largest[0], largest[1]};
#pragma unroll
        for (int i = 0; i < COUNT; i++) tops[side_of(i)] = max(tops[side_of(i)], scores[i]);

        float offsets[2];
#pragma unroll
        for (int side = 0; side < 2; side++) {
            float top = max(tops[side], simd_shuffle_xor(tops[side], 1));
            top = max(top, simd_shuffle_xor(top, 2));
            offsets[side] = -reference_for(top) * scale;
            shrinks[side] = fast::exp2((largest[side] - reference_for(top)) * scale);
            totals[side] *= shrinks[side];
            largest[side] = top;
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            scores[i] = fast::exp2(fma(scores[i], scale, offsets[side_of(i)]));
            totals[side_of(i)] += scores[i];
        }
    }

    // Brings what was summed before the last `weigh` to its maximum.
    template <int COUNT> void shrink(float (&sums)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) sums[i] *= shrinks[side_of(i)];
    }

    // Writes the first `rows` rows. They pass through `staged`, 16 rows of shared memory that are the warp's own and
    // PITCH apart, to leave in whole chunks.
    template <int HEAD, int PITCH, typename T, int COUNT>
    void write(const float (&sums)[COUNT], T *out, long stride, int rows, T *staged, uint lane) const {
        float factors[2];
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const float pair_total = totals[side] + simd_shuffle_xor(totals[side], 1);
            factors[side] = normalizer(pair_total + simd_shuffle_xor(pair_total, 2));
        }
#pragma unroll
        for (int i = 0; i < COUNT; i += 2) {
            T *place = staged + (side_of(i) * 8 + lane / 4) * PITCH + i / 4 * 8 + lane % 4 * 2;
            *(uint *)place = pack<T>(sums[i] * factors[side_of(i)], sums[i + 1] * factors[side_of(i)]);
        }
        __syncwarp();

        constexpr int WIDTH = sizeof(uint4) / sizeof(T);
        constexpr int CHUNKS = HEAD / WIDTH;
#pragma unroll
        for (int first = 0; first < 16 * CHUNKS; first += SIMD_WIDTH) {
            const int row = (first + lane) / CHUNKS;
            const int column = (first + lane) % CHUNKS * WIDTH;
            if (row < min(rows, 16))
                *(uint4 *)(out + row * stride + column) = *(uint4 *)(staged + row * PITCH + column);
        }
        __syncwarp();
    }
};
