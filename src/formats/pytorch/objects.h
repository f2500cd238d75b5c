// What the names, references and calls in a pickle of torch.save's stand for.
#ifndef WICK_FORMATS_PYTORCH_OBJECTS_H
#define WICK_FORMATS_PYTORCH_OBJECTS_H

#include "formats/pytorch/pickle.h"
#include "formats/pytorch/records.h"

typedef enum wk_torch_role {
    WK_TORCH_STORAGE, // a class of storages
    WK_TORCH_DTYPE,
    WK_TORCH_TENSOR,          // (storage, offset, sizes, strides, requires_grad, hooks, flags)
    WK_TORCH_TYPED_TENSOR,    // the same with a dtype before the flags
    WK_TORCH_PARAMETER,       // (tensor, ...)
    WK_TORCH_WITH_ATTRIBUTES, // (function, class, arguments, attributes)
    WK_TORCH_TENSOR_CLASS,
    WK_TORCH_DICT,   // (), (dict) or (list of pairs)
    WK_TORCH_SET,    // (list)
    WK_TORCH_SIZE,   // (tuple)
    WK_TORCH_BYTES,  // (), (bytes) or (text in Latin-1, "latin1")
    WK_TORCH_DEVICE, // (type) or (type, index)
} wk_torch_role;

typedef struct wk_torch_name {
    const char *name;
    wk_torch_role role;

    // Of a dtype, or a storage's elements.
    int element_bytes;
    wk_dtype dtype;
    const char *foreign_dtype; // what to call one that Wick lacks, unless `name` says it
} wk_torch_name;

// For wk_pickles: the only names that a file may use.
int wk_find_torch_name(const char *name);

// NULL unless the value is a name.
const wk_torch_name *wk_torch_name_of(const wk_pickled *value);

typedef struct wk_torch_storage {
    const wk_torch_name *type;
    const wk_pickled *key; // text
    int64_t first;         // element; the older format had views of storages
    int64_t count;
} wk_torch_storage;

// False unless the value is a reference to a storage.
bool wk_torch_storage_of(const wk_pickled *value, wk_torch_storage *storage);

typedef struct wk_torch_file {
    wk_records records;
    bool is_archive;
    bool big_endian;
} wk_torch_file;

// Fills in all of `tensor` from a call that would make one, and checks that it lies inside its storage.
wk_status wk_torch_describe_tensor(const wk_torch_file *file, const char *name, const wk_pickled *call,
                                   wk_stored_tensor *tensor);

// Adds the tensors under `root` by their paths and, if `with_metadata`, the other values and the outline.
wk_status wk_torch_add_contents(wk_weights *weights, const wk_torch_file *file, const wk_pickled *root,
                                bool with_metadata);

#endif
