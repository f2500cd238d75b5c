// Flash attention on Hopper, for f16 and bf16.
//
// One block stays on each core and takes blocks of queries in turn. A single thread keeps the copy engine bringing
// tiles of KEYS keys and values. Each of two to four warpgroups reads them for 64 of the queries or, where a head's
// sums would not fit in registers, for a slice of the sums of the same 64. Bound by the tensor cores, so the softmax is
// hidden twice over: a reader weighs one tile while its product with the last one's values runs, and the readers take
// turns to start their products.
//
// Tiles are counted back from the last key that a block sees. So nothing past a sequence's length is read, and a causal
// mask cuts one tile only.
#include "hopper.cu"

enum { STAGES = 2, READER_ROWS = 64, READER_WARPS = WARPGROUP / SIMD_WIDTH };

struct MappedAttention {
    TensorMap q;
    TensorMap k;
    TensorMap v;
    wk_attention_parameters shape;
};

template <int HEAD_, int QUERIES_, int KEYS_, int SLICES_> struct alignas(1024) Shared {
    static constexpr int HEAD = HEAD_;
    static constexpr int QUERIES = QUERIES_;
    static constexpr int KEYS = KEYS_;
    static constexpr int SLICES = SLICES_;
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
};

template <int QUERIES, int KEYS> struct QueryBlock {
    int sequence;
    int head;
    int first;
    int key_count;
    Span unmasked; // the keys that all its queries see
    int end;       // of the keys that any sees
    int tiles;

    int first_key(int tile) const {
        return end - (tile + 1) * KEYS;
    }
};

// The blocks are ranked from the last queries, which under a causal mask have the most keys, to the first, and are
// dealt to the cores back and forth, which evens out their work.
template <int QUERIES, int KEYS>
bool find_block(QueryBlock<QUERIES, KEYS> &block, uint round, const long *lengths, wk_fault *fault, Attention p) {
    const uint heads = p.kv_heads * p.group;
    const uint blocks = (p.length + QUERIES - 1) / QUERIES;
    const uint rank = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (rank >= p.batch * blocks * heads) return false;

    block.head = rank % heads;
    block.first = (blocks - 1 - rank / heads % blocks) * QUERIES;
    block.sequence = rank / heads / blocks;
    block.key_count = key_count(lengths, block.sequence, fault, p);

    const Span earliest = visible_keys(block.first, block.key_count, p);
    const Span latest = visible_keys(min(block.first + QUERIES, p.length) - 1, block.key_count, p);
    block.unmasked = Span{latest.begin, earliest.end};
    block.end = latest.end;
    block.tiles = (max(latest.end - earliest.begin, 0) + KEYS - 1) / KEYS;
    return true;
}

// In the order in which the readers need them.
template <typename Memory>
void bring_tiles(Memory &shared, const long *lengths, wk_fault *fault, const MappedAttention &p) {
    uint blocks = 0;
    uint passed = 0;
    QueryBlock<Memory::QUERIES, Memory::KEYS> block;
    for (uint round = 0; find_block(block, round, lengths, fault, p.shape); round++) {
        if (block.tiles == 0) continue;

        const int kv_head = block.head / p.shape.group;
        shared.key_ring.fill(shared.keys, passed, p.k, block.first_key(0), kv_head, block.sequence);
        shared.query_ring.fill(shared.queries, blocks++, p.q, block.first, block.head, block.sequence);
        for (int tile = 0; tile < block.tiles; tile++, passed++) {
            if (tile + 1 < block.tiles)
                shared.key_ring.fill(shared.keys, passed + 1, p.k, block.first_key(tile + 1), kv_head, block.sequence);
            shared.value_ring.fill(shared.values, passed, p.v, block.first_key(tile), kv_head, block.sequence);
        }
    }
}

// Two readers meet at each barrier: the one whose turn it is, and the one before it.
inline void await_turn(uint reader) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + reader), "n"(2 * WARPGROUP));
}

inline void give_turn(uint reader) {
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + reader), "n"(2 * WARPGROUP));
}

template <bool ADJUSTED, typename T, typename Mask, typename Memory>
void read_tiles(Memory &shared, const long *lengths, const Mask *mask, T *out, wk_fault *fault, Attention p, uint warp,
                uint lane) {
    constexpr int HEAD = Memory::HEAD;
    constexpr int KEYS = Memory::KEYS;
    const uint reader = warp / READER_WARPS;
    const int first_row = reader / Memory::SLICES * READER_ROWS;
    const int slice_start = reader % Memory::SLICES * Memory::BREADTH;
    const uint next_reader = (reader + 1) % Memory::READERS;
    if (next_reader == 0) give_turn(next_reader);

    uint blocks = 0;
    uint passed = 0;
    QueryBlock<Memory::QUERIES, Memory::KEYS> block;
    for (uint round = 0; find_block(block, round, lengths, fault, p); round++) {
        const int row = block.first + 16 * warp % Memory::QUERIES + lane / 4;
        float scores[KEYS / 2];
        uint weights[KEYS / 4];
        float sums[Memory::BREADTH / 2] = {};
        Softmax<ADJUSTED> softmax;

        const auto offset = [&](int side, const long *strides) {
            return block.sequence * strides[0] + block.head * strides[1] +
                   min(row + 8 * side, p.length - 1) * strides[2];
        };
        const auto weigh = [&](int tile) {
            const int key = block.first_key(tile);
            if constexpr (ADJUSTED)
                adjust<Mask>(scores, {mask + offset(0, p.mask_strides), mask + offset(1, p.mask_strides)}, key, lane,
                             p);
            if (key < block.unmasked.begin || key + KEYS > block.unmasked.end)
                hide_outside(scores, {visible_keys(row, block.key_count, p), visible_keys(row + 8, block.key_count, p)},
                             key, lane);
            softmax.weigh(scores, p);
        };

        if (block.tiles > 0) {
            const auto &queries = shared.query_ring.take(shared.queries, blocks);
            start_scoring<T, HEAD>(scores, queries, first_row, shared.key_ring.take(shared.keys, passed));
            await_products<0>(scores);
            shared.key_ring.release(passed, lane);
            weigh(0);
            pack_all<T>(weights, scores);

#pragma unroll 1
            for (int tile = 1; tile < block.tiles; tile++, passed++) {
                const auto &keys = shared.key_ring.take(shared.keys, passed + 1);
                await_turn(reader);
                start_scoring<T, HEAD>(scores, queries, first_row, keys);
                start_summing<T>(sums, weights, shared.value_ring.take(shared.values, passed), slice_start);
                give_turn(next_reader);

                await_products<1>(scores);
                shared.key_ring.release(passed + 1, lane);
                weigh(tile);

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
            T *result = row + 8 * side < p.length ? out + offset(side, p.out_strides) : nullptr;
            softmax.template write<HEAD>(sums, side, result, slice_start, lane);
        }
    }
    if (reader == 0) await_turn(reader);
}

template <typename T, typename Mask, int HEAD, int QUERIES, int KEYS, int SLICES, bool ADJUSTED, int SCRATCH_BYTES>
void attend_in_warpgroups(const long *lengths, const Mask *mask, T *out, wk_fault *fault, const MappedAttention &p,
                          Thread t) {
    typedef Shared<HEAD, QUERIES, KEYS, SLICES> Memory;
    static_assert(sizeof(Memory) + alignof(Memory) <= SCRATCH_BYTES, "the launch must leave room to align the tiles");
    Memory &shared = *(Memory *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Memory)));

    if (t.index == 0) {
        shared.query_ring.start(Memory::READERS * READER_WARPS);
        shared.key_ring.start(Memory::READERS * READER_WARPS);
        shared.value_ring.start(Memory::READERS * READER_WARPS);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    await_inputs();

    // The shuffle shows the compiler that a whole warp has one number. The first warpgroup gives its registers away.
    const int warp = __shfl_sync(~0u, t.simdgroup, 0) - WARPGROUP / SIMD_WIDTH;
    if (warp < 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Memory::READERS == 2 ? 40 : 32));
        if (t.index == 0) bring_tiles(shared, lengths, fault, p);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Memory::READERS == 2   ? 232
                                                                 : Memory::READERS == 3 ? 160
                                                                                        : 112));
        read_tiles<ADJUSTED>(shared, lengths, mask, out, fault, p.shape, warp, t.lane);
    }
}
