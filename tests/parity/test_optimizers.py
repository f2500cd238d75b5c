"""Optimizers, schedules, clipping and loss scaling against PyTorch's, each side running the same code."""

import copy
import math

import pytest
import torch
from training_api import DEVICE, assert_close, to_torch, to_wick

import wick

SHAPES = [(7, 5), (5,), (), (3, 2, 2), (130, 9)]
OPTIMIZERS = [
    "SGD(groups, 0.1)",
    "SGD(groups, 0.1, momentum=0.9, dampening=0.25, weight_decay=0.1)",
    "SGD(groups, 0.1, momentum=0.8, nesterov=True, maximize=True)",
    "Adam(groups, 0.05, weight_decay=0.2, eps=1e-3)",
    "Adam(groups, 0.05, betas=(0.0, 0.9), maximize=True, foreach=False)",
    "AdamW(groups, 0.05)",
]


class Side:
    """One library's parameters, with seeded values and gradients. The second has a gradient only now and then."""

    def __init__(self, library, expression):
        self.library, self.convert = library, to_wick if library is wick else torch.clone
        self.generator = torch.Generator().manual_seed(0)
        self.parameters = [library.nn.Parameter(self.draw(shape)) for shape in SHAPES]
        groups = [{"params": self.parameters[:3]}, {"params": self.parameters[3:], "lr": 0.02, "weight_decay": 0.5}]
        self.optimizer = eval(expression, {**vars(library.optim), "groups": groups})

    def draw(self, shape):
        return self.convert(torch.randn(shape, generator=self.generator))

    def give_gradients(self, step):
        self.optimizer.zero_grad()
        for index, each in enumerate(self.parameters):
            if index != 1 or step % 3 == 1:
                each.grad = self.draw(each.shape)

    def train(self, steps):
        for step in range(steps):
            self.give_gradients(step)
            self.optimizer.step()
            self.optimizer.param_groups[0]["lr"] *= 0.9
        return self.parameters


@pytest.mark.parametrize("expression", OPTIMIZERS)
def test_steps_and_a_state_from_pytorch(expression):
    ours, theirs, resumed = Side(wick, expression), Side(torch, expression), Side(wick, expression)
    assert_close(ours.train(8), theirs.train(8), 2e-6)
    for place, state in theirs.optimizer.state_dict()["state"].items():
        own = to_torch(ours.optimizer.state_dict()["state"][place])
        assert_close({name: own[name].float() for name in state}, state, 2e-6)

    resumed.generator.set_state(theirs.generator.get_state())
    resumed.optimizer.load_state_dict(to_wick(theirs.optimizer.state_dict(), "cpu"))
    for each, value in zip(resumed.parameters, theirs.parameters, strict=True):
        each.data.copy_(to_wick(value))
    assert_close(resumed.train(4), theirs.train(4), 2e-6)


def test_parameters_that_join_later():
    def train(library):
        side = Side(library, "Adam(groups[:1], 0.1)")
        side.train(2)
        side.optimizer.add_param_group({"params": side.parameters[3]})
        side.train(2)
        side.optimizer.param_groups[0]["params"].append(side.parameters[4])
        side.train(2)
        side.parameters, side.optimizer = copy.deepcopy((side.parameters, side.optimizer))
        return side.train(2)

    assert_close(train(wick), train(torch), 2e-6)


def test_a_model_that_is_thawed_and_moved_after_its_optimizer_is_made():
    def train(library, device):
        model = library.nn.Linear(2, 2, dtype=library.bfloat16).requires_grad_(False)
        model.load_state_dict({"weight": library.eye(2), "bias": library.ones(2)})
        model.bias.requires_grad_()
        optimizer = library.optim.SGD(model.parameters(), 0.1)
        model.to(device, library.float32)
        for step in range(6):
            model.weight.requires_grad_(step >= 2)
            optimizer.param_groups[0]["momentum"] = 0.5 * (step >= 4)
            optimizer.zero_grad(set_to_none=step % 2)
            optimizer.step(lambda: model(library.ones(2, device=device)).square().sum().backward())
        return list(model.parameters())

    assert_close(train(wick, DEVICE), train(torch, "cpu"))


@pytest.mark.parametrize(
    "call", ["norm_(parameters, 2)", "norm_(parameters, 99)", "norm_(parameters, 1, 'inf')", "value_(parameters, 0.5)"]
)
def test_clipping(call):
    def clip(library):
        side = Side(library, "SGD(groups)")
        side.give_gradients(0)
        return eval("clip_grad_" + call, {**vars(library.nn.utils), **vars(side)}), [p.grad for p in side.parameters]

    assert_close(clip(wick), clip(torch))


def test_clipping_within_the_step():
    ours, theirs = Side(wick, "SGD(groups, 1, max_grad_norm=2)"), Side(torch, "SGD(groups, 1)")
    theirs.give_gradients(0)
    norm = torch.nn.utils.clip_grad_norm_(theirs.parameters, 2)
    theirs.optimizer.step()
    assert_close((ours.train(1), ours.optimizer.grad_norm), (theirs.parameters, norm))


@pytest.mark.parametrize("unscales", [False, True])
def test_a_scaler(unscales):
    def train(library, device):
        side = Side(library, "AdamW(groups, 0.05)")
        scaler, scales = library.amp.GradScaler(device, 16, 4, 0.25, 2), []
        for step in range(9):
            side.optimizer.zero_grad()
            loss = sum((each * side.draw(each.shape)).sum() for each in side.parameters)
            scaler.scale(loss + side.parameters[2] * (math.inf if step in (1, 6) else 0)).backward()
            if unscales:
                scaler.unscale_(side.optimizer)
                library.nn.utils.clip_grad_value_(side.parameters, 0.5)
            scaler.step(side.optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return side.parameters, scales, scaler.state_dict()

    assert_close(train(wick, DEVICE), train(torch, "cpu"), 2e-6)


SCHEDULES = [
    "StepLR(o, 3, 0.5)",
    "MultiStepLR(o, [9, 2, 2], 0.5)",
    "ExponentialLR(o, 0.9)",
    "ConstantLR(o, 0.5, 4)",
    "LinearLR(o, 0.1, 0, 10)",
    "CosineAnnealingLR(o, 8, 0.001)",
    "CosineAnnealingWarmRestarts(o, 3, 2, 0.001)",
    "CosineAnnealingWarmRestarts(o, 4)",
    "LambdaLR(o, [lambda epoch: epoch / 10, lambda epoch: 0.9**epoch])",
    "OneCycleLR(o, [0.5, 0.1], 24)",
    "OneCycleLR(o, 0.5, epochs=2, steps_per_epoch=12, anneal_strategy='linear', three_phase=True)",
    "SequentialLR(o, [LinearLR(o, 0.1, 1, 4), CosineAnnealingLR(o, 10), StepLR(o, 2)], [4, 14])",
    "ChainedScheduler([ConstantLR(o, 0.5, 4), ExponentialLR(o, 0.9)])",
    "ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=1e-4, threshold=0.1)",
    "ReduceLROnPlateau(o, 'max', 0.5, 2, 0.3, 'abs')",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("expression", SCHEDULES)
def test_a_schedule_and_its_state(expression, tmp_path):
    def begin(library):
        groups = [{"params": library.nn.Parameter(library.ones(1)), "lr": rate} for rate in (0.1, 0.02)]
        optimizer = library.optim.Adam(groups)
        return optimizer, eval(expression, {**vars(library.optim.lr_scheduler), "o": optimizer})

    def settings(optimizer, scheduler, epochs):
        seen = []
        for epoch in epochs:
            seen += [value for group in optimizer.param_groups for value in (group["lr"], group["betas"][0])]
            scheduler.step(*[2 + math.cos(epoch / 3)] * ("Plateau" in expression))
            seen += scheduler.get_last_lr()
        return seen

    first, second = begin(wick), begin(wick)
    ours = settings(*first, range(7))
    wick.save({"states": [each.state_dict() for each in first]}, tmp_path / "state.pt")
    for each, state in zip(second, wick.load(tmp_path / "state.pt")["states"], strict=True):
        each.load_state_dict(state)
    assert ours + settings(*second, range(7, 22)) == pytest.approx(settings(*begin(torch), range(22)), rel=1e-9)
