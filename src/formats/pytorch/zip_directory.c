// Finding where a zip archive's entries lie, which libzip does not tell, so that stored ones can be mapped.
#include "core/array.h"
#include "formats/archive.h"
#include "formats/pytorch/bytes.h"
#include "formats/pytorch/records.h"

// The fixed sizes of the format's structures.
enum { END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56, LISTING_BYTES = 46, HEADER_BYTES = 30, EXTRA_BYTES = 4 };
enum { LONGEST_COMMENT = 0xFFFF, LARGEST_DIRECTORY = 100 * 1000 * 1000, ZIP64_EXTRA = 1, ENCRYPTED = 1 };

// What a listing says of its entry's sizes and place.
enum { BYTES, PACKED_BYTES, HEADER, FIELDS };

typedef struct stretch {
    uint64_t offset;
    uint64_t bytes;
} stretch;

static wk_status damaged(const wk_weights_file *file, const char *problem) {
    return wk_fail(WK_CORRUPT, "%s is cut off or damaged: %s", file->path, problem);
}

static bool is_inside(const wk_weights_file *file, uint64_t offset, uint64_t bytes) {
    return offset <= (uint64_t)file->bytes && bytes <= (uint64_t)file->bytes - offset;
}

static wk_status read_structure(const wk_weights_file *file, uint64_t offset, const char *mark, char *out,
                                size_t bytes) {
    const bool fits = is_inside(file, offset, bytes);
    const wk_status status = fits ? wk_weights_file_read(file, out, bytes, (int64_t)offset) : WK_OK;
    if (status != WK_OK || (fits && memcmp(out, mark, strlen(mark)) == 0)) return status;
    return damaged(file, "a part is not where its list of contents says");
}

// The end record comes last, but for a comment. A locator before it leads to zip64's wider one.
static wk_status read_end(const wk_weights_file *file, const char *tail, int64_t bytes, stretch *directory) {
    int64_t at = bytes - END_BYTES;
    while (at >= 0 && memcmp(tail + at, "PK\5\6", 4) != 0) at--;
    if (at < 0) return damaged(file, "its list of contents is missing");

    *directory = (stretch){wk_little_endian(tail + at + 16, 4), wk_little_endian(tail + at + 12, 4)};
    if (at < LOCATOR_BYTES || memcmp(tail + at - LOCATOR_BYTES, "PK\6\7", 4) != 0) return WK_OK;

    char end[END64_BYTES] = "";
    const uint64_t offset = wk_little_endian(tail + at - LOCATOR_BYTES + 8, 8);
    const wk_status status = read_structure(file, offset, "PK\6\6", end, sizeof end);
    *directory = (stretch){wk_little_endian(end + 48, 8), wk_little_endian(end + 40, 8)};
    return status;
}

static wk_status find_directory(const wk_weights_file *file, stretch *directory) {
    enum { LONGEST_TAIL = LOCATOR_BYTES + END_BYTES + LONGEST_COMMENT };
    const int64_t bytes = file->bytes < LONGEST_TAIL ? file->bytes : LONGEST_TAIL;
    char *tail = malloc(LONGEST_TAIL);
    if (!tail) return wk_fail_host_memory();

    wk_status status = wk_weights_file_read(file, tail, (size_t)bytes, file->bytes - bytes);
    if (status == WK_OK) status = read_end(file, tail, bytes, directory);
    free(tail);
    if (status != WK_OK) return status;

    if (!is_inside(file, directory->offset, directory->bytes)) return damaged(file, "its list of contents is missing");
    if (directory->bytes <= LARGEST_DIRECTORY) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s has a list of contents past the limit of %d bytes", file->path,
                   LARGEST_DIRECTORY);
}

// Each field of 32 bits that is all ones has its true value among the entry's extras, in turn.
static void widen(uint64_t fields[FIELDS], const char *extras, size_t bytes) {
    for (size_t at = 0; at + EXTRA_BYTES <= bytes;) {
        const bool is_zip64 = wk_little_endian(extras + at, 2) == ZIP64_EXTRA;
        const size_t end = at + EXTRA_BYTES + wk_little_endian(extras + at + 2, 2);
        at += EXTRA_BYTES;
        for (int i = 0; is_zip64 && i < FIELDS && at + 8 <= end && end <= bytes; i++) {
            if (fields[i] != UINT32_MAX) continue;
            fields[i] = wk_little_endian(extras + at, 8);
            at += 8;
        }
        at = end;
    }
}

static void read_fields(const char *listing, uint64_t fields[FIELDS]) {
    fields[BYTES] = wk_little_endian(listing + 24, 4);
    fields[PACKED_BYTES] = wk_little_endian(listing + 20, 4);
    fields[HEADER] = wk_little_endian(listing + 42, 4);
    widen(fields, listing + LISTING_BYTES + wk_little_endian(listing + 28, 2), wk_little_endian(listing + 30, 2));
}

static wk_status add_listing(wk_records *records, const char *listing, int64_t entry) {
    const char *name = listing + LISTING_BYTES;
    const size_t length = wk_little_endian(listing + 28, 2);
    const char *slash = memchr(name, '/', length);
    if (!slash || name[length - 1] == '/') return WK_OK;

    uint64_t fields[FIELDS];
    read_fields(listing, fields);

    const bool is_packed = (listing[8] & ENCRYPTED) || wk_little_endian(listing + 10, 2) != ZIP_CM_STORE;
    if (!is_packed && fields[BYTES] != fields[PACKED_BYTES]) return damaged(records->file, "an entry has two sizes");
    return wk_records_add(records, (wk_record){.name = slash + 1,
                                               .name_length = (size_t)(name + length - slash - 1),
                                               .bytes = (int64_t)fields[BYTES],
                                               .entry = entry,
                                               .header = (int64_t)fields[HEADER],
                                               .is_packed = is_packed});
}

// 0 unless there is a whole one in `room`.
static size_t listing_bytes(const char *listing, size_t room) {
    if (room < LISTING_BYTES || memcmp(listing, "PK\1\2", 4) != 0) return 0;

    size_t bytes = LISTING_BYTES;
    for (int length = 28; length <= 32; length += 2) bytes += wk_little_endian(listing + length, 2);
    return bytes <= room ? bytes : 0;
}

// The caller frees `*listings`, even after a failure.
static wk_status read_directory(const wk_weights_file *file, char **listings, size_t *bytes) {
    stretch directory = {0};
    wk_status status = find_directory(file, &directory);
    if (status != WK_OK) return status;

    *bytes = directory.bytes;
    *listings = malloc(directory.bytes + 1);
    if (!*listings) return wk_fail_host_memory();
    status = wk_weights_file_read(file, *listings, directory.bytes, (int64_t)directory.offset);

    for (size_t at = 0, count = 0; status == WK_OK && at < directory.bytes; count++) {
        const size_t length = listing_bytes(*listings + at, directory.bytes - at);
        if (!length) return damaged(file, "its list of contents makes no sense");
        if (count == WK_MAX_FILE_TENSORS)
            return wk_fail(WK_UNSUPPORTED, "%s has more than the limit of %d entries", file->path, WK_MAX_FILE_TENSORS);
        at += length;
    }
    return status;
}

// No checksum covers a name, but the entry's own header repeats it.
static wk_status check_name(const wk_weights_file *file, const char *listing) {
    const size_t length = wk_little_endian(listing + 28, 2);
    char *header = calloc(HEADER_BYTES + length, 1);
    if (!header) return wk_fail_host_memory();

    uint64_t fields[FIELDS];
    read_fields(listing, fields);
    wk_status status = read_structure(file, fields[HEADER], "PK\3\4", header, HEADER_BYTES + length);
    if (status == WK_OK && (wk_little_endian(header + 26, 2) != length ||
                            memcmp(header + HEADER_BYTES, listing + LISTING_BYTES, length) != 0))
        status = damaged(file, "an entry has another name in its list of contents");
    free(header);
    return status;
}

wk_status wk_check_zip_directory(const wk_weights_file *file) {
    char *listings = NULL;
    size_t bytes = 0;
    wk_status status = read_directory(file, &listings, &bytes);
    for (size_t at = 0; status == WK_OK && at < bytes; at += listing_bytes(listings + at, bytes - at))
        status = check_name(file, listings + at);
    free(listings);
    return status;
}

wk_status wk_records_of_archive(wk_records *records) {
    const wk_weights_file *file = records->file;
    size_t bytes = 0;
    wk_status status = read_directory(file, &records->directory, &bytes);
    for (size_t at = 0, entry = 0; status == WK_OK && at < bytes; entry++) {
        status = add_listing(records, records->directory + at, (int64_t)entry);
        at += listing_bytes(records->directory + at, bytes - at);
    }
    if (status != WK_OK) return status;

    const size_t listed = records->count;
    wk_records_finish(records);
    if (records->count == listed || !wk_records_find(records, "data.pkl", strlen("data.pkl"))) return WK_OK;
    return wk_fail(WK_CORRUPT, "%s has two entries with one name, or several checkpoints", file->path);
}

// torch.save compresses nothing, but its files get unzipped and zipped again.
static wk_status locate_packed(wk_weights_file *file, const wk_record *record, wk_stored_tensor *place) {
    const wk_status status = file->archive ? WK_OK : wk_archive_open(file, "tensor");
    if (status != WK_OK) return status;

    zip_stat_t facts;
    if (!wk_archive_describe(file->archive, record->entry, &facts) || facts.size != (uint64_t)record->bytes)
        return damaged(file, "its list of contents makes no sense");

    place->entry = record->entry;
    place->entry_bytes = record->bytes;
    return wk_archive_check_packing(file, &facts, file->path);
}

wk_status wk_locate_entry(const wk_records *records, const wk_record *record, wk_stored_tensor *place) {
    wk_weights_file *file = records->file;
    *place = (wk_stored_tensor){.file = file, .bytes = record->bytes, .shape = WK_SHAPE(record->bytes), .dtype = WK_U8};
    if (record->is_packed) return locate_packed(file, record, place);

    // The header's extras, which align the values, differ from the directory's.
    char header[HEADER_BYTES] = "";
    const wk_status status = read_structure(file, (uint64_t)record->header, "PK\3\4", header, sizeof header);
    if (status != WK_OK) return status;

    place->offset =
        record->header + HEADER_BYTES + (int64_t)(wk_little_endian(header + 26, 2) + wk_little_endian(header + 28, 2));
    return is_inside(file, (uint64_t)place->offset, (uint64_t)record->bytes)
               ? WK_OK
               : damaged(file, "an entry reaches past its end");
}
