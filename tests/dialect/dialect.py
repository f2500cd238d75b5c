"""Finds what Apple's compiler would refuse in Metal source (MSL 3.1), without that compiler.

Three passes share the work. clang compiles the source as C++ for OpenCL against include/metal_stdlib, which checks
address spaces and the library's types. Its syntax tree shows what that language allows and Metal does not. The text
shows forbidden words and the entry points' attributes. Where Apple's rule is in doubt, the check is the stricter.

clang also refuses two things that Metal takes, so kernels do without them: a cast between half and bfloat that does not
go through float, and `?:` between a struct that a call returns and one in a variable or written in place.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from syntax_tree import Node, parse_tree

CLANG = [
    os.environ.get("WICK_CLANG", "clang-19"),
    *"-x clcpp -cl-std=clc++2021 -cl-no-stdinc -nostdinc -target x86_64 -fsyntax-only -fno-caret-diagnostics".split(),
    *"-Xclang -ast-dump -Xclang".split(),
    "-cl-ext=-all,+cl_khr_fp16,+__opencl_c_generic_address_space,+__cl_clang_non_portable_kernel_param_types",
    *"-Wpre-c++17-compat -Wc++20-extensions -Wc99-designator -Wzero-length-array -Wno-unknown-attributes".split(),
    f"-I{Path(__file__).parent / 'include'}",
]

FORBIDDEN_TEXT = {
    r"\bdouble\b": "there is no double",
    r"\blong\s+long\b|\b\d\w*(ll|LL)[uU]?\b": "there is no long long",
    r"\b(goto|new|try|catch|throw|typeid|dynamic_cast|virtual|register|thread_local)\b": "a keyword that Metal lacks",
    r"\bdelete\b(?!\s*;)|\bnoexcept\s*\(": "an operator that Metal lacks",
    r"#\s*include\s*(?!\s|<metal_stdlib>)": "only <metal_stdlib> can be included",
    r"\b__(global|local|private|constant|generic|kernel|bf16|builtin_\w+)\b": "a word of clang's, not of Metal's",
}

RESERVED_NAMES = set(
    "vertex fragment threadgroup_imageblock ray_data object_data bfloat main quad complex imaginary llong ullong "
    "restrict assert vec matrix atomic M_PI M_E M_LN2 M_LOG2E M_SQRT2 M_SQRT1_2".split()
)

POSITIONS = set(
    "thread_position_in_grid thread_position_in_threadgroup threadgroup_position_in_grid threads_per_grid "
    "threads_per_threadgroup threadgroups_per_grid".split()
)
SIMD_INDICES = set(
    "thread_index_in_simdgroup simdgroup_index_in_threadgroup simdgroups_per_threadgroup threads_per_simdgroup".split()
)
SLOTS = 31
CONSTANT_SLOTS = 14  # on Intel and AMD GPUs

FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl", "CXXDestructorDecl"}
TYPED = {"VarDecl", "ParmVarDecl", "FieldDecl", "TypedefDecl", "TypeAliasDecl", "TemplateArgument"}
CASTS = {"CStyleCastExpr", "CXXStaticCastExpr", "CXXReinterpretCastExpr", "CXXConstCastExpr", "CXXFunctionalCastExpr"}


def find_faults(source: str) -> list[str]:
    """One line for each fault, as "file:line: cause". Templates are checked in full only where instantiated."""
    compiled = subprocess.run([*CLANG, "-"], input=source, capture_output=True, text=True, check=False)
    faults = [*compiler_faults(compiled.stderr), *text_faults(source)]
    if compiled.returncode != 0:
        return faults or [f"clang failed: {compiled.stderr}"]

    nodes = parse_tree(compiled.stdout, skipped_file="metal_stdlib")
    members = {node.address for node in nodes if node.kind in FUNCTIONS}
    faults += [f"{node.place}: {cause}" for node in nodes for cause in node_faults(node, members)]
    return list(dict.fromkeys([*faults, *call_faults(nodes)]))


def compiler_faults(messages: str) -> Iterator[str]:
    for place, cause in re.findall(r"^(.*:\d+):\d+: (?:warning|error|fatal error): (.*)", messages, re.MULTILINE):
        if not cause.startswith("constexpr if"):  # Metal has it as an extension
            yield f"{place}: {cause}"


def text_faults(source: str) -> Iterator[str]:
    code = re.sub(r"//.*|/\*[\s\S]*?\*/", lambda comment: "\n" * comment[0].count("\n"), source)
    file, number = "<stdin>", 0
    for line in code.split("\n"):
        number += 1
        if marker := re.match(r'#line (\d+) "(.*)"', line):
            file, number = marker[2], int(marker[1]) - 1
        line = re.sub(r'"(\\.|[^"\\])*"', '""', line)
        for pattern, cause in FORBIDDEN_TEXT.items():
            if found := re.search(pattern, line):
                yield f"{file}:{number}: {cause}: {found[0]}"

    for name, parameters in re.findall(r"\bkernel\s+\w+\s+(\w+)\s*\(([^{;]*)\)\s*\{", code):
        yield from (f"{name}: {cause}" for cause in entry_faults(parameters))


def entry_faults(parameters: str) -> Iterator[str]:
    slots: list[tuple[str, int]] = []
    position_widths, simd_types = set(), set()

    for parameter in filter(str.strip, re.split(r",(?![^<]*>)", parameters)):
        parts = re.fullmatch(r"\s*(.*?)\s*\w+\s*\[\[(\w+)(?:\((\d+)\))?\]\]\s*", parameter, re.DOTALL)
        if not parts:
            yield f"an argument has no attribute: {parameter.strip()}"
            continue

        declared, attribute, slot = parts.groups()
        if slot and attribute in ("buffer", "threadgroup"):
            if not re.search(r"\b(device|constant)\b" if attribute == "buffer" else r"\bthreadgroup\b", declared):
                yield f"the address space does not suit [[{attribute}]]: {declared}"
            if int(slot) >= SLOTS or (attribute, int(slot)) in slots:
                yield f"slot {slot} is taken, or past the last"
            slots.append((attribute, int(slot)))
        elif attribute not in POSITIONS | SIMD_INDICES | {"thread_index_in_threadgroup"}:
            yield f"there is no attribute {attribute}"
        elif not re.fullmatch(r"(uint|ushort)[23]?" if attribute in POSITIONS else "uint|ushort", declared):
            yield f"[[{attribute}]] cannot be a {declared}"
        elif attribute in POSITIONS:
            position_widths.add(declared.removeprefix("uint").removeprefix("ushort"))
        elif attribute in SIMD_INDICES:
            simd_types.add(declared)

    if len(position_widths) > 1 or len(simd_types) > 1:
        yield "built-in arguments must agree in type"
    if len(re.findall(r"\bconstant\b", parameters)) > CONSTANT_SLOTS:
        yield f"there are more than {CONSTANT_SLOTS} constant arguments"


def is_kernel(node: Node) -> bool:
    return any(child.kind == "OpenCLKernelAttr" for child in node.children)


def lacks_address_space(node: Node) -> bool:
    """Where none is written, clang takes the generic space or, in a template, leaves the choice to the argument."""
    declared = node.type.partition("(")[0] if node.kind in FUNCTIONS else node.type
    pointees = re.split(r"\*|&+", re.sub(r"<.*>|\[.*\]", "", declared))[:-1]
    return "__generic" in declared or any(not re.search("__(global|local|private|constant)", each) for each in pointees)


def node_faults(node: Node, members: set[str]) -> Iterator[str]:
    if (node.kind in TYPED or node.kind in CASTS or node.kind in FUNCTIONS) and lacks_address_space(node):
        yield f"a pointer or reference needs an address space: {node.type}"

    if node.name in RESERVED_NAMES:
        yield f"the name {node.name} is reserved"
    if node.kind == "LambdaExpr":
        yield "lambdas need MSL 3.2"
    if node.kind in ("public", "protected", "private"):
        yield "there are no derived classes"
    if node.kind == "UnaryOperator" and re.search(r"'(\+\+|--)'", node.text):
        if re.fullmatch(r"(\w+ )*(float|half|__bf16)", node.type):
            yield "++ and -- are for integers"

    if node.kind == "ImplicitCastExpr" and re.search(r"<(FloatingCast|IntegralToFloating|FloatingTo\w+)>$", node.text):
        source = node.children[0].type
        if "__bf16" in node.type or ("__bf16" in source and not node.type.endswith("float")):
            yield f"only bfloat to float needs no cast: {source} to {node.type}"

    if node.kind == "VarDecl":
        in_function = node.enclosing(FUNCTIONS) is not None
        if in_function and re.search(r"' .*\bstatic\b", node.text):
            yield "a function cannot have a static variable"
        if not in_function and not re.search(r"__constant[^*&]*$", node.type):
            yield "a variable outside a function must be constant"

    if node.kind == "FieldDecl" or (node.kind == "ParmVarDecl" and node.parent and is_kernel(node.parent)):
        if re.search(r"\b(size_t|ptrdiff_t)\b", node.text):
            yield "size_t and ptrdiff_t cannot reach a kernel"

    if node.kind == "MemberExpr" and node.target in members and "<AddressSpaceConversion>" in node.children[0].text:
        if re.search(r"__(global|local)\b", node.children[0].children[0].type):
            yield "a member function needs an address space to be called outside thread memory"


def call_faults(nodes: list[Node]) -> Iterator[str]:
    # A function's declarations count as one.
    first: dict[str, Node] = {}
    for node in nodes:
        if node.kind in FUNCTIONS:
            earlier = re.search(r" prev (0x\w+)", node.text)
            first.setdefault(node.address, first.get(earlier[1], node) if earlier else node)

    calls: dict[Node, set[Node]] = {}
    for node in nodes:
        if node.target in first and (caller := node.enclosing(FUNCTIONS)):
            calls.setdefault(first[caller.address], set()).add(first[node.target])
            if is_kernel(first[node.target]):
                yield f"{node.place}: a kernel cannot be called"

    for function, callees in calls.items():
        reached, waiting = set(callees), list(callees)
        while waiting:
            further = calls.get(waiting.pop(), set()) - reached
            reached |= further
            waiting += further
        if function in reached:
            yield f"{function.place}: {function.name} is recursive, and a GPU's stack is small"
