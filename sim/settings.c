// The simulated machine, as the environment and wk_sim_set describe it.
#include <stdlib.h>
#include <string.h>

#include "state.h"

sim_setting_values sim_settings;

// The virtual GPU of hosted macOS runners claims Apple5, and has the features of Apple7.
static const sim_family FAMILIES[] = {
    {"apple5", "Simulated Apple5 GPU", 5, false, false, false, false, 31, 4},
    {"apple7", "Simulated Apple7 GPU", 7, true, true, true, true, 31, 4},
    {"apple8", "Simulated Apple8 GPU", 8, true, true, true, true, 31, 4},
    {"apple9", "Simulated Apple9 GPU", 9, true, true, true, true, 31, 4},
    {"mac2", "Simulated Mac2 GPU", 0, true, true, true, false, 14, 32},
    {"paravirtual", "Simulated Apple Paravirtual device", 5, false, false, true, true, 31, 4},
};

typedef struct setting setting;
struct setting {
    const char *name;
    const char *default_text;
    bool (*parse)(const setting *self, const char *text);
    int64_t *value;
    int64_t least;
    int64_t most;
};

static bool parse_family(const setting *self, const char *text) {
    (void)self;
    for (size_t i = 0; i < SIM_COUNT(FAMILIES); i++) {
        if (strcmp(text, FAMILIES[i].setting) == 0) {
            sim_settings.family = &FAMILIES[i];
            return true;
        }
    }
    return false;
}

static bool store(const setting *self, int64_t value) {
    if (value < self->least || value > self->most) return false;
    *self->value = value;
    return true;
}

static bool parse_number(const setting *self, const char *text) {
    char *end;
    int64_t value = strtoll(text, &end, 10);
    return end != text && !*end && store(self, value);
}

static bool parse_version(const setting *self, const char *text) {
    char *end;
    uint64_t major = strtoull(text, &end, 10);
    uint64_t minor = *end == '.' ? strtoull(end + 1, &end, 10) : 0;
    return !*end && major < 100 && minor < 100 && store(self, (int64_t)SIM_MACOS(major, minor));
}

static const setting SETTINGS[] = {
    {"WICK_SIM_FAMILY", "apple7", parse_family, NULL, 0, 0},
    {"WICK_SIM_MACOS", "15", parse_version, &sim_settings.macos, SIM_MACOS(10, 11), SIM_MACOS(99, 99)},
    {"WICK_SIM_THREAD_LIMIT", "1024", parse_number, &sim_settings.thread_limit, 32, SIM_MAX_THREADS},
    {"WICK_SIM_DEVICES", "1", parse_number, &sim_settings.devices, 0, SIM_MAX_DEVICES},
    {"WICK_SIM_DEFAULT_DEVICE", "0", parse_number, &sim_settings.default_device, -1, SIM_MAX_DEVICES - 1},
    {"WICK_SIM_MEMORY_MIB", "8192", parse_number, &sim_settings.memory_mib, 1, INT32_MAX},
    {"WICK_SIM_BUFFER_LIMIT", "499000", parse_number, &sim_settings.buffer_limit, 0, INT32_MAX},
    {"WICK_SIM_WATCHDOG", "0", parse_number, &sim_settings.watchdog, 0, INT32_MAX},
    {"MTL_CAPTURE_ENABLED", "0", parse_number, &sim_settings.capture_enabled, 0, 1},
    {"WICK_SIM_FAIL_ALLOCATION", "0", parse_number, &sim_settings.fail_allocation, 0, INT32_MAX},
    {"WICK_SIM_FAIL_COMMAND_BUFFER", "0", parse_number, &sim_settings.fail_command_buffer, 0, INT32_MAX},
};

void sim_load_settings(void) {
    for (size_t i = 0; i < SIM_COUNT(SETTINGS); i++) {
        const setting *each = &SETTINGS[i];
        const char *text = getenv(each->name);
        if (!text || !*text) text = each->default_text;
        if (!each->parse(each, text)) sim_violation("%s cannot be \"%s\"", each->name, text);
    }
}

bool wk_sim_set(const char *name, const char *value) {
    sim_enter(__func__);
    bool accepted = false;
    for (size_t i = 0; name && i < SIM_COUNT(SETTINGS); i++) {
        const setting *each = &SETTINGS[i];
        if (strcmp(name, each->name) == 0) accepted = each->parse(each, value ? value : each->default_text);
    }
    sim_leave();
    return accepted;
}

void wk_sim_fail_allocation(int64_t nth) {
    sim_enter(__func__);
    sim_settings.fail_allocation = nth;
    sim_leave();
}

void wk_sim_fail_command_buffer(int64_t nth) {
    sim_enter(__func__);
    sim_settings.fail_command_buffer = nth;
    sim_leave();
}

void wk_sim_set_refusals(bool (*refuses)(bool is_allocation)) {
    sim_enter(__func__);
    sim_settings.refuses = refuses;
    sim_leave();
}
