// Quantized rows as floats: all of them, or those that `ids` picks. A thread writes one group. Bound by memory.
#include "block_groups.metal"

template <typename T, typename Block, bool ALIGNED>
void dequantize(device const uchar *table, device const long *ids, device T *out, device wk_fault *fault,
                constant wk_dequantize_parameters &p, Thread t) {
    typedef BlockRow<Block, ALIGNED> Row;
    const long item = long(t.group) * t.count + t.index;
    if (item >= p.rows * p.groups) return;

    const long row = item < 1l << 32 ? long(uint(item) / uint(p.groups)) : item / p.groups;
    const uint group = uint(item - row * p.groups);
    const long id = p.has_ids ? ids[row] : row;
    const bool exists = check_index(id, p.entries - 1, p.op, fault);

    Chunk<float, GROUP> values = {};
    if (exists) {
        const Row line = Row::at(table, p.skew + id * p.row_bytes);
        const Group own = line.read(group / 2, group % 2);
#pragma unroll
        for (int i = 0; i < GROUP; i++) values.at[i] = Row::value(own, i);
    }
    store_floats(out + row * p.groups * GROUP + Row::column(group / 2, group % 2), values);
}
