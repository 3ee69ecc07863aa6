"""Reading matrices and right sides, and giving results back in the dtype that they came in."""

from typing import Any

from numpy.linalg import LinAlgError

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import inexact, operand
from funtensor.numpy.promotion import promote
from funtensor.primitives.elementwise import converted
from funtensor.primitives.linalg.matrices import as_column
from funtensor.primitives.shapes import reshaped


class MatrixShapeError(LinAlgError, ShapeError):
    """An operand is not a matrix, or not a square one. NumPy raises LinAlgError for this."""


def as_matrices(name: str, a: Any, square: bool = False) -> Array:
    x = operand(name, a)
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        wanted = "square matrices [..., n, n]" if square else "matrices [..., m, n]"
        raise located(MatrixShapeError, f"{name} takes {wanted}, not shape {x.shape}")
    return x


def working(x: Array) -> Array:
    return converted(x, dtypes.accumulator_of(x.dtype))


class Problem:
    """Matrices `a`, in a dtype that LAPACK takes."""

    def __init__(self, name: str, a: Any, square: bool = False) -> None:
        given = inexact(name, as_matrices(name, a, square))
        self.a, self._dtype = working(given), given.dtype

    def result(self, x: Array) -> Array:
        """Rounded to a half, if that is what was given."""
        return converted(x, self._dtype) if self._dtype in dtypes.HALVES else x


class System(Problem):
    """Also right sides `b` [..., m, k]. They may be given as one vector [m].

    With `stacked_vectors`, a b with one axis fewer than a is a stack of vectors.
    """

    def __init__(
        self, name: str, a: Any, b: Any, square: bool = True, stacked_vectors: bool = False
    ) -> None:
        a, b = promote(name, a, b, inexact=True)
        super().__init__(name, a, square)
        self._vector = b.ndim == 1 or (stacked_vectors and b.ndim == a.ndim - 1 > 0)
        self.b = as_column(working(b)) if self._vector else working(b)
        stacks = zip(a.shape[-3::-1], self.b.shape[-3::-1])
        if self.b.shape[-2:-1] != a.shape[-2:-1] or any(
            m != n and 1 not in (m, n) for m, n in stacks
        ):
            raise located(
                MatrixShapeError,
                f"{name}: shapes {a.shape} and {b.shape} do not fit together. "
                "Matrices [..., m, n] take one vector [m], or matrices [..., m, k].",
            )

    def solution(self, x: Array) -> Array:
        return self.result(reshaped(x, x.shape[:-1]) if self._vector else x)
