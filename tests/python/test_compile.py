"""wick.compile. Most scenarios run eagerly in PyTorch and compiled in Wick, and must give the same."""

import copy
import dataclasses
import gc
import io
import os
import pickle
import random
import threading
import types
from collections import namedtuple

import numpy
import pytest
import torch

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
SCENARIOS = []
TEMPERATURE = 1.0


class Side:
    def __init__(self, library):
        self.T = library
        self.device = DEVICE if library is wick else "cpu"
        self.compile = wick.compile if library is wick else lambda function: function
        self.rng = numpy.random.default_rng(0)

    def random(self, *shape, tracked=False):
        values = self.rng.standard_normal(shape).astype("float32")
        return self.T.tensor(values, device=self.device, requires_grad=tracked)

    def network(self):
        nn = self.T.nn
        model = nn.Sequential(nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 4))
        for parameter in model.to(self.device).parameters():
            parameter.data.copy_(self.random(*parameter.shape) / 3)
        return model


def scenario(function):
    SCENARIOS.append(function)
    return function


def numbers(value):
    if isinstance(value, torch.Tensor | wick.Tensor):
        return [*value.shape, value.requires_grad, *value.flatten().tolist()]
    if isinstance(value, tuple | list):
        return [number for item in value for number in numbers(item)]
    return [-99 if value is None else value]


def steps(compiled):
    """Forward and backward, of the capture that was used last."""
    return next(reversed(compiled._routines.values()))[0].steps


def counted(function):
    def call(*arguments, **options):
        marks.write(".")
        return function(*arguments, **options)

    marks = io.StringIO()
    return wick.compile(call), marks.tell


@scenario
def results_outlive_later_calls(side):
    f = side.compile(lambda x, y: (x * y + 1).tanh())
    return [f(side.random(3, 8), side.random(8)) for _ in range(3)]


@scenario
def views_as_arguments_and_results(side):
    f = side.compile(lambda x: (x[1:], (x * 2 + 1).T, x))
    whole = side.random(6, 12)
    results = [f(part) for part in (whole[:2], whole[2:4], whole[4:, 1:], whole.T, whole[:0], whole[0].expand(3, 12))]
    whole.mul_(3)
    return results


@scenario
def arguments_change_in_place(side):
    f = side.compile(lambda x, y: x.add_(y).mul_(2))
    x, y = side.random(2, 8)
    return f(x, y) is x, f(x, x).clone(), f(x, y), x


@scenario
def constants_are_made_anew(side):
    f = side.compile(lambda x: side.T.tensor([1.0, 2.0], device=side.device).add_(x))
    return [f(side.random(2)) for _ in range(3)]


@scenario
def gradients_of_several_calls_in_flight(side):
    weight = side.random(8, tracked=True)
    weight.register_hook(lambda gradient: gradient * 2)
    f = side.compile(lambda x, unused: ((x * weight).sigmoid() * x, x.exp().sum(), x.argmax()))
    x, y, unused = (side.random(3, 8, tracked=True) for _ in range(3))

    first, second = f(x, unused), f(y * 2, unused)
    loss = (first[0] * second[0]).sum() + second[1] + f(first[0], unused)[0].T[0].sum()
    loss.backward(retain_graph=True)
    loss.backward()
    return first, second, x.grad, y.grad, unused.grad, weight.grad


@scenario
def a_module_trains_and_evaluates(side):
    plain = side.network()
    model = side.compile(plain)
    optimizer = side.T.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    results = []
    for turn in range(6):
        plain.train(turn % 3 != 2)
        plain[0].weight.requires_grad_(turn != 0)
        optimizer.zero_grad()
        results.append(model(side.random(5, 8)).square().mean())
        results[-1].backward()
        optimizer.step()

    plain[3].bias = side.T.nn.Parameter(side.random(4))
    plain[3].weight.data = side.random(4, 16)
    return results, model(side.random(5, 8)), list(model.state_dict().values())


def training(side, order):
    model = side.network()
    optimizer = side.T.optim.AdamW(model.parameters(), lr=0.01)
    schedule = side.T.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @side.compile
    def step(x, y):
        if order == "first":
            optimizer.zero_grad()
        loss = side.T.nn.functional.mse_loss(model(x), y)
        loss.backward()
        if order != "outside":
            optimizer.step()
        if order == "last":
            optimizer.zero_grad()
        return loss

    losses = []
    for turn in range(6):
        losses.append(step(side.random(5, 8), side.random(5, 4)))
        if order == "outside" and turn % 3 == 1:
            optimizer.step()
            optimizer.zero_grad()
        if turn > 1:
            schedule.step()

    if side.T is wick:
        assert sum(map(len, step._routines.values())) == (2 if order == "outside" else 1)
    return losses, [(each, each.grad) for each in model.parameters()]


@scenario
def a_whole_step_is_one_capture(side):
    return [training(side, order) for order in ("first", "last", "outside")]


@scenario
def an_optimizer_gains_parameters(side):
    first, second = side.random(8, tracked=True), side.random(8, tracked=True)
    optimizer = side.T.optim.Adam([first], lr=0.1)

    def step(x):
        optimizer.zero_grad()
        (first * x + second).square().sum().backward()
        optimizer.step()

    compiled = side.compile(step)
    compiled(side.random(8))
    optimizer.add_param_group({"params": [second]})
    for function in (step, compiled, compiled):
        function(side.random(8))
    return first, second


@scenario
def a_backward_pass_inside_reaches_the_arguments(side):
    def step(x, weight):
        (x * weight).sin().sum().backward()
        optimizer.step()
        return x.grad * 2

    x, weight = side.random(8, tracked=True), side.random(8, tracked=True)
    optimizer = side.T.optim.SGD([weight], lr=0.1)
    f = side.compile(step)
    return [f(each, weight) for each in (x, x, side.random(8, tracked=True), x)], x.grad, weight


@scenario
def state_that_the_function_stores(side):
    class Average(side.T.nn.Module):
        def forward(self, x):
            self.total = getattr(self, "total", 0) * 0.9 + x
            seen.append(x.exp())
            return self.total * 2

    seen = []
    model = side.compile(Average())
    return [model(side.random(8)) for _ in range(4)], seen, model.total


@scenario
def an_optimizer_written_in_python(side):
    class Counting(side.T.optim.Optimizer):
        def step(self):
            state = self.state[weight]
            state["step"] = state.get("step", 0) + 1
            state.setdefault("sum", side.T.zeros_like(weight)).add_(weight.grad)
            weight.data.sub_(state["sum"] * (self.param_groups[0]["lr"] / state["step"]))

    weight = side.random(8, tracked=True)
    optimizer = Counting([weight], {"lr": 0.1})

    @side.compile
    def step(x):
        optimizer.zero_grad()
        (weight * x).square().sum().backward()
        optimizer.step()

    for _ in range(4):
        step(side.random(8))
    return weight


@scenario
def variables_that_are_bound_again(side):
    class Scaler:
        factor = 1

        @side.compile
        def apply(self, x):
            return shifted(x * self.factor)

    shifted = side.compile(lambda x: x + shift)
    scaler, results = Scaler(), []
    for scaler.factor, shift in ((2, 1.0), (2, 3.0), (4, 3.0), (4, side.random(8))):
        results.append(scaler.apply(side.random(8)) - shift / 2)
    return results


@scenario
def state_that_the_function_counts_or_swaps(side):
    class Decoder(side.T.nn.Module):
        def __init__(self):
            super().__init__()
            self.position = 0
            self.register_buffer("table", side.random(8, 4))

        def forward(self, x):
            self.position += 1
            self.calls = getattr(self, "calls", 0) + 1
            return x + self.table[self.position]

    @side.compile
    def relax(x):
        nonlocal old, new
        new.copy_(old * 0.5 + x)
        old, new = new, old

    old, new, model, results = side.random(4), side.random(4), side.compile(Decoder()), []
    for turn in range(6):
        if turn == 3:
            model.position = 0
        results.append(model(side.random(4)))
        relax(side.random(4))
    return results, model.position, model.calls, old, new


@scenario
def a_step_sets_the_learning_rate(side):
    weight = side.random(8, tracked=True)
    optimizer = side.T.optim.SGD([weight], lr=0.1)

    @side.compile
    def step(x, rate):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        (weight * x).square().sum().backward()
        optimizer.step()

    for rate in (0.1, 0.1, 0.01, 0.01, 0.1, 0.01):
        step(side.random(8), rate)
    return weight


@scenario
def settings_change_wherever_they_are_kept(side):
    class Slotted:
        __slots__ = ("value",)

    class Model(side.T.nn.Module):
        power = 1

        @property
        def shift(self):
            return self.config.inner.shift

        def scaled(self, x):
            return x * self.scales[0] / TEMPERATURE

        def forward(self, x):
            x = self.scaled(x) ** self.power + self.shift + tensors[0] * table["gain"] + slotted.value + settings.bias
            return -x if "negate" in flags else x

    plain, slotted, settings = Model(), Slotted(), types.ModuleType("settings")
    plain.config, plain.scales = types.SimpleNamespace(inner=types.SimpleNamespace(shift=0)), [1]
    slotted.value = settings.bias = 0
    tensors, table, flags, hooked = [side.random(4)], {"gain": 1}, set(), [1]
    plain.register_forward_hook(lambda module, inputs, output: output * hooked[0])
    changes = [
        lambda: globals().update(TEMPERATURE=1.0),
        lambda: globals().update(TEMPERATURE=2.0),
        lambda: setattr(Model, "power", 2),
        lambda: setattr(plain, "power", 3),
        lambda: setattr(plain.config.inner, "shift", 1),
        lambda: setattr(slotted, "value", 2),
        lambda: setattr(settings, "bias", 3),
        lambda: plain.scales.insert(0, 2),
        lambda: tensors.__setitem__(0, side.random(4)),
        lambda: table.update(gain=2),
        lambda: flags.add("negate"),
        lambda: hooked.__setitem__(0, 2),
    ]
    model, x, results = side.compile(plain), side.random(4), []
    for change in changes:
        change()
        results += model(x), model(x)
    return results


@scenario
def hooks_come_and_go(side):
    x, weight = side.random(8, tracked=True), side.random(8, tracked=True)
    step = side.compile(lambda x: (x * weight).sin().sum().backward())
    step(x), step(x)
    for tensor in (weight, x):
        with tensor.register_hook(lambda gradient: gradient * 3):
            step(x)
        step(x)
    return x.grad, weight.grad


@scenario
def the_function_enables_recording(side):
    x, weight = side.random(8, tracked=True), side.random(8, tracked=True)
    f, plain = side.compile(side.T.enable_grad()(lambda x: x * weight)), side.compile(lambda x: x * weight)
    with side.T.no_grad():
        results = f(x), f(x), plain(x)
    sum(results).square().sum().backward()
    return results, x.grad, weight.grad


@scenario
def data_is_assigned(side):
    weight = side.random(8, tracked=True)

    @side.compile
    def step(x):
        (weight * x).square().sum().backward()
        weight.grad.data = weight.grad.data.clamp(-1, 1)
        weight.data = weight.data - weight.grad * 0.1

    for _ in range(3):
        step(side.random(8))
    return weight, weight.grad


@scenario
def checkpoints_inside_and_outside(side):
    import torch.utils.checkpoint  # noqa: F401

    def checkpoint(function, x):
        return side.T.utils.checkpoint.checkpoint(function, x, use_reentrant=False)

    inner = side.compile(lambda x: (x * x).sin())
    x = side.random(8, tracked=True)
    checkpoint(inner, side.compile(lambda x: checkpoint(inner, x) * x)(x)).sum().backward()
    return x.grad


@pytest.mark.parametrize("function", SCENARIOS, ids=lambda function: function.__name__)
def test_as_in_pytorch(function):
    assert numbers(function(Side(wick))) == pytest.approx(numbers(function(Side(torch))), rel=1e-4, abs=1e-5)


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
