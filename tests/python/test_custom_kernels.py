"""Custom ops from Python: the manual's examples, the portable part of Metal, and the reports of mistakes."""

import ctypes
import itertools
import json
import math
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from simulator import needs_simulator

import wick

ROOT = Path(__file__).resolve().parents[2]
MANUAL = (ROOT / "docs/custom-kernels.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
PORTABLE = (ROOT / "tests/custom/portable.metal").read_text()
DEVICE = os.environ.get("WICK_TEST_DEVICE", "metal-sim")

# The stand-in for NVIDIA's driver runs nothing, so with it these tests only compile.
RUNS = "WICK_TEST_COMPILE_ONLY" not in os.environ

pytestmark = needs_simulator(DEVICE)
on_simulator = pytest.mark.skipif(DEVICE != "metal-sim", reason="only the simulator checks accesses")


def seeded(*shape, dtype=wick.float32):
    values = wick.tensor(np.random.default_rng(shape).standard_normal(shape), dtype=dtype)
    return values.to(DEVICE), values.double().numpy()


@pytest.fixture(scope="module")
def manual():
    names = {"device": DEVICE}
    for example in EXAMPLES[:-1]:
        exec(example if RUNS else re.sub(r"(?m)^assert (.*)", r"\1", example), names)
    return names


def test_the_reduction_of_the_manual(manual):
    x, exact = seeded(700, 3)
    norms = manual["row_norm"](x.T)
    assert not RUNS or np.allclose(norms.cpu().numpy(), np.linalg.norm(exact, axis=0), rtol=1e-6, atol=0)
    assert manual["row_norm"](wick.tensor([[3.0, 4.0]])).tolist() == [5.0]


@pytest.mark.parametrize(
    "dtype", ["float16", *(pytest.param(n, marks=pytest.mark.slow) for n in ("bfloat16", "float32"))]
)
def test_the_product_of_the_manual(manual, dtype):
    (a, left), (b, right) = (seeded(rows, 64, dtype=getattr(wick, dtype)) for rows in (32, 64))
    product = manual["product"](a, b)
    error = 8 * 2**-23 * abs(left) @ abs(right.T)  # each of the eight steps may cut its sum short
    assert not RUNS or (abs(product.cpu().numpy() - left @ right.T) <= error).all()


@on_simulator
def test_the_planted_write_of_the_manual_is_reported_as_it_says(capsys):
    exec(EXAMPLES[-1], {"wick": wick})
    report = capsys.readouterr().out
    assert "shift.metal:3: an out-of-bounds write" in report and f"\n    {report}" in MANUAL
    assert (wick.ones(1, device=DEVICE).cpu() + 1).item() == 2


@pytest.mark.skipif(not RUNS, reason="it needs a GPU that runs kernels")
def test_the_example_in_c(build):
    printed = subprocess.check_output([build / "examples/example_custom_op", DEVICE], text=True)
    assert printed == "values 0.5 2 4.5, slopes 1 2 3\n"


X, Y, Z = 0.625, 1.75, 1.25
MATHS = {
    **{f"{name}(x)": getattr(math, name)(X) for name in "sqrt exp exp2 log log2 log10 sin cos tan asin acos".split()},
    **{f"{name}(y)": getattr(math, name)(Y) for name in "atan sinh cosh tanh asinh acosh".split()},
    **{f"{name}(-y)": getattr(math, name)(-Y) for name in "fabs floor ceil trunc".split()},
    **{f"{name}(y, x)": getattr(math, name)(Y, X) for name in "pow fmod atan2".split()},
    "abs(-x)": X, "sign(-x)": -1, "copysign(x, -y)": -X, "min(x, y)": X, "max(x, y)": Y, "fmin(x, y)": X,
    "fmax(x, y)": Y, "clamp(y, x, z)": Z, "saturate(y)": 1, "round(z + z)": 3, "rint(z + z)": 2, "fract(-y)": 0.25,
    "fdim(y, x)": Y - X, "fma(x, y, z)": X * Y + Z, "divide(x, y)": X / Y, "mix(z, y, x)": Z + (Y - Z) * X,
    "step(x, y)": 1, "step(y, x)": 0, "smoothstep(x, y, z)": 3 * (5 / 9) ** 2 - 2 * (5 / 9) ** 3, "rsqrt(x)": X**-0.5,
    "powr(y, x)": Y**X, "exp10(x)": 10**X, "atanh(x)": math.atanh(X),
}  # fmt: skip
CONSTANTS = dict(
    M_E_F=math.e, M_LOG2E_F=1 / math.log(2), M_LN2_F=math.log(2), M_LN10_F=math.log(10), M_PI_F=math.pi,
    M_PI_2_F=math.pi / 2, M_PI_4_F=math.pi / 4, M_1_PI_F=1 / math.pi, M_2_PI_F=2 / math.pi,
    M_2_SQRTPI_F=2 / math.pi**0.5, M_SQRT2_F=2**0.5, M_SQRT1_2_F=0.5**0.5,
)  # fmt: skip

# Each form of the functions, and its error: Metal's 16 units in the last place, its bound for fast sines, a rounding.
FORMS = [("float", "", 2**-19), ("float4", "precise::", 2**-19), ("float", "fast::", 2**-12), ("half2", "", 2**-10)]


def maths_source():
    lines = [
        "template <typename T> float last(T x) { return float(x); }",
        "template <typename T, int N> float last(vec<T, N> x) { return float(x[N - 1]); }",
        "void maths(device const float *in, device float *out, Thread) {",
    ]
    for kind, space, _ in FORMS:
        lines += [f"{{ const {kind} x = {kind}(in[0]), y = {kind}(in[1]), z = {kind}(in[2]);"]
        lines += [*(f"*out++ = last({space}{call});" for call in MATHS), "}"]
    return "\n".join([*lines, *(f"*out++ = {name};" for name in CONSTANTS), "}"])


def test_the_portable_maths():
    cases = [(f"{space}{call} of {kind}", MATHS[call], error) for kind, space, error in FORMS for call in MATHS]
    cases += [(name, value, 2**-24) for name, value in CONSTANTS.items()]
    operands, out = wick.tensor([X, Y, Z], device=DEVICE), wick.empty(len(cases), device=DEVICE)
    wick.CustomOp("maths", maths_source())(operands, out, groups=1, threads=1)
    for (name, wanted, error), got in zip(cases, out.tolist(), strict=True):
        assert not RUNS or math.isclose(got, wanted, rel_tol=error), name


# Only CUDA has two layouts of a matrix.
@pytest.mark.parametrize("elements", [True] + [False] * (RUNS and DEVICE.startswith("cuda")))
def test_the_rest_of_the_portable_part(elements):
    op = wick.CustomOp("portable", "#define ELEMENTS thread_elements" * elements + "\n" + PORTABLE)
    values = [([1], wick.int32), ([-1] * 64, wick.int32), ([0] * 6, wick.uint32), ([0], wick.float32)]
    one, *outputs = (wick.tensor(data, dtype=dtype).to(DEVICE) for data, dtype in values)
    failures = op(one, outputs, groups=1, threads=64, threadgroup_bytes=1024)[0].tolist()
    assert not RUNS or [PORTABLE.splitlines()[line - 2] for line in set(failures) if line] == []


def test_every_name_that_the_manual_lists_is_tested():
    table = [line for line in MANUAL.partition("## The portable part")[2].splitlines() if line.startswith("|")]
    listed = set(re.findall(r"`(\w+)`", "".join(table)))
    assert len(listed) > 150
    assert listed - set(re.findall(r"\w+", PORTABLE + maths_source())) == {"thread_elements"}


def test_a_grid_of_three_axes_with_templates_and_a_structure():
    class Parameters(ctypes.Structure):
        _fields_ = [("big", ctypes.c_int64), ("table", ctypes.c_int32 * 800), ("small", ctypes.c_int8)]

    source = """\ufeff// Gr\xfc\xdfe\r
    struct Parameters { long big; int table[800]; char small; };\r
    template <typename Wide, bool FLAG, long LEAST> void places(Tensor<long> out, constant Parameters &p, Thread t) {
        const uint3 at = t.thread_position_in_grid;
        const uint3 corner = t.threadgroup_position_in_grid * t.threads_per_threadgroup;
        const uint3 size = t.threadgroups_per_grid * t.threads_per_threadgroup;
        const bool agree = all(at == corner + t.thread_position_in_threadgroup) && all(size == t.threads_per_grid);
        const long flat = (at.z * size.y + at.y) * size.x + at.x;
        static_assert(FLAG && sizeof(Wide) == 2 && LEAST + 1 == -9223372036854775807, "the template arguments");
        if (agree && size.x == out.size(-1) && &out[flat] == &out(at.z, at.y, at.x))
            out[flat] = p.big + p.small + p.table[out.numel() - 1 - flat] + 1000 * t.thread_index_in_threadgroup;
    }"""
    out = wick.tensor(np.zeros((6, 6, 20), np.int64)).to(DEVICE).permute(2, 0, 1)
    parameters = Parameters(1 << 40, (ctypes.c_int32 * 800)(*range(800)), -3)
    op = wick.CustomOp("places", source, strided=True, file='a "b"\\\n\xe9.metal')
    op([], out, groups=(2, 3, 4), threads=(3, 2, 5), templates=[wick.half, True, -(2**63)], parameters=parameters)

    wanted = [
        (1 << 40) - 3 + 719 - flat + 1000 * (z % 5 * 6 + y % 2 * 3 + x % 3)
        for flat, (z, y, x) in enumerate(itertools.product(range(20), range(6), range(6)))
    ]
    assert not RUNS or out.cpu().flatten().tolist() == wanted


def test_a_compile_error_gives_the_line(tmp_path):
    path = tmp_path / "broken.metal"
    path.write_bytes(
        b"// Gr\xfc\xdfe\r\nvoid broken(device float *y, Thread) {\r\n    int idle;\r\n    *y = missing;\r\n}"
    )
    y = wick.empty(1, device=DEVICE)
    with pytest.raises(RuntimeError, match=re.escape(str(path)) + r"[:(]4\b.*missing"):
        wick.CustomOp("broken", path)([], y, groups=1, threads=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "parameters", "words"),
    [
        ("int32", b"1234", r"const int"),
        ("float32", b"12345678", "differ in size"),
        ("float32", b"", "no matching|too few"),
    ],
)
def test_a_launch_that_does_not_fit_the_function_does_not_compile(dtype, parameters, words):
    op = wick.CustomOp(
        "f", "struct P { int n; }; void f(device const float *, device float *, constant P &, Thread) {}"
    )
    x, y = wick.empty(1, dtype=getattr(wick, dtype), device=DEVICE), wick.empty(1, device=DEVICE)
    with pytest.raises(RuntimeError, match=words):
        op(x, y, groups=1, threads=1, parameters=parameters)


MISTAKES = [
    ("y[i] = x[i + 1];", "an out-of-bounds read of 4 bytes at byte 132 of input 0, which has 132"),
    ("y.data[int(i) - 1] = 0;", "an out-of-bounds write of 4 bytes at byte -4 of output 0"),
    ("y(1ul << 40) = 0;", "an out-of-bounds write of 4 bytes, far from any tensor"),
    ("((device float4 *)y.data)[i % 9] = 0;", "an out-of-bounds write of 16 bytes at byte 128 of output 0"),
    ("atomic_fetch_add_explicit((device atomic_float *)&y[33], 1, memory_order_relaxed);", "write of 4 bytes"),
    ("if (i < 32) simdgroup_store(simdgroup_float8x8(1), y.data);", "an out-of-bounds write"),
    ("*(device float *)x.data = 0;", "a write to input 0, which is read-only"),
    ("((threadgroup float *)t.threadgroup_memory)[i % 3] = 0;", "at byte 8 of threadgroup memory, which has 8"),
    ("{ float own[32]; own[i] = 0; }", "an index is outside its array"),
    ("y[i] = ((device const float2 *)(x.data + 1))[0].x;", "not aligned"),
    ("y(0, 1) = 0;", "too many indices"),
    ("y[i] = x.size(-2);", "no such axis"),
    ("y[i] = 1 / i;", "divided by zero"),
    ("if (i % 2) y[i] = simd_sum(1.0f); y[i] = simd_max(1.0f);", "some lanes skip"),
    ("if (i < 32) threadgroup_barrier(mem_flags::mem_none);", "only some threads"),
]


@on_simulator
@pytest.mark.parametrize("which", range(len(MISTAKES)))
def test_the_simulator_reports_a_mistake_with_its_line(which):
    source = (
        "struct Which { int n; }; void f(Tensor<const float> x, Tensor<float> y, constant Which &which, Thread t) {"
    )
    source += "const uint i = t.thread_position_in_grid.x;"
    source += "".join(f"\nif (which.n == {n}) {{ {line} }}" for n, (line, _) in enumerate(MISTAKES)) + "}"
    x, y = (wick.tensor([1.0] * 33, device=DEVICE) for _ in "xy")
    op = wick.CustomOp("f", source, strided=True, file="here/mine.py", first_line=100)
    op(x, y, groups=1, threads=33, threadgroup_bytes=8, parameters=struct.pack("i", which))
    with pytest.raises(RuntimeError, match=f"work: here/mine.py:{101 + which}: .*{MISTAKES[which][1]}"):
        wick.synchronize(DEVICE)


@pytest.mark.skipif(
    not (RUNS and DEVICE == "cuda" and shutil.which("compute-sanitizer")), reason="it needs CUDA and compute-sanitizer"
)
def test_compute_sanitizer_reports_the_planted_write_with_its_line(child_environment):
    program = "import wick\n" + EXAMPLES[-1].replace("metal-sim", "cuda").replace("64", "1024")
    command = ["compute-sanitizer", sys.executable, "-c", program]
    report = subprocess.run(command, env=child_environment, capture_output=True, text=True).stdout
    assert "Invalid __global__ write of size 4" in report and "shift.metal:3" in report, report


def test_nvrtc_compiles_the_same_kernels(build):
    if DEVICE != "metal-sim" or not (build / "tests/gpu/libcuda.so.1").exists():
        pytest.skip("it needs the stand-in for NVIDIA's driver, and a GPU's own tests do as much")

    chosen = "manual or portable or three_axes or compile_error"
    settings = dict(WICK_TEST_DEVICE="cuda", WICK_TEST_COMPILE_ONLY="1", LD_LIBRARY_PATH=str(build / "tests/gpu"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    result = subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True)
    if "libnvrtc" in result.stdout:
        pytest.skip("it needs NVRTC")
    assert result.returncode == 0, result.stdout


def test_an_op_is_captured_and_traced_under_its_name(manual, tmp_path):
    x = wick.tensor([[3.0, 4.0]], device=DEVICE)
    with wick.capture(DEVICE) as graph:
        norm = manual["row_norm"](x)
    for scale in (1, 2, 3):
        x.copy_(wick.tensor([[3.0 * scale, 4.0 * scale]]))
        graph.replay()
        assert norm.item() == 5 * scale

    with wick.record_trace(tmp_path / "trace.json"):
        manual["row_norm"](x)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(event.get("name") == "row_norm" and "f32[1, 2] -> f32[1]" in json.dumps(event) for event in events)


def test_a_compiled_function_may_run_an_op(manual):
    compiled = wick.compile(lambda x: manual["row_norm"](x + x))
    for scale in (1, 2, 3):
        assert compiled(wick.tensor([[3.0 * scale, 4.0 * scale]], device=DEVICE)).item() == 10 * scale


def sum_and_product(backward):
    def on_cpu(launch):
        a, b = launch.inputs
        results = a + b, a * b, a > b
        for output, result in zip(launch.outputs, results, strict=True):
            output.copy_(result)

    return wick.CustomOp("sum_and_product", cpu=on_cpu, backward=backward)


def test_gradients_of_several_outputs_that_are_views_or_inputs():
    def backward(launch, of_sum, of_product, of_mask):
        assert of_mask is None and launch.outputs == (None,) * 3
        a, b = launch.inputs
        return of_sum + of_product * b, of_sum + of_product * a

    op = sum_and_product(backward)
    a, b = wick.tensor([2.0, 3.0], requires_grad=True), wick.tensor([5.0, 1.0], requires_grad=True)
    both, mask = wick.empty(2, 2), wick.empty(2, dtype=wick.bool)
    op([a, b], [both[:, 0], both[:, 1], mask])
    assert both.tolist() == [[7, 10], [4, 3]] and mask.tolist() == [False, True]
    assert [g.tolist() for g in wick.autograd.grad((both * wick.tensor([1, 10])).sum(), [a, b])] == [[51, 11], [21, 31]]

    doubled = a * 2
    op([doubled, b], [wick.empty(2), doubled, mask])
    assert doubled.tolist() == [20, 6]
    assert [g.tolist() for g in wick.autograd.grad(doubled.sum(), [a, b])] == [[10, 2], [4, 6]]


# y += 2 x
AXPY = wick.CustomOp(
    "axpy",
    cpu=lambda launch: launch.outputs[0].add_(2 * launch.inputs[0]),
    backward=lambda _, gradient: (2 * gradient, gradient),
)


def test_an_output_that_is_an_input_too_gets_the_gradients_of_both():
    x = wick.ones(2, requires_grad=True)
    y = x.clone()
    AXPY(y, y).sum().backward()
    assert y.tolist() == x.grad.tolist() == [3, 3]


def test_a_cpu_function_runs_in_a_compiled_function():
    compiled = wick.compile(lambda x: AXPY(x * x, 3 * x) + 1)
    for value in (1.0, 2.0, 3.0):
        x = wick.tensor([value], requires_grad=True)
        y = compiled(x)
        y.backward()
        assert (y.item(), x.grad.item()) == (2 * value**2 + 3 * value + 1, 4 * value + 3)


def test_a_compiled_function_leaves_a_cpu_function_the_tensors_that_it_kept():
    kept = []
    op = wick.CustomOp("keep", cpu=lambda launch: kept.append(launch.outputs[0].copy_(launch.inputs[0])))
    compiled = wick.compile(lambda x: op(x + 1, wick.empty_like(x)) * 2)
    assert [compiled(wick.tensor([value])).item() for value in (1.0, 2.0, 3.0)] == [4, 6, 8]
    del compiled
    assert [tensor.item() for tensor in kept] == [2, 3, 4]


def test_a_cpu_function_may_use_numpy_and_cannot_write_an_input():
    def on_cpu(launch):
        np.negative(launch.inputs[0].numpy(), out=launch.outputs[0].numpy())

    x = wick.ones(2)
    assert wick.CustomOp("negate", cpu=on_cpu)(x, wick.empty(2)).tolist() == [-1, -1]
    with pytest.raises(RuntimeError, match="read-only"):
        wick.CustomOp("spoil", cpu=lambda launch: launch.inputs[0].zero_())(x, wick.empty(2))
    assert x.tolist() == [1, 1] and x.add_(1).tolist() == [2, 2]


def test_the_ops_of_a_cpu_function_are_not_counted_again():
    x, y = wick.ones(2), wick.ones(2)
    with wick.record_trace() as trace:
        AXPY(x, y).neg()
    assert sorted((row.op, row.calls) for row in trace.rows()) == [("axpy", 1), ("neg", 1)]


@pytest.mark.parametrize("role", ["cpu", "backward"])
def test_a_function_that_is_not_one_is_refused_at_once(role):
    with pytest.raises(TypeError, match=f"{role} must be a function, not int"):
        wick.CustomOp("f", "void f() {}", **{role: 0})


@pytest.mark.parametrize(
    ("backward", "error", "words"),
    [
        (lambda *_: (None, None), RuntimeError, "it gave none for input 0"),
        (lambda *_: None, RuntimeError, "gave 1 values for 2 inputs"),
        (lambda *_: (wick.ones(3), None), RuntimeError, r"\[3\]"),
        (lambda *_: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_wrong_gradient_is_an_error(backward, error, words):
    a = wick.ones(2, requires_grad=True)
    total, _, _ = sum_and_product(backward)([a, wick.ones(2)], [wick.empty(2), wick.empty(2), wick.empty(2)])
    with pytest.raises(error, match=words):
        total.sum().backward()


def test_a_cpu_function_sees_the_launch_and_may_raise_in_a_replay():
    seen = []
    op = wick.CustomOp("watch", cpu=lambda launch: seen.append(launch) or (1 / (2 - len(seen)) and None))
    with wick.capture("cpu") as graph:
        op([], wick.empty(1), groups=(2, 3), threads=4, templates=[wick.int8, 7], parameters=bytearray(b"ab"))
    graph.replay()
    assert (seen[0].groups, seen[0].threads, seen[0].templates) == ((2, 3), (4,), (wick.int8, 7))
    assert seen[0].parameters == b"ab"
    with pytest.raises(ZeroDivisionError):
        graph.replay()

    with pytest.raises(TypeError, match="must write launch.outputs"):
        wick.CustomOp("lost", cpu=lambda launch: launch.inputs[0] + 1)(wick.ones(1), wick.empty(1))


@pytest.mark.parametrize(
    "wrong", [dict(inputs=[None]), dict(outputs=[1.0]), dict(groups=1.5), dict(templates=["int"]), dict(parameters=3)]
)
def test_an_argument_of_the_wrong_type_is_refused(wrong):
    with pytest.raises(TypeError):
        wick.CustomOp("idle", cpu=lambda launch: None)(**{"inputs": [], "outputs": wick.empty(1), **wrong})
