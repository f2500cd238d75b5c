// wick chat: a conversation, a turn a line, in which each turn reuses the cache of those before it.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lines.h"
#include "session.h"
#include "signals.h"

typedef struct conversation {
    session current;
    wk_chat *chat;
    uint64_t turns;
    bool interactive;
} conversation;

static wk_status open_chat(conversation *talk) {
    talk->chat = wk_chat_open(talk->current.source);
    if (!talk->chat && wk_last_status() == WK_NOT_FOUND)
        wk_fail(WK_NOT_FOUND, "%s with 'wick generate'", wk_last_error());
    if (!talk->chat) return blame_model_kind(&talk->current);

    const char *system = talk->current.given->system;
    return system ? wk_chat_add(talk->chat, "system", system, strlen(system)) : WK_OK;
}

static wk_status take_turn(void *context, line message) {
    conversation *talk = context;
    session *current = &talk->current;
    if (wk_chat_add(talk->chat, "user", message.text, message.length) != WK_OK) return wk_last_status();

    // Drawing the same random numbers at every turn would push the model to repeat its earlier replies.
    const uint64_t seed = current->given->seed + talk->turns++;
    wk_generate_options options = generation_options(current, true);
    options.seeds = &seed;

    wk_generation *reply = wk_generate_reply(current->state, current->tokenizer, talk->chat, NULL, &options);
    const bool was_cut = wk_generation_finish(reply, 0) == WK_FINISH_MAX_TOKENS;
    if (report_generation(current, reply) != WK_OK) return wk_last_status();

    if (was_cut && talk->interactive) fputs("wick: the reply was cut at --max-tokens\n", stderr);
    return WK_OK;
}

// A terminal that is not set to UTF-8 leaves half a character after a backspace. That must not end the conversation,
// and neither must Ctrl-C during a reply.
static wk_status take_typed_turn(void *context, line message) {
    conversation *talk = context;
    const size_t messages = wk_chat_length(talk->chat);
    begin_keeping_work();
    const wk_status status = take_turn(talk, message);
    end_keeping_work();

    if ((status == WK_OK || status == WK_CANCELLED) && forgive_interrupt()) {
        fputs("wick: the reply was stopped; Ctrl-C at the prompt ends the chat\n", stderr);
        return WK_OK;
    }
    if (status != WK_INVALID || wk_chat_length(talk->chat) != messages) return status;

    fprintf(stderr, "wick: %s; type the message again\n", wk_last_error());
    return WK_OK;
}

static wk_status take_lone_turn(void *context, line message) {
    conversation *talk = context;
    const size_t opening = talk->current.given->system ? 1 : 0;
    while (wk_chat_length(talk->chat) > opening) wk_chat_remove(talk->chat, wk_chat_length(talk->chat) - 1);

    talk->turns = 0;
    wk_state_rewind(talk->current.state, 0, 0);
    return take_turn(talk, message);
}

static wk_status converse(conversation *talk) {
    const arguments *given = talk->current.given;
    if (given->prompt) return take_turn(talk, (line){.text = given->prompt, .length = strlen(given->prompt)});
    if (given->prompts) return for_each_prompt(given->prompts, take_lone_turn, talk);

    talk->interactive = isatty(STDIN_FILENO);
    return for_each_prompt(NULL, talk->interactive ? take_typed_turn : take_turn, talk);
}

static wk_status run(const arguments *given) {
    enum { PLANNED_TOKENS = 512 };
    if (given->prompt && !*given->prompt) return wk_fail(WK_INVALID, "the prompt is empty");

    conversation talk = {.current = {.given = given}};
    wk_status status = open_source(&talk.current, given->model, true);
    if (status == WK_OK) status = open_tokenizer(&talk.current);
    if (status == WK_OK) status = open_chat(&talk);
    if (status == WK_OK) status = open_model(&talk.current, 1, PLANNED_TOKENS);
    if (status == WK_OK) status = open_state(&talk.current, 1);
    if (status == WK_OK) status = converse(&talk);
    if (status == WK_OK) report_speed(&talk.current);

    wk_chat_close(talk.chat);
    close_session(&talk.current);
    return status;
}

const command chat_command = {
    .name = "chat",
    .summary = "Talks with an instruction-tuned model.\nEach line of standard input is a turn of one conversation. "
               "--prompt is a single turn,\nand each line of --prompts is a conversation of its own.",
    .example = "--system \"Answer briefly.\"",
    .groups = FLAGS_GENERATE | FLAGS_CHAT | FLAGS_SOURCE | FLAGS_COMPUTE,
    .run = run,
};
