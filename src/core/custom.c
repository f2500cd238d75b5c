// The lifetimes of custom ops, their programs and their launches.
#include "core/custom.h"

#include "core/array.h"
#include "core/lock.h"
#include "core/references.h"

_Static_assert(WK_MAX_INPUTS + WK_CUSTOM_MAX_TENSORS <= WK_MAX_OPERANDS, "an op may have only outputs");

static wk_custom_program *new_program(const char *name, const char *text, bool strided) {
    const size_t name_bytes = strlen(name) + 1;
    const size_t text_bytes = strlen(text) + 1;
    wk_custom_program *program = malloc(sizeof *program + name_bytes + text_bytes);
    if (!program) return NULL;

    char *room = (char *)(program + 1);
    *program = (wk_custom_program){
        .name = memcpy(room, name, name_bytes),
        .text = memcpy(room + name_bytes, text, text_bytes),
        .strided = strided,
    };
    return program;
}

wk_custom_program *wk_custom_program_of(const char *name, const char *text, bool strided) {
    static wk_lock lock;
    static wk_custom_program *programs;

    wk_lock_take(&lock);
    wk_custom_program *found = programs;
    while (found && (found->strided != strided || strcmp(found->name, name) != 0 || strcmp(found->text, text) != 0))
        found = found->next;
    if (!found) {
        found = new_program(name, text, strided);
        if (found) {
            found->next = programs;
            programs = found;
        }
    }
    wk_lock_give(&lock);

    if (!found) wk_fail_host_memory();
    return found;
}

void wk_custom_op_free(wk_custom_op *op) {
    if (!op || !wk_drops_last(&op->references)) return;

    if (op->options.release) op->options.release(op->options.context);
    free(op);
}

wk_custom_work *wk_custom_work_new(wk_custom_op *op, const wk_launch_options *launch) {
    wk_custom_work *work = malloc(sizeof *work + launch->parameter_bytes);
    if (!work) {
        wk_fail_host_memory();
        return NULL;
    }

    atomic_fetch_add_explicit(&op->references, 1, memory_order_relaxed);
    *work = (wk_custom_work){.references = 1, .op = op, .launch = *launch};
    for (int i = 0; i < launch->template_count; i++) work->templates[i] = launch->templates[i];
    if (launch->parameter_bytes > 0)
        work->launch.parameters = memcpy(work->parameters, launch->parameters, launch->parameter_bytes);
    work->launch.size = sizeof work->launch;
    work->launch.templates = work->templates;
    work->launch.inputs = NULL;
    work->launch.outputs = NULL;
    return work;
}

wk_custom_work *wk_custom_work_retain(wk_custom_work *work) {
    if (work) atomic_fetch_add_explicit(&work->references, 1, memory_order_relaxed);
    return work;
}

void wk_custom_work_release(wk_custom_work *work) {
    if (!work || !wk_drops_last(&work->references)) return;

    wk_custom_op_free(work->op);
    free(work);
}

int wk_custom_views(const wk_call *call, const wk_view *views[WK_CUSTOM_MAX_TENSORS]) {
    int count = 0;
    for (int i = 0; i < wk_operand_count(call); i++)
        if (wk_operand(call, i)) views[count++] = wk_operand(call, i);
    return count;
}
