"""The dialect check rejects each kind of mistake for the right reason, and accepts the same code once it is mended."""

import pytest
from dialect import find_faults

HEAD = "#include <metal_stdlib>\nusing namespace metal;\n"
SPACE = "needs an address space"
NO_MATCH = "no matching function"
CAST = "needs no cast"
OUT = "device float *out [[buffer(0)]]"

# (source with a hole, the mistake, its repair, words of the complaint)
MISTAKES = [
    # Address spaces
    ("float f(@ const float *p) { return *p; }", "", "device", SPACE),
    ("void f(@ float &x) { x = 1; }", "", "thread", SPACE),
    ("void f(device float *p) { @ float *q = p; }", "", "device", SPACE),
    ("struct S { @ float *p; };", "", "threadgroup", SPACE),
    ("typedef @ float *P;", "", "device", SPACE),
    ("@ float *f(device float *p) { return p; }", "", "device", SPACE),
    ("uint f(device float *p) { return *(@ uint *)p; }", "", "device", SPACE),
    ("uint f(float x) { return *reinterpret_cast<@ uint *>(&x); }", "", "thread", SPACE),
    ("template <typename T> void f(@ T &x) {} void g(float x) { f(x); }", "", "thread", SPACE),
    ("void f(device float *@ *p) {}", "", "thread", SPACE),
    ("void f(@ float *p); void g(device float *p) { f(p); }", "threadgroup", "device", NO_MATCH),
    ("void f(@ float *p); void g(constant float *p) { f(p); }", "device const", "constant", NO_MATCH),
    ("float f(device float *p) { return *(@ float *)p; }", "threadgroup", "device", "address space"),
    ("void f(@ float *p) { *p = 1; }", "constant", "device", "read-only"),
    ("struct S { int x; int get() @ { return x; } }; int f(device S *s) { return s->get(); }", "", "device", SPACE),
    # Variables
    ("@ int counter = 0;", "", "constant", "constant"),
    ("@ constexpr int size = 4;", "", "constant", "constant"),
    ("struct S { static @ constexpr int size = 4; };", "", "constant", "constant"),
    ("int f() { @ const int x = 1; return x; }", "static", "", "static"),
    ("void f() { float x[@]; }", "0", "1", "zero size"),
    ("void f(int n) { float x[@]; }", "n", "4", "not a constant"),
    (f"@ void f({OUT}) {{ threadgroup float x[4]; }}", "", "kernel", "non-kernel function"),
    (f"kernel void f({OUT}) {{ threadgroup float x @; }}", "= 0", "", "initializer"),
    # Types and syntax
    ("float f(float x) { @ y = x; return y; }", "double", "float", "no double"),
    ("float f(float x) { return x * @; }", "0.1", "0.1f", "double precision"),
    ("void f() { @ x; }", "unsigned long long", "unsigned long", "long long"),
    ("long f() { return @; }", "1LL", "1L", "long long"),
    ("void f() { @ }", "goto end; end:;", "", "goto"),
    ("void f() { @; }", "new int", "", "new"),
    ("void f() { @; }", "throw 1", "", "throw"),
    ("void f() { @ int x; }", "register", "", "register"),
    ("struct S { @ void f(); };", "virtual", "", "virtual"),
    ("bool f() { return @(1); }", "noexcept", "bool", "noexcept"),
    ("int f() { return @; }", "[] { return 1; }()", "1", "lambda"),
    ("int f(int n) { return n ? @(n - 1) : 0; }", "f", "abs", "recursive"),
    ("int g(int); int f(int n) { return g(n); } int g(int n) { return @(n); }", "f", "abs", "recursive"),
    ("void g(); void f() { @; }", "void (*p)() = g", "g()", "pointers to functions"),
    ("struct A { int x; }; struct B @ { int y; };", ": A", "", "derived"),
    ("struct S { int a, b; }; void f(S s) { auto @ = s; }", "[a, b]", "t", "before C++17"),
    ("template <int... N> int f() { return @; }", "(N + ...)", "sizeof...(N)", "before C++17"),
    ("struct S { int a; }; S f() { return {@ 1}; }", ".a =", "", "designated"),
    ("void f(@ x) { x++; }", "float", "int", "for integers"),
    ("@", "#include <cmath>", "", "only <metal_stdlib>"),
    ("float f(float x) { return @(x); }", "__builtin_expf", "exp", "clang's"),
    # Names
    *[("void f() { int @ = 0; }", name, "local", "reserved") for name in ("fragment", "vertex", "matrix", "bfloat")],
    *[("void f() { int @ = 0; }", name, "x", "expected") for name in ("device", "thread", "constant", "kernel")],
    ("void f() { int @ = 0; }", "half", "x", "expected"),
    ("struct S { int @; };", "quad", "x", "reserved"),
    ("template <typename @> struct S {};", "complex", "T", "reserved"),
    ("struct @ { int x; }; void f(@ x) {}", "array", "Array", "ambiguous"),
    # bfloat
    ("bfloat f(float x) { return @(x); }", "", "bfloat", CAST),
    ("void f(device bfloat *p, half x) { *p = @; }", "x", "bfloat(float(x))", "incompatible"),
    ("half f(bfloat x) { return @; }", "x", "half(float(x))", "cannot initialize"),
    ("float f(bfloat x, @ y) { return x * y; }", "half", "float", CAST),
    ("float f(bfloat x) { return exp(@(x)); }", "", "float", NO_MATCH),
    ("bool f(bfloat x) { return @(x); }", "fabs", "isnan", NO_MATCH),
    # The library
    *[
        ("float f(float x) { return @(x); }", name, "exp", "undeclared")
        for name in ("erf", "erfc", "expm1", "log1p", "cbrt", "lgamma", "expf", "std::exp")
    ],
    ("float f() { return @; }", "M_PI", "M_PI_F", "undeclared"),
    ("uint f(uint x) { return min(x, @); }", "1", "1u", NO_MATCH),
    ("long f(long x) { return max(x, @); }", "0", "0L", NO_MATCH),
    ("half f(half x) { return max(x, @); }", "0.0f", "half(0)", NO_MATCH),
    ("float f(float x) { return clamp(x, @, 1.0f); }", "0", "0.0f", NO_MATCH),
    ("float f(float x, bool c) { return select(x, @, c); }", "0", "0.0f", NO_MATCH),
    ("float4 f(half4 x) { return @(x); }", "", "float4", "conversion"),
    ("float f(float2 x) { return @(x < x) ? 1 : 2; }", "", "any", "bool"),
    ("void f(float x) { as_type<@>(x); }", "ushort", "uint", NO_MATCH),
    *[
        ("void f(@ x) { simd_shuffle_xor(x, 1); }", name, "uint2", NO_MATCH)
        for name in ("long", "ulong", "size_t", "bool", "bfloat")
    ],
    *[("void f(@ x) { simd_sum(x); }", name, "half", NO_MATCH) for name in ("long", "bool", "bfloat")],
    # Atomics
    ("void f(device atomic<@> *p) { p++; }", "ushort", "uint", "no such atomic"),
    (
        "void f(device @ *p) { atomic_fetch_max_explicit(p, 1, memory_order_relaxed); }",
        "atomic_float",
        "atomic_int",
        NO_MATCH,
    ),
    (
        "void f(device @ *p) { atomic_fetch_add_explicit(p, 1, memory_order_relaxed); }",
        "atomic_ulong",
        "atomic_uint",
        NO_MATCH,
    ),
    ("void f(@ atomic_float *p) { atomic_load_explicit(p, memory_order_relaxed); }", "threadgroup", "device", NO_MATCH),
    ("void f(device atomic_int *p) { atomic_load_explicit(p, memory_order_@); }", "seq_cst", "relaxed", "undeclared"),
    # The matrix unit
    ("void f() { simdgroup_matrix<float, @> m; }", "16, 16", "8, 8", "no such matrix"),
    ("void f() { simdgroup_matrix<@, 8, 8> m; }", "int", "half", "no such matrix"),
    ("void f(@ float *p) { simdgroup_float8x8 m; simdgroup_load(m, p); }", "thread", "threadgroup", NO_MATCH),
    ("void f(device @ *p) { simdgroup_float8x8 m; simdgroup_load(m, p); }", "half", "float", NO_MATCH),
    # Entry points
    (f"kernel @ f({OUT}) {{}}", "int", "void", "void return"),
    (f"kernel void f({OUT}) {{}} kernel void @() {{}}", "f", "g", "conflicting"),
    (f"@ void f({OUT}) {{}} kernel void g({OUT}) {{ f(out); }}", "kernel", "", "cannot be called"),
    ("kernel void f(@ float *p [[buffer(0)]]) {}", "thread", "device", "address space"),
    ("kernel void f(@ float *p [[buffer(0)]]) {}", "threadgroup", "constant", "does not suit"),
    ("kernel void f(constant @ &n [[buffer(0)]]) {}", "size_t", "ulong", "size_t"),
    ("struct S { @ n; }; kernel void f(constant S &s [[buffer(0)]]) {}", "ptrdiff_t", "long", "ptrdiff_t"),
    (f"kernel void f({OUT}, device int *p [[buffer(@)]]) {{}}", "0", "1", "slot 0"),
    ("kernel void f(device int *p [[buffer(@)]]) {}", "31", "30", "slot 31"),
    ("kernel void f(uint i @) {}", "", "[[thread_index_in_threadgroup]]", "no attribute"),
    ("kernel void f(uint i [[thread_@]]) {}", "index_in_grid", "position_in_grid", "no attribute"),
    ("kernel void f(@ i [[thread_position_in_grid]]) {}", "ulong", "uint", "cannot be a ulong"),
    ("kernel void f(uint i [[thread_position_in_grid]], @ n [[threads_per_grid]]) {}", "uint2", "uint", "agree"),
    (
        "kernel void f(uint i [[thread_index_in_simdgroup]], @ n [[threads_per_simdgroup]]) {}",
        "ushort",
        "uint",
        "agree",
    ),
    (
        "kernel void f("
        + "".join(f"constant int *p{i} [[buffer({i})]], " for i in range(14))
        + "@ int *q [[buffer(14)]]) {}",
        "constant",
        "device",
        "more than 14",
    ),
]


@pytest.mark.parametrize(("source", "mistake", "repair", "words"), MISTAKES)
def test_a_mistake_is_rejected_and_its_repair_accepted(source, mistake, repair, words):
    assert words in "\n".join(find_faults(HEAD + source.replace("@", mistake)))
    assert find_faults(HEAD + source.replace("@", repair)) == []


def test_what_only_looks_wrong_is_accepted():
    source = """
        // A new double, in a comment.
        struct S { S(thread const S &) = delete; };
        template <int N> int count() { if constexpr (N > 0) return 1 + count<N - 1>(); else return 0; }
        float f(device const bfloat *p) { static_assert(true, "no goto"); return p[0] * 2.0f + count<3>(); }
    """
    assert find_faults(HEAD + source) == []


def test_a_fault_names_its_file_and_line():
    source = HEAD + '#line 7 "a.metal"\nvoid f() {\n int quad;\n goto end; end:;\n}\n'
    assert {fault.split(": ")[0] for fault in find_faults(source)} == {"a.metal:8", "a.metal:9"}
