"""Random well-typed programs, as Python source, and the check that every backend agrees on them.

A recipe is a list of steps, each a kind of operation and a seed. A step picks its operands among
the values so far, so any part of a recipe is a recipe too, which is what lets it shrink.
"""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.backends import BACKENDS
from funtensor.core.ir import Var
from funtensor.core.staging import Staged, Staging
from funtensor.testing.compare import Tolerance
from funtensor.testing.stepping import Stepping

SIZES = (1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 67, 130, 515)
DTYPES = ["float32"] * 8 + ["float64"] * 5 + ["int32", "int64", "int8", "uint8", "uint32", "bool"]
DTYPES += ["float16", "bfloat16", "complex64"]
ELEMENTS = (40, 40, 600, 600, 600, 5000, 5000, 70_000)  # limits on an input
LARGEST = 150_000  # elements in any value
DEPTH = 2
NAMES = {"ft": ft, "fnp": fnp, "lax": ft.lax}


class Writer:
    """Writes a function line by line, tracing each line to learn its type."""

    def __init__(self, trace):
        self.trace, self.names = trace, dict(NAMES)
        self.inputs, self.lines, self.scope, self.used, self.depth = [], [], [], set(), 0

    def fresh(self, prefix, shape=None, dtype=None):
        name = f"{prefix}{len(self.names)}"
        self.names[name] = dtype and Staged(self.trace, Var(ft.ArrayType(tuple(shape), dtype)))
        return name

    def input(self, shape=None, dtype=None):
        if shape is None:
            shape, limit = (
                [self.pick(*SIZES) for _ in range(self.pick(1, 2, 2, 2, 3, 3, 4))],
                self.pick(*ELEMENTS),
            )
            while math.prod(shape) > limit:
                shape[shape.index(max(shape))] //= 2
        self.inputs.append(self.fresh("x", shape, dtype or self.pick(*DTYPES)))
        return self.inputs[-1]

    def pick(self, *options):
        return self.rng.choice(options)

    def value(self, fits=lambda x: True):
        """A recent value that fits, or None."""
        found = [name for name in self.scope + self.inputs[::-1] if fits(self.names[name])]
        name = found[min(int(self.rng.expovariate(1.2)), len(found) - 1)] if found else None
        self.used.add(name)
        return name

    def like(self, shape, dtype):
        """A real value that broadcasts to the shape."""
        part = tuple(n if self.rng.random() < 0.7 else 1 for n in shape)[self.pick(0, 0, 1) :]
        old = self.value(lambda y: y.shape in (shape, part) and y.dtype.kind != "c")
        return (
            old
            if old and self.pick(0, 1, 1)
            else self.input(part, self.pick(dtype, dtype, "float32"))
        )

    def let(self, expression):
        value = eval(expression, self.names)
        names = [self.fresh("v") for _ in ft.tree.leaves(value)]
        self.names.update(zip(names, ft.tree.leaves(value)))
        self.lines.append(f"{', '.join(names)} = {expression}")
        self.scope[:0] = [name for name in names if 0 < self.names[name].size <= LARGEST]
        return names[0]

    def step(self, kind, seed):
        self.rng = random.Random(seed)
        x = self.value(lambda x: x.ndim) or self.input()
        dtype = self.names[x].dtype
        if dtype.kind == "c" and kind not in (view, indexing, complex_math):
            x = self.let(self.pick(f"{x}.real", f"{x}.imag", f"abs({x})"))
        elif dtype.kind == "b" and kind not in (view, indexing):
            x = self.let(f"{x}.astype({self.pick('int32', 'float32')!r})")
        if kind in (control, transform) and self.depth == DEPTH:
            kind = binary
        self.let(kind(self, x, self.names[x].shape, self.rng.randrange(self.names[x].ndim)))

    def function(self, parameters, returns):
        """Define an inner function of (shape, dtype) pairs; `returns(last, *names)` ends it."""
        outer, rng = (self.lines, self.scope), self.rng
        names = [self.fresh("a", *parameter) for parameter in parameters]
        self.lines, self.scope, self.depth = [], names + self.scope, self.depth + 1
        for _ in range(rng.randint(1, 3)):
            self.step(rng.choice(KINDS), rng.getrandbits(32))
        last, name = self.scope[0], self.fresh("f")
        last = f"{last}.real" if self.names[last].dtype.kind == "c" else last
        body = [*self.lines, f"return {returns(last, *names)}"]
        text = [f"def {name}({', '.join(names)}):", *["    " + line for line in body]]
        (self.lines, self.scope), self.rng, self.depth = outer, rng, self.depth - 1
        self.lines += text
        exec("\n".join(text), self.names)
        return name

    def fitted(self, last, name):
        """`last`, brought to the type of `name`."""
        x, shape = self.names[name], eval(last, self.names).shape
        last = last if shape == x.shape else f"fnp.resize({last}, {x.shape})"
        return f"fnp.tanh({last}.astype({str(x.dtype)!r})) + {name} / 2"

    def floating(self, x):
        wide = self.names[x].dtype in (np.float32, np.float64)
        return x if wide else self.let(f"{x}.astype('float32')")

    def positions(self, shape, size):
        return f"{self.input(shape, 'int32')} % {size}"


def unary(w, x, shape, axis):
    return w.pick(
        *[
            f"fnp.{name}({x})"
            for name in ("tanh", "sin", "abs", "square", "negative", "sign", "floor")
        ],
        f"fnp.exp(-abs({x} * 1.0))",
        f"fnp.sqrt(abs({x} * 1.0) + 1)",
        f"fnp.log1p(abs({x} * 1.0))",
        f"ft.nn.softmax({x} * 1.0, {axis})",
        f"{x} - {x}.mean({axis}, keepdims=True)",
        f"{x} * {w.pick(0, 1, 2, 0.3, -1.5)} + {w.pick(0, 1, 0.7)}",
        *[f"{x}.astype({w.pick(*DTYPES)!r})"] * 3,
    )


def binary(w, x, shape, axis):
    y = w.like(shape, w.names[x].dtype)
    return w.pick(
        *[f"{x} {op} {y}" for op in "++-**<"],
        f"{x} / (abs({y} * 1.0) + 1)",
        f"fnp.maximum({x}, {y})",
        f"fnp.where({x} > {y}, {x}, {y} * 2)",
        f"fnp.where({y} > 0, 1, {x})",
        f"{x}.astype('int32') {w.pick('//', '%', '&', '^', '>>')} {y}.astype('int32')",
    )


def complex_math(w, x, shape, axis):
    y = w.like(shape, "float32")
    return w.pick(f"{x} * ({y} + 1j)", f"fnp.conj({x} + 2j) * {y}", f"({x} + 1j).sum({axis})")


def view(w, x, shape, axis):
    n, before, order = shape[axis], ":, " * axis, w.rng.sample(range(len(shape)), len(shape))
    start, size = w.rng.randrange(n), math.prod(shape)
    factor = w.pick(*[k for k in (1, 2, 3, 4, 5, 7, 8, 17) if size % k == 0][-3:])
    widths = [(w.pick(0, 1, 2), w.pick(0, 3)) if i == axis else (0, 0) for i in range(len(shape))]
    return w.pick(
        *[f"{x}.transpose({order})"] * 2,
        f"{x}.reshape({w.pick((factor, -1), (-1, factor), (-1,))})",
        *[f"{x}[{before}{start}::{w.pick(1, 1, 2, 3, -1, -2)}]"] * 2,
        f"{x}[{before}:{start + 1}]",
        f"{x}[{before}{start}]",
        f"fnp.roll({x}, {start}, {axis})",
        f"fnp.repeat({x}, {w.pick(2, 3)}, {axis})",
        f"fnp.broadcast_to({x}, {(w.pick(2, 5), *shape)})",
        f"fnp.concatenate([{x}, {x}[{before}{start}:][::{-1 if axis else 1}]], {axis})",
        f"fnp.stack([{x}, fnp.flip({x}, {axis})], {w.pick(0, -1)})",
        f"fnp.pad({x}, {widths}, {w.pick('constant', 'edge', 'wrap')!r})",
    )


def reduction(w, x, shape, axis):
    axes = tuple(sorted({axis, w.rng.randrange(len(shape))}))
    name = w.pick("sum", "sum", "sum", "max", "min", "mean", "var", "any")
    return w.pick(
        *[f"{x}.{name}({axes}, keepdims={w.pick(True, False)})"] * 6,
        f"fnp.cos({x} / 4).prod({axis})",
        f"fnp.{w.pick('argmax', 'argmin', 'cumsum', 'cumsum', 'sort', 'argsort')}({x}, {axis})",
        f"lax.cummax({x}, {axis}, reverse={w.pick(True, False)})",
    )


def indexing(w, x, shape, axis):
    n, before, dtype = shape[axis], ":, " * axis, w.names[x].dtype
    count, length = w.pick(1, 3, 9, 20), w.rng.randint(1, n)
    how = "set" if dtype.kind in "bc" else w.pick("set", "add", "add", "max")

    def block(size):
        return w.input((*shape[:axis], size, *shape[axis + 1 :]), dtype)

    def start():
        return w.positions((), n - length + 1)

    return w.pick(
        lambda: f"{x}[{before}{w.positions(w.pick((), (count,), (2, 3)), n)}]",
        lambda: f"fnp.take_along_axis({x}, {w.positions(shape, n)}, {axis})",
        lambda: f"{x}.at[{before}{w.positions((count,), n)}].{how}({block(count)})",
        lambda: f"{x}.at[{before}:{length}].{how}({x}[{before}{n - length}:])",
        lambda: f"{x}.at[{before}{w.positions((), n)}].{how}({x}[{before}0])",
        lambda: f"lax.dynamic_slice_in_dim({x}, {start()}, {length}, {axis})",
        lambda: f"lax.dynamic_update_slice_in_dim({x}, {block(length)}, {start()}, {axis})",
    )()


def contraction(w, x, shape, axis):
    dtype, n, left = w.names[x].dtype, shape[axis], "abcdefghijklmnop"[: len(shape)]
    m = w.pick(*[m for m in SIZES if m * max(n, math.prod(shape) // n) <= LARGEST] or [1])
    kept = [k for k in left if k != left[axis]]
    if w.pick(0, 0, 1):
        y = w.value(lambda y: y.shape == shape and y.dtype.kind not in "bc") or x
        pairs = left.replace(left[axis], "z")
        if n <= 130 and w.pick(0, 1):
            return f"fnp.einsum('{left},{pairs}->{left[axis]}z', {x}, {y})"
        return f"fnp.einsum('{left},{left}->{''.join(kept)}', {x}, {y})"
    right, sizes = w.pick((left[axis] + "z", (n, m)), ("z" + left[axis], (m, n)))
    result = "".join(w.pick([*kept, "z"], w.rng.sample([*kept, "z"], len(shape))))
    return f"fnp.einsum('{left},{right}->{result}', {x}, {w.input(sizes, dtype)})"


def control(w, x, shape, axis):
    x = w.floating(x)
    own, kind = (shape, w.names[x].dtype), w.pick("scan", "scan", "fori", "while", "cond")
    if kind == "scan":
        rows = w.let(f"{x}[:{w.pick(3, 9, 20)}]")
        row = shape[1:], own[1]
        body = w.function([row, row], lambda last, c, _: f"{w.fitted(last, c)}, {w.pick(last, c)}")
        return f"lax.scan({body}, {x}[-1], {rows}, reverse={w.pick(True, False)})"
    body = w.function([own], w.fitted)
    if kind == "fori":
        return f"lax.fori_loop(0, {w.pick(1, 2, 5)}, lambda i, c: {body}(c) + i, {x})"
    if kind == "cond":
        return f"lax.cond({x}.ravel()[0] > 0.1, {body}, {w.pick('fnp.sin', 'lambda c: c')}, {x})"
    test = "lambda s: (s[0] < 4) & (s[1].ravel()[0] < 0.9 - s[0] / 7)"
    return f"lax.while_loop({test}, lambda s: (s[0] + 1, {body}(s[1])), (fnp.int32(0), {x}))"


def transform(w, x, shape, axis):
    x = w.floating(x)
    dtype, rest = w.names[x].dtype, shape[:axis] + shape[axis + 1 :]
    kind = w.pick("vmap", "vmap", "grad", "grad", "jvp", "per example")
    if kind in ("vmap", "per example") and shape[axis] > 33:
        x = w.let(f"{x}[{':, ' * axis}:{w.pick(19, 33)}]")
    if kind == "vmap":
        return f"ft.vmap({w.function([(rest, dtype)], lambda last, _: last)}, {axis})({x})"
    if kind == "jvp":
        f = w.function([(shape, dtype)], lambda last, _: f"{last} * 1.0")
        return f"ft.jvp({f}, [{x}], [fnp.cos({x})])"
    own = rest if kind == "per example" else shape
    f = w.function([(own, dtype)], lambda last, _: f"fnp.sin({last} * 1.0).sum()")
    f = w.pick(f, f, f"ft.checkpoint({f})")
    return f"ft.grad({f})({x})" if kind == "grad" else f"ft.vmap(ft.grad({f}), {axis})({x})"


KINDS = [unary, binary, view, reduction] * 4 + [indexing, contraction] * 2
KINDS += [complex_math, control, transform]


class Sample(NamedTuple):
    """The source of a function `f`, and the shape and dtype of each argument."""

    source: str
    types: list

    def __repr__(self):
        return f'Sample(\n"""\n{self.source}\n""",\n{self.types})'

    def arguments(self):
        rng = np.random.default_rng(0)
        for shape, name in self.types:
            dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
            if dtype.kind in "biu":
                yield np.asarray(
                    rng.integers(-9 * (dtype.kind == "i"), 2 if name == "bool" else 20, shape),
                    dtype,
                )
            else:
                real, imaginary = rng.uniform(-2, 2, (2, *shape))
                yield np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def written(recipe):
    with Staging("a random program") as trace:
        w = Writer(trace)
        for kind, seed in recipe:
            w.step(KINDS[kind], seed)
    results = [name for name in w.scope if name not in w.used or w.rng.random() < 0.15]
    body = [*w.lines, f"return [{', '.join(results)}]"]
    source = "\n    ".join([f"def f({', '.join(w.inputs)}):", *body])
    return Sample(source, [(w.names[x].shape, str(w.names[x].dtype)) for x in w.inputs])


def programs():
    steps = st.tuples(st.integers(0, len(KINDS) - 1), st.integers(0, 2**32))
    return st.lists(steps, min_size=1, max_size=8).map(written)


def check_sample(sample, place=lambda x: x, gpus=()):
    """Every backend and each of `gpus` agrees with NumPy's evaluation, one primitive at a time."""
    exec(sample.source, names := dict(NAMES))
    f, arguments = names["f"], [fnp.asarray(place(x), copy=False) for x in sample.arguments()]
    with Stepping():
        wanted = f(*arguments)
    for backend in BACKENDS:
        found = ft.jit(f, backend=backend)(*arguments)
        Tolerance().check(
            found, wanted, f"on the {backend} backend it", again=[lambda: f(*arguments)]
        )
    on_gpus = [ft.jit(f)(*ft.device_put(arguments, gpu)) for gpu in gpus]
    for gpu, found in zip(gpus, on_gpus):
        Tolerance().check(found, wanted, f"on {gpu} it", again=[lambda: f(*arguments)])
    if len(gpus) == 2 and gpus[0].platform == gpus[1].platform:  # or else threads race
        Tolerance("bits").check(*on_gpus, "with threads in the opposite order it")
    Tolerance("bits").check(arguments, list(sample.arguments()), "an argument, after the call,")
