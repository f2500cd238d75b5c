"""Data-parallel training, as torch.nn.parallel has it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import _C, _surface, distributed
from .._tensor import Tensor
from .._types import Device
from ._module import Module

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Gives `module` rank 0's values, and from then on `backward` averages its gradients over the ranks.

    The module and its inputs stay on their devices. Unused parameters are always allowed, so the arguments about them,
    like those about devices, have no effect.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device | None = None,
        *,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        distributed.get_rank(process_group)
        self.module = module
        self.require_backward_grad_sync = True

        tensors: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
        tensors.update(module.named_buffers(remove_duplicate=False))
        bucket_bytes = 0 if bucket_cap_mb is None else int(bucket_cap_mb * 2**20) or 1
        self._handle = _C._new_data_parallel(tensors, bucket_bytes, not init_sync, not broadcast_buffers)

    def forward(self, *arguments: Any, **options: Any) -> Any:
        if _C._is_grad_enabled():
            _C._set_sync(self._handle, self.require_backward_grad_sync)
        return self.module(*arguments, **options)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of a forward pass made inside add up in this rank, until one made outside averages them."""
        former, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = former


_surface.publish(globals())
