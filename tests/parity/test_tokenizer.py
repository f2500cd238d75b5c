"""Ids, offsets and decoded text equal the tokenizers library's, for real files and for each family's shape."""

import io
import json
import random
import shutil
import unicodedata
from functools import cache
from itertools import accumulate
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceTrainer
from text_api import Tokenizer
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

TEXT = Path(__file__).with_name("multilingual.txt").read_text(encoding="utf-8")
REAL = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
]
MORE_REAL = [
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google-t5/t5-small",
    "google/siglip-base-patch16-224",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
NEMO_PATTERN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"

ADDED = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("<mask>", lstrip=True, rstrip=True, special=True, normalized=True),
    AddedToken("wick", single_word=True, normalized=False),
    AddedToken("lamp", single_word=True),
    AddedToken("cafe\u0301 noir"),
    AddedToken("<s>>", normalized=False),
    AddedToken("\n\n", normalized=False),
]

# The places where engines and implementations part ways.
FRAGMENTS = [
    *" \t\n\r\v\f\0\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff\ufffd",
    *"\u0301\u0323\u0334\u0345\u1100\u1161\u11a7\u11a8\uac00\u212b\u017f\u212a\u0958\u24b6\U0010ffff▁Ġ_'aZ9.",
    *[" ", "  ", "   ", "\r\n", "'s", "'LL", "'\u017f"],
    *["<s>", "</s>", "<unk>", "<0x41>", "<|endoftext|>", "<|im_end|>"],
    *[token.content for token in ADDED],
    "café noir",
    *["[MASK]", "##", "İ", "Σ", "ﬃ", "㍿", "ｶﾞ", "\ufe0f", "灯", "!", "$"],
]


def random_texts(count):
    generator = random.Random(1)
    words = TEXT.split()
    for _ in range(count):
        pools = generator.choices([FRAGMENTS, words, TEXT], weights=[3, 1, 1], k=generator.randrange(12))
        yield "".join(generator.choice(pool) for pool in pools)


def trained(model, pre_tokenizer, alphabet=(), specials=()):
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=["<unk>", "<s>", "</s>", *specials],
        initial_alphabet=list(alphabet),
        limit_alphabet=300,
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT, "a    b      c"], trainer)

    # Byte tokens belong to the vocabulary alone.
    layout = json.loads(tokenizer.to_str())
    layout["added_tokens"] = layout["added_tokens"][:3]
    return tokenizers.Tokenizer.from_str(json.dumps(layout))


@cache
def trained_pieces(**settings):
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXT.splitlines(), *TEXT.lower().splitlines(), "0 00 10 100 200 3000 4000"]),
        model_writer=model,
        vocab_size=1400,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **settings,
    )
    return model.getvalue()


def template(single):
    return processors.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


def byte_level(pattern, normalizer=None, **settings):
    steps = [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    tokenizer = trained(models.BPE(**settings), pre_tokenizers.Sequence(steps), pre_tokenizers.ByteLevel.alphabet())
    tokenizer.normalizer = normalizer
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template("<s> $A")])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece(normalizer=None, pre_tokenizer=None, decoder=None, byte_count=256, fuse_unk=True):
    model = models.BPE(unk_token="<unk>", fuse_unk=fuse_unk, byte_fallback=True)
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(byte_count)]
    tokenizer = trained(model, pre_tokenizers.Metaspace(split=False), specials=byte_tokens)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = template("<s> $A </s>")
    tokenizer.decoder = decoder or decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def metaspace(scheme, split=True, **settings):
    pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    return sentencepiece(pre_tokenizer=pre_tokenizer, decoder=decoders.Metaspace(prepend_scheme=scheme), **settings)


def with_steps(*steps):
    tokenizer = byte_level(LLAMA3_PATTERN)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    return tokenizer


def without_decoder():
    tokenizer = sentencepiece()
    tokenizer.decoder = None
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return tokenizer


def old_llama_normalizer():
    return normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])


def first_metaspace():
    return pre_tokenizers.Metaspace(prepend_scheme="first", split=False)


SHAPES = {
    "llama2": lambda: sentencepiece(normalizer=old_llama_normalizer()),
    "mistral": lambda: sentencepiece(pre_tokenizer=first_metaspace()),
    "llama2-both-forms": lambda: sentencepiece(old_llama_normalizer(), first_metaspace()),
    "llama3": lambda: byte_level(LLAMA3_PATTERN, ignore_merges=True),
    "qwen": lambda: byte_level(QWEN_PATTERN, normalizers.NFC()),
    "mistral-nemo": lambda: byte_level(NEMO_PATTERN, ignore_merges=True),
    "nfd": lambda: byte_level(QWEN_PATTERN, normalizers.NFD()),
    "nfkc": lambda: byte_level(QWEN_PATTERN, normalizers.NFKC()),
    "nfkd": lambda: byte_level(QWEN_PATTERN, normalizers.NFKD()),
    "metaspace-always": lambda: metaspace("always", byte_count=0),
    "metaspace-first": lambda: metaspace("first", byte_count=0xD0),
    "metaspace-never": lambda: metaspace("never", split=False, byte_count=0xD0, fuse_unk=False),
    "squeezed-spaces": lambda: metaspace("first", normalizer=normalizers.Replace(Regex(r"\s{2,}|'"), "_")),
    "dropped-spaces": lambda: metaspace("first", normalizer=normalizers.Replace(Regex(r"^\s+|\d$"), "")),
    "prefix-space": lambda: with_steps(pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "split-after-bytes": lambda: with_steps(pre_tokenizers.ByteLevel(), pre_tokenizers.Digits(True)),
    "no-decoder": without_decoder,
}


def save_both(reference, folder):
    reference.save(str(folder / "tokenizer.json"))
    return load_both(folder)


def load_both(folder):
    reference = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    return Tokenizer(folder), reference


def real_folder(name, *other_files):
    try:
        for file in other_files:
            hf_hub_download(name, file)
        return Path(hf_hub_download(name, "tokenizer.json")).parent
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def slow(names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture(scope="module", params=[*REAL, *slow(MORE_REAL), *SHAPES])
def pair(request, tmp_path_factory):
    if request.param not in SHAPES:
        folder = tmp_path_factory.mktemp("tokenizer")
        shutil.copy(real_folder(request.param) / "tokenizer.json", folder)
        return load_both(folder)

    reference = SHAPES[request.param]()
    reference.add_tokens(ADDED)
    return save_both(reference, tmp_path_factory.mktemp("tokenizer"))


def assert_same_ids(pair, texts):
    ours, reference = pair
    for text in texts:
        assert ours.encode(text) == reference.encode(text).ids, ascii(text[:200])


def details_of(encoding, *texts):
    """What Tokenizer.windows() must give for an encoding of the library's."""
    places = [[0, *accumulate(len(character.encode()) for character in text)] for text in texts]
    # The library's own sequence_ids take in a lone text's padding, and miss later windows of a pair.
    sequences = [
        -1 if special else index
        for special, index in zip(encoding.special_tokens_mask, encoding.sequence_ids, strict=True)
    ]
    spans = list(zip(sequences, encoding.offsets, strict=True))
    return {
        "ids": encoding.ids,
        "types": encoding.type_ids,
        "attention": encoding.attention_mask,
        "special": encoding.special_tokens_mask,
        "sequences": sequences,
        "words": [-1 if word is None else word for word in encoding.word_ids],
        "starts": [start for start, _ in encoding.offsets],
        "ends": [end for _, end in encoding.offsets],
        "start_bytes": [places[text][start] for text, (start, _) in spans],
        "end_bytes": [places[text][end] for text, (_, end) in spans],
    }


def assert_same_details(found, expected, *context):
    assert {name: found[name] for name in expected} == expected, ascii(context)


def assert_same_encodings(pair, texts):
    ours, reference = pair
    for text in texts:
        both = text if isinstance(text, tuple) else (text,)
        assert_same_details(ours.windows(*both)[0], details_of(reference.encode(*both), *both), both)


def test_vocabulary(pair):
    ours, reference = pair
    vocabulary = reference.get_vocab()
    assert ours.size() == max(vocabulary.values()) + 1
    assert {token: ours.token_to_id(token) for token in vocabulary} == vocabulary


def test_multilingual_text(pair):
    ours, reference = pair
    assert_same_ids(pair, [TEXT, unicodedata.normalize("NFD", TEXT), TEXT.replace("\n", "\r\n"), *TEXT.splitlines()])

    ids = reference.encode(TEXT).ids
    assert ours.decode(ids) == reference.decode(ids, skip_special_tokens=False)


def test_random_text(pair):
    assert_same_ids(pair, random_texts(1500))


def test_offsets_and_pairs(pair):
    texts = list(random_texts(150))
    assert_same_encodings(pair, [*texts, *TEXT.splitlines(), *zip(texts[:20], texts[20:40], strict=True)])


def test_encode_options(pair):
    ours, reference = pair
    reference.encode_special_tokens = True
    try:
        for text in random_texts(300):
            expected = reference.encode(text, add_special_tokens=False).ids
            assert ours.encode(text, no_special_tokens=True, split_special_tokens=True) == expected, ascii(text)
    finally:
        reference.encode_special_tokens = False


@pytest.mark.parametrize("skip", [False, True])
def test_decoding_damaged_ids(pair, skip):
    ours, reference = pair
    special = {index for index, token in reference.get_added_tokens_decoder().items() if token.special}
    generator = random.Random(2)
    for text in random_texts(400):
        ids = [token for token in reference.encode(text).ids if generator.random() < 0.85]
        for _ in range(generator.randrange(3)):
            ids.insert(generator.randint(0, len(ids)), generator.randrange(generator.choice([260, ours.size() + 9])))

        # Left to itself, the library fails to skip a special token that the normalizer respells.
        kept = [token for token in ids if not (skip and token in special)]
        expected = reference.decode(kept, skip_special_tokens=False)
        assert ours.decode(ids, skip_special_tokens=skip) == expected, ids
        assert "".join(ours.stream(ids, skip_special_tokens=skip)) == expected, ids


def test_stream_continues_a_prompt(pair):
    ours, reference = pair
    ids = reference.encode("The wick\nќе 🤗 burns  low").ids
    whole = reference.decode(ids)
    for cut in range(len(ids) + 1):
        # The prompt's text, up to its last whole character.
        shown = max((reference.decode(ids[:length]).rstrip("\ufffd") for length in range(cut + 1)), key=len)
        pieces = ours.stream(ids[cut:], prompt=ids[:cut], skip_special_tokens=True)
        assert shown + "".join(pieces) == whole


@pytest.mark.parametrize("shape", ["llama2", "llama3", "qwen", "mistral-nemo"])
def test_long_runs(shape, tmp_path):
    runs = ["a" * 131072, " " * 50000 + "x", "\n" * 30000, "灯" * 26000, "7" * 30000, "e" + "\u0301\u0323" * 20000]
    assert_same_ids(save_both(SHAPES[shape](), tmp_path), runs)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviors(behavior, invert, tmp_path):
    # The prefix space marks the start of every piece, so that each cut shows in the ids.
    split = pre_tokenizers.Split(Regex(r"[\s.]|\p{N}"), behavior, invert)
    reference = with_steps(split, pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False))
    assert_same_ids(save_both(reference, tmp_path), random_texts(300))


def test_merges_as_strings(tmp_path):
    layout = json.loads(SHAPES["qwen"]().to_str())
    layout["model"]["merges"] = ["#version: 0.2", *(" ".join(merge) for merge in layout["model"]["merges"])]
    (tmp_path / "tokenizer.json").write_text(json.dumps(layout))
    assert_same_ids(load_both(tmp_path), [TEXT])


def test_added_ids_that_the_file_misstates(tmp_path):
    reference = SHAPES["qwen"]()
    reference.add_tokens(ADDED)
    layout = json.loads(reference.to_str())
    for token in layout["added_tokens"]:
        token["id"] += 5
    (tmp_path / "tokenizer.json").write_text(json.dumps(layout))
    assert_same_ids(load_both(tmp_path), random_texts(200))


def test_every_character_of_unicode_3(tmp_path):
    """Each beside a letter, a digit and a space. The newest characters depend on the libraries' versions."""
    characters = map(chr, range(0x20000))
    known = [character for character in characters if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs")]
    split = pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated")
    reference = with_steps(split, pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False))
    reference.normalizer = normalizers.NFC()
    assert_same_ids(save_both(reference, tmp_path), ["".join(f"a{each}1{each} " for each in known)])
