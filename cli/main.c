// The wick command: picks a subcommand, and turns its outcome into one line and an exit status.
#include <stdio.h>
#include <string.h>

#include "arguments.h"
#include "output.h"
#include "signals.h"
#include "spelling.h"
#include "tracing.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_WRONG_CALL = 2 };

const command *const commands[] = {
    &generate_command,
    &chat_command,
    &tokenize_command,
    &ner_command,
    &classify_command,
    &embed_command,
    &zero_shot_command,
    &describe_command,
    &quantize_command,
    &perplexity_command,
    &bench_command,
    &finetune_command,
    &inspect_command,
    &devices_command,
    &selftest_command,
    &completion_command,
    NULL,
};

static void print_help(FILE *stream) {
    fputs("Usage: wick COMMAND [FLAGS]\n\nRuns models of text and images from the Hugging Face hub, a folder or a file."
          "\n\nCommands:\n",
          stream);
    for (const command *const *each = commands; *each; each++)
        fprintf(stream, "  %-10s %.*s\n", (*each)->name, (int)strcspn((*each)->summary, "\n"), (*each)->summary);
    fputs("\n'wick COMMAND --help' lists a command's flags, and 'wick --version' prints the version.\n", stream);
}

static int finish(wk_status status) {
    if (status == WK_OK) status = flush_output();

    // A shell goes on with its loop after a command that has caught Ctrl-C and then exits.
    if (status == WK_OK && is_interrupted()) status = wk_fail(WK_CANCELLED, "interrupted, but all the work is done");
    if (status == WK_OK) return EXIT_DONE;

    clear_progress();
    fprintf(stderr, "wick: %s\n", wk_last_error());
    end_if_interrupted();
    return EXIT_FAILED;
}

static wk_status with_remedy(wk_status status, const arguments *given) {
    const bool blames_cache = status == WK_CORRUPT && strstr(wk_last_error(), "/snapshots/");
    if (!blames_cache || given->refresh) return status;
    return wk_fail(status, "%s; --refresh checks the cached files, and replaces damaged ones", wk_last_error());
}

static int run(const command *chosen, int count, char **words) {
    arguments given;
    int exit_status = EXIT_WRONG_CALL;

    if (parse_arguments(chosen, count, words, &given) != WK_OK) {
        fprintf(stderr, "wick: %s; see 'wick %s --help'\n", wk_last_error(), chosen->name);
    } else if (given.help) {
        print_command_help(chosen);
        exit_status = finish(WK_OK);
    } else {
        exit_status = finish(with_remedy(run_traced(chosen, &given), &given));
    }

    free_arguments(&given);
    return exit_status;
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static void fail_on_unknown(const char *name) {
    spelling search = {.typed = name, .length = strlen(name)};
    offer_spelling(&search, "--version");
    for (const command *const *each = commands; *each; each++) offer_spelling(&search, (*each)->name);

    const bool is_flag = *name == '-' && !*search.hint;
    wk_fail(WK_INVALID, "there is no command '%s'%s", name, is_flag ? " (flags go after the command)" : search.hint);
}

int main(int argc, char **argv) {
    reserve_standard_streams();
    catch_signals();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_WRONG_CALL;
    }

    const bool help_first = argc > 2 && asks_for_help(argv[1]);
    const char *name = argv[help_first ? 2 : 1];
    for (const command *const *each = commands; *each; each++)
        if (strcmp(name, (*each)->name) == 0)
            return help_first ? run(*each, 1, (char *[]){"--help"}) : run(*each, argc - 2, argv + 2);

    if (asks_for_help(name)) {
        print_help(stdout);
        return finish(WK_OK);
    }
    if (strcmp(name, "--version") == 0) {
        printf("wick %s\n", wk_version());
        return finish(WK_OK);
    }

    fail_on_unknown(name);
    fprintf(stderr, "wick: %s; see 'wick --help'\n", wk_last_error());
    return EXIT_WRONG_CALL;
}
