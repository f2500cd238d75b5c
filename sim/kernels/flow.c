// Adds the marks by which threads that have diverged are brought together again.
//
// A GPU runs a SIMD-group in step, so an operation's active lanes are those that reach it in the same call and the same
// round of each loop. Fibers run apart, so each one counts its rounds and statements, and the scheduler lets those
// furthest behind go first. Only code that may wait is marked, judging by the names that it calls. Within one
// statement, operations are taken to run in the order in which they start.
#include "translate.h"

#include <string.h>

typedef struct flow {
    sim_source *source;
    const sim_function *functions;
    int count;
} flow;

static bool call_waits(const flow *f, int at) {
    const sim_token *name = &f->source->tokens[at];
    if (!sim_is_name(f->source, at) || !sim_is(f->source, at + 1, "( <")) return false;
    if (strncmp(name->text, "simd_", strlen("simd_")) == 0) return true;
    if (sim_is(f->source, at,
               "threadgroup_barrier simdgroup_barrier simdgroup_load simdgroup_store simdgroup_multiply "
               "simdgroup_multiply_accumulate"))
        return true;

    for (int i = 0; i < f->count; i++) {
        const sim_token *other = &f->source->tokens[f->functions[i].name];
        if (f->functions[i].waits && other->length == name->length &&
            memcmp(other->text, name->text, (size_t)name->length) == 0)
            return true;
    }
    return false;
}

static bool may_wait(const flow *f, int at, int end) {
    while (at < end && !call_waits(f, at)) at++;
    return at < end;
}

// Where the statement that an `if`, a loop or a `switch` governs starts.
static int governed_by(const sim_source *source, int keyword) {
    if (sim_is(source, keyword, "do")) return keyword + 1;
    return sim_skip(source, keyword + 1 + sim_is(source, keyword + 1, "constexpr"));
}

// A label counts as a statement of its own. Nothing runs past `limit`, however malformed.
static int end_of_statement(const sim_source *source, int at, int limit) {
    if (at >= limit) return limit;
    if (sim_is(source, at, "{")) return sim_skip(source, at);

    if (sim_is(source, at, "if for while switch do")) {
        const int end = end_of_statement(source, governed_by(source, at), limit);
        if (sim_is(source, at, "if") && sim_is(source, end, "else")) return end_of_statement(source, end + 1, limit);
        if (!sim_is(source, at, "do")) return end;
        at = end;
    }
    const int last = sim_find(source, at, limit, sim_is(source, at, "case default") ? ":" : ";");
    return last < limit ? last + 1 : limit;
}

static void mark_statement(const flow *f, int at, int end);

// The statement after one that waits is marked too, so that no thread keeps the position of a branch it has left.
static void mark_block(const flow *f, int brace) {
    const int limit = f->source->tokens[brace].partner;
    bool follows_wait = false;
    for (int at = brace + 1; at < limit;) {
        const int end = end_of_statement(f->source, at, limit);
        const bool waits = may_wait(f, at, end);
        if (waits || follows_wait) sim_put_before(f->source, at, "__frame.at(%d); ", at);
        if (waits) mark_statement(f, at, end);
        follows_wait = waits;
        at = end;
    }
}

static void mark_governed(const flow *f, int at, int end, const char *opening) {
    if (at >= end) return;

    sim_put_before(f->source, at, "{ %s__frame.at(%d); ", opening, at);
    if (may_wait(f, at, end)) mark_statement(f, at, end);
    sim_put_after(f->source, end - 1, " }");
}

static void mark_statement(const flow *f, int at, int end) {
    sim_source *source = f->source;
    if (sim_is(source, at, "{")) mark_block(f, at);
    if (!sim_is(source, at, "if for while switch do")) return;

    const int inner = governed_by(source, at);
    const int inner_end = end_of_statement(source, inner, end);
    if (sim_is(source, at, "switch")) {
        mark_statement(f, inner, inner_end);
    } else if (sim_is(source, at, "if")) {
        mark_governed(f, inner, inner_end, "");
        mark_governed(f, inner_end + 1, end, "");
    } else {
        sim_put_before(source, at, "{ __sim::frame __frame; ");
        mark_governed(f, inner, inner_end, "__sim::round __round{__frame}; ");
        sim_put_after(source, end - 1, " }");
    }
}

void sim_mark_flow(sim_source *source, sim_function *functions, int count) {
    const flow f = {source, functions, count};
    for (bool grew = true; grew;) {
        grew = false;
        for (sim_function *function = functions; function < functions + count; function++) {
            if (function->waits || sim_find(source, function->first, function->name, "constexpr") < function->name)
                continue;
            function->waits = may_wait(&f, function->body, sim_skip(source, function->body));
            grew |= function->waits;
        }
    }

    for (int i = 0; i < count; i++) {
        if (!functions[i].waits) continue;
        sim_put_after(source, functions[i].body, " __sim::frame __frame;");
        mark_block(&f, functions[i].body);
    }
}
