"""The tree of modules, capturing from Python, nested files and checkpoints."""

import copy
import json
import pickle
from collections import OrderedDict
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
import torch

import wick
from wick import nn, optim


class Net(nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.gain = nn.Parameter(wick.ones(1))
        self.body = nn.Sequential(OrderedDict(up=nn.Linear(2, width), norm=nn.BatchNorm1d(width), drop=nn.Dropout()))
        self.heads = nn.ModuleDict({"a": nn.Linear(width, 2), "b": nn.Linear(width, 2, bias=False)})
        self.heads["b"].weight = self.heads["a"].weight
        self.register_buffer("scratch", wick.zeros(2), persistent=False)

    def forward(self, x):
        hidden = self.body(x)
        return sum(head(hidden) for head in self.heads.values()) * self.gain


def values(model):
    return {name: each.tolist() for name, each in model.state_dict().items()}


def test_names_and_tied_weights():
    net = Net()
    parameters = [
        "gain",
        "body.up.weight",
        "body.up.bias",
        "body.norm.weight",
        "body.norm.bias",
        "heads.a.weight",
        "heads.a.bias",
    ]
    assert [name for name, _ in net.named_parameters()] == parameters
    assert len(net.state_dict()) == len(parameters) + 4 and "scratch" in dict(net.named_buffers())
    assert net.get_parameter("heads.b.weight") is net.heads["a"].weight
    assert "(up): Linear(in_features=2, out_features=3, bias=True)" in repr(net)

    for clone in copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert values(clone) == values(net) and clone.gain.data_ptr() != net.gain.data_ptr()
        assert type(clone.gain) is nn.Parameter and clone.gain.requires_grad
        assert clone.heads["a"].weight is clone.heads["b"].weight


def test_casts_keep_the_parameters_and_their_gradients():
    net = Net()
    gain = net.gain
    net(wick.randn(4, 2)).sum().backward()
    assert net.half().gain is gain and gain.dtype is gain.grad.dtype is net.scratch.dtype is wick.float16
    assert net.body.norm.num_batches_tracked.dtype is wick.int64 and gain.is_leaf
    assert not any(each.training for each in net.eval().modules())


def test_containers_and_hooks():
    first, second, third = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.Sequential(first, third).insert(1, second)
    assert list(layers[1:]) == [second, third] and layers.pop(0) is first and dir(layers)[:2] == ["0", "1"]
    assert list(nn.ModuleList([first]) + [second]) == [first, second]
    assert list(nn.ParameterList([wick.ones(1)]).state_dict()) == ["0"]

    with first.register_forward_pre_hook(lambda _, x: -x[0]), first.register_forward_hook(lambda _, x, y: y + x[0]):
        assert first(wick.tensor([-1.0, 1])).tolist() == [2, -1]
    assert first(wick.tensor([-1.0, 1])).tolist() == [0, 1]


@pytest.mark.parametrize(
    "code, error, words",
    [
        ("net.gain = wick.ones(1)", TypeError, "must be a Parameter"),
        ("net.add_module('a.b', nn.ReLU())", KeyError, "has a dot"),
        ("net.to(wick.int32)", TypeError, "floats"),
        ("nn.Module()(1)", NotImplementedError, "does not define forward"),
        ("net.load_state_dict({**Net().state_dict(), 'heads.a.bias': wick.ones(3)})", RuntimeError, "size mismatch"),
        ("net.load_state_dict({'gain': wick.zeros(1), 'x': wick.ones(3)})", RuntimeError, "(?s)Missing.*Unexpected"),
        ("optim.SGD(net.parameters(), -1)", ValueError, "lr cannot be -1"),
        ("optim.SGD([net.gain * 2])", ValueError, "not a leaf"),
        ("optim.SGD([{'params': net.gain}, {'params': net.gain}])", ValueError, "more than one group"),
        ("optim.Adam(net.parameters(), amsgrad=True)", NotImplementedError, "amsgrad"),
        ("optim.Adam(net.parameters(), momentum=1)", TypeError, "momentum"),
        ("optim.Adam(Net().double().parameters())", NotImplementedError, "f64"),
        ("nn.LSTM(2, 3)(wick.ones(4, 1, 5))", RuntimeError, "weight_ih must be"),
        ("with wick.capture('cpu'): optim.SGD(net.parameters())", RuntimeError, "before the capture"),
        ("with wick.capture('cpu'): net.gain.item()", RuntimeError, "during a capture"),
    ],
)
def test_a_refusal_changes_nothing(code, error, words):
    net = Net()
    before = values(net)
    with pytest.raises(error, match=words):
        exec(code, globals(), {"net": net})
    assert values(net) == before


def test_an_optimizer_written_in_python():
    class Signs(optim.Optimizer):
        @wick.no_grad()
        def step(self):
            for group in self.param_groups:
                for each in group["params"]:
                    self.state[each]["seen"] = self.state[each].get("seen", 0) + each.grad
                    each -= group["lr"] * each.grad.sign()

    weight = nn.Parameter(wick.ones(1))
    optimizer, scaler = Signs([weight], {"lr": 0.25}), wick.amp.GradScaler("cpu")
    for slope in (3, wick.inf, 4):
        optimizer.zero_grad()
        scaler.scale(weight * slope).backward()
        scaler.step(optimizer)
        scaler.update()

    other = Signs([weight], {"lr": 1})
    other.load_state_dict(optimizer.state_dict())
    assert (weight.item(), other.state[weight]["seen"].item(), other.param_groups[0]["lr"]) == (0.5, 7, 0.25)


def test_overrides_are_called_and_a_repeated_parameter_counts_once(tmp_path):
    calls = []

    class Noting(optim.SGD):
        def step(self):
            calls.append(super().step())

        def load_state_dict(self, state_dict):
            calls.append(super().load_state_dict(state_dict))

    model = nn.ParameterList([wick.ones(1)])
    optimizer, scaler = Noting([model[0], model[0]], 0.25, 0.5), wick.amp.GradScaler("cpu")
    scaler.scale(model[0] * 2).backward()
    scaler.step(optimizer)
    wick.save_checkpoint(tmp_path / "run.safetensors", model, optimizer)
    wick.load_checkpoint(tmp_path / "run.safetensors", model, optimizer)
    assert (len(calls), model[0].item(), optimizer.state[model[0]]["momentum_buffer"].item()) == (2, 0.5, 2)


class Run:
    def __init__(self, seed, width=3):
        wick.manual_seed(seed)
        self.model = Net(width).half()
        self.optimizer = optim.AdamW(self.model.parameters(), 0.01, max_grad_norm=1)
        self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, 3, 0.5)
        self.scaler = wick.amp.GradScaler("cpu", 2**15, growth_interval=2)
        self.data = wick.Generator().manual_seed(seed)

    def step(self):
        x = wick.randn(8, 2, generator=self.data)
        self.scaler.scale(nn.functional.mse_loss(self.model(x.half()).float(), x)).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def train(self, steps, step=None):
        for _ in range(steps):
            (step or self.step)()
            self.scheduler.step()
        return values(self.model)


def test_a_captured_run_resumes_to_the_same_bits(tmp_path):
    run = Run(0)
    halfway = run.train(7)
    wick.save_checkpoint(tmp_path / "run.safetensors", **vars(run), extra={"epoch": 7})
    expected = run.train(6)

    resumed = Run(1)
    with wick.capture("cpu") as graph:
        resumed.step()
    resumed.train(1, graph.replay)
    assert wick.load_checkpoint(tmp_path / "run.safetensors", **vars(resumed)) == {"epoch": 7}
    assert resumed.train(6, graph.replay) == expected != halfway

    with pytest.raises(RuntimeError, match="between replays"), wick.capture("cpu"):
        Run.train(resumed, 1)
    resumed.optimizer.add_param_group({"params": nn.Parameter(wick.ones(1))})
    with pytest.raises(RuntimeError, match="capture the step again"):
        graph.replay()


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    wick.save_checkpoint(tmp_path / "run.safetensors", **vars(Run(0)))
    run = Run(1)
    before = values(run.model), wick.get_rng_state().tolist()
    wrong_parts = {
        "is not that of SGD": dict(optimizer=optim.SGD(run.model.parameters())),
        "is not that of LinearLR": dict(scheduler=optim.lr_scheduler.LinearLR(run.optimizer)),
        "a part 'teacher'": dict(teacher=run.model),
    }
    for words, parts in wrong_parts.items():
        with pytest.raises(ValueError, match=words):
            wick.load_checkpoint(tmp_path / "run.safetensors", **{**vars(run), **parts})
        assert (values(run.model), wick.get_rng_state().tolist()) == before


schedules = optim.lr_scheduler
SCHEDULERS = {
    "lambda": lambda o: schedules.LambdaLR(o, lambda step: 1 / (1 + step)),
    "step": lambda o: schedules.StepLR(o, 2),
    "steps": lambda o: schedules.MultiStepLR(o, [2, 5]),
    "constant": schedules.ConstantLR,
    "restarts": lambda o: schedules.CosineAnnealingWarmRestarts(o, 2, 2),
    "cycle": lambda o: schedules.OneCycleLR(o, 1, 20),
    "sequence": lambda o: schedules.SequentialLR(o, [schedules.LinearLR(o), schedules.CosineAnnealingLR(o, 9)], [4]),
    "chain": lambda o: schedules.ChainedScheduler([schedules.LinearLR(o), schedules.ExponentialLR(o, 0.5)]),
    "plateau": lambda o: schedules.ReduceLROnPlateau(o, patience=2),
}


def rates_of(scheduler, steps):
    rates = []
    for _ in range(steps):
        scheduler.step(*[1.0] * isinstance(scheduler, schedules.ReduceLROnPlateau))
        rates += scheduler.get_last_lr()
    return rates


def test_a_later_checkpoint_is_refused(tmp_path):
    path, model = tmp_path / "run.safetensors", nn.Linear(2, 1)
    wick.save_checkpoint(path, model)
    wick.save(wick.load(path), path, metadata={"wick_checkpoint": "2"})
    with pytest.raises(NotImplementedError, match="run.safetensors is a checkpoint of version 2"):
        wick.load_checkpoint(path, model)


@pytest.mark.parametrize("dtype", [wick.float32, wick.bfloat16])
def test_clearing_the_state_resets_an_optimizer(dtype):
    """Adam's first step moves by the rate, against the gradient."""
    weight = nn.Parameter(wick.ones(2, dtype=dtype))
    optimizer = optim.Adam([weight], 0.25)
    for gradient, expected in (8, 0.75), (-1, 1), (2, 0.75):
        weight.grad = wick.full_like(weight, gradient)
        optimizer.step()
        assert weight.tolist() == pytest.approx([expected] * 2)
        optimizer.state.clear()
    assert optimizer.state_dict()["state"][0]["step"].item() == 0


def test_the_schedulers_states_of_version_1_open():
    """The file never changes. It has each scheduler's state, and its groups, after three steps from a rate of 1."""
    saved = wick.load(Path(__file__).parents[1] / "nn/fixtures/python-schedulers-1.safetensors")
    assert saved.keys() == SCHEDULERS.keys()
    for name, make in SCHEDULERS.items():
        resumed, unbroken = (make(optim.SGD([nn.Parameter(wick.ones(1))], 1, 0.9)) for _ in range(2))
        resumed.optimizer.load_state_dict(saved[name]["optimizer"])
        resumed.load_state_dict(saved[name]["scheduler"])
        assert rates_of(resumed, 5) == pytest.approx(rates_of(unbroken, 8)[3:]), name


def test_version_1_opens():
    """The file never changes. It holds a weight of [1, 2] after one step of Adam with a gradient of [2, -4]."""
    model = nn.Linear(2, 1, bias=False, dtype=wick.bfloat16)
    optimizer, scaler = optim.Adam(model.parameters()), wick.amp.GradScaler("cpu")
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 1)
    path = Path(__file__).parents[1] / "nn/fixtures/python-checkpoint-1.safetensors"
    assert wick.load_checkpoint(path, model, optimizer, scheduler=scheduler, scaler=scaler) == ("epoch", 1)
    assert (model.weight.tolist(), scaler.get_scale(), wick.initial_seed()) == ([[0.75, 2.25]], 2, 7)
    assert optimizer.state[model.weight]["exp_avg_sq"].tolist() == [[1, 4]]

    model(wick.tensor([2.0, -4]).bfloat16()).backward()
    optimizer.step()
    scheduler.step()
    assert (model.weight.tolist(), scheduler.get_last_lr()) == ([[0.25, 2.75]], [1])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('{"tensor":"tensor"}', "tensor([1])"),
        ('[{"tuple":[{"tensor":"z"},NaN]},null]', "[(tensor([2]), nan), None]"),
        ('{"dict":[["z",{"tensor":"z"}],["tensor",{"tensor":"tensor"}]]}', "{'z': tensor([2]), 'tensor': tensor([1])}"),
        ('{"dict":[["old",{"tensor":"old"}],["z",{"tensor":"z"}]]}', "{'z': tensor([2]), 'tensor': tensor([1])}"),
    ],
)
def test_outlines_of_version_1_open(tmp_path, value, expected):
    """These texts never change. The last is from a file that another tool has edited."""
    arrays = {"tensor": numpy.array([1]), "z": numpy.array([2])}
    safetensors.numpy.save_file(arrays, tmp_path / "file", {"wick_outline": f'{{"version":1,"value":{value}}}'})
    assert str(wick.load(tmp_path / "file")) == expected


def test_the_state_of_rmsprop_keeps_pytorchs_keys(tmp_path):
    """Stored states depend on them."""

    def stepped(library, state=None):
        weight = library.nn.Parameter(library.zeros(2))
        optimizer = library.optim.RMSprop([weight], 0.5, momentum=0.5, centered=True)
        if state:
            optimizer.load_state_dict(state)
        weight.grad = library.tensor([1.0, -3])
        optimizer.step()
        return optimizer.state_dict()

    torch.save(first := stepped(torch), tmp_path / "state.pt")
    ours, theirs = stepped(wick, wick.load(tmp_path / "state.pt"))["state"][0], stepped(torch, first)["state"][0]
    assert ours.keys() == theirs.keys()
    for name, each in theirs.items():
        assert ours[name].tolist() == pytest.approx(each.tolist()), name


def test_nested_data_in_a_file(tmp_path):
    path = tmp_path / "data.pt"
    plain = {1: [None, True, 2**70, wick.inf], (2, "é\0"): {"tensor": "text"}, "empty": {}}
    wick.save({"plain": plain, "a": {"b": wick.ones(1)}, "a.b": wick.zeros(1)}, path)
    loaded = wick.load(path)
    assert (loaded["plain"], loaded["a"]["b"].item(), loaded["a.b"].item()) == (plain, 1, 0)
    assert safetensors.numpy.load_file(path).keys() == {"a.b", "a.b'"}

    with pytest.raises(TypeError, match="the ReLU at 'layers.0'"):
        wick.save({"layers": [nn.ReLU()]}, path)
    for outline, error in ({"version": 2}, NotImplementedError), ({"version": 1, "value": {"tensor": "x"}}, ValueError):
        wick.save({}, path, metadata={"wick_outline": json.dumps(outline)})
        with pytest.raises(error, match="data.pt"):
            wick.load(path)
