"""The kernel instantiations to check, in WICK_METAL_LOG's format. As a program, it prints them.

The tests on metal-sim leave their lists in the build folder, so `make test` comes first.
"""

import itertools
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("WICK_BUILD", "build")
LISTS = BUILD / "tests" / "kernels"

FLOATS = ["half", "bfloat", "float"]
INTEGERS = ["uchar", "int8_t", "short", "int", "uint", "long"]
SEED = int(os.environ.get("WICK_TEST_SEED", 0))

# For the ops with entry points of their own that take more or fewer than two operands.
ARITIES = {"affine": 3, "softplus": 3, "clamp": 3, "where": 3, "cube": 1, "inverse_square": 1}


def read_lists(*paths: Path) -> list[str]:
    lines = {line for path in paths for line in path.read_text().splitlines()}
    return sorted(line for line in lines if line and not line.startswith("#"))


def selftest_kernels() -> list[str]:
    paths = list(LISTS.glob("selftest.*"))
    assert paths, f"{LISTS} has no lists; run make test"
    return read_lists(*paths)


def elementwise_arguments() -> Iterator[str]:
    """Each op on a float and an integer that it takes, and some casts. The seed picks the types and the layouts."""
    rng = random.Random(SEED)
    table = (ROOT / "src/core/ops/elementwise.h").read_text()

    def arguments(name: str, out: str, given: str, arity: int) -> str:
        modes = "".join(rng.choices("123", k=arity)).ljust(3, "0")
        return f"op_{name}, {out}, {given}, ulong, {rng.randrange(3)}, {modes}"

    for kind, arity in {"UNARY": 1, "PREDICATE": 1, "BINARY": 2, "COMPARISON": 2, "OTHER_ELEMENTWISE": 2}.items():
        rows = table.partition(f"#define WK_{kind}_OPS")[2].partition("\n\n")[0]
        for name, dtypes, result in re.findall(r"X\(\w+, (\w+), ([^,]+), (\w+),", rows):
            types = [] if "WK_INTEGERS" in dtypes else [rng.choice(FLOATS)]
            if dtypes != "WK_REALS" and result != "WK_TO_FLOAT":
                types.append(rng.choice(INTEGERS))
            for given in types:
                yield arguments(name, "uchar" if result == "WK_TO_BOOL" else given, given, ARITIES.get(name, arity))

    for out, given in rng.sample(list(itertools.permutations([*FLOATS, *INTEGERS, "bool"], 2)), 30):
        yield arguments("copy", out, given, 1)


def all_kernels() -> list[str]:
    """The tests run a sample, so their kernels are also taken with the types that they missed."""
    used = read_lists(ROOT / "src/gpu/metal/common_kernels.txt", *LISTS.iterdir())
    lines = {re.sub(rf"<({'|'.join(FLOATS)})\b", f"<{dtype}", line) for line in used for dtype in FLOATS}

    example = next(line for line in used if "\tmap<" in line)
    lines |= {re.sub("<.*>", f"<{arguments}>", example) for arguments in elementwise_arguments()}
    return sorted(lines)


if __name__ == "__main__":
    print(*all_kernels(), sep="\n")
