// Finds a source's functions, and replaces or refuses the words in which Metal differs from C++.
//
// Address spaces are dropped, so mistakes with them go unseen here, and functions cannot be overloaded on them.
#include "translate.h"

#include <stdlib.h>

enum { LAMBDAS_FROM = 3 << 16 | 2 };

// The body that follows the parameters at `bracket`, or -1 if this is no definition.
static int body_after(const sim_source *source, int bracket) {
    if (sim_is(source, bracket - 1, "alignas __attribute__ decltype")) return -1;

    int at = sim_skip(source, bracket);
    while (sim_is(source, at, "const volatile noexcept & [ thread threadgroup device constant"))
        at = sim_skip(source, at);

    const bool initializes = sim_is(source, at, ":");
    if (initializes || sim_is(source, at, "->")) at = sim_find(source, at, source->count, "{ ; }");
    while (initializes && sim_is(source, at, "{") && !sim_is(source, at - 1, ") }"))
        at = sim_find(source, sim_skip(source, at), source->count, "{ ; }");
    return sim_is(source, at, "{") ? at : -1;
}

// Counts the functions, and stores them if there is somewhere to.
static int find_functions(const sim_source *source, sim_function *functions) {
    int count = 0;
    int first = 0;
    for (int at = 0; at < source->count;) {
        const int body = at > 0 && sim_is(source, at, "(") ? body_after(source, at) : -1;
        if (body >= 0) {
            if (functions) functions[count] = (sim_function){.first = first, .name = at - 1, .body = body};
            count++;
            first = at = sim_skip(source, body);
        } else if (sim_is(source, at, "; { }")) {
            first = ++at;
        } else {
            at = sim_skip(source, at);
        }
    }
    return count;
}

static bool starts_lambda(const sim_source *source, int at) {
    return sim_is(source, at, "[") && !sim_is(source, at + 1, "[") && sim_is(source, at - 1, "= ( , return");
}

static void translate_word(sim_source *source, int at, uint64_t language_version) {
    sim_token *token = &source->tokens[at];
    if (token->replacement) return;

    // The two types are keywords in Metal, and so are replaced by what cannot be a variable's name either.
    if (sim_is(source, at, "device thread threadgroup"))
        token->replacement = "";
    else if (sim_is(source, at, "constant"))
        token->replacement = "const";
    else if (sim_is(source, at, "half"))
        token->replacement = "_Float16";
    else if (sim_is(source, at, "bfloat"))
        token->replacement = " ::bfloat";
    else if (sim_is(source, at, "double goto new try throw typeid dynamic_cast virtual register thread_local") ||
             (sim_is(source, at, "delete") && !sim_is(source, at - 1, "=")))
        sim_refuse(source, at, "Metal has no '%.*s'", SIM_SPELLING(source, at));
    else if (sim_is(source, at, "long") && sim_is(source, at + 1, "long"))
        sim_refuse(source, at, "Metal has no 'long long'");
    else if (sim_is(source, at, "kernel"))
        sim_refuse(source, at, "the simulator takes 'kernel' only on the definition of a function that is no template");
    else if (sim_is(source, at, "vertex fragment threadgroup_imageblock ray_data object_data"))
        sim_refuse(source, at, "'%.*s' is reserved", SIM_SPELLING(source, at));
    else if (sim_is(source, at, "function_constant") && sim_is(source, at - 1, "["))
        sim_refuse(source, at, "the simulator has no function constants");
    else if (language_version < LAMBDAS_FROM && starts_lambda(source, at))
        sim_refuse(source, at, "lambdas need Metal 3.2");
}

// The compiler checks the alignment of scalars alone, so `*(T *)p` becomes `*(__sim::aligned<T *>)(T *)p`.
static void check_cast(sim_source *source, int star) {
    if (!sim_is(source, star, "*") || !sim_is(source, star + 1, "(") || sim_is(source, star - 1, "operator")) return;

    const int close = source->tokens[star + 1].partner;
    if (!sim_is(source, close - 1, "*") || !(sim_is_name(source, close + 1) || sim_is(source, close + 1, "( &")))
        return;

    sim_put_after(source, star, "(__sim::aligned<");
    for (int at = star + 2; at < close; at++) {
        const sim_token *token = &source->tokens[at];
        if (token->text != token[-1].text + token[-1].length) sim_put_after(source, star, " ");
        if (token->replacement)
            sim_put_after(source, star, "%s", token->replacement);
        else
            sim_put_after(source, star, "%.*s", SIM_SPELLING(source, at));
    }
    sim_put_after(source, star, ">)");
}

static void translate(sim_source *source, uint64_t language_version) {
    sim_function *functions = calloc((size_t)find_functions(source, NULL) + 1, sizeof *functions);
    if (!functions) {
        sim_refuse(source, 0, "out of memory");
        return;
    }

    const int count = find_functions(source, functions);
    sim_mark_flow(source, functions, count);
    for (int i = 0; i < count; i++) sim_add_entry(source, &functions[i]);
    for (int at = 0; at < source->count; at++) translate_word(source, at, language_version);
    for (int i = 0; i < count; i++)
        for (int at = functions[i].body; at < sim_skip(source, functions[i].body); at++) check_cast(source, at);
    free(functions);
}

bool sim_translate(const char *text, uint64_t language_version, FILE *out, FILE *log) {
    sim_source source = sim_read_source(text, log);
    if (!source.failed) translate(&source, language_version);
    if (!source.failed) sim_write_source(&source, out);
    sim_free_source(&source);
    return !source.failed;
}
