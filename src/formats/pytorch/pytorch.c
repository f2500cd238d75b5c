// The two forms of torch.save's files.
//
// Since PyTorch 1.6 a file is a zip archive with one folder, which holds the pickle, data.pkl, and a data/KEY for each
// storage. Before, it was five pickles: a magic number, a version, facts about the system, the contents, and a list of
// keys. After those came the storages, in that list's order, each led by its count of elements.
#include "formats/pytorch/pytorch.h"

#include <string.h>

#include <wick/interop.h>

#include "formats/json.h"
#include "formats/pytorch/bytes.h"
#include "formats/pytorch/objects.h"

#define OLD_MAGIC "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

enum { OLD_VERSION = 1001, COUNT_BYTES = 8 };

typedef enum form { OTHER, ZIP, PICKLES, TAR } form;

static form form_of(const wk_weights_file *file) {
    enum { TAR_MARK_AT = 257 };
    const char *start = file->start;

    // A safetensors file starts with its header's length, which could pass for any of the marks.
    if (wk_little_endian(start, 8) <= WK_JSON_MAX_BYTES && start[8]) return OTHER;
    if (memcmp(start, "PK\3\4", 4) == 0) return ZIP;
    if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2]) return PICKLES;
    return memcmp(start + TAR_MARK_AT, "ustar", strlen("ustar")) == 0 ? TAR : OTHER;
}

bool wk_is_pytorch(const wk_weights_file *file) {
    return form_of(file) != OTHER;
}

// The bytes last as long as the open scope.
static wk_status view_bytes(const char *name, const wk_stored_tensor *place, const char **bytes) {
    void *address = NULL;
    const wk_status status = wk_address_of(wk_load_tensor(name, place, false), &address);
    *bytes = address ? address : "";
    return status;
}

static const wk_record *entry_called(const wk_torch_file *file, const char *name) {
    return wk_records_find(&file->records, name, strlen(name));
}

static wk_status view_entry(const wk_torch_file *file, const char *name, const char **bytes, size_t *count) {
    wk_stored_tensor place;
    const wk_status status = wk_locate_entry(&file->records, entry_called(file, name), &place);
    if (status != WK_OK) return status;
    if (place.bytes > WK_PICKLE_MAX_BYTES)
        return wk_fail(WK_UNSUPPORTED, "%s has a %s past the limit of %d bytes", place.file->path, name,
                       WK_PICKLE_MAX_BYTES);

    *count = (size_t)place.bytes;
    return view_bytes(name, &place, bytes);
}

static wk_status read_byte_order(wk_torch_file *file) {
    if (!entry_called(file, "byteorder")) return WK_OK;

    const char *order = "";
    size_t length = 0;
    const wk_status status = view_entry(file, "byteorder", &order, &length);
    file->big_endian = length == strlen("big") && memcmp(order, "big", length) == 0;
    return status;
}

static wk_status read_archive(wk_torch_file *file, wk_pickles *pickles, const wk_pickled **root) {
    file->is_archive = true;
    wk_status status = wk_records_of_archive(&file->records);
    if (status != WK_OK) return status;

    if (entry_called(file, "constants.pkl"))
        return wk_fail(WK_UNSUPPORTED, "%s is a TorchScript program, and Wick runs no code; save its state_dict()",
                       pickles->path);
    if (!entry_called(file, "data.pkl"))
        return wk_fail(WK_UNSUPPORTED,
                       "%s is a zip archive that torch.save did not write; unpack it or, if NumPy did, name it .npz",
                       pickles->path);

    status = read_byte_order(file);
    if (status == WK_OK) status = view_entry(file, "data.pkl", &pickles->data, &pickles->bytes);
    if (status != WK_OK) return status;

    *root = wk_pickles_next(pickles);
    return *root ? WK_OK : wk_last_status();
}

// Only the references tell the size of a storage's elements.
static wk_status list_storages(wk_records *records, const wk_pickles *pickles) {
    wk_status status = WK_OK;
    for (const wk_pickled *value = pickles->newest; status == WK_OK && value; value = value->older) {
        wk_torch_storage storage;
        if (wk_torch_storage_of(value, &storage))
            status = wk_records_add(records, (wk_record){.name = storage.key->bytes,
                                                         .name_length = storage.key->count,
                                                         .element_bytes = storage.type->element_bytes});
    }
    wk_records_finish(records);
    return status;
}

static wk_status place_storages(const wk_records *records, const wk_pickled *keys, int64_t offset) {
    const wk_weights_file *file = records->file;
    if (keys->kind != WK_PICKLED_LIST) return wk_fail(WK_CORRUPT, "%s is damaged: it lists no storages", file->path);

    for (size_t i = 0; i < keys->count; i++) {
        const wk_pickled *key = keys->items[i];
        wk_record *record = key->kind == WK_PICKLED_TEXT ? wk_records_find(records, key->bytes, key->count) : NULL;
        if (!record || record->offset)
            return wk_fail(WK_CORRUPT, "%s is damaged: its list of storages does not match its tensors", file->path);

        char count[COUNT_BYTES] = "";
        const int64_t room = file->bytes - offset - COUNT_BYTES;
        const wk_status status = room < 0 ? WK_OK : wk_weights_file_read(file, count, sizeof count, offset);
        if (status != WK_OK) return status;

        const uint64_t elements = wk_little_endian(count, sizeof count);
        if (room < 0 || elements > (uint64_t)(room / record->element_bytes))
            return wk_fail(WK_CORRUPT, "%s is cut off: it ends within storage %zu of %u", file->path, i + 1,
                           keys->count);

        record->offset = offset + COUNT_BYTES;
        record->bytes = (int64_t)elements * record->element_bytes;
        offset = record->offset + record->bytes;
    }
    return WK_OK;
}

static wk_status read_preamble(wk_pickles *pickles) {
    const wk_pickled *magic = wk_pickles_next(pickles);
    if (!magic) return wk_last_status();
    if (magic->kind != WK_PICKLED_WIDE || magic->count != strlen(OLD_MAGIC) ||
        memcmp(magic->bytes, OLD_MAGIC, magic->count) != 0)
        return wk_fail(WK_UNSUPPORTED, "%s is a pickle that torch.save did not write", pickles->path);

    const wk_pickled *version = wk_pickles_next(pickles);
    if (!version) return wk_last_status();
    if (version->kind != WK_PICKLED_INTEGER || version->integer != OLD_VERSION)
        return wk_fail(WK_CORRUPT, "%s is damaged: its version is not %d", pickles->path, OLD_VERSION);

    // The storages are little-endian, whatever the system was.
    return wk_pickles_next(pickles) ? WK_OK : wk_last_status();
}

static wk_status read_pickles(wk_torch_file *file, wk_pickles *pickles, const wk_pickled **root) {
    const wk_weights_file *whole = file->records.file;
    pickles->is_partial = whole->bytes > WK_PICKLE_MAX_BYTES;
    const int64_t bytes = pickles->is_partial ? WK_PICKLE_MAX_BYTES : whole->bytes;
    pickles->bytes = (size_t)bytes;

    const wk_stored_tensor start = {.file = whole, .bytes = bytes, .shape = WK_SHAPE(bytes), .dtype = WK_U8};
    wk_status status = view_bytes("pickle", &start, &pickles->data);
    if (status == WK_OK) status = read_preamble(pickles);
    if (status != WK_OK) return status;

    *root = wk_pickles_next(pickles);
    const wk_pickled *keys = *root ? wk_pickles_next(pickles) : NULL;
    if (!keys) return wk_last_status();

    status = list_storages(&file->records, pickles);
    return status == WK_OK ? place_storages(&file->records, keys, (int64_t)pickles->offset) : status;
}

wk_status wk_pytorch_add(wk_weights *weights, wk_weights_file *file, bool is_shard) {
    const form kind = form_of(file);
    if (kind == TAR)
        return wk_fail(WK_UNSUPPORTED, "%s is a tar archive; unpack it or, if PyTorch 0.1 wrote it, save it again",
                       file->path);

    wk_torch_file contents = {.records.file = file};
    wk_pickles pickles = {.path = file->path, .find_name = wk_find_torch_name};
    const wk_pickled *root = NULL;

    const wk_scope scope = wk_scope_begin();
    wk_status status =
        kind == ZIP ? read_archive(&contents, &pickles, &root) : read_pickles(&contents, &pickles, &root);
    if (status == WK_OK) status = wk_torch_add_contents(weights, &contents, root, !is_shard);
    wk_scope_end(scope);

    wk_pickles_free(&pickles);
    wk_records_free(&contents.records);
    return status;
}
