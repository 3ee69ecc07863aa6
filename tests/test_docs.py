"""The manual's code runs, says what it prints, and its links lead somewhere."""

import doctest
import os
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

import funtensor as ft
import funtensor.numpy as fnp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^```py(?:thon)?\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")

# These change their process: one defines built-in primitives, and the other joins an MPI job.
APART = {"CONTRIBUTING.md", "distributed.md"}
# What the GPU's page takes as given. The others' code runs as it stands.
GIVEN = {
    "ft": ft,
    "fnp": fnp,
    "loss": lambda params, x, y: (x @ params - y) ** 2,
    "params": fnp.zeros(3),
    "xs": fnp.ones((20, 3)),
    "ys": fnp.ones(20),
}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_code(page):
    names = {"__name__": "__main__", **(GIVEN if page.name == "gpu.md" else {})}
    for block, shown in BLOCK.findall(page.read_text()):
        if not block.startswith(">>>"):
            with redirect_stdout(StringIO()) as printed:
                exec(compile(block, page.name, "exec"), names)
            assert printed.getvalue() == shown
            continue
        session = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert not runner.run(session, clear_globs=False).failed
        names = session.globs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name in APART:
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        subprocess.run(
            [sys.executable, "-P", __file__, page], env=environment, check=True, timeout=120
        )
    else:
        run_code(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in LINK.findall(prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "reference.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run `python tools/reference.py`"


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  (the table of operations reads its profiles)

    run_code(Path(sys.argv[1]))
