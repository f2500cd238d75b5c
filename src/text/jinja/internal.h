// What the files of the Jinja interpreter share: the tree, failures, and operations on values.
#ifndef WICK_TEXT_JINJA_INTERNAL_H
#define WICK_TEXT_JINJA_INTERNAL_H

#include "text/jinja/jinja.h"
#include "text/unicode.h"

// Arguments for "%.*s".
#define WK_SHOW(span) (int)((span).length < 400 ? (span).length : 400), (span).data

typedef enum wk_node_kind {
    WK_NODE_CONSTANT,  // `value`
    WK_NODE_VARIABLE,  // `name`
    WK_NODE_LIST,      // of `arguments`
    WK_NODE_TUPLE,     // of `arguments`
    WK_NODE_MAPPING,   // of `arguments`: keys and values in turn
    WK_NODE_ATTRIBUTE, // first.name
    WK_NODE_INDEX,     // first[second]
    WK_NODE_SLICE,     // first[a:b:c], with three `arguments`
    WK_NODE_CALL,      // first(arguments)
    WK_NODE_FILTER,    // first | name(arguments)
    WK_NODE_TEST,      // first is name(arguments)
    WK_NODE_NOT,       // not first
    WK_NODE_OPERATOR,  // first name second
    WK_NODE_CHOICE,    // second if first else third

    WK_NODE_PRINT, // {{ first }}, or plain text
    WK_NODE_IF,    // if first, the statements second, else third
    WK_NODE_FOR,   // for arguments in first if third, the statements second
    WK_NODE_SET,   // set first = second
    WK_NODE_SCOPE, // the statements first, in a scope of their own
} wk_node_kind;

struct wk_node {
    wk_node_kind kind;
    int line;
    wk_span name;
    wk_span keyword; // of an argument that is given by name
    wk_value value;
    wk_node *first;
    wk_node *second;
    wk_node *third;
    wk_node *arguments;
    wk_node *next; // statement or argument
};

// Ends the run with a message that gives the template's line.
_Noreturn void wk_jinja_fail(wk_jinja *jinja, wk_status status, const char *format, ...) WK_PRINTF(3);

// Ends the run because `action`, such as "adding", is not supported for this value.
_Noreturn void wk_jinja_refuse(wk_jinja *jinja, const char *action, wk_value value);

// Counts work against the limit. A step is as much work as evaluating a constant, and all else is charged in
// proportion, so that no template can hold a program up for long.
enum { WK_STEP_BYTES = 16, WK_ALLOCATION_STEPS = 4, WK_CALL_STEPS = 8 };
void wk_jinja_charge(wk_jinja *jinja, size_t steps);

// Goes one level deeper, within the limit. The caller lowers `depth` again.
void wk_jinja_descend(wk_jinja *jinja);

// Reads a template's source, which has a NUL at its end and nowhere else.
typedef struct wk_parser {
    wk_jinja *jinja;
    const char *start;
    const char *at;
    const char *end;
} wk_parser;

wk_node *wk_new_node(const wk_parser *parser, wk_node_kind kind, wk_node *first, wk_node *second);
void wk_parser_advance(wk_parser *parser, const char *to);
void wk_parser_skip_spaces(wk_parser *parser);
_Noreturn void wk_parser_fail(wk_parser *parser);

// Each skips spaces and takes a word or a symbol.
bool wk_parser_accept(wk_parser *parser, const char *token);
void wk_parser_expect(wk_parser *parser, const char *token);
wk_span wk_parse_name(wk_parser *parser);

// An expression with or without the "a if b else c" form at its top.
wk_node *wk_parse_expression(wk_parser *parser);
wk_node *wk_parse_condition(wk_parser *parser);

// Python's meaning of the basic operations.
bool wk_value_truth(wk_jinja *jinja, wk_value value);
wk_span wk_value_text(wk_jinja *jinja, wk_value value);
wk_value wk_value_items(wk_jinja *jinja, wk_value value);
wk_value wk_value_join(wk_jinja *jinja, wk_value items, wk_span separator);
wk_value wk_value_operate(wk_jinja *jinja, wk_span symbol, wk_value left, wk_value right);
wk_value wk_value_attribute(wk_jinja *jinja, wk_value value, wk_span name);
wk_value wk_value_index(wk_jinja *jinja, wk_value value, wk_value index);
wk_value wk_value_slice(wk_jinja *jinja, wk_value value, const wk_value bounds[3]);

// Python's str.strip() and its one-sided forms. NULL `characters` means white space.
wk_span wk_python_strip(wk_jinja *jinja, wk_span text, const wk_span *characters, bool left, bool right);

// Built-ins. `arguments` is a list of those given by position.
wk_value wk_call_function(wk_jinja *jinja, wk_span name, wk_value arguments);
wk_value wk_call_method(wk_jinja *jinja, wk_span name, wk_value subject, wk_value arguments);
wk_value wk_call_filter(wk_jinja *jinja, wk_span name, wk_value subject, wk_value arguments);
bool wk_call_test(wk_jinja *jinja, wk_span name, wk_value subject, wk_value arguments);

#endif
