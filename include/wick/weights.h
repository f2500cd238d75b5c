// Weights: the named tensors of a checkpoint, read in place from its files.
#ifndef WICK_WEIGHTS_H
#define WICK_WEIGHTS_H

#include <wick/source.h>
#include <wick/tensor.h>

// Several threads may share one. The strings that it hands out live until it is closed.
typedef struct wk_weights wk_weights;

// Opens a safetensors, GGUF, .npy or .npz file, a file of torch.save's, a llama2.c checkpoint, or a shard index (a name
// that ends in ".json") with the shards beside it. Any part of a split GGUF model stands for all of them. An .npy
// file's one tensor is called "arr_0". Those in PyTorch's nested containers are named by their paths, joined with dots,
// and no code in such a file is run. Every header is checked now; no tensor data is read. NULL on failure.
WK_API wk_weights *wk_weights_open(const char *path);

// Opens the source's chosen file if that is a checkpoint or an index, else the first that it has of model.safetensors,
// model.safetensors.index.json, pytorch_model.bin and pytorch_model.bin.index.json. The last two come first in a source
// that was opened with `prefer_pytorch`. The source may be closed afterwards. NULL on failure.
WK_API wk_weights *wk_weights_from_source(wk_source *source);

// Tensors from wk_weights_get stay valid. NULL is allowed.
WK_API void wk_weights_close(wk_weights *weights);

// The file format: "safetensors", "pytorch", "gguf", "llama2.c", "npy" or "npz".
WK_API const char *wk_weights_format(const wk_weights *weights);

// The tensors' names, in strcmp order. NULL for an index out of range.
WK_API int64_t wk_weights_count(const wk_weights *weights);
WK_API const char *wk_weights_name(const wk_weights *weights, int64_t index);
WK_API bool wk_weights_has(const wk_weights *weights, const char *name);

// A CPU tensor over the mapped file, in the stored dtype. Its pages are read on first use and leave memory when its
// last view dies. Writing to it changes neither the file nor any other result of this function. The file must not be
// cut or overwritten in place while the tensor lives. An error tensor if the name is missing (WK_NOT_FOUND) or Wick
// lacks the dtype (WK_UNSUPPORTED). Data that the file does not align to its dtype is copied instead, and
// an array in an .npz is unpacked at each call. One in Fortran order comes as a view with its strides reversed, and
// PyTorch's tensors keep theirs.
WK_API wk_tensor *wk_weights_get(const wk_weights *weights, const char *name);

// What is known of a tensor without reading it, even if Wick lacks its dtype. For a missing name these set an error and
// return NULL, a rank of -1, and -1. The dtype's name is wk_dtype_name's, or else the file's own, such as "F8_E4M3".
WK_API const char *wk_weights_dtype_name(const wk_weights *weights, const char *name);
WK_API wk_shape wk_weights_shape(const wk_weights *weights, const char *name);
WK_API int64_t wk_weights_bytes(const wk_weights *weights, const char *name);

// The file's metadata as text, keys in strcmp order. NULL for an index out of range or a missing key. Where shards
// disagree on a key, the first shard's value holds. GGUF's numbers, bools and lists are spelled as in JSON, but a
// list of over 256 items is only described: "[49152 strings]".
WK_API int64_t wk_weights_metadata_count(const wk_weights *weights);
WK_API const char *wk_weights_metadata_key(const wk_weights *weights, int64_t index);
WK_API const char *wk_weights_metadata(const wk_weights *weights, const char *key);

#endif
