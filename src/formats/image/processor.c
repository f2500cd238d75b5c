// Reading the settings of transformers' image processors.
#include <math.h>

#include "core/last_error.h"
#include "core/options.h"
#include "formats/image/picture.h"
#include "formats/json.h"

// Pillow's numbers for its filters.
enum { PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

typedef struct reader {
    const char *path;
    json_object *settings;
    wk_status status; // the first failure
} reader;

static void refuse(reader *from, wk_status status, const char *key, const char *problem) {
    if (from->status == WK_OK) from->status = wk_fail(status, "%s: '%s' %s", from->path, key, problem);
}

static json_object *member(reader *from, const char *key, json_type type) {
    json_object *value = NULL;
    if (from->status == WK_OK) from->status = wk_json_optional(from->path, from->settings, key, type, &value);
    return from->status == WK_OK ? value : NULL;
}

static bool switch_or(reader *from, const char *key, bool otherwise) {
    json_object *value = member(from, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : otherwise;
}

static int64_t side(reader *from, const char *key, json_object *value) {
    if (json_object_is_type(value, json_type_int) && json_object_get_int64(value) > 0)
        return json_object_get_int64(value);
    refuse(from, WK_CORRUPT, key, "needs positive whole numbers");
    return 0;
}

// A square's side, [height, width], or an object with those names.
static void read_sides(reader *from, const char *key, json_object *size, int64_t *height, int64_t *width) {
    const bool is_pair = json_object_is_type(size, json_type_array) && json_object_array_length(size) == 2;
    const bool is_named = json_object_is_type(size, json_type_object);
    *height = side(from, key,
                   is_pair    ? json_object_array_get_idx(size, 0)
                   : is_named ? json_object_object_get(size, "height")
                              : size);
    *width = side(from, key,
                  is_pair    ? json_object_array_get_idx(size, 1)
                  : is_named ? json_object_object_get(size, "width")
                             : size);
}

static void read_size(reader *from, wk_image_preparation *how) {
    json_object *size = json_object_object_get(from->settings, "size");
    if (!size) return;

    static const char *const bounds[] = {"longest_edge", "max_height", "max_width", "max_pixels"};
    for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++)
        if (json_object_object_get(size, bounds[i])) refuse(from, WK_UNSUPPORTED, bounds[i], "is not supported");

    // What a bare number means depends on the model, whose own settings the caller gave.
    const bool is_square = switch_or(from, "default_to_square", how->height || !how->shortest_edge);
    const bool is_edge = json_object_is_type(size, json_type_int) && !is_square;
    json_object *edge = is_edge ? size : json_object_object_get(size, "shortest_edge");

    how->height = how->width = how->shortest_edge = 0;
    if (edge)
        how->shortest_edge = side(from, "size", edge);
    else
        read_sides(from, "size", size, &how->height, &how->width);
}

static void read_resize(reader *from, wk_image_preparation *how) {
    if (!switch_or(from, "do_resize", true)) {
        how->height = how->width = how->shortest_edge = 0;
        return;
    }
    read_size(from, how);

    json_object *filter = member(from, "resample", json_type_int);
    if (!filter) return;
    const int64_t number = json_object_get_int64(filter);
    if (number != PILLOW_BILINEAR && number != PILLOW_BICUBIC)
        refuse(from, WK_UNSUPPORTED, "resample", "must be 2 (bilinear) or 3 (bicubic); Wick has no other filter");
    how->filter = number == PILLOW_BILINEAR ? WK_IMAGE_BILINEAR : WK_IMAGE_BICUBIC;
}

static void read_crop(reader *from, wk_image_preparation *how) {
    json_object *size = json_object_object_get(from->settings, "crop_size");
    if (!switch_or(from, "do_center_crop", how->crop_height))
        how->crop_height = how->crop_width = 0;
    else if (size || !how->crop_height)
        read_sides(from, "crop_size", size, &how->crop_height, &how->crop_width);
}

static double number(reader *from, const char *key, json_object *value, bool may_be_zero) {
    const bool is_number = json_object_is_type(value, json_type_double) || json_object_is_type(value, json_type_int);
    const double result = is_number ? json_object_get_double(value) : NAN;
    if (!isfinite(result)) refuse(from, WK_CORRUPT, key, "needs one finite number, or one for each of 3 channels");
    if (result == 0 && !may_be_zero) refuse(from, WK_CORRUPT, key, "cannot be zero");
    return result;
}

static void read_channels(reader *from, const char *key, double *values, bool may_be_zero) {
    json_object *given = json_object_object_get(from->settings, key);
    const size_t count = json_object_is_type(given, json_type_array) ? json_object_array_length(given) : 0;
    for (size_t channel = 0; given && channel < WK_CHANNELS; channel++) {
        json_object *value =
            count == 1 || count == WK_CHANNELS ? json_object_array_get_idx(given, channel % count) : given;
        values[channel] = number(from, key, value, may_be_zero);
    }
}

static void read_values(reader *from, wk_image_preparation *how) {
    json_object *factor = member(from, "rescale_factor", json_type_double);
    if (factor) how->rescale = number(from, "rescale_factor", factor, false);
    if (!switch_or(from, "do_rescale", true)) how->rescale = 1;

    if (switch_or(from, "do_normalize", true)) {
        read_channels(from, "image_mean", how->mean, true);
        read_channels(from, "image_std", how->std, false);
    } else {
        memset(how->mean, 0, sizeof how->mean);
        memset(how->std, 0, sizeof how->std);
    }
}

// Passing over one of these would give other pixels than the model was trained on.
static void refuse_other_steps(reader *from) {
    static const char *const steps[] = {"crop_pct",       "do_pad",         "do_flip_channel_order",
                                        "do_thumbnail",   "size_divisor",   "do_image_splitting",
                                        "rescale_offset", "max_num_patches"};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        if (json_object_get_boolean(json_object_object_get(from->settings, steps[i])))
            refuse(from, WK_UNSUPPORTED, steps[i], "is not supported");
}

// A whole processor keeps the settings in its own file, which comes first. Older ones have that file without them.
static wk_status open_settings(wk_source *source, reader *from, json_object **root) {
    wk_status status = wk_source_file(source, "processor_config.json", &from->path);
    if (status == WK_OK) status = wk_json_read(from->path, root);
    if (status == WK_OK)
        status = wk_json_optional(from->path, *root, "image_processor", json_type_object, &from->settings);
    if (from->settings || (status != WK_OK && status != WK_NOT_FOUND)) return status;

    json_object_put(*root);
    *root = NULL;
    status = wk_source_file(source, "preprocessor_config.json", &from->path);
    if (status == WK_OK) status = wk_json_read(from->path, root);
    from->settings = *root;
    return status;
}

wk_status wk_image_read_preparation(wk_source *source, wk_image_preparation *preparation) {
    if (!source) return wk_fail_null("wk_image_read_preparation", "source");
    if (!preparation) return wk_fail(WK_INVALID, "wk_image_read_preparation: the preparation is NULL");

    const wk_earlier_error earlier = wk_remember_error();
    wk_image_preparation how;
    reader from = {.status = wk_read_options("wk_image_read_preparation", &how, sizeof how, preparation)};
    json_object *root = NULL;
    if (from.status == WK_OK) from.status = open_settings(source, &from, &root);
    if (from.status == WK_OK) {
        refuse_other_steps(&from);
        read_resize(&from, &how);
        read_crop(&from, &how);
        read_values(&from, &how);
    }

    json_object_put(root);
    if (from.status == WK_OK) memcpy(preparation, &how, how.size < sizeof how ? how.size : sizeof how);
    return wk_restore_error(&earlier, from.status);
}
