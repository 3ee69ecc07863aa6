"""The routines by which a running program calls Python. Each is false if that raised."""

from funtensor.backends.cpu import frame
from funtensor.backends.cpu.machine import glue
from funtensor.backends.llvm.code import POINTER, Code, Module
from funtensor.core.dtypes import int32, int64


@glue
def handle_signals(module: Module, name: str) -> None:
    """Let Python see Ctrl-C."""
    code = Code(module)
    with frame.holding_the_gil(code):
        status = code.call("PyErr_CheckSignals", int32)
    module.define(code, status == 0, name)


@glue
def call_python(module: Module, name: str) -> None:
    """`call_python(frame, number, addresses)`: run one of the program's array calls."""
    code = Code(module, POINTER, int64, int64)
    words, *arguments = code.parameters
    with frame.holding_the_gil(code):
        function = frame.get(code, words, frame.CALLBACK)
        packed = code.call("PyTuple_New", POINTER, 2)
        with code.when(packed == 0):
            code.call("abort", None)
        for i, x in enumerate(arguments):
            code.call(
                "PyTuple_SetItem", int32, packed, i, code.call("PyLong_FromLongLong", POINTER, x)
            )
        result = code.call("PyObject_CallObject", POINTER, function, packed)
        code.call("Py_DecRef", None, packed)
        code.call("Py_DecRef", None, result)
    module.define(code, result != 0, name)
