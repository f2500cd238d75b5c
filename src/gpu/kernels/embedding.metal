// Embedding lookup: one threadgroup copies one row.
#include "common.metal"

template <typename T, int WIDTH>
void embedding(device const long *ids, device const T *table, device T *out, device wk_fault *fault,
               constant wk_embedding_parameters &p, Thread t) {
    const long id = ids[t.group];
    const bool exists = check_index(id, p.entries - 1, p.op, fault);

    table += exists ? id * p.stride : 0;
    out += t.group * p.width;
    for (long column = t.index * WIDTH; column < p.width; column += t.count * WIDTH) {
        Chunk<T, WIDTH> chunk = {};
        if (exists) chunk = load<WIDTH>(table + column);
        store(out + column, chunk);
    }
}
