// The command line: every flag, and how it is parsed and described.
#ifndef WICK_CLI_ARGUMENTS_H
#define WICK_CLI_ARGUMENTS_H

#include <wick/wick.h>

// A command takes the flags of the groups that it names. The first four are common: every command takes them, and
// one that names them also lists them in its help.
typedef enum flag_group {
    FLAGS_GENERAL = 1 << 0,
    FLAGS_SOURCE = 1 << 1,
    FLAGS_DEVICE = 1 << 2,
    FLAGS_DTYPE = 1 << 3,
    FLAGS_GENERATE = 1 << 4,
    FLAGS_CHAT = 1 << 5,
    FLAGS_SENTENCES = 1 << 6,
    FLAGS_BENCH = 1 << 7,
    FLAGS_FINETUNE = 1 << 8,
    FLAGS_QUANTIZE = 1 << 9,
    FLAGS_PERPLEXITY = 1 << 10,
    FLAGS_SELFTEST = 1 << 11,
    FLAGS_ENCODER = 1 << 12,
    FLAGS_LABELS = 1 << 13,
    FLAGS_NER = 1 << 14,
    FLAGS_CLASSIFY = 1 << 15,
    FLAGS_EMBED = 1 << 16,
    FLAGS_IMAGES = 1 << 17,
    FLAGS_ZERO_SHOT = 1 << 18,
    FLAGS_LOADING = 1 << 19,
    FLAGS_THREADS = FLAGS_DEVICE | FLAGS_QUANTIZE,
    FLAGS_TRACE = FLAGS_DEVICE | FLAGS_QUANTIZE,
    FLAGS_COMPUTE = FLAGS_DEVICE | FLAGS_DTYPE | FLAGS_LOADING,
} flag_group;

typedef struct text_list {
    const char **items;
    size_t count;
} text_list;

// wick finetune's own. Those whose defaults depend on the model or the text are 0 if not given, and `warmup` is -1.
typedef struct tuning_flags {
    const char *output;
    bool lora;
    int64_t lora_rank;
    double lora_alpha;
    text_list lora_targets;

    int64_t steps;
    double epochs;
    int64_t batch;
    int64_t context;
    int64_t accumulate;

    double learning_rate;
    const char *schedule;
    int64_t warmup;
    double weight_decay;
    double clip;
    uint64_t seed;

    bool recompute;
    int64_t save_every;
} tuning_flags;

// Text that was not given, and has no default, is NULL.
typedef struct arguments {
    bool help;
    bool json;
    const char *operand;

    const char *model;
    const char *revision;
    bool model_given; // rather than left at its default
    bool refresh;

    const char *device;
    bool cpu;
    wk_dtype dtype;
    const char *quantization;
    int64_t threads;
    const char *trace;
    bool profile;
    bool profile_shapes;
    const char *metal_capture;

    const char *prompt;
    const char *prompts;
    int64_t max_tokens;
    double temperature;
    int64_t top_k;
    double top_p;
    double repeat_penalty;
    int64_t repeat_last_n; // -1 for all
    uint64_t seed;
    const char *system;

    text_list sentences;
    const char *input;

    const char *id2label;
    bool use_pth;
    bool group;
    bool whole_words;
    bool pairs;
    bool all_scores;
    int64_t benchmark_iters;

    text_list images;
    text_list labels;
    int64_t image_size;

    const char *type;
    const char *output;
    int64_t context;

    int64_t prompt_tokens;
    int64_t new_tokens;
    int64_t batch;
    int64_t runs;
    bool random_weights;
    int64_t sample;

    tuning_flags tuning;
} arguments;

typedef struct command {
    const char *name;
    const char *operand; // its name in the help, or NULL if the command takes none
    const char *choices; // for the operand, with spaces between; NULL if it is a file
    const char *summary;
    const char *example; // the words after its name
    unsigned groups;
    const char *model;                          // its own default, or NULL
    bool greedy;                                // its default temperature is 0
    wk_status (*check)(const arguments *given); // fails for a wrong call; may be NULL
    wk_status (*run)(const arguments *given);
} command;

extern const command bench_command;
extern const command chat_command;
extern const command classify_command;
extern const command completion_command;
extern const command describe_command;
extern const command devices_command;
extern const command embed_command;
extern const command finetune_command;
extern const command generate_command;
extern const command inspect_command;
extern const command ner_command;
extern const command perplexity_command;
extern const command quantize_command;
extern const command selftest_command;
extern const command tokenize_command;
extern const command zero_shot_command;

// All of them, and then NULL.
extern const command *const commands[];

// Parses the words after the command's name. Call free_arguments afterwards, even on failure.
wk_status parse_arguments(const command *chosen, int count, char **words, arguments *out);
void free_arguments(arguments *given);

void print_command_help(const command *chosen);

typedef struct flag_summary {
    size_t next;
    const char *name;
    const char *short_name; // or NULL
    const char *value_name; // NULL for a switch
    const char *help;
    bool repeats;
    char choices[256]; // with spaces between, or ""
} flag_summary;

// Steps through the flags that a command's help lists, from a zeroed summary. False after the last.
bool next_flag(const command *chosen, flag_summary *summary);

#endif
