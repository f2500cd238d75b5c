// Flash attention on the matrix unit, for heads that are a multiple of 8.
//
// A threadgroup takes 32 queries of one head. Each of its four SIMD-groups keeps 8, with their scores and sums, in
// fragments, so a lane's elements all belong to one query. Keys and values pass through threadgroup memory KEYS at a
// time. Bound by reading them from there, two elements a lane for each product of fragments.
#include "attention_masks.metal"
#include "matrix.metal"

inline float query_max(float x) {
    x = max(x, simd_shuffle_xor(x, ushort(1)));
    return max(x, simd_shuffle_xor(x, ushort(8)));
}

inline float query_sum(float x) {
    x += simd_shuffle_xor(x, ushort(1));
    return x + simd_shuffle_xor(x, ushort(8));
}

// A SIMD-group's eight queries, and their softmax-weighted sums so far. The weights are exp2(score - largest).
template <typename T, int HEAD, int KEYS> struct Queries {
    typedef Staged<T, KEYS, HEAD> Tile;
    enum { ALONG_HEAD = HEAD / SIDE, ALONG_KEYS = KEYS / SIDE };

    Fragment queries[ALONG_HEAD];
    Fragment sums[ALONG_HEAD];
    Fragment scores[ALONG_KEYS];
    float largest;
    float total; // this lane's share

    // `own` is where this lane's first two elements are.
    void start(device const T *own, float scale) thread {
#pragma unroll
        for (int i = 0; i < ALONG_HEAD; i++) {
            queries[i] = fragment_of(float(own[i * SIDE]) * scale, float(own[i * SIDE + 1]) * scale);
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

    // Turns the scores into weights. `first_key` is that of this lane's first score.
    void weigh(int first_key, Span visible) thread {
        float seen[2 * ALONG_KEYS];
        float top = largest;
#pragma unroll
        for (int i = 0; i < 2 * ALONG_KEYS; i++) {
            const int key = first_key + i / 2 * SIDE + i % 2;
            const float product = scores[i / 2].thread_elements()[i % 2];
            seen[i] = key >= visible.begin && key < visible.end ? product : -INFINITY;
            top = max(top, seen[i]);
        }

        top = query_max(top);
        const float reference = reference_for(top);
        const float shrink = fast::exp2(largest - reference);
        largest = top;
        total *= shrink;
#pragma unroll
        for (int i = 0; i < ALONG_HEAD; i++)
            sums[i] = fragment_of(sums[i].thread_elements()[0] * shrink, sums[i].thread_elements()[1] * shrink);
#pragma unroll
        for (int j = 0; j < ALONG_KEYS; j++) {
            const float first = fast::exp2(seen[2 * j] - reference);
            const float second = fast::exp2(seen[2 * j + 1] - reference);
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

template <typename T, int HEAD, int KEYS, int WIDTH>
void matrix_attention(device const T *q, device const T *k, device const T *v, device const long *lengths,
                      device T *out, device wk_fault *fault, Attention p, Thread t) {
    typedef Staged<T, KEYS, HEAD> Tile;
    threadgroup T *keys = (threadgroup T *)t.scratch;
    threadgroup T *values = keys + Tile::SIZE;

    // The last queries, which under a causal mask have the most keys, start first.
    const uint heads = uint(p.kv_heads * p.group);
    const uint blocks = uint(p.length + WK_MATRIX_QUERIES - 1) / WK_MATRIX_QUERIES;
    const int head = int(t.group % heads);
    const int first = int(blocks - 1 - t.group / heads % blocks) * WK_MATRIX_QUERIES;
    const int sequence = int(t.group / heads / blocks);
    q += sequence * p.q_strides[0] + head * p.q_strides[1];
    k += sequence * p.k_strides[0] + head / p.group * p.k_strides[1];
    v += sequence * p.v_strides[0] + head / p.group * p.v_strides[1];

    // Lanes past the last query repeat it, and write nothing.
    const int position = first + int(t.simdgroup * SIDE + row_of_lane(t.lane));
    const int query = min(position, p.length - 1);
    const int column = int(column_of_lane(t.lane));
    const int count = key_count(lengths, sequence, fault, p);
    const int end = visible_keys(min(first + int(WK_MATRIX_QUERIES), p.length) - 1, count, p).end;
    const Span visible = visible_keys(query, count, p);

    Queries<T, HEAD, KEYS> rows;
    rows.start(q + query * p.q_strides[2] + column, p.scale);
    for (int key = visible_keys(first, count, p).begin; key < end; key += KEYS) {
        Tile::template copy<WIDTH>(keys, k + key * p.k_strides[2], p.k_strides[2], end - key, HEAD, t);
        Tile::template copy<WIDTH>(values, v + key * p.v_strides[2], p.v_strides[2], end - key, HEAD, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        rows.score(keys, t.lane);
        rows.weigh(key + column, visible);
        rows.add(values, t.lane);
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    const float factor = normalizer(query_sum(rows.total));
    if (position >= p.length) return;

    out += sequence * p.out_strides[0] + head * p.out_strides[1] + position * p.out_strides[2] + column;
#pragma unroll
    for (int i = 0; i < HEAD / 4; i++)
        out[i / 2 * SIDE + i % 2] = T(rows.sums[i / 2].thread_elements()[i % 2] * factor);
}
