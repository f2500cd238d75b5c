// Conversations, where their templates come from, and what the Jinja interpreter gives or refuses.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <wick/chat.h>

#include "hub/scratch.h"

#define TURNS "{% for turn in messages %}[{{ turn.role }}]{{ turn.content }}{% endfor %}"

static wk_chat *open_here(void) {
    wk_source *source = wk_source_open(".", NULL);
    wk_chat *chat = wk_chat_open(source);
    wk_source_close(source);
    return chat;
}

// The prompt for one question, or NULL.
static char *render_here(const wk_chat_options *options) {
    wk_chat *chat = open_here();
    char *prompt = chat && wk_chat_add(chat, "user", " é,b\n", 6) == WK_OK ? wk_chat_render(chat, options, NULL) : NULL;
    wk_chat_close(chat);
    return prompt;
}

static void assert_prompt(char *prompt, const char *expected) {
    if (!prompt) fail_msg("%s", wk_last_error());
    assert_string_equal(prompt, expected);
    wk_free(prompt);
}

static void assert_refused(const char *template, wk_status status, const char *words) {
    write_text("chat_template.jinja", template);
    assert_null(render_here(NULL));
    assert_error(status, words);
}

static void messages_come_and_go(void **state) {
    (void)state;
    write_text("chat_template.jinja", TURNS);
    wk_chat *chat = open_here();
    assert_null(wk_chat_render(chat, NULL, NULL));
    assert_error(WK_INVALID, "no messages");

    assert_int_equal(wk_chat_add(chat, "system", NULL, 0), WK_OK);
    assert_int_equal(wk_chat_add(chat, "user", "gone", 4), WK_OK);
    assert_int_equal(wk_chat_add(chat, "user", "{{ 1 }}\0!", 9), WK_OK);
    assert_int_equal(wk_chat_add(chat, "user", "a\xFF", 2), WK_INVALID);
    assert_int_equal(wk_chat_remove(chat, 1), WK_OK);
    assert_int_equal(wk_chat_remove(chat, 2), WK_INVALID);
    assert_int_equal(wk_chat_length(chat), 2);

    size_t length;
    char *prompt = wk_chat_render(chat, NULL, &length);
    assert_int_equal(length, 23);
    assert_memory_equal(prompt, "[system][user]{{ 1 }}\0!", 24);
    wk_free(prompt);
    wk_chat_close(chat);
}

static void where_the_template_comes_from(void **state) {
    (void)state;
    assert_null(open_here());
    assert_error(WK_NOT_FOUND, "no chat template");

    write_text("tokenizer_config.json", "{\"chat_template\": [{\"name\": \"rag\", \"template\": \"a\"}]}");
    assert_null(open_here());
    assert_error(WK_UNSUPPORTED, "\"default\"");

    write_text("tokenizer_config.json", "{\"chat_template\": [{\"name\": \"default\", \"template\": \"b\"}]}");
    assert_prompt(render_here(NULL), "b");

    write_text("tokenizer_config.json",
               "{\"chat_template\": \"{{ bos_token }}\", \"bos_token\": {\"content\": \"<s>\"}}");
    assert_prompt(render_here(NULL), "<s>");

    write_text("special_tokens_map.json", "{\"eos_token\": \"</s>\"}");
    write_text("chat_template.jinja", "\xEF\xBB\xBF{{ bos_token }}\r\n{{ eos_token }}\r\n");
    assert_prompt(render_here(NULL), "<s>\n</s>");

    assert_refused("{{ pad_token }}", WK_UNSUPPORTED, "pad_token");
    assert_refused("", WK_CORRUPT, "the chat template is empty");
    assert_refused("caf\xE9", WK_CORRUPT, "not valid UTF-8");
}

static void options_reach_the_template(void **state) {
    (void)state;
    setenv("TZ", "UTC0", 1);
    tzset();
    write_text("chat_template.jinja",
               "{{ add_generation_prompt }} {{ enable_thinking }} {{ strftime_now('%d %b %Y') }}");

    assert_prompt(render_here(WK_OPTIONS(wk_chat_options, .time = 1000000000)), "True  09 Sep 2001");
    assert_prompt(
        render_here(WK_OPTIONS(wk_chat_options, .time = 1, .no_generation_prompt = true, .no_thinking = true)),
        "False False 01 Jan 1970");
}

static void templates_mean_what_they_do_in_jinja(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"a\n  {% if 1 %}\n b {# c #}\n  {%+ endif +%}\n{{ 1 -}} \n {{ 2 }}\n\n", "a\n b   \n12\n"},
        {"{{ messages[0].content | trim | length }}{{ messages[-1]['content'].split(',')[0][::-1] }}", "3é "},
        {"{{ -7 % 3 }} {{ -7 // 2 }} {{ 1 + 2 * 3 }} {{ 1 ~ none }} {{ '' or 'x' }} {{ not 1 == 2 }}",
         "2 -4 7 1None x True"},
        {"{% set x = 1 %}{% for i in range(2) %}{{ x }}{% set x = 2 %}{{ x }}{% endfor %}{{ x }}", "12121"},
        {"{% set n = namespace(v=0) %}{% for c in 'abc' if c != 'b' %}{% set n.v = n.v + loop.index %}{% endfor %}{{ "
         "n.v }}",
         "3"},
        {"{{ messages | selectattr('role', 'equalto', 'user') | list == messages }}", "True"},
        {"{{ {'a': {'b': '}}\\u00e9' \"\\n\"}}.a.get('b') }}{{ messages[0].name is defined }}", "}}é\nFalse"},
        {"{% if tools %}{{ tools | tojson(indent=4) }}{% elif 'a' in ('b', 'a') %}yes{% else %}no{% endif %}", "yes"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_text("chat_template.jinja", cases[i][0]);
        assert_prompt(render_here(NULL), cases[i][1]);
    }
}

static void the_rest_of_jinja_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n\n{% macro f() %}{% endmacro %}", "line 3: the tag \"macro\""},
        {"{% set x %}a{% endset %}", "\"set\""},
        {"\n{{ messages | tojson }}", "line 2: the filter \"tojson\""},
        {"{{ 'a b'.split() }}", "method \"split\""},
        {"{{ 1 is odd }}", "test \"odd\""},
        {"{{ cycler(1) }}", "function \"cycler\""},
        {"{{ messages }}", "printing a list"},
        {"{{ messages[0].items is defined }}", "attribute \"items\""},
        {"{{ 1.5 }}", "\"1.5"},
        {"{{ 1 / 2 }}", "1 / 2"},
        {"{{ 1 < 2 < 3 }}", "\"< 3"},
        {"{{ 999999999999 * 999999999999 }}", "999999999999 *"},
        {"{{ 'é' | upper }}", "only for ASCII"},
        {"{{ strftime_now('%c') }}", "\"%c\""},
        {"{% if messages | selectattr('role', 'none') %}{% endif %}", "generator"},
        {"{% for a in 'a' %}{{ tools }}{% endfor %}{% set tools = 1 %}", "setting tools"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) assert_refused(cases[i][0], WK_UNSUPPORTED, cases[i][1]);

    assert_refused("{{ raise_exception('Take turns, 100%s') }}", WK_INVALID, "Take turns, 100%s");
    assert_refused("{{ 'a' + nothing }}", WK_INVALID, "nothing is undefined");
    assert_refused("{% if 1 %}a", WK_CORRUPT, "ends early");
}

static void assert_repeats_refused(const char *head, const char *unit, size_t repeats, const char *tail,
                                   const char *words) {
    char *template = test_malloc(strlen(head) + repeats * strlen(unit) + strlen(tail) + 1);
    char *end = stpcpy(template, head);
    for (size_t i = 0; i < repeats; i++) end = stpcpy(end, unit);
    stpcpy(end, tail);

    assert_refused(template, WK_UNSUPPORTED, words);
    test_free(template);
}

static void limits_hold(void **state) {
    (void)state;
    assert_repeats_refused("{{ ", "(", 5000, "", "nested");
    assert_repeats_refused("{{ ", "not ", 5000, "", "nested");
    assert_repeats_refused("{{ 1", " + 1", 5000, " }}", "nested");
    assert_repeats_refused("", "{% if 1 %}", 5000, "", "nested");
    assert_repeats_refused("{% if 1 %}", "{% elif 1 %}", 5000, "", "nested");
    assert_repeats_refused("", "a", (1 << 20) + 1, "", "limit");
    assert_repeats_refused("{% set x = 'x' %}", "{% set x = x + x %}", 40, "", "128 MiB");
    assert_repeats_refused("{% set x = [] %}", "{% set x = [x, x] %}", 60, "{{ x == x }}", "steps");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(messages_come_and_go, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(where_the_template_comes_from, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(options_reach_the_template, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(templates_mean_what_they_do_in_jinja, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(the_rest_of_jinja_is_refused_by_name, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(limits_hold, enter_scratch, leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
