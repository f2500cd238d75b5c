// A tower that reads an image as square patches.
#include "models/vision_tower.h"

#include <inttypes.h>

#include <wick/ops.h>
#include <wick/views.h>
#include <wick/vision.h>

// The patches do not overlap, so their convolution is one matrix product. Gives [batch, patches, width].
static wk_tensor *embed_patches(const wk_vision_tower *vision, wk_tensor *pixels) {
    const int64_t side = vision->patch_size;
    wk_tensor *squares = wk_unfold(wk_unfold(pixels, 2, side, side), 3, side, side);
    wk_tensor *rows = wk_reshape(wk_permute(squares, WK_AXES(0, 2, 3, 1, 4, 5)),
                                 WK_SHAPE(wk_size(pixels, 0), -1, WK_COLOURS * side * side));
    return wk_linear(rows, wk_flatten(vision->patches.weight, 1, -1), vision->patches.bias);
}

// The position embeddings of a grid of patches, [rows * columns, width].
static wk_tensor *positions_for(const wk_vision_tower *vision, int64_t rows, int64_t columns) {
    const int64_t side = vision->image_size / vision->patch_size;
    const int64_t width = vision->tower.width;
    wk_tensor *table = wk_reshape(vision->positions, WK_SHAPE(-1, width));
    if (rows == side && columns == side) return table;

    wk_tensor *planes = wk_reshape(wk_transpose(table, 0, 1), WK_SHAPE(1, width, side, side));
    planes = wk_interpolate(planes, WK_SHAPE(rows, columns),
                            WK_OPTIONS(wk_interpolate_options, .mode = WK_INTERPOLATE_CUBIC));
    return wk_contiguous(wk_transpose(wk_reshape(planes, WK_SHAPE(width, -1)), 0, 1));
}

wk_tensor *wk_see(const wk_vision_tower *vision, wk_tensor *pixels) {
    const int64_t rows = wk_size(pixels, 2) / vision->patch_size;
    const int64_t columns = wk_size(pixels, 3) / vision->patch_size;
    const wk_span_id span = wk_span_begin("vision tower");
    wk_tensor *positions = positions_for(vision, rows, columns);
    wk_tensor *x = wk_run_tower(&vision->tower, wk_add(embed_patches(vision, pixels), positions), rows * columns);
    wk_span_end(span);
    return x;
}

int64_t wk_trained_patches(const wk_vision_tower *vision) {
    const int64_t side = vision->image_size / vision->patch_size;
    return side * side;
}

void wk_read_vision_tower(wk_vision_tower *vision, wk_config config) {
    wk_read_tower(&vision->tower, config);
    vision->patch_size = wk_config_integer(config, "patch_size", vision->patch_size, 1, WK_MAX_VISION_SIDE);
    vision->image_size = wk_config_integer(config, "image_size", vision->image_size, 1, WK_MAX_VISION_SIDE);
    if (vision->patch_size > vision->image_size)
        wk_config_fail(config, WK_CORRUPT, "\"patch_size\" (%" PRId64 ") is larger than \"image_size\" (%" PRId64 ")",
                       vision->patch_size, vision->image_size);
    if (wk_config_size(config, "num_channels", WK_COLOURS) != WK_COLOURS) wk_config_refuse(config, "num_channels");

    vision->preparation = (wk_image_preparation){.size = sizeof vision->preparation,
                                                 .height = vision->image_size,
                                                 .width = vision->image_size,
                                                 .filter = WK_IMAGE_BICUBIC,
                                                 .mean = {0.5, 0.5, 0.5},
                                                 .std = {0.5, 0.5, 0.5}};
}
