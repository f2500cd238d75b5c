"""Runs one case with PyTorch and with Wick, and checks the results, the operands' memory and any refusal."""

import re
import zlib
from typing import NamedTuple

import numpy as np
import torch
from compare import Mismatch, check_close, check_exact, check_form, same_bits
from operands import convert, make

from table import DEVICE, MAGNITUDES, SEED, X, b8, bf16, f16, f32, f64, i32, i64, is_dtype, u32

REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)

# An error with these words is a failure of the device or of a kernel, and refuses nothing.
BREAKDOWNS = re.compile("compil|failed while|failed in|no kernel|out of memory", re.IGNORECASE)


def upload(T, tensor, device):
    """A copy of a packed PyTorch tensor."""
    return T.from_dlpack(tensor.clone()).to(device)


def download(tensor):
    if isinstance(tensor, (bool, int, float)):
        return torch.tensor(tensor, dtype={bool: b8, int: i64, float: f64}[type(tensor)])
    return torch.from_dlpack(tensor.cpu()).clone()


def translate(T, argument, device):
    if is_dtype(argument):
        return getattr(T, str(argument).removeprefix("torch."))
    return device if argument is DEVICE else argument


def listed(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def shares_memory(result, buffer):
    return torch.is_tensor(result) and result.untyped_storage().data_ptr() == buffer.untyped_storage().data_ptr()


class Expected(NamedTuple):
    results: list  # in the dtypes that ours must have
    buffers: list  # each operand's, afterwards
    aliases: list  # whether each result is a view of an operand


class Trial:
    def __init__(self, T, device, case, name):
        self.T, self.device, self.case, self.row = T, device, case, case.row
        self.on_metal = device.startswith("metal")
        rng = np.random.default_rng(zlib.crc32(f"{SEED} {name}".encode()))
        self.memories = [make(x, rng) for x in case.operands]
        self.buffers, self.results, self.aliases = [], [], []

    def arguments(self, buffers, other):
        views = (memory.view(buffer) for memory, buffer in zip(self.memories, buffers, strict=True))
        return [next(views) if isinstance(argument, X) else other(argument) for argument in self.case.arguments]

    def ask_pytorch(self, stand_ins, expression=None, prepare=None):
        """The results, and the operands' buffers afterwards, with some dtypes standing in for others."""
        buffers = []
        for x, memory in zip(self.case.operands, self.memories, strict=True):
            buffer = memory.buffer.to(stand_ins.get(x.dtype, x.dtype) if x.is_data else x.dtype, copy=True)
            buffers.append(prepare(buffer) if prepare and x.is_data else buffer)

        arguments = self.arguments(
            buffers, lambda a: stand_ins.get(a, a) if is_dtype(a) else translate(torch, a, "cpu")
        )
        return listed((expression or self.row.reference or self.row.expression)(torch, *arguments)), buffers

    def expect(self):
        """Where PyTorch lacks a kernel for u32 or a 16-bit float, a wider dtype gives the values."""
        try:
            results, buffers = self.ask_pytorch({})
            dtypes = [result.dtype if torch.is_tensor(result) else None for result in results]
        except RuntimeError as error:
            lacking = next((dtype for dtype in (u32, f16, bf16) if dtype in self.case.dtypes), None)
            if lacking is None or (lacking != u32 and "not implemented for" not in str(error)):
                raise
            results, buffers = self.ask_pytorch({lacking: i64 if lacking == u32 else f32})
            twin = i32 if lacking == u32 else f64
            dtypes = [
                lacking if result.dtype == twin else result.dtype for result in self.ask_pytorch({lacking: twin})[0]
            ]

        aliases = [any(shares_memory(result, buffer) for buffer in buffers) for result in results]
        results = [convert(r, dtype) if dtype else download(r) for r, dtype in zip(results, dtypes, strict=True)]
        buffers = [buffer.to(x.dtype) for buffer, x in zip(buffers, self.case.operands, strict=True)]
        return Expected(results, buffers, aliases)

    def ask_wick(self):
        self.buffers = [upload(self.T, memory.buffer, self.device) for memory in self.memories]
        arguments = self.arguments(self.buffers, lambda argument: translate(self.T, argument, self.device))
        if self.row.script:
            return self.row.expression(self.T, self.device, *arguments)
        self.results = listed(self.row.expression(self.T, *arguments))
        return [download(result) for result in self.results]

    def check_results(self, results, expected):
        if len(results) != len(expected.results):
            raise Mismatch(f"{len(results)} results, not {len(expected.results)}")

        within, signed_zeros = self.row.within, self.row.signed_zeros
        rounded = [within is not None and result.is_floating_point() for result in expected.results]
        if any(rounded):
            widened = dict.fromkeys(self.case.dtypes, f64)
            precise, _ = self.ask_pytorch(widened)
            if within.scale is MAGNITUDES:
                scales, _ = self.ask_pytorch(widened, prepare=torch.abs)
            else:
                scales = self.ask_pytorch(widened, within.scale)[0] if within.scale else [None] * len(results)

        for at, (got, wanted) in enumerate(zip(results, expected.results, strict=True)):
            what = f"result {at}" if len(results) > 1 else "the result"
            if rounded[at]:
                check_form(got, wanted.shape, wanted.dtype, what)
                check_close(got, precise[at], within.ulps, scales[at], what, signed_zeros)
            else:
                check_exact(got, wanted, what, signed_zeros, self.on_metal)

    def check_memory(self, expected_buffers):
        """Where PyTorch's buffer is None, or was rounded its own way, only what surrounds the operand is checked."""
        for at, (memory, buffer, wanted) in enumerate(zip(self.memories, self.buffers, expected_buffers, strict=True)):
            got = download(buffer)
            if wanted is not None and same_bits(got, wanted):
                continue
            if wanted is None or (self.row.within and any(self.aliases)):
                wanted = memory.buffer
                places = memory.view(torch.arange(len(got))).flatten().numpy()
                got.view(torch.uint8).view(len(got), -1)[places] = wanted.view(torch.uint8).view(len(got), -1)[places]
            check_exact(got, wanted, f"the memory of operand {at}", self.row.signed_zeros, self.on_metal)

    def check_aliases(self, results):
        """A write to the operands must show through the views, and only through those."""
        for buffer, memory in zip(self.buffers, self.memories, strict=True):
            buffer.copy_(self.T.from_dlpack(torch.full_like(memory.buffer, 99)))
        for ours, before, is_view in zip(self.results, results, self.aliases, strict=True):
            if not same_bits(download(ours), torch.full_like(before, 99) if is_view else before):
                raise Mismatch("the result should be a view" if is_view else "the result should not be a view")

    def check_refused(self, reason, words=()):
        try:
            self.ask_wick()
        except REFUSALS as error:
            if BREAKDOWNS.search(str(error)):
                raise
            if not str(error) or (words and not any(word in str(error) for word in words)):
                raise Mismatch(f"refused without naming the cause ({reason}): {error!r}") from None
        else:
            raise Mismatch(f"not refused: {reason}")

        # An index is found to be out of range only while the op is writing.
        if self.buffers:
            indexed = any(not x.is_data and x.dtype != b8 for x in self.case.operands)
            self.check_memory([None if indexed and at == 0 else m.buffer for at, m in enumerate(self.memories)])
        return "refused"

    def run(self):
        """Gives "passed" or "refused", or raises."""
        if self.on_metal and f64 in self.case.dtypes:
            own = f64 in (x.dtype for x in self.case.operands)
            return self.check_refused("Metal has no f64", ("f64", "float64") if own else ())
        if self.row.script:
            self.ask_wick()
            return "passed"
        if self.row.refused:
            return self.check_refused("the row says that it must be")

        try:
            expected = self.expect()
        except REFUSALS as error:
            reason = f"PyTorch says {str(error).splitlines()[0][:120]!r}"
            if not self.row.may_refuse:
                raise Mismatch(f"the row is wrong: {reason}") from None
            return self.check_refused(reason)

        self.aliases = expected.aliases
        results = self.ask_wick()
        self.check_results(results, expected)
        self.check_memory(expected.buffers)
        if self.row.fresh or any(self.aliases):
            self.check_aliases(results)
        return "passed"
