"""The trace that writes ONNX nodes. A primitive's rule adds nodes, or applies other primitives."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Literal, as_array
from funtensor.core.dtypes import DType
from funtensor.core.errors import located, user_source
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.core.trace import Trace, Tracer
from funtensor.core.types import ArrayType
from funtensor.storage.extras import extra

OPSET, IR_VERSION = 18, 8

F = TypeVar("F", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}  # (builder, result type, *operands, **params)


def translates(name: str) -> Callable[[F], F]:
    def register(rule: F) -> F:
        RULES[name] = rule
        return rule

    return register


def unsupported(what: object) -> NotImplementedError:
    return located(NotImplementedError, f"export.to_onnx has no ONNX form of {what}")


class Named(Tracer):
    """A value of the graph."""

    __slots__ = ("name",)

    def __init__(self, trace: Trace, name: str, type: ArrayType) -> None:
        self.owner, self.name, self.type = trace, name, type


class Builder(Trace):
    def __init__(self, checks: bool) -> None:
        super().__init__("export.to_onnx")
        self.onnx, self.checks = extra("onnx", "onnx"), checks
        self.staged = True
        self.nodes: list[Any] = []
        self.passed: list[Array] = []  # for each check of this graph, a zero that it must yield
        self.initializers: dict[Any, tuple[Any, Array]] = {}
        self._numbers = itertools.count()

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        rule = RULES.get(primitive.name) if isinstance(primitive, Builtin) else None
        if rule is None:
            found = None if primitive.expand is None else primitive.expand(*operands, **params)
            if found is None:
                raise unsupported(primitive)
            return found
        return rule(
            self, primitive.result_type(*[x.type for x in operands], **params), *operands, **params
        )

    def fresh(self, type: ArrayType) -> Named:
        return Named(self, f"/{next(self._numbers)}", type)  # no argument has such a name

    def element_type(self, dtype: DType) -> int:
        if dtype.kind == "c":
            raise unsupported("complex numbers")
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def name_of(self, x: Array) -> str:
        if isinstance(x, Named):
            return x.name
        is_small = isinstance(x, Literal) or x.size <= 16
        key = (x.dtype, x.shape, np.asarray(x).tobytes()) if is_small else id(x)
        if key not in self.initializers:
            self.element_type(x.dtype)
            tensor = self.onnx.numpy_helper.from_array(np.asarray(x), self.fresh(x.type).name)
            self.initializers[key] = tensor, x
        return str(self.initializers[key][0].name)

    def several(
        self, op: str, types: Sequence[ArrayType], *inputs: Array | None, **attributes: Any
    ) -> list[Array]:
        outputs, source = [self.fresh(t) for t in types], user_source()
        attributes.setdefault("name", "/".join([*source.scopes, op]) + outputs[0].name)
        names = ["" if x is None else self.name_of(x) for x in inputs]
        self.nodes.append(
            self.onnx.helper.make_node(op, names, [x.name for x in outputs], **attributes)
        )
        return list(outputs)

    def node(self, op: str, type: ArrayType, *inputs: Array | None, **attributes: Any) -> Array:
        return self.several(op, [type], *inputs, **attributes)[0]

    def described(self, name: str, type: ArrayType) -> Any:
        return self.onnx.helper.make_tensor_value_info(
            name, self.element_type(type.dtype), type.shape
        )

    def graph(
        self,
        function: Callable[..., Sequence[Array]],
        inputs: Sequence[Named],
        names: Sequence[str] = (),
    ) -> Any:
        """The graph of a function, which may use the values of the graphs around it."""
        outer, self.nodes, self.passed = (self.nodes, self.passed), [], []
        results = list(function(*inputs))
        if self.passed and results:  # a runtime drops what no result depends on
            shape = integers(results[0].shape) + sum(self.passed[1:], self.passed[0])
            results[0] = self.node("Reshape", results[0].type, results[0], shape, allowzero=1)
        outputs = list(names) or [self.fresh(x.type).name for x in results]
        for x, name in zip(results, outputs):
            self.nodes.append(self.onnx.helper.make_node("Identity", [self.name_of(x)], [name]))
        graph = self.onnx.helper.make_graph(
            self.nodes,
            f"graph{next(self._numbers)}",
            [self.described(x.name, x.type) for x in inputs],
            [self.described(name, x.type) for name, x in zip(outputs, results)],
        )
        self.nodes, self.passed = outer
        return graph

    def body(self, function: Callable[..., Sequence[Array]], types: Sequence[ArrayType]) -> Any:
        return self.graph(function, [self.fresh(t) for t in types])


def integers(values: Any) -> Array:
    return as_array(np.array(values, np.int64))
