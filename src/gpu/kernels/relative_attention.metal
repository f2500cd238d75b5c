// Flash attention with relative terms.
//
// On the matrix unit a threadgroup takes TILE queries through the keys, TILE at a time. Eight queries or keys meet
// TILE + 7 distances in such a square, so each SIMD-group multiplies its eight by that many rows of a table, read
// through the cache, and leaves the products in threadgroup memory where the scores will find them. Bound by those
// reads.
#include "matrix_attention.metal"
#include "relative_attention_parameters.h"

typedef constant wk_relative_attention_parameters &RelativeAttention;

// One head's rows. Distances past the ends belong to no score, and repeat the nearest row.
template <typename T> struct Table {
    device const T *rows;
    long stride;
    int last;

    Table(device const T *table, constant int64_t *strides, int head, Attention p) thread {
        rows = table + head * strides[0];
        stride = strides[1];
        last = p.length + p.keys - 2;
    }

    device const T *row(int distance) const thread {
        return rows + clamp(distance, 0, last) * stride;
    }
};

// Sets or adds to terms[query][key], for a SIMD-group's eight of the staged `lines`, which are the square's keys or its
// queries. `corner` is the distance from its first key to its first query.
template <int HEAD, int TILE, int PITCH, bool OF_KEYS, typename T>
void spread_terms(threadgroup float *terms, bool adds, threadgroup const T *lines, thread const Table<T> &table,
                  int corner, Thread t) {
    const int first = int(t.simdgroup) * SIDE;
    const int lowest = OF_KEYS ? -first - (SIDE - 1) : first - (TILE - 1);
    const int column = int(column_of_lane(t.lane));

    for (int step = 0; step <= TILE; step += SIDE) {
        const int offset = lowest + step + int(row_of_lane(t.lane));
        device const T *row = table.row(corner + offset);
        Fragment products = fragment_of(0.0f, 0.0f);
#pragma unroll
        for (int i = 0; i < HEAD; i += SIDE) {
            Fragment part = fragment_of(i + column < HEAD ? float(row[i + column]) : 0.0f,
                                        i + column + 1 < HEAD ? float(row[i + column + 1]) : 0.0f);
            Fragment transposed = read_fragment(lines + first * PITCH + i, 1, PITCH, t.lane);
            simdgroup_multiply_accumulate(products, part, transposed, products);
        }

#pragma unroll
        for (int side = 0; side < 2; side++) {
            const int line = first + column + side;
            const int other = OF_KEYS ? line + offset : line - offset;
            if (other < 0 || other >= TILE) continue;

            threadgroup float &term = terms[OF_KEYS ? other * (TILE + 1) + line : line * (TILE + 1) + other];
            term = (adds ? term : 0.0f) + products.thread_elements()[side];
        }
    }
}

template <typename T, typename Mask, int HEAD, int TILE, int WIDTH>
void relative_matrix_attention(device const T *q, device const T *k, device const T *v, device const long *lengths,
                               device const Mask *mask, device T *out, device wk_fault *fault,
                               device const T *key_table, device const T *query_table, RelativeAttention relative,
                               Thread t) {
    enum { BREADTH = (HEAD + SIDE - 1) / SIDE * SIDE };
    typedef Queries<T, BREADTH, 1, TILE> Rows;
    typedef typename Rows::Tile Tile;
    Attention p = relative.shape;

    threadgroup T *queries = (threadgroup T *)t.scratch;
    threadgroup T *keys = queries + Tile::SIZE;
    threadgroup T *values = keys + Tile::SIZE;
    threadgroup float *terms = (threadgroup float *)(values + Tile::SIZE);

    const Block block(t.group, TILE, TILE, lengths, fault, p);
    const Table<T> relative_keys(key_table, relative.key_table_strides, block.kv_head, p);
    const Table<T> relative_queries(query_table, relative.query_table_strides, block.kv_head, p);
    const int row = int(t.simdgroup * SIDE + row_of_lane(t.lane));
    const int column = int(column_of_lane(t.lane));
    const Span visible = block.visible(row, p);
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides);
    mask += block.offset(row, p.mask_strides, p);

    Rows rows;
    rows.start(q + block.offset(row, p.q_strides, p) + column, HEAD - column);
    Tile::template copy<WIDTH>(queries, q + block.offset(0, p.q_strides, p), p.q_strides[2], block.rows, HEAD, t);

    for (int key = block.keys.begin; key < block.keys.end; key += TILE) {
        Tile::template copy<WIDTH>(keys, k + key * p.k_strides[2], p.k_strides[2], block.keys.end - key, HEAD, t);
        Tile::template copy<WIDTH>(values, v + key * p.v_strides[2], p.v_strides[2], block.keys.end - key, HEAD, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        const int corner = block.first - key + p.keys - 1;
        if (relative.has_key_table)
            spread_terms<HEAD, TILE, Tile::PITCH, false>(terms, false, queries, relative_keys, corner, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (relative.has_query_table)
            spread_terms<HEAD, TILE, Tile::PITCH, true>(terms, relative.has_key_table != 0, keys, relative_queries,
                                                        corner, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        rows.score(keys, t.lane);
#pragma unroll
        for (int i = 0; i < TILE / 4; i++)
            rows.scores[i / 2].thread_elements()[i % 2] += terms[row * (TILE + 1) + i / 2 * SIDE + column + i % 2];
        rows.weigh(key + column, visible, mask, p);
        rows.add(values, t.lane);
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    const float factor = normalizer(fragment_row_sum(rows.total));
    out += block.offset(row, p.out_strides, p);
#pragma unroll
    for (int i = 0; i < BREADTH / 4; i++) {
        const int channel = column + i / 2 * SIDE + i % 2;
        if (row < block.rows && channel < HEAD) out[channel] = T(rows.sums[i / 2].thread_elements()[i % 2] * factor);
    }
}

// For a few queries, a large head or no matrix unit. A threadgroup takes one query, with its lanes along the head, and
// its SIMD-groups take the keys in turn.
template <typename T, typename Mask, int HEAD>
void relative_attention(device const T *q, device const T *k, device const T *v, device const long *lengths,
                        device const Mask *mask, device T *out, device wk_fault *fault, device const T *key_table,
                        device const T *query_table, RelativeAttention relative, Thread t) {
    enum { SHARE = (HEAD + SIMD_WIDTH - 1) / SIMD_WIDTH };
    Attention p = relative.shape;

    const Block block(t.group, 1, 1, lengths, fault, p);
    const Table<T> relative_keys(key_table, relative.key_table_strides, block.kv_head, p);
    const Table<T> relative_queries(query_table, relative.query_table_strides, block.kv_head, p);
    q += block.offset(0, p.q_strides, p);
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides);
    mask += block.offset(0, p.mask_strides, p);

    Running<SHARE> state = {{0.0f}, -INFINITY, 0.0f};
    for (int key = block.keys.begin + int(t.simdgroup); key < block.keys.end; key += int(t.count / SIMD_WIDTH)) {
        const int distance = block.first - key + p.keys - 1;
        float product = 0.0f;
        for (uint c = t.lane; c < HEAD; c += SIMD_WIDTH) {
            const float own = float(k[key * p.k_strides[2] + c]);
            product += float(q[c]) * own;
            if (relative.has_key_table) product += float(q[c]) * float(relative_keys.row(distance)[c]);
            if (relative.has_query_table) product += own * float(relative_queries.row(distance)[c]);
        }

        const float score = score_of(simd_sum(product), key, block.keys, mask, p);
        state.raise_to(max(state.largest, score));
        const float weight = weight_of(score, state.largest);
        state.total += weight;
#pragma unroll
        for (uint i = 0; i < SHARE; i++)
            if (i * SIMD_WIDTH + t.lane < HEAD)
                state.sums[i] += weight * float(v[key * p.v_strides[2] + i * SIMD_WIDTH + t.lane]);
    }

    threadgroup Running<HEAD> *shared = (threadgroup Running<HEAD> *)t.scratch;
#pragma unroll
    for (uint i = 0; i < SHARE; i++)
        if (i * SIMD_WIDTH + t.lane < HEAD) shared[t.simdgroup].sums[i * SIMD_WIDTH + t.lane] = state.sums[i];
    if (t.lane == 0) shared[t.simdgroup].largest = state.largest;
    if (t.lane == 0) shared[t.simdgroup].total = state.total;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (uint c = t.index; c < HEAD; c += t.count) {
        const Running<1> sum = merged(shared, 1, c, t);
        out[block.offset(0, p.out_strides, p) + c] = T(sum.sums[0] * normalizer(sum.total));
    }
}
