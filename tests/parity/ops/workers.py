"""Runs cases on one device in forked workers, which may crash, hang or lose their device without ending the run."""

import importlib
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections import Counter, deque
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from compare import Mismatch
from gradient_trial import GradientTrial, Skip
from trial import Trial, download, upload

from table import CASES, FAMILIES

STATES = ["not reached", "running", "passed", "refused", "skipped", "failed"]
NOT_REACHED, RUNNING, PASSED, REFUSED, SKIPPED, FAILED = range(len(STATES))

BATCH_CASES = 150
CRASHES_PER_OP = 3
SLOW_SECONDS = 10

forking = multiprocessing.get_context("fork")


class Target(NamedTuple):
    device: str
    isa: str | None = None

    def __str__(self):
        return f"{self.device}/{self.isa}" if self.isa else self.device


def open_library(target):
    """Only ever in a child, since a process keeps its first instruction set and CUDA does not survive a fork."""
    if target.isa:
        os.environ["WICK_CPU_ISA"] = target.isa
    sys.path.insert(0, str(Path(os.environ.get("WICK_BUILD", "build"), "python").resolve()))
    T = importlib.import_module(os.environ.get("WICK_TEST_MODULE", "wick"))
    T.set_num_threads(2 if target.device == "cpu" and T is not torch else 1)
    return T


def touch(T, device):
    download(upload(T, torch.ones(1), device).clone())


def trouble_with(target):
    """Why the target cannot be opened, or None."""

    def attempt(pipe):
        try:
            touch(open_library(target), target.device)
            pipe.send(None)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")

    ours, theirs = forking.Pipe()
    process = forking.Process(target=attempt, args=(theirs,))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return "the process died"
    finally:
        process.join()


def describe(error):
    text = " ".join(str(error).split())[:300]
    if isinstance(error, Mismatch):
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {text or frame.line}"


def serve(pipe, target, plan, states):
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    T = open_library(target)

    while batch := pipe.recv():
        for at in batch:
            op, number = plan[at]
            case = CASES[op][number]
            if reason := case.row.skip and case.row.skip(target.device):
                states[at] = SKIPPED
                pipe.send((at, reason))
                continue

            states[at] = RUNNING
            try:
                kind = GradientTrial if case.row.gradient else Trial
                states[at] = STATES.index(kind(T, target.device, case, f"{op}#{number}").run())
            except Skip as reason:
                states[at] = SKIPPED
                pipe.send((at, str(reason)))
            except Exception as error:
                states[at] = FAILED
                pipe.send((at, describe(error)))
                if not isinstance(error, Mismatch):
                    leave_if_lost(T, target.device)
        pipe.send(None)


def leave_if_lost(T, device):
    try:
        touch(T, device)
    except Exception:
        os._exit(1)


def batches(plan):
    """Every op gets a batch before any gets a second, so that a run that is cut short has still seen them all. The
    large tensors go first, in one batch, so that only one test at a time holds their memory."""
    places = {}
    for at, (op, _) in enumerate(plan):
        places.setdefault("large" if FAMILIES[op] == "large" else op, []).append(at)

    large = places.pop("large", None)
    rounds = []
    for cases in places.values():
        count = -(-len(cases) // BATCH_CASES)
        rounds += [(turn / count, cases[turn::count]) for turn in range(count)]
    return deque([large] * bool(large) + [batch for _, batch in sorted(rounds, key=lambda pair: pair[0])])


class Worker:
    def __init__(self, *arguments):
        self.pipe, theirs = forking.Pipe()
        self.process = forking.Process(target=serve, args=(theirs, *arguments), daemon=True)
        self.process.start()
        theirs.close()

    def give(self, batch):
        self.batch, self.progress, self.since = batch, None, time.monotonic()
        self.pipe.send(batch)

    def stalled_for(self, states):
        progress = sum(states[at] != NOT_REACHED for at in self.batch)
        if progress != self.progress:
            self.progress, self.since = progress, time.monotonic()
        return time.monotonic() - self.since

    def stop(self):
        self.process.kill()
        self.process.join()


def run(target, plan, worker_count, deadline, patience):
    """Gives the state of each (op, number) in `plan`, and a message for those that failed or were skipped."""
    states, messages = forking.RawArray("b", len(plan)), {}
    queue, workers, crashes = batches(plan), {}, Counter()

    def bury(worker, cause):
        del workers[worker.pipe]
        begun = [at for at in worker.batch if states[at] != NOT_REACHED] or worker.batch[:1]
        last = begun[-1]
        states[last] = FAILED
        messages[last] = f"{messages[last]}; then {cause}" if last in messages else cause
        crashes[plan[last][0]] += 1
        rest = [at for at in worker.batch if states[at] == NOT_REACHED and crashes[plan[at][0]] < CRASHES_PER_OP]
        queue.extendleft([rest] if rest else [])

    while (queue or workers) and time.monotonic() < deadline:
        while queue and len(workers) < worker_count:
            worker = Worker(target, plan, states)
            workers[worker.pipe] = worker
            worker.give(queue.popleft())

        for pipe in wait(list(workers), timeout=0.25):
            worker = workers[pipe]
            try:
                message = pipe.recv()
            except (EOFError, ConnectionError):
                worker.process.join()
                bury(worker, f"the worker ended with status {worker.process.exitcode}")
                continue
            if message:
                messages[message[0]] = message[1]
            elif queue:
                worker.give(queue.popleft())
            else:
                workers.pop(pipe).stop()

        for worker in [worker for worker in workers.values() if worker.stalled_for(states) > patience]:
            worker.stop()
            bury(worker, f"no answer in {patience:g} s")

    for worker in list(workers.values()):
        stalled = worker.stalled_for(states)
        worker.process.kill()
        if stalled > SLOW_SECONDS:
            bury(worker, f"no answer in {stalled:.0f} s, and then the time was up")
    return [NOT_REACHED if state == RUNNING else state for state in states], messages
