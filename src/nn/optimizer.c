// Making an optimizer: choosing its parameters, and laying out and naming its state.
#include "nn/optimizer.h"

#include <wick/autograd.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/options.h"

static const char FUNCTION[] = "wk_optimizer_new";

static wk_status take_options(wk_optimizer *optimizer, wk_algorithm algorithm, const wk_optimizer_options *options) {
    if (algorithm != WK_SGD && algorithm != WK_ADAM && algorithm != WK_ADAMW)
        return wk_fail(WK_INVALID, "%s: %d is not an algorithm", FUNCTION, (int)algorithm);
    if (!(options->max_grad_norm >= 0))
        return wk_fail(WK_INVALID, "%s: max_grad_norm cannot be %g", FUNCTION, options->max_grad_norm);
    if (wk_is_capturing()) return wk_fail(WK_INVALID, "%s: an optimizer cannot be made during a capture", FUNCTION);

    optimizer->algorithm = algorithm;
    optimizer->moments = algorithm != WK_SGD ? 2 : options->momentum > 0;
    optimizer->max_grad_norm = options->max_grad_norm;
    optimizer->scales_loss = options->loss_scale != 0;
    return wk_read_scaling(FUNCTION, &optimizer->scaling, options->scaling);
}

static wk_status check_parameter(const wk_optimizer *optimizer, const wk_module_entry *entry) {
    const wk_view *view = &entry->tensor->view;
    if (!(WK_FLOATS >> view->dtype & 1))
        return wk_fail(WK_UNSUPPORTED, "%s: '%s' is %s, and optimizers take f32, f16 and bf16", FUNCTION, entry->name,
                       wk_dtype_name(view->dtype));
    if (optimizer->count > 0 && wk_device_of(entry->tensor) != optimizer->device)
        return wk_fail(WK_INVALID, "%s: '%s' is on %s, and '%s' on %s", FUNCTION, optimizer->members[0].name,
                       wk_device_name(optimizer->device), entry->name, wk_device_name(wk_device_of(entry->tensor)));
    return wk_check_writable(FUNCTION, entry->tensor);
}

// Where a dense member lies. Addresses on a device with buffer objects compare only within one.
typedef struct extent {
    uintptr_t object;
    uintptr_t start;
    int row;
} extent;

static int by_place(const void *left, const void *right) {
    const extent *a = left;
    const extent *b = right;
    if (a->object != b->object) return a->object < b->object ? -1 : 1;
    return a->start != b->start ? (a->start < b->start ? -1 : 1) : a->row - b->row;
}

static wk_status compare_neighbours(const wk_optimizer *optimizer, const extent *extents, size_t count) {
    for (const extent *a = extents; a < extents + count; a++) {
        const wk_view *view = &optimizer->members[a->row].parameter->view;
        const uintptr_t end = a->start + wk_dtype_bytes(view->dtype, wk_view_numel(view));
        for (const extent *b = a + 1; b < extents + count && b->object == a->object && b->start < end; b++)
            if (wk_views_overlap(view, &optimizer->members[b->row].parameter->view))
                return wk_fail(WK_INVALID, "%s: '%s' and '%s' share memory; tied weights must be one tensor", FUNCTION,
                               optimizer->members[a->row].name, optimizer->members[b->row].name);
    }
    return WK_OK;
}

static wk_status check_apart(const wk_optimizer *optimizer) {
    extent *extents = malloc((size_t)optimizer->count * sizeof *extents);
    if (!extents) return wk_fail_host_memory();

    size_t count = 0;
    for (int row = 0; row < optimizer->count; row++) {
        const wk_view *view = &optimizer->members[row].parameter->view;
        const uintptr_t handle = (uintptr_t)view->storage->buffer.handle;
        if (wk_is_dense(view))
            extents[count++] =
                (extent){optimizer->device->has_buffer_objects ? handle : 0, handle + wk_view_byte_offset(view), row};
    }

    qsort(extents, count, sizeof *extents, by_place);
    const wk_status status = compare_neighbours(optimizer, extents, count);
    free(extents);
    return status;
}

static wk_bundle *bundle_with_room(wk_optimizer *optimizer, wk_dtype dtype) {
    for (int i = optimizer->bundle_count; i-- > 0;) {
        wk_bundle *bundle = &optimizer->bundles[i];
        if (bundle->count < WK_BUNDLE && optimizer->members[bundle->rows[0]].layout.dtype == dtype) return bundle;
    }
    return &optimizer->bundles[optimizer->bundle_count++];
}

static wk_status add_member(wk_optimizer *optimizer, const wk_module_entry *entry) {
    const wk_status status = check_parameter(optimizer, entry);
    if (status != WK_OK) return status;

    const wk_view *view = &entry->tensor->view;
    wk_member *member = &optimizer->members[optimizer->count];
    member->name = strdup(entry->name);
    if (!member->name) return wk_fail_host_memory();

    member->parameter = wk_retain(entry->tensor);
    member->layout = wk_packed_view(NULL, view->dtype, view->rank, view->sizes);
    if (wk_is_dense(view)) memcpy(member->layout.strides, view->strides, sizeof view->strides);

    wk_bundle *bundle = bundle_with_room(optimizer, view->dtype);
    member->start = bundle->state_size;
    bundle->state_size += (optimizer->moments + (view->dtype != WK_F32)) * wk_state_stride(wk_view_numel(view));
    bundle->rows[bundle->count++] = optimizer->count++;
    optimizer->device = wk_device_of(entry->tensor);
    return WK_OK;
}

static wk_status choose_members(wk_optimizer *optimizer, const wk_module *module) {
    optimizer->members = calloc(module->count + 1, sizeof *optimizer->members);
    optimizer->bundles = calloc(module->count + 1, sizeof *optimizer->bundles);
    optimizer->had_gradient = calloc(module->count + 1, sizeof *optimizer->had_gradient);
    if (!optimizer->members || !optimizer->bundles || !optimizer->had_gradient) return wk_fail_host_memory();

    bool *is_member = calloc(module->count + 1, sizeof *is_member); // by a tensor's first entry
    if (!is_member) return wk_fail_host_memory();

    wk_status status = WK_OK;
    optimizer->count = 0;
    for (size_t i = 0; status == WK_OK && i < module->count; i++) {
        const wk_module_entry *entry = &module->entries[i];
        if (!entry->is_parameter || !wk_requires_grad(entry->tensor) || is_member[entry->first]) continue;

        is_member[entry->first] = true;
        status = add_member(optimizer, entry);
    }
    free(is_member);

    if (status != WK_OK) return status;
    if (optimizer->count > 0) return check_apart(optimizer);
    return wk_fail(WK_INVALID, "%s: the module has no parameter that requires a gradient", FUNCTION);
}

// Leaves a failure in the optimizer's state, as all that follows does.
static wk_tensor *keep(wk_optimizer *optimizer, wk_tensor *tensor) {
    if (wk_check(tensor) != WK_OK) wk_module_note_failure(optimizer->state);
    return wk_retain(tensor);
}

static void make_tables(wk_optimizer *optimizer, const wk_optimizer_options *options) {
    wk_device *device = optimizer->device;
    const int count = optimizer->count;

    optimizer->settings = keep(optimizer, wk_first_settings(optimizer, options));
    optimizer->present = keep(optimizer, wk_zeros(device, WK_BOOL, WK_SHAPE(count)));
    optimizer->loss_scale = keep(optimizer, wk_loss_scale(device, optimizer->scales_loss ? options->loss_scale : 1));
    optimizer->plans = keep(optimizer, wk_zeros(device, WK_F32, WK_SHAPE(count, WK_PLAN_SIZE)));
    optimizer->norm = keep(optimizer, wk_zeros(device, WK_F32, WK_SHAPE()));
    optimizer->updates = keep(optimizer, wk_zeros(device, WK_I64, WK_SHAPE(count)));
    optimizer->steps = keep(optimizer, wk_zeros(device, WK_I64, WK_SHAPE()));

    wk_module_add_buffer(optimizer->state, "steps", optimizer->steps);
    if (optimizer->scales_loss) wk_module_add_buffer(optimizer->state, "loss_scale", optimizer->loss_scale);
}

// Part `index` of a member's state, in the parameter's shape.
static wk_tensor *part_of(const wk_bundle *bundle, const wk_member *member, int index) {
    wk_view view = member->layout;
    view.storage = bundle->state->view.storage;
    view.dtype = WK_F32;
    view.offset = member->start + index * wk_state_stride(wk_view_numel(&view));
    return wk_tensor_from_view(&view);
}

static void name_state(wk_optimizer *optimizer, const wk_bundle *bundle, int row) {
    static const char *const moment_names[][2] = {{0}, {"momentum_buffer"}, {"exp_avg", "exp_avg_sq"}};
    const wk_member *member = &optimizer->members[row];
    wk_module *state = optimizer->state;

    wk_module_add_under(state, member->name, "step", wk_select(optimizer->updates, 0, row), false);
    wk_module_add_under(state, member->name, "settings", wk_select(optimizer->settings, 0, row), false);
    for (int i = 0; i < optimizer->moments; i++)
        wk_module_add_under(state, member->name, moment_names[optimizer->moments][i], part_of(bundle, member, i),
                            false);
    if (member->layout.dtype == WK_F32) return;

    wk_tensor *master = wk_copy_(part_of(bundle, member, optimizer->moments), member->parameter);
    wk_module_add_under(state, member->name, "master", master, false);
}

static wk_status make_state(wk_optimizer *optimizer, const wk_optimizer_options *options) {
    optimizer->state = wk_module_new(optimizer->device, NULL);
    if (!optimizer->state) return wk_last_status();

    make_tables(optimizer, options);
    for (int i = 0; !optimizer->state->failure && i < optimizer->bundle_count; i++) {
        wk_bundle *bundle = &optimizer->bundles[i];
        if (optimizer->moments > 0 || optimizer->members[bundle->rows[0]].layout.dtype != WK_F32)
            bundle->state = keep(optimizer, wk_zeros(optimizer->device, WK_F32, WK_SHAPE(bundle->state_size)));
        for (int slot = 0; !optimizer->state->failure && slot < bundle->count; slot++)
            name_state(optimizer, bundle, bundle->rows[slot]);
    }
    return wk_module_check(optimizer->state);
}

wk_optimizer *wk_optimizer_new(const wk_module *module, wk_algorithm algorithm, const wk_optimizer_options *given) {
    wk_optimizer_options options;
    if (wk_module_check(module) != WK_OK || wk_read_options(FUNCTION, &options, sizeof options, given) != WK_OK)
        return NULL;

    wk_optimizer *optimizer = calloc(1, sizeof *optimizer);
    if (!optimizer) {
        wk_fail_host_memory();
        return NULL;
    }

    const wk_scope scope = wk_scope_begin();
    const bool recording = wk_set_grad_enabled(false);
    wk_status status = take_options(optimizer, algorithm, &options);
    if (status == WK_OK) status = choose_members(optimizer, module);
    if (status == WK_OK) status = make_state(optimizer, &options);
    wk_set_grad_enabled(recording);
    wk_scope_end(scope);

    if (status == WK_OK) return optimizer;
    wk_optimizer_free(optimizer);
    return NULL;
}

void wk_optimizer_free(wk_optimizer *optimizer) {
    if (!optimizer) return;

    for (int i = 0; i < optimizer->count; i++) {
        free(optimizer->members[i].name);
        wk_release(optimizer->members[i].parameter);
    }
    for (int i = 0; i < optimizer->bundle_count; i++) wk_release(optimizer->bundles[i].state);

    wk_tensor *tables[] = {optimizer->settings, optimizer->present, optimizer->loss_scale, optimizer->plans,
                           optimizer->norm,     optimizer->updates, optimizer->steps};
    for (size_t i = 0; i < sizeof tables / sizeof(wk_tensor *); i++) wk_release(tables[i]);

    wk_module_free(optimizer->state);
    free(optimizer->had_gradient);
    free(optimizer->bundles);
    free(optimizer->members);
    free(optimizer);
}

static wk_tensor *no_optimizer(const char *function) {
    wk_fail_null(function, "optimizer");
    return wk_error_tensor();
}

wk_tensor *wk_optimizer_steps(const wk_optimizer *optimizer) {
    return optimizer ? wk_tensor_again(optimizer->steps) : no_optimizer("wk_optimizer_steps");
}

wk_tensor *wk_optimizer_grad_norm(const wk_optimizer *optimizer) {
    return optimizer ? wk_tensor_again(optimizer->norm) : no_optimizer("wk_optimizer_grad_norm");
}

wk_tensor *wk_optimizer_rate(const wk_optimizer *optimizer, const char *pattern) {
    if (!optimizer) return no_optimizer("wk_optimizer_rate");

    for (int row = 0; row < optimizer->count; row++) {
        if (!wk_pattern_picks(pattern, optimizer->members[row].name)) continue;

        const wk_scope scope = wk_scope_begin();
        return wk_scope_keep(scope, wk_select(wk_select(optimizer->plans, 0, row), 0, WK_PLAN_RATE));
    }
    wk_fail_no_match("wk_optimizer_rate", pattern);
    return wk_error_tensor();
}

const wk_module *wk_optimizer_state(const wk_optimizer *optimizer) {
    if (!optimizer) wk_fail_null("wk_optimizer_state", "optimizer");
    return optimizer ? optimizer->state : NULL;
}
