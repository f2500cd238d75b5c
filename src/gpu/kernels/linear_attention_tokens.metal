// Linear attention a token at a time: for decoding, and for what no matrix unit takes.
//
// A team of LANES lanes keeps ROWS rows of the sums in registers, with its own copy of z, and serves every query head
// of its key head. So teams never meet. One token is bound by reading and writing the state; many, by the feature map,
// which each team computes for itself.
#include "linear_attention_parts.metal"

// One lane's share of a row of head_dim floats, with zeros past the head.
template <int WIDTH, int LANES, int CHUNKS> struct Share {
    Chunk<float, WIDTH> chunks[CHUNKS];

    static int channel_of(int chunk, Thread t) {
        return (chunk * LANES + int(t.lane % LANES)) * WIDTH;
    }

    template <typename T> void read(device const T *row, bool exists, Walk p, Thread t) thread {
#pragma unroll
        for (int i = 0; i < CHUNKS; i++) {
            Chunk<T, WIDTH> chunk = {};
            if (exists && channel_of(i, t) < p.head_dim) chunk = load<WIDTH>(row + channel_of(i, t));
            chunks[i] = widen(chunk);
        }
    }

    template <typename T> void read_features(device const T *row, Walk p, Thread t) thread {
        read(row, true, p, t);
#pragma unroll
        for (int i = 0; i < CHUNKS * WIDTH; i++) {
            const float feature = feature_of(chunks[i / WIDTH].at[i % WIDTH], p);
            chunks[i / WIDTH].at[i % WIDTH] = channel_of(i / WIDTH, t) < p.head_dim ? feature : 0.0f;
        }
    }

    void write(device float *row, Walk p, Thread t) const thread {
#pragma unroll
        for (int i = 0; i < CHUNKS; i++)
            if (channel_of(i, t) < p.head_dim) store_words(row + channel_of(i, t), chunks[i]);
    }

    void add(thread const Share &other, float weight) thread {
#pragma unroll
        for (int i = 0; i < CHUNKS * WIDTH; i++)
            chunks[i / WIDTH].at[i % WIDTH] += weight * other.chunks[i / WIDTH].at[i % WIDTH];
    }

    float dot_with(thread const Share &other) const thread {
        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < CHUNKS * WIDTH; i++)
            sum += chunks[i / WIDTH].at[i % WIDTH] * other.chunks[i / WIDTH].at[i % WIDTH];
#pragma unroll
        for (int gap = LANES / 2; gap > 0; gap /= 2) sum += simd_shuffle_xor(sum, ushort(gap));
        return sum;
    }
};

template <typename T, int WIDTH, int LANES, int CHUNKS, int ROWS> struct Team {
    typedef Share<WIDTH, LANES, CHUNKS> Row;

    Row rows[ROWS];
    Row z;
    int first; // value channel

    void start(device const float *sums, Walk p, Thread t) thread {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            rows[i].read(sums + long(first + i) * p.head_dim, p.has_starts && first + i < p.value_dim, p, t);
        z.read(sums + long(p.value_dim) * p.head_dim, p.has_starts != 0, p, t);
    }

    void add(device const T *key, device const T *value, Walk p, Thread t) thread {
        float weights[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; i++) weights[i] = float(value[min(first + i, p.value_dim - 1)]);

        Row features;
        features.read_features(key, p, t);
#pragma unroll
        for (int i = 0; i < ROWS; i++) rows[i].add(features, weights[i]);
        z.add(features, 1.0f);
    }

    void write_result(device T *out, int row, float result, Walk p, Thread t) const thread {
        if (int(t.lane % LANES) == row % LANES && first + row < p.value_dim) out[first + row] = T(result);
    }

    void answer(device const T *query, device T *out, Walk p, Thread t) const thread {
        Row features;
        features.read_features(query, p, t);
        const float factor = factor_for(z.dot_with(features), p);
#pragma unroll
        for (int i = 0; i < ROWS; i++) write_result(out, i, rows[i].dot_with(features) * factor, p, t);
    }

    // The sums may be the very ones that the walk started from. Then one threadgroup takes all the blocks, and z waits
    // until every team has read it for the last.
    void finish(device float *sums, bool is_last_block, Walk p, Thread t) const thread {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            if (first + i < p.value_dim) rows[i].write(sums + long(first + i) * p.head_dim, p, t);
        if (!is_last_block) return;

        threadgroup_barrier(mem_flags::mem_device);
        if (t.index < LANES) z.write(sums + long(p.value_dim) * p.head_dim, p, t);
    }
};

template <typename T, int WIDTH, int LANES, int CHUNKS, int ROWS>
void walk_tokens(device const T *q, device const T *k, device const T *v, device const long *lengths,
                 device const float *starts, device float *ends, device T *out, device wk_fault *fault, Walk p,
                 Thread t) {
    const Part part = find_part(lengths, fault, 1, p, t.group);
    q += offset_of(p.q_strides, part.sequence, part.head);
    k += offset_of(p.k_strides, part.sequence, part.kv_head);
    v += offset_of(p.v_strides, part.sequence, part.kv_head);
    out += offset_of(p.out_strides, part.sequence, part.head);

    const int members = (p.steps & WK_WALK_READS) != 0 ? p.group : 0;
    const int block_rows = int(t.count) / LANES * ROWS;
    for (int block = part.block; block * block_rows < p.value_dim; block += p.spread) {
        Team<T, WIDTH, LANES, CHUNKS, ROWS> team;
        team.first = block * block_rows + int(t.index) / LANES * ROWS;
        team.start(starts + part.start, p, t);

        for (int token = part.begin; token < part.padding; token++) {
            if ((p.steps & WK_WALK_ADDS) != 0) team.add(k + token * p.k_strides[2], v + token * p.v_strides[2], p, t);
            for (int member = 0; member < members; member++)
                team.answer(q + member * p.q_strides[1] + token * p.q_strides[2],
                            out + member * p.out_strides[1] + token * p.out_strides[2], p, t);
        }
        for (int member = 0; member < members; member++)
            for (int token = part.padding; token < part.end; token++)
                for (int row = 0; row < ROWS; row++)
                    team.write_result(out + member * p.out_strides[1] + token * p.out_strides[2], row, 0.0f, p, t);

        if (part.finish >= 0) team.finish(ends + part.finish, (block + 1) * block_rows >= p.value_dim, p, t);
    }
}
