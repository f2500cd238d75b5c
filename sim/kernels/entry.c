// Reads a kernel's signature, and writes after it the code that describes it and calls it (see library/entries.h).
// Types and constant expressions are left for the compiler to work out.
#include "translate.h"

#include "kernel.h"
#include "library/abi.h"

enum { MAX_PARAMETERS = 96 };

// The first three are in the order of sim_space.
typedef enum role { DEVICE, CONSTANT, THREADGROUP, POSITION, SIMD_INDEX, THREAD_INDEX } role;

typedef struct parameter {
    role role;
    int name;      // or -1
    int attribute; // its name, or -1
} parameter;

typedef struct kernel {
    sim_source *source;
    const sim_function *function;
    int last; // the closing brace, after which the code goes
    parameter parameters[MAX_PARAMETERS];
    int count;
    int memory_count;
} kernel;

static const char positions[] = "thread_position_in_grid thread_position_in_threadgroup threadgroup_position_in_grid "
                                "threads_per_grid threads_per_threadgroup dispatch_threads_per_threadgroup "
                                "threadgroups_per_grid";
static const char simd_indices[] = "thread_index_in_simdgroup simdgroup_index_in_threadgroup threads_per_simdgroup "
                                   "thread_execution_width simdgroups_per_threadgroup "
                                   "dispatch_simdgroups_per_threadgroup";

#define EMIT(k, ...) sim_put_after((k)->source, (k)->last, __VA_ARGS__)

// The name of the first attribute that is one of `names`, or -1.
static int find_attribute(const sim_source *source, int at, int end, const char *names) {
    for (; at < end; at = sim_skip(source, at)) {
        if (!sim_is(source, at, "[") || !sim_is(source, at + 1, "[")) continue;

        const int close = source->tokens[at + 1].partner;
        const int found = sim_find(source, at + 2, close, names);
        if (found < close) return found;
    }
    return -1;
}

static void read_parameter(kernel *k, int at, int end) {
    sim_source *source = k->source;
    const int space = sim_find(source, at, end, "device constant threadgroup");
    const int position = find_attribute(source, at, end, positions);
    const int simd_index = find_attribute(source, at, end, simd_indices);
    const int thread_index = find_attribute(source, at, end, "thread_index_in_threadgroup");

    parameter p = {.name = -1};
    for (int i = at; i < end; i = sim_skip(source, i))
        if (sim_is_name(source, i)) p.name = i;

    if (position >= 0 || simd_index >= 0 || thread_index >= 0) {
        p.role = position >= 0 ? POSITION : simd_index >= 0 ? SIMD_INDEX : THREAD_INDEX;
        p.attribute = position >= 0 ? position : simd_index >= 0 ? simd_index : thread_index;
    } else if (space < end) {
        p.role = sim_is(source, space, "device") ? DEVICE : sim_is(source, space, "constant") ? CONSTANT : THREADGROUP;
        p.attribute = find_attribute(source, at, end, "buffer threadgroup");
        if (p.attribute >= 0 && (sim_is(source, p.attribute, "threadgroup") != (p.role == THREADGROUP) ||
                                 !sim_is(source, p.attribute + 1, "(")))
            sim_refuse(source, at, "the attribute does not suit the argument's address space");
        k->memory_count++;
    } else {
        sim_refuse(source, at, "a kernel's argument must be a known built-in, or name device, constant or threadgroup");
        return;
    }

    if (p.attribute >= 0) source->tokens[p.attribute].replacement = "unknown"; // to the compiler, which ignores it
    k->parameters[k->count++] = p;
}

static void read_parameters(kernel *k) {
    const int end = k->source->tokens[k->function->name + 1].partner;
    int at = k->function->name + 2;
    if (at + 1 == end && sim_is(k->source, at, "void")) return;

    while (at < end && k->count < MAX_PARAMETERS) {
        const int comma = sim_find_in_declaration(k->source, at, end, ",");
        read_parameter(k, at, comma);
        at = comma + 1;
    }
    if (at < end) sim_refuse(k->source, at, "the kernel has too many arguments");
}

// An attribute's argument, with its brackets.
static void emit_argument(const kernel *k, int attribute) {
    const sim_token *tokens = k->source->tokens;
    for (int at = attribute + 1; at < sim_skip(k->source, attribute + 1); at++) {
        const bool apart = tokens[at].text != tokens[at - 1].text + tokens[at - 1].length;
        EMIT(k, "%s%.*s", apart ? " " : "", SIM_SPELLING(k->source, at));
    }
}

static void emit_slot(const kernel *k, const parameter *p) {
    if (p->attribute >= 0) {
        emit_argument(k, p->attribute);
        return;
    }

    int earlier = 0;
    EMIT(k, "__sim::free_slot(0");
    for (const parameter *other = k->parameters; other < k->parameters + k->count; other++) {
        if (other->role > THREADGROUP || (other->role == THREADGROUP) != (p->role == THREADGROUP)) continue;
        earlier += other->attribute < 0 && other < p;
        if (other->attribute < 0) continue;
        EMIT(k, " | 1ul << ");
        emit_argument(k, other->attribute);
    }
    EMIT(k, ", %d)", earlier);
}

static void emit_agreement(const kernel *k, role which, const char *test, const char *message) {
    const char *separator = "";
    EMIT(k, "static_assert(__sim::%s<", test);
    for (int i = 0; i < k->count; i++) {
        if (k->parameters[i].role != which) continue;
        EMIT(k, "%s__type<%d>", separator, i);
        separator = ", ";
    }
    EMIT(k, ">, \"%s\"); ", message);
}

static void emit_parameters(const kernel *k) {
    EMIT(k, "constexpr __sim::sim_parameter __parameters[] = {");
    for (int i = 0; i < k->count; i++) {
        const parameter *p = &k->parameters[i];
        if (p->role > THREADGROUP) continue;
        EMIT(k, "__sim::memory<__type<%d>>::describe(\"%.*s\", %d, ", i, SIM_SPELLING(k->source, p->name), p->role);
        emit_slot(k, p);
        EMIT(k, "), ");
    }
    EMIT(k, "{}}; ");
}

static void emit_call(const kernel *k) {
    EMIT(k, "static void __run(const __sim::sim_group &__group, uint __index) { %.*s(",
         SIM_SPELLING(k->source, k->function->name));
    for (int i = 0, memory = 0; i < k->count; i++) {
        const parameter *p = &k->parameters[i];
        if (i > 0) EMIT(k, ", ");
        if (p->role > THREADGROUP)
            EMIT(k, "__sim::built_in<__type<%d>, %d>(__sim::%.*s, __group, __index)", i, p->role == POSITION ? 3 : 1,
                 SIM_SPELLING(k->source, p->attribute));
        else if (p->role == THREADGROUP)
            EMIT(k, "__sim::memory<__type<%d>>::from(__group.regions[%d])", i, memory++);
        else
            EMIT(k, "__sim::memory<__type<%d>>::from(__group.buffers[__parameters[%d].slot])", i, memory++);
    }
    EMIT(k, "); } ");
}

static void emit_entry(const kernel *k, int variables) {
    const sim_function *function = k->function;
    const int host_name = find_attribute(k->source, function->first, function->body, "host_name");
    const int limit = find_attribute(k->source, function->first, function->body, "max_total_threads_per_threadgroup");

    EMIT(k, " namespace __entry%d { template <int I> using __type = decltype(__sim::parameter<I>(%.*s)); ",
         function->name, SIM_SPELLING(k->source, function->name));
    emit_agreement(k, POSITION, "same_width", "positions and sizes must all be scalars or all vectors of one width");
    emit_agreement(k, SIMD_INDEX, "same_type", "the SIMD-group built-ins must share one type");
    emit_parameters(k);
    emit_call(k);

    EMIT(k, "static __sim::sim_entry __entry = {nullptr, ");
    if (host_name >= 0)
        emit_argument(k, host_name);
    else
        EMIT(k, "\"%.*s\"", SIM_SPELLING(k->source, function->name));
    EMIT(k, ", __sim::start<__run>, __parameters, %d, __variables%d, %d, int", k->memory_count, function->name,
         variables);
    if (limit >= 0)
        emit_argument(k, limit);
    else
        EMIT(k, "(0)");
    EMIT(k, "}; static const bool __published = __sim::publish(__entry); }");
}

// The semicolon of the threadgroup variables' declaration that starts here, or -1. A pointer is no such variable.
static int end_of_variables(const sim_source *source, int at, int limit) {
    if (!sim_is(source, at - 1, "; { }")) return -1;

    int space = at;
    while (sim_is(source, space, "volatile alignas __attribute__ (")) space = sim_skip(source, space);
    if (sim_is_name(source, space) && !sim_is(source, space, "typedef threadgroup")) space++;
    if (!sim_is(source, space, "threadgroup")) return -1;

    const int stop = sim_find_in_declaration(source, space, limit, "* & ; = ( {");
    if (sim_is(source, stop, "* &") || (sim_is(source, stop, "(") && sim_is(source, stop + 1, "* &"))) return -1;
    return sim_find(source, stop, limit, ";");
}

// The declaration becomes the members of a struct, and each name a reference into the threadgroup's copy of it.
static void share_variables(const kernel *k, int at, int end, int index) {
    sim_source *source = k->source;
    if (sim_find_in_declaration(source, at, end, "= {") < end)
        sim_refuse(source, at, "a threadgroup variable takes no initializer");

    sim_put_before(source, at, "struct __shared%d { ", at);
    sim_put_after(source, end, " };");
    for (int first = at; first < end;) {
        const int comma = sim_find_in_declaration(source, first, end, ",");
        const int name = sim_find_in_declaration(source, first, comma, "[") - 1;
        sim_put_after(source, end, " auto &%.*s = __sim::variable<__shared%d, __variables%d, %d>::in(%d).%.*s;",
                      SIM_SPELLING(source, name), at, k->function->name, index, k->memory_count,
                      SIM_SPELLING(source, name));
        first = comma + 1;
    }
}

void sim_add_entry(sim_source *source, const sim_function *function) {
    kernel k = {.source = source, .function = function, .last = source->tokens[function->body].partner};
    const int keyword = sim_find(source, function->first, function->name, "kernel");
    const int attribute = find_attribute(source, function->first, function->name, "kernel");
    const bool is_kernel = keyword < function->name || attribute >= 0;
    if (is_kernel && sim_find(source, function->first, function->name, "template") < function->name) return;
    if (is_kernel) read_parameters(&k);

    int variables = 0;
    for (int at = function->body + 1; at < k.last; at++) {
        const int end = end_of_variables(source, at, k.last);
        if (end >= 0 && is_kernel) share_variables(&k, at, end, variables++);
        if (end >= 0 && !is_kernel) sim_refuse(source, at, "a threadgroup variable must be declared in a kernel");
    }
    if (!is_kernel) return;

    if (!sim_is(source, function->name - 1, "void ]")) sim_refuse(source, function->name, "a kernel must return void");
    if (k.memory_count + variables > SIM_MAX_REGIONS)
        sim_refuse(source, function->name, "the simulator takes at most %d arguments and variables", SIM_MAX_REGIONS);

    source->tokens[attribute >= 0 ? attribute : keyword].replacement = "";
    sim_put_before(source, function->first, "static __sim::sim_variable __variables%d[%d]; ", function->name,
                   variables + 1);
    if (sim_is(source, function->name - 1, "void")) sim_put_before(source, function->name - 1, "inline ");
    emit_entry(&k, variables);
}
