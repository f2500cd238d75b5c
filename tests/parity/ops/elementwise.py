"""Elementwise ops and their in-place forms, casts and copies."""

# ruff: noqa: F403, F405
import itertools
import operator
import re
from pathlib import Path

from table import *

# fmt: off

SHAPE = (3, 5, 7)
ODD_SHAPES = Each((), (1,), (0,), (2, 1, 1, 0), (2, 1, 3, 1, 2, 3, 1, 2))
LENGTHS = Each(*[(n,) for n in around(*powers(2, 13))], (70_001,), (300_007,))
PLANES = Each((2, 1031), (1031, 2), (31, 33), (64, 128), (65, 127), (3, 40, 72), (257, 520), (15, 48), (16, 16),
    (144, 272), (4112, 16), (9, 129))
SOME_LENGTHS = Each((1031,), (40, 264), (70_001,))
ANY_LAYOUT = Any(*LAYOUTS)
WRITABLE = [name for name in LAYOUTS if not name.startswith("broadcast")]
FINITE_RATIOS = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 0.3, 20.6, -50.0]

# gelu's tail is the difference of nearly equal numbers, and in silu's exp(-x) overflows before the result underflows.
GELU = Within(3, lambda T, x: x.abs())
SILU = Within(4, lambda T, x: T.full_like(x, 1e-29))


def column(values):
    return X((20, 1), values)


def unary(op, expression, *numbers, values="normal", dtypes=DTYPES, **options):
    def add(x, dtypes, **more):
        row(op, expression, x, *numbers, dtypes=dtypes, **options, **more)

    exact, floats = "within" not in options, INTEGERS if op.startswith("bitwise") else FLOATS
    add(X(SHAPE, values), dtypes, may_refuse=True)
    add(X(SHAPE, values), Any(*floats), layouts=True)
    add(X(ODD_SHAPES, values), Any(*floats))
    if not op.endswith("_"):
        add(X(SOME_LENGTHS, values), floats)
        add(X(Each((41,), (3000,)), Each("special", "wide")), dtypes if exact else FLOATS, may_refuse=exact)


def both_forms(add, op, *arguments, **options):
    add(op, function(op), *arguments, **options)
    add(f"{op}_", method(f"{op}_"), *arguments, **options)


for op in "neg abs sign floor ceil round trunc bitwise_not".split():
    both_forms(unary, op)
# square keeps the dtype, and so refuses bool, for which PyTorch gives i64.
both_forms(unary, "square", dtypes=NUMBERS)
row("square", function("square"), X(SHAPE), dtypes=[b8], refused=True)
both_forms(unary, "relu", signed_zeros=False)
for op, ulps in {"exp": 3, "expm1": 3, "sin": 3, "cos": 3, "tanh": 3, "erf": 3, "sigmoid": 4, "reciprocal": 0}.items():
    both_forms(unary, op, within=Within(ulps))
for op, ulps in {"sqrt": 0.25, "rsqrt": 2, "log": 3, "log1p": 3}.items():
    both_forms(unary, op, values="positive", within=Within(ulps))
for op in "isnan isinf isfinite logical_not".split():
    unary(op, function(op), values="sprinkled")

row("round", function("round"), X((64,), [n / 2 for n in range(-30, 30)] + [0.49999997, 8388609.0]), dtypes=FLOATS)
for op in ["expm1", "log1p", "tanh", "erf", "sin"]:
    row(op, function(op), X((40,), [(-0.2) ** n for n in range(1, 41)]), dtypes=[bf16, f32, f64], within=Within(3))
row("exp", function("exp"), X((12,), [88, 88.7, 88.8, -87, -104, 11, 11.1, -17, 709, 710, -708, -746]), dtypes=FLOATS,
    within=Within(3))
for op in ["sin", "cos"]:
    row(op, function(op), X((6,), [355, 103993, 1e6, -5419351, 1e10, 3e30]), dtypes=[bf16, f32, f64], within=Within(3))

# Activations

gelu, gelu_tanh, silu = layer("gelu"), layer("gelu", approximate="tanh"), layer("silu")
SOFTPLUS = [Any(1.0, 2.0, 0.5), Any(20.0, 1.0)]
ACTIVATIONS = [*FLOATS, i32]


def written(expression):
    """An in-place form that PyTorch lacks, by the rules of its others."""

    def in_place(T, x, *rest):
        result = expression(T, x, *rest)
        if result.shape != x.shape or not T.can_cast(result.dtype, x.dtype):
            raise RuntimeError("the result does not fit the destination")
        return x.copy_(result)

    return in_place


unary("silu", silu, dtypes=ACTIVATIONS, within=SILU)
unary("silu_", layer("silu", inplace=True), dtypes=ACTIVATIONS, within=SILU)
for op, expression in [("gelu", gelu), ("gelu_tanh", gelu_tanh)]:
    unary(op, expression, dtypes=ACTIVATIONS, within=GELU)
    unary(f"{op}_", method(f"{op}_"), dtypes=ACTIVATIONS, reference=written(expression), within=GELU)
for op, ulps, numbers in [("leaky_relu", 1, Any(0.01, 0.2, -1.5)), ("elu", 4, Any(1.0, 0.3))]:
    unary(op, layer(op), numbers, dtypes=ACTIVATIONS, within=Within(ulps), signed_zeros=False)
    unary(f"{op}_", layer(op, inplace=True), numbers, dtypes=ACTIVATIONS, within=Within(ulps), signed_zeros=False)
unary("softplus", layer("softplus"), *SOFTPLUS, dtypes=ACTIVATIONS, within=Within(5))
unary("softplus_", method("softplus_"), *SOFTPLUS, dtypes=ACTIVATIONS, reference=written(layer("softplus")),
    within=Within(5))


def affine(T, x, scale, shift):
    return x * scale + shift


# The two numbers are each rounded to f32.
AFFINE = Within(2, lambda T, x, scale, shift: (x * scale).abs() + abs(shift))
unary("affine", function("affine"), Any(0.1, -0.75), Any(0.0, 2.7), reference=affine, within=AFFINE)
unary("affine_", method("affine_"), Any(0.1, -3.0), Any(0.0, 2.7), reference=written(affine), within=AFFINE)

for op, activation in [("swiglu", silu), ("geglu", gelu), ("geglu_tanh", gelu_tanh)]:

    def gated(T, gate, up, activation=activation):
        return activation(T, gate) * up

    bound = Within(5) if op == "swiglu" else Within(4, lambda T, gate, up: (gate * up).abs())
    for name, reference in [(op, gated), (f"{op}_", written(gated))]:
        options = {"reference": reference, "within": bound, "signed_zeros": False}
        row(name, method(name), X(SHAPE), X(SHAPE), dtypes=Any(*FLOATS), layouts=True, **options)
        row(name, method(name), X(SHAPE), X((5, 1), dtype=Each(*FLOATS)), dtypes=FLOATS, **options)
        row(name, method(name), X(ODD_SHAPES), X(()), dtypes=Any(*FLOATS), **options)
        row(name, method(name), X(SHAPE), X(SHAPE), dtypes=[i32], refused=True)
    options["reference"] = gated
    row(op, function(op), column(FINITE_RATIOS), X((14,), FINITE_RATIOS), dtypes=FLOATS, **options)
    for shape in SOME_LENGTHS:
        row(op, function(op), X(shape, layout=Any("contiguous", "narrowed")), X(shape), dtypes=FLOATS, **options)

# Two operands

BROADCASTS = [((4, 1, 6), (5, 1)), ((33, 64), (64,)), ((33, 64), (33, 1)), ((), (9,)), ((9,), ()), ((), ())]
BROADCASTS += [((2, 1, 1, 0), (2, 1, 1, 0)), ((0, 3), (1, 3)), ((2, 1, 3, 1, 2, 1, 3, 1), (3, 1, 2, 1, 2, 1, 2))]


def binary(op, expression, left="normal", right="normal", usual=NUMBERS, special="special", numbers=True, **options):
    def add(*arguments, dtypes, **more):
        row(op, expression, *arguments, dtypes=dtypes, **options, **more)

    some, in_place = Any(*usual), op.endswith("_")
    add(X(SHAPE, left), X(SHAPE, right), dtypes=DTYPES, may_refuse=True)
    add(X(SHAPE, left), X(SHAPE, right), dtypes=some, layouts=True)
    for first, second in BROADCASTS:
        add(X(first, left), X(second, right), dtypes=some, may_refuse=in_place)
    add(X((2, 3)), X((4,), right), dtypes=some, refused=True)

    # Values that every dtype holds, since PyTorch rounds the operands to the result's dtype first.
    mixed = [X(Any((5,), (5,), ()), [1, 2, 3, 4], Any(*PROMOTED)) for _ in range(2)]
    for _ in range(8 if in_place else 24):
        add(*mixed, dtypes=[None], may_refuse=True)
    if numbers:
        # pow refuses two bools, where PyTorch does so only for two tensors.
        values = Each(2, 0.5) if op.startswith("pow") else Each(2, 0.5, True)
        add(X((19,), left), values, dtypes=Any(*DTYPES) if in_place else DTYPES, may_refuse=True)
    if not in_place:
        for shape in SOME_LENGTHS:
            add(X(shape, left), X(shape, right), dtypes=[dtype
                for dtype in (u8, i32, i64, bf16, f32) if dtype in usual])
        add(column(special), X((20,), special), dtypes=usual if special == "special" else FLOATS)


for op in ["add", "sub", "mul"]:
    both_forms(binary, op)
for op in ["maximum", "minimum"]:
    binary(op, function(op), numbers=False, signed_zeros=False)
    binary(f"{op}_", method(f"{op}_"), numbers=False, reference=written(function(op)), signed_zeros=False)
both_forms(binary, "div", usual=FLOATS)
for op in ["floor_divide", "remainder"]:
    both_forms(binary, op, right="nonzero", special=FINITE_RATIOS, within=Within(1))
    row(op, function(op), column("special"), X((6,), [1, 2, 3, 7, -2, -7]), dtypes=INTEGERS)
    row(op, function(op), X((500,), "wide"), X((500,), "nonzero"), dtypes=INTEGERS)
    row(op, function(op), X((9,)), Each(X((9,), [1, 2, 0]), 0), dtypes=INTEGERS, refused=True)
row("floor_divide", function("floor_divide"), column("special"), X((1,), [-1]), dtypes=[i8, i16, i32, i64],
    reference=lambda T, a, b: a * b)
row("remainder", function("remainder"), column("special"), X((1,), [-1]), dtypes=[i8, i16, i32, i64],
    reference=lambda T, a, b: a * 0)
both_forms(binary, "pow", left="positive", right="small", within=Within(4))
row("pow", function("pow"), X((999,), "positive"), X((999,), lambda rng, shape: rng.uniform(-40, 40, shape)),
    dtypes=FLOATS, within=Within(4))
row("pow", function("pow"), X((99,), "nonzero"), Each(0, 1, 3, -1, -2, -0.5, 1.5), dtypes=[i32, *FLOATS],
    within=Within(4), may_refuse=True)
for op in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    both_forms(binary, op, left="wide", right="wide", usual=[b8, *INTEGERS])
for op in "eq ne lt le gt ge logical_and logical_or logical_xor".split():
    binary(op, function(op), left="small", right="small", usual=DTYPES, numbers=not op.startswith("logical"))
row("div", function("div"), column("special"), X((20,), "special"), dtypes=INTEGERS)

# Promotion in full, for one op of each kind of result, and then the operators with a number on the left.
for op in ["add", "div", "lt"]:
    for left, right in [((5,), (5,)), ((5,), ()), ((), ())]:
        row(op, function(op), X(left, "small"), X(right, [1, 2, 3], Each(*PROMOTED)), dtypes=PROMOTED)
    row(op, function(op), X((5,), "small", u32), X((5,), "positive"), dtypes=FLOATS)
row("add_", method("add_"), X((5,), "small"), X((5,), "small", Each(*PROMOTED)), dtypes=PROMOTED, may_refuse=True)
for op, name in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "pow": "pow", "lt": "lt"}.items():
    row(op, lambda T, x, n, name=name: getattr(operator, name)(n, x), X((19,), [1, 2, 4]), Each(3, 0.5),
        dtypes=NUMBERS, within=Within(4 * (op == "pow")))

# A number keeps f32's precision beside a 16-bit float, and all of its own beside i64 or f64.
for op in ["mul", "div"]:
    row(op, function(op), X((300,), lambda rng, shape: rng.random(shape) / 2), Each(0.1, 1e5), dtypes=FLOATS,
        within=Within(2))
row("add", function("add"), X((300,), "positive"), 0.1, dtypes=[f32, f64])
for op in ["add", "mul", "eq", "bitwise_xor"]:
    row(op, function(op), X((4,), [2**53, 2**53 + 1, -1, 0]), Each(2**53 + 1, -(2**63)), dtypes=[i64])

# Every size at which the loops over memory change, and every pair of small shapes.
for shape in LENGTHS:
    row("add", function("add"), X(shape), X(shape, layout=Any("contiguous", "offset")), dtypes=WIDTHS)
    row("exp_", method("exp_"), X(shape, layout=Any("contiguous", "offset")), dtypes=[f16, f32], within=Within(3))
    row("gt", function("gt"), X(shape), 0, dtypes=Any(*NUMBERS))
for shape in PLANES:
    row("sub", function("sub"), X(shape), X(shape), dtypes=Any(*WIDTHS), layouts=True)
    row("mul_", method("mul_"), X(shape), X(shape), dtypes=Any(*WIDTHS), layouts=True)
SMALL_SHAPES = Each(*[shape for rank in range(3) for shape in itertools.product([0, 1, 2, 3], repeat=rank)])
row("sub", function("sub"), X(SMALL_SHAPES), X(SMALL_SHAPES), may_refuse=True)
row("copy_", method("copy_"), X(SMALL_SHAPES), X(Each((), (1,), (3,), (1, 3), (2, 1), (2, 3))), may_refuse=True)

# Three operands

for op, expression in [("clamp", function("clamp")), ("clamp_", method("clamp_"))]:
    row(op, expression, X(SHAPE), X(SHAPE), X(SHAPE), dtypes=Any(*NUMBERS), layouts=True, signed_zeros=False)
    row(op, expression, X((41,), "special"), Each(None, 1, 0.5), Each(None, 3, 0.25), dtypes=NUMBERS, may_refuse=True,
        signed_zeros=False)
    row(op, expression, X(SHAPE), Each(None, X((7,))), Each(X((5, 1)), X(())), dtypes=NUMBERS, signed_zeros=False)
    row(op, expression, X(Each(*ODD_SHAPES, *SOME_LENGTHS)), -1, 1, dtypes=Any(i32, *FLOATS))
row("clamp", function("clamp"), X((20, 1, 1), "special"), column("special"), X((20,), "special"), dtypes=NUMBERS,
    signed_zeros=False)
row("clamp", function("clamp"), X((5,), "small"), X((5,), "small", Each(*PROMOTED)), None, dtypes=[u8, i32, f16, f32])

where = function("where")
row("where", where, Mask(SHAPE), X(SHAPE, "special"), X(SHAPE), dtypes=WIDTHS, layouts=True)
row("where", where, Mask((5, 1)), X((7,), "small"), X((3, 1, 1), "small", Each(*PROMOTED)), dtypes=PROMOTED)
row("where", where, Mask((9,)), Each(X((9,)), 3), Each(X(()), 2, 0.5, True), dtypes=DTYPES)
row("where", where, X((9,), dtype=Each(i32, f32), is_data=False), X((9,)), X((9,)), refused=True)
for shape in [*ODD_SHAPES, *SOME_LENGTHS]:
    row("where", where, Mask(shape), X(shape), X(shape), dtypes=WIDTHS)

for op in ["masked_fill", "masked_fill_"]:
    row(op, method(op), X(SHAPE, "special"), Mask(SHAPE), 2, dtypes=WIDTHS, layouts=True)
    row(op, method(op), X(SHAPE), Mask((5, 1)), Each(1, 2.5, -INF, 300, X((), "small")), dtypes=PROMOTED,
        may_refuse=True)
    row(op, method(op), X(Each(*ODD_SHAPES, *SOME_LENGTHS)), Mask(()), 7, dtypes=Any(*DTYPES))
    row(op, method(op), X((2, 3)), Each(Mask((4,)), X((3,), dtype=i32)), 1, refused=True)

# An operand that overlaps the destination counts as read first, where PyTorch refuses or leaves the result open.
OVERLAPS = {
    "itself": lambda x: (x, x),
    "ahead": lambda x: (x.flatten()[:-1], x.flatten()[1:]),
    "behind": lambda x: (x.flatten()[1:], x.flatten()[:-1]),
    "transposed": lambda x: (x, x.t()),
    "first row": lambda x: (x, x[0]),
    "one element": lambda x: (x, x[1, 1]),
    "interleaved": lambda x: (x[:, ::2], x[:, 1::2]),
}
for op in ["add_", "mul_", "sub_", "copy_"]:

    def overlapping(T, x, how, op=op):
        destination, source = OVERLAPS[how](x)
        return getattr(destination, op)(source.clone() if T.__name__ == "torch" else source)

    row(op, overlapping, X(Each((6, 6), (300, 300))), Each(*OVERLAPS), dtypes=Any(*NUMBERS))
    row(op, method(op), X((4, 5), layout="broadcast"), X((4, 5)), refused=True)
row("neg_", method("neg_"), X((4, 5), layout="broadcast"), refused=True)

# Casts and copies. A float outside an integer's range gives no particular value, so none is tried.

to = method("to")
row("cast", to, X((41,), Each("special", "wide")), Each(*DTYPES), dtypes=[b8, *INTEGERS], fresh=True)
row("cast", to, X((999,), Each("special", "wide")), Each(b8, *FLOATS), dtypes=FLOATS, fresh=True)
row("cast", to, X((99,), lambda rng, shape: rng.uniform(-0.99, 127, shape)), Each(*INTEGERS), dtypes=FLOATS)
row("cast", to, X((6,), [-2.5, -127.5, 3e4, -3e4, 0.99, -0.0]), Each(i16, i32, i64), dtypes=FLOATS)
row("cast", to, X((3,), [2**31, 2**32 - 256, 3e9]), Each(u32, i64), dtypes=[f32, f64])
HALFWAY = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519.9, 65520, 2**-24, 2**-25, 3 * 2**-25, 1e-40]
row("cast", to, X((40,), HALFWAY), Each(f16, bf16), dtypes=[f32])
row("cast", to, X(Each(*ODD_SHAPES, *LENGTHS), "positive"), Any(*DTYPES), dtypes=Any(*DTYPES))
row("cast", to, X(Each(SHAPE, (65, 127)), "positive"), Any(*DTYPES), dtypes=WIDTHS, layouts=True)

for op in ["clone", "contiguous"]:
    row(op, method(op), X(SHAPE, "special"), dtypes=DTYPES, layouts=True, fresh=True)
    row(op, method(op), X(ODD_SHAPES, layout=ANY_LAYOUT), dtypes=WIDTHS)
row("contiguous", method("contiguous"), X(PLANES, "wide"), dtypes=WIDTHS, layouts=True)
row("copy_", method("copy_"), X(SHAPE), X(SHAPE, "special"), dtypes=WIDTHS, layouts=True)
row("copy_", method("copy_"), X(SHAPE, layout=Any(*WRITABLE)), X((5, 1), "positive", Each(*DTYPES)), dtypes=DTYPES)
for shape in PLANES:
    row("copy_", method("copy_"), X(shape), X(shape, "wide"), dtypes=Any(*WIDTHS), layouts=True)
row("copy_", lambda T, x, y: x.copy_(y.cpu()), X(SHAPE), X((5, 7), "positive", Any(*WIDTHS)), dtypes=WIDTHS,
    layouts=True)
row("copy_", lambda T, x, y: x.cpu().clone().transpose(0, 1).copy_(y), X((7, 5)), X((5, 7), "positive", f16),
    layouts=True)
row("to", lambda T, x, device: x.cpu().to(device).clone(), X(SHAPE, "special"), DEVICE, dtypes=DTYPES, layouts=True)
row("to", lambda T, x, device: x.cpu().t()[1:, ::2].to(device).clone(), X(Each((9, 4), (0, 1))), DEVICE, dtypes=WIDTHS)
row("fill", method("fill_"), X(SHAPE, layout=Each(*WRITABLE)), Any(0, 1, 100), dtypes=DTYPES)
row("fill", method("fill_"), X(Each(*ODD_SHAPES, *LENGTHS), layout=Any("contiguous", "offset")), 3, dtypes=Any(*DTYPES))
row("copy", lambda T, x: x.transpose(0, 2).reshape(-1), X(SHAPE, "wide"), dtypes=DTYPES)

# An op of the table's lists that has no cases above gets these, beside PyTorch's function of the same name.

TABLE = (Path(__file__).parents[3] / "src/core/ops/elementwise.h").read_text(encoding="utf-8")
for kind, add in {"UNARY": unary, "BINARY": binary, "PREDICATE": unary, "COMPARISON": binary}.items():
    for op in re.findall(r"X\(\w+, (\w+),", TABLE.partition(f"#define WK_{kind}_OPS")[2].partition("\n\n")[0]):
        if op not in CASES and kind in ("UNARY", "BINARY"):
            both_forms(add, op, within=Within(4))
        elif op not in CASES:
            add(op, function(op))
