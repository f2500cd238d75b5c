// Modules: lists of named tensors.
#include "nn/module.h"

#include <fnmatch.h>
#include <stdio.h>

#include <wick/autograd.h>
#include <wick/random.h>

#include "core/array.h"
#include "core/capture.h"
#include "core/hash.h"
#include "core/options.h"
#include "ops/operands.h"

bool wk_pattern_picks(const char *pattern, const char *name) {
    return !pattern || strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

wk_status wk_fail_no_match(const char *function, const char *pattern) {
    return wk_fail(WK_NOT_FOUND, "%s: no parameter matches '%s'", function, pattern ? pattern : "*");
}

wk_module *wk_module_new(wk_device *device, const wk_module_options *given) {
    wk_module_options options;
    if (wk_read_options("wk_module_new", &options, sizeof options, given) != WK_OK) return NULL;
    if (options.dtype == WK_NO_DTYPE) options.dtype = WK_F32;
    if (options.dtype < WK_F16 || options.dtype > WK_F64) {
        wk_fail(WK_INVALID, "wk_module_new: layers are made of floats, not %s", wk_dtype_name(options.dtype));
        return NULL;
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *generator = wk_generator(device, options.seed);
    wk_module *module = wk_check(generator) == WK_OK ? malloc(sizeof *module) : NULL;
    if (module)
        *module =
            (wk_module){.device = device, .dtype = options.dtype, .training = true, .generator = wk_retain(generator)};
    else if (generator->status == WK_OK)
        wk_fail_host_memory();
    wk_scope_end(scope);
    return module;
}

void wk_module_free(wk_module *module) {
    if (!module) return;

    wk_layers_free(module->last_layer);
    for (size_t i = 0; i < module->count; i++) {
        free(module->entries[i].name);
        wk_release(module->entries[i].tensor);
    }
    free(module->entries);
    free(module->slots);
    wk_release(module->generator);
    wk_release(module->failure);
    free(module);
}

wk_status wk_module_check(const wk_module *module) {
    if (!module) return wk_fail_null("wk_module_check", "module");
    return module->failure ? wk_check(module->failure) : WK_OK;
}

void wk_module_note_failure(wk_module *module) {
    if (!module || module->failure) return;

    const wk_scope scope = wk_scope_begin();
    module->failure = wk_retain(wk_error_tensor());
    wk_scope_end(scope);
}

// Each gives the slot of the entry, or the empty one where it belongs.
static size_t *slot_of_name(const wk_module *module, const char *name) {
    for (uint64_t at = wk_hash(0, name, strlen(name));; at++) {
        size_t *slot = &module->slots[at % (2 * module->capacity)];
        if (!*slot || strcmp(module->entries[*slot - 1].name, name) == 0) return slot;
    }
}

static size_t *slot_of_tensor(const wk_module *module, const wk_tensor *tensor) {
    for (uint64_t at = wk_hash_step(0, (uintptr_t)tensor);; at++) {
        size_t *slot = &module->slots[2 * module->capacity + at % (2 * module->capacity)];
        if (!*slot || module->entries[*slot - 1].tensor == tensor) return slot;
    }
}

static void index_entry(wk_module *module, size_t index) {
    wk_module_entry *entry = &module->entries[index];
    size_t *slot = slot_of_tensor(module, entry->tensor);
    if (!*slot) *slot = index + 1;
    entry->first = *slot - 1;
    *slot_of_name(module, entry->name) = index + 1;
}

static bool make_room(wk_module *module) {
    if (module->count < module->capacity) return true;

    size_t capacity = module->capacity;
    if (!wk_make_room(&module->entries, &capacity, module->count, sizeof *module->entries)) return false;
    size_t *slots = calloc(4 * capacity, sizeof *slots);
    if (!slots) return false;

    free(module->slots);
    module->slots = slots;
    module->capacity = capacity;
    for (size_t i = 0; i < module->count; i++) index_entry(module, i);
    return true;
}

static const wk_module_entry *find(const wk_module *module, const char *name) {
    const size_t place = module && name && module->count ? *slot_of_name(module, name) : 0;
    return place ? &module->entries[place - 1] : NULL;
}

static wk_status check_entry(const char *function, const wk_module *module, const wk_module_entry *entry) {
    if (!*entry->name) return wk_fail(WK_INVALID, "%s: the name is empty", function);
    if (find(module, entry->name)) return wk_fail(WK_INVALID, "%s: the module already has '%s'", function, entry->name);
    if (wk_is_capturing()) return wk_fail(WK_INVALID, "%s: a module cannot be built during a capture", function);

    const wk_status status = wk_check_operand(function, entry->tensor);
    if (status != WK_OK || !entry->is_parameter) return status;
    if (!wk_is_leaf(entry->tensor))
        return wk_fail(WK_INVALID, "%s: '%s' is the result of a recorded op; detach it first", function, entry->name);

    const wk_scope scope = wk_scope_begin();
    const wk_status required = wk_check(wk_requires_grad_(entry->tensor, true));
    wk_scope_end(scope);
    return required == WK_OK ? WK_OK : wk_fail(required, "%s: '%s': %s", function, entry->name, wk_last_error());
}

static wk_status add(wk_module *module, const char *prefix, const char *name, wk_tensor *tensor, bool is_parameter) {
    const char *function = is_parameter ? "wk_module_add_parameter" : "wk_module_add_buffer";
    if (!module) return wk_fail_null(function, "module");
    if (!prefix || !name) return wk_fail(WK_INVALID, "%s: the name is NULL", function);

    wk_module_entry entry = {.tensor = tensor, .is_parameter = is_parameter};
    if (!make_room(module) || asprintf(&entry.name, "%s%s%s", prefix, *prefix ? "." : "", name) < 0)
        return wk_fail_host_memory();

    const wk_status status = check_entry(function, module, &entry);
    if (status != WK_OK) {
        free(entry.name);
        return status;
    }

    wk_retain(tensor);
    module->entries[module->count] = entry;
    index_entry(module, module->count++);
    return WK_OK;
}

wk_tensor *wk_module_add_under(wk_module *module, const char *prefix, const char *name, wk_tensor *tensor,
                               bool is_parameter) {
    if (add(module, prefix, name, tensor, is_parameter) == WK_OK) return wk_tensor_again(tensor);

    wk_module_note_failure(module);
    return wk_error_tensor();
}

wk_tensor *wk_module_add_parameter(wk_module *module, const char *name, wk_tensor *tensor) {
    return wk_module_add_under(module, "", name, tensor, true);
}

wk_tensor *wk_module_add_buffer(wk_module *module, const char *name, wk_tensor *tensor) {
    return wk_module_add_under(module, "", name, tensor, false);
}

int64_t wk_module_count(const wk_module *module) {
    return module ? (int64_t)module->count : 0;
}

const char *wk_module_name(const wk_module *module, int64_t index) {
    return index >= 0 && index < wk_module_count(module) ? module->entries[index].name : NULL;
}

wk_tensor *wk_module_get(const wk_module *module, const char *name) {
    const wk_module_entry *entry = find(module, name);
    if (entry) return wk_tensor_again(entry->tensor);

    if (wk_module_check(module) == WK_OK)
        wk_fail(WK_NOT_FOUND, "wk_module_get: the module has no '%s'", name ? name : "(NULL)");
    return wk_error_tensor();
}

bool wk_module_has(const wk_module *module, const char *name) {
    return find(module, name) != NULL;
}

bool wk_module_is_parameter(const wk_module *module, const char *name) {
    const wk_module_entry *entry = find(module, name);
    return entry && entry->is_parameter;
}

wk_status wk_module_set_requires_grad(wk_module *module, const char *pattern, bool requires_grad) {
    wk_status status = wk_module_check(module);
    bool picked = false;

    const wk_scope scope = wk_scope_begin();
    for (size_t i = 0; status == WK_OK && i < module->count; i++) {
        const wk_module_entry *entry = &module->entries[i];
        if (!entry->is_parameter || !wk_pattern_picks(pattern, entry->name)) continue;

        picked = true;
        status = wk_check(wk_requires_grad_(entry->tensor, requires_grad));
    }
    wk_scope_end(scope);
    return status != WK_OK || picked ? status : wk_fail_no_match("wk_module_set_requires_grad", pattern);
}

void wk_module_set_training(wk_module *module, bool training) {
    if (module) module->training = training;
}

bool wk_module_is_training(const wk_module *module) {
    return module && module->training;
}

wk_tensor *wk_module_generator(const wk_module *module) {
    if (module) return wk_tensor_again(module->generator);

    wk_fail_null("wk_module_generator", "module");
    return wk_error_tensor();
}
