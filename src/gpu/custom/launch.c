// Launching a custom op: finding or making the kernel for its signature, and laying out its parameters.
#include "core/array.h"
#include "core/memory_stream.h"
#include "gpu/custom/text.h"
#include "gpu/ops.h"

_Static_assert((int)WK_CUSTOM_MAX_TENSORS <= (int)WK_GPU_MAX_BUFFERS, "each tensor takes a buffer");

// Every GPU runs the same ones.
typedef struct wk_custom_kernel {
    struct wk_custom_kernel *next;
    wk_custom_signature signature;
    wk_gpu_kernel kernel;
    char texts[];
} wk_custom_kernel;

static int64_t size_or_one(const wk_shape *shape, int axis) {
    return axis < shape->rank ? shape->sizes[axis] : 1;
}

static void describe(const wk_custom_work *work, const wk_view *const *views, wk_custom_signature *signature) {
    const wk_launch_options *launch = &work->launch;
    memset(signature, 0, sizeof *signature);
    signature->template_count = launch->template_count;
    signature->input_count = launch->input_count;
    signature->tensor_count = launch->input_count + launch->output_count;
    signature->parameter_bytes = (int)launch->parameter_bytes;
    for (int axis = 0; axis < 3; axis++) signature->threads[axis] = (int)size_or_one(&launch->threads, axis);

    for (int i = 0; i < launch->template_count; i++) {
        signature->types[i] = (uint8_t)launch->templates[i].dtype;
        if (launch->templates[i].dtype == WK_NO_DTYPE) signature->values[i] = launch->templates[i].value;
    }
    for (int i = 0; i < signature->tensor_count; i++) {
        signature->dtypes[i] = (uint8_t)views[i]->dtype;
        signature->ranks[i] = (uint8_t)(work->op->program->strided ? views[i]->rank : 0);
        signature->axes += signature->ranks[i];
    }
}

static wk_custom_kernel *new_kernel(const wk_custom_program *program, const wk_custom_signature *signature) {
    wk_memory_stream stream = {0};
    FILE *out = wk_memory_stream_open(&stream);
    if (!out) return NULL;

    fprintf(out, WK_CUSTOM_PREFIX "%s%c", program->name, '\0');
    wk_write_custom_text(out, program, signature);
    fputc('\0', out);
    wk_write_custom_foreign_text(out, program, signature);

    char *texts = wk_memory_stream_close(&stream);
    wk_custom_kernel *made = texts ? malloc(sizeof *made + stream.length + 1) : NULL;
    if (made) {
        const char *name = memcpy(made->texts, texts, stream.length + 1);
        const char *text = name + strlen(name) + 1;
        memcpy(&made->signature, signature, sizeof *signature);
        made->kernel = (wk_gpu_kernel){
            .file = "launch.metal",
            .name = name,
            .parameters = WK_CUSTOM_BLOCK,
            .buffers = signature->tensor_count,
            .text = text,
            .foreign_text = text + strlen(text) + 1,
        };
    }
    free(texts);
    return made;
}

// Two devices may both add one at once, which does no harm.
static const wk_gpu_kernel *kernel_for(wk_custom_program *program, const wk_custom_signature *signature) {
    for (const wk_custom_kernel *known = program->kernels; known; known = known->next)
        if (memcmp(&known->signature, signature, sizeof *signature) == 0) return &known->kernel;

    wk_custom_kernel *made = new_kernel(program, signature);
    if (!made) return NULL;

    made->next = program->kernels;
    while (!atomic_compare_exchange_weak(&program->kernels, &made->next, made)) continue;
    return &made->kernel;
}

typedef struct block {
    wk_custom_header header;
    int64_t words[WK_CUSTOM_MAX_PARAMETER_BYTES / sizeof(int64_t) + WK_CUSTOM_MAX_TENSORS];
} block;

// Returns how many bytes it fills.
static size_t fill_block(block *out, const wk_launch_options *launch, const wk_view *const *views,
                         const wk_custom_signature *signature) {
    const size_t parameter_bytes = wk_custom_padded(launch->parameter_bytes);
    const size_t words = (size_t)signature->tensor_count + 2 * (size_t)signature->axes;
    const size_t bytes = sizeof out->header + parameter_bytes + wk_custom_padded(words * sizeof(int64_t));
    memset(out, 0, bytes);

    for (int axis = 0; axis < 3; axis++) out->header.groups[axis] = (uint32_t)size_or_one(&launch->groups, axis);
    out->header.threadgroup_bytes = (uint32_t)launch->threadgroup_bytes;
    if (launch->parameter_bytes > 0) memcpy(out->words, launch->parameters, launch->parameter_bytes);

    int64_t *extents = out->words + parameter_bytes / sizeof(int64_t);
    int64_t *layout = extents + signature->tensor_count;
    for (int i = 0; i < signature->tensor_count; i++) {
        const wk_view *view = views[i];
        if (wk_view_numel(view) > 0) extents[i] = (int64_t)wk_dtype_bytes(view->dtype, wk_gpu_span(view));
        for (int axis = 0; axis < signature->ranks[i]; axis++) *layout++ = view->sizes[axis];
        for (int axis = 0; axis < signature->ranks[i]; axis++) *layout++ = view->strides[axis];
    }
    return bytes;
}

wk_status wk_gpu_custom(wk_gpu *gpu, const wk_call *call) {
    const wk_custom_work *work = call->attributes.custom.work;
    const wk_view *views[WK_CUSTOM_MAX_TENSORS];
    const int count = wk_custom_views(call, views);

    wk_custom_signature signature;
    describe(work, views, &signature);
    const wk_gpu_kernel *kernel = kernel_for(work->op->program, &signature);
    if (!kernel) return wk_fail_host_memory();

    block parameters;
    const size_t parameter_bytes = fill_block(&parameters, &work->launch, views, &signature);
    const uint32_t *groups = parameters.header.groups;
    wk_gpu_launch launch = {
        .variant = {kernel, .threads = signature.threads[0] * signature.threads[1] * signature.threads[2]},
        .parameters = &parameters,
        .parameter_bytes = parameter_bytes,
        .groups = (int64_t)groups[0] * groups[1] * groups[2],
        .scratch_bytes = work->launch.threadgroup_bytes,
    };
    for (int i = 0; i < count; i++)
        if (wk_view_numel(views[i]) > 0) launch.buffers[i] = wk_gpu_pointer_to(views[i]);
    return wk_gpu_dispatch(gpu, &launch);
}
