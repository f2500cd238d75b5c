// Flash attention on tensor cores (mma.sync), for f16 and bf16 from Ampere on.
//
// A block takes 64 * TILES queries of one head; each of its four warps keeps TILES tiles of 16 queries, with their
// scores and sums in registers. Keys and values pass through shared memory 64 at a time, each loading while the other
// is multiplied. Bound by the tensor cores and by the ldmatrix traffic that feeds them.
#include "fragments.cu"

enum { WARPS = 4, KEYS = 64, ELEMENTS_PER_COPY = 8 };

#define MMA(types)                                                                                                     \
    "mma.sync.aligned.m16n8k16.row.col.f32" types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#define RESULTS "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])

// c [16, 8] += a [16, 16] b [16, 8].
template <typename T> void add_product(float *c, const uint *a, const uint *b) {
    if constexpr (IS_HALF<T>)
        asm(MMA(".f16.f16") : RESULTS : FACTORS);
    else
        asm(MMA(".bf16.bf16") : RESULTS : FACTORS);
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

// One warp's queries.
template <typename T, int HEAD, int TILES> struct WarpRows {
    static constexpr int DEPTH = (HEAD + 15) / 16 * 16;
    static constexpr int PITCH = DEPTH + ELEMENTS_PER_COPY; // an odd number of 16 bytes: no bank conflicts

    float scores[TILES][KEYS / 2];
    float sums[TILES][DEPTH / 2] = {};
    Softmax softmax[TILES];

    // Starts copying ROWS rows, with zeros past the first `existing` and past the head.
    template <int ROWS> static void start_copy(T *tile, const T *source, long stride, int existing, Thread t) {
        constexpr int COPIES = DEPTH / ELEMENTS_PER_COPY;
#pragma unroll
        for (int pass = 0; pass < ROWS * COPIES / (WARPS * SIMD_WIDTH); pass++) {
            const uint copy = pass * WARPS * SIMD_WIDTH + t.index;
            const int row = copy / COPIES;
            const int column = copy % COPIES * ELEMENTS_PER_COPY;
            const bool exists = row < existing && column < HEAD;
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + row * PITCH + column)),
                "l"(exists ? source + row * stride + column : source), "r"(exists ? 16 : 0)
                : "memory");
        }
    }

    void score(const T *queries, const T *keys, uint lane) {
#pragma unroll
        for (int i = 0; i < TILES * KEYS / 2; i++) scores[i / (KEYS / 2)][i % (KEYS / 2)] = 0.0f;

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
                    add_product<T>(&scores[tile][key / 2], a[tile], &b[0]);
                    add_product<T>(&scores[tile][key / 2 + 4], a[tile], &b[2]);
                }
            }
        }
    }

    void add_values(const T *values, float scale, uint lane) {
        uint weights[TILES][KEYS / 4];
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            softmax[tile].weigh(scores[tile], scale);
            softmax[tile].shrink(sums[tile]);
            pack_all<T>(weights[tile], scores[tile]);
        }

#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
#pragma unroll
            for (int depth = 0; depth < DEPTH; depth += 16) {
                uint b[4];
                load_matrices_transposed(b, values + (key + lane % 16) * PITCH + depth + lane / 16 * 8);
#pragma unroll
                for (int tile = 0; tile < TILES; tile++) {
                    add_product<T>(&sums[tile][depth / 2], &weights[tile][key / 4], &b[0]);
                    add_product<T>(&sums[tile][depth / 2 + 4], &weights[tile][key / 4], &b[2]);
                }
            }
        }
    }
};

template <typename T, int HEAD, int TILES>
void attend_in_warps(const T *q, const T *k, const T *v, const long *lengths, T *out, wk_fault *fault, Attention p,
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

    Rows rows;
    Rows::template start_copy<QUERIES>(queries, q, p.q_strides[2], p.length - first, t);
    Rows::template start_copy<KEYS>(keys, k + earliest.begin * p.k_strides[2], p.k_strides[2],
                                    latest.end - earliest.begin, t);

    for (int key = earliest.begin; key < latest.end; key += KEYS) {
        finish_copies();
        Rows::template start_copy<KEYS>(values, v + key * p.v_strides[2], p.v_strides[2], latest.end - key, t);
        rows.score(queries + warp_first * Rows::PITCH, keys, t.lane);

        finish_copies();
        const int next = key + KEYS;
        if (next < latest.end)
            Rows::template start_copy<KEYS>(keys, k + next * p.k_strides[2], p.k_strides[2], latest.end - next, t);
        if (key < latest.begin || next > earliest.end) {
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                mask(rows.scores[tile], first + warp_first + 16 * tile, key, count, t.lane, p);
        }
        rows.add_values(values, p.scale, t.lane);
    }
    finish_copies();

    out += sequence * p.out_strides[0] + head * p.out_strides[1];
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        const int row = first + warp_first + 16 * tile;
        rows.softmax[tile].template write<HEAD, Rows::PITCH>(rows.sums[tile], out + row * p.out_strides[2],
                                                             p.out_strides[2], p.length - row,
                                                             queries + warp_first * Rows::PITCH, t.lane);
    }
}
