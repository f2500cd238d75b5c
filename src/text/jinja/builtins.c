// The functions, methods, filters and tests that a template may call. Each is matched by its name and by the exact
// kinds of its arguments, so a form that is not written out here is refused.
#include <ctype.h>
#include <locale.h>
#include <time.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "formats/forks.h"
#include "text/jinja/internal.h"

// `kinds` has a letter an argument: s for a string, i for an integer, and * for anything.
static bool matches(wk_span name, wk_value arguments, const char *names, const char *kinds) {
    if (arguments.count != strlen(kinds) || !wk_span_is_among(name, names)) return false;

    for (size_t i = 0; i < arguments.count; i++)
        if (kinds[i] != '*' && arguments.items[i].kind != (kinds[i] == 's' ? WK_VALUE_STRING : WK_VALUE_INTEGER))
            return false;
    return true;
}

static _Noreturn void refuse_call(wk_jinja *jinja, const char *role, wk_span name, wk_value arguments) {
    wk_jinja_fail(jinja, WK_UNSUPPORTED, "the %s \"%.*s\" is not supported%s", role, WK_SHOW(name),
                  arguments.count ? " with these arguments" : "");
}

static wk_value as_iterable(wk_value list) {
    list.kind = WK_VALUE_ITERABLE;
    return list;
}

static bool is_stripped(wk_jinja *jinja, const char *character, const wk_span *characters) {
    if (characters) {
        wk_jinja_charge(jinja, 1 + characters->length / 64);
        return memmem(characters->data, characters->length, character, wk_utf8_width(*character)) != NULL;
    }

    // Python also counts the four ASCII separators as spaces.
    const int32_t code = wk_utf8_code(character);
    return wk_is_space(code) || (code >= 0x1C && code <= 0x1F);
}

wk_span wk_python_strip(wk_jinja *jinja, wk_span text, const wk_span *characters, bool left, bool right) {
    size_t start = 0;
    size_t end = text.length;
    while (left && start < end && is_stripped(jinja, text.data + start, characters))
        start += wk_utf8_width(text.data[start]);
    while (right && start < end && is_stripped(jinja, text.data + wk_utf8_previous(text.data, end), characters))
        end = wk_utf8_previous(text.data, end);

    wk_jinja_charge(jinja, text.length - (end - start));
    return wk_span_part(text, start, end);
}

// Returns the number of parts, and stores them if there is somewhere to.
static size_t find_parts(wk_span text, wk_span separator, wk_value *parts) {
    for (size_t count = 1;; count++) {
        const char *found = memmem(text.data, text.length, separator.data, separator.length);
        const size_t length = found ? (size_t)(found - text.data) : text.length;
        if (parts) parts[count - 1] = wk_string_value(wk_span_part(text, 0, length));
        if (!found) return count;
        text = wk_span_part(text, length + separator.length, text.length);
    }
}

static wk_value split(wk_jinja *jinja, wk_span text, wk_span separator) {
    if (!separator.length) wk_jinja_fail(jinja, WK_UNSUPPORTED, "searching for an empty string is not supported");
    wk_jinja_charge(jinja, 2 * text.length / WK_STEP_BYTES);

    const wk_value parts = wk_new_list(jinja, find_parts(text, separator, NULL));
    find_parts(text, separator, parts.items);
    return parts;
}

// Python's cases go beyond one character for one, so only ASCII, which is enough for a role's name, is certain.
static wk_value change_case(wk_jinja *jinja, wk_span name, wk_span text) {
    const size_t raised = wk_span_is(name, "upper") ? text.length : wk_span_is(name, "capitalize");
    char *changed = wk_jinja_allocate(jinja, text.length, 1);
    wk_jinja_charge(jinja, text.length / WK_STEP_BYTES);

    unsigned char bits = 0;
    for (size_t i = 0; i < text.length; i++) {
        const unsigned char code = (unsigned char)text.data[i];
        const bool flips = (unsigned char)(code - (i < raised ? 'a' : 'A')) <= 'z' - 'a';
        changed[i] = (char)(flips ? code ^ ('a' - 'A') : code);
        bits |= code;
    }
    if (bits >= 0x80) wk_jinja_fail(jinja, WK_UNSUPPORTED, "\"%.*s\" is supported only for ASCII", WK_SHOW(name));
    return wk_string_value((wk_span){changed, text.length});
}

static wk_value call_string_method(wk_jinja *jinja, wk_span name, wk_span text, wk_value arguments) {
    const wk_value *given = arguments.items;
    wk_jinja_charge(jinja, WK_CALL_STEPS);

    if (matches(name, arguments, "strip lstrip rstrip", "") || matches(name, arguments, "strip lstrip rstrip", "s")) {
        const wk_span *characters = arguments.count ? &given[0].text : NULL;
        return wk_string_value(wk_python_strip(jinja, text, characters, *name.data != 'r', *name.data != 'l'));
    }
    if (matches(name, arguments, "startswith endswith", "s")) {
        const wk_span part = given[0].text;
        const size_t start = *name.data == 'e' && part.length < text.length ? text.length - part.length : 0;
        wk_jinja_charge(jinja, part.length / WK_STEP_BYTES);
        return wk_boolean_value(wk_span_starts_with(wk_span_part(text, start, text.length), part));
    }
    if (matches(name, arguments, "split", "s")) return split(jinja, text, given[0].text);
    if (matches(name, arguments, "replace", "ss"))
        return wk_value_join(jinja, split(jinja, text, given[0].text), given[1].text);
    if (matches(name, arguments, "upper lower capitalize", "")) return change_case(jinja, name, text);
    refuse_call(jinja, "method", name, arguments);
}

wk_value wk_call_method(wk_jinja *jinja, wk_span name, wk_value subject, wk_value arguments) {
    if (subject.kind == WK_VALUE_UNDEFINED) wk_jinja_refuse(jinja, "calling", subject);
    if (subject.kind == WK_VALUE_STRING) return call_string_method(jinja, name, subject.text, arguments);

    if (subject.kind == WK_VALUE_MAPPING &&
        (matches(name, arguments, "get", "s") || matches(name, arguments, "get", "s*"))) {
        const wk_value *member = wk_members_find(jinja, subject.members, arguments.items[0].text);
        return member ? *member : arguments.count == 2 ? arguments.items[1] : (wk_value){.kind = WK_VALUE_NONE};
    }
    refuse_call(jinja, "method", name, arguments);
}

bool wk_call_test(wk_jinja *jinja, wk_span name, wk_value subject, wk_value arguments) {
    const wk_value_kind kind = subject.kind;
    wk_jinja_charge(jinja, WK_CALL_STEPS);

    if (matches(name, arguments, "defined", "")) return kind != WK_VALUE_UNDEFINED;
    if (matches(name, arguments, "undefined", "")) return kind == WK_VALUE_UNDEFINED;
    if (matches(name, arguments, "none", "")) return kind == WK_VALUE_NONE;
    if (matches(name, arguments, "string", "")) return kind == WK_VALUE_STRING;
    if (matches(name, arguments, "boolean", "")) return kind == WK_VALUE_BOOLEAN;
    if (matches(name, arguments, "true", "")) return kind == WK_VALUE_BOOLEAN && subject.integer;
    if (matches(name, arguments, "false", "")) return kind == WK_VALUE_BOOLEAN && !subject.integer;
    if (matches(name, arguments, "mapping", "")) return kind == WK_VALUE_MAPPING;
    if (matches(name, arguments, "iterable sequence", "") && kind <= WK_VALUE_MAPPING)
        return kind == WK_VALUE_UNDEFINED || kind >= WK_VALUE_STRING;

    if (matches(name, arguments, "equalto eq == ne != in", "*")) {
        const char *symbol = wk_span_is(name, "in") ? "in" : wk_span_is_among(name, "ne !=") ? "!=" : "==";
        return wk_value_operate(jinja, wk_span_of(symbol), subject, arguments.items[0]).integer;
    }
    refuse_call(jinja, "test", name, arguments);
}

// selectattr and rejectattr, whose arguments are an attribute, a test's name and the test's own arguments.
static wk_value select_by_attribute(wk_jinja *jinja, bool keeps, wk_value subject, wk_value arguments) {
    const wk_span attribute = arguments.items[0].text;
    const wk_value test_arguments = {.kind = WK_VALUE_LIST, .items = arguments.items + 2, .count = arguments.count - 2};

    // Jinja would read these as a path, or as an index.
    wk_jinja_charge(jinja, attribute.length / WK_STEP_BYTES);
    if (!attribute.length || memchr(attribute.data, '.', attribute.length) || !isalpha((unsigned char)*attribute.data))
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "selecting by \"%.*s\" is not supported", WK_SHOW(attribute));

    const wk_value all = wk_value_items(jinja, subject);
    wk_value chosen = wk_new_list(jinja, all.count);
    chosen.count = 0;
    for (size_t i = 0; i < all.count; i++) {
        const wk_value member = wk_value_index(jinja, all.items[i], arguments.items[0]);
        if (wk_call_test(jinja, arguments.items[1].text, member, test_arguments) == keeps)
            chosen.items[chosen.count++] = all.items[i];
    }
    return as_iterable(chosen);
}

static size_t length_of(wk_jinja *jinja, wk_value value) {
    if (value.kind != WK_VALUE_STRING) return wk_value_items(jinja, value).count;

    size_t length = 0;
    wk_jinja_charge(jinja, value.text.length / WK_STEP_BYTES);
    for (size_t i = 0; i < value.text.length; i++) length += !wk_utf8_is_continuation(value.text.data[i]);
    return length;
}

wk_value wk_call_filter(wk_jinja *jinja, wk_span name, wk_value subject, wk_value arguments) {
    const wk_value *given = arguments.items;
    wk_jinja_charge(jinja, WK_CALL_STEPS);

    if (matches(name, arguments, "list", "")) return wk_value_items(jinja, subject);
    if (matches(name, arguments, "join", "") || matches(name, arguments, "join", "s"))
        return wk_value_join(jinja, wk_value_items(jinja, subject), arguments.count ? given[0].text : wk_span_of(""));
    if (matches(name, arguments, "selectattr rejectattr", "ss") ||
        matches(name, arguments, "selectattr rejectattr", "ss*"))
        return select_by_attribute(jinja, *name.data == 's', subject, arguments);
    if (matches(name, arguments, "first", ""))
        return wk_value_index(jinja, wk_value_items(jinja, subject), wk_integer_value(0));
    if (subject.kind == WK_VALUE_ITERABLE)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "the filter \"%.*s\" is not supported on a generator", WK_SHOW(name));

    if (matches(name, arguments, "last", ""))
        return wk_value_index(jinja, wk_value_items(jinja, subject), wk_integer_value(-1));
    if (matches(name, arguments, "length count", "")) return wk_integer_value((int64_t)length_of(jinja, subject));
    if (matches(name, arguments, "string", "")) return wk_string_value(wk_value_text(jinja, subject));
    if (matches(name, arguments, "default d", "*") || matches(name, arguments, "default d", "**")) {
        const bool replaces_false = arguments.count == 2 && wk_value_truth(jinja, given[1]);
        return subject.kind == WK_VALUE_UNDEFINED || (replaces_false && !wk_value_truth(jinja, subject)) ? given[0]
                                                                                                         : subject;
    }
    if (wk_span_is_among(name, "trim replace upper lower capitalize"))
        return call_string_method(jinja, wk_span_is(name, "trim") ? wk_span_of("strip") : name,
                                  wk_value_text(jinja, subject), arguments);
    refuse_call(jinja, "filter", name, arguments);
}

static wk_value make_range(wk_jinja *jinja, wk_value arguments) {
    enum { LONGEST_RANGE = 100000 }; // as in Jinja's sandbox

    const int64_t start = arguments.count > 1 ? arguments.items[0].integer : 0;
    const int64_t stop = arguments.items[arguments.count > 1].integer;
    const int64_t step = arguments.count > 2 ? arguments.items[2].integer : 1;
    const uint64_t distance = step > 0 ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    const uint64_t count = (step > 0 ? start < stop : start > stop) ? distance : 0;
    if ((step != 1 && step != -1) || count > LONGEST_RANGE)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "a range must go in steps of one, and hold at most %d", LONGEST_RANGE);

    const wk_value list = wk_new_list(jinja, count);
    for (size_t i = 0; i < count; i++) list.items[i] = wk_integer_value(start + (int64_t)i * step);
    return as_iterable(list);
}

// In local time and in English, whatever locale the program has chosen.
static wk_value format_time(wk_jinja *jinja, wk_span format) {
    enum { LONGEST_FIELD = 12 };

    char *terminated = memcpy(wk_jinja_allocate(jinja, format.length + 1, 1), format.data, format.length);
    bool is_known = strlen(terminated) == format.length;
    for (const char *mark = strchr(terminated, '%'); mark && is_known; mark = is_known ? strchr(mark + 2, '%') : NULL)
        is_known = mark[1] && strchr("aAbBdHmMSyY%", mark[1]);
    if (!is_known) wk_jinja_fail(jinja, WK_UNSUPPORTED, "the time format \"%.*s\" is not supported", WK_SHOW(format));

    struct tm fields;
    const time_t moment = (time_t)jinja->time;
    wk_hold_forks();
    const bool is_in_range = localtime_r(&moment, &fields) != NULL;
    wk_allow_forks();
    if (!is_in_range) wk_jinja_fail(jinja, WK_INVALID, "the time is out of range");

    char *text = wk_jinja_allocate(jinja, format.length + 1, LONGEST_FIELD);
    locale_t plain = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    if (!plain) wk_jinja_fail(jinja, WK_NO_MEMORY, "out of memory");
    const size_t length = strftime_l(text, (format.length + 1) * LONGEST_FIELD, terminated, &fields, plain);
    freelocale(plain);
    return wk_string_value((wk_span){text, length});
}

wk_value wk_call_function(wk_jinja *jinja, wk_span name, wk_value arguments) {
    wk_jinja_charge(jinja, WK_CALL_STEPS);
    if (matches(name, arguments, "raise_exception", "s"))
        wk_jinja_fail(jinja, WK_INVALID, "%.*s", WK_SHOW(arguments.items[0].text));
    if (matches(name, arguments, "strftime_now", "s")) return format_time(jinja, arguments.items[0].text);
    if (matches(name, arguments, "range", "i") || matches(name, arguments, "range", "ii") ||
        matches(name, arguments, "range", "iii"))
        return make_range(jinja, arguments);
    refuse_call(jinja, "function", name, arguments);
}
