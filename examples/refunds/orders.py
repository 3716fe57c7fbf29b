"""The application's own data: orders and their refunds, in SQLite. Amounts are cents."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel

SAMPLES = [("17", "Kettle", 3_500), ("18", "Espresso machine", 64_000)]


class Order(BaseModel):
    number: str
    item: str
    paid_cents: int
    refunded_cents: int


class Orders:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as db:
            db.execute("CREATE TABLE IF NOT EXISTS orders (number TEXT PRIMARY KEY, item TEXT, cents INTEGER)")
            db.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, number TEXT, cents INTEGER)")
            db.executemany("INSERT OR IGNORE INTO orders VALUES (?, ?, ?)", SAMPLES)

    def find(self, number: str) -> Order | None:
        with self._transaction() as db:
            return _order(db, number)

    def refund(self, number: str, cents: int, key: str) -> bool:
        """Once for an order, so that a large refund cannot pass as many small ones. The same key again is a no-op."""
        with self._transaction() as db:
            if db.execute("SELECT 1 FROM refunds WHERE key = ?", (key,)).fetchone():
                return True
            order = _order(db, number)
            if order is None or order.refunded_cents or not 0 < cents <= order.paid_cents:
                return False
            db.execute("INSERT INTO refunds VALUES (?, ?, ?)", (key, number, cents))
            return True

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db


def _order(db: sqlite3.Connection, number: str) -> Order | None:
    sql = "SELECT item, cents, (SELECT total(cents) FROM refunds WHERE number = :n) FROM orders WHERE number = :n"
    row = db.execute(sql, {"n": number}).fetchone()
    return Order(number=number, item=row[0], paid_cents=row[1], refunded_cents=row[2]) if row else None
