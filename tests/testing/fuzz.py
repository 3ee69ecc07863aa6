"""A long run of random programs: `python -m tests.testing.fuzz --count 10000 --guard-pages`.

Each failure is shrunk and printed as a `Sample`, ready for `test_programs.py`. After a crash, run
again with `--verbose` to see the program. FUNTENSOR_NUM_THREADS sets the thread count.
"""

import argparse
import faulthandler
import functools
import os
import random
import sys
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np

from tests.testing.programs import KINDS, check_sample, written


def guard_pages():
    """Put results and arenas against pages that fault. Returns what does so for an operand."""
    from funtensor.backends.cpu import entry, pool  # these load LLVM, so the target comes first
    from tests.compiler.fenced import fenced

    sides = random.Random(0)

    def memory(_, dtype, count):
        return fenced(count, dtype, at_the_end=sides.random() < 0.7)

    def place(x):
        copy = memory(None, x.dtype, x.size).reshape(x.shape)
        copy[...] = x
        return copy

    pool.np = SimpleNamespace(**vars(np) | {"frombuffer": memory})
    pool.SMALLEST = entry.SMALL_ARENA = 0
    return place


def target_avx2():
    features = llvm.get_host_cpu_features()
    features.update(
        {name: False for name in features if name.startswith(("avx512", "avx10", "amx", "evex"))}
    )
    llvm.get_host_cpu_features, llvm.get_host_cpu_name = lambda: features, lambda: "haswell"


def target_aarch64():
    """Write the code that aarch64 would get. It is compiled for that, and then run here."""
    from funtensor.backends.cpu import machine

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    arm = llvm.Target.from_triple(triple).create_target_machine(
        opt=1, reloc="pic", codemodel="small"
    )
    host, compile = (machine._TRIPLE, machine._MACHINE, machine._HASTY_MACHINE), machine._compile

    def both(*arguments):
        machine._TRIPLE, machine._MACHINE, machine._HASTY_MACHINE = triple, arm, arm
        try:
            assert compile(*arguments)[18] == 183, "the object file is not for aarch64"
        finally:
            machine._TRIPLE, machine._MACHINE, machine._HASTY_MACHINE = host
        return compile(*arguments)

    machine.IS_X86, machine.VECTOR_BYTES, machine.VECTOR_REGISTERS = False, 16, 32
    machine._compile = both


TARGETS = {"host": lambda: None, "avx2": target_avx2, "aarch64": target_aarch64}


def emulated(size, assembles):
    from tests.cuda.watched import shrink, watched  # which loads LLVM

    if size == "small":
        shrink(setattr)
    return [watched(assembles=assembles), watched(backwards=True)]


def failure(recipe, check):
    try:
        check(written(recipe))
    except Exception as error:
        return error
    return None


def shrunk(recipe, error, check):
    for i in reversed(range(len(recipe))):
        shorter = recipe[:i] + recipe[i + 1 :]
        if shorter and type(other := failure(shorter, check)) is type(error):
            recipe, error = shorter, other
    return recipe, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--steps", type=int, default=8, help="at most, in one program")
    parser.add_argument("--target", choices=TARGETS, default="host")
    parser.add_argument("--guard-pages", action="store_true")
    parser.add_argument("--gpu", choices=["usual", "small"], help="emulate one of this size too")
    parser.add_argument("--assemble", action="store_true", help="and give its PTX to ptxas")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    os.environ["FUNTENSOR_CACHE_DIR"] = ""
    faulthandler.enable()
    TARGETS[options.target]()
    place, failures = guard_pages() if options.guard_pages else np.asarray, 0
    gpus = emulated(options.gpu, options.assemble) if options.gpu else ()
    check = functools.partial(check_sample, place=place, gpus=gpus)
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        rng = random.Random(seed)
        steps = range(rng.randint(2, options.steps))
        recipe = [(rng.randrange(len(KINDS)), rng.getrandbits(32)) for _ in steps]
        if options.verbose:
            print(seed, written(recipe), flush=True)
        if error := failure(recipe, check):
            failures += 1
            recipe, error = shrunk(recipe, error, check)
            print(f"seed {seed}: {error!r}", flush=True)
            print(written(recipe), flush=True)
        if done % 100 == 0 or done == options.count:
            print(f"{done} programs, {failures} failed", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
