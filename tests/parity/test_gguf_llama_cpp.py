"""llama.cpp loads what Wick writes, and Wick what its quantizer writes. `make quality` does so on a real model."""

from pathlib import Path

import gguf_files as files
import pytest
import torch
from gguf_files import SAMPLES, make_folder, quantize
from model_api import State
from test_gguf_writing import TOKENS, WIDE, WRITTEN, types_of
from test_models import GPT2, LLAMA, logits_of
from text_api import Tokenizer

pytest.importorskip("llama_cpp", reason="llama.cpp takes minutes to compile; `make bench` installs it")

# llama.cpp runs these architectures without their windows.
WITHOUT_WINDOWS = [name for name in WRITTEN if name != "mistral" and "layer-types" not in name]


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import llama_files

    return llama_files


def spread(values):
    return values.square().mean().sqrt()


@pytest.mark.parametrize("name", WITHOUT_WINDOWS)
def test_it_gives_transformers_logits_from_our_files(tmp_path, peer, name):
    """Its keys and values are f16, which moves these logits, of spread 1, by about 0.001."""
    model = make_folder(tmp_path, WRITTEN[name])
    with peer.Model(quantize(tmp_path, tmp_path / "model.gguf", "f32"), 256) as theirs:
        assert spread(torch.tensor(theirs.logits(TOKENS)) - logits_of(model, TOKENS)) < 0.004


@pytest.mark.parametrize("name", [*files.BYTE_LEVEL, None])
def test_equal_token_ids(tmp_path, peer, name):
    make_folder(
        tmp_path, LLAMA | {"vocab_size": 1510}, files.byte_level(name, 1500) if name else files.sentencepiece(700)
    )
    path = quantize(tmp_path, tmp_path / "model.gguf", "f16")
    ours = Tokenizer(path)
    with peer.Model(path, 256) as theirs:
        assert [ours.encode(text) for text in SAMPLES] == [theirs.encode(text) for text in SAMPLES]


@pytest.mark.parametrize(
    "config", [WIDE, WIDE | {"hidden_size": 96}, GPT2 | {"n_embd": 256}], ids=["wide", "narrow", "gpt2"]
)
def test_each_loads_the_others_quantized_files(tmp_path, peer, config):
    """Both round a product's inputs to 8 bits, which moves these logits by about 0.02."""
    model = make_folder(tmp_path, config)
    dense = quantize(tmp_path, tmp_path / "dense.gguf", "f32")

    for kind in ["Q2_K", "Q3_K", "Q4_0", "Q4_1", "Q4_K", "Q4_K_M", "Q5_0", "Q5_1", "Q5_K", "Q5_K_M", "Q6_K", "Q8_0"]:
        ours = quantize(tmp_path, tmp_path / "ours.gguf", kind)
        theirs = peer.quantize(dense, tmp_path / "theirs.gguf", kind)
        assert types_of(ours) == types_of(theirs) | ({"token_embd": "Q8_0"} if "n_embd" in config else {})

        with peer.Model(ours, 256) as loaded:
            logits = torch.tensor(loaded.logits(TOKENS))
        assert spread(logits - logits_of(files.take_weights(model, ours), TOKENS)) < 0.05

        logits = State(theirs, torch.float32).feed(TOKENS, all_logits=True)
        assert spread(logits - logits_of(files.take_weights(model, theirs), TOKENS)) < 0.05
