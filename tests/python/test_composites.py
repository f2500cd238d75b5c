"""The functions that Python builds from the ops: their gradients, einsum's equations, and what the draws come to."""

import itertools
import random

import numpy
import pytest
import torch

import wick

DIFFERENTIABLE = """
    x.log2(); x.log10(); x.tan(); x.lerp(y, 0.7); x.lerp(y, y / 2); x.addcmul(y, y, value=3); x.addcdiv(x, y)
    (x * 1).addcmul_(y, y); (x * 1).addcdiv_(y, y); (x * 1).lerp_(y, y); (x - 1).log().nan_to_num(); x.diagonal(1)
    x.T.diagonal(-2); x[0].expand(4, 4).diagonal(); x[1].diag(-1); x.trace(); x.addmm(x[:, 1:], y, alpha=2, beta=3)
    x.repeat_interleave(2, 0); x.repeat_interleave(T.tensor([2, 0, 1]), 0); x.diff(n=2); x.median(); x.median(1).values
    (x * (x > 1)).cumprod(1); T.meshgrid(x[0], y[:, 0], indexing="xy")[0]; T.vstack([x, y[0]]); x.tile(2)
"""


def outcome(library, function, arrays):
    """The result, and its gradients from an uneven one."""
    operands = [library.tensor(each, requires_grad=True) for each in arrays]
    result = function(library, *operands)
    result.backward(library.arange(result.numel(), dtype=result.dtype).cos().reshape(result.shape))
    return [None if each is None else each.detach().numpy() for each in (result, *(x.grad for x in operands))]


def assert_agree(function, arrays):
    for ours, theirs in zip(outcome(wick, function, arrays), outcome(torch, function, arrays), strict=True):
        if ours is not None or theirs is not None:
            numpy.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("expression", [each.strip() for each in DIFFERENTIABLE.strip().replace("\n", ";").split(";")])
def test_a_gradient_is_pytorchs(expression):
    arrays = numpy.random.default_rng(0).uniform(0.2, 2, (2, 3, 4))
    assert_agree(lambda T, x, y: eval(expression), arrays)


def random_equation(rng):
    """With repeated letters, sizes of 0 and 1, broadcasting, "..." and results that are left implicit."""
    sizes = {letter: rng.choice([0, 1] + [2, 3, 4] * 5) for letter in "abcAB"}
    covered = [rng.choice([2, 3]) for _ in range(2)]
    terms, shapes = [], []
    for _ in range(rng.randint(1, 4)):
        letters = rng.choices(list(sizes), k=rng.randint(0, 3))
        own = {letter: 1 if rng.random() < 0.1 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in letters]
        if rng.random() < 0.3:
            at = rng.randint(0, len(letters))
            letters.insert(at, "...")
            shape[at:at] = [rng.choice([size, size, 1]) for size in covered[rng.randint(0, 2) :]]
        terms.append(letters)
        shapes.append(shape)

    used = sorted(set(itertools.chain(*terms)))
    result = " -> " + "".join(rng.sample(used, rng.randint(0, len(used)))) if rng.random() < 0.8 else ""
    return ", ".join(map("".join, terms)) + result, shapes


def test_einsum_and_its_gradients_are_pytorchs():
    rng, values = random.Random(0), numpy.random.default_rng(0)
    cases = [("abcdefgi,abcdefgi->gfedcba", [[2] * 8] * 2), *(random_equation(rng) for _ in range(400))]
    for equation, shapes in cases:
        print(equation, shapes)
        arrays = [values.standard_normal(shape) for shape in shapes]
        assert_agree(lambda T, *operands, text=equation: T.einsum(text, operands), arrays)


def assert_shares(counts, expected):
    """Within five standard deviations, so that a share of 0 is exact."""
    total, shares = counts.sum().item(), numpy.array(expected)
    assert (abs(counts.numpy() - total * shares) <= 5 * numpy.sqrt(total * shares * (1 - shares))).all()


@pytest.mark.parametrize("dtype", [wick.float16, wick.float32, wick.float64])
def test_draws_follow_their_weights(dtype):
    generator, count = wick.Generator().manual_seed(0), 20000
    weights, shares = wick.tensor([0, 5, 1, 0, 2, 0], dtype=dtype), [0, 5 / 8, 1 / 8, 0, 2 / 8, 0]
    rows = weights.expand(count, -1)

    assert_shares(rows.multinomial(1, generator=generator)[:, 0].bincount(minlength=6), shares)
    assert_shares(weights.multinomial(count, True, generator=generator).bincount(minlength=6), shares)

    pairs = rows.multinomial(2, generator=generator)
    chances = [a * b / (1 - a) * (i != j) for (i, a), (j, b) in itertools.product(enumerate(shares), repeat=2)]
    assert_shares((pairs[:, 0] * 6 + pairs[:, 1]).bincount(minlength=36), chances)
    assert_shares(wick.bernoulli(rows[:, 1] / 8, generator=generator).long().bincount(), [3 / 8, 5 / 8])


def test_a_compiled_function_draws_anew():
    draw = wick.compile(lambda logits: wick.multinomial(logits.softmax(-1), 1))
    wick.manual_seed(0)
    assert {draw(wick.tensor([0, -wick.inf, 0])).item() for _ in range(40)} == {0, 2}
