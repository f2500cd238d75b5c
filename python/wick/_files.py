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


def load(
    path: str | os.PathLike[str], map_location: Device | None = None, *, weights_only: bool = True, mmap: bool = False
) -> Any:
    """A file's tensors by name, or the nested data that `save` or `torch.save` put there, on the CPU or `map_location`.

    Those of a safetensors or GGUF file are mapped from it, and with `mmap` those of PyTorch's and of an .npy too.
    `weights_only` changes nothing, since no code in a file is ever run.
    """
    tensors, outline, kind = _C._load(os.fsencode(path), _trees.KEY)
    if kind in ("npy", "pytorch") and not mmap:
        # numpy.save and torch.save empty a file before they write, which would take the values from under a mapping.
        for name, each in tensors.items():
            tensors[name] = each.to(device=map_location, copy=True)
    elif map_location is not None:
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
