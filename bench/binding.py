"""Wick's C API for models, which the Python package lacks, through ctypes. Logits come back as PyTorch tensors."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

BUILD = Path(os.environ.get("WICK_BUILD", Path(__file__).parent.parent / "build")).resolve()
COMMAND = BUILD / "wick"
MAX_RANK = 8
WK_PHASE_DECODE = 1


class WickError(Exception):
    pass


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int), ("sizes", c_int64 * MAX_RANK))


class Scope(ctypes.Structure):
    _fields_ = (("depth", c_size_t), ("mark", c_size_t))


class ModelOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("device", c_void_p), ("dtype", c_int))


class Prompt(ctypes.Structure):
    _fields_ = (("tokens", ctypes.POINTER(c_int32)), ("count", c_size_t))


class GenerateOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("max_tokens", c_int64),
        ("sampling", c_void_p),
        ("end_tokens", c_void_p),
        ("end_token_count", c_size_t),
        ("ignore_end_tokens", c_bool),
    )


class StateOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("batch", c_int64), ("capacity", c_int64))


class FeedOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("sequence", c_int64), ("all_logits", c_bool))


# Each function's result, then its arguments.
Signatures = dict[str, tuple[Any, ...]]

SIGNATURES: Signatures = {
    "wk_last_error": (c_char_p,),
    "wk_device_open": (c_void_p, c_char_p),
    "wk_device_description": (c_char_p, c_void_p),
    "wk_synchronize": (c_int, c_void_p),
    "wk_get_num_threads": (c_int,),
    "wk_set_num_threads": (c_int, c_int),
    "wk_scope_begin": (Scope,),
    "wk_scope_end": (None, Scope),
    "wk_dtype_from_name": (c_int, c_char_p),
    "wk_shape_of": (Shape, c_void_p),
    "wk_read": (c_int, c_void_p, c_void_p, c_size_t),
    "wk_cast": (c_void_p, c_void_p, c_int),
}

MODEL_SIGNATURES: Signatures = {
    "wk_source_open": (c_void_p, c_char_p, c_void_p),
    "wk_source_close": (None, c_void_p),
    "wk_model_open": (c_void_p, c_void_p, ctypes.POINTER(ModelOptions)),
    "wk_model_close": (None, c_void_p),
    "wk_state_new": (c_void_p, c_void_p, ctypes.POINTER(StateOptions)),
    "wk_state_free": (None, c_void_p),
    "wk_state_feed": (c_void_p, c_void_p, c_void_p, c_size_t, ctypes.POINTER(FeedOptions)),
    "wk_state_step": (c_void_p, c_void_p, c_void_p, c_size_t),
    "wk_state_rewind": (c_int, c_void_p, c_int64, c_size_t),
    "wk_generate": (c_void_p, c_void_p, c_void_p, ctypes.POINTER(Prompt), c_size_t, ctypes.POINTER(GenerateOptions)),
    "wk_generation_tokens": (ctypes.POINTER(c_int32), c_void_p, c_size_t, c_void_p),
    "wk_generation_seconds": (ctypes.c_double, c_void_p, c_int),
    "wk_generation_free": (None, c_void_p),
}


def run_command(*arguments: object) -> list[dict[str, Any]]:
    """The objects that `wick ARGUMENTS --json` prints."""
    result = subprocess.run([COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True)
    if result.returncode:
        raise WickError(result.stderr.strip())
    return [json.loads(line) for line in result.stdout.splitlines()]


def load_library(name: str, signatures: Signatures, folder: Path = BUILD) -> ctypes.CDLL:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    library = ctypes.CDLL(str(folder / f"lib{name}.{suffix}"))
    for function, (result, *arguments) in signatures.items():
        getattr(library, function).restype = result
        getattr(library, function).argtypes = arguments
    return library


class Wick:
    """One open device. `c` has the C functions, and a tensor is the integer that they take and return."""

    def __init__(self, device: str) -> None:
        self.c = load_library("wick", SIGNATURES)
        self.device = self.require(self.c.wk_device_open(device.encode()))
        self.description: str = self.c.wk_device_description(self.device).decode()

    def require(self, result: int | None) -> int:
        """Raises the last error if `result` is NULL or false."""
        if not result:
            raise WickError(self.c.wk_last_error().decode(errors="replace"))
        return result

    @contextmanager
    def scope(self) -> Iterator[None]:
        scope = self.c.wk_scope_begin()
        try:
            yield
        finally:
            self.c.wk_scope_end(scope)

    def dtype(self, dtype: torch.dtype) -> int:
        return self.require(self.c.wk_dtype_from_name(str(dtype).removeprefix("torch.").encode()))

    def read(self, tensor: int) -> torch.Tensor:
        """The values, as f32."""
        with self.scope():
            shape = self.c.wk_shape_of(tensor)
            values = torch.empty(shape.sizes[: shape.rank])
            status = self.c.wk_read(self.c.wk_cast(tensor, self.dtype(values.dtype)), values.data_ptr(), values.nbytes)
            self.require(status == 0)
        return values


class Model:
    """A model with some sequences. `feed` and `step` give the logits of the token that follows in the last of them."""

    def __init__(self, wick: Wick, folder: Path, batch: int = 1) -> None:
        self.wick = wick
        self.batch = batch
        self.c = load_library("wick-models", MODEL_SIGNATURES)

        source = wick.require(self.c.wk_source_open(bytes(folder), None))
        model = wick.require(self.c.wk_model_open(source, ModelOptions(ctypes.sizeof(ModelOptions), wick.device)))
        self.state = wick.require(self.c.wk_state_new(model, StateOptions(ctypes.sizeof(StateOptions), batch)))
        self.c.wk_model_close(model)
        self.c.wk_source_close(source)

    def feed(self, tokens: Sequence[int]) -> torch.Tensor:
        ids = (c_int32 * len(tokens))(*tokens)
        with self.wick.scope():
            for sequence in range(self.batch):
                options = FeedOptions(ctypes.sizeof(FeedOptions), sequence)
                logits = self.wick.require(self.c.wk_state_feed(self.state, ids, len(ids), options))
            return self.wick.read(logits)

    def step(self, *tokens: int) -> torch.Tensor:
        """Takes a token for each sequence."""
        with self.wick.scope():
            return self.wick.read(self.c.wk_state_step(self.state, (c_int32 * len(tokens))(*tokens), len(tokens)))[-1]

    def generate(self, prompt: Sequence[int], steps: int) -> tuple[list[int], float]:
        """The greedy tokens of the prefill and of so many steps after it, and the seconds of those steps."""
        given = Prompt((c_int32 * len(prompt))(*prompt), len(prompt))
        options = GenerateOptions(ctypes.sizeof(GenerateOptions), max_tokens=steps + 1, ignore_end_tokens=True)
        generation = self.wick.require(self.c.wk_generate(self.state, None, given, 1, options))
        tokens = self.c.wk_generation_tokens(generation, 0, None)[: steps + 1]
        seconds = self.c.wk_generation_seconds(generation, WK_PHASE_DECODE)
        self.c.wk_generation_free(generation)
        return tokens, seconds

    def rewind(self, count: int) -> None:
        for sequence in range(self.batch):
            self.wick.require(self.c.wk_state_rewind(self.state, sequence, count) == 0)

    def set_threads(self, count: int) -> None:
        self.wick.require(self.wick.c.wk_set_num_threads(count) == 0)

    def close(self) -> None:
        self.c.wk_state_free(self.state)
