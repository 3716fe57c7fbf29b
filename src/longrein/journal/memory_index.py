"""The full-text index of memories, on FTS5. This is all of their SQL that is SQLite's own."""

import sqlite3
from collections.abc import Sequence

CREATE = "CREATE VIRTUAL TABLE memory_index USING fts5(words, tokenize = 'porter ascii')"


def add(db: sqlite3.Connection, key: int, words: Sequence[str]) -> None:
    db.execute("INSERT INTO memory_index (rowid, words) VALUES (?, ?)", (key, " ".join(words)))


def remove(db: sqlite3.Connection, key: int) -> None:
    db.execute("DELETE FROM memory_index WHERE rowid = ?", (key,))


def matching(words: Sequence[str]) -> tuple[str, str]:
    """A query for the `key` and `distance` of memories with any of the words, and its one parameter."""
    sql = "SELECT rowid AS key, rank AS distance FROM memory_index WHERE memory_index MATCH ?"
    return sql, " OR ".join(f'"{word}"' for word in words)
