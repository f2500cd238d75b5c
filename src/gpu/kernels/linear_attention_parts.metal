// What linear attention's walks share: the part of a sequence that a threadgroup takes, and the scan that joins parts.
#ifndef WICK_LINEAR_ATTENTION_PARTS_METAL
#define WICK_LINEAR_ATTENTION_PARTS_METAL

#include "common.metal"
#include "linear_attention_parameters.h"

typedef constant wk_walk_parameters &Walk;

inline float feature_of(float x, Walk p) {
    const float log2_e = 1.44269504f;
    return x < p.bend ? p.shift * fast::exp2(x * log2_e) : x + p.shift;
}

// What turns a query's sums into its result.
inline float factor_for(float total, Walk p) {
    return p.normalized ? fast::divide(1.0f, total + p.epsilon) : 1.0f;
}

// As store_floats, but in 64-bit words where it can: NVRTC breaks these kernels' chunks into single elements.
template <int WIDTH, typename T> void store_words(device T *destination, Chunk<float, WIDTH> floats) {
    constexpr int PER_WORD = sizeof(ulong) / sizeof(T);
    if constexpr (WIDTH < PER_WORD) {
        store_floats(destination, floats);
    } else {
        typedef typename conditional<sizeof(T) == sizeof(uint), uint, ushort>::type Bits;
        Chunk<ulong, WIDTH / PER_WORD> words = {};
        for (int i = 0; i < WIDTH; i++)
            words.at[i / PER_WORD] |= ulong(as_type<Bits>(T(floats.at[i]))) << (i % PER_WORD * 8 * sizeof(T));
        store((device ulong *)destination, words);
    }
}

struct Part {
    int sequence;
    int kv_head;
    int head;
    int block; // the first of its blocks of value channels
    int begin;
    int padding; // where that starts, from `begin` to `end`
    int end;
    long start;  // where its first sums lie among the starts
    long finish; // where its last ones go among the ends; negative if nowhere
};

// A pass that only adds leaves each part's sums in its slot. One that reads leaves the last part's in the state.
// `members` is how many of a key head's query heads have threadgroups of their own.
inline Part find_part(device const long *lengths, device wk_fault *fault, int members, Walk p, uint group) {
    const int member = int(group / uint(p.spread) % uint(members));
    const uint piece = group / uint(p.spread) / uint(members);
    const int number = int(piece % uint(p.parts));
    const int line = int(piece / uint(p.parts));
    const bool reads = (p.steps & WK_WALK_READS) != 0;

    Part part;
    part.sequence = line / p.kv_heads;
    part.kv_head = line % p.kv_heads;
    part.head = part.kv_head * p.group + member;
    part.block = int(group % uint(p.spread));

    int count = p.keys;
    if (p.has_lengths) {
        const long given = lengths[part.sequence];
        count = check_index(given, p.keys, p.op, fault) ? int(given) : 0;
    }
    if (p.steps == WK_WALK_READS && (count > 0 || p.has_state)) count = p.length;
    part.begin = number * p.part_length;
    part.end = min(part.begin + p.part_length, reads ? p.length : p.keys);
    part.padding = clamp(count, part.begin, part.end);

    part.start = (long(line) * p.slots + (p.causal ? number : 0)) * p.state_floats;
    part.finish = (long(line) * p.slots + number) * p.state_floats;
    if (reads) part.finish = p.has_state && number == p.parts - 1 && member == 0 ? line * p.state_floats : -1;
    return part;
}

inline long offset_of(constant int64_t *strides, int sequence, int head) {
    return sequence * strides[0] + head * strides[1];
}

// Turns the sums of `parts` parts into what the next pass starts from: the state and all the parts before each, or
// without a causal mask the state and all the parts, in the first slot. A thread takes one element of one key head.
template <int IN_FLIGHT> void scan_parts(device const float *state, device float *slots, Walk p, Thread t) {
    const uint groups = uint((p.state_floats + t.count - 1) / t.count);
    const long line = t.group / groups;
    const long element = long(t.group % groups) * t.count + t.index;
    if (element >= p.state_floats) return;

    slots += line * p.slots * p.state_floats + element;
    float total = p.has_state ? state[line * p.state_floats + element] : 0.0f;
    for (int first = 0; first < p.parts; first += IN_FLIGHT) {
        float sums[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) sums[i] = first + i < p.parts ? slots[(first + i) * p.state_floats] : 0.0f;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (p.causal && first + i < p.parts) slots[(first + i) * p.state_floats] = total;
            total += sums[i];
        }
    }
    slots[p.causal ? p.parts * p.state_floats : 0] = total;
}

#endif
