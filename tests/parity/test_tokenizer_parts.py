"""Unigram, WordPiece and the steps that go with them equal the tokenizers library's, one part at a time."""

import json
import random
import unicodedata
from collections import Counter

import pytest
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from test_tokenizer import (
    ADDED,
    TEXT,
    assert_same_encodings,
    assert_same_ids,
    load_both,
    random_texts,
    real_folder,
    save_both,
    slow,
    trained_pieces,
)
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

LETTERS = [letter for letter, _ in Counter(TEXT + TEXT.lower()).most_common(400)]
STRETCHES = [
    text for size in (2, 3, 5) for text, _ in Counter(TEXT[at : at + size] for at in range(len(TEXT))).most_common(400)
]


def unigram(byte_fallback=False):
    # With so few scores, many ways through a word are as good as each other.
    generator = random.Random(3)
    texts = [*(text.replace(" ", "▁") for text in LETTERS + STRETCHES), *(f"<0x{byte:02X}>" for byte in range(0xF0))]
    pieces = [(text, -float(generator.randint(1, 6))) for text in dict.fromkeys(texts)]
    return models.Unigram([("<unk>", 0.0), *pieces], 0, byte_fallback)


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(["<unk>", *tokens]))}


def wordpiece(prefix="##", longest=100):
    tokens = numbered(start + text for text in LETTERS + STRETCHES for start in ("", prefix))
    return models.WordPiece(
        tokens, unk_token="<unk>", continuing_subword_prefix=prefix, max_input_chars_per_word=longest
    )


def precompiled():
    model = sentencepiece_model_pb2.ModelProto.FromString(trained_pieces())
    return normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)


def build(model, normalizer=None, pre_tokenizer=None, decoder=None):
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence(normalizer) if isinstance(normalizer, list) else normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoder
    tokenizer.add_tokens(ADDED)
    return tokenizer


def marked(*steps, scheme="always", byte_fallback=False):
    marks = {"prepend_scheme": scheme}
    return build(unigram(byte_fallback), list(steps), pre_tokenizers.Metaspace(**marks), decoders.Metaspace(**marks))


def bert(**settings):
    return build(
        wordpiece(), normalizers.BertNormalizer(**settings), pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    )


PARTS = {
    "bert": bert,
    "bert-cased": lambda: bert(lowercase=False),
    "bert-unclean": lambda: bert(clean_text=False, handle_chinese_chars=False, strip_accents=False),
    "short-words": lambda: build(
        wordpiece("@@", 4), None, pre_tokenizers.Whitespace(), decoders.WordPiece("@@", False)
    ),
    "no-prefix": lambda: build(wordpiece(""), None, pre_tokenizers.Punctuation("contiguous"), decoders.WordPiece("")),
    "word-level": lambda: build(
        models.WordLevel(numbered(TEXT.split()), unk_token="<unk>"), None, pre_tokenizers.CharDelimiterSplit(" ")
    ),
    "deberta": lambda: marked(normalizers.Strip(), precompiled(), normalizers.Replace(Regex(" {2,}"), " ")),
    "albert": lambda: marked(normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase(), precompiled()),
    "nmt": lambda: marked(normalizers.Nmt(), normalizers.NFKC(), normalizers.Strip(right=False), scheme="first"),
    "bytes": lambda: marked(normalizers.Replace(Regex(r"\A +| +\z"), ""), byte_fallback=True),
}


@pytest.mark.parametrize("name", PARTS)
def test_encoding_and_decoding(name, tmp_path):
    ours, reference = pair = save_both(PARTS[name](), tmp_path)
    texts = [*random_texts(400), *TEXT.splitlines(), *unicodedata.normalize("NFD", TEXT).splitlines()]
    assert_same_encodings(pair, texts)
    assert_same_ids(pair, texts)

    for encoding in reference.encode_batch(texts[::4]):
        expected = reference.decode(encoding.ids, skip_special_tokens=False)
        assert ours.decode(encoding.ids) == "".join(ours.stream(encoding.ids)) == expected


def test_wordpiece_cleans_up_english(tmp_path):
    ours, reference = save_both(bert(), tmp_path)
    tokens = [
        "##a",
        ".",
        "##b",
        "?",
        "!",
        ",",
        "' ",
        "n't",
        "'m",
        "do not",
        "'s",
        "'ve",
        "'re",
        "a . b . do not ' 's",
        "##",
    ]
    assert ours.decode_tokens(tokens) == reference.decoder.decode(tokens)


@pytest.mark.parametrize("name", ["bert", "deberta"])
def test_long_runs_and_a_model_that_names_no_type(name, tmp_path):
    layout = json.loads(PARTS[name]().to_str())
    del layout["model"]["type"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(layout))

    runs = ["a" * 60000, " " * 50000 + "x", "灯" * 9000, "\U0010ffff" * 9000, "e" + "\u0301\u0323" * 9000, "!" * 9000]
    assert_same_ids(load_both(tmp_path), runs)


@pytest.mark.parametrize(
    "name",
    slow(["google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"]),
)
def test_every_character(name):
    """BERT's steps in the library go by the classes of Unicode 8, so there the newer characters are left out."""
    table, reclassed = (unicodedata, "") if "xlm" in name else (unicodedata.ucd_3_2_0, "\u166d\u1734\u1885\u1886")
    everything = map(chr, range(0x110000))
    characters = [
        each for each in everything if table.category(each) not in ("Cs", "Cn", "Co") and each not in reclassed
    ]
    texts = ["".join(f"a{each}b {each} " for each in characters[at : at + 50]) for at in range(0, len(characters), 50)]
    assert_same_encodings(load_both(real_folder(name)), texts)
