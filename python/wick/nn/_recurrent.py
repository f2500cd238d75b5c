"""LSTM and GRU, whole or a step at a time."""

import math
from typing import Any

from .. import _C, _random
from .._tensor import Tensor
from .._types import Device, DType
from . import functional, init
from ._linear import new_parameter
from ._module import Module

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell"]

# The values of wk_cell.
_LSTM, _GRU = range(2)


class _Recurrence(Module):
    """A cell is a network of one layer over one step."""

    _cell: int
    num_layers = 1
    batch_first = bidirectional = False
    dropout = 0.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        suffixes: list[str],
        device: Device | None,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        if hidden_size < 1 or not suffixes:
            raise ValueError("hidden_size and num_layers must be positive")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

        rows, directions = (4 if self._cell == _LSTM else 3) * hidden_size, 1 + self.bidirectional
        self._names: list[str] = []
        for index, suffix in enumerate(suffixes):
            width = input_size if index < directions else directions * hidden_size
            shapes = {
                "weight_ih": (rows, width),
                "weight_hh": (rows, hidden_size),
                "bias_ih": (rows,),
                "bias_hh": (rows,),
            }
            for role, shape in list(shapes.items())[: 4 if bias else 2]:
                self.register_parameter(role + suffix, new_parameter(*shape, device=device, dtype=dtype))
                self._names.append(role + suffix)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for each in self.parameters():
            init.uniform_(each, -bound, bound)

    def _run(self, input: Tensor, hx: Any, batched: bool, one_step: bool) -> tuple[Tensor, Any]:
        states = [] if hx is None else [hx] if self._cell == _GRU else list(hx)
        if hx is not None and self._cell == _LSTM and (isinstance(hx, Tensor) or len(states) != 2):
            raise TypeError("an LSTM's state is a pair of the hidden state and the cell state")
        if one_step:
            input, states = input[None], [each[None] for each in states]
        if not batched:
            input, states = input.unsqueeze(int(not self.batch_first)), [each.unsqueeze(1) for each in states]

        weights = [getattr(self, name) for name in self._names]
        settings = self.num_layers, bool(self.bidirectional), bool(self.batch_first), bool(self.bias), self.dropout

        def recur(generator: Tensor | None) -> Any:
            return _C._recur(self._cell, input, weights, *[*states, None, None][:2], *settings, generator)

        results: Any = _random._draw(recur, None, input.device) if self.training and self.dropout else recur(None)
        output, last = results[0], [each for each in results[1:] if each is not None]
        if not batched:
            output, last = output.squeeze(int(not self.batch_first)), [each.squeeze(1) for each in last]
        if one_step:
            last = [each.squeeze(0) for each in last]
        return output, last[0] if self._cell == _GRU else tuple(last)


class _Network(_Recurrence):
    _shown = "input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        functional._refuse(type(self).__name__, proj_size=proj_size)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, not {dropout}")

        self.num_layers, self.batch_first, self.dropout, self.bidirectional = (
            num_layers,
            batch_first,
            dropout,
            bidirectional,
        )
        ways = ("", "_reverse") if bidirectional else ("",)
        suffixes = [f"_l{layer}{way}" for layer in range(num_layers) for way in ways]
        super().__init__(input_size, hidden_size, bias, suffixes, device, dtype)

    def flatten_parameters(self) -> None:
        """Wick reads the weights wherever they lie."""

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        if input.ndim not in (2, 3):
            raise ValueError(f"{type(self).__name__} takes an input of 2 or 3 dimensions, not {input.ndim}")
        return self._run(input, hx, batched=input.ndim == 3, one_step=False)


class _Cell(_Recurrence):
    _shown = "input_size", "hidden_size", "bias"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, [""], device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"{type(self).__name__} takes an input of 1 or 2 dimensions, not {input.ndim}")
        return self._run(input, hx, batched=input.ndim == 2, one_step=True)[1]


class LSTM(_Network):
    _cell = _LSTM


class GRU(_Network):
    _cell = _GRU


class LSTMCell(_Cell):
    _cell = _LSTM


class GRUCell(_Cell):
    _cell = _GRU
