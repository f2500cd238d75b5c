// A table of records, searched by name.
#include "formats/pytorch/records.h"

#include "core/array.h"

wk_status wk_records_add(wk_records *records, wk_record record) {
    if (!wk_make_room((void *)&records->items, &records->capacity, records->count, sizeof record))
        return wk_fail_host_memory();
    records->items[records->count++] = record;
    return WK_OK;
}

static int compare_names(const void *left, const void *right) {
    const wk_record *a = left;
    const wk_record *b = right;
    if (a->name_length != b->name_length) return a->name_length < b->name_length ? -1 : 1;
    return memcmp(a->name, b->name, a->name_length);
}

void wk_records_finish(wk_records *records) {
    if (records->count) qsort(records->items, records->count, sizeof *records->items, compare_names);

    size_t kept = 0;
    for (size_t i = 0; i < records->count; i++)
        if (!kept || compare_names(&records->items[kept - 1], &records->items[i]) != 0)
            records->items[kept++] = records->items[i];
    records->count = kept;
}

wk_record *wk_records_find(const wk_records *records, const char *name, size_t length) {
    const wk_record key = {.name = name, .name_length = length};
    return records->count ? bsearch(&key, records->items, records->count, sizeof key, compare_names) : NULL;
}

void wk_records_free(wk_records *records) {
    free(records->items);
    free(records->directory);
}
