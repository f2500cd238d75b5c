// Byte-pair encoding. A word is a linked list of symbols, and a heap gives the best pair left, leftmost first, so a
// word of n characters takes n log n steps. SentencePiece's models make one word of a whole text, so a long word is
// first cut wherever no merge could join its two sides.
#include "text/bpe.h"

#include "formats/utf8.h"

enum { LONG_WORD_BYTES = 32 };

typedef struct symbol {
    int32_t id;
    int32_t previous; // -1 at the ends
    int32_t next;
    uint32_t start; // in the word, by the tokenizers library's count, which leaves out dropped characters
    int32_t result; // of merging with the next symbol,
    uint32_t rank;  // and that merge's rank, or 0 for none
} symbol;

typedef struct word_state {
    symbol *symbols;
    int32_t count;
    uint32_t length; // of all the symbols
    uint64_t *heap;  // a rank in the high half, and a symbol's index in the low
    size_t heap_length;
} word_state;

wk_status wk_bpe_start(wk_bpe *bpe, const wk_vocabulary *vocabulary, wk_bpe_settings settings, size_t merge_count) {
    bpe->vocabulary = vocabulary;
    bpe->settings = settings;

    char spelling[8];
    for (int32_t code = 0; code < WK_BPE_DIRECT_CHARACTERS; code++) {
        const size_t length = (size_t)utf8proc_encode_char(code, (utf8proc_uint8_t *)spelling);
        bpe->character_ids[code] = wk_vocabulary_find(vocabulary, (wk_span){spelling, length});
    }
    wk_vocabulary_find_bytes(vocabulary, settings.byte_fallback, bpe->byte_ids);

    bpe->merge_mask = wk_hash_table_size(merge_count) - 1;
    bpe->merges = calloc(bpe->merge_mask + 1, sizeof *bpe->merges);
    bpe->is_whole = calloc((size_t)vocabulary->size + 1, sizeof *bpe->is_whole);
    return bpe->merges && bpe->is_whole ? WK_OK : wk_text_no_memory();
}

void wk_bpe_free(wk_bpe *bpe) {
    free(bpe->merges);
    free((void *)bpe->is_whole);
}

// The pair's slot, or the empty one where it belongs.
static struct wk_merge *find_merge(const wk_bpe *bpe, int32_t left, int32_t right) {
    const uint64_t pair = (uint64_t)left << 24 | (uint64_t)right;
    for (size_t at = pair * 0x9E3779B97F4A7C15U >> 38;; at++) {
        struct wk_merge *merge = &bpe->merges[at & bpe->merge_mask];
        if (!merge->rank || (merge->left == left && merge->right == right)) return merge;
    }
}

// Of the last byte before a place, and the character after it.
static uint32_t seam_hash(char before, wk_span after) {
    uint32_t key = (unsigned char)before;
    for (size_t i = 0; i < wk_utf8_width(after.data[0]) && i < after.length; i++)
        key = key * 257 + (unsigned char)after.data[i];
    return key * 0x9E3779B1U >> (32 - WK_BPE_SEAM_BITS);
}

void wk_bpe_put_merge(wk_bpe *bpe, wk_merge merge) {
    const wk_span left = wk_vocabulary_spelling(bpe->vocabulary, merge.left);
    const wk_span right = wk_vocabulary_spelling(bpe->vocabulary, merge.right);
    if (left.length && right.length) {
        const uint32_t seam = seam_hash(left.data[left.length - 1], right);
        bpe->seams[seam / 8] |= (uint8_t)(1 << seam % 8);
    }

    *find_merge(bpe, merge.left, merge.right) = merge;
    bpe->merge_count++;
}

bool wk_split_merge(wk_span text, wk_span pair[2]) {
    const char *space = memchr(text.data, ' ', text.length);
    if (!space) return false;

    pair[0] = wk_span_part(text, 0, (size_t)(space - text.data));
    pair[1] = wk_span_part(text, pair[0].length + 1, text.length);
    return !memchr(pair[1].data, ' ', pair[1].length);
}

void wk_list_merges(const wk_vocabulary *vocabulary, int32_t id, uint32_t rank, wk_bytes *merges) {
    enum { LONGEST_TOKEN = 512 }; // the most that SentencePiece can be set to, in characters of 4 bytes at most
    const wk_span text = wk_vocabulary_spelling(vocabulary, id);
    if (text.length > 4 * (size_t)LONGEST_TOKEN) return;

    for (size_t cut = 1; cut < text.length; cut++) {
        if (wk_utf8_is_continuation(text.data[cut])) continue;

        const int32_t left = wk_vocabulary_find(vocabulary, wk_span_part(text, 0, cut));
        const int32_t right = left < 0 ? -1 : wk_vocabulary_find(vocabulary, wk_span_part(text, cut, text.length));
        if (right >= 0) wk_bytes_append(merges, &(wk_merge){left, right, id, rank}, sizeof(wk_merge));
    }
}

wk_status wk_bpe_add_merge(wk_bpe *bpe, const wk_span pair[2], wk_bytes *scratch) {
    scratch->length = 0;
    wk_bytes_append_span(scratch, pair[0]);
    wk_bytes_append_span(scratch, pair[1]);
    if (scratch->failed) return wk_text_no_memory();

    const wk_span spellings[] = {pair[0], pair[1], wk_span_of_bytes(scratch)};
    int32_t ids[3];
    for (int i = 0; i < 3; i++) {
        ids[i] = wk_vocabulary_find(bpe->vocabulary, spellings[i]);
        if (ids[i] < 0)
            return wk_fail(WK_CORRUPT, "merge %u needs the token \"%.*s\", which the vocabulary lacks",
                           bpe->merge_count + 1, (int)spellings[i].length, spellings[i].data);
    }

    wk_bpe_put_merge(bpe, (wk_merge){ids[0], ids[1], ids[2], bpe->merge_count + 1});
    return WK_OK;
}

static void heap_push(word_state *word, uint64_t key) {
    size_t at = word->heap_length++;
    for (; at > 0 && word->heap[(at - 1) / 2] > key; at = (at - 1) / 2) word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = key;
}

static uint64_t heap_pop(word_state *word) {
    uint64_t *heap = word->heap;
    const uint64_t best = heap[0];
    const uint64_t last = heap[--word->heap_length];

    // The slot past the end still holds `last`, so a missing right child needs no test.
    size_t at = 0;
    for (size_t child = 1; child < word->heap_length; child = 2 * at + 1) {
        child += heap[child + 1] < heap[child];
        if (heap[child] >= last) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return best;
}

// Notes the merge, if any, of a symbol with the next one. Its older entries in the heap no longer match its rank.
static void offer_pair(const wk_bpe *bpe, word_state *word, int32_t index) {
    symbol *left = &word->symbols[index];
    left->rank = 0;
    if (left->next < 0) return;

    const struct wk_merge *merge = find_merge(bpe, left->id, word->symbols[left->next].id);
    left->rank = merge->rank;
    left->result = merge->result;
    if (merge->rank) heap_push(word, (uint64_t)merge->rank << 32 | (uint32_t)index);
}

static void merge_symbols(const wk_bpe *bpe, word_state *word) {
    word->symbols[word->count - 1].next = -1;
    for (int32_t i = 0; i < word->count; i++) offer_pair(bpe, word, i);

    while (word->heap_length) {
        const uint64_t key = heap_pop(word);
        const int32_t index = (int32_t)(uint32_t)key;
        symbol *left = &word->symbols[index];
        if (left->rank != key >> 32) continue;

        symbol *right = &word->symbols[left->next];
        right->rank = 0;
        left->id = left->result;
        left->next = right->next;
        if (left->next >= 0) word->symbols[left->next].previous = index;

        offer_pair(bpe, word, index);
        if (left->previous >= 0) offer_pair(bpe, word, left->previous);
    }
}

static void add_symbol(word_state *word, int32_t id, size_t length) {
    word->symbols[word->count] =
        (symbol){.id = id, .previous = word->count - 1, .next = word->count + 1, .start = word->length};
    word->count++;
    word->length += (uint32_t)length;
}

static int32_t character_id(const wk_bpe *bpe, wk_span character) {
    const unsigned char lead = (unsigned char)character.data[0];
    if (character.length == 1) return bpe->character_ids[lead];

    const int32_t code = (lead & 0x3F) << 6 | (character.data[1] & 0x3F);
    return code < WK_BPE_DIRECT_CHARACTERS ? bpe->character_ids[code] : wk_vocabulary_find(bpe->vocabulary, character);
}

static bool add_bytes(const wk_bpe *bpe, word_state *word, wk_span character) {
    for (size_t i = 0; i < character.length; i++)
        if (bpe->byte_ids[(unsigned char)character.data[i]] < 0) return false;

    for (size_t i = 0; i < character.length; i++) add_symbol(word, bpe->byte_ids[(unsigned char)character.data[i]], 1);
    return true;
}

// As in the tokenizers library, an unknown token waits for the next known character, so byte tokens can overtake it.
static wk_status add_characters(const wk_bpe *bpe, word_state *word, wk_span text) {
    const wk_bpe_settings *settings = &bpe->settings;
    size_t unknown_length = 0;

    for (size_t at = 0; at < text.length; at += wk_utf8_width(text.data[at])) {
        const wk_span character = {text.data + at, wk_utf8_width(text.data[at])};
        const int32_t id = character_id(bpe, character);
        if (id < 0 && (add_bytes(bpe, word, character) || !settings->has_unknown)) continue;
        if (id < 0 && settings->unknown_id < 0)
            return wk_fail(WK_CORRUPT, "the vocabulary has no token for U+%04X, and lacks its own unk_token",
                           (unsigned)wk_utf8_code(character.data));

        if (unknown_length && (id >= 0 || !settings->fuse_unknown)) {
            add_symbol(word, settings->unknown_id, unknown_length);
            unknown_length = 0;
        }
        if (id >= 0)
            add_symbol(word, id, character.length);
        else
            unknown_length += character.length;
    }

    if (unknown_length) add_symbol(word, settings->unknown_id, unknown_length);
    return WK_OK;
}

// `whole` is the token that spells all of `text`, or -1. `*start` is where the text lies in its word, and moves past
// it.
static wk_status encode_part(const wk_bpe *bpe, wk_span text, int32_t whole, uint32_t *start, wk_word_tokens *out) {
    if (whole >= 0 && atomic_load_explicit(&bpe->is_whole[whole], memory_order_relaxed)) {
        wk_add_word_token(out, whole, *start, *start + text.length);
        *start += (uint32_t)text.length;
        return WK_OK;
    }

    // There is at most a symbol a byte, and each merge makes the heap at most one entry longer.
    const size_t heap_bytes = 2 * text.length * sizeof(uint64_t);
    char *memory = wk_bytes_reserve(&out->scratch, heap_bytes + text.length * sizeof(symbol));
    if (!memory) return wk_text_no_memory();
    word_state word = {.heap = (uint64_t *)memory, .symbols = (symbol *)(memory + heap_bytes), .length = *start};

    const wk_status status = add_characters(bpe, &word, text);
    if (status != WK_OK || !word.count) return status;
    merge_symbols(bpe, &word);
    *start = word.length;

    if (word.symbols[0].id == whole && word.symbols[0].next < 0)
        atomic_store_explicit(&bpe->is_whole[whole], true, memory_order_relaxed);
    for (int32_t i = 0; i >= 0; i = word.symbols[i].next) {
        const symbol *token = &word.symbols[i];
        wk_add_word_token(out, token->id, token->start,
                          token->next < 0 ? word.length : word.symbols[token->next].start);
    }
    return WK_OK;
}

// The first place after `from` that no merge crosses, or the end. Both of its characters have tokens, since an unknown
// one may be fused, dropped or spelled otherwise.
static size_t next_cut(const wk_bpe *bpe, wk_span text, size_t from) {
    for (size_t before = from, at; (at = before + wk_utf8_width(text.data[before])) < text.length; before = at) {
        const wk_span after = {text.data + at, wk_utf8_width(text.data[at])};
        const uint32_t seam = seam_hash(text.data[at - 1], after);
        if (bpe->seams[seam / 8] >> seam % 8 & 1) continue;
        if (character_id(bpe, wk_span_part(text, before, at)) >= 0 && character_id(bpe, after) >= 0) return at;
    }
    return text.length;
}

wk_status wk_bpe_encode(const wk_bpe *bpe, wk_span text, wk_word_tokens *out) {
    const int32_t whole = wk_vocabulary_find(bpe->vocabulary, text);
    if (whole >= 0 && bpe->settings.ignore_merges) {
        wk_add_word_token(out, whole, 0, text.length);
        return WK_OK;
    }

    uint32_t start = 0;
    if (text.length < LONG_WORD_BYTES) return encode_part(bpe, text, whole, &start, out);

    wk_status status = WK_OK;
    for (size_t from = 0, cut; status == WK_OK && from < text.length; from = cut) {
        cut = next_cut(bpe, text, from);
        const wk_span part = wk_span_part(text, from, cut);
        status = encode_part(bpe, part, wk_vocabulary_find(bpe->vocabulary, part), &start, out);
    }
    return status;
}
