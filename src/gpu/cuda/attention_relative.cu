// Flash attention with relative terms, on tensor cores (mma.sync).
//
// A block takes TILE queries through the keys, TILE at a time. Such a square has 2 TILE - 1 diagonals, one for each
// distance, so the tables pass through rings of two tiles. A warp's 16 queries or keys lie on TILE + 15 of the
// diagonals. It multiplies them by that many rows of a table, and the products must then move to the lanes that have
// their scores: those of the queries by shuffles, and those of the keys through shared memory. Bound by shared memory's
// bandwidth.
#include "attention_warps.cu"
#include "relative_attention_parameters.h"

// Key j and query i of a square lie on its diagonal j - i + TILE - 1.
template <typename T, int HEAD, int WIDTH, int TILE> struct RelativeTerms {
    static constexpr int DIAGONALS = TILE + 16;
    typedef Tile<T, TILE, round_up(HEAD, 16)> Lines;

    struct Shared {
        Lines key_table[2];
        Lines query_table[2];
        float of_keys[TILE]
                     [TILE + 8]; // [query][key]; the padding keeps both its writes and its reads free of conflicts
    };

    // A ring's rows, from diagonal `first` of all the block's squares on.
    struct Window {
        const Lines *ring;
        uint first;

        const T *at(uint row, uint column) const {
            return ring[(first + row) / TILE % 2].at((first + row) % TILE, column);
        }
    };

    const T *key_table;
    const T *query_table;
    const wk_relative_attention_parameters &p;
    const Thread t;

    Shared *shared;
    Span keys;
    int first_distance; // of the first square's first diagonal

    void begin(void *memory, const Block &block) {
        shared = (Shared *)memory;
        keys = block.keys;
        first_distance = block.first - keys.begin + p.shape.keys - 1 + TILE - 1;
        key_table += block.kv_head * p.key_table_strides[0];
        query_table += block.kv_head * p.query_table_strides[0];
        if (keys.begin < keys.end) start_rows(0);
    }

    // Distances past the ends belong to no score, and repeat the nearest row. The table of queries is so ordered that a
    // lane gets the products with two diagonals that are 4 apart.
    void start_rows(uint first) {
        const auto distance = [&](int row) {
            return clamp(first_distance - int(first) - row, 0, p.shape.length + p.shape.keys - 2);
        };
        const auto of_keys = [&](int row) { return key_table + distance(row) * p.key_table_strides[1]; };
        const auto of_queries = [&](int row) {
            return query_table + distance(row / 8 * 8 + row % 8 / 2 + row % 2 * 4) * p.query_table_strides[1];
        };
        if (p.has_key_table) shared->key_table[first / TILE % 2].template start_copy<WIDTH>(of_keys, TILE, HEAD, t);
        if (p.has_query_table)
            shared->query_table[first / TILE % 2].template start_copy<WIDTH>(of_queries, TILE, HEAD, t);
    }

    // The rows that the square from this key on has, and the one before it lacked.
    void start_tables(int key) {
        if (key < keys.end) start_rows(key - keys.begin + TILE);
    }

    // Row r of the warp has its terms from product 15 - r on.
    void shift_terms(float (&scores)[TILE / 2], const float (&products)[DIAGONALS / 2]) const {
#pragma unroll
        for (int second = 0; second < 2; second++) {
            const uint shift = 7 - t.lane / 4 + second;
            const uint source = t.lane / 4 * 4 + (t.lane + shift / 2) % 4;
            const bool wraps = t.lane % 4 < shift / 2; // the lane that reads from this one is in the eight before
            const auto sent = [&](int pair) { return shift % 2 ? products[pair + 1] : products[pair]; };
#pragma unroll
            for (int i = 0; i < TILE / 2; i += 2) {
                const int pair = side_of(i) ? i : i + 4;
                scores[i + second] = __shfl_sync(~0u, wraps ? sent(pair + 4) : sent(pair), source);
            }
        }
    }

    void store_terms(const float (&products)[DIAGONALS / 2]) const {
#pragma unroll
        for (int i = 0; i < DIAGONALS / 2; i++) {
            const int row = t.lane / 4 + 8 * side_of(i);
            const int query = TILE - 1 + row - (i / 4 * 8 + int(t.lane % 4) + i % 2 * 4);
            if (query >= 0 && query < TILE) shared->of_keys[query][16 * t.simdgroup + row] = products[i];
        }
    }

    // Sets the scores to the queries' terms, and leaves the keys' for after the block's next meeting.
    void multiply(float (&scores)[TILE / 2], const Lines &query_tile, const Lines &key_tile, int key) const {
        const uint square = uint(key - keys.begin) / TILE * TILE;
        const uint first = 16 * t.simdgroup;
        if (p.has_query_table) {
            float products[1][DIAGONALS / 2] = {};
            score<T, 1, DIAGONALS>(products, key_tile, first, Window{shared->query_table, square + first}, t.lane);
            store_terms(products[0]);
        }
        if (p.has_key_table) {
            float products[1][DIAGONALS / 2] = {};
            const Window rows = {shared->key_table, square + TILE - 16 - first};
            score<T, 1, DIAGONALS>(products, query_tile, first, rows, t.lane);
            shift_terms(scores, products[0]);
        }
    }

    void add_those_of_keys(float (&scores)[TILE / 2]) const {
        if (!p.has_query_table) return;
#pragma unroll
        for (int i = 0; i < TILE / 2; i += 2) {
            const float *row = shared->of_keys[16 * t.simdgroup + t.lane / 4 + 8 * side_of(i)];
            const Chunk<float, 2> pair = load<2>(row + t.lane % 4 * 2 + column_of(i));
            for (int j = 0; j < 2; j++) scores[i + j] += pair.at[j];
        }
    }
};

template <typename T, typename Mask, int HEAD, int WIDTH, int TILE, bool ADJUSTED>
void attend_relatively(const T *q, const T *k, const T *v, const long *lengths, const Mask *mask, T *out,
                       wk_fault *fault, const T *key_table, const T *query_table,
                       const wk_relative_attention_parameters &p, Thread t) {
    __builtin_assume(t.index < t.count && t.simdgroup < TILE / 16 && t.lane < SIMD_WIDTH);
    RelativeTerms<T, HEAD, WIDTH, TILE> terms = {key_table, query_table, p, t};
    attend_in_warps<T, Mask, HEAD, WIDTH, TILE, TILE, 1, false, ADJUSTED, true>(q, k, v, lengths, mask, out, fault,
                                                                                nullptr, p.shape, t, &terms);
}
