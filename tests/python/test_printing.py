"""Tensors and modules print as they do in PyTorch."""

import numpy
import pytest
import torch

import wick

SHAPES = [(), (1,), (7,), (40,), (1001,), (3, 4), (2, 30), (40, 50), (300, 4), (2, 2, 3), (8, 2, 70), (0,), (2, 0)]
OPTIONS = [
    {}, {"profile": "short"}, {"precision": 1, "linewidth": 30}, {"sci_mode": True}, {"sci_mode": False},
    {"threshold": 5, "edgeitems": 1},
]  # fmt: skip


@pytest.fixture(params=OPTIONS, ids=str)
def options(request):
    for library in (wick, torch):
        library.set_printoptions(**request.param)
    yield
    for library in (wick, torch):
        library.set_printoptions(profile="default")


def test_a_tensor_prints_as_in_pytorch(options):
    rng = numpy.random.default_rng(0)
    for shape in SHAPES * 6:
        values = rng.choice([rng.normal, rng.uniform])(0.1, 1, shape) * 10.0 ** rng.choice([-6, -1, 0, 0, 1, 3, 9])
        values = values.round() if rng.random() < 0.3 else values
        name = rng.choice(["float32"] * 3 + ["float64", "bfloat16", "float16", "int64", "int32", "bool"])
        if "float" in name and rng.random() < 0.3:
            values = numpy.where(rng.random(shape) < 0.3, rng.choice([0, numpy.nan, -numpy.inf], shape), values)

        theirs = torch.tensor(values).to(getattr(torch, name))
        ours = wick.from_dlpack(theirs)
        if "float" in name and rng.random() < 0.5:
            ours, theirs = ours.requires_grad_(), theirs.requires_grad_()

        # The name of the library is a letter shorter, which may leave room on a line.
        texts = repr(ours).replace("wick", "torch"), repr(theirs)
        assert len({" ".join(text.split()) for text in texts}) == 1
        assert len({text.partition("dtype")[0].rstrip() for text in texts}) == 1


MODULES = """
    Conv2d(1, 2, 3); Conv1d(2, 4, 3, 2, 1, 2, 2, False, "reflect"); Conv2d(1, 1, 1, padding="same"); MaxPool2d(2)
    ConvTranspose2d(1, 2, 3, 2, 1, 1); AvgPool2d(2); AdaptiveAvgPool2d(1); ReLU(); ReLU(True); LeakyReLU(); ELU()
    GELU(); SiLU(); Dropout(); Dropout2d(); Flatten(); Linear(1, 2); Embedding(3, 4); Embedding(3, 4, 0); LayerNorm(4)
    RMSNorm(4); GroupNorm(2, 4); BatchNorm2d(2); LSTM(3, 4); GRU(3, 4, 2, batch_first=True); LSTMCell(3, 4); RNN(3, 4)
    Softmax(1); CrossEntropyLoss(); Sequential(nn.Tanh(), nn.Tanh()); ModuleList([nn.Tanh(), nn.Tanh(), nn.ReLU()])
"""


@pytest.mark.parametrize("expression", [each.strip() for each in MODULES.strip().replace("\n", ";").split(";")])
def test_a_module_prints_as_in_pytorch(expression):
    assert repr(eval(f"nn.{expression}", {"nn": wick.nn})) == repr(eval(f"nn.{expression}", {"nn": torch.nn}))
