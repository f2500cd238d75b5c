// wick completion: a shell's script for completing commands, flags and their values, written from the table of flags.
#include <stdio.h>
#include <string.h>

#include "arguments.h"

static bool takes_file(const flag_summary *flag) {
    return flag->value_name && (strcmp(flag->value_name, "FILE") == 0 || strcmp(flag->value_name, "MODEL") == 0);
}

static bool takes_folder(const flag_summary *flag) {
    return flag->value_name && strcmp(flag->value_name, "DIR") == 0;
}

// Prints a text's first line inside single quotes that are open, with a backslash before each of `special`.
static void print_quoted(const char *text, const char *special) {
    for (; *text && *text != '\n'; text++) {
        if (strchr(special, *text)) putchar('\\');
        if (*text == '\'') fputs("'\\'", stdout);
        putchar(*text);
    }
}

// Bash

static void print_bash_command(const command *chosen) {
    printf("    %s)\n        flags='", chosen->name);
    for (flag_summary flag = {0}; next_flag(chosen, &flag);) printf(" %s", flag.name);
    puts("'\n        case $previous in");

    for (flag_summary flag = {0}; next_flag(chosen, &flag);) {
        if (!flag.value_name) continue;

        printf("        %s%s%s) ", flag.name, flag.short_name ? " | " : "", flag.short_name ? flag.short_name : "");
        if (takes_file(&flag))
            puts("return ;;");
        else if (takes_folder(&flag))
            puts("words= && compopt -o dirnames 2>/dev/null ;;");
        else
            printf("words='%s' ;;\n", flag.choices);
    }

    if (chosen->choices)
        printf("        *) words='%s' && [[ $2 == -* ]] && words=$flags ;;\n", chosen->choices);
    else
        printf("        *) words=$flags%s ;;\n", chosen->operand ? " && [[ $2 != -* ]] && return" : "");
    puts("        esac ;;");
}

// To return with no reply asks for file names. Bash makes three words of --flag=value.
static void print_bash(void) {
    puts("_wick() {\n"
         "    local IFS=$' \\t\\n' command=${COMP_WORDS[1]} previous=${COMP_WORDS[COMP_CWORD - 1]} flags words=\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    [[ $COMP_CWORD == 1 || $COMP_CWORD$command == 2help ]] && command=\n"
         "    COMPREPLY=()\n"
         "    case $command in");

    fputs("    '') words='", stdout);
    for (const command *const *each = commands; *each; each++) printf("%s ", (*each)->name);
    puts("help' && [[ $2 == -* ]] && words='--help --version' ;;");
    for (const command *const *each = commands; *each; each++) print_bash_command(*each);

    puts("    esac\n"
         "    compopt +o default 2>/dev/null\n"
         "    COMPREPLY=($(compgen -W \"$words\" -- \"$2\"))\n"
         "}\n"
         "complete -o default -F _wick wick");
}

// Zsh

static void print_zsh_flag(const flag_summary *flag, const char *name) {
    const bool is_long = name == flag->name;
    printf(" \\\n        '%s%s%s[", flag->repeats ? "*" : "", name, is_long && flag->value_name ? "=" : "");
    print_quoted(flag->help, "[]\\");
    putchar(']');

    if (*flag->choices)
        printf(":%s:(%s)", flag->value_name, flag->choices);
    else if (flag->value_name)
        printf(":%s:%s", flag->value_name, takes_file(flag) ? "_files" : takes_folder(flag) ? "_files -/" : " ");
    putchar('\'');
}

static void print_zsh_command(const command *chosen) {
    printf("    %s) _arguments -S", chosen->name);
    for (flag_summary flag = {0}; next_flag(chosen, &flag);) {
        print_zsh_flag(&flag, flag.name);
        if (flag.short_name) print_zsh_flag(&flag, flag.short_name);
    }

    if (chosen->choices)
        printf(" ':%s:(%s)'", chosen->operand, chosen->choices);
    else if (chosen->operand)
        printf(" ':%s:_files'", chosen->operand);
    puts(" ;;");
}

// The script works both as a file on $fpath and when it is sourced.
static void print_zsh(void) {
    puts("#compdef wick\n"
         "_wick() {\n"
         "    local -a names=(");
    for (const command *const *each = commands; *each; each++) {
        printf("        '%s:", (*each)->name);
        print_quoted((*each)->summary, "\\");
        puts("'");
    }
    puts("        'help:Lists the commands, or the flags of one.')\n"
         "    if [[ $CURRENT == 2 || $CURRENT$words[2] == 3help ]]; then\n"
         "        if [[ $PREFIX == -* ]]; then compadd -- --help --version; else _describe command names; fi\n"
         "        return\n"
         "    fi\n"
         "    shift words\n"
         "    (( CURRENT-- ))\n"
         "    case $words[1] in");

    for (const command *const *each = commands; *each; each++) print_zsh_command(*each);
    puts("    esac\n"
         "}\n"
         "if [[ $funcstack[1] == _wick ]]; then _wick \"$@\"; else compdef _wick wick; fi");
}

// Fish

static void print_fish_command(const command *chosen) {
    printf("complete -c wick -n '__wick_after \"\" || __wick_after help' -a %s -d '", chosen->name);
    print_quoted(chosen->summary, "\\");
    puts("'");

    for (flag_summary flag = {0}; next_flag(chosen, &flag);) {
        printf("complete -c wick -n '__wick_in %s' -l %s", chosen->name, flag.name + 2);
        if (flag.short_name) printf(" -s %s", flag.short_name + 1);

        if (takes_file(&flag))
            fputs(" -r -F", stdout);
        else if (flag.value_name)
            printf(" -x -a '%s'", takes_folder(&flag) ? "(__fish_complete_directories)" : flag.choices);

        fputs(" -d '", stdout);
        print_quoted(flag.help, "\\");
        puts("'");
    }

    if (chosen->choices)
        printf("complete -c wick -n '__wick_in %s' -a '%s'\n", chosen->name, chosen->choices);
    else if (chosen->operand)
        printf("complete -c wick -n '__wick_in %s' -a '(__fish_complete_path (commandline -ct))'\n", chosen->name);
}

static void print_fish(void) {
    puts("function __wick_in\n"
         "    set -l words (commandline -opc)\n"
         "    test \"$words[2]\" = $argv[1]\n"
         "end\n"
         "function __wick_after\n"
         "    set -l words (commandline -opc)\n"
         "    test \"$words[2..]\" = $argv[1]\n"
         "end\n"
         "complete -c wick -f\n"
         "complete -c wick -n '__wick_after \"\"' -l help -l version\n"
         "complete -c wick -n '__wick_after \"\"' -a help -d 'Lists the commands, or the flags of one.'");
    for (const command *const *each = commands; *each; each++) print_fish_command(*each);
}

typedef void (*script_printer)(void);

static script_printer printer_for(const char *shell) {
    if (strcmp(shell, "bash") == 0) return print_bash;
    if (strcmp(shell, "zsh") == 0) return print_zsh;
    return strcmp(shell, "fish") == 0 ? print_fish : NULL;
}

static wk_status check(const arguments *given) {
    if (!given->operand) return wk_fail(WK_INVALID, "give a shell: bash, zsh or fish");
    if (printer_for(given->operand)) return WK_OK;
    return wk_fail(WK_INVALID, "there are completions for bash, zsh and fish, not '%s'", given->operand);
}

static wk_status run(const arguments *given) {
    printer_for(given->operand)();
    return WK_OK;
}

const command completion_command = {
    .name = "completion",
    .operand = "SHELL",
    .choices = "bash zsh fish",
    .summary = "Prints a shell's script for completing wick's flags.\nSHELL is bash, zsh or fish.",
    .example = "fish > ~/.config/fish/completions/wick.fish",
    .check = check,
    .run = run,
};
