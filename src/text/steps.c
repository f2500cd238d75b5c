// Turning the normalizers, pre-tokenizers and decoders of a tokenizer.json into steps.
#include "text/steps.h"

#define BYTE_LEVEL_KEYS "type add_prefix_space trim_offsets use_regex"

typedef void (*part_reader)(wk_reader *reader, json_object *part, wk_steps *steps);

typedef struct part_type {
    const char *name;
    const char *keys;
    part_reader read;
} part_type;

static void free_step(wk_step *step) {
    pcre2_code_free(step->pattern);
    free(step->text.data);
}

void wk_steps_free(wk_steps *steps) {
    for (int i = 0; i < steps->count; i++) free_step(&steps->items[i]);
}

// Takes over the step's pattern, and copies its text.
static void add_step(wk_reader *reader, wk_steps *steps, wk_step step, wk_span text) {
    wk_bytes_append_span(&step.text, text);
    if (step.text.failed) wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");
    if (steps->count == WK_MAX_STEPS)
        wk_reader_fail(reader, WK_UNSUPPORTED, "a Sequence of more than %d steps is not supported", WK_MAX_STEPS);

    if (reader->status == WK_OK)
        steps->items[steps->count++] = step;
    else
        free_step(&step);
}

static void add_textless_step(wk_reader *reader, wk_steps *steps, wk_step step) {
    add_step(reader, steps, step, wk_span_of(""));
}

static pcre2_code *compile(wk_reader *reader, wk_span source, bool is_plain) {
    pcre2_code *pattern = NULL;
    if (reader->status == WK_OK) wk_reader_check(reader, wk_pattern_compile(source, is_plain, &pattern));
    return pattern;
}

typedef struct pattern_source {
    wk_span text;
    bool is_plain;
} pattern_source;

static pattern_source read_pattern(wk_reader *reader, const json_object *part) {
    json_object *pattern = wk_reader_required(reader, part, "pattern", json_type_object);
    const bool is_plain = !json_object_object_get(pattern, "Regex");
    wk_reader_allow(reader, pattern, is_plain ? "String" : "Regex");
    return (pattern_source){wk_reader_text(reader, pattern, is_plain ? "String" : "Regex"), is_plain};
}

static wk_span read_character(wk_reader *reader, const json_object *part, const char *key) {
    const wk_span text = wk_reader_text(reader, part, key);
    if (text.length != wk_utf8_width(text.data[0]))
        wk_reader_fail(reader, WK_CORRUPT, "\"%s\" must be one character", key);
    return text;
}

// Reads a part by its type. `types` ends with a row of zeros, and a Sequence keeps its parts under `list_key`.
static void read_part(wk_reader *reader, json_object *part, wk_steps *steps, const char *role, const char *list_key,
                      const part_type *types) {
    const wk_span name = wk_reader_type(reader, part, role);
    const part_type *type = types;
    while (type->name && !wk_span_is(name, type->name)) type++;
    if (!type->name) {
        wk_reader_fail(reader, WK_UNSUPPORTED, "the %s \"%s\" is not supported", role, name.data);
        return;
    }

    wk_reader_allow(reader, part, type->keys);
    if (type->read) {
        type->read(reader, part, steps);
        return;
    }

    const json_object *list = wk_reader_required(reader, part, list_key, json_type_array);
    for (size_t i = 0; i < wk_reader_count(reader, list); i++)
        read_part(reader, json_object_array_get_idx(list, i), steps, role, list_key, types);
}

static void read_replace(wk_reader *reader, json_object *part, wk_steps *steps) {
    const pattern_source source = read_pattern(reader, part);
    const wk_step step = {.kind = WK_STEP_REPLACE, .pattern = compile(reader, source.text, source.is_plain)};
    add_step(reader, steps, step, wk_reader_text(reader, part, "content"));
}

static void read_prepend(wk_reader *reader, json_object *part, wk_steps *steps) {
    add_step(reader, steps, (wk_step){.kind = WK_STEP_PREPEND}, wk_reader_text(reader, part, "prepend"));
}

static void read_normal_form(wk_reader *reader, json_object *part, wk_steps *steps) {
    const char *name = wk_reader_text(reader, part, "type").data;
    const utf8proc_option_t form =
        (strchr(name, 'C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (strchr(name, 'K') ? UTF8PROC_COMPAT : 0);
    add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_NORMAL_FORM, .form = form});
}

void wk_read_normalizer(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const part_type types[] = {
        {"Sequence", "type normalizers", NULL},    {"Replace", "type pattern content", read_replace},
        {"Prepend", "type prepend", read_prepend}, {"NFC", "type", read_normal_form},
        {"NFD", "type", read_normal_form},         {"NFKC", "type", read_normal_form},
        {"NFKD", "type", read_normal_form},        {0},
    };
    if (part) read_part(reader, part, steps, "normalizer", "normalizers", types);
}

static void add_split(wk_reader *reader, wk_steps *steps, pattern_source source, wk_split_behavior behavior,
                      bool invert) {
    pcre2_code *pattern = compile(reader, source.text, source.is_plain);
    add_step(reader, steps,
             (wk_step){.kind = WK_STEP_SPLIT, .pattern = pattern, .behavior = behavior, .invert = invert}, source.text);
}

void wk_add_isolating_split(wk_reader *reader, wk_steps *steps, wk_span pattern) {
    add_split(reader, steps, (pattern_source){pattern, false}, WK_SPLIT_ISOLATED, false);
}

static void read_split(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const char *const behaviors[] = {
        [WK_SPLIT_ISOLATED] = "Isolated",
        [WK_SPLIT_REMOVED] = "Removed",
        [WK_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [WK_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [WK_SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const wk_span behavior = wk_reader_text(reader, part, "behavior");
    const bool invert = wk_reader_flag(reader, part, "invert", false);

    for (size_t i = 0; i < sizeof behaviors / sizeof *behaviors; i++) {
        if (!wk_span_is(behavior, behaviors[i])) continue;
        add_split(reader, steps, read_pattern(reader, part), (wk_split_behavior)i, invert);
        return;
    }
    wk_reader_fail(reader, WK_UNSUPPORTED, "the split behavior \"%s\" is not supported", behavior.data);
}

static void read_digits(wk_reader *reader, json_object *part, wk_steps *steps) {
    const char *pattern = wk_reader_flag(reader, part, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
    wk_add_isolating_split(reader, steps, wk_span_of(pattern));
}

static void read_byte_level(wk_reader *reader, json_object *part, wk_steps *steps) {
    if (wk_reader_flag(reader, part, "add_prefix_space", true))
        add_step(reader, steps, (wk_step){.kind = WK_STEP_PREPEND, .unless_present = true}, wk_span_of(" "));
    if (wk_reader_flag(reader, part, "use_regex", true))
        wk_add_isolating_split(reader, steps, wk_span_of(WK_GPT2_PATTERN));
    add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_SPELL_BYTES});
}

#define METASPACE_KEYS "type replacement prepend_scheme split add_prefix_space str_rep"

// Older files say add_prefix_space, for "always" or "never".
static wk_span read_prepend_scheme(wk_reader *reader, const json_object *part) {
    const bool adds_space = wk_reader_flag(reader, part, "add_prefix_space", true);
    json_object *given = wk_reader_optional(reader, part, "prepend_scheme", json_type_string);
    const wk_span scheme = given ? wk_span_of_json(given) : wk_span_of(adds_space ? "always" : "never");

    if (!wk_span_is_among(scheme, "always first never"))
        wk_reader_fail(reader, WK_UNSUPPORTED, "the prepend_scheme \"%s\" is not supported", scheme.data);
    if (!adds_space && !wk_span_is(scheme, "never"))
        wk_reader_fail(reader, WK_CORRUPT, "add_prefix_space is false, but prepend_scheme is \"%s\"", scheme.data);
    return scheme;
}

static void read_metaspace(wk_reader *reader, json_object *part, wk_steps *steps) {
    const wk_span marker = read_character(reader, part, "replacement");
    const wk_span scheme = read_prepend_scheme(reader, part);
    const wk_step prepend = {
        .kind = WK_STEP_PREPEND, .unless_present = true, .only_at_start = wk_span_is(scheme, "first")};

    add_step(reader, steps, (wk_step){.kind = WK_STEP_REPLACE, .pattern = compile(reader, wk_span_of(" "), true)},
             marker);
    if (!wk_span_is(scheme, "never")) add_step(reader, steps, prepend, marker);
    if (wk_reader_flag(reader, part, "split", true))
        add_split(reader, steps, (pattern_source){marker, true}, WK_SPLIT_MERGED_WITH_NEXT, false);
}

void wk_read_pre_tokenizer(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const part_type types[] = {
        {"Sequence", "type pretokenizers", NULL},          {"Split", "type pattern behavior invert", read_split},
        {"Digits", "type individual_digits", read_digits}, {"ByteLevel", BYTE_LEVEL_KEYS, read_byte_level},
        {"Metaspace", METASPACE_KEYS, read_metaspace},     {0},
    };
    if (part) read_part(reader, part, steps, "pre-tokenizer", "pretokenizers", types);
}

// A decoder that works on the joined text could change what a stream has given out already.
static void require_separate_tokens(wk_reader *reader, const json_object *part, const wk_steps *steps) {
    if (steps->fused)
        wk_reader_fail(reader, WK_UNSUPPORTED, "the decoder \"%s\" is not supported after Fuse or ByteLevel",
                       wk_reader_text(reader, part, "type").data);
}

static void read_replace_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    read_replace(reader, part, steps);
}

static void read_metaspace_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    const wk_span marker = read_character(reader, part, "replacement");
    const bool drops = !wk_span_is(read_prepend_scheme(reader, part), "never");
    const wk_step step = {.kind = WK_STEP_REPLACE, .pattern = compile(reader, marker, true), .drop_in_first = drops};
    add_step(reader, steps, step, wk_span_of(" "));
}

static void read_byte_level_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_UNSPELL_BYTES});
    steps->fused = true;
}

static void read_byte_fallback(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_BYTE_TOKENS});
}

static void read_fuse(wk_reader *reader, json_object *part, wk_steps *steps) {
    (void)reader;
    (void)part;
    steps->fused = true;
}

static void read_strip(wk_reader *reader, json_object *part, wk_steps *steps) {
    if (json_object_get_int64(wk_reader_required(reader, part, "stop", json_type_int)) != 0)
        wk_reader_fail(reader, WK_UNSUPPORTED, "the decoder \"Strip\" is not supported with a \"stop\" other than 0");

    const size_t count = json_object_get_uint64(wk_reader_required(reader, part, "start", json_type_int));
    const wk_step step = {.kind = WK_STEP_STRIP, .count = count, .once = steps->fused};
    add_step(reader, steps, step, read_character(reader, part, "content"));
}

void wk_read_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const part_type types[] = {
        {"Sequence", "type decoders", NULL},
        {"Replace", "type pattern content", read_replace_decoder},
        {"Metaspace", METASPACE_KEYS, read_metaspace_decoder},
        {"ByteLevel", BYTE_LEVEL_KEYS, read_byte_level_decoder},
        {"ByteFallback", "type", read_byte_fallback},
        {"Fuse", "type", read_fuse},
        {"Strip", "type content start stop", read_strip},
        {0},
    };
    if (part)
        read_part(reader, part, steps, "decoder", "decoders", types);
    else
        add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_SPACE_BETWEEN});
}
