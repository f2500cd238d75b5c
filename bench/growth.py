"""How the CPU time and the peak memory of a process grow when its job is ten times as large.

Each job also runs at a size of 1, whose time is taken off the other two. A time is the least of three runs.
A peak is the whole process's.
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from growth_cases import Case, all_cases

MIB = 1 << 20

# A child's peak starts at its parent's, so a small process stands between this one and the command.
PRINT_COST = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    bytes: float


def measure(case: Case, size: int, runs: int) -> Cost:
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-S", "-c", PRINT_COST, *map(str, case.prepare(Path(folder), size))]
        for _ in range(runs):
            shutil.rmtree(Path(folder, "tuned"), ignore_errors=True)
            result = subprocess.run(line, capture_output=True, text=True)
            if result.returncode:
                raise SystemExit(f"{case.family}, {case.name}, size {size}: {result.stderr}")
            costs.append(Cost(*map(float, result.stdout.split())))
    return Cost(min(cost.seconds for cost in costs), min(cost.bytes for cost in costs))


def cells(small: float, large: float) -> str:
    return f"{small:>9.0f} | {large:>6.0f} | {large / small if small else math.nan:>6.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose row has one of these")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()

    print(f"| {'Job':<48} | Size at 1x |  ms at 1x | at 10x | Growth | MiB at 1x | at 10x | Growth |")
    print("|---" * 8 + "|")
    totals: dict[str, list[float]] = {}
    for case in all_cases():
        name = f"{case.family}: {case.name}"
        if given.words and not any(word in name for word in given.words):
            continue

        start, *costs = (measure(case, size, given.runs) for size in (1, case.size, 10 * case.size))
        times = [1000 * max(cost.seconds - start.seconds, 0) for cost in costs]
        peaks = [cost.bytes / MIB for cost in costs]
        print(f"| {name:<48} | {case.size:>10} | {cells(*times)} | {cells(*peaks)} |", flush=True)
        earlier = totals.get(case.family, [0] * 4)
        totals[case.family] = [total + each for total, each in zip(earlier, times + peaks, strict=True)]

    for family, sums in totals.items():
        print(f"| {family + ', in all':<48} | {'':>10} | {cells(*sums[:2])} | {cells(*sums[2:])} |")


if __name__ == "__main__":
    main()
