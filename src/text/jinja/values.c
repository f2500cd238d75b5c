// Python's basic operations on a template's values: truth, text, operators, members and slices.
#include <inttypes.h>
#include <stdio.h>

#include "text/jinja/internal.h"

// Jinja finds Python's own attributes too, where a plain look-up would find nothing.
#define MAPPING_ATTRIBUTES "clear copy fromkeys get items keys pop popitem setdefault update values"
#define OTHER_ATTRIBUTES                                                                                               \
    "append as_integer_ratio bit_count bit_length capitalize casefold center clear conjugate copy count denominator "  \
    "encode endswith expandtabs extend find format format_map from_bytes imag index insert is_integer isalnum "        \
    "isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust " \
    "lower lstrip maketrans numerator partition pop real remove removeprefix removesuffix replace reverse rfind "      \
    "rindex rjust rpartition rsplit rstrip sort split splitlines startswith strip swapcase title to_bytes translate "  \
    "upper zfill"

void wk_jinja_refuse(wk_jinja *jinja, const char *action, wk_value value) {
    static const char *const kinds[] = {
        [WK_VALUE_NONE] = "none",
        [WK_VALUE_BOOLEAN] = "a boolean",
        [WK_VALUE_INTEGER] = "an integer",
        [WK_VALUE_STRING] = "a string",
        [WK_VALUE_LIST] = "a list",
        [WK_VALUE_MAPPING] = "a mapping",
        [WK_VALUE_NAMESPACE] = "a namespace",
        [WK_VALUE_LOOP] = "the loop",
        [WK_VALUE_FUNCTION] = "a function",
        [WK_VALUE_ITERABLE] = "a tuple, range or generator",
    };

    if (value.kind == WK_VALUE_UNDEFINED) wk_jinja_fail(jinja, WK_INVALID, "%.*s is undefined", WK_SHOW(value.text));
    wk_jinja_fail(jinja, WK_UNSUPPORTED, "%s %s is not supported", action, kinds[value.kind]);
}

static wk_value undefined(wk_span name) {
    return (wk_value){.kind = WK_VALUE_UNDEFINED, .text = name};
}

static bool is_number(wk_value value) {
    return value.kind == WK_VALUE_INTEGER || value.kind == WK_VALUE_BOOLEAN;
}

bool wk_value_truth(wk_jinja *jinja, wk_value value) {
    if (value.kind == WK_VALUE_UNDEFINED || value.kind == WK_VALUE_NONE) return false;
    if (is_number(value)) return value.integer != 0;
    if (value.kind == WK_VALUE_STRING) return value.text.length > 0;
    if (value.kind == WK_VALUE_LIST) return value.count > 0;
    if (value.kind == WK_VALUE_MAPPING) return value.members->count > 0;
    if (value.kind == WK_VALUE_ITERABLE) wk_jinja_refuse(jinja, "the truth of", value);
    return true;
}

wk_span wk_value_text(wk_jinja *jinja, wk_value value) {
    enum { INTEGER_BYTES = 24 };

    if (value.kind == WK_VALUE_STRING) return value.text;
    if (value.kind == WK_VALUE_UNDEFINED) return wk_span_of("");
    if (value.kind == WK_VALUE_NONE) return wk_span_of("None");
    if (value.kind == WK_VALUE_BOOLEAN) return wk_span_of(value.integer ? "True" : "False");
    if (value.kind != WK_VALUE_INTEGER) wk_jinja_refuse(jinja, "printing", value);

    char *digits = wk_jinja_allocate(jinja, INTEGER_BYTES, 1);
    snprintf(digits, INTEGER_BYTES, "%" PRId64, value.integer);
    return wk_span_of(digits);
}

// The list that a loop over the value would see.
wk_value wk_value_items(wk_jinja *jinja, wk_value value) {
    if (value.kind == WK_VALUE_LIST || value.kind == WK_VALUE_ITERABLE)
        return (wk_value){.kind = WK_VALUE_LIST, .items = value.items, .count = value.count};
    if (value.kind == WK_VALUE_UNDEFINED) return wk_new_list(jinja, 0);
    if (value.kind != WK_VALUE_STRING && value.kind != WK_VALUE_MAPPING) wk_jinja_refuse(jinja, "looping over", value);

    wk_value list = wk_new_list(jinja, value.kind == WK_VALUE_STRING ? value.text.length : value.members->count);
    list.count = 0;
    if (value.kind == WK_VALUE_MAPPING)
        for (const wk_member *member = value.members->first; member; member = member->next)
            list.items[list.count++] = wk_string_value(member->name);
    else
        for (size_t at = 0; at < value.text.length; at += wk_utf8_width(value.text.data[at]))
            list.items[list.count++] =
                wk_string_value((wk_span){value.text.data + at, wk_utf8_width(value.text.data[at])});
    return list;
}

wk_value wk_value_join(wk_jinja *jinja, wk_value items, wk_span separator) {
    wk_jinja_charge(jinja, items.count);
    size_t capacity = 0;
    for (size_t i = 0; i < items.count; i++) capacity += wk_value_text(jinja, items.items[i]).length + separator.length;

    char *joined = wk_jinja_allocate(jinja, capacity, 1);
    size_t length = 0;
    for (size_t i = 0; i < items.count; i++) {
        const wk_span text = wk_value_text(jinja, items.items[i]);
        const size_t gap = i > 0 ? separator.length : 0;
        memcpy(joined + length, separator.data, gap);
        memcpy(joined + length + gap, text.data, text.length);
        length += gap + text.length;
    }
    return wk_string_value((wk_span){joined, length});
}

static bool equal(wk_jinja *jinja, wk_value left, wk_value right) {
    if (is_number(left) && is_number(right)) return left.integer == right.integer;
    if (left.kind >= WK_VALUE_NAMESPACE) wk_jinja_refuse(jinja, "comparing", left);
    if (right.kind >= WK_VALUE_NAMESPACE) wk_jinja_refuse(jinja, "comparing", right);
    if (left.kind != right.kind) return false;

    bool same = true;
    wk_jinja_descend(jinja);
    if (left.kind == WK_VALUE_STRING) {
        if (left.text.length == right.text.length) wk_jinja_charge(jinja, left.text.length / WK_STEP_BYTES);
        same = wk_span_equal(left.text, right.text);
    } else if (left.kind == WK_VALUE_LIST) {
        same = left.count == right.count;
        for (size_t i = 0; same && i < left.count; i++) {
            wk_jinja_charge(jinja, 1);
            same = equal(jinja, left.items[i], right.items[i]);
        }
    } else if (left.kind == WK_VALUE_MAPPING) {
        same = left.members->count == right.members->count;
        for (const wk_member *member = left.members->first; same && member; member = member->next) {
            const wk_value *other = wk_members_find(jinja, right.members, member->name);
            same = other && equal(jinja, member->value, *other);
        }
    }
    jinja->depth--;
    return same;
}

static bool contains(wk_jinja *jinja, wk_value whole, wk_value part) {
    if (whole.kind == WK_VALUE_STRING || whole.kind == WK_VALUE_MAPPING) {
        if (part.kind != WK_VALUE_STRING) wk_jinja_refuse(jinja, "searching for", part);
        if (whole.kind == WK_VALUE_MAPPING) return wk_members_find(jinja, whole.members, part.text) != NULL;

        wk_jinja_charge(jinja, whole.text.length / WK_STEP_BYTES);
        return !part.text.length || memmem(whole.text.data, whole.text.length, part.text.data, part.text.length);
    }

    const wk_value list = wk_value_items(jinja, whole);
    wk_jinja_charge(jinja, list.count);
    for (size_t i = 0; i < list.count; i++)
        if (equal(jinja, list.items[i], part)) return true;
    return false;
}

static wk_value calculate(wk_jinja *jinja, wk_span symbol, int64_t left, int64_t right) {
    if (wk_span_is(symbol, "<")) return wk_boolean_value(left < right);
    if (wk_span_is(symbol, "<=")) return wk_boolean_value(left <= right);
    if (wk_span_is(symbol, ">")) return wk_boolean_value(left > right);
    if (wk_span_is(symbol, ">=")) return wk_boolean_value(left >= right);

    if (wk_span_is_among(symbol, "// %") && right > 0) {
        // Python rounds the quotient down, where C rounds it toward zero.
        const bool borrows = left % right < 0;
        return wk_integer_value(*symbol.data == '%' ? left % right + (borrows ? right : 0) : left / right - borrows);
    }

    int64_t result;
    if ((wk_span_is(symbol, "+") && !__builtin_add_overflow(left, right, &result)) ||
        (wk_span_is(symbol, "-") && !__builtin_sub_overflow(left, right, &result)) ||
        (wk_span_is(symbol, "*") && !__builtin_mul_overflow(left, right, &result)))
        return wk_integer_value(result);
    wk_jinja_fail(jinja, WK_UNSUPPORTED, "%" PRId64 " %.*s %" PRId64 " is not supported", left, WK_SHOW(symbol), right);
}

wk_value wk_value_operate(wk_jinja *jinja, wk_span symbol, wk_value left, wk_value right) {
    if (wk_span_is_among(symbol, "== !=")) return wk_boolean_value(equal(jinja, left, right) == (*symbol.data == '='));
    if (wk_span_is(symbol, "in")) return wk_boolean_value(contains(jinja, right, left));

    const bool adds_alike = wk_span_is(symbol, "+") && left.kind == right.kind;
    if (wk_span_is(symbol, "~") || (adds_alike && left.kind == WK_VALUE_STRING))
        return wk_value_join(jinja, (wk_value){.items = (wk_value[]){left, right}, .count = 2}, wk_span_of(""));
    if (is_number(left) && is_number(right)) return calculate(jinja, symbol, left.integer, right.integer);

    if (adds_alike && left.kind == WK_VALUE_LIST) {
        const wk_value list = wk_new_list(jinja, left.count + right.count);
        memcpy(list.items, left.items, left.count * sizeof *list.items);
        memcpy(list.items + left.count, right.items, right.count * sizeof *list.items);
        return list;
    }

    char action[48];
    snprintf(action, sizeof action, "this use of \"%.*s\" with", WK_SHOW(symbol));
    wk_jinja_refuse(jinja, action, left.kind == WK_VALUE_UNDEFINED || is_number(right) ? left : right);
}

static wk_value item_at(wk_value list, int64_t index) {
    return index >= 0 && index < (int64_t)list.count ? list.items[index]
                                                     : undefined(wk_span_of("an item past the end"));
}

static wk_value loop_attribute(wk_jinja *jinja, wk_value loop, wk_span name) {
    const int64_t index = loop.integer;
    const int64_t length = (int64_t)loop.count;

    if (wk_span_is(name, "index0")) return wk_integer_value(index);
    if (wk_span_is(name, "index")) return wk_integer_value(index + 1);
    if (wk_span_is(name, "revindex0")) return wk_integer_value(length - index - 1);
    if (wk_span_is(name, "revindex")) return wk_integer_value(length - index);
    if (wk_span_is(name, "length")) return wk_integer_value(length);
    if (wk_span_is(name, "first")) return wk_boolean_value(index == 0);
    if (wk_span_is(name, "last")) return wk_boolean_value(index == length - 1);
    if (wk_span_is(name, "previtem")) return item_at(loop, index - 1);
    if (wk_span_is(name, "nextitem")) return item_at(loop, index + 1);
    wk_jinja_fail(jinja, WK_UNSUPPORTED, "loop.%.*s is not supported", WK_SHOW(name));
}

wk_value wk_value_attribute(wk_jinja *jinja, wk_value value, wk_span name) {
    if (value.kind == WK_VALUE_LOOP) return loop_attribute(jinja, value, name);
    if (value.kind == WK_VALUE_UNDEFINED || value.kind > WK_VALUE_LOOP) wk_jinja_refuse(jinja, "looking into", value);

    const bool is_mapping = value.kind == WK_VALUE_MAPPING;
    const char *builtins = is_mapping ? MAPPING_ATTRIBUTES : value.kind == WK_VALUE_NAMESPACE ? "" : OTHER_ATTRIBUTES;
    wk_jinja_charge(jinja, strlen(builtins) / WK_STEP_BYTES);
    if (wk_span_starts_with(name, wk_span_of("_")) || wk_span_is_among(name, builtins))
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "the attribute \"%.*s\" is not supported", WK_SHOW(name));

    const bool has_members = is_mapping || value.kind == WK_VALUE_NAMESPACE;
    const wk_value *member = has_members ? wk_members_find(jinja, value.members, name) : NULL;
    return member ? *member : undefined(name);
}

wk_value wk_value_index(wk_jinja *jinja, wk_value value, wk_value index) {
    if (index.kind == WK_VALUE_STRING) {
        const wk_value *member =
            value.kind == WK_VALUE_MAPPING ? wk_members_find(jinja, value.members, index.text) : NULL;
        return member ? *member : wk_value_attribute(jinja, value, index.text);
    }
    if (value.kind != WK_VALUE_LIST && value.kind != WK_VALUE_STRING) wk_jinja_refuse(jinja, "indexing", value);
    if (!is_number(index)) wk_jinja_refuse(jinja, "indexing with", index);

    const wk_value list = wk_value_items(jinja, value);
    return item_at(list, index.integer < 0 ? index.integer + (int64_t)list.count : index.integer);
}

// Where a slice starts or stops in `count` items. Going backward, the places run from count - 1 down to -1.
static int64_t slice_place(wk_value bound, int64_t count, bool is_backward, bool is_start) {
    const int64_t lowest = is_backward ? -1 : 0;
    const int64_t highest = lowest + count;
    if (bound.kind == WK_VALUE_NONE) return is_start == is_backward ? highest : lowest;

    const int64_t place = bound.integer < 0 ? bound.integer + count : bound.integer;
    return place < lowest ? lowest : place > highest ? highest : place;
}

wk_value wk_value_slice(wk_jinja *jinja, wk_value value, const wk_value bounds[3]) {
    if (value.kind != WK_VALUE_LIST && value.kind != WK_VALUE_STRING) wk_jinja_refuse(jinja, "slicing", value);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != WK_VALUE_NONE && !is_number(bounds[i])) wk_jinja_refuse(jinja, "slicing with", bounds[i]);

    const int64_t step = bounds[2].kind == WK_VALUE_NONE ? 1 : bounds[2].integer;
    if (step == 0 || step > INT32_MAX || step < INT32_MIN)
        wk_jinja_fail(jinja, WK_UNSUPPORTED, "a slice with the step %" PRId64 " is not supported", step);

    const wk_value all = wk_value_items(jinja, value);
    const int64_t start = slice_place(bounds[0], (int64_t)all.count, step < 0, true);
    const int64_t stop = slice_place(bounds[1], (int64_t)all.count, step < 0, false);
    const int64_t count = (stop - start + step + (step < 0 ? 1 : -1)) / step;

    const wk_value list = wk_new_list(jinja, count > 0 ? (size_t)count : 0);
    for (int64_t i = 0; i < count; i++) list.items[i] = all.items[start + i * step];
    return value.kind == WK_VALUE_STRING ? wk_value_join(jinja, list, wk_span_of("")) : list;
}
