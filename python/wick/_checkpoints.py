"""Checkpoints from which training resumes exactly."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from . import _C, _files, _random
from ._random import Generator

__all__ = ["load_checkpoint", "save_checkpoint"]

# With this, C's wk_load_module finds the model's part.
KEY, VERSION = "wick_checkpoint", "1"


def _given(model: Any, optimizer: Any, others: dict[str, Any]) -> dict[str, Any]:
    if "random" in others:
        raise TypeError("a checkpoint keeps the name 'random' for the default generators")
    return {name: part for name, part in {"model": model, "optimizer": optimizer, **others}.items() if part is not None}


def save_checkpoint(
    path: str | os.PathLike[str], model: Any, optimizer: Any = None, *, extra: Any = None, **others: Any
) -> None:
    """Saves the state of each part, the default generators, and `extra`, which is whatever `save` takes in a dict.

    A part has `state_dict` and `load_state_dict`, or is a Generator: `scheduler=scheduler, scaler=scaler`.
    """
    parts = _given(model, optimizer, others).items()
    states = {name: part.get_state() if isinstance(part, Generator) else part.state_dict() for name, part in parts}
    generators = {str(each.device): each.get_state() for each in _random._defaults.values()}
    states |= {"random": {"seeds": _random._seeds, "generators": generators}, "extra": extra}
    _files.save(states, path, metadata={KEY: VERSION})


def _random_loader(seeds: dict[str, int], generators: dict[str, Any]) -> Callable[[], None]:
    for seed in seeds.values():
        Generator().manual_seed(seed)
    for state in generators.values():
        Generator().set_state(state)

    def load() -> None:
        for device_type, seed in seeds.items():
            _random.seed_defaults(seed, (device_type,))
        for device, state in generators.items():
            if _C._resolve(device):
                _random._default_for(device).set_state(state)

    return load


def load_checkpoint(path: str | os.PathLike[str], model: Any, optimizer: Any = None, **others: Any) -> Any:
    """Restores the given parts, in place, and the default generators, and returns the checkpoint's `extra`.

    Nothing changes unless all parts fit. One with a `load_state_dict` of its own cannot be checked, and goes first.
    """
    if (version := _C._load(os.fsencode(path), KEY)[1]) not in (None, VERSION):
        raise NotImplementedError(
            f"{os.fsdecode(path)} is a checkpoint of version {version:.20}, and this Wick reads version {VERSION}"
        )

    states = _files.load(path)
    parts = _given(model, optimizer, others)
    if missing := [name for name in (*parts, "random", "extra") if name not in states]:
        raise ValueError(f"{os.fsdecode(path)} is no checkpoint of save_checkpoint with a part '{missing[0]}'")

    loaders: list[Callable[[], object]] = [_random_loader(**states["random"])]
    for name, part in parts.items():
        if isinstance(part, Generator):
            Generator().set_state(states[name])
            loaders.append(partial(part.set_state, states[name]))
        elif part.load_state_dict.__module__.startswith(f"{__package__}."):
            loaders.append(part._loader(states[name]))
        else:
            loaders.insert(0, partial(part.load_state_dict, states[name]))

    for load in loaders:
        load()
    return states["extra"]
