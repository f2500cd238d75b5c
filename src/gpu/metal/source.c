// Writing entry points, and inlining includes, since Metal's run-time compiler has no search path.
#include "gpu/metal/source.h"

#include <stdio.h>

#include "core/array.h"
#include "core/hash.h"
#include "core/memory_stream.h"

static const char INCLUDE[] = "#include \"";

void wk_metal_entry_name(const wk_gpu_instance *instance, char name[WK_METAL_NAME_BYTES]) {
    char line[WK_GPU_LINE_BYTES];
    wk_gpu_format_instance(instance, line);
    snprintf(name, WK_METAL_NAME_BYTES, "wick_%016llx", (unsigned long long)wk_hash(0, line, strlen(line)));
}

static const wk_gpu_source *find_source(const char *name, size_t length) {
    for (const wk_gpu_source *source = wk_gpu_sources; source->name; source++)
        if (strlen(source->name) == length && memcmp(source->name, name, length) == 0) return source;

    wk_fail(WK_NOT_FOUND, "there is no kernel source called \"%.*s\"", (int)length, name);
    return NULL;
}

// `written` has a flag for each of wk_gpu_sources, so that none is written twice.
static bool write_file(FILE *out, const char *name, size_t name_length, bool *written);

// NOLINTNEXTLINE(misc-no-recursion): as deep as the embedded sources include one another.
static bool write_text(FILE *out, const wk_gpu_source *source, bool *written) {
    fprintf(out, "#line 1 \"%s\"\n", source->name);
    int number = 1;
    for (const char *line = source->text; *line; number++) {
        const size_t length = strcspn(line, "\n");
        if (strncmp(line, INCLUDE, strlen(INCLUDE)) == 0) {
            const char *included = line + strlen(INCLUDE);
            if (!write_file(out, included, strcspn(included, "\"\n"), written)) return false;
            fprintf(out, "#line %d \"%s\"\n", number + 1, source->name);
        } else {
            fprintf(out, "%.*s\n", (int)length, line);
        }
        line += length + (line[length] == '\n');
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): see write_text.
static bool write_file(FILE *out, const char *name, size_t name_length, bool *written) {
    const wk_gpu_source *source = find_source(name, name_length);
    if (!source) return false;
    if (written[source - wk_gpu_sources]) return true;

    written[source - wk_gpu_sources] = true;
    return write_text(out, source, written);
}

static void write_entry(FILE *out, const wk_gpu_instance *instance) {
    char name[WK_METAL_NAME_BYTES];
    wk_metal_entry_name(instance, name);
    fprintf(out, "[[max_total_threads_per_threadgroup(%d)]] kernel void %s(\n", instance->threads, name);

    for (int i = 0; strchr(instance->bindings, 'a' + i); i++)
        fprintf(out, "    device uchar *buffer_%d [[buffer(%d)]],\n", i, WK_METAL_FIRST_BUFFER_SLOT + i);
    fprintf(out,
            "    constant %s &parameters [[buffer(%d)]],\n"
            "    constant ulong *table [[buffer(%d)]],\n"
            "    threadgroup uint4 *scratch [[threadgroup(0)]],\n"
            "    uint group [[threadgroup_position_in_grid]],\n"
            "    uint index [[thread_index_in_threadgroup]],\n"
            "    uint lane [[thread_index_in_simdgroup]],\n"
            "    uint simdgroup [[simdgroup_index_in_threadgroup]]) {\n"
            "    %s(\n",
            instance->parameters, WK_METAL_PARAMETERS_SLOT, WK_METAL_TABLE_SLOT, instance->call);

    for (int i = 0; instance->bindings[i]; i++) {
        if (instance->bindings[i] == WK_GPU_UNBOUND)
            fputs("        Buffer{nullptr},\n", out);
        else
            fprintf(out, "        Buffer{buffer_%d + table[%d]},\n", instance->bindings[i] - 'a', i + 1);
    }
    fprintf(out,
            "        parameters,\n"
            "        Thread{uint(table[0]) + group, index, %d, lane, simdgroup, (threadgroup uchar *)scratch});\n"
            "}\n",
            instance->threads);
}

char *wk_metal_source(const wk_gpu_instance *instances, size_t count) {
    wk_memory_stream stream = {0};
    size_t sources = 1;
    while (wk_gpu_sources[sources - 1].name) sources++;

    bool *written = calloc(sources, sizeof *written);
    FILE *out = written ? wk_memory_stream_open(&stream) : NULL;
    if (!out) {
        free(written);
        wk_fail_host_memory();
        return NULL;
    }

    const bool found = write_file(out, "prelude.metal", strlen("prelude.metal"), written) &&
                       (instances->text ? write_text(out, &(wk_gpu_source){instances->file, instances->text}, written)
                                        : write_file(out, instances->file, strlen(instances->file), written));
    free(written);
    fputs("#line 1 \"entry.metal\"\n", out);
    for (size_t i = 0; i < count; i++) write_entry(out, &instances[i]);
    if (instances->foreign_text) fputs(instances->foreign_text, out);

    char *text = wk_memory_stream_close(&stream);
    if (!text)
        wk_fail_host_memory();
    else if (found)
        return text;
    free(text);
    return NULL;
}
