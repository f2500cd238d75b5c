// A module's tensors in files, and checkpoints from which training resumes exactly. docs/checkpoints.md has the format.
//
// A file is written as wk_save writes it: whole and on the disk, or not at all. Loading checks every name, shape and
// dtype before it changes anything, and writes in place, so optimizers and captured graphs go on working.
#ifndef WICK_CHECKPOINT_H
#define WICK_CHECKPOINT_H

#include <wick/optimizer.h>

// The parameters and buffers under their own names, as PyTorch's state_dict has them.
WK_API wk_status wk_save_module(const char *path, const wk_module *module);

// Reads such a file, in any format of wk_weights_open, or the model's part of a checkpoint. Floats take the module's
// dtypes. The file must have all of the module's tensors, tied ones under any of their names, and no others.
WK_API wk_status wk_load_module(const char *path, wk_module *module);

typedef struct wk_checkpoint_options {
    size_t size;
    wk_module *extra;  // tensors of the caller's own, such as a place in the data, to save and load with the rest
    const char *notes; // to save, in UTF-8; wk_weights_metadata reads them under "notes"
    bool skip_frozen;  // leaves out the parameters that require no gradient, such as a base model's
} wk_checkpoint_options;

// The module's tensors and generator, and the state of `optimizer` unless that is NULL.
WK_API wk_status wk_save_checkpoint(const char *path, const wk_module *module, const wk_optimizer *optimizer,
                                    const wk_checkpoint_options *options);

// The module, the optimizer and the extra tensors must be built as the saved ones were, on any device; either of the
// last two may be left out. A missing file is WK_NOT_FOUND, and one that does not fit is WK_INVALID.
WK_API wk_status wk_load_checkpoint(const char *path, wk_module *module, wk_optimizer *optimizer,
                                    const wk_checkpoint_options *options);

#endif
