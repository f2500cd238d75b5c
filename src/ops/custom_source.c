// One pass over the source's tokens, which keeps each on its line.
#include "ops/custom_source.h"

#include <stdio.h>

#include "core/array.h"
#include "core/memory_stream.h"

enum { LONGEST_DECLARATION = 1024 };

static const char DIGITS[] = "0123456789";
static const char IN_NAMES[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
static const char BLANKS[] = " \t\n\f\v";

typedef struct token {
    const char *text;
    size_t length;
} token;

typedef struct scanner {
    const char *source;
    const char *file;
    int first_line;
    FILE *out;
    bool in_directive;
    bool has_conditionals; // so its brackets need not pair as written
    int parentheses;
    int braces;
    const char *outermost_brace;
} scanner;

bool wk_is_identifier(const char *text) {
    return *text && !strchr(DIGITS, *text) && text[strspn(text, IN_NAMES)] == '\0';
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is(token word, const char *text) {
    return word.length == strlen(text) && starts_with(word.text, text);
}

static bool is_comment(token word) {
    return starts_with(word.text, "//") || starts_with(word.text, "/*");
}

static bool starts_number(const char *at) {
    return strspn(at + (*at == '.'), DIGITS) > 0;
}

// A comment, a quotation or a run of blanks counts as one too. The last is empty.
static token token_at(const char *start) {
    const char *at = start;
    if (starts_with(at, "/*")) {
        const char *end = strstr(at + 2, "*/");
        at = end ? end + 2 : at + strlen(at);
    } else if (starts_with(at, "//") || *at == '"' || *at == '\'') {
        const int closer = *at == '/' ? '\n' : *at;
        for (at++; *at && *at != '\n' && *at != closer;) at += at[0] == '\\' && at[1] ? 2 : 1;
        at += *at == *start;
    } else if (starts_number(at)) {
        while (*at && (strchr(IN_NAMES, *at) || strchr(".'", *at) || (strchr("+-", *at) && strchr("eEpP", at[-1]))))
            at++;
    } else if (*at) {
        const size_t run = strspn(at, IN_NAMES) + strspn(at, " \t");
        at += starts_with(at, "\\\n") ? 2 : run > 0 ? run : 1;
    }
    return (token){start, (size_t)(at - start)};
}

static token next_word(token word) {
    do {
        word = token_at(word.text + word.length);
    } while (word.length > 0 && (strchr(BLANKS, *word.text) || is_comment(word)));
    return word;
}

static bool refuse(const scanner *scan, const char *at, const char *reason) {
    long line = scan->first_line;
    for (const char *before = scan->source; before < at; before++) line += *before == '\n';
    wk_fail(WK_INVALID, "%s:%ld: error: %s", scan->file, line, reason);
    return false;
}

// Metal refuses one outside a `kernel` function, and on CUDA each thread would get its own.
static bool declares_variable(const scanner *scan, token word) {
    const size_t reach = strnlen(word.text, LONGEST_DECLARATION);
    const char *line_end = scan->in_directive ? memchr(word.text, '\n', reach) : NULL;
    const char *end = line_end ? line_end : word.text + reach;

    word = next_word(word);
    if (strspn(word.text, IN_NAMES) == 0) return false;

    for (int angles = 0; word.text < end; word = next_word(word)) {
        angles += is(word, "<") - is(word, ">");
        if (angles < 0 || (angles == 0 && strchr("*&(){", *word.text))) return false;
        if (angles == 0 && strchr("[;,=", *word.text)) return true;
    }
    return false;
}

static bool check_word(scanner *scan, token word) {
    if (is(word, "kernel") && !scan->in_directive)
        return refuse(scan, word.text,
                      "leave out 'kernel' and the [[attributes]]: an op is a plain function of its tensors, its "
                      "parameters and a Thread");
    if (is(word, "double")) return refuse(scan, word.text, "Metal has no 'double'");
    if (is(word, "threadgroup") && scan->parentheses == 0 && declares_variable(scan, word))
        return refuse(scan, word.text,
                      "an op cannot declare a threadgroup variable; cast the Thread's threadgroup_memory, and give "
                      "the launch threadgroup_bytes");
    if (starts_with(word.text, "/*") && !strstr(word.text + 2, "*/"))
        return refuse(scan, word.text, "this comment has no end");
    if (scan->in_directive) return true;

    scan->parentheses += is(word, "(") - is(word, ")");
    if (is(word, "{") && scan->braces++ == 0) scan->outermost_brace = word.text;
    if (is(word, "}") && --scan->braces < 0 && !scan->has_conditionals)
        return refuse(scan, word.text, "this '}' closes nothing");
    return true;
}

// Metal reads 0.5 as a float, and CUDA as a double.
static bool lacks_suffix(token number) {
    const bool hexadecimal = starts_with(number.text, "0x") || starts_with(number.text, "0X");
    bool real = false;
    for (size_t i = 0; i < number.length; i++) real |= strchr(hexadecimal ? "pP" : ".eE", number.text[i]) != NULL;
    return real && strchr(".0123456789", number.text[number.length - 1]);
}

// Metal takes only UTF-8, and a comment may be in any encoding.
static void write_word(const scanner *scan, token word) {
    for (size_t i = 0; i < word.length; i++)
        fputc((unsigned char)word.text[i] >= 0x80 && is_comment(word) ? '?' : word.text[i], scan->out);
    if (starts_number(word.text) && lacks_suffix(word)) fputc('f', scan->out);
}

static bool scan_words(scanner *scan) {
    for (token word = token_at(scan->source); word.length > 0; word = token_at(word.text + word.length)) {
        if (is(word, "\n")) scan->in_directive = false;
        if (is(word, "#") && !scan->in_directive) {
            const token directive = next_word(word);
            scan->in_directive = true;
            scan->has_conditionals |= starts_with(directive.text, "if");

            // All of Metal's library is there already.
            if (is(directive, "include")) {
                const char *header = next_word(directive).text;
                if (!starts_with(header, "<metal_"))
                    return refuse(scan, word.text, "only Metal's own headers can be included");
                word = (token){header, strspn(header + 1, IN_NAMES) + 1};
                word.length += header[word.length] == '>';
                continue;
            }
        }

        if (!check_word(scan, word)) return false;
        write_word(scan, word);
    }
    return scan->braces <= 0 || scan->has_conditionals ||
           refuse(scan, scan->outermost_brace, "this '{' is never closed");
}

// Without a byte order mark, and with plain line ends.
static char *new_plain_text(const char *source) {
    if (starts_with(source, "\xef\xbb\xbf")) source += 3;

    char *text = calloc(strlen(source) + 1, 1);
    if (!text) return NULL;

    size_t length = 0;
    for (; *source; source++)
        if (!starts_with(source, "\r\n")) text[length++] = (char)(*source == '\r' ? '\n' : *source);
    return text;
}

// NVRTC copies the name into its assembly as it is, so escapes would not do.
static void write_line_marker(const scanner *scan) {
    fprintf(scan->out, "#line %d \"", scan->first_line);
    for (const unsigned char *at = (const unsigned char *)scan->file; *at; at++)
        fputc(*at < ' ' || *at > '~' || strchr("\"\\?", *at) ? '_' : *at, scan->out);
    fputs("\"\n", scan->out);
}

char *wk_prepare_custom_source(const char *source, const char *file, int first_line) {
    wk_memory_stream stream = {0};
    char *plain = new_plain_text(source);
    scanner scan = {plain, file, first_line, .out = plain ? wk_memory_stream_open(&stream) : NULL};
    if (!scan.out) {
        free(plain);
        wk_fail_host_memory();
        return NULL;
    }

    write_line_marker(&scan);
    const bool sound = scan_words(&scan);
    free(plain);

    char *text = wk_memory_stream_close(&stream);
    if (!text)
        wk_fail_host_memory();
    else if (sound)
        return text;
    free(text);
    return NULL;
}
