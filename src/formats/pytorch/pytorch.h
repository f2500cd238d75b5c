// The files of torch.save: a pickle whose tensors are views of storages that lie outside it.
#ifndef WICK_FORMATS_PYTORCH_PYTORCH_H
#define WICK_FORMATS_PYTORCH_PYTORCH_H

#include "formats/weights.h"

// Whether the file starts as a zip archive or a pickle does, or is a tar archive, and is no safetensors file.
bool wk_is_pytorch(const wk_weights_file *file);

// Checks a file and adds its tensors to `weights`. Unless it is a shard, its other values become metadata.
wk_status wk_pytorch_add(wk_weights *weights, wk_weights_file *file, bool is_shard);

#endif
