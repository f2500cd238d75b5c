// Attention with a running softmax, for any head size, with no matrix unit.
//
// A threadgroup takes a block of QUERIES rows. A team of LANES lanes holds those queries, spread along the head, and
// takes IN_FLIGHT keys at a time. The teams' sums are merged at the end. In decoding it is bound by reading the cache,
// once for all the heads of a group.
#include "attention_rows.metal"

enum { PREFETCH_BYTES = 32 << 10 };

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
template <int LANES, int IN_FLIGHT, typename Vector, typename Mask>
void absorb(thread Running<Vector::SIZE> &state, thread const float *query, thread const Vector *keys,
            thread const Vector *values, int first, int gap, Span visible, device const Mask *mask, Attention p) {
    float scores[IN_FLIGHT];
    float largest = state.largest;
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
        float product = 0.0f;
        for (int i = 0; i < Vector::SIZE; i++) product += query[i] * keys[j].at(i);
        scores[j] = team_sum<LANES>(product);
    }
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
        scores[j] = score_of(scores[j], first + j * gap, visible, mask, p);
        largest = max(largest, scores[j]);
    }

    state.raise_to(largest);
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
        const float weight = weight_of(scores[j], largest);
        state.total += weight;
        for (int i = 0; i < Vector::SIZE; i++) state.sums[i] += weight * values[j].at(i);
    }
}

// A decode step finds its cache long gone from the GPU's own. A length that is still being written only misleads the
// hint. It is read as volatile, so that the core's own cache keeps no old copy for the read that counts.
template <int HEAD, typename T>
void ask_for_keys(Block block, device const T *k, device const T *v, volatile device const long *lengths, Attention p) {
    const long length = p.has_lengths ? long(lengths[block.sequence]) : long(p.keys);
    block.find_keys(block.queries(p), int(min(max(length, 0l), long(p.keys))), 1, p);
    const int count = min(block.keys.end - block.keys.begin, int(PREFETCH_BYTES / (HEAD * sizeof(T))));
    if (count <= 0 || p.k_strides[2] != HEAD || p.v_strides[2] != HEAD) return;

    prefetch(k + long(block.keys.begin) * HEAD, uint(count * HEAD * sizeof(T)));
    prefetch(v + long(block.keys.begin) * HEAD, uint(count * HEAD * sizeof(T)));
}

template <typename T, typename Mask, int HEAD, int WIDTH, int LANES, int QUERIES, int IN_FLIGHT>
void attend(device const T *q, device const T *k, device const T *v, device const long *lengths,
            device const Mask *mask, device T *out, device wk_fault *fault, device Running<HEAD> *partials, Attention p,
            Thread t) {
    typedef Share<T, HEAD, WIDTH, LANES> Vector;
    const uint member = t.lane % LANES;
    const int teams = t.count / LANES;

    Block block(t.group, QUERIES, p);
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides);
    if (WIDTH * sizeof(T) == 16 && t.index == 0 && block.first == 0) ask_for_keys<HEAD>(block, k, v, lengths, p);
    block.await_keys(1, lengths, fault, p);

    float queries[QUERIES][Vector::SIZE];
    Span visible[QUERIES];
    long mask_rows[QUERIES];
    Running<Vector::SIZE> states[QUERIES] = {};
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        const Vector query = Vector::read(q + block.offset(i, p.q_strides, p), member, true);
        for (int c = 0; c < Vector::SIZE; c++) queries[i][c] = query.at(c);
        visible[i] = block.visible(i, p);
        visible[i].end = min(visible[i].end, block.keys.end);
        mask_rows[i] = block.offset(i, p.mask_strides, p);
        states[i].largest = -INFINITY;
    }

    for (int base = block.keys.begin; base < block.keys.end; base += teams * IN_FLIGHT) {
        const int key = base + t.index / LANES;
        Vector keys[IN_FLIGHT];
        Vector values[IN_FLIGHT];
        for (int j = 0; j < IN_FLIGHT; j++) {
            keys[j] = Vector::read(k + (key + j * teams) * p.k_strides[2], member, key + j * teams < block.keys.end);
            values[j] = Vector::read(v + (key + j * teams) * p.v_strides[2], member, key + j * teams < block.keys.end);
        }
#pragma unroll
        for (int i = 0; i < QUERIES; i++)
            absorb<LANES, IN_FLIGHT>(states[i], queries[i], keys, values, key, teams, visible[i], mask + mask_rows[i],
                                     p);
    }

    threadgroup Running<HEAD> *shared = (threadgroup Running<HEAD> *)t.scratch;
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        merge_teams<LANES>(states[i]);
        threadgroup Running<HEAD> &own = shared[t.simdgroup * QUERIES + i];
        for (int c = 0; c < Vector::SIZE; c++)
            if (t.lane < LANES && Vector::channel(c, member) < HEAD)
                own.sums[Vector::channel(c, member)] = states[i].sums[c];
        if (t.lane == 0) own.largest = states[i].largest;
        if (t.lane == 0) own.total = states[i].total;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (int i = t.index; i < block.rows * HEAD; i += t.count)
        write_channel(merged(shared + i / HEAD, QUERIES, i % HEAD, t), out, partials, block, i / HEAD, i % HEAD, p);
}

// A threadgroup merges 32 channels of one row. Its SIMD-groups share the parts, a batch at a time so that their loads
// overlap. If one batch is all, each takes 32 channels of its own.
template <typename T, int HEAD>
void join_parts(device const Running<HEAD> *partials, device T *out, Attention p, Thread t) {
    const int BATCH = WK_ATTENTION_JOIN_BATCH;
    const uint PIECES = (HEAD + SIMD_WIDTH - 1) / SIMD_WIDTH;
    const bool apart = t.count > SIMD_WIDTH && p.parts <= BATCH;
    const uint piece = apart ? t.group * (t.count / SIMD_WIDTH) + t.simdgroup : t.group;
    const uint member = apart ? 0 : t.simdgroup;
    const long row = piece / PIECES;
    const uint channel = piece % PIECES * SIMD_WIDTH + t.lane;
    if (apart && row >= long(p.batch) * p.kv_heads * p.group * p.length) return;
    partials += row * p.parts;

    Running<1> state = {{0.0f}, -INFINITY, 0.0f};
    for (int first = member * BATCH; first < p.parts; first += t.count / SIMD_WIDTH * BATCH) {
        Running<1> parts[BATCH];
        float largest = state.largest;
        for (int i = 0; i < BATCH; i++) {
            device const Running<HEAD> &part = partials[min(first + i, p.parts - 1)];
            parts[i] = Running<1>{{part.sums[min(channel, uint(HEAD - 1))]}, part.largest, part.total};
            largest = max(largest, parts[i].largest);
        }

        state.raise_to(largest);
        for (int i = 0; i < BATCH; i++) {
            parts[i].raise_to(largest);
            if (first + i < p.parts) state.sums[0] += parts[i].sums[0];
            if (first + i < p.parts) state.total += parts[i].total;
        }
    }

    if (t.count > SIMD_WIDTH && !apart) {
        threadgroup Running<SIMD_WIDTH> *shared = (threadgroup Running<SIMD_WIDTH> *)t.scratch;
        shared[t.simdgroup].sums[t.lane] = state.sums[0];
        if (t.lane == 0) shared[t.simdgroup].largest = state.largest;
        if (t.lane == 0) shared[t.simdgroup].total = state.total;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        state = merged(shared, 1, t.lane, t);
    }
    if (member == 0 && channel < HEAD) out[row * HEAD + channel] = T(state.sums[0] * normalizer(state.total));
}
