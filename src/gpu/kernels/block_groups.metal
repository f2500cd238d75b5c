// Reading quantized rows. The unit is a group: 16 neighbouring values that share their scale. A piece is the two groups
// whose codes share 16 bytes, so a thread that takes both reads those once. blocks.h has the layouts.
#ifndef WICK_BLOCK_GROUPS_METAL
#define WICK_BLOCK_GROUPS_METAL

#include "blocks.h"
#include "common.metal"

enum { GROUP = 16, PIECE = 2 * GROUP, LONG_PIECES = WK_LONG_BLOCK / PIECE };

// A byte for each value of a group.
typedef Chunk<uint, 4> Codes;

// Bytes that start at a multiple of ALIGN, which is at least 2.
template <int ALIGN> struct Bytes {
    device const uchar *base; // aligned to 16
    uint start;

    uint byte(uint at) const thread {
        return base[start + at];
    }

    uint pair(uint at) const thread {
        return *(device const ushort *)(base + start + at);
    }

    float real(uint at) const thread {
        return float(as_type<half>(ushort(pair(at))));
    }

    // Where they are not aligned, it reads the whole words that they touch.
    template <int COUNT> Chunk<uint, COUNT> words(uint at) const thread {
        if (ALIGN >= 4 * COUNT) return load<COUNT>((device const uint *)(base + start + at));

        device const uint *first = (device const uint *)(base + ((start + at) & ~3u));
        const uint skew = ALIGN >= 4 ? 0 : (start + at) & 2;
        Chunk<uint, COUNT> result;
        for (int i = 0; i < COUNT; i++) {
            const uint next = i + 1 < COUNT || skew ? first[i + 1] : 0;
            result.at[i] = uint((ulong(next) << 32 | first[i]) >> 8 * skew);
        }
        return result;
    }
};

// A field of each byte: BITS bits from bit `from`, moved up to bit TO.
template <int BITS, int TO> Codes field(Codes bytes, uint from) {
    for (int i = 0; i < 4; i++) bytes.at[i] = (bytes.at[i] >> from << TO) & (((1u << BITS) - 1) << TO) * 0x01010101u;
    return bytes;
}

inline Codes joined(Codes a, Codes b) {
    for (int i = 0; i < 4; i++) a.at[i] |= b.at[i];
    return a;
}

// Bit i of the 16 as bit 4 of byte i.
inline Codes fifth_bits(uint bits) {
    Codes codes;
    for (int i = 0; i < 4; i++) codes.at[i] = (bits >> 4 * i & 15) * 0x02040810u & 0x10101010u;
    return codes;
}

// Its values are scale (code - ZERO) + least, with its format's ZERO.
struct Group {
    Codes codes;
    float scale;
    float least;
};

// Where one side of a piece starts, if the two sides lie `gap` values apart.
inline uint column_of_group(uint gap, uint piece, uint side) {
    return piece / (gap / GROUP) * 2 * gap + side * gap + piece % (gap / GROUP) * GROUP;
}

// A Format reads one side of one of its block's PIECES. Without SCALE_A_GROUP, 32 values share their factors.
template <typename Block> struct Format;

template <> struct Format<wk_q4_0> {
    enum { PIECES = 1, ZERO = 8, HAS_LEAST = false, GAP = GROUP, SCALE_A_GROUP = false };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint, uint side) {
        return Group{field<4, 0>(block.template words<4>(2), 4 * side), block.real(0), 0.0f};
    }
};

template <> struct Format<wk_q4_1> {
    enum { PIECES = 1, ZERO = 0, HAS_LEAST = true, GAP = GROUP, SCALE_A_GROUP = false };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint, uint side) {
        return Group{field<4, 0>(block.template words<4>(4), 4 * side), block.real(0), block.real(2)};
    }
};

template <> struct Format<wk_q5_0> {
    enum { PIECES = 1, ZERO = 16, HAS_LEAST = false, GAP = GROUP, SCALE_A_GROUP = false };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint, uint side) {
        const Codes low = field<4, 0>(block.template words<4>(6), 4 * side);
        return Group{joined(low, fifth_bits(block.pair(2 + 2 * side))), block.real(0), 0.0f};
    }
};

template <> struct Format<wk_q5_1> {
    enum { PIECES = 1, ZERO = 0, HAS_LEAST = true, GAP = GROUP, SCALE_A_GROUP = false };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint, uint side) {
        const Codes low = field<4, 0>(block.template words<4>(8), 4 * side);
        return Group{joined(low, fifth_bits(block.pair(4 + 2 * side))), block.real(0), block.real(2)};
    }
};

template <> struct Format<wk_q8_0> {
    enum { PIECES = 1, ZERO = 128, HAS_LEAST = false, GAP = GROUP, SCALE_A_GROUP = false };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint, uint side) {
        Codes codes = block.template words<4>(2 + side * GROUP);
        for (int i = 0; i < 4; i++) codes.at[i] ^= 0x80808080u;
        return Group{codes, block.real(0), 0.0f};
    }
};

// A piece's pairs of bits, or its single bits, in strips from byte `at` on.
template <int ALIGN> Codes pairs_at(Bytes<ALIGN> block, uint at, uint piece, uint side) {
    return field<2, 0>(block.template words<4>(at + piece / 4 * 32 + piece % 2 * GROUP), (piece & 2) * 2 + 2 * side);
}

template <int TO, int ALIGN> Codes bits_at(Bytes<ALIGN> block, uint at, uint piece, uint side) {
    return field<1, TO>(block.template words<4>(at + piece % 2 * GROUP), (piece & 6) + side);
}

template <> struct Format<wk_q2_k> {
    enum { PIECES = LONG_PIECES, ZERO = 0, HAS_LEAST = true, GAP = 32, SCALE_A_GROUP = true };
    enum { LOW = 16, SCALE = 80, LEAST = 82 };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint piece, uint side) {
        const uint factors = block.byte(column_of_group(GAP, piece, side) / GROUP);
        return Group{pairs_at(block, LOW, piece, side), block.real(SCALE) * float(factors & 15),
                     -block.real(LEAST) * float(factors >> 4)};
    }
};

template <> struct Format<wk_q3_k> {
    enum { PIECES = LONG_PIECES, ZERO = 4, HAS_LEAST = false, GAP = 32, SCALE_A_GROUP = true };
    enum { LOW = 32, GROUPS = 96, SCALE = 108 };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint piece, uint side) {
        const uint group = column_of_group(GAP, piece, side) / GROUP;
        const uint factor = (block.byte(GROUPS + group % 8) >> group / 8 * 4 & 15) |
                            (block.byte(GROUPS + 8 + group % 4) >> group / 4 * 2 & 3) << 4;
        return Group{joined(pairs_at(block, LOW, piece, side), bits_at<2>(block, 0, piece, side)),
                     block.real(SCALE) * float(int(factor) - 32), 0.0f};
    }
};

// What Q4_K and Q5_K share, with their nibbles from byte `low` on. It works out the factors of both sides at once.
template <int ALIGN> Group nibble_group(Bytes<ALIGN> block, uint low, uint piece, uint side) {
    const Chunk<uint, 4> head = block.template words<4>(0);
    const uint shift = piece / 2 % 2 * 16;
    const uint first = head.at[1] >> shift;
    const uint second = head.at[2] >> shift;
    const uint third = head.at[3] >> shift;
    const uint factors = piece / 4 == 0 ? first & 0x3f3f : (third & 0x0f0f) | (first >> 2 & 0x3030);
    const uint drops = piece / 4 == 0 ? second & 0x3f3f : (third >> 4 & 0x0f0f) | (second >> 2 & 0x3030);

    return Group{field<4, 0>(block.template words<4>(low + piece * GROUP), 4 * side),
                 float(as_type<half>(ushort(head.at[0]))) * float(with_byte(0, 0, factors, side)),
                 -float(as_type<half>(ushort(head.at[0] >> 16))) * float(with_byte(0, 0, drops, side))};
}

template <> struct Format<wk_q4_k> {
    enum { PIECES = LONG_PIECES, ZERO = 0, HAS_LEAST = true, GAP = 32, SCALE_A_GROUP = false };
    enum { LOW = 16 };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint piece, uint side) {
        return nibble_group(block, LOW, piece, side);
    }
};

template <> struct Format<wk_q5_k> {
    enum { PIECES = LONG_PIECES, ZERO = 0, HAS_LEAST = true, GAP = 32, SCALE_A_GROUP = false };
    enum { HIGH = 16, LOW = 48 };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint piece, uint side) {
        Group group = nibble_group(block, LOW, piece, side);
        group.codes = joined(group.codes, bits_at<4>(block, HIGH, piece, side));
        return group;
    }
};

template <> struct Format<wk_q6_k> {
    enum { PIECES = LONG_PIECES, ZERO = 32, HAS_LEAST = false, GAP = 64, SCALE_A_GROUP = true };
    enum { HIGH = 128, GROUPS = 192, SCALE = 208 };

    template <int ALIGN> static Group read(Bytes<ALIGN> block, uint piece, uint side) {
        Codes high = block.template words<4>(HIGH + piece / 4 * 32 + piece % 2 * GROUP);
        for (int i = 0; i < 4; i++) high.at[i] = (high.at[i] >> (piece & 2) << 4 * (1 - side)) & 0x30303030u;

        const Codes low = field<4, 0>(block.template words<4>(piece * GROUP), 4 * side);
        const int factor = int(block.byte(GROUPS + piece / 4 * 8 + piece % 4 + 4 * side) ^ 128) - 128;
        return Group{joined(low, high), block.real(SCALE) * float(factor), 0.0f};
    }
};

// One row. If ALIGNED, its blocks are as aligned as their size lets them be.
template <typename Block, bool ALIGNED> struct BlockRow {
    typedef Format<Block> Layout;
    enum { SIZE = sizeof(Block), ALIGN = !ALIGNED ? 2 : SIZE % 16 == 0 ? 16 : SIZE % 4 == 0 ? 4 : 2 };

    // A float with a code in its upper bits is BIAS more than that code. Making one is far cheaper than a conversion.
    enum { BIAS = int(Layout::ZERO) < 128 ? 128 : 0 };

    device const uchar *base;
    uint start;

    // `offset` bytes after a place that is aligned to 16.
    static BlockRow at(device const uchar *data, long offset) {
        return BlockRow{data + (offset & ~15l), ALIGN == 16 ? 0 : uint(offset & 15)};
    }

    static uint column(uint piece, uint side) {
        return column_of_group(Layout::GAP, piece, side);
    }

    Group read(uint piece, uint side) const thread {
        return Layout::read(Bytes<ALIGN>{base, start + piece / Layout::PIECES * SIZE}, piece % Layout::PIECES, side);
    }

    // code - ZERO + EXCESS.
    enum { EXCESS = BIAS > 0 ? int(BIAS) + int(Layout::ZERO) : 0 };

    static float raised(Group group, int i) {
        const uint word = group.codes.at[i / 4];
        if (BIAS > 0) return as_type<float>(with_byte(0x43000000u, 2, word, i % 4));
        return as_type<float>(with_byte(0x4b000000u, 0, word, i % 4)) - float((1 << 23) + Layout::ZERO);
    }

    static float value(Group group, int i) {
        const float scaled = group.scale * (raised(group, i) - float(EXCESS));
        return Layout::HAS_LEAST ? scaled + group.least : scaled;
    }
};

#endif
