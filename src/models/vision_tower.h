// A tower that reads an image as square patches, and what the public functions need of a model that has one.
#ifndef WICK_MODELS_VISION_TOWER_H
#define WICK_MODELS_VISION_TOWER_H

#include <wick/image.h>

#include "models/replay.h"
#include "models/tower.h"

enum { WK_COLOURS = 3 };

typedef struct wk_vision_tower {
    wk_tower tower;
    int64_t patch_size;
    int64_t image_size; // that it was trained at
    wk_image_preparation preparation;
    wk_stateless_pass *embed; // the model's whole pass over pixels

    wk_weight_and_bias patches; // with a row for each channel of the tower, in any shape
    wk_tensor *positions;       // with a row for each patch of the trained size, in any shape
} wk_vision_tower;

// Overwrites the settings that the config states, and has images stretched to the trained size and scaled to -1 to 1.
void wk_read_vision_tower(wk_vision_tower *vision, wk_config config);

// How many patches an image of the trained size has.
int64_t wk_trained_patches(const wk_vision_tower *vision);

// The tower's output [batch, patches, width] for `pixels` [batch, 3, height, width].
wk_tensor *wk_see(const wk_vision_tower *vision, wk_tensor *pixels);

#endif
