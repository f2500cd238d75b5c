"""Compares Wick's ops with PyTorch's. Run from the top folder, after building the Python package:

    python tests/parity/ops                  everything
    python tests/parity/ops reduce sort      a family and an op
    python tests/parity/ops grad_sort        an op's gradient; the family is "gradients"
    python tests/parity/ops sum#120          one case again

WICK_TEST_DEVICE   the device; by default the CPU and then the Metal simulator
WICK_CPU_ISA       the instruction set; by default the best in full, and a sample on each of the others
WICK_TEST_SAMPLE   N runs one case in N, so 1 runs all; by default the simulator gets a few cases of each op;
                   gradients are sampled on the CPU too
WICK_TEST_SEED     other values and another sample
WICK_TEST_LARGE    1 runs the tensors past 2^31 elements, which need 30 GB, on devices other than CUDA too
WICK_TEST_MODULE   "torch" compares PyTorch with itself, to try out a new row
WICK_BUILD         the build folder
"""

import argparse
import gc
import json
import math
import os
import re
import time
from collections import Counter, defaultdict

STARTED = time.monotonic()


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="families, ops or cases")
    parser.add_argument("-k", "--match", help="only cases whose description matches this regular expression")
    parser.add_argument("-j", "--workers", type=int, default=min(os.cpu_count(), 16))
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after so long, and say what is left")
    parser.add_argument("--patience", type=float, default=120, help="the seconds that one case may take")
    parser.add_argument("--show", type=int, default=3, help="how many failures to print for each op")
    parser.add_argument("--json", help="also write each op's counts and all its failures to this file")
    parser.add_argument("--list", action="store_true", help="print the cases instead of running them")
    return parser.parse_args()


def tally(counts):
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "no cases"


def print_report(target, ops, show, seconds):
    for op, outcome in ops.items():
        if outcome["failures"]:
            print(f"FAILED {op} on {target}: {tally(outcome['counts'])}")

            # One failure from each row before a second from any.
            seen = Counter()
            turns = [(seen.update([line.split()[1]]) or seen[line.split()[1]], line) for line in outcome["failures"]]
            for _, line in sorted(turns, key=lambda turn: turn[0])[:show]:
                print(f"    {line}")

    for reason, count in sum((Counter(outcome["skips"]) for outcome in ops.values()), Counter()).items():
        print(f"Skipped {count} on {target}: {reason}")
    if left := [f"{op} {count}" for op, outcome in ops.items() if (count := outcome["counts"]["not reached"])]:
        print(f"Not reached on {target}: {', '.join(left)}")
    total = sum((outcome["counts"] for outcome in ops.values()), Counter())
    print(f"{target}: {len(ops)} ops, {tally(total)}, in {seconds:.0f} s", flush=True)


def main():
    options = parse()

    # A process with threads cannot safely fork.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

    # These import PyTorch, which takes seconds that count toward the limit, and that --help can do without.
    import plan
    import workers

    from table import CASES

    plan.load()
    chosen = plan.select(options.names, lambda case: not options.match or re.search(options.match, str(case)))
    if options.list:
        print(*(f"{op}#{number} {CASES[op][number]}" for op in chosen for number in chosen[op]), sep="\n")
        return 0

    gc.freeze()
    report = {}
    for target, sample in plan.targets():
        started = time.monotonic()
        if trouble := workers.trouble_with(target):
            raise SystemExit(f"Cannot use {target}: {trouble}")

        sample = int(os.environ.get("WICK_TEST_SAMPLE") or 0) or sample
        cases = [(op, number) for op in chosen for number in plan.sampled(op, chosen[op], sample, target)]
        states, messages = workers.run(target, cases, options.workers, STARTED + options.seconds, options.patience)

        ops = report[str(target)] = defaultdict(lambda: {"counts": Counter(), "failures": [], "skips": []})
        for at, ((op, number), state) in enumerate(zip(cases, states, strict=True)):
            ops[op]["counts"][workers.STATES[state]] += 1
            if state == workers.FAILED:
                ops[op]["failures"].append(f"{op}#{number} {CASES[op][number]}: {messages.get(at, 'cut short')}")
            elif state == workers.SKIPPED:
                ops[op]["skips"].append(messages.get(at, "cut short"))
        print_report(target, ops, options.show, time.monotonic() - started)

    if options.json:
        with open(options.json, "w", encoding="utf-8") as file:
            json.dump(report, file, indent=1)
    counts = sum((outcome["counts"] for ops in report.values() for outcome in ops.values()), Counter())
    return 1 if counts["failed"] or counts["not reached"] else 0


raise SystemExit(main())
