// Encodings: the tokens of one text or two are cut into windows, put in their frame and padded.
#include "core/last_error.h"
#include "core/options.h"
#include "text/encode.h"

enum {
    MAX_TEXT_BYTES = 1 << 30,
    MAX_DETAILED_BYTES = 1 << 26, // since each step keeps 8 bytes of origin for each byte
    MAX_MADE_TOKENS = 1 << 26,    // that padding or windows may bring an encoding to
    DETAIL_COUNT = WK_DETAIL_SUBWORD + 1,
};

struct wk_encoding {
    wk_encoding *next;
    size_t length;
    size_t cut;
    bool has_details;
    int32_t values[]; // the ids, and then each detail of all the tokens
};

// One of the two texts.
typedef struct sequence {
    wk_span text;
    wk_text_tokens tokens;
    int32_t *characters; // for details: how many lie before each byte
    size_t count;        // of tokens
    size_t kept;         // of them in one window
    size_t windows;
} sequence;

typedef struct request {
    const wk_tokenizer *tokenizer;
    wk_encode_options options;
    const wk_slot *slots;
    size_t slot_count;
    size_t special_count;
    sequence sequences[2];
} request;

// Some of a text's tokens.
typedef struct window {
    size_t first;
    size_t count;
} window;

static bool is_left(wk_side chosen, bool usually_left) {
    return chosen == WK_SIDE_USUAL ? usually_left : chosen == WK_SIDE_LEFT;
}

static wk_status tokenize(const request *job, sequence *text) {
    const wk_status status = wk_encode_text(job->tokenizer, text->text, &job->options, &text->tokens);
    text->kept = text->count = text->tokens.ids.length / sizeof(int32_t);
    if (status != WK_OK || !job->options.details) return status;

    text->characters = malloc((text->text.length + 1) * sizeof *text->characters);
    if (!text->characters) return wk_text_no_memory();
    text->characters[0] = 0;
    for (size_t i = 0; i < text->text.length; i++)
        text->characters[i + 1] = text->characters[i] + !wk_utf8_is_continuation(text->text.data[i]);
    return WK_OK;
}

// Decides how many tokens each text keeps.
static wk_status share_room(request *job) {
    const wk_encode_options *options = &job->options;
    sequence *texts = job->sequences;
    if (!options->max_length) return WK_OK;
    if (options->max_length < job->special_count)
        return wk_fail(WK_INVALID, "wk_encode: a max_length of %zu has no room for the %zu special tokens",
                       options->max_length, job->special_count);

    const size_t room = options->max_length - job->special_count;
    if (texts[0].count + texts[1].count <= room) return WK_OK;

    if (options->truncation == WK_TRUNCATE_LONGEST) {
        const bool shorter = texts[0].count > texts[1].count;
        if (texts[shorter].kept > room / 2) texts[shorter].kept = room / 2;
        texts[!shorter].kept = room - texts[shorter].kept;
        return WK_OK;
    }

    const bool cut = options->truncation == WK_TRUNCATE_SECOND;
    if (texts[!cut].count >= room)
        return wk_fail(WK_INVALID, "wk_encode: only the %s text may be cut, but the other's %zu tokens fill all %zu",
                       cut ? "second" : "first", texts[!cut].count, room);
    texts[cut].kept = room - texts[!cut].count;
    return WK_OK;
}

static size_t padded_length(const request *job, size_t length) {
    const size_t multiple = job->options.pad_to_multiple ? job->options.pad_to_multiple : 1;
    if (length < job->options.pad_to) length = job->options.pad_to;
    return (length + multiple - 1) / multiple * multiple;
}

static wk_status count_windows(request *job) {
    const size_t stride = job->options.stride;
    sequence *texts = job->sequences;

    for (sequence *text = texts; text < texts + 2; text++) {
        text->windows = 1;
        if (!job->options.windows || text->kept == text->count) continue;
        if (stride >= text->kept)
            return wk_fail(WK_INVALID, "wk_encode: the stride of %zu must be below the %zu tokens of text in a window",
                           stride, text->kept);
        text->windows += (text->count - stride - 1) / (text->kept - stride);
    }

    const double count = (double)texts[0].windows * (double)texts[1].windows;
    const size_t length = padded_length(job, job->special_count + texts[0].kept + texts[1].kept);
    if (count > 1 && count * (double)length > MAX_MADE_TOKENS)
        return wk_fail(WK_INVALID, "wk_encode: %.0f windows of %zu tokens are past the limit of %d tokens in all",
                       count, length, MAX_MADE_TOKENS);
    return WK_OK;
}

// Windows run from the end that is kept.
static window window_of(const request *job, const sequence *text, size_t index) {
    const size_t passed = index * (text->kept - job->options.stride);
    const size_t count = text->count - passed < text->kept ? text->count - passed : text->kept;
    const bool cuts_left = is_left(job->options.truncation_side, job->tokenizer->truncates_left);
    return (window){cuts_left ? text->count - passed - count : passed, count};
}

static int32_t *details_of(wk_encoding *encoding, int detail) {
    return encoding->values + (size_t)(detail + 1) * encoding->length;
}

static void put_details(wk_encoding *encoding, size_t at, const int32_t details[DETAIL_COUNT]) {
    for (int detail = 0; detail < DETAIL_COUNT; detail++) details_of(encoding, detail)[at] = details[detail];
}

static void put_special(wk_encoding *encoding, size_t at, int32_t id, int32_t type, bool is_attended) {
    const int32_t details[DETAIL_COUNT] = {[WK_DETAIL_TYPE] = type,
                                           [WK_DETAIL_ATTENTION] = is_attended,
                                           [WK_DETAIL_SPECIAL] = 1,
                                           [WK_DETAIL_SEQUENCE] = -1,
                                           [WK_DETAIL_WORD] = -1};
    encoding->values[at] = id;
    if (encoding->has_details) put_details(encoding, at, details);
}

// Takes off as many characters as the token has spaces at either end.
static wk_range trim(const wk_frame *frame, wk_span text, const wk_token_place *place, bool is_first) {
    wk_range bytes = place->bytes;
    for (int turn = 0; turn < frame->trims; turn++) {
        const bool is_prefix = frame->has_prefix && place->leading_spaces == 1 && (is_first || !bytes.start);
        for (uint32_t i = 0; !is_prefix && i < place->leading_spaces && bytes.start < bytes.end; i++)
            bytes.start += (uint32_t)wk_utf8_width(text.data[bytes.start]);
        for (uint32_t i = 0; i < place->trailing_spaces && bytes.start < bytes.end; i++)
            bytes.end = (uint32_t)wk_utf8_previous(text.data, bytes.end);
    }
    return bytes;
}

// Where the vocabulary marks such tokens, transformers takes any that is not as long as its text. Elsewhere it takes
// any that has no space before it or at its start.
static bool is_subword(const wk_tokenizer *tokenizer, const sequence *text, int32_t id, wk_range bytes) {
    if (id == tokenizer->special_ids[WK_SPECIAL_UNKNOWN]) return false;

    if (tokenizer->kind == WK_MODEL_WORDPIECE && tokenizer->wordpiece.inside != WK_TRIE_ROOT) {
        const wk_span token = wk_tokenizer_spelling(tokenizer, id);
        const int32_t characters = text->characters[bytes.end] - text->characters[bytes.start];
        return wk_utf8_count(token.data, token.length) != (size_t)characters;
    }

    const char *start = text->text.data + bytes.start;
    return bytes.start > 0 && start[-1] != ' ' && (bytes.start == text->text.length || *start != ' ');
}

static void put_text(const request *job, wk_encoding *encoding, size_t at, const wk_slot *slot, window part) {
    const sequence *text = &job->sequences[slot->sequence];
    if (!text->tokens.ids.data) return;
    memcpy(encoding->values + at, (const int32_t *)text->tokens.ids.data + part.first, part.count * sizeof(int32_t));

    for (size_t i = 0; encoding->has_details && i < part.count; i++) {
        const wk_token_place *place = (const wk_token_place *)text->tokens.places.data + part.first + i;
        const wk_range bytes = trim(&job->tokenizer->frame, text->text, place, i == 0);
        const int32_t details[DETAIL_COUNT] = {
            [WK_DETAIL_TYPE] = slot->type,
            [WK_DETAIL_ATTENTION] = 1,
            [WK_DETAIL_SEQUENCE] = slot->sequence,
            [WK_DETAIL_WORD] = place->word,
            [WK_DETAIL_START] = text->characters[bytes.start],
            [WK_DETAIL_END] = text->characters[bytes.end],
            [WK_DETAIL_START_BYTE] = (int32_t)bytes.start,
            [WK_DETAIL_END_BYTE] = (int32_t)bytes.end,
            [WK_DETAIL_SUBWORD] = is_subword(job->tokenizer, text, encoding->values[at + i], bytes),
        };
        put_details(encoding, at + i, details);
    }
}

// Whether the frame's last token is left out, because the text ends with it.
static bool is_ended(const request *job, const window parts[2]) {
    if (!job->tokenizer->ends_once || !job->special_count) return false;

    const wk_slot *last = &job->slots[job->slot_count - 1];
    const window part = parts[last[-1].sequence];
    const int32_t *ids = (const int32_t *)job->sequences[last[-1].sequence].tokens.ids.data;
    return part.count && ids[part.first + part.count - 1] == last->id;
}

static wk_encoding *assemble(const request *job, size_t first_index, size_t second_index) {
    const sequence *texts = job->sequences;
    const window parts[] = {window_of(job, &texts[0], first_index), window_of(job, &texts[1], second_index)};
    const bool drops_last = is_ended(job, parts);
    const size_t used = job->special_count - drops_last + parts[0].count + parts[1].count;
    const size_t length = padded_length(job, used);

    const size_t lists = job->options.details ? 1 + DETAIL_COUNT : 1;
    wk_encoding *encoding = malloc(sizeof *encoding + lists * length * sizeof(int32_t));
    if (!encoding) return NULL;
    encoding->next = NULL;
    encoding->length = length;
    encoding->cut = texts[0].count - parts[0].count + texts[1].count - parts[1].count;
    encoding->has_details = job->options.details;

    const bool pads_left = is_left(job->options.padding_side, job->tokenizer->pads_left);
    for (size_t i = 0; i < length - used; i++)
        put_special(encoding, pads_left ? i : used + i, job->tokenizer->special_ids[WK_SPECIAL_PADDING], 0, false);

    size_t at = pads_left ? length - used : 0;
    for (const wk_slot *slot = job->slots; slot < job->slots + job->slot_count - drops_last; slot++) {
        if (slot->sequence >= 0) {
            put_text(job, encoding, at, slot, parts[slot->sequence]);
            at += parts[slot->sequence].count;
        } else if (job->special_count) {
            put_special(encoding, at++, slot->id, slot->type, true);
        }
    }
    return encoding;
}

// Each window of the first text meets each of the second. The order is the tokenizers library's: after the first
// encoding come those with the first text's later windows, and last the rest of those with its first.
static wk_encoding *assemble_all(const request *job) {
    const size_t first_count = job->sequences[0].windows;
    wk_encoding *head = assemble(job, 0, 0);
    wk_encoding *last = head;

    for (size_t i = 1; last && i <= first_count; i++)
        for (size_t j = i == first_count; last && j < job->sequences[1].windows; j++) {
            last->next = assemble(job, i % first_count, j);
            last = last->next;
        }
    if (last) return head;

    wk_encoding_free(head);
    wk_text_no_memory();
    return NULL;
}

static wk_status check_text(const char *name, const char *text, size_t length, bool details) {
    const int limit = details ? MAX_DETAILED_BYTES : MAX_TEXT_BYTES;
    if (length > (size_t)limit)
        return wk_fail(WK_INVALID, "%s: the text has %zu bytes; the limit%s is %d", name, length,
                       details ? " for offsets" : "", limit);
    return wk_check_utf8(name, text, length);
}

static wk_status check_options(const wk_tokenizer *tokenizer, const wk_encode_options *options) {
    if ((unsigned)options->truncation > WK_TRUNCATE_SECOND || (unsigned)options->truncation_side > WK_SIDE_RIGHT ||
        (unsigned)options->padding_side > WK_SIDE_RIGHT)
        return wk_fail(WK_INVALID, "wk_encode: there is no such truncation or side");
    if (options->truncation == WK_TRUNCATE_SECOND && !options->pair)
        return wk_fail(WK_INVALID, "wk_encode: the second text is to be cut, but there is only one");
    if (options->pad_to > MAX_MADE_TOKENS || options->pad_to_multiple > MAX_MADE_TOKENS)
        return wk_fail(WK_INVALID, "wk_encode: the limit for padding is %d tokens", MAX_MADE_TOKENS);
    if ((options->pad_to || options->pad_to_multiple) && tokenizer->special_ids[WK_SPECIAL_PADDING] < 0)
        return wk_fail(WK_INVALID,
                       "wk_encode: there is no token to pad with; name a pad_token in tokenizer_config.json");
    if (options->pair && !tokenizer->frame.pair.length)
        return wk_fail(WK_UNSUPPORTED, "wk_encode: tokenizer.json has no template that holds each text of a pair once");
    return check_text("wk_encode's pair", options->pair, options->pair_length, options->details);
}

static wk_status prepare(request *job) {
    const wk_encode_options *options = &job->options;
    const size_t text_count = options->pair ? 2 : 1;
    const wk_bytes *slots = options->pair ? &job->tokenizer->frame.pair : &job->tokenizer->frame.single;
    job->slots = (const wk_slot *)slots->data;
    job->slot_count = wk_slot_count(slots);
    job->special_count = options->no_special_tokens ? 0 : job->slot_count - text_count;
    job->sequences[1].text = (wk_span){options->pair, options->pair_length};

    wk_status status = WK_OK;
    for (size_t i = 0; status == WK_OK && i < text_count; i++) status = tokenize(job, &job->sequences[i]);
    if (status == WK_OK) status = share_room(job);
    return status == WK_OK ? count_windows(job) : status;
}

wk_encoding *wk_encode(const wk_tokenizer *tokenizer, const char *text, size_t length,
                       const wk_encode_options *options) {
    if (!tokenizer) {
        wk_fail_null("wk_encode", "tokenizer");
        return NULL;
    }

    request job = {.tokenizer = tokenizer, .sequences = {{.text = {text ? text : "", length}}}};
    wk_status status = wk_read_options("wk_encode", &job.options, sizeof job.options, options);
    if (status == WK_OK) status = check_options(tokenizer, &job.options);
    if (status == WK_OK) status = check_text("wk_encode", text, length, job.options.details);
    if (status == WK_OK) status = prepare(&job);
    wk_encoding *encoding = status == WK_OK ? assemble_all(&job) : NULL;

    for (int i = 0; i < 2; i++) {
        free(job.sequences[i].tokens.ids.data);
        free(job.sequences[i].tokens.places.data);
        free(job.sequences[i].characters);
    }
    return encoding;
}

size_t wk_encoding_length(const wk_encoding *encoding) {
    return encoding ? encoding->length : 0;
}

const int32_t *wk_encoding_ids(const wk_encoding *encoding) {
    return encoding ? encoding->values : NULL;
}

const int32_t *wk_encoding_detail(const wk_encoding *encoding, wk_token_detail detail) {
    if (!encoding) {
        wk_fail_null("wk_encoding_detail", "encoding");
        return NULL;
    }

    const char *fault = !encoding->has_details             ? "the text was encoded without the option `details`"
                        : (unsigned)detail >= DETAIL_COUNT ? "there is no such detail"
                                                           : NULL;
    if (!fault) return details_of((wk_encoding *)encoding, (int)detail);

    wk_fail(WK_INVALID, "wk_encoding_detail: %s", fault);
    return NULL;
}

size_t wk_encoding_cut(const wk_encoding *encoding) {
    return encoding ? encoding->cut : 0;
}

const wk_encoding *wk_encoding_next(const wk_encoding *encoding) {
    return encoding ? encoding->next : NULL;
}

void wk_encoding_free(wk_encoding *encoding) {
    while (encoding) {
        wk_encoding *next = encoding->next;
        free(encoding);
        encoding = next;
    }
}
