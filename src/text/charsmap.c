// A map is the length of a trie in bytes, the trie, and the replacements, each with a NUL after it. The trie is a
// double array of 32-bit units in the layout of Darts-clone, and its values are offsets among the replacements.
#include "text/charsmap.h"

#include "formats/utf8.h"

typedef struct rules {
    const char *units;
    size_t unit_count;
    wk_span replacements;
} rules;

static uint32_t word_at(const char *words, size_t index) {
    uint32_t word;
    memcpy(&word, words + index * sizeof word, sizeof word);
    return word;
}

static rules rules_of(wk_span map) {
    const size_t bytes = word_at(map.data, 0);
    return (rules){map.data + 4, bytes / 4, wk_span_part(map, 4 + bytes, map.length)};
}

bool wk_is_charsmap(wk_span map) {
    if (map.length < 8 || word_at(map.data, 0) < 4 || word_at(map.data, 0) >= map.length - 4) return false;

    const wk_span texts = rules_of(map).replacements;
    return texts.data[texts.length - 1] == '\0' && wk_utf8_valid_length(texts.data, texts.length) == texts.length;
}

static uint32_t children_of(uint32_t unit) {
    return (unit >> 10) << (unit & 0x200 ? 8 : 0);
}

// The replacement by the shortest or longest rule that `text` starts with, and that rule's length, or NULL.
static const char *find_rule(const rules *map, wk_span text, bool longest, size_t *length) {
    const char *found = NULL;
    size_t node = children_of(word_at(map->units, 0));

    for (size_t i = 0; i < text.length && text.data[i] && (longest || !found); i++) {
        const unsigned char byte = (unsigned char)text.data[i];
        node ^= byte;
        const uint32_t unit = node < map->unit_count ? word_at(map->units, node) : 0;
        if ((unit & 0x800000FF) != byte) break;

        node ^= children_of(unit);
        const bool ends_character = i + 1 == text.length || !wk_utf8_is_continuation(text.data[i + 1]);
        if (!(unit & 0x100) || !ends_character || node >= map->unit_count) continue;

        const size_t offset = word_at(map->units, node) & 0x7FFFFFFF;
        if (offset >= map->replacements.length || wk_utf8_is_continuation(map->replacements.data[offset])) break;
        found = map->replacements.data + offset;
        *length = i + 1;
    }
    return found;
}

// The new characters stand for the old ones in order. Old ones that are left over are dropped after the last character
// so far; if there is none yet the library forgets them, and so gives later tokens offsets that are too early.
static void put_replacement(wk_rewritten *out, const wk_piece *input, wk_span old, const char *replacement) {
    const wk_span text = wk_span_of(replacement);
    wk_bytes_append_span(&out->text, text);
    if (!input->origins) return;

    const size_t old_count = wk_utf8_count(old.data, old.length);
    const size_t new_count = wk_utf8_count(text.data, text.length);
    const size_t paired = old_count < new_count ? old_count : new_count;
    wk_repeat_change(out, input, 0, paired);
    wk_repeat_change(out, input, 1, new_count - paired);
    if (out->changes.length)
        ((int32_t *)(out->changes.data + out->changes.length))[-1] -= (int32_t)(old_count - paired);
}

// Writes the replacement for the start of `text`, or else its first character, and returns the bytes that are used.
static size_t put_next(wk_rewritten *out, const wk_piece *input, const rules *map, wk_span text) {
    size_t length = wk_utf8_width(text.data[0]);
    const char *replacement = find_rule(map, text, true, &length);
    if (replacement) {
        put_replacement(out, input, wk_span_part(text, 0, length), replacement);
    } else {
        wk_bytes_append(&out->text, text.data, length);
        wk_repeat_change(out, input, 0, 1);
    }
    return length;
}

static size_t cluster_length(wk_span text) {
    if (text.length > 1 && (unsigned char)(text.data[0] | text.data[1]) < 0x80)
        return text.data[0] == '\r' && text.data[1] == '\n' ? 2 : 1;

    utf8proc_int32_t state = 0;
    size_t length = wk_utf8_width(text.data[0]);
    for (int32_t last = wk_utf8_code(text.data); length < text.length; length += wk_utf8_width(text.data[length])) {
        const int32_t code = wk_utf8_code(text.data + length);
        if (utf8proc_grapheme_break_stateful(last, code, &state)) break;
        last = code;
    }
    return length;
}

// The first rule that fits the start of a short cluster replaces the whole of it.
static size_t put_cluster(wk_rewritten *out, const wk_piece *input, const rules *map, wk_span text, size_t room) {
    enum { LONGEST_WHOLE_CLUSTER = 5 };

    const wk_span cluster = wk_span_part(text, 0, cluster_length(text));
    const bool is_short = cluster.length > wk_utf8_width(text.data[0]) && cluster.length <= LONGEST_WHOLE_CLUSTER;
    size_t unused;
    const char *replacement = is_short ? find_rule(map, cluster, false, &unused) : NULL;
    if (replacement) put_replacement(out, input, cluster, replacement);

    for (size_t at = 0; !replacement && at < cluster.length && out->text.length <= room;)
        at += put_next(out, input, map, (wk_span){cluster.data + at, wk_utf8_width(cluster.data[at])});
    return cluster.length;
}

void wk_apply_charsmap(wk_rewritten *out, const wk_piece *input, wk_span map, bool longest_match, size_t room) {
    const rules table = rules_of(map);
    for (size_t at = 0; at < input->text.length && out->text.length <= room;) {
        const wk_span rest = wk_span_part(input->text, at, input->text.length);
        at += longest_match ? put_next(out, input, &table, rest) : put_cluster(out, input, &table, rest, room);
    }
}
