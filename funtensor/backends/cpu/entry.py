"""The way from Python into any compiled program: a builtin function, itself generated.

It checks the operands' types, allocates the results and the arena, runs the program and wraps
what it made, all from a table that describes the program. Through ctypes, finding the address
of one array would cost more than all of this.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.backends.cpu import frame, pool
from funtensor.backends.cpu.frame import get, put
from funtensor.backends.cpu.machine import glue
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.compiler import tuning
from funtensor.core.concrete import Concrete, NDArray, wrap
from funtensor.core.dtypes import bool_, int32, int64
from funtensor.core.types import ArrayType

# The table's first words. Then come a word for each operand (its type), _RESULT words for each
# result, and a word for each held array (its address).
_MAIN, _OPERANDS, _RESULTS, _HELD, _IS_LONG, _CALLBACK, _LARGE_ARENA, _HEADER = range(8)
_TYPE, _DESCRIPTOR, _RANK, _SHAPE, _IS_POOLED, _RESULT = range(6)

SMALL_ARENA = 4 * 2**20  # bytes; one of these is kept for whichever program runs next

# Where things are in Python's and NumPy's objects, in words.
_HEAD = object.__basicsize__ // 8
_DATA, _FLAGS = _HEAD, _HEAD + 6
_CONTIGUOUS_AND_ALIGNED = 0x101
_SAMPLE = wrap(np.zeros(1))
_SAMPLE_WORDS = list((ctypes.c_size_t * (Concrete.__basicsize__ // 8)).from_address(id(_SAMPLE)))
_TYPE_SLOT, _VALUE_SLOT = (_SAMPLE_WORDS.index(id(x)) for x in (_SAMPLE.type, _SAMPLE._value))


def _python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _numpy_function(number: int) -> int:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    open_ = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.c_size_t.from_address(open_(capsule, None) + 8 * number).value


_spare_arena = ctypes.c_void_p()  # guarded by the GIL


class _Entry:
    """`entry(description, arguments, count)`, with the METH_FASTCALL convention."""

    def __init__(self, module: Module) -> None:
        code = self.code = Code(module, POINTER, POINTER, int64)
        description, self.arguments, self.count = code.parameters
        packed = code.call("PyTuple_GetItem", POINTER, description, 0)
        self.table = code.call("PyBytes_AsString", POINTER, packed)
        self.operands, self.results, held = (
            self.word(i, int64) for i in (_OPERANDS, _RESULTS, _HELD)
        )
        buffers = self.operands + self.results
        self.frame = code.instruction(f"alloca ptr, {buffers + held + frame.FIRST_BUFFER}", POINTER)
        self.arrays = code.instruction(f"alloca ptr, {self.operands + 1}", POINTER)
        first_held = _HEADER + self.operands + self.results * _RESULT
        self.over(
            held,
            lambda i: put(
                code, self.frame, frame.FIRST_BUFFER + buffers + i, self.word(first_held + i)
            ),
        )

    def word(self, slot: Number, dtype: Any = POINTER) -> Value:
        return get(self.code, self.table, slot, dtype)

    def object(self, x: Any) -> Value:
        return self.code.symbol(id(x))

    def over(self, count: Value, body: Callable[[Value], Any]) -> None:
        with self.code.when(count > 0):
            self.code.each(count, body)

    def decline_unless(self, ok: Value) -> None:
        with self.code.when(~ok, rare=True):
            self.code.call("Py_IncRef", None, self.object(None))
            self.code.leave(self.object(None))

    def read_operand(self, i: Value) -> None:
        code = self.code
        operand = get(code, self.arguments, i)
        cls = get(code, operand, _HEAD - 1)
        with code.when(cls != self.object(Concrete), rare=True):
            self.decline_unless(
                code.call("PyType_IsSubtype", int32, cls, self.object(Concrete)) != 0
            )
        array = get(code, operand, _VALUE_SLOT)
        self.decline_unless(
            (get(code, operand, _TYPE_SLOT) == self.word(_HEADER + i)) & (array != 0)
        )
        flags = get(code, array, _FLAGS, int32)
        self.decline_unless((flags & _CONTIGUOUS_AND_ALIGNED) == _CONTIGUOUS_AND_ALIGNED)
        put(code, self.arrays, i, array)
        put(code, self.frame, frame.FIRST_BUFFER + i, get(code, array, _DATA))

    def from_pool(self, type: Value) -> Value:
        result: Value = self.code.call(
            "PyObject_CallOneArg", POINTER, self.object(pool.allocate), type
        )
        return result

    def make_result(self, results: Value, i: Value) -> None:
        code, row = self.code, _HEADER + self.operands + i * _RESULT
        type, found = self.word(row + _TYPE), code.spilled(self.object(None))
        with code.when(self.count > self.operands):  # donated memory, or None, for each result
            code.store(found, get(code, self.arguments, self.operands + i))
        is_given, is_pooled = (
            code.load(found, POINTER) != self.object(None),
            self.word(row + _IS_POOLED) != 0,
        )
        with code.when(is_given):
            code.call("Py_IncRef", None, code.load(found, POINTER))
        with code.when(~is_given & is_pooled):
            code.store(found, self.from_pool(type))
        with code.when(~is_given & ~is_pooled):
            code.module.addresses["PyArray_NewFromDescr"] = _numpy_function(94)
            descriptor, null = self.word(row + _DESCRIPTOR), code.constant(0, POINTER)
            code.call("Py_IncRef", None, descriptor)
            layout = self.word(row + _RANK, int32), self.word(row + _SHAPE), null, null
            arguments = self.object(np.ndarray), descriptor, *layout, code.constant(0, int32), null
            code.store(found, code.call("PyArray_NewFromDescr", POINTER, *arguments))
        array = code.load(found, POINTER)
        self.fail_if(array == 0, results)
        result = code.call("PyType_GenericAlloc", POINTER, self.object(Concrete), 0)
        self.fail_if(result == 0, results, array)
        code.call("Py_IncRef", None, type)
        put(code, result, _TYPE_SLOT, type)
        put(code, result, _VALUE_SLOT, array)
        code.call("PyList_SetItem", int32, results, i, result)
        put(code, self.frame, frame.FIRST_BUFFER + self.operands + i, get(code, array, _DATA))

    def hold_operands(self, change: str) -> None:
        """Once Python code can run, another thread could donate an operand and so free it."""
        self.over(
            self.operands, lambda i: self.code.call(change, None, get(self.code, self.arrays, i))
        )

    def fail_if(self, failed: Value, *owned: Value) -> None:
        with self.code.when(failed, rare=True):
            self.code.store(self.outcome, self.code.constant(0, POINTER))
            for x in owned:
                self.code.call("Py_DecRef", None, x)
            self.code.emit("br label %finish")
            self.code.enter(self.code.fresh("unreached"))

    def run(self, results: Value) -> None:
        code, spare = self.code, self.code.symbol(ctypes.addressof(_spare_arena))
        large, owner = self.word(_LARGE_ARENA), code.variable(POINTER)
        with code.when(large != 0):
            code.store(owner, array := self.from_pool(large))
            self.fail_if(array == 0, results)
            put(code, self.frame, frame.ARENA, get(code, array, _DATA))
        with code.when(large == 0):
            with code.when(code.load(spare, POINTER) == 0, rare=True):
                code.store(spare, fresh := code.call("aligned_alloc", POINTER, 64, SMALL_ARENA))
                with code.when(fresh == 0):
                    code.call("PyErr_NoMemory", POINTER)
                self.fail_if(fresh == 0, results)
            put(code, self.frame, frame.ARENA, code.load(spare, POINTER))
            code.store(spare, code.constant(0, POINTER))
        put(code, self.frame, frame.CALLBACK, self.word(_CALLBACK))
        put(code, self.frame, frame.FUEL, code.constant(tuning.BURST_WORK, int64))

        is_long, thread = self.word(_IS_LONG) != 0, code.variable(POINTER)
        with code.when(is_long):
            code.store(thread, code.call("PyEval_SaveThread", POINTER))
        ok = code.call(self.word(_MAIN), bool_, self.frame)
        with code.when(is_long):
            code.call("PyEval_RestoreThread", None, code.load(thread, POINTER))

        with code.when(large != 0):
            code.call("Py_DecRef", None, code.load(owner, POINTER))
        with code.when(large == 0):
            code.call("free", None, code.load(spare, POINTER))
            code.store(spare, get(code, self.frame, frame.ARENA))
        self.fail_if(~ok, results)

    def write(self) -> Value:
        code = self.code
        self.decline_unless(
            (self.count == self.operands) | (self.count == self.operands + self.results)
        )
        self.over(self.operands, self.read_operand)
        self.hold_operands("Py_IncRef")
        results = code.call("PyList_New", POINTER, self.results)
        self.outcome = code.spilled(results)
        self.fail_if(results == 0)
        self.over(self.results, lambda i: self.make_result(results, i))
        self.run(results)
        code.emit("br label %finish")
        code.enter("finish")
        self.hold_operands("Py_DecRef")
        return code.load(self.outcome, POINTER)


@glue
def entry(module: Module, name: str) -> None:
    function = _Entry(module)
    module.define(function.code, function.write(), name)


def _method() -> Any:
    """CPython's PyMethodDef, which must outlive every function made from it."""
    module, fastcall, name = Module(), 0x80, ctypes.create_string_buffer(b"compiled")
    definition = (ctypes.c_size_t * 4)(
        ctypes.addressof(name), module.addresses[entry(module)], fastcall
    )
    for x in (name, definition, _spare_arena, pool.allocate):
        _python("Py_IncRef", None, ctypes.py_object)(x)
    return definition


_METHOD = _method()
_new_builtin = _python(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def builtin(
    main: int,
    operands: Sequence[ArrayType],
    results: Sequence[ArrayType],
    held: Sequence[NDArray],
    arena_bytes: int,
    is_long: bool,
    callback: Callable[[int, int], Any],
    keep: Any,
) -> Any:
    """A function `(*operands) -> results`, which gives None for operands that it cannot read.

    After the operands it may be given, for each result, None or a NumPy array to put it in.
    """
    large = ArrayType((arena_bytes,), np.uint8) if arena_bytes > SMALL_ARENA else None
    shapes = [(ctypes.c_ssize_t * t.ndim)(*t.shape) for t in results]
    words = [
        main,
        len(operands),
        len(results),
        len(held),
        is_long,
        id(callback),
        id(large) if large else 0,
    ]
    words += map(id, operands)
    for t, shape in zip(results, shapes):
        words += [id(t), id(t.dtype), t.ndim, ctypes.addressof(shape), t.nbytes >= pool.SMALLEST]
    words += [x.ctypes.data for x in held]
    table = np.array(words, np.uint64).tobytes()
    return _new_builtin(
        _METHOD, (table, [*operands, *results, *held], large, shapes, callback, keep), None
    )
