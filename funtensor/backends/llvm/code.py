"""A builder of LLVM IR as text, which is several times quicker than building objects.

It implements the protocols of `core.scalar`. A value has one lane or many, and operations mix
the two freely, so the same rule gives scalar or vector code. A pure instruction that was already
written in scope is reused.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from funtensor.core import dtypes
from funtensor.core.dtypes import KIND, DType, bool_, float32, int64

POINTER: DType = np.dtype(object)

_NAMED_TYPES = {bool_: "i1", float32: "float", dtypes.float64: "double", POINTER: "ptr"}
_ARITHMETIC = {  # float, signed, unsigned
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    """Halves and complex numbers are carried as their bits."""
    name = _NAMED_TYPES.get(dtype, f"i{8 * dtype.itemsize}")
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _operator(symbol: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return self.code.binary(symbol, *((other, self) if swapped else (self, other)))

    return method


class Value:
    """A register or a constant."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Code, name: str, dtype: DType, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a scalar rule cannot branch on a value: use the builder's `select`")

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __mod__, __lshift__, __rshift__ = _operator("%"), _operator("<<"), _operator(">>")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self.code.pure(f"fneg {self}", self) if KIND[self.dtype] == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if KIND[self.dtype] == "f":
            return self.code.intrinsic("fabs", self)
        return self.code.select(self < 0, -self, self) if KIND[self.dtype] == "i" else self


Number: TypeAlias = Value | int  # an int64, perhaps known while the code is being written


class Module:
    """Functions to be compiled together. Equal ones are kept once."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}  # from the text after the name, to the name
        self.declarations: dict[str, str] = {}
        self.addresses: dict[str, int] = {}  # of functions that are not the process's own
        self.inlines = False  # some calls are to be inlined, and stack variables put in registers
        self._text: list[str] = []

    def define(self, code: Code, result: Value | None = None, name: str | None = None) -> str:
        """Finish a function, and return what to call it. One that is given a name is exported."""
        code.emit(f"ret {'void' if result is None else result}")
        parameters = ", ".join(map(str, code.parameters))
        text = "\n".join([f"({parameters}) nounwind {code.attributes}{{", *code.lines, "}"])
        if name is None and text in self.definitions:
            return self.definitions[text]
        linkage = code.convention if name else "internal "
        name = self.definitions[text] = name or f"f{len(self.definitions)}"
        self._text.append(
            f"define {linkage}{'void' if result is None else result.type} @{name}{text}"
        )
        return name

    def __str__(self) -> str:
        defined = set(self.definitions.values())
        outside = [text for name, text in self.declarations.items() if name not in defined]
        return "\n".join(outside + self._text)


class Code:
    """The body of one function."""

    convention = attributes = ""  # what goes before and after its signature
    aligned = 4  # bytes; no access claims more

    def __init__(self, module: Module, *parameters: DType) -> None:
        self.module = module
        self.parameters: list[Value] = []
        self.lines = ["start:"]
        self._block, self._count = "start", 0
        self._written: dict[str, Value] = {}
        for dtype in parameters:
            self.parameter(dtype)

    def parameter(self, dtype: DType) -> Value:
        self.parameters.append(Value(self, f"%p{len(self.parameters)}", dtype))
        return self.parameters[-1]

    # Instructions

    def emit(self, text: str) -> None:
        self.lines.append(text)

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def instruction(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {text}")
        return Value(self, name, dtype, lanes)

    def pure(self, text: str, like: Value, dtype: DType | None = None, lanes: int = 0) -> Value:
        found = self._written.get(text)
        if found is None:
            found = self.instruction(
                text, like.dtype if dtype is None else dtype, lanes or like.lanes
            )
            self._written[text] = found
        return found

    def constant(self, value: Any, dtype: DType) -> Value:
        """A number, or the bytes of one. An integer that does not fit wraps."""
        name = type_name(dtype)
        if name == "ptr":
            assert not value, "an address would tie the code to this process: use `symbol`"
            return Value(self, "null", dtype)
        if name[0] == "i":
            if isinstance(value, bytes):
                value = int.from_bytes(value, "little")
            return Value(self, str(int(value) % (1 << int(name[1:]))), dtype)
        layout = "f" if dtype == float32 else "d"
        if not isinstance(value, bytes):
            value = struct.pack(layout, value)
        as_double = struct.pack(">d", *struct.unpack(layout, value))
        return Value(self, f"0x{as_double.hex()}", dtype)

    def symbol(self, address: int) -> Value:
        """An address in this process. It is filled in when the code is loaded."""
        module = self.module
        name = next((n for n, a in module.addresses.items() if a == address), None)
        name = name or f"funtensor_address_{len(module.addresses)}"
        module.addresses[name], module.declarations[name] = address, f"@{name} = external global i8"
        return Value(self, f"@{name}", POINTER)

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.name[0] != "%":
            return Value(self, f"splat ({x})", x.dtype, lanes)
        wide = type_name(x.dtype, lanes)
        first = self.pure(f"insertelement {wide} poison, {x}, i32 0", x, lanes=lanes)
        return self.pure(
            f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer", first
        )

    def matched(self, *operands: Any, lanes: int = 1, dtype: DType = int64) -> list[Value]:
        """Values and Python numbers as values of one dtype and one number of lanes."""
        for x in operands:
            if isinstance(x, Value):
                dtype, lanes = x.dtype, max(lanes, x.lanes)
        values = [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]
        return [self.splat(x, lanes) for x in values]

    def binary(self, symbol: str, left: Any, right: Any) -> Value:
        x, y = left, right
        if not (type(x) is type(y) is Value and x.lanes == y.lanes):
            for x, other in ((left, right), (right, left)):  # keep address arithmetic short
                neutral = type(other) is int and (symbol, other) in (("+", 0), ("*", 1))
                if neutral and KIND.get(x.dtype, "u") != "f":
                    return x  # type: ignore[no-any-return]
            x, y = self.matched(left, right)
        opcode = _ARITHMETIC[symbol]["fi".find(KIND.get(x.dtype, "u"))]
        return self.pure(f"{opcode} {x}, {y.name}", x, bool_ if "cmp" in opcode else None)

    def select(self, condition: Value, if_true: Any, if_false: Any) -> Value:
        x, y = self.matched(if_true, if_false, lanes=condition.lanes)
        return self.pure(f"select {self.splat(condition, x.lanes)}, {x}, {y}", x)

    def intrinsic(self, name: str, *operands: Any) -> Value:
        values = self.matched(*operands)
        return self.pure(f"call {values[0].type} @llvm.{name}({_listed(values)})", values[0])

    def fma(self, x: Any, y: Any, z: Any) -> Value:
        return self.intrinsic("fma", x, y, z)

    def least(self, x: Number, y: Number) -> Number:
        return (
            min(x, y) if isinstance(x, int) and isinstance(y, int) else self.intrinsic("smin", x, y)
        )

    def cast(self, opcode: str, x: Value, dtype: DType) -> Value:
        return self.pure(f"{opcode} {x} to {type_name(dtype, x.lanes)}", x, dtype)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        if type_name(x.dtype) == type_name(dtype):
            return Value(self, x.name, dtype, x.lanes)
        return self.cast("bitcast", x, dtype)

    def convert(self, x: Value, dtype: DType) -> Value:
        source, target = KIND[x.dtype], KIND[dtype]
        if x.dtype == dtype:
            return x
        if source == "c":
            return self.part(x, 0)
        if x.dtype in dtypes.HALVES or dtype in dtypes.HALVES:
            return self._convert_half(x, dtype)
        if target == "b":
            return x != 0
        growth = dtype.itemsize - x.dtype.itemsize
        if source == "f" and target == "f":
            return self.cast("fpext" if growth > 0 else "fptrunc", x, dtype)
        if source == "f":
            return self._saturated(x, dtype)
        if target == "f":
            return self.cast("sitofp" if source == "i" else "uitofp", x, dtype)
        if growth > 0 or source == "b":
            return self.cast("sext" if source == "i" else "zext", x, dtype)
        return self.cast("trunc", x, dtype) if growth else self.bitcast(x, dtype)

    def _saturated(self, x: Value, dtype: DType) -> Value:
        # LLVM's own saturating conversion runs a lane at a time.
        low, high = dtypes.extremes(dtype)
        inside = (x > float(low)) & (x < float(high + 1))
        exact = self.cast("fptosi" if low else "fptoui", self.select(inside, x, 0), dtype)
        return self.select(x >= float(high + 1), high, self.select(x <= float(low), low, exact))

    def _convert_half(self, x: Value, dtype: DType) -> Value:
        """Between float32 and either 16-bit float."""
        word, half = np.dtype(np.uint32), "half" if x.lanes == 1 else f"<{x.lanes} x half>"
        if dtypes.is_bfloat16(x.dtype):
            return self.bitcast(self.cast("zext", x, word) << 16, dtype)
        if x.dtype == dtypes.float16:
            narrow = self.pure(f"bitcast {x} to {half}", x)
            return self.pure(f"fpext {half} {narrow.name} to {type_name(dtype, x.lanes)}", x, dtype)
        if dtype == dtypes.float16:
            narrow = self.pure(f"fptrunc {x} to {half}", x)
            return self.pure(
                f"bitcast {half} {narrow.name} to {type_name(dtype, x.lanes)}", x, dtype
            )
        bits = self.bitcast(x, word)
        rounded = self.select(x != x, bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return self.cast("trunc", rounded >> 16, dtype)

    def pair(self, real: Value, imaginary: Value) -> Value:
        x, y = self.matched(real, imaginary)
        picks = [lane + side for lane in range(x.lanes) for side in (0, x.lanes)]
        both = self.vector([x, y]) if x.lanes == 1 else self.shuffle(x, picks, y)
        dtype = dtypes.complex_of(x.dtype)
        return self.pure(f"bitcast {both} to {type_name(dtype, x.lanes)}", x, dtype)

    def part(self, x: Value, which: int) -> Value:
        dtype, count = dtypes.real_of(x.dtype), 2 * x.lanes
        both = self.pure(f"bitcast {x} to {type_name(dtype, count)}", x, dtype, count)
        return self.shuffle(both, range(which, count, 2))

    def libm(self, name: str, *operands: Value) -> Value:
        values = self.matched(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        name += "f" * (dtype == float32)
        if lanes == 1:
            result: Value = self.call(name, dtype, *values)
            return result
        sources, target = [self.spilled(x) for x in values], self.variable(dtype, lanes)

        def one(lane: Number) -> None:
            arguments = [self.load(self.offset(p, lane, dtype), dtype) for p in sources]
            self.store(self.offset(target, lane, dtype), self.call(name, dtype, *arguments))

        self.each(lanes, one)
        return self.load(target, dtype, lanes)

    def call(
        self, function: str | Value, result: DType | None, *arguments: Any, inline: bool = False
    ) -> Any:
        """Call by name or through a pointer. A Python int is passed as an int64."""
        values = [x if isinstance(x, Value) else self.constant(x, int64) for x in arguments]
        returned = "void" if result is None else type_name(result)
        if isinstance(function, str) and not function.startswith("llvm."):
            signature = ", ".join(x.type for x in values)
            self.module.declarations[function] = (
                f"declare {returned} @{function}({signature}) nounwind"
            )
        target = f"@{function}" if isinstance(function, str) else function.name
        text = f"call {returned} {target}({_listed(values)})" + " alwaysinline" * inline
        return self.emit(text) if result is None else self.instruction(text, result)

    # Lanes

    def shuffle(self, x: Value, picks: Sequence[int], y: Value | None = None) -> Value:
        if len(picks) == 1:
            return self.pure(f"extractelement {x}, i32 {picks[0]}", x, lanes=1)
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        other = f"{x.type} poison" if y is None else y
        return self.pure(f"shufflevector {x}, {other}, {mask}", x, lanes=len(picks))

    def vector(self, values: Sequence[Value]) -> Value:
        lanes, dtype = len(values), values[0].dtype
        if all(x.name[0] != "%" for x in values):
            return Value(self, f"<{_listed(values)}>", dtype, lanes)
        result = Value(self, "poison", dtype, lanes)
        for lane, x in enumerate(values):
            result = self.pure(f"insertelement {result}, {x}, i32 {lane}", result)
        return result

    def steps(self, lanes: int, step: int = 1, dtype: DType = int64) -> Value:
        return self.vector([self.constant(lane * step, dtype) for lane in range(lanes)])

    def any(self, x: Value) -> Value:
        return x if x.lanes == 1 else self.pure(f"call i1 @llvm.vector.reduce.or({x})", x, lanes=1)

    # Memory

    def offset(self, pointer: Value, count: Number, dtype: DType = dtypes.uint8) -> Value:
        """The address `count` elements further on."""
        if isinstance(count, int) and count == 0:
            return pointer
        (index,) = self.matched(count)
        return self.pure(
            f"getelementptr {type_name(_in_memory(dtype))}, {pointer}, {index}", pointer
        )

    def load(self, pointer: Value, dtype: DType, lanes: int = 1) -> Value:
        stored, alignment = _in_memory(dtype), min(dtype.alignment, self.aligned)
        text = f"load {type_name(stored, lanes)}, {pointer}, align {alignment}"
        value = self.instruction(text, stored, lanes)
        return value != 0 if dtype == bool_ else value

    def store(self, pointer: Value, x: Value, *, as_written: bool = False) -> None:
        x = self.convert(x, dtypes.uint8) if x.dtype == bool_ else x
        alignment = min(x.dtype.alignment, self.aligned)
        self.emit(f"store {'volatile ' * as_written}{x}, {pointer}, align {alignment}")

    def prefetch(self, pointer: Value, level: int) -> None:
        """A hint to bring a line into a cache. It never faults, wherever it points."""
        self.emit(f"call void @llvm.prefetch({pointer}, i32 0, i32 {4 - level}, i32 1)")

    def variable(self, dtype: DType, count: int = 1) -> Value:
        """Room on the stack."""
        name = self.fresh("%v")
        self.lines[0] += f"\n{name} = alloca {type_name(_in_memory(dtype))}, i32 {count}, align 16"
        return Value(self, name, POINTER)

    def spilled(self, x: Value) -> Value:
        pointer = self.variable(x.dtype, x.lanes)
        self.store(pointer, x)
        return pointer

    # Control

    def enter(self, label: str) -> None:
        self.emit(f"{label}:")
        self._block = label

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is written inside may not have run afterwards, so it is forgotten."""
        known = len(self._written)
        yield
        while len(self._written) > known:
            self._written.popitem()

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rare
        self.emit(f"br {condition}, label %{inside}, label %{after}{weights}")
        self.enter(inside)
        with self.scope():
            yield
        self.emit(f"br label %{after}")
        self.enter(after)

    def leave(self, result: Value | None = None) -> None:
        """Return from the middle of the function."""
        self.emit(f"ret {'void' if result is None else result}")
        self.enter(self.fresh("unreached"))

    def either(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Sequence[Value],
        rare: bool = False,
    ) -> list[Value]:
        """Branch on a condition of one lane."""
        before = self._block
        with self.when(condition, rare):
            found = [self.splat(x, y.lanes) for x, y in zip(then(), otherwise, strict=True)]
            inside = self._block
        return [
            self.instruction(
                f"phi {x.type} [{x.name}, %{inside}], [{y.name}, %{before}]", x.dtype, x.lanes
            )
            for x, y in zip(found, otherwise)
        ]

    def rarely(self, condition: Value, slow: Callable[[], Value], usual: Value) -> Value:
        usual = self.splat(usual, max(usual.lanes, condition.lanes))
        return self.either(
            self.any(condition), lambda: [self.select(condition, slow(), usual)], [usual], rare=True
        )[0]

    def do_while(
        self, body: Callable[..., tuple[Value, Sequence[Value]]], *state: Value
    ) -> Sequence[Value]:
        """`again, state = body(*state)`, until `again` is false."""
        before, head, after = self._block, self.fresh("loop"), self.fresh("after")
        self.emit(f"br label %{head}")
        self.enter(head)
        current = [self.instruction("", x.dtype, x.lanes) for x in state]
        first = len(self.lines) - len(state)
        with self.scope():
            again, updated = body(*current)
            updated = [self.splat(new, old.lanes) for new, old in zip(updated, state, strict=True)]
        for line, (old, new) in enumerate(zip(state, updated), first):
            self.lines[line] += (
                f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{self._block}]"
            )
        self.emit(f"br {again}, label %{head}, label %{after}")
        self.enter(after)
        return updated

    def each(
        self,
        stop: Number,
        body: Callable[..., Any],
        *state: Value,
        start: Number = 0,
        step: Number = 1,
    ) -> Sequence[Value]:
        """`state = body(i, *state)` for `i` in a range, which must not be empty."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and start + step >= stop
        ):
            return body(start, *state) or ()

        def turn(i: Value, *carried: Value) -> tuple[Value, Sequence[Value]]:
            updated = body(i, *carried) or ()
            following = self.pure(f"add nsw {i}, {self.matched(step)[0].name}", i)
            return following < stop, [following, *updated]

        return self.do_while(turn, *self.matched(start), *state)[1:]

    def repeat(
        self, count: int, step: Callable[..., tuple[Value, ...]], *state: Value
    ) -> tuple[Value, ...]:
        widened = [self.splat(x, max(y.lanes for y in state)) for x in state]
        return tuple(self.each(count, lambda _, *carried: step(*carried), *widened))


def _in_memory(dtype: DType) -> DType:
    return dtypes.uint8 if dtype == bool_ else dtype


def _listed(values: Sequence[Value]) -> str:
    return ", ".join(map(str, values))
