"""Write docs/reference.md from the docstrings: `python tools/reference.py`."""

import importlib
import inspect
import re
import typing
from pathlib import Path

import funtensor

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = """# Reference

Every public name, with its signature and the first paragraph of its docstring; `help()` gives the
rest. `python tools/reference.py` writes this page.
"""


def public_names(module):
    listed = getattr(module, "__all__", None)
    return sorted(name for name in listed or dir(module) if not name.startswith("_"))


def public_modules(module=funtensor):
    yield module
    for name in public_names(module):
        inner = getattr(module, name)
        exported = hasattr(module, "__all__") or name in ("fft", "linalg", "special", "stats")
        if inspect.ismodule(inner) and exported and inner.__name__ == f"{module.__name__}.{name}":
            yield from public_modules(importlib.import_module(inner.__name__))


def signature(function):
    """Without annotations, and with `...` for a default that is not a plain value."""
    parts = []
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return "..."
    for p in parameters:
        text = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "") + p.name
        if p.kind == p.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        is_plain = p.default is None or isinstance(p.default, int | float | str | tuple)
        default = repr(p.default) if is_plain else "..."
        parts.append(text if p.default is p.empty else f"{text}={default}")
    return ", ".join(parts)


def summary(value):
    return re.sub(r"\s+", " ", (inspect.getdoc(value) or "").split("\n\n")[0])


def section(module):
    entries, others = [], []
    for name in public_names(module):
        value = getattr(module, name)
        is_ours = getattr(value, "__module__", "").startswith("funtensor")
        if is_ours and (inspect.isfunction(value) or inspect.isclass(value)):
            entries.append(f"- `{name}({signature(value)})`: {summary(value)}")
        elif not (inspect.ismodule(value) or name in vars(typing)):
            others.append(f"`{name}`")
    lines = [f"## {module.__name__}", "", summary(module), "", *entries]
    return "\n".join(lines + ["", f"Also: {', '.join(others)}."] * bool(others)).rstrip() + "\n"


def page():
    return "\n".join([HEAD, *map(section, public_modules())])


if __name__ == "__main__":
    PAGE.write_text(page())
