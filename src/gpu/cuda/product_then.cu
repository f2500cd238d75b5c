// A matrix product and the elementwise op that follows it, on Hopper, for f16 and bf16.
//
// One block stays on each core and takes tiles of 128 rows by COLUMNS in turn. Two blocks form a cluster with the same
// columns, and each brings half of b for both. Two warpgroups multiply, and leave the tile in shared memory, rounded
// as the product alone would be. Seven more warps apply the op to it while the next is being made, so the op costs
// neither a pass over memory nor the tensor cores' time. Bound by the tensor cores.
#include "formulas.metal"
#include "hopper.cu"
#include "slopes.metal"

enum { ROWS = 128, DEPTH = 64, PAIR = 2, MULTIPLIER_WARPS = 8, FINISHER_WARPS = 7 };

// Tiles are taken down a band of this many pairs' rows before they go across, so that those in work share the cache.
enum { BAND = 8 };

struct MappedProduct {
    TensorMap a;
    TensorMap b;
    wk_product_then_parameters shape;
};

// b is [n, k] if ALONG_K, and else [k, n].
template <int COLUMNS_, int STAGES_, bool ALONG_K_> struct alignas(1024) Shared {
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int STAGES = STAGES_;
    static constexpr bool ALONG_K = ALONG_K_;

    Tile<ushort, ROWS, DEPTH> a[STAGES];
    Tile<ushort, ALONG_K ? COLUMNS : DEPTH, ALONG_K ? DEPTH : COLUMNS> b[STAGES];
    Tile<ushort, ROWS, COLUMNS> product;
    Ring<STAGES> ring;
    Barrier product_filled;
    Barrier product_emptied;
};

struct Corner {
    int row;
    int column;
};

template <int COLUMNS> bool find_tile(Corner &corner, uint round, const wk_product_then_parameters &p) {
    const uint down = (p.m + PAIR * ROWS - 1) / (PAIR * ROWS);
    const uint across = (p.n + COLUMNS - 1) / COLUMNS;
    const uint rank = (round * gridDim.x + blockIdx.x) / PAIR;
    if (rank >= down * across) return false;

    const uint band = rank / (BAND * across) * BAND;
    const uint height = min(down - band, uint(BAND));
    const uint place = rank - band * across;
    corner = Corner{int(((band + place % height) * PAIR + blockIdx.x % PAIR) * ROWS), int(place / height * COLUMNS)};
    return true;
}

template <typename Memory> void bring_tiles(Memory &shared, const MappedProduct &p) {
    const int own = blockIdx.x % PAIR;
    uint passed = 0;
    Corner corner;
    for (uint round = 0; find_tile<Memory::COLUMNS>(corner, round, p.shape); round++) {
        for (int depth = 0; depth < p.shape.k; depth += DEPTH, passed++) {
            const uint stage = passed % Memory::STAGES;
            Barrier &filled = shared.ring.expect(passed, sizeof shared.a[0] + sizeof shared.b[0]);
            start_box(&shared.a[stage], p.a, depth, corner.row, 0, 0, filled);

            if constexpr (Memory::ALONG_K) {
                const int first = own * Memory::COLUMNS / PAIR;
                start_box_for_pair(shared.b[stage].panels[0][first], p.b, depth, corner.column + first, filled);
            } else {
                const int first = own * DEPTH / PAIR;
                for (int panel = 0; panel < Memory::COLUMNS / PANEL_COLUMNS; panel++)
                    start_box_for_pair(shared.b[stage].panels[panel][first], p.b, corner.column + panel * PANEL_COLUMNS,
                                       depth + first, filled);
            }
        }
    }
}

template <typename T, bool ADDS, typename Memory>
void start_step(float (&sums)[Memory::COLUMNS / 2], Memory &shared, uint number, int row) {
    const auto &a = shared.ring.take(shared.a, number);
    const auto &b = shared.b[number % Memory::STAGES];
    const auto part = [&](int depth) { return Memory::ALONG_K ? operand(b, 0, depth) : operand(b, depth, 0); };

    begin_products();
    multiply_tiles<T, Memory::COLUMNS, ADDS, Memory::ALONG_K>(sums, operand(a, row, 0), part(0));
#pragma unroll
    for (int depth = 16; depth < DEPTH; depth += 16)
        multiply_tiles<T, Memory::COLUMNS, true, Memory::ALONG_K>(sums, operand(a, row, depth), part(depth));
    end_products();
}

// A lane has every 32nd pair of the bias.
template <typename T, int COLUMNS>
void leave_product(Tile<ushort, ROWS, COLUMNS> &product, const float (&sums)[COLUMNS / 2],
                   const uint (&bias)[COLUMNS / 64], uint warp, uint lane) {
#pragma unroll
    for (int column = 0; column < COLUMNS; column += 16) {
        uint pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            const uint word = simd_shuffle(bias[column / 64], (column + 4 * i) % 64 / 2 + lane % 4);
            const Chunk<float, 2> added = widen(as_type<Chunk<T, 2>>(word));
            const float *own = &sums[column / 2 + 2 * i];
            for (int side = 0; side < 2; side++)
                pairs[i + side] = pack<T>(own[2 * side] + added.at[0], own[2 * side + 1] + added.at[1]);
        }
        store_matrices(product.at(16 * warp + lane % 16, column + lane / 16 * 8), pairs);
    }
}

template <typename T, typename Memory>
void multiply(Memory &shared, const T *bias, const wk_product_then_parameters &p, uint warp, uint lane) {
    constexpr int COLUMNS = Memory::COLUMNS;
    const int row = warp / 4 * 64;
    const auto release = [&](uint number) {
        if (lane < PAIR) shared.ring.emptied[number % Memory::STAGES].arrive_in(lane);
    };

    uint passed = 0;
    Corner corner;
    for (uint round = 0; find_tile<COLUMNS>(corner, round, p); round++) {
        uint pairs[COLUMNS / 64];
#pragma unroll
        for (int i = 0; i < COLUMNS / 64; i++) {
            const int column = corner.column + 64 * i + 2 * lane;
            pairs[i] = p.has_bias && column < p.n ? *(const uint *)(bias + column) : 0x80008000;
        }

        float sums[COLUMNS / 2];
        start_step<T, false>(sums, shared, passed, row);
#pragma unroll 1
        for (int depth = DEPTH; depth < p.k; depth += DEPTH, passed++) {
            start_step<T, true>(sums, shared, passed + 1, row);
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            release(passed);
        }
        await_products<0>(sums);
        release(passed++);

        shared.product_emptied.await_phase(round + 1);
        leave_product<T>(shared.product, sums, pairs, warp, lane);
        __syncwarp();
        if (lane == 0) shared.product_filled.arrive();
    }
}

// SIDE is the product's place among the op's two operands, or -1 if the op has only one.
template <typename T, typename Op, int SIDE> uint4 apply(uint4 product, uint4 other) {
    const Chunk<float, 8> own = widen(as_type<Chunk<T, 8>>(product));
    const Chunk<float, 8> given = widen(as_type<Chunk<T, 8>>(other));
    float results[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
        if constexpr (SIDE < 0)
            results[i] = Op::of(own.at[i]);
        else
            results[i] = SIDE == 0 ? Op::of(own.at[i], given.at[i]) : Op::of(given.at[i], own.at[i]);
    }

    Chunk<uint, 4> pairs;
    pack_all<T>(pairs.at, results);
    return as_type<uint4>(pairs);
}

// Without a branch, which would keep the compiler from interleaving the work for several stores.
inline void store_if(bool wanted, void *place, uint4 words) {
    asm volatile(
        "{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0; @wanted st.global.v4.u32 [%1], {%2,%3,%4,%5}; }" ::"r"(
            uint(wanted)),
        "l"(place), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
}

// A warp takes four rows at a time, and asks for the other operand's next four meanwhile. Asking further ahead would
// not help, since a wait for one load is a wait for the later ones too; the cache is told of those instead.
template <typename Op, int SIDE, typename T, typename Memory>
void finish(Memory &shared, const T *other, T *out, T *kept, const wk_product_then_parameters &p, int warp, int lane) {
    constexpr int PANELS = Memory::COLUMNS / PANEL_COLUMNS;
    constexpr int STEP = 4 * FINISHER_WARPS;
    const int column = lane % 8 * 8;

    Corner corner;
    for (uint round = 0; find_tile<Memory::COLUMNS>(corner, round, p); round++) {
        const int rows = min(p.m - corner.row, ROWS);
        const int columns = p.n - corner.column - column;
        int row = 4 * warp + lane / 8;
        long place = long(corner.row + row) * p.n + corner.column + column;

        uint4 next[PANELS] = {};
        const auto ask = [&](int ahead) {
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++)
                if (SIDE >= 0 && row + ahead < rows && panel * PANEL_COLUMNS < columns)
                    next[panel] = load_once((const uint4 *)(other + place + ahead * p.n) + panel * 8);
        };
        ask(0);
        if (SIDE >= 0 && lane % 8 < PANELS && 7 * column < columns) {
#pragma unroll
            for (int ahead = STEP; ahead < ROWS; ahead += STEP)
                if (row + ahead < rows)
                    asm volatile("prefetch.global.L2 [%0];" ::"l"(other + place + ahead * p.n + 7 * column));
        }
        shared.product_filled.await_phase(round);

#pragma unroll 1
        for (; row < rows; row += STEP, place += STEP * p.n) {
            uint4 products[PANELS];
            uint4 others[PANELS];
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++) {
                products[panel] = *(const uint4 *)shared.product.at(row, panel * PANEL_COLUMNS + column);
                others[panel] = next[panel];
            }
            ask(STEP);

#pragma unroll
            for (int panel = 0; panel < PANELS; panel++) {
                const bool exists = panel * PANEL_COLUMNS < columns;
                store_if(exists && p.keeps_product, kept + place + panel * PANEL_COLUMNS, products[panel]);
                store_if(exists, out + place + panel * PANEL_COLUMNS,
                         apply<T, Op, SIDE>(products[panel], others[panel]));
            }
        }
        __syncwarp();
        if (lane == 0) shared.product_emptied.arrive();
    }
}

template <typename T, typename Op, int SIDE, int COLUMNS, int STAGES, bool ALONG_K, int SCRATCH_BYTES>
void product_then(const T *bias, const T *other, T *out, T *kept, const MappedProduct &p, Thread t) {
    typedef Shared<COLUMNS, STAGES, ALONG_K> Memory;
    static_assert(sizeof(Memory) + alignof(Memory) <= SCRATCH_BYTES, "the launch must leave room to align the tiles");
    Memory &shared = *(Memory *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Memory)));

    if (t.index == 0) {
        shared.ring.start(PAIR * MULTIPLIER_WARPS);
        shared.product_filled.start(MULTIPLIER_WARPS);
        shared.product_emptied.start(FINISHER_WARPS);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    meet_cluster();
    await_inputs();

    // The shuffle shows the compiler that a whole warp has one number. A block must stay until its partner has stopped
    // signalling to it.
    const uint warp = simd_shuffle(t.simdgroup, 0);
    if (warp < MULTIPLIER_WARPS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 152;");
        multiply(shared, bias, p.shape, warp, t.lane);
        meet_cluster();
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 104;");
        if (warp > MULTIPLIER_WARPS)
            finish<Op, SIDE>(shared, other, out, kept, p.shape, warp - MULTIPLIER_WARPS - 1, t.lane);
        else if (t.lane == 0)
            bring_tiles(shared, p);
        __syncwarp();
        meet_cluster();
    }
}
