"""The builder of one block of threads: all in a kernel that depends on what will run it.

A kernel is loops and branches that all threads take alike, around phases in which each does its
own part. So on a CPU each phase can simply be a loop over the threads.
"""

from collections.abc import Callable

from funtensor.backends.llvm import mathlib
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.core.dtypes import DType, int32, int64

UNSET = 0xA5  # the byte that emulated memory holds before it is written


class BlockCode(Code):
    """A function whose first parameter is the frame."""

    aligned = 8  # a GPU would split a load that is not known to be aligned
    block: Number

    def __init__(self, module: Module, threads: int) -> None:
        super().__init__(module, POINTER)
        self.threads = threads

    def libm(self, name: str, *operands: Value) -> Value:
        code = Code(self.module, *[x.dtype for x in operands])
        function = self.module.define(code, mathlib.FUNCTIONS[name](code, *code.parameters))
        result: Value = self.call(function, operands[0].dtype, *operands)
        return result

    def over_grid(self, blocks: int, body: Callable[[], None]) -> None:
        """Write what each block does."""
        raise NotImplementedError

    def phase(self, body: Callable[[Value], None]) -> None:
        """`body(thread)` in each thread, none of which goes on until all are done."""
        raise NotImplementedError

    def agreed(self, pointer: Value, dtype: DType) -> Value:
        """A value that every thread has read before any can change it."""
        return self.load(pointer, dtype)

    def shared(self, nbytes: int) -> Value:
        """Memory that the threads of a block share."""
        return self.variable(int64, -(-nbytes // 8))

    def address_in(self, slot: Value) -> Value:
        """The address of global memory that a word of the frame holds."""
        return self.pure(f"load ptr, {slot}, align 8", slot)


class PtxCode(BlockCode):
    convention = "ptx_kernel "

    def over_grid(self, blocks: int, body: Callable[[], None]) -> None:
        self.attributes = f'convergent "nvvm.maxntid"="{self.threads}" '
        self.block = self._register("ctaid.x") if blocks > 1 else 0
        self._thread = self._register("tid.x")
        body()

    def _register(self, name: str) -> Value:
        return self.cast("zext", self.call(f"llvm.nvvm.read.ptx.sreg.{name}", int32), int64)

    def _barrier(self) -> None:
        if self.threads > 1:
            self.emit("call void @llvm.nvvm.barrier0()")

    def phase(self, body: Callable[[Value], None]) -> None:
        with self.scope():
            body(self._thread if self.threads > 1 else self.constant(0, int64))
        self._barrier()

    def agreed(self, pointer: Value, dtype: DType) -> Value:
        value = self.load(pointer, dtype)
        self._barrier()
        return value

    def shared(self, nbytes: int) -> Value:
        if self.threads == 1:
            return super().shared(nbytes)  # which ends up in registers
        name = f"shared{len(self.module.declarations)}"
        text = f"@{name} = internal addrspace(3) global [{nbytes} x i8] undef, align 16"
        self.module.declarations[name] = text
        return self.instruction(f"addrspacecast ptr addrspace(3) @{name} to ptr", POINTER)

    def address_in(self, slot: Value) -> Value:
        address = self.pure(f"load ptr addrspace(1), {slot}, align 8", slot)
        return self.pure(f"addrspacecast ptr addrspace(1) {address.name} to ptr", slot)


class EmulatedCode(BlockCode):
    """`(frame, backwards)` runs a whole grid. Where threads race, the two orders will differ."""

    def over_grid(self, blocks: int, body: Callable[[], None]) -> None:
        self._backwards = self.parameter(int64) != 0

        def one(number: Number) -> None:
            self.block = self._in_order(number, blocks) if blocks > 1 else 0
            body()

        self.each(blocks, one)

    def _in_order(self, number: Number, count: int) -> Value:
        return self.select(self._backwards, count - 1 - number, number)

    def phase(self, body: Callable[[Value], None]) -> None:
        with self.scope():
            self.each(self.threads, lambda i: body(self._in_order(i, self.threads)))

    def shared(self, nbytes: int) -> Value:
        memory = super().shared(nbytes)
        self.call("memset", POINTER, memory, self.constant(UNSET, int32), nbytes)
        return memory
