// Linear attention's chunks on tensor cores (mma.sync), from Ampere on.
//
// Factors are TF32, which has the precision of f16 and the range of f32, so long sums cannot overflow. For f32 operands
// each factor is SPLIT into a high and a low part, and a product takes three instructions.
#include "linear_attention_chunks.metal"

template <bool SPLIT> struct TensorCores {
    template <int COUNT> struct Factor {
        uint high[COUNT];
        uint low[COUNT];
    };
    typedef Factor<4> Left;
    typedef Factor<2> Right;

    static int row(uint lane) {
        return lane / 4;
    }

    static int column(uint lane) {
        return lane % 4 * 2;
    }

    // Tensor cores cut off a float's last 13 bits. After this, that errs by at most 2^-11 either way, and leaves a TF32
    // as it was. Adding to the bits instead would turn NaN into zero.
    static float nudged(float x) {
        return x * (1.0f + 0x1p-11f);
    }

    static float rounded(float x) {
        return SPLIT ? x : nudged(x);
    }

    template <int COUNT> static Factor<COUNT> factor_of(const float (&entries)[COUNT]) {
        Factor<COUNT> factor;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            factor.high[i] = SPLIT ? __float_as_uint(nudged(entries[i])) & 0xffffe000 : __float_as_uint(entries[i]);
            factor.low[i] = __float_as_uint(entries[i] - __uint_as_float(factor.high[i]));
        }
        return factor;
    }

    // The instruction gives a lane the depths d and d + 4. Both factors put the neighbours 2d and 2d + 1 there, which
    // leaves the sum as it is, and lets a result serve as a left factor where it lies.
    static Left left(Entries tile) {
        return factor_of<4>({tile.at[0], tile.at[2], tile.at[1], tile.at[3]});
    }

    static Right right(const float *corner, int down, int across, uint lane) {
        const float *own = corner + column(lane) * down + row(lane) * across;
        const float2 pair = down == 1 ? *(const float2 *)own : float2{own[0], own[down]};
        return factor_of<2>({pair.x, pair.y});
    }

    static void multiply(float (&c)[4], const uint (&a)[4], const uint (&b)[2]) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }

    static void add_product(Entries &tile, const Left &a, const Right &b) {
        if (SPLIT) {
            multiply(tile.at, a.low, b.high);
            multiply(tile.at, a.high, b.low);
        }
        multiply(tile.at, a.high, b.high);
    }
};

template <typename T, int DEPTH, int TOKENS, int GROUPS, int WIDTH, int STEPS>
void walk_on_tensor_cores(const T *q, const T *k, const T *v, const long *lengths, const float *starts, float *ends,
                          T *out, wk_fault *fault, Walk p, Thread t) {
    typedef TensorCores<sizeof(T) == sizeof(float)> Unit;
    walk_chunks<Unit, T, DEPTH, TOKENS, GROUPS, WIDTH, STEPS>(q, k, v, lengths, starts, ends, out, fault, p, t);
}
