// MTLCompileOptions, which starts from the worst that Metal may: fast maths, and a language too old for bfloat.
#include "library.h"

static const sim_compile_options DEFAULTS = {
    .language_version = MTL_LANGUAGE(2, 3),
    .fast_math = true,
    .fast_functions = true,
};

static const struct {
    uint64_t version;
    int first_macos;
} LANGUAGES[] = {
    {MTL_LANGUAGE(2, 3), SIM_MACOS(11, 0)}, {MTL_LANGUAGE(2, 4), SIM_MACOS(12, 0)},
    {MTL_LANGUAGE(3, 0), SIM_MACOS(13, 0)}, {MTL_LANGUAGE(3, 1), SIM_MACOS(14, 0)},
    {MTL_LANGUAGE(3, 2), SIM_MACOS(15, 0)}, {MTL_LANGUAGE(4, 0), SIM_MACOS(26, 0)},
    {MTL_LANGUAGE(4, 1), SIM_MACOS(27, 0)},
};

typedef struct options_object {
    sim_object object;
    sim_compile_options values;
} options_object;

int sim_first_macos_of_language(uint64_t version) {
    for (size_t i = 0; i < SIM_COUNT(LANGUAGES); i++) {
        if (LANGUAGES[i].version == version) return LANGUAGES[i].first_macos;
    }
    return 0;
}

static void set_language(options_object *self, SIM_SELECTOR, uint64_t version) {
    if (!SIM_RULE(sim_first_macos_of_language(version), "%#" PRIx64 " is not a language version", version)) return;
    self->values.language_version = version;
}

static void set_fast_math(options_object *self, SIM_SELECTOR, uint8_t enabled) {
    if (!SIM_RULE(enabled <= 1, "%d is not a BOOL", enabled)) return;
    self->values.fast_math = enabled;
    self->values.fast_functions = enabled;
}

static void set_math_mode(options_object *self, SIM_SELECTOR, int64_t mode) {
    if (!SIM_RULE(mode >= MTL_MATH_SAFE && mode <= MTL_MATH_FAST, "%" PRId64 " is not a math mode", mode)) return;
    self->values.fast_math = mode == MTL_MATH_FAST;
}

static void set_functions(options_object *self, SIM_SELECTOR, int64_t kind) {
    bool known = kind == MTL_FUNCTIONS_FAST || kind == MTL_FUNCTIONS_PRECISE;
    if (!SIM_RULE(known, "%" PRId64 " is not a kind of math function", kind)) return;
    self->values.fast_functions = kind == MTL_FUNCTIONS_FAST;
}

static const sim_method METHODS[] = {
    SIM_METHOD("setLanguageVersion:", set_language),
    SIM_METHOD("setFastMathEnabled:", set_fast_math),
    SIM_METHOD_SINCE(15, 0, "setMathMode:", set_math_mode),
    SIM_METHOD_SINCE(15, 0, "setMathFloatingPointFunctions:", set_functions),
    {0},
};
static const sim_class OPTIONS_CLASS = {"MTLCompileOptions", METHODS, NULL};

static void *new_options(__attribute__((unused)) void *self, SIM_SELECTOR) {
    options_object *options = sim_new(&OPTIONS_CLASS, sizeof *options);
    options->values = DEFAULTS;
    return options;
}

static const sim_method CLASS_METHODS[] = {SIM_METHOD("new", new_options), {0}};
const sim_class sim_options_metaclass = {"MTLCompileOptions", CLASS_METHODS, NULL};

bool sim_read_options(const void *options, sim_compile_options *result) {
    if (options && !sim_is_a(options, &OPTIONS_CLASS, "the options object")) return false;
    *result = options ? ((const options_object *)options)->values : DEFAULTS;
    return true;
}
