"""Layers in Python and in C against PyTorch's: names, initial values, results and gradients."""

import subprocess

import pytest
import safetensors.torch
import torch
from training_api import DEVICE, assert_close, to_torch, to_wick, twins

import wick

# An expression over nn, and the shape of its input.
LAYERS = [
    ("Linear(40, 30)", (2, 3, 40)),
    ("Linear(5, 3, bias=False)", (5,)),
    ("Embedding(5, 200, padding_idx=-2)", None),
    ("Conv1d(3, 4, 4, padding='same', padding_mode='reflect')", (2, 3, 9)),
    ("Conv2d(12, 24, (3, 2), (2, 1), 1, groups=2)", (2, 12, 5, 4)),
    ("Conv2d(2, 3, 3, padding=(2, 1), dilation=2, padding_mode='circular', bias=False)", (2, 2, 6, 6)),
    ("ConvTranspose1d(3, 2, 3, 2, 1, dilation=2)", (2, 3, 4)),
    ("ConvTranspose2d(12, 24, (3, 2), 2, output_padding=1, groups=2)", (2, 12, 3, 2)),
    ("LayerNorm((3, 7), bias=False)", (2, 3, 7)),
    ("LayerNorm(7, elementwise_affine=False)", (3, 7)),
    ("RMSNorm(7)", (3, 7)),
    ("GroupNorm(2, 6, eps=0.1)", (2, 6, 5)),
    ("BatchNorm1d(3, momentum=None)", (5, 3)),
    ("BatchNorm1d(3, affine=False, track_running_stats=False)", (5, 3, 2)),
    ("BatchNorm2d(3)", (4, 3, 2, 2)),
    ("LSTM(5, 16, 2, bidirectional=True)", (4, 3, 5)),
    ("LSTM(5, 4, bias=False, batch_first=True)", (4, 5)),
    ("GRU(5, 6, 2, batch_first=True, bidirectional=True)", (3, 4, 5)),
    ("LSTMCell(3, 4)", (2, 3)),
    ("GRUCell(3, 4)", (3,)),
    ("Sequential(ReLU(), Tanh(), ELU(0.5), GELU('tanh'), LeakyReLU(0.2), SiLU(), Softplus(2), Sigmoid())", (3, 4)),
    ("Sequential(Softmax(0), Identity(3), Unflatten(1, (2, 2)), LogSoftmax(-1), Flatten(), Dropout(0))", (3, 4)),
    (
        "Sequential(MaxPool2d(3, 2, 1), AvgPool2d(2, 1, 1), Upsample(scale_factor=2), AdaptiveAvgPool2d(3))",
        (1, 2, 7, 6),
    ),
    ("Sequential(MaxPool1d(2, ceil_mode=True), AvgPool1d(2), AdaptiveAvgPool1d(2))", (2, 2, 13)),
]


def leaves(value):
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple) else [value]


def differentiate(layer, *inputs):
    results = layer(*inputs)
    sum(each.sin().sum() for each in leaves(results)).backward()
    return results


def gradients(layer):
    return {name: each.grad for name, each in layer.named_parameters()}


def assert_drawn_alike(ours, theirs):
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        got = ours[name]
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if expected.numel() == 1 or expected.min() == expected.max():
            assert got.equal(expected), name
        elif expected.numel() >= 500:
            assert got.std() == pytest.approx(expected.std().item(), rel=0.1), name
            assert got.abs().max() == pytest.approx(expected.abs().max().item(), rel=0.3), name


@pytest.mark.parametrize("expression, shape", LAYERS)
def test_a_layer(expression, shape):
    def build(library):
        return eval(expression, vars(library.nn).copy())

    wick.manual_seed(0)
    ours, theirs = twins(build)
    assert_drawn_alike(to_torch(build(wick).state_dict()), theirs.state_dict())

    x = torch.tensor([3, 0, 4, 0, 3]) if shape is None else torch.randn(shape, requires_grad=True)
    own_x = to_wick(x).requires_grad_(x.requires_grad)
    for _ in range(2):
        assert_close(differentiate(ours, own_x), differentiate(theirs, x))
    assert_close((own_x.grad, gradients(ours)), (x.grad, gradients(theirs)), 5e-5)
    assert_close(ours.state_dict(), dict(theirs.state_dict()))
    assert_close(ours.eval()(own_x), theirs.eval()(x))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrence_from_a_given_state(kind):
    ours, theirs = twins(lambda library: getattr(library.nn, kind)(3, 4, 2, bidirectional=True))
    x, state = torch.randn(5, 2, 3), torch.randn(2, 4, 2, 4, requires_grad=True)
    own_state = to_wick(state).requires_grad_()
    given = (lambda both: (both[0], both[1])) if kind == "LSTM" else (lambda both: both[0])
    assert_close(differentiate(ours, to_wick(x), given(own_state)), differentiate(theirs, x, given(state)))
    assert_close(own_state.grad, state.grad)


def test_a_transposed_convolution_to_a_given_size():
    ours, theirs = twins(lambda library: library.nn.ConvTranspose2d(2, 1, 3, 2, 1))
    x = torch.randn(1, 2, 3, 3)
    assert_close(ours(to_wick(x), output_size=(6, 5)), theirs(x, output_size=(6, 5)))


@pytest.mark.parametrize(
    "expression",
    [
        "MSELoss(reduction='sum')", "L1Loss()", "HuberLoss(delta=0.1)", "SmoothL1Loss(beta=0.2)", "BCELoss(weight)",
        "BCEWithLogitsLoss(reduction='none', pos_weight=weight)", "NLLLoss(weight, ignore_index=1)",
        "CrossEntropyLoss(weight, ignore_index=0, label_smoothing=0.1)",
    ],
)  # fmt: skip
def test_a_loss(expression):
    ours, theirs = twins(lambda library: eval(expression, {**vars(library.nn), "weight": library.arange(1.0, 4)}))
    x, target = torch.rand(4, 3), torch.tensor([2, 0, 1, 2]) if "ignore" in expression else torch.rand(4, 3)
    assert_close(ours(to_wick(x), to_wick(target)), theirs(x, target))


@pytest.mark.parametrize(
    "call",
    [
        "uniform_(x, -1, 3)", "normal_(x, 1, 2)", "constant_(x, 3)", "xavier_uniform_(x, 2)", "xavier_normal_(x)",
        "kaiming_uniform_(x, 0.5)", "kaiming_normal_(x, mode='fan_out', nonlinearity='tanh')", "orthogonal_(x, 2)",
        "trunc_normal_(x, std=0.02)", "trunc_normal_(x, 1, 2, 0, 4)", "trunc_normal_(x, 0, 1, 1, 9)",
        "trunc_normal_(x, 0, 1, -1, 2)",
    ],
)  # fmt: skip
def test_an_initialisation(call):
    def quantiles(library):
        library.manual_seed(0)
        x = library.nn.Parameter(library.empty(100, 50, 4))
        assert eval(call, {**vars(library.nn.init), "x": x}) is x
        return to_torch(x).detach().quantile(torch.linspace(0.05, 0.95, 7))

    ours, theirs = quantiles(wick), quantiles(torch)
    assert (ours - theirs).abs().max() <= 0.03 * (theirs[-1] - theirs[0])


def test_orthogonal_columns():
    x = to_torch(wick.nn.init.orthogonal_(wick.empty(9, 4, device=DEVICE)))
    assert_close(x.T @ x, torch.eye(4))


class Adapted(torch.nn.Module):
    def __init__(self, base, rank, scale):
        super().__init__()
        self.base, self.scale = base, scale
        self.lora_A = torch.nn.Linear(base.size(1), rank, bias=False)
        self.lora_B = torch.nn.Linear(rank, base.size(0), bias=False)
        torch.nn.init.zeros_(self.lora_B.weight)

    def forward(self, x):
        return x @ self.base.T + self.scale * self.lora_B(self.lora_A(x))


def test_an_adapter():
    ours = wick.nn.LoRA(wick.nn.Linear(5, 3, bias=False, device=DEVICE), rank=2, alpha=6)
    theirs, x = Adapted(to_torch(ours.base_layer.weight), 2, 3), torch.randn(4, 5)
    assert ours(to_wick(x)).equal(ours.base_layer(to_wick(x)))

    torch.nn.init.normal_(theirs.lora_B.weight)
    assert ours.load_state_dict(to_wick(theirs.state_dict()), strict=False) == (["base_layer.weight"], [])
    assert_close(differentiate(ours, to_wick(x)), differentiate(theirs, x))
    assert_close(gradients(ours), {"base_layer.weight": None, **gradients(theirs)})
    assert_close(ours.merged()(to_wick(x)), theirs(x))


# What tests/nn/dump_layers.c builds.
C_LAYERS = {
    "linear": "Linear(40, 30)",
    "linear_without_bias": "Linear(5, 3, bias=False)",
    "embedding": "Embedding(5, 200, padding_idx=-2)",
    "conv1d": "Conv1d(3, 4, 3, dilation=2)",
    "conv2d": "Conv2d(12, 24, (3, 2), (2, 1), 1, groups=2)",
    "conv_transpose1d": "ConvTranspose1d(3, 2, 3, bias=False)",
    "conv_transpose2d": "ConvTranspose2d(12, 24, (3, 2), 2, output_padding=1, groups=2)",
    "layer_norm": "LayerNorm(7)",
    "rms_norm": "RMSNorm(7)",
    "group_norm": "GroupNorm(2, 6, eps=0.1)",
    "batch_norm": "BatchNorm2d(3)",
    "lstm": "LSTM(5, 16, 2, bidirectional=True)",
    "gru": "GRU(5, 6, 2, batch_first=True, bias=False)",
    "lora": "Adapted(base, 4, 2)",
}


def test_the_layers_of_c(build, tmp_path):
    subprocess.run([build / "tests/dump_layers", DEVICE, tmp_path / "layers.safetensors"], check=True)
    dump = {}
    for path, tensor in safetensors.torch.load_file(tmp_path / "layers.safetensors").items():
        name, kind, key = path.split("/")
        dump.setdefault(name, {}).setdefault(kind, {})[key] = tensor
    assert dump.keys() == C_LAYERS.keys()

    torch.manual_seed(0)
    for name, ours in dump.items():
        theirs = eval(C_LAYERS[name], {**vars(torch.nn), "Adapted": Adapted, **ours["io"]})
        assert_drawn_alike(dict(sorted(ours["initial"].items())), dict(sorted(theirs.state_dict().items())))
        theirs.load_state_dict(ours["state"])

        y = leaves(theirs(ours["io"]["x"]))[0]
        y.sin().sum().backward()
        assert_close(ours["io"]["training"], y)
        assert_close(ours["io"]["eval"], leaves(theirs.eval()(ours["io"]["x"]))[0])
        assert_close(ours["after"], {**theirs.state_dict(), **gradients(theirs)}, 5e-5)
