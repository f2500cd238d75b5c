// wick inspect: the tensors and the metadata of a checkpoint, read from its headers alone.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "output.h"
#include "session.h"

typedef struct totals {
    int64_t parameters;
    int64_t bytes;
} totals;

static totals add_up(const wk_weights *weights) {
    totals sum = {0};
    for (int64_t index = 0; index < wk_weights_count(weights); index++) {
        const char *name = wk_weights_name(weights, index);
        const wk_shape shape = wk_weights_shape(weights, name);

        // Unsigned, since the other sizes of a tensor with an empty axis may be anything.
        uint64_t values = 1;
        for (int axis = 0; axis < shape.rank; axis++) values *= (uint64_t)shape.sizes[axis];
        sum.parameters += (int64_t)values;
        sum.bytes += wk_weights_bytes(weights, name);
    }
    return sum;
}

// The reader makes this up for wick.load, so it tells nothing of the file.
static bool is_outline(const wk_weights *weights, const char *key) {
    return strcmp(wk_weights_format(weights), "pytorch") == 0 && strcmp(key, "wick_outline") == 0;
}

static json_object *tensor_as_json(const wk_weights *weights, const char *name) {
    const wk_shape shape = wk_weights_shape(weights, name);
    json_object *sizes = json_object_new_array();
    for (int axis = 0; axis < shape.rank; axis++)
        json_object_array_add(sizes, json_object_new_int64(shape.sizes[axis]));

    json_object *tensor = json_object_new_object();
    add_json_text(tensor, "name", name);
    add_json_text(tensor, "dtype", wk_weights_dtype_name(weights, name));
    json_object_object_add(tensor, "shape", sizes);
    add_json_integer(tensor, "bytes", wk_weights_bytes(weights, name));
    return tensor;
}

static wk_status print_as_json(const wk_weights *weights) {
    json_object *metadata = json_object_new_object();
    for (int64_t index = 0; index < wk_weights_metadata_count(weights); index++) {
        const char *key = wk_weights_metadata_key(weights, index);
        if (!is_outline(weights, key)) add_json_text(metadata, key, wk_weights_metadata(weights, key));
    }

    json_object *tensors = json_object_new_array();
    for (int64_t index = 0; index < wk_weights_count(weights); index++)
        json_object_array_add(tensors, tensor_as_json(weights, wk_weights_name(weights, index)));

    const totals sum = add_up(weights);
    json_object *object = json_object_new_object();
    add_json_text(object, "format", wk_weights_format(weights));
    add_json_integer(object, "parameters", sum.parameters);
    add_json_integer(object, "bytes", sum.bytes);
    json_object_object_add(object, "metadata", metadata);
    json_object_object_add(object, "tensors", tensors);
    return print_json(object);
}

// Text from the file must not add lines or steer the terminal.
static void print_escaped(const char *text, int width) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        width -= printf(*byte < ' ' || *byte == 0x7f ? "\\x%02x" : "%c", *byte);
    if (width > 0) printf("%*s", width, "");
}

static void print_as_text(const wk_weights *weights) {
    const totals sum = add_up(weights);
    printf("%s: %" PRId64 " tensors, %" PRId64 " parameters, %s\n", wk_weights_format(weights),
           wk_weights_count(weights), sum.parameters, describe_size((double)sum.bytes).text);

    for (int64_t index = 0; index < wk_weights_metadata_count(weights); index++) {
        const char *key = wk_weights_metadata_key(weights, index);
        if (is_outline(weights, key)) continue;
        print_escaped(key, 0);
        fputs(" = ", stdout);
        print_escaped(wk_weights_metadata(weights, key), 0);
        putchar('\n');
    }

    for (int64_t index = 0; index < wk_weights_count(weights); index++) {
        const char *name = wk_weights_name(weights, index);
        const wk_shape shape = wk_weights_shape(weights, name);
        print_escaped(name, 52);
        putchar(' ');
        print_escaped(wk_weights_dtype_name(weights, name), 5);
        fputs(" [", stdout);
        for (int axis = 0; axis < shape.rank; axis++) printf("%s%" PRId64, axis ? ", " : "", shape.sizes[axis]);
        puts("]");
    }
}

static wk_status run(const arguments *given) {
    session current = {.given = given};
    wk_status status = open_source(&current, given->operand ? given->operand : given->model, false);
    wk_weights *weights = status == WK_OK ? wk_weights_from_source(current.source) : NULL;

    if (!weights)
        status = wk_last_status();
    else if (given->json)
        status = print_as_json(weights);
    else
        print_as_text(weights);

    wk_weights_close(weights);
    close_session(&current);
    return status;
}

static wk_status check(const arguments *given) {
    if (given->operand && given->model_given) return wk_fail(WK_INVALID, "give a FILE or --model, not both");
    return given->operand || given->model_given ? WK_OK : wk_fail(WK_INVALID, "give a FILE to inspect");
}

const command inspect_command = {
    .name = "inspect",
    .operand = "FILE",
    .summary =
        "Lists the tensors in a checkpoint.\nFILE is a safetensors, PyTorch, GGUF, llama2.c, .npy or .npz file, a "
        "shard index,\na model's folder or a hub id.",
    .example = "openai-community/gpt2",
    .groups = FLAGS_SOURCE,
    .check = check,
    .run = run,
};
