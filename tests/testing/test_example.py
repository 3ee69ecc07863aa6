"""The example, run as a user runs it."""

import re
import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "test_your_own_ops.py"


def test_the_right_rules_pass_and_both_faults_are_shown(capsys):
    runpy.run_path(str(SCRIPT), run_name="__main__")
    found = re.findall(r"(\w+) breaks the law '(\w+)'", capsys.readouterr().out)
    assert found == [("quadratic_form", "derivatives"), ("softplus", "accuracy")]
