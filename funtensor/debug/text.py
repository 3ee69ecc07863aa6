"""Sources, sizes and tables as text for people."""

import linecache
import os
from collections.abc import Iterable, Sequence

from funtensor.core.errors import Source


def printable(text: str) -> str:
    """A user's name on one line, without characters that XML or a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def file_of(source: Source) -> str:
    return os.path.basename(source.code.co_filename)


def code_at(source: Source) -> str:
    """The text of the line, if its file can be read."""
    return linecache.getline(source.code.co_filename, source.line).strip()


def places(sources: Iterable[Source | None]) -> str:
    """As in `encoder/mlp model.py:12,14 backward`."""
    lines: dict[tuple[str, str, bool], set[int]] = {}
    for source in filter(None, sources):
        key = "/".join(source.scopes), file_of(source), source.backward
        lines.setdefault(key, set()).add(source.line)
    parts = [
        f"{scope} {file}:{','.join(map(str, sorted(numbers)))}{' backward' * backward}".strip()
        for (scope, file, backward), numbers in lines.items()
    ]
    return printable("; ".join(parts))


def amount(count: float, unit: str) -> str:
    """As in `1.5 MB`."""
    power = min((len(str(int(count))) - 1) // 3, 5)
    return f"{count / 1000**power:.4g} {('', *'kMGTP')[power]}{unit}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: int) -> str:
    """Columns, of which the first `numbers` are set to the right."""
    every = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*every)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if k < numbers else cell.ljust(width)
            for k, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in every
    )
