// Flips, rolls, padding and triangles. A thread writes one chunk of the flat output, so stores are whole unless rows
// are shorter than that. It loads a chunk at once where the input allows, and else leaves the gathering to the cache.
#include "common.metal"
#include "shape_parameters.h"

typedef constant wk_remap_parameters &Remap;

// The entry of the input's axis that entry `position` of the output's comes from. It is outside the input only where
// the rule is to fill.
template <typename Index> Index source_entry(Index position, uint axis, Remap p) {
    const Index entry = position - Index(p.before[axis]);
    const Index last = Index(p.input_sizes[axis]) - 1;
    const uint rule = p.rules[axis];
    if (rule == WK_RULE_REVERSE) return last - entry;
    if (rule == WK_RULE_REFLECT) return entry < 0 ? -entry : entry > last ? 2 * last - entry : entry;
    if (rule == WK_RULE_REPLICATE) return entry < 0 ? 0 : entry > last ? last : entry;
    if (rule == WK_RULE_WRAP) return entry < 0 ? entry + last + 1 : entry > last ? entry - last - 1 : entry;
    return entry;
}

// Where a row starts in the input, and the entries of it that are not filled.
template <typename Index> struct Row {
    Index offset;
    Index begin;
    Index end;
};

template <typename Index, typename Unsigned> Row<Index> row_at(Unsigned number, Remap p) {
    Row<Index> row = {0, 0, Index(p.input_sizes[0])};
    for (uint axis = 1; axis < p.rank; axis++) {
        const Unsigned above = axis + 1 < p.rank ? number / Unsigned(p.sizes[axis]) : 0;
        const Index entry = source_entry(Index(number - above * Unsigned(p.sizes[axis])), axis, p);
        number = above;

        if (axis == 1 && p.banded) {
            row.begin = max(row.begin, entry + Index(p.lowest));
            row.end = min(row.end, entry + Index(p.highest) + 1);
        }
        if (Unsigned(entry) < Unsigned(p.input_sizes[axis]))
            row.offset += entry * Index(p.strides[axis]);
        else
            row.end = row.begin;
    }
    return row;
}

template <typename T, typename Index, typename Unsigned>
void remap(device const T *x, device T *out, Remap p, Thread t) {
    enum { WIDTH = 16 / sizeof(T) };
    const Unsigned first = (Unsigned(t.group) * t.count + t.index) * WIDTH;
    if (first >= Unsigned(p.count)) return;

    const Index width = Index(p.sizes[0]);
    const Index stride = Index(p.strides[0]);
    Unsigned number = first / Unsigned(width);
    Index column = Index(first - number * Unsigned(width));
    Row<Index> row = row_at<Index>(number, p);

    Chunk<T, WIDTH> chunk;
    const bool reversed = p.rules[0] == WK_RULE_REVERSE;
    const Index start = reversed ? width - WIDTH - column : column - Index(p.before[0]);
    if (column + WIDTH <= width && start >= row.begin && start + WIDTH <= row.end) {
        device const T *from = x + row.offset + start * stride;
        Chunk<T, WIDTH> read;
        if (stride == 1 && (Unsigned(row.offset + start) + p.misalignment) % WIDTH == 0)
            read = load<WIDTH>(from);
        else
            for (int i = 0; i < WIDTH; i++) read.at[i] = from[i * stride];

        for (int i = 0; i < WIDTH; i++) chunk.at[i] = reversed ? read.at[WIDTH - 1 - i] : read.at[i];
    } else if (width >= WIDTH && first + WIDTH <= Unsigned(p.count)) {
        Row<Index> next = row;
        if (column + WIDTH > width) next = row_at<Index>(number + 1, p);
        for (int i = 0; i < WIDTH; i++) {
            const bool is_past = column + i >= width;
            const Row<Index> own = is_past ? next : row;
            const Index entry = source_entry(is_past ? column + i - width : column + i, 0, p);
            chunk.at[i] = entry >= own.begin && entry < own.end ? x[own.offset + entry * stride] : T(p.fill);
        }
    } else {
        for (Unsigned place = first; place < min(first + WIDTH, Unsigned(p.count)); place++, column++) {
            if (column == width) {
                column = 0;
                row = row_at<Index>(++number, p);
            }
            const Index entry = source_entry(column, 0, p);
            out[place] = entry >= row.begin && entry < row.end ? x[row.offset + entry * stride] : T(p.fill);
        }
        return;
    }
    store(out + first, chunk);
}
