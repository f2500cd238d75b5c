// wick devices: the devices of this machine.
#include <stdio.h>

#include "arguments.h"
#include "output.h"

static wk_status describe(wk_device *device, bool is_default, bool as_json) {
    const size_t total = wk_device_memory(device, WK_MEMORY_TOTAL);
    const size_t available = wk_device_memory(device, WK_MEMORY_AVAILABLE);

    if (!as_json) {
        printf("%-8s %s; %s of %s available%s\n", wk_device_name(device), wk_device_description(device),
               describe_size((double)available).text, describe_size((double)total).text,
               is_default ? " (the default)" : "");
        return WK_OK;
    }

    json_object *object = json_object_new_object();
    add_json_text(object, "name", wk_device_name(device));
    add_json_text(object, "description", wk_device_description(device));
    add_json_integer(object, "total_bytes", (int64_t)total);
    add_json_integer(object, "available_bytes", (int64_t)available);
    json_object_object_add(object, "default", json_object_new_boolean(is_default));
    return print_json(object);
}

static wk_status run(const arguments *given) {
    wk_status status = wk_set_num_threads((int)given->threads);
    const wk_device *chosen = wk_device_open("auto");

    for (int index = 0; index < wk_device_count() && status == WK_OK; index++) {
        wk_device *device = wk_device_at(index);
        status = device ? describe(device, device == chosen, given->json) : wk_last_status();
    }
    return status;
}

const command devices_command = {
    .name = "devices",
    .summary = "Lists the devices that models can run on.",
    .run = run,
};
