// What the kernels of attention's gradient share.
//
// Two passes make it, so that no two threadgroups add to one sum. The first takes a Block of rows through their keys,
// with a running softmax as in attention itself, and gives the queries' gradient. It leaves a Summary of each row. The
// second takes a KeyBlock through the rows that see it, and gives the gradients of the keys and the values.
#ifndef WICK_ATTENTION_BACKWARD_ROWS_METAL
#define WICK_ATTENTION_BACKWARD_ROWS_METAL

#include "attention_rows.metal"

typedef constant wk_attention_backward_parameters &AttentionBackward;

// A key's weight is exp(score - largest) / 2^log_total. The two stay apart, since a mask may have put the scores so low
// that adding them would lose the total.
struct alignas(16) Summary {
    float log_total; // infinite if the row sees no key
    float largest;
    float mean; // of the weights' gradients, under the weights: the result times its gradient
    float unused;

    static Summary of(float largest, float total, float mean) {
        return Summary{total == 0.0f ? INFINITY : log2(total), reference_for(largest), mean, 0.0f};
    }

    // Or that of a bare product, if `largest` is one, with the scale that is left to apply.
    float weight(float score, float scale) const thread {
        return fast::exp2((score - largest) * (scale * M_LOG2E_F) - log_total);
    }
};

// Summaries lie in the order of a Block's rows.
inline long first_summary(int sequence, int kv_head, Attention p) {
    return (long(sequence) * p.kv_heads + kv_head) * p.length * p.group;
}

// A score's derivative by its product is whole_scale times slope_of.
inline float whole_scale(Attention p) {
    return p.softcap > 0.0f ? p.scale * p.softcap : p.scale;
}

inline float slope_of(float product, Attention p) {
    if (p.softcap <= 0.0f) return 1.0f;

    const float ratio = precise::tanh(product * p.scale);
    return 1.0f - ratio * ratio;
}

// visible_keys, turned around, for one of the `count` keys that exist.
inline Span watching_queries(int key, int count, Attention p) {
    const int next = key + 1 - (p.from_first_key ? 0 : count - p.length);
    return Span{clamp(next - p.ahead, 0, p.length), clamp(next + p.behind, 0, p.length)};
}

// A threadgroup's work in the second pass: some of one head's keys. Its spans are of rows, counted as in a Block.
struct KeyBlock {
    int sequence;
    int kv_head;
    int first;   // key
    int count;   // of the sequence's keys
    Span rows;   // that see any of the block's keys
    Span common; // that see all of them

    // This awaits the kernel's inputs.
    KeyBlock(uint group, int most_keys, device const long *lengths, device wk_fault *fault, Attention p) thread {
        const uint blocks = uint(p.keys + most_keys - 1) / uint(most_keys);
        kv_head = int(group % uint(p.kv_heads));
        group /= uint(p.kv_heads);
        first = int(group % blocks) * most_keys;
        sequence = int(group / blocks);
        await_inputs();

        count = key_count(lengths, sequence, fault, p);
        const Span earliest = watchers(first, p);
        const Span latest = watchers(clamp(count - 1, first, first + most_keys - 1), p);
        rows = Span{earliest.begin, latest.end};
        common = first + most_keys <= count ? Span{latest.begin, earliest.end} : Span{0, 0};
    }

    // The rows that see a key.
    Span watchers(int key, Attention p) const thread {
        if (key >= count) return Span{0, 0};

        const Span queries = watching_queries(key, count, p);
        return Span{queries.begin * p.group, queries.end * p.group};
    }

    // Where a row starts in q, in the mask or in the result's gradient.
    long offset(int row, constant int64_t *strides, Attention p) const thread {
        const uint query = uint(row) / uint(p.group);
        return sequence * strides[0] + ((kv_head - int(query)) * p.group + row) * strides[1] + query * strides[2];
    }

    // Where a key starts in k, in v or in their gradients.
    long key_offset(int key, constant int64_t *strides) const thread {
        return sequence * strides[0] + kv_head * strides[1] + key * strides[2];
    }
};

#endif
