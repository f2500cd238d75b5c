// What every attention kernel shares: which queries a threadgroup takes, which keys they see, and their running sums.
#ifndef WICK_ATTENTION_ROWS_METAL
#define WICK_ATTENTION_ROWS_METAL

#include "common.metal"

typedef constant wk_attention_parameters &Attention;

// Keys from `begin` up to `end`; empty if `end` is not greater.
struct Span {
    int begin;
    int end;

    bool holds(int key) const thread {
        return key >= begin && key < end;
    }
};

// A sequence's count of keys, or 0 once a length out of range has been reported.
inline int key_count(device const long *lengths, int sequence, device wk_fault *fault, Attention p) {
    if (!p.has_lengths) return p.keys;

    const long length = lengths[sequence];
    return check_index(length, p.keys, p.op, fault) ? int(length) : 0;
}

// Both ends only rise with the query.
inline Span visible_keys(int query, int count, Attention p) {
    const int position = p.from_first_key ? query : count - p.length + query;
    return Span{max(position - p.behind, 0), clamp(position + p.ahead, 0, count)};
}

// A threadgroup's work: some of the rows that share a key head, and one part of their keys. A row is one query of one
// head; the heads of a group come first, then the positions.
struct Block {
    int sequence;
    int kv_head;
    int first; // row
    int rows;
    int part;
    int count;   // of the sequence's keys
    Span keys;   // that any of the rows sees, within the part
    Span common; // that all of them see

    // Of `most_rows` at most, and as yet without its keys.
    Block(uint group, int most_rows, Attention p) thread {
        // The last queries, which under a causal mask have the most keys, start first.
        const uint blocks = uint(p.length * p.group + most_rows - 1) / uint(most_rows);
        kv_head = int(group % uint(p.kv_heads));
        group /= uint(p.kv_heads);
        part = int(group % uint(p.parts));
        group /= uint(p.parts);
        first = int(blocks - 1 - group % blocks) * most_rows;
        sequence = int(group / blocks);
        rows = min(most_rows, p.length * p.group - first);
    }

    // The same with parts of whole `tile`s of keys. This awaits the kernel's inputs.
    Block(uint group, int most_rows, int tile, device const long *lengths, device wk_fault *fault, Attention p) thread {
        *this = Block(group, most_rows, p);
        await_keys(tile, lengths, fault, p);
    }

    void await_keys(int tile, device const long *lengths, device wk_fault *fault, Attention p) thread {
        const Span own = queries(p);
        await_inputs();
        find_keys(own, key_count(lengths, sequence, fault, p), tile, p);
    }

    // The parts divide the keys that exist, not the cache's capacity.
    void find_keys(Span own, int existing, int tile, Attention p) thread {
        count = existing;
        const Span earliest = visible_keys(own.begin, count, p);
        const Span latest = visible_keys(own.end - 1, count, p);
        const uint round = uint(tile * p.parts);
        const int each = int((uint(max(latest.end - earliest.begin, 0)) + round - 1) / round) * tile;
        keys = Span{earliest.begin + part * each, min(earliest.begin + (part + 1) * each, latest.end)};
        common = Span{latest.begin, earliest.end};
    }

    Span queries(Attention p) const thread {
        return Span{query(0, p), query(rows - 1, p) + 1};
    }

    // Rows past the last one repeat it.
    int query(int row, Attention p) const thread {
        return int(uint(first + min(row, rows - 1)) / uint(p.group));
    }

    int head(int row, Attention p) const thread {
        return kv_head * p.group + int(uint(first + min(row, rows - 1)) % uint(p.group));
    }

    Span visible(int row, Attention p) const thread {
        return visible_keys(query(row, p), count, p);
    }

    // Where a row starts in q, in the mask or in the result.
    long offset(int row, constant int64_t *strides, Attention p) const thread {
        return sequence * strides[0] + head(row, p) * strides[1] + query(row, p) * strides[2];
    }

    // Where the keys or the values start.
    long kv_offset(constant int64_t *strides) const thread {
        return sequence * strides[0] + kv_head * strides[1];
    }

    // A row's partial sums lie in the order of the result's rows, which is packed.
    long partial(int row, Attention p) const thread {
        return ((long(sequence) * p.length + query(row, p)) * p.kv_heads * p.group + head(row, p)) * p.parts + part;
    }
};

// The mask's type when there is none.
struct Unmasked {
    uchar nothing;
};

inline float masked(float score, device const Unmasked *) {
    return score;
}

inline float masked(float score, device const bool *seen) {
    return *seen ? score : -INFINITY;
}

template <typename T> float masked(float score, device const T *bias) {
    return score + float(*bias);
}

// With a soft cap, the scale has been divided by it.
inline float score_of(float product, Attention p) {
    return p.softcap > 0.0f ? p.softcap * precise::tanh(product * p.scale) : product * p.scale;
}

template <typename Mask> float score_of(float product, int key, Span visible, device const Mask *row, Attention p) {
    return visible.holds(key) ? masked(score_of(product, p), row + key * p.mask_strides[3]) : -INFINITY;
}

// What to subtract from scores. A row that has seen no key must not compute infinity minus infinity.
inline float reference_for(float largest) {
    return largest == -INFINITY ? 0.0f : largest;
}

// The subtraction comes first, since a mask may have put the scores next to the lowest float.
inline float weight_of(float score, float largest) {
    return fast::exp2((score - reference_for(largest)) * M_LOG2E_F);
}

// The factor that turns weighted sums into the result: a row that saw no key gives zeros.
inline float normalizer(float total) {
    return total == 0.0f ? 0.0f : 1.0f / total;
}

// A softmax-weighted sum in progress. The weights are exp(score - largest), and add up to `total`.
template <int SIZE> struct Running {
    float sums[SIZE];
    float largest;
    float total;

    void raise_to(float new_largest) thread {
        const float shrink = weight_of(largest, new_largest);
        for (int i = 0; i < SIZE; i++) sums[i] *= shrink;
        total *= shrink;
        largest = new_largest;
    }
};

// One channel of the sums that the SIMD-groups have left in threadgroup memory, `gap` apart.
template <int SIZE> Running<1> merged(threadgroup const Running<SIZE> *shared, uint gap, uint channel, Thread t) {
    Running<1> result = {{0.0f}, -INFINITY, 0.0f};
    for (uint s = 0; s < t.count / SIMD_WIDTH; s++) result.largest = max(result.largest, shared[s * gap].largest);
    for (uint s = 0; s < t.count / SIMD_WIDTH; s++) {
        const float weight = weight_of(shared[s * gap].largest, result.largest);
        result.sums[0] += weight * shared[s * gap].sums[channel];
        result.total += weight * shared[s * gap].total;
    }
    return result;
}

// Writes one channel of a row: the result or, where the keys are split, a part of it.
template <typename T, int HEAD>
void write_channel(Running<1> sum, device T *out, device Running<HEAD> *partials, thread const Block &block, int row,
                   int channel, Attention p) {
    if (p.parts == 1) {
        out[block.offset(row, p.out_strides, p) + channel] = T(sum.sums[0] * normalizer(sum.total));
        return;
    }

    device Running<HEAD> &partial = partials[block.partial(row, p)];
    partial.sums[channel] = sum.sums[0];
    if (channel == 0) partial.largest = sum.largest;
    if (channel == 0) partial.total = sum.total;
}

#endif
