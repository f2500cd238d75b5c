"""The kernel instantiations to check, in WICK_METAL_LOG's format. As a program, it prints them.

The tests on metal-sim leave their lists in the build folder, so `make test` comes first.
"""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("WICK_BUILD", "build")
LISTS = BUILD / "tests" / "kernels"

FLOATS = ["half", "bfloat", "float"]
NUMBERS = [*FLOATS, "uchar", "int8_t", "short", "int", "long"]
DTYPE_SETS = {"WK_FLOATS": FLOATS, "WK_NUMBERS": NUMBERS, "WK_ANY_DTYPE": [*NUMBERS, "bool"]}


def read_lists(*paths: Path) -> list[str]:
    lines = {line for path in paths for line in path.read_text().splitlines()}
    return sorted(line for line in lines if line and not line.startswith("#"))


def selftest_kernels() -> list[str]:
    paths = list(LISTS.glob("selftest.*"))
    assert paths, f"{LISTS} has no lists; run make test"
    return read_lists(*paths)


def elementwise_calls() -> Iterator[tuple[str, str]]:
    """Each op on each dtype that it computes in, and every cast."""
    table = (ROOT / "src/core/ops/elementwise.h").read_text()
    for kernel in ("unary", "binary"):
        rows = table.partition(f"#define WK_{kernel.upper()}_OPS")[2].partition("\n\n")[0]
        for name, dtypes, result in re.findall(r"X\(\w+, (\w+), (\w+), (\w+),", rows):
            for dtype in FLOATS if result == "WK_TO_FLOAT" else DTYPE_SETS[dtypes]:
                yield kernel, f"op_{name}, {dtype}, {dtype}"

    for pair in itertools.permutations([*DTYPE_SETS["WK_ANY_DTYPE"], "uint"], 2):
        yield "unary", "op_copy, " + ", ".join(pair)


def all_kernels() -> list[str]:
    """The tests run a sample, so their kernels are also taken with the types that they missed."""
    used = read_lists(ROOT / "src/gpu/metal/common_kernels.txt", *LISTS.iterdir())
    lines = {re.sub(rf"<({'|'.join(FLOATS)})\b", f"<{dtype}", line) for line in used for dtype in FLOATS}

    for kernel, types in elementwise_calls():
        example = next(line for line in used if f"\t{kernel}<" in line)
        lines.add(re.sub("<.*>", f"<{types}, ulong, 2, 2>", example))
    return sorted(lines)


if __name__ == "__main__":
    print(*all_kernels(), sep="\n")
