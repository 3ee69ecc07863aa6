"""The worker threads. They live in generated code, never touch Python, and start when first needed.

A job is a function and a number of tasks. The caller works too, so a job finishes even if no
worker ever wakes. Workers spin briefly between jobs, then sleep on a lock.
"""

import ctypes
import os
from collections.abc import Sequence

from funtensor.backends.cpu.machine import IS_X86, glue
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.core.dtypes import bool_, int32, int64


def _thread_count() -> int:
    setting = os.environ.get("FUNTENSOR_NUM_THREADS")
    if not setting:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not (setting.isdecimal() and 1 <= int(setting) <= 1024):
        raise ValueError(f"FUNTENSOR_NUM_THREADS must be a number from 1 to 1024, not {setting!r}")
    return int(setting)


THREADS = _thread_count()
_SPINS = 10_000  # pauses before a worker sleeps: a few hundred microseconds

# The shared state, in 64-bit words. What different threads write is a cache line apart.
_LINE = 8
_TICKETS, _FUNCTION, _FRAME = 0, 1, 2  # tickets: (first task left) << 32 | (one past the last)
_DONE = _LINE
_BUSY, _STARTED, _SPARED = 2 * _LINE, 2 * _LINE + 1, 2 * _LINE + 2
_ASLEEP, _LOCK = 3 * _LINE, 3 * _LINE + 1  # of worker 0; worker i's are i lines further on
_STATE_BYTES = 8 * _LINE * (3 + THREADS)

# Never freed, since the workers outlive the interpreter's own objects.
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_STATE = -(-_allocate(("PyMem_RawCalloc", ctypes.pythonapi))(1, _STATE_BYTES + 64) // 64) * 64
os.register_at_fork(after_in_child=lambda: ctypes.memset(_STATE, 0, _STATE_BYTES))


def use_at_most(count: int) -> None:
    """Leave the other processors alone from now on, in code that is already compiled too."""
    spared = ctypes.c_int64.from_address(_STATE + 8 * _SPARED)
    spared.value = max(spared.value, THREADS - count)


class _Shared:
    """Atomic operations on the shared state."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def word(self, index: Number) -> Value:
        return self.code.offset(self.code.symbol(_STATE), index, int64)

    def get(self, index: Number) -> Value:
        return self.code.instruction(f"load atomic i64, {self.word(index)} seq_cst, align 8", int64)

    def update(self, operation: str, index: Number, operand: Number) -> Value:
        """Returns the value before."""
        (value,) = self.code.matched(operand)
        return self.code.instruction(
            f"atomicrmw {operation} {self.word(index)}, {value} seq_cst", int64
        )

    def replace(self, index: Number, old: Value, new: Value) -> Value:
        text = f"cmpxchg {self.word(index)}, {old}, {new} seq_cst seq_cst"
        pair = self.code.instruction(text, int64)
        return self.code.instruction(f"extractvalue {{i64, i1}} {pair.name}, 1", bool_)

    def has_tasks(self, tickets: Value) -> Value:
        return (tickets >> 32) < (tickets & 0xFFFFFFFF)

    def pause(self) -> None:
        self.code.emit("call void @llvm.x86.sse2.pause()" if IS_X86 else 'call void asm "", ""()')


def _write_work(module: Module) -> str:
    """`work(thread)`: run tasks until none is left."""
    code = Code(module, int64)
    (thread,), shared = code.parameters, _Shared(code)

    def turn() -> tuple[Value, Sequence[Value]]:
        tickets = shared.get(_TICKETS)
        with code.when(shared.has_tasks(tickets)):
            # Neighbours start from opposite ends, so a thread tends to meet the same rows again.
            from_back = (thread & 1) != 0
            task = code.select(from_back, (tickets & 0xFFFFFFFF) - 1, tickets >> 32)
            with code.when(
                shared.replace(_TICKETS, tickets, tickets + code.select(from_back, -1, 1 << 32))
            ):
                function, frame = (code.load(shared.word(i), POINTER) for i in (_FUNCTION, _FRAME))
                code.call(function, None, frame, task, thread)
                shared.update("add", _DONE, 1)
        return shared.has_tasks(tickets), []

    code.do_while(turn)
    return module.define(code)


def _write_worker(module: Module, work: str) -> str:
    code = Code(module, int64)
    (thread,), shared = code.parameters, _Shared(code)
    asleep = thread * _LINE + _ASLEEP

    def turn(idle: Value) -> tuple[Value, Sequence[Value]]:
        found = shared.has_tasks(shared.get(_TICKETS))
        with code.when(found):
            code.call(work, None, thread)
        shared.pause()
        with code.when(idle == _SPINS):
            shared.update("xchg", asleep, 1)
            arrived = shared.has_tasks(shared.get(_TICKETS))
            # Whoever clears the flag decides: if it was the caller, the lock is being released.
            was_asleep = shared.update("and", asleep, code.select(arrived, 0, 1))
            with code.when(~arrived | (was_asleep == 0)):
                lock = code.load(shared.word(thread * _LINE + _LOCK), POINTER)
                code.call("PyThread_acquire_lock", int32, lock, code.constant(1, int32))
        return code.constant(True, bool_), [code.select(found | (idle == _SPINS), 0, idle + 1)]

    code.do_while(turn, code.constant(0, int64))
    return module.define(code)


@glue
def parallel(module: Module, name: str) -> None:
    """`parallel(function, frame, tasks)` calls `function(frame, task, thread)` for each task."""
    work = _write_work(module)
    worker = _write_worker(module, work)
    code = Code(module, POINTER, POINTER, int64)
    (function, frame, tasks), shared = code.parameters, _Shared(code)

    def start(thread: Number) -> None:
        lock = code.call("PyThread_allocate_lock", POINTER)
        with code.when(lock != 0):
            code.call("PyThread_acquire_lock", int32, lock, code.constant(1, int32))
            code.store(shared.word(thread * _LINE + _LOCK), lock)
            code.call(
                "PyThread_start_new_thread", int64, Value(code, f"@{worker}", POINTER), thread
            )

    def wake(thread: Number) -> None:
        asleep = thread * _LINE + _ASLEEP
        with code.when(shared.get(asleep) != 0), code.when(shared.update("xchg", asleep, 0) != 0):
            code.call(
                "PyThread_release_lock",
                None,
                code.load(shared.word(thread * _LINE + _LOCK), POINTER),
            )

    def wait(spins: Value) -> tuple[Value, Sequence[Value]]:
        shared.pause()
        with code.when(spins > _SPINS // 10):
            code.call("sched_yield", int32)
        return shared.get(_DONE) != tasks, [spins + 1]

    def alone() -> None:
        code.each(tasks, lambda task: code.call(function, None, frame, task, 0))
        code.leave()

    threads = THREADS - shared.get(_SPARED)
    with code.when(threads == 1):
        alone()
    with code.when(shared.update("xchg", _BUSY, 1) != 0):  # another caller has the workers
        alone()
    with code.when(shared.update("xchg", _STARTED, 1) == 0):
        code.each(threads, start, start=1)
    code.store(shared.word(_FUNCTION), function)
    code.store(shared.word(_FRAME), frame)
    shared.update("xchg", _DONE, 0)
    shared.update("xchg", _TICKETS, tasks)
    code.each(code.least(tasks, threads), wake, start=1)
    code.call(work, None, 0)
    code.do_while(wait, code.constant(0, int64))
    shared.update("xchg", _BUSY, 0)
    module.define(code, name=name)
