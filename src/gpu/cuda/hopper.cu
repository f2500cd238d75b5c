// Hopper's asynchronous units: the engine that copies tiles to shared memory, and the matrix products of a warpgroup.
#pragma once

#include "tiles.cu"

enum { WARPGROUP = 128, PANEL_COLUMNS = 64 };

// The driver's description of a tensor of four axes, the packed one first.
struct alignas(64) TensorMap {
    ulong opaque[16];
};

// How a product finds the part of a tile from this row and column on.
template <typename T, int ROWS, int COLUMNS> ulong operand(const Tile<T, ROWS, COLUMNS> &tile, int row, int column) {
    constexpr uint BLOCK_ADDRESSES = 1 << 18; // the bits above tell the blocks of a cluster apart
    constexpr ulong SWAPS_CHUNKS = 1ul << 62;
    constexpr uint PANELS_APART = sizeof tile.panels[0] / 16 << 16;
    constexpr ulong EIGHT_ROWS_APART = ulong(8 * sizeof tile.panels[0][0] / 16) << 32;
    const uint offset = sizeof(T) * ((column / PANEL_COLUMNS * ROWS + row) * PANEL_COLUMNS + column % PANEL_COLUMNS);
    return SWAPS_CHUNKS | EIGHT_ROWS_APART |
           (shared_address(&tile) % BLOCK_ADDRESSES / 16 + (offset / 16 + PANELS_APART));
}

// Completes a phase each time it has had all its arrivals, and all the bytes that it was told to expect.
struct Barrier {
    ulong state;

    void start(uint arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }
    void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }
    // At the same barrier of one of the cluster's blocks.
    void arrive_in(uint block) {
        asm volatile("{ .reg .u32 there;\n"
                     "mapa.shared::cluster.u32 there, %0, %1;\n"
                     "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(this)),
                     "r"(block)
                     : "memory");
    }
    void arrive_expecting(uint bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }
    void await_phase(uint phase) {
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(shared_address(this)),
                     "r"(phase % 2)
                     : "memory");
    }
};

inline void meet_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Starts copying one of the map's boxes. What lies outside the tensor, before it or after, arrives as zeros.
inline void start_box(void *destination, const TensorMap &map, int column, int row, int head, int sequence,
                      Barrier &filled) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(destination)),
                 "l"(&map), "r"(column), "r"(row), "r"(head), "r"(sequence), "r"(shared_address(&filled))
                 : "memory");
}

// The same from a matrix, to that place and barrier in both blocks of a cluster.
inline void start_box_for_pair(void *destination, const TensorMap &map, int column, int row, Barrier &filled) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3, %4, %4}], [%5], %6;" ::"r"(shared_address(destination)),
                 "l"(&map), "r"(column), "r"(row), "r"(0), "r"(shared_address(&filled)), "h"(ushort(3))
                 : "memory");
}

// Starts copying whole chunks that lie in a row.
inline void start_bytes(void *destination, const void *source, uint bytes, Barrier &filled) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(destination)),
                 "l"(source), "r"(bytes), "r"(shared_address(&filled))
                 : "memory");
}

// Asks the cache for one of the map's boxes.
inline void prefetch_box(const TensorMap &map, int column, int row, int head, int sequence) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(column),
                 "r"(row), "r"(head), "r"(sequence));
}

// Starts copying a box to each of a tile's panels, from their row `first` on.
template <typename Tile>
void start_panels(Tile &tile, const TensorMap &map, int row, int head, int sequence, Barrier &filled, int first = 0) {
#pragma unroll 2
    for (int panel = 0; panel < Tile::PANELS; panel++)
        start_box(tile.panels[panel][first], map, panel * PANEL_COLUMNS, row, head, sequence, filled);
}

// The opposite of load_matrices.
inline void store_matrices(void *row, const uint (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(shared_address(row)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// The barriers of STAGES tiles that one thread fills and several warps read. Both sides count the tiles that pass.
template <int STAGES> struct Ring {
    Barrier filled[STAGES];
    Barrier emptied[STAGES];

    void start(uint readers) {
        for (int stage = 0; stage < STAGES; stage++) {
            filled[stage].start(1);
            emptied[stage].start(readers);
        }
    }

    // Waits until a tile's stage is free, and gives the barrier that its copies must signal.
    Barrier &expect(uint number, uint bytes) {
        emptied[number % STAGES].await_phase(number / STAGES + 1); // the phase before the first counts as complete
        filled[number % STAGES].arrive_expecting(bytes);
        return filled[number % STAGES];
    }

    template <typename Tile>
    void fill(Tile *tiles, uint number, const TensorMap &map, int row, int head, int sequence) {
        start_panels(tiles[number % STAGES], map, row, head, sequence, expect(number, sizeof *tiles));
    }

    template <typename Tile> const Tile &take(const Tile *tiles, uint number) {
        filled[number % STAGES].await_phase(number / STAGES);
        return tiles[number % STAGES];
    }

    void release(uint number, uint lane) {
        if (lane == 0) emptied[number % STAGES].arrive();
    }
};

// Tells the compiler that these registers change here, so that it moves no use of them across a wait or a start.
template <int COUNT> void pin(float (&registers)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(registers[i])::"memory");
}

inline void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

inline void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until all but the last PENDING groups of products are done, of which one made `results`.
template <int PENDING, int COUNT> void await_products(float (&results)[COUNT]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    pin(results);
}

// An instruction lists its registers in its text, so each width has its own: the results, then the factors' places.
#define RESULTS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define RESULTS_16(i) RESULTS_4(i), RESULTS_4(i + 4), RESULTS_4(i + 8), RESULTS_4(i + 12)
#define RESULTS_FOR_32 RESULTS_16(0)
#define RESULTS_FOR_64 RESULTS_FOR_32, RESULTS_16(16)
#define RESULTS_FOR_96 RESULTS_FOR_64, RESULTS_16(32)
#define RESULTS_FOR_128 RESULTS_FOR_96, RESULTS_16(48)
#define RESULTS_FOR_192 RESULTS_FOR_128, RESULTS_16(64), RESULTS_16(80)
#define RESULTS_FOR_256 RESULTS_FOR_192, RESULTS_16(96), RESULTS_16(112)
#define PLACES_FOR_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define PLACES_FOR_64 PLACES_FOR_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define PLACES_FOR_96 PLACES_FOR_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define PLACES_FOR_128 PLACES_FOR_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define PLACES_FOR_160 PLACES_FOR_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define PLACES_FOR_192 PLACES_FOR_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define PLACES_FOR_224 PLACES_FOR_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define PLACES_FOR_256 PLACES_FOR_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

#define WGMMA_OF(types, columns, rest, ...)                                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32" types " {" PLACES_FOR_##columns "}, " rest     \
                 : RESULTS_FOR_##columns                                                                               \
                 : __VA_ARGS__)
#define WGMMA(columns, ...)                                                                                            \
    if constexpr (COLUMNS == columns && IS_HALF<T>) WGMMA_OF(".f16.f16", columns, __VA_ARGS__);                        \
    if constexpr (COLUMNS == columns && !IS_HALF<T>) WGMMA_OF(".bf16.bf16", columns, __VA_ARGS__)

// After the factors come: whether to add to c, the signs of a and b, and which of those in shared memory are
// transposed.

#define SHARED_FACTORS "l"(a), "l"(b), "n"(ADDS), "n"(int(A_TRANSPOSED)), "n"(int(!TRANSPOSED))

// c [64, COLUMNS] = a [64, 16] b, plus c if ADDS. b is [16, COLUMNS], or if TRANSPOSED lies the other way, as
// a does if A_TRANSPOSED.
template <typename T, int COLUMNS, int ADDS, bool TRANSPOSED, bool A_TRANSPOSED = false>
void multiply_tiles(float *c, ulong a, ulong b) {
    static_assert(COLUMNS == 32 || (COLUMNS % 64 == 0 && COLUMNS <= 256), "no instruction is listed for this width");
    WGMMA(32, "%16, %17, %18, 1, 1, %19, %20;", SHARED_FACTORS);
    WGMMA(64, "%32, %33, %34, 1, 1, %35, %36;", SHARED_FACTORS);
    WGMMA(128, "%64, %65, %66, 1, 1, %67, %68;", SHARED_FACTORS);
    WGMMA(192, "%96, %97, %98, 1, 1, %99, %100;", SHARED_FACTORS);
    WGMMA(256, "%128, %129, %130, 1, 1, %131, %132;", SHARED_FACTORS);
}

#define OWN_FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)

// c [64, COLUMNS] += a [64, 16] b [16, COLUMNS], with a in registers. Those must be made anew for each product: the
// assembler of CUDA 13.0 may overwrite them afterwards, although a loop needs them again.
template <typename T, int COLUMNS> void multiply_and_add(float *c, const uint *a, ulong b) {
    static_assert(COLUMNS % 32 == 0 && COLUMNS <= 128, "no instruction is listed for this width");
    WGMMA(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, 1;", OWN_FACTORS);
    WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, 1;", OWN_FACTORS);
    WGMMA(96, "{%48,%49,%50,%51}, %52, 1, 1, 1, 1;", OWN_FACTORS);
    WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, 1;", OWN_FACTORS);
}

template <typename T, int HEAD, bool ADDS = false, typename Bits, int QUERIES, int KEYS, int COLUMNS>
void start_scoring(float (&scores)[KEYS / 2], const Tile<Bits, QUERIES, COLUMNS> &queries, int row,
                   const Tile<Bits, KEYS, COLUMNS> &keys) {
    if constexpr (ADDS) pin(scores);
    begin_products();
    multiply_tiles<T, KEYS, ADDS, true>(scores, operand(queries, row, 0), operand(keys, 0, 0));
#pragma unroll
    for (int column = 16; column < HEAD; column += 16)
        multiply_tiles<T, KEYS, true, true>(scores, operand(queries, row, column), operand(keys, 0, column));
    end_products();
}

template <typename T, typename Bits, int COUNT, int KEYS, int COLUMNS>
void start_summing(float (&sums)[COUNT], const uint (&weights)[KEYS / 4], const Tile<Bits, KEYS, COLUMNS> &values,
                   int column) {
    constexpr int FIRST = 2 * COUNT < 128 ? 2 * COUNT : 128;
    constexpr int REST = 2 * COUNT - FIRST;
    pin(sums);
    begin_products();
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
        multiply_and_add<T, FIRST>(sums, &weights[key / 4], operand(values, key, column));
        if constexpr (REST > 0)
            multiply_and_add<T, REST>(sums + FIRST / 2, &weights[key / 4], operand(values, key, column + FIRST));
    }
    end_products();
}
