// The parameter structs of the convolutions that read their windows in place, for C and for Metal.
#ifndef WICK_GPU_KERNELS_WINDOW_PARAMETERS_H
#define WICK_GPU_KERNELS_WINDOW_PARAMETERS_H

enum { WK_MOST_PHASES = 16 };

// How many outputs along the first axis one thread of the direct kernels takes.
enum { WK_STRIP = 8 };

// How many terms one thread asks for at once, as it joins the parts of sums.
enum { WK_JOINED_TERMS = 16 };

typedef struct wk_phase {
    int64_t start;
    int32_t first_tap;
    int32_t taps;
} wk_phase;

// The outputs along an axis take turns among its phases, of which only a transposed convolution has more than one. A
// phase's output i sums, for each j below `taps`, the input at i * stride + start + j * dilation times the weight at
// first_tap + j * tap_step.
typedef struct wk_window_axis {
    int64_t size; // of the input
    int64_t outputs;
    int64_t points; // the outputs of the first phase, which no other exceeds
    int64_t stride;
    int64_t dilation;
    int32_t tap_step;
    int32_t phase_count;
    wk_phase phases[WK_MOST_PHASES];
} wk_window_axis;

// The axes of an operand that is split into its groups. The first is the batch, or a weight's outputs in one group.
enum { WK_BY_ITEM, WK_BY_GROUP, WK_BY_CHANNEL, WK_BY_ROW, WK_BY_COLUMN, WK_GROUPED_AXES };

// The factor is the weight or, for the weight's gradient, the responses. Channels and outputs are those of one group.
typedef struct wk_window_parameters {
    wk_window_axis axes[2];
    int64_t x_strides[WK_GROUPED_AXES];
    int64_t factor_strides[WK_GROUPED_AXES];
    int64_t out_strides[2]; // along the axes
    int64_t batch;
    int64_t groups;
    int64_t channels;
    int64_t outputs;
    int64_t splits; // into how many parts each sum is cut
    uint32_t has_bias;
    uint32_t is_aligned; // the result's offset is a multiple of WK_STRIP
} wk_window_parameters;

// A result [any, channels, taps] is the sum of `splits` parts, which are [any, taps, pitch].
typedef struct wk_join_parameters {
    uint32_t filters; // the first two axes together
    uint32_t channels;
    uint32_t taps;
    uint32_t pitch;
    uint32_t splits;
    uint32_t part_size;
    uint32_t merged;  // how many groups' channels lie side by side in the pitch
    uint32_t outputs; // of each such group
} wk_join_parameters;

// One operand's copy to [groups, items, rows, columns, channels], with zeros that fill each group's last chunk.
typedef struct wk_reordering {
    uint32_t sizes[WK_GROUPED_AXES];
    uint32_t strides[WK_GROUPED_AXES];
    uint32_t chunks;       // of a group
    uint32_t side_by_side; // how many chunks of a pixel one threadgroup takes
    uint32_t width;        // how many pixels one thread takes
    uint32_t threadgroups;
} wk_reordering;

typedef struct wk_reorder_parameters {
    wk_reordering operands[2];
} wk_reorder_parameters;

#endif
