// Parses and describes flags from one table. getopt_long is not used because it takes abbreviations, which any later
// flag could make ambiguous.
#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "spelling.h"

// A later value replaces an earlier one, except that TEXTS add up, and a second INPUT is an error: the first would be
// lost.
typedef enum value_kind { SWITCH, TEXT, TEXTS, INPUT, INTEGER, NUMBER, POSITIVE_NUMBER, SEED, DTYPE, MIX } value_kind;

typedef struct flag {
    flag_group group;
    value_kind kind;
    size_t offset;
    const char *name;
    const char *short_name;
    const char *value_name;
    const char *help;
    const char *choices;  // what a shell offers, with spaces between, where the kind does not say
    const char *fallback; // parsed as if it were given
    double least;
    double most;
} flag;

#define FIELD(field_group, field_kind, field)                                                                          \
    .group = field_group, .kind = field_kind, .offset = offsetof(arguments, field)

static const flag flags[] = {
    {FIELD(FLAGS_IMAGES, TEXTS, images), .name = "--image", .value_name = "FILE",
     .help = "a JPEG, PNG or WebP image; may be repeated"},
    {FIELD(FLAGS_ZERO_SHOT, TEXTS, labels), .name = "--label", .value_name = "TEXT",
     .help = "a text to score; may be repeated"},
    {FIELD(FLAGS_ZERO_SHOT, INTEGER, image_size), .name = "--image-size", .value_name = "N",
     .help = "resize images to N by N pixels (default: the model's own size)", .least = 1, .most = WK_MAX_VISION_SIDE},

    {FIELD(FLAGS_GENERATE, INPUT, prompt), .name = "--prompt", .value_name = "TEXT", .help = "one prompt"},
    {FIELD(FLAGS_GENERATE, INPUT, prompts), .name = "--prompts", .value_name = "FILE",
     .help = "separate prompts, one a line; - is standard input"},
    {FIELD(FLAGS_CHAT, INPUT, system), .name = "--system", .value_name = "TEXT", .help = "the system message"},
    {FIELD(FLAGS_GENERATE, INTEGER, max_tokens), .name = "--max-tokens", .value_name = "N",
     .help = "the most new tokens for each prompt", .fallback = "256", .least = 1, .most = INT32_MAX},
    {FIELD(FLAGS_GENERATE, NUMBER, temperature), .name = "--temperature", .value_name = "X",
     .help = "higher is more varied; 0 always takes the likeliest token", .fallback = "0.7", .most = INFINITY},
    {FIELD(FLAGS_GENERATE, INTEGER, top_k), .name = "--top-k", .value_name = "N",
     .help = "draw from the N likeliest tokens; 0 is all", .fallback = "50", .most = INT32_MAX},
    {FIELD(FLAGS_GENERATE, POSITIVE_NUMBER, top_p), .name = "--top-p", .value_name = "X",
     .help = "draw from the likeliest tokens whose probabilities reach X", .fallback = "1", .most = 1},
    {FIELD(FLAGS_GENERATE, POSITIVE_NUMBER, repeat_penalty), .name = "--repeat-penalty", .value_name = "X",
     .help = "above 1, makes tokens already seen less likely", .fallback = "1", .most = INFINITY},
    {FIELD(FLAGS_GENERATE, INTEGER, repeat_last_n), .name = "--repeat-last-n", .value_name = "N",
     .help = "how many last tokens count as seen; -1 is all", .fallback = "-1", .least = -1, .most = INT32_MAX},
    {FIELD(FLAGS_GENERATE, SEED, seed), .name = "--seed", .value_name = "N",
     .help = "makes sampling repeatable (default: a new one each run)"},

    {FIELD(FLAGS_SENTENCES, TEXTS, sentences), .name = "--sentence", .short_name = "-s", .value_name = "TEXT",
     .help = "one text; may be repeated"},
    {FIELD(FLAGS_SENTENCES, INPUT, input), .name = "--input", .value_name = "FILE",
     .help = "texts, one a line (default: standard input)"},

    {FIELD(FLAGS_NER, SWITCH, group), .name = "--group", .help = "join neighbouring tokens into entities"},
    {FIELD(FLAGS_NER, SWITCH, whole_words), .name = "--whole-words",
     .help = "the same, with each word labelled as its first token is"},
    {FIELD(FLAGS_CLASSIFY, SWITCH, pairs), .name = "--pairs",
     .help = "take two sentences at a time, or lines with a tab between two texts"},
    {FIELD(FLAGS_CLASSIFY, SWITCH, all_scores), .name = "--all-scores", .help = "print the score of every label"},
    {FIELD(FLAGS_CLASSIFY, SWITCH, group), .name = "--group", .help = "only for ner; ignored, with a warning"},
    {FIELD(FLAGS_EMBED, INPUT, prompt), .name = "--prompt", .value_name = "TEXT",
     .help = "goes before each text (default: the model's own, if any)"},
    {FIELD(FLAGS_LABELS, TEXT, id2label), .name = "--id2label", .value_name = "NAMES",
     .help = "the labels, as a JSON object or with commas between them"},
    {FIELD(FLAGS_ENCODER, SWITCH, use_pth), .name = "--use-pth",
     .help = "read pytorch_model.bin even if there are safetensors"},
    {FIELD(FLAGS_ENCODER, INTEGER, benchmark_iters), .name = "--benchmark-iters", .value_name = "N",
     .help = "also time N runs of the texts", .most = 1000000},

    {FIELD(FLAGS_QUANTIZE, MIX, type), .name = "--type", .value_name = "NAME", .help = "how to store the weights",
     .fallback = "Q4_K_M"},
    {FIELD(FLAGS_QUANTIZE, INPUT, output), .name = "--output", .short_name = "-o", .value_name = "FILE",
     .help = "the file to write"},

    {FIELD(FLAGS_SELFTEST, INTEGER, sample), .name = "--sample", .value_name = "N", .help = "run one check in N",
     .fallback = "1", .least = 1, .most = 100},

    {FIELD(FLAGS_PERPLEXITY, INPUT, input), .name = "--input", .value_name = "FILE",
     .help = "the text (default: standard input)"},
    {FIELD(FLAGS_PERPLEXITY, INTEGER, context), .name = "--context", .value_name = "N",
     .help = "tokens in a window (default: 512, or the model's context if that is less)", .least = 3,
     .most = INT32_MAX},

    {FIELD(FLAGS_BENCH, INTEGER, prompt_tokens), .name = "--prompt-tokens", .value_name = "N",
     .help = "the length of each prompt", .fallback = "256", .least = 1, .most = INT32_MAX},
    {FIELD(FLAGS_BENCH, INTEGER, new_tokens), .name = "--new-tokens", .value_name = "N",
     .help = "decode steps after the prompt", .fallback = "128", .most = INT32_MAX},
    {FIELD(FLAGS_BENCH, INTEGER, batch), .name = "--batch", .value_name = "N", .help = "sequences at once",
     .fallback = "1", .least = 1, .most = WK_MAX_BATCH},
    {FIELD(FLAGS_BENCH, INTEGER, runs), .name = "--runs", .value_name = "N", .help = "timed runs, after one to warm up",
     .fallback = "5", .least = 1, .most = 1000},
    {FIELD(FLAGS_BENCH, SWITCH, random_weights), .name = "--random-weights",
     .help = "make the weights up, so that only a config is needed"},

    {FIELD(FLAGS_FINETUNE, INPUT, input), .name = "--input", .value_name = "FILE",
     .help = "the text to train on; - is standard input"},
    {FIELD(FLAGS_FINETUNE, TEXT, tuning.output), .name = "--output", .short_name = "-o", .value_name = "DIR",
     .help = "a new or empty folder for the model, or one to resume in"},
    {FIELD(FLAGS_FINETUNE, SWITCH, tuning.lora), .name = "--lora",
     .help = "train low-rank adapters, and merge them in at the end"},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.lora_rank), .name = "--lora-rank", .value_name = "N",
     .help = "their rank (default: 16); this and the next two imply --lora", .least = 1, .most = 4096},
    {FIELD(FLAGS_FINETUNE, POSITIVE_NUMBER, tuning.lora_alpha), .name = "--lora-alpha", .value_name = "X",
     .help = "they are scaled by X over the rank (default: the rank)", .most = INFINITY},
    {FIELD(FLAGS_FINETUNE, TEXTS, tuning.lora_targets), .name = "--lora-target", .value_name = "NAME",
     .help = "a layer to adapt, such as q_proj; may be repeated (default: all)"},
    {FIELD(FLAGS_FINETUNE, POSITIVE_NUMBER, tuning.epochs), .name = "--epochs", .value_name = "X",
     .help = "passes over the text (default: 3)", .most = INFINITY},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.steps), .name = "--steps", .value_name = "N",
     .help = "updates to make, in place of --epochs", .least = 1, .most = INT32_MAX},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.batch), .name = "--batch", .value_name = "N", .help = "sequences at once",
     .fallback = "4", .least = 1, .most = WK_MAX_BATCH},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.context), .name = "--context", .value_name = "N",
     .help = "tokens in a sequence (default: 512, or the model's context if less)", .least = 1, .most = INT32_MAX},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.accumulate), .name = "--accumulate", .value_name = "N",
     .help = "batches in an update", .fallback = "1", .least = 1, .most = 65536},
    {FIELD(FLAGS_FINETUNE, POSITIVE_NUMBER, tuning.learning_rate), .name = "--learning-rate", .value_name = "X",
     .help = "AdamW's, at its peak (default: 5e-5, or 5e-4 with LoRA)", .most = INFINITY},
    {FIELD(FLAGS_FINETUNE, TEXT, tuning.schedule), .name = "--schedule", .value_name = "NAME",
     .choices = "cosine linear constant", .help = "after the warm-up: cosine, linear or constant",
     .fallback = "cosine"},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.warmup), .name = "--warmup", .value_name = "N",
     .help = "steps of warm-up; -1 is a tenth of all, up to 100", .fallback = "-1", .least = -1, .most = INT32_MAX},
    {FIELD(FLAGS_FINETUNE, NUMBER, tuning.weight_decay), .name = "--weight-decay", .value_name = "X",
     .help = "of the matrices", .fallback = "0", .most = INFINITY},
    {FIELD(FLAGS_FINETUNE, NUMBER, tuning.clip), .name = "--clip", .value_name = "X",
     .help = "the largest norm of the gradients; 0 is no limit", .fallback = "1", .most = INFINITY},
    {FIELD(FLAGS_FINETUNE, SEED, tuning.seed), .name = "--seed", .value_name = "N",
     .help = "for the order of the text and the adapters' first values", .fallback = "0"},
    {FIELD(FLAGS_FINETUNE, SWITCH, tuning.recompute), .name = "--recompute",
     .help = "save memory by running each layer again for its gradients"},
    {FIELD(FLAGS_FINETUNE, INTEGER, tuning.save_every), .name = "--save-every", .value_name = "N",
     .help = "steps between checkpoints (default: five minutes of them)", .least = 1, .most = INT32_MAX},

    {FIELD(FLAGS_SOURCE, TEXT, model), .name = "--model", .short_name = "-m", .value_name = "MODEL",
     .help = "a hub id, a folder or a file", .fallback = "HuggingFaceTB/SmolLM2-135M-Instruct"},
    {FIELD(FLAGS_SOURCE, TEXT, revision), .name = "--revision", .value_name = "NAME",
     .help = "a hub model's branch, tag or commit (default: main)"},
    {FIELD(FLAGS_SOURCE, SWITCH, refresh), .name = "--refresh",
     .help = "ask the hub for a newer version of a cached model, and replace damaged files"},

    {FIELD(FLAGS_DEVICE, TEXT, device), .name = "--device", .value_name = "NAME", .choices = "auto cpu cuda metal",
     .help = "one that 'wick devices' lists (default: a GPU if there is one)"},
    {FIELD(FLAGS_DEVICE, SWITCH, cpu), .name = "--cpu", .help = "the same as --device cpu"},
    {FIELD(FLAGS_DTYPE, DTYPE, dtype), .name = "--dtype", .value_name = "NAME", .choices = "f32 f16 bf16",
     .help = "f32, f16 or bf16 (default: as the weights are stored)"},
    {FIELD(FLAGS_LOADING, MIX, quantization), .name = "--quantize", .value_name = "TYPE",
     .help = "quantize the weights as they load, to Q8_0, Q4_K_M or the like"},
    {FIELD(FLAGS_THREADS, INTEGER, threads), .name = "--threads", .value_name = "N",
     .help = "CPU threads; 0 is one for each usable core", .fallback = "0", .most = 1024},
    {FIELD(FLAGS_TRACE, INPUT, trace), .name = "--trace", .value_name = "FILE",
     .help = "write a timeline of the ops, in Chrome's trace format"},
    {FIELD(FLAGS_TRACE, SWITCH, profile), .name = "--profile", .help = "print each op's time and rates at the end"},
    {FIELD(FLAGS_TRACE, SWITCH, profile_shapes), .name = "--profile-shapes",
     .help = "the same, with a row for each op and shape"},
    {FIELD(FLAGS_DEVICE, INPUT, metal_capture), .name = "--metal-capture", .value_name = "FILE",
     .help = "record a Metal device's work for Xcode, as NAME.gputrace"},

    {FIELD(FLAGS_GENERAL, SWITCH, json), .name = "--json", .help = "print one JSON object a line"},
    {FIELD(FLAGS_GENERAL, SWITCH, help), .name = "--help", .short_name = "-h", .help = "print this help"},
};

enum {
    FLAG_COUNT = sizeof flags / sizeof *flags,
    COMMON_GROUPS = FLAGS_GENERAL | FLAGS_SOURCE | FLAGS_DEVICE | FLAGS_DTYPE
};

static wk_status parse_integer(const flag *entry, const char *text, int64_t *out) {
    char *end;
    *out = strtoll(text, &end, 10);
    if (end != text && !*end && (double)*out >= entry->least && (double)*out <= entry->most) return WK_OK;
    return wk_fail(WK_INVALID, "%s takes a whole number from %.0f to %.0f, not '%s'", entry->name, entry->least,
                   entry->most, text);
}

static wk_status parse_number(const flag *entry, const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    const bool positive = entry->kind == POSITIVE_NUMBER;
    if (end != text && !*end && isfinite(*out) && (positive ? *out > 0 : *out >= 0) && *out <= entry->most)
        return WK_OK;

    char limit[32] = "";
    if (isfinite(entry->most)) snprintf(limit, sizeof limit, " and at most %g", entry->most);
    return wk_fail(WK_INVALID, "%s takes a number that is %s%s, not '%s'", entry->name,
                   positive ? "above 0" : "0 or more", limit, text);
}

static wk_status parse_seed(const flag *entry, const char *text, uint64_t *out) {
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && !errno) return WK_OK;
    return wk_fail(WK_INVALID, "%s takes a whole number from 0 to %" PRIu64 ", not '%s'", entry->name, UINT64_MAX,
                   text);
}

static wk_status parse_dtype(const flag *entry, const char *text, wk_dtype *out) {
    *out = wk_dtype_from_name(text);
    if (*out == WK_F32 || *out == WK_F16 || *out == WK_BF16) return WK_OK;
    return wk_fail(WK_INVALID, "%s takes f32, f16 or bf16, not '%s'%s", entry->name, text,
                   toupper((unsigned char)*text) == 'Q' ? "; a quantized type goes after --quantize" : "");
}

// Only a file may have the types that are not quantized.
static bool takes_mix(const flag *entry, const char *name) {
    return entry->group == FLAGS_QUANTIZE || *name == 'Q';
}

static void list_mixes(const flag *entry, const char *separator, char *list, size_t room) {
    *list = '\0';
    const char *name;
    for (int index = 0; (name = wk_gguf_type_name(index)); index++) {
        const size_t used = strlen(list);
        if (takes_mix(entry, name)) snprintf(list + used, room - used, "%s%s", used ? separator : "", name);
    }
}

static wk_status parse_mix(const flag *entry, const char *text, const char **out) {
    for (int index = 0; (*out = wk_gguf_type_name(index)); index++)
        if (takes_mix(entry, *out) && strcasecmp(text, *out) == 0) return WK_OK;

    char known[256];
    list_mixes(entry, ", ", known, sizeof known);
    return wk_fail(WK_INVALID, "%s takes one of %s, not '%s'", entry->name, known, text);
}

static wk_status add_text(text_list *list, const char *text) {
    const char **items = (const char **)realloc((void *)list->items, (list->count + 1) * sizeof *items);
    if (!items) return wk_fail(WK_NO_MEMORY, "out of memory");

    items[list->count++] = text;
    list->items = items;
    return WK_OK;
}

static wk_status set(const flag *entry, const char *text, arguments *out) {
    void *field = (char *)out + entry->offset;
    switch (entry->kind) {
    case SWITCH:
        *(bool *)field = true;
        break;
    case TEXT:
    case INPUT:
        if (entry->kind == INPUT && *(const char **)field)
            return wk_fail(WK_INVALID, "%s may be given only once", entry->name);
        *(const char **)field = text;
        break;
    case TEXTS:
        return add_text(field, text);
    case INTEGER:
        return parse_integer(entry, text, field);
    case NUMBER:
    case POSITIVE_NUMBER:
        return parse_number(entry, text, field);
    case SEED:
        return parse_seed(entry, text, field);
    case DTYPE:
        return parse_dtype(entry, text, field);
    case MIX:
        return parse_mix(entry, text, (const char **)field);
    }
    return WK_OK;
}

static bool is_named(const char *name, const char *word, size_t length) {
    return name && strlen(name) == length && strncmp(name, word, length) == 0;
}

// Parses the flag at `*next`, with its value, and moves past them.
static wk_status parse_flag(const command *chosen, int count, char **words, int *next, arguments *out) {
    const char *word = words[(*next)++];
    const size_t length = strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;

    spelling search = {.typed = word, .length = length};
    for (const flag *entry = flags; entry < flags + FLAG_COUNT; entry++) {
        if (!(entry->group & (chosen->groups | COMMON_GROUPS))) continue;
        offer_spelling(&search, entry->name);
        if (!is_named(entry->name, word, length) && !is_named(entry->short_name, word, length)) continue;

        if (entry->kind == SWITCH)
            return value ? wk_fail(WK_INVALID, "%s takes no value", entry->name) : set(entry, "", out);
        if (!value && *next == count) return wk_fail(WK_INVALID, "%s needs a value", entry->name);
        return set(entry, value ? value : words[(*next)++], out);
    }

    const bool means_type = (chosen->groups & FLAGS_QUANTIZE) && is_named("--quantize", word, length);
    return wk_fail(WK_INVALID, "there is no flag %.*s%s", (int)length, word,
                   means_type ? " (the type goes after --type)" : search.hint);
}

static wk_status fail_on_stray(const command *chosen, const char *word) {
    const char *hint = "";
    if (chosen->groups & FLAGS_GENERATE) hint = " (a prompt goes after --prompt, in quotes)";
    if (chosen->groups & FLAGS_SENTENCES) hint = " (a text goes after -s, in quotes, and a file after --input)";
    if (chosen->groups & FLAGS_IMAGES) hint = " (each image goes after --image, and a text in quotes)";
    if (chosen->groups & (FLAGS_FINETUNE | FLAGS_PERPLEXITY)) hint = " (the text's file goes after --input)";
    if (chosen->groups & (FLAGS_QUANTIZE | FLAGS_BENCH)) hint = " (the model goes after -m)";
    return wk_fail(WK_INVALID, "'%s' was not expected%s", word, hint);
}

static const char *fallback_of(const command *chosen, const flag *entry) {
    if (chosen->model && entry->offset == offsetof(arguments, model)) return chosen->model;
    return chosen->greedy && entry->offset == offsetof(arguments, temperature) ? "0" : entry->fallback;
}

static void set_defaults(const command *chosen, arguments *out) {
    // Nine digits, so that the seed is easy to type again.
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    *out = (arguments){.seed = (uint64_t)(time.tv_sec + time.tv_nsec) % 1000000000};

    for (const flag *entry = flags; entry < flags + FLAG_COUNT; entry++)
        if (entry->fallback) set(entry, fallback_of(chosen, entry), out);
}

wk_status parse_arguments(const command *chosen, int count, char **words, arguments *out) {
    set_defaults(chosen, out);
    const char *default_model = out->model;

    bool flags_ended = false;
    for (int next = 0; next < count && !out->help;) {
        const char *word = words[next];
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
            next++;
        } else if (!flags_ended && word[0] == '-' && word[1]) {
            if (parse_flag(chosen, count, words, &next, out) != WK_OK) return wk_last_status();
        } else if (chosen->operand && !out->operand) {
            out->operand = words[next++];
        } else {
            return fail_on_stray(chosen, word);
        }
    }
    out->model_given = out->model != default_model;
    if (out->help) return WK_OK;

    if (out->cpu && out->device && strcmp(out->device, "cpu") != 0)
        return wk_fail(WK_INVALID, "--cpu and --device %s disagree", out->device);
    if (out->prompt && out->prompts) return wk_fail(WK_INVALID, "give --prompt or --prompts, not both");
    if (out->sentences.count && out->input) return wk_fail(WK_INVALID, "give --sentence or --input, not both");
    return chosen->check ? chosen->check(out) : WK_OK;
}

void free_arguments(arguments *given) {
    free((void *)given->sentences.items);
    free((void *)given->images.items);
    free((void *)given->labels.items);
    free((void *)given->tuning.lora_targets.items);
}

static bool is_listed(const command *chosen, const flag *entry) {
    return entry->group & (chosen->groups | FLAGS_GENERAL);
}

bool next_flag(const command *chosen, flag_summary *summary) {
    const flag *entry = flags + summary->next;
    while (entry < flags + FLAG_COUNT && !is_listed(chosen, entry)) entry++;
    if (entry == flags + FLAG_COUNT) return false;

    *summary = (flag_summary){.next = (size_t)(entry - flags) + 1,
                              .name = entry->name,
                              .short_name = entry->short_name,
                              .value_name = entry->value_name,
                              .help = entry->help,
                              .repeats = entry->kind == TEXTS};
    if (entry->choices) snprintf(summary->choices, sizeof summary->choices, "%s", entry->choices);
    if (entry->kind == MIX) list_mixes(entry, " ", summary->choices, sizeof summary->choices);
    return true;
}

void print_command_help(const command *chosen) {
    printf("Usage: wick %s [FLAGS]%s%s\n\n%s\n\nFlags:\n", chosen->name, chosen->operand ? " " : "",
           chosen->operand ? chosen->operand : "", chosen->summary);

    for (const flag *entry = flags; entry < flags + FLAG_COUNT; entry++) {
        if (!is_listed(chosen, entry)) continue;

        char names[64];
        snprintf(names, sizeof names, "%s%s%s %s", entry->short_name ? entry->short_name : "",
                 entry->short_name ? ", " : "", entry->name, entry->value_name ? entry->value_name : "");
        printf("  %-20s %s", names, entry->help);
        if (entry->fallback) printf(" (default: %s)", fallback_of(chosen, entry));
        putchar('\n');
    }
    if (chosen->example) printf("\nExample:\n  wick %s %s\n", chosen->name, chosen->example);
}
