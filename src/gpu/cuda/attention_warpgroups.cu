// Flash attention on Hopper, for f16 and bf16 with heads of 64 or 128.
//
// One block stays on each core and takes blocks of 128 queries in turn. A single thread keeps the copy engine bringing
// tiles of 128 keys and values, and two warpgroups take 64 of the queries each. Bound by the tensor cores, so the
// softmax is hidden twice over: a warpgroup weighs one tile while its product with the last one's values runs, and the
// two warpgroups take turns to start their products.
//
// Tiles are counted back from the last key that a block sees. So nothing past a sequence's length is read, and a causal
// mask cuts one tile only.
#include "hopper.cu"

enum { STAGES = 2, READERS = 2, READING_WARPS = READERS * WARPGROUP / SIMD_WIDTH };

struct MappedAttention {
    TensorMap q;
    TensorMap k;
    TensorMap v;
    wk_attention_parameters shape;
};

template <typename T, int HEAD> struct Shared {
    static constexpr int PITCH = HEAD + 8; // an odd number of 16 bytes: no bank conflicts

    Tile<HEAD> queries;
    Tile<HEAD> keys[STAGES];
    Tile<HEAD> values[STAGES];
    T staged[READING_WARPS][16 * PITCH];
    Ring<1> query_ring;
    Ring<STAGES> key_ring;
    Ring<STAGES> value_ring;
};

struct QueryBlock {
    int sequence;
    int head;
    int first;
    int key_count;
    Span unmasked; // the keys that all its queries see
    int end;       // of the keys that any sees
    int tiles;

    int first_key(int tile) const {
        return end - (tile + 1) * TILE_ROWS;
    }
};

// The blocks are ranked from the last queries, which under a causal mask have the most keys, to the first, and are
// dealt to the cores back and forth, which evens out their work.
inline bool find_block(QueryBlock &block, uint round, const long *lengths, wk_fault *fault, Attention p) {
    const uint heads = p.kv_heads * p.group;
    const uint blocks = (p.length + TILE_ROWS - 1) / TILE_ROWS;
    const uint rank = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (rank >= p.batch * blocks * heads) return false;

    block.head = rank % heads;
    block.first = (blocks - 1 - rank / heads % blocks) * TILE_ROWS;
    block.sequence = rank / heads / blocks;
    block.key_count = key_count(lengths, block.sequence, fault, p);

    const Span earliest = visible_keys(block.first, block.key_count, p);
    const Span latest = visible_keys(min(block.first + TILE_ROWS, p.length) - 1, block.key_count, p);
    block.unmasked = Span{latest.begin, earliest.end};
    block.end = latest.end;
    block.tiles = (max(latest.end - earliest.begin, 0) + TILE_ROWS - 1) / TILE_ROWS;
    return true;
}

// In the order in which the readers need them.
template <typename T, int HEAD>
void bring_tiles(Shared<T, HEAD> &shared, const long *lengths, wk_fault *fault, const MappedAttention &p) {
    uint blocks = 0;
    uint passed = 0;
    QueryBlock block;
    for (uint round = 0; find_block(block, round, lengths, fault, p.shape); round++) {
        if (block.tiles == 0) continue;

        const int kv_head = block.head / p.shape.group;
        shared.key_ring.fill(shared.keys, passed, p.k, block.first_key(0), kv_head, block.sequence);
        shared.query_ring.fill(&shared.queries, blocks++, p.q, block.first, block.head, block.sequence);
        for (int tile = 0; tile < block.tiles; tile++, passed++) {
            if (tile + 1 < block.tiles)
                shared.key_ring.fill(shared.keys, passed + 1, p.k, block.first_key(tile + 1), kv_head, block.sequence);
            shared.value_ring.fill(shared.values, passed, p.v, block.first_key(tile), kv_head, block.sequence);
        }
    }
}

inline void await_turn(uint reader) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + reader), "n"(READERS * WARPGROUP));
}

inline void pass_turn(uint reader) {
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + (reader + 1) % READERS), "n"(READERS * WARPGROUP));
}

template <typename T, int HEAD>
void start_scoring(float (&scores)[TILE_ROWS / 2], const Tile<HEAD> &queries, const Tile<HEAD> &keys, uint reader) {
    const int row = reader * TILE_ROWS / READERS;
    begin_products();
    multiply_transposed<T, false>(scores, queries.operand(row, 0), keys.operand(0, 0));
#pragma unroll
    for (int column = 16; column < HEAD; column += 16)
        multiply_transposed<T, true>(scores, queries.operand(row, column), keys.operand(0, column));
    end_products();
}

template <typename T, int HEAD>
void start_summing(float (&sums)[HEAD / 2], const uint (&weights)[TILE_ROWS / 4], const Tile<HEAD> &values) {
    pin(sums);
    begin_products();
#pragma unroll
    for (int key = 0; key < TILE_ROWS; key += 16) add_product<T>(sums, &weights[key / 4], values.operand(key, 0));
    end_products();
}

template <typename T, int HEAD>
void read_tiles(Shared<T, HEAD> &shared, const long *lengths, T *out, wk_fault *fault, Attention p, uint warp,
                uint lane) {
    const uint reader = warp / (READING_WARPS / READERS);
    if (reader == READERS - 1) pass_turn(reader);

    uint blocks = 0;
    uint passed = 0;
    QueryBlock block;
    for (uint round = 0; find_block(block, round, lengths, fault, p); round++) {
        const int row = block.first + 16 * warp;
        float scores[TILE_ROWS / 2];
        uint weights[TILE_ROWS / 4];
        float sums[HEAD / 2] = {};
        Softmax softmax;

        const auto weigh = [&](int tile) {
            const int key = block.first_key(tile);
            if (key < block.unmasked.begin || key + TILE_ROWS > block.unmasked.end)
                mask(scores, row, key, block.key_count, lane, p);
            softmax.weigh(scores, p.scale);
        };

        if (block.tiles > 0) {
            const Tile<HEAD> &queries = shared.query_ring.take(&shared.queries, blocks);
            start_scoring<T>(scores, queries, shared.key_ring.take(shared.keys, passed), reader);
            await_products<0>(scores);
            shared.key_ring.release(passed, lane);
            weigh(0);
            pack_all<T>(weights, scores);

#pragma unroll 1
            for (int tile = 1; tile < block.tiles; tile++, passed++) {
                const Tile<HEAD> &keys = shared.key_ring.take(shared.keys, passed + 1);
                await_turn(reader);
                start_scoring<T>(scores, queries, keys, reader);
                start_summing<T>(sums, weights, shared.value_ring.take(shared.values, passed));
                pass_turn(reader);

                await_products<1>(scores);
                shared.key_ring.release(passed + 1, lane);
                weigh(tile);

                await_products<0>(sums);
                shared.value_ring.release(passed, lane);
                softmax.shrink(sums);
                pack_all<T>(weights, scores);
            }

            shared.query_ring.release(blocks++, lane);
            start_summing<T>(sums, weights, shared.value_ring.take(shared.values, passed));
            await_products<0>(sums);
            shared.value_ring.release(passed++, lane);
        }

        T *rows = out + block.sequence * p.out_strides[0] + block.head * p.out_strides[1] + row * p.out_strides[2];
        softmax.write<HEAD, Shared<T, HEAD>::PITCH>(sums, rows, p.out_strides[2], p.length - row, shared.staged[warp],
                                                    lane);
    }
    if (reader == 0) await_turn(reader);
}

template <typename T, int HEAD, int SCRATCH_BYTES>
void attend_in_warpgroups(const long *lengths, T *out, wk_fault *fault, const MappedAttention &p, Thread t) {
    typedef Shared<T, HEAD> Memory;
    static_assert(sizeof(Memory) + alignof(Memory) <= SCRATCH_BYTES, "the launch must leave room to align the tiles");
    Memory &shared = *(Memory *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Memory)));

    if (t.index == 0) {
        shared.query_ring.start(READING_WARPS);
        shared.key_ring.start(READING_WARPS);
        shared.value_ring.start(READING_WARPS);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    await_inputs();

    // The shuffle shows the compiler that a whole warp has one number. The first warpgroup gives its registers away.
    const int warp = __shfl_sync(~0u, t.simdgroup, 0) - WARPGROUP / SIMD_WIDTH;
    if (warp < 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (t.index == 0) bring_tiles(shared, lengths, fault, p);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        read_tiles(shared, lengths, out, fault, p.shape, warp, t.lane);
    }
}
