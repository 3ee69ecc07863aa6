"""From LLVM IR to PTX, which the driver assembles. Importing this loads LLVM."""

import functools
from typing import Any

import llvmlite.binding as llvm

from funtensor.backends import disk_cache
from funtensor.backends.executable import compiling
from funtensor.backends.llvm.code import Module

_TRIPLE = "nvptx64-nvidia-cuda"
ARCHITECTURES = (70, 75, 80, 90)  # a later chip takes the code of an earlier one


@functools.cache
def _machine(architecture: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(cpu=f"sm_{architecture}", opt=2)


def to_ptx(module: Module, architecture: int) -> bytes:
    text, settings = str(module), (llvm.llvm_version_info, _TRIPLE, architecture)
    key = disk_cache.digest(repr(settings).encode(), text.encode())
    if (ptx := disk_cache.read(key)) is None:
        with (
            compiling,
            llvm.create_context() as context,
            llvm.parse_assembly(text, context) as parsed,
        ):
            machine = _machine(architecture)
            parsed.triple, parsed.data_layout = _TRIPLE, str(machine.target_data)
            parsed.verify()
            ptx = bytes(machine.emit_assembly(parsed), "ascii")
        disk_cache.write(key, ptx)
    return ptx
