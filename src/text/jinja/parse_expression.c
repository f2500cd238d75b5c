// Parsing Jinja's expressions, straight from the characters, with Jinja's precedence.
#include "text/jinja/internal.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

wk_node *wk_new_node(const wk_parser *parser, wk_node_kind kind, wk_node *first, wk_node *second) {
    wk_node *node = wk_jinja_allocate(parser->jinja, 1, sizeof *node);
    *node = (wk_node){.kind = kind, .line = parser->jinja->line, .first = first, .second = second};
    return node;
}

void wk_parser_advance(wk_parser *parser, const char *to) {
    for (; parser->at < to; parser->at++) parser->jinja->line += *parser->at == '\n';
}

void wk_parser_skip_spaces(wk_parser *parser) {
    const wk_span rest = {parser->at, (size_t)(parser->end - parser->at)};
    wk_parser_advance(parser, wk_python_strip(parser->jinja, rest, NULL, true, false).data);
}

void wk_parser_fail(wk_parser *parser) {
    if (!*parser->at) wk_jinja_fail(parser->jinja, WK_CORRUPT, "it ends early");

    const wk_span shown = {parser->at, wk_utf8_valid_length(parser->at, strnlen(parser->at, 24))};
    wk_jinja_fail(parser->jinja, WK_UNSUPPORTED, "the syntax at \"%.*s\" is wrong or not supported", WK_SHOW(shown));
}

// The word, number or symbol that comes next. The ends of tags count as symbols, except for "}}", which may also close
// two mappings.
static wk_span peek(wk_parser *parser) {
    static const char *const symbols[] = {"-%}", "+%}", "-}}", "%}", "==", "!=", "<=", ">=", "//", "**"};

    wk_parser_skip_spaces(parser);
    const size_t word_length = strspn(parser->at, NAME_CHARACTERS);
    if (word_length) return (wk_span){parser->at, word_length};

    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++)
        if (strncmp(parser->at, symbols[i], strlen(symbols[i])) == 0) return wk_span_of(symbols[i]);
    return (wk_span){parser->at, *parser->at ? 1 : 0};
}

bool wk_parser_accept(wk_parser *parser, const char *token) {
    if (!wk_span_is(peek(parser), token)) return false;
    parser->at += strlen(token);
    return true;
}

void wk_parser_expect(wk_parser *parser, const char *token) {
    if (!wk_parser_accept(parser, token)) wk_parser_fail(parser);
}

static bool is_name(wk_span token) {
    return token.length && strchr(NAME_CHARACTERS, *token.data) && !strchr(DIGITS, *token.data);
}

wk_span wk_parse_name(wk_parser *parser) {
    const wk_span name = peek(parser);
    if (!is_name(name)) wk_parser_fail(parser);
    parser->at += name.length;
    return name;
}

static wk_node *constant(const wk_parser *parser, wk_value value) {
    wk_node *node = wk_new_node(parser, WK_NODE_CONSTANT, NULL, NULL);
    node->value = value;
    return node;
}

// Takes the escape at the parser's place, and returns its character.
static int32_t parse_escape(wk_parser *parser) {
    static const char letters[] = "ntr\\'\"";
    static const char meanings[] = "\n\t\r\\'\"";

    const char letter = parser->at[1];
    const char *found = letter ? strchr(letters, letter) : NULL;
    if (found) {
        parser->at += 2;
        return meanings[found - letters];
    }

    char digits[9] = {0};
    const size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!count || strspn(parser->at + 2, DIGITS "abcdefABCDEF") < count) wk_parser_fail(parser);
    memcpy(digits, parser->at + 2, count);

    const int32_t code = (int32_t)strtoul(digits, NULL, 16);
    if (!utf8proc_codepoint_valid(code)) wk_parser_fail(parser);
    parser->at += 2 + count;
    return code;
}

static wk_value parse_string(wk_parser *parser) {
    const char *end = parser->at + 1;
    while (*end && *end != *parser->at) end += *end == '\\' && end[1] ? 2 : 1;
    if (!*end) wk_parser_fail(parser);

    char *text = wk_jinja_allocate(parser->jinja, (size_t)(end - parser->at), 1);
    size_t length = 0;
    for (parser->at++; parser->at < end;) {
        if (*parser->at == '\\') {
            length += (size_t)utf8proc_encode_char(parse_escape(parser), (utf8proc_uint8_t *)text + length);
        } else {
            text[length++] = *parser->at;
            wk_parser_advance(parser, parser->at + 1);
        }
    }
    parser->at++;
    return wk_string_value((wk_span){text, length});
}

// Strings side by side are one string.
static wk_node *parse_strings(wk_parser *parser) {
    wk_value text = parse_string(parser);
    while (wk_span_is_among(peek(parser), "' \""))
        text = wk_value_operate(parser->jinja, wk_span_of("+"), text, parse_string(parser));
    return constant(parser, text);
}

static wk_node *parse_integer(wk_parser *parser) {
    enum { MOST_DIGITS = 18 };

    const wk_span token = peek(parser);
    const bool is_plain = token.length && strspn(token.data, DIGITS) == token.length && token.length <= MOST_DIGITS;
    if (!is_plain || token.data[token.length] == '.' || (token.length > 1 && *token.data == '0'))
        wk_parser_fail(parser);

    parser->at += token.length;
    return constant(parser, wk_integer_value(strtoll(token.data, NULL, 10)));
}

static wk_span parse_keyword(wk_parser *parser) {
    if (!is_name(peek(parser))) return (wk_span){0};

    const char *start = parser->at;
    const int line = parser->jinja->line;
    const wk_span name = wk_parse_name(parser);
    if (wk_parser_accept(parser, "=")) return name;

    parser->at = start;
    parser->jinja->line = line;
    return (wk_span){0};
}

// Fills a node's arguments from a list with commas, up to `closing`.
static wk_node *parse_arguments(wk_parser *parser, wk_node *node, const char *closing) {
    const bool takes_keywords =
        node->kind == WK_NODE_CALL || node->kind == WK_NODE_FILTER || node->kind == WK_NODE_TEST;

    for (wk_node **link = &node->arguments; !wk_parser_accept(parser, closing); link = &(*link)->next) {
        const wk_span keyword = takes_keywords ? parse_keyword(parser) : (wk_span){0};
        *link = wk_parse_expression(parser);
        (*link)->keyword = keyword;

        if (node->kind == WK_NODE_MAPPING) {
            wk_parser_expect(parser, ":");
            link = &(*link)->next;
            *link = wk_parse_expression(parser);
        }
        if (!wk_span_is(peek(parser), closing)) wk_parser_expect(parser, ",");
    }
    return node;
}

static wk_node *parse_parentheses(wk_parser *parser) {
    wk_node *inner = wk_parse_expression(parser);
    if (wk_parser_accept(parser, ")")) return inner;

    wk_parser_expect(parser, ",");
    wk_node *tuple = parse_arguments(parser, wk_new_node(parser, WK_NODE_TUPLE, NULL, NULL), ")");
    inner->next = tuple->arguments;
    tuple->arguments = inner;
    return tuple;
}

static wk_node *parse_primary(wk_parser *parser) {
    if (wk_parser_accept(parser, "(")) return parse_parentheses(parser);
    if (wk_parser_accept(parser, "["))
        return parse_arguments(parser, wk_new_node(parser, WK_NODE_LIST, NULL, NULL), "]");
    if (wk_parser_accept(parser, "{"))
        return parse_arguments(parser, wk_new_node(parser, WK_NODE_MAPPING, NULL, NULL), "}");
    if (wk_span_is_among(peek(parser), "' \"")) return parse_strings(parser);
    if (!is_name(peek(parser))) return parse_integer(parser);

    const wk_span name = wk_parse_name(parser);
    if (wk_span_is_among(name, "none None")) return constant(parser, (wk_value){.kind = WK_VALUE_NONE});
    if (wk_span_is_among(name, "true True")) return constant(parser, wk_boolean_value(true));
    if (wk_span_is_among(name, "false False")) return constant(parser, wk_boolean_value(false));

    wk_node *variable = wk_new_node(parser, WK_NODE_VARIABLE, NULL, NULL);
    variable->name = name;
    return variable;
}

static wk_node *parse_bound(wk_parser *parser) {
    const bool is_omitted = wk_span_is_among(peek(parser), ": ]");
    return is_omitted ? constant(parser, (wk_value){.kind = WK_VALUE_NONE}) : wk_parse_expression(parser);
}

static wk_node *parse_subscript(wk_parser *parser, wk_node *subject) {
    wk_node *start = parse_bound(parser);
    if (wk_parser_accept(parser, "]")) return wk_new_node(parser, WK_NODE_INDEX, subject, start);

    wk_parser_expect(parser, ":");
    start->next = parse_bound(parser);
    if (!wk_span_is(peek(parser), "]")) wk_parser_expect(parser, ":");
    start->next->next = parse_bound(parser);
    wk_parser_expect(parser, "]");

    wk_node *slice = wk_new_node(parser, WK_NODE_SLICE, subject, NULL);
    slice->arguments = start;
    return slice;
}

static wk_node *parse_named(wk_parser *parser, wk_node_kind kind, wk_node *subject) {
    wk_node *node = wk_new_node(parser, kind, subject, NULL);
    node->name = wk_parse_name(parser);
    return kind != WK_NODE_ATTRIBUTE && wk_parser_accept(parser, "(") ? parse_arguments(parser, node, ")") : node;
}

static wk_node *parse_postfix(wk_parser *parser) {
    for (wk_node *node = parse_primary(parser);;) {
        if (wk_parser_accept(parser, "."))
            node = parse_named(parser, WK_NODE_ATTRIBUTE, node);
        else if (wk_parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (wk_parser_accept(parser, "("))
            node = parse_arguments(parser, wk_new_node(parser, WK_NODE_CALL, node, NULL), ")");
        else
            return node;
    }
}

static wk_node *operation(const wk_parser *parser, wk_span symbol, wk_node *left, wk_node *right) {
    wk_node *node = wk_new_node(parser, WK_NODE_OPERATOR, left, right);
    node->name = symbol;
    return node;
}

static wk_node *parse_test(wk_parser *parser, wk_node *subject) {
    const bool is_negated = wk_parser_accept(parser, "not");
    wk_node *test = parse_named(parser, WK_NODE_TEST, subject);

    // One argument may follow without parentheses.
    const wk_span next = peek(parser);
    const bool starts_value = next.length && strchr(NAME_CHARACTERS "'\"[{", *next.data);
    if (!test->arguments && starts_value && !wk_span_is_among(next, "and or else")) {
        wk_jinja_descend(parser->jinja);
        test->arguments = parse_postfix(parser);
        parser->jinja->depth--;
    }
    return is_negated ? wk_new_node(parser, WK_NODE_NOT, test, NULL) : test;
}

static wk_node *parse_filtered(wk_parser *parser) {
    const bool is_negative = wk_parser_accept(parser, "-");
    wk_node *node = parse_postfix(parser);
    if (is_negative) node = operation(parser, wk_span_of("-"), constant(parser, wk_integer_value(0)), node);

    for (;;) {
        if (wk_parser_accept(parser, "|"))
            node = parse_named(parser, WK_NODE_FILTER, node);
        else if (wk_parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

// From the loosest binding to the tightest.
enum { OR, AND, COMPARISON, SUM, CONCATENATION, PRODUCT, LEVEL_COUNT };
static const char *const operators[LEVEL_COUNT] = {"or", "and", "== != < <= > >= in not", "+ -", "~", "* / // %"};

static wk_node *parse_level(wk_parser *parser, int level) {
    if (level == LEVEL_COUNT) return parse_filtered(parser);
    if (level == COMPARISON && wk_parser_accept(parser, "not")) {
        wk_jinja_descend(parser->jinja);
        wk_node *operand = parse_level(parser, level);
        parser->jinja->depth--;
        return wk_new_node(parser, WK_NODE_NOT, operand, NULL);
    }

    wk_node *node = parse_level(parser, level + 1);
    while (wk_span_is_among(peek(parser), operators[level])) {
        const bool is_negated = wk_parser_accept(parser, "not");
        const wk_span symbol = peek(parser);
        if (is_negated && !wk_span_is(symbol, "in")) wk_parser_fail(parser);
        parser->at += symbol.length;

        node = operation(parser, symbol, node, parse_level(parser, level + 1));
        if (is_negated) node = wk_new_node(parser, WK_NODE_NOT, node, NULL);

        // Python gives a < b < c a meaning of its own. Stopping here makes it a syntax error.
        if (level == COMPARISON) break;
    }
    return node;
}

wk_node *wk_parse_condition(wk_parser *parser) {
    return parse_level(parser, OR);
}

wk_node *wk_parse_expression(wk_parser *parser) {
    wk_jinja_descend(parser->jinja);
    wk_node *node = wk_parse_condition(parser);
    while (wk_parser_accept(parser, "if")) {
        node = wk_new_node(parser, WK_NODE_CHOICE, wk_parse_condition(parser), node);
        if (wk_parser_accept(parser, "else")) node->third = wk_parse_expression(parser);
    }
    parser->jinja->depth--;
    return node;
}
