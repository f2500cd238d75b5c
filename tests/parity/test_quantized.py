"""Quantized tensors against the gguf package, and their gradients against PyTorch."""

import copy
import os
import pickle

import gguf
import numpy as np
import pytest
import torch

import wick
from wick.nn import functional as F

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
NAMES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]

# The error of ggml_quantize_chunk (llama-cpp-python 0.3.38) on samples(), for the types that gguf cannot quantize.
GGML_ERRORS = {
    "Q2_K": (0.29806, 0.3525),
    "Q3_K": (0.15104, 0.18887),
    "Q4_K": (0.07139, 0.09222),
    "Q5_K": (0.03621, 0.04677),
    "Q6_K": (0.01789, 0.02611),
}

every_type = pytest.mark.parametrize("name", NAMES)


def dtype_of(name):
    return getattr(wick, name.lower())


def upload(values):
    return wick.tensor(values, device=DEVICE)


def download(tensor):
    return tensor.numpy(force=True)


def values_by_gguf(data, name, rows):
    with np.errstate(invalid="ignore"):
        return gguf.dequantize(np.frombuffer(data, np.uint8).reshape(rows, -1), gguf.GGMLQuantizationType[name])


def random_weight(name, rows, columns):
    weight = upload(np.random.RandomState(0).normal(size=(rows, columns)).astype(np.float32)).quantize(dtype_of(name))
    return weight, values_by_gguf(weight.tobytes(), name, rows)


def samples():
    """Normal values and ones with heavy tails, of the size of a model's weights."""
    random = np.random.RandomState(0)
    return [(0.02 * x).astype(np.float32) for x in (random.normal(size=(64, 1024)), random.standard_t(3, (64, 1024)))]


def relative_error(got, values):
    return float(np.linalg.norm(got - values) / np.linalg.norm(values))


@every_type
def test_any_bytes_give_the_values_of_gguf(name):
    dtype = dtype_of(name)
    assert (dtype.block_size, dtype.itemsize) == gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]

    data = np.random.RandomState(1).bytes(203 * 5 * dtype.itemsize)
    wanted = values_by_gguf(data, name, 203)
    numbers = ~np.isnan(wanted)
    plain = wick.from_bytes(data, dtype, wanted.shape, DEVICE)
    for tensor in (plain, plain.repack()):
        got = download(tensor.dequantize())
        assert np.array_equal(np.isnan(got), ~numbers)
        assert np.array_equal(got[numbers].view(np.uint32), wanted[numbers].view(np.uint32))
        assert tensor.tobytes() == data and tensor.nbytes == len(data)


@every_type
def test_quantizer_is_as_close_as_ggml(name):
    for index, values in enumerate(samples()):
        if name in GGML_ERRORS:
            limit = GGML_ERRORS[name][index]
        else:
            theirs = gguf.quantize(values, gguf.GGMLQuantizationType[name])
            limit = relative_error(values_by_gguf(theirs.tobytes(), name, len(values)), values)

        ours = upload(values).quantize(dtype_of(name)).tobytes()
        assert relative_error(values_by_gguf(ours, name, len(values)), values) <= limit


@every_type
def test_linear_is_within_its_bound(name):
    weight, values = random_weight(name, 40, 512)
    x = np.random.RandomState(2).standard_t(3, (9, 512)).astype(np.float32)
    moves = np.abs(x).reshape(9, -1, 32).max(-1).repeat(32, -1) / 254
    for rows in (1, 9):
        error = download(F.linear(upload(x[:rows]), weight.repack())) - x[:rows].astype(np.float64) @ values.T
        assert (np.abs(error) <= moves[:rows] @ np.abs(values).T).all()


def test_embedding():
    table, values = random_weight("Q6_K", 10, 256)
    ids = np.array([[3, 9], [0, 3]])
    assert np.array_equal(download(F.embedding(upload(ids), table)), values[ids])


def test_lora_trains_through_a_quantized_layer():
    weight, values = random_weight("Q4_K", 24, 256)
    torch.manual_seed(0)
    x, grad = torch.randn(2, 5, 256), torch.randn(2, 5, 24)
    theirs = [torch.randn(4, 256, requires_grad=True), torch.randn(256, 4, requires_grad=True)]
    ours = [upload(tensor.detach()).requires_grad_() for tensor in theirs]

    ((x + x @ theirs[0].T @ theirs[1].T) @ torch.from_numpy(values).T).backward(grad)
    F.linear(upload(x) + upload(x) @ ours[0].T @ ours[1].T, weight.repack()).backward(upload(grad))
    for got, wanted in zip(ours, theirs, strict=True):
        assert relative_error(download(got.grad), wanted.grad.numpy()) < 1e-5


def test_a_lora_module_learns_beside_a_quantized_layer():
    wick.manual_seed(0)
    base = wick.nn.Linear(64, 8, device=DEVICE)
    base.weight = wick.nn.Parameter(base.weight.quantize(wick.q4_0).repack(), requires_grad=False)
    stored = base.weight.tobytes()
    model = wick.nn.Sequential(wick.nn.LoRA(base, rank=8)).to(DEVICE)
    optimizer = wick.optim.Adam(model.parameters(), lr=0.02)
    x, target = wick.randn(6, 64, device=DEVICE), wick.randn(6, 8, device=DEVICE)

    losses = []
    for _ in range(60):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        wick.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())

    assert losses[-1] < losses[0] / 20
    assert model.half().state_dict()["0.base_layer.weight"].tobytes() == stored


def test_python_protocols():
    weight, values = random_weight("Q5_1", 4, 64)
    for other in (pickle.loads(pickle.dumps(weight.repack())), copy.deepcopy(weight), weight.data, weight.cpu()):
        assert other.dtype is wick.q5_1 and other.tobytes() == weight.tobytes()

    assert weight.is_quantized and not weight.is_floating_point()
    assert weight[1:3, 32:].tolist() == values[1:3, 32:].tolist()
    assert repr(weight).endswith("dtype=wick.q5_1)")


def test_wrong_uses_name_their_cause(tmp_path):
    weight, _ = random_weight("Q4_0", 4, 64)
    uses = {
        "dequantize it first": lambda: weight + 1,
        "use wk_dequantize": weight.float,
        "blocks of 32 values whole": lambda: weight[:, 3],
        "NumPy has no q4_0": weight.cpu().numpy,
        "q4_0": weight.requires_grad_,
        "takes 144 bytes, but 143": lambda: wick.from_bytes(bytes(143), wick.q4_0, (4, 64)),
        "which this format lacks": lambda: wick.save({"w": weight}, tmp_path / "w.safetensors"),
        "not available for q4_0": lambda: wick.to_dlpack(weight.cpu()),
    }
    for words, use in uses.items():
        with pytest.raises((RuntimeError, TypeError), match=words):
            use()
