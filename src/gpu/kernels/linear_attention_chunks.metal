// Linear attention a chunk of tokens at a time, on a matrix unit.
//
// Each SIMD-group keeps 16 rows of S^T in registers, one for each of its value channels, and an equal share of z. A
// chunk's features and values pass through threadgroup memory as floats. Its results are S^T Q^T, for the keys before
// it, plus V^T times its own masked scores; then S^T gains V^T K. z goes the same way, with ones for values. Bound by
// reading the right-hand factors from threadgroup memory. Rows too long for the registers are cut into slices, each
// with SIMD-groups and a copy of the values of its own, and the slices' results are added as they leave.
//
// A Unit multiplies 16 by 8 tiles with 8 by 8 ones, and has
//   row(lane), column(lane)                   where a lane's first entry of a tile lies
//   rounded(x)                                x as the unit should be given it
//   Left, left(tile)                          a left factor
//   Right, right(corner, down, across, lane)  a right factor, from threadgroup memory with those strides
//   add_product(tile, left, right)
#ifndef WICK_LINEAR_ATTENTION_CHUNKS_METAL
#define WICK_LINEAR_ATTENTION_CHUNKS_METAL

#include "linear_attention_parts.metal"

enum { TILE_COLUMNS = 8, TILE_ENTRIES = 4, SIDE_BY_SIDE = 4 };

// A lane's entries of a tile: two neighbours in one row, and the two that lie 8 rows down.
struct Entries {
    float at[TILE_ENTRIES];
};

// A thread's share of TOKENS rows of COLUMNS, on its way between device and threadgroup memory.
template <typename T, int TOKENS, int COLUMNS, int WIDTH, int THREADS> struct Passage {
    enum { SPAN = THREADS * WIDTH, PASSES = TOKENS * COLUMNS / SPAN };

    Chunk<T, WIDTH> chunks[PASSES];

    static int row_of(int pass, Thread t) {
        return int(t.index * WIDTH / COLUMNS) + pass * SPAN / COLUMNS;
    }

    static int column_of(int pass, Thread t) {
        return int(t.index * WIDTH % COLUMNS) + pass * SPAN % COLUMNS;
    }

    // Past the edges it reads what lies on them, which spares the loads a branch.
    void fetch(device const T *source, long stride, int first, int end, int columns, Thread t) thread {
#pragma unroll
        for (int i = 0; i < PASSES; i++)
            chunks[i] = load<WIDTH>(source + min(first + row_of(i, t), end - 1) * stride +
                                    min(column_of(i, t), columns - WIDTH));
    }

    // Zeros lie past the edges.
    template <typename Unit, bool AS_FEATURES>
    void stage(threadgroup float *tile, int pitch, int rows, int columns, Walk p, Thread t) const thread {
#pragma unroll
        for (int i = 0; i < PASSES; i++) {
            const bool exists = row_of(i, t) < rows && column_of(i, t) < columns;
            Chunk<float, WIDTH> staged = widen(chunks[i]);
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                const float x = AS_FEATURES ? Unit::rounded(feature_of(staged.at[j], p)) : staged.at[j];
                staged.at[j] = exists ? x : 0.0f;
            }
            *(threadgroup Chunk<float, WIDTH> *)(tile + row_of(i, t) * pitch + column_of(i, t)) = staged;
        }
    }
};

// A threadgroup's sums and its current chunk. DEPTH is a power of two that holds the head.
template <typename Unit, typename T, int DEPTH, int TOKENS, int GROUPS, int WIDTH> struct ChunkedSums {
    typedef typename Unit::Left Left;
    enum {
        THREADS = GROUPS * SIMD_WIDTH,
        SLICES = (DEPTH + WK_WALK_SLICE - 1) / WK_WALK_SLICE,
        SHARES = GROUPS * WK_WALK_ROWS, // where they start in a row of values
        VALUES = SHARES / SLICES,
        ALONG_SLICE = DEPTH / SLICES / TILE_COLUMNS,
        ALONG_Z = DEPTH / GROUPS / TILE_COLUMNS,
        ALONG_CHUNK = TOKENS / TILE_COLUMNS,
        PAIR = WIDTH > 1 ? 2 : 1,

        QUERY_PITCH = DEPTH + WK_WALK_QUERY_PADDING,
        KEY_PITCH = DEPTH + WK_WALK_KEY_PADDING,
        SCORE_PITCH = TOKENS + WK_WALK_QUERY_PADDING,
        VALUE_PITCH = SHARES + WK_WALK_VALUE_PADDING,
    };

    Entries sums[ALONG_SLICE];
    float z[ALONG_Z][2]; // every row of a tile has the same

    static threadgroup float *queries(Thread t) {
        return (threadgroup float *)t.scratch;
    }

    static threadgroup float *keys(Thread t) {
        return queries(t) + TOKENS * QUERY_PITCH;
    }

    static threadgroup float *scores(Thread t) {
        return keys(t) + TOKENS * KEY_PITCH;
    }

    // Results take the place of values. After each row come the SIMD-groups' shares of its query's total.
    static threadgroup float *values(Thread t) {
        return scores(t) + TOKENS * SCORE_PITCH;
    }

    static int entry_offset(int entry, int down, int across, Thread t) {
        return (Unit::row(t.lane) + entry / 2 * 8) * down + (Unit::column(t.lane) + entry % 2) * across;
    }

    static Left read_left(threadgroup const float *corner, int down, int across, Thread t) {
        Entries tile;
#pragma unroll
        for (int i = 0; i < TILE_ENTRIES; i++) tile.at[i] = corner[entry_offset(i, down, across, t)];
        return Unit::left(tile);
    }

    static Left rounded_left(Entries tile) {
#pragma unroll
        for (int i = 0; i < TILE_ENTRIES; i++) tile.at[i] = Unit::rounded(tile.at[i]);
        return Unit::left(tile);
    }

    static Left ones() {
        return Unit::left(Entries{{1.0f, 1.0f, 1.0f, 1.0f}});
    }

    static int own_slice(Thread t) {
        return SLICES == 1 ? 0 : int(t.simdgroup * WK_WALK_ROWS / VALUES);
    }

    static int own_row(Thread t) {
        return int(t.simdgroup) * WK_WALK_ROWS - own_slice(t) * VALUES;
    }

    static int own_channel(int tile, Thread t) {
        return (own_slice(t) * ALONG_SLICE + tile) * TILE_COLUMNS;
    }

    static int z_channel(int tile, Thread t) {
        return (int(t.simdgroup) * ALONG_Z + tile) * TILE_COLUMNS;
    }

    // `first` is the threadgroup's first value channel.
    void start(device const float *source, bool exists, int first, Walk p, Thread t) thread {
#pragma unroll
        for (int i = 0; i < ALONG_SLICE * TILE_ENTRIES; i += PAIR) {
            const int row = first + own_row(t) + entry_offset(i % TILE_ENTRIES, 1, 0, t);
            const int channel = own_channel(i / TILE_ENTRIES, t) + entry_offset(i % TILE_ENTRIES, 0, 1, t);
            Chunk<float, PAIR> pair = {};
            if (exists && row < p.value_dim && channel < p.head_dim)
                pair = load<PAIR>(source + long(row) * p.head_dim + channel);
            for (int j = 0; j < PAIR; j++) sums[i / TILE_ENTRIES].at[i % TILE_ENTRIES + j] = pair.at[j];
        }
#pragma unroll
        for (int i = 0; i < 2 * ALONG_Z; i++) {
            const int channel = z_channel(i / 2, t) + entry_offset(i % 2, 0, 1, t);
            z[i / 2][i % 2] = exists && channel < p.head_dim ? source[long(p.value_dim) * p.head_dim + channel] : 0.0f;
        }
    }

    void finish(device float *destination, int first, Walk p, Thread t) const thread {
#pragma unroll
        for (int i = 0; i < ALONG_SLICE * TILE_ENTRIES; i += PAIR) {
            const int row = first + own_row(t) + entry_offset(i % TILE_ENTRIES, 1, 0, t);
            const int channel = own_channel(i / TILE_ENTRIES, t) + entry_offset(i % TILE_ENTRIES, 0, 1, t);
            Chunk<float, PAIR> pair;
            for (int j = 0; j < PAIR; j++) pair.at[j] = sums[i / TILE_ENTRIES].at[i % TILE_ENTRIES + j];
            if (row < p.value_dim && channel < p.head_dim) store(destination + long(row) * p.head_dim + channel, pair);
        }
#pragma unroll
        for (int i = 0; i < 2 * ALONG_Z; i++) {
            const int channel = z_channel(i / 2, t) + entry_offset(i % 2, 0, 1, t);
            if (first == 0 && Unit::row(t.lane) == 0 && channel < p.head_dim)
                destination[long(p.value_dim) * p.head_dim + channel] = z[i / 2][i % 2];
        }
    }

    // The chunk's queries against its keys, with zeros for the keys after a query.
    static void score(Thread t) {
        for (int tile = int(t.simdgroup); tile < TOKENS / WK_WALK_ROWS * ALONG_CHUNK; tile += GROUPS) {
            const int query = tile / ALONG_CHUNK * WK_WALK_ROWS;
            const int key = tile % ALONG_CHUNK * TILE_COLUMNS;
            Entries products = {};
            if (key < query + WK_WALK_ROWS) {
#pragma unroll 8
                for (int channel = 0; channel < DEPTH; channel += TILE_COLUMNS)
                    Unit::add_product(products,
                                      read_left(queries(t) + query * QUERY_PITCH + channel, QUERY_PITCH, 1, t),
                                      Unit::right(keys(t) + key * KEY_PITCH + channel, 1, KEY_PITCH, t.lane));
            }
#pragma unroll
            for (int i = 0; i < TILE_ENTRIES; i++) {
                const bool sees = query - key + entry_offset(i, 1, -1, t) >= 0;
                scores(t)[query * SCORE_PITCH + key + entry_offset(i, SCORE_PITCH, 1, t)] =
                    sees ? Unit::rounded(products.at[i]) : 0.0f;
            }
        }
    }

    static typename Unit::Right query_factor(int tile, int channel, Thread t) {
        return Unit::right(queries(t) + tile * TILE_COLUMNS * QUERY_PITCH + channel, 1, QUERY_PITCH, t.lane);
    }

    static typename Unit::Right key_factor(int tile, int channel, Thread t) {
        return Unit::right(keys(t) + tile * TILE_COLUMNS * KEY_PITCH + channel, KEY_PITCH, 1, t.lane);
    }

    static typename Unit::Right score_factor(int query_tile, int key_tile, Thread t) {
        return Unit::right(scores(t) + (query_tile * SCORE_PITCH + key_tile) * TILE_COLUMNS, 1, SCORE_PITCH, t.lane);
    }

    static threadgroup float *own_values(int tile, Thread t) {
        return values(t) + tile * TILE_COLUMNS * VALUE_PITCH + t.simdgroup * WK_WALK_ROWS;
    }

    static void read_values(thread Left *factors, Thread t) {
#pragma unroll
        for (int i = 0; i < ALONG_CHUNK; i++) factors[i] = read_left(own_values(i, t), 1, VALUE_PITCH, t);
    }

    void read_sums(thread Entries *results, Thread t) const thread {
#pragma unroll
        for (int i = 0; i < ALONG_SLICE; i++) {
            const Left factor = rounded_left(sums[i]);
#pragma unroll
            for (int j = 0; j < ALONG_CHUNK; j++)
                Unit::add_product(results[j], factor, query_factor(j, own_channel(i, t), t));
        }
    }

    static void add_scored_values(thread Entries *results, thread const Left *factors, Thread t) {
#pragma unroll
        for (int key = 0; key < ALONG_CHUNK; key++) {
#pragma unroll
            for (int query = key; query < ALONG_CHUNK; query++)
                Unit::add_product(results[query], factors[key], score_factor(query, key, t));
        }
    }

    // A SIMD-group's share of a total is that of its channels of z, and of one tile of the chunk's keys.
    void stage_results(thread const Entries *results, bool with_scores, Thread t) const thread {
#pragma unroll
        for (int j = 0; j < ALONG_CHUNK; j++) {
#pragma unroll
            for (int i = 0; i < TILE_ENTRIES; i++)
                own_values(j, t)[entry_offset(i, 1, VALUE_PITCH, t)] = results[j].at[i];
        }
#pragma unroll
        for (int j = 0; j < ALONG_CHUNK; j++) {
            Entries totals = {};
#pragma unroll
            for (int i = 0; i < ALONG_Z; i++)
                Unit::add_product(totals, rounded_left(Entries{{z[i][0], z[i][1], 0.0f, 0.0f}}),
                                  query_factor(j, z_channel(i, t), t));
            if (with_scores && int(t.simdgroup) <= j)
                Unit::add_product(totals, ones(), score_factor(j, int(t.simdgroup), t));

            threadgroup float *shares = values(t) + j * TILE_COLUMNS * VALUE_PITCH + SHARES + t.simdgroup;
            for (int i = 0; i < 2; i++)
                if (Unit::row(t.lane) == 0) shares[entry_offset(i, 0, VALUE_PITCH, t)] = totals.at[i];
        }
    }

    // A chunk is summed apart and then added, since a matrix unit may cut off its sums instead of rounding them.
    // Several tiles go side by side, so that no product waits for the one before it.
    void add_keys(thread const Left *factors, Thread t) thread {
#pragma unroll
        for (int first = 0; first < ALONG_SLICE; first += SIDE_BY_SIDE) {
            Entries gains[SIDE_BY_SIDE] = {};
#pragma unroll
            for (int j = 0; j < ALONG_CHUNK; j++) {
#pragma unroll
                for (int i = 0; i < SIDE_BY_SIDE; i++)
                    Unit::add_product(gains[i], factors[j], key_factor(j, own_channel(first + i, t), t));
            }
#pragma unroll
            for (int i = 0; i < SIDE_BY_SIDE * TILE_ENTRIES; i++)
                sums[first + i / TILE_ENTRIES].at[i % TILE_ENTRIES] += gains[i / TILE_ENTRIES].at[i % TILE_ENTRIES];
        }
#pragma unroll
        for (int i = 0; i < ALONG_Z; i++) {
            Entries gain = {};
#pragma unroll
            for (int j = 0; j < ALONG_CHUNK; j++) Unit::add_product(gain, ones(), key_factor(j, z_channel(i, t), t));
            for (int j = 0; j < 2; j++) z[i][j] += gain.at[j];
        }
    }

    template <bool ADDS, bool READS> void take_chunk(Thread t) thread {
        Entries results[ALONG_CHUNK] = {};
        if (ADDS && READS) score(t);
        if (READS) read_sums(results, t);
        if (ADDS && READS) threadgroup_barrier(mem_flags::mem_threadgroup);

        Left factors[ALONG_CHUNK];
        if (ADDS) read_values(factors, t);
        if (ADDS && READS && own_slice(t) == 0) add_scored_values(results, factors, t);
        if (READS) stage_results(results, ADDS, t);
        if (ADDS) add_keys(factors, t);
    }

    // A thread takes the results from where it stages values, so no barrier need come between the two.
    static void write_results(device T *out, int rows, int columns, Walk p, Thread t) {
        typedef Passage<T, TOKENS, VALUES, WIDTH, THREADS> Places;
#pragma unroll
        for (int i = 0; i < Places::PASSES; i++) {
            const int row = Places::row_of(i, t);
            const int column = Places::column_of(i, t);
            threadgroup const float *staged = values(t) + row * VALUE_PITCH;
            const Chunk<float, GROUPS> shares = *(threadgroup const Chunk<float, GROUPS> *)(staged + SHARES);
            float total = shares.at[0];
            for (int j = 1; j < GROUPS; j++) total += shares.at[j];

            const float factor = factor_for(total, p);
            Chunk<float, WIDTH> results = *(threadgroup const Chunk<float, WIDTH> *)(staged + column);
            for (int j = WIDTH; j < SLICES * WIDTH; j++)
                results.at[j % WIDTH] += staged[j / WIDTH * VALUES + column + j % WIDTH];
            for (int j = 0; j < WIDTH; j++) results.at[j] *= factor;
            if (row < rows && column < columns) store_words(out + row * p.out_strides[2] + column, results);
        }
    }
};

template <typename Unit, typename T, int DEPTH, int TOKENS, int GROUPS, int WIDTH, int STEPS>
void walk_chunks(device const T *q, device const T *k, device const T *v, device const long *lengths,
                 device const float *starts, device float *ends, device T *out, device wk_fault *fault, Walk p,
                 Thread t) {
    typedef ChunkedSums<Unit, T, DEPTH, TOKENS, GROUPS, WIDTH> Sums;
    constexpr bool ADDS = (STEPS & WK_WALK_ADDS) != 0;
    constexpr bool READS = (STEPS & WK_WALK_READS) != 0;

    const Part part = find_part(lengths, fault, READS ? p.group : 1, p, t.group);
    const int first_value = part.block * Sums::VALUES;
    const int columns = min(p.value_dim - first_value, int(Sums::VALUES));
    q += offset_of(p.q_strides, part.sequence, part.head);
    k += offset_of(p.k_strides, part.sequence, part.kv_head);
    v += offset_of(p.v_strides, part.sequence, part.kv_head) + first_value;
    out += offset_of(p.out_strides, part.sequence, part.head) + first_value;

    Sums sums;
    sums.start(starts + part.start, READS && p.has_starts, first_value, p, t);
    if (!ADDS && part.finish >= 0) sums.finish(ends + part.finish, first_value, p, t);

    // A turn works on the staged chunk and fetches the next: first, unless a causal chunk needs the registers.
    for (int first = part.begin - TOKENS; first < part.padding && part.begin < part.padding; first += TOKENS) {
        const bool is_staged = first >= part.begin;
        const int next = first + TOKENS;
        if (is_staged) threadgroup_barrier(mem_flags::mem_threadgroup);
        if (is_staged && ADDS && READS) sums.template take_chunk<ADDS, READS>(t);

        Passage<T, TOKENS, DEPTH, WIDTH, Sums::THREADS> queries;
        Passage<T, TOKENS, DEPTH, WIDTH, Sums::THREADS> keys;
        Passage<T, TOKENS, Sums::VALUES, WIDTH, Sums::THREADS> values;
        if (READS) queries.fetch(q, p.q_strides[2], next, part.padding, p.head_dim, t);
        if (ADDS) keys.fetch(k, p.k_strides[2], next, part.padding, p.head_dim, t);
        if (ADDS) values.fetch(v, p.v_strides[2], next, part.padding, columns, t);

        if (is_staged && !(ADDS && READS)) sums.template take_chunk<ADDS, READS>(t);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (is_staged && READS)
            Sums::write_results(out + first * p.out_strides[2], part.padding - first, columns, p, t);

        const int rows = part.padding - next;
        if (rows <= 0) break;
        if (READS) queries.template stage<Unit, true>(Sums::queries(t), Sums::QUERY_PITCH, rows, p.head_dim, p, t);
        if (ADDS) keys.template stage<Unit, true>(Sums::keys(t), Sums::KEY_PITCH, rows, p.head_dim, p, t);
        for (int slice = 0; ADDS && slice < Sums::SLICES; slice++)
            values.template stage<Unit, false>(Sums::values(t) + slice * Sums::VALUES, Sums::VALUE_PITCH, rows, columns,
                                               p, t);
    }
    if (ADDS && part.finish >= 0) sums.finish(ends + part.finish, first_value, p, t);

    for (int token = part.padding + int(t.simdgroup); READS && token < part.end; token += GROUPS)
        for (int column = int(t.lane); column < columns; column += SIMD_WIDTH)
            out[token * p.out_strides[2] + column] = T(0.0f);
}

#endif
