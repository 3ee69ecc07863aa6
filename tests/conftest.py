"""Hypothesis profiles, and fixtures that any test may use."""

import functools
import os

import pytest
from hypothesis import HealthCheck, settings

import funtensor as ft
from funtensor.core.trace import EVALUATION

pytest.register_assert_rewrite("tests.helpers")

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=250)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", help="run every test with this default device: gpu or emulated")


@pytest.fixture(autouse=True)
def chosen_device(request):
    """Afterwards the library forgets any GPU, so that other tests take the CPU's own quick ways."""
    device = request.config.getoption("--device")
    with ft.default_device(device):
        yield
    if device == "gpu" and hasattr(request.config, "workerinput"):
        try:
            ft.device_put(0.0, device).block_until_ready()
        except RuntimeError:  # After a fault all CUDA calls fail, so let xdist start a new worker.
            os._exit(1)
    EVALUATION.route(None)


@pytest.fixture
def gpus(request):
    """Emulators whose threads go in opposite orders, and the real GPU if that was asked for."""
    from tests.cuda.watched import watched

    if request.config.getoption("--device") == "gpu":
        return [ft.devices("gpu")[0], watched()]
    return [watched(assembles=True), watched(backwards=True)]


@pytest.fixture
def gpu(request):
    return ft.devices(request.config.getoption("--device") or "emulated")[0]


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and nor do the processes that they start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUNTENSOR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["eager", "numpy", "native"])
def run(request):
    """`run(f)` is `f` as it is, or under each backend of jit."""
    if request.param == "eager":
        return lambda f: f
    return functools.partial(ft.jit, backend=request.param)
