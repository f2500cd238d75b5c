"""With real weights from the hub, wick ner, classify and embed give what transformers does."""

from pathlib import Path

import pytest
import torch
from encoder_api import assert_same_entities, make_model, wick
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModel, AutoTokenizer, pipeline

TOLERANCE = 1e-3
TEXTS = [
    "My name is Wolfgang Schäuble and I live in Baden-Württemberg.",
    "A dull, lifeless film.",
    "José flew from São Paulo to 東京 🙂 for the U.N., and Hugging Face Inc. paid $1,200!",
    "ok",
    "It is neither as clever as it thinks nor as bad as the Guardian's critic, Peter Bradshaw, says.",
]
LONG = " ".join(TEXTS * 12)
SCRIPTS = Path(__file__).with_name("multilingual.txt").read_text(encoding="utf-8").split("\n")
SCRIPTS = [line[:150] for line in SCRIPTS if line.strip(" \t")]
NER = "dslim/bert-base-NER"


def require_download(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def compare_entities(name, flags, strategy):
    find = pipeline("token-classification", name, aggregation_strategy=strategy, device="cpu")
    results = wick("ner", "-m", name, *flags, texts=TEXTS + SCRIPTS)
    assert len(results[0]["entities"]) >= 2
    for text, result in zip(TEXTS + SCRIPTS, results, strict=True):
        assert_same_entities(result["entities"], find(text), TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "strategy"), [([], "none"), (["--group"], "simple"), (["--whole-words"], "first")])
def test_entities(flags, strategy):
    require_download(NER)
    compare_entities(NER, flags, strategy)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "strategy"), [([], "none"), (["--group"], "simple")])
@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_entities_with_a_real_tokenizer_and_random_weights(tmp_path, name, flags, strategy):
    require_download(name)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    labels = {"id2label": {0: "O", 1: "B-X", 2: "I-X", 3: "I-Y"}, "label2id": None}
    make_model(tmp_path, AutoConfig.from_pretrained(name).to_dict() | sizes | labels, "ner")
    AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    compare_entities(str(tmp_path), flags, strategy)


@pytest.mark.slow
def test_entities_far_past_the_models_length():
    require_download(NER)
    sentence = "On that day, Angela Merkel went to Paris by train. "
    (result,) = wick("ner", "--whole-words", "-s", sentence * 150)
    places = [(each["entity"], each["start"], each["end"]) for each in result["entities"]]
    starts = range(0, 150 * len(sentence), len(sentence))
    assert places == [place for at in starts for place in (("PER", at + 13, at + 26), ("LOC", at + 35, at + 40))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", False),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", True),
    ],
)
def test_classes(name, pairs):
    require_download(name)
    classify = pipeline("text-classification", name, device="cpu", truncation=True)
    texts = [*TEXTS, LONG]
    lines = [f"Where does Wolfgang live?\t{text}" for text in texts] if pairs else texts

    for line, result in zip(lines, wick("classify", "-m", name, *["--pairs"] * pairs, texts=lines), strict=True):
        expected = classify(dict(zip(("text", "text_pair"), line.split("\t"), strict=False)), top_k=1)[0]
        assert result == {"label": expected["label"], "score": pytest.approx(expected["score"], abs=TOLERANCE)}


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "limit", "normalizes"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256, True),
        pytest.param("intfloat/e5-small-v2", 512, True, marks=pytest.mark.slow),
        pytest.param("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128, False, marks=pytest.mark.slow),
        pytest.param("google-bert/bert-base-uncased", 512, False, marks=pytest.mark.slow),
        pytest.param("FacebookAI/roberta-base", 512, False, marks=pytest.mark.slow),
        pytest.param("FacebookAI/xlm-roberta-base", 512, False, marks=pytest.mark.slow),
    ],
)
def test_embeddings(name, limit, normalizes):
    require_download(name)
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    texts = [*TEXTS, LONG]
    for text, result in zip(texts, wick("embed", "-m", name, texts=texts), strict=True):
        mean = model(**tokenizer(text, return_tensors="pt", truncation=True, max_length=limit))[0][0].mean(0)
        expected = mean / mean.norm() if normalizes else mean
        torch.testing.assert_close(torch.tensor(result["embedding"]), expected, atol=1e-4, rtol=0)
