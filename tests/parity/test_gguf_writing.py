"""What `wick quantize` writes, as the gguf package reads it, and `wick perplexity` against transformers."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys

import gguf
import gguf_files as files
import numpy as np
import pytest
import torch
from files_api import CANCELLED, Progress, open_source
from files_api import wick as library
from gguf_files import TEXT, Type, failure, make_folder, quantize, stored_tensors, wick
from model_api import BUILD, State
from safetensors.torch import load_file, save_file
from test_gguf_reading import STATED, TOKENS, assert_runs_as, assert_tokenizes_as
from test_models import CONFIGS, LLAMA, QWEN2, YARN_ROPE, logits_of, make_model
from text_api import Chat
from tokenizers import Tokenizer, normalizers

WRITTEN = {
    name: CONFIGS[name] for name in [*STATED, "mistral-layer-types", "qwen3-layer-types"] if name != "yarn-tuned"
}
WRITTEN["yarn-sharper"] = QWEN2 | {"rope_scaling": YARN_ROPE | {"attention_factor": 1.3}}

# Rows of 256 and 512 fill every block, those of 96 only short ones, and those of 152 none.
WIDE = LLAMA | {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    return folder, make_folder(folder, WIDE, files.sentencepiece())


@pytest.fixture
def folder(tmp_path):
    make_folder(tmp_path / "model", LLAMA)
    return tmp_path / "model"


def types_of(path):
    return {name.removesuffix(".weight"): tensor.tensor_type.name for name, tensor in stored_tensors(path).items()}


def settings_in(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize("name", WRITTEN)
def test_each_architecture_and_scaling(tmp_path, name):
    model = make_folder(tmp_path, WRITTEN[name])
    path = quantize(tmp_path, tmp_path / "model.gguf", "f32")

    stored = stored_tensors(path)
    assert stored.keys() == files.tensors_of(model).keys()
    for tensor, values in files.tensors_of(model).items():
        np.testing.assert_allclose(stored[tensor].data, values, rtol=1e-6 if "rope" in tensor else 0)

    expected = {key: value for key, value in files.settings_of(model).items() if "yarn_attn" not in key}
    settings = settings_in(path)
    assert {key: settings[key] for key in expected} == pytest.approx(expected)
    assert_runs_as(path, model)
    assert quantize(path, tmp_path / "again.gguf", "f32").read_bytes() == path.read_bytes()


# The root of the mean squared error on normal values of spread 1, with GGML's own quantizers, and a tenth more.
ERRORS = {"Q2_K": 0.33, "Q3_K": 0.17, "Q4_0": 0.095, "Q4_1": 0.087, "Q4_K": 0.079, "Q5_0": 0.047, "Q5_1": 0.042}
ERRORS |= {"Q5_K": 0.04, "Q6_K": 0.02, "Q8_0": 0.006, "F16": 0.0003, "BF16": 0.002}


@pytest.mark.parametrize("kind", ERRORS)
def test_each_type(tmp_path, wide, kind):
    folder, model = wide
    path = quantize(folder, tmp_path / "model.gguf", kind.lower())

    stored = stored_tensors(path)
    for name, values in files.tensors_of(model).items():
        is_raised = name == "output.weight" and kind[0] == "Q" and kind != "Q8_0"
        assert stored[name].tensor_type.name == ("F32" if values.ndim == 1 else "Q6_K" if is_raised else kind)
        misses = gguf.dequantize(stored[name].data, stored[name].tensor_type) - values
        assert np.linalg.norm(misses) < ERRORS[kind] * np.linalg.norm(values)

    if kind[0] == "Q":
        words = ["generate", "--prompt", "the", "--max-tokens", 8, "--temperature", 0]
        assert wick(*words, "-m", folder, "--quantize", kind) == wick(*words, "-m", path)


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q5_K_M"])
def test_mixes(tmp_path, mix):
    make_folder(tmp_path, WIDE | {"num_hidden_layers": 8, "intermediate_size": 256, "tie_word_embeddings": True})
    path = quantize(tmp_path, tmp_path / "model.gguf", mix)

    types = {name: kind for name, kind in types_of(path).items() if "norm" not in name}
    raised = {"token_embd"} | {f"blk.{layer}.{name}" for layer in (0, 3, 6, 7) for name in ("attn_v", "ffn_down")}
    assert types == {name: "Q6_K" if name in raised else mix[:4] for name in types}
    assert settings_in(path)["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{mix}"]

    # Made-up weights take the same room, and need only the config.
    words = ["bench", "--prompt-tokens", 4, "--new-tokens", 2, "--runs", 1, "--dtype", "f32"]
    made_up = wick(*words, "-m", tmp_path / "config.json", "--random-weights", "--quantize", mix)
    assert made_up["weight_bytes"] == sum(tensor.n_bytes for tensor in stored_tensors(path).values())
    assert made_up["weight_dtype"] == mix[:4].lower()


@pytest.mark.parametrize(("kind", "short"), [("Q3_K", "Q4_0"), ("Q4_K", "Q5_0"), ("Q5_K", "Q5_1"), ("Q4_1", "Q4_1")])
def test_rows_that_do_not_fill_a_block(tmp_path, folder, kind, short):
    types = types_of(quantize(folder, tmp_path / "model.gguf", kind))
    assert (types["blk.0.attn_q"], types["blk.0.ffn_down"], types["output"]) == (short, "F16", "Q8_0")
    assert State(tmp_path / "model.gguf").feed(TOKENS).isfinite().all()


def test_quantizing_again(tmp_path, wide):
    first = quantize(wide[0], tmp_path / "first.gguf", "Q8_0")
    assert quantize(first, tmp_path / "same.gguf", "Q8_0").read_bytes() == first.read_bytes()

    dense = stored_tensors(quantize(first, tmp_path / "dense.gguf", "F32"))
    for name, tensor in stored_tensors(first).items():
        np.testing.assert_array_equal(dense[name].data, gguf.dequantize(tensor.data, tensor.tensor_type))


def test_a_model_without_a_tokenizer(tmp_path):
    model = make_model(tmp_path, LLAMA)
    path = quantize(tmp_path, tmp_path / "model.gguf", "f32")
    assert settings_in(path)["tokenizer.ggml.model"] == "none"
    assert_runs_as(path, model)

    (tmp_path / "tokenizer.model").touch()
    assert "tokenizer.model: Wick cannot make" in failure("quantize", "-m", tmp_path, "-o", path)


def test_a_tied_model_that_stores_only_its_output_layer(tmp_path):
    model = make_folder(tmp_path, CONFIGS["llama-tied"])
    weights = load_file(tmp_path / "model.safetensors")
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    save_file(weights, tmp_path / "model.safetensors")
    assert_runs_as(quantize(tmp_path, tmp_path / "model.gguf", "f32"), model)


@pytest.mark.parametrize("name", [*files.BYTE_LEVEL, None])
def test_tokenizers(tmp_path, name):
    peer = files.byte_level(name, 1500) if name else files.sentencepiece(700)
    make_folder(tmp_path, LLAMA | {"vocab_size": 1510}, peer)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 2, 8, 9]}))
    path = quantize(tmp_path, tmp_path / "model.gguf", "f16")
    assert_tokenizes_as(path, peer)
    assert Chat(path).render([{"role": "user", "content": "é"}]) == "<s>[user]é</s>"

    settings = {key.removeprefix("tokenizer.ggml."): value for key, value in settings_in(path).items()}
    size = peer.get_vocab_size()
    assert settings["tokens"] == files.tokens_of(peer) + [f"[PAD{index}]" for index in range(size, 1510)]
    assert settings["token_type"][1:size] == files.tokenizer_settings(peer, name)["tokenizer.ggml.token_type"][1:]
    assert settings["pre"] == (name or "default")
    assert [settings[f"{role}_token_id"] for role in ("bos", "eos", "eot", "eom")] == [1, 2, 7, 8]
    assert settings["eos_token_ids"] == [7, 8, 9]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("yarn-tuned", "beta_fast"),
        ("gpt2-untied", "activation_function"),
        ("gpt2-layer-scaled", "inverse_layer_idx"),
        ("phi-head-norms", "hidden_act"),
    ],
)
def test_settings_that_gguf_cannot_state(tmp_path, name, words):
    make_folder(tmp_path, CONFIGS[name])
    assert words in failure("quantize", "-m", tmp_path, "-o", tmp_path / "model.gguf")


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_failure_harms_nothing(tmp_path, folder):
    old = quantize(folder, tmp_path / "old.gguf", "Q8_0")
    (tmp_path / "link.gguf").symlink_to(old)
    before = contents_of(tmp_path)

    for source, output in [(old, old), (old, tmp_path / "link.gguf"), *((folder, path) for path in folder.iterdir())]:
        assert "the model is read from that file" in failure("quantize", "-m", source, "-o", output)
    assert "No such file" in failure("quantize", "-m", folder, "-o", tmp_path / "none/model.gguf")
    assert "not 'iq2_xs'" in failure("quantize", "-m", folder, "-o", old, "--type", "iq2_xs", status=2)
    assert "-o FILE" in failure("quantize", "-m", folder, status=2)

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [BUILD / "wick", "quantize", "-m", folder, "-o", old, "--type", "f32"]
    result = subprocess.run(command, capture_output=True, preexec_fn=limit_files)
    assert result.returncode == 1 and b"File too large" in result.stderr
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [(torch.nan, "Q4_0", "NaN"), (-torch.inf, "Q8_0", "infinity"), (-1e6, "F16", "too large for f16")],
)
def test_weights_that_cannot_be_stored(tmp_path, folder, value, kind, words):
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"][-1, -1] = value
    save_file(weights, folder / "model.safetensors")
    assert words in failure("quantize", "-m", folder, "-o", tmp_path / "model.gguf", "--type", kind)
    assert list(tmp_path.iterdir()) == [folder]
    if kind != "F16":
        assert "lm_head.weight holds NaN" in failure("generate", "--prompt", "a", "-m", folder, "--quantize", kind)


def test_a_tokenizer_that_gguf_cannot_name(tmp_path, folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.normalizer = normalizers.NFKD()
    tokenizer.save(str(folder / "tokenizer.json"))
    assert "normalizer and pre-tokenizer" in failure("quantize", "-m", folder, "-o", tmp_path / "model.gguf")


class GgufOptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("type", ctypes.c_char_p),
        ("progress", Progress),
        ("context", ctypes.c_void_p),
    ]


def test_progress_and_stopping(tmp_path, folder):
    def write(share):
        calls = []
        progress = Progress(lambda _, name, done, total: calls.append((done, total)) or done <= share * total)
        options = GgufOptions(ctypes.sizeof(GgufOptions), None, progress)
        with open_source(folder) as source:
            return library.wk_save_gguf(bytes(path), ctypes.c_void_p(source), ctypes.byref(options)), calls

    path = tmp_path / "model.gguf"
    assert write(0.5)[0] == CANCELLED and list(tmp_path.iterdir()) == [folder]

    status, calls = write(1)
    size = path.stat().st_size
    assert (status, calls[0], calls[-1]) == (0, (0, size), (size, size)) and calls == sorted(set(calls))
    assert stored_tensors(path)["blk.0.attn_q.weight"].tensor_type == Type.Q5_0


def perplexity_of(model, ids, context, start):
    losses = []
    for at in range(0, len(ids) - context + 1, context):
        window = [*start, *ids[at + len(start) : at + context]]
        logits = logits_of(model, window)[context // 2 : -1].double()
        losses.append(
            torch.nn.functional.cross_entropy(logits, torch.tensor(window[context // 2 + 1 :]), reduction="none")
        )
    return torch.cat(losses)


@pytest.mark.parametrize(("name", "context"), [("gpt-2", 33), ("llama-bpe", 64), ("gpt-2", 600), ("gpt-2", 16000)])
def test_perplexity(tmp_path, name, context):
    tokenizer = files.byte_level(name)
    model = make_folder(tmp_path, LLAMA, tokenizer)
    text = TEXT.replace("\r", "")[:1000]
    ids = tokenizer.encode(text).ids
    window = min(context, len(ids))
    losses = perplexity_of(model, ids, window, [1] * (name == "llama-bpe"))

    result = wick("perplexity", "-m", tmp_path, "--context", context, stdin=text.encode())
    assert result == {
        "perplexity": pytest.approx(losses.mean().exp().item(), rel=1e-4),
        "standard_error": pytest.approx((losses.mean().exp() * losses.std() / len(losses) ** 0.5).item(), rel=1e-3),
        "tokens": len(losses),
        "windows": len(ids) // window,
        "context": window,
    }


def test_perplexity_of_texts_as_people_save_them(tmp_path, folder):
    path = tmp_path / "text.txt"
    words = ["perplexity", "-m", folder, "--input", path, "--context", 16]
    text = "One line, café.\n\nAnd another <s> line.\n" * 3

    path.write_bytes(text.encode())
    expected = wick(*words)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert wick(*words) == expected

    for data, cause in {text.encode("utf-16"): "UTF-16", text.encode("latin-1"): "UTF-8", b"": "too short"}.items():
        path.write_bytes(data)
        assert cause in failure(*words)
    assert "more than the model's context" in failure("perplexity", "-m", folder, "--context", 20000, stdin=b"a b c d")


@pytest.mark.skipif(sys.platform == "darwin", reason="its file systems take only UTF-8 names")
def test_json_holds_names_that_are_not_utf8(tmp_path, folder):
    path = tmp_path / os.fsdecode(b'caf\xe9 \xc3\xa9\\\xed\xa0\x80"\xf0\x9f')
    printed = files.run("quantize", "-m", folder, "-o", path, "--type", "Q8_0", "--json").stdout
    assert json.loads(printed.decode())["file"] == str(path)
