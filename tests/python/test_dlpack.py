"""Memory shared with NumPy and PyTorch, on the CPU and on CUDA."""

import ctypes
import subprocess
import sys
import threading
import weakref

import numpy
import pytest
import torch

import wick

DTYPES = "bool uint8 int8 int16 int32 uint32 int64 float16 bfloat16 float32 float64".split()
LAYOUTS = ["x", "x.T", "x[1:, ::2]", "x[1, 2]", "x[:0]", "x[:1].expand(2, 4)"]

needs_cuda = pytest.mark.skipif(
    not (torch.cuda.is_available() and wick.cuda.is_available()), reason="needs an NVIDIA GPU that both libraries open"
)
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, tensor):
        self.__dlpack_device__ = tensor.__dlpack_device__
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__(stream=stream)


@devices
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("source, target", [(torch, wick), (wick, torch)], ids=["import", "export"])
def test_every_dtype_and_layout_is_shared(source, target, dtype, device):
    x = source.arange(12).view(3, 4).to(getattr(source, dtype)).to(device)
    for layout in LAYOUTS:
        given = eval(layout, {"x": x})
        for producer in (given, Legacy(given), given.__dlpack__()):
            taken = target.from_dlpack(producer)
            assert (taken.dtype, taken.device.type) == (getattr(target, dtype), device)
            assert (tuple(taken.shape), taken.tolist()) == (tuple(given.shape), given.tolist())
            assert given.numel() == 0 or taken.data_ptr() == given.data_ptr()


@devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ops_read_memory_that_starts_anywhere(dtype, device):
    given = (torch.arange(64 * 64 + 1, device=device) % 3).to(dtype)[1:].view(64, 64)
    x = wick.from_dlpack(given)
    for expression in ("x + x", "x.sum(1)", "x @ x", "x.T.contiguous()"):
        assert eval(expression, {"x": x}).tolist() == eval(expression, {"x": given}).tolist()


def test_numpy_and_wick_see_each_others_writes():
    array = numpy.zeros((2, 3), "f4")
    x = wick.from_numpy(array.T)
    x[2] = 1
    x.numpy()[0, 1] = 5
    assert array.tolist() == x.T.tolist() == [[0, 0, 1], [5, 0, 1]]
    assert numpy.shares_memory(numpy.asarray(wick.as_tensor(array)), array)
    assert not numpy.shares_memory(numpy.array(x), array)
    assert not numpy.shares_memory(wick.tensor(array).numpy(), array)
    assert not numpy.shares_memory(numpy.from_dlpack(x, copy=True), array)
    assert not numpy.shares_memory(wick.from_dlpack(array, copy=True).numpy(), array)


def test_arrays_that_cannot_be_shared_can_be_copied():
    unaligned = numpy.frombuffer(b"\0" + numpy.array([1, 2], "i4").tobytes(), "i4", offset=1)
    for array in (numpy.array([2, 1])[::-1], numpy.array([1, 2], ">i4"), unaligned):
        assert wick.tensor(array).tolist() == [1, 2]
        with pytest.raises(ValueError, match="pass a copy"):
            wick.from_numpy(array)


def test_read_only_memory_stays_so():
    x = wick.from_numpy(numpy.frombuffer(bytes(16), "f4"))
    index = wick.tensor([0])
    writes = [
        lambda: x.add_(1),
        lambda: x[1:].fill_(1),
        lambda: x.__setitem__(index, 1),
        lambda: x.scatter_(0, index, 1),
        lambda: x.index_add_(0, index, x[:1]),
        lambda: wick.nn.functional.batch_norm(wick.ones(2, 4), x, wick.ones(4), training=True),
    ]
    for write in writes:
        with pytest.raises(RuntimeError, match="read-only"):
            write()
    assert (x + 1).tolist() == [1] * 4 and not x.numpy().flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()


def test_memory_lives_exactly_as_long_as_its_last_user():
    array = numpy.arange(4)
    alive = weakref.ref(array)
    view = wick.from_numpy(array)[2:]
    onward, unused = torch.from_dlpack(view), view.__dlpack__(max_version=(1, 0))
    del array, view
    assert onward.tolist() == [2, 3]
    del onward
    assert alive() is not None
    del unused
    assert alive() is None


BACK_AND_FORTH = """
import threading, weakref, numpy, wick
held = [numpy.ones(1)]
alive = weakref.ref(held[0])
for _ in range(5000):
    held[0] = wick.from_numpy(held[0]).numpy()

threading.stack_size(1 << 18)
thread = threading.Thread(target=held.clear)
thread.start()
thread.join()
assert alive() is None
"""


def test_memory_that_went_back_and_forth_is_freed_on_a_small_stack(child_environment):
    subprocess.run([sys.executable, "-c", BACK_AND_FORTH], env=child_environment, check=True)


@devices
def test_the_pool_leaves_lent_memory_alone(device):
    lent = torch.from_dlpack(wick.full((1000,), 1.0, device=device))
    others = [wick.full((1000,), 2.0, device=device) for _ in range(8)]
    assert others[-1].sum().item() == 2000 and lent.sum().item() == 1000


def test_a_deleter_runs_on_another_thread_without_the_gil():
    array = numpy.arange(4)
    alive = weakref.ref(array)
    capsule = ctypes.py_object(wick.from_numpy(array).__dlpack__(max_version=(1, 0)))
    del array

    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    ctypes.pythonapi.PyCapsule_SetName(capsule, None)
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p).from_address(managed + 16)
    thread = threading.Thread(target=deleter, args=(managed,))
    thread.start()
    thread.join()
    assert alive() is None


@devices
def test_overlap_is_seen_through_another_library(device):
    x = wick.arange(100_000, device=device)
    returned = wick.from_dlpack(torch.from_dlpack(x)[:-1])
    x[1:].add_(returned)
    assert x.tolist() == [0, *range(1, 199_999, 2)]


def test_a_refused_capsule_is_freed_and_a_used_one_refused():
    for array, error in ((numpy.ones(2, "c8"), TypeError), (numpy.ones([1] * 9), RuntimeError)):
        count = sys.getrefcount(array)
        with pytest.raises(error):
            wick.from_dlpack(array)
        assert sys.getrefcount(array) == count

    capsule = wick.to_dlpack(wick.ones(1))
    wick.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="unused capsule"):
        wick.from_dlpack(capsule)
    with pytest.raises(ValueError, match="stream"):
        wick.ones(1).__dlpack__(stream=1)


def keep_busy(x):
    """Queues enough work that x, all zeros, holds 200 only well after the host has moved on."""
    for _ in range(200):
        x.add_(1)
    return x


LARGE = 1 << 26


@needs_cuda
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("bare", [False, True])
def test_an_import_waits_for_pytorchs_stream(own_stream, bare):
    wick.zeros(LARGE, device="cuda").min().item()  # compiles the kernels, which would hide a race
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        x = keep_busy(torch.zeros(LARGE, device="cuda"))
        assert wick.from_dlpack(torch.to_dlpack(x) if bare else x).min().item() == 200


@needs_cuda
@pytest.mark.parametrize("own_stream", [False, True])
def test_an_export_waits_for_wicks_stream(own_stream):
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        torch.zeros(LARGE, device="cuda").min().item()
        assert torch.from_dlpack(keep_busy(wick.zeros(LARGE, device="cuda"))).min().item() == 200


@needs_cuda
@pytest.mark.parametrize("owner, user", [(torch, wick), (wick, torch)], ids=["import", "export"])
def test_memory_is_not_reused_under_queued_work(owner, user):
    for _ in range(2):  # the second time, nothing waits for a compiler or an allocation
        shared = keep_busy(user.from_dlpack(owner.zeros(LARGE, device="cuda")))
        lowest = shared.min()
        del shared
        successor = owner.full((LARGE,), -1.0, device="cuda")
        assert (lowest.item(), successor.max().item()) == (200, -1)
        del successor


ON_THE_STAND_IN = """
import ctypes, sys
driver = ctypes.CDLL(sys.argv[1])
import numpy, wick
if not wick.cuda.is_available():
    sys.exit(77)

x = wick.tensor([1, 2, 3], device="cuda")
assert x.__dlpack_device__() == (2, 0) and wick.cuda.device_count() == 1
export = x[1:].__dlpack__
for producer in (x[1:], export(), export(stream=2, max_version=(1, 0)), export(stream=-1)):
    y = wick.from_dlpack(producer)
    assert (y.device, y.data_ptr(), y.tolist()) == (x.device, x.data_ptr() + 8, [2, 3])
    assert y.storage_offset() * 8 == y.data_ptr() % 256
assert numpy.from_dlpack(x, device="cpu").tolist() == [1, 2, 3]
del x, y, export, producer
wick.cuda.synchronize()
wick.cuda.empty_cache()
assert wick.cuda.memory_reserved() == 0
"""


def test_cuda_capsules_pass_through_the_stand_in_driver(build, child_environment):
    driver = build / "tests/gpu/libcuda.so.1"
    if not driver.exists():
        pytest.skip("this build has no stand-in for NVIDIA's driver")

    child = subprocess.run([sys.executable, "-c", ON_THE_STAND_IN, driver], env=child_environment)
    if child.returncode == 77:
        pytest.skip("NVRTC is missing")
    assert child.returncode == 0
