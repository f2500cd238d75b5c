"""Files of named tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _C
from ._types import Device

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["load", "save"]


def _is_npy(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().endswith(".npy")


def load(
    path: str | os.PathLike[str], map_location: Device | None = None, *, weights_only: bool = True
) -> dict[str, Tensor]:
    """The tensors of a file, on the CPU or `map_location`. Those of a safetensors file are mapped from it.

    `weights_only` changes nothing, since nothing is ever unpickled.
    """
    tensors = _C._load(os.fsencode(path))
    if _is_npy(path):
        # numpy.save empties a file before it writes, which would take the values from under a mapping.
        return {name: each.to(device=map_location, copy=True) for name, each in tensors.items()}
    return tensors if map_location is None else {name: _C._move(each, map_location) for name, each in tensors.items()}


def save(
    tensors: Mapping[str, Tensor] | Tensor, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes .npz, .npy (one tensor) or else safetensors, as the path's ending says. The last can hold metadata."""
    if not isinstance(tensors, Mapping):
        if not _is_npy(path):
            raise TypeError("save needs a dict of names and tensors, unless the file is .npy")
        tensors = {"": tensors}

    metadata = metadata or {}
    _C._save(os.fsencode(path), tuple(tensors.values()), (*tensors, *metadata, *metadata.values()))
