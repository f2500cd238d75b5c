// A product of f32 matrices whose result gives each core at most one tile, and an elementwise op of it.
//
// A thread keeps an 8 by 4 patch of the tile, and the block has several sets of such threads, which share out k and add
// their sums at the end. So even a tile of 16 by 16 keeps all lanes busy. Stages of both factors arrive by cp.async, in
// whichever layout they have. The multipliers bound the larger tiles, and the L2 cache the smaller.
#include "formulas.metal"
#include "slopes.metal"

enum { THREADS = 256, PATCH_ROWS = 8, PATCH_COLUMNS = 4, STEP = 4, STAGES = 5 };

typedef Chunk<float, 4> Four;

// LINES rows of a, or columns of b, of which each thread takes OWN. The padding keeps the loads of half a warp, which
// has SETS sets, in different banks.
template <int LINES, int OWN, int DEPTH, bool ALONG_K, int SETS> struct Factor {
    static constexpr int PACKED = ALONG_K ? DEPTH : LINES;
    static constexpr int PITCH = PACKED + (ALONG_K ? 4 * SETS : 4);
    static constexpr int FLOATS = LINES * DEPTH / PACKED * PITCH;
    static constexpr int PLACES = LINES / OWN;
    static constexpr int APART = THREADS / (PACKED / 4); // along the other axis, a thread's chunks in a stage

    // This thread's first chunk of the next stage, and how much of the matrix is left from there.
    const float *source;
    long stride; // of the axis that is not packed
    int lines;
    int steps;
    uint destination;

    Factor(const float *corner, long stride, int lines, int k, const float *stages, Thread t) : stride(stride) {
        const int major = t.index / (PACKED / 4);
        const int minor = t.index % (PACKED / 4) * 4;
        source = corner + major * stride + minor;
        this->lines = lines - (ALONG_K ? major : minor);
        steps = k - (ALONG_K ? minor : major);
        destination = uint(__cvta_generic_to_shared(stages + major * PITCH + minor));
    }

    static int line_of(int place, int i) {
        return ALONG_K ? i * PLACES + place : (i / 4 * PLACES + place) * 4 + i % 4;
    }

    // What lies past the matrix is not read, and arrives as zeros.
    void start_copy(int stage_offset) {
#pragma unroll
        for (int major = 0; major < LINES * DEPTH / PACKED; major += APART) {
            const bool exists = lines > (ALONG_K ? major : 0) && steps > (ALONG_K ? 0 : major);
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination + 4 * (stage_offset + major * PITCH)),
                "l"(source + major * stride), "r"(exists ? 16 : 0)
                : "memory");
        }
        source += ALONG_K ? DEPTH : DEPTH * stride;
        steps -= DEPTH;
    }

    static void take(float (&values)[OWN][STEP], const float *stage, int place, int depth) {
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const Four four = load<4>(ALONG_K ? stage + line_of(place, i) * PITCH + depth
                                              : stage + (depth + i % 4) * PITCH + line_of(place, i / 4 * 4));
#pragma unroll
            for (int j = 0; j < 4; j++) (ALONG_K ? values[i][j] : values[i / 4 * 4 + j][i % 4]) = four.at[j];
        }
    }
};

template <int HEIGHT, int BREADTH, bool A_ALONG_K, bool B_ALONG_K> struct Tiling {
    static constexpr int ACROSS = BREADTH / PATCH_COLUMNS;
    static constexpr int SET = HEIGHT / PATCH_ROWS * ACROSS; // threads
    static constexpr int SETS = THREADS / SET;
    static constexpr int DEPTH = 2048 / HEIGHT;
    static constexpr int ROUNDS = (PATCH_ROWS * SET + THREADS - 1) / THREADS; // in which the patches' rows are stored

    typedef Factor < HEIGHT, PATCH_ROWS, DEPTH, A_ALONG_K, SET<16 ? 16 / SET : 1> A;
    typedef Factor < BREADTH, PATCH_COLUMNS, DEPTH, B_ALONG_K, SET<16 ? 16 / SET : 1> B;

    // Neighbouring lanes share columns, and those two apart mostly rows, which lets their loads be served together.
    static int down(int member) {
        return member / (2 * ACROSS) * 2 + member % 2;
    }

    static int across(int member) {
        return member / 2 % ACROSS;
    }

    static void multiply(Four (&sums)[PATCH_ROWS], const float *stage, Thread t) {
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth += SETS * STEP) {
            float rows[PATCH_ROWS][STEP];
            float columns[PATCH_COLUMNS][STEP];
            A::take(rows, stage, down(t.index % SET), depth + t.index / SET * STEP);
            B::take(columns, stage + A::FLOATS, across(t.index % SET), depth + t.index / SET * STEP);
#pragma unroll
            for (int i = 0; i < STEP * PATCH_ROWS * PATCH_COLUMNS; i++) {
                const int step = i / (PATCH_ROWS * PATCH_COLUMNS);
                const int row = i / PATCH_COLUMNS % PATCH_ROWS;
                sums[row].at[i % PATCH_COLUMNS] += rows[row][step] * columns[i % PATCH_COLUMNS][step];
            }
        }
    }

    // Calls visit(round, j, row, column) for each element of the result that this thread stores.
    template <typename Visit>
    static void each_result(int top, int left, const wk_gemm_parameters &p, Thread t, Visit visit) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const int patch_row = (round * THREADS + t.index) / SET;
            const int row = top + A::line_of(down(t.index % SET), patch_row);
#pragma unroll
            for (int j = 0; j < PATCH_COLUMNS; j++) {
                const int column = left + B::line_of(across(t.index % SET), j);
                if (patch_row < PATCH_ROWS && row < int(p.m) && column < int(p.n)) visit(round, j, row, column);
            }
        }
    }

    static void add_sets(Four (&totals)[ROUNDS], const Four (&sums)[PATCH_ROWS], Thread t) {
        Four *shared = (Four *)t.scratch;
        __syncthreads();
#pragma unroll
        for (int row = 0; row < PATCH_ROWS; row++) shared[row * THREADS + t.index] = sums[row];
        __syncthreads();
        if (t.index >= PATCH_ROWS * SET) return;

#pragma unroll
        for (int i = 0; i < ROUNDS * SETS; i++) {
            const int patch_row = (i / SETS * THREADS + t.index) / SET;
            const Four part = shared[patch_row * THREADS + i % SETS * SET + t.index % SET];
#pragma unroll
            for (int j = 0; j < PATCH_COLUMNS; j++) totals[i / SETS].at[j] += part.at[j];
        }
    }
};

// There is one batch axis. The bias may be null, as may `kept`, which gets the product itself. SIDE is the product's
// place among the op's two operands, or -1 if the op has only one.
template <typename Op, int SIDE, int HEIGHT, int BREADTH, bool A_ALONG_K, bool B_ALONG_K, int BYTES>
void small_gemm(const float *a, const float *b, const float *bias, const float *other, float *out, float *kept,
                const wk_gemm_parameters &p, Thread t) {
    typedef Tiling<HEIGHT, BREADTH, A_ALONG_K, B_ALONG_K> Tile;
    constexpr int STAGE = Tile::A::FLOATS + Tile::B::FLOATS;
    static_assert(STAGES * STAGE * sizeof(float) <= BYTES, "the stages must fit");

    const uint tiles_down = (uint(p.m) + HEIGHT - 1) / HEIGHT;
    const uint tiles_across = (uint(p.n) + BREADTH - 1) / BREADTH;
    const uint matrix = t.group / tiles_down / tiles_across;
    const int top = t.group % tiles_down * HEIGHT;
    const int left = t.group / tiles_down % tiles_across * BREADTH;
    const int k = int(p.k);
    a += matrix * p.batch_strides[0][0] + top * p.a_strides[0];
    b += matrix * p.batch_strides[0][1] + left * p.b_strides[1];
    out += matrix * p.batch_strides[0][3];

    float *stages = (float *)t.scratch;
    typename Tile::A rows(a, p.a_strides[A_ALONG_K ? 0 : 1], int(p.m) - top, k, stages, t);
    typename Tile::B columns(b, p.b_strides[B_ALONG_K ? 1 : 0], int(p.n) - left, k, stages + Tile::A::FLOATS, t);
    const auto start_stage = [&](int stage, int first) {
        if (first < k) {
            rows.start_copy(stage * STAGE);
            columns.start_copy(stage * STAGE);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    // Such a b is mostly a layer's weights, which come from memory.
    for (int line = t.simdgroup; B_ALONG_K && top == 0 && t.lane == 0 && line < min(BREADTH, int(p.n) - left);
         line += THREADS / SIMD_WIDTH)
        prefetch(b + line * columns.stride, k * sizeof(float));
    await_inputs();
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) start_stage(stage, stage * Tile::DEPTH);

    Four biases[Tile::ROUNDS] = {};
    if (bias)
        Tile::each_result(top, left, p, t, [&](int round, int j, int row, int column) {
            biases[round].at[j] =
                bias[matrix * p.batch_strides[0][2] + row * p.bias_strides[0] + column * p.bias_strides[1]];
        });

    Four others[Tile::ROUNDS] = {};
    if constexpr (SIDE >= 0)
        Tile::each_result(top, left, p, t, [&](int round, int j, int row, int column) {
            others[round].at[j] = other[row * p.out_stride + column];
        });

    Four sums[PATCH_ROWS] = {};
#pragma unroll 1
    for (int first = 0, stage = 0; first < k; first += Tile::DEPTH, stage = stage + 1 < STAGES ? stage + 1 : 0) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        start_stage(stage > 0 ? stage - 1 : STAGES - 1, first + (STAGES - 1) * Tile::DEPTH);
        Tile::multiply(sums, stages + stage * STAGE, t);
    }

    Four totals[Tile::ROUNDS] = {};
    Tile::add_sets(totals, sums, t);
    Tile::each_result(top, left, p, t, [&](int round, int j, int row, int column) {
        const long place = row * p.out_stride + column;
        const float product = totals[round].at[j] + biases[round].at[j];
        if (kept) kept[place] = product;
        if constexpr (SIDE < 0)
            out[place] = Op::of(product);
        else
            out[place] = SIDE == 0 ? Op::of(product, others[round].at[j]) : Op::of(others[round].at[j], product);
    });
}
