"""Wick reads the GGUF files that the gguf package writes, and llama2.c's. Needs no network."""

import hashlib
import http.server
import struct
import threading

import gguf
import gguf_files as files
import numpy as np
import pytest
import torch
from files_api import CORRUPT, NOT_FOUND, UNSUPPORTED, WickError, open_weights, read_tensor, tensor_names
from finetune_api import Trainable
from gguf_files import SAMPLES, Type, failure, wick, write, write_model
from model_api import DEVICE, State
from test_finetune import SETTINGS, Adapted, batches_of, train
from test_models import CONFIGS, GPT2, LLAMA, assert_same, feed_then_step, logits_of, make_model, some_tokens
from text_api import Chat, Tokenizer

import wick as package

TOKENS = some_tokens(40)
STATED = [
    *("llama", "mistral", "qwen2", "qwen3", "gpt2", "llama-head-dim", "llama-tied", "llama-attention-bias"),
    *("llama-mlp-bias", "llama-linear", "llama-3", "yarn", "yarn-tuned", "phi-2", "phi-yarn"),
]
BLOCK_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("llama"), LLAMA | {"max_position_embeddings": 64})


def assert_runs_as(path, model):
    assert_same(feed_then_step(State(path), TOKENS, 4), logits_of(model, TOKENS))


def refusal(path):
    with pytest.raises(WickError) as caught, open_weights(path):
        pass
    return caught.value.status, str(caught.value)


@pytest.mark.parametrize("name", STATED)
def test_each_architecture_and_scaling(tmp_path, name):
    model = make_model(tmp_path, CONFIGS[name])
    assert_runs_as(write_model(tmp_path / "model.gguf", model), model)


def test_a_phi_with_its_queries_keys_and_values_in_one_matrix(tmp_path):
    model = make_model(tmp_path, CONFIGS["phi"])
    stored = files.tensors_of(model)
    tensors = {name: None for name in stored if name.split(".")[-2] in ("attn_q", "attn_k", "attn_v")}
    for name in [name for name in tensors if "attn_q" in name]:
        parts = [stored[name.replace("attn_q", f"attn_{part}")] for part in "qkv"]
        tensors[name.replace("attn_q", "attn_qkv")] = np.concatenate(parts)
    assert_runs_as(write_model(tmp_path / "model.gguf", model, tensors=tensors), model)


@pytest.mark.parametrize("alignment", [1, 8, 24, 4096])
def test_any_alignment(tmp_path, llama, alignment):
    assert_runs_as(write_model(tmp_path / "model.gguf", llama, alignment=alignment), llama)


def test_version_2_under_any_name(tmp_path, llama):
    path = write_model(tmp_path / "weights", llama)
    path.write_bytes(b"GGUF\2" + path.read_bytes()[5:])
    assert_runs_as(path, llama)


@pytest.mark.parametrize("config", [LLAMA | {"intermediate_size": 160}, GPT2], ids=["llama", "gpt2"])
def test_mixed_types(tmp_path, config):
    """Products with quantized weights may round their inputs to 8 bits, which moves these logits by about 0.01."""
    model = make_model(tmp_path, config)
    kinds = [Type.Q4_0, Type.BF16, Type.Q4_1, Type.Q5_0, Type.F16, Type.Q5_1, Type.Q8_0]
    matrices = [name for name, values in files.tensors_of(model).items() if values.ndim == 2]
    types = {name: kinds[index % len(kinds)] for index, name in enumerate(matrices)}
    path = write_model(tmp_path / "model.gguf", model, types=types, alignment=1)

    dense = logits_of(model, TOKENS)
    exact = logits_of(files.take_weights(model, path), TOKENS)
    error = feed_then_step(State(path, torch.float32), TOKENS, 4) - exact
    assert error.square().mean().sqrt() < min(0.03, (dense - exact).square().mean().sqrt() / 3)


def test_lora_trains_beside_quantized_weights(tmp_path):
    """The products' inputs may be rounded to 8 bits, which moves a loss by well under 1%."""
    model = make_model(tmp_path, CONFIGS["qwen2"] | {"intermediate_size": 160})
    types = {name: Type.Q4_0 for name, values in files.tensors_of(model).items() if values.ndim == 2}
    path = write_model(tmp_path / "model.gguf", model, types=types)
    theirs = files.take_weights(model, path).requires_grad_(False)

    ours = Trainable(path, DEVICE, torch.float32, lora_rank=4, lora_alpha=12)
    for name, a in ours.parameters().items():
        if (layer := name.removesuffix(".lora_A.weight")) != name:
            linear = theirs.get_submodule(layer)
            theirs.set_submodule(layer, Adapted(linear, a, torch.zeros(linear.out_features, 4), 3))

    expected = train(theirs, batches_of(10), **SETTINGS)
    assert expected[-1] < 0.95 * expected[0]
    assert ours.train(batches_of(10), **SETTINGS) == pytest.approx(expected, rel=0.01)
    with pytest.raises(Exception, match="has no config.json to save"):
        ours.save(tmp_path / "tuned")


@pytest.mark.parametrize("alignment", [1, 32])
def test_tensors_of_every_type(tmp_path, alignment):
    random = np.random.default_rng(0)
    plain = {"odd": np.arange(3, dtype=np.int8), "cube": random.random((2, 3, 4)), "empty": np.zeros((0, 2), np.int32)}
    blocks = {
        name: random.integers(0, 60, (3, 2 * gguf.GGML_QUANT_SIZES[Type[name]][1]), np.uint8) for name in BLOCK_TYPES
    }
    types = {name: Type[name] for name in blocks}
    path = write(tmp_path / "all.gguf", "none", {}, plain | blocks, types, alignment)

    loaded = package.load(path)
    assert loaded.keys() == (plain | blocks).keys()
    for name, values in plain.items():
        np.testing.assert_array_equal(loaded[name].numpy(), values, strict=True)
    for name, data in blocks.items():
        assert str(loaded[name].dtype) == f"wick.{name.lower()}"
        np.testing.assert_array_equal(loaded[name].dequantize().numpy(), gguf.dequantize(data, Type[name]))


def test_inspect(tmp_path):
    settings = {"flag": True, "size": 7, "small": 1e-5, "list": [-1, 2], "words": ["a\n", "é"], "long": [0.5] * 300}
    tensors = {"a": np.ones((2, 64), np.float32), "b": np.zeros((1, 18), np.uint8)}
    path = write(
        tmp_path / "a.gguf", "bert", settings | {"nested": [[1], [2]]}, tensors, {"a": Type.Q8_0, "b": Type.IQ4_NL}
    )

    listing = wick("inspect", path)
    assert (listing["format"], listing["parameters"], listing["bytes"]) == ("gguf", 160, 4 * 34 + 18)
    assert [(each["dtype"], each["shape"]) for each in listing["tensors"]] == [("q8_0", [2, 64]), ("IQ4_NL", [1, 32])]
    assert listing["metadata"] == {
        "general.architecture": "bert",
        "flag": "true",
        "size": "7",
        "small": "1e-05",
        "list": "[-1,2]",
        "words": '["a\\n","é"]',
        "long": "[300 numbers]",
        "nested": "[2 lists]",
    }
    with open_weights(path) as weights, pytest.raises(WickError, match="dtype IQ4_NL"):
        read_tensor(weights, "b")


def write_parts(folder, model):
    folder.mkdir(exist_ok=True, parents=True)
    write_model(folder / "model.gguf", model, files.tokenizer_settings(files.sentencepiece()), split_max_tensors=8)
    parts = sorted(folder.glob("model-*.gguf"))
    assert len(parts) == 3
    return parts


def test_split_files(tmp_path, llama):
    parts = write_parts(tmp_path, llama)
    for part in parts:
        assert_runs_as(part, llama)
        assert Tokenizer(part).encode("the") == files.sentencepiece().encode("the").ids
        assert package.load(part).keys() == files.tensors_of(llama).keys()

    whole = files.quantize(parts[1], tmp_path / "whole.gguf", "f32")
    assert_runs_as(whole, llama)
    assert "read from that file" in failure("quantize", "-m", parts[0], "-o", parts[2])

    parts[2].write_bytes(parts[1].read_bytes())
    assert "is not part 3 of" in refusal(parts[0])[1]
    parts[2].unlink()
    missing = f"a part of the split model is missing: {parts[0]} has no {parts[2].name} beside it"
    assert refusal(parts[0]) == (NOT_FOUND, missing)
    assert "must end in -00001-of-00003.gguf" in refusal(parts[0].rename(tmp_path / "renamed.gguf"))[1]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder that it gives as the model acme/tiny-GGUF, on loopback."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tmp_path / "hub" / self.path.split("/", 5)[5]
            data = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if data else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header(
                *(("ETag", hashlib.sha256(data).hexdigest()) if data else ("X-Error-Code", "EntryNotFound"))
            )
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield tmp_path / "hub"
        server.shutdown()


def test_a_split_model_on_the_hub(hub, llama, monkeypatch):
    parts = write_parts(hub / "F32", llama)
    words = ["chat", "--prompt", "the", "--max-tokens", 5, "--temperature", 0]
    expected = wick(*words, "-m", parts[0])
    assert "OWNER/MODEL:FILE.gguf" in failure(*words, "-m", "acme/tiny-GGUF")
    assert "OWNER/MODEL:FILE.gguf" in failure(*words, "-m", "acme/tiny-GGUF:Q4_K_M")
    assert "name one of its GGUF files instead, such as model-0000" in failure(*words, "-m", parts[0].parent)
    assert "has no other.gguf" in failure(*words, "-m", "acme/tiny-GGUF:other.gguf")
    assert "not a file name inside" in failure(*words, "-m", "acme/tiny-GGUF:../other.gguf")

    name = f"acme/tiny-GGUF:F32/{parts[0].name}"
    assert wick(*words, "-m", name) == expected
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert wick(*words, "-m", name) == expected


def assert_tokenizes_as(path, peer):
    tokenizer = Tokenizer(path)
    for text in SAMPLES:
        ids = peer.encode(text).ids
        assert tokenizer.encode(text) == ids
        for skip in (False, True):
            assert tokenizer.decode(ids, skip_special_tokens=skip) == peer.decode(ids, skip_special_tokens=skip)


@pytest.mark.parametrize("name", [*files.BYTE_LEVEL, None])
def test_tokenizers(tmp_path, name):
    peer = files.byte_level(name, 1500) if name else files.sentencepiece(700)
    path = write(tmp_path / "vocabulary.gguf", "llama", files.tokenizer_settings(peer, name), {})
    assert_tokenizes_as(path, peer)
    assert Chat(path).render([{"role": "user", "content": "é"}]) == "<s>[user]é</s>"


def test_sentencepiece_settings_and_ties(tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "a", "b", "c", "▁", "bc", "ab", "cc"]
    settings = {"model": "llama", "tokens": tokens, "scores": [0.0] * 7 + [-1.0, -1.0, 2.0]}
    settings |= {"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True}
    path = write(tmp_path / "a.gguf", "llama", {f"tokenizer.ggml.{key}": value for key, value in settings.items()}, {})

    assert [tokens[id] for id in Tokenizer(path).encode("abc bcc??")] == ["ab", "c", "▁", "b", "cc", "<unk>", "</s>"]
    with pytest.raises(WickError, match="no chat template"):
        Chat(path)


def test_a_file_without_a_tokenizer_takes_its_neighbours(tmp_path):
    model = files.make_folder(tmp_path, LLAMA)
    path = write_model(tmp_path / "a.gguf", model, {"tokenizer.ggml.model": "none"})
    assert_tokenizes_as(path, files.byte_level("gpt-2"))
    assert "read from that file" in failure("quantize", "-m", path, "-o", tmp_path / "tokenizer.json")

    (tmp_path / "elsewhere").mkdir()
    copy = files.quantize(path, tmp_path / "elsewhere/a.gguf", "f16")
    assert_tokenizes_as(copy, files.byte_level("gpt-2"))
    assert Chat(copy).render([{"role": "user", "content": "é"}]) == "<s>[user]é</s>"


def test_generation_stops_at_each_kind_of_end_token(tmp_path, llama):
    settings = files.tokenizer_settings(files.sentencepiece())
    words = ["generate", "-m", tmp_path / "a.gguf", "--prompt", "the", "--max-tokens", 2, "--temperature", 0]
    write_model(tmp_path / "a.gguf", llama, settings)
    first, _ = wick(*words)["tokens"]

    named = {"tokens": [*settings["tokenizer.ggml.tokens"]], "token_type": [*settings["tokenizer.ggml.token_type"]]}
    named["tokens"][first], named["token_type"][first] = "<|eot_id|>", 3
    for change in ({"eos_token_id": first}, {"eot_token_id": first}, {"eos_token_ids": [2, first]}, named):
        write_model(tmp_path / "a.gguf", llama, settings | {f"tokenizer.ggml.{key}": change[key] for key in change})
        assert wick(*words)["tokens"] == [first]


ROW = np.ones(96, np.float32)


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"general.architecture": "gemma2"}, {}, 'the architecture is "gemma2"'),
        ({"general.type": "adapter"}, {}, 'but "adapter"'),
        ({"llama.expert_count": 8}, {}, '"llama.expert_count": 8'),
        ({"llama.attention.scale": 0.5}, {}, '"llama.attention.scale": 0.5'),
        ({"llama.attention.causal": False}, {}, '"llama.attention.causal": false'),
        ({"llama.rope.dimension_count": 8}, {}, '"llama.rope.dimension_count": 8'),
        ({"llama.rope.scaling.type": "longrope"}, {}, "longrope"),
        ({"llama.attention.head_count_kv": [2, 3]}, {}, '"llama.attention.head_count_kv": [2,3]'),
        ({"llama.block_count": None}, {}, '"llama.block_count" is missing'),
        ({"llama.block_count": 3}, {}, "blk.2.attn_norm.weight is missing"),
        ({"llama.block_count": 1}, {}, "blk.1.attn_k.weight has no place"),
        ({"llama.feed_forward_length": 1 << 24}, {}, "the header calls for [16777216, 96]"),
        ({}, {"token_embd.weight": None}, "token_embd.weight is missing"),
        ({}, {"output.bias": ROW}, "output.bias has no place"),
        ({}, {"rope_freqs.weight": 0 * ROW[:8]}, "must hold 8 numbers above 0"),
        ({}, {"output.weight": np.zeros((331, 54), np.uint8)}, "output.weight has dtype IQ4_NL"),
        ({"tokenizer.ggml.model": "t5"}, {}, 'of the kind "t5"'),
        ({"tokenizer.ggml.pre": "falcon"}, {}, 'pre-tokenizer "falcon"'),
        ({"tokenizer.ggml.pre": None}, {}, '"tokenizer.ggml.pre" is missing'),
        ({"tokenizer.ggml.merges": None}, {}, '"tokenizer.ggml.merges" is missing'),
        ({"tokenizer.ggml.token_type": [1, 1]}, {}, "a number for each of the"),
        ({"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": 999}, {}, "names no token"),
    ],
)
def test_refusals_name_their_cause(tmp_path, llama, settings, tensors, words):
    settings = files.tokenizer_settings(files.byte_level("gpt-2"), "gpt-2") | settings
    types = {name: Type.IQ4_NL for name in tensors if name == "output.weight"}
    path = write_model(tmp_path / "a.gguf", llama, settings, tensors, types=types)
    assert words in failure("generate", "--cpu", "--prompt", "a", "-m", path)


def test_other_formats_are_named(tmp_path, llama):
    path = write_model(tmp_path / "a.gguf", llama, endianess=gguf.GGUFEndian.BIG)
    assert refusal(path) == (UNSUPPORTED, f"{path}: it is a big-endian GGUF file; Wick reads only little-endian ones")

    starts = {b"GGUF\1\0\0\0": "GGUF version 1", b"GGUF\4\0\0\0": "GGUF version 4", b"lmgg": "GGML file"}
    starts |= {b"fmgg": "GGMF file", b"tjgg": "GGJT file, from before GGUF"}
    for start, words in starts.items():
        (tmp_path / "model.bin").write_bytes(start + bytes(100))
        assert words in failure("generate", "--cpu", "--prompt", "a", "-m", tmp_path / "model.bin")

    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in failure("tokenize", "-s", "a", "-m", path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ((1, 64, 0, 256), (1, 64, 0, 224), "'one' and 'two' overlap"),
        ((1, 64, 0, 256), (1, 64, 0, 257), "not a multiple of the file's alignment"),
        ((1, 64, 0, 256), (1, 1 << 40, 0, 256), "cut off"),
        ((1, 64, 0, 256), (1, 1 << 63, 0, 256), "more values than a file can hold"),
        ((1, 64, 0, 256), (1, 64, 12, 256), "rows of 64, but a block of Q4_K holds 256"),
        ((1, 64, 0, 256), (9, 64, 0, 256), "has 9 axes"),
        (b"two", b"one", "two tensors called 'one'"),
        (b"key2", b"key1", 'the key "key1" is there twice'),
    ],
)
def test_inconsistent_headers(tmp_path, old, new, words):
    path = write(tmp_path / "a.gguf", "none", {"key1": 1, "key2": 2}, {"one": ROW[:64], "two": ROW[:64]})
    with open_weights(path) as weights:
        assert tensor_names(weights) == ["one", "two"]

    old, new = (each if isinstance(each, bytes) else struct.pack("<IQIQ", *each) for each in (old, new))
    path.write_bytes(path.read_bytes().replace(old, new))
    status, message = refusal(path)
    assert status == CORRUPT and words in message


def write_llama2c(path, model, version):
    """As llama2.c's export.py lays a model out. For version 2, the model's weights are rounded as the file's are."""
    config = model.config
    tied = config.tie_word_embeddings
    views = {name.removesuffix(".weight"): view for name, view, _ in files.views_of(model)}

    def pack(*modules):
        for module in modules:
            for view in (view for name, view in views.items() if name.split(".")[-1] == module):
                if version < 2 or view.dim() == 1:
                    yield view.numpy().tobytes()
                    continue
                groups = view.reshape(-1, 8)
                scales = groups.abs().amax(1, keepdim=True) / 127
                integers = (groups / scales).round()
                view.copy_((integers * scales).reshape(view.shape))
                yield integers.to(torch.int8).numpy().tobytes() + scales.numpy().tobytes()

    sizes = [config.hidden_size, config.intermediate_size, config.num_hidden_layers, config.num_attention_heads]
    sizes += [config.num_key_value_heads, config.vocab_size * (1 if tied or version else -1), 64]
    attention, feed_forward = ("attn_q", "attn_k", "attn_v", "attn_output"), ("ffn_gate", "ffn_down", "ffn_up")
    if version:
        header = struct.pack("<Ii7iBi", 0x616B3432, version, *sizes, tied, 8 * (version == 2)).ljust(256, b"\0")
        body = pack("attn_norm", "ffn_norm", "output_norm", "token_embd", *attention, *feed_forward)
    else:
        header = struct.pack("<7i", *sizes)
        body = pack("token_embd", "attn_norm", *attention, "ffn_norm", *feed_forward, "output_norm")
        body = [*body, bytes(4 * 64 * config.head_dim)]
    path.write_bytes(b"".join([header, *body, *pack("output")]))
    return path


def write_tokenizer_bin(path, tokenizer):
    texts = [
        f"\n{text}\n" if text in ("<s>", "</s>") else text.replace("▁", " ") for text in files.tokens_of(tokenizer)
    ]
    entries = [struct.pack("<fI", -index, len(text.encode())) + text.encode() for index, text in enumerate(texts)]
    path.write_bytes(struct.pack("<I", 64) + b"".join(entries))


@pytest.mark.parametrize("version", [0, 1, 2])
@pytest.mark.parametrize("tied", [False, True])
def test_llama2c_checkpoints(tmp_path, version, tied):
    model = make_model(tmp_path, LLAMA | {"rms_norm_eps": 1e-5, "tie_word_embeddings": tied})
    path = write_llama2c(tmp_path / "stories.bin", model, version)
    assert_runs_as(path, model)

    path.write_bytes(path.read_bytes()[:-1])
    assert "is cut off" in refusal(path)[1]


def test_llama2c_tokenizers(tmp_path):
    model = make_model(tmp_path, LLAMA | {"rms_norm_eps": 1e-5})
    path = write_llama2c(tmp_path / "stories.bin", model, 0)
    assert "needs its tokenizer.bin or tok331.bin" in failure("tokenize", "-s", "a", "-m", path)

    files.sentencepiece().save(str(tmp_path / "tokenizer.json"))
    assert_tokenizes_as(files.quantize(path, tmp_path / "stories.gguf", "f32"), files.sentencepiece())

    write_tokenizer_bin(tmp_path / "tokenizer.bin", files.sentencepiece(700))
    assert "but the model has 331" in failure("tokenize", "-s", "a", "-m", path)

    write_tokenizer_bin(tmp_path / "tok331.bin", files.sentencepiece())
    assert_tokenizes_as(path, files.sentencepiece())

    converted = files.quantize(path, tmp_path / "stories.gguf", "f32")
    assert_runs_as(converted, model)
    assert_tokenizes_as(converted, files.sentencepiece())
