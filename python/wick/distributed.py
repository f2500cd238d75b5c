"""The processes that mpirun has started, as torch.distributed presents them. There is one group, of them all."""

import enum
import os
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from . import _C, _surface
from ._tensor import Tensor
from ._types import Device

__all__ = [
    "ReduceOp", "Work", "all_gather", "all_gather_into_tensor", "all_reduce", "barrier", "broadcast",
    "destroy_process_group", "get_backend", "get_node_local_rank", "get_rank", "get_world_size", "init_process_group",
    "is_available", "is_initialized",
]  # fmt: skip


class ReduceOp(enum.Enum):
    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4


class Work:
    """What `async_op=True` gives. Later ops follow a collective in any case, so there is nothing to wait for."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


class _Place(NamedTuple):
    rank: int
    size: int
    local_rank: int


_place: _Place | None = None


def _joined(group: None = None) -> _Place:
    if group is not None:
        raise NotImplementedError("Wick has only the group of all the ranks, so `group` must be None")
    if _place is None:
        raise ValueError("the process group has not been initialized; call wick.distributed.init_process_group first")
    return _place


def _done(async_op: bool) -> Work | None:
    return Work() if async_op else None


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _place is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: Device | None = None,
) -> None:
    """Joins the ranks that mpirun has started, or a group of one. `world_size` and `rank` are only checked, and the
    other arguments have no effect: MPI finds the ranks, and each tensor's device picks its transport."""
    global _place
    place = _Place(*_C._join_group())
    if world_size < 0 and "TORCHELASTIC_RUN_ID" in os.environ:
        world_size = int(os.environ.get("WORLD_SIZE", "-1"))
    if world_size not in (-1, place.size) or rank not in (-1, place.rank):
        raise ValueError(
            f"this is rank {place.rank} of {place.size}, but rank {rank} of {world_size} was asked for; "
            "Wick's ranks are started with mpirun"
        )

    for folder in sys.path:
        if os.path.exists(nccl := os.path.join(folder, "nvidia/nccl/lib/libnccl.so.2")):
            os.environ.setdefault("WICK_NCCL_LIBRARY", nccl)
    _place = place


def destroy_process_group(group: None = None) -> None:
    """MPI itself runs until the program exits, so the group can be joined again."""
    global _place
    _joined(group)
    _place = None


def get_rank(group: None = None) -> int:
    return _joined(group).rank


def get_world_size(group: None = None) -> int:
    return _joined(group).size


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    return _C._join_group()[2]


def get_backend(group: None = None, *, device: Device = "cpu") -> str:
    """What carries a device's tensors: "nccl", "mpi" or "none". Every rank must ask at once about an NVIDIA GPU."""
    _joined(group)
    return _C._transport(device)


def barrier(group: None = None, async_op: bool = False, device_ids: Sequence[int] | None = None) -> Work | None:
    _joined(group)
    _C._barrier()
    return _done(async_op)


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Work | None:
    _joined(group)
    _C._broadcast(tensor, src)
    return _done(async_op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Work | None:
    _joined(group)
    _C._all_reduce(tensor, ReduceOp(op).value)
    return _done(async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    size = _joined(group).size
    if [(each.shape, each.dtype) for each in tensor_list] != [(tensor.shape, tensor.dtype)] * size:
        raise ValueError(f"all_gather needs a list of {size} tensors of {tensor.dtype} {list(tensor.shape)}")

    gathered = _C._all_gather(tensor)
    for rank, each in enumerate(tensor_list):
        each.detach().copy_(gathered[rank])
    return _done(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    count = _joined(group).size * input_tensor.numel()
    if output_tensor.numel() != count or output_tensor.dtype != input_tensor.dtype:
        raise ValueError(f"all_gather_into_tensor needs an output of {count} elements of {input_tensor.dtype}")

    output_tensor.detach().copy_(_C._all_gather(input_tensor).reshape(output_tensor.shape))
    return _done(async_op)


_surface.publish(globals())
