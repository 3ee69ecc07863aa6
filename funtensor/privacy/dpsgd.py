"""The private gradient of DP-SGD: sample, clip, sum, add noise, and count the step."""

import functools
import math
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import funtensor.numpy as fnp
from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import EVALUATION, current
from funtensor.data import Dataset
from funtensor.numpy.arguments import widened
from funtensor.per_example.gradients import clipped_sum, positive
from funtensor.privacy.accounting import epsilon, whole
from funtensor.privacy.randomness import RandomBytes, noised, poisson_sample, words
from funtensor.privacy.team import Team
from funtensor.random import wrap_key_data
from funtensor.transforms.jit import eval_shape, jit
from funtensor.tree_util import keystr

_PIECE_SIZE = 128  # examples: enough for matrix products to run at full speed
_COUNTING = threading.Lock()


class DPSGD:
    """Private estimates of the gradient of the mean loss over a data set, for any optimizer.

    It draws its own batches, since the guarantee holds only if they are Poisson samples.
    After `distributed.init`, every rank makes one with all of the data. They share each step's
    work and get the same gradient, with one rank's noise.

    Args:
        loss: `loss(params, *example)`, a scalar for one example.
        data: A tuple with an array, or a tree of them, for each argument of `loss` after
            `params`. Examples lie along the first axis. NumPy arrays are not copied.
            Or a `Dataset`: `Dataset(x, y)` gives two arguments, and `Dataset(a_dict)` one.
        batch_size: The expected number of examples in a step. The actual one varies.
        clip_norm: The most that one example's gradient may count for.
        noise_multiplier: The noise's standard deviation, in clip norms. See `calibrate_noise`.
        piece_size: How many examples are worked on at once. It sets memory and speed alone.
        with_key: `loss` takes a last argument more: a fresh random key, for dropout and the like.
        steps: Those already taken with these settings, when training resumes.
        random_bytes: For tests alone. Whoever can predict these bytes can undo the noise.

    >>> xs = np.linspace(0, 2, 10_000)
    >>> private = DPSGD(lambda w, x: w * x, (xs,), batch_size=5000, clip_norm=2, noise_multiplier=1)
    >>> round(float(private.gradient(0.0))), private.steps
    (1, 1)
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        data: tuple[Any, ...] | Dataset,
        *,
        batch_size: int,
        clip_norm: float,
        noise_multiplier: float,
        piece_size: int | None = None,
        with_key: bool = False,
        steps: int = 0,
        random_bytes: RandomBytes = os.urandom,
    ) -> None:
        self._data, self._examples = _checked_data(data)
        self._team = Team(self._data)
        batch_size = whole("DPSGD", "batch_size", batch_size, 1)
        if batch_size > self._examples:
            problem = f"batch_size is {batch_size}, but there are {self._examples} examples"
            raise located(ValueError, f"DPSGD: {problem}")
        if piece_size is None:
            usual = math.ceil((batch_size + 2 * math.sqrt(batch_size)) / self._team.size)
            piece_size = min(_PIECE_SIZE, usual, self._examples)
        clip_norm = positive("DPSGD", "clip_norm", clip_norm)
        self._noise_multiplier = positive("DPSGD", "noise_multiplier", noise_multiplier)
        deviation = positive("DPSGD", "the noise", clip_norm * self._noise_multiplier)
        self._piece_size = whole("DPSGD", "piece_size", piece_size, 1)
        self._steps = whole("DPSGD", "steps", steps, 0)
        self._rate = batch_size / self._examples
        self._settings = [
            f"{self._examples} examples",
            f"{batch_size=}",
            f"{clip_norm=}",
            f"noise_multiplier={self._noise_multiplier}",
        ]
        self._with_key, self._random_bytes = with_key, random_bytes

        def add_piece(total: Any, params: Any, piece: tuple[Any, ...], mask: Any) -> Any:
            # A sum that was rounded to 16 bits would no longer have the bound on each example.
            @functools.wraps(loss, updated=())
            def narrow_loss(wide: Any, *example: Any) -> Any:
                return loss(tree.map(lambda w, p: w.astype(p.dtype), wide, params), *example)

            found = clipped_sum(narrow_loss, clip_norm)(
                tree.map(widened, params), *piece, mask=mask
            )
            return tree.map(fnp.add, total, found)

        def release(total: Any, bits: Any, params: Any) -> Any:
            def one(x: Array, b: Array, p: Array) -> Array:
                return (noised(x, b, deviation) / batch_size).astype(p.dtype)

            return tree.map(one, total, bits, params)

        self._zeros = jit(lambda params: tree.map(lambda p: fnp.zeros_like(widened(p)), params))
        self._add_piece = jit(add_piece, donate_argnums=0)
        self._release = jit(release)

    @property
    def steps(self) -> int:
        """How many gradients have been given out."""
        return self._steps

    def epsilon(self, delta: float) -> float:
        """The privacy spent so far, by all of those gradients together."""
        return epsilon(
            noise_multiplier=self._noise_multiplier,
            sampling_rate=self._rate,
            steps=self._steps,
            delta=delta,
        )

    def gradient(self, params: Any) -> Any:
        """Take one step's sample, and return its private gradient: a tree like `params`."""
        if current.get() is not EVALUATION:
            raise located(
                TypeError,
                "DPSGD.gradient cannot be called under jit, grad or vmap, which would reuse its "
                "sample and its noise. It compiles itself; give its result to a jitted update.",
            )
        team = self._team
        team.agree([*self._settings, f"steps={self._steps}"])
        sample = team.part(
            team.once(lambda: poisson_sample(self._random_bytes, self._examples, self._rate))
        )
        total = self._zeros(params)
        for start in range(0, len(sample), self._piece_size):
            indices = sample[start : start + self._piece_size]
            total = self._add_piece(total, params, *self._piece(indices))
        if not len(sample):  # a loss that is wrong is refused all the same
            eval_shape(self._add_piece, total, params, *self._piece(sample))
        total = team.sum(total)

        def released() -> list[Array]:
            bits = tree.map(lambda x: words(self._random_bytes, x.shape), total)
            return tree.leaves(self._release(total, bits, params))

        gradient = tree.structure(total).unflatten(team.once(released))
        with _COUNTING:
            self._steps += 1
        return gradient

    def _piece(self, indices: NDArray[np.int64]) -> tuple[tuple[Any, ...], NDArray[np.bool_]]:
        """Those examples, padded by repeating them, and a mask that leaves the repeats out."""
        size = self._piece_size
        padded = np.resize(indices, size)
        piece = tree.map(lambda x: x[padded], self._data)
        if self._with_key:
            piece += (wrap_key_data(words(self._random_bytes, (size, 1)).view(np.uint32)),)
        return piece, np.arange(size) < len(indices)


def _checked_data(data: Any) -> tuple[tuple[Any, ...], int]:
    """The data as NumPy arrays, and the number of examples."""
    if isinstance(data, Dataset):
        data = data.arrays if isinstance(data.arrays, tuple) else (data.arrays,)
    if not isinstance(data, tuple):
        wanted = "a tuple such as (inputs, labels), or a Dataset"
        raise located(TypeError, f"DPSGD: data must be {wanted}, not {type(data).__name__}")
    arrays = tree.map(np.asarray, tuple(data))
    shapes = {f"data{keystr(path)}": x.shape for path, x in tree.leaves_with_path(arrays)}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or lengths == {()}:
        found = ", ".join(f"{name} is {shape}" for name, shape in list(shapes.items())[:8])
        problem = f"every array needs a first axis of one length, but {found or 'there is none'}"
        raise located(ShapeError, f"DPSGD: {problem}")
    return arrays, lengths.pop()[0]
