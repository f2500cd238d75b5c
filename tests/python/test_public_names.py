"""What is public stays, is PyTorch's or is documented, and what Wick lacks says so."""

import functools
import inspect
import re
from pathlib import Path

import public_surface
import pytest
import torch
import torch.utils.checkpoint

import wick

MANUAL = (Path(__file__).resolve().parents[2] / "docs/python.md").read_text()
SURFACE = dict(public_surface.walk())


def in_pytorch(path):
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split(".")[1:], torch)


def test_the_surface_is_as_recorded():
    """A released line may only gain optional arguments. To record an addition, run public_surface.py."""
    assert public_surface.listing().splitlines() == public_surface.RECORD.read_text().splitlines()


def test_a_name_that_pytorch_lacks_is_in_the_manual():
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", MANUAL))))
    missing = []
    for path, value in SURFACE.items():
        owner, _, name = path.rpartition(".")
        is_attribute = isinstance(SURFACE.get(owner), type) and not callable(value)
        is_theirs = in_pytorch(owner) is not None and owner != "wick.Graph"  # an internal class has that name there
        if is_theirs and not hasattr(in_pytorch(owner), name) and not is_attribute:
            if not {name, name.removesuffix("_")} & documented and not isinstance(value, wick.dtype):
                missing.append(path)
    assert not missing


def test_arguments_have_pytorchs_names_and_order():
    compared, wrong = 0, []
    for path, value in SURFACE.items():
        ours, peer = public_surface.signature(value), in_pytorch(path)
        function = peer.__init__ if isinstance(peer, type) else peer
        if ours is None or not inspect.isfunction(function):
            continue
        theirs = list(inspect.signature(function).parameters.values())[isinstance(peer, type) :]
        if any(each.kind is each.VAR_POSITIONAL for each in theirs):
            continue

        compared += 1
        positional = [each.name for each in ours.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
        skip = int(bool(theirs) and theirs[0].name == "self")
        keywords = {each.name for each in ours.parameters.values() if each.kind is each.KEYWORD_ONLY}
        unknown = [name for name in keywords - {each.name for each in theirs} if f"{name}=" not in MANUAL]
        if unknown or positional[skip:] != [each.name for each in theirs[skip : len(positional)]]:
            wrong.append(f"{path}{ours}")
    assert not wrong and compared > 300, "\n".join(wrong)


def test_each_advice_is_for_something_of_pytorchs_that_wick_lacks():
    owners = [path for path, value in SURFACE.items() if inspect.ismodule(value)] + ["wick", "wick.Tensor"]
    for name, advice in wick._surface._advice.items():
        lacking = [path for path in owners if hasattr(in_pytorch(path), name) and f"{path}.{name}" not in SURFACE]
        assert lacking or name == "tensorboard", name
        for path in lacking:
            with pytest.raises(AttributeError, match=f"Wick lacks .*{name}: {re.escape(advice)}"):
                getattr(wick.ones(1) if path == "wick.Tensor" else SURFACE.get(path, wick), name)


def test_whatever_else_is_missing_says_where_to_look():
    with pytest.raises(AttributeError, match="wick.nn has no attribute 'Fold'.*docs/python.md"):
        wick.nn.Fold(2, 2)
    with pytest.raises(TypeError, match=r"Wick's clone\(\) lacks the argument 'memory_format'; it takes \(input"):
        wick.ones(1).clone(memory_format=None)
    with pytest.raises(AttributeError, match="Wick lacks Module.register_full_backward_hook: call register_hook"):
        wick.nn.ReLU().register_full_backward_hook(print)
    with wick.autocast("cpu", enabled=False):
        assert (wick.ones(1, 1) @ wick.ones(1, 1)).dtype is wick.float32
