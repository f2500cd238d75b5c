"""Programs that run eagerly in PyTorch and compiled in Wick, and must give the same."""

import types

import pytest
import torch
from compile_sides import Side, numbers

import wick

SCENARIOS = []
TEMPERATURE = 1.0


def scenario(function):
    SCENARIOS.append(function)
    return function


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
def an_argument_comes_to_require_a_gradient(side):
    weight = side.random(8, tracked=True)

    def saliency(x):
        (x.requires_grad_() * weight).sin().sum().backward()
        return x.grad.abs()

    inside, outside = side.compile(saliency), side.compile(lambda x: x * 3 + (x.requires_grad_() * weight).exp())
    first, second, third, fourth = (side.random(8) for _ in range(4))
    results = [inside(x) for x in (first, second, first)]
    for x in (third, fourth, third):
        outside(x).sum().backward()
    return results, [(x, x.grad) for x in (first, second, third, fourth)], weight.grad


@scenario
def returned_objects_are_not_shared(side):
    known = types.SimpleNamespace()
    f = side.compile(lambda x: (x + 1, {1}, types.SimpleNamespace(seen=[]), known))
    sizes = []
    for call in range(3):
        _, members, record, same = f(side.random(2))
        members.add(call + 2)
        record.seen.append(call)
        sizes += [len(members), len(record.seen), same is known]
    return sizes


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
