// wick-kernel-source: turns a list of kernel instantiations, as WICK_METAL_LOG writes it, into source.
//
//     wick-kernel-source metal FOLDER < LIST      one .metal file for each instantiation
//     wick-kernel-source grouped FOLDER < LIST    one for each kernel file, which compiles sooner
//     wick-kernel-source cuda FOLDER < LIST       compiles each with NVRTC instead, with FOLDER as the cache
#include <limits.h>
#include <stdio.h>

#include "core/array.h"
#include "gpu/metal/source.h"

#ifdef WK_HAS_CUDA
#include "gpu/cuda/compile.h"
#include "gpu/cuda/libraries.h"
#endif

enum { EXIT_WRONG_CALL = 2, EXIT_SKIPPED = 77 };

typedef struct instance_list {
    wk_gpu_instance *items;
    size_t count;
    size_t capacity;
} instance_list;

static int compare_instances(const void *left, const void *right) {
    char lines[2][WK_GPU_LINE_BYTES];
    wk_gpu_format_instance(left, lines[0]);
    wk_gpu_format_instance(right, lines[1]);
    return strcmp(lines[0], lines[1]);
}

// Sorted, so by file, and with each line once.
static wk_status read_list(instance_list *list) {
    char line[WK_GPU_LINE_BYTES];
    for (int number = 1; fgets(line, sizeof line, stdin); number++) {
        if (line[0] == '#' || line[0] == '\n') continue;
        if (!wk_make_room(&list->items, &list->capacity, list->count, sizeof *list->items))
            return wk_fail_host_memory();
        if (!wk_gpu_parse_instance(line, &list->items[list->count++]))
            return wk_fail(WK_INVALID, "line %d does not describe a kernel", number);
    }
    if (list->count == 0) return wk_fail(WK_INVALID, "the list is empty");

    qsort(list->items, list->count, sizeof *list->items, compare_instances);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (compare_instances(&list->items[kept - 1], &list->items[i]) != 0) list->items[kept++] = list->items[i];
    list->count = kept;
    return WK_OK;
}

static wk_status write_source(const char *folder, const wk_gpu_instance *instances, size_t count) {
    char *source = wk_metal_source(instances, count);
    if (!source) return wk_last_status();

    char name[WK_METAL_NAME_BYTES];
    char path[PATH_MAX];
    wk_metal_entry_name(instances, name);
    snprintf(path, sizeof path, "%s/%s.metal", folder, name);

    FILE *file = fopen(path, "we");
    const bool written = file && fputs(source, file) >= 0;
    free(source);
    return file && fclose(file) == 0 && written ? WK_OK : wk_fail(WK_IO, "cannot write %s", path);
}

static wk_status write_sources(const instance_list *list, const char *folder, bool grouped) {
    wk_status status = WK_OK;
    for (size_t first = 0, end; status == WK_OK && first < list->count; first = end) {
        end = first + 1;
        while (grouped && end < list->count && strcmp(list->items[end].file, list->items[first].file) == 0) end++;
        status = write_source(folder, &list->items[first], end - first);
    }
    return status;
}

// WK_UNSUPPORTED if there is no NVRTC.
static wk_status compile_for_cuda(const instance_list *list, const char *folder) {
#ifdef WK_HAS_CUDA
    if (wk_load_nvrtc()) return wk_fail(WK_UNSUPPORTED, "%s", wk_load_nvrtc());
    setenv("WICK_CACHE", folder, 1);

    for (size_t i = 0; i < list->count; i++) {
        void *cubin;
        const wk_status status = wk_cuda_compile(&list->items[i], WK_HOPPER, &cubin);
        if (status != WK_OK) return status;
        free(cubin);
    }
    return WK_OK;
#else
    (void)list;
    (void)folder;
    return wk_fail(WK_UNSUPPORTED, "this build was made without CUDA's headers");
#endif
}

int main(int count, char **arguments) {
    const char *mode = count == 3 ? arguments[1] : "";
    const bool cuda = strcmp(mode, "cuda") == 0;
    const bool grouped = strcmp(mode, "grouped") == 0;
    if (!cuda && !grouped && strcmp(mode, "metal") != 0) {
        fputs("Usage: wick-kernel-source metal|grouped|cuda FOLDER < LIST\n", stderr);
        return EXIT_WRONG_CALL;
    }

    instance_list list = {0};
    wk_status status = read_list(&list);
    if (status == WK_OK)
        status = cuda ? compile_for_cuda(&list, arguments[2]) : write_sources(&list, arguments[2], grouped);
    free(list.items);

    if (status != WK_OK) fprintf(stderr, "wick-kernel-source: %s\n", wk_last_error());
    return status == WK_OK ? EXIT_SUCCESS : status == WK_UNSUPPORTED ? EXIT_SKIPPED : EXIT_FAILURE;
}
