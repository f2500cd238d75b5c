// Walking a template's tree: variables and their scopes, expressions and statements.
#include "text/jinja/internal.h"

// Every name that transformers' Jinja defines, so that "is defined" is right even for those that cannot be called here.
#define GLOBAL_NAMES "raise_exception strftime_now namespace range dict cycler joiner lipsum self"

// What a loop's body sets lasts for that one pass.
typedef struct scope {
    wk_members variables;
    struct scope *outer;
    int level;
} scope;

typedef struct renderer {
    wk_jinja *jinja;
    const wk_members *given;
    wk_members deepest_reads; // for each given variable that was read: at what level, or 0 once the top has read it
    scope *innermost;
    bool in_loop_condition;
    wk_bytes *out;
} renderer;

static wk_value evaluate_fleeting(renderer *state, const wk_node *node);

// A result that may be stored. That rules out what Jinja would change later, as it is walked or as its loop moves on.
static wk_value evaluate(renderer *state, const wk_node *node) {
    const wk_value value = evaluate_fleeting(state, node);
    if (value.kind == WK_VALUE_ITERABLE || value.kind == WK_VALUE_LOOP)
        wk_jinja_refuse(state->jinja, "this use of", value);
    return value;
}

static bool holds(renderer *state, const wk_node *condition) {
    return wk_value_truth(state->jinja, evaluate(state, condition));
}

static wk_value look_up(renderer *state, wk_span name) {
    wk_jinja *jinja = state->jinja;
    const int level = state->innermost->level;
    wk_jinja_charge(jinja, (size_t)level / 2);
    for (const scope *place = state->innermost; place; place = place->outer) {
        const wk_value *value = wk_members_find(jinja, &place->variables, name);
        if (value) return *value;
    }

    const wk_value *given = wk_members_find(jinja, state->given, name);
    if (!given && !wk_span_is_among(name, GLOBAL_NAMES)) return (wk_value){.kind = WK_VALUE_UNDEFINED, .text = name};
    if (given && given->kind == WK_VALUE_UNKNOWN)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "it uses %.*s, which tokenizer_config.json does not give", WK_SHOW(name));

    const wk_value *deepest = wk_members_find(jinja, &state->deepest_reads, name);
    if (!deepest || level == 0 || (deepest->integer > 0 && deepest->integer < level))
        wk_members_set(jinja, &state->deepest_reads, name, wk_integer_value(level));
    return given ? *given : (wk_value){.kind = WK_VALUE_FUNCTION, .text = name};
}

static wk_value evaluate_list(renderer *state, const wk_node *first) {
    size_t count = 0;
    for (const wk_node *node = first; node; node = node->next) count++;

    const wk_value list = wk_new_list(state->jinja, count);
    wk_value *item = list.items;
    for (const wk_node *node = first; node; node = node->next) {
        if (node->keyword.data)
            wk_jinja_fail(state->jinja, WK_UNSUPPORTED, "the argument \"%.*s\" is not supported",
                          WK_SHOW(node->keyword));
        *item++ = evaluate(state, node);
    }
    return list;
}

static wk_value evaluate_mapping(renderer *state, const wk_node *node) {
    const wk_value mapping = wk_new_mapping(state->jinja);
    for (const wk_node *entry = node->arguments; entry; entry = entry->next->next) {
        const wk_value key = evaluate(state, entry);
        if (key.kind != WK_VALUE_STRING) wk_jinja_refuse(state->jinja, "a key that is", key);
        wk_members_set(state->jinja, mapping.members, key.text, evaluate(state, entry->next));
    }
    return mapping;
}

static wk_value evaluate_namespace(renderer *state, const wk_node *node) {
    wk_value space = wk_new_mapping(state->jinja);
    space.kind = WK_VALUE_NAMESPACE;
    for (const wk_node *argument = node->arguments; argument; argument = argument->next) {
        if (!argument->keyword.data)
            wk_jinja_fail(state->jinja, WK_UNSUPPORTED, "namespace() is supported only with named arguments");
        wk_members_set(state->jinja, space.members, argument->keyword, evaluate(state, argument));
    }
    return space;
}

static wk_value evaluate_call(renderer *state, const wk_node *node) {
    const wk_node *callee = node->first;
    if (callee->kind == WK_NODE_ATTRIBUTE) {
        const wk_value subject = evaluate(state, callee->first);
        return wk_call_method(state->jinja, callee->name, subject, evaluate_list(state, node->arguments));
    }

    const wk_value function = evaluate(state, callee);
    if (function.kind != WK_VALUE_FUNCTION) wk_jinja_refuse(state->jinja, "calling", function);
    if (wk_span_is(function.text, "namespace")) return evaluate_namespace(state, node);
    return wk_call_function(state->jinja, function.text, evaluate_list(state, node->arguments));
}

static wk_value evaluate_operator(renderer *state, const wk_node *node) {
    const wk_value left = evaluate(state, node->first);
    if (wk_span_is_among(node->name, "and or"))
        return wk_value_truth(state->jinja, left) == wk_span_is(node->name, "or") ? left
                                                                                  : evaluate(state, node->second);
    return wk_value_operate(state->jinja, node->name, left, evaluate_fleeting(state, node->second));
}

// The forms that act on a subject, which is evaluated before their arguments.
static wk_value evaluate_on_subject(renderer *state, const wk_node *node) {
    wk_jinja *jinja = state->jinja;
    const wk_value subject = evaluate_fleeting(state, node->first);

    if (node->kind == WK_NODE_ATTRIBUTE) return wk_value_attribute(jinja, subject, node->name);
    if (node->kind == WK_NODE_INDEX) return wk_value_index(jinja, subject, evaluate(state, node->second));

    const wk_value arguments = evaluate_list(state, node->arguments);
    if (node->kind == WK_NODE_SLICE) return wk_value_slice(jinja, subject, arguments.items);
    if (node->kind == WK_NODE_FILTER) return wk_call_filter(jinja, node->name, subject, arguments);
    return wk_boolean_value(wk_call_test(jinja, node->name, subject, arguments));
}

static wk_value evaluate_node(renderer *state, const wk_node *node) {
    switch (node->kind) {
    case WK_NODE_CONSTANT:
        return node->value;
    case WK_NODE_VARIABLE:
        return look_up(state, node->name);
    case WK_NODE_LIST:
    case WK_NODE_TUPLE: {
        wk_value list = evaluate_list(state, node->arguments);
        if (node->kind == WK_NODE_TUPLE) list.kind = WK_VALUE_ITERABLE;
        return list;
    }
    case WK_NODE_MAPPING:
        return evaluate_mapping(state, node);
    case WK_NODE_CALL:
        return evaluate_call(state, node);
    case WK_NODE_NOT:
        return wk_boolean_value(!holds(state, node->first));
    case WK_NODE_OPERATOR:
        return evaluate_operator(state, node);
    case WK_NODE_CHOICE:
        if (holds(state, node->first)) return evaluate(state, node->second);
        if (node->third) return evaluate(state, node->third);
        return (wk_value){.kind = WK_VALUE_UNDEFINED, .text = wk_span_of("an \"if\" with no \"else\"")};
    default:
        return evaluate_on_subject(state, node);
    }
}

static wk_value evaluate_fleeting(renderer *state, const wk_node *node) {
    state->jinja->line = node->line;
    wk_jinja_descend(state->jinja);
    const wk_value value = evaluate_node(state, node);
    state->jinja->depth--;

    if (value.kind == WK_VALUE_NAMESPACE && state->in_loop_condition)
        wk_jinja_refuse(state->jinja, "a loop's condition that reads", value);
    return value;
}

static void run_statements(renderer *state, const wk_node *node);

static void enter_scope(renderer *state, scope *inner) {
    *inner = (scope){.outer = state->innermost, .level = state->innermost->level + 1};
    state->innermost = inner;
}

// Several variables are parsed only so that a template may have them in a branch that is not taken.
static void bind_targets(renderer *state, const wk_node *targets, wk_value item) {
    if (targets->next) wk_jinja_fail(state->jinja, WK_UNSUPPORTED, "a loop with several variables is not supported");
    wk_members_set(state->jinja, &state->innermost->variables, targets->name, item);
}

// The items that pass a loop's condition. Jinja tests each just before its pass, so the condition must not read a
// namespace, which the body could change.
static wk_value filter_items(renderer *state, const wk_node *node, wk_value all) {
    wk_value kept = wk_new_list(state->jinja, all.count);
    kept.count = 0;

    state->in_loop_condition = true;
    for (size_t i = 0; i < all.count; i++) {
        bind_targets(state, node->arguments, all.items[i]);
        if (holds(state, node->third)) kept.items[kept.count++] = all.items[i];
    }
    state->in_loop_condition = false;
    return kept;
}

static void run_for(renderer *state, const wk_node *node) {
    wk_value loop = wk_value_items(state->jinja, evaluate_fleeting(state, node->first));

    scope pass;
    enter_scope(state, &pass);
    if (node->third) loop = filter_items(state, node, loop);

    loop.kind = WK_VALUE_LOOP;
    for (loop.integer = 0; loop.integer < (int64_t)loop.count; loop.integer++) {
        wk_member loop_member = {.name = wk_span_of("loop"), .value = loop};
        pass.variables = (wk_members){&loop_member, 1};
        bind_targets(state, node->arguments, loop.items[loop.integer]);
        run_statements(state, node->second);
    }
    state->innermost = pass.outer;
}

static void run_set(renderer *state, const wk_node *node) {
    wk_jinja *jinja = state->jinja;
    const wk_node *target = node->first;
    const wk_value value = evaluate(state, node->second);

    if (target->kind == WK_NODE_ATTRIBUTE) {
        const wk_value space = evaluate(state, target->first);
        if (space.kind != WK_VALUE_NAMESPACE) wk_jinja_refuse(jinja, "setting an attribute of", space);
        wk_members_set(jinja, space.members, target->name, value);
        return;
    }

    // Jinja settles scopes before it runs, and such a loop would have found the variable undefined.
    const wk_value *deepest = wk_members_find(jinja, &state->deepest_reads, target->name);
    if (deepest && deepest->integer > state->innermost->level)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "setting %.*s after a loop that reads it is not supported",
                      WK_SHOW(target->name));
    wk_members_set(jinja, &state->innermost->variables, target->name, value);
}

static void run_print(renderer *state, const wk_node *node) {
    const wk_span text = wk_value_text(state->jinja, evaluate(state, node->first));
    if (state->out->length + text.length > WK_JINJA_MAX_MEMORY)
        wk_jinja_fail(state->jinja, WK_UNSUPPORTED, "it prints more than %d MiB", WK_JINJA_MAX_MEMORY >> 20);
    wk_bytes_append_span(state->out, text);
}

static void run_scope(renderer *state, const wk_node *node) {
    scope inner;
    enter_scope(state, &inner);
    run_statements(state, node->first);
    state->innermost = inner.outer;
}

static void run_statements(renderer *state, const wk_node *node) {
    wk_jinja_descend(state->jinja);
    for (; node; node = node->next) {
        if (node->kind == WK_NODE_PRINT) run_print(state, node);
        if (node->kind == WK_NODE_IF) run_statements(state, holds(state, node->first) ? node->second : node->third);
        if (node->kind == WK_NODE_FOR) run_for(state, node);
        if (node->kind == WK_NODE_SET) run_set(state, node);
        if (node->kind == WK_NODE_SCOPE) run_scope(state, node);
    }
    state->jinja->depth--;
}

void wk_jinja_render(wk_jinja *jinja, const wk_node *tree, wk_members *variables, wk_bytes *out) {
    scope top = {0};
    renderer state = {.jinja = jinja, .given = variables, .innermost = &top, .out = out};
    run_statements(&state, tree);
}
