// Rotary embedding and cache writes. Threads run along a row, then over heads, then over positions, which is the order
// in which a projection leaves them in memory. Bound by memory, or for one token by the launch.
#include "common.metal"

template <typename T, int WIDTH, bool ADJACENT>
void turn(device const T *source, device T *destination, device const float *cosines, device const float *sines,
          long angle, long angles) {
    const long first = ADJACENT ? 2 * angle : angle;
    const long second = first + (ADJACENT ? WIDTH : angles);
    Chunk<float, WIDTH> values[2] = {load_floats<WIDTH>(source + first), load_floats<WIDTH>(source + second)};
    const Chunk<float, WIDTH> cosine = load<WIDTH>(cosines + angle);
    const Chunk<float, WIDTH> sine = load<WIDTH>(sines + angle);

    for (int i = 0; i < WIDTH; i++) {
        const int a_at = ADJACENT ? 2 * i : i;
        const int b_at = ADJACENT ? 2 * i + 1 : WIDTH + i;
        const float a = values[a_at / WIDTH].at[a_at % WIDTH];
        const float b = values[b_at / WIDTH].at[b_at % WIDTH];
        values[a_at / WIDTH].at[a_at % WIDTH] = turned(a, b, cosine.at[i], -sine.at[i]);
        values[b_at / WIDTH].at[b_at % WIDTH] = turned(b, a, cosine.at[i], sine.at[i]);
    }
    store_floats(destination + first, values[0]);
    store_floats(destination + second, values[1]);
}

template <typename T, typename Index, int WIDTH, bool ADJACENT>
void move_heads(device const float *cosines, device const float *sines, device const long *starts,
                device wk_fault *fault, device const T *source0, device T *destination0, device const T *source1,
                device T *destination1, device const T *source2, device T *destination2, constant wk_rope_parameters &p,
                Thread t) {
    const int which = t.group >= p.moves[2].first_group ? 2 : t.group >= p.moves[1].first_group ? 1 : 0;
    constant wk_rope_move &move = p.moves[which];
    device const T *source = which == 2 ? source2 : which == 1 ? source1 : source0;
    device T *destination = which == 2 ? destination2 : which == 1 ? destination1 : destination0;

    Index rest = Index(t.group - move.first_group) * t.count + t.index;
    if (rest >= Index(move.count)) return;
    const long column = long(rest % Index(move.pieces)) * WIDTH;
    rest /= Index(move.pieces);
    const long head = rest % Index(move.heads);
    rest /= Index(move.heads);
    const long position = rest % Index(move.length);
    const long sequence = rest / Index(move.length);

    const long start = move.last_start >= 0 ? starts[sequence] : 0;
    if (move.last_start >= 0 && !check_index(start, move.last_start, p.op, fault)) return;

    source += sequence * move.source_strides[0] + head * move.source_strides[1] + position * move.source_strides[2];
    destination += sequence * move.destination_strides[0] + head * move.destination_strides[1] +
                   (start + position) * move.destination_strides[2];
    if (column >= move.angles)
        return store(destination + move.angles + column, load<WIDTH>(source + move.angles + column));

    const long table = sequence * p.table_strides[0] + head * p.table_strides[1] + position * p.table_strides[2];
    turn<T, WIDTH, ADJACENT>(source, destination, cosines + table, sines + table, column, move.angles);
}
