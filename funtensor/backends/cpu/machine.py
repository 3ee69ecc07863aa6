"""This processor, and turning LLVM IR into code that runs on it. Importing this loads LLVM."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from funtensor.backends.disk_cache import cached
from funtensor.backends.executable import compiling
from funtensor.backends.llvm.code import Module
from funtensor.core.version import __version__

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_FEATURES = llvm.get_host_cpu_features()
_TRIPLE = llvm.get_process_triple()
IS_X86 = _TRIPLE.startswith("x86_64")
VECTOR_BYTES = 64 if _FEATURES.get("avx512vl") else 32 if _FEATURES.get("avx") else 16
VECTOR_REGISTERS = 16 if IS_X86 and VECTOR_BYTES < 64 else 32

_MACHINE = llvm.Target.from_triple(_TRIPLE).create_target_machine(
    cpu=llvm.get_host_cpu_name(),
    features=_FEATURES.flatten(),
    opt=1,
    reloc="pic",
    codemodel="small",
)
_SETTINGS = repr(
    (__version__, llvm.llvm_version_info, _TRIPLE, llvm.get_host_cpu_name(), _FEATURES.flatten())
).encode()
_LIBRARIES_PER_LINKER = 32
_libraries = itertools.count()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 KB for each library that it ever loaded, and dies with the last of them."""
    return llvm.create_lljit_compiler(use_jit_link=True)


@functools.cache
def _inliner() -> Any:
    """Made once, since llvmlite never frees a pass manager."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_global_dead_code_eliminate_pass()
    return passes


def _compile(text: str, inlines: bool) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = _TRIPLE, str(_MACHINE.target_data)
        parsed.verify()
        if inlines:
            options = llvm.create_pipeline_tuning_options()
            _inliner().run(parsed, llvm.create_pass_builder(_MACHINE, options))
        code: bytes = _MACHINE.emit_object(parsed)
        return code


def link(module: Module, name: str) -> tuple[int, Any]:
    """The address of a module's function, and an object that keeps it loaded."""
    text = str(module)
    with compiling:
        code = cached(text.encode(), _SETTINGS, lambda: _compile(text, module.inlines))
        library = llvm.JITLibraryBuilder().add_object_img(code)
        for symbol, address in module.addresses.items():
            library.import_symbol(symbol, address)
        library.add_current_process().export_symbol(name)
        number = next(_libraries)
        loaded = library.link(_linker(number // _LIBRARIES_PER_LINKER), f"funtensor{number}")
        return loaded[name], loaded


def routine(write: Callable[..., None]) -> Callable[..., str]:
    """Make `write(module, name, *settings)` a function that all programs share.

    The result takes `(module, *settings)` and returns the name to call in that module. Each
    variant is compiled the first time that it is asked for, and is never unloaded.
    """

    @functools.cache
    def compiled(*settings: Any) -> tuple[str, int]:
        name, module = "_".join(["funtensor", write.__name__, *map(str, settings)]), Module()
        write(module, name, *settings)
        address, loaded = link(module, name)
        loaded.detach()
        return name, address

    def imported(module: Module, *settings: Any) -> str:
        name, module.addresses[name] = compiled(*settings)
        return name

    return imported
