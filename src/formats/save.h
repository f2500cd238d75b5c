// What wk_save hands to each format's writer.
#ifndef WICK_FORMATS_SAVE_H
#define WICK_FORMATS_SAVE_H

#include <wick/save.h>

#include "formats/draft.h"

enum { WK_PIECE_BYTES = 4 << 20 };

// The tensors are sound, and the names and the metadata's keys are distinct. All text is UTF-8.
typedef struct wk_saving {
    int64_t count;
    const char *const *names;
    wk_tensor *const *tensors;
    wk_save_options options;
    wk_draft draft;
    char *piece; // room for WK_PIECE_BYTES
} wk_saving;

static inline int64_t wk_packed_bytes(const wk_tensor *tensor) {
    return (int64_t)wk_dtype_bytes(wk_dtype_of(tensor), wk_numel(tensor));
}

// Reads the next of a tensor's packed values into `piece`. `done` is the size of the pieces so far, and below the
// whole.
wk_status wk_read_piece(wk_tensor *tensor, int64_t done, char *piece, size_t *bytes);

// Adds all of a tensor's packed values to the draft.
wk_status wk_write_values(const wk_saving *saving, wk_tensor *tensor);

wk_status wk_safetensors_write(wk_saving *saving);
wk_status wk_npz_write(wk_saving *saving);

#endif
