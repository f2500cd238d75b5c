// A warp's matrix products on tensor cores (mma.sync), from Ampere on.
#pragma once

#include "tiles.cu"

#define MMA(shape, types)                                                                                              \
    "mma.sync.aligned." shape ".row.col.f32" types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#define RESULTS "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])

// c [16, 8] += a b, over 32 bytes of each. Of a float the unit takes the first 11 bits only.
template <typename T> void add_unit_product(float *c, const uint *a, const uint *b) {
    if constexpr (sizeof(T) == 4)
        asm(MMA("m16n8k8", ".tf32.tf32") : RESULTS : FACTORS);
    else if constexpr (IS_HALF<T>)
        asm(MMA("m16n8k16", ".f16.f16") : RESULTS : FACTORS);
    else
        asm(MMA("m16n8k16", ".bf16.bf16") : RESULTS : FACTORS);
}

// Floats as the sums of two that the unit takes whole.
template <int COUNT> struct Halves {
    uint high[COUNT];
    uint low[COUNT];

    Halves(const uint *bits) {
        for (int i = 0; i < COUNT; i++) {
            high[i] = (bits[i] + 0x1000) & 0xffffe000;
            low[i] = as_type<uint>(as_type<float>(bits[i]) - as_type<float>(high[i]));
        }
    }
};

// The same with all of a float's precision. The unit's own sums are cut off, not rounded, so only short ones are left
// to it.
template <typename T> void add_product(float *c, const uint *a, const uint *b) {
    if constexpr (sizeof(T) == 4) {
        const Halves<4> left(a);
        const Halves<2> right(b);
        float product[4] = {};
        add_unit_product<T>(product, left.low, right.high);
        add_unit_product<T>(product, left.high, right.low);
        add_unit_product<T>(product, left.high, right.high);
        for (int i = 0; i < 4; i++) c[i] += product[i];
    } else {
        add_unit_product<T>(c, a, b);
    }
}

// Four 8 by 8 matrices; each lane gives the address of one row.
inline void load_matrices(uint (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
}

inline void load_matrices_transposed(uint (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
}

// The keys are a Tile, or anything else that says where their elements are.
template <typename T, int TILES, int KEYS, int ROWS, int DEPTH, typename Keys>
void score(float (&scores)[TILES][KEYS / 2], const Tile<T, ROWS, DEPTH> &queries, int first_row, const Keys &keys,
           uint lane) {
    constexpr int CHUNK = 16 / sizeof(T);
#pragma unroll 16
    for (int depth = 0; depth < DEPTH; depth += 2 * CHUNK) {
        uint a[TILES][4];
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            load_matrices(a[tile], queries.at(first_row + tile * 16 + lane % 16, depth + lane / 16 * CHUNK));
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            uint b[4];
            load_matrices(b, keys.at(key + lane / 16 * 8 + lane % 8, depth + lane / 8 % 2 * CHUNK));
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                add_product<T>(&scores[tile][key / 2], a[tile], &b[0]);
                add_product<T>(&scores[tile][key / 2 + 4], a[tile], &b[2]);
            }
        }
    }
}

// The sums are of the values' channels from `first` on.
template <typename T, int TILES, int KEYS, int COUNT, int COLUMNS>
void add_values(float (&sums)[TILES][COUNT], const float (&weights)[TILES][KEYS / 2],
                const Tile<T, KEYS, COLUMNS> &values, int first, uint lane) {
    uint pairs[TILES][KEYS / 4];
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) pack_all<T>(pairs[tile], weights[tile]);

#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
#pragma unroll
        for (int channel = 0; channel < 2 * COUNT; channel += 16) {
            uint b[4];
            load_matrices_transposed(b, values.at(key + lane % 16, first + channel + lane / 16 * 8));
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                add_product<T>(&sums[tile][channel / 2], &pairs[tile][key / 4], &b[0]);
                add_product<T>(&sums[tile][channel / 2 + 4], &pairs[tile][key / 4], &b[2]);
            }
        }
    }
}

// The order of the keys within a product is free, so the weights stay in their lanes.
template <int KEYS, int COUNT, int COLUMNS>
void add_values(float (&sums)[1][COUNT], const float (&weights)[1][KEYS / 2], const Tile<float, KEYS, COLUMNS> &values,
                int first, uint lane) {
#pragma unroll
    for (int key = 0; key < KEYS; key += 8) {
        const float *own = &weights[0][key / 2];
        const uint a[] = {as_type<uint>(own[0]), as_type<uint>(own[2]), as_type<uint>(own[1]), as_type<uint>(own[3])};
#pragma unroll
        for (int channel = 0; channel < 2 * COUNT; channel += 8) {
            uint b[2];
            for (int i = 0; i < 2; i++)
                b[i] = as_type<uint>(*values.at(key + lane % 4 * 2 + i, first + channel + lane / 4));
            add_product<float>(&sums[0][channel / 2], a, b);
        }
    }
}
