"""Attention, transformers and the plain recurrent network, with PyTorch's weights: results and every gradient."""

import os

import numpy
import pytest
import torch

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")

# x is [2, 5, 8], y is [2, 3, 8]; `hide` is [2, 5] and `causal` [5, 5], of bools. T() puts the length first.
CASES = [
    ("MultiheadAttention(8, 2, batch_first=True)", "x, x, x"),
    ("MultiheadAttention(8, 2)", "T(y), T(x), T(x) * 2, hide, average_attn_weights=False"),
    ("MultiheadAttention(8, 4, bias=False)", "T(y), T(x), T(x), hide, False, causal[2:]"),
    ("MultiheadAttention(8, 2, kdim=3, vdim=4, batch_first=True)", "y, x[..., :3], x[..., 4:]"),
    ("MultiheadAttention(8, 2, batch_first=True)", "y, x, x, attn_mask=x.flatten()[:60].view(4, 3, 5)"),
    ("MultiheadAttention(8, 2, batch_first=True)", "y, x, x, None, False, x.flatten()[:60].view(4, 3, 5).detach()"),
    ("MultiheadAttention(8, 2)", "y[0], x[0], x[0], hide[1], attn_mask=causal[2:].expand(2, 3, 5)"),
    ("MultiheadAttention(8, 2, batch_first=True)", "x[0], x[0], x[0], None, False, causal, is_causal=True"),
    ("MultiheadAttention(8, 2, 0.5, batch_first=True).eval()", "x, x, x, hide, False, causal, is_causal=True"),
    ("TransformerEncoderLayer(8, 2, 16, 0)", "T(x), causal, hide"),
    ("TransformerEncoderLayer(8, 2, 16, 0, 'gelu', 0.1, True, True, False)", "x, causal, is_causal=True"),
    ("TransformerDecoderLayer(8, 2, 16, 0, nn.SiLU(), batch_first=True)", "y, x, None, causal[2:]"),
    ("TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0), 2, nn.LayerNorm(8))", "T(x), None, hide"),
    ("Transformer(8, 2, 1, 2, 16, 0, batch_first=True)", "x, y, None, square(3), None, hide, None, hide"),
    ("RNN(8, 4)", "x"),
    ("RNN(8, 4, 2, 'relu', False, True, 0, True)", "x, x.flatten()[:32].view(4, 2, 4)"),
    ("RNN(8, 8, bidirectional=True)", "x[0], y[0, :2]"),
]


def outcome(library, module, arguments, device):
    rng = numpy.random.default_rng(0)
    x, y = (library.tensor(rng.standard_normal((2, n, 8), "f4"), device=device, requires_grad=True) for n in (5, 3))
    names = dict(
        x=x,
        y=y,
        hide=library.arange(10, device=device).view(2, 5) > 7,
        causal=library.ones(5, 5, device=device).triu(1).bool(),
        T=lambda tensor: tensor.transpose(0, 1),
        square=lambda size: library.nn.Transformer.generate_square_subsequent_mask(size, device),
    )
    results = eval(f"module({arguments})", {"module": module.to(device), **names})
    results = [each for each in (results if isinstance(results, tuple) else [results]) if each is not None]
    sum(
        (each * library.arange(each.numel(), device=device).view(each.shape).cos()).sum() for each in results
    ).backward()
    found = *results, x.grad, y.grad, *(each.grad for each in module.parameters())
    return [None if each is None else torch.from_dlpack(each.detach().cpu()) for each in found]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("constructor", "arguments"), CASES)
def test_a_module_is_pytorchs(constructor, arguments):
    torch.manual_seed(0)
    ours, theirs = (eval(f"nn.{constructor}", {"nn": library.nn}) for library in (wick, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())

    for each in theirs.parameters():
        each.data.normal_(0, 0.3)
    ours.load_state_dict({name: wick.from_dlpack(each) for name, each in theirs.state_dict().items()})
    torch.testing.assert_close(outcome(wick, ours, arguments, DEVICE), outcome(torch, theirs, arguments, "cpu"))


def test_the_first_weights_have_pytorchs_spread():
    for library in (wick, torch):
        library.manual_seed(0)
    for constructor in (
        "MultiheadAttention(64, 2, kdim=32)",
        "TransformerEncoderLayer(64, 2, 64)",
        "Transformer(64, 2, 1, 1, 64, batch_first=True)",
    ):
        pairs = zip(*(eval(f"nn.{constructor}", {"nn": each.nn}).parameters() for each in (wick, torch)), strict=True)
        for ours, theirs in pairs:
            assert ours.abs().max().item() == pytest.approx(theirs.abs().max().item(), rel=0.1)


def test_dropout_acts_only_in_training():
    wick.manual_seed(0)
    x = wick.randn(6, 4, 8)
    attention = wick.nn.MultiheadAttention(8, 1, 0.5)
    dropped, whole = attention(x, x, x)[1], attention.eval()(x, x, x)[1]
    assert (dropped / whole).unique().tolist() == [0, 2]

    for module in (wick.nn.TransformerEncoderLayer(8, 2, 8), wick.nn.RNN(8, 8, 2, dropout=0.5), wick.nn.Dropout2d()):
        assert not module(x)[0].equal(module(x)[0]) and module.eval()(x)[0].equal(module(x)[0])

    channels = wick.nn.Dropout2d()(wick.ones(4, 8, 3, 3)).flatten(2)
    assert channels.amin(2).equal(channels.amax(2)) and channels.unique().tolist() == [0, 2]


def test_a_mask_or_an_input_that_does_not_fit_is_named():
    attention, x = wick.nn.MultiheadAttention(8, 2), wick.ones(2, 5, 8)
    with pytest.raises(RuntimeError, match=r"key_padding_mask must have the shape \[5, 2\].*batch_first"):
        attention(x, x, x, wick.ones(2, 5) < 0)
    with pytest.raises(RuntimeError, match="attn_mask must be of bools"):
        attention(x, x, x, attn_mask=wick.ones(2, 2).long())
    with pytest.raises(RuntimeError, match=r"\[length, batch, width\]"):
        attention(x, x[:, :3], x[:, :3])
