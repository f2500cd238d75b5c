// A copy or a cast whose two sides are packed along different axes. Bound by memory. A threadgroup reads a square tile
// along the input's packed axis, and writes it out of threadgroup memory along the output's, in chunks on both sides.
#include "convert.metal"
#include "elementwise_parameters.h"

// PITCH makes a line of the tile an odd number of words, which spreads a column over the banks.
template <typename Out, typename In, typename Index, int WIDTH, int TILE, int PITCH, int STEPS>
void transpose_tiles(device Out *out, device const In *in, constant wk_transpose_parameters &p, Thread t) {
    const uint tiles = p.row_tiles * p.column_tiles;
    uint batch = t.group / tiles;
    for (uint axis = 0; axis < p.batch_rank; axis++) {
        const Index position = batch % uint(p.batch_sizes[axis]);
        batch /= uint(p.batch_sizes[axis]);
        out += position * Index(p.out_batch_strides[axis]);
        in += position * Index(p.in_batch_strides[axis]);
    }

    // The tiles that run together form a square, so both sides are visited in long stretches.
    const uint band_tiles = min(uint(WK_TRANSPOSE_BAND), p.row_tiles) * p.column_tiles;
    const uint band_start = t.group % tiles / band_tiles * WK_TRANSPOSE_BAND;
    const uint in_band = t.group % tiles % band_tiles;
    const uint height = min(uint(WK_TRANSPOSE_BAND), p.row_tiles - band_start);
    const Index first_row = Index(band_start + in_band % height) * TILE;
    const Index first_column = Index(in_band / height) * TILE;
    const uint rows = uint(min(Index(TILE), Index(p.rows) - first_row));
    const uint columns = uint(min(Index(TILE), Index(p.columns) - first_column));
    in += first_column * Index(p.in_column_stride) + first_row;
    out += first_row * Index(p.out_row_stride) + first_column;

    const uint along = t.index % (TILE / WIDTH) * WIDTH;
    const uint first_line = t.index / (TILE / WIDTH);
    const uint lines = TILE / STEPS;

    // Past an edge a thread reads the last chunk again, so that no load waits behind a branch.
    Chunk<In, WIDTH> chunks[STEPS];
#pragma unroll
    for (uint step = 0; step < STEPS; step++) {
        const uint column = min(first_line + step * lines, columns - 1);
        chunks[step] = load<WIDTH>(in + (column * Index(p.in_column_stride) + min(along, rows - WIDTH)));
    }

    threadgroup In *tile = (threadgroup In *)t.scratch;
#pragma unroll
    for (uint step = 0; step < STEPS; step++)
        for (uint i = 0; i < WIDTH; i++) tile[(first_line + step * lines) * PITCH + along + i] = chunks[step].at[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);

#pragma unroll
    for (uint step = 0; step < STEPS; step++) {
        const uint row = first_line + step * lines;
        Chunk<Out, WIDTH> chunk;
        for (uint i = 0; i < WIDTH; i++)
            chunk.at[i] = Stored<Out>::from(to_computed<In>(tile[(along + i) * PITCH + row]));
        if (row < rows && along < columns) store(out + (row * Index(p.out_row_stride) + along), chunk);
    }
}
