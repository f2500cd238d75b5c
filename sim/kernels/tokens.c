// Splits the preprocessor's output into tokens, and writes it out again with their edits.
#include "tokens.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static bool in_name(char c) {
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *end_of_token(const char *at) {
    if (isdigit((unsigned char)*at)) {
        while (in_name(*at) || *at == '.' || *at == '\'') at++;
        return at;
    }
    if (in_name(*at)) {
        while (in_name(*at)) at++;
        return at;
    }
    if (*at == '"' || *at == '\'') {
        const char quote = *at++;
        while (*at && *at != '\n' && *at != quote) at += at[0] == '\\' && at[1] ? 2 : 1;
        return *at == quote ? at + 1 : at;
    }
    return at + (starts_with(at, "::") || starts_with(at, "->") ? 2 : 1);
}

// A marker reads `# LINE "FILE" FLAGS`, and flag 3 means a system header.
static void read_marker(const char *marker, sim_token *place, bool *in_library) {
    char *rest;
    const long line = strtol(marker + 1, &rest, 10);
    if (!starts_with(rest, " \"")) return;

    const char *flags = end_of_token(rest + 1);
    place->line = (int)line - 1;
    place->file = rest + 2;
    *in_library = memchr(flags, '3', strcspn(flags, "\n")) != NULL;
}

// Counts the tokens, and stores them if there is somewhere to.
static int scan(const char *at, sim_token *tokens) {
    sim_token place = {.file = ""};
    bool in_library = false;
    int count = 0;

    for (; *at; at += *at == '\n', place.line++) {
        at += strspn(at, " \t");
        if (*at == '#') read_marker(at, &place, &in_library);
        if (*at == '#' || in_library) at += strcspn(at, "\n");

        while (*at && *at != '\n') {
            place.text = at;
            at = end_of_token(at);
            place.length = (int)(at - place.text);
            place.partner = count;
            if (tokens) tokens[count] = place;
            count++;
            at += strspn(at, " \t\r");
        }
    }
    if (tokens) tokens[count] = (sim_token){.text = at, .partner = count, .file = place.file, .line = place.line};
    return count;
}

// While a bracket is open, its `partner` is the open one around it.
static void pair_brackets(sim_source *source) {
    sim_token *tokens = source->tokens;
    int open = -1;
    for (int at = 0; at < source->count; at++) {
        if (sim_is(source, at, "( [ {")) {
            tokens[at].partner = open;
            open = at;
        } else if (sim_is(source, at, ") ] }")) {
            const char *opener = sim_is(source, at, ")") ? "(" : sim_is(source, at, "]") ? "[" : "{";
            if (open < 0 || !sim_is(source, open, opener)) {
                sim_refuse(source, at, "unmatched '%.*s'", SIM_SPELLING(source, at));
                return;
            }
            tokens[at].partner = open;
            open = tokens[open].partner;
            tokens[tokens[at].partner].partner = at;
        }
    }
    if (open >= 0) sim_refuse(source, open, "unmatched '%.*s'", SIM_SPELLING(source, open));
}

static void run_out_of_memory(sim_source *source) {
    fputs("error: out of memory\n", source->log);
    source->failed = true;
}

sim_source sim_read_source(const char *text, FILE *log) {
    sim_source source = {.text = text, .log = log};
    source.tokens = calloc((size_t)scan(text, NULL) + 1, sizeof *source.tokens);
    if (!source.tokens) {
        run_out_of_memory(&source);
        return source;
    }
    source.count = scan(text, source.tokens);
    pair_brackets(&source);
    return source;
}

// What lies between two tokens. The source's requests to unroll are dropped: they would cost compile time, and an
// edit may come between one and its loop.
static void write_gap(const char *at, const char *end, FILE *out) {
    static const char contraction[] = "#pragma METAL fp contract";
    sim_token place;
    bool in_library = false;

    while (at < end) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        const char *next = newline ? newline + 1 : end;
        const char *word = at + strspn(at, " \t");
        if (*word == '#') read_marker(word, &place, &in_library);

        if (newline && starts_with(word, contraction)) {
            fputs("#pragma clang fp contract", out);
            at = word + strlen(contraction);
        } else if (newline && !in_library &&
                   (starts_with(word, "#pragma unroll") || starts_with(word, "#pragma nounroll") ||
                    starts_with(word, "#pragma clang loop"))) {
            at = newline;
        }
        fwrite(at, 1, (size_t)(next - at), out);
        at = next;
    }
}

void sim_write_source(const sim_source *source, FILE *out) {
    const char *written = source->text;
    for (int at = 0; at <= source->count; at++) {
        const sim_token *token = &source->tokens[at];
        write_gap(written, token->text, out);
        written = token->text + token->length;

        if (token->before) fputs(token->before, out);
        if (token->replacement)
            fprintf(out, "%-*s", token->length, token->replacement);
        else
            fwrite(token->text, 1, (size_t)token->length, out);
        if (token->after) fputs(token->after, out);
    }
}

void sim_free_source(sim_source *source) {
    for (int at = 0; source->tokens && at <= source->count; at++) {
        free(source->tokens[at].before);
        free(source->tokens[at].after);
    }
    free(source->tokens);
}

bool sim_is(const sim_source *source, int at, const char *words) {
    if (at < 0 || at >= source->count) return false;

    const sim_token *token = &source->tokens[at];
    while (*words) {
        const size_t length = strcspn(words, " ");
        if (length == (size_t)token->length && memcmp(words, token->text, length) == 0) return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

bool sim_is_name(const sim_source *source, int at) {
    if (at < 0 || at >= source->count) return false;

    const char first = source->tokens[at].text[0];
    return in_name(first) && !isdigit((unsigned char)first);
}

int sim_skip(const sim_source *source, int at) {
    if (at >= source->count) return source->count;
    return (source->tokens[at].partner > at ? source->tokens[at].partner : at) + 1;
}

int sim_find(const sim_source *source, int at, int end, const char *words) {
    while (at < end && !sim_is(source, at, words)) at = sim_skip(source, at);
    return at < end ? at : end;
}

int sim_find_in_declaration(const sim_source *source, int at, int end, const char *words) {
    for (int depth = 0; at < end; at = sim_skip(source, at)) {
        if (depth <= 0 && sim_is(source, at, words)) return at;
        depth += sim_is(source, at, "<") - sim_is(source, at, ">");
    }
    return end;
}

__attribute__((format(printf, 3, 0))) static void append(sim_source *source, char **text, const char *format,
                                                         va_list arguments) {
    char *addition;
    if (vasprintf(&addition, format, arguments) < 0) {
        run_out_of_memory(source);
        return;
    }

    char *joined;
    if (asprintf(&joined, "%s%s", *text ? *text : "", addition) < 0) {
        run_out_of_memory(source);
    } else {
        free(*text);
        *text = joined;
    }
    free(addition);
}

void sim_put_before(sim_source *source, int at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(source, &source->tokens[at].before, format, arguments);
    va_end(arguments);
}

void sim_put_after(sim_source *source, int at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(source, &source->tokens[at].after, format, arguments);
    va_end(arguments);
}

void sim_refuse(sim_source *source, int at, const char *format, ...) {
    const sim_token *token = &source->tokens[at];
    fprintf(source->log, "%.*s:%d: error: ", (int)strcspn(token->file, "\""), token->file, token->line);

    va_list arguments;
    va_start(arguments, format);
    vfprintf(source->log, format, arguments);
    va_end(arguments);
    fputc('\n', source->log);
    source->failed = true;
}
