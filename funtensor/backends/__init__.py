"""From a program to something that runs."""

from funtensor.backends.executable import Executable, compiling
from funtensor.backends.straight import StraightLine
from funtensor.core.cache import Cache
from funtensor.core.ir import Program, cached_by_program, fingerprint

BACKENDS = ("native", "numpy")

_EXECUTABLES = 128  # kept for programs that are traced anew but come out the same
_by_fingerprint: Cache[Executable] = Cache(_EXECUTABLES)


@cached_by_program
def compiled(program: Program, backend: str) -> Executable:
    """The executable of a program, shared with any equal program that was compiled lately.

    Beside BACKENDS there is "as written": native, with no contraction factored.
    """
    with compiling:
        if backend == "numpy":
            return _through_compiler(program, backend)
        from funtensor.backends.cpu.kept import kept  # loads LLVM

        return kept(program, backend, lambda: _through_compiler(program, backend))


def _through_compiler(program: Program, backend: str) -> Executable:
    from funtensor.compiler.passes import simplified  # only now, to keep importing quick

    simple = simplified(program, for_kernels=backend != "numpy", may_factor=backend in BACKENDS)
    key = backend, fingerprint(simple), tuple(program.output_types)
    return _by_fingerprint.get(key) or _by_fingerprint.put(key, _compile(simple, program, backend))


def _compile(simple: Program, program: Program, backend: str) -> Executable:
    if backend == "numpy":
        return StraightLine(simple, program.output_types)
    from funtensor.backends.cpu.native import Native  # loads LLVM

    return Native(simple, program.output_types)
