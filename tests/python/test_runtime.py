"""Threads, lifetimes, devices, generators and files."""

import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import safetensors.numpy
from simulator import needs_simulator

import wick


@pytest.mark.parametrize("expression", ["x + x", "x.exp()", "x @ x", "x.sum(0)", "x[order]", "x.sort()", "x.tolist()"])
def test_another_thread_runs_during_an_op(expression):
    names = dict(x=wick.ones(256, 256), order=wick.arange(256))
    code = compile(expression, "", "eval")
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    other.start()

    # With no turns forced on it, this thread loses the GIL only where it lets go.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        overlapped = any(eval(code, names) is None or ran for _ in range(20000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert overlapped


def test_threads_share_tensors_and_keep_their_own_errors():
    x = wick.arange(1000)

    def work(n):
        with pytest.raises(IndexError, match=f"index {1000 + n} "):
            x[1000 + n]
        return int((x * n).sum())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [499500 * n for n in range(200)]


def test_calls_leak_neither_tensors_nor_objects():
    x, order = wick.ones(4, 4), wick.arange(4)

    def work():
        (x + 1)[order, 1:].add_(2.5, alpha=2)[0] = [1, 2, 3]
        wick.cat([x, x]).sort(), x.shape, x.device, x.numpy(), wick.from_dlpack(x), x.__dlpack__(), x[0, 0].item()
        for mistake in (lambda: x[9], lambda: wick.cat([x, 1]), lambda: x.clamp(1, "a"), lambda: x[order, "a"]):
            try:
                mistake()
            except (IndexError, TypeError):
                pass

    def held():
        for _ in range(300):
            work()
        return wick._C._memory("cpu", 2), sys.getrefcount(x), sys.getrefcount(order), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    before, after = held(), held()
    tracemalloc.stop()
    assert after[:3] == before[:3]
    assert after[3] - before[3] < 300 * 16


def test_python_code_may_use_wick_while_its_arguments_are_read():
    kept = []

    class Two:
        def __index__(self):
            kept.append(wick.full((3,), 7) + 1)
            return 2

    assert wick.ones(4)[: Two()].view(Two(), 1).tolist() == [[1], [1]]
    assert [each.tolist() for each in kept] == [[8, 8, 8]] * 2


def test_a_tensor_takes_attributes_and_weak_references():
    x = wick.ones(1)
    x.label = "a"
    assert pickle.loads(pickle.dumps(x)).label == "a"
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_a_pickle_of_the_first_release_opens():
    x = b"cwick\n_restore_tensor\n(C\x04\x01\x00\xfe\xffcwick\nint16\n(I2\ntVcpu\ntR"
    state = b"cwick\n_restore_tensor\n(C\x10\x07" + bytes(15) + b"cwick\nint64\n(I2\ntVcpu\ntR"
    device = b"cwick\ndevice\n(Vcpu\ntR"
    generator = b"cwick\nGenerator\n(" + device + b"tR" + state + b"b"
    size = b"cwick\nSize\n((I2\ntt\x81"
    x, generator, size = pickle.loads(b"(" + x + generator + size + b"t.")

    assert (x.dtype, x.tolist(), size) == (wick.int16, [1, -2], x.shape)
    assert wick.rand(5, generator=generator).equal(wick.rand(5, generator=wick.Generator().manual_seed(7)))


def test_pickles_name_no_private_module():
    x = wick.ones(2)
    classes = [each for name, each in vars(wick).items() if isinstance(each, type) and not name.startswith("_")]
    stored = pickle.dumps([x, x.shape, x.device, x.max(0), wick.bool, wick.Generator(), wick.finfo(), classes], 0)
    assert b"wick." not in stored
    assert pickle.loads(stored)[4] is wick.bool


def test_a_tensor_cannot_be_made_without_values():
    for make in (wick._C.TensorBase, lambda: object.__new__(wick.Tensor)):
        with pytest.raises(TypeError):
            make()


def test_errors_name_their_cause():
    with pytest.raises(TypeError, match=r"sum\(\): argument 'keepdim' must be a bool, not str"):
        wick.ones(1).sum(keepdim="yes")
    with pytest.raises(RuntimeError, match="9 dimensions were given, and a tensor has at most 8"):
        wick.ones([1] * 9)
    with pytest.raises(MemoryError):
        wick.empty(1 << 50)
    with pytest.raises(RuntimeError, match="cuda:63"):
        wick.ones(1, device="cuda:63")


def test_devices_have_names():
    assert wick.device("mps") == wick.device("metal")
    assert wick.cuda.is_available() == (wick.best_device().type == "cuda") == (wick.cuda.device_count() > 0)
    assert wick.cuda.is_available() or wick.cuda.max_memory_allocated() == wick.cuda.memory_reserved() == 0


@needs_simulator()
def test_tensors_move_between_devices():
    x = wick.tensor([1.0, 2.0], dtype=wick.float64).to("metal-sim", wick.float32)
    wick.synchronize(x.device)
    assert repr(x) == "tensor([1., 2.], device='metal-sim:0')"
    assert x.to("cpu", wick.float64).tolist() == x.numpy(force=True).tolist() == [1, 2]
    assert x[[1, 0]].tolist() == [2, 1]
    assert pickle.loads(pickle.dumps(x)).device == x.device

    with pytest.raises(RuntimeError, match="different devices"):
        x + wick.ones(2)
    with pytest.raises(RuntimeError, match="f64"):
        x.double()
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()
    with pytest.raises(BufferError):
        x.__dlpack__()


def test_a_seed_or_a_state_repeats_a_stream():
    wick.manual_seed(2**64 - 1)
    first, state, second = wick.rand(5), wick.get_rng_state(), wick.rand(5)
    assert wick.initial_seed() == 2**64 - 1 and not first.equal(second)

    generator = wick.Generator().manual_seed(-1)
    assert wick.rand(5, generator=generator).equal(first)
    assert wick.rand(5, generator=pickle.loads(pickle.dumps(generator))).equal(second)
    wick.set_rng_state(state)
    assert wick.empty(5).uniform_().equal(second)


@needs_simulator()
def test_one_seed_serves_every_device():
    for seed in (3, 4):
        wick.manual_seed(seed)
        assert wick.rand(5, device="metal-sim").tolist() == wick.rand(5).tolist()
    with pytest.raises(RuntimeError, match="generator on cpu"):
        wick.rand(1, device="metal-sim", generator=wick.Generator())


def test_threads_that_share_a_generator_get_different_numbers():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: wick.randint(1 << 62, (20000,))[0].item(), range(100)))) == 100


FORK_DURING_A_DRAW = """
import os, signal, wick
wick.default_generator._lock.held.acquire()  # as another thread's draw would hold it
if os.fork() == 0:
    signal.alarm(20)
    os._exit(wick.rand(3).numel())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
"""


def test_a_child_forked_during_a_draw_can_draw(child_environment):
    subprocess.run([sys.executable, "-c", FORK_DURING_A_DRAW], env=child_environment, check=True)


FIRST_DRAW_IN_A_CAPTURE = """
import os, wick
device = os.environ.get("WICK_TEST_DEVICE", "metal-sim")
wick.manual_seed(3)
same = wick.Generator().manual_seed(3)
with wick.capture(device) as graph:
    drawn = wick.rand(4, device=device)
for _ in range(3):
    graph.replay()
    assert drawn.tolist() == wick.rand(4, generator=same).tolist()
"""


@needs_simulator(os.environ.get("WICK_TEST_DEVICE", "metal-sim"))
def test_a_first_draw_in_a_capture_is_new_at_each_replay(child_environment):
    subprocess.run([sys.executable, "-c", FIRST_DRAW_IN_A_CAPTURE], env=child_environment, check=True)


def test_files_are_shared_with_their_own_libraries(tmp_path):
    x = wick.arange(6).view(2, 3).T
    wick.save({"é": x, "b": x.half()}, tmp_path / "a.safetensors", metadata={"note": "kept"})
    with safetensors.safe_open(tmp_path / "a.safetensors", "numpy") as file:
        assert (file.get_tensor("é").tolist(), file.metadata()["note"]) == (x.tolist(), "kept")

    wick.save(x, tmp_path / "a.npy")
    wick.save({"x": x}, str(tmp_path / "a.npz"))
    assert numpy.load(tmp_path / "a.npy").tolist() == numpy.load(tmp_path / "a.npz")["x"].tolist() == x.tolist()

    numpy.savez(tmp_path / "b.npz", y=x.numpy())
    safetensors.numpy.save_file({"y": x.contiguous().numpy()}, tmp_path / "b.safetensors")
    for name in ("b.npz", "b.safetensors"):
        assert {key: value.tolist() for key, value in wick.load(tmp_path / name).items()} == {"y": x.tolist()}


def test_file_errors_are_pythons(tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(b"\xff" * 20)
    with pytest.raises(FileNotFoundError, match="absent"):
        wick.load(tmp_path / "absent\udcff")
    with pytest.raises(ValueError, match="cut.safetensors"):
        wick.load(tmp_path / "cut.safetensors")
    with pytest.raises(OSError):
        wick.save({"x": wick.ones(1)}, tmp_path / "no" / "folder")
    with pytest.raises(TypeError):
        wick.save({"x": {1}}, tmp_path / "a")
    with pytest.raises(ValueError, match="null"):
        wick.save({"x\0y": wick.ones(1)}, tmp_path / "a")


def test_numpy_can_save_over_the_file_that_a_tensor_came_from(tmp_path):
    path = tmp_path / "a.NPY"
    wick.save(wick.arange(5000), path)
    x = wick.load(path, weights_only=True)["arr_0"]
    with path.open("wb") as file:
        numpy.save(file, x.numpy()[:4000])
    assert numpy.load(path).tolist() == list(range(4000))
    assert x.tolist() == list(range(5000))
