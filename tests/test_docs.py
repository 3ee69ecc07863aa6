"""The manual's code runs, says what it prints, and its links lead somewhere."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

import funtensor as ft
import funtensor.numpy as fnp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


# What a page may take as given: the usual imports, and a model with its data.
GIVEN = {
    "ft": ft,
    "fnp": fnp,
    "loss": lambda params, x, y: (x @ params - y) ** 2,
    "params": fnp.zeros(3),
    "xs": fnp.ones((20_000, 3)),
    "ys": fnp.ones(20_000),
}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", **(GIVEN if page.parent.name == "docs" else {})}
    for block in BLOCK.findall(page.read_text()):
        if not block.startswith(">>>"):
            exec(compile(block, page.name, "exec"), names)
            continue
        session = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert not runner.run(session, clear_globs=False).failed
        names = session.globs


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in LINK.findall(prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "reference.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run `python tools/reference.py`"
