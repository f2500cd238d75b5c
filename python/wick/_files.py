"""Files of named tensors."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import IO, Any, TypeAlias, cast

from . import _C, _trees
from ._tensor import Tensor
from ._types import Device

__all__ = ["load", "save"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def _path(f: Any) -> str:
    if not isinstance(f, str | bytes | os.PathLike):
        raise TypeError(f"f must be a path or a binary file, not {type(f).__name__}")
    return os.fsdecode(f)


def load(
    f: File, map_location: Device | None = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """A file's tensors by name, or the nested data that `save` or `torch.save` put there, on the CPU or `map_location`.

    Those of a safetensors or GGUF file are mapped from it, and with `mmap` those of PyTorch's and of an .npy too. An
    open file is read to its end. `weights_only` changes nothing, since no code in a file is ever run.
    """
    if callable(map_location) or isinstance(map_location, Mapping):
        raise NotImplementedError("load: Wick lacks functions and dicts as map_location; name one device")
    if hasattr(f, "read"):
        with tempfile.NamedTemporaryFile(prefix="wick-") as copy:
            shutil.copyfileobj(cast(IO[bytes], f), copy)
            copy.flush()
            try:
                return load(copy.name, map_location)
            except ValueError as error:
                raise ValueError(str(error).replace(copy.name, "the open file, from its position on,")) from None

    path = _path(f)
    tensors, outline, kind = _C._load(os.fsencode(path), _trees.KEY)
    if kind in ("npy", "pytorch") and not mmap:
        # numpy.save and torch.save empty a file before they write, which would take the values from under a mapping.
        for name, each in tensors.items():
            tensors[name] = each.to(device=map_location, copy=True)
    elif map_location is not None:
        tensors = {name: _C._move(each, map_location) for name, each in tensors.items()}
    return tensors if outline is None else _trees.rebuild(path, outline, tensors)


def _is_named_tensors(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in value.items())


def save(obj: Any, f: File, *, metadata: Mapping[str, str] | None = None) -> None:
    """Writes .npz (a dict of tensors), .npy (one tensor) or else safetensors, as the path's ending says.

    The last can hold metadata, and tensors, numbers, strings and None in any nest of lists, tuples and dicts.
    """
    if hasattr(f, "write"):
        with tempfile.TemporaryDirectory(prefix="wick-") as folder:
            save(obj, path := os.path.join(folder, "copy"), metadata=metadata)
            with open(path, "rb") as copy:
                return shutil.copyfileobj(copy, cast(IO[bytes], f))

    path, metadata = _path(f), dict(metadata or {})
    is_numpys = path.lower().endswith((".npy", ".npz"))
    if is_numpys:
        tensors = {"": obj} if isinstance(obj, Tensor) and path.lower().endswith(".npy") else obj
        if not _is_named_tensors(tensors):
            raise TypeError("an .npy file holds one tensor, and an .npz a dict of them; safetensors holds nested data")
    elif _is_named_tensors(obj) and list(obj) == sorted(obj):  # the order in which a file lists them
        tensors = obj
    else:
        tensors, metadata[_trees.KEY] = _trees.flatten(obj)

    _C._save(os.fsencode(path), tuple(tensors.values()), (*tensors, *metadata, *metadata.values()))
