// Flash attention on tensor cores (mma.sync), from Ampere on.
//
// A block takes ROWS rows. A warp keeps one or two tiles of 16, with their scores and sums in registers. The sums of a
// head that is too large for that are cut into SLICES, for as many blocks. Keys and values pass through shared memory
// KEYS at a time, each loading while the other is multiplied.
//
// With many rows, a block's warps share the keys, and are bound by the tensor cores and by the ldmatrix traffic
// that feeds them. In decoding they are APART: all have the same rows, and each takes keys of its own, at its own pace,
// which keeps memory busy.
#include "fragments.cu"

#define MMA(shape, types)                                                                                              \
    "mma.sync.aligned." shape ".row.col.f32" types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#define RESULTS "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])

// c [16, 8] += a b, over 32 bytes of each. Of a float the unit takes the first 11 bits only.
template <typename T> void add_unit_product(float *c, const uint *a, const uint *b) {
    if constexpr (sizeof(T) == 4)
        asm(MMA("m16n8k8", ".tf32.tf32") : RESULTS : FACTORS);
    else if constexpr (IS_HALF<T>)
        asm(MMA("m16n8k16", ".f16.f16") : RESULTS : FACTORS);
    else
        asm(MMA("m16n8k16", ".bf16.bf16") : RESULTS : FACTORS);
}

// Floats as the sums of two that the unit takes whole.
template <int COUNT> struct Halves {
    uint high[COUNT];
    uint low[COUNT];

    Halves(const uint *bits) {
        for (int i = 0; i < COUNT; i++) {
            high[i] = (bits[i] + 0x1000) & 0xffffe000;
            low[i] = as_type<uint>(as_type<float>(bits[i]) - as_type<float>(high[i]));
        }
    }
};

// The same with all of a float's precision. The unit's own sums are cut off, not rounded, so only short ones are left
// to it.
template <typename T> void add_product(float *c, const uint *a, const uint *b) {
    if constexpr (sizeof(T) == 4) {
        const Halves<4> left(a);
        const Halves<2> right(b);
        float product[4] = {};
        add_unit_product<T>(product, left.low, right.high);
        add_unit_product<T>(product, left.high, right.low);
        add_unit_product<T>(product, left.high, right.high);
        for (int i = 0; i < 4; i++) c[i] += product[i];
    } else {
        add_unit_product<T>(c, a, b);
    }
}

// Four 8 by 8 matrices; each lane gives the address of one row.
inline void load_matrices(uint (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
}

inline void load_matrices_transposed(uint (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
}

// Of a whole block, or of a warp that works apart.
inline void meet(Thread team) {
    if (team.count > SIMD_WIDTH)
        __syncthreads();
    else
        __syncwarp();
}

// Waits for all but the last tile that was started.
inline void finish_copies(Thread team) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    meet(team);
}

template <int WIDTH, typename T> void start_chunk(T *destination, const T *source, bool exists) {
    if constexpr (WIDTH == 1)
        *destination = exists ? *source : T(0.0f);
    else
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(destination)),
                     "l"(source), "r"(exists ? 16 : 0)
                     : "memory");
}

// ROWS rows of COLUMNS elements in shared memory. A row's 16-byte chunks are swapped according to its number, which
// keeps a column off a single bank. Padding would too, but copies are slower to rows that do not start a line.
template <typename T, int ROWS, int COLUMNS> struct Tile {
    static constexpr int CHUNK = 16 / sizeof(T);
    static constexpr int LINE = 8 * CHUNK;
    alignas(16) T lines[ROWS][round_up(COLUMNS, LINE) / LINE][LINE];

    T *at(uint row, uint column) const {
        return (T *)&lines[row][column / LINE][column % LINE ^ row % 8 * CHUNK];
    }

    // Starts copying, WIDTH elements at a time, with zeros past the first `rows` by `length`.
    template <int WIDTH, typename Source> void start_copy(Source row_start, int rows, int length, Thread t) {
        constexpr uint ALONG_ROW = WIDTH > 1 ? LINE / WIDTH : SIMD_WIDTH;
#pragma unroll(WIDTH > 1 ? ROWS : 4)
        for (uint first_row = 0; first_row < ROWS; first_row += t.count / ALONG_ROW) {
            const int row = first_row + t.index / ALONG_ROW;
            const T *source = row_start(row);
#pragma unroll
            for (uint first_column = 0; first_column < COLUMNS; first_column += ALONG_ROW * WIDTH) {
                const int column = first_column + t.index % ALONG_ROW * WIDTH;
                if (column < COLUMNS)
                    start_chunk<WIDTH>(at(row, column), source + column, row < rows && column < length);
            }
        }
    }

    // The keys or values from `first` up to `end`, if there are any, as one group of copies.
    template <int WIDTH> void start_group(const T *source, long stride, int first, int end, int length, Thread t) {
        source += first * stride;
        if (first < end) start_copy<WIDTH>([=](int row) { return source + row * stride; }, end - first, length, t);
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
};

template <typename T, int TILES, int KEYS, int ROWS, int DEPTH>
void score(float (&scores)[TILES][KEYS / 2], const Tile<T, ROWS, DEPTH> &queries, int first_row,
           const Tile<T, KEYS, DEPTH> &keys, uint lane) {
    constexpr int CHUNK = 16 / sizeof(T);
#pragma unroll 16
    for (int depth = 0; depth < DEPTH; depth += 2 * CHUNK) {
        uint a[TILES][4];
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            load_matrices(a[tile], queries.at(first_row + tile * 16 + lane % 16, depth + lane / 16 * CHUNK));
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            uint b[4];
            load_matrices(b, keys.at(key + lane / 16 * 8 + lane % 8, depth + lane / 8 % 2 * CHUNK));
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                add_product<T>(&scores[tile][key / 2], a[tile], &b[0]);
                add_product<T>(&scores[tile][key / 2 + 4], a[tile], &b[2]);
            }
        }
    }
}

template <typename T, int TILES, int KEYS, int BREADTH>
void add_values(float (&sums)[TILES][BREADTH / 2], const float (&weights)[TILES][KEYS / 2],
                const Tile<T, KEYS, BREADTH> &values, uint lane) {
    uint pairs[TILES][KEYS / 4];
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) pack_all<T>(pairs[tile], weights[tile]);

#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
#pragma unroll
        for (int channel = 0; channel < BREADTH; channel += 16) {
            uint b[4];
            load_matrices_transposed(b, values.at(key + lane % 16, channel + lane / 16 * 8));
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                add_product<T>(&sums[tile][channel / 2], &pairs[tile][key / 4], &b[0]);
                add_product<T>(&sums[tile][channel / 2 + 4], &pairs[tile][key / 4], &b[2]);
            }
        }
    }
}

// The order of the keys within a product is free, so the weights stay in their lanes.
template <int KEYS, int BREADTH>
void add_values(float (&sums)[1][BREADTH / 2], const float (&weights)[1][KEYS / 2],
                const Tile<float, KEYS, BREADTH> &values, uint lane) {
#pragma unroll
    for (int key = 0; key < KEYS; key += 8) {
        const float *own = &weights[0][key / 2];
        const uint a[] = {as_type<uint>(own[0]), as_type<uint>(own[2]), as_type<uint>(own[1]), as_type<uint>(own[3])};
#pragma unroll
        for (int channel = 0; channel < BREADTH; channel += 8) {
            uint b[2];
            for (int i = 0; i < 2; i++) b[i] = as_type<uint>(*values.at(key + lane % 4 * 2 + i, channel + lane / 4));
            add_product<float>(&sums[0][channel / 2], a, b);
        }
    }
}

template <typename T, typename Mask, int HEAD, int WIDTH, int ROWS, int KEYS, int SLICES, bool APART, bool ADJUSTED>
void attend_in_warps(const T *q, const T *k, const T *v, const long *lengths, const Mask *mask, T *out, wk_fault *fault,
                     Running<HEAD> *partials, Attention p, Thread t) {
    constexpr int TILES = ROWS > 64 ? ROWS / 64 : 1;
    constexpr int BREADTH = round_up(HEAD, 16 * SLICES) / SLICES;
    struct Shared {
        Tile<T, ROWS, round_up(HEAD, 16)> queries;
        Tile<T, KEYS, round_up(HEAD, 16)> keys;
        Tile<T, KEYS, BREADTH> values;
    };

    __builtin_assume(t.index < t.count);
    const Thread team = APART ? Thread{t.group, t.lane, SIMD_WIDTH, t.lane, 0} : t;
    const uint team_number = APART ? t.simdgroup : 0;
    Shared &shared = ((Shared *)t.scratch)[team_number];

    const Block block(t.group / SLICES, ROWS, KEYS, lengths, fault, p);
    const int first_key = block.keys.begin + team_number * KEYS;
    const int step = t.count / team.count * KEYS;
    const int slice_start = t.group % SLICES * BREADTH;
    const int first_row = team.simdgroup * TILES * 16;
    k += block.kv_offset(p.k_strides);
    v += block.kv_offset(p.v_strides) + slice_start;

    const auto row_of = [&](int tile, int side) { return first_row + 16 * tile + 8 * side + int(t.lane / 4); };
    const auto query = [&](int row) { return q + block.offset(row, p.q_strides, p); };
    const auto mask_row = [&](int row) { return mask + block.offset(row, p.mask_strides, p); };
    const auto start_keys = [&](int key) {
        shared.keys.template start_group<WIDTH>(k, p.k_strides[2], key, block.keys.end, HEAD, team);
    };
    const auto start_values = [&](int key) {
        shared.values.template start_group<WIDTH>(v, p.v_strides[2], key, block.keys.end, HEAD - slice_start, team);
    };

    if (first_key < block.keys.end) shared.queries.template start_copy<WIDTH>(query, block.rows, HEAD, team);
    start_keys(first_key);
    start_values(first_key);

    float sums[TILES][BREADTH / 2] = {};
    Softmax<ADJUSTED> softmax[TILES];
    for (int key = first_key; key < block.keys.end; key += step) {
        float scores[TILES][KEYS / 2] = {};
        finish_copies(team);
        score<T, TILES, KEYS>(scores, shared.queries, first_row, shared.keys, t.lane);
        meet(team);
        start_keys(key + step);

#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const int rows[] = {row_of(tile, 0), row_of(tile, 1)};
            if constexpr (ADJUSTED) adjust<Mask>(scores[tile], {mask_row(rows[0]), mask_row(rows[1])}, key, t.lane, p);
            if (key < block.common.begin || key + KEYS > block.common.end)
                hide_outside(scores[tile], {block.visible(rows[0], p), block.visible(rows[1], p)}, key, t.lane);
            softmax[tile].weigh(scores[tile], p);
            softmax[tile].shrink(sums[tile]);
        }

        finish_copies(team);
        add_values(sums, scores, shared.values, t.lane);
        meet(team);
        start_values(key + step);
    }

    if constexpr (APART) {
        static_assert(ROWS * sizeof(Running<BREADTH>) <= sizeof(Shared), "a warp's sums replace its tiles");
        Running<BREADTH> *parts = (Running<BREADTH> *)t.scratch;
        __syncthreads();
#pragma unroll
        for (int side = 0; side < 2; side++)
            softmax[0].write(sums[0], side, &parts[t.simdgroup * ROWS + row_of(0, side)], 0, t.lane, p);
        __syncthreads();

        for (int i = t.index; i < block.rows * BREADTH; i += t.count) {
            const int channel = slice_start + i % BREADTH;
            const Running<1> sum = merged(parts + i / BREADTH, ROWS, i % BREADTH, t);
            if (channel < HEAD) write_channel(sum, out, partials, block, i / BREADTH, channel, p);
        }
    } else {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            const int row = row_of(i / 2, i % 2);
            Running<HEAD> *part = row < block.rows ? partials + block.partial(row, p) : nullptr;
            T *result = row < block.rows ? out + block.offset(row, p.out_strides, p) : nullptr;
            if (p.parts > 1)
                softmax[i / 2].write(sums[i / 2], i % 2, part, slice_start, t.lane, p);
            else
                softmax[i / 2].template write<HEAD>(sums[i / 2], i % 2, result, slice_start, t.lane);
        }
    }
}
