"""This processor, and turning LLVM IR into code that runs on it. Importing this loads LLVM."""

import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from funtensor.backends import disk_cache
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

_HASTY_MACHINE, _MACHINE = (
    llvm.Target.from_triple(_TRIPLE).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=_FEATURES.flatten(),
        opt=level,
        reloc="pic",
        codemodel="small",
    )
    for level in (0, 1)
)
SETTINGS = repr(
    (__version__, llvm.llvm_version_info, _TRIPLE, llvm.get_host_cpu_name(), _FEATURES.flatten())
).encode()
_LIBRARIES_PER_LINKER = 32
_libraries = itertools.count()
_variants: dict[str, tuple[Any, ...]] = {}  # of routines, by symbol, as a `Recipe` lists them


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


def _compile(text: str, inlines: bool, is_glue: bool) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = _TRIPLE, str(_MACHINE.target_data)
        parsed.verify()
        if inlines:
            options = llvm.create_pipeline_tuning_options()
            _inliner().run(parsed, llvm.create_pass_builder(_MACHINE, options))
        code: bytes = (_HASTY_MACHINE if is_glue else _MACHINE).emit_object(parsed)
        return code


class _Glue(Module):
    """Code that does little but call. Optimising it would take 10 ms, to save 20 ns."""


class Recipe(NamedTuple):
    """What another process needs in order to link the same code."""

    key: str  # of the machine code, in the disk cache
    routines: tuple[tuple[Any, ...], ...]  # that it calls: a module, a name in it, and settings


class Library:
    """Its code stays loaded for as long as it lives, or for ever once it is detached."""

    def __init__(self, handle: Any, recipe: Recipe | None) -> None:
        self.recipe = recipe  # None if the code uses addresses other than those of routines
        self._handle = handle

    def detach(self) -> None:
        self._handle.detach()


def _load(code: bytes, addresses: dict[str, int], name: str, key: bytes) -> tuple[int, Library]:
    library = llvm.JITLibraryBuilder().add_object_img(code)
    for symbol, address in addresses.items():
        library.import_symbol(symbol, address)
    library.add_current_process().export_symbol(name)
    number = next(_libraries)
    handle = library.link(_linker(number // _LIBRARIES_PER_LINKER), f"funtensor{number}")
    routines = tuple([_variants[symbol] for symbol in addresses if symbol in _variants])
    recipe = Recipe(key.hex(), routines) if len(routines) == len(addresses) else None
    return handle[name], Library(handle, recipe)


def link(module: Module, name: str) -> tuple[int, Library]:
    """The address of a module's function, and what keeps it loaded."""
    text = str(module)
    key = disk_cache.digest(SETTINGS, text.encode())
    with compiling:
        if (code := disk_cache.read(key)) is None:
            disk_cache.write(key, code := _compile(text, module.inlines, type(module) is _Glue))
        return _load(code, module.addresses, name, key)


def relink(recipe: Recipe, name: str) -> tuple[int, Library] | None:
    """The same for a module that was linked before, if its code is still in the disk cache."""
    key, module = bytes.fromhex(recipe.key), Module()
    if (code := disk_cache.read(key)) is None:
        return None
    with compiling:
        for home, function, *settings in recipe.routines:
            getattr(importlib.import_module(home), function)(module, *settings)
        return _load(code, module.addresses, name, key)


def routine(write: Callable[..., None], kind: type[Module] = Module) -> Callable[..., str]:
    """Make `write(module, name, *settings)` a function that all programs share.

    The result takes `(module, *settings)` and returns the name to call in that module. Each
    variant is compiled the first time that it is asked for, and is never unloaded.
    """

    @functools.cache
    def compiled(*settings: Any) -> tuple[str, int]:
        name, module = "_".join(["funtensor", write.__name__, *map(str, settings)]), kind()
        write(module, name, *settings)
        address, library = link(module, name)
        library.detach()
        _variants[name] = write.__module__, write.__name__, *settings
        return name, address

    def imported(module: Module, *settings: Any) -> str:
        name, module.addresses[name] = compiled(*settings)
        return name

    return imported


glue = functools.partial(routine, kind=_Glue)
