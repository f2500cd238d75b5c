// Preprocessed Metal source as a list of tokens, with edits that keep every token on its line.
#ifndef WICK_SIM_KERNELS_TOKENS_H
#define WICK_SIM_KERNELS_TOKENS_H

#include <stdbool.h>
#include <stdio.h>

typedef struct sim_token {
    const char *text;
    int length;
    int partner;      // of a bracket, the other one; of any other token, itself
    const char *file; // up to a quote
    int line;

    char *before;
    const char *replacement;
    char *after;
} sim_token;

// The simulator's own headers yield no tokens.
typedef struct sim_source {
    const char *text;
    sim_token *tokens; // with an empty one at `count`
    int count;
    bool failed;
    FILE *log;
} sim_source;

// The text must outlast the source. Problems go to `log`, and set `failed`.
sim_source sim_read_source(const char *text, FILE *log);
void sim_write_source(const sim_source *source, FILE *out);
void sim_free_source(sim_source *source);

// Whether the token is one of `words`, which spaces separate. False outside the source.
bool sim_is(const sim_source *source, int at, const char *words);
bool sim_is_name(const sim_source *source, int at);

// The token after this one or, for an opening bracket, after its partner.
int sim_skip(const sim_source *source, int at);

// The first of `words` from `at` that lies in no bracket, or else `end`.
int sim_find(const sim_source *source, int at, int end, const char *words);

// The same, passing over template arguments too.
int sim_find_in_declaration(const sim_source *source, int at, int end, const char *words);

// Each adds to the end of what is already on that side of the token.
__attribute__((format(printf, 3, 4))) void sim_put_before(sim_source *source, int at, const char *format, ...);
__attribute__((format(printf, 3, 4))) void sim_put_after(sim_source *source, int at, const char *format, ...);

__attribute__((format(printf, 3, 4))) void sim_refuse(sim_source *source, int at, const char *format, ...);

// The arguments for "%.*s".
#define SIM_SPELLING(source, at) (source)->tokens[at].length, (source)->tokens[at].text

#endif
