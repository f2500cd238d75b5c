// The JSON layer: what it accepts, what it refuses, and what its errors say.
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "formats/json.h"

static json_object *parse(const char *text) {
    json_object *root;
    if (wk_json_parse("a.json", text, strlen(text), &root) != WK_OK) fail_msg("%s", wk_last_error());
    return root;
}

static void assert_refused(const char *text, size_t length, wk_status status, const char *words) {
    json_object *root;
    assert_int_equal(wk_json_parse("a.json", text, length, &root), status);
    assert_null(root);
    if (!strstr(wk_last_error(), "a.json") || !strstr(wk_last_error(), words)) fail_msg("%s", wk_last_error());
}

static void nul_in_a_key_survives(void **state) {
    (void)state;
    json_object *root = parse("{\"a\\u0000\\\"b\\u0000\" : 1, \"a\": \"\\u0000\", \"\\\\u0000\": 3}");
    assert_int_equal(json_object_object_length(root), 3);
    assert_int_equal(json_object_get_string_len(json_object_object_get(root, "a")), 1);
    assert_int_equal(json_object_get_int(json_object_object_get(root, "\\u0000")), 3);

    char bytes[16];
    const struct json_object_iterator first = json_object_iter_begin(root);
    assert_int_equal(wk_json_key_bytes(json_object_iter_peek_name(&first), bytes), 5);
    assert_memory_equal(bytes, "a\0\"b\0", 5);
    json_object_put(root);
}

static void files_as_python_and_windows_write_them(void **state) {
    (void)state;
    json_object *root = parse("\xEF\xBB\xBF{\r\n\"high\": Infinity,\r\n\"low\": -Infinity, \"odd\": NaN}\r\n\r\n");
    assert_true(json_object_get_double(json_object_object_get(root, "high")) == INFINITY);
    assert_true(json_object_get_double(json_object_object_get(root, "low")) == -INFINITY);
    assert_true(isnan(json_object_get_double(json_object_object_get(root, "odd"))));
    json_object_put(root);
}

static void damage_is_placed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "ends early"},
        {"{\"a\": [1, 2", "ends early at line 1, column 12"},
        {"{\"a\\u0000", "ends early"},
        {"{}\n x", "line 2, column 2"},
        {"{}{}", "line 1, column 3"},
        {"{\n\"é\": ?}", "line 2, column 6"},
        {"{\"a\": 1,}", "line 1, column 9"},
        {"{\"\xC0\x80\": 1}", "not UTF-8"},
        {"[]", "JSON object"},
        {"null", "JSON object"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(cases[i][0], strlen(cases[i][0]), WK_CORRUPT, cases[i][1]);
    assert_refused("{}\0junk", 7, WK_CORRUPT, "NUL");
}

static void limits_hold(void **state) {
    (void)state;
    char deep[WK_JSON_MAX_DEPTH + 1];
    memset(deep, '[', sizeof deep);
    assert_refused(deep, sizeof deep, WK_UNSUPPORTED, "more than 64 deep");
    assert_refused("{}", WK_JSON_MAX_BYTES + 1, WK_UNSUPPORTED, "limit");

    json_object *root;
    assert_int_equal(wk_json_read("no-such-file.json", &root), WK_NOT_FOUND);
    assert_int_equal(wk_json_read(".", &root), WK_IO);
}

static void members_are_typed(void **state) {
    (void)state;
    json_object *root = parse("{\"count\": 2, \"name\": \"x\", \"none\": null}");
    json_object *value;
    assert_int_equal(wk_json_required("a.json", root, "count", json_type_double, &value), WK_OK);
    assert_int_equal(wk_json_optional("a.json", root, "none", json_type_int, &value), WK_OK);
    assert_null(value);

    assert_int_equal(wk_json_optional("a.json", root, "name", json_type_int, &value), WK_CORRUPT);
    assert_string_equal(wk_last_error(), "a.json: \"name\" must be an integer, not \"x\"");
    assert_int_equal(wk_json_required("a.json", root, "none", json_type_int, &value), WK_CORRUPT);
    assert_string_equal(wk_last_error(), "a.json: \"none\" is missing");
    json_object_put(root);
}

#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

enum { WORDS = 20000, PARSED = 10, REFUSED = 11 };

static int parse_with_room(const char *text, size_t length, size_t room) {
    char pages[32] = "";
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (!sizes || !fgets(pages, sizeof pages, sizes)) return EXIT_FAILURE;

    const rlim_t limit = strtoul(pages, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) + room;
    setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit});

    json_object *root;
    const wk_status status = wk_json_parse("a.json", text, length, &root);
    if (status == WK_NO_MEMORY) return REFUSED;
    return status == WK_OK && json_object_object_length(root) == WORDS ? PARSED : EXIT_FAILURE;
}

// A vocabulary, with values that are numbers and then lists.
static void a_parse_is_whole_or_refused_under_any_cap_on_memory(void **state) {
    (void)state;
    static char text[WORDS * 32];
    for (int lists = 0; lists < 2; lists++) {
        size_t length = 0;
        for (int i = 0; i < WORDS; i++)
            length +=
                (size_t)sprintf(text + length, lists ? "%c\"w%d\":[\"a\",\"b\"]" : "%c\"w%d\":7", i ? ',' : '{', i);
        text[length++] = '}';

        int outcome = REFUSED;
        for (size_t room = 0; outcome == REFUSED; room += 1 << 17) {
            const pid_t child = fork();
            if (child == 0) {
                signal(SIGSEGV, SIG_DFL);
                _exit(parse_with_room(text, length, room));
            }
            assert_int_equal(waitpid(child, &outcome, 0), child);
            outcome = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : EXIT_FAILURE;
        }
        assert_int_equal(outcome, PARSED);
    }
}

#else

static void a_parse_is_whole_or_refused_under_any_cap_on_memory(void **state) {
    (void)state;
    print_message("it needs Linux's cap on the address space, under which a sanitizer cannot run\n");
    skip();
}

#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nul_in_a_key_survives), cmocka_unit_test(files_as_python_and_windows_write_them),
        cmocka_unit_test(damage_is_placed),      cmocka_unit_test(limits_hold),
        cmocka_unit_test(members_are_typed),     cmocka_unit_test(a_parse_is_whole_or_refused_under_any_cap_on_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
