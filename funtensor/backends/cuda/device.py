"""A GPU as a device: how arrays get there, and how operations and programs run on them."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.backends import BACKENDS
from funtensor.backends.cuda import libraries
from funtensor.backends.cuda.arrays import Resident
from funtensor.backends.cuda.launching import Launcher
from funtensor.backends.cuda.runtime import Memory, Runtime
from funtensor.backends.cuda.widths import carrier
from funtensor.backends.executable import compiling
from funtensor.backends.straight import Arrays
from funtensor.compiler.grid.launches import Planner
from funtensor.compiler.grid.rewriting import Spreading
from funtensor.compiler.passes import simplified_by
from funtensor.compiler.simplify import Simplifier
from funtensor.core import dtypes, trace
from funtensor.core.array import Array
from funtensor.core.cache import Cache
from funtensor.core.concrete import NDArray, Snapshot, quiet
from funtensor.core.devices import Device, Place
from funtensor.core.errors import located
from funtensor.core.ir import Equation, Program, cached_by_program, fingerprint, one_equation
from funtensor.core.primitive import Builtin, Params, Primitive, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.checks import check
from funtensor.primitives.control import call

Function = Callable[..., Sequence[Memory]]

_KEPT = 2048  # compiled programs for each device, most of which are one eager operation


class _Use:
    """A `with` block in which a GPU's runtime may be called."""

    def __init__(self, gpu: "Gpu") -> None:
        self.gpu, self.inner = gpu, gpu.runtime.current()

    def __enter__(self) -> Runtime:
        self.inner.__enter__()
        return self.gpu.runtime

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.inner.__exit__(None, None, None)
        if isinstance(error, MemoryError) and error.__cause__ is None:
            raise located(
                MemoryError,
                f"{self.gpu} is out of memory. Drop arrays that are no longer needed, or use a "
                f"smaller batch, vmap's chunk_size or checkpoint. ({error})",
            ) from error


class Gpu(Device):
    def __init__(self, platform: str, id: int, device_kind: str, runtime: Runtime) -> None:
        super().__init__(platform, id, device_kind)
        self.runtime = runtime
        self._programs: Cache[Function] = Cache(_KEPT)
        self._operations: Cache[Function] = Cache(_KEPT)

    def current(self) -> _Use:
        return _Use(self)

    # Arrays

    def memory_of(self, x: Array) -> Memory:
        if isinstance(x, Resident) and x.device is self:
            return x.memory
        return self.runtime.upload(x._contents("device_put"))

    def holding(self, x: Array, place: Place) -> Resident:
        with self.current():
            return Resident(self.memory_of(x), x.type, place)

    def imported(self, x: Any, shared: bool) -> Resident:
        """Another library's array on this device."""
        memory = self.runtime.borrow(x)
        with self.current() as runtime:
            dtype = dtypes.canonical(memory.dtype)
            if runtime.address(memory) % dtype.itemsize:  # which CuPy needs of complex numbers too
                raise located(ValueError, f"from_dlpack: this memory is not aligned for {dtype}")
            memory = memory.view(carrier(dtype))
            if not shared:
                memory = memory.copy(order="C")
                runtime.wait()  # or the producer could write first, from another stream
            return Resident(memory, ArrayType(memory.shape, dtype), Place(self, committed=True))

    # Operations

    def apply(
        self, primitive: Primitive, operands: Sequence[Array], params: Params, place: Place
    ) -> Sequence[Array]:
        types = [x.type for x in operands]
        result_type = primitive.prepare(types, params)[0]
        with self.current():
            found = self.operation(primitive, types, params)(*map(self.memory_of, operands))
        result_types = result_type if primitive.multiple_results else [result_type]
        return [Resident(memory, t, place) for memory, t in zip(found, result_types)]

    def operation(
        self, primitive: Primitive, types: Sequence[ArrayType], params: Params
    ) -> Function:
        """One primitive: by its own implementation where CuPy agrees, and otherwise compiled."""
        key = (primitive, *types, *params.items()) if primitive.can_remember(params) else None
        found = self._operations.get(key)
        if found is not None:
            return found
        run = primitive.prepare(types, params)[1]
        if primitive is check:
            found = functools.partial(self._check, run, types)
        elif libraries.is_shared(primitive, types, params):
            asarray = self.runtime.libraries.xp.asarray
            found = lambda *operands: [asarray(quiet().run(run, *operands))]  # noqa: E731
        else:
            found = self.function(one_equation(primitive, types, params), "native")
        return found if key is None else self._operations.put(key, found)

    def _check(self, run: Rule, types: Sequence[ArrayType], ok: Memory, *payload: Memory) -> Any:
        return [] if ok.all() else run(*self._downloaded([ok, *payload], types))

    def _downloaded(self, operands: Sequence[Memory], types: Sequence[ArrayType]) -> list[NDArray]:
        return [self.runtime.read(x).view(t.dtype) for x, t in zip(operands, types)]

    def routine(self, equation: Equation) -> Rule:
        """What runs an equation that has no kernel."""
        primitive, params, types = (
            equation.primitive,
            equation.params,
            [x.type for x in equation.inputs],
        )
        if primitive is call:  # which is seldom needed, so not compiled until it is
            return lambda *operands: self.function(params["body"], params["backend"])(*operands)
        if primitive.on_host:
            run = primitive.prepare(types, params)[1]
            return lambda *xs: [
                self.runtime.upload(np.asarray(y)) for y in run(*self._downloaded(xs, types))
            ]
        if not isinstance(primitive, Builtin):
            return functools.partial(self._users_own, equation)
        found = libraries.routine(self.runtime.libraries, primitive, types, params)
        if found is None:
            message = f"{primitive} of {types} cannot run on {self}"
            raise located(NotImplementedError, message, equation.source)
        return found

    def _users_own(self, equation: Equation, *operands: Memory) -> Any:
        """NumPy's functions pass CuPy's arrays on to CuPy, so a plain implementation just works."""
        primitive, inputs, outputs, params, _ = equation
        advice = (
            f"On {self}, the implementation of {primitive} is given CuPy's arrays, which lack "
            "bfloat16. Give it a `scalar` or an `expand` rule, or use pure_callback for the CPU."
        )
        if any(dtypes.is_bfloat16(x.dtype) for x in (*inputs, *outputs)):
            raise located(NotImplementedError, advice)
        try:  # on copies, since CuPy has no read-only arrays
            found = primitive.implementation(*[x.copy() for x in operands], **params)
        except Exception as error:
            error.add_note(advice)
            raise
        values = (found or ()) if primitive.multiple_results else [found]
        arrays = map(self.runtime.libraries.xp.asarray, values)
        results = [primitive.checked(x, var.type) for x, var in zip(arrays, outputs, strict=True)]
        return results if primitive.multiple_results else results[0]

    # Programs

    def function(self, program: Program, backend: str) -> Function:
        return _function(program, backend, self)

    def _compile(self, program: Program, backend: str) -> Function:
        simplifier = Simplifier if backend == "numpy" else Spreading
        simple = simplified_by(simplifier, program, may_factor=backend in BACKENDS)
        key = backend, fingerprint(simple)
        if found := self._programs.get(key):
            return found
        runtime = self.runtime
        if backend == "numpy":
            arrays = Arrays(runtime.libraries.xp.asarray, runtime.upload, runtime.empty, self._step)
            function = arrays(simple)
            return self._programs.put(key, lambda *xs: quiet().run(function, *xs))
        launcher = Launcher(simple, runtime, self.routine, Planner(steady=backend not in BACKENDS))
        return self._programs.put(key, lambda *xs: launcher(*map(runtime.dense, xs)))

    def _step(self, primitive: Primitive, types: Sequence[ArrayType], params: Params) -> Rule:
        run = self.operation(primitive, types, params)
        return run if primitive.multiple_results else lambda *operands: run(*operands)[0]

    def run(
        self, program: Program, backend: str, operands: Sequence[Array], place: Place
    ) -> list[Array]:
        uploads = _uploads(program, self)
        with self.current() as runtime:
            memories = []
            for i, x in enumerate(operands):
                if isinstance(x, Resident) and x.device is self:
                    memory = x.memory = runtime.dense(x.memory)
                    uploads.pop(i, None)  # such as the parameters before the first step
                elif (last := uploads.get(i)) is not None and last[0] is x:
                    memory = last[1]
                else:
                    memory = self.memory_of(x)
                    if not isinstance(x, Snapshot):  # whose memory may only be borrowed
                        uploads[i] = x, memory
                memories.append(memory)
            found = self.function(program, backend)(*memories)
        return [Resident(memory, t, place) for memory, t in zip(found, program.output_types)]


@cached_by_program
def _function(program: Program, backend: str, gpu: Gpu) -> Function:
    # The compiler's garbage refers to the current trace, and a tape would keep all its arrays.
    context = contextvars.copy_context()
    context.run(trace.current.set, trace.EVALUATION)
    with compiling:
        return context.run(gpu._compile, program, backend)


@cached_by_program
def _uploads(program: Program, gpu: Gpu) -> dict[int, tuple[Array, Memory]]:
    """For each input, the array that was last sent for it: a captured one is sent only once."""
    return {}
