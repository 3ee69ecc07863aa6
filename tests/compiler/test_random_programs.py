"""The native backend against the NumPy one on random programs, however the compiler is tuned.

For a long run, give a range of seeds: `python -m tests.compiler.test_random_programs 0 5000`.
"""

import random
import sys
from unittest import mock

import numpy as np
import pytest

from funtensor.backends import compiled
from funtensor.backends.cpu import tiles
from funtensor.compiler import tuning
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.compiler.steps import Matmul, Nest
from funtensor.core.concrete import as_array
from funtensor.core.staging import stage
from tests.compiler.fenced import fenced_runs
from tests.compiler.programs import random_program

# Each makes small arrays take a path that is meant for large ones, or for another machine.
SETTINGS = {
    "CORES": [1, 3, 16],
    "TILE_BYTES": [64, 1024, 8192],
    "PARALLEL_WORK": [16, 1000],
    "CHUNK_TERMS": [2, 8],
    "MATMUL_TERMS": [8],
    "MATMUL_TILE_ROWS": [4, 16],
    "MATMUL_MIN_ROWS": [2],
    "SUMMED_ROWS": [8],
    "RELAY_WORK": [1],
    "RELAY_READS": [2],
    "SHORT_SORT": [2],
    "LEAP_BYTES": [16],
    "INTERLEAVED_WORK": [1],
    "SPILLED_BYTES": [1],
    "TILE_LIMIT": [4096],
    "BURST_WORK": [1, 20000],
    "STEPS_PER_FUNCTION": [8],
    "FACTORED_SIZE": [16],
    "MATMUL_STACKED_COLUMNS": [4],
    "LANE_WORK": [1],
    "LANE_TURNS": [1],
}


def assert_indices_stay_inside(program):
    for step in schedule(program).steps():
        for buffer, _, index in step.accesses() if isinstance(step, Nest | Matmul) else ():
            low, high = index.span(step.extents)
            assert 0 <= low <= high < buffer.size


def compare(seed):
    rng, scale = random.Random(seed), ["tiny", "odd", "odd", "odd", "large"][seed % 5]
    function, arguments, exact = random_program(seed, scale)
    program, captured = stage(function, [as_array(x).type for x in arguments])
    arguments = [*captured, *map(as_array, arguments)]
    expected = compiled(program, "numpy")(*arguments)
    settings = {name: rng.choice(values) for name, values in SETTINGS.items() if rng.random() < 0.7}
    assert settings.keys() <= vars(tuning).keys()
    with (
        mock.patch.dict(vars(tuning), {} if scale == "large" and seed % 2 else settings),
        mock.patch.object(tiles, "VECTOR_BYTES", rng.choice([16, 32, 64])),
    ):
        simple = simplified(program, for_kernels=True)
        assert_indices_stay_inside(simple)
        first, second = fenced_runs(simple, arguments)
    for found, again, wanted in zip(first, second, expected, strict=True):
        assert found.type.matches(wanted.type) and found.tobytes() == again.tobytes()
        found, wanted = (np.asarray(x) for x in (found, wanted))
        if exact:
            np.testing.assert_array_equal(found, wanted)
        else:  # the derivative of a maximum is shared among ties, in fractions that round
            np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max(initial=1))


@pytest.mark.parametrize("seed", range(45))
def test_native_equals_numpy(seed):
    compare(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end="\r", flush=True)
        compare(seed)
