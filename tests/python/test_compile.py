"""What wick.compile fuses, when it captures, what it refuses and the memory that it takes."""

import copy
import dataclasses
import gc
import io
import pickle
import random
import threading
import types
from collections import namedtuple

import numpy
import pytest
import torch
from compile_sides import DEVICE, Side, numbers

import wick


def steps(compiled):
    """Forward and backward, of the capture that was used last."""
    return next(reversed(compiled._routines.values()))[0].steps


def counted(function):
    def call(*arguments, **options):
        marks.write(".")
        return function(*arguments, **options)

    marks = io.StringIO()
    return wick.compile(call), marks.tell


UNARY = ["tanh", "sigmoid", "neg", "abs", "relu", "sin", "square", "erf"]
BINARY = ["add", "sub", "mul", "mul", "maximum"]


def expression(seed):
    def function(*inputs):
        rng = random.Random(seed)
        values = list(inputs)
        for _ in range(8):
            other = rng.choice([*values, rng.uniform(-2, 2)])
            if rng.random() < 0.4:
                values.append(getattr(values[-1], rng.choice(UNARY))())
            else:
                values.append(getattr(values[-1], rng.choice(BINARY[: 4 + (not isinstance(other, float))]))(other))
        return values[-1]

    return function


@pytest.mark.parametrize("seed", range(40 if DEVICE == "cpu" else 6))
def test_random_expressions_fuse_and_agree(seed):
    def run(side, function):
        inputs = [side.random(*shape, tracked=True) for shape in ((16,), (6, 1), (6, 16), (6, 16))]
        result = function(*inputs)
        result.backward(side.random(6, 16))
        return numbers([result, [each.grad for each in inputs]])

    compiled = wick.compile(expression(seed))
    fused = run(Side(wick), compiled)
    assert steps(compiled)[0] == 1
    assert fused == run(Side(wick), expression(seed))
    assert fused == pytest.approx(run(Side(torch), expression(seed)), rel=1e-4, abs=1e-5)


def test_a_backward_pass_is_one_step():
    side = Side(wick)
    f = wick.compile(lambda x, y: ((x * y).sigmoid() * x - y).tanh() * 3)
    f(side.random(8, tracked=True), side.random(8, tracked=True))
    assert steps(f) == (1, 1)


def test_it_captures_once_for_each_kind_of_arguments():
    side = Side(wick)
    f, captures = counted(lambda x, scale=1: x * scale)
    kinds = [
        lambda: f(side.random(4, 4)),
        lambda: f(side.random(4, 5)),
        lambda: f(side.random(4, 4).T),
        lambda: f(side.random(4, 4).half()),
        lambda: f(side.random(4, 4, tracked=True)),
        wick.no_grad()(lambda: f(side.random(4, 4))),
        *(lambda scale=scale: f(side.random(4, 4), scale=scale) for scale in (1, 1.0, 0.0, -0.0, float("nan"))),
    ]
    for _ in range(3):
        for kind in kinds:
            kind()
    assert captures() == len(kinds)


def test_what_the_function_does_not_name_causes_no_capture():
    side = Side(wick)
    model, config = side.network(), types.SimpleNamespace(scale=2.0, sum=0)
    model.history = []
    f, captures = counted(lambda x: model(x).sum() * config.scale * numpy.prod([1, 2]).item())
    for config.sum in range(3):
        config.scale = float("2")
        model.history.append(f(side.random(5, 8)))
    assert captures() == 1


def test_the_cache_is_bounded_and_holds_no_memory():
    x = Side(wick).random(4096)
    gc.collect()
    before = wick.memory_stats(DEVICE)["used"]
    f, captures = counted(lambda x, n: (x * n).cumsum(0) + 1)
    for n in (*range(100), 99, 40, 0):
        f(x, n)
    assert (captures(), len(f._routines), wick.memory_stats(DEVICE)["used"]) == (101, 64, before)


def test_nested_arguments_and_results():
    Pair = namedtuple("Pair", "a b")

    @dataclasses.dataclass(frozen=True)
    class Box:
        held: object

    @wick.compile(device=DEVICE)
    def f(pair, *, extra):
        total = pair.a + pair.b[0] * extra["box"].held
        return {"total": Box(total), "more": [Pair(total, None), extra["word"]]}

    for n in (1.0, 2.0):
        x = wick.full((2,), n, device=DEVICE)
        result = f(Pair(x, [x + 1]), extra={"box": Box(x + 2), "word": "yes"})
        assert result["total"].held.tolist() == [n + (n + 1) * (n + 2)] * 2
        assert result["more"][0].a is result["total"].held and result["more"][1] == "yes"


def test_borrowed_memory_may_start_anywhere():
    values = numpy.arange(12, dtype="float32")
    f = wick.compile(lambda x: (x[1:], (x * x).sum()))
    for start in range(6):
        x = wick.from_numpy(values[start : start + 3]).requires_grad_()
        rest, total = f(x)
        total.backward()
        assert (rest.tolist(), x.grad.tolist()) == ([start + 1, start + 2], [2 * start, 2 * start + 2, 2 * start + 4])


def test_each_call_draws_new_numbers():
    def draws(function):
        wick.manual_seed(1)
        return [function(wick.ones(64, device=DEVICE)).tolist() for _ in range(3)]

    dropped = draws(wick.compile(wick.nn.Dropout(0.5)))
    assert dropped == draws(wick.nn.Dropout(0.5)) and dropped[0] != dropped[1]


def test_a_module_can_be_copied_and_pickled():
    side = Side(wick)
    plain, x = side.network().eval(), side.random(5, 8)
    model = wick.compile(plain)
    assert isinstance(model, wick.nn.Sequential)

    expected = plain(x).tolist()
    others = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    plain[0].weight.data.zero_()
    assert [other(x).tolist() for other in others] == [expected] * 2 and model(x).tolist() != expected


def test_threads_share_a_function():
    f = wick.compile(lambda x: (x * 2).cumsum(0) + 1)
    found = {}

    def work(n):
        found[n] = {f(wick.full((4096,), float(n), device=DEVICE))[-1].item() for _ in range(30)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {n: {8192 * n + 1} for n in range(4)}


@pytest.mark.parametrize("read", [float, bool, repr, wick.Tensor.tolist, lambda x: x.numpy(force=True)])
def test_reading_a_value_is_an_error(read):
    x = wick.ones(1, device=DEVICE)
    with pytest.raises((RuntimeError, BufferError), match="during a capture"):
        wick.compile(lambda x: read(x + 1))(x)
    with pytest.raises((RuntimeError, BufferError), match="during a capture"), wick.capture(DEVICE):
        read(x + 1)
    assert wick.compile(lambda x: x + 1)(x).item() == 2


def test_what_cannot_be_captured_is_refused():
    side = Side(wick)
    x, weight = side.random(8), side.random(8, tracked=True)
    derived = weight * 2
    refusals = {
        "pass a clone": lambda: wick.compile(lambda a, b: a.add_(b))(x[1:], x[:-1]),
        "shares memory": lambda: wick.compile(lambda a: x.mul_(2) + a)(x),
        "pass that as an argument": lambda: wick.compile(lambda a: a * derived)(x),
        "change an argument in place": lambda: wick.compile(lambda a: a.mul_(2))(derived),
        "an argument's history": lambda: wick.compile(lambda a: a.sum().backward())(derived),
        "changes a list": lambda: wick.compile(lambda a: a.append(a[0] + 1))([x]),
        "an argument's data": lambda: wick.compile(lambda a: setattr(a, "data", a * 2))(x),
        "can stop requiring": lambda: wick.compile(lambda a: a.requires_grad_(False))(x.clone().requires_grad_()),
        "during a capture": lambda: wick.compile(lambda: (setattr(x, "data", x * 2), x.sum().item()))(),
    }
    values = x.tolist()
    for words, attempt in refusals.items():
        with pytest.raises(RuntimeError, match=words):
            attempt()
    with pytest.raises(TypeError, match="ndarray"):
        wick.compile(lambda a: a)(numpy.ones(2))
    assert x.tolist() == values and weight.grad is None


def test_a_backward_pass_checks_what_was_saved():
    side = Side(wick)
    x, weight = side.random(8, tracked=True), side.random(8)
    f = wick.compile(lambda x: (x * weight).sin().sum())

    loss = f(x)
    loss.backward()
    with pytest.raises(RuntimeError, match="freed by an earlier backward pass"):
        loss.backward()

    loss = f(x)
    weight.add_(1)
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_a_graph_with_more_results_than_the_plan_searches():
    def work(start):
        x, kept = start, []
        for turn in range(1500):
            x = (x.cumsum(0) * 0.01).sin() + x.flip(0) if turn % 3 else wick.cat([x[:5].sin(), x[5:]])
            kept += [x.sum(), x * 2] if turn % 100 == 0 else []
        x.sum().backward()
        return kept, x, start.grad

    first, second = (wick.linspace(-1, 1, 12).requires_grad_() for _ in range(2))
    with wick.capture("cpu") as graph:
        captured = work(first)
    graph.replay()
    assert graph.steps > 8192 and numbers(captured) == numbers(work(second))


def test_a_backward_pass_frees_what_was_saved_as_it_goes():
    side = Side(wick)
    model = wick.nn.Sequential(*(layer for _ in range(6) for layer in (wick.nn.Linear(64, 64), wick.nn.GELU())))
    model, x = model.to(DEVICE), side.random(128, 64)

    def peak(function):
        gc.collect()
        model.zero_grad()
        wick.reset_peak_memory_stats(DEVICE)
        function(x).square().mean().backward()
        return wick.memory_stats(DEVICE)["peak"]

    held_gradient = 4 * x.numel()
    assert peak(wick.compile(model)) <= peak(model) + held_gradient
