// Flash attention with both relative terms on Hopper, for f16 and bf16 and heads of up to 64.
//
// Each of two readers takes 64 queries through the keys, 64 at a time. Such a square has 127 diagonals, one for each
// distance: key j and query i lie on number i - j + 63. So it meets two tiles of each table, a near and a far one, and
// the far one is the next square's near one. The products with those must then move to the lanes that have their
// scores: the queries' by shuffles, and the keys' through shared memory. Bound by how long a warp takes over that, with
// the tensor cores and shared memory each about half busy.
#include "readers.cu"
#include "warps.cu"

enum { SIDE = READER_ROWS, STAGES = 2, KEY_STAGES = 3, TABLE_STAGES = 5 };

struct MappedRelativeAttention {
    TensorMap q;
    TensorMap k;
    TensorMap v;
    TensorMap key_table;
    TensorMap query_table;
    wk_attention_parameters shape;
};

typedef Tile<ushort, SIDE, PANEL_COLUMNS> Lines;
typedef float Square[SIDE / 2];

// [query][key]. With this padding its writes have no conflicts, nor have its reads if half a warp has the even rows.
typedef float Terms[SIDE][SIDE + 4];

inline uint row_in_eight(uint quad) {
    return quad % 4 * 2 + quad / 4;
}

struct alignas(1024) Shared {
    static constexpr int READERS = 2;
    static constexpr int QUERIES = READERS * SIDE;

    struct Tables {
        Lines keys;
        Lines queries;
    };

    Tile<ushort, QUERIES, PANEL_COLUMNS> queries[STAGES];
    Lines keys[KEY_STAGES];
    Lines values[STAGES];
    Tables tables[TABLE_STAGES];
    Terms of_keys[READERS][2];
    Ring<STAGES> query_ring;
    Ring<KEY_STAGES> key_ring;
    Ring<STAGES> value_ring;
    Ring<TABLE_STAGES> table_ring;
    Jobs jobs;

    void start(uint readers) {
        query_ring.start(readers);
        key_ring.start(readers);
        value_ring.start(readers);
        table_ring.start(readers);
    }
};

inline void bring_tiles(Shared &shared, const long *lengths, wk_fault *fault, const MappedRelativeAttention &p) {
    uint blocks = 0;
    uint passed = 0;
    uint tables = 0;
    QueryBlock<Shared::QUERIES, SIDE> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p.shape); round++) {
        if (block.tiles == 0) continue;

        const auto bring_tables = [&](int tile) {
            const int distance = block.first - block.end + p.shape.keys + tile * SIDE;
            Shared::Tables &stage = shared.tables[tables % TABLE_STAGES];
            Barrier &filled = shared.table_ring.expect(tables++, sizeof stage);
            start_panels(stage.keys, p.key_table, distance, block.head, 0, filled);
            start_panels(stage.queries, p.query_table, distance, block.head, 0, filled);
        };

        const auto bring_values = [&](int tile, uint number) {
            shared.value_ring.fill(shared.values, number, p.v, block.first_key(tile), block.head, block.sequence);
        };

        shared.query_ring.fill(shared.queries, blocks++, p.q, block.first, block.head, block.sequence);
        for (int tile = 0; tile < Shared::READERS; tile++) bring_tables(tile);
#pragma unroll 1
        for (int tile = 0; tile < block.tiles; tile++, passed++) {
            shared.key_ring.fill(shared.keys, passed, p.k, block.first_key(tile), block.head, block.sequence);
            bring_tables(tile + Shared::READERS);
            if (tile > 0) bring_values(tile - 1, passed - 1);
        }
        bring_values(block.tiles - 1, passed - 1);
    }
}

// Which registers hold a warp's diagonals depends on its place in the warpgroup, so each place has its own code.
template <int PLACE> struct Diagonals {
    // Of a key's products with two diagonals that are 64 apart, just one has a query.
    static void store(Terms &terms, const Square &near, const Square &far, uint lane) {
        constexpr int MOST_SLANT = 13;
        const int slant = lane % 4 * 2 + lane / 4;
        float *corner = &terms[slant][16 * PLACE + lane / 4];
#pragma unroll
        for (int i = 0; i < SIDE / 2; i++) {
            const int query = 16 * PLACE + 8 * side_of(i) + column_of(i) + 1;
            const bool wraps = query >= SIDE || (query + MOST_SLANT >= SIDE && query + slant >= SIDE);
            float *base = wraps ? corner - sizeof terms / sizeof(float) : corner;
            base[query * (sizeof terms[0] / sizeof(float)) + 8 * side_of(i)] = wraps ? near[i] : far[i];
        }
    }

    // A query's products stay within its four lanes, whose order they reverse.
    static void shift(Square &terms, const Square &near, const Square &far, uint lane) {
#pragma unroll
        for (int second = 0; second < 2; second++) {
            const uint shift = row_in_eight(lane / 4) + 1 - second;
            const uint source = lane / 4 * 4 + (3 - lane + shift / 2) % 4;
            const bool carries = lane % 4 < shift / 2; // the lane that reads from this one wants the next eight
            const auto sent = [&](int pair) {
                const Square &products = pair < SIDE / 2 ? near : far;
                return shift % 2 ? products[pair % (SIDE / 2) + 1] : products[pair % (SIDE / 2)];
            };
#pragma unroll
            for (int i = 0; i < SIDE / 2; i += 2) {
                const int pair = 4 * (2 * PLACE + side_of(i) + 7 - i / 4) + 2 * side_of(i);
                terms[i + second] = __shfl_sync(~0u, carries ? sent(pair + 4) : sent(pair), source);
            }
        }
    }
};

template <typename Work> void at_own_place(uint warp, Work work) {
    if (warp & 2)
        warp & 1 ? work(Diagonals<3>()) : work(Diagonals<2>());
    else
        warp & 1 ? work(Diagonals<1>()) : work(Diagonals<0>());
}

// The readers take turns twice for each square, and each has a barrier of its own after those.
enum { SECOND_TURNS = Shared::READERS, MEETINGS = 2 * Shared::READERS };

inline void meet_warpgroup(uint reader) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + MEETINGS + reader), "n"(int(WARPGROUP)) : "memory");
}

// Puts a warp's queries in the order of row_in_eight.
template <typename Queries> void reorder(const Queries &queries, uint warp, uint lane) {
    uint words[PANEL_COLUMNS / 16][4];
#pragma unroll
    for (int i = 0; i < PANEL_COLUMNS / 16; i++)
        load_matrices(words[i], queries.at(16 * warp + (lane & 8) + row_in_eight(lane % 8), 16 * i + lane / 16 * 8));
    __syncwarp();
#pragma unroll
    for (int i = 0; i < PANEL_COLUMNS / 16; i++)
        store_matrices(queries.at(16 * warp + lane % 16, 16 * i + lane / 16 * 8), words[i]);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    meet_warpgroup(warp / READER_WARPS);
}

template <int HEAD, typename T>
void read_tiles(Shared &shared, const long *lengths, T *out, wk_fault *fault, Attention p, uint warp, uint lane) {
    const uint reader = warp / READER_WARPS;
    const uint own_row = 16 * warp + row_in_eight(lane / 4);

    if (reader == 1) give_turn(0);
    if (reader == 1) give_turn(SECOND_TURNS);

    uint blocks = 0;
    uint passed = 0;
    uint tables = 0;
    const auto skip_tables = [&](uint count) {
#pragma unroll 1
        for (uint i = 0; i < count; i++) {
            shared.table_ring.take(shared.tables, tables);
            shared.table_ring.release(tables++, lane);
        }
    };

    QueryBlock<Shared::QUERIES, SIDE> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p); round++) {
        const int row = block.first + own_row;
        Square sums = {};
        Softmax<false> softmax;

        if (block.tiles > 0) {
            const auto &queries = shared.query_ring.take(shared.queries, blocks);
            Square scores;
            Square of_keys[2];
            Square of_queries[2];
            uint weights[SIDE / 4];

            const auto start_keys_terms = [&](uint number) {
                const Lines &keys = shared.key_ring.take(shared.keys, number);
                const Lines &far = shared.table_ring.take(shared.tables, tables + 1).queries;
                start_scoring<T, HEAD>(of_keys[0], keys, 0, shared.tables[tables % TABLE_STAGES].queries);
                start_scoring<T, HEAD>(of_keys[1], keys, 0, far);
            };
            const auto start_queries_terms = [&](int far) {
                start_scoring<T, HEAD>(of_queries[far], queries, reader * SIDE,
                                       shared.tables[(tables + far) % TABLE_STAGES].keys);
            };
            const auto start_scores = [&] {
                start_scoring<T, HEAD, true>(scores, queries, reader * SIDE, shared.keys[passed % KEY_STAGES]);
            };
            const auto weigh = [&](int tile) {
                shared.key_ring.release(passed, lane);
                shared.value_ring.take(shared.values, passed);
                block.hide_unseen(scores, tile, row, lane, p);
                softmax.weigh(scores, p);
                softmax.shrink(sums);
                pack_all<T>(weights, scores);
                pin(softmax.totals);
            };

            // Sets the scores to the terms. Two groups of products have been started since those of the keys' terms.
            const auto gather_terms = [&](uint number, auto await_queries_terms) {
                Terms &stored = shared.of_keys[reader][number % 2];
                await_products<2>(of_keys[0]);
                pin(of_keys[1]);
                at_own_place(warp, [&](auto own) { own.store(stored, of_keys[0], of_keys[1], lane); });

                await_queries_terms();
                shared.table_ring.release(tables++, lane);
                at_own_place(warp, [&](auto own) { own.shift(scores, of_queries[0], of_queries[1], lane); });

                meet_warpgroup(reader);
#pragma unroll
                for (int i = 0; i < SIDE / 2; i += 2) {
                    const float *line = stored[own_row % SIDE + 8 * side_of(i)];
                    const Chunk<float, 2> pair = load<2>(line + lane % 4 * 2 + column_of(i));
                    for (int j = 0; j < 2; j++) scores[i + j] += pair.at[j];
                    for (int j = 0; j < 2; j++) of_queries[0][i + j] = of_queries[1][i + j];
                }
            };

            skip_tables(reader);
            shared.table_ring.take(shared.tables, tables);
            start_keys_terms(passed);
            reorder(queries, warp, lane);
            start_queries_terms(0);
            start_queries_terms(1);
            gather_terms(passed, [&] {
                await_products<0>(of_queries[0]);
                pin(of_queries[1]);
            });

#pragma unroll 1
            for (int tile = 1; tile < block.tiles; tile++, passed++) {
                await_turn(reader);
                start_scores();
                start_keys_terms(passed + 1);
                give_turn(1 - reader);
                await_products<2>(scores);
                weigh(tile - 1);

                await_turn(SECOND_TURNS + reader);
                start_queries_terms(1);
                start_summing<T>(sums, weights, shared.values[passed % STAGES], 0);
                give_turn(SECOND_TURNS + 1 - reader);
                gather_terms(passed + 1, [&] { await_products<1>(of_queries[1]); });
                await_products<0>(sums);
                shared.value_ring.release(passed, lane);
            }

            start_scores();
            skip_tables(Shared::READERS - reader);
            await_products<0>(scores);
            shared.query_ring.release(blocks++, lane);
            weigh(block.tiles - 1);
            start_summing<T>(sums, weights, shared.values[passed % STAGES], 0);
            await_products<0>(sums);
            shared.value_ring.release(passed++, lane);
        }

#pragma unroll
        for (int side = 0; side < 2; side++) {
            T *result = row + 8 * side < p.length ? out + block.offset(row + 8 * side, p.out_strides, p) : nullptr;
            softmax.template write<HEAD>(sums, side, result, 0, lane);
        }
    }
    if (reader == 0) await_turn(0);
    if (reader == 0) await_turn(SECOND_TURNS);
}

template <typename T, int HEAD, int SCRATCH_BYTES>
void attend_relatively_in_warpgroups(const long *lengths, T *out, wk_fault *fault, const MappedRelativeAttention &p,
                                     Thread t) {
    take_roles<Shared, SCRATCH_BYTES>(
        t, p.shape.kv_heads, QueryBlock<Shared::QUERIES, SIDE>::count(p.shape), p.shape,
        [&](Shared &shared) { bring_tiles(shared, lengths, fault, p); },
        [&](Shared &shared, uint warp) { read_tiles<HEAD>(shared, lengths, out, fault, p.shape, warp, t.lane); });
}
