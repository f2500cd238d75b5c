"""Wick reads what the safetensors library reads, and refuses what it refuses."""

import random

import pytest
import safetensors
import torch
from files_api import UNSUPPORTED, WickError, open_weights, read_tensor, tensor_names, wick
from huggingface_hub import hf_hub_download, save_torch_state_dict
from safetensors.torch import save, save_file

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
