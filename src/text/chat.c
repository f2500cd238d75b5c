// Conversations: keeping the messages, and rendering them with a model's template and special tokens.
#include <time.h>

#include <wick/chat.h>

#include "core/last_error.h"
#include "core/options.h"
#include "text/chat_files.h"
#include "text/jinja/jinja.h"
#include "text/reader.h"
#include "text/unicode.h"

typedef struct message {
    char *role; // with the content after its NUL, in one allocation
    wk_span content;
} message;

struct wk_chat {
    wk_jinja parse; // owns the tree and the tokens
    const wk_node *tree;
    wk_members tokens; // bos_token and the like
    wk_bytes messages;
};

typedef struct opening {
    wk_chat *chat;
    wk_chat_files files;
} opening;

static wk_span copy_text(wk_jinja *jinja, wk_span text) {
    return (wk_span){memcpy(wk_jinja_allocate(jinja, text.length, 1), text.data, text.length), text.length};
}

// A token is its text, an object that has its text as "content", or null.
static void take_tokens(wk_jinja *jinja, json_object *object, const char *suffix, wk_members *tokens) {
    if (!json_object_is_type(object, json_type_object)) return;

    json_object_iter member;
    json_object_object_foreachC(object, member) {
        const size_t length = strlen(member.key);
        if (length < strlen(suffix) || strcmp(member.key + length - strlen(suffix), suffix) != 0) continue;

        json_object *text = json_object_is_type(member.val, json_type_object)
                                ? json_object_object_get(member.val, "content")
                                : member.val;
        const wk_span name = copy_text(jinja, wk_span_of(member.key));
        if (json_object_is_type(text, json_type_string))
            wk_members_set(jinja, tokens, name, wk_string_value(copy_text(jinja, wk_span_of_json(text))));
        else if (!member.val)
            wk_members_set(jinja, tokens, name, (wk_value){.kind = WK_VALUE_UNDEFINED, .text = name});
    }
}

static void prepare(wk_jinja *jinja, void *context) {
    static const char *const standard_tokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                  "pad_token", "cls_token", "mask_token"};
    const opening *job = context;
    const wk_chat_files *files = &job->files;
    wk_members *tokens = &job->chat->tokens;

    // Most of transformers' tokenizer classes have defaults of their own for tokens that the files leave out.
    const wk_span class_name = wk_span_of_json(json_object_object_get(files->config, "tokenizer_class"));
    if (!wk_span_is_among(class_name, "PreTrainedTokenizerFast TokenizersBackend"))
        for (size_t i = 0; i < sizeof standard_tokens / sizeof *standard_tokens; i++)
            wk_members_set(jinja, tokens, wk_span_of(standard_tokens[i]), (wk_value){.kind = WK_VALUE_UNKNOWN});

    take_tokens(jinja, files->config, "_token", tokens);
    take_tokens(jinja, json_object_object_get(files->config, "extra_special_tokens"), "", tokens);
    take_tokens(jinja, files->token_map, "_token", tokens);
    job->chat->tree = wk_jinja_parse(jinja, files->template);
}

wk_chat *wk_chat_open(wk_source *source) {
    if (!source) {
        wk_fail_null("wk_chat_open", "source");
        return NULL;
    }

    const wk_earlier_error earlier = wk_remember_error();
    opening job = {.chat = calloc(1, sizeof(wk_chat))};
    wk_status status = job.chat ? wk_read_chat_files(source, &job.files) : wk_text_no_memory();
    if (status == WK_OK && !job.files.template.length)
        status = wk_fail(WK_CORRUPT, "%s: the chat template is empty", wk_source_name(source));
    if (status == WK_OK) {
        status = wk_jinja_run(&job.chat->parse, prepare, &job);
        if (status != WK_OK) wk_fail(status, "%s: %s", wk_source_name(source), wk_last_error());
    }

    wk_free_chat_files(&job.files);
    if (wk_restore_error(&earlier, status) == WK_OK) return job.chat;

    wk_chat_close(job.chat);
    return NULL;
}

static message *message_at(const wk_chat *chat, size_t index) {
    return (message *)chat->messages.data + index;
}

void wk_chat_close(wk_chat *chat) {
    if (!chat) return;

    for (size_t i = 0; i < wk_chat_length(chat); i++) free(message_at(chat, i)->role);
    free(chat->messages.data);
    wk_jinja_free(&chat->parse);
    free(chat);
}

wk_status wk_chat_add(wk_chat *chat, const char *role, const char *content, size_t length) {
    if (!chat) return wk_fail_null("wk_chat_add", "chat");
    if (!role) return wk_fail(WK_INVALID, "wk_chat_add: the role is NULL");
    if (length > WK_JINJA_MAX_MEMORY)
        return wk_fail(WK_INVALID, "wk_chat_add: the message has %zu bytes; the limit is %d", length,
                       WK_JINJA_MAX_MEMORY);

    const size_t role_bytes = strlen(role) + 1;
    if (wk_check_utf8("wk_chat_add", role, role_bytes) != WK_OK) return WK_INVALID;
    if (wk_check_utf8("wk_chat_add", content, length) != WK_OK) return WK_INVALID;

    char *copy = wk_bytes_reserve(&chat->messages, sizeof(message)) ? malloc(role_bytes + length) : NULL;
    if (!copy) return wk_text_no_memory();
    memcpy(copy, role, role_bytes);
    if (length) memcpy(copy + role_bytes, content, length);

    *message_at(chat, wk_chat_length(chat)) = (message){copy, {copy + role_bytes, length}};
    chat->messages.length += sizeof(message);
    return WK_OK;
}

size_t wk_chat_length(const wk_chat *chat) {
    return chat ? chat->messages.length / sizeof(message) : 0;
}

wk_status wk_chat_remove(wk_chat *chat, size_t index) {
    const size_t count = wk_chat_length(chat);
    if (index >= count) return wk_fail(WK_INVALID, "wk_chat_remove: there is no message %zu among %zu", index, count);

    free(message_at(chat, index)->role);
    memmove(message_at(chat, index), message_at(chat, index + 1), (count - index - 1) * sizeof(message));
    chat->messages.length -= sizeof(message);
    return WK_OK;
}

typedef struct rendering {
    const wk_chat *chat;
    wk_chat_options options;
    wk_bytes prompt;
} rendering;

static wk_value list_messages(wk_jinja *jinja, const wk_chat *chat) {
    const wk_value list = wk_new_list(jinja, wk_chat_length(chat));
    for (size_t i = 0; i < list.count; i++) {
        const message *each = message_at(chat, i);
        list.items[i] = wk_new_mapping(jinja);
        wk_members_set(jinja, list.items[i].members, wk_span_of("role"), wk_string_value(wk_span_of(each->role)));
        wk_members_set(jinja, list.items[i].members, wk_span_of("content"), wk_string_value(each->content));
    }
    return list;
}

static void render(wk_jinja *jinja, void *context) {
    rendering *job = context;
    const wk_value none = {.kind = WK_VALUE_NONE};

    wk_members variables = {0};
    for (const wk_member *token = job->chat->tokens.first; token; token = token->next)
        wk_members_set(jinja, &variables, token->name, token->value);
    wk_members_set(jinja, &variables, wk_span_of("messages"), list_messages(jinja, job->chat));
    wk_members_set(jinja, &variables, wk_span_of("tools"), none);
    wk_members_set(jinja, &variables, wk_span_of("documents"), none);
    wk_members_set(jinja, &variables, wk_span_of("add_generation_prompt"),
                   wk_boolean_value(!job->options.no_generation_prompt));
    if (job->options.no_thinking)
        wk_members_set(jinja, &variables, wk_span_of("enable_thinking"), wk_boolean_value(false));

    wk_jinja_render(jinja, job->chat->tree, &variables, &job->prompt);
}

char *wk_chat_render(const wk_chat *chat, const wk_chat_options *options, size_t *length) {
    rendering job = {.chat = chat};
    if (wk_read_options("wk_chat_render", &job.options, sizeof job.options, options) != WK_OK) return NULL;
    if (!chat) {
        wk_fail_null("wk_chat_render", "chat");
        return NULL;
    }
    if (!wk_chat_length(chat)) {
        wk_fail(WK_INVALID, "wk_chat_render: the conversation has no messages");
        return NULL;
    }

    wk_jinja jinja = {.time = job.options.time ? job.options.time : time(NULL)};
    char *prompt = wk_jinja_run(&jinja, render, &job) == WK_OK ? wk_bytes_text(&job.prompt, length) : NULL;
    wk_jinja_free(&jinja);
    if (!prompt) free(job.prompt.data);
    return prompt;
}
