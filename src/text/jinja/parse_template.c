// Parsing a template's text and tags, with the white space rules of trim_blocks and lstrip_blocks.
#include "text/jinja/internal.h"

static bool take(wk_parser *parser, const char *text) {
    if (strncmp(parser->at, text, strlen(text)) != 0) return false;
    parser->at += strlen(text);
    return true;
}

// Takes the end of a tag, such as "%}" or "-}}", and the white space that goes with it.
static void close_tag(wk_parser *parser, const char *closing) {
    const bool is_block = *closing != '}';

    wk_parser_skip_spaces(parser);
    const bool strips = take(parser, "-");
    const bool keeps = !strips && is_block && take(parser, "+");
    if (!take(parser, closing)) wk_parser_fail(parser);

    if (strips)
        wk_parser_skip_spaces(parser);
    else if (is_block && !keeps && *parser->at == '\n')
        wk_parser_advance(parser, parser->at + 1);
}

static void skip_comment(wk_parser *parser) {
    const char *end = strstr(parser->at, "#}");
    if (!end) wk_jinja_fail(parser->jinja, WK_CORRUPT, "a comment has no end");

    wk_parser_advance(parser, end > parser->at && strchr("+-", end[-1]) ? end - 1 : end);
    close_tag(parser, "#}");
}

// Takes the plain text up to the next tag or the end, less the white space that the tag removes.
static wk_span parse_text(wk_parser *parser) {
    const char *tag = parser->at;
    while (*tag && !(*tag == '{' && tag[1] && strchr("{%#", tag[1]))) tag++;

    const wk_span text = {parser->at, (size_t)(tag - parser->at)};
    wk_parser_advance(parser, tag);
    if (!*tag) return text;

    const wk_span stripped = wk_python_strip(parser->jinja, text, NULL, false, true);
    if (tag[2] == '-') return stripped;
    if (tag[1] == '{' || tag[2] == '+') return text;

    // A block or comment that is the first thing on its line loses its indent.
    size_t length = text.length;
    while (length > stripped.length && text.data[length - 1] != '\n') length--;
    const char *indent = text.data + length;
    return indent == parser->start || indent[-1] == '\n' ? wk_span_part(text, 0, length) : text;
}

static wk_node *parse_statements(wk_parser *parser, const char *enders, wk_span *ender);

// Ends an opening tag, and parses the statements up to and including the tag `ender`.
static wk_node *parse_body(wk_parser *parser, const char *ender) {
    wk_span found;
    close_tag(parser, "%}");
    wk_node *body = parse_statements(parser, ender, &found);
    close_tag(parser, "%}");
    return body;
}

static wk_node *parse_if(wk_parser *parser) {
    wk_node *node = wk_new_node(parser, WK_NODE_IF, wk_parse_condition(parser), NULL);
    close_tag(parser, "%}");

    wk_span ender;
    node->second = parse_statements(parser, "elif else endif", &ender);

    wk_jinja_descend(parser->jinja);
    if (wk_span_is(ender, "elif"))
        node->third = parse_if(parser);
    else if (wk_span_is(ender, "else"))
        node->third = parse_body(parser, "endif");
    else
        close_tag(parser, "%}");
    parser->jinja->depth--;
    return node;
}

static wk_node *parse_target(wk_parser *parser) {
    wk_node *target = wk_new_node(parser, WK_NODE_VARIABLE, NULL, NULL);
    target->name = wk_parse_name(parser);
    if (wk_span_is_among(target->name, "loop true True false False none None"))
        wk_jinja_fail(parser->jinja, WK_UNSUPPORTED, "assigning to \"%.*s\" is not supported", WK_SHOW(target->name));
    return target;
}

static wk_node *parse_for(wk_parser *parser) {
    wk_node *node = wk_new_node(parser, WK_NODE_FOR, NULL, NULL);
    node->arguments = parse_target(parser);
    for (wk_node *last = node->arguments; wk_parser_accept(parser, ","); last = last->next)
        last->next = parse_target(parser);

    wk_parser_expect(parser, "in");
    node->first = wk_parse_condition(parser);
    if (wk_parser_accept(parser, "if")) node->third = wk_parse_expression(parser);
    node->second = parse_body(parser, "endfor");
    return node;
}

static wk_node *parse_set(wk_parser *parser) {
    wk_node *target = parse_target(parser);
    if (wk_parser_accept(parser, ".")) {
        target = wk_new_node(parser, WK_NODE_ATTRIBUTE, target, NULL);
        target->name = wk_parse_name(parser);
    }
    if (!wk_parser_accept(parser, "="))
        wk_jinja_fail(parser->jinja, WK_UNSUPPORTED, "the tag \"set\" is supported only as name = value");

    wk_node *node = wk_new_node(parser, WK_NODE_SET, target, wk_parse_expression(parser));
    close_tag(parser, "%}");
    return node;
}

static wk_node *parse_block(wk_parser *parser, wk_span name) {
    if (wk_span_is(name, "if")) return parse_if(parser);
    if (wk_span_is(name, "for")) return parse_for(parser);
    if (wk_span_is(name, "set")) return parse_set(parser);

    // transformers' mark for the assistant's part, which only training reads.
    if (wk_span_is(name, "generation"))
        return wk_new_node(parser, WK_NODE_SCOPE, parse_body(parser, "endgeneration"), NULL);
    wk_jinja_fail(parser->jinja, WK_UNSUPPORTED, "the tag \"%.*s\" is not supported here", WK_SHOW(name));
}

// Parses up to a tag that is among `enders`, and takes its name. With no enders, parses to the end of the source.
static wk_node *parse_statements(wk_parser *parser, const char *enders, wk_span *ender) {
    wk_node head = {0};
    wk_node *last = &head;
    wk_jinja_descend(parser->jinja);

    for (;;) {
        const wk_span text = parse_text(parser);
        if (text.length) {
            last = last->next =
                wk_new_node(parser, WK_NODE_PRINT, wk_new_node(parser, WK_NODE_CONSTANT, NULL, NULL), NULL);
            last->first->value = wk_string_value(text);
        }
        if (!*parser->at && *enders) wk_parser_fail(parser);
        if (!*parser->at) break;

        const char kind = parser->at[1];
        parser->at += parser->at[2] == '-' || parser->at[2] == '+' ? 3 : 2;
        if (kind == '#') {
            skip_comment(parser);
        } else if (kind == '{') {
            last = last->next = wk_new_node(parser, WK_NODE_PRINT, wk_parse_expression(parser), NULL);
            close_tag(parser, "}}");
        } else {
            *ender = wk_parse_name(parser);
            if (wk_span_is_among(*ender, enders)) break;
            last = last->next = parse_block(parser, *ender);
        }
    }

    parser->jinja->depth--;
    return head.next;
}

const wk_node *wk_jinja_parse(wk_jinja *jinja, wk_span source) {
    if (source.length > WK_JINJA_MAX_SOURCE_BYTES)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "it is longer than %d bytes", WK_JINJA_MAX_SOURCE_BYTES);
    if (memchr(source.data, '\0', source.length)) wk_jinja_fail(jinja, WK_CORRUPT, "it holds a NUL byte");

    // Jinja reads every kind of line end as "\n", and drops the last.
    char *text = wk_jinja_allocate(jinja, source.length + 1, 1);
    size_t length = 0;
    for (size_t i = 0; i < source.length; i++) {
        if (source.data[i] == '\n' && i > 0 && source.data[i - 1] == '\r') continue;
        text[length++] = (char)(source.data[i] == '\r' ? '\n' : source.data[i]);
    }
    if (length && text[length - 1] == '\n') text[--length] = '\0';

    wk_parser parser = {jinja, text, text, text + length};
    wk_span ender;
    return parse_statements(&parser, "", &ender);
}
