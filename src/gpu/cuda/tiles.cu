// Tiles in shared memory, laid out for the tensor cores, and the copies that threads fill them with.
#pragma once

#include "fragments.cu"

template <int WIDTH, typename T> void start_chunk(T *destination, const T *source, bool exists) {
    if constexpr (WIDTH == 1)
        *destination = exists ? *source : T(0.0f);
    else
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(destination)),
                     "l"(source), "r"(exists ? 16 : 0)
                     : "memory");
}

// ROWS rows of COLUMNS elements, in panels that are one 128-byte line wide. A row's 16-byte chunks are swapped
// according to its number, which keeps a column off a single bank. Padding would too, but copies are slower to rows
// that do not start a line. Hopper's copy engine and warpgroups use the same layout, if the tile starts at a multiple
// of 1024 bytes.
template <typename T, int ROWS, int COLUMNS> struct Tile {
    static constexpr int CHUNK = 16 / sizeof(T);
    static constexpr int LINE = 8 * CHUNK;
    static constexpr int PANELS = round_up(COLUMNS, LINE) / LINE;
    alignas(16) T panels[PANELS][ROWS][LINE];

    T *at(uint row, uint column) const {
        return (T *)&panels[column / LINE][row][column % LINE ^ row % 8 * CHUNK];
    }

    // Starts copying, WIDTH elements at a time, with zeros past the first `rows` by `length`.
    template <int WIDTH, typename Source> void start_copy(Source row_start, int rows, int length, Thread t) {
        constexpr uint ALONG_ROW = WIDTH > 1 ? LINE / WIDTH : SIMD_WIDTH;
#pragma unroll(WIDTH > 1 ? ROWS : 4)
        for (uint first_row = 0; first_row < ROWS; first_row += t.count / ALONG_ROW) {
            const int row = first_row + t.index / ALONG_ROW;
            if (t.count / ALONG_ROW > ROWS && row >= ROWS) break;

            const T *source = row_start(row);
#pragma unroll
            for (uint first_column = 0; first_column < COLUMNS; first_column += ALONG_ROW * WIDTH) {
                const int column = first_column + t.index % ALONG_ROW * WIDTH;
                if (column < COLUMNS)
                    start_chunk<WIDTH>(at(row, column), source + column, row < rows && column < length);
            }
        }
    }

    // The keys or values from `first` up to `end`, if there are any.
    template <int WIDTH> void start_rows(const T *source, long stride, int first, int end, int length, Thread t) {
        source += first * stride;
        if (first < end) start_copy<WIDTH>([=](int row) { return source + row * stride; }, end - first, length, t);
    }
};

// Makes one group of the copies that were started since the last, which can be waited for.
inline void end_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}
