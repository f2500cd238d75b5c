// Reading tokenizer_config.json, special_tokens_map.json and added_tokens.json as transformers does.
#include "text/settings.h"

const char *const wk_special_token_keys[WK_SPECIAL_COUNT] = {
    [WK_SPECIAL_UNKNOWN] = "unk_token", [WK_SPECIAL_PADDING] = "pad_token", [WK_SPECIAL_START] = "bos_token",
    [WK_SPECIAL_END] = "eos_token",     [WK_SPECIAL_CLASS] = "cls_token",   [WK_SPECIAL_SEPARATOR] = "sep_token",
    [WK_SPECIAL_MASK] = "mask_token",
};

// Returns NULL if there is no such file. `path` may be NULL.
static json_object *read_optional(wk_tokenizer_settings *settings, const char *name, const char **path) {
    if (settings->reader.status != WK_OK) return NULL;

    const char *found;
    json_object *root = NULL;
    wk_status status = wk_source_file(settings->source, name, &found);
    if (status == WK_NOT_FOUND) return NULL;
    if (status == WK_OK) status = wk_json_read(found, &root);
    if (path) *path = found;
    settings->reader.status = status;
    return root;
}

// Takes over `value`, which an allocation may have left NULL.
static void set_member(wk_reader *reader, json_object *object, const char *key, json_object *value) {
    if (!wk_json_set(object, key, value)) wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");
}

static void set_members(wk_reader *reader, json_object *object, json_object *from) {
    if (!from || !object) return;

    json_object_iter member;
    json_object_object_foreachC(from, member) {
        if (member.val) set_member(reader, object, member.key, json_object_get(member.val));
    }
}

static wk_span read_name(wk_tokenizer_settings *settings) {
    json_object *name = wk_reader_optional(&settings->reader, settings->config, "tokenizer_class", json_type_string);
    if (!name) {
        settings->model = read_optional(settings, "config.json", NULL);
        name = json_object_object_get(settings->model, "tokenizer_class");
    }

    const wk_span text = wk_span_of_json(name ? name : json_object_object_get(settings->model, "model_type"));
    const bool is_fast = text.length > 4 && wk_span_is(wk_span_part(text, text.length - 4, text.length), "Fast");
    return wk_span_part(text, 0, text.length - (is_fast ? 4 : 0));
}

wk_status wk_read_tokenizer_settings(wk_source *source, wk_tokenizer_settings *settings) {
    *settings = (wk_tokenizer_settings){.source = source, .reader = {wk_source_name(source), WK_OK}};
    wk_reader *reader = &settings->reader;

    settings->config = read_optional(settings, "tokenizer_config.json", &reader->path);
    if (!settings->config) settings->config = json_object_new_object();
    if (!settings->config) wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");

    // The map counts only beside a config from before added_tokens_decoder.
    if (!json_object_object_get(settings->config, "added_tokens_decoder")) {
        json_object *map = read_optional(settings, "special_tokens_map.json", NULL);
        set_members(reader, settings->config, map);
        json_object_put(map);
    }

    settings->name = read_name(settings);
    for (const wk_family *family = wk_families; family->names; family++)
        if (wk_span_is_among(settings->name, family->names)) settings->family = family;
    return reader->status;
}

void wk_free_tokenizer_settings(wk_tokenizer_settings *settings) {
    json_object_put(settings->config);
    json_object_put(settings->model);
}

// A token is given as its text, or as an object that has the text and how it is matched.
static wk_span spelling_of(json_object *token) {
    return wk_span_of_json(json_object_is_type(token, json_type_object) ? json_object_object_get(token, "content")
                                                                        : token);
}

wk_span wk_special_spelling(const wk_tokenizer_settings *settings, wk_special_token job) {
    json_object *given;
    if (json_object_object_get_ex(settings->config, wk_special_token_keys[job], &given)) return spelling_of(given);
    return wk_span_of(settings->family && settings->family->tokens[job] ? settings->family->tokens[job] : "");
}

// The added tokens, in the form that tokenizer.json has.
typedef struct token_list {
    wk_reader *reader;
    json_object *entries;    // a list
    json_object *by_content; // the same entries
} token_list;

// Returns the token's entry. One that is there already stays as it is. `given` may be NULL.
static json_object *list_token(token_list *list, wk_span content, json_object *given, bool is_special) {
    json_object *entry = json_object_object_get(list->by_content, content.data);
    if (entry || !content.length || list->reader->status != WK_OK) return entry;

    entry = json_object_new_object();
    set_member(list->reader, entry, "special", json_object_new_boolean(is_special));
    if (json_object_is_type(given, json_type_object)) set_members(list->reader, entry, given);
    set_member(list->reader, entry, "content", json_object_new_string_len(content.data, (int)content.length));
    if (entry) json_object_object_del(entry, "__type");

    set_member(list->reader, list->by_content, content.data, entry);
    if (list->reader->status == WK_OK && json_object_array_add(list->entries, entry) == 0)
        return json_object_get(entry);
    wk_reader_fail(list->reader, WK_NO_MEMORY, "out of memory");
    return NULL;
}

typedef struct numbered_token {
    int64_t id;
    const char *content;
    json_object *given;
} numbered_token;

static int compare_ids(const void *left, const void *right) {
    const int64_t first = ((const numbered_token *)left)->id;
    const int64_t second = ((const numbered_token *)right)->id;
    return (first > second) - (first < second);
}

static json_object *listed_extras(const wk_tokenizer_settings *settings) {
    static const char *const keys[] = {"extra_special_tokens", "additional_special_tokens"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        json_object *list = json_object_object_get(settings->config, keys[i]);
        if (json_object_is_type(list, json_type_array) && json_object_array_length(list)) return list;
    }
    return NULL;
}

static bool is_named_special(const wk_tokenizer_settings *settings, wk_span content) {
    for (int job = 0; job < WK_SPECIAL_COUNT; job++)
        if (wk_span_equal(content, spelling_of(json_object_object_get(settings->config, wk_special_token_keys[job]))))
            return true;

    const json_object *extras = listed_extras(settings);
    for (size_t i = 0; i < wk_reader_count(&settings->reader, extras); i++)
        if (wk_span_equal(content, spelling_of(json_object_array_get_idx(extras, i)))) return true;
    return false;
}

// added_tokens_decoder leads from ids to tokens, and added_tokens.json from texts to ids. The ids give only the order.
static void list_numbered_tokens(wk_tokenizer_settings *settings, token_list *list) {
    json_object *by_id = wk_reader_optional(list->reader, settings->config, "added_tokens_decoder", json_type_object);
    wk_reader file = {0};
    json_object *table = by_id ? json_object_get(by_id) : read_optional(settings, "added_tokens.json", &file.path);
    if (!table) return;

    wk_bytes found = {0};
    json_object_iter member;
    json_object_object_foreachC(table, member) {
        const numbered_token token =
            by_id ? (numbered_token){strtoll(member.key, NULL, 10), spelling_of(member.val).data, member.val}
                  : (numbered_token){wk_reader_id(&file, member.val), member.key, NULL};
        wk_bytes_append(&found, &token, sizeof token);
    }
    if (list->reader->status == WK_OK) list->reader->status = file.status;
    wk_reader_check(list->reader, wk_bytes_status(&found));

    numbered_token *tokens = (numbered_token *)found.data;
    const size_t count = found.length / sizeof *tokens;
    if (count) qsort(tokens, count, sizeof *tokens, compare_ids);
    for (size_t i = 0; i < count; i++) {
        const wk_span content = wk_span_of(tokens[i].content);
        list_token(list, content, tokens[i].given, !by_id && is_named_special(settings, content));
    }
    free(found.data);
    json_object_put(table);
}

// A token that gets a job becomes special, but is still matched as it was.
static void list_token_with_job(token_list *list, wk_span content, json_object *given) {
    json_object *entry = list_token(list, content, given, true);
    if (!entry) return;

    const bool normalized =
        wk_reader_flag(list->reader, entry, "normalized", !wk_reader_flag(list->reader, entry, "special", false));
    set_member(list->reader, entry, "normalized", json_object_new_boolean(normalized));
    set_member(list->reader, entry, "special", json_object_new_boolean(true));
}

// Besides the usual jobs, a model may have its own, such as "image_token".
static void list_own_jobs(token_list *list, json_object *jobs, bool needs_suffix) {
    if (!json_object_is_type(jobs, json_type_object)) return;

    json_object_iter member;
    json_object_object_foreachC(jobs, member) {
        const char *suffix = strrchr(member.key, '_');
        if (!needs_suffix || (suffix && strcmp(suffix, "_token") == 0))
            list_token_with_job(list, spelling_of(member.val), member.val);
    }
}

static void list_special_tokens(wk_tokenizer_settings *settings, token_list *list, const json_object *extras) {
    static const wk_special_token order[] = {WK_SPECIAL_START,     WK_SPECIAL_END,     WK_SPECIAL_UNKNOWN,
                                             WK_SPECIAL_SEPARATOR, WK_SPECIAL_PADDING, WK_SPECIAL_CLASS,
                                             WK_SPECIAL_MASK};
    for (size_t i = 0; i < WK_SPECIAL_COUNT; i++)
        list_token_with_job(list, wk_special_spelling(settings, order[i]),
                            json_object_object_get(settings->config, wk_special_token_keys[order[i]]));
    list_own_jobs(list, settings->config, true);
    list_own_jobs(list, json_object_object_get(settings->config, "extra_special_tokens"), false);

    if (listed_extras(settings)) extras = listed_extras(settings);
    for (size_t i = 0; i < wk_reader_count(list->reader, extras); i++) {
        json_object *token = json_object_array_get_idx(extras, i);
        list_token(list, spelling_of(token), token, true);
    }
}

void wk_add_named_tokens(wk_tokenizer_settings *settings, json_object *extras, const char *overrides,
                         wk_tokenizer *tokenizer) {
    token_list list = {&settings->reader, json_object_new_array(), json_object_new_object()};
    json_object *changes = wk_json_literal(overrides ? overrides : "{}");
    if (!list.entries || !list.by_content || !changes) wk_reader_fail(list.reader, WK_NO_MEMORY, "out of memory");

    list_numbered_tokens(settings, &list);
    list_special_tokens(settings, &list, extras);
    for (size_t i = 0; i < wk_reader_count(list.reader, list.entries); i++)
        set_members(list.reader, json_object_array_get_idx(list.entries, i), changes);
    wk_read_added_tokens(list.reader, list.entries, tokenizer);

    json_object_put(changes);
    json_object_put(list.entries);
    json_object_put(list.by_content);
}

static bool read_is_left(wk_tokenizer_settings *settings, const char *key, bool otherwise) {
    json_object *side = wk_reader_optional(&settings->reader, settings->config, key, json_type_string);
    if (side && !wk_span_is_among(wk_span_of_json(side), "left right"))
        wk_reader_fail(&settings->reader, WK_CORRUPT, "\"%s\" must be \"left\" or \"right\"", key);
    return side ? wk_span_is(wk_span_of_json(side), "left") : otherwise;
}

// transformers writes 1e30 for no limit.
static size_t read_max_length(wk_tokenizer_settings *settings) {
    const char *key = json_object_object_get(settings->config, "model_max_length") ? "model_max_length" : "max_len";
    const json_object *given = wk_reader_optional(&settings->reader, settings->config, key, json_type_double);
    if (!given) return settings->family ? settings->family->max_length : 0;

    const double length = json_object_get_double(given);
    return length >= 1 && length < INT32_MAX ? (size_t)length : 0;
}

wk_status wk_apply_tokenizer_settings(wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    for (int job = 0; job < WK_SPECIAL_COUNT; job++) {
        const wk_span text = wk_special_spelling(settings, (wk_special_token)job);
        const int32_t id = text.length ? wk_token_to_id(tokenizer, text.data, text.length) : -1;
        if (id >= 0) tokenizer->special_ids[job] = id;
    }

    tokenizer->max_length = read_max_length(settings);
    tokenizer->truncates_left = read_is_left(settings, "truncation_side", tokenizer->truncates_left);
    tokenizer->pads_left = read_is_left(settings, "padding_side", tokenizer->pads_left);
    return settings->reader.status;
}
