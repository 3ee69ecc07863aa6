"""The demo, run as a user runs it."""

import re
import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "per_example_gradients.py"


def test_it_finds_the_flipped_labels(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "suspects.png"
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "--epochs", "10", "--picture", str(picture)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    output = capsys.readouterr().out
    assert float(re.search(r"digits: ([\d.]+)%", output)[1]) > 90
    assert int(re.search(r"(\d+) of 100", output)[1]) > 80  # chance would find 7
    assert picture.read_bytes().startswith(b"\x89PNG")
