// An op of one's own, y = scale * x * x, with a kernel for every GPU, a function for the CPU, and a gradient.
// Usage: example_custom_op [DEVICE]
#include <stdio.h>

#include <wick/wick.h>

typedef struct parameters {
    float scale;
    uint32_t count;
} parameters;

enum { FIRST_LINE = __LINE__ + 1 };
static const char source[] = "struct Parameters { float scale; uint count; };\n"
                             "template <typename T>\n"
                             "void scaled_square(device const T *x, device T *y, constant Parameters &p, Thread t) {\n"
                             "    const uint i = t.thread_position_in_grid.x;\n"
                             "    if (i < p.count) y[i] = T(p.scale * float(x[i]) * float(x[i]));\n"
                             "}\n";

static wk_status on_cpu(void *context, const wk_launch_options *launch) {
    (void)context;
    const parameters *p = launch->parameters;
    return wk_check(wk_copy_(launch->outputs[0], wk_mul(wk_square(launch->inputs[0]), wk_number(p->scale))));
}

static wk_status backward(const wk_launch_options *launch, const wk_gradient_call *call) {
    const parameters *p = launch->parameters;
    call->input_grads[0] = wk_mul(call->output_grads[0], wk_mul(launch->inputs[0], wk_number(2 * p->scale)));
    return wk_check(call->input_grads[0]);
}

static wk_tensor *scaled_square(wk_custom_op *op, wk_tensor *x, float scale) {
    const parameters p = {scale, (uint32_t)wk_numel(x)};
    wk_tensor *y = wk_empty(wk_device_of(x), wk_dtype_of(x), wk_shape_of(x));
    return wk_custom_op_run(op, WK_OPTIONS(wk_launch_options, .input_count = 1, .inputs = &x, .output_count = 1,
                                           .outputs = &y, .parameters = &p, .parameter_bytes = sizeof p,
                                           .groups = WK_SHAPE((p.count + 255) / 256), .threads = WK_SHAPE(256)));
}

int main(int count, char **arguments) {
    wk_custom_op *op =
        wk_custom_op_new("scaled_square", WK_OPTIONS(wk_custom_op_options, .source = source, .file = __FILE__,
                                                     .first_line = FIRST_LINE, .cpu = on_cpu, .backward = backward));
    const wk_scope scope = wk_scope_begin();
    wk_device *device = wk_device_open(count > 1 ? arguments[1] : "auto");
    wk_tensor *x = wk_requires_grad_(wk_from_data(device, WK_F32, WK_SHAPE(3), (float[]){1, 2, 3}), true);
    wk_tensor *y = scaled_square(op, x, 0.5F);

    float values[3];
    float slopes[3];
    const bool done = wk_backward(wk_sum(y, WK_ALL_AXES, false), NULL) == WK_OK &&
                      wk_read(y, values, sizeof values) == WK_OK && wk_read(wk_grad(x), slopes, sizeof slopes) == WK_OK;
    if (done)
        printf("values %g %g %g, slopes %g %g %g\n", values[0], values[1], values[2], slopes[0], slopes[1], slopes[2]);
    else
        fprintf(stderr, "%s\n", wk_last_error());

    wk_scope_end(scope);
    wk_custom_op_free(op);
    return done ? 0 : 1;
}
