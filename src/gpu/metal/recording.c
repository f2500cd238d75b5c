// Launches, which are encoded at once or kept in a list. A command buffer runs only once, so a replay encodes the list
// again, but skips all the choosing and looking up.
#include "core/array.h"
#include "gpu/metal/driver.h"

typedef struct wk_metal_recording {
    wk_metal_command *commands;
    size_t count;
    size_t capacity;
} wk_metal_recording;

wk_status wk_metal_launch(wk_gpu *gpu, void *pipeline, const wk_gpu_launch *launch) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_recording *list = metal->recording;
    wk_metal_command command;
    const wk_status status = wk_metal_prepare(metal, pipeline, launch, &command);
    if (status != WK_OK) return status;
    if (!list) return wk_metal_encode(metal, &command);

    if (!wk_make_room(&list->commands, &list->capacity, list->count, sizeof command)) return wk_fail_host_memory();
    void *parameters = malloc(command.parameter_bytes);
    if (!parameters) return wk_fail_host_memory();

    command.parameters = memcpy(parameters, command.parameters, command.parameter_bytes);
    list->commands[list->count++] = command;
    return WK_OK;
}

wk_status wk_metal_begin_recording(wk_gpu *gpu) {
    wk_metal *metal = wk_metal_of(gpu);
    metal->recording = calloc(1, sizeof *metal->recording);
    return metal->recording ? WK_OK : wk_fail_host_memory();
}

wk_status wk_metal_end_recording(wk_gpu *gpu, bool keep, void **recording) {
    wk_metal *metal = wk_metal_of(gpu);
    if (keep)
        *recording = metal->recording;
    else
        wk_metal_discard(gpu, metal->recording);
    metal->recording = NULL;
    return WK_OK;
}

wk_status wk_metal_replay(wk_gpu *gpu, void *recording) {
    const wk_metal_recording *list = recording;
    wk_status status = WK_OK;
    for (size_t i = 0; status == WK_OK && i < list->count; i++)
        status = wk_metal_encode(wk_metal_of(gpu), &list->commands[i]);
    wk_metal_commit(wk_metal_of(gpu));
    return status;
}

void wk_metal_discard(wk_gpu *gpu, void *recording) {
    (void)gpu;
    wk_metal_recording *list = recording;
    for (size_t i = 0; i < list->count; i++) free((void *)list->commands[i].parameters);
    free(list->commands);
    free(list);
}
