// What the scenarios share: handles that are opened until they are open, and looking at files with the faults held off.
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>

#include "core/hash.h"
#include "faults/scenario.h"
#include "hub/scratch.h"

enum { OPEN_FOLDERS = 16 };

wk_source *source_of(const char *name) {
    wk_source *source;
    while (again(source = wk_source_open(name, NULL))) continue;
    return source;
}

wk_tokenizer *tokenizer_of(wk_source *source) {
    wk_tokenizer *tokenizer;
    while (again(tokenizer = wk_tokenizer_open(source))) continue;
    return tokenizer;
}

wk_model *model_of(wk_source *source, wk_model_options *options) {
    wk_model_options defaults = {.size = sizeof defaults};
    if (!options) options = &defaults;
    options->device = device;

    wk_model *model;
    while (again(model = wk_model_open(source, options))) continue;
    return model;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void remove_folder(const char *folder) {
    trigger *held = arm(NULL);
    nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    arm(held);
}

void put_file(const char *path, const char *text) {
    trigger *held = arm(NULL);
    write_text(path, text);
    arm(held);
}

uint64_t hash_of_file(const char *path) {
    trigger *held = arm(NULL);
    FILE *file = fopen(path, "rb");
    uint64_t hash = file != NULL;
    char part[1 << 14];
    for (size_t bytes; file && (bytes = fread(part, 1, sizeof part, file)) > 0;) hash = wk_hash(hash, part, bytes);

    if (file) fclose(file);
    arm(held);
    return hash;
}

static const char *wanted_names;
static int64_t files_found;

static int count_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    files_found += kind != FTW_D && fnmatch(wanted_names, path + place->base, 0) == 0;
    return 0;
}

int64_t count_files(const char *folder, const char *pattern) {
    trigger *held = arm(NULL);
    wanted_names = pattern;
    files_found = 0;
    nftw(folder, count_entry, OPEN_FOLDERS, FTW_PHYS);
    arm(held);
    return files_found;
}
