// Making and calling routines. During a call, the storages that the capture made are pointed at that call's memory.
#include "core/routine.h"

#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/graph.h"
#include "core/tensor.h"
#include "core/trace/spans.h"

enum { ALIGNMENT = 16 };

// Each holds its storage unless that is among the graph's results.
typedef struct view_list {
    wk_view *views;
    size_t count;
    size_t capacity;
} view_list;

typedef struct routine_part {
    view_list inputs;
    view_list outputs;
    view_list written; // all of each storage that it writes and did not make
} routine_part;

// The memory that a result stands for in a call.
typedef struct binding {
    wk_storage *storage; // with a reference; or NULL
    int64_t shift;       // in bytes
    bool is_input;
    bool reaches_backward; // as a seed, or saved
    bool is_held;          // by a tensor that outlived the capture
} binding;

struct wk_routine {
    wk_graph *graph;
    int part_count;
    size_t call_count; // in the parts so far
    routine_part parts[WK_ROUTINE_PARTS];
    view_list outside; // all of each storage that the forward part uses and the capture did not make
    binding *bindings; // one for each result, under the graph's lock
};

static wk_view all_of(wk_storage *storage) {
    return wk_packed_view(storage, WK_U8, 1, &(int64_t){(int64_t)storage->bytes});
}

static bool lists(const view_list *list, const wk_storage *storage) {
    for (size_t i = 0; i < list->count; i++)
        if (list->views[i].storage == storage) return true;
    return false;
}

static wk_status append(const wk_graph *graph, view_list *list, wk_view view) {
    if (!wk_make_room(&list->views, &list->capacity, list->count, sizeof view)) return wk_fail_host_memory();

    if (!wk_graph_result_of(graph, &view)) wk_storage_retain(view.storage);
    list->views[list->count++] = view;
    return WK_OK;
}

static wk_status append_once(const wk_graph *graph, view_list *list, wk_storage *storage) {
    return lists(list, storage) ? WK_OK : append(graph, list, all_of(storage));
}

static void free_list(const wk_graph *graph, view_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (!wk_graph_result_of(graph, &list->views[i])) wk_storage_release(list->views[i].storage);
    free(list->views);
    *list = (view_list){0};
}

static size_t first_call_of(const wk_graph *graph, int part) {
    return part == WK_FORWARD ? 0 : graph->split;
}

static size_t end_of(const wk_graph *graph, int part) {
    return part == WK_FORWARD ? graph->split : graph->call_count;
}

static binding *binding_of(const wk_routine *routine, const wk_view *view) {
    const wk_graph_result *result = wk_graph_result_of(routine->graph, view);
    return result ? &routine->bindings[result - routine->graph->results] : NULL;
}

wk_routine *wk_routine_begin(wk_device *device) {
    wk_routine *routine = calloc(1, sizeof *routine);
    if ((routine ? wk_capture_begin(device) : wk_fail_host_memory()) != WK_OK) {
        free(routine);
        return NULL;
    }

    routine->graph = wk_capture_graph();
    return routine;
}

int wk_routine_skew(const wk_tensor *tensor) {
    const wk_storage *storage = tensor->view.storage;
    const uintptr_t start = storage->device->host_memory ? (uintptr_t)storage->buffer.handle : 0;
    return (int)((start + wk_view_byte_offset(&tensor->view)) % ALIGNMENT);
}

// A quantized view is never of an input, and so is never shifted.
static int64_t element_bytes(wk_dtype dtype) {
    return wk_is_quantized(dtype) ? 1 : (int64_t)wk_dtype_bytes(dtype, 1);
}

wk_tensor *wk_routine_stand_in(const wk_tensor *like) {
    wk_view view = like->view;
    view.offset = wk_routine_skew(like) / element_bytes(view.dtype);

    int64_t end = view.offset + 1;
    for (int axis = 0; axis < view.rank; axis++) end += (view.sizes[axis] - 1) * view.strides[axis];
    const size_t bytes = wk_view_numel(&view) > 0 ? wk_dtype_bytes(view.dtype, end) : 0;
    if (wk_storage_create(view.storage->device, bytes, true, &view.storage) != WK_OK) return wk_error_tensor();

    wk_tensor *made = wk_tensor_from_view(&view);
    wk_storage_release(view.storage);
    return made;
}

wk_status wk_routine_add_part(wk_routine *routine, int input_count, wk_tensor *const *inputs, int output_count,
                              wk_tensor *const *outputs) {
    wk_graph *graph = wk_capture_graph();
    if (!graph) return wk_last_status();

    routine_part *part = &routine->parts[routine->part_count];
    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < input_count; i++) status = append(graph, &part->inputs, inputs[i]->view);
    for (int i = 0; status == WK_OK && i < output_count; i++) status = append(graph, &part->outputs, outputs[i]->view);
    if (status != WK_OK) return status;

    if (routine->part_count++ == WK_FORWARD) graph->split = graph->call_count;
    routine->call_count = graph->call_count;
    return WK_OK;
}

static void keep_listed(wk_routine *routine, const view_list *list, bool are_inputs) {
    for (size_t i = 0; i < list->count; i++) {
        wk_graph_result *result = wk_graph_result_of(routine->graph, &list->views[i]);
        if (!result) continue;

        result->temporary = false;
        routine->bindings[result - routine->graph->results].is_input |= are_inputs;
    }
}

static wk_status list_outside(wk_routine *routine, int part) {
    const wk_graph *graph = routine->graph;
    wk_status status = WK_OK;
    for (size_t index = first_call_of(graph, part); index < end_of(graph, part); index++) {
        const wk_call *call = &graph->calls[index];
        for (int i = 0; status == WK_OK && i < wk_operand_count(call); i++) {
            const wk_view *view = wk_operand(call, i);
            const binding *bound = binding_of(routine, view);
            if (view && !bound && part == WK_FORWARD) status = append_once(graph, &routine->outside, view->storage);
            if (status == WK_OK && view && (!bound || bound->is_input) && i >= wk_first_output(call))
                status = append_once(graph, &routine->parts[part].written, view->storage);
        }
    }
    return status;
}

// What the backward part uses and does not make is saved, other memory too, so that a change to it is noticed.
static wk_status save_if_earlier(wk_routine *routine, const wk_view *view) {
    const wk_graph *graph = routine->graph;
    routine_part *backward = &routine->parts[WK_BACKWARD];
    if (!view) return WK_OK;

    binding *bound = binding_of(routine, view);
    if (bound) {
        const bool is_earlier = bound->is_input || wk_graph_result_of(graph, view)->first_call < graph->split;
        if (!is_earlier || bound->reaches_backward) return WK_OK;
        bound->reaches_backward = true;
    } else if (lists(&backward->inputs, view->storage) || lists(&backward->written, view->storage)) {
        return WK_OK;
    }

    const wk_status status = append(graph, &routine->parts[WK_FORWARD].outputs, all_of(view->storage));
    return status == WK_OK ? append(graph, &backward->inputs, all_of(view->storage)) : status;
}

static wk_status list_saved(wk_routine *routine) {
    const wk_graph *graph = routine->graph;
    const view_list *gradients = &routine->parts[WK_BACKWARD].outputs;
    const view_list *seeds = &routine->parts[WK_BACKWARD].inputs;
    for (size_t i = 0; i < seeds->count; i++) {
        binding *bound = binding_of(routine, &seeds->views[i]);
        if (bound) bound->reaches_backward = true;
    }

    wk_status status = WK_OK;
    for (size_t index = graph->split; index < graph->call_count; index++)
        for (int i = 0; status == WK_OK && i < wk_operand_count(&graph->calls[index]); i++)
            status = save_if_earlier(routine, wk_operand(&graph->calls[index], i));
    for (size_t i = 0; status == WK_OK && i < gradients->count; i++)
        status = save_if_earlier(routine, &gradients->views[i]);
    return status;
}

wk_status wk_routine_end(wk_routine *routine, bool *reusable) {
    wk_graph *graph = wk_capture_close();
    graph->call_count = routine->call_count;
    routine->bindings = calloc(graph->result_count + 1, sizeof *routine->bindings);
    if (!routine->bindings) return wk_fail_host_memory();

    *reusable = true;
    for (size_t i = 0; i < graph->result_count; i++) {
        routine->bindings[i].is_held = !graph->results[i].temporary;
        *reusable &= graph->results[i].temporary;
    }
    for (int part = 0; part < WK_ROUTINE_PARTS; part++) {
        keep_listed(routine, &routine->parts[part].inputs, true);
        keep_listed(routine, &routine->parts[part].outputs, false);
    }

    wk_status status = wk_graph_fuse(graph);
    wk_graph_note_lives(graph);
    for (int part = 0; status == WK_OK && part < WK_ROUTINE_PARTS; part++) status = list_outside(routine, part);
    return status == WK_OK && routine->part_count > WK_BACKWARD ? list_saved(routine) : status;
}

int wk_routine_output_count(const wk_routine *routine, int part) {
    return (int)routine->parts[part].outputs.count;
}

size_t wk_routine_steps(const wk_routine *routine, int part) {
    return end_of(routine->graph, part) - first_call_of(routine->graph, part);
}

static bool overlaps_any(const view_list *list, const wk_view *view) {
    for (size_t i = 0; i < list->count; i++)
        if (list->views[i].storage->buffer.handle && wk_views_overlap(&list->views[i], view)) return true;
    return false;
}

// The capture took its inputs to share memory with nothing, which matters only where one side is written.
static wk_status check_inputs(const wk_routine *routine, wk_tensor *const *inputs) {
    const routine_part *part = &routine->parts[WK_FORWARD];
    for (size_t i = 0; i < part->inputs.count; i++) {
        const wk_view *view = &inputs[i]->view;
        if (wk_check_has_values("compile", view->storage) != WK_OK) return WK_INVALID;

        const bool is_written = lists(&part->written, part->inputs.views[i].storage);
        if (is_written && view->storage->read_only)
            return wk_fail(WK_INVALID, "compile: the function writes to an argument whose memory is read-only");

        bool clashes = overlaps_any(is_written ? &routine->outside : &part->written, view);
        for (size_t other = 0; is_written && other < part->inputs.count; other++)
            clashes |= other != i && wk_views_overlap(view, &inputs[other]->view);
        if (clashes)
            return wk_fail(WK_INVALID, "compile: an argument shares memory with another tensor that the function uses, "
                                       "and the function writes to one of them; pass a clone");
    }
    return WK_OK;
}

static void bind(wk_storage *stand_in, binding *bound, wk_storage *storage, int64_t shift) {
    bound->storage = storage;
    bound->shift = shift;
    wk_storage_point_into(stand_in, storage, shift > 0 ? (size_t)shift : 0);

    // Borrowed host memory may start out of alignment, and its stand-in then starts before it.
    if (shift < 0) stand_in->buffer.handle = (char *)stand_in->buffer.handle + shift;
    if (bound->is_held && !stand_in->whole) {
        stand_in->whole = wk_storage_retain(storage);
        stand_in->capture = NULL;
    }
}

// Gives a result new memory, unless it has some.
static wk_status provide(const wk_routine *routine, const wk_view *view) {
    binding *bound = binding_of(routine, view);
    if (!bound || bound->storage) return WK_OK;

    wk_storage *storage = view->storage->whole ? wk_storage_retain(view->storage->whole) : NULL;
    if (!storage && wk_storage_create(routine->graph->device, view->storage->bytes, false, &storage) != WK_OK)
        return wk_last_status();
    bind(view->storage, bound, storage, 0);
    return WK_OK;
}

static void unbind(const wk_graph_result *result, binding *bound, bool spends) {
    wk_storage *storage = bound->storage;
    if (!storage) return;

    if (spends && result->temporary && storage->pooled) {
        wk_pool_give(storage->device, storage->buffer);
        storage->buffer = (wk_buffer){0};
    }
    if (!bound->is_held) result->storage->buffer = (wk_buffer){0};
    bound->storage = NULL;
    wk_storage_release(storage);
}

static wk_status run_call(const wk_routine *routine, size_t index, bool spends) {
    const wk_graph *graph = routine->graph;
    const wk_call *call = &graph->calls[index];
    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < wk_operand_count(call); i++) status = provide(routine, wk_operand(call, i));
    if (status == WK_OK) status = wk_run_call(graph->device, call);

    for (int i = 0; i < wk_operand_count(call); i++) {
        const wk_graph_result *result = wk_graph_temporary(graph, wk_operand(call, i));
        if (result && result->last_call == index) unbind(result, &routine->bindings[result - graph->results], spends);
    }
    return status;
}

static wk_status run_calls(const wk_routine *routine, int part, bool spends) {
    const wk_graph *graph = routine->graph;
    const wk_span_id span = wk_activity_begin("graph", "compiled %s", part == WK_FORWARD ? "forward" : "backward");
    const bool is_watched = wk_is_watched();
    const int depth = wk_span_depth(wk_current_span());
    wk_span_node *mirrored = NULL;

    wk_status status = WK_OK;
    for (size_t index = first_call_of(graph, part); status == WK_OK && index < end_of(graph, part); index++) {
        if (is_watched) wk_mirror_spans(mirrored, graph->calls[index].span, depth);
        mirrored = graph->calls[index].span;
        status = run_call(routine, index, spends);
    }
    if (is_watched) wk_mirror_spans(mirrored, NULL, depth);
    wk_span_end(span);
    return status;
}

static wk_tensor *new_output(const wk_routine *routine, const wk_view *listed) {
    if (provide(routine, listed) != WK_OK) return wk_error_tensor();

    wk_view view = *listed;
    const binding *bound = binding_of(routine, listed);
    if (bound) {
        view.storage = bound->storage;
        view.offset += bound->shift / element_bytes(view.dtype);
    }
    return wk_tensor_from_view(&view);
}

static wk_status run_part(const wk_routine *routine, int which, wk_tensor *const *inputs, bool spends,
                          wk_tensor **outputs) {
    const routine_part *part = &routine->parts[which];
    for (size_t i = 0; i < part->inputs.count; i++) {
        const wk_view *stand_in = &part->inputs.views[i];
        const wk_view *given = &inputs[i]->view;
        binding *bound = binding_of(routine, stand_in);
        const int64_t shift = (given->offset - stand_in->offset) * element_bytes(given->dtype);
        if (bound) bind(stand_in->storage, bound, wk_storage_retain(given->storage), shift);
    }
    for (const wk_view *view = part->written.views; view < part->written.views + part->written.count; view++)
        wk_storage_note_write(binding_of(routine, view) ? binding_of(routine, view)->storage : view->storage);

    wk_status status = run_calls(routine, which, spends);
    for (size_t i = 0; status == WK_OK && i < part->outputs.count; i++) {
        outputs[i] = new_output(routine, &part->outputs.views[i]);
        status = wk_check(outputs[i]);
    }
    return status;
}

// Those of a call that a fork cut short. It may have been halfway through releasing one, so none is released.
static void forget_bindings(wk_routine *routine) {
    for (size_t i = 0; i < routine->graph->result_count; i++) {
        if (!routine->bindings[i].is_held) routine->graph->results[i].storage->buffer = (wk_buffer){0};
        routine->bindings[i].storage = NULL;
    }
}

wk_status wk_routine_call(wk_routine *routine, int part, wk_tensor *const *inputs, bool spends, wk_tensor **outputs) {
    wk_graph *graph = routine->graph;
    if (wk_is_capturing())
        return wk_fail(WK_INVALID, "compile: a call that was made outside a capture cannot be differentiated in one");

    if (wk_lock_take(&graph->running)) forget_bindings(routine);
    wk_status status = part == WK_FORWARD ? check_inputs(routine, inputs) : WK_OK;
    if (status == WK_OK) status = run_part(routine, part, inputs, spends, outputs);
    for (size_t i = 0; i < graph->result_count; i++) unbind(&graph->results[i], &routine->bindings[i], false);
    wk_lock_give(&graph->running);
    return status;
}

void wk_routine_free(wk_routine *routine) {
    if (!routine) return;
    if (!routine->bindings && wk_is_capturing() && wk_capture_graph() == routine->graph) wk_capture_close();

    for (routine_part *part = routine->parts; part < routine->parts + WK_ROUTINE_PARTS; part++) {
        free_list(routine->graph, &part->inputs);
        free_list(routine->graph, &part->outputs);
        free_list(routine->graph, &part->written);
    }
    free_list(routine->graph, &routine->outside);
    wk_graph_free(routine->graph);
    free(routine->bindings);
    free(routine);
}
