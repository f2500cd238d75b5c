"""Ctrl-C and a full disk in Python.

Python raises KeyboardInterrupt as the C function that the signal met returns. So each test raises one as the Nth call
into Wick's extension returns, for every N, and then checks that the thread is as it was and the same work succeeds.
"""

import itertools
import json
import resource
import sys

import numpy as np
import pytest

import wick
from wick.utils.checkpoint import checkpoint

VALUES = np.array([[0.5, -1.0], [2.0, 0.25]], np.float32)
SLOPES = 1 - np.tanh(VALUES.astype(np.float64)) ** 2


def leaf():
    return wick.tensor(VALUES, requires_grad=True)


def gradient_through(function):
    x = leaf()
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), SLOPES, rtol=1e-5)


class Tanh(wick.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(context, gradient):
        return gradient * (1 - context.saved_tensors[0].tanh() ** 2)


def hooked(x):
    x.register_hook(lambda gradient: gradient * 1)
    return x.tanh()


def modes(_):
    with wick.no_grad(), wick.enable_grad(), wick.inference_mode():
        assert not (leaf() * 2).requires_grad
    assert not wick.no_grad()(lambda: leaf() * 2)().requires_grad


def captured(_):
    x = wick.ones(2)
    with wick.capture("cpu") as graph:
        x.add_(1 + 0 * wick.rand(2))
    graph.replay()
    assert x.tolist() == [2, 2]


def trained(_):
    x = leaf()
    optimizer = wick.optim.SGD([x], lr=1.0)
    x.sum().backward()
    optimizer.step()
    assert x.tolist() == (VALUES - 1).tolist()


def traced(folder):
    with wick.record_trace(folder / "trace.json") as trace, wick.span("part"):
        wick.nn.Tanh()(wick.ones(2))
    assert "tanh" in trace.table()

    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sorted(each["name"] for each in events if each.get("cat") == "span") == ["Tanh", "part"]


def saved(folder):
    wick.save({"x": leaf()}, folder / "x.safetensors")
    assert wick.load(folder / "x.safetensors")["x"].tolist() == VALUES.tolist()


WORK = {
    "function": lambda _: gradient_through(Tanh.apply),
    "hook": lambda _: gradient_through(hooked),
    "checkpoint": lambda _: gradient_through(lambda x: checkpoint(wick.tanh, x)),
    "compile": lambda _: gradient_through(wick.compile(lambda x: x.tanh(), device="cpu")),
    "module": lambda _: gradient_through(wick.nn.Tanh()),
    **{work.__name__: work for work in (modes, captured, trained, traced, saved)},
}


def is_interrupted(work, folder, at):
    calls = itertools.count()
    raised = []

    def watch(frame, event, function):
        owner = getattr(function, "__self__", None) if event == "c_return" else None
        if (owner is wick._C or isinstance(owner, wick.Tensor)) and next(calls) == at:
            raised.append(f"{function.__name__} in {frame.f_code.co_qualname}")
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        work(folder)
    except KeyboardInterrupt:
        return raised[0]
    finally:
        sys.setprofile(None)
    assert not raised, "the interrupt was swallowed"
    return None


@pytest.mark.parametrize("name", WORK)
def test_ctrl_c_after_each_call(tmp_path, name):
    for at in itertools.count():
        place = is_interrupted(WORK[name], tmp_path, at)
        if not place:
            break
        assert wick.is_grad_enabled() and (wick.ones(1) + 1).item() == 2, place
        WORK[name](tmp_path)
    assert at > 1


@pytest.mark.parametrize("ending", [".safetensors", ".npz", ".npy", ".checkpoint"])
def test_a_full_disk_leaves_the_earlier_file(tmp_path, ending):
    def save(size):
        if ending == ".checkpoint":
            wick.save_checkpoint(path, wick.nn.Linear(size, 1))
        else:
            wick.save(wick.rand(size) if ending == ".npy" else {"x": wick.rand(size)}, path)

    path = tmp_path / f"values{ending}"
    save(1)
    earlier = path.read_bytes()

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write {path}: .*File too large"):
            save(10_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [earlier]
