// A table of tokens, looked up by id or by spelling.
#include "text/vocabulary.h"

#include <stdio.h>

struct wk_token {
    uint32_t offset;
    uint32_t bytes; // with the NUL, so that zero marks an unused id
};

size_t wk_hash_table_size(size_t count) {
    size_t size = 16;
    while (size < count + count / 2) size *= 2;
    return size;
}

wk_status wk_vocabulary_reserve(wk_vocabulary *vocabulary, size_t count, size_t id_limit) {
    vocabulary->slot_mask = wk_hash_table_size(2 * count) - 1;
    vocabulary->slots = calloc(vocabulary->slot_mask + 1, sizeof *vocabulary->slots);
    vocabulary->tokens = calloc(id_limit + 1, sizeof *vocabulary->tokens);
    return vocabulary->slots && vocabulary->tokens ? WK_OK : wk_text_no_memory();
}

void wk_vocabulary_free(wk_vocabulary *vocabulary) {
    free(vocabulary->spellings.data);
    free(vocabulary->tokens);
    free(vocabulary->slots);
}

wk_span wk_vocabulary_spelling(const wk_vocabulary *vocabulary, int32_t id) {
    if (id < 0 || id >= vocabulary->size || !vocabulary->tokens[id].bytes) return (wk_span){0};
    return (wk_span){vocabulary->spellings.data + vocabulary->tokens[id].offset, vocabulary->tokens[id].bytes - 1};
}

// The slot that holds the spelling, or the empty one where it belongs. The hash is FNV-1a, folded.
static int32_t *find_slot(const wk_vocabulary *vocabulary, wk_span spelling) {
    uint64_t hash = 0xCBF29CE484222325U;
    for (size_t i = 0; i < spelling.length; i++) hash = (hash ^ (unsigned char)spelling.data[i]) * 0x100000001B3U;

    for (size_t at = hash ^ (hash >> 32);; at++) {
        int32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (!*slot) return slot;

        const struct wk_token token = vocabulary->tokens[*slot - 1];
        if (wk_span_equal(spelling, (wk_span){vocabulary->spellings.data + token.offset, token.bytes - 1})) return slot;
    }
}

wk_status wk_vocabulary_add(wk_vocabulary *vocabulary, wk_span spelling, int32_t id) {
    if (vocabulary->tokens[id].bytes) return wk_fail(WK_CORRUPT, "two tokens have the id %d", id);

    const size_t offset = vocabulary->spellings.length;
    wk_bytes_append_span(&vocabulary->spellings, spelling);
    wk_bytes_append(&vocabulary->spellings, "", 1);
    if (vocabulary->spellings.failed) return wk_text_no_memory();

    vocabulary->tokens[id] = (struct wk_token){(uint32_t)offset, (uint32_t)spelling.length + 1};
    *find_slot(vocabulary, spelling) = id + 1;
    vocabulary->count++;
    if (id >= vocabulary->size) vocabulary->size = id + 1;
    if (spelling.length > vocabulary->longest) vocabulary->longest = spelling.length;
    return WK_OK;
}

int32_t wk_vocabulary_find(const wk_vocabulary *vocabulary, wk_span spelling) {
    return spelling.length > vocabulary->longest ? -1 : *find_slot(vocabulary, spelling) - 1;
}

void wk_vocabulary_find_bytes(const wk_vocabulary *vocabulary, bool are_used, int32_t *ids) {
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        ids[byte] = are_used ? wk_vocabulary_find(vocabulary, wk_span_of(spelling)) : -1;
    }
}
