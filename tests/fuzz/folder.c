// Turning one input into the files of a folder.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz/fuzz.h"

#define MARK "\n==> "
#define MODULE "module"

// An input can write no other files than these.
static const char *const names[] = {
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "config_sentence_transformers.json",
    "generation_config.json",
    "merges.txt",
    "model-00002-of-00002.gguf",
    "model.safetensors",
    "model.safetensors.index.json",
    "module/config.json",
    "module/model.safetensors",
    "modules.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
    "shard.safetensors",
    "special_tokens_map.json",
    "tokenizer.bin",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
};

static char scratch[PATH_MAX / 2];

static const char *name_at(const char *start, const char *end) {
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const size_t length = strlen(names[i]);
        if ((size_t)(end - start) > length && start[length] == '\n' && memcmp(start, names[i], length) == 0)
            return names[i];
    }
    return NULL;
}

folder split_folder(const target *chosen, bytes input) {
    folder result = {.files = {{chosen->main_file, input}}, .count = 1};
    const char *end = input.data + input.count;

    for (const char *at = input.data; result.count < MOST_FILES;) {
        const char *mark = memmem(at, (size_t)(end - at), MARK, strlen(MARK));
        if (!mark) break;

        at = mark + strlen(MARK);
        const char *name = name_at(at, end);
        if (!name) continue;

        at += strlen(name) + 1;
        result.files[result.count - 1].contents.count -= (size_t)(end - mark);
        result.files[result.count].name = name;
        result.files[result.count++].contents = (bytes){at, (size_t)(end - at)};
    }
    return result;
}

typedef struct path {
    char text[PATH_MAX];
} path;

static path path_of(const char *name) {
    path result;
    snprintf(result.text, sizeof result.text, "%s/%s", scratch, name);
    return result;
}

static void remove_scratch(void) {
    rmdir(path_of(MODULE).text);
    rmdir(scratch);
}

static void make_scratch(void) {
    const char *parent = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/wick-fuzz-XXXXXX", parent ? parent : "/tmp");
    require(mkdtemp(scratch) && mkdir(path_of(MODULE).text, 0700) == 0, "a temporary folder can be made");
    atexit(remove_scratch);
}

static void write_file(const char *name, bytes contents) {
    const int file = open(path_of(name).text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    require(file >= 0 && write(file, contents.data, contents.count) == (ssize_t)contents.count, "a file is written");
    close(file);
}

// The system gives out the lowest descriptor that is free.
static int free_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

bool run_on_files(const target *chosen, bytes input) {
    if (!*scratch) make_scratch();

    const folder all = split_folder(chosen, input);
    for (int i = 0; i < all.count; i++) write_file(all.files[i].name, all.files[i].contents);

    const int descriptor = free_descriptor();
    const wk_scope scope = wk_scope_begin();
    const bool taken = chosen->use(path_of(chosen->main_file).text);
    wk_scope_end(scope);
    require(free_descriptor() == descriptor, "no file is left open");

    for (int i = 0; i < all.count; i++) unlink(path_of(all.files[i].name).text);
    return taken;
}
