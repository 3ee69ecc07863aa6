"""Arrays among other libraries: sharing and copying memory, NumPy's functions, the Array API."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, same


@pytest.mark.parametrize("convert", [fnp.asarray, fnp.array, fnp.from_dlpack])
def test_outside_memory_is_shared_only_on_request(convert):
    source = noise(3, 4).T
    assert not np.shares_memory(convert(source), source)
    assert np.shares_memory(convert(source, copy=False), source)
    assert source.flags.writeable


def test_an_array_of_python_numbers_converts_when_given_a_dtype():
    same(fnp.asarray(np.array([[1, 2.5, True]], object), float), [[1, 2.5, 1]])


def test_dlpack_exports_a_copy_unless_asked_to_share():
    x = fnp.arange(3)
    np.from_dlpack(x)[0] = 9
    same(x, [0, 1, 2])
    shared = np.from_dlpack(x, copy=False)
    assert np.shares_memory(shared, x) and not shared.flags.writeable
    assert '"dltensor"' in repr(x.__dlpack__(copy=False))  # for a consumer from before DLPack 1


def test_a_copy_lets_go_of_its_base():
    x = fnp.arange(9)
    assert np.shares_memory(x[:2], x) and not np.shares_memory(x[:2].copy(), x)


def test_constants_are_dense_eagerly_and_not_captured_under_jit():
    def constants():
        return [fnp.ones((3, 4)), fnp.full((3, 4), 2), fnp.zeros(5), fnp.eye(3), fnp.arange(4)]

    assert all(np.asarray(x).flags.c_contiguous for x in constants())
    assert ft.make_ir(constants)().inputs == []


@pytest.mark.parametrize(
    "x", [fnp.ones((2, 3), fnp.bfloat16).T, fnp.sin(1.0)], ids=["view", "weak"]
)
def test_pickling_and_copying_keep_the_type(x):
    for other in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (other.type, other.tobytes()) == (x.type, x.tobytes())


def test_functions_pickle_by_name():
    for function in (fnp.sin, fnp.add, fnp.less, fnp.quantile, ft.ops.segment_sum):
        assert pickle.loads(pickle.dumps(function)) is function


def test_numpys_functions_take_concrete_arrays():
    host = noise(3, 4)
    functions = [np.sum, np.mean, np.std, np.max, np.argmax, np.any, np.cumsum, np.sort, np.argsort]
    functions += [np.transpose, np.squeeze, np.round, np.exp, np.trace, np.nonzero, np.linalg.norm]
    functions += [lambda x: np.reshape(x, -1), lambda x: np.clip(x, 0, 1), lambda x: host.T @ x]
    functions += [lambda x: np.take(x, [1], 1), lambda x: np.float64(2) * x, np.stack]
    for function in functions:
        close(function(fnp.asarray(host)), function(host))


def test_equality_is_left_to_objects_that_ask_for_it():
    assert fnp.asarray([0.1]) + 0.2 == pytest.approx(np.array([0.3]))
    assert fnp.ones(2) not in (None, "ones")


def test_view_reads_the_bytes_as_numpy_does(run):
    host = np.arange(1, 33, dtype=np.uint8).reshape(2, 16)
    pairs = list(itertools.product(["u1", "i2", "f4", "c16"], ["i1", "f2", "u8", "c8"]))
    sources = [fnp.asarray(host.view(source)) for source, _ in pairs]
    found = run(lambda xs: [x.view(target) for x, (_, target) in zip(xs, pairs)])(sources)
    same(found, [host.view(target) for _, target in pairs])


def test_code_written_for_the_array_api_can_be_transformed():
    def norm(x):
        xp = x.__array_namespace__(api_version="2025.12")
        return xp.sqrt(xp.sum(x * x + xp.zeros(x.shape, dtype=x.dtype, device=x.device)))

    close(ft.jit(ft.grad(norm))(np.array([3.0, 4.0])), [0.6, 0.8])


def test_the_namespace_describes_itself():
    info = fnp.__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    with ft.default_float("float32"):
        assert info.default_dtypes()["complex floating"] == fnp.complex64
    assert fnp.ones(1).to_device(info.default_device()).device in info.devices()


def test_shapes_without_arrays():
    assert (fnp.shape([[1, 2]]), fnp.ndim(3), fnp.size(fnp.ones((2, 3)), -1)) == ((1, 2), 0, 3)
    assert fnp.broadcast_shapes((2, 1), 3, ()) == (2, 3)


def test_arrays_written_as_subscripts():
    def written(np):
        x = np.arange(3)
        return [np.mgrid[:2, 0:1:3j], np.ogrid[1:3, :4:2], np.r_[x, 7, 1:3, [4]], np.c_[x, 2 * x]]

    same(written(fnp), written(np))
