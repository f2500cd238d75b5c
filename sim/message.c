// Selectors, classes by name, and finding the method for a message.
#include "message.h"

#include <search.h>
#include <string.h>

#include "capture.h"
#include "foundation.h"
#include "library.h"

#ifdef __x86_64__
static const bool HAS_STRET = true;
#else
static const bool HAS_STRET = false;
#endif

// A selector is the address of the one registered copy of its name.
static void *selectors;

static sim_object classes[] = {
    {.type = &sim_string_metaclass},
    {.type = &sim_url_metaclass},
    {.type = &sim_options_metaclass},
    {.type = &sim_capture_manager_metaclass},
    {.type = &sim_capture_descriptor_metaclass},
};

static int compare_names(const void *left, const void *right) {
    return strcmp(left, right);
}

static const char *find_selector(const char *name) {
    const char *const *node = tfind(name, &selectors, compare_names);
    return node ? *node : NULL;
}

static bool is_selector(const char *selector) {
    return SIM_RULE(selector && find_selector(selector) == selector, "the selector is not from sel_registerName");
}

const char *sel_registerName(const char *name) {
    sim_enter(__func__);
    const char *selector = NULL;
    if (SIM_RULE(name, "the name is NULL")) {
        if (!find_selector(name)) sim_needed(tsearch(sim_needed(strdup(name)), &selectors, compare_names));
        selector = find_selector(name);
    }
    sim_leave();
    return selector;
}

void *objc_getClass(const char *name) {
    for (size_t i = 0; name && i < SIM_COUNT(classes); i++) {
        if (strcmp(name, classes[i].type->name) == 0) return &classes[i];
    }
    return NULL;
}

static bool is_class(const sim_object *object) {
    return (uintptr_t)object - (uintptr_t)classes < sizeof classes;
}

static void *retain(sim_object *self, SIM_SELECTOR) {
    return is_class(self) ? self : sim_retain(self);
}

static void release(sim_object *self, SIM_SELECTOR) {
    if (!is_class(self)) sim_release(self);
}

static uint64_t responds(sim_object *self, SIM_SELECTOR, const char *asked);

static const sim_method ROOT_METHODS[] = {
    SIM_METHOD("retain", retain),
    SIM_METHOD("release", release),
    SIM_METHOD("respondsToSelector:", responds),
    {0},
};

static const sim_method *find_among(const sim_method *methods, const char *selector) {
    for (const sim_method *method = methods; method && method->selector; method++) {
        if (strcmp(method->selector, selector) == 0) return method;
    }
    return NULL;
}

static const sim_method *find_method(const sim_object *object, const char *selector) {
    const sim_method *method = find_among(object->type->methods, selector);
    return method ? method : find_among(ROOT_METHODS, selector);
}

static uint64_t responds(sim_object *self, SIM_SELECTOR, const char *asked) {
    const sim_method *method = is_selector(asked) ? find_method(self, asked) : NULL;
    return sim_bool(method && method->first_macos <= sim_settings.macos);
}

sim_code sim_begin_message(sim_object *receiver, const char *selector, bool through_stret) {
    sim_enter("objc_msgSend");
    if (!receiver || !is_selector(selector)) return NULL;

    sim_name_function(selector);
    if (!is_class(receiver) && !sim_is_usable(receiver, "the receiver")) return NULL;

    sim_name_receiver(receiver->type->name);
    const sim_method *method = find_method(receiver, selector);
    bool needs_stret = HAS_STRET && strcmp(selector, "maxThreadsPerThreadgroup") == 0;
    bool allowed = SIM_RULE(method, "unknown selector") &&
                   SIM_RULE(method->first_macos <= sim_settings.macos, "unknown selector before macOS %d.%d",
                            method->first_macos / 100, method->first_macos % 100) &&
                   SIM_RULE(through_stret == needs_stret, "objc_msgSend_stret is for results of over 16 bytes");
    return allowed ? method->code : NULL;
}

void sim_end_message(void) {
    sim_leave();
}
