// Finding a model's chat template, and the special tokens that it may use.
#include "text/chat_files.h"

#include "formats/read_file.h"
#include "hub/source.h"
#include "text/gguf.h"
#include "text/jinja/jinja.h"
#include "text/unicode.h"

static wk_status read_optional_json(wk_source *source, const char *name, json_object **root) {
    const char *path;
    const wk_status status = wk_source_file(source, name, &path);
    return status == WK_OK ? wk_json_read(path, root) : status == WK_NOT_FOUND ? WK_OK : status;
}

static wk_status read_template_file(const char *path, wk_chat_files *files) {
    size_t length;
    const wk_status status = wk_read_file(path, WK_JINJA_MAX_SOURCE_BYTES, &files->template_file, &length);
    if (status != WK_OK) return status;

    const wk_span text = {files->template_file, length};
    const size_t valid = wk_utf8_valid_length(text.data, length);
    if (valid < length) return wk_fail(WK_CORRUPT, "%s is not valid UTF-8 at offset %zu", path, valid);

    files->template = wk_span_part(text, wk_utf8_mark_length(text.data, length), length);
    return WK_OK;
}

// The config holds one template, or a list of named ones. The last error says why there is no chat_template.jinja,
// which may be only that it is not in the cache.
static wk_status find_template_in_config(const char *model, wk_chat_files *files) {
    json_object *found = json_object_object_get(files->config, "chat_template");
    if (!found)
        return wk_fail(
            WK_NOT_FOUND,
            "no chat template: tokenizer_config.json holds none, and %s; a model without one takes a plain prompt",
            wk_last_error());

    const json_object *list = json_object_is_type(found, json_type_array) ? found : NULL;
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        const json_object *entry = json_object_array_get_idx(list, i);
        if (wk_span_is(wk_span_of_json(json_object_object_get(entry, "name")), "default"))
            found = json_object_object_get(entry, "template");
    }
    if (!json_object_is_type(found, json_type_string))
        return wk_fail(WK_UNSUPPORTED,
                       "%s: chat_template in tokenizer_config.json is neither text nor a list with a \"default\"",
                       model);

    files->template = wk_span_of_json(found);
    return WK_OK;
}

static wk_status read_files(wk_source *source, wk_chat_files *files) {
    wk_status status = wk_source_check_choice(source);
    if (status == WK_OK) status = read_optional_json(source, "tokenizer_config.json", &files->config);
    if (status != WK_OK) return status;

    const char *path;
    status = wk_source_file(source, "chat_template.jinja", &path);
    if (status == WK_OK)
        status = read_template_file(path, files);
    else if (status == WK_NOT_FOUND)
        status = find_template_in_config(wk_source_name(source), files);

    // transformers reads the older map only beside a config from before added_tokens_decoder.
    if (status != WK_OK || json_object_object_get_ex(files->config, "added_tokens_decoder", NULL)) return status;
    return read_optional_json(source, "special_tokens_map.json", &files->token_map);
}

// Gives the header's template and tokens the form that they have in a tokenizer_config.json.
static wk_status read_header(const wk_gguf *header, wk_chat_files *files) {
    wk_reader reader = {header->path, WK_OK};
    json_object *template = wk_reader_optional(&reader, header->settings, "tokenizer.chat_template", json_type_string);
    if (!template) wk_reader_fail(&reader, WK_NOT_FOUND, "no chat template; a model without one takes a plain prompt");

    files->config = json_object_new_object();
    if (!files->config) wk_reader_fail(&reader, WK_NO_MEMORY, "out of memory");
    if (reader.status != WK_OK) return reader.status;

    bool is_whole = wk_json_set(files->config, "chat_template", json_object_get(template)) &&
                    wk_json_set(files->config, "tokenizer_class", json_object_new_string("TokenizersBackend"));
    files->template = wk_span_of_json(template);

    for (const wk_gguf_role *role = wk_gguf_roles; role->key; role++) {
        const wk_span text = wk_gguf_role_spelling(&reader, header, role);
        if (text.length)
            is_whole &= wk_json_set(files->config, wk_special_token_keys[role->job],
                                    json_object_new_string_len(text.data, (int)text.length));
    }
    if (!is_whole) wk_reader_fail(&reader, WK_NO_MEMORY, "out of memory");
    return reader.status;
}

wk_status wk_read_chat_files(wk_source *source, wk_chat_files *files) {
    wk_gguf *header;
    wk_status status = wk_gguf_tokenizer_of_source(source, &header);
    if (status == WK_OK) status = header ? read_header(header, files) : read_files(source, files);
    wk_gguf_close(header);
    return status;
}

void wk_free_chat_files(wk_chat_files *files) {
    json_object_put(files->config);
    json_object_put(files->token_map);
    free(files->template_file);
}
