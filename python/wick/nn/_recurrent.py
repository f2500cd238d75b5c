"""LSTM and GRU, whole or a step at a time, and the plain recurrent network."""

import math
from typing import Any

from .. import _C, _random
from .._tensor import Tensor
from .._types import Device, DType
from . import functional, init
from ._linear import new_parameter
from ._module import Module

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN"]

# The values of wk_cell, and one that only Python has.
_LSTM, _GRU, _PLAIN = range(3)
_GATES = {_LSTM: 4, _GRU: 3, _PLAIN: 1}


class _Recurrence(Module):
    """A cell is a network of one layer over one step."""

    _cell: int
    _unnamed = 2
    _usual = dict(num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False, nonlinearity="tanh")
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

        rows, directions = _GATES[self._cell] * hidden_size, 1 + self.bidirectional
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

    def _recur(self, input: Tensor, weights: list[Tensor], states: list[Tensor]) -> Any:
        """The output, and the last states."""
        settings = self.num_layers, bool(self.bidirectional), bool(self.batch_first), bool(self.bias), self.dropout

        def recur(generator: Tensor | None) -> Any:
            return _C._recur(self._cell, input, weights, *[*states, None, None][:2], *settings, generator)

        return _random._draw(recur, None, input.device) if self.training and self.dropout else recur(None)

    def _run(self, input: Tensor, hx: Any, batched: bool, one_step: bool) -> tuple[Tensor, Any]:
        states = [] if hx is None else list(hx) if self._cell == _LSTM else [hx]
        if hx is not None and self._cell == _LSTM and (isinstance(hx, Tensor) or len(states) != 2):
            raise TypeError("an LSTM's state is a pair of the hidden state and the cell state")
        if one_step:
            input, states = input[None], [each[None] for each in states]
        if not batched:
            input, states = input.unsqueeze(int(not self.batch_first)), [each.unsqueeze(1) for each in states]

        results = self._recur(input, [getattr(self, name) for name in self._names], states)
        output, last = results[0], [each for each in results[1:] if each is not None]
        if not batched:
            output, last = output.squeeze(int(not self.batch_first)), [each.squeeze(1) for each in last]
        if one_step:
            last = [each.squeeze(0) for each in last]
        return output, tuple(last) if self._cell == _LSTM else last[0]


class _Network(_Recurrence):
    _shown: tuple[str, ...] = (
        "input_size",
        "hidden_size",
        "num_layers",
        "bias",
        "batch_first",
        "dropout",
        "bidirectional",
    )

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


class RNN(_Network):
    _cell = _PLAIN
    _shown = *_Network._shown, "nonlinearity"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"the nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )

    def _sweep(self, steps: Tensor, hidden: Tensor, weights: list[Tensor], backward: bool) -> tuple[Tensor, Tensor]:
        activate = _C.tanh if self.nonlinearity == "tanh" else _C.relu
        inputs, outputs = functional.linear(steps, *weights[::2]).unbind(), []
        for step in inputs[::-1] if backward else inputs:
            hidden = activate(step + functional.linear(hidden, *weights[1::2]))
            outputs.append(hidden)
        return _C.stack(outputs[::-1] if backward else outputs), hidden

    def _recur(self, input: Tensor, weights: list[Tensor], states: list[Tensor]) -> Any:
        steps = input.transpose(0, 1) if self.batch_first else input
        directions, each = 1 + self.bidirectional, 4 if self.bias else 2
        shape = directions * self.num_layers, steps.size(1), self.hidden_size
        first = states[0] if states else steps.new_zeros(shape)
        if first.shape != shape or len(steps) == 0:
            raise RuntimeError(f"RNN needs a step at least, and a state of {list(shape)}, not {list(first.shape)}")

        last: list[Tensor] = []
        for layer in range(self.num_layers):
            steps = functional.dropout(steps, self.dropout, self.training and layer > 0)
            sweeps = [
                self._sweep(steps, first[at], weights[at * each : (at + 1) * each], bool(at % directions))
                for at in range(layer * directions, (layer + 1) * directions)
            ]
            steps = _C.cat([output for output, _ in sweeps], 2)
            last += [hidden for _, hidden in sweeps]
        return steps.transpose(0, 1) if self.batch_first else steps, _C.stack(last)


class LSTMCell(_Cell):
    _cell = _LSTM


class GRUCell(_Cell):
    _cell = _GRU
