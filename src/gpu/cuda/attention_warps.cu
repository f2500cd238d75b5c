// Flash attention on tensor cores (mma.sync), from Ampere on.
//
// A block takes ROWS rows. A warp keeps one or two tiles of 16, with their scores and sums in registers. The sums of a
// head that is too large for that are cut into SLICES, for as many warps, which also share the channels of each score
// and exchange their parts of it. Keys and values pass through shared memory KEYS at a time, each loading while the
// other is multiplied.
//
// With many rows, a block's warps share the keys, and are bound by the tensor cores and by the ldmatrix traffic
// that feeds them. In decoding they are APART: all have the same rows, and each takes keys of its own, at its own pace,
// which keeps memory busy. Their slices are then for as many blocks.
#pragma once

#include "warps.cu"

// Of a whole block, or of a warp that works apart.
inline void meet(Thread team) {
    if (team.count > SIMD_WIDTH)
        __syncthreads();
    else
        __syncwarp();
}

// Waits for all but the last tile that was started.
inline void finish_copies(Thread team) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    meet(team);
}

// A meeting of the block, at which each warp adds its neighbour's part of the scores to its own.
template <int SLICES, int COUNT> void meet_and_add_halves(float (&scores)[COUNT], void *memory, Thread t) {
    static_assert(SLICES == 2, "two warps share a row");
    float *parts = (float *)memory;
#pragma unroll
    for (int i = 0; i < COUNT; i++) parts[i * t.count + t.index] = scores[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; i++) scores[i] += parts[i * t.count + (t.index ^ SIMD_WIDTH)];
}

// If RELATIVE, `terms` are those of attention_relative.cu, and their memory comes after the tiles'.
template <typename T, typename Mask, int HEAD, int WIDTH, int ROWS, int KEYS, int SLICES, bool APART, bool ADJUSTED,
          bool RELATIVE = false, typename Terms = void>
void attend_in_warps(const T *q, const T *k, const T *v, const long *lengths, const Mask *mask, T *out, wk_fault *fault,
                     Running<HEAD> *partials, Attention p, Thread t, Terms *terms = nullptr) {
    constexpr int TILES = ROWS > 64 ? ROWS / 64 : 1;
    constexpr int BREADTH = round_up(HEAD, 16 * SLICES) / SLICES;
    constexpr int BLOCK_SLICES = APART ? SLICES : 1;
    constexpr int WARP_SLICES = SLICES / BLOCK_SLICES;
    constexpr int DEPTH = APART ? round_up(HEAD, 16) : BREADTH;
    struct Shared {
        Tile<T, ROWS, DEPTH> queries[WARP_SLICES];
        Tile<T, KEYS, DEPTH> keys[WARP_SLICES];
        Tile<T, KEYS, BREADTH> values[WARP_SLICES];
    };

    __builtin_assume(t.index < t.count);
    const Thread team = APART ? Thread{t.group, t.lane, SIMD_WIDTH, t.lane, 0} : t;
    const uint team_number = APART ? t.simdgroup : 0;
    Shared &shared = ((Shared *)t.scratch)[team_number];

    const Block block(t.group / BLOCK_SLICES, ROWS, KEYS, lengths, fault, p);
    const int first_key = block.keys.begin + team_number * KEYS;
    const int step = t.count / team.count * KEYS;
    const int block_start = t.group % BLOCK_SLICES * BREADTH;
    const int own = t.simdgroup % WARP_SLICES;
    const int slice_start = block_start + own * BREADTH;
    const int first_row = team.simdgroup / WARP_SLICES * TILES * 16;
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides) + block_start;

    const auto row_of = [&](int tile, int side) { return first_row + 16 * tile + 8 * side + int(t.lane / 4); };
    const auto mask_row = [&](int row) { return mask + block.offset(row, p.mask_strides, p); };
    const auto start_tiles = [&](auto &tiles, const T *source, long stride, int key, int length) {
#pragma unroll
        for (int i = 0; i < WARP_SLICES; i++)
            tiles[i].template start_rows<WIDTH>(source + i * BREADTH, stride, key, block.keys.end, length - i * BREADTH,
                                                team);
        end_copies();
    };
    const auto start_keys = [&](int key) {
        if constexpr (RELATIVE) terms->start_tables(key);
        start_tiles(shared.keys, k, p.k_strides[2], key, HEAD);
    };
    const auto start_values = [&](int key) { start_tiles(shared.values, v, p.v_strides[2], key, HEAD - block_start); };

    if constexpr (RELATIVE) terms->begin(&shared + 1, block);
    for (int i = 0; i < WARP_SLICES && first_key < block.keys.end; i++) {
        const auto query = [&](int row) { return q + block.offset(row, p.q_strides, p) + i * BREADTH; };
        shared.queries[i].template start_copy<WIDTH>(query, block.rows, HEAD - i * BREADTH, team);
    }
    start_keys(first_key);
    start_values(first_key);

    float sums[TILES][BREADTH / 2] = {};
    Softmax<ADJUSTED> softmax[TILES];
    for (int key = first_key; key < block.keys.end; key += step) {
        float scores[TILES][KEYS / 2] = {};
        finish_copies(team);
        if constexpr (RELATIVE) terms->multiply(scores[0], shared.queries[0], shared.keys[0], key);
        score<T, TILES, KEYS>(scores, shared.queries[own], first_row, shared.keys[own], t.lane);
        if constexpr (WARP_SLICES > 1)
            meet_and_add_halves<WARP_SLICES>(scores[0], &shared + 1, t);
        else
            meet(team);
        start_keys(key + step);
        if constexpr (RELATIVE) terms->add_those_of_keys(scores[0]);

#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const int rows[] = {row_of(tile, 0), row_of(tile, 1)};
            if constexpr (ADJUSTED) adjust<Mask>(scores[tile], {mask_row(rows[0]), mask_row(rows[1])}, key, t.lane, p);
            if (key < block.common.begin || key + KEYS > block.common.end)
                hide_outside(scores[tile], {block.visible(rows[0], p), block.visible(rows[1], p)}, key, t.lane);
            softmax[tile].weigh(scores[tile], p);
            softmax[tile].shrink(sums[tile]);
        }

        finish_copies(team);
        add_values(sums, scores, shared.values[own], 0, t.lane);
        meet(team);
        start_values(key + step);
    }

    if constexpr (APART) {
        static_assert(ROWS * sizeof(Running<BREADTH>) <= sizeof(Shared), "a warp's sums replace its tiles");
        Running<BREADTH> *parts = (Running<BREADTH> *)t.scratch;
        __syncthreads();
#pragma unroll
        for (int side = 0; side < 2; side++)
            softmax[0].write(sums[0], side, &parts[t.simdgroup * ROWS + row_of(0, side)], 0, t.lane, p);
        __syncthreads();

        for (int i = t.index; i < block.rows * BREADTH; i += t.count) {
            const int channel = slice_start + i % BREADTH;
            const Running<1> sum = merged(parts + i / BREADTH, ROWS, i % BREADTH, t);
            if (channel < HEAD) write_channel(sum, out, partials, block, i / BREADTH, channel, p);
        }
    } else {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            const int row = row_of(i / 2, i % 2);
            Running<HEAD> *part = row < block.rows ? partials + block.partial(row, p) : nullptr;
            T *result = row < block.rows ? out + block.offset(row, p.out_strides, p) : nullptr;
            if (p.parts > 1)
                softmax[i / 2].write(sums[i / 2], i % 2, part, slice_start, t.lane, p);
            else
                softmax[i / 2].template write<HEAD>(sums[i / 2], i % 2, result, slice_start, t.lane);
        }
    }
}
