// Describing a launch's kernel as text, and reading such a description.
#include "gpu/instance.h"

#include <stdio.h>
#include <stdlib.h>

void wk_gpu_bindings_of(const wk_gpu_launch *launch, char bindings[WK_GPU_MAX_BUFFERS + 1]) {
    const wk_gpu_pointer *pointers = launch->buffers;
    const int count = launch->variant.kernel->buffers;
    char next = 'a';
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (pointers[first].handle != pointers[i].handle) first++;

        if (!pointers[i].handle)
            bindings[i] = WK_GPU_UNBOUND;
        else if (first < i)
            bindings[i] = bindings[first];
        else
            bindings[i] = next++;
    }
    bindings[count] = '\0';
}

static void write_call(const wk_gpu_variant *variant, char *text, size_t size) {
    const wk_gpu_kernel *kernel = variant->kernel;
    const int count = kernel->types + kernel->values;

    size_t length = (size_t)snprintf(text, size, "%s", kernel->name);
    for (int i = 0; i < count && length < size; i++) {
        const char *before = i == 0 ? "<" : ", ";
        const char *after = i == count - 1 ? ">" : "";
        if (i < kernel->types)
            length += (size_t)snprintf(text + length, size - length, "%s%s%s", before, variant->types[i], after);
        else
            length += (size_t)snprintf(text + length, size - length, "%s%d%s", before,
                                       variant->values[i - kernel->types], after);
    }
}

wk_gpu_instance wk_gpu_instance_of(const wk_gpu_launch *launch) {
    const wk_gpu_kernel *kernel = launch->variant.kernel;
    wk_gpu_instance instance = {
        .threads = launch->variant.threads,
        .groups_per_core = kernel->groups_per_core,
        .awaits_inputs = kernel->awaits_inputs,
        .text = kernel->text,
        .foreign_text = kernel->foreign_text,
    };
    snprintf(instance.file, sizeof instance.file, "%s", kernel->file);
    snprintf(instance.parameters, sizeof instance.parameters, "%s", kernel->parameters);
    write_call(&launch->variant, instance.call, sizeof instance.call);
    wk_gpu_bindings_of(launch, instance.bindings);
    return instance;
}

void wk_gpu_format_instance(const wk_gpu_instance *instance, char line[WK_GPU_LINE_BYTES]) {
    snprintf(line, WK_GPU_LINE_BYTES, "%s\t%s\t%s\t%d\t%d\t%d\t%s\n", instance->file, instance->call,
             instance->parameters, instance->threads, instance->groups_per_core, instance->awaits_inputs,
             instance->bindings);
}

bool wk_gpu_parse_instance(const char *line, wk_gpu_instance *instance) {
    char numbers[3][8];
    char rest[2];
    *instance = (wk_gpu_instance){0};
    if (sscanf(line, "%63[^\t]\t%159[^\t]\t%63[^\t]\t%4[0-9]\t%4[0-9]\t%1[01]\t%16[-a-p]%1s", instance->file,
               instance->call, instance->parameters, numbers[0], numbers[1], numbers[2], instance->bindings, rest) != 7)
        return false;

    instance->threads = (int)strtol(numbers[0], NULL, 10);
    instance->groups_per_core = (int)strtol(numbers[1], NULL, 10);
    instance->awaits_inputs = numbers[2][0] == '1';
    return true;
}
