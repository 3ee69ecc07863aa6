"""What the entry point and a compiled program share: an array of pointers, and ways into Python."""

from collections.abc import Iterator
from contextlib import contextmanager

from funtensor.backends.llvm.code import POINTER, Code, Number, Value
from funtensor.core.dtypes import DType, int32

# Slots of the frame. The addresses of the operands, the results and the held arrays follow.
ARENA, CALLBACK, FUEL, FIRST_BUFFER = range(4)


def get(code: Code, words: Value, slot: Number, dtype: DType = POINTER) -> Value:
    return code.load(code.offset(words, slot, POINTER), dtype)


def put(code: Code, words: Value, slot: Number, value: Value) -> None:
    code.store(code.offset(words, slot, POINTER), value)


@contextmanager
def holding_the_gil(code: Code) -> Iterator[None]:
    state = code.call("PyGILState_Ensure", int32)
    yield
    code.call("PyGILState_Release", None, state)
