// Quantized tiles times a few rows of x, on the tensor cores' integer unit.
//
// The unit multiplies the bare codes with x as 16-bit integers, a byte at a time, and the scales follow in f32. Each
// lane has groups of its own, with their own scales, so x is spread over the unit's eight columns in such a way that a
// lane gets back the products of just its own codes. That takes half the instructions of the shared kernel.
#pragma once

#include "block_stream.cu"

enum { STRIP = 2 * GROUP, LANE_VALUES = SLICE / SIMD_WIDTH };

// A warp's slice of a row of x, after the norm. A value is its strip's unit times 256 high + low.
struct alignas(16) Factors {
    enum { LOW, HIGH };
    int8_t planes[2][SLICE + GROUP]; // padded, to lie on different banks
    struct alignas(16) {
        float unit;
        float sums[2]; // of the whole numbers in each group
        float sum;
    } strips[SLICE / STRIP];

    // The unit is a power of two that takes the strip's largest magnitude to between 2^13 and 2^14.
    void write(Chunk<float, LANE_VALUES> values, uint lane) {
        uint peak = 14 << 23;
        for (int i = 0; i < LANE_VALUES; i++) peak = max(peak, as_type<uint>(values.at[i]) & 0x7f800000);
        for (int gap = 1; gap < STRIP / LANE_VALUES; gap *= 2) peak = max(peak, simd_shuffle_xor(peak, gap));

        // Adding 1.5 * 2^23 leaves a whole number in a float's last bytes, and 128 more lets both of them have a sign.
        uint whole[LANE_VALUES];
        for (int i = 0; i < LANE_VALUES; i++)
            whole[i] = as_type<uint>(fma(values.at[i], as_type<float>((267u << 23) - peak), 0x1.8p23f + 128));

        Chunk<uint, 2> bytes[2];
        int sum = 0;
        for (int i = 0; i < 2; i++) {
            const uint first = __byte_perm(whole[4 * i], whole[4 * i + 1], 0x5140);
            const uint second = __byte_perm(whole[4 * i + 2], whole[4 * i + 3], 0x5140);
            bytes[LOW].at[i] = __byte_perm(first, second, 0x5410) ^ 0x80808080;
            bytes[HIGH].at[i] = __byte_perm(first, second, 0x7632);
        }
        for (int i = 0; i < LANE_VALUES; i++) sum += whole[i] - as_type<uint>(0x1.8p23f + 128);
        for (int plane = LOW; plane <= HIGH; plane++) store((uint *)&planes[plane][lane * LANE_VALUES], bytes[plane]);

        sum += simd_shuffle_xor(sum, 1);
        const int other = simd_shuffle_xor(sum, 2);
        const float unit = as_type<float>(peak == 0x7f800000 ? ~0u : peak - (13 << 23));
        if (lane % 4 == 0) strips[lane / 4] = {unit, {float(sum), float(other)}, float(sum + other)};
    }
};

// c [16, 8] += a [16, 32] b [32, 8], for unsigned a and signed b.
inline void add_byte_product(int (&c)[4], const uint (&a)[4], const uint *b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// From shared memory. The compiler would branch around it.
inline void load_if(bool wanted, Codes &words, const void *source) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.shared.v4.u32 {%0,%1,%2,%3}, [%4]; }"
                 : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3])
                 : "r"(shared_address(source)), "r"(uint(wanted)));
}

// A lane's part in multiplying tiles with one slice of x. It has two strips of two weight rows. Two of the unit's
// columns come back to it, so the lanes that supply those give a plane each of the same strips of x, and all others
// give zeros.
template <typename T, typename Row, int ROWS, bool NORMED> struct ByteProducts {
    typedef typename Row::Layout Layout;
    static constexpr bool KEEPS_X = ROWS <= 2; // in registers, for a whole round

    Input<T, LANE_VALUES, ROWS, NORMED> input;
    Factors *factors; // the warp's, one for each row
    uint lane;

    // The lane's share of the next slice of x and of the norm's gains, as words that need no unpacking until then.
    uint4 next[ROWS];
    uint4 next_gains;
    Codes x[KEEPS_X ? ROWS : 2][2][2] = {};

    // A short block is a strip. In a long one, a strip is one side of two neighbouring pieces.
    uint piece(int strip, int group) const {
        return lane % 4 * 2 + (Layout::PIECES == 1 ? strip : group);
    }

    static uint side(int strip, int group) {
        return Layout::PIECES == 1 ? group : strip;
    }

    uint column(int strip) const {
        return Row::column(piece(strip, 0), side(strip, 0));
    }

    void read(int row, int strip) {
#pragma unroll
        for (int group = 0; group < 2; group++)
            load_if(lane / 8 == lane % 4, x[row % 2][KEEPS_X * strip][group],
                    &factors[row].planes[lane / 4 % 2][column(strip) + group * GROUP]);
    }

    void ask(uint slice, uint k) {
        const uint first = slice + lane * LANE_VALUES;
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            next[row] = first < k ? *(const uint4 *)(input.x + row * input.stride + first) : uint4{};
        if (NORMED) next_gains = first < k ? *(const uint4 *)(input.gains + first) : uint4{};
    }

    void begin(const wk_gemv_parameters &p, Thread t) {
        ask(t.simdgroup * SLICE, uint(p.k));
        if (NORMED) input.measure(p, t);
    }

    void start_round(uint slice, uint gap, uint k) {
        const auto unpack = [](uint4 words) { return widen(as_type<Chunk<T, LANE_VALUES>>(words)); };
        __syncwarp();
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            factors[row].write(NORMED ? input.normed(unpack(next[row]), unpack(next_gains), row) : unpack(next[row]),
                               lane);
        __syncwarp();

        ask(slice + gap, k);
#pragma unroll
        for (int i = 0; KEEPS_X && i < 2 * ROWS; i++) read(i / 2, i % 2);
    }

    void add_strip(float (&sums)[ROWS][2], const Row (&lines)[2], int strip) {
        Group own[2][2];
#pragma unroll
        for (int i = 0; i < 4; i++) own[i / 2][i % 2] = lines[i % 2].read(piece(strip, i / 2), side(strip, i / 2));

#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            if (!KEEPS_X) read(row, strip);
            const auto about = factors[row].strips[column(strip) / STRIP];

            int products[2][4] = {};
            float parts[2] = {};
#pragma unroll
            for (int group = 0; group < 2; group++) {
                int(&product)[4] = products[Layout::SCALE_A_GROUP * group];
                const Codes upper = own[group][0].codes;
                const Codes lower = own[group][1].codes;
                for (int i = 0; i < 4; i += 2)
                    add_byte_product(product, {upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]},
                                     &x[row % 2][KEEPS_X * strip][group].at[i]);
            }
#pragma unroll
            for (int i = 0; i < (Layout::SCALE_A_GROUP ? 4 : 2); i++) {
                const Group &group = own[i / 2][i % 2];
                const int *bytes = &products[i / 2][i % 2 * 2];
                const float x_sum = Layout::SCALE_A_GROUP ? about.sums[i / 2] : about.sum;
                float product = float(256 * bytes[Factors::HIGH] + bytes[Factors::LOW]);
                if (Layout::ZERO != 0) product -= float(Layout::ZERO) * x_sum;
                parts[i % 2] = i < 2 ? group.scale * product : fma(group.scale, product, parts[i % 2]);
                if (Layout::HAS_LEAST) parts[i % 2] += group.least * x_sum;
            }
            for (int i = 0; i < 2; i++) sums[row][i] += about.unit * parts[i];
        }
    }

    template <int OUTPUTS> void add_tile(Sums<ROWS, OUTPUTS> &totals, uint tile, const Row (&lines)[2]) {
        float sums[ROWS][2] = {};
#pragma unroll
        for (int strip = 0; strip < 2; strip++) add_strip(sums, lines, strip);

#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float(&pair)[2] = sums[row];
            float sum = (lane % 2 ? pair[1] : pair[0]) + simd_shuffle_xor(lane % 2 ? pair[0] : pair[1], 1);
            sum += simd_shuffle_xor(sum, 2);
            sums[row][0] = sum;
        }
        if (lane % 4 >= 2) return;
#pragma unroll
        for (int row = 0; row < ROWS; row++) totals.at[row][tile * TILE + lane % 2 * 8 + lane / 4] += sums[row][0];
    }
};
