"""The ODE fit and the Monte Carlo sampler, run as a user runs them."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        script, picture = str(EXAMPLES / name), tmp_path / "picture.png"
        monkeypatch.setattr(sys, "argv", [script, "--picture", str(picture), *arguments])
        runpy.run_path(script, run_name="__main__")
        assert picture.read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return run


def test_the_fit_recovers_every_parameter(output_of):
    rows = re.findall(r"(\S+) \+- (\S+) \(true (\S+)\)", output_of("fit_ode.py"))
    assert len(rows) == 6
    for value, error, true in (map(float, row) for row in rows):
        assert abs(value - true) < 3 * error < 0.2 * true


def test_the_chains_have_the_right_moments(output_of):
    output = output_of("hamiltonian_monte_carlo.py", "--chains", "64")
    moments = re.findall(r"(\S+) \(exact (\S+)\)", output)
    assert len(moments) == 4
    assert all(abs(float(found) - float(exact)) < 0.04 for found, exact in moments)
