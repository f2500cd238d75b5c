// Convolutions summed tap by tap, for groups with few outputs.
//
// A thread takes a strip of outputs down the first axis, and its neighbours those beside it. The strip's windows
// overlap, so one line of inputs serves TAPS taps of all of them; two windows start STEP entries of the line apart.
// Bound by the instructions around the loads. Index is signed.
#include "common.metal"
#include "window_parameters.h"

enum { STRIP = WK_STRIP };

// The offset of a row or a column in x. Outside the plane it is so low that any sum with it is negative too.
template <typename Index> Index offset_along(int axis, Index place, constant wk_window_parameters &p) {
    const Index nowhere = -(Index(1) << (8 * sizeof(Index) - 2));
    return place >= 0 && place < Index(p.axes[axis].size) ? place * Index(p.x_strides[WK_BY_ROW + axis]) : nowhere;
}

// The rows of x that a strip meets under TAPS taps.
template <typename Index, int TAPS, int STEP> struct Line {
    enum { LENGTH = (STRIP - 1) * STEP + TAPS };
    Index offsets[LENGTH];

    void start_at(Index top, constant wk_window_parameters &p) {
        const Index gap = Index(TAPS > 1 ? p.axes[0].dilation : p.axes[0].stride);
#pragma unroll
        for (int i = 0; i < LENGTH; i++) offsets[i] = offset_along(0, top + i * gap, p);
    }

    template <typename Sum, typename T> void read(thread Sum *values, device const T *x, Index column) const {
#pragma unroll
        for (int i = 0; i < LENGTH; i++) {
            const Index place = column + offsets[i];
            values[i] = Sum(place >= 0 ? x[place] : T(0.0f));
        }
    }
};

// Takes the last digit off a number in a mixed base.
template <typename Index> Index take_digit(thread Index &number, long base) {
    const Index digit = number % Index(base);
    number /= Index(base);
    return digit;
}

inline uint take_digit(thread int &number, long base) {
    const uint digit = uint(number) % uint(base);
    number = int(uint(number) / uint(base));
    return digit;
}

// The strip's entries are `gap` rows apart, from `row` on.
template <typename T, typename Index>
void store_strip(device T *out, Index place, Chunk<T, STRIP> strip, Index row, Index gap,
                 constant wk_window_parameters &p) {
    const Index stride = gap * Index(p.out_strides[0]);
    if (stride == 1 && p.is_aligned && place % STRIP == 0 && row + STRIP <= Index(p.axes[0].outputs)) {
        store(out + place, strip);
        return;
    }
#pragma unroll
    for (int i = 0; i < STRIP; i++)
        if (row + i * gap < Index(p.axes[0].outputs)) out[place + i * stride] = strip.at[i];
}

// A thread makes its strip in OUTPUTS channels of one group.
template <typename T, typename Sum, typename Index, int TAPS, int STEP, int OUTPUTS, bool PHASED>
void direct_convolution(device const T *x, device const T *weight, device const T *bias, device T *out,
                        constant wk_window_parameters &p, Thread t) {
    Index image = Index(t.group) * Index(t.count) + Index(t.index);
    const Index column = take_digit(image, p.axes[1].outputs);
    const Index phase = PHASED ? Index(take_digit(image, p.axes[0].phase_count)) : 0;
    const Index point = STRIP * Index(take_digit(image, ulong(p.axes[0].points + STRIP - 1) / STRIP));
    const Index output = OUTPUTS == 1 ? 0 : OUTPUTS * Index(take_digit(image, (Index(p.outputs) - 1) / OUTPUTS + 1));
    const Index group = take_digit(image, p.groups);
    if (image >= Index(p.batch)) return;

    Index beside = column;
    constant wk_phase &down = p.axes[0].phases[phase];
    constant wk_phase &across = p.axes[1].phases[PHASED ? Index(take_digit(beside, p.axes[1].phase_count)) : 0];
    const Index top = point * Index(p.axes[0].stride) + Index(down.start);
    const Index left = beside * Index(p.axes[1].stride) + Index(across.start);
    const Index planes = image * Index(p.x_strides[WK_BY_ITEM]) + group * Index(p.x_strides[WK_BY_GROUP]);

    const Index row_step = p.axes[0].tap_step * Index(p.factor_strides[WK_BY_ROW]);
    const Index column_step = p.axes[1].tap_step * Index(p.factor_strides[WK_BY_COLUMN]);
    const Index filters = group * Index(p.factor_strides[WK_BY_GROUP]) +
                          down.first_tap * Index(p.factor_strides[WK_BY_ROW]) +
                          across.first_tap * Index(p.factor_strides[WK_BY_COLUMN]);

    Sum sums[OUTPUTS][STRIP] = {};
    for (Index first = 0; first < down.taps; first += TAPS) {
        Line<Index, TAPS, STEP> line;
        line.start_at(top + first * Index(p.axes[0].dilation), p);
        Index taps[TAPS * OUTPUTS];
#pragma unroll
        for (int i = 0; i < TAPS * OUTPUTS; i++)
            taps[i] = filters + min(first + i / OUTPUTS, Index(down.taps - 1)) * row_step +
                      min(output + i % OUTPUTS, Index(p.outputs) - 1) * Index(p.factor_strides[WK_BY_ITEM]);

        for (Index channel = 0; channel < Index(p.channels); channel++) {
#pragma unroll 1
            for (Index tap = 0; tap < across.taps; tap++) {
                Sum inputs[Line<Index, TAPS, STEP>::LENGTH];
                line.read(inputs, x,
                          planes + channel * Index(p.x_strides[WK_BY_CHANNEL]) +
                              offset_along(1, left + tap * Index(p.axes[1].dilation), p));

                const Index corner = channel * Index(p.factor_strides[WK_BY_CHANNEL]) + tap * column_step;
                Sum factors[TAPS][OUTPUTS];
#pragma unroll
                for (int i = 0; i < TAPS * OUTPUTS; i++)
                    factors[i / OUTPUTS][i % OUTPUTS] = Sum(weight[corner + taps[i]]);
#pragma unroll
                for (int j = 0; j < TAPS; j++) {
                    if (j > 0 && first + j >= down.taps) continue;
#pragma unroll
                    for (int i = 0; i < OUTPUTS * STRIP; i++)
                        sums[i / STRIP][i % STRIP] += factors[j][i / STRIP] * inputs[i % STRIP * STEP + j];
                }
            }
        }
    }

    const Index gap = PHASED ? p.axes[0].phase_count : 1;
    const Index row = point * gap + phase;
    if (row >= Index(p.axes[0].outputs)) return;

    const Index corner = row * Index(p.out_strides[0]) + column * Index(p.out_strides[1]);
#pragma unroll
    for (int o = 0; o < OUTPUTS; o++) {
        if (output + o >= Index(p.outputs)) continue;

        const Index own = group * Index(p.outputs) + output + o;
        const Index plane = image * Index(p.groups) * Index(p.outputs) + own;
        const Sum shift = p.has_bias ? Sum(bias[own]) : Sum(0);
        Chunk<T, STRIP> strip;
#pragma unroll
        for (int i = 0; i < STRIP; i++) strip.at[i] = T(sums[o][i] + shift);
        store_strip(out, plane * Index(p.axes[0].outputs) * Index(p.axes[1].outputs) + corner, strip, row, gap, p);
    }
}

// A threadgroup sums TAPS by COLUMNS taps between OUTPUTS outputs and one channel, over its share of the strips, into
// parts [splits, all outputs, taps, channels].
template <typename T, int TAPS, int STEP, int OUTPUTS, int COLUMNS>
void direct_weight_gradient(device const T *x, device const T *responses, device float *parts,
                            constant wk_window_parameters &p, Thread t) {
    const int COUNT = OUTPUTS * COLUMNS * TAPS;
    const int rows = p.axes[0].phases[0].taps;
    const int columns = p.axes[1].phases[0].taps;
    int split = int(t.group);
    const int first_column = COLUMNS * take_digit(split, (columns - 1) / COLUMNS + 1);
    const int first_row = TAPS * take_digit(split, (rows - 1) / TAPS + 1);
    const int channel = take_digit(split, p.channels);
    const int first_output = OUTPUTS * take_digit(split, (int(p.outputs) - 1) / OUTPUTS + 1);
    const int group = take_digit(split, p.groups);

    const int height = int(p.axes[0].outputs);
    const int strips_down = (height + STRIP - 1) / STRIP;
    const int strips = int(p.batch) * strips_down * int(p.axes[1].outputs);
    const int share = (strips - 1) / int(p.splits) + 1;
    const int top = int(p.axes[0].phases[0].start) + first_row * int(p.axes[0].dilation);
    const int left = int(p.axes[1].phases[0].start) + first_column * int(p.axes[1].dilation);
    const int plane = group * int(p.x_strides[WK_BY_GROUP]) + channel * int(p.x_strides[WK_BY_CHANNEL]);

    float sums[COUNT] = {};
    for (int strip = split * share + int(t.index); strip < min((split + 1) * share, strips); strip += int(t.count)) {
        int image = strip;
        const int column = take_digit(image, p.axes[1].outputs);
        const int row = STRIP * take_digit(image, strips_down);

        const int corner = image * int(p.factor_strides[WK_BY_ITEM]) + group * int(p.factor_strides[WK_BY_GROUP]) +
                           column * int(p.factor_strides[WK_BY_COLUMN]);
        float factors[OUTPUTS * STRIP];
#pragma unroll
        for (int i = 0; i < OUTPUTS * STRIP; i++) {
            const int output = min(first_output + i / STRIP, int(p.outputs) - 1);
            factors[i] = float(responses[corner + output * int(p.factor_strides[WK_BY_CHANNEL]) +
                                         min(row + i % STRIP, height - 1) * int(p.factor_strides[WK_BY_ROW])]);
        }

        Line<int, TAPS, STEP> line;
        line.start_at(top + row * int(p.axes[0].stride), p);
        float inputs[COLUMNS][Line<int, TAPS, STEP>::LENGTH];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
            line.read(inputs[j], x,
                      plane + image * int(p.x_strides[WK_BY_ITEM]) +
                          offset_along(1, left + column * int(p.axes[1].stride) + j * int(p.axes[1].dilation), p));
#pragma unroll
        for (int i = 0; i < STRIP; i++) {
            if (i > 0 && row + i >= height) continue;
#pragma unroll
            for (int j = 0; j < COUNT; j++)
                sums[j] += factors[j / TAPS / COLUMNS * STRIP + i] * inputs[j / TAPS % COLUMNS][i * STEP + j % TAPS];
        }
    }

    threadgroup float *shared = (threadgroup float *)t.scratch;
#pragma unroll
    for (int j = 0; j < COUNT; j++) {
        const float sum = simd_sum(sums[j]);
        if (t.lane == 0) shared[t.simdgroup * COUNT + j] = sum;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    const int row = first_row + int(t.index) % TAPS;
    const int column = first_column + int(t.index) / TAPS % COLUMNS;
    const int output = first_output + int(t.index) / TAPS / COLUMNS;
    if (int(t.index) >= COUNT || row >= rows || column >= columns || output >= p.outputs) return;

    float sum = 0.0f;
    for (uint i = 0; i < t.count / SIMD_WIDTH; i++) sum += shared[i * COUNT + t.index];
    const long filter = (split * p.groups + group) * p.outputs + output;
    parts[((filter * rows + row) * columns + column) * p.channels + channel] = sum;
}
