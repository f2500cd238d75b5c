// Attention with a running softmax, for any head size, with no matrix unit.
//
// A threadgroup takes QUERIES rows that share a key head (the heads of its group first, then positions) and one part of
// their keys. A team of LANES lanes holds those queries, spread along the head, and takes IN_FLIGHT keys at a time. The
// teams' sums are merged at the end. In decoding it is bound by reading the cache, once for all the heads of a group.
#include "attention_masks.metal"

// A lane's share of one vector along the head: chunks LANES apart, with zeros past the end.
template <typename T, int HEAD, int WIDTH, int LANES> struct Share {
    enum { CHUNKS = (HEAD / WIDTH + LANES - 1) / LANES, SIZE = CHUNKS * WIDTH };
    Chunk<T, WIDTH> chunks[CHUNKS];

    static int channel(int i, uint member) {
        return (i / WIDTH * LANES + member) * WIDTH + i % WIDTH;
    }

    static Share read(device const T *vector, uint member, bool exists) {
        Share share = {};
        for (int i = 0; i < CHUNKS; i++) {
            const int first = channel(i * WIDTH, member);
            if (exists && (SIZE * LANES == HEAD || first < HEAD)) share.chunks[i] = load<WIDTH>(vector + first);
        }
        return share;
    }

    float at(int i) const thread {
        return float(chunks[i / WIDTH].at[i % WIDTH]);
    }
};

// A softmax-weighted sum in progress. The weights are exp2(score - largest), and add up to `total`.
template <int SIZE> struct Running {
    float sums[SIZE];
    float largest;
    float total;

    void raise_to(float new_largest) thread {
        const float shrink = fast::exp2(largest - reference_for(new_largest));
        for (int i = 0; i < SIZE; i++) sums[i] *= shrink;
        total *= shrink;
        largest = new_largest;
    }
};

template <int LANES> float team_sum(float x) {
    for (int gap = LANES / 2; gap > 0; gap /= 2) x += simd_shuffle_xor(x, ushort(gap));
    return x;
}

template <int LANES, int SIZE> void merge_teams(thread Running<SIZE> &state) {
    float largest = state.largest;
    for (int gap = LANES; gap < SIMD_WIDTH; gap *= 2) largest = max(largest, simd_shuffle_xor(largest, ushort(gap)));
    state.raise_to(largest);

#pragma unroll
    for (int gap = LANES; gap < SIMD_WIDTH; gap *= 2) {
        for (int i = 0; i < SIZE; i++) state.sums[i] += simd_shuffle_xor(state.sums[i], ushort(gap));
        state.total += simd_shuffle_xor(state.total, ushort(gap));
    }
}

// Adds keys `first`, `first + gap` and so on to one query's sum.
template <int LANES, int IN_FLIGHT, typename Vector>
void absorb(thread Running<Vector::SIZE> &state, thread const float *query, thread const Vector *keys,
            thread const Vector *values, int first, int gap, Span visible) {
    float scores[IN_FLIGHT];
    float largest = state.largest;
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
        float product = 0.0f;
        for (int i = 0; i < Vector::SIZE; i++) product += query[i] * keys[j].at(i);
        product = team_sum<LANES>(product);

        const int key = first + j * gap;
        scores[j] = key >= visible.begin && key < visible.end ? product : -INFINITY;
        largest = max(largest, scores[j]);
    }

    state.raise_to(largest);
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
        const float weight = fast::exp2(scores[j] - reference_for(largest));
        state.total += weight;
        for (int i = 0; i < Vector::SIZE; i++) state.sums[i] += weight * values[j].at(i);
    }
}

// Rows are numbered by sequence, key head, position, and head within the group.
inline long row_offset(int row, constant int64_t *strides, Attention p) {
    const int rows_per_head = p.length * p.group;
    const int kv_head = row / rows_per_head;
    const int head = kv_head % p.kv_heads * p.group + row % p.group;
    return kv_head / p.kv_heads * strides[0] + head * strides[1] + row % rows_per_head / p.group * strides[2];
}

// Merges the SIMD-groups' sums, which lie in `shared` as [simdgroup][query], and writes the result or a part of it.
template <typename T, int HEAD, int QUERIES, bool SPLIT>
void finish(threadgroup const Running<HEAD> *shared, device T *out, device Running<HEAD> *partials, int first_row,
            int rows, int part, Attention p, Thread t) {
    for (int i = t.index; i < rows * HEAD; i += t.count) {
        const int query = i / HEAD;
        const int channel = i % HEAD;

        float largest = -INFINITY;
        for (uint s = 0; s < t.count / SIMD_WIDTH; s++) largest = max(largest, shared[s * QUERIES + query].largest);
        float sum = 0.0f;
        float total = 0.0f;
        for (uint s = 0; s < t.count / SIMD_WIDTH; s++) {
            const float weight = fast::exp2(shared[s * QUERIES + query].largest - reference_for(largest));
            sum += weight * shared[s * QUERIES + query].sums[channel];
            total += weight * shared[s * QUERIES + query].total;
        }

        if (!SPLIT) {
            out[row_offset(first_row + query, p.out_strides, p) + channel] = T(sum * normalizer(total));
            continue;
        }
        device Running<HEAD> &partial = partials[long(first_row + query) * p.parts + part];
        partial.sums[channel] = sum;
        if (channel == 0) partial.largest = largest;
        if (channel == 0) partial.total = total;
    }
}

template <typename T, int HEAD, int WIDTH, int LANES, int QUERIES, int IN_FLIGHT, bool SPLIT>
void attend(device const T *q, device const T *k, device const T *v, device const long *lengths, device T *out,
            device wk_fault *fault, device Running<HEAD> *partials, Attention p, Thread t) {
    typedef Share<T, HEAD, WIDTH, LANES> Vector;
    const uint member = t.lane % LANES;
    const int teams = t.count / LANES;

    const int rows_per_head = p.length * p.group;
    const uint blocks = (rows_per_head + QUERIES - 1) / QUERIES;
    const int first = t.group % blocks * QUERIES;
    const int part = SPLIT ? t.group / blocks % uint(p.parts) : 0;
    const int kv_head = SPLIT ? t.group / blocks / uint(p.parts) : t.group / blocks;
    const int sequence = kv_head / p.kv_heads;
    const int rows = min(QUERIES, rows_per_head - first);
    k += sequence * p.k_strides[0] + kv_head % p.kv_heads * p.k_strides[1];
    v += sequence * p.v_strides[0] + kv_head % p.kv_heads * p.v_strides[1];

    const int count = key_count(lengths, sequence, fault, p);
    float queries[QUERIES][Vector::SIZE];
    Span visible[QUERIES];
    Running<Vector::SIZE> states[QUERIES] = {};
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        const int row = first + min(i, rows - 1);
        const Vector query = Vector::read(q + row_offset(kv_head * rows_per_head + row, p.q_strides, p), member, true);
        for (int c = 0; c < Vector::SIZE; c++) queries[i][c] = query.at(c) * p.scale;
        visible[i] = visible_keys(row / p.group, count, p);
        states[i].largest = -INFINITY;
    }

    // The parts divide the keys that exist, not the cache's capacity.
    Span span = {visible[0].begin, visible[QUERIES - 1].end};
    if (SPLIT) {
        const int each = (max(span.end - span.begin, 0) + p.parts - 1) / p.parts;
        span = Span{span.begin + part * each, min(span.begin + (part + 1) * each, span.end)};
    }

    for (int base = span.begin; base < span.end; base += teams * IN_FLIGHT) {
        const int key = base + t.index / LANES;
        Vector keys[IN_FLIGHT];
        Vector values[IN_FLIGHT];
        for (int j = 0; j < IN_FLIGHT; j++) {
            keys[j] = Vector::read(k + (key + j * teams) * p.k_strides[2], member, key + j * teams < span.end);
            values[j] = Vector::read(v + (key + j * teams) * p.v_strides[2], member, key + j * teams < span.end);
        }
#pragma unroll
        for (int i = 0; i < QUERIES; i++)
            absorb<LANES, IN_FLIGHT>(states[i], queries[i], keys, values, key, teams,
                                     Span{visible[i].begin, min(visible[i].end, span.end)});
    }

    threadgroup Running<HEAD> *shared = (threadgroup Running<HEAD> *)t.scratch;
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        merge_teams<LANES>(states[i]);
        threadgroup Running<HEAD> &merged = shared[t.simdgroup * QUERIES + i];
        for (int c = 0; c < Vector::SIZE; c++)
            if (t.lane < LANES && Vector::channel(c, member) < HEAD)
                merged.sums[Vector::channel(c, member)] = states[i].sums[c];
        if (t.lane == 0) merged.largest = states[i].largest;
        if (t.lane == 0) merged.total = states[i].total;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    finish<T, HEAD, QUERIES, SPLIT>(shared, out, partials, kv_head * rows_per_head + first, rows, part, p, t);
}

// One threadgroup merges the parts of one row, eight at a time so that their loads overlap.
template <typename T, int HEAD>
void join_parts(device const Running<HEAD> *partials, device T *out, Attention p, Thread t) {
    const int BATCH = 8;
    partials += long(t.group) * p.parts;
    out += row_offset(t.group, p.out_strides, p);

    for (uint channel = t.index; channel < HEAD; channel += t.count) {
        Running<1> state = {{0.0f}, -INFINITY, 0.0f};
        for (int first = 0; first < p.parts; first += BATCH) {
            Running<1> parts[BATCH];
            float largest = state.largest;
            for (int i = 0; i < BATCH; i++) {
                device const Running<HEAD> &part = partials[min(first + i, p.parts - 1)];
                parts[i] = Running<1>{{part.sums[channel]}, part.largest, part.total};
                largest = max(largest, parts[i].largest);
            }

            state.raise_to(largest);
            for (int i = 0; i < BATCH; i++) {
                parts[i].raise_to(largest);
                if (first + i < p.parts) state.sums[0] += parts[i].sums[0];
                if (first + i < p.parts) state.total += parts[i].total;
            }
        }
        out[channel] = T(state.sums[0] * normalizer(state.total));
    }
}
