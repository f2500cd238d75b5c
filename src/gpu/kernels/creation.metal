// Values that follow from their positions. A thread writes one chunk of a new tensor. Bound by memory.
#include "common.metal"
#include "shape_parameters.h"

// Stores a chunk, or only its first `count` elements where the tensor ends.
template <typename T, int WIDTH> void store_up_to(device T *out, Chunk<T, WIDTH> chunk, long count) {
    if (count >= WIDTH) return store(out, chunk);

    for (int i = 0; i < WIDTH; i++)
        if (i < int(count)) out[i] = chunk.at[i];
}

// Each of these gives origin + n step.

struct whole_steps {
    template <typename T> static T at(ulong origin, long n, ulong step) {
        return T(origin + ulong(n) * step);
    }
};

struct f64_steps {
    template <typename T> static T at(ulong origin, long n, ulong step) {
        return fma(T(n), as_type<T>(step), as_type<T>(origin));
    }
};

// In pairs of floats, so that the result is nearly always the CPU's, which works in f64.
struct paired_steps {
    template <typename T> static T at(ulong origin, long n, ulong step) {
        const float origin_high = as_type<float>(uint(origin));
        const float step_high = as_type<float>(uint(step));
        const float n_low = float(int(n % (1 << 24)));
        const float n_high = float(int(n / (1 << 24))) * float(1 << 24);
        const float count = n_high + n_low;

        // Adding zero keeps the product from being contracted into the sum.
        const float product = fma(count, step_high, 0.0f);
        const float sum = origin_high + product;
        const float share = sum - origin_high;
        const float lost_in_sum = (origin_high - (sum - share)) + (product - share);
        const float lost_in_product = fma(count, step_high, -product) + (n_high - count + n_low) * step_high;
        const float rest = fma(count, as_type<float>(uint(step >> 32)), as_type<float>(uint(origin >> 32)));
        return T(fabs(sum) < INFINITY ? sum + (lost_in_sum + lost_in_product + rest) : sum);
    }
};

template <typename T, typename Steps> void sequence(device T *out, constant wk_sequence_parameters &p, Thread t) {
    enum { WIDTH = 16 / sizeof(T) };
    const long first = (long(t.group) * t.count + t.index) * WIDTH;
    if (first >= p.count) return;

    Chunk<T, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) {
        const bool from_start = first + i < p.turn;
        chunk.at[i] =
            Steps::template at<T>(from_start ? p.start : p.stop, first + i - (from_start ? 0 : p.count - 1), p.step);
    }
    store_up_to(out + first, chunk, p.count - first);
}

template <typename Index>
void one_hot(device const long *ids, device long *out, device wk_fault *fault, constant wk_one_hot_parameters &p,
             Thread t) {
    enum { WIDTH = 2 };
    const Index first = (Index(t.group) * t.count + t.index) * WIDTH;
    if (first >= Index(p.count)) return;

    Chunk<long, WIDTH> chunk;
    for (uint i = 0; i < WIDTH; i++) {
        const Index place = min(first + i, Index(p.count - 1));
        const long id = ids[place / Index(p.classes)];
        const Index column = place % Index(p.classes);
        if (column == 0) check_index(id, p.classes - 1, p.op, fault);
        chunk.at[i] = id == long(column);
    }
    store_up_to(out + first, chunk, p.count - long(first));
}
