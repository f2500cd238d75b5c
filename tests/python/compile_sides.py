"""Lets one test body run eagerly in PyTorch and compiled in Wick."""

import os

import numpy
import torch

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")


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


def numbers(value):
    if isinstance(value, torch.Tensor | wick.Tensor):
        return [*value.shape, value.requires_grad, *value.flatten().tolist()]
    if isinstance(value, tuple | list):
        return [number for item in value for number in numbers(item)]
    return [-99 if value is None else value]
