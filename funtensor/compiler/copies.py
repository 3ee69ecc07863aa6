"""Dropping copies, by giving both ends the same memory when their lives do not overlap.

Lowering copies an array before each update and each result into its place. This is what makes
updates happen in place, and results be computed where they belong.
"""

from collections import defaultdict

from funtensor.compiler.expressions import Buffer
from funtensor.compiler.steps import Block, Nest

Life = tuple[int, int]  # the first and the last step that need a buffer's contents


def drop_copies(block: Block) -> None:
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for time, step in enumerate(block.steps):
        for buffer, writes, _ in step.accesses():
            if not (writes or block.may_move(buffer)):
                first[buffer] = -1
            first.setdefault(buffer, time)
            escapes = writes and not block.may_move(buffer)
            last[buffer] = max(last.get(buffer, 0), len(block.steps) if escapes else time)
    lives: dict[Buffer, list[Life]] = defaultdict(list)
    for buffer in first:
        lives[buffer.root].append((first[buffer], last[buffer]))
    written = {a.buffer.root for step in block.steps for a in step.accesses() if a.writes}
    copies = {t: s.copies for t, s in enumerate(block.steps) if isinstance(s, Nest) and s.copies}

    def joins(time: int, ends: set[Buffer]) -> bool:
        return time in copies and {buffer.root for buffer in copies[time]} == ends

    for pair in copies.values():
        moved, kept = sorted((buffer.root for buffer in pair), key=block.may_move, reverse=True)
        writable = kept in written
        if moved is kept or not block.may_move(moved) or not writable:
            continue
        overlaps = ((max(a[0], b[0]), min(a[1], b[1])) for a in lives[moved] for b in lives[kept])
        if all(lo > hi or (lo == hi and joins(lo, {moved, kept})) for lo, hi in overlaps):
            moved.alias = kept
            lives[kept] = _united(lives[kept] + lives.pop(moved))
    dropped = {time for time, (a, b) in copies.items() if a.root is b.root}
    block.steps = [step for time, step in enumerate(block.steps) if time not in dropped]


def _united(lives: list[Life]) -> list[Life]:
    united: list[Life] = []
    for start, end in sorted(lives):
        if united and start <= united[-1][1]:
            start = united.pop()[0]
        united.append((start, end))
    return united
