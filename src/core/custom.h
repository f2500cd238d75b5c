// What the op layer, captures and the back ends share of a custom op.
#ifndef WICK_CORE_CUSTOM_H
#define WICK_CORE_CUSTOM_H

#include <wick/custom.h>

#include "core/call.h"

// Metal has 31 buffer slots, of which the driver takes two. CUDA has 4096 bytes for the pointers, the parameters, the
// strided tensors' layouts and a few words more.
enum {
    WK_CUSTOM_MAX_TENSORS = 28,
    WK_CUSTOM_MAX_TEMPLATES = 16,
    WK_CUSTOM_MAX_PARAMETER_BYTES = 3584,
    WK_CUSTOM_AXIS_BYTES = 16,
    WK_CUSTOM_ALIGNMENT = 16,
};

// An op's name and source. Ops that agree in them share one, which is never freed, like the kernels compiled from it.
typedef struct wk_custom_program {
    struct wk_custom_program *next;
    const char *name;
    const char *text; // starts with a #line; empty if there is no source
    bool strided;
    struct wk_custom_kernel *_Atomic kernels; // the GPU layer's list
} wk_custom_program;

// Copies both texts, unless it knows them. NULL, with an error set, if there is no memory.
wk_custom_program *wk_custom_program_of(const char *name, const char *text, bool strided);

struct wk_custom_op {
    atomic_long references;
    wk_custom_program *program;
    wk_custom_op_options options; // but for the texts
};

// A launch that may outlive its caller's arguments.
typedef struct wk_custom_work {
    atomic_long references;
    wk_custom_op *op;
    wk_launch_options launch; // with the tensors' counts, but not their lists
    unsigned also_inputs;     // for the gradient: a bit, by its place among the tensors, for each output that is one
    wk_status (*run_on_cpu)(const wk_call *call);
    wk_template_argument templates[WK_CUSTOM_MAX_TEMPLATES];
    _Alignas(WK_CUSTOM_ALIGNMENT) unsigned char parameters[];
} wk_custom_work;

// With one reference. NULL, with an error set, if there is no memory.
wk_custom_work *wk_custom_work_new(wk_custom_op *op, const wk_launch_options *launch);

// Both allow NULL.
wk_custom_work *wk_custom_work_retain(wk_custom_work *work);
void wk_custom_work_release(wk_custom_work *work);

// Lists a custom call's inputs and then its outputs, with no gaps, and returns their number.
int wk_custom_views(const wk_call *call, const wk_view *views[WK_CUSTOM_MAX_TENSORS]);

#endif
