// Ops of your own, from one kernel in Metal Shading Language that runs on Apple's and NVIDIA's GPUs and on the
// simulator. docs/custom-kernels.md is the manual.
//
//     wk_custom_op *twice = wk_custom_op_new("twice", WK_OPTIONS(wk_custom_op_options, .source =
//         "template <typename T> void twice(device const T *x, device T *y, Thread t) {"
//         "    y[t.thread_position_in_grid.x] = x[t.thread_position_in_grid.x] * 2;"
//         "}"));
//     wk_tensor *y = wk_empty(device, WK_F32, WK_SHAPE(1024));
//     y = wk_custom_op_run(twice, WK_OPTIONS(wk_launch_options, .input_count = 1, .inputs = &x, .output_count = 1,
//                                            .outputs = &y, .groups = WK_SHAPE(4), .threads = WK_SHAPE(256)));
#ifndef WICK_CUSTOM_H
#define WICK_CUSTOM_H

#include <wick/autograd.h>

// Any thread may run one, on any device.
typedef struct wk_custom_op wk_custom_op;

// A type, unless `dtype` is WK_NO_DTYPE; and then an integer, or a bool as 0 or 1.
typedef struct wk_template_argument {
    wk_dtype dtype;
    int64_t value;
} wk_template_argument;

// One run of an op. The kernel's arguments are the inputs, the outputs, the parameters if there are any, and a Thread.
typedef struct wk_launch_options {
    size_t size;

    // At most 28 tensors in all, on one device, and at least one output. Outputs are written in place, and the kernel
    // may read them too. An input that shares an output's memory is copied first.
    int input_count;
    wk_tensor *const *inputs;
    int output_count;
    wk_tensor *const *outputs;

    // The kernel's first template arguments, at most 16. Any others are deduced from the tensors' dtypes.
    int template_count;
    const wk_template_argument *templates;

    // A struct, which is copied. It may have 3584 bytes, less 16 for each axis of a strided op's tensors.
    const void *parameters;
    size_t parameter_bytes;

    // Each has one to three sizes, x first. There may be 2^31 - 1 threadgroups, of 1024 threads. The CPU needs neither.
    wk_shape groups;
    wk_shape threads;
    size_t threadgroup_bytes; // at most 32768
} wk_launch_options;

typedef struct wk_custom_op_options {
    size_t size;

    // Defines a function with the op's name. It is copied, and compiled at the first run with each set of dtypes,
    // template arguments and threads. Without it the op runs only on the CPU.
    const char *source;
    const char *file; // what messages call the source, in plain ASCII; by default NAME.metal
    int first_line;   // the number of its first line in that file; by default 1

    // Tensors come in their own layout, and the kernel takes each as a Tensor<T>. Otherwise it takes pointers to
    // contiguous values that are aligned to 16 bytes, and a tensor that is not so goes through a copy.
    bool strided;

    // The op on the CPU: writes the launch's outputs, through wk_address_of or with ops; the inputs are read-only. It
    // is called inside a scope with recording off, and for a captured op at each run. A failure sets the last error.
    wk_status (*cpu)(void *context, const wk_launch_options *launch);

    // The gradient, called as a custom gradient is. The launch has the inputs, and the outputs only with
    // `saves_outputs`. In the call's lists for inputs, the values that the outputs had before follow the inputs; one is
    // needed where an output already required a gradient. Leaving a needed one NULL is an error, but for an output
    // that is an input too. Without this, so is a run whose floating outputs would need a gradient.
    wk_status (*backward)(const wk_launch_options *launch, const wk_gradient_call *call);
    bool saves_outputs;

    // `release(context)`, unless NULL, is called exactly once, on any thread: when the op is freed and no graph or
    // gradient needs it, or at once if wk_custom_op_new fails.
    void *context;
    void (*release)(void *context);
} wk_custom_op_options;

// `name` is an identifier of at most 63 characters. Returns NULL on failure.
WK_API wk_custom_op *wk_custom_op_new(const char *name, const wk_custom_op_options *options);

// NULL is allowed. Compiled kernels stay, for any later op with the same source.
WK_API void wk_custom_op_free(wk_custom_op *op);

// Queues the op, and returns its first output as an in-place op does, or an error tensor.
WK_API wk_tensor *wk_custom_op_run(wk_custom_op *op, const wk_launch_options *launch);

#endif
