// Making a custom op from its name and its options.
#include <stdio.h>

#include "core/array.h"
#include "core/custom.h"
#include "core/options.h"
#include "ops/custom_source.h"

enum { LONGEST_NAME = 63, LONGEST_FILE = 1024, LONGEST_SOURCE = 1 << 20, LAST_FIRST_LINE = 1 << 30 };

static wk_status check_definition(const char *name, const wk_custom_op_options *options) {
    if (!name) return wk_fail(WK_INVALID, "wk_custom_op_new: the name is NULL");
    if (strnlen(name, LONGEST_NAME + 1) > LONGEST_NAME || !wk_is_identifier(name))
        return wk_fail(WK_INVALID, "wk_custom_op_new: \"%.80s\" is not an identifier of at most %d characters", name,
                       LONGEST_NAME);
    if (!options->source && !options->cpu)
        return wk_fail(WK_INVALID, "wk_custom_op_new: %s has neither a source nor a CPU function", name);
    if (options->source && strnlen(options->source, LONGEST_SOURCE + 1) > LONGEST_SOURCE)
        return wk_fail(WK_UNSUPPORTED, "wk_custom_op_new: the source of %s is over 1 MiB", name);
    if (options->file && strnlen(options->file, LONGEST_FILE + 1) > LONGEST_FILE)
        return wk_fail(WK_UNSUPPORTED, "wk_custom_op_new: the file's name is over %d bytes", LONGEST_FILE);
    if (options->first_line < 0 || options->first_line > LAST_FIRST_LINE)
        return wk_fail(WK_INVALID, "wk_custom_op_new: the first line cannot be %d", options->first_line);
    return WK_OK;
}

static wk_custom_program *program_of(const char *name, const wk_custom_op_options *options) {
    if (!options->source) return wk_custom_program_of(name, "", options->strided);

    char file[LONGEST_NAME + sizeof ".metal"];
    snprintf(file, sizeof file, "%s.metal", name);
    char *text = wk_prepare_custom_source(options->source, options->file && *options->file ? options->file : file,
                                          options->first_line ? options->first_line : 1);
    wk_custom_program *program = text ? wk_custom_program_of(name, text, options->strided) : NULL;
    free(text);
    return program;
}

wk_custom_op *wk_custom_op_new(const char *name, const wk_custom_op_options *given) {
    wk_custom_op_options options;
    const bool valid = wk_read_options("wk_custom_op_new", &options, sizeof options, given) == WK_OK &&
                       check_definition(name, &options) == WK_OK;
    wk_custom_program *program = valid ? program_of(name, &options) : NULL;
    wk_custom_op *op = program ? malloc(sizeof *op) : NULL;
    if (!op) {
        if (program) wk_fail_host_memory();
        if (options.release) options.release(options.context);
        return NULL;
    }

    options.source = NULL;
    options.file = NULL;
    *op = (wk_custom_op){.references = 1, .program = program, .options = options};
    return op;
}
