// Flash attention on the matrix unit.
//
// Each SIMD-group keeps 8 rows of a block, with their scores and sums, in fragments, so a lane's elements all belong to
// one query. A head that is too large for that is cut into SLICES, for as many SIMD-groups, which add up their shares
// of the scores. Keys and values pass through threadgroup memory KEYS at a time. Bound by reading them from there, two
// elements a lane for each product of fragments.
#include "attention_rows.metal"
#include "matrix.metal"

// BREADTH channels of a SIMD-group's eight queries, and their softmax-weighted sums so far.
template <typename T, int BREADTH, int SLICES, int KEYS> struct Queries {
    enum { ALONG_HEAD = BREADTH / SIDE, ALONG_KEYS = KEYS / SIDE, CHANNELS = BREADTH * SLICES };
    typedef Staged<T, KEYS, CHANNELS> Tile;

    Fragment queries[ALONG_HEAD];
    Fragment sums[ALONG_HEAD];
    Fragment scores[ALONG_KEYS];
    float largest;
    float total; // this lane's share

    // `own` is where this lane's first element is, with `left` of the head from there on.
    void start(device const T *own, int left) thread {
#pragma unroll
        for (int i = 0; i < ALONG_HEAD; i++) {
            queries[i] = fragment_of(i * SIDE < left ? float(own[i * SIDE]) : 0.0f,
                                     i * SIDE + 1 < left ? float(own[i * SIDE + 1]) : 0.0f);
            sums[i] = fragment_of(0.0f, 0.0f);
        }
        largest = -INFINITY;
        total = 0.0f;
    }

    void score(threadgroup const T *keys, uint lane) thread {
#pragma unroll
        for (int j = 0; j < ALONG_KEYS; j++) {
            scores[j] = fragment_of(0.0f, 0.0f);
#pragma unroll
            for (int i = 0; i < ALONG_HEAD; i++) {
                Fragment transposed = read_fragment(keys + (j * Tile::PITCH + i) * SIDE, 1, Tile::PITCH, lane);
                simdgroup_multiply_accumulate(scores[j], queries[i], transposed, scores[j]);
            }
        }
    }

    // Every slice adds the shares in one order, and so gets the same scores.
    void join_slices(threadgroup float *shares, Thread t) thread {
        const uint first = (t.simdgroup - t.simdgroup % SLICES) * SIMD_WIDTH + t.lane;
#pragma unroll
        for (int i = 0; i < 2 * ALONG_KEYS; i++) shares[i * t.count + t.index] = scores[i / 2].thread_elements()[i % 2];
        threadgroup_barrier(mem_flags::mem_threadgroup);

#pragma unroll
        for (int i = 0; i < 2 * ALONG_KEYS; i++) {
            float sum = 0.0f;
            for (int slice = 0; slice < SLICES; slice++) sum += shares[i * t.count + first + slice * SIMD_WIDTH];
            scores[i / 2].thread_elements()[i % 2] = sum;
        }
    }

    // Turns the products into weights. `first_key` is that of this lane's first one.
    template <typename Mask> void weigh(int first_key, Span visible, device const Mask *mask, Attention p) thread {
        float seen[2 * ALONG_KEYS];
        float top = largest;
#pragma unroll
        for (int i = 0; i < 2 * ALONG_KEYS; i++) {
            const int key = first_key + i / 2 * SIDE + i % 2;
            seen[i] = score_of(scores[i / 2].thread_elements()[i % 2], key, visible, mask, p);
            top = max(top, seen[i]);
        }

        top = fragment_row_max(top);
        const float shrink = weight_of(largest, top);
        largest = top;
        total *= shrink;
#pragma unroll
        for (int i = 0; i < ALONG_HEAD; i++)
            sums[i] = fragment_of(sums[i].thread_elements()[0] * shrink, sums[i].thread_elements()[1] * shrink);
#pragma unroll
        for (int j = 0; j < ALONG_KEYS; j++) {
            const float first = weight_of(seen[2 * j], top);
            const float second = weight_of(seen[2 * j + 1], top);
            scores[j] = fragment_of(first, second);
            total += first + second;
        }
    }

    void add(threadgroup const T *values, uint lane) thread {
#pragma unroll
        for (int i = 0; i < ALONG_HEAD; i++) {
#pragma unroll
            for (int j = 0; j < ALONG_KEYS; j++) {
                Fragment part = read_fragment(values + (j * Tile::PITCH + i) * SIDE, Tile::PITCH, 1, lane);
                simdgroup_multiply_accumulate(sums[i], scores[j], part, sums[i]);
            }
        }
    }
};

template <typename T, typename Mask, int HEAD, int SLICES, int KEYS, int WIDTH>
void matrix_attention(device const T *q, device const T *k, device const T *v, device const long *lengths,
                      device const Mask *mask, device T *out, device wk_fault *fault, device Running<HEAD> *partials,
                      Attention p, Thread t) {
    enum { BREADTH = (HEAD + SLICES * SIDE - 1) / (SLICES * SIDE) * SIDE };
    typedef Queries<T, BREADTH, SLICES, KEYS> Rows;
    typedef typename Rows::Tile Tile;

    // In slices there is room for one tile only, and the values replace the keys.
    threadgroup T *keys = (threadgroup T *)t.scratch;
    threadgroup T *values = SLICES > 1 ? keys : keys + Tile::SIZE;

    const Block block(t.group, t.count / SIMD_WIDTH / SLICES * SIDE, KEYS, lengths, fault, p);
    const int row = int(t.simdgroup / SLICES * SIDE + row_of_lane(t.lane));
    const int slice_start = int(t.simdgroup % SLICES) * BREADTH;
    const int column = int(column_of_lane(t.lane));
    const Span visible = block.visible(row, p);
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides);
    mask += block.offset(row, p.mask_strides, p);

    Rows rows;
    rows.start(q + block.offset(row, p.q_strides, p) + slice_start + column, HEAD - slice_start - column);
    for (int key = block.keys.begin; key < block.keys.end; key += KEYS) {
        const int left = block.keys.end - key;
        Tile::template copy<WIDTH>(keys, k + key * p.k_strides[2], p.k_strides[2], left, HEAD, t);
        if (SLICES > 1) {
            threadgroup_barrier(mem_flags::mem_threadgroup);
            rows.score(keys + slice_start, t.lane);
            rows.join_slices((threadgroup float *)(keys + Tile::SIZE), t);
        }
        Tile::template copy<WIDTH>(values, v + key * p.v_strides[2], p.v_strides[2], left, HEAD, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        if (SLICES == 1) rows.score(keys, t.lane);
        rows.weigh(key + column, visible, mask, p);
        rows.add(values + slice_start, t.lane);
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    const float total = fragment_row_sum(rows.total);
#pragma unroll
    for (int i = 0; i < BREADTH / 4; i++) {
        const int channel = slice_start + column + i / 2 * SIDE + i % 2;
        const Running<1> sum = {{rows.sums[i / 2].thread_elements()[i % 2]}, rows.largest, total};
        if (row < block.rows && channel < HEAD) write_channel(sum, out, partials, block, row, channel, p);
    }
}
