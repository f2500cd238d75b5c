"""PyTorch's older constructors, one for each dtype."""

from typing import Any

from . import _types
from ._creation import from_data_or_sizes
from ._tensor import Tensor

__all__ = ["BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "HalfTensor", "IntTensor", "LongTensor"]


class _Typed(type):
    """Its classes make plain tensors on the CPU, and count those of their dtype as their instances."""

    dtype: _types.dtype

    def __call__(cls, *data: Any) -> Tensor:
        return from_data_or_sizes(data, cls.dtype, "cpu")

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cpu


def _class_for(name: str, dtype: _types.dtype) -> Any:
    return _Typed(name, (), {"dtype": dtype, "__module__": __package__})


BoolTensor = _class_for("BoolTensor", _types.bool_)
ByteTensor = _class_for("ByteTensor", _types.uint8)
IntTensor = _class_for("IntTensor", _types.int32)
LongTensor = _class_for("LongTensor", _types.int64)
HalfTensor = _class_for("HalfTensor", _types.float16)
FloatTensor = _class_for("FloatTensor", _types.float32)
DoubleTensor = _class_for("DoubleTensor", _types.float64)
