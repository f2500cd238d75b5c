// Turning the pre-tokenizers of a tokenizer.json into steps.
#include "text/parts.h"

static void add_split(wk_reader *reader, wk_steps *steps, wk_finder finder, wk_split_behavior behavior) {
    wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_SPLIT, .finder = finder, .behavior = behavior});
}

void wk_add_isolating_split(wk_reader *reader, wk_steps *steps, wk_span pattern) {
    const wk_step step = {
        .kind = WK_STEP_SPLIT, .finder = wk_make_finder(reader, pattern, false), .behavior = WK_SPLIT_ISOLATED};
    wk_add_step(reader, steps, step, pattern);
}

static wk_split_behavior behavior_named(wk_reader *reader, wk_span name) {
    static const char *const behaviors[] = {
        [WK_SPLIT_ISOLATED] = "Isolated",
        [WK_SPLIT_REMOVED] = "Removed",
        [WK_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [WK_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [WK_SPLIT_CONTIGUOUS] = "Contiguous",
    };
    for (size_t i = 0; i < sizeof behaviors / sizeof *behaviors; i++)
        if (wk_span_is(name, behaviors[i])) return (wk_split_behavior)i;

    wk_reader_fail(reader, WK_UNSUPPORTED, "the split behavior \"%s\" is not supported", name.data);
    return WK_SPLIT_ISOLATED;
}

static void read_split(wk_reader *reader, json_object *part, wk_steps *steps) {
    wk_step step = {.kind = WK_STEP_SPLIT};
    step.behavior = behavior_named(reader, wk_reader_text(reader, part, "behavior"));
    step.invert = wk_reader_flag(reader, part, "invert", false);

    wk_span source;
    step.finder = wk_read_finder(reader, part, &source);
    wk_add_step(reader, steps, step, source);
}

static void read_punctuation(wk_reader *reader, json_object *part, wk_steps *steps) {
    json_object *name = wk_reader_optional(reader, part, "behavior", json_type_string);
    add_split(reader, steps, wk_class_finder(wk_is_punctuation, false),
              name ? behavior_named(reader, wk_span_of_json(name)) : WK_SPLIT_ISOLATED);
}

// All three drop white space. Two then cut what is left: at each punctuation mark, or around runs of word characters.
static void read_words(wk_reader *reader, json_object *part, wk_steps *steps) {
    const wk_span type = wk_reader_text(reader, part, "type");
    add_split(reader, steps, wk_class_finder(wk_is_space, true), WK_SPLIT_REMOVED);
    if (wk_span_is(type, "BertPreTokenizer")) read_punctuation(reader, part, steps);
    if (wk_span_is(type, "Whitespace"))
        add_split(reader, steps, wk_class_finder(wk_is_word_character, true), WK_SPLIT_ISOLATED);
}

static void read_delimiter(wk_reader *reader, json_object *part, wk_steps *steps) {
    add_split(reader, steps, wk_make_finder(reader, wk_read_character(reader, part, "delimiter"), true),
              WK_SPLIT_REMOVED);
}

static void read_digits(wk_reader *reader, json_object *part, wk_steps *steps) {
    const char *pattern = wk_reader_flag(reader, part, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
    wk_add_isolating_split(reader, steps, wk_span_of(pattern));
}

static void read_byte_level(wk_reader *reader, json_object *part, wk_steps *steps) {
    if (wk_reader_flag(reader, part, "add_prefix_space", true))
        wk_add_step(reader, steps, (wk_step){.kind = WK_STEP_PREPEND, .unless_present = true}, wk_span_of(" "));
    if (wk_reader_flag(reader, part, "use_regex", true))
        wk_add_isolating_split(reader, steps, wk_span_of(WK_GPT2_PATTERN));
    wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_SPELL_BYTES});
}

static void read_metaspace(wk_reader *reader, json_object *part, wk_steps *steps) {
    const wk_span marker = wk_read_character(reader, part, "replacement");
    const wk_span scheme = wk_read_prepend_scheme(reader, part);
    const wk_step prepend = {
        .kind = WK_STEP_PREPEND, .unless_present = true, .only_at_start = wk_span_is(scheme, "first")};

    wk_add_step(reader, steps,
                (wk_step){.kind = WK_STEP_REPLACE, .finder = wk_make_finder(reader, wk_span_of(" "), true)}, marker);
    if (!wk_span_is(scheme, "never")) wk_add_step(reader, steps, prepend, marker);
    if (wk_reader_flag(reader, part, "split", true))
        add_split(reader, steps, wk_make_finder(reader, marker, true), WK_SPLIT_MERGED_WITH_NEXT);
}

void wk_read_pre_tokenizer(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const wk_part_type types[] = {
        {"Sequence", "type pretokenizers", NULL},
        {"Split", "type pattern behavior invert", read_split},
        {"Digits", "type individual_digits", read_digits},
        {"ByteLevel", WK_BYTE_LEVEL_KEYS, read_byte_level},
        {"Metaspace", WK_METASPACE_KEYS, read_metaspace},
        {"Punctuation", "type behavior", read_punctuation},
        {"BertPreTokenizer", "type", read_words},
        {"Whitespace", "type", read_words},
        {"WhitespaceSplit", "type", read_words},
        {"CharDelimiterSplit", "type delimiter", read_delimiter},
        {0},
    };
    if (part) wk_read_part(reader, part, steps, "pre-tokenizer", "pretokenizers", types);
}
