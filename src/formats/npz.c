// Reading the arrays of an .npz archive.
#include <stdlib.h>
#include <string.h>

#include "formats/archive.h"
#include "formats/numpy.h"
#include "formats/pytorch/records.h"
#include "hub/paths.h"

static wk_status read_next(const void *entry, void *out, size_t bytes, int64_t offset) {
    (void)offset;
    return wk_archive_read(entry, out, bytes);
}

static wk_status add_array(wk_weights *weights, const wk_weights_file *file, const zip_stat_t *facts) {
    char *name = wk_format_text("%.*s", (int)(strlen(facts->name) - strlen(".npy")), facts->name);
    char *label = name ? wk_format_text("array '%s' of %s", name, file->path) : NULL;
    wk_stored_tensor tensor = {.file = file, .entry = (int64_t)facts->index, .entry_bytes = (int64_t)facts->size};
    wk_archive_entry entry = {0};

    wk_status status = label ? wk_archive_check_packing(file, facts, label) : WK_NO_MEMORY;
    if (status == WK_OK) status = wk_archive_open_entry(file->archive, tensor.entry, label, &entry);
    if (status == WK_OK) status = wk_npy_describe(label, read_next, &entry, (int64_t)facts->size, &tensor);
    if (status == WK_OK) status = wk_weights_add_tensor(weights, name, &tensor);

    if (entry.file) file->archive->library->zip_fclose(entry.file);
    free(label);
    free(name);
    return status;
}

wk_status wk_npz_add(wk_weights *weights, wk_weights_file *file) {
    wk_status status = wk_check_zip_directory(file);
    if (status == WK_OK) status = wk_archive_open(file, "array");
    if (status != WK_OK) return status;

    const wk_archive *archive = file->archive;
    const zip_int64_t count = archive->library->zip_get_num_entries(archive->zip, 0);
    for (zip_int64_t index = 0; status == WK_OK && index < count; index++) {
        zip_stat_t facts;
        if (!wk_archive_describe(archive, index, &facts))
            return wk_fail(WK_CORRUPT, "%s is damaged: %s", file->path, archive->library->zip_strerror(archive->zip));

        // The Finder keeps each file's attributes under a like name in this folder.
        if (wk_ends_with(facts.name, ".npy") && !wk_starts_with(facts.name, "__MACOSX/"))
            status = add_array(weights, file, &facts);
    }

    if (status != WK_OK || count == 0 || wk_weights_count(weights) > 0) return status;
    return wk_fail(WK_UNSUPPORTED, "%s is a zip archive with no .npy file in it; if torch.save wrote it, name it .pth",
                   file->path);
}
