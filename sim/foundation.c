// The few classes of Foundation and libdispatch that Metal's calls take and give.
#include "foundation.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static sim_bytes *new_bytes(const sim_class *type, const void *bytes, size_t length) {
    sim_bytes *self = sim_new(type, sizeof *self);
    self->bytes = sim_needed(calloc(length + 1, 1));
    self->length = length;
    if (length > 0) memcpy(self->bytes, bytes, length);
    return self;
}

// A pointer that was kept too long must not find the old text.
static void destroy_bytes(void *object) {
    sim_bytes *self = object;
    explicit_bzero(self->bytes, self->length);
    free(self->bytes);
}

void *sim_string(const char *text) {
    return sim_autorelease(new_bytes(&sim_string_class, text, strlen(text)));
}

static bool is_utf8(const char *text) {
    size_t left = strlen(text);
    size_t room = left + 1;
    char *copy = sim_needed(malloc(room));
    char *from = (char *)text;
    char *to = copy;

    iconv_t converter = iconv_open("UTF-8", "UTF-8");
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    free(copy);
    return left == 0;
}

static bool can_be_string(const char *text) {
    return SIM_RULE(text, "the text is NULL") && is_utf8(text);
}

// The text lasts as long as the pool does, however long the string lives.
static const char *string_text(sim_bytes *self, SIM_SELECTOR) {
    const sim_bytes *copy = sim_string(self->bytes);
    return copy ? copy->bytes : NULL;
}

static void *init_string(sim_object *self, SIM_SELECTOR, const char *text) {
    sim_release(self);
    return can_be_string(text) ? new_bytes(&sim_string_class, text, strlen(text)) : NULL;
}

static const sim_class PLACEHOLDER_CLASS = {
    .name = "NSPlaceholderString",
    .methods = (const sim_method[]){SIM_METHOD("initWithUTF8String:", init_string), {0}},
};

static void *allocate_string(__attribute__((unused)) void *self, SIM_SELECTOR) {
    return sim_new(&PLACEHOLDER_CLASS, sizeof(sim_object));
}

static void *make_string(__attribute__((unused)) void *self, SIM_SELECTOR, const char *text) {
    return can_be_string(text) ? sim_string(text) : NULL;
}

static void *make_url(__attribute__((unused)) void *self, SIM_SELECTOR, const sim_bytes *path) {
    if (!sim_is_a(path, &sim_string_class, "the path")) return NULL;
    return sim_autorelease(new_bytes(&sim_url_class, path->bytes, path->length));
}

static const sim_method STRING_METHODS[] = {SIM_METHOD("UTF8String", string_text), {0}};
static const sim_method URL_CLASS_METHODS[] = {SIM_METHOD("fileURLWithPath:", make_url), {0}};
static const sim_method STRING_CLASS_METHODS[] = {
    SIM_METHOD("alloc", allocate_string),
    SIM_METHOD("stringWithUTF8String:", make_string),
    {0},
};

const sim_class sim_string_class = {"NSString", STRING_METHODS, destroy_bytes};
const sim_class sim_url_class = {"NSURL", NULL, destroy_bytes};
const sim_class sim_data_class = {"OS_dispatch_data", NULL, destroy_bytes};
const sim_class sim_string_metaclass = {"NSString", STRING_CLASS_METHODS, NULL};
const sim_class sim_url_metaclass = {"NSURL", URL_CLASS_METHODS, NULL};

void *dispatch_data_create(const void *bytes, size_t length, void *queue, void *destructor) {
    sim_enter(__func__);
    bool allowed = SIM_RULE(bytes || length == 0, "the bytes are NULL") &&
                   SIM_RULE(!queue && !destructor, "queues and destructor blocks are not simulated");
    void *data = allowed ? new_bytes(&sim_data_class, bytes, length) : NULL;
    sim_leave();
    return data;
}

typedef struct error_object {
    sim_object object;
    const char *domain;
    int64_t code;
    char *description;
} error_object;

static void *error_domain(error_object *self, SIM_SELECTOR) {
    return sim_string(self->domain);
}

static int64_t error_code(error_object *self, SIM_SELECTOR) {
    return self->code;
}

static void *error_description(error_object *self, SIM_SELECTOR) {
    return sim_string(self->description);
}

static void destroy_error(void *object) {
    free(((error_object *)object)->description);
}

static const sim_method ERROR_METHODS[] = {
    SIM_METHOD("domain", error_domain),
    SIM_METHOD("code", error_code),
    SIM_METHOD("localizedDescription", error_description),
    {0},
};
static const sim_class ERROR_CLASS = {"NSError", ERROR_METHODS, destroy_error};

void *sim_error(const char *domain, int64_t code, const char *description) {
    error_object *self = sim_new(&ERROR_CLASS, sizeof *self);
    self->domain = domain;
    self->code = code;
    self->description = sim_needed(strdup(description));
    return sim_autorelease(self);
}

typedef struct array {
    sim_object object;
    size_t count;
    void *items[];
} array;

static uint64_t array_count(array *self, SIM_SELECTOR) {
    return self->count;
}

static void *array_item(array *self, SIM_SELECTOR, uint64_t index) {
    if (!SIM_RULE(index < self->count, "index %" PRIu64 " is beyond an array of %zu", index, self->count)) return NULL;
    return self->items[index];
}

static void destroy_array(void *object) {
    array *self = object;
    for (size_t i = 0; i < self->count; i++) sim_end_loan(self->items[i]);
}

static const sim_method ARRAY_METHODS[] = {
    SIM_METHOD("count", array_count),
    SIM_METHOD("objectAtIndex:", array_item),
    {0},
};
static const sim_class ARRAY_CLASS = {"NSArray", ARRAY_METHODS, destroy_array};

void *sim_new_array(void *const *items, size_t count) {
    array *self = sim_new(&ARRAY_CLASS, sizeof *self + count * sizeof(void *));
    self->count = count;
    for (size_t i = 0; i < count; i++) self->items[i] = sim_lend(items[i]);
    return self;
}
