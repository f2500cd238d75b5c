// The parameter structs of convolution, pooling and resizing, for C and for Metal.
#ifndef WICK_GPU_KERNELS_SPATIAL_PARAMETERS_H
#define WICK_GPU_KERNELS_SPATIAL_PARAMETERS_H

// How many pixels or planes one thread makes.
enum { WK_SPATIAL_SHARE = 4 };

// Tap j of output i lies at i * stride + start + j * dilation, and a mirrored kernel has a negative dilation.
typedef struct wk_spatial_axis {
    int64_t size; // of the input
    int64_t outputs;
    int64_t kernel_size;
    int64_t stride;
    int64_t start;
    int64_t dilation;
    uint64_t step; // for resizing: the bits of a float or of a double
} wk_spatial_axis;

typedef struct wk_convolution_parameters {
    wk_spatial_axis axes[2];
    int64_t x_strides[4];
    int64_t threads; // that have work
    int64_t channels;
    int64_t first_pixel; // of the piece being unfolded
    int64_t pitch;       // of its rows
} wk_convolution_parameters;

typedef struct wk_resample_parameters {
    wk_spatial_axis axes[2];
    int64_t planes;
    int64_t plane_stride;
    int64_t row_stride;
    uint32_t counts_padding;
    uint32_t centered;
} wk_resample_parameters;

#endif
