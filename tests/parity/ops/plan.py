"""Which cases run on which devices."""

import importlib
import math
import os
import random
import sys

import torch
from workers import Target, trouble_with

from table import CASES, FAMILIES, SEED, f64

FILES = ["elementwise", "shape", "reduce", "index", "spatial", "loss", "faults", "large", "gradients"]
INSTRUCTION_SETS = ["avx512bf16", "avx512", "avx2", "neon", "plain"]

LESSER_SET_SAMPLE = 4
SIMULATED_CASES = 3
SIMULATED_ELEMENTS = 5000

# By default, the cases of each op's gradient on the CPU's best set, and the ops whose gradient the simulator runs.
GRADIENT_CASES = 10
SIMULATED_GRADIENTS = 10


def load():
    torch.set_num_threads(1)
    for name in FILES:
        importlib.import_module(name)


def targets():
    """Each target, and the sample that it gets by default: one case in so many, or None for the simulator's."""
    device, isa = os.environ.get("WICK_TEST_DEVICE"), os.environ.get("WICK_CPU_ISA")
    if device not in (None, "", "cpu"):
        return [(Target(device), None if device == "metal-sim" else 1)]
    if isa:
        return [(Target("cpu", isa), 1)]

    usable = [name for name in INSTRUCTION_SETS[:-1] if not trouble_with(Target("cpu", name))] + ["plain"]
    chosen = [(Target("cpu", name), LESSER_SET_SAMPLE if at else 1) for at, name in enumerate(usable)]
    return chosen + [(Target("metal-sim"), None)] * (not device and sys.platform == "linux")


def simulated(op, numbers):
    """Each new kernel costs the simulator a compiler run, so it gets a few small cases that are likely to share one."""
    cases = {number: CASES[op][number] for number in numbers}

    def unsuitable(case):
        sizes = [math.prod(x.shape) for x in case.operands]
        refuses = case.row.may_refuse or case.row.refused or f64 in case.dtypes
        return refuses + any(not 1 < size <= SIMULATED_ELEMENTS for size in sizes) + bool(case.row.skip)

    def kind(case):
        return case.row.place, case.dtypes, [x.layout for x in case.operands]

    rng = random.Random(f"{SEED} {op}")
    order = sorted(rng.sample(numbers, len(numbers)), key=lambda number: unsuitable(cases[number]))
    return sorted([number for number in order if kind(cases[number]) == kind(cases[order[0]])][:SIMULATED_CASES])


def some_gradients(op, numbers, sample, target):
    """A gradient is made of ops that have their own cases, so the CPU's lesser sets get none."""
    if sample is None:
        ops = [name for name in CASES if FAMILIES[name] == "gradients"]
        return simulated(op, numbers)[:1] if op in random.Random(SEED).sample(ops, SIMULATED_GRADIENTS) else []

    # The rows that were written for gradients all run.
    own = [number for number in numbers if CASES[op][number].row.place.startswith("gradients")]
    others = sorted(set(numbers) - set(own))
    chosen = random.Random(f"{SEED} {op} {target}").sample(others, min(len(others), GRADIENT_CASES))
    return sorted(own + chosen) if sample == 1 else []


def sampled(op, numbers, sample, target):
    is_default = not os.environ.get("WICK_TEST_SAMPLE") and (target.device == "cpu" or sample is None)
    if FAMILIES[op] == "gradients" and is_default and len(numbers) > 1:
        return some_gradients(op, numbers, sample, target)
    if sample == 1 or not numbers:
        return numbers
    if sample is None:
        return simulated(op, numbers)
    return sorted(random.Random(f"{SEED} {op} {target}").sample(numbers, -(-len(numbers) // sample)))


def select(names, wanted):
    """The numbers of each op's cases, from names of families, ops and cases (add#12); all of them for no names."""
    chosen = {}
    for name in names or FILES:
        name, _, number = name.partition("#")
        ops = [op for op in CASES if name == op or (name == FAMILIES[op] and not number)]
        if not ops:
            raise SystemExit(f"No op or family is called {name}")
        for op in ops:
            chosen.setdefault(op, set()).update([int(number)] if number else range(len(CASES[op])))
    return {op: [number for number in sorted(numbers) if wanted(CASES[op][number])] for op, numbers in chosen.items()}
