"""multiprocessing's fork method: the CPU works in the children, whatever the parent's threads are doing."""

import os
import subprocess
import sys

from simulator import needs_simulator

GPU = os.environ.get("WICK_TEST_DEVICE", "cpu").replace("cpu", "metal-sim")

BUSY_PARENT = """
import faulthandler, multiprocessing, threading
import numpy as np
import wick

faulthandler.dump_traceback_later(120, exit=True)
wick.set_num_threads(2)
values = np.random.default_rng(0).standard_normal((128, 128), np.float32)
weight = wick.tensor(values, requires_grad=True)
compiled = wick.compile(lambda x: (x @ weight).tanh().sum(), device="cpu")
cache = wick.KVCache(1, 8, device="cpu")


def work(row):
    x = wick.tensor(values[row : row + 64] / 16, requires_grad=True)
    assert wick.rand(3).numel() == 3 and cache.lengths == [0]
    return wick.autograd.grad(compiled(x), x)[0]


def check(row, gradient):
    inputs = values[row : row + 64].astype(np.float64) / 16
    np.testing.assert_allclose(gradient.numpy(), (1 - np.tanh(inputs @ values) ** 2) @ values.T, atol=1e-3)


def keep_busy():
    while not done.is_set():
        work(0)


check(0, work(0))
done = threading.Event()
threads = [threading.Thread(target=keep_busy, daemon=True) for _ in range(2)]
for thread in threads:
    thread.start()

with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    gradients = pool.map(work, range(16), chunksize=1)

# Only now, since NumPy's OpenBLAS hangs if the pool forks during one of its products.
for row, gradient in enumerate(gradients):
    check(row, gradient)

done.set()
for thread in threads:
    thread.join()
"""

HELD_LOCKS = """
import os, signal, threading
import wick

inside, forked = threading.Event(), threading.Event()


def hold():
    if threading.current_thread() is not threading.main_thread():
        inside.set()
        forked.wait()


@wick.compile(device="cpu")
def doubled(x):
    hold()
    return x * 2


thread = threading.Thread(target=doubled, args=(wick.ones(2),))
thread.start()
inside.wait()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(doubled(wick.ones(3)).sum().item()))

forked.set()
thread.join()
assert os.waitstatus_to_exitcode(os.wait()[1]) == 6
"""

ON_A_GPU = """
import multiprocessing, sys
import wick

device = sys.argv[1]
x = wick.tensor([1.0, 2.0]).to(device)


def attempt(code):
    try:
        return eval(code)
    except RuntimeError as error:
        return str(error)


with multiprocessing.get_context("fork").Pool(1) as pool:
    for code in ["x.tolist()", "x + 1", "wick.ones(2, device=device)", "wick.ones(2).to(x.device)"]:
        assert "a GPU does not survive a fork" in pool.apply(attempt, (code,)), code
    assert pool.apply(attempt, ("wick.ones(2, device=wick.best_device()).sum().item()",)) == 2
assert x.tolist() == [1, 2]
"""


def test_workers_compute_while_the_parent_does(child_environment):
    subprocess.run([sys.executable, "-c", BUSY_PARENT], env=child_environment, check=True)


def test_a_function_that_was_being_compiled_runs_in_the_child(child_environment):
    subprocess.run([sys.executable, "-c", HELD_LOCKS], env=child_environment, check=True)


@needs_simulator(GPU)
def test_a_worker_is_told_that_the_gpu_is_the_parents(child_environment):
    subprocess.run([sys.executable, "-c", ON_A_GPU, GPU], env=child_environment, check=True)
