// Quantized weights on their way through shared memory. In each round along k a warp takes a slice of 256 values, and
// in each step that slice of one tile of 16 rows. It copies them STAGES - 1 steps ahead, and waits for no other warp.
#pragma once

#include "block_groups.metal"
#include "fragments.cu"
#include "gemv_steps.metal"

enum { TILE = 16, SLICE = WK_LONG_BLOCK };

// A fourth of a group's values in T, as the upper or the lower rows of a product's left operand.
template <typename T, typename Row> void make_operand(uint (&a)[4], int side, Group group, int fourth) {
    const float base = fma(-float(Row::EXCESS), group.scale, group.least);
    const auto value = [&](int i) { return fma(Row::raised(group, 4 * fourth + i), group.scale, base); };
    for (int i = 0; i < 4; i += 2) a[side + i] = pack<T>(value(i), value(i + 1));
}

template <typename T, typename Row> void make_operands(uint (&a)[4][4], int side, Group group) {
#pragma unroll
    for (int i = 0; i < 4; i++) make_operand<T, Row>(a[i], side, group, i);
}

// A block's TILES tiles of a matrix, or half as many from each of a gated pair, which have one stride and skew. If
// ALIGNED, every row starts a chunk.
template <typename Block, bool ALIGNED, int TILES, int ENDING, int STAGES> struct BlockStream {
    typedef BlockRow<Block, ALIGNED> Row;
    static constexpr bool GATED = ENDING == WK_GEMV_GATED;
    static constexpr int EACH = GATED ? TILES / 2 : TILES;
    static constexpr int BYTES = LONG_PIECES / Row::Layout::PIECES * sizeof(Block);
    static constexpr bool WHOLE = ALIGNED && BYTES % 16 == 0;
    static constexpr int CHUNKS = WHOLE ? BYTES / 16 : (BYTES + 14 + 15) / 16;
    static constexpr int PITCH = (CHUNKS | 1) * 16; // odd in chunks, which spreads the rows over the banks
    static constexpr int STAGE_BYTES = TILE * PITCH;
    static constexpr int COPIES = round_up(TILE * CHUNKS, SIMD_WIDTH) / SIMD_WIDTH;

    const wk_gemv_parameters &p;
    uint skipped;         // rows before the block's first, in a head that turns by halves
    const uchar *data[2]; // at the first of those, less the skew
    uint skew;
    uint stride;
    int row_bytes;
    int rows;      // from the block's first to the matrix's end, but at most one more than the block has
    uchar *stages; // the warp's own
    Thread t;

    // Of this lane's chunks of a step, but for where its tile and its round start.
    uint sources[COPIES];
    uint destinations[COPIES];

    // The next step to copy. The stage that it will take holds the present step until then.
    uint tile = 0;
    int along = 0;
    uint stage = 0;

    BlockStream(const uchar *weight, const uchar *up_weight, const wk_gemv_matrix &matrix, long first, uchar *memory,
                const wk_gemv_parameters &shape, Thread own)
        : p(shape),
          skipped(ENDING == WK_GEMV_TURNED ? first & p.heads.halves : 0), data{weight +
                                                                                   (first - skipped) * matrix.stride,
                                                                               up_weight + first * matrix.stride},
          skew(ALIGNED ? 0 : matrix.skew), stride(matrix.stride),
          row_bytes(uint(p.k) / (Row::Layout::PIECES * PIECE) * sizeof(Block)),
          rows(min(matrix.rows - first, EACH * TILE + 1l)), stages(memory), t(own) {
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            const uint chunk = i * SIMD_WIDTH + t.lane;
            sources[i] = (start(chunk / CHUNKS) & (drifts() ? ~0u : ~15u)) + chunk % CHUNKS * 16;
            destinations[i] = chunk / CHUNKS * PITCH + chunk % CHUNKS * 16;
        }
    }

    int round_bytes() const {
        return t.count / SIMD_WIDTH * BYTES;
    }

    // Tiles lie whole chunks apart. Rounds may not if they have under 8 slices, which goes with a single tile.
    bool drifts() const {
        return round_bytes() % 16 != 0;
    }

    uint drift(int along) const {
        return drifts() ? along & 15 : 0;
    }

    // Of a row of a tile.
    uint row_start(uint row) const {
        return skew + line_of<ENDING>(row, p) * stride;
    }

    // Of the warp's slice of it.
    uint start(uint row) const {
        return row_start(row) + t.simdgroup * BYTES;
    }

    static int first_row(uint tile) {
        return (GATED && tile >= EACH ? tile - EACH : tile) * TILE;
    }

    // Less the drift.
    const uchar *corner(uint tile, int along) const {
        return (GATED && tile >= EACH ? data[1] : data[0]) +
               (line_of<ENDING>(skipped + first_row(tile), p) * stride + along - drift(along));
    }

    // Asks the cache for every warp's share of one row of a step. Each such request holds up its warp for a while.
    void ask(uint step, uint row) const {
        const int place = step / TILES * round_bytes();
        const int bytes = min(row_bytes - place, round_bytes()) & ~15;
        if (bytes > 0 && first_row(step % TILES) + int(row) < rows)
            prefetch(corner(step % TILES, place) + (row_start(row) & ~15u), bytes);
    }

    static void start_chunk(uint destination, const uchar *source, int bytes) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes)
                     : "memory");
    }

    // What lies past the matrix arrives as zeros. A slice's last chunk may reach past it, but only into a later row.
    void start_copy() {
        const int left = row_bytes - along - t.simdgroup * BYTES;
        const int rows_left = rows - first_row(tile);
        const uchar *source = corner(tile, along);
        const uint destination = shared_address(stages) + stage * STAGE_BYTES;
        if (left >= BYTES && rows_left >= TILE + !WHOLE) {
#pragma unroll
            for (int i = 0; i < COPIES; i++)
                if (int(t.lane) < TILE * CHUNKS - i * SIMD_WIDTH)
                    start_chunk(destination + (PITCH == 16 * CHUNKS ? (i * SIMD_WIDTH + t.lane) * 16 : destinations[i]),
                                source + (drifts() ? (sources[i] + drift(along)) & ~15u : sources[i]), 16);
        } else if (left > 0) {
#pragma unroll 1
            for (uint chunk = t.lane; chunk < TILE * CHUNKS; chunk += SIMD_WIDTH) {
                const int row = chunk / CHUNKS;
                const int place = chunk % CHUNKS * 16;
                const uint first = start(row) + drift(along);
                const int bytes = row < rows_left ? clamp(int(first & 15) + left - place, 0, 16) : 0;
                start_chunk(destination + row * PITCH + place, bytes ? source + ((first & ~15u) + place) : data[0],
                            bytes);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");

        stage = stage + 1 < STAGES ? stage + 1 : 0;
        tile = tile + 1 < TILES ? tile + 1 : 0;
        if (tile == 0) along += round_bytes();
    }

    void fill() {
#pragma unroll 1
        for (int i = 0; i < STAGES - 1; i++) start_copy();
    }

    // Waits for the next step, and puts the stage of the last one to use again.
    void advance() {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncwarp();
        start_copy();
    }

    // A row of the present step.
    Row row_at(uint row) const {
        const uint first = start(row) + drift(along - STAGES * round_bytes());
        return Row{stages + stage * STAGE_BYTES + row * PITCH, WHOLE ? 0 : first & (16 - Row::ALIGN)};
    }
};
