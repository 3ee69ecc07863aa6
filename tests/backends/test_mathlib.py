"""The stand-ins for the C maths library, compiled for this processor and held against mpmath."""

import ctypes
import functools
import math
import re

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest

from funtensor.backends.cpu.machine import link
from funtensor.backends.llvm.code import Code, Module
from funtensor.backends.llvm.mathlib import FUNCTIONS

both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def written(name, dtype):
    module = Module()
    code = Code(module, *[np.dtype(dtype)] * (1 + (name == "fmod")))
    module.define(code, FUNCTIONS[name](code, *code.parameters), "subject")
    return module


@functools.cache
def compiled(name, dtype):
    address, loaded = link(written(name, dtype), "subject")
    number = np.ctypeslib.as_ctypes_type(dtype)
    function = ctypes.CFUNCTYPE(*[number] * (2 + (name == "fmod")))(address)
    function.loaded = loaded
    return lambda *operands: np.array([function(*row) for row in zip(*operands)], dtype)


def anywhere(dtype, count, seed=0):
    """Finite floats of every size and either sign."""
    x = np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)
    return x[np.isfinite(x)]


def edges(dtype):
    info = np.finfo(dtype)
    least = info.smallest_subnormal
    sizes = [0, least, 3 * least, info.tiny - least, info.tiny, 0.1, 1, 3, info.max, np.inf, np.nan]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def with_neighbours(x):
    return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])


def worst_ulps(name, exact, x):
    found = compiled(name, x.dtype.type)(x)
    assert np.isfinite(found).all()
    with mpmath.workprec(160):
        truths = [exact(mpmath.mpf(value)) for value in x.tolist()]
        return max(
            abs(truth - value) / float(np.spacing(x.dtype.type(abs(truth))))
            for truth, value in zip(truths, found.tolist())
        )


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@both_widths
def test_fmod_is_exact(dtype):
    pool = np.concatenate([edges(dtype), anywhere(dtype, 60)])
    x, y = (side.ravel() for side in np.meshgrid(pool, pool))
    with np.errstate(invalid="ignore"):
        assert_same(compiled("fmod", dtype)(x, y), np.fmod(x, y))


@both_widths
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_circular_functions_over_the_whole_range(name, dtype):
    # The float of each width that is nearest to a multiple of pi / 2.
    hardest = 16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797
    near_axes = np.array([hardest, *np.arange(1, 20) * math.pi / 4], dtype)
    x = np.concatenate([anywhere(dtype, 800), with_neighbours(near_axes), edges(dtype)[1:9]])
    assert worst_ulps(name, getattr(mpmath, name), x) < 1.5
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(invalid="ignore"):
        assert_same(compiled(name, dtype)(special), getattr(np, name)(special))


def log_gamma(x):
    return mpmath.loggamma(x).real


@both_widths
def test_lgamma_below_zero(dtype):
    poles = with_neighbours(-np.array([*range(1, 20), 127, 128, 129, 1000], dtype))
    spread = np.random.default_rng(0).uniform(-1, 0, (3, 100)) * [[6], [200], [1e6]]
    x = np.concatenate([-abs(anywhere(dtype, 200)), spread.ravel(), poles, -edges(dtype)[1:6]])
    x = x.astype(dtype)
    assert worst_ulps("lgamma", log_gamma, x[x != np.rint(x)]) < 1.5
    special = np.array([0.0, -0.0, -1, -200, -1e30, -np.inf, np.nan, 2.5], dtype)
    assert_same(compiled("lgamma", dtype)(special), np.array([np.inf] * 6 + [np.nan] * 2))


@both_widths
def test_lgamma_keeps_its_digits_at_its_zeros(dtype):
    guesses = [-2.457, -2.7477, -3.1436, -3.9553, -4.0394, -4.9915, -5.0082, -5.9986]
    zeros = [mpmath.findroot(log_gamma, (x, x + 1e-5), verify=False) for x in guesses]
    assert worst_ulps("lgamma", log_gamma, with_neighbours(np.array(zeros, dtype))) < 4


@pytest.mark.parametrize("name", ["fmod", "tan", "lgamma"])
def test_a_gpu_needs_no_library_and_no_stack(name):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu="sm_80")
    assembly = machine.emit_assembly(llvm.parse_assembly(str(written(name, np.float32))))
    assert "fma.rn.f64" in assembly
    assert not re.search(r"\.extern|\.local|\bcall", assembly)
