"""Runs one case backward with PyTorch and with Wick, from the same random gradients of its results."""

import math
import zlib

import numpy as np
import torch
from compare import Mismatch, as_array, check_form, report
from operands import make
from trial import REFUSALS, Trial, download, listed, translate, upload

from table import FLOATS, SEED, X, f32, f64, is_dtype

# A gradient may differ from PyTorch's in float64 by so many times what PyTorch's own does in the case's dtypes, plus so
# many roundings to the coarsest dtype. A sum of n terms adds n roundings in f32 or f64, which grow as a random walk
# does, with the root of n; and none has more terms than the case's largest tensor. Roundings are taken at the
# gradient's largest element, or, since terms may cancel, at the size of one term: 1, or a mean's share of that.
THEIR_ERRORS = 2
ROUNDINGS = {dtype: 16 if dtype in (f32, f64) else 2 for dtype in FLOATS}
SEED_LAYOUTS = ["contiguous", "contiguous", "transposed", "broadcast-last", "stepped"]


def epsilon(dtype):
    return torch.finfo(dtype).eps


class Skip(Exception):
    pass


class GradientTrial(Trial):
    def __init__(self, T, device, case, name):
        super().__init__(T, device, case, name)
        self.rng = np.random.default_rng(zlib.crc32(f"{SEED} {name} gradients".encode()))
        self.seeds = {}

        # Mostly all the operands, and sometimes each of them or not.
        floats = [at for at, x in enumerate(case.operands) if x.is_data and x.dtype.is_floating_point]
        some = [at for at in floats if self.rng.random() < 0.5]
        self.tracked = some if some and self.rng.random() < 0.4 else floats

    def seed_for(self, at, result):
        if at not in self.seeds:
            layout = self.rng.choice(SEED_LAYOUTS)
            self.seeds[at] = make(X(tuple(result.shape), "normal", result.dtype, layout), self.rng)
        return self.seeds[at]

    def differentiate(self, T, expression, place, other, tracked):
        """Each tracked operand's gradient, or None; or None for all if no result requires one.

        An operand is a leaf in its own layout; but one that is written is a view of a result, which counts too.
        """
        buffers = [place(m.buffer, x.is_data) for m, x in zip(self.memories, self.case.operands, strict=True)]
        operands = [memory.view(buffer) for memory, buffer in zip(self.memories, buffers, strict=True)]
        leaves, bases = [], []
        for at in tracked:
            if at == 0 and self.row.writes:
                leaves.append(buffers[0].requires_grad_())
                bases.append(buffers[0].clone())
                operands[0] = self.memories[0].view(bases[0])
            else:
                operands[at] = operands[at].detach().requires_grad_()
                leaves.append(operands[at])

        given = iter(operands)
        arguments = [next(given) if isinstance(each, X) else other(each) for each in self.case.arguments]
        results = [*listed(expression(T, *arguments)), *bases]
        places = [at for at, result in enumerate(results) if getattr(result, "requires_grad", False)]
        if not places:
            return None

        seeds = [self.seed_for(at, results[at]) for at in places]
        T.autograd.backward([results[at] for at in places], [seed.view(place(seed.buffer, True)) for seed in seeds])
        return [leaf.grad for leaf in leaves]

    def their_gradients(self, tracked, dtype=None):
        def place(buffer, is_data):
            return buffer.to(dtype if dtype and is_data and buffer.is_floating_point() else buffer.dtype, copy=True)

        def other(argument):
            return dtype if dtype and is_dtype(argument) and argument in FLOATS else translate(torch, argument, "cpu")

        return self.differentiate(torch, self.row.reference or self.row.expression, place, other, tracked)

    def our_gradients(self):
        def place(buffer, _):
            return upload(self.T, buffer, self.device)

        def other(argument):
            return translate(self.T, argument, self.device)

        return self.differentiate(self.T, self.row.expression, place, other, self.tracked)

    def pytorch_differentiates(self, tracked):
        try:
            self.their_gradients(tracked)
        except REFUSALS:
            return False
        return True

    def compare(self, at, got, theirs, precise, single):
        what = f"the gradient of operand {at}"
        if got is None or precise is None:
            if any(gradient is not None and gradient.any() for gradient in (got, precise)):
                raise Mismatch(f"{what} is {'missing' if got is None else 'there, and should not be'}")
            return

        got = download(got)
        check_form(got, theirs.shape, theirs.dtype, what)
        ours, wanted = as_array(got), as_array(precise)
        finite = np.isfinite(wanted) & np.isfinite(as_array(theirs))

        # Nothing is wider than float64, so PyTorch's error there is judged from its error in float32.
        errors = np.abs(as_array(theirs) - wanted)
        if single is not None:
            errors = np.nan_to_num(np.abs(as_array(single) - wanted), posinf=0) * epsilon(f64) / epsilon(f32)

        dtypes = {*self.case.dtypes, *(seed.buffer.dtype for seed in self.seeds.values())} & set(FLOATS)
        terms = max(math.prod(memory.shape) for memory in [*self.memories, *self.seeds.values()])
        rounding = max(ROUNDINGS[dtype] * epsilon(dtype) for dtype in dtypes)
        rounding += math.sqrt(terms) * epsilon(f64 if dtypes == {f64} else f32)
        allowed = THEIR_ERRORS * errors.max(initial=0, where=finite)
        share = sum(math.prod(seed.shape) for seed in self.seeds.values()) / max(wanted.size, 1)
        allowed += rounding * np.abs(wanted).max(initial=min(share, 1), where=finite)
        wrong = np.asarray(finite & ~(np.abs(ours - wanted) <= allowed))
        report(wrong, ours, wanted, what, np.full(wrong.shape, allowed))

    def run(self):
        if self.on_metal and f64 in self.case.dtypes:
            raise Skip("Metal has no f64")
        if not self.pytorch_differentiates(self.tracked):
            self.seeds = {}
            self.tracked = [at for at in self.tracked if self.pytorch_differentiates([at])]
            if not self.tracked:
                raise Skip("PyTorch refuses the case, or has no gradient for it")

        theirs, precise = self.their_gradients(self.tracked), self.their_gradients(self.tracked, f64)
        ours = self.our_gradients()
        if (ours is None) != (theirs is None):
            raise Mismatch(f"the result {'does not require' if ours is None else 'requires'} a gradient")
        if ours is None:
            return "passed"

        is_double = set(self.case.dtypes) & set(FLOATS) == {f64}
        singles = self.their_gradients(self.tracked, f32) if is_double else [None] * len(ours)
        for gradients in zip(self.tracked, ours, theirs, precise, singles, strict=True):
            self.compare(*gradients)
        return "passed"
