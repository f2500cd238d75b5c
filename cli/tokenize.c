// wick tokenize: the token ids of each text.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lines.h"
#include "output.h"
#include "session.h"

static wk_status print_ids(const int32_t *ids, size_t count, bool as_json) {
    if (as_json) {
        json_object *object = json_object_new_object();
        add_json_ids(object, "ids", ids, count);
        return print_json(object);
    }

    for (size_t i = 0; i < count; i++) printf("%s%" PRId32, i ? " " : "", ids[i]);
    putchar('\n');
    return flush_output();
}

static wk_status tokenize(void *context, line text) {
    const session *current = context;
    wk_encoding *encoding = wk_encode(current->tokenizer, text.text, text.length, NULL);
    if (!encoding) return wk_last_status();

    const wk_status status = print_ids(wk_encoding_ids(encoding), wk_encoding_length(encoding), current->given->json);
    wk_encoding_free(encoding);
    return status;
}

static wk_status run(const arguments *given) {
    session current = {.given = given};
    wk_status status = open_source(&current, given->model, false);
    if (status == WK_OK) status = open_tokenizer(&current);

    const text_list *sentences = &given->sentences;
    for (size_t i = 0; i < sentences->count && status == WK_OK; i++) {
        status = tokenize(&current, (line){.text = sentences->items[i], .length = strlen(sentences->items[i])});
        if (status != WK_OK) wk_fail(status, "sentence %zu: %s", i + 1, wk_last_error());
    }
    if (status == WK_OK && !sentences->count) status = for_each_line(given->input, tokenize, &current);

    close_session(&current);
    return status;
}

const command tokenize_command = {
    .name = "tokenize",
    .summary = "Prints the token ids of texts.\nThey include the special tokens that the tokenizer adds.",
    .example = "-s \"Hello, world\" --json",
    .groups = FLAGS_SENTENCES | FLAGS_SOURCE,
    .run = run,
};
