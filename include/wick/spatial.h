// Convolution, pooling and resizing, on floats. x is [batch, channels, length] or [batch, channels, height, width]; for
// convolution and pooling the batch axis may be left out. A setting lists one value for every spatial axis, or one for
// each: WK_OPTIONS(wk_conv_options, .stride = WK_SHAPE(2), .padding = WK_SHAPE(1, 0)). Each value is under 2^31.
// No spatial axis may be empty. Results are contiguous; f16 and bf16 are summed in f32, bias included, and rounded
// once.
#ifndef WICK_SPATIAL_H
#define WICK_SPATIAL_H

#include <wick/tensor.h>

typedef struct wk_conv_options {
    size_t size;
    wk_shape stride;         // 1 by default
    wk_shape padding;        // zeros on both sides
    wk_shape dilation;       // 1 by default
    wk_shape output_padding; // transposed convolutions only; less than the stride or the dilation
    int64_t groups;          // 1 by default
} wk_conv_options;

// `weight` is [out_channels, channels / groups, kernel...], and `bias` [out_channels] or NULL.
WK_API wk_tensor *wk_conv1d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options);
WK_API wk_tensor *wk_conv2d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options);

// `weight` is [channels, out_channels / groups, kernel...].
WK_API wk_tensor *wk_conv_transpose1d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options);
WK_API wk_tensor *wk_conv_transpose2d(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, const wk_conv_options *options);

typedef struct wk_pool_options {
    size_t size;
    wk_shape stride;      // the kernel's size by default
    wk_shape padding;     // at most half of the kernel
    wk_shape dilation;    // max pooling only
    bool ceil_mode;       // keep a last window that hangs over the edge
    bool exclude_padding; // from an average's count
} wk_pool_options;

// The maximum of a window that holds NaN is NaN.
WK_API wk_tensor *wk_max_pool1d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options);
WK_API wk_tensor *wk_max_pool2d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options);
WK_API wk_tensor *wk_avg_pool1d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options);
WK_API wk_tensor *wk_avg_pool2d(wk_tensor *x, wk_shape kernel, const wk_pool_options *options);

// Averages over the windows that give a result of these spatial sizes.
WK_API wk_tensor *wk_adaptive_avg_pool1d(wk_tensor *x, wk_shape sizes);
WK_API wk_tensor *wk_adaptive_avg_pool2d(wk_tensor *x, wk_shape sizes);

typedef enum wk_interpolate_mode {
    WK_INTERPOLATE_NEAREST = 0,
    WK_INTERPOLATE_NEAREST_EXACT = 1,
    WK_INTERPOLATE_LINEAR = 2, // bilinear, with two spatial axes
    WK_INTERPOLATE_CUBIC = 3,  // bicubic; needs two spatial axes
} wk_interpolate_mode;

typedef struct wk_interpolate_options {
    size_t size;
    double scales[3]; // for each spatial axis, the factor that maps positions; the ratio of the sizes by default
    wk_interpolate_mode mode;
    bool align_corners; // linear and cubic only
    bool antialias;     // widen the filter when shrinking, as Pillow does; linear and cubic, with two spatial axes
} wk_interpolate_options;

// PyTorch's interpolate, to these spatial sizes. The nearest modes also take u8.
WK_API wk_tensor *wk_interpolate(wk_tensor *x, wk_shape sizes, const wk_interpolate_options *options);

#endif
