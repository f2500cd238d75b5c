"""Wick reads what the safetensors library reads, refuses what it refuses, and writes what it reads."""

import json
import math
import random

import pytest
import safetensors
import torch
import transformers
from files_api import UNSUPPORTED, WickError, open_weights, read_tensor, save_tensors, tensor_names, wick
from huggingface_hub import hf_hub_download, save_torch_state_dict
from safetensors.torch import load_file, save, save_file

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.uint32: "u32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
SHAPES = [(), (0,), (2, 0, 3), (7,), (33, 129), (1, 2, 1, 3, 1, 2, 1, 2)]


def described(tensor):
    data = tensor.flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return DTYPES[tensor.dtype], list(tensor.shape), data


def assert_holds(model, tensors):
    with open_weights(model) as weights:
        assert tensor_names(weights) == sorted(tensors)
        wrong = [name for name, tensor in tensors.items() if read_tensor(weights, name) != described(tensor)]
    assert not wrong


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    return {
        f'{name} "é/灯" {shape}': (torch.rand(shape) * 100).floor().to(dtype)
        for dtype, name in DTYPES.items()
        for shape in SHAPES
    }


def test_every_dtype_and_shape(tmp_path, tensors):
    save_file(tensors, tmp_path / "model.safetensors", metadata={"note": 'a "b"\n灯'})
    assert_holds(tmp_path, tensors)
    with open_weights(tmp_path) as weights:
        assert wick.wk_weights_metadata(weights, b"note").decode() == 'a "b"\n灯'


def test_shards(tmp_path, tensors):
    save_torch_state_dict(tensors, tmp_path, max_shard_size=20_000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    assert_holds(tmp_path, tensors)


# GPT-2's file has no padding after its header, so its data is not aligned.
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_weights(model):
    assert_holds(model, safetensors.torch.load_file(hf_hub_download(model, "model.safetensors")))


@pytest.mark.parametrize(("dtype", "name"), [(torch.float8_e4m3fn, "F8_E4M3"), (torch.uint16, "U16")])
def test_lacking_dtype_is_named(tmp_path, dtype, name):
    save_file({"odd": torch.ones(3).to(dtype), "plain": torch.ones(2)}, tmp_path / "model.safetensors")
    with open_weights(tmp_path) as weights:
        assert read_tensor(weights, "plain") == described(torch.ones(2))
        with pytest.raises(WickError, match=name) as caught:
            read_tensor(weights, "odd")
    assert caught.value.status == UNSUPPORTED


def test_changed_headers_get_the_same_verdict(tmp_path):
    clean = save({"a": torch.arange(6.0).view(2, 3), "b": torch.arange(10), "c": torch.ones(0, 4)}, {"k": "v"})
    header_end = 8 + int.from_bytes(clean[:8], "little")
    path = tmp_path / "model.safetensors"
    generator = random.Random(0)
    accepted = 0

    for _ in range(3000):
        changed = bytearray(clean)
        changed[generator.randrange(header_end)] = generator.choice(b'0123456789-.e ,:"[]{}x\0\xff')
        path.write_bytes(changed)
        try:
            theirs = {name: (entry["shape"], entry["data"]) for name, entry in safetensors.deserialize(bytes(changed))}
        except safetensors.SafetensorError:
            theirs = None
        try:
            with open_weights(path) as weights:
                ours = {name: read_tensor(weights, name)[1:] for name in tensor_names(weights)}
        except WickError:
            ours = None

        assert ours == theirs, bytes(changed[:header_end])
        accepted += ours is not None
    assert 50 < accepted < 2000


def test_the_library_reads_what_wick_writes(tmp_path, tensors):
    path = tmp_path / "model.safetensors"
    tensors |= {"": torch.ones(16), "line\nbreak \\ \x7f 😀": torch.ones(3, dtype=torch.float64)}
    metadata = {"note": 'a "quoted"\n灯', "": ""}
    save_tensors(path, {name: described(tensor) for name, tensor in tensors.items()}, metadata)

    loaded = load_file(path)
    assert {name: described(tensor) for name, tensor in loaded.items()} == {
        name: described(tensor) for name, tensor in tensors.items()
    }
    assert safetensors.safe_open(path, "pt").metadata() == {"format": "pt", **metadata}
    assert_holds(path, tensors)

    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    for name in tensors:
        begin, end = header[name]["data_offsets"]
        assert (start + begin) % math.gcd(end - begin, 64) == 0

    save_tensors(path, {}, {"format": "mlx"})
    assert load_file(path) == {}
    assert safetensors.safe_open(path, "pt").metadata() == {"format": "mlx"}


def test_transformers_loads_what_wick_writes(tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2
    )
    weights = transformers.LlamaForCausalLM(config).bfloat16().state_dict()
    config.save_pretrained(tmp_path)
    save_tensors(tmp_path / "model.safetensors", {name: described(tensor) for name, tensor in weights.items()})

    loaded = transformers.LlamaForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16).state_dict()
    torch.testing.assert_close(loaded, weights, rtol=0, atol=0)
