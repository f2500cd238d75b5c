// The running softmax of attention, on the fragments in which tensor cores leave a warp's 16 rows.
//
// A lane has rows lane / 4 (side 0) and lane / 4 + 8 (side 1). Of every 8 columns it has the two from 2 * (lane % 4),
// so its entries go in fours: two on side 0, then two on side 1.
#pragma once

#include "attention_rows.metal"

constexpr int side_of(int entry) {
    return entry / 2 % 2;
}

constexpr int round_up(int count, int unit) {
    return (count + unit - 1) / unit * unit;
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

// How many keys or channels an entry lies after the lane's first.
constexpr int column_of(int entry) {
    return entry / 4 * 8 + entry % 2;
}

// A bit for each of a side's entries that lies under so many columns after the lane's first.
inline uint entries_before(int columns) {
    const int count = max(columns, 0) / 8 * 2 + min(max(columns, 0) % 8, 2);
    return count < 32 ? (1u << count) - 1 : ~0u;
}

// One instruction turns several bits into predicates, where a comparison gives only one.
template <int COUNT> void hide_outside(float (&scores)[COUNT], const Span (&visible)[2], int first_key, uint lane) {
    static_assert(COUNT <= 64, "a side's entries are the bits of a word");
    const int own_key = first_key + lane % 4 * 2;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const uint seen = entries_before(visible[side].end - own_key) & ~entries_before(visible[side].begin - own_key);
#pragma unroll
        for (int bit = 0; bit < COUNT / 2; bit++)
            if (!(seen & 1u << bit)) scores[bit / 2 * 4 + 2 * side + bit % 2] = -INFINITY;
    }
}

template <bool MAY_CAP, int COUNT> void scale_and_cap(float (&scores)[COUNT], Attention p) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) scores[i] *= p.scale;
    if (MAY_CAP && p.softcap > 0.0f) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) scores[i] = p.softcap * precise::tanh(scores[i]);
    }
}

inline bool has_whole_pairs(int first_key, int keys, Attention p) {
    return p.mask_in_pairs && first_key % 2 == 0 && first_key >= 0 && first_key + keys <= p.keys;
}

// Turns products into scores, with the scale, the soft cap and the mask.
template <typename Mask, bool MAY_CAP = true, int COUNT>
void adjust(float (&scores)[COUNT], const Mask *const (&rows)[2], int first_key, uint lane, Attention p) {
    scale_and_cap<MAY_CAP>(scores, p);
    const int own_key = first_key + lane % 4 * 2;
    if (has_whole_pairs(first_key, 2 * COUNT, p)) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 2) {
            const Chunk<Mask, 2> pair = load<2>(rows[side_of(i)] + own_key + column_of(i));
            for (int j = 0; j < 2; j++) scores[i + j] = masked(scores[i + j], &pair.at[j]);
        }
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int key = clamp(own_key + column_of(i), 0, p.keys - 1);
            scores[i] = masked(scores[i], rows[side_of(i)] + key * p.mask_strides[3]);
        }
    }
}

// Writes one side's row of sums times `factor`, unless the row is null, from channel `first` on.
template <int HEAD, typename T, int COUNT>
void write_row(const float (&sums)[COUNT], int side, float factor, T *row, int first, uint lane) {
#pragma unroll
    for (int i = 2 * side; i < COUNT; i += 8) {
        const float values[] = {sums[i] * factor, sums[i + 1] * factor, sums[i + 4] * factor, sums[i + 5] * factor};
        if constexpr (sizeof(T) == 2 && HEAD % 4 == 0) {
            // Neighbours swap a pair, so that each store fills whole sectors of memory.
            const uint pairs[] = {pack<T>(values[0], values[1]), pack<T>(values[2], values[3])};
            const uint got = simd_shuffle_xor(lane % 2 ? pairs[0] : pairs[1], 1);
            const int channel = first + column_of(i) + lane % 2 * 8 + (lane & 2) * 2;
            if (row && channel < HEAD)
                *(uint2 *)(row + channel) = lane % 2 ? uint2{got, pairs[1]} : uint2{pairs[0], got};
        } else {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const int channel = first + column_of(i) + lane % 4 * 2 + j / 2 * 8 + j % 2;
                if (row && channel < HEAD) row[channel] = T(values[j]);
            }
        }
    }
}

// Unless ADJUSTED, it takes the bare products, and the scale, which is then positive, joins the exponential's own.
//
// A row's `largest` follows its scores only once a weight would pass 2^LAG, so that its sums seldom need shrinking.
template <bool ADJUSTED> struct Softmax {
    static constexpr float LAG = 6.0f;
    static constexpr float ORDINARY = 1024.0f; // the largest reference whose scaling rounds off too little to matter

    float largest[2] = {-INFINITY, -INFINITY};
    float totals[2] = {};     // this lane's share of each row's
    float references[2] = {}; // that are left to subtract in the exponential, with the scale
    float shrinks[2];
    bool has_risen; // in any of the warp's rows, with the last scores
    bool subtracts_first = ADJUSTED;

    void raise(const float (&tops)[2], float scale) {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            float top = max(tops[side], simd_shuffle_xor(tops[side], 1));
            top = max(top, simd_shuffle_xor(top, 2));
            if (!((top - largest[side]) * scale > LAG)) top = largest[side];
            shrinks[side] = fast::exp2((largest[side] - reference_for(top)) * scale);
            totals[side] *= shrinks[side];
            largest[side] = top;
            references[side] = reference_for(top) * scale;
        }
        subtracts_first = ADJUSTED || __any_sync(~0u, max(abs(references[0]), abs(references[1])) > ORDINARY);
        if (subtracts_first) references[0] = references[1] = 0.0f;
    }

    // Turns scores into weights.
    template <int COUNT> void weigh(float (&scores)[COUNT], Attention p) {
        const float scale = ADJUSTED ? M_LOG2E_F : p.scale * M_LOG2E_F;
        float peaks[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
        for (int i = 4; i < COUNT; i++) peaks[i % 4] = max(peaks[i % 4], scores[i]);

        const float tops[] = {max(peaks[0], peaks[1]), max(peaks[2], peaks[3])};
        has_risen = __any_sync(~0u, max(tops[0] - largest[0], tops[1] - largest[1]) * scale > LAG);
        if (has_risen) raise(tops, scale);

        if (ADJUSTED || subtracts_first) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) scores[i] -= reference_for(largest[side_of(i)]);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            scores[i] = fast::exp2(ADJUSTED ? scores[i] * scale : fma(scores[i], scale, -references[side_of(i)]));
            totals[side_of(i)] += scores[i];
        }
    }

    // Brings what was summed before the last `weigh` to its maximum.
    template <int COUNT> void shrink(float (&sums)[COUNT]) const {
        if (!has_risen) return;
#pragma unroll
        for (int i = 0; i < COUNT; i++) sums[i] *= shrinks[side_of(i)];
    }

    float total(int side) const {
        const float pair = totals[side] + simd_shuffle_xor(totals[side], 1);
        return pair + simd_shuffle_xor(pair, 2);
    }

    template <int HEAD, typename T, int COUNT>
    void write(const float (&sums)[COUNT], int side, T *row, int first, uint lane) const {
        write_row<HEAD>(sums, side, normalizer(total(side)), row, first, lane);
    }

    // The same for a part of the row's keys.
    template <int HEAD, int COUNT>
    void write(const float (&sums)[COUNT], int side, Running<HEAD> *part, int first, uint lane, Attention p) const {
        const float whole = total(side);
        if (!part) return;

#pragma unroll
        for (int i = 2 * side; i < COUNT; i += 4) {
            const int channel = first + lane % 4 * 2 + column_of(i);
            if (HEAD % 2 == 0 && channel < HEAD) store(&part->sums[channel], Chunk<float, 2>{{sums[i], sums[i + 1]}});
            for (int j = 0; HEAD % 2 && j < 2; j++)
                if (channel + j < HEAD) part->sums[channel + j] = sums[i + j];
        }
        if (first == 0 && lane % 4 == 0) {
            part->largest = ADJUSTED ? largest[side] : largest[side] * p.scale;
            part->total = whole;
        }
    }
};

// For the gradient. The softmax's lag lets weights pass 1, which could take their products out of f16's range.
template <typename T> constexpr float damping() {
    return IS_HALF<T> ? 1.0f / (1 << int(Softmax<false>::LAG)) : 1.0f;
}
