// A SentencePiece model is one message of protocol buffers: its pieces, the trainer's settings, the normalizer's.
#include "text/sentencepiece.h"

#include "formats/read_file.h"
#include "formats/utf8.h"

enum { WIRE_NUMBER = 0, WIRE_8_BYTES = 1, WIRE_BYTES = 2, WIRE_4_BYTES = 5 };

// A field's key holds its number and how it is written.
#define KEY(number, wire) ((number) << 3 | (wire))

enum {
    MODEL_PIECE = KEY(1, WIRE_BYTES),
    MODEL_TRAINER = KEY(2, WIRE_BYTES),
    MODEL_NORMALIZER = KEY(3, WIRE_BYTES),
    PIECE_TEXT = KEY(1, WIRE_BYTES),
    PIECE_SCORE = KEY(2, WIRE_4_BYTES),
    PIECE_TYPE = KEY(3, WIRE_NUMBER),
    TRAINER_ALGORITHM = KEY(3, WIRE_NUMBER),
    TRAINER_SPACE_AS_SUFFIX = KEY(24, WIRE_NUMBER),
    TRAINER_BYTE_FALLBACK = KEY(35, WIRE_NUMBER),
    NORMALIZER_CHARSMAP = KEY(2, WIRE_BYTES),
    NORMALIZER_REMOVES_SPACES = KEY(4, WIRE_NUMBER),
};

typedef struct field {
    uint64_t key;
    uint64_t number;
    wk_span bytes;
} field;

// Seven bits a byte, the lowest first.
static bool take_number(wk_span *rest, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64 && rest->length; shift += 7) {
        const unsigned char byte = (unsigned char)rest->data[0];
        *rest = wk_span_part(*rest, 1, rest->length);
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static bool take_field(wk_span *rest, field *next) {
    *next = (field){0};
    if (!take_number(rest, &next->key) || next->key < KEY(1, 0)) return false;

    const uint64_t wire = next->key & 7;
    uint64_t length = wire == WIRE_4_BYTES ? 4 : 8;
    if (wire == WIRE_NUMBER) return take_number(rest, &next->number);
    if (wire == WIRE_BYTES ? !take_number(rest, &length) : wire != WIRE_4_BYTES && wire != WIRE_8_BYTES) return false;
    if (length > rest->length) return false;

    next->bytes = wk_span_part(*rest, 0, length);
    *rest = wk_span_part(*rest, length, rest->length);
    return true;
}

static void refuse_damage(wk_reader *reader) {
    wk_reader_fail(reader, WK_CORRUPT, "the file is cut off or damaged, or is not a SentencePiece model");
}

// Returns false at the end of the message, and after a failure.
static bool next_field(wk_reader *reader, wk_span *rest, field *next) {
    if (reader->status != WK_OK || !rest->length) return false;
    if (take_field(rest, next)) return true;

    refuse_damage(reader);
    return false;
}

static void read_piece(wk_reader *reader, wk_span message, wk_sentencepiece *model) {
    wk_scored_piece piece = {.text = wk_span_of(""), .type = WK_PIECE_NORMAL};
    for (field next; next_field(reader, &message, &next);) {
        if (next.key == PIECE_TEXT) piece.text = next.bytes;
        if (next.key == PIECE_SCORE) memcpy(&piece.score, next.bytes.data, sizeof piece.score);
        if (next.key == PIECE_TYPE) piece.type = (uint32_t)next.number;
    }

    if (!piece.text.length || wk_utf8_valid_length(piece.text.data, piece.text.length) < piece.text.length)
        wk_reader_fail(reader, WK_CORRUPT, "piece %zu is empty or is not UTF-8", wk_piece_count(model));
    if (wk_piece_count(model) == WK_MAX_TOKENS)
        wk_reader_fail(reader, WK_UNSUPPORTED, "it has more than %d pieces", WK_MAX_TOKENS);
    wk_bytes_append(&model->pieces, &piece, sizeof piece);
    wk_reader_check(reader, wk_bytes_status(&model->pieces));
}

static void read_trainer(wk_reader *reader, wk_span message, wk_sentencepiece *model) {
    for (field next; next_field(reader, &message, &next);) {
        if (next.key == TRAINER_ALGORITHM) model->algorithm = next.number;
        if (next.key == TRAINER_BYTE_FALLBACK) model->byte_fallback = next.number;
        if (next.key == TRAINER_SPACE_AS_SUFFIX && next.number)
            wk_reader_fail(reader, WK_UNSUPPORTED, "the setting \"treat_whitespace_as_suffix\" is not supported");
    }
}

static void read_normalizer(wk_reader *reader, wk_span message, wk_sentencepiece *model) {
    for (field next; next_field(reader, &message, &next);) {
        if (next.key == NORMALIZER_CHARSMAP) model->charsmap = next.bytes;
        if (next.key == NORMALIZER_REMOVES_SPACES) model->keeps_extra_spaces = !next.number;
    }
}

void wk_read_sentencepiece(wk_reader *reader, uint64_t algorithm, wk_sentencepiece *model) {
    size_t length = 0;
    if (reader->status == WK_OK) reader->status = wk_read_file(reader->path, WK_JSON_MAX_BYTES, &model->file, &length);
    model->algorithm = WK_SENTENCEPIECE_UNIGRAM;

    // The normalizer comes last, so a file that is cut between two fields lacks it.
    bool has_normalizer = false;
    wk_span rest = {model->file, length};
    for (field next; next_field(reader, &rest, &next);) {
        if (next.key == MODEL_PIECE) read_piece(reader, next.bytes, model);
        if (next.key == MODEL_TRAINER) read_trainer(reader, next.bytes, model);
        if (next.key == MODEL_NORMALIZER) read_normalizer(reader, next.bytes, model);
        has_normalizer |= next.key == MODEL_NORMALIZER;
    }

    if (!has_normalizer || !wk_piece_count(model)) refuse_damage(reader);
    if (model->algorithm != algorithm)
        wk_reader_fail(reader, WK_UNSUPPORTED, "this kind of tokenizer needs a %s model, and the file holds another",
                       algorithm == WK_SENTENCEPIECE_BPE ? "BPE" : "Unigram");
}

void wk_free_sentencepiece(wk_sentencepiece *model) {
    free(model->file);
    free(model->pieces.data);
}
