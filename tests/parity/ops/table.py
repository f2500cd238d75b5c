"""The table of cases, and the words that its rows are written in.

    row("sum", lambda T, x, dim: T.sum(x, dim), X((3, 5)), Each(0, 1), dtypes=FLOATS, within=SUMS)

`T` is `torch` for the expected result and `wick` for ours. A row makes one case for each combination of its `Each`
arguments, its dtypes and, if asked, its layouts. An `Any` makes a seeded choice for each case instead.
"""

import itertools
import math
import operator
import os
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

SEED = int(os.environ.get("WICK_TEST_SEED", "0"))
NAN, INF = math.nan, math.inf

b8, u8, i8, i16, i32, u32, i64 = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint32, torch.long
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
INTEGERS = [u8, i8, i16, i32, u32, i64]
FLOATS = [f16, bf16, f32, f64]
NUMBERS = INTEGERS + FLOATS
DTYPES = [b8, *NUMBERS]
PROMOTED = [dtype for dtype in DTYPES if dtype != u32]  # PyTorch does not promote u32
WIDTHS = [u8, bf16, f32, i64]  # one of each size, for ops that only move elements
NAMES = dict(zip(DTYPES, "bool u8 i8 i16 i32 u32 i64 f16 bf16 f32 f64".split(), strict=True))

# Each layout, and the least rank at which it differs from those before it.
LAYOUTS = {
    "contiguous": 0,
    "offset": 0,
    "stepped": 1,
    "broadcast": 1,
    "transposed": 2,
    "narrowed": 2,
    "broadcast-last": 2,
    "channels-last": 3,
}

# As an argument, the name of the device under test.
DEVICE = "<device>"


class Each(tuple):
    def __new__(cls, *choices):
        return super().__new__(cls, choices)


class Any(tuple):
    def __new__(cls, *choices):
        return super().__new__(cls, choices)


class X(NamedTuple):
    """A tensor operand, of the row's dtype unless it has its own. `values` is the name of a generator in operands.py,
    a list, or a function of a NumPy generator and a shape. Any field may be an Each or an Any."""

    shape: tuple
    values: object = "normal"
    dtype: object = None
    layout: object = "contiguous"
    is_data: bool = True  # and so is widened for a float64 reference

    def __repr__(self):
        values = getattr(self.values, "__name__", self.values)
        layout = "" if self.layout == "contiguous" else f" {self.layout}"
        return f"{NAMES[self.dtype]}{list(self.shape)} {str(values)[:40]}{layout}"


def Index(shape, limit, dtype=i64, low=0):
    """Indices from `low` to `limit` - 1, with repeats; or those of a list or function."""

    def indices(rng, shape):
        return rng.integers(low, max(limit, 1), shape)

    return X(shape, indices if isinstance(limit, int) else limit, dtype, is_data=False)


def Mask(shape, share=0.5):
    def mask(rng, shape):
        return rng.random(shape) < share

    return X(shape, mask, b8, is_data=False)


class Within(NamedTuple):
    """A result may differ from PyTorch's in float64 by its one rounding, plus `ulps` units in the last place of the
    type that it is computed in (f32, or f64), taken at the size of the result or, if larger, of `scale`. That is a
    function of the row's arguments, or MAGNITUDES: the row's own expression on the operands' absolute values."""

    ulps: float
    scale: object = None


MAGNITUDES = "magnitudes"
SUMS = Within(4, MAGNITUDES)


@dataclass(frozen=True)
class Row:
    place: str
    expression: Callable
    within: Within | None = None  # None asks for PyTorch's very bits
    reference: Callable | None = None  # for PyTorch, where it lacks the op or leaves the result open
    may_refuse: bool = False  # PyTorch refuses some of the cases, and then so must we
    refused: bool = False  # we refuse every case, whatever PyTorch does
    signed_zeros: bool = True
    fresh: bool = False  # also check that a result shares no memory where PyTorch's shares none
    script: bool = False  # the expression takes the module and the device, and makes its own assertions
    gradient: bool = False  # compare the gradients of the operands, and not the results
    writes: bool = False  # for a gradient: the first operand is changed in place
    skip: Callable | None = None  # from the device's name to a reason, or None


class Case(NamedTuple):
    row: Row
    arguments: tuple

    def __str__(self):
        return f"{self.row.place} ({', '.join(str(NAMES.get(a, a) if is_dtype(a) else a) for a in self.arguments)})"

    @property
    def operands(self):
        return [argument for argument in self.arguments if isinstance(argument, X)]

    @property
    def dtypes(self):
        return [x.dtype for x in self.operands] + [argument for argument in self.arguments if is_dtype(argument)]


CASES = defaultdict(list)
FAMILIES = {}


def is_dtype(value):
    return isinstance(value, torch.dtype)


def register(op):
    """Notes the op's family, and gives the place in its file of the row that is being added."""
    frame = sys._getframe(2)
    file = os.path.basename(frame.f_code.co_filename)
    FAMILIES.setdefault(op, file.removesuffix(".py"))
    return f"{file}:{frame.f_lineno}"


def alternatives(value):
    if isinstance(value, X):
        return [X(*fields) for fields in itertools.product(*map(alternatives, value))]
    return [one for choice in value for one in alternatives(choice)] if isinstance(value, Each) else [value]


def settle(value, dtype, rng):
    if isinstance(value, Any):
        return settle(rng.choice(value), dtype, rng)
    if not isinstance(value, X):
        return value
    shape, values, own, layout = (rng.choice(field) if isinstance(field, Any) else field for field in value[:4])
    return X(shape, values, own or dtype, layout, value.is_data)


def in_every_layout(arguments, written, rng):
    """As given, then with each operand alone in each layout, then with all of them in some layout."""
    yield arguments
    options = {
        at: [
            name
            for name, rank in LAYOUTS.items()
            if len(x.shape[0] if isinstance(x.shape, Any) else x.shape) >= rank
            and not (at < written and name.startswith("broadcast"))
        ][1:]
        for at, x in enumerate(arguments)
        if isinstance(x, X)
    }
    for at, names in options.items():
        for name in names:
            yield (*arguments[:at], arguments[at]._replace(layout=name), *arguments[at + 1 :])
    for _ in range(2 if len(options) > 1 else 0):
        yield tuple(
            x._replace(layout=rng.choice(options[at])) if at in options else x for at, x in enumerate(arguments)
        )


def row(op, expression, *arguments, dtypes=(f32,), layouts=False, **options):
    """Adds cases to `op`, which is named as in C. `options` are the fields of Row."""
    shared = Row(register(op), expression, **options)
    rng = random.Random(f"{SEED} {op} {len(CASES[op])}")
    for chosen in itertools.product(*map(alternatives, arguments)):
        for dtype in [dtypes] if isinstance(dtypes, Any) else dtypes:
            for laid_out in in_every_layout(chosen, op.endswith("_"), rng) if layouts else [chosen]:
                settled = settle(dtype, None, rng)
                CASES[op].append(Case(shared, tuple(settle(value, settled, rng) for value in laid_out)))


def script(op, *arguments, skip=None):
    """Adds the function below to `op`, for what PyTorch cannot be asked. It is called with the module, the device's
    name and each combination of the arguments."""
    place = register(op)

    def add(function):
        shared = Row(f"{place} {function.__name__}", function, script=True, skip=skip)
        CASES[op] += [Case(shared, chosen) for chosen in itertools.product(*map(alternatives, arguments))]
        return function

    return add


def function(name, **keywords):
    return lambda T, *arguments: operator.attrgetter(name)(T)(*arguments, **keywords)


def layer(name, **keywords):
    return function(f"nn.functional.{name}", **keywords)


def method(name, **keywords):
    return lambda T, x, *arguments: getattr(x, name)(*arguments, **keywords)


def around(*sizes):
    """Both sides of each size."""
    return sorted({size + step for size in sizes for step in (-1, 0, 1)} - {0})


def powers(first, last):
    return [2**exponent for exponent in range(first, last + 1)]


def on_metal(reason):
    return lambda device: reason if device.startswith("metal") else None
