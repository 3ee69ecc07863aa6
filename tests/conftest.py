"""Hypothesis profiles, and fixtures that any test may use."""

import functools

import pytest
from hypothesis import HealthCheck, settings

import funtensor as ft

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
