// The gradients of the gated activations and of softmax. Bound by memory.
#include "formulas.metal"
#include "gradient_parameters.h"
#include "slopes.metal"
#include "teams.metal"

typedef constant wk_gradient_parameters &Back;

// `Gated` is the forward op, and `Slope` the gradient of its activation. A step past the end reads the first again.
template <typename T, typename Gated, typename Slope, int WIDTH>
void gated_gradient(device const T *g, device const T *gate, device const T *up, device T *for_gate, device T *for_up,
                    Back p, Thread t) {
    const long per_row = p.width / WIDTH;
    const long count = p.rows * per_row;
    const long first = long(t.group) * t.count * WK_GATED_STEPS + t.index;
    if (first >= count) return;

    const Reach one = {0, 0, 1};
    Batch<T, WIDTH, 1> gs[WK_GATED_STEPS];
    Batch<T, WIDTH, 1> gates[WK_GATED_STEPS];
    Batch<T, WIDTH, 1> ups[WK_GATED_STEPS];
#pragma unroll
    for (uint step = 0; step < WK_GATED_STEPS; step++) {
        const long item = first + step * t.count < count ? first + step * t.count : first;
        const long row = quotient(item, per_row);
        const long column = (item - row * per_row) * WIDTH;
        gs[step].read(g + row * p.strides[0] + column, one);
        gates[step].read(gate + row * p.strides[1] + column, one);
        ups[step].read(up + row * p.strides[2] + column, one);
    }

#pragma unroll
    for (uint step = 0; step < WK_GATED_STEPS; step++) {
        const long item = first + step * t.count;
        if (item >= count) return;

        Chunk<float, WIDTH> results[2];
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            results[0].at[j] = Slope::of(gs[step].at(0, j) * ups[step].at(0, j), gates[step].at(0, j));
            results[1].at[j] = Gated::of(gates[step].at(0, j), gs[step].at(0, j));
        }
        store_floats(for_gate + item * WIDTH, results[0]);
        store_floats(for_up + item * WIDTH, results[1]);
    }
}

// A thread goes through its share of the row for the sum, and back for the results. So it reads its last batch once,
// which is all of a row that fits in its team's registers, and finds the others in the cache if they are anywhere.
template <typename T, bool LOGARITHM, int WIDTH>
void softmax_gradient(device const T *g, device const T *y, device T *out, Back p, Thread t) {
    typedef Batch<T, WIDTH> Elements;
    const Team team = team_of(p.team_bits, t);
    g += team.row * p.strides[0];
    y += team.row * p.strides[1];
    out += team.row * p.width;

    Reach reach = reach_of<WIDTH>(team, team.row < p.rows ? p.width : 0u);
    Elements gs;
    Elements ys;
    Chunk<float, 1> total = {{0.0f}};
#pragma unroll 1
    for (;; reach.first = reach.position(Elements::CHUNKS)) {
        gs.read(g, reach);
        const bool is_last = !reach.has(Elements::CHUNKS);
        if (!LOGARITHM || is_last) ys.read(y, reach);

        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < Elements::CHUNKS; i++)
            for (int j = 0; j < WIDTH; j++) sum += LOGARITHM ? gs.at(i, j) : gs.at(i, j) * ys.at(i, j);
        total.at[0] += sum;
        if (is_last) break;
    }
    const float sum = team_join<Sums>(total, team.size, 0, t).at[0];

#pragma unroll 1
    for (;;) {
#pragma unroll
        for (int i = 0; i < Elements::CHUNKS; i++) {
            Chunk<float, WIDTH> results;
            for (int j = 0; j < WIDTH; j++)
                results.at[j] = LOGARITHM ? gs.at(i, j) - decay<sizeof(T) == 2>(ys.at(i, j)) * sum
                                          : (gs.at(i, j) - sum) * ys.at(i, j);
            if (reach.has(i)) store_floats(out + reach.position(i), results);
        }
        if (reach.first < reach.step) return;

        reach.first -= Elements::CHUNKS * reach.step;
        gs.read(g, reach);
        ys.read(y, reach);
    }
}
