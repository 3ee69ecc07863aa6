"""Both examples, run as a user runs them. The private one reads a small folder of digits."""

import gzip
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from funtensor.privacy import DPSGD

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_private_training_learns(tmp_path, script, monkeypatch):
    monkeypatch.setitem(
        DPSGD.__init__.__kwdefaults__, "random_bytes", np.random.default_rng(0).bytes
    )
    digits = load_digits()
    images = np.pad(np.kron(digits.images * 15, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)])
    for part, rows in (("train", slice(1500)), ("t10k", slice(1500, None))):
        for name, header, x in (("images-idx3", 16, images), ("labels-idx1", 8, digits.target)):
            data = bytes(header) + x[rows].astype(np.uint8).tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(data, 1))
    output = script(
        "private_training.py", "--folder", tmp_path, "--epochs", 12, "--batch-size", 750
    )
    assert output.startswith("24 steps")
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 30
    assert 5 < float(re.search(r"epsilon ([\d.]+)", output)[1]) < 6


def test_private_training_names_missing_data(tmp_path, script, capsys):
    with pytest.raises(SystemExit):
        script("private_training.py", "--folder", tmp_path)
    assert "dataset-fashion-mnist" in capsys.readouterr().err


def test_influential_examples_matter_more_than_others(tmp_path, script):
    output = script("influential_examples.py", "--picture", tmp_path / "influence.png")
    whole, no_friends, no_foes, others = map(float, re.findall(r" (\d\.\d\d)\n", output))
    assert no_friends < min(whole, others) - 0.05 and no_foes > max(whole, others) + 0.03
    assert (tmp_path / "influence.png").read_bytes().startswith(b"\x89PNG")
