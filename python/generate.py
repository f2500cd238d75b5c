"""Rewrites docs/ops.md and the extension's type stubs from the tables of a built package.

Usage: make generate
"""

import itertools
from pathlib import Path

from wick import _C, _types

ROOT = Path(__file__).resolve().parent.parent

STUB_HEAD = """\
# Written by python/generate.py from the extension's tables.
# ruff: noqa
# fmt: off
from typing import Any, Self, overload

from typing_extensions import disjoint_base

from . import _types
from ._tensor import Tensor
from ._types import Device, Dim, DType, Indices, Operand, Selection, Shape, Size, Tensors

_version: str
_signatures: dict[str, tuple[str, str]]

def _register(tensor_class: type[Tensor], convert: Any, /) -> None: ...
def _describe_ops() -> list[tuple[str, str, int, str, bool]]: ...
def _synchronize(device: Device, /) -> None: ...
def _empty_cache(device: Device, /) -> None: ...
def _memory(device: Device, kind: int, /) -> int: ...
def _description(device: Device, /) -> str: ...
def _resolve(name: str, /) -> str | None: ...
def _device_count() -> int: ...
def _stream(device: Device, /) -> int: ...
def _to_capsule(tensor: Tensor, index: int, stream: int | None, versioned: bool, copied: bool, /) -> Any: ...
def _from_capsule(capsule: Any, ordered: bool, /) -> Tensor: ...
def _load(path: bytes, /) -> dict[str, Tensor]: ...
def _save(path: bytes, tensors: tuple[Tensor, ...], texts: tuple[str, ...], /) -> None: ...
def _new_kv_cache(*arguments: Any) -> Any: ...
def _call_kv_cache(cache: Any, method: str, /, *arguments: Any) -> Any: ...
def _set_grad_enabled(enabled: bool, /) -> bool: ...
def _is_grad_enabled() -> bool: ...
def _retain_grad(tensor: Tensor, /) -> None: ...
def _set_data(tensor: Tensor, data: Tensor, /) -> None: ...
def _make_subclass(cls: type[Tensor], data: Tensor, /) -> Any: ...
def _backward(output: Tensor, gradient: Tensor | None, retain_graph: bool | None, /) -> None: ...
def _gradients(*arguments: Any) -> tuple[Tensor | None, ...]: ...
def _custom_gradient(*arguments: Any) -> tuple[Tensor, ...]: ...
def _checkpoint(function: Any, inputs: tuple[Tensor, ...], /) -> None: ...
def _add_hook(tensor: Tensor, hook: Any, /) -> None: ...
def _remove_hook(tensor: Tensor, hook: Any, /) -> bool: ...
def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
"""

CLASS_HEAD = """\
@disjoint_base
class TensorBase:
    requires_grad: bool
    grad: Tensor | None
    @property
    def is_leaf(self) -> bool: ...
    @property
    def _grad_fn(self) -> str | None: ...
    @property
    def shape(self) -> Size: ...
    @property
    def _strides(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> _types.dtype: ...
    @property
    def device(self) -> _types.device: ...
    def numel(self) -> int: ...
    def is_contiguous(self) -> bool: ...
    def is_set_to(self, tensor: Tensor, /) -> bool: ...
    def storage_offset(self) -> int: ...
    def data_ptr(self) -> int: ...
    def item(self) -> Any: ...
    def _read(self) -> bytes: ...
    def _write(self, data: Any, /) -> None: ...
    def _text(self) -> str: ...
    def __getitem__(self, key: Any, /) -> Tensor: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __delitem__(self, key: Any, /) -> None: ...
    def __eq__(self, other: Any, /) -> Tensor: ...  # type: ignore[override]
    def __ne__(self, other: Any, /) -> Tensor: ...  # type: ignore[override]
    def __matmul__(self, other: Tensor, /) -> Tensor: ...
    def __rmatmul__(self, other: Tensor, /) -> Tensor: ...
    def __pow__(self, other: Operand, modulus: None = None, /) -> Tensor: ...
    def __rpow__(self, other: Operand, modulus: None = None, /) -> Tensor: ...
    def __ipow__(self, other: Operand, /) -> Self: ...  # type: ignore[misc]
"""

OPS_HEAD = """\
# Ops

<!-- Written by python/generate.py from the op table, src/core/op_table.h. -->

Each op is `wk_NAME` in C, and has PyTorch's name in [Python](python.md). It takes any layout. An in-place form, whose
name ends in `_`, takes the dtypes of its op.

- **Dtypes** are those of the data; indices and masks have their own. *Floats* are f16, bf16, f32 and f64. *Integers*
  are u8, i8, i16, i32, u32 and i64. *All* is both, and bool. [Quantized](quantization.md) dtypes are not among them;
  that page lists the ops that take them.
- **Result** is *same* for the operands' common dtype. *Float* and *wide* are that too, except that integers and bool
  give f32 or i64. *Chosen* is an argument.
- **Devices:** Metal has no f64, and refuses to hold a tensor of it.
- **Gradient** says whether [autograd](autograd.md) differentiates the op.
"""


def stub_lines(name: str, parameters: list[str], result: str) -> list[str]:
    """One definition; or for a starred shape two, since it may also be given by its keyword."""
    lines = [f"def {name}({', '.join(parameters)}) -> {result}: ..."]
    for place, parameter in enumerate(parameters):
        if parameter.startswith("*") and parameter != "*":
            spread = [*parameters[:place], parameter.partition(" = ")[0], *parameters[place + 1 :]]
            named = [*parameters[:place], "*", parameter[1:].partition(" = ")[0], *parameters[place + 1 :]]
            forms = (f"def {name}({', '.join(form)}) -> {result}: ..." for form in (spread, named))
            lines = [line for form in forms for line in ("@overload", form)]
    return lines


def stubs() -> str:
    functions: list[str] = []
    methods = [f"def __{name}__(self, other: Operand, /) -> Tensor: ..." for name in ("lt", "le", "gt", "ge")]
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor"):
        for prefix, result in (("", "Tensor"), ("r", "Tensor"), ("i", "Self")):
            methods.append(f"def __{prefix}{name}__(self, other: Operand, /) -> {result}: ...")

    for name, (text, result) in sorted(_C._signatures.items()):
        parameters = text.split(", ")
        if hasattr(_C, name):
            functions += stub_lines(name, parameters, result)
        if hasattr(_C.TensorBase, name):
            methods += stub_lines(name, ["self", *parameters[1:]], result)

    names = "__all__ = [\n" + "".join(f'    "{name}",\n' for name in sorted(_C.__all__)) + "]\n"
    return "\n".join([STUB_HEAD, *functions, "", CLASS_HEAD + "".join(f"    {line}\n" for line in methods), names])


def dtype_words(bits: int) -> str:
    names = [name for place, name in enumerate(_types.DTYPES, 1) if bits >> place & 1]
    text = ", ".join(names).replace("u8, i8, i16, i32, u32, i64", "integers").replace("f16, bf16, f32, f64", "floats")
    if names == [name for name, dtype in _types.DTYPES.items() if dtype.is_quantized]:
        return "quantized"
    return "all" if text == "bool, integers, floats" else text


def ops_page() -> str:
    lines = [OPS_HEAD]
    for family, rows in itertools.groupby(_C._describe_ops(), key=lambda row: row[0]):
        lines += [f"## {family}", "", "| Op | Dtypes | Result | Devices | Gradient |", "|---|---|---|---|---|"]
        for _, name, bits, result, differentiable in sorted(rows):
            devices = "CPU, CUDA, Metal" + (" (not f64)" if bits >> list(_types.DTYPES).index("f64") + 1 & 1 else "")
            lines.append(
                f"| `{name}` | {dtype_words(bits)} | {result} | {devices} | {'yes' if differentiable else 'no'} |"
            )
        lines.append("")
    return "\n".join(lines)


def generated() -> dict[Path, str]:
    return {ROOT / "python/wick/_C.pyi": stubs(), ROOT / "docs/ops.md": ops_page()}


if __name__ == "__main__":
    for path, contents in generated().items():
        path.write_text(contents)
