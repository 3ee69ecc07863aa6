"""Lowering of contractions: to a matrix product where that pays, and otherwise to a sum."""

import math
from collections.abc import Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, Index, affine, of
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.lowering.basic import reduced
from funtensor.compiler.lowering.dispatch import has_arithmetic, lowers
from funtensor.compiler.steps import Access, Matmul
from funtensor.compiler.values import Value, View, everywhere, memory_order
from funtensor.core import dtypes
from funtensor.core.ir import Equation
from funtensor.primitives.arithmetic import multiply
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.elementwise import add
from funtensor.primitives.shapes import transpose


class _Labelled:
    """A value with a letter for each axis."""

    def __init__(self, value: Value, labels: str) -> None:
        self.value, self.labels = value, labels

    def arranged(self, labels: str, sizes: dict[str, int]) -> Value:
        """With these axes, in this order: repeated along new ones, and without those of size 1."""
        shape = tuple([sizes[k] for k in labels])
        point = dict(zip(labels, everywhere(shape)))
        return self.value.viewed(shape, tuple([point.get(k, Index(0)) for k in self.labels]))

    def stride(self, labels: str) -> int | None:
        """Of some labels taken as one axis, if it is in memory and they can be."""
        if not isinstance(self.value, View):
            return None
        return self.value.merged_stride([self.labels.index(k) for k in labels if k in self.labels])


def _only(labels: str, within: str | None = None, without: str = "") -> str:
    return "".join(k for k in labels if (within is None or k in within) and k not in without)


@lowers(contract)
def _contract(fusion: Fusion, equation: Equation, x: Value, y: Value, spec: str) -> Value | None:
    if not has_arithmetic(x.dtype):
        return None
    left, right, result = terms(spec)
    sizes = dict(zip(left + right, x.shape + y.shape))
    a, b = _Labelled(x, left), _Labelled(y, right)
    stored = result
    match fusion.users[equation.outputs[0]]:
        case [Equation() as user] if user.primitive is transpose:
            stored = "".join(result[axis] for axis in user.params["axes"])
    product = _matmul(fusion, a, b, stored, sizes) or _sum_of_products(fusion, a, b, result, sizes)
    return product.arranged(result, sizes)


def _sum_of_products(
    fusion: Fusion, a: _Labelled, b: _Labelled, result: str, sizes: dict[str, int]
) -> _Labelled:
    summed = _only(a.labels, without=result)
    larger = max(a, b, key=lambda operand: operand.value.size)
    labels = result + summed
    if summed and larger.value.size > 1:
        # The larger operand is read once, in order; and the loops can merge with its producer's.
        own = "".join(larger.labels[axis] for axis in memory_order(larger.value))
        labels = own[:-1] + _only(labels, without=own) + own[-1]
    count = math.prod(sizes.values())
    x, y = (
        _Labelled(fusion.reusable(operand.value, count), operand.labels).arranged(labels, sizes)
        for operand in (a, b)
    )
    graph = fusion.graph
    product = Value(
        x.shape, x.dtype, lambda p: graph.apply(multiply, x.dtype, x.at(p), y.at(p)), [x, y], 1
    )
    if dtypes.KIND[x.dtype] == "f":
        product.factors = x, y
    total = reduced(
        fusion, product, [labels.index(k) for k in sorted(summed, key=labels.index)], add
    )
    return _Labelled(total, _only(labels, without=summed))


def _matmul(
    fusion: Fusion, a: _Labelled, b: _Labelled, result: str, sizes: dict[str, int]
) -> _Labelled | None:
    def extent(labels: str) -> int:
        return math.prod(sizes[k] for k in labels)

    units = "".join(k for k, n in sizes.items() if n == 1)
    result = _only(result, without=units)
    shared = _only(_only(result, a.labels), b.labels)
    free = _only(result, without=shared)
    if free and free[-1] in a.labels:  # the result's last axis is to be the right operand's
        a, b = b, a
    summed = _only(a.labels, without=result + units)
    m, n = _only(free, without=b.labels), _only(free, without=a.labels)
    if (
        dtypes.KIND[a.value.dtype] != "f"
        or min(extent(m), extent(n)) < tuning.MATMUL_SIDE
        or extent(summed) <= tuning.TINY_AXIS
        or extent(m + n + summed) < tuning.MATMUL_TERMS
    ):
        return None
    if result[0] in n and result[-1] in n and not result.endswith(n):
        # Examples first, then rows, then more columns: one product for each example.
        columns = result[max(map(result.index, m + shared)) + 1 :]
        if extent(columns) >= tuning.MATMUL_STACKED_COLUMNS:
            shared, n = _only(result, without=m + columns), columns
    if not result.endswith(n) or m not in result:
        result = shared + m + n

    def laid_out(operand: _Labelled, first: str, second: str) -> _Labelled:
        """The operand with each group of labels evenly spaced in memory, copied if need be."""
        if not isinstance(operand.value, View):
            operand = _Labelled(fusion.copied(operand.value), operand.labels)
        strides = operand.stride(first), operand.stride(second)
        turned = operand is b and strides[1] != 1 and fusion.is_steady(operand.value)
        if None not in strides and 1 in strides and not turned:
            return operand
        # Keeping its first axis first lets the copy be made a tile at a time.
        leads = (
            operand is a and operand.labels[0] in second and extent(second) >= tuning.SUMMED_ROWS
        )
        # A copy is quickest if what lay side by side still does.
        if operand is a and shared:
            order = "".join(operand.labels[axis] for axis in memory_order(operand.value))
            leads |= _only(order, without=units)[-1] in first
        labels = _only(shared, operand.labels) + (second + first if leads else first + second)
        return _Labelled(fusion.rearranged(operand.arranged(labels, sizes)), labels)

    if a.stride(summed) is None and b.stride(_only(b.labels, summed)) is not None:
        summed = _only(b.labels, summed)
    original = a.value
    a, b = laid_out(a, m, summed), laid_out(b, summed, n)
    is_copy = isinstance(original, View) and a.value is not original
    out = _Labelled(fusion.fresh(tuple([sizes[k] for k in result]), a.value.dtype), result)
    groups = [*shared, m, n, summed]
    extents, granules = zip(*[(extent(group), extent(group[1:])) for group in groups])
    operands = _access(out, groups, True), _access(a, groups), _access(b, groups)
    fusion.block.steps.append(Matmul(extents, granules, *operands, is_copy))
    return out


def _access(operand: _Labelled, groups: Sequence[str], writes: bool = False) -> Access:
    view = operand.value
    assert isinstance(view, View)
    steps = [(of(AXES[axis]), operand.stride(group) or 0) for axis, group in enumerate(groups)]
    return Access(view.buffer, writes, affine(view.layout.offset, steps))
