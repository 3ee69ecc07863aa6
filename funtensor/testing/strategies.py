"""Hypothesis strategies for arrays and trees, from shape signatures and domains.

Hypothesis draws sizes, a dtype, a number of digits and a seed, and NumPy fills in the elements.
So a large array costs no more to draw than a small one, and shrinks to few, short numbers.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.concrete import NDArray, wrap
from funtensor.core.errors import located
from funtensor.core.types import Shape

SIZES = (1, 2, 3, 5, 17)  # 17 fills any vector and leaves a tail
MAX_DOTS = 2

# What the strategies of one example have settled on: a size for each name, and their dtypes.
_SETTLED: st.SearchStrategy[dict[Any, Any]] = st.shared(st.builds(dict), key="funtensor.testing")


class Several(tuple[Any, ...]):
    """The arrays of a signature with commas. The checks pass them as separate arguments."""


tree.register_pytree_node(Several, lambda xs: (tuple(xs), None), lambda _, xs: Several(xs))


def rounded(x: NDArray, digits: int) -> NDArray:
    """Each element to so many significant digits."""
    if x.dtype.kind == "c":
        return np.asarray(rounded(x.real, digits) + 1j * rounded(x.imag, digits), x.dtype)
    short = [float(f"{value:.{digits}g}") for value in x.astype(float).flat]
    with np.errstate(all="ignore"):
        return np.reshape(short, x.shape).astype(x.dtype)


class Domain:
    """A set of arrays: elements between `low` and `high`, which `make` may then transform.

    Args:
        logarithmic: Every order of magnitude is as likely as any other.
        make: From the drawn array, of doubles, to a member of the set.
        rank: The number of axes that `make` needs, at least.
        square: The last two axes must be of one size.
    """

    def __init__(
        self,
        low: float = -3,
        high: float = 3,
        logarithmic: bool = False,
        make: Callable[[NDArray], NDArray] | None = None,
        rank: int = 0,
        square: bool = False,
    ) -> None:
        self.low, self.high, self.logarithmic = low, high, logarithmic
        self.make, self.rank, self.square = make, max(rank, 2 * square), square
        if not (self.low <= self.high and math.isfinite(self.high - self.low)):
            raise located(
                ValueError, f"a domain needs finite low <= high, not {self.low}, {self.high}"
            )
        if self.logarithmic and self.low <= 0:
            raise located(ValueError, f"a positive domain cannot start at {self.low}")

    def require_fit(self, axes: Sequence[str], dtype: Any) -> None:
        last = axes[len(axes) - self.rank :]
        if len(axes) < self.rank or "..." in last or (self.square and last[0] != last[1]):
            needed = "square matrices" if self.square else f"{self.rank} or more axes"
            raise located(ValueError, f"arrays: the domain needs {needed}, not {' '.join(axes)!r}")
        if dtypes.KIND[dtype] not in dtypes.INEXACT and (self.make or not self._integers(dtype)):
            raise located(ValueError, f"arrays: the domain holds no array of {dtype}")

    def _integers(self, dtype: Any) -> range:
        least, most = map(int, dtypes.extremes(dtype))
        return range(max(math.ceil(self.low), least), min(math.floor(self.high), most) + 1)

    def sample(self, shape: Shape, dtype: Any, digits: int, edges: bool, seed: int) -> NDArray:
        rng, kind = np.random.default_rng([seed, *shape]), dtypes.KIND[dtype]
        if kind not in dtypes.INEXACT:
            whole = self._integers(dtype)
            return np.asarray(rng.integers(whole.start, whole.stop, shape, dtype))

        def part() -> NDArray:
            if self.logarithmic:
                x = np.exp(rng.uniform(math.log(self.low), math.log(self.high), shape))
            else:
                x = rng.uniform(self.low, self.high, shape)
            x = rounded(np.asarray(x), digits) if digits < 17 else x
            if edges:
                special = rng.choice([0.0, 0.0, 0.0, 1.0, -1.0, self.low, self.high], shape)
                x = np.where(rng.random(shape) < rng.choice([0.3, 1]), special * (seed % 4 > 0), x)
            return np.asarray(np.clip(x, self.low, self.high))

        x = part() + 1j * part() if kind == "c" else part()
        return np.asarray(x if self.make is None else self.make(x)).astype(dtype)


def interval(low: float, high: float) -> Domain:
    """Elements from `low` to `high`, both included. Both parts of a complex number are."""
    return Domain(low, high)


def positive(low: float = 1e-3, high: float = 1e3) -> Domain:
    """Positive elements, of every order of magnitude from `low` to `high`."""
    return Domain(low, high, logarithmic=True)


def simplex() -> Domain:
    """Positive elements that sum to 1 along the last axis."""
    return Domain(1e-2, 1, True, lambda x: abs(x) / abs(x).sum(-1, keepdims=True), rank=1)


def _adjoint(x: NDArray) -> NDArray:
    return np.swapaxes(x, -1, -2).conj()


def _spectral(condition: float, make: Callable[..., NDArray], square: bool = False) -> Domain:
    """Matrices with the drawn one's singular vectors, and values up to `condition` times apart."""
    if not 1 <= condition < math.inf:
        raise located(ValueError, f"a condition number is finite and at least 1, not {condition}")

    def matrices(x: NDArray) -> NDArray:
        u, s, vh = np.linalg.svd(x, full_matrices=False)
        return make(u, condition ** np.linspace(0.5, -0.5, s.shape[-1]), vh)

    return Domain(make=matrices, rank=2, square=square)


def well_conditioned(condition: float = 10) -> Domain:
    """Matrices, in the last two axes, whose condition number is at most `condition`."""
    return _spectral(condition, lambda u, s, vh: u * s @ vh)


def orthogonal() -> Domain:
    """Matrices with orthonormal columns, or rows if there are fewer of those."""
    return well_conditioned(1)


def positive_definite(condition: float = 10) -> Domain:
    """Symmetric or Hermitian matrices whose eigenvalues are positive and within `condition`."""

    def make(u: NDArray, s: NDArray, vh: NDArray) -> NDArray:
        x = u * s @ _adjoint(u)
        return np.asarray((x + _adjoint(x)) / 2)

    return _spectral(condition, make, square=True)


def _each(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list | tuple) else [option]


def arrays(
    signature: str = "...",
    dtype: Any = None,
    domain: Domain | Sequence[Domain] | None = None,
    *,
    sizes: Sequence[int] = SIZES,
) -> st.SearchStrategy[Any]:
    """A strategy for an array, or for a tuple of them if the signature has commas.

    Args:
        signature: Axes apart by spaces: a number, a name, or "..." for up to two axes. "" is 0-d.
            A name, or "...", is the same throughout an example, in other strategies too.
        dtype: One, or a list to choose from; equal lists choose alike. By default, the default
            float.
        domain: One for all the arrays, or a list with one for each. By default, -3 to 3.
        sizes: What a name may stand for.

    >>> from hypothesis import find
    >>> [x.shape for x in find(arrays("b n, n 4"), lambda xs: xs[1].size > 4)]
    [(1, 2), (2, 4)]
    """
    if not isinstance(signature, str):
        raise located(TypeError, f'arrays: a signature is text, such as "b 3", not {signature!r}')
    terms = [term.split() for term in signature.split(",")]
    for word in (word for term in terms for word in term):
        if not (word.isidentifier() or word.isdecimal() or word == "..."):
            raise located(
                ValueError, f'arrays: {word!r} in {signature!r} is no name, size or "..."'
            )
    domains = _each(Domain() if domain is None else domain)
    domains *= len(terms) if len(domains) == 1 else 1
    if len(domains) != len(terms) or not all(isinstance(x, Domain) for x in domains):
        raise located(
            TypeError,
            f"arrays: give a domain, such as positive(), or one for each of {signature!r}",
        )
    choices = tuple(map(dtypes.canonical, _each(float if dtype is None else dtype)))
    if not choices or not sizes or not all(isinstance(n, int) and n >= 0 for n in sizes):
        raise located(ValueError, f"arrays: nothing to choose from in {dtype=} and {sizes=}")
    for (term, own), choice in itertools.product(zip(terms, domains), choices):
        own.require_fit(term, choice)
    size = st.sampled_from(sizes)

    @st.composite
    def strategy(draw: st.DrawFn) -> Any:
        settled = draw(_SETTLED)

        def shared(key: Any, options: st.SearchStrategy[Any]) -> Any:
            return settled[key] if key in settled else settled.setdefault(key, draw(options))

        def axes(word: str) -> Any:
            if word == "...":
                return shared(word, st.lists(size, max_size=MAX_DOTS))
            return [int(word) if word.isdecimal() else shared(word, size)]

        shapes = [tuple(n for word in term for n in axes(word)) for term in terms]
        own = shared(choices, st.sampled_from(choices))
        digits = shared(int, st.sampled_from([1, 3, 17, 17, 17]))
        edges = shared(bool, st.sampled_from([False, False, True]))
        found = []
        for shape, domain in zip(shapes, domains):
            settled[None] = count = settled.get(None, 0) + 1  # so equal shapes get other values
            seed = draw(st.integers(0, 255)) + 256 * count
            found.append(wrap(domain.sample(shape, own, digits, edges, seed)))
        return Several(found) if len(found) > 1 else found[0]

    return strategy()


def trees(template: Any, **options: Any) -> st.SearchStrategy[Any]:
    """A strategy for trees like `template`, whose leaves are signatures, strategies or values.

    The options are those of `arrays`, for the signatures: `trees({"w": "n m", "b": "m"})`.
    """

    def strategy(leaf: Any) -> st.SearchStrategy[Any]:
        if isinstance(leaf, str):
            return arrays(leaf, **options)
        return leaf if isinstance(leaf, st.SearchStrategy) else st.just(leaf)

    leaves, structure = tree.flatten(template)
    return st.tuples(*map(strategy, leaves)).map(structure.unflatten)
