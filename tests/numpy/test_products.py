"""Which elements meet in `einsum`, `matmul` and `convolve`, against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, same

SIZES = {"a": 2, "b": 3, "c": 4, "D": 1, "e": 0}


@st.composite
def einsums(draw):
    terms, operands = [], []
    for _ in range(draw(st.integers(1, 4))):
        labels = draw(st.lists(st.sampled_from("aabbcDe"), max_size=3))
        stretched = draw(st.sampled_from(["", "", "a", "b"]))
        shape = [1 if label == stretched else SIZES[label] for label in labels]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            labels[at:at], shape[at:at] = ["..."], draw(st.sampled_from([(), (2,), (3, 1), (3, 2)]))
        terms.append("".join(labels))
        operands.append(noise(*shape) + len(terms))
    spec = ",".join(terms)
    if draw(st.booleans()):
        kept = [label for label in SIZES if label in spec and draw(st.booleans())]
        spec += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return spec, operands


@settings(max_examples=8 * settings().max_examples)
@given(einsums(), st.sampled_from(["auto", "greedy", False]))
def test_einsum(case, optimize):
    spec, operands = case
    close(fnp.einsum(spec, *operands, optimize=optimize), np.einsum(spec, *operands), atol=1e-10)


def test_einsum_takes_numbered_labels_and_a_path():
    a, b, c = noise(2, 3), noise(3, 4), noise(4, 5)
    close(fnp.einsum(a, [0, 1], b, [1, ...], [..., 0]), (a @ b).T)
    close(fnp.einsum(a, [7, 1]), a.T)
    close(fnp.einsum("...i->i", a), a.sum(0))  # as in JAX; NumPy refuses to sum over `...`
    close(fnp.einsum("ij,jk,kl", a, b, c, optimize=["einsum_path", (1, 2), (0, 1)]), a @ b @ c)


def test_einsum_avoids_a_large_intermediate():
    program = ft.make_ir(lambda *xs: fnp.einsum("ij,jk,k", *xs))(
        noise(99, 2), noise(2, 99), noise(99)
    )
    assert [e.outputs[0].shape for e in program.equations] == [(2,), (99,)]


@settings(max_examples=3 * settings().max_examples)
@given(hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3))
def test_matmul(shapes):
    a, b = (noise(*shape) for shape in shapes.input_shapes)
    close(fnp.asarray(a) @ b, a @ b, atol=1e-12)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (5, 2, 3)])
def test_a_dense_layer_is_one_contraction(shape):
    program = ft.make_ir(fnp.matmul)(noise(*shape), noise(3, 4))
    assert [e.primitive.name for e in program.equations] == ["contract"]


def test_preferred_element_type_widens_before_multiplying():
    x = np.full(3, 100, np.int8)
    same(fnp.dot(x, x, preferred_element_type=np.int32), 30_000)
    assert fnp.matmul(noise(3), noise(3), preferred_element_type="float32").dtype == np.float32


@pytest.mark.parametrize(("n", "m"), [(4, 7), (7, 4), (3, 6), (4, 4), (70_000, 150)])
def test_convolution_is_centred_as_numpys_is(n, m):
    a, v = noise(n), noise(m) + 1j
    for name, mode in itertools.product(("convolve", "correlate"), ("full", "same", "valid")):
        close(getattr(fnp, name)(a, v, mode), getattr(np, name)(a, v, mode), atol=1e-11)
