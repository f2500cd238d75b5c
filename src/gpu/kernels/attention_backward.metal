// The two passes of attention's gradient, for any head size.
//
// Each SIMD-group keeps 8 lines of its own in fragments: queries with their results' gradients in the first pass, and
// keys with their values in the second. The other pair passes through threadgroup memory LINES at a time. A head that
// is too large for the registers is cut into SLICES, as in matrix_attention.metal. Bound by reading the tiles. Without
// a matrix UNIT, the lanes multiply the same fragments themselves.
#include "attention_backward_rows.metal"
#include "matrix.metal"

template <bool UNIT> struct Multiplier {
    template <typename T>
    static void add(thread Fragment &sum, Fragment left, threadgroup const T *right, uint row_stride,
                    uint column_stride, uint lane) {
        simdgroup_multiply_accumulate(sum, left, read_fragment(right, row_stride, column_stride, lane), sum);
    }
};

template <> struct Multiplier<false> {
    template <typename T>
    static void add(thread Fragment &sum, Fragment left, threadgroup const T *right, uint row_stride,
                    uint column_stride, uint lane) {
        right += column_of_lane(lane) * column_stride;
        for (uint k = 0; k < SIDE; k++) {
            const float own = k % 2 ? left.thread_elements()[1] : left.thread_elements()[0];
            const float factor = simd_shuffle(own, ushort((lane & ~9u) | (k >> 1 & 1) | (k << 1 & 8)));
            sum.thread_elements()[0] += factor * float(right[k * row_stride]);
            sum.thread_elements()[1] += factor * float(right[k * row_stride + column_stride]);
        }
    }
};

// Eight rows of COLUMNS numbers, of which a lane holds COUNT.
template <int COLUMNS> struct Strip {
    enum { PARTS = COLUMNS / SIDE, COUNT = 2 * PARTS };
    Fragment parts[PARTS];

    // How far an element lies after the lane's first.
    static int column(int i) {
        return i / 2 * SIDE + i % 2;
    }

    float at(int i) thread {
        return parts[i / 2].thread_elements()[i % 2];
    }

    void set(int i, float value) thread {
        parts[i / 2].thread_elements()[i % 2] = value;
    }

    void clear() thread {
#pragma unroll
        for (int i = 0; i < PARTS; i++) parts[i] = fragment_of(0.0f, 0.0f);
    }

    // `own` is where this lane's first element is, with `left` of the row from there on.
    template <typename T> void read(device const T *own, int left) thread {
        clear();
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (column(i) < left) set(i, float(own[column(i)]));
    }

    template <typename T> void write(device T *own, int left, float factor) thread {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (column(i) < left) own[column(i)] = T(at(i) * factor);
    }

    // Adds `left` times a matrix [DEPTH, COLUMNS].
    template <bool UNIT, int DEPTH, typename T>
    void add(thread Strip<DEPTH> &left, threadgroup const T *right, uint row_stride, uint column_stride,
             uint lane) thread {
#pragma unroll
        for (int i = 0; i < PARTS; i++) {
#pragma unroll
            for (int j = 0; j < DEPTH / SIDE; j++)
                Multiplier<UNIT>::add(parts[i], left.parts[j], right + (j * row_stride + i * column_stride) * SIDE,
                                      row_stride, column_stride, lane);
        }
    }

    // Every slice adds the shares in one order, and so gets the same sums.
    template <int SLICES> void join_slices(threadgroup float *shares, Thread t) thread {
        if (SLICES == 1) return;

        const uint first = (t.simdgroup - t.simdgroup % SLICES) * SIMD_WIDTH + t.lane;
#pragma unroll
        for (int i = 0; i < COUNT; i++) shares[i * t.count + t.index] = at(i);
        threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            float sum = 0.0f;
            for (int slice = 0; slice < SLICES; slice++) sum += shares[i * t.count + first + slice * SIMD_WIDTH];
            set(i, sum);
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
};

// The rows of q or of the result's gradient that a KeyBlock meets.
template <typename T> struct WatchingRows {
    device const T *data;
    constant int64_t *strides;
    KeyBlock block;

    device const T *line(int row, Attention p) const thread {
        return data + block.offset(row, strides, p);
    }
};

// A head's keys or values.
template <typename T> struct KeyRows {
    device const T *data;
    long stride;

    device const T *line(int key, Attention) const thread {
        return data + key * stride;
    }
};

// A SIMD-group's two strips, and their products with the lines that pass. Where there is room for one tile only
// (CRAMPED), the two take turns in it.
template <typename T, int HEAD, int WIDTH, int SLICES, int LINES, bool CRAMPED, bool UNIT> struct Pass {
    enum { BREADTH = (HEAD + SLICES * SIDE - 1) / (SLICES * SIDE) * SIDE, CHANNELS = BREADTH * SLICES };
    typedef Staged<T, LINES, CHANNELS> Tile;

    Strip<BREADTH> scoring; // queries or keys
    Strip<BREADTH> valuing; // gradients or values
    Strip<LINES> scores;
    Strip<LINES> changes; // the gradients of the weights, and then of the scores

    static threadgroup T *tile(int which, Thread t) {
        return (threadgroup T *)t.scratch + (CRAMPED ? 0 : which * Tile::SIZE);
    }

    static threadgroup float *shares(Thread t) {
        return (threadgroup float *)(tile(1, t) + Tile::SIZE);
    }

    static int own_line(Thread t) {
        return int(t.simdgroup / SLICES * SIDE + row_of_lane(t.lane));
    }

    static int slice_start(Thread t) {
        return int(t.simdgroup % SLICES) * BREADTH;
    }

    template <typename Rows> static void stage(int which, Rows rows, Span lines, Attention p, Thread t) {
        for (uint i = t.index * WIDTH; i < LINES * CHANNELS; i += t.count * WIDTH) {
            const int line = int(i / CHANNELS);
            const int column = int(i % CHANNELS);
            Chunk<T, WIDTH> chunk = {};
            if (lines.begin + line < lines.end && column < HEAD)
                chunk = load<WIDTH>(rows.line(lines.begin + line, p) + column);
            *(threadgroup Chunk<T, WIDTH> *)(tile(which, t) + line * Tile::PITCH + column) = chunk;
        }
    }

    template <typename Rows> static void take_turn(int which, Rows rows, Span lines, Attention p, Thread t) {
        if (!CRAMPED) return;

        threadgroup_barrier(mem_flags::mem_threadgroup);
        stage(which, rows, lines, p, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    static void multiply(thread Strip<LINES> &products, thread Strip<BREADTH> &own, int which, Thread t) {
        products.clear();
        products.template add<UNIT>(own, tile(which, t) + slice_start(t), 1, Tile::PITCH, t.lane);
        products.template join_slices<SLICES>(shares(t), t);
    }

    // Leaves the first tile in place.
    template <typename Rows> void meet(Rows first, Rows second, Span lines, Attention p, Thread t) thread {
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (!CRAMPED) stage(0, first, lines, p, t);
        stage(1, second, lines, p, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        multiply(changes, valuing, 1, t);
        take_turn(0, first, lines, p, t);
        multiply(scores, scoring, 0, t);
    }

    static void add_lines(thread Strip<BREADTH> &sums, thread Strip<LINES> &factors, int which, Thread t) {
        sums.template add<UNIT>(factors, tile(which, t) + slice_start(t), Tile::PITCH, 1, t.lane);
    }
};

template <typename T, typename Mask, int HEAD, int WIDTH, int SLICES, int LINES, bool CRAMPED, bool UNIT>
void query_gradient(device const T *q, device const T *k, device const T *v, device const long *lengths,
                    device const Mask *mask, device const T *out, device const T *grad, device wk_fault *fault,
                    device Summary *summaries, device T *q_grad, AttentionBackward all, Thread t) {
    typedef Pass<T, HEAD, WIDTH, SLICES, LINES, CRAMPED, UNIT> Work;
    Attention p = all.shape;
    const Block block(t.group, t.count / SIMD_WIDTH / SLICES * SIDE, LINES, lengths, fault, p);
    const int row = Work::own_line(t);
    const int column = int(column_of_lane(t.lane));
    const int channel = Work::slice_start(t) + column;
    const Span visible = block.visible(row, p);
    const KeyRows<T> keys = {k + block.kv_offset(p.k_strides), p.k_strides[2]};
    const KeyRows<T> values = {v + block.kv_offset(p.v_strides), p.v_strides[2]};
    mask += block.offset(row, p.mask_strides, p);
    out += block.offset(row, p.out_strides, p);
    grad += block.offset(row, all.grad_strides, p);

    float mean = 0.0f;
    for (int c = column / 2; c < HEAD; c += SIDE / 2) mean += float(out[c]) * float(grad[c]);
    mean = fragment_row_sum(mean);

    Work work;
    work.scoring.read(q + block.offset(row, p.q_strides, p) + channel, HEAD - channel);
    work.valuing.read(grad + channel, HEAD - channel);
    Strip<Work::BREADTH> sums;
    sums.clear();
    float largest = -INFINITY;
    float total = 0.0f; // this lane's share

    for (int key = block.keys.begin; key < block.keys.end; key += LINES) {
        work.meet(keys, values, Span{key, block.keys.end}, p, t);

        float top = largest;
#pragma unroll
        for (int i = 0; i < work.scores.COUNT; i++) {
            work.changes.set(i, (work.changes.at(i) - mean) * slope_of(work.scores.at(i), p));
            work.scores.set(i, score_of(work.scores.at(i), key + column + sums.column(i), visible, mask, p));
            top = max(top, work.scores.at(i));
        }

        top = fragment_row_max(top);
        const float shrink = weight_of(largest, top);
        largest = top;
        total *= shrink;
#pragma unroll
        for (int i = 0; i < sums.COUNT; i++) sums.set(i, sums.at(i) * shrink);
#pragma unroll
        for (int i = 0; i < work.scores.COUNT; i++) {
            const float weight = weight_of(work.scores.at(i), top);
            work.changes.set(i, weight * work.changes.at(i));
            total += weight;
        }
        Work::add_lines(sums, work.changes, 0, t);
    }

    total = fragment_row_sum(total);
    if (row >= block.rows) return;

    sums.write(q_grad + block.offset(row, all.query_grad_strides, p) + channel, HEAD - channel,
               normalizer(total) * whole_scale(p));
    if (channel == 0)
        summaries[first_summary(block.sequence, block.kv_head, p) + block.first + row] =
            Summary::of(largest, total, mean);
}

template <typename T, typename Mask, int HEAD, int WIDTH, int SLICES, int LINES, bool CRAMPED, bool UNIT>
void key_gradients(device const T *q, device const T *k, device const T *v, device const long *lengths,
                   device const Mask *mask, device T *v_grad, device const T *grad, device wk_fault *fault,
                   device const Summary *summaries, device T *k_grad, AttentionBackward all, Thread t) {
    typedef Pass<T, HEAD, WIDTH, SLICES, LINES, CRAMPED, UNIT> Work;
    Attention p = all.shape;
    const KeyBlock block(t.group, t.count / SIMD_WIDTH / SLICES * SIDE, lengths, fault, p);
    const int key = block.first + Work::own_line(t);
    const int column = int(column_of_lane(t.lane));
    const int channel = Work::slice_start(t) + column;
    const Span watchers = block.watchers(key, p);
    const WatchingRows<T> queries = {q, p.q_strides, block};
    const WatchingRows<T> grads = {grad, all.grad_strides, block};
    summaries += first_summary(block.sequence, block.kv_head, p);

    Work work;
    work.scoring.read(k + block.key_offset(key, p.k_strides) + channel, key < block.count ? HEAD - channel : 0);
    work.valuing.read(v + block.key_offset(key, p.v_strides) + channel, key < block.count ? HEAD - channel : 0);
    Strip<Work::BREADTH> key_sums;
    Strip<Work::BREADTH> value_sums;
    key_sums.clear();
    value_sums.clear();

    for (Span rows = block.rows; rows.begin < rows.end; rows.begin += LINES) {
        work.meet(queries, grads, rows, p, t);
#pragma unroll
        for (int i = 0; i < work.scores.COUNT; i++) {
            const int row = rows.begin + column + key_sums.column(i);
            const float product = work.scores.at(i);
            float weight = 0.0f;
            float change = 0.0f;
            if (watchers.holds(row)) {
                const Summary summary = summaries[row];
                const long place = block.offset(row, p.mask_strides, p) + key * p.mask_strides[3];
                weight = summary.weight(masked(score_of(product, p), mask + place), 1.0f);
                change = weight * (work.changes.at(i) - summary.mean) * slope_of(product, p);
            }
            work.scores.set(i, weight);
            work.changes.set(i, change);
        }

        Work::add_lines(key_sums, work.changes, 0, t);
        Work::take_turn(1, grads, rows, p, t);
        Work::add_lines(value_sums, work.scores, 1, t);
    }

    const long place = block.key_offset(key, all.key_grad_strides) + channel;
    key_sums.write(k_grad + place, key < p.keys ? HEAD - channel : 0, whole_scale(p));
    value_sums.write(v_grad + place, key < p.keys ? HEAD - channel : 0, 1.0f);
}
