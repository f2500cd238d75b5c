// Flash attention on tensor cores (mma.sync), for f16 and bf16 from Ampere on.
//
// A block takes 64 * TILES queries of one head; each of its four warps keeps TILES tiles of 16 queries, with their
// scores and sums in registers. Keys and values pass through shared memory 64 at a time, each loading while the other
// is multiplied. Bound by the tensor cores and by the ldmatrix traffic that feeds them.
#include "attention_masks.metal"

enum { WARPS = 4, KEYS = 64, ELEMENTS_PER_COPY = 8 };

template <typename T> struct Mma;

template <> struct Mma<bfloat> {
    static void add_product(float (&c)[4], const uint (&a)[4], uint b0, uint b1) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }
    static uint pack(float low, float high) {
        uint pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
};

template <> struct Mma<half> {
    static void add_product(float (&c)[4], const uint (&a)[4], uint b0, uint b1) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }
    static uint pack(float low, float high) {
        uint pair;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
};

inline uint shared_address(const void *pointer) {
    return uint(__cvta_generic_to_shared(pointer));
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

inline void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// One warp's queries. In an mma fragment a lane has rows lane / 4 (side 0) and lane / 4 + 8 (side 1), and in each the
// two columns from 2 * (lane % 4).
template <typename T, int HEAD, int TILES> struct WarpRows {
    static constexpr int DEPTH = (HEAD + 15) / 16 * 16;
    static constexpr int PITCH = DEPTH + ELEMENTS_PER_COPY; // an odd number of 16 bytes: no bank conflicts

    float scores[TILES][KEYS / 8][4];
    float sums[TILES][DEPTH / 8][4];
    float largest[TILES][2];
    float totals[TILES][2]; // this lane's share of each row's

    // Starts copying ROWS rows, with zeros past the first `existing` and past the head.
    template <int ROWS> static void start_copy(T *tile, const T *source, long stride, int existing, Thread t) {
        constexpr int COPIES = DEPTH / ELEMENTS_PER_COPY;
#pragma unroll
        for (int pass = 0; pass < ROWS * COPIES / (WARPS * SIMD_WIDTH); pass++) {
            const uint copy = pass * WARPS * SIMD_WIDTH + t.index;
            const int row = copy / COPIES;
            const int column = copy % COPIES * ELEMENTS_PER_COPY;
            const bool exists = row < existing && column < HEAD;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + row * PITCH + column)),
                         "l"(exists ? source + row * stride + column : source), "r"(exists ? 16 : 0)
                         : "memory");
        }
    }

    void score(const T *queries, const T *keys, uint lane) {
#pragma unroll
        for (int i = 0; i < TILES * KEYS / 2; i++) scores[i / (KEYS / 2)][i / 4 % (KEYS / 8)][i % 4] = 0.0f;

#pragma unroll
        for (int depth = 0; depth < DEPTH; depth += 16) {
            uint a[TILES][4];
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                load_matrices(a[tile], queries + (tile * 16 + lane % 16) * PITCH + depth + lane / 16 * 8);
#pragma unroll
            for (int key = 0; key < KEYS; key += 16) {
                uint b[4];
                load_matrices(b, keys + (key + lane / 16 * 8 + lane % 8) * PITCH + depth + lane / 8 % 2 * 8);
#pragma unroll
                for (int tile = 0; tile < TILES; tile++) {
                    Mma<T>::add_product(scores[tile][key / 8], a[tile], b[0], b[1]);
                    Mma<T>::add_product(scores[tile][key / 8 + 1], a[tile], b[2], b[3]);
                }
            }
        }
    }

    void mask(int first_query, int first_key, int count, uint lane, Attention p) {
#pragma unroll
        for (int row = 0; row < 2 * TILES; row++) {
            const Span visible = visible_keys(first_query + row * 8 + lane / 4, count, p);
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                const int key = first_key + i / 2 * 8 + lane % 4 * 2 + i % 2;
                if (key < visible.begin || key >= visible.end) scores[row / 2][i / 2][row % 2 * 2 + i % 2] = -INFINITY;
            }
        }
    }

    // Turns scores into weights, and shrinks what was summed under a smaller maximum. The scale is positive.
    void weigh(float scale) {
#pragma unroll
        for (int row = 0; row < 2 * TILES; row++) {
            const int tile = row / 2;
            const int side = row % 2;
            float top = largest[tile][side];
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) top = max(top, scores[tile][i / 2][side * 2 + i % 2]);
            top = max(top, simd_shuffle_xor(top, 1));
            top = max(top, simd_shuffle_xor(top, 2));

            const float shrink = fast::exp2((largest[tile][side] - reference_for(top)) * scale);
            const float offset = -reference_for(top) * scale;
            largest[tile][side] = top;
            totals[tile][side] *= shrink;
#pragma unroll
            for (int i = 0; i < DEPTH / 4; i++) sums[tile][i / 2][side * 2 + i % 2] *= shrink;
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float &entry = scores[tile][i / 2][side * 2 + i % 2];
                entry = fast::exp2(fma(entry, scale, offset));
                totals[tile][side] += entry;
            }
        }
    }

    void add_values(const T *values, uint lane) {
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            uint a[TILES][4];
#pragma unroll
            for (int i = 0; i < 4 * TILES; i++) {
                const float *pair = &scores[i / 4][key / 8 + i % 4 / 2][i % 2 * 2];
                a[i / 4][i % 4] = Mma<T>::pack(pair[0], pair[1]);
            }
#pragma unroll
            for (int depth = 0; depth < DEPTH; depth += 16) {
                uint b[4];
                load_matrices_transposed(b, values + (key + lane % 16) * PITCH + depth + lane / 16 * 8);
#pragma unroll
                for (int tile = 0; tile < TILES; tile++) {
                    Mma<T>::add_product(sums[tile][depth / 8], a[tile], b[0], b[1]);
                    Mma<T>::add_product(sums[tile][depth / 8 + 1], a[tile], b[2], b[3]);
                }
            }
        }
    }

    // The results go through the warp's own queries' place in shared memory, to leave in whole chunks.
    void write(T *out, long stride, int existing, T *staged, uint lane) {
#pragma unroll
        for (int row = 0; row < 2 * TILES; row++) {
            float total = totals[row / 2][row % 2];
            total += simd_shuffle_xor(total, 1);
            const float factor = normalizer(total + simd_shuffle_xor(total, 2));
#pragma unroll
            for (int i = 0; i < DEPTH / 8; i++) {
                const float *pair = &sums[row / 2][i][row % 2 * 2];
                *(uint *)(staged + (row * 8 + lane / 4) * PITCH + i * 8 + lane % 4 * 2) = Mma<T>::pack(pair[0] * factor, pair[1] * factor);
            }
        }
        __syncwarp();

        constexpr int COPIES = HEAD / ELEMENTS_PER_COPY;
        for (int copy = lane; copy < min(existing, 16 * TILES) * COPIES; copy += SIMD_WIDTH) {
            const int column = copy % COPIES * ELEMENTS_PER_COPY;
            *(uint4 *)(out + copy / COPIES * stride + column) = *(const uint4 *)(staged + copy / COPIES * PITCH + column);
        }
    }
};

template <typename T, int HEAD, int TILES>
void attend_on_tensor_cores(const T *q, const T *k, const T *v, const long *lengths, T *out, wk_fault *fault, Attention p,
                            Thread t) {
    typedef WarpRows<T, HEAD, TILES> Rows;
    constexpr int QUERIES = WARPS * 16 * TILES;
    T *queries = (T *)t.scratch;
    T *keys = queries + QUERIES * Rows::PITCH;
    T *values = keys + KEYS * Rows::PITCH;

    // The last queries, which under a causal mask have the most keys, start first.
    const uint heads = p.kv_heads * p.group;
    const uint blocks = (p.length + QUERIES - 1) / QUERIES;
    const int head = t.group % heads;
    const int first = (blocks - 1 - t.group / heads % blocks) * QUERIES;
    const int sequence = t.group / heads / blocks;
    q += sequence * p.q_strides[0] + head * p.q_strides[1] + first * p.q_strides[2];
    k += sequence * p.k_strides[0] + head / p.group * p.k_strides[1];
    v += sequence * p.v_strides[0] + head / p.group * p.v_strides[1];

    const int count = key_count(lengths, sequence, fault, p);
    const Span earliest = visible_keys(first, count, p);
    const Span latest = visible_keys(min(first + QUERIES, p.length) - 1, count, p);
    const int warp_first = t.simdgroup * 16 * TILES;

    Rows rows = {};
    for (int row = 0; row < 2 * TILES; row++) rows.largest[row / 2][row % 2] = -INFINITY;
    Rows::template start_copy<QUERIES>(queries, q, p.q_strides[2], p.length - first, t);
    Rows::template start_copy<KEYS>(keys, k + earliest.begin * p.k_strides[2], p.k_strides[2], latest.end - earliest.begin, t);

    for (int key = earliest.begin; key < latest.end; key += KEYS) {
        finish_copies();
        Rows::template start_copy<KEYS>(values, v + key * p.v_strides[2], p.v_strides[2], latest.end - key, t);
        rows.score(queries + warp_first * Rows::PITCH, keys, t.lane);

        finish_copies();
        const int next = key + KEYS;
        if (next < latest.end) Rows::template start_copy<KEYS>(keys, k + next * p.k_strides[2], p.k_strides[2], latest.end - next, t);
        if (key < latest.begin || next > earliest.end) rows.mask(first + warp_first, key, count, t.lane, p);
        rows.weigh(p.scale);
        rows.add_values(values, t.lane);
    }
    finish_copies();

    out += sequence * p.out_strides[0] + head * p.out_strides[1] + (first + warp_first) * p.out_strides[2];
    rows.write(out, p.out_strides[2], p.length - first - warp_first, queries + warp_first * Rows::PITCH, t.lane);
}
