"""Assertions that tests of every package share."""

import contextlib
import re
import traceback

import numpy as np
import pytest

import funtensor as ft


def noise(*shape, dtype=np.float64):
    """Standard normal values, the same for the same shape."""
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), dtype)


def close(found, expected, rtol=1e-12, atol=0.0):
    """Two trees have one structure, and leaves of equal shapes and nearly equal values.

    Where `found` has a leaf, `expected` may have a nested list.
    """
    leaves, structure = ft.tree.flatten(found)
    for ours, theirs in zip(leaves, structure.flatten_up_to(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=rtol, atol=atol)


def same(found, expected):
    close(found, expected, rtol=0)


@contextlib.contextmanager
def refused(kind, match):
    """The block raises an error that names a line of the test, and leaves the library working."""
    with pytest.raises(kind, match=match) as caught:
        yield
    place = re.search(r"\n  at (.+):(\d+) in (\S+)$", str(caught.value))
    assert place, f"the error names no line: {caught.value}"
    path, line, name = place[1], int(place[2]), place[3]
    frames = [(frame.f_code, at) for frame, at in traceback.walk_tb(caught.tb)]
    assert path == next(code.co_filename for code, _ in frames if code.co_filename != __file__)
    # Traced code that fails when it runs names a function that has already returned.
    running = [
        at
        for code, at in frames
        if (code.co_filename, code.co_name) == (path, name)
        and line in [number for *_, number in code.co_lines()]
    ]
    assert not running or line == running[-1]
    assert float(ft.grad(lambda x: x * x)(3.0)) == 6.0
