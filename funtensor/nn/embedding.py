"""Tables of vectors that are looked up by integer ids."""

import math
from typing import Any

import funtensor.numpy as fnp
from funtensor import ops, random
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.nn.arguments import at_least, below, shaped
from funtensor.nn.module import Module, static
from funtensor.numpy.arguments import one_of, operand, with_rank
from funtensor.primitives.checks import ensure
from funtensor.primitives.indexing import gather
from funtensor.random.keys import KeyLike

__all__ = ["Embedding", "EmbeddingBag"]

_BAG_MODES = {"sum": ops.segment_sum, "mean": ops.segment_mean, "max": ops.segment_max}


class Embedding(Module):
    """Ids [...] become rows [..., features] of a table that starts standard normal.

    An id outside the table raises, a negative one too. `padding_idx` always gives zeros. A row
    whose `norm_type`-norm is above `max_norm` is scaled down to it as it is read.
    """

    weight: Array
    padding_idx: int | None = static()
    max_norm: float | None = static()
    norm_type: float = static()

    def __init__(
        self,
        count: int,
        features: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2,
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        at_least(name, 1, count=count, features=features)
        if padding_idx is not None and not -count <= padding_idx < count:
            raise located(ValueError, f"{name}: padding_idx {padding_idx} is not in {count} rows")
        if max_norm is not None and not max_norm > 0:
            raise located(ValueError, f"{name}: max_norm must be positive, not {max_norm}")
        self.weight = random.normal(key, (count, features), dtype)
        self.padding_idx = None if padding_idx is None else padding_idx % count
        self.max_norm, self.norm_type = max_norm, norm_type

    def __call__(self, ids: ArrayLike) -> Array:
        name = type(self).__name__
        ids = below(name, "an id", ids, len(self.weight))
        rows: Array = gather(operand(name, self.weight), ids, batch=0)
        if self.max_norm is not None:
            norms = fnp.linalg.vector_norm(rows, axis=-1, keepdims=True, ord=self.norm_type)
            rows = rows * (self.max_norm / fnp.maximum(norms, self.max_norm))
        if self.padding_idx is None:
            return rows
        return fnp.where((ids == self.padding_idx)[..., None], 0, rows)


class EmbeddingBag(Embedding):
    """The "sum", "mean" or "max" of the rows in each bag: ids [..., n] give [..., features].

    `padding_idx` is left out of its bag, and an empty bag gives zeros.
    """

    mode: str = static()

    def __init__(
        self,
        count: int,
        features: int,
        mode: str = "mean",
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2,
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        one_of("EmbeddingBag", "mode", mode, _BAG_MODES)
        super().__init__(count, features, padding_idx, max_norm, norm_type, key=key, dtype=dtype)
        self.mode = mode

    def __call__(
        self, ids: ArrayLike, offsets: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Array:
        """With `offsets` [bags], ids are [n], and each bag runs from its offset to the next.

        `weights`, of the shape of `ids`, scale the rows first.
        """
        name = "EmbeddingBag"
        ids = shaped(name, fnp.asarray(ids), "n")
        rows, places = super().__call__(ids), fnp.arange(ids.size).reshape(ids.shape)
        if weights is not None:
            if fnp.shape(weights) != ids.shape:
                raise located(ShapeError, f"{name}: weights {fnp.shape(weights)}, ids {ids.shape}")
            rows = rows * fnp.expand_dims(weights, -1)
        if offsets is None:
            shape, bags = ids.shape[:-1], places // max(ids.shape[-1], 1)
        else:
            with_rank(f"{name} with offsets", ids, 1, 1)
            starts = with_rank(name, below(name, "an offset", offsets, ids.size + 1), 1, 1)
            ordered = fnp.all(starts[:1] == 0) & fnp.all(starts[1:] >= starts[:-1])
            ensure(ordered, ValueError, f"{name}: the offsets must start at 0 and never fall")
            shape, bags = starts.shape, fnp.searchsorted(starts, places, "right") - 1
        if self.padding_idx is not None:
            bags = fnp.where(ids == self.padding_idx, -1, bags)
        result = _BAG_MODES[self.mode](rows, bags, math.prod(shape))
        if self.mode == "max":
            sizes = ops.segment_sum(fnp.ones_like(bags), bags, len(result))
            result = fnp.where(sizes[:, None] > 0, result, 0)
        return result.reshape(*shape, rows.shape[-1])
