"""Markdown for what the benchmarks print."""

import os
import platform
from collections.abc import Iterable, Sequence

MACHINE = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"


def figure(value: float) -> str:
    return f"{value:,.{2 if 0 < value < 10 else 1 if 0 < value < 100 else 0}f}"


def table(head: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    print(f"\n| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for row in rows:
        print(f"| {' | '.join(cell if isinstance(cell, str) else figure(cell) for cell in row)} |", flush=True)


def at_most(target: str, value: float, bound: float) -> list[str]:
    return [target, f"at most {bound:g}", figure(value), "met" if value <= bound else "**missed**"]


def at_least(target: str, value: float, bound: float) -> list[str]:
    return [target, f"at least {bound:g}", figure(value), "met" if value >= bound else "**missed**"]


def verdicts(rows: Iterable[Sequence[str]]) -> None:
    table(["Target", "Bound", "Measured", "Verdict"], rows)
