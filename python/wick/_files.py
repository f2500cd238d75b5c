"""Files of named tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from . import _C, _trees
from ._tensor import Tensor
from ._types import Device

__all__ = ["load", "save"]


def _is_npy(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().endswith(".npy")


def load(path: str | os.PathLike[str], map_location: Device | None = None, *, weights_only: bool = True) -> Any:
    """The tensors of a file by name, or the nested data that `save` put there, on the CPU or `map_location`.

    Those of a safetensors or GGUF file are mapped from it. `weights_only` changes nothing, since nothing is ever
    unpickled.
    """
    tensors, outline = _C._load(os.fsencode(path), _trees.KEY)
    if _is_npy(path):
        # numpy.save empties a file before it writes, which would take the values from under a mapping.
        return {name: each.to(device=map_location, copy=True) for name, each in tensors.items()}
    if map_location is not None:
        tensors = {name: _C._move(each, map_location) for name, each in tensors.items()}
    return tensors if outline is None else _trees.rebuild(os.fsdecode(path), outline, tensors)


def save(
    tensors: Mapping[Any, Any] | Tensor, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes .npz, .npy (one tensor) or else safetensors, as the path's ending says.

    The last can hold metadata, and a dict that also has numbers, strings, None, lists, tuples and dicts in it.
    """
    metadata = metadata or {}
    if not isinstance(tensors, Mapping):
        if not _is_npy(path):
            raise TypeError("save needs a dict of names and tensors, unless the file is .npy")
        tensors = {"": tensors}
    elif not all(isinstance(name, str) and isinstance(each, Tensor) for name, each in tensors.items()):
        tensors, outline = _trees.flatten(tensors)
        metadata = {**metadata, _trees.KEY: outline}

    _C._save(os.fsencode(path), tuple(tensors.values()), (*tensors, *metadata, *metadata.values()))
