"""A model without a tokenizer.json gives what transformers' AutoTokenizer gives."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from test_tokenizer import (
    LLAMA3_PATTERN,
    TEXT,
    assert_same_details,
    byte_level,
    details_of,
    random_texts,
    slow,
    trained_pieces,
)
from text_api import JOBS, Tokenizer
from transformers import AutoTokenizer, TokenClassificationPipeline

DEBERTA_IDS = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
DEBERTA_PIECES = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
LLAMA = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}


def pieces(name, **settings):
    return lambda folder: (folder / name).write_bytes(trained_pieces(**settings))


def word_list(folder):
    tokens = dict.fromkeys([*TEXT.lower().split()[:200], *sorted(set(TEXT) - set(" \t\n"))[:300]])
    lines = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tokens, *("##" + token for token in tokens)]
    (folder / "vocab.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def merges(folder):
    byte_level(LLAMA3_PATTERN).model.save(str(folder))


def token(content, **settings):
    return {"content": content, "lstrip": False, "rstrip": False, "single_word": False, "normalized": False, **settings}


NUMBERED = {
    "9001": token("lamp", normalized=True, special=False),
    "9000": token("<left>", lstrip=True, special=True),
    "2": token("</s>", rstrip=True, special=True),
}
OLD_FILES = {
    "special_tokens_map": {"mask_token": token("<mask>", lstrip=True), "additional_special_tokens": ["<right>"]},
    "added_tokens": {"wick": 9002, "<right>": 9001, "Café noir": 9000},
}

# The model's type, what writes its vocabulary, its tokenizer_config.json, and other files.
CASES = {
    "bert": ("bert", word_list, None, {}),
    "bert-cased": ("distilbert", word_list, {"do_lower_case": False, "model_max_length": 512}, OLD_FILES),
    "bert-accents": ("bert", word_list, {"strip_accents": False, "tokenize_chinese_chars": False, "max_len": 9}, {}),
    "deberta": ("deberta-v2", pieces("spm.model", **DEBERTA_IDS, **DEBERTA_PIECES), {"vocab_type": "spm"}, {}),
    "deberta-lower": (
        "deberta-v2",
        pieces("spm.model", **DEBERTA_IDS, **DEBERTA_PIECES, normalization_rule_name="identity"),
        {"do_lower_case": True, "split_by_punct": True, "padding_side": "left", "added_tokens_decoder": NUMBERED},
        {},
    ),
    "xlm-roberta": ("xlm-roberta", pieces("sentencepiece.bpe.model"), None, OLD_FILES),
    "t5": ("t5", pieces("spiece.model", **T5_IDS), {"extra_ids": 7, "truncation_side": "left"}, {}),
    "llama": (
        "llama",
        pieces("tokenizer.model", **LLAMA),
        {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "pad_token": "<pad>"},
        {},
    ),
    "llama-legacy": (
        "llama",
        pieces("tokenizer.model", **LLAMA, user_defined_symbols="<left>"),
        {"tokenizer_class": "LlamaTokenizerFast", "legacy": True, "add_eos_token": True, "pad_token": "<unk>"},
        {},
    ),
    "gpt2": ("gpt2", merges, {"pad_token": {"__type": "AddedToken", **token("<right>", rstrip=True)}}, {}),
    "roberta": ("roberta", merges, {"add_prefix_space": True}, OLD_FILES),
    "qwen": ("qwen2", merges, {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": NUMBERED}, {}),
}

REAL = {
    "dslim/bert-base-NER": ["vocab.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"],
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ["vocab.txt", "tokenizer_config.json"],
    "google-bert/bert-base-multilingual-cased": ["vocab.txt", "tokenizer_config.json"],
    "FacebookAI/roberta-base": ["vocab.json", "merges.txt", "tokenizer_config.json"],
    "FacebookAI/xlm-roberta-base": ["sentencepiece.bpe.model", "tokenizer_config.json"],
    "google-t5/t5-small": ["spiece.model", "tokenizer_config.json"],
}


def write_case(folder, model_type, write_vocabulary, config, others):
    write_vocabulary(folder)
    for name, content in {"config": {"model_type": model_type}, "tokenizer_config": config, **others}.items():
        if content:
            (folder / f"{name}.json").write_text(json.dumps(content))


def download(folder, name, files):
    try:
        for file in ["config.json", *files]:
            shutil.copy(hf_hub_download(name, file), folder)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module", params=[*CASES, *slow(REAL)])
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    if request.param in CASES:
        write_case(folder, *CASES[request.param])
    else:
        download(folder, request.param, REAL[request.param])
    return Tokenizer(folder), AutoTokenizer.from_pretrained(folder)


def assert_same_settings(ours, reference):
    vocabulary = reference.get_vocab()
    assert ours.size() == max(vocabulary.values()) + 1
    assert {token: ours.token_to_id(token) for token in vocabulary} == vocabulary

    ids = {job: getattr(reference, f"{job}_token_id") for job in JOBS}
    assert ours.special_ids() == {job: -1 if index is None else index for job, index in ids.items()}
    assert ours.max_length() == (reference.model_max_length if reference.model_max_length < 1e9 else 0)


def test_settings(pair):
    assert_same_settings(*pair)


def test_texts_and_pairs(pair):
    ours, reference = pair
    texts = [*random_texts(200), *TEXT.splitlines(), "a<extra_id_3>b <pad>[PAD] [CLS]<mask> x"]
    for both in [*zip(texts), *zip(texts[:20], texts[20:40], strict=True)]:
        expected = reference(*([text] for text in both))[0]
        assert_same_details(ours.windows(*both)[0], details_of(expected, *both), both)
        assert ours.decode_tokens(expected.tokens) == reference.convert_tokens_to_string(expected.tokens)


def test_usual_sides(pair):
    ours, reference = pair
    if reference.pad_token is None:
        reference.pad_token = reference.unk_token
    for text in TEXT[:3], TEXT[:300]:
        expected = reference(text, max_length=16, truncation=True, padding="max_length").input_ids
        assert ours.encode(text, max_length=16, pad_to=16) == expected


def test_subwords_as_the_pipeline_sees_them(pair):
    ours, reference = pair
    pipeline = SimpleNamespace(tokenizer=reference)
    for text in [*random_texts(40), *TEXT.splitlines()[:10]]:
        found = ours.windows(text)[0]
        offsets = list(zip(found["starts"], found["ends"], strict=True))
        expected = TokenClassificationPipeline.gather_pre_entities(
            pipeline, text, found["ids"], np.zeros((len(offsets), 1)), offsets, found["special"], None
        )
        assert [found["subwords"][each["index"]] for each in expected] == [each["is_subword"] for each in expected]


@pytest.mark.parametrize("name", ["bert-cased", "roberta"])
def test_files_as_windows_saves_them(name, tmp_path):
    write_case(tmp_path, *CASES[name])
    clean = Tokenizer(tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")

    ours = Tokenizer(tmp_path)
    assert (ours.size(), ours.special_ids(), ours.windows(TEXT)) == (
        clean.size(),
        clean.special_ids(),
        clean.windows(TEXT),
    )


@pytest.mark.filterwarnings("ignore:This sequence already has")
@pytest.mark.parametrize("kind", ["lower", "cased", *slow(["google/siglip-base-patch16-224"])])
def test_siglip(kind, tmp_path):
    if "/" in kind:
        download(tmp_path, kind, ["spiece.model", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"])
    else:
        write_case(tmp_path, "siglip", pieces("spiece.model", **T5_IDS), {"do_lower_case": kind == "lower"}, {})
    ours, reference = Tokenizer(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert_same_settings(ours, reference)

    for text in [*random_texts(400), *TEXT.splitlines(), "ΟΔΟΣ ΣΑ'Σ. Σ", "A photo, of 2 cats!</s>"]:
        expected = reference(text, max_length=24, truncation=True, padding="max_length").input_ids
        assert ours.encode(text, max_length=24, pad_to=24) == expected, ascii(text)
