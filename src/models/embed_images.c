// Takes images through a model's preparation and its vision tower, as many at a time as run best.
#include <wick/vision.h>

#include <inttypes.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "core/options.h"
#include "models/vision_tower.h"

static wk_status check_model(const char *function, const wk_model *model) {
    return model && model->vision ? WK_OK : wk_require_task(model, WK_TASK_ZERO_SHOT, function);
}

static wk_status check_size(const wk_model *model, int64_t height, int64_t width) {
    const int64_t least = model->vision->patch_size;
    if (height >= least && width >= least && height <= WK_MAX_VISION_SIDE && width <= WK_MAX_VISION_SIDE) return WK_OK;
    return wk_fail(WK_INVALID,
                   "this model takes from %" PRId64 " to %d pixels a side, not a height of %" PRId64
                   " and a width of %" PRId64,
                   least, WK_MAX_VISION_SIDE, height, width);
}

static wk_status read_preparation(const char *function, const wk_model *model, const wk_vision_options *given,
                                  wk_image_preparation *preparation) {
    wk_vision_options options;
    if (wk_read_options(function, &options, sizeof options, given) != WK_OK || check_model(function, model) != WK_OK)
        return wk_last_status();

    *preparation = model->vision->preparation;
    preparation->dtype = model->dtype;
    if (!options.height && !options.width) return WK_OK;

    preparation->height = options.height;
    preparation->width = options.width;
    preparation->shortest_edge = preparation->crop_height = preparation->crop_width = 0;
    return check_size(model, options.height, options.width);
}

wk_tensor *wk_model_pixels(const wk_model *model, wk_tensor *image, const wk_vision_options *options) {
    wk_image_preparation preparation;
    if (read_preparation("wk_model_pixels", model, options, &preparation) != WK_OK) return wk_error_tensor();
    return wk_image_prepare(image, model->device, &preparation);
}

static wk_status check_pixels(const wk_model *model, const wk_tensor *pixels) {
    if (!pixels) return wk_fail(WK_INVALID, "wk_embed_pixels: the pixels are NULL");
    if (wk_check(pixels) != WK_OK) return wk_last_status();

    const wk_dtype dtype = wk_dtype_of(pixels);
    if (dtype < WK_F16 || dtype > WK_F64)
        return wk_fail(WK_INVALID, "wk_embed_pixels: the pixels must be floats, as wk_model_pixels gives them, not %s",
                       wk_dtype_name(dtype));
    if (wk_rank(pixels) != 4 || !wk_size(pixels, 0) || wk_size(pixels, 1) != WK_COLOURS)
        return wk_fail(WK_INVALID, "wk_embed_pixels: the pixels must be [count, 3, height, width], and not empty");
    return check_size(model, wk_size(pixels, 2), wk_size(pixels, 3));
}

static wk_tensor *embed_in_passes(const wk_model *model, wk_tensor *pixels) {
    const wk_vision_tower *vision = model->vision;
    const int64_t count = wk_size(pixels, 0);
    const int64_t patches = (wk_size(pixels, 2) / vision->patch_size) * (wk_size(pixels, 3) / vision->patch_size);
    const int64_t step = wk_tower_batch(model, count, patches);

    wk_tensor *all = NULL;
    for (int64_t first = 0; first < count; first += step) {
        wk_tensor *part = wk_replay_on(model, vision->embed, wk_slice(pixels, 0, first, first + step, 1));
        all = wk_place_rows(all, count, first, part);
        if (wk_check(all) != WK_OK) break;
    }
    return all;
}

wk_tensor *wk_embed_pixels(const wk_model *model, wk_tensor *pixels) {
    if (check_model("wk_embed_pixels", model) != WK_OK || check_pixels(model, pixels) != WK_OK)
        return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, embed_in_passes(model, pixels));
}

enum { PREPARED_AT_ONCE = 64 };

static wk_tensor *embed_some(const wk_model *model, wk_tensor *const *images, size_t count,
                             const wk_image_preparation *preparation) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *pixels[PREPARED_AT_ONCE];
    for (size_t i = 0; i < count; i++) pixels[i] = wk_image_prepare(images[i], model->device, preparation);
    return wk_scope_keep(scope, wk_embed_pixels(model, wk_stack(pixels, (int)count, 0)));
}

wk_tensor *wk_embed_images(const wk_model *model, wk_tensor *const *images, size_t count,
                           const wk_vision_options *options) {
    wk_image_preparation preparation;
    if (read_preparation("wk_embed_images", model, options, &preparation) != WK_OK) return wk_error_tensor();
    if (!images || !count) {
        wk_fail(WK_INVALID, "wk_embed_images: there are no images");
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *all = NULL;
    for (size_t first = 0; first < count; first += PREPARED_AT_ONCE) {
        const size_t some = count - first < PREPARED_AT_ONCE ? count - first : PREPARED_AT_ONCE;
        all = wk_place_rows(all, (int64_t)count, (int64_t)first, embed_some(model, images + first, some, &preparation));
        if (wk_check(all) != WK_OK) break;
    }
    return wk_scope_keep(scope, all);
}
