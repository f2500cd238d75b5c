// The two passes of attention's gradient on tensor cores, from Ampere on.
//
// A block keeps ROWS lines of its own in shared memory, 16 for each warp: queries with their results' gradients in the
// first pass, and keys with their values in the second. The other pair passes through LINES at a time, one tile loading
// while the last is multiplied. The sums of a head that is too large for the registers are cut into SLICES, for as many
// blocks. Bound by the tensor cores and by the shared memory that feeds them; the blocks on a core hide one another's
// exponentials. On Hopper the warps multiply IN_FOURS.
#include "attention_backward_rows.metal"
#include "hopper.cu"
#include "warps.cu"

template <typename T, int HEAD, int WIDTH, int ROWS, int LINES, int SLICES, bool IN_FOURS> struct alignas(1024) Pass {
    static constexpr int UNIT = !IN_FOURS ? 16 : SLICES > 1 ? PANEL_COLUMNS : 32;
    static constexpr int BREADTH = round_up(HEAD, UNIT *SLICES) / SLICES;
    typedef Tile<T, ROWS, BREADTH * SLICES> Own;
    typedef Tile<T, LINES, BREADTH * SLICES> Passing;
    typedef float Products[1][LINES / 2];
    typedef float Sums[1][BREADTH / 2];

    Own scoring; // queries or keys
    Own valuing; // gradients or values
    Passing scored[2];
    Passing valued[2];
    Summary summaries[2][LINES];

    static Pass &in(Thread t) {
        return *(Pass *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Pass)));
    }

    // Once it returns, every warp has also finished with the last tile.
    static void await_tile() {
        asm volatile("cp.async.wait_all;" ::: "memory");
        if constexpr (IN_FOURS) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
    }

    static void start_products(Products &products, const Own &own, const Passing &lines, Thread t) {
        if constexpr (IN_FOURS) {
            start_scoring<T, HEAD>(products[0], own, __shfl_sync(~0u, t.simdgroup, 0) / 4 * 64, lines);
        } else {
#pragma unroll
            for (int i = 0; i < LINES / 2; i++) products[0][i] = 0.0f;
            score<T, 1, LINES>(products, own, t.simdgroup * 16, lines, t.lane);
        }
    }

    static void start_sums(Sums &sums, const Products &factors, const Passing &lines, int column, Thread t) {
        if constexpr (IN_FOURS) {
            uint pairs[LINES / 4];
            pack_all<T>(pairs, factors[0]);
            start_summing<T>(sums[0], pairs, lines, column);
        } else {
            add_values(sums, factors, lines, column, t.lane);
        }
    }

    // Waits for all but the last PENDING of those that were started.
    template <int PENDING, int COUNT> static void finish(float (&results)[1][COUNT]) {
        if constexpr (IN_FOURS) await_products<PENDING>(results[0]);
    }
};

// The four lanes of a row share its channels.
template <int HEAD, int WIDTH, typename T> float row_product(const T *a, const T *b, uint lane) {
    float sum = 0.0f;
    for (int c = lane % 4 * WIDTH; c < HEAD; c += 4 * WIDTH) {
        const Chunk<float, WIDTH> left = load_floats<WIDTH>(a + c);
        const Chunk<float, WIDTH> right = load_floats<WIDTH>(b + c);
        for (int i = 0; i < WIDTH; i++) sum += left.at[i] * right.at[i];
    }
    sum += simd_shuffle_xor(sum, 1);
    return sum + simd_shuffle_xor(sum, 2);
}

template <typename T, typename Mask, int HEAD, int WIDTH, int ROWS, int LINES, int SLICES, bool IN_FOURS, bool ADJUSTED>
void query_gradient(const T *q, const T *k, const T *v, const long *lengths, const Mask *mask, const T *out,
                    const T *grad, wk_fault *fault, Summary *summaries, T *q_grad, AttentionBackward all, Thread t) {
    typedef Pass<T, HEAD, WIDTH, ROWS, LINES, SLICES, IN_FOURS> Work;
    constexpr float DAMPING = damping<T>();
    Attention p = all.shape;
    Work &shared = Work::in(t);
    __builtin_assume(t.index < t.count);

    const Block block(t.group / SLICES, ROWS, LINES, lengths, fault, p);
    const int slice_start = t.group % SLICES * Work::BREADTH;
    const int rows[] = {int(t.simdgroup * 16 + t.lane / 4), int(t.simdgroup * 16 + t.lane / 4 + 8)};
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides);

    const auto query = [&](int row) { return q + block.offset(row, p.q_strides, p); };
    const auto gradient = [&](int row) { return grad + block.offset(row, all.grad_strides, p); };
    const auto mask_row = [&](int row) { return mask + block.offset(row, p.mask_strides, p); };
    const auto start_tile = [&](int stage, int key) {
        shared.scored[stage].template start_rows<WIDTH>(k, p.k_strides[2], key, block.keys.end, HEAD, t);
        shared.valued[stage].template start_rows<WIDTH>(v, p.v_strides[2], key, block.keys.end, HEAD, t);
    };

    if (block.keys.begin < block.keys.end) {
        shared.scoring.template start_copy<WIDTH>(query, block.rows, HEAD, t);
        shared.valuing.template start_copy<WIDTH>(gradient, block.rows, HEAD, t);
        start_tile(0, block.keys.begin);
    }

    float means[2];
#pragma unroll
    for (int side = 0; side < 2; side++)
        means[side] =
            row_product<HEAD, WIDTH>(out + block.offset(rows[side], p.out_strides, p), gradient(rows[side]), t.lane);

    typename Work::Sums sums = {};
    Softmax<ADJUSTED> softmax;
#pragma unroll 1
    for (int key = block.keys.begin, stage = 0; key < block.keys.end; key += LINES, stage ^= 1) {
        typename Work::Products scores;
        typename Work::Products changes;
        Work::await_tile();
        if constexpr (!IN_FOURS) start_tile(stage ^ 1, key + LINES);
        Work::start_products(scores, shared.scoring, shared.scored[stage], t);
        Work::start_products(changes, shared.valuing, shared.valued[stage], t);
        if constexpr (IN_FOURS) start_tile(stage ^ 1, key + LINES);

        Work::template finish<!ADJUSTED>(scores);
        if constexpr (ADJUSTED) {
            Work::template finish<0>(changes);
#pragma unroll
            for (int i = 0; i < LINES / 2; i++)
                changes[0][i] = (changes[0][i] - means[side_of(i)]) * (slope_of(scores[0][i], p) * DAMPING);
            adjust<Mask>(scores[0], {mask_row(rows[0]), mask_row(rows[1])}, key, t.lane, p);
        }
        if (key < block.common.begin || key + LINES > block.common.end)
            hide_outside(scores[0], {block.visible(rows[0], p), block.visible(rows[1], p)}, key, t.lane);
        softmax.weigh(scores[0], p);

        Work::template finish<0>(changes);
        softmax.shrink(sums[0]);
#pragma unroll
        for (int i = 0; i < LINES / 2; i++)
            scores[0][i] *= ADJUSTED ? changes[0][i] : fma(changes[0][i], DAMPING, -DAMPING * means[side_of(i)]);
        Work::start_sums(sums, scores, shared.scored[stage], slice_start, t);
        Work::template finish<0>(sums);
    }

    summaries += first_summary(block.sequence, block.kv_head, p) + block.first;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const float total = softmax.total(side);
        T *result = rows[side] < block.rows ? q_grad + block.offset(rows[side], all.query_grad_strides, p) : nullptr;
        write_row<HEAD>(sums[0], side, normalizer(total) * whole_scale(p) / DAMPING, result, slice_start, t.lane);
        if (result && slice_start == 0 && t.lane % 4 == 0)
            summaries[rows[side]] = Summary::of(softmax.largest[side], total, means[side]);
    }
}

template <typename T, typename Mask, int HEAD, int WIDTH, int ROWS, int LINES, int SLICES, bool IN_FOURS, bool ADJUSTED>
void key_gradients(const T *q, const T *k, const T *v, const long *lengths, const Mask *mask, T *v_grad, const T *grad,
                   wk_fault *fault, const Summary *summaries, T *k_grad, AttentionBackward all, Thread t) {
    typedef Pass<T, HEAD, WIDTH, ROWS, LINES, SLICES, IN_FOURS> Work;
    Attention p = all.shape;
    Work &shared = Work::in(t);
    __builtin_assume(t.index < t.count);

    const KeyBlock block(t.group / SLICES, ROWS, lengths, fault, p);
    const int slice_start = t.group % SLICES * Work::BREADTH;
    const int own_key = block.first + t.simdgroup * 16 + t.lane / 4;
    summaries += first_summary(block.sequence, block.kv_head, p);

    const auto start_tile = [&](int stage, int first) {
        const int left = block.rows.end - first;
        if (left <= 0) return;

        const auto query = [&](int row) { return q + block.offset(first + row, p.q_strides, p); };
        const auto gradient = [&](int row) { return grad + block.offset(first + row, all.grad_strides, p); };
        shared.scored[stage].template start_copy<WIDTH>(query, left, HEAD, t);
        shared.valued[stage].template start_copy<WIDTH>(gradient, left, HEAD, t);
        for (int i = t.index; i < LINES; i += t.count)
            start_chunk<4>((float *)&shared.summaries[stage][i], (const float *)(summaries + first + i), i < left);
    };

    if (block.rows.begin < block.rows.end) {
        k += block.key_offset(0, p.k_strides);
        v += block.key_offset(0, p.v_strides);
        shared.scoring.template start_rows<WIDTH>(k, p.k_strides[2], block.first, block.count, HEAD, t);
        shared.valuing.template start_rows<WIDTH>(v, p.v_strides[2], block.first, block.count, HEAD, t);
        start_tile(0, block.rows.begin);
    }

    typename Work::Sums key_sums = {};
    typename Work::Sums value_sums = {};
#pragma unroll 1
    for (int first = block.rows.begin, stage = 0; first < block.rows.end; first += LINES, stage ^= 1) {
        typename Work::Products scores;
        typename Work::Products changes;
        const Summary *own = &shared.summaries[stage][t.lane % 4 * 2];
        Work::await_tile();
        if constexpr (!IN_FOURS) start_tile(stage ^ 1, first + LINES);
        Work::start_products(scores, shared.scoring, shared.scored[stage], t);
        Work::start_products(changes, shared.valuing, shared.valued[stage], t);
        if constexpr (IN_FOURS) start_tile(stage ^ 1, first + LINES);

        Work::template finish<!ADJUSTED>(scores);
        if constexpr (ADJUSTED) {
            Work::template finish<0>(changes);
#pragma unroll
            for (int i = 0; i < LINES / 2; i++) {
                const int row = min(first + int(t.lane % 4 * 2) + column_of(i), block.rows.end - 1);
                const int key = min(own_key + 8 * side_of(i), p.keys - 1);
                const Mask *place = mask + block.offset(row, p.mask_strides, p) + key * p.mask_strides[3];
                changes[0][i] = (changes[0][i] - own[column_of(i)].mean) * slope_of(scores[0][i], p);
                scores[0][i] = masked(score_of(scores[0][i], p), place);
            }
        }
        if (first < block.common.begin || first + LINES > block.common.end)
            hide_outside(scores[0], {block.watchers(own_key, p), block.watchers(own_key + 8, p)}, first, t.lane);
#pragma unroll
        for (int i = 0; i < LINES / 2; i++)
            scores[0][i] = own[column_of(i)].weight(scores[0][i], ADJUSTED ? 1.0f : p.scale);

        Work::template finish<0>(changes);
#pragma unroll
        for (int i = 0; i < LINES / 2; i++)
            changes[0][i] = scores[0][i] * (ADJUSTED ? changes[0][i] : changes[0][i] - own[column_of(i)].mean);
        Work::start_sums(value_sums, scores, shared.valued[stage], slice_start, t);
        Work::start_sums(key_sums, changes, shared.scored[stage], slice_start, t);
        Work::template finish<0>(value_sums);
        Work::template finish<0>(key_sums);
    }

#pragma unroll
    for (int side = 0; side < 2; side++) {
        const bool exists = own_key + 8 * side < p.keys;
        const long place = block.key_offset(own_key + 8 * side, all.key_grad_strides);
        write_row<HEAD>(key_sums[0], side, whole_scale(p), exists ? k_grad + place : nullptr, slice_start, t.lane);
        write_row<HEAD>(value_sums[0], side, 1.0f, exists ? v_grad + place : nullptr, slice_start, t.lane);
    }
}
