"""Fills a journal quickly, by copying the rows of real runs under new ids."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

APART = 10_000
"""More than any key of the originals."""
MOVED = {
    "conversations": {"key": APART, "updated": 0.01},
    "events": {"position": APART, "conversation": APART},
    "runs": {"key": APART},
    "approvals": {"key": APART},
    "changesets": {},
    "ledger": {},
}
"""The tables that are copied, and how far each copy's numbers are from those of the one before."""
MARK = "\x01"


def multiply(database: Path, times: int) -> None:
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("PRAGMA cache_size = -200000")
        named = " UNION ".join(f"SELECT id FROM {t}" for t in ("conversations", "runs", "approvals", "changesets"))
        ids = re.compile("|".join(re.escape(id) for (id,) in db.execute(named)))
        for table, moved in MOVED.items():
            found = db.execute(f"SELECT * FROM {table}")
            steps = [moved.get(column[0], 0) for column in found.description]
            rows = [[ids.sub(rf"\g<0>{MARK}", v) if isinstance(v, str) else v for v in row] for row in found]
            rows = [row for row in rows if "setting_changed" not in row and f" installation{MARK}" not in row]
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(steps))})", _copies(rows, steps, times))
        totals = (f"{total} = {total} * {times}" for total in ("calls", "input", "output", "cost"))
        db.execute(f"UPDATE spending SET {', '.join(totals)}")


def _copies(rows: list[list], steps: list[float], times: int) -> Iterator[list]:
    for n in range(1, times):
        suffix = f"x{n}"
        for row in rows:
            yield [
                v.replace(MARK, suffix) if isinstance(v, str) else v + n * step if v and step else v
                for v, step in zip(row, steps, strict=True)
            ]
