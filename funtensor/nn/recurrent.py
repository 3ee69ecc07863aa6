"""Recurrent cells, and layers that scan them over [..., time, features].

Gates are in PyTorch's order, and a cell's hidden state is zeros unless it is given.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import funtensor.numpy as fnp
from funtensor import lax, random, tree
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.nn.activations import sigmoid
from funtensor.nn.arguments import at_least, below, fraction, plus, shaped, weight_and_bias
from funtensor.nn.module import Frozen, Module, static
from funtensor.nn.noise import dropout
from funtensor.numpy.arguments import fitted, operand
from funtensor.random.keys import KeyLike

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]


class _Cell(Module):
    input_weight: Array
    hidden_weight: Array
    input_bias: Array | None
    hidden_bias: Array | None
    GATES: ClassVar[int] = 1
    STATES: ClassVar[int] = 1

    def __init__(
        self, features: int, width: int, bias: bool = True, *, key: KeyLike, dtype: Any = None
    ) -> None:
        at_least(type(self).__name__, 1, features=features, width=width)
        (self.input_weight, self.input_bias), (self.hidden_weight, self.hidden_bias) = (
            weight_and_bias(k, (n, self.GATES * width), width, bias, dtype)
            for k, n in zip(random.split(key), (features, width))
        )

    def _drive(self, name: str, x: ArrayLike) -> Array:
        """The input's part of the gates, which for a sequence is one product outside the loop."""
        return plus(shaped(name, x, len(self.input_weight)) @ self.input_weight, self.input_bias)

    def _feedback(self, h: Array) -> Array:
        return plus(h @ self.hidden_weight, self.hidden_bias)

    def _step(self, drive: Array, *state: Array) -> tuple[Array, ...]:
        raise NotImplementedError

    def _start(self, name: str, hidden: Any, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        shape = (*batch, len(self.hidden_weight))
        if hidden is None:
            return (fnp.zeros(shape, dtype),) * self.STATES
        parts = [operand(name, part) for part in tree.leaves(hidden)]
        if [part.shape for part in parts] != [shape] * self.STATES:
            wanted = "an array" if self.STATES == 1 else "a pair of arrays"
            found = ", ".join(str(part.shape) for part in parts)
            raise located(ShapeError, f"{name}: hidden must be {wanted} of {shape}, not {found}")
        return tuple([part.astype(fnp.result_type(*parts, dtype)) for part in parts])

    def __call__(self, x: ArrayLike, hidden: Any = None) -> Any:
        """One step: an input [..., features] and a hidden state [..., width] give the next."""
        name = type(self).__name__
        drive = self._drive(name, x)
        state = self._step(drive, *self._start(name, hidden, drive.shape[:-1], drive.dtype))
        return state if self.STATES > 1 else state[0]


class RNNCell(_Cell):
    """`h = activation(x @ input_weight + h @ hidden_weight + the biases)`."""

    activation: Callable[[Array], Array] = static()

    def __init__(
        self,
        features: int,
        width: int,
        bias: bool = True,
        activation: Callable[[Array], Array] = fnp.tanh,
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        if not callable(activation):
            raise located(TypeError, f"RNNCell: activation is a function, not {activation!r}")
        super().__init__(features, width, bias, key=key, dtype=dtype)
        self.activation = activation

    def _step(self, drive: Array, *state: Array) -> tuple[Array, ...]:
        return (self.activation(drive + self._feedback(*state)),)


class LSTMCell(_Cell):
    """`c = f * c + i * g` and `h = o * tanh(c)`, with gates i, f, g, o. The state is `(h, c)`."""

    GATES, STATES = 4, 2

    def _step(self, drive: Array, *state: Array) -> tuple[Array, ...]:
        h, c = state
        i, f, g, o = fnp.split(drive + self._feedback(h), 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * fnp.tanh(g)
        return sigmoid(o) * fnp.tanh(c), c


class GRUCell(_Cell):
    """`h = (1 - z) * n + z * h`, with gates r, z, n. The gate r scales the hidden part of n."""

    GATES = 3

    def _step(self, drive: Array, *state: Array) -> tuple[Array, ...]:
        (h,) = state
        (r, z, n), (hr, hz, hn) = fnp.split(drive, 3, -1), fnp.split(self._feedback(h), 3, -1)
        n = fnp.tanh(n + sigmoid(r + hr) * hn)
        return (n + sigmoid(z + hz) * (h - n),)


def _scanned(cell: _Cell, drives: Array, start: Any, live: Array | None, reverse: bool) -> Any:
    def step(state: tuple[Array, ...], row: Any) -> Any:
        drive, is_live = row
        new = cell._step(drive, *state)
        if is_live is None:
            return new, new[0]
        kept = tuple([fnp.where(is_live, a, b) for a, b in zip(new, state)])
        return kept, fnp.where(is_live, new[0], 0)

    return lax.scan(step, start, (drives, live), reverse=reverse)


class _Recurrent(Module):
    cells: tuple[_Cell, ...]
    bidirectional: bool = static()
    dropout: float = static()
    CELL: ClassVar[type[_Cell]]

    def __init__(
        self,
        features: int,
        width: int,
        layers: int = 1,
        *,
        bidirectional: bool = False,
        dropout: float = 0.0,
        key: KeyLike,
        **cell_options: Any,
    ) -> None:
        name, ways = type(self).__name__, 2 if bidirectional else 1
        at_least(name, 1, features=features, width=width, layers=layers)
        self.bidirectional, self.dropout = bool(bidirectional), fraction(name, "dropout", dropout)
        if dropout and layers == 1:
            raise located(ValueError, f"{name}: dropout acts between layers, and there is only one")
        self.cells = tuple(
            self.CELL(features if i < ways else ways * width, width, key=k, **cell_options)
            for i, k in enumerate(random.split(key, layers * ways))
        )

    def __call__(
        self,
        xs: ArrayLike,
        hidden: Any = None,
        *,
        lengths: ArrayLike | None = None,
        key: KeyLike | None = None,
        training: bool | None = None,
    ) -> tuple[Array, Any]:
        """The outputs [..., time, directions * width] and the last hidden state.

        A hidden state is [layers * directions, ..., width], and for an LSTM a pair of those.
        Steps from an example's entry in `lengths` [...] on are padding: they give zeros, and
        change no state. `key` and `training` are for dropout.
        """
        name, ways = type(self).__name__, 1 + self.bidirectional
        cells = [cell.constant if isinstance(cell, Frozen) else cell for cell in self.cells]
        x = fnp.moveaxis(shaped(name, xs, "time", len(cells[0].input_weight)), -2, 0)
        batch, live, ends = x.shape[1:-1], None, []
        if lengths is not None:
            lengths = fitted(name, below(name, "a length", lengths, len(x) + 1, ValueError), batch)
            live = fnp.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1)) < lengths[..., None]
            x = fnp.where(live, x, 0)
        dtype = fnp.result_type(x, cells[0].input_weight)
        starts = cells[0]._start(name, hidden, (len(cells), *batch), dtype)
        for first in range(0, len(cells), ways):
            if first:
                own = None if key is None else random.fold_in(key, first)
                x = dropout(x, self.dropout, key=own, training=training)
            outputs = []
            for i in range(first, first + ways):
                start = tuple([part[i] for part in starts])
                end, y = _scanned(cells[i], cells[i]._drive(name, x), start, live, i > first)
                ends.append(end)
                outputs.append(y)
            x = fnp.concatenate(outputs, -1) if ways > 1 else outputs[0]
        last = tuple([fnp.stack(parts) for parts in zip(*ends)])
        return fnp.moveaxis(x, 0, -2), last if len(last) > 1 else last[0]


class RNN(_Recurrent):
    """Layers of `RNNCell`s, in one direction or both. Other options go to the cells."""

    CELL = RNNCell


class LSTM(_Recurrent):
    """Layers of `LSTMCell`s, in one direction or both. Other options go to the cells."""

    CELL = LSTMCell


class GRU(_Recurrent):
    """Layers of `GRUCell`s, in one direction or both. Other options go to the cells."""

    CELL = GRUCell
