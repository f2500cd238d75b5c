"""Random-weight DeBERTas, saved as Microsoft's repositories are, give what transformers does. Needs no network.

Such a repository has spm.model but no tokenizer.json, and pytorch_model.bin but no safetensors.
"""

import io
import json
from pathlib import Path

import pytest
import sentencepiece
import torch
from encoder_api import CLASSES, HAS_SIMULATOR, Encoder, assert_same_entities, make_model, run_wick, wick
from model_api import DEVICE
from test_encoders import DEBERTA_V3, WIDE, compare_in_half
from transformers import AutoTokenizer, pipeline

LINES = Path(__file__).with_name("multilingual.txt").read_text(encoding="utf-8").splitlines()
TEXTS = [
    "The ﬁrst  lamp, in Zürich!",
    "x",
    " Ⅻ 東京 🙂 [MASK] café ",
    "She said that the old road runs down to the sea.",
]
PIECES = 1400
SHAPE = DEBERTA_V3 | WIDE | {"vocab_size": PIECES + 100, "type_vocab_size": 0, "layer_norm_eps": 1e-7}
VERSIONS = {"v3": SHAPE, "v2": SHAPE | {"conv_kernel_size": 3, "conv_act": "gelu", "attention_head_size": 64}}
TAGS = ["O", "B-SIGN", "I-SIGN", "B-DRUG", "I-DRUG"]

DEVICES = [DEVICE, pytest.param("metal-sim", marks=[HAS_SIMULATOR, pytest.mark.slow])]


@pytest.fixture(scope="module")
def vocabulary():
    special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        vocab_size=PIECES,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **{f"{job}_id": index for index, job in enumerate(special)},
        **{f"{job}_piece": piece for job, piece in special.items()},
    )
    return model.getvalue()


def pretraining_weights(model):
    """What a base model's checkpoint keeps from its training, and nothing reads."""
    width = model.config.hidden_size
    return {
        "deberta.embeddings.word_embeddings._weight": torch.ones(model.config.vocab_size, width),
        "deberta.embeddings.position_embeddings.weight": torch.ones(model.config.max_position_embeddings, width),
        "lm_predictions.lm_head.dense.weight": torch.ones(width, width),
        "mask_predictions.classifier.weight": torch.ones(1, width),
    }


def save(folder, vocabulary, version, task, dtype=torch.float32):
    """Returns what transformers loads from the folder, in f32."""
    config = {key: value for key, value in VERSIONS[version].items() if key != "num_labels"}
    model = make_model(folder, config | {"id2label": dict(enumerate(TAGS))}, task, dtype)
    (folder / "model.safetensors").unlink()

    weights = model.state_dict()
    if task == "embed":
        weights = {f"deberta.{name}": values for name, values in weights.items()} | pretraining_weights(model)
    else:
        config |= {"architectures": [type(model).__name__], "id2label": dict(enumerate(TAGS))}

    torch.save({name: values.to(dtype) for name, values in weights.items()}, folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "spm.model").write_bytes(vocabulary)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    return CLASSES[task].from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("version", VERSIONS)
def test_entities(tmp_path, vocabulary, version, device):
    model, tokenizer = save(tmp_path, vocabulary, version, "ner")
    find = pipeline("token-classification", model=model, tokenizer=tokenizer, device="cpu")

    for flags, strategy in (([], "none"), (["--group"], "simple")):
        results = wick("ner", "-m", tmp_path, *flags, texts=TEXTS, device=device)
        assert len({each["entity"] for result in results for each in result["entities"]}) > 1
        for text, result in zip(TEXTS, results, strict=True):
            assert_same_entities(result["entities"], find(text, aggregation_strategy=strategy), 1e-5)


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_whole_words_keep_their_spaces(tmp_path, vocabulary):
    """transformers decodes an entity's words one by one and then again together, which loses the spaces."""
    model, tokenizer = save(tmp_path, vocabulary, "v3", "ner")
    text, labels = TEXTS[-1], ["I-AGE", "I-SIGN", "I-DRUG", "I-DOSE", "I-DATE"]
    model.config.id2label = dict(enumerate(labels))
    expected = pipeline("token-classification", model=model, tokenizer=tokenizer, device="cpu")(
        text, aggregation_strategy="first"
    )
    expected = [each | {"word": text[each["start"] : each["end"]].removeprefix(" ")} for each in expected]
    assert any(" " in each["word"] for each in expected)

    (result,) = wick("ner", "-m", tmp_path, "--whole-words", "--id2label", ",".join(labels), "-s", text)
    assert_same_entities(result["entities"], expected, 1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("version", VERSIONS)
def test_classes_of_pairs(tmp_path, vocabulary, version, device):
    model, tokenizer = save(tmp_path, vocabulary, version, "classify")
    classify = pipeline("text-classification", model=model, tokenizer=tokenizer, device="cpu")
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))

    results = wick("classify", "-m", tmp_path, "--pairs", texts=map("\t".join, pairs), device=device)
    for (text, pair), result in zip(pairs, results, strict=True):
        expected = classify({"text": text, "text_pair": pair}, top_k=1)[0]
        assert result == {"label": expected["label"], "score": pytest.approx(expected["score"], abs=1e-5)}


@torch.no_grad()
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_base_model_in_half_precision(tmp_path, vocabulary, version, dtype, device):
    model, tokenizer = save(tmp_path, vocabulary, version, "embed", dtype)
    compare_in_half(Encoder(tmp_path, device=device), model, dtype)

    results = wick("embed", "-m", tmp_path, "--dtype", "f32", texts=TEXTS, device=device)
    expected = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    actual = torch.tensor([result["embedding"] for result in results])
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-5, rtol=0)


def test_a_base_model_has_no_classifier(tmp_path, vocabulary):
    save(tmp_path, vocabulary, "v3", "embed")
    for task in ("ner", "classify"):
        status, _, errors = run_wick(task, "-m", tmp_path, "-s", "x", "--id2label", "a,b")
        assert status == 1 and "without a classifier" in errors and "use 'wick embed'" in errors
