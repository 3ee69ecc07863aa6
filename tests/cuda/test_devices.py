"""Placing arrays, and where what is computed from them ends up."""

import copy
import gc
import pickle
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.backends.cuda.emulator import Emulator
from tests.cuda.watched import watched
from tests.helpers import close, noise, refused, same

CPU = ft.devices("cpu")[0]


@pytest.fixture(autouse=True)
def no_default_device():
    with ft.default_device(None):
        yield


def test_a_tree_goes_there_and_back(gpu):
    tree = {"w": noise(2, 3).T, "b": [2.0, np.int8(3), None], "half": fnp.ones(2, "bfloat16")}
    there = ft.block_until_ready(ft.device_put(tree, gpu))
    assert [(x.device, x.committed) for x in ft.tree.leaves(there)] == [(gpu, True)] * 4
    assert there["b"][0].weak_type and there["half"].dtype == "bfloat16"
    back = ft.device_get(there | {"name": "text"})
    assert type(back["w"]) is np.ndarray and back.pop("name") == "text"
    same(back, tree)
    assert repr(there["b"][1]) == f"Array(3, dtype=int8, device={gpu})"
    same([pickle.loads(pickle.dumps(there)), copy.deepcopy(there)], [tree, tree])


def test_a_copy_of_a_device_is_that_device(gpu):
    for device in (CPU, gpu):
        assert copy.deepcopy(device) is pickle.loads(pickle.dumps(device)) is device


def test_what_was_sent_is_a_copy(gpu):
    x = np.ones(3)
    there, f = ft.device_put(x, gpu), ft.jit(lambda a, b: a + b)
    first = f(there, x)
    x[:] = 5
    same([there, first, f(there, x)], [[1] * 3, [2] * 3, [6] * 3])


def test_arrays_that_were_never_placed_follow(gpu, run):
    w, x = fnp.asarray(noise(3, 3)), ft.device_put(noise(3), gpu)
    f = run(lambda x, y: lax.scan(lambda h, _: (fnp.tanh(w @ h + y), h), x, None, 3))
    for _ in range(2):
        found, wanted = f(x, np.ones(3)), f(noise(3), np.ones(3))
        assert [y.device for y in (*found, *wanted)] == [gpu, gpu, CPU, CPU]
        close(found, wanted)


def test_a_captured_array_is_sent_once():
    gpu, w = watched(), fnp.asarray(noise(30, 30))
    f, x, sizes = ft.jit(lambda x: w @ x), ft.device_put(noise(30), gpu), []
    gpu.runtime.upload = lambda x: sizes.append(x.size) or Emulator.upload(gpu.runtime, x)
    close([f(x), f(x), f(x)], [noise(30, 30) @ noise(30)] * 3)
    assert sizes == [900]


def test_what_a_first_step_sent_is_not_kept(gpu):
    step, x = ft.jit(lambda w, x: w + x), ft.device_put(noise(3), gpu)
    first = noise(3).copy()
    alive, w = weakref.ref(first), fnp.asarray(first, copy=False)
    del first
    for _ in range(2):
        w = step(w, x)
    assert alive() is None


def test_compiling_under_a_gradient_keeps_none_of_its_arrays(request):
    gpu, made = watched(), []
    empty, x = gpu.runtime.empty, ft.device_put(noise(77), gpu)
    gpu.runtime.empty = lambda type: made.append(weakref.ref(y := empty(type))) or y
    gc.disable()
    request.addfinalizer(gc.enable)
    ft.grad(lambda x: fnp.exp(fnp.sin(x)).sum())(x)
    assert made and not [y for y in made if y() is not None and y().shape == x.shape]


def test_arrays_on_different_devices_are_refused(gpu, run):
    x, f = ft.device_put(noise(3), gpu), run(lambda x, y: x + y)
    for other in (ft.devices("emulated")[1], CPU):
        y = run(fnp.sin)(ft.device_put(noise(3), other))
        with refused(ValueError, f"placed on (.* and )?{other}.*device_put"):
            f(x, y)
        close(f(x, ft.device_put(y, gpu)), noise(3) + np.sin(noise(3)))


def test_a_move_is_differentiable(gpu):
    def f(x):
        return (ft.device_put(x, gpu) ** 3).sum()

    x = noise(3)
    for home in (x, ft.device_put(x, CPU), ft.device_put(x, ft.devices("emulated")[1])):
        value, gradient = ft.value_and_grad(f)(home)
        assert (value.device, gradient.device) == (gpu, fnp.asarray(home).device)
        close(gradient, 3 * x**2)
    assert ft.jvp(f, (x,), (x,))[1].device == gpu
    close(ft.hessian(f)(x), np.diag(6 * x))
    close(ft.vmap(ft.grad(f))(x[:, None]), 3 * x[:, None] ** 2)


def test_a_gradient_is_where_its_argument_is(gpu):
    x = ft.device_put({"used": noise(3), "unused": noise(2)}, gpu)
    for f in (lambda x: x["used"].sum(), ft.jit(lambda x: x["used"].sum())):
        gradient = ft.grad(f)(x)
        assert [g.device for g in gradient.values()] == [gpu, gpu]
        same(gradient, {"used": np.ones(3), "unused": np.zeros(2)})


def test_a_jacobian_and_a_masked_array_follow_their_argument(gpu):
    x = ft.device_put(np.arange(3.0), gpu)
    found = [ft.jacfwd(lambda x: 2 * x)(x), fnp.arange(3)[x > 0]]
    assert [y.device for y in found] == [gpu, gpu]
    same(found, [2 * np.eye(3), [1, 2]])


def test_a_move_inside_jit_says_where_it_runs(gpu):
    f = ft.jit(lambda x: 2 * ft.device_put(x, gpu))
    assert f(1.0).device == gpu and ft.grad(f)(1.0) == 2
    with refused(ValueError, "runs on one device.*outside any compiled function"):
        f(ft.device_put(1.0, CPU))


def test_the_default_device(gpu):
    double, mine = ft.jit(lambda x: 2 * x), ft.device_put(1.0, CPU)
    assert double(1.0).device == CPU
    with ft.default_device(gpu):
        made = [fnp.zeros(2), fnp.asarray([1]), fnp.eye(2), fnp.arange(3), double(1.0)]
        made += [ft.random.normal(ft.random.key(0), (3,)), ft.device_put(np.ones(2))]
        assert [(x.device, x.committed) for x in made] == [(gpu, False)] * len(made)
        assert double(mine).device == (mine + fnp.ones(2)).device == CPU
    assert (made[0] + 1).device == gpu and fnp.zeros(2).device == double(1.0).device == CPU


def test_new_arrays_can_be_made_on_a_device(gpu):
    x = fnp.ones(2, device=gpu)
    made = [x, fnp.zeros_like(x), fnp.arange(2, device=gpu), fnp.eye(2, device=gpu), x.copy()]
    made += [
        fnp.linspace(0, 1, 3, device=gpu),
        fnp.fft.fftfreq(4, device=gpu),
        fnp.ones(1).to_device(gpu),
    ]
    made += [fnp.asarray([x[0], 2.0]), x[x > 0], fnp.unique(x), fnp.nonzero(x)[0]]
    assert [y.device for y in made] == [gpu] * len(made)
    with refused(ValueError, "needs a copy"):
        fnp.asarray(np.ones(2), device=gpu, copy=False)
    with refused(ValueError, "needs a copy"):
        np.asarray(x, copy=False)


def test_random_numbers_are_the_same_everywhere(gpu, run):
    draw = run(lambda key: (ft.random.bits(key, (1001,)), ft.random.permutation(key, 99)))
    key = ft.random.key(3)
    found = draw(ft.device_put(key, gpu))
    assert found[0].device == gpu
    same(found, draw(key))


def test_subnormals_survive(gpu, run):
    x = np.array([1e-40, -3e-45, 1e-38], np.float32)
    f = run(lambda x: (x + x, x * 0.5, x > 0, x.sum(), x.astype(float), x[::-1], fnp.sqrt(abs(x))))
    same(f(ft.device_put(x, gpu)), f(x))


def test_dlpack_shares_only_on_request(gpu):
    xp, x = gpu.runtime.libraries.xp, ft.device_put(noise(4), gpu)
    copied, shared = xp.from_dlpack(x), xp.from_dlpack(x, copy=False)
    assert [gpu.runtime.address(y) == gpu.runtime.address(x.memory) for y in (copied, shared)] == [
        False,
        True,
    ]
    mine, ours = gpu.imported(copied, shared=False), gpu.imported(copied, shared=True)
    copied += 1
    same(
        [x, mine, ours, np.from_dlpack(x, device="cpu")],
        [noise(4), noise(4), noise(4) + 1, noise(4)],
    )
    with refused(BufferError, "bfloat16"):
        x.astype("bfloat16").__dlpack__()


def test_running_out_of_memory_is_a_clear_error(gpu):
    x = ft.device_put(np.ones(2**22), gpu)
    with refused(MemoryError, f"{gpu} is out of memory.*smaller batch"):
        ft.jit(fnp.outer)(x, x)


def test_several_threads_share_a_program(gpu):
    f, found = ft.jit(lambda x: fnp.sort(x * x).cumsum()[-1]), {}

    def work(k):
        x = ft.device_put(np.full(3000, float(k)), gpu)
        found[k] = {float(f(x)) for _ in range(20)}

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert found == {k: {3000.0 * k * k} for k in range(4)}


@pytest.mark.parametrize("size", [1, 300])
def test_an_endless_kernel_can_be_stopped(gpu, size):
    f = ft.jit(lambda x, end: lax.while_loop(lambda x: x.max() < end, lambda x: x + 1, x))
    x, done = ft.device_put(np.zeros(size), gpu), threading.Event()
    if gpu.platform == "gpu":
        f(x, 3.0)
        interrupt = lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)  # noqa: E731
    else:  # an emulated launch returns only when it is done, so do what the host then would
        gpu, frames = watched(), []
        x, write = ft.device_put(x, gpu), gpu.runtime.write
        gpu.runtime.write = lambda memory, value: (frames.append(memory), write(memory, value))
        f(x, 3.0)
        frame = next(memory for memory in frames if memory.dtype == np.uint8)
        interrupt = lambda: [gpu.runtime.stop(frame) for _ in iter(lambda: done.wait(0.01), True)]  # noqa: E731
    timer = threading.Timer(0.1, interrupt)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        f(x, np.inf)
    done.set()
    timer.join()
    same(f(x, 5.0), np.full(size, 5))


def test_a_users_primitive_runs_on_the_devices_own_arrays(gpu, run):
    def halve(x):
        x /= 2
        return np.tanh(x)

    op, x = ft.Primitive("halve", lambda x: x, halve), ft.device_put(noise(3), gpu)
    close([run(op)(x), x], [np.tanh(noise(3) / 2), noise(3)])
    with refused(NotImplementedError, "halve.*bfloat16"):
        op(x.astype("bfloat16"))


def test_a_checkpoint_and_an_exported_program_hold_no_device(gpu, tmp_path):
    w = ft.device_put(noise(3), gpu)
    ft.save(tmp_path / "w.safetensors", {"w": w})
    ft.export.save(tmp_path / "f.ftp", lambda x: w * ft.device_put(x, gpu), w)
    f = ft.export.load(tmp_path / "f.ftp")
    loaded = ft.load(tmp_path / "w.safetensors")["w"]
    assert (f(loaded).device, f(w).device) == (CPU, gpu)
    same(f(loaded), noise(3) ** 2)


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        ("raise ImportError", "needs CuPy.*`cuda12` or `cuda13`"),
        (
            "class cuda:\n class runtime:\n  def getDeviceCount(): raise RuntimeError('no driver')",
            "cannot use a GPU: no driver.*nvidia-smi",
        ),
        (
            "class cuda:\n class runtime:\n  def getDeviceCount(): raise ImportError('no cuBLAS')",
            "cannot load CUDA's libraries: no cuBLAS.*`cuda12` or `cuda13`",
        ),
    ],
    ids=["no CuPy", "no driver", "no libraries"],
)
def test_with_no_gpu_the_error_says_what_to_do(tmp_path, cupy, message):
    (tmp_path / "cupy.py").write_text(cupy)
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import funtensor as ft, pytest
assert ft.devices() == ft.devices("cpu")
with pytest.raises(RuntimeError, match={message!r}):
    ft.device_put(1.0, "gpu")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bad_devices():
    with refused(TypeError, r"device_put takes one of funtensor.devices\(\), not 0"):
        ft.device_put(1.0, 0)
    with refused(ValueError, "'cpu', 'gpu' or 'emulated', not 'tpu'"):
        ft.devices("tpu")
