"""Compares one result with what it should be: bit for bit, or within a number of units in the last place."""

import numpy as np
import torch

from table import bf16, f16, f32, f64

# The bits of precision, and the exponents, as frexp gives them, of the smallest normal number and of the largest.
FORMATS = {f16: (11, -13, 16), bf16: (8, -125, 128), f32: (24, -125, 128), f64: (53, -1021, 1024)}
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Mismatch(AssertionError):
    pass


def as_array(tensor):
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def bits(tensor):
    return tensor.view(BITS[tensor.element_size()]).numpy()


def same_bits(a, b):
    return bits(a).tobytes() == bits(b).tobytes()


def ulp(values, dtype):
    precision, lowest, _ = FORMATS[dtype]
    exponents = np.where(values == 0, lowest, np.frexp(values)[1])
    return np.ldexp(1.0, np.maximum(exponents, lowest) - precision)


def report(wrong, got, wanted, what, allowed=None):
    if wrong.any():
        at = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
        limit = "" if allowed is None else f" within {allowed[at]:.2g}"
        raise Mismatch(f"{what}: {wrong.sum()} of {wrong.size} wrong; {list(at)} is {got[at]}, not {wanted[at]}{limit}")


def check_form(got, shape, dtype, what):
    if got.shape != shape or got.dtype != dtype:
        raise Mismatch(f"{what} is {got.dtype} {list(got.shape)}, not {dtype} {list(shape)}")


def check_exact(got, wanted, what="the result", signed_zeros=True, flushes=False):
    """Any NaN stands for any other. A device that `flushes` may give zero for a denormal f32 or bf16."""
    check_form(got, wanted.shape, wanted.dtype, what)
    if same_bits(got, wanted):
        return
    if not got.is_floating_point():
        ours, theirs = (bits(got), bits(wanted)) if got.dtype == torch.bool else (got.numpy(), wanted.numpy())
        return report(ours != theirs, ours, theirs, what)

    ours, theirs = as_array(got), as_array(wanted)
    right = (ours == theirs) & ((np.signbit(ours) == np.signbit(theirs)) | (not signed_zeros))
    right |= np.isnan(ours) & np.isnan(theirs)
    if flushes:
        right |= (ours == 0) & (np.abs(theirs) < torch.finfo(f32).tiny)
    report(~right, ours, theirs, what)


def check_close(got, wanted, ulps, scale=None, what="the result", signed_zeros=True):
    """`wanted` is in float64. Below the smallest normal number of the type computed in, any value will do."""
    computed = f64 if got.dtype == f64 else f32
    ours, theirs = as_array(got), as_array(wanted)
    size = np.abs(theirs)
    if scale is not None:
        size = np.fmax(size, np.nan_to_num(as_array(scale), nan=0.0))

    # A float64 reference for a float64 result has as much right to its error as we have.
    allowed = ulp(theirs, got.dtype) / 2 + ulps * ulp(size, computed) * (2 if computed == f64 else 1)
    allowed = np.asarray(np.maximum(allowed, torch.finfo(computed).tiny))

    # Overflow is rounding to the first power of two past the dtype's range.
    ceiling = np.ldexp(1.0, FORMATS[got.dtype][2])
    distance = np.abs(np.clip(ours, -ceiling, ceiling) - np.clip(theirs, -ceiling, ceiling))
    right = (ours == theirs) | (np.isfinite(theirs) & (distance <= allowed)) | (np.isnan(ours) & np.isnan(theirs))
    if signed_zeros and scale is None:
        right &= (theirs != 0) | (ours != 0) | (np.signbit(ours) == np.signbit(theirs))
    report(~right, ours, theirs, what, allowed)
