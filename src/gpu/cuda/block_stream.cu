// Quantized weights on their way through shared memory. In each round along k a warp takes a slice of 256 values, and
// in each step that slice of one tile of 16 rows. It copies them STAGES - 1 steps ahead, and waits for no other warp.
#pragma once

#include "block_groups.metal"
#include "fragments.cu"

enum { TILE = 16, SLICE = WK_LONG_BLOCK };

// A group's values in T, as the upper or the lower rows of the left operands of four products.
template <typename T, typename Row> void make_operands(uint (&a)[4][4], int side, Group group) {
    const float base = fma(-float(Row::EXCESS), group.scale, group.least);
#pragma unroll
    for (int i = 0; i < GROUP; i += 2)
        a[i / 4][side + i % 4] =
            pack<T>(fma(Row::raised(group, i), group.scale, base), fma(Row::raised(group, i + 1), group.scale, base));
}

// A block's TILES tiles of a matrix, or half as many from each of a gated pair, which have one stride and skew. If
// ALIGNED, every row starts a chunk.
template <typename Block, bool ALIGNED, int TILES, bool GATED, int STAGES> struct BlockStream {
    typedef BlockRow<Block, ALIGNED> Row;
    static constexpr int EACH = GATED ? TILES / 2 : TILES;
    static constexpr int BYTES = LONG_PIECES / Row::Layout::PIECES * sizeof(Block);
    static constexpr bool WHOLE = ALIGNED && BYTES % 16 == 0;
    static constexpr int CHUNKS = WHOLE ? BYTES / 16 : (BYTES + 14 + 15) / 16;
    static constexpr int PITCH = (CHUNKS | 1) * 16; // odd in chunks, which spreads the rows over the banks
    static constexpr int STAGE_BYTES = TILE * PITCH;
    static constexpr int COPIES = round_up(TILE * CHUNKS, SIMD_WIDTH) / SIMD_WIDTH;

    const uchar *data[2]; // at the block's first row, less the skew
    uint skew;
    uint stride;
    int row_bytes;
    int rows; // from the block's first to the matrix's end, but at most one more than the block has
    uchar *stages;
    Thread t;

    // Of this lane's chunks of a step. Tiles and rounds lie whole chunks apart, so these never change.
    uint sources[COPIES];
    uint destinations[COPIES];

    // The next step to copy. The stage that it will take holds the present step until then.
    uint tile = 0;
    int along = 0;
    uint stage = 0;

    BlockStream(const uchar *weight, const uchar *up_weight, const wk_gemv_matrix &matrix, long first, uint k,
                uchar *memory, Thread own)
        : data{weight + first * matrix.stride, up_weight + first * matrix.stride}, skew(ALIGNED ? 0 : matrix.skew),
          stride(matrix.stride), row_bytes(k / (Row::Layout::PIECES * PIECE) * sizeof(Block)),
          rows(min(matrix.rows - first, EACH * TILE + 1l)), stages(memory + own.simdgroup * STAGES * STAGE_BYTES),
          t(own) {
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            const uint chunk = i * SIMD_WIDTH + t.lane;
            sources[i] = (start(chunk / CHUNKS) & ~15u) + chunk % CHUNKS * 16;
            destinations[i] = chunk / CHUNKS * PITCH + chunk % CHUNKS * 16;
        }
    }

    int round_bytes() const {
        return t.count / SIMD_WIDTH * BYTES;
    }

    // Of the warp's slice of a row of a tile.
    uint start(uint row) const {
        return skew + row * stride + t.simdgroup * BYTES;
    }

    static int first_row(uint tile) {
        return (GATED && tile >= EACH ? tile - EACH : tile) * TILE;
    }

    const uchar *corner(uint tile, int along) const {
        return (GATED && tile >= EACH ? data[1] : data[0]) + (first_row(tile) * stride + along);
    }

    // Asks the cache for every warp's share of a step.
    void ask(uint step) const {
        const int place = step / TILES * round_bytes();
        const int bytes = min(row_bytes - place, round_bytes()) & ~15;
        if (bytes > 0 && t.lane < TILE && first_row(step % TILES) + int(t.lane) < rows)
            prefetch(corner(step % TILES, place) + ((skew + t.lane * stride) & ~15u), bytes);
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
                                source + sources[i], 16);
        } else if (left > 0) {
#pragma unroll 1
            for (uint chunk = t.lane; chunk < TILE * CHUNKS; chunk += SIMD_WIDTH) {
                const int row = chunk / CHUNKS;
                const int place = chunk % CHUNKS * 16;
                const int bytes = row < rows_left ? clamp(int(start(row) & 15) + left - place, 0, 16) : 0;
                start_chunk(destination + row * PITCH + place, bytes ? source + ((start(row) & ~15u) + place) : data[0],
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
        return Row{stages + stage * STAGE_BYTES + row * PITCH, WHOLE ? 0 : start(row) & (16 - Row::ALIGN)};
    }
};
