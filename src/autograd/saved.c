// Saved tensors, and wk_recompute. In its function's first pass, ops are recorded as ever, but what they would save is
// only counted. When the walk asks for any of it, a second pass runs the function again and collects it all.
#include "autograd/node.h"

#include "core/array.h"
#include "core/last_error.h"
#include "core/options.h"
#include "core/references.h"
#include "ops/operands.h"

typedef struct promise {
    wk_shape shape;
    wk_dtype dtype;
    uintptr_t storage; // to know a weight by; never followed
    uint64_t version;
    wk_saved value; // from a second pass until it is fetched
} promise;

typedef struct argument {
    wk_saved saved;
    bool tracked;
} argument;

typedef struct draw {
    wk_tensor *generator;
    wk_tensor *state; // as it was before the first pass
} draw;

struct wk_region {
    atomic_long references;
    wk_lock lock; // held through a second pass
    atomic_bool complete;

    wk_recompute_function function;
    void *context;
    void (*release)(void *context);

    promise *promises;
    size_t promise_count;
    size_t promise_capacity;

    draw *draws;
    int draw_count;
    int argument_count;
    argument arguments[];
};

struct wk_pass {
    wk_region *region;
    bool is_second;
    size_t count;
};

static _Thread_local wk_pass *current;

wk_pass *wk_swap_pass(wk_pass *pass) {
    wk_pass *former = current;
    current = pass;
    return former;
}

static void release_region(wk_region *region) {
    if (!region || !wk_drops_last(&region->references)) return;

    for (size_t i = 0; i < region->promise_count; i++) wk_saved_release(region->promises[i].value);
    for (int i = 0; i < region->argument_count; i++) wk_saved_release(region->arguments[i].saved);
    for (int i = 0; i < region->draw_count; i++) {
        wk_release(region->draws[i].generator);
        wk_release(region->draws[i].state);
    }
    if (region->release) region->release(region->context);

    wk_lock_end(&region->lock);
    free(region->promises);
    free(region->draws);
    free(region);
}

wk_saved wk_saved_retain(wk_saved saved) {
    wk_retain(saved.tensor);
    if (saved.region) atomic_fetch_add_explicit(&saved.region->references, 1, memory_order_relaxed);
    return saved;
}

void wk_saved_release(wk_saved saved) {
    wk_release(saved.tensor);
    release_region(saved.region);
}

static wk_status hold(wk_saved *saved, const wk_tensor *tensor) {
    *saved = (wk_saved){.tensor = wk_alias(tensor), .version = wk_storage_version(tensor->view.storage)};
    return saved->tensor ? WK_OK : WK_NO_MEMORY;
}

static wk_status make_promise(wk_region *region, wk_saved *saved, const wk_tensor *tensor) {
    if (!wk_make_room(&region->promises, &region->promise_capacity, region->promise_count, sizeof(promise)))
        return wk_fail_host_memory();

    const wk_storage *storage = tensor->view.storage;
    region->promises[region->promise_count] =
        (promise){wk_shape_of(tensor), wk_dtype_of(tensor), (uintptr_t)storage, wk_storage_version(storage), {0}};
    *saved = wk_saved_retain((wk_saved){.region = region, .place = region->promise_count++});
    return WK_OK;
}

static wk_status fail_changed(const wk_tensor *tensor, const char *op) {
    return wk_fail(WK_INVALID, "a tensor that %s saved for its gradient, %s %s, has since been changed in place", op,
                   wk_dtype_name(wk_dtype_of(tensor)), WK_SIZES_TEXT(tensor));
}

// An op that failed has saved nothing, which puts the later ones out of step. Then that failure is the cause.
static wk_status fail_differing(void) {
    if (wk_last_status() == WK_NO_MEMORY || wk_last_status() == WK_DEVICE) return wk_last_status();
    return wk_fail(WK_INVALID, "wk_recompute: the function did other ops when it was run again");
}

static wk_status keep_promise(wk_pass *pass, const wk_tensor *tensor) {
    if (pass->count == pass->region->promise_count) return fail_differing();

    promise *made = &pass->region->promises[pass->count++];
    bool alike = made->dtype == wk_dtype_of(tensor) && made->shape.rank == wk_rank(tensor);
    for (int axis = 0; alike && axis < made->shape.rank; axis++)
        alike = made->shape.sizes[axis] == wk_size(tensor, axis);
    if (!alike) return fail_differing();

    const wk_storage *storage = tensor->view.storage;
    if (made->storage == (uintptr_t)storage && made->version != wk_storage_version(storage))
        return fail_changed(tensor, "a recomputed function");

    wk_saved_release(made->value);
    return hold(&made->value, tensor);
}

wk_status wk_save_for_gradient(wk_saved *saved, const wk_tensor *tensor) {
    wk_pass *pass = current;
    if (pass && !pass->is_second) return make_promise(pass->region, saved, tensor);

    const wk_status status = pass ? keep_promise(pass, tensor) : WK_OK;
    return status == WK_OK ? hold(saved, tensor) : status;
}

wk_status wk_saved_check(const wk_saved *saved, const char *op) {
    if (saved->tensor && wk_storage_version(saved->tensor->view.storage) != saved->version)
        return fail_changed(saved->tensor, op);

    wk_status status = WK_OK;
    for (int i = 0; saved->region && status == WK_OK && i < saved->region->argument_count; i++)
        status = wk_saved_check(&saved->region->arguments[i].saved, "a recomputed function");
    return status;
}

// Gives each generator the state that the region holds, and the region the generator's.
static wk_status exchange_states(wk_region *region, wk_tensor **states) {
    for (int i = 0; i < region->draw_count; i++) {
        wk_tensor *present = wk_clone(region->draws[i].generator);
        if (wk_check(present) != WK_OK || wk_check(wk_copy_(region->draws[i].generator, states[i])) != WK_OK)
            return wk_last_status();
        states[i] = present;
    }
    return WK_OK;
}

static wk_status call_again(wk_region *region, wk_tensor *const *inputs) {
    const wk_earlier_error earlier = wk_remember_error();
    wk_fail(WK_OK, "%s", "");

    wk_pass pass = {.region = region, .is_second = true};
    wk_pass *outer = wk_swap_pass(&pass);
    const bool was_enabled = wk_set_grad_enabled(true);
    const wk_status status = wk_check(region->function(region->context, inputs));
    wk_set_grad_enabled(was_enabled);
    wk_swap_pass(outer);
    return wk_restore_error(&earlier,
                            status == WK_OK && pass.count != region->promise_count ? fail_differing() : status);
}

// `tensors` has room for the arguments and then the generators' states.
static wk_status run_second_pass(wk_region *region, wk_tensor **tensors) {
    for (int i = 0; i < region->argument_count; i++) {
        tensors[i] = wk_saved_fetch(&region->arguments[i].saved, "a recomputed function");
        if (region->arguments[i].tracked) tensors[i] = wk_requires_grad_(wk_detach(tensors[i]), true);
        if (tensors[i] && wk_check(tensors[i]) != WK_OK) return wk_last_status();
    }

    wk_tensor **states = tensors + region->argument_count;
    for (int i = 0; i < region->draw_count; i++) states[i] = region->draws[i].state;
    if (exchange_states(region, states) != WK_OK) return wk_last_status();

    const wk_status status = call_again(region, tensors);
    const wk_status restored = exchange_states(region, states);
    return restored == WK_OK ? status : restored;
}

static wk_status fill_promises(wk_region *region) {
    wk_tensor **tensors =
        (wk_tensor **)calloc((size_t)region->argument_count + (size_t)region->draw_count + 1, sizeof(wk_tensor *));
    if (!tensors) return wk_fail_host_memory();

    const wk_scope scope = wk_scope_begin();
    const wk_status status = run_second_pass(region, tensors);
    wk_scope_end(scope);
    free((void *)tensors);

    for (size_t i = 0; status != WK_OK && i < region->promise_count; i++) {
        wk_saved_release(region->promises[i].value);
        region->promises[i].value = (wk_saved){0};
    }
    return status;
}

static wk_status redeem(wk_region *region, size_t place, wk_saved *value) {
    if (!region->complete)
        return wk_fail(WK_UNSUPPORTED, "wk_recompute: the function cannot take gradients of its own ops");

    // A second pass that a fork cut short may have been halfway through replacing a value.
    if (wk_lock_take(&region->lock))
        for (size_t i = 0; i < region->promise_count; i++) region->promises[i].value = (wk_saved){0};

    wk_saved *held = &region->promises[place].value;
    const wk_status status = held->tensor ? WK_OK : fill_promises(region);
    *value = *held;
    *held = (wk_saved){0};
    wk_lock_give(&region->lock);
    return status;
}

wk_tensor *wk_saved_fetch(const wk_saved *saved, const char *op) {
    if (saved->tensor) return wk_saved_check(saved, op) == WK_OK ? wk_tensor_again(saved->tensor) : wk_error_tensor();
    if (!saved->region) return NULL;

    wk_saved value = {0};
    wk_tensor *tensor =
        redeem(saved->region, saved->place, &value) == WK_OK ? wk_saved_fetch(&value, op) : wk_error_tensor();
    wk_saved_release(value);
    return tensor;
}

static wk_status check_recompute(wk_recompute_function function, int count, wk_tensor *const *inputs,
                                 const wk_recompute_options *options) {
    if (!function) return wk_fail(WK_INVALID, "wk_recompute: the function is NULL");
    if (count < 0 || (count > 0 && !inputs)) return wk_fail(WK_INVALID, "wk_recompute: there are no %d inputs", count);
    if (options->generator_count < 0 || (options->generator_count > 0 && !options->generators))
        return wk_fail(WK_INVALID, "wk_recompute: there are no %d generators", options->generator_count);

    wk_status status = WK_OK;
    for (int i = 0; status == WK_OK && i < count; i++) status = inputs[i] ? wk_check(inputs[i]) : WK_OK;
    for (int i = 0; status == WK_OK && i < options->generator_count; i++)
        status = wk_check_operand("wk_recompute", options->generators[i]);
    return status;
}

static wk_status keep_arguments(wk_region *region, wk_tensor *const *inputs, const wk_recompute_options *options) {
    for (int i = 0; i < region->argument_count; i++) {
        region->arguments[i].tracked = wk_is_tracked(inputs[i]);
        if (inputs[i] && wk_save_for_gradient(&region->arguments[i].saved, inputs[i]) != WK_OK) return wk_last_status();
    }

    region->draws = calloc((size_t)options->generator_count + 1, sizeof *region->draws);
    if (!region->draws) return wk_fail_host_memory();
    for (int i = 0; i < options->generator_count; i++) {
        wk_tensor *generator = options->generators[i];
        region->draws[region->draw_count++] = (draw){wk_retain(generator), wk_retain(wk_clone(generator))};
        if (wk_check(region->draws[i].state) != WK_OK) return wk_last_status();
    }
    return WK_OK;
}

static wk_tensor *run_first_pass(wk_region *region, wk_tensor *const *inputs) {
    wk_pass pass = {.region = region};
    wk_pass *outer = wk_swap_pass(&pass);
    wk_tensor *result = region->function(region->context, inputs);
    wk_swap_pass(outer);
    region->complete = true;
    return result;
}

wk_tensor *wk_recompute(wk_recompute_function function, void *context, wk_tensor *const *inputs, int count,
                        const wk_recompute_options *given) {
    wk_recompute_options options;
    wk_status status = wk_read_options("wk_recompute", &options, sizeof options, given);
    if (status == WK_OK) status = check_recompute(function, count, inputs, &options);

    const wk_scope scope = wk_scope_begin();
    const bool records = status == WK_OK && wk_is_grad_enabled();
    wk_region *region = records ? calloc(1, sizeof *region + (size_t)count * sizeof(argument)) : NULL;
    if (!region) {
        if (records) status = wk_fail_host_memory();
        wk_tensor *result = status == WK_OK ? function(context, inputs) : wk_error_tensor();
        result = wk_scope_keep(scope, result);
        if (options.release) options.release(context);
        return result;
    }

    atomic_init(&region->references, 1);
    region->function = function;
    region->context = context;
    region->release = options.release;
    region->argument_count = count;

    status = keep_arguments(region, inputs, &options);
    wk_tensor *result = wk_scope_keep(scope, status == WK_OK ? run_first_pass(region, inputs) : wk_error_tensor());
    release_region(region);
    return result;
}
