"""What torch.save writes reads as torch.load reads it, and anything but tensors and plain data is refused by name."""

import argparse
import collections
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
import transformers
from files_api import CORRUPT, UNSUPPORTED, WickError, open_weights, read_tensor, tensor_names
from files_api import wick as library

import wick

FORMS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])
DTYPES = "bool uint8 int8 int16 int32 uint32 int64 float16 bfloat16 float32 float64".split()


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "saved.pth"


def save(value, path, zipped=True, protocol=2):
    torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return path


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert str(ours.dtype).split(".")[1] == str(theirs.dtype).split(".")[1]
        assert tuple(ours.shape) == theirs.shape
        assert ours.tolist() == theirs.tolist()
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list) == isinstance(theirs, list)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.dtype | torch.device):
        assert ours == str(theirs)
    else:
        assert ours == theirs and isinstance(ours, float) == isinstance(theirs, float)


def assert_loads_alike(path):
    assert_same(wick.load(path), torch.load(path, weights_only=False))


def refusal(path):
    with pytest.raises(WickError) as caught, open_weights(path):
        pass
    assert str(path) in str(caught.value)
    return caught.value.status, str(caught.value)


def views():
    base = torch.randn(4, 5, 6)
    marked = torch.randn(2)
    marked.note = "an attribute"
    noted = torch.nn.Parameter(torch.randn(2))
    noted.other = torch.ones(3)
    return {
        "base": base,
        "again": base,
        "row": base[2],
        "turned": base.permute(2, 0, 1),
        "stepped": base[1:, ::2, 3:5],
        "spread": base[1, 2].expand(3, 6),
        "windows": base.flatten().unfold(0, 4, 2),
        "column": base[:1, :, 2:3],
        "scalar": base[3, 4, 5],
        "empty": base[4:],
        "nothing": torch.empty(0, 3),
        "channels-last": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "parameter": torch.nn.Parameter(base[1]),
        "marked": marked,
        "noted": noted,
        "naïve ✓": torch.randn((1, 2) * 4),
    }


def training_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    model(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    return {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3, "name": 'a "run"\n'}


PLAIN = {
    "numbers": [0, 255, 256, 65536, -1, -129, 2**31, -(2**63), 2**63, -(10**40), 1.0, 0.1, float("inf"), True, None],
    "tuples": [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4), torch.Size([2, 3])],
    "sets": [{1, 2}, frozenset("a"), set()],
    "bytes": [b"", b"\0\xff", bytearray(b"\x80a"), bytes(300)],
    "keys": {1: 2, -3: 4, (1, 2): 5, None: 6, 0.5: 7, "": 8, "a\0b": 9, "k" * 2000: 10},
    "alike": {1: "a", "1": "b", "c.d": 2, "c": {"d": 3}},
    "torch": [torch.float16, torch.device("cpu"), torch.device("cuda:1")],
    "milestones": collections.Counter([3, 3, 5]),
    "long": [[index] for index in range(1200)],
}


@FORMS
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_views_dtypes_and_containers(path, zipped, protocol):
    # torch.load cannot read uint32 from the older form.
    typed = {name: (torch.rand(3, 3) * 9).round().to(getattr(torch, name)).T[1:] for name in DTYPES}
    if not zipped:
        del typed["uint32"]
    for value in views(), typed, training_state(), PLAIN, torch.randn(3), [torch.ones(1), (torch.zeros(2),)], {}:
        assert_loads_alike(save(value, path, zipped, protocol))


def test_names_and_metadata(path):
    state = training_state()
    with open_weights(save(state, path)) as weights:
        moments = [f"optimizer.state.{i}.{name}" for i in range(4) for name in ("exp_avg", "exp_avg_sq", "step")]
        assert tensor_names(weights) == sorted(moments + [f"state_dict.{name}" for name in state["state_dict"]])
        assert library.wk_weights_metadata(weights, b"epoch") == b"3"
        assert library.wk_weights_metadata(weights, b"name") == b'a "run"\n'
        assert library.wk_weights_metadata(weights, b"optimizer.param_groups.0.lr") == b"0.001"
    with open_weights(save(torch.ones(1), path)) as weights:
        assert tensor_names(weights) == ["tensor"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
def test_tensors_are_private_mappings(path):
    base = torch.randn(50, 40)
    loaded = wick.load(save({"base": base, "turned": base.T}, path), mmap=True)
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines if line.endswith(str(path))]
    for tensor in loaded.values():
        assert any(start <= tensor.data_ptr() < end for start, end in spans)

    loaded["turned"].zero_()
    assert_same([loaded["base"], wick.load(path)["turned"]], [base, base.T])


def test_loaded_tensors_outlive_the_next_save(path):
    loaded = wick.load(save(torch.ones(5000), path))
    save(torch.zeros(1), path)
    assert loaded.sum().item() == 5000


@pytest.mark.parametrize("name", ["complex64", "complex128", "float8_e4m3fn", "float8_e5m2", "uint16", "negated f32"])
def test_a_dtype_that_wick_lacks_fails_only_when_asked_for(path, name):
    odd = torch.ones(3)._neg_view() if " " in name else torch.ones(3).to(getattr(torch, name))
    with open_weights(save({"odd": odd, "plain": torch.ones(1)}, path)) as weights:
        assert library.wk_weights_bytes(weights, b"odd") == odd.nbytes
        assert read_tensor(weights, "plain") == ("f32", [1], struct.pack("f", 1))
        with pytest.raises(WickError, match=f"'odd' has dtype {name},"):
            read_tensor(weights, "odd")


def rezip(path, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        entries = {name: change(name.split("/", 1)[1], archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.comment = b"zipped again"
        for folder in "saved", "__MACOSX":
            archive.mkdir(folder)
        for name, data in entries.items():
            if data is not None:
                with archive.open(name, "w", force_zip64=zipfile.ZIP64_LIMIT == 1) as entry:
                    entry.write(data)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64_from", [2**31, 1])
def test_an_archive_that_was_zipped_again(path, method, zip64_from, monkeypatch):
    expected = torch.load(save(views(), path))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    assert_same(wick.load(rezip(path, method=method)), expected)


def test_big_endian(path):
    def swap(name, data):
        if name.startswith("data/"):
            return numpy.frombuffer(data, "u4").byteswap().tobytes()
        return b"big" if name == "byteorder" else data

    expected = views()
    assert_same(wick.load(rezip(save(expected, path), swap)), expected)


class Command:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@FORMS
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.filterwarnings("ignore:.*(TypedStorage|quantized|Sparse)")
def test_anything_else_is_refused_by_name(path, zipped, protocol):
    loop = []
    loop.append(loop)
    doubling = [0]
    for _ in range(40):
        doubling = [doubling, doubling]

    for value, words in [
        (Command(str(path.with_name("made"))), "posix.mkdir"),
        (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear" if zipped else "needs torch.nn."),
        (argparse.Namespace(), "argparse.Namespace"),
        (numpy.float64(1), "multiarray.scalar"),
        (torch.eye(2).to_sparse(), "_rebuild_sparse_tensor"),
        (torch.ones(1, device="meta"), "_rebuild_meta_tensor_no_storage"),
        (torch.ones(1).storage(), "a storage that is not in a tensor, at 'inner'"),
        (torch.ones([1] * 9), "more than 8 axes"),
        (torch.ones(1).expand(2**20, 2**20), "1 TiB"),
        ({"k" * 1024: torch.ones(1)}, "1023 bytes"),
        (loop, "holds itself"),
        *[(doubling, "128 MiB")] * (zipped and protocol == 2),
    ]:
        status, message = refusal(save({"inner": value}, path, zipped, protocol))
        assert status == UNSUPPORTED and words in message
    assert not path.with_name("made").exists()


def test_other_files_are_named(path):
    path.write_bytes(pickle.dumps({"a": 1}))
    assert "a pickle that torch.save did not write" in refusal(path)[1]

    with zipfile.ZipFile(save({}, path), "a") as archive:
        archive.writestr("saved/constants.pkl", b"")
    assert "TorchScript" in refusal(path)[1]

    numpy.savez(path.with_suffix(".npz"), a=[1])
    assert "name it .npz" in refusal(path.with_suffix(".npz").rename(path))[1]

    assert "two tensors called 'a.b'" in refusal(save({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, path))[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda name, data: None if name == "data/0" else data, "has no storage in the file"),
        (lambda name, data: data[:-1] if name == "data/0" else data, "smaller than it says"),
        (lambda name, data: data.replace(b"K\x05K\x07\x86", b"K\x06K\x07\x86"), "past the end of its storage"),
        (lambda name, data: data.replace(b"K\x07K\x01\x86", b"K\x07K\x02\x86"), "past the end of its storage"),
        (lambda name, data: data.replace(b"QK\x00", b"QK\x01"), "past the end of its storage"),
        (lambda name, data: data.replace(b"QK\x00", b"Q\x8a\x08" + b"\x7f" * 8), "past the end of its storage"),
        (lambda name, data: data.replace(b"K\x07K\x01\x86", b"J\xff\xff\xff\xffK\x01\x86"), "wrong sizes or strides"),
    ],
)
def test_a_tensor_must_lie_in_its_storage(path, change, words):
    status, message = refusal(rezip(save({"weight": torch.ones(5, 7)}, path), change))
    assert status == CORRUPT and "tensor 'weight'" in message and words in message


def test_the_commands_read_such_models(tmp_path, build):
    def run(*arguments):
        done = subprocess.run([build / "wick", *arguments, "--json"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def results(model):
        run("quantize", "-m", model, "--type", "Q8_0", "--threads", "1", "-o", tmp_path / "out.gguf")
        tokens = run("generate", "-m", model, "--prompt", "a", "--temperature=0", "--max-tokens=8", "--threads=1")
        return tokens["tokens"], (tmp_path / "out.gguf").read_bytes()

    folder = tmp_path / "model"
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=320, n_embd=32, n_layer=1, n_head=2, n_positions=16, initializer_range=1.0
    )
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text('{"a": 0, "b": 1, "ab": 2}')
    (folder / "merges.txt").write_text("a b\n")
    expected = results(folder)

    # Models that were converted from TensorFlow have such strides.
    state = {name: each.T.contiguous().T if each.ndim == 2 else each for name, each in model.state_dict().items()}
    state["lm_head.weight"] = state["transformer.wte.weight"]
    single = save(state, folder / "pytorch_model.bin")
    for prefer, name in (False, b"safetensors"), (True, b"pytorch"):
        with open_weights(folder, prefer_pytorch=prefer) as weights:
            assert library.wk_weights_format(weights) == name

    (folder / "model.safetensors").unlink()
    assert results(folder) == expected
    listing = run("inspect", single.rename(folder / "step-9.pt"))
    assert listing["format"] == "pytorch" and listing["metadata"] == {}
    assert {each["name"]: tuple(each["shape"]) for each in listing["tensors"]} == {n: t.shape for n, t in state.items()}

    del state["lm_head.weight"]
    shards = {name: f"part-{index % 2}.bin" for index, name in enumerate(state)}
    for index in 0, 1:
        save(dict(list(state.items())[index::2]), folder / f"part-{index}.bin", zipped=bool(index))
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert results(folder) == expected
    assert_same(wick.load(folder / "pytorch_model.bin.index.json"), dict(sorted(state.items())))


@pytest.mark.slow
def test_a_file_past_4_gib(path):
    large = torch.zeros(2**32 + 8, dtype=torch.uint8)
    large[-3:] = torch.tensor([1, 2, 3])
    try:
        loaded = wick.load(save({"large": large, "end": large[-4:], "after": torch.arange(3)}, path))
        assert loaded["large"][-4:].tolist() == loaded["end"].tolist() == [0, 1, 2, 3]
        assert loaded["after"].tolist() == [0, 1, 2]
    finally:
        path.unlink()
