"""Wick's models, states and sampler through ctypes."""

import ctypes
import os
import sys
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch

BUILD = Path(os.environ.get("WICK_BUILD", "build")).resolve()
DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
NO_TOKEN = -1
DTYPES = {torch.float16: 8, torch.bfloat16: 9, torch.float32: 10}


class WickError(Exception):
    pass


def options_type(**fields):
    class Options(ctypes.Structure):
        _fields_ = [("size", c_size_t), *fields.items()]

        def __init__(self, **values):
            assert set(values) <= set(fields)
            super().__init__(size=ctypes.sizeof(self), **values)

    return Options


ModelOptions = options_type(device=c_void_p, dtype=c_int)
StateOptions = options_type(batch=c_int64)
FeedOptions = options_type(sequence=c_int64, all_logits=c_bool)
SamplerOptions = options_type(
    repeat_penalty=c_double, repeat_last_n=c_int64, temperature=c_double, top_k=c_int64, top_p=c_double, seed=c_uint64
)
GenerateOptions = options_type(
    max_tokens=c_int64,
    sampling=POINTER(SamplerOptions),
    end_tokens=c_void_p,
    end_token_count=c_size_t,
    ignore_end_tokens=c_bool,
)


class Prompt(ctypes.Structure):
    _fields_ = [("tokens", POINTER(c_int32)), ("count", c_size_t)]


class Shape(ctypes.Structure):
    _fields_ = [("rank", c_int), ("sizes", c_int64 * 8)]


library = ctypes.CDLL(str(BUILD / f"libwick-models.{'dylib' if sys.platform == 'darwin' else 'so'}"))
for name, (result, *arguments) in {
    "wk_last_error": (c_char_p,),
    "wk_device_open": (c_void_p, c_char_p),
    "wk_from_data": (c_void_p, c_void_p, c_int, Shape, c_void_p),
    "wk_shape_of": (Shape, c_void_p),
    "wk_read": (c_int, c_void_p, c_void_p, c_size_t),
    "wk_release": (None, c_void_p),
    "wk_source_open": (c_void_p, c_char_p, c_void_p),
    "wk_source_close": (None, c_void_p),
    "wk_model_open": (c_void_p, c_void_p, c_void_p),
    "wk_model_close": (None, c_void_p),
    "wk_model_dtype": (c_int, c_void_p),
    "wk_state_new": (c_void_p, c_void_p, c_void_p),
    "wk_state_free": (None, c_void_p),
    "wk_state_feed": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "wk_state_step": (c_void_p, c_void_p, c_void_p, c_size_t),
    "wk_state_rewind": (c_int, c_void_p, c_int64, c_size_t),
    "wk_sampler_new": (c_void_p, c_void_p),
    "wk_sampler_free": (None, c_void_p),
    "wk_sample": (c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "wk_generate": (c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "wk_generation_tokens": (POINTER(c_int32), c_void_p, c_size_t, c_void_p),
    "wk_generation_free": (None, c_void_p),
}.items():
    getattr(library, name).restype = result
    getattr(library, name).argtypes = arguments


def require(result):
    if not result:
        raise WickError(library.wk_last_error().decode())
    return result


def token_array(tokens):
    return (c_int32 * len(tokens))(*tokens)


def device():
    return require(library.wk_device_open(DEVICE.encode()))


def take_logits(tensor):
    shape = library.wk_shape_of(tensor)
    values = torch.empty(shape.sizes[: shape.rank], dtype=torch.float32)
    status = library.wk_read(tensor, values.data_ptr(), values.nbytes)
    library.wk_release(tensor)
    require(status == 0)
    return values


class State:
    """A model with a state for `batch` sequences."""

    def __init__(self, name, dtype=None, batch=1):
        self.handle = None
        options = ModelOptions(device=device(), dtype=DTYPES.get(dtype, 0))
        source = require(library.wk_source_open(str(name).encode(), None))
        model = library.wk_model_open(source, byref(options))
        library.wk_source_close(source)

        self.dtype = {code: dtype for dtype, code in DTYPES.items()}[library.wk_model_dtype(require(model))]
        self.handle = require(library.wk_state_new(model, byref(StateOptions(batch=batch))))
        library.wk_model_close(model)

    def __del__(self):
        library.wk_state_free(self.handle)

    def feed(self, tokens, **options):
        options = FeedOptions(**options)
        return take_logits(library.wk_state_feed(self.handle, token_array(tokens), len(tokens), byref(options)))

    def step(self, tokens):
        return take_logits(library.wk_state_step(self.handle, token_array(tokens), len(tokens)))

    def rewind(self, count, sequence=0):
        require(library.wk_state_rewind(self.handle, sequence, count) == 0)

    def generate(self, prompts, max_tokens, **sampling):
        """Each prompt's next `max_tokens` tokens, end tokens notwithstanding."""
        arrays = [token_array(prompt) for prompt in prompts]
        packed = (Prompt * len(prompts))(*(Prompt(array, len(array)) for array in arrays))
        sampling = ctypes.pointer(SamplerOptions(**sampling))
        options = GenerateOptions(max_tokens=max_tokens, sampling=sampling, ignore_end_tokens=True)
        generation = require(library.wk_generate(self.handle, None, packed, len(prompts), byref(options)))

        results = []
        for index in range(len(prompts)):
            count = c_size_t()
            tokens = library.wk_generation_tokens(generation, index, byref(count))
            results.append(tokens[: count.value])
        library.wk_generation_free(generation)
        return results


def sample(logits, history, draws, **options):
    """Draws so many tokens from the same logits."""
    sampler = require(library.wk_sampler_new(byref(SamplerOptions(**options))))
    tensor = library.wk_from_data(device(), DTYPES[logits.dtype], Shape(1, (len(logits),)), logits.data_ptr())
    seen = token_array(history)

    tokens = []
    for _ in range(draws):
        token = c_int32()
        require(library.wk_sample(sampler, tensor, seen, len(seen), byref(token)) == 0)
        tokens.append(token.value)

    library.wk_release(tensor)
    library.wk_sampler_free(sampler)
    return tokens
