// Flash attention on Hopper, for f16 and bf16.
//
// Tiles of KEYS keys and values pass by. Each of two to four warpgroups reads them for 64 of the queries or, where a
// head's sums would not fit in registers, for a slice of the sums of the same 64. Bound by the tensor cores, so the
// softmax is hidden twice over: a reader weighs one tile while its product with the last one's values runs, and the
// readers take turns to start their products.
//
// Where the queries are too few to fill the blocks or the GPU, they are SPREAD: a block has that many of each of
// several heads that share their keys, and may have only a part of those.
#include "readers.cu"

enum { STAGES = 2 };

struct MappedAttention {
    TensorMap q;
    TensorMap k;
    TensorMap v;
    wk_attention_parameters shape;
};

template <int HEAD_, int QUERIES_, int KEYS_, int SLICES_, int SPREAD_> struct alignas(1024) Shared {
    static constexpr int HEAD = HEAD_;
    static constexpr int QUERIES = QUERIES_;
    static constexpr int KEYS = KEYS_;
    static constexpr int SLICES = SLICES_;
    static constexpr int SPREAD = SPREAD_;
    static constexpr int SPAN = SPREAD ? SPREAD : QUERIES; // of the rows that are of one head
    static constexpr int READERS = QUERIES / READER_ROWS * SLICES;
    static constexpr int QUERY_STAGES = HEAD <= 128 ? STAGES : 1;
    static constexpr int COLUMNS = round_up(HEAD, SLICES *PANEL_COLUMNS);
    static constexpr int BREADTH = SLICES > 1 ? COLUMNS / SLICES : round_up(HEAD, 32); // of a reader's sums

    Tile<ushort, QUERIES, COLUMNS> queries[QUERY_STAGES];
    Tile<ushort, KEYS, COLUMNS> keys[STAGES];
    Tile<ushort, KEYS, COLUMNS> values[STAGES];
    Ring<QUERY_STAGES> query_ring;
    Ring<STAGES> key_ring;
    Ring<STAGES> value_ring;
    Jobs jobs;

    void start(uint readers) {
        query_ring.start(readers);
        key_ring.start(readers);
        value_ring.start(readers);
    }
};

template <typename Memory> struct Share : QueryBlock<Memory::QUERIES, Memory::KEYS> {
    static constexpr uint HEADS = Memory::QUERIES / Memory::SPAN;
    int kv_head;
    int part;

    static uint count_packs(Attention p) {
        return (p.group + HEADS - 1) / HEADS;
    }

    bool find(const Jobs &jobs, uint round, const long *lengths, wk_fault *fault, Attention p) {
        if (!QueryBlock<Memory::QUERIES, Memory::KEYS>::find(jobs, round, lengths, fault, p)) return false;

        const uint packs = count_packs(p);
        const uint parts = Memory::SPREAD ? p.parts : 1;
        const uint pack = this->head / parts;
        part = this->head % parts;
        kv_head = pack / packs;
        this->head = HEADS > 1 ? kv_head * p.group + pack % packs * HEADS : pack;
        if constexpr (Memory::SPREAD > 0) {
            const int each = (this->tiles + parts - 1) / parts;
            this->end -= part * each * Memory::KEYS;
            this->tiles = clamp(this->tiles - part * each, 0, each);
        }
        return true;
    }
};

template <typename Memory>
void bring_queries(Memory &shared, uint number, const TensorMap &map, const Share<Memory> &block) {
    auto &tile = shared.queries[number % Memory::QUERY_STAGES];
    Barrier &filled = shared.query_ring.expect(number, sizeof tile);
#pragma unroll 1
    for (int i = 0; i < block.HEADS; i++)
        start_panels(tile, map, block.first, block.head + i, block.sequence, filled, i * Memory::SPAN);
}

// In the order in which the readers need them.
template <typename Memory>
void bring_tiles(Memory &shared, const long *lengths, wk_fault *fault, const MappedAttention &p) {
    uint blocks = 0;
    uint passed = 0;
    Share<Memory> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p.shape); round++) {
        if (block.tiles == 0) continue;

        const int kv_head = block.kv_head;
        shared.key_ring.fill(shared.keys, passed, p.k, block.first_key(0), kv_head, block.sequence);
        bring_queries(shared, blocks++, p.q, block);
#pragma unroll 1
        for (int tile = 0; tile < block.tiles; tile++, passed++) {
            if (tile + 1 < block.tiles)
                shared.key_ring.fill(shared.keys, passed + 1, p.k, block.first_key(tile + 1), kv_head, block.sequence);
            shared.value_ring.fill(shared.values, passed, p.v, block.first_key(tile), kv_head, block.sequence);
        }
    }
}

template <typename Mask> constexpr bool FITS_IN_PAIRS = sizeof(Mask) <= 2;
template <> constexpr bool FITS_IN_PAIRS<Unmasked> = false;

// A tile's part of a mask. Where a register holds a pair of it, it is asked for before the products are made.
template <typename Mask, int KEYS, bool CAPPED> struct MaskTile {
    const Mask *rows[2];
    int first_key;
    uint pairs[KEYS / 4];

    void ask(int key, uint lane, Attention p) {
        first_key = key;
        if constexpr (FITS_IN_PAIRS<Mask>) {
            const auto bits = [](const Mask *place, int bytes) -> uint {
                return bytes == 1 ? *(const uchar *)place : bytes == 2 ? *(const ushort *)place : *(const uint *)place;
            };
            const int own_key = key + lane % 4 * 2;
            if (has_whole_pairs(key, KEYS, p)) {
#pragma unroll
                for (int i = 0; i < KEYS / 2; i += 2)
                    pairs[i / 2] = bits(rows[side_of(i)] + own_key + column_of(i), 2 * sizeof(Mask));
                return;
            }

            // No tile ends past the last key.
#pragma unroll
            for (int i = 0; i < KEYS / 2; i++) {
                const Mask *place = rows[side_of(i)] + max(own_key + column_of(i), 0) * p.mask_strides[3];
                pairs[i / 2] =
                    i % 2 ? pairs[i / 2] | bits(place, sizeof(Mask)) << 8 * sizeof(Mask) : bits(place, sizeof(Mask));
            }
        }
    }

    void apply(float (&scores)[KEYS / 2], uint lane, Attention p) const {
        if constexpr (FITS_IN_PAIRS<Mask>) {
            scale_and_cap<CAPPED>(scores, p);
#pragma unroll
            for (int i = 0; i < KEYS / 2; i++) {
                const auto pair = as_type<Chunk<Mask, 4 / sizeof(Mask)>>(pairs[i / 2]);
                scores[i] = masked(scores[i], &pair.at[i % 2]);
            }
        } else {
            adjust<Mask, CAPPED>(scores, rows, first_key, lane, p);
        }
    }
};

template <bool ADJUSTED, bool CAPPED, typename T, typename Mask, typename Memory>
void read_tiles(Memory &shared, const long *lengths, const Mask *mask, T *out, wk_fault *fault,
                Running<Memory::HEAD> *partials, Attention p, uint warp, uint lane) {
    constexpr int HEAD = Memory::HEAD;
    constexpr int KEYS = Memory::KEYS;
    const uint reader = warp / READER_WARPS;
    const int first_row = reader / Memory::SLICES * READER_ROWS;
    const int slice_start = reader % Memory::SLICES * Memory::BREADTH;
    const uint next_reader = (reader + 1) % Memory::READERS;
    if (next_reader == 0) give_turn(next_reader);

    uint blocks = 0;
    uint passed = 0;
    Share<Memory> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p); round++) {
        const int row = block.first + 16 * warp % Memory::SPAN + lane / 4;
        bool has_head = true;
        if constexpr (Share<Memory>::HEADS > 1) {
            const int own = block.head + 16 * warp % Memory::QUERIES / Memory::SPAN;
            has_head = own < (block.kv_head + 1) * p.group;
            if (has_head) block.head = own;
        }

        float scores[KEYS / 2];
        uint weights[KEYS / 4];
        float sums[Memory::BREADTH / 2] = {};
        Softmax<ADJUSTED> softmax;

        const auto offset = [&](int side, const long *strides) { return block.offset(row + 8 * side, strides, p); };
        MaskTile<Mask, KEYS, CAPPED> mask_tile = {{mask + offset(0, p.mask_strides), mask + offset(1, p.mask_strides)}};
        const auto ask_mask = [&](int tile) {
            if constexpr (ADJUSTED) mask_tile.ask(block.first_key(tile), lane, p);
        };
        const auto weigh = [&](int tile) {
            if constexpr (ADJUSTED) mask_tile.apply(scores, lane, p);
            block.hide_unseen(scores, tile, row, lane, p);
            softmax.weigh(scores, p);
        };

        if (block.tiles > 0) {
            ask_mask(0);
            const auto &queries = shared.query_ring.take(shared.queries, blocks);
            start_scoring<T, HEAD>(scores, queries, first_row, shared.key_ring.take(shared.keys, passed));
            await_products<0>(scores);
            shared.key_ring.release(passed, lane);
            weigh(0);
            pack_all<T>(weights, scores);

#pragma unroll 1
            for (int tile = 1; tile < block.tiles; tile++, passed++) {
                ask_mask(tile);
                const auto &keys = shared.key_ring.take(shared.keys, passed + 1);
                await_turn(reader);
                start_scoring<T, HEAD>(scores, queries, first_row, keys);
                start_summing<T>(sums, weights, shared.value_ring.take(shared.values, passed), slice_start);
                give_turn(next_reader);

                await_products<1>(scores);
                shared.key_ring.release(passed + 1, lane);
                weigh(tile);
                if constexpr (Memory::READERS == 2 && HEAD <= 128) finish_weights(scores, shared.value_ring, passed);

                await_products<0>(sums);
                shared.value_ring.release(passed, lane);
                softmax.shrink(sums);
                pack_all<T>(weights, scores);
            }

            shared.query_ring.release(blocks++, lane);
            start_summing<T>(sums, weights, shared.value_ring.take(shared.values, passed), slice_start);
            await_products<0>(sums);
            shared.value_ring.release(passed++, lane);
        }

#pragma unroll
        for (int side = 0; side < 2; side++) {
            const bool exists = has_head && row + 8 * side < p.length;
            if (Memory::SPREAD && p.parts > 1) {
                Running<HEAD> *part = partials + offset(side, p.out_strides) / HEAD * p.parts + block.part;
                softmax.write(sums, side, exists ? part : nullptr, slice_start, lane, p);
            } else {
                T *result = exists ? out + offset(side, p.out_strides) : nullptr;
                softmax.template write<HEAD>(sums, side, result, slice_start, lane);
            }
        }
    }
    if (reader == 0) await_turn(reader);
}

// ADJUSTMENTS is 0 for bare products, 1 for adjusted scores, and 2 if they have a soft cap too.
template <typename T, typename Mask, int HEAD, int QUERIES, int KEYS, int SLICES, int SPREAD, int ADJUSTMENTS,
          int SCRATCH_BYTES>
void attend_in_warpgroups(const long *lengths, const Mask *mask, T *out, wk_fault *fault, Running<HEAD> *partials,
                          const MappedAttention &p, Thread t) {
    typedef Shared<HEAD, QUERIES, KEYS, SLICES, SPREAD> Memory;
    const uint heads = p.shape.kv_heads * Share<Memory>::count_packs(p.shape) * p.shape.parts;
    take_roles<Memory, SCRATCH_BYTES>(
        t, heads, Share<Memory>::count(p.shape), p.shape, [&](auto &shared) { bring_tiles(shared, lengths, fault, p); },
        [&](auto &shared, uint warp) {
            read_tiles<(ADJUSTMENTS > 0), (ADJUSTMENTS > 1)>(shared, lengths, mask, out, fault, partials, p.shape, warp,
                                                             t.lane);
        });
}
