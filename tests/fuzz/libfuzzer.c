// The entry points that libFuzzer calls. It passes over the option --target=NAME, which picks the target.
//
// Changing bytes at random would seldom leave a file valid JSON, so most changes to JSON are made to its values.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <json-c/json.h>

#include "fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t room, unsigned seed);

enum { LENGTH_BYTES = 8, MOST_PLACES = 4096, LONGEST_INPUT = 1 << 16, MOST_WORDS = 2048, LONGEST_WORD = 63 };

static const target *chosen; // NULL for the calls
static unsigned random_state;

static char dictionary[MOST_WORDS][LONGEST_WORD + 1];
static size_t word_count;

static const char *option_value(int count, char **words, const char *option) {
    for (int i = 1; i < count; i++)
        if (strncmp(words[i], option, strlen(option)) == 0) return words[i] + strlen(option);
    return "";
}

// libFuzzer would seldom make a key or a string of just one of its words.
static void read_dictionary(const char *path) {
    FILE *file = fopen(path, "r");
    while (file && word_count < MOST_WORDS && fscanf(file, " \"%63[^\"]\"", dictionary[word_count]) == 1) word_count++;
    if (file) fclose(file);
}

int LLVMFuzzerInitialize(int *count, char ***words) {
    const char *name = option_value(*count, *words, "--target=");
    read_dictionary(option_value(*count, *words, "-dict="));
    chosen = find_target(name);
    require(chosen || strcmp(name, "calls") == 0, "--target names a target");
    require(wk_device_memory(wk_device_open("cpu"), WK_MEMORY_TOTAL) <= 1 << 20, "small_machine.c is in effect");
    wk_set_num_threads(1);

    // A program may ask for any amount of memory, and be refused. A small file may not.
    if (!chosen) largest_allocation = 4 << 20;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bytes input = {(const char *)data, size};
    if (chosen)
        run_on_files(chosen, input);
    else
        run_calls(input);
    return 0;
}

static size_t below(size_t limit) {
    return (size_t)rand_r(&random_state) % limit;
}

// A member of an object, or an item of a list.
typedef struct place {
    json_object *parent;
    const char *key;
    size_t index;
    json_object *value;
} place;

typedef struct places {
    place all[MOST_PLACES];
    size_t count;
} places;

static void list_places(json_object *parent, places *found) {
    if (json_object_is_type(parent, json_type_object)) {
        json_object_iter member;
        json_object_object_foreachC(parent, member) {
            if (found->count < MOST_PLACES) found->all[found->count++] = (place){parent, member.key, 0, member.val};
            list_places(member.val, found);
        }
    }
    for (size_t i = 0; json_object_is_type(parent, json_type_array) && i < json_object_array_length(parent); i++) {
        json_object *item = json_object_array_get_idx(parent, i);
        if (found->count < MOST_PLACES) found->all[found->count++] = (place){parent, NULL, i, item};
        list_places(item, found);
    }
}

static place any_place(json_object *root) {
    static places found;
    found.count = 0;
    list_places(root, &found);
    return found.count ? found.all[below(found.count)] : (place){0};
}

static json_object *changed_text(const char *text) {
    if (word_count && below(3)) return json_object_new_string(dictionary[below(word_count)]);

    char changed[256] = "";
    const size_t kept = below(3) ? strnlen(text, sizeof changed - 1) : 0;
    memcpy(changed, text, kept);
    return json_object_new_string_len(changed, (int)LLVMFuzzerMutate((uint8_t *)changed, kept, sizeof changed - 1));
}

static json_object *wild_number(double near) {
    static const double reals[] = {1e-300, 1e-30, 0.01, 0.5, 0.999, 1.5, 1e30, 1e300, -1e300, INFINITY, NAN};
    switch (below(6)) {
    case 0:
        return json_object_new_double(reals[below(sizeof reals / sizeof *reals)]);
    case 1:
        return json_object_new_int64((int64_t)((UINT64_C(1) << below(64)) - below(2)));
    case 2:
        return json_object_new_int64(fabs(near) < 1e15 ? (int64_t)near * (int64_t)below(4) / 2 + 1 : 0);
    default:
        return json_object_new_int64((int64_t)below(20) - 2);
    }
}

static json_object *wild_value(json_object *old) {
    static const char *const others[] = {"null", "true", "false", "0", "\"\"", "[]", "{}", "[0]", "[\"a\"]", "[null]"};
    const json_type type = below(6) ? json_object_get_type(old) : json_type_null;
    if (type == json_type_string) return changed_text(json_object_get_string(old));
    if (type == json_type_int || type == json_type_double) return wild_number(json_object_get_double(old));
    if (type == json_type_boolean) return json_object_new_boolean(!json_object_get_boolean(old));
    return json_tokener_parse(others[below(sizeof others / sizeof *others)]);
}

static json_object *copy_of(json_object *value) {
    json_object *copy = NULL;
    if (value) json_object_deep_copy(value, &copy, NULL);
    return copy;
}

static void put(place at, const char *key, size_t index, json_object *value) {
    if (at.key)
        json_object_object_add(at.parent, key, value);
    else
        json_object_array_put_idx(at.parent, index, value);
}

static void add_beside(place at, const char *key, json_object *value) {
    put(at, key ? key : "", at.key ? 0 : json_object_array_length(at.parent), value);
}

// Values come from `donor`, which may be the root itself.
static void change_json(json_object *root, json_object *donor) {
    const place at = any_place(root);
    const place from = any_place(donor);
    if (!at.parent) return;

    const size_t kind = below(donor == root ? 12 : 2);
    if (kind == 0) {
        put(at, at.key, at.index, copy_of(from.value));
    } else if (kind == 1) {
        add_beside(at, from.key, copy_of(from.value));
    } else if (kind == 2 || kind > 9) {
        json_object *key = changed_text(at.key ? at.key : "");
        add_beside(at, json_object_get_string(key), below(2) ? copy_of(at.value) : wild_value(from.value));
        json_object_put(key);
    } else if (kind == 3 && at.key) {
        json_object_object_del(at.parent, at.key);
    } else if (kind == 3) {
        json_object_array_del_idx(at.parent, at.index, 1);
    } else {
        put(at, at.key, at.index, wild_value(at.value));
    }
}

// The JSON in a file: all of it, or a safetensors file's header.
static bytes json_in(const char *name, bytes file) {
    uint64_t length = UINT64_MAX;
    if (strstr(name, ".json")) return file;
    if (strstr(name, ".safetensors") && file.count >= LENGTH_BYTES) memcpy(&length, file.data, LENGTH_BYTES);
    return length < file.count && length <= file.count - LENGTH_BYTES ? (bytes){file.data + LENGTH_BYTES, length}
                                                                      : (bytes){"", 0};
}

static json_object *parse(bytes text) {
    json_tokener *parser = json_tokener_new();
    json_object *root = json_tokener_parse_ex(parser, text.data, (int)text.count);
    json_tokener_free(parser);
    return root;
}

// Puts `fresh` in the place of `part` of the input, if there is room, and returns the input's size.
static size_t replace(uint8_t *data, size_t size, size_t room, bytes part, bytes fresh) {
    const size_t start = (size_t)(part.data - (char *)data);
    if (size - part.count + fresh.count > room) return size;

    memmove(data + start + fresh.count, data + start + part.count, size - start - part.count);
    memcpy(data + start, fresh.data, fresh.count);
    return size - part.count + fresh.count;
}

// Changes one file, with parts of the donor's file of the same name if there is a donor.
static size_t change_file(uint8_t *data, size_t size, size_t room, const folder *donor) {
    const folder all = split_folder(chosen, (bytes){(char *)data, size});
    const size_t index = below(2) ? 0 : below((size_t)all.count);
    const char *name = all.files[index].name;
    const bytes file = all.files[index].contents;
    bytes given = {"", 0};
    for (int i = 0; donor && i < donor->count; i++)
        if (strcmp(donor->files[i].name, name) == 0) given = donor->files[i].contents;

    const bytes text = json_in(name, file);
    json_object *root = below(8) ? parse(text) : NULL;
    if (root) {
        json_object *other = parse(json_in(name, given));
        change_json(root, other ? other : root);

        bytes fresh;
        fresh.data = json_object_to_json_string_length(root, JSON_C_TO_STRING_PLAIN, &fresh.count);
        if (text.data != file.data) memcpy(data + (file.data - (char *)data), &fresh.count, LENGTH_BYTES);
        size = replace(data, size, room, text, fresh);
        json_object_put(other);
        json_object_put(root);
        return size;
    }

    if (given.count) {
        const size_t from = below(given.count);
        const size_t to = below(file.count + 1);
        const bytes piece = {given.data + from, 1 + below(given.count - from) % 200};
        const size_t covered = below(2) && piece.count <= file.count - to ? piece.count : 0;
        return replace(data, size, room, (bytes){file.data + to, covered}, piece);
    }

    // Most of a model's file is values, which matter less than the header before them.
    static uint8_t changed[LONGEST_INPUT];
    const bytes part = {file.data, below(2) ? below(file.count + 1) : file.count};
    if (part.count >= sizeof changed) return size;
    memcpy(changed, part.data, part.count);
    const size_t most = below(2) && part.count ? part.count : sizeof changed;
    return replace(data, size, room, part, (bytes){(char *)changed, LLVMFuzzerMutate(changed, part.count, most)});
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    random_state = seed;
    return chosen && below(20) ? change_file(data, size, room, NULL) : LLVMFuzzerMutate(data, size, room);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t room, unsigned seed) {
    random_state = seed;
    if (size > room) return 0;
    memcpy(out, data, size);

    const bytes given = {(const char *)other, other_size};
    if (!chosen) return replace(out, size, room, (bytes){(char *)out + size, 0}, given);
    const folder donor = split_folder(chosen, given);
    return change_file(out, size, room, &donor);
}
