#!/usr/bin/env python3
"""Time the public array functions one at a time beside NumPy and JAX, and list the worst first.

The calls are in calls.py. Each is run in every case: eager and jit, forward and gradient, tiny and
large, contiguous and transposed, float32 and float64. A ratio above 1 means that funtensor is ahead
of the faster peer. Results must agree with JAX's; NumPy has no gradients, and no `lax` or `nn`.
"""

import argparse
import functools
import itertools
import re
import sys
import time
from dataclasses import dataclass

import numpy as np
import scipy
from calls import FAMILIES, operands
from harness import least_seconds, load
from run import agree

AXES = [
    ("jit", "eager"),
    ("forward", "gradient"),
    ("large", "tiny"),
    ("contiguous", "transposed"),
    ("float32", "float64"),
]
MODULES = "np", "scipy", "lax", "nn", "ops", "random"
operands = functools.cache(operands)


@dataclass(frozen=True)
class Row:
    ratio: float
    text: str


def letters(source):
    return sorted(set(re.findall(r"(?<![\w.'])[a-z](?![\w'])", source)) - {"z"})


def function(source, names, scope, transposed):
    """`source` as a function of its operands. JAX's arrays have no strides, so a transposed operand
    is one that is stored the other way round and turned inside the timed call."""
    direct = eval(f"lambda {', '.join(names)}: {source}", scope)
    if transposed:
        return lambda *args: direct(*(x.T if x.ndim > 1 else x for x in args))
    return direct


def pullback(lib, fn, moving):
    """`(cotangents, *args) -> gradients` of the inexact results, by the arguments at `moving`."""

    def gradients(cotangents, *args):
        def results(*moved):
            merged = (dict(enumerate(args)) | dict(zip(moving, moved))).values()
            return [x for x in lib.tree.leaves(fn(*merged)) if x.dtype.kind in "fc"]

        return lib.ft.vjp(results, *(args[at] for at in moving))[1](cotangents)

    return gradients


def prepare(lib, source, names, args, case):
    """The call to time, or None if a gradient is asked for and there is none."""
    scope = {name: getattr(lib, name) for name in MODULES}
    if "key" in source:
        # An argument, or a compiler could draw the numbers once and for all.
        names, args = [*names, "seed"], [*args, np.asarray(0)]
        source = source.replace("(key,", "(random.key(seed),")
    fn = function(source, names, scope, "transposed" in case)
    if "gradient" in case:
        moving = [at for at, x in enumerate(args) if x.dtype.kind == "f"]
        results = lib.tree.leaves(lib.ft.eval_shape(fn, *args))
        rng = np.random.default_rng(0)
        cotangents = [rng.random(x.shape) for x in results if x.dtype.kind in "fc"]
        dtypes = [x.dtype for x in results if x.dtype.kind in "fc"]
        if not (moving and cotangents):
            return None
        fn, args = pullback(lib, fn, moving), [list(map(np.asarray, cotangents, dtypes)), *args]
    fn, args = lib.ft.jit(fn) if "jit" in case else fn, lib.tree.map(lib.np.asarray, args)
    if lib.ft.__name__ == "jax":
        return lambda: lib.ft.block_until_ready(fn(*args))
    return lambda: fn(*args)


def measure(family, call, case, libs, timer):
    """One row of the table, or None where the case does not apply to the call."""
    source, _, spelling = call.partition(" ~ ")
    names = letters(source)
    args = [operands(case[2], case[4])[name] for name in names]
    shapes = " ".join(f"{name}{list(x.shape)}" for name, x in zip(names, args)).replace(", ", ",")
    label = f"{source}  {shapes}  {' '.join(case)}"
    if "transposed" in case:
        if all(x.ndim == 1 for x in args):
            return None
        args = [x.T.copy() for x in args]

    seconds, results, notes = {}, {}, []
    for name, lib in libs.items():
        try:
            run = prepare(lib, source, names, args, case)
            if run is None:
                return None
            results[name] = [np.asarray(x) for x in lib.tree.leaves(run())]
            seconds[name] = timer(run)
        except Exception as error:
            notes.append(f"{name}: {type(error).__name__}: {str(error).splitlines()[0][:100]}")
    if "funtensor" not in seconds:
        return Row(0, f"FAILED  {label}  {notes}")
    if "forward" in case and not re.match(r"lax|nn|ops|random", spelling or source):
        scope = {"np": np, "scipy": scipy, "rng": np.random.default_rng(0)}
        fn = function(spelling or source, names, scope, "transposed" in case)
        try:
            made = libs["funtensor"].tree.leaves(fn(*args))[:1]
            if "jit" in case and any(np.may_share_memory(x, y) for x in made for y in args):
                notes.append("numpy: a view")  # which no compiled function returns
            else:
                seconds["numpy"] = timer(lambda: fn(*args))
        except Exception as error:
            notes.append(f"numpy: {type(error).__name__}")

    pairs = list(zip(results["funtensor"], results["jax"], strict=True)) if "jax" in results else []
    notes += sorted({f"{a.dtype} for JAX's {b.dtype}" for a, b in pairs if a.dtype != b.dtype})
    times = " ".join(f"{name} {value * 1e6:.1f}" for name, value in seconds.items())
    text = f"{label}  {times} us  {' '.join(notes)}".rstrip()
    if family != "samplers" and not all(agree([a.astype(b.dtype)], [b]) for a, b in pairs):
        return Row(0, f"DIFFERS {text}")
    ours = seconds.pop("funtensor")
    ratio = min(seconds.values(), default=np.inf) / ours
    return Row(ratio, f"{ratio:6.2f}x {text}" if seconds else f"no peer {text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"functions, or families: {', '.join(FAMILIES)}")
    words = list(itertools.chain(*AXES))
    parser.add_argument("--case", nargs="+", default=[], choices=words, help="keep only these")
    parser.add_argument("--quick", action="store_true", help="one case, unless --case names more")
    parser.add_argument("--no-jax", action="store_true", help="skip JAX, which is most of the time")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()

    kept = [
        [word for word in axis if word in options.case] or axis[: 1 if options.quick else 2]
        for axis in AXES
    ]
    jobs = [
        (family, call, case)
        for case in itertools.product(*kept)
        for family, calls in FAMILIES.items()
        if family != "eager-only" or case[:2] == ("eager", "forward")
        for call in calls
        if not options.names or {family, *re.findall(r"\w+", call)} & set(options.names)
    ]
    if not jobs:
        parser.error("no call has that name and case")
    libs = {name: load(name) for name in ["funtensor", "jax"][: 1 if options.no_jax else 2]}
    timer = functools.partial(
        least_seconds,
        seconds=0.008 if options.quick else 0.05,
        clock=time.process_time if options.cpu_time else time.perf_counter,
    )
    rows = []
    for done, job in enumerate(jobs, 1):
        if row := measure(*job, libs, timer):
            rows.append(row)
            print(f"{done}/{len(jobs)} {row.text}", file=sys.stderr)
    for row in sorted(rows, key=lambda row: row.ratio):
        print(row.text)
    return int(any(row.ratio == 0 for row in rows))


if __name__ == "__main__":
    sys.exit(main())
