"""Twenty steps of a network follow PyTorch's losses from the same weights, eager and captured."""

import os
import sys

import pytest
import torch
from training_api import DEVICE, assert_close, to_wick, twins

import wick

STEPS = 20
DEVICES = [DEVICE] if "WICK_TEST_DEVICE" in os.environ or sys.platform != "linux" else [DEVICE, "metal-sim"]


def mlp(library):
    nn = library.nn
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 16))


def convolutional_net(library):
    nn = library.nn
    first = nn.Conv2d(2, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(128, 16))


class Trainer:
    def __init__(self, library, model):
        self.library, self.model = library, model
        if len(model) == 3:
            self.criterion = library.nn.MSELoss()
            self.optimizer = library.optim.SGD(model.parameters(), 0.5, momentum=0.9, weight_decay=1e-3)
        else:
            self.criterion = library.nn.CrossEntropyLoss()
            self.optimizer = library.optim.AdamW(model.parameters(), 0.01)
        self.scheduler = library.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, STEPS)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = self.criterion(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def losses(self, batches, step=None):
        losses = []
        for x, y in batches:
            losses.append((step or self.step)(x, y).item())
            self.scheduler.step()
        return losses

    def captured_step(self, x, y):
        inputs = wick.empty_like(x), wick.empty_like(y)
        with wick.capture(x.device) as graph:
            loss = self.step(*inputs)

        def replay(x, y):
            inputs[0].copy_(x), inputs[1].copy_(y)
            graph.replay()
            return loss

        return replay


def batches_for(network):
    """Two batches in turn, so that there is something to learn."""
    if network is mlp:
        return [(torch.randn(8, 32), torch.randn(8, 16)) for _ in range(2)] * (STEPS // 2)
    return [(torch.randn(8, 2, 8, 8), torch.randint(16, (8,))) for _ in range(2)] * (STEPS // 2)


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
@pytest.mark.parametrize("network", [mlp, convolutional_net])
@pytest.mark.parametrize("device", DEVICES)
def test_twenty_steps(device, network, captured):
    ours, theirs = twins(network, device)
    batches = batches_for(network)
    expected = Trainer(torch, theirs).losses(batches)
    assert expected[-1] < expected[0] / 2

    trainer, batches = Trainer(wick, ours), to_wick(batches, device)
    losses = trainer.losses(batches, trainer.captured_step(*batches[0]) if captured else None)
    assert losses == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert_close(ours.state_dict(), dict(theirs.state_dict()), 1e-4)


@pytest.mark.parametrize("dtype, rounding", [(wick.float16, 2**-11), (wick.bfloat16, 2**-8)])
def test_half_precision_follows_float32_in_a_graph(dtype, rounding):
    """A step is too small for most of the weights in bf16, which learn only through their masters."""
    ours, theirs = twins(mlp)
    x, y = torch.randn(8, 32), torch.randn(8, 16)
    exact = torch.optim.Adam(theirs.parameters(), 1e-4)
    optimizer = wick.optim.Adam(ours.to(dtype).parameters(), 1e-4)
    scaler = wick.amp.GradScaler(DEVICE, 1024, enabled=dtype is wick.float16)

    own_x, own_y = to_wick(x).to(dtype), to_wick(y)
    with wick.capture(DEVICE) as graph:
        loss = wick.nn.functional.mse_loss(ours(own_x).float(), own_y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    for _ in range(40):
        graph.replay()
        exact.zero_grad()
        expected = torch.nn.functional.mse_loss(theirs(x), y)
        expected.backward()
        exact.step()
        assert loss.item() == pytest.approx(expected.item(), rel=2 * rounding)
