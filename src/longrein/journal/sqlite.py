"""The journal in one SQLite file, which the processes of one machine can share."""

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from longrein.core.errors import StorageError
from longrein.journal import schema
from longrein.journal.database import Connection, Database, Done, Job, UnreadableError, Work
from longrein.journal.presence import Presence

T = TypeVar("T")

LOCK_TIMEOUT = 5.0
PAGES_AT_ONCE = 1000


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        """Open the file, creating or migrating it. This blocks."""
        self.path, self.name, self.identity = path, str(path), "sqlite"
        self._state = path.with_name(path.name + "-state")
        self._presence = Presence(self._state / "holders")
        self.holder = self._presence.id
        try:
            self._writer = self._open()
            self._reader = self._connect()
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from None
        self._reading = threading.Lock()
        self._start()

    def read_blocking(self, work: Work[T]) -> T:
        try:
            with self._reading:
                return work(self._reader)
        except (sqlite3.Error, UnreadableError) as error:
            raise self._explained(error) from None

    def announce(self) -> None:
        try:
            self._presence.announce()
        except OSError as error:
            raise StorageError(f"Cannot write in {self._state} ({error.strerror}). Fix that and try again.") from None

    def is_alive(self, db: Connection, holder: str) -> bool:
        return self._presence.is_alive(holder)

    def try_lock(self, name: str) -> Callable[[], object] | None:
        from filelock import FileLock, Timeout

        lock = FileLock(self._state / "folders" / name, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return None
        return lock.release

    def verify(self) -> None:
        (verdict,) = self.read_blocking(lambda db: db.execute("PRAGMA quick_check(1)").fetchone())
        if verdict != "ok":
            raise damaged(self.path, " ".join(verdict.split()))

    def shrink(self) -> None:
        """Give free pages back to the disk, a few at a time so that other writers get their turn. This blocks."""
        try:
            with closing(self._connect()) as db:
                (free,) = db.execute("PRAGMA freelist_count").fetchone()
                for _ in range(0, free, PAGES_AT_ONCE):
                    db.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
                    time.sleep(0.02)
                db.executescript("PRAGMA busy_timeout = 250; PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def close(self) -> None:
        super().close()
        with self._reading:
            self._reader.close()
        self._writer.close()
        self._presence.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only a new file is opened here: closing a descriptor of one in use would drop SQLite's locks on it.
        with suppress(FileExistsError):
            os.mknod(self.path, 0o600) if os.uname().sysname == "Linux" else self.path.touch(0o600, exist_ok=False)
        db = self._connect()
        try:
            version = schema.check(db, self.path)
            if not version:  # neither can be set later; a commit writes a page of each table that it touches
                db.executescript("PRAGMA page_size = 2048; PRAGMA auto_vacuum = INCREMENTAL")
            _use_wal(db)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")
            if version < schema.FORMAT:
                schema.migrate(db, self.path)
        except BaseException:
            db.close()
            raise
        return db

    def _commit(self, jobs: list[Job]) -> list[Done]:
        db = self._writer
        failed: list[Done] = []
        while jobs:
            done: list[Done] = []
            try:
                db.execute("BEGIN IMMEDIATE")
                for work, future in jobs:
                    done.append((future, work(db), None))
                db.execute("COMMIT")
                return failed + done
            except Exception as error:
                with suppress(sqlite3.Error):
                    db.rollback()
                cause = self._explained(error) if isinstance(error, sqlite3.Error | UnreadableError) else error
                if isinstance(error, sqlite3.OperationalError) or len(done) == len(jobs):
                    return failed + [(future, None, cause) for _, future in jobs]
                failed.append((jobs.pop(len(done))[1], None, cause))
        return failed

    def _explained(self, error: sqlite3.Error | OSError | UnreadableError) -> StorageError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            return StorageError(
                f"The database {self.path} is locked by another program. Close that program and try again.",
                code="locked",
            )
        if isinstance(error, UnreadableError) or name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return damaged(self.path, str(error))
        if name == "SQLITE_FULL" or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return StorageError(
                f"The disk that holds {self.path} is full. Free some space and try again.", code="disk_full"
            )
        if name.startswith("SQLITE_IOERR"):
            return StorageError(
                f"The database {self.path} cannot be written ({error}); its disk may be full. "
                "Free some space and try again.",
                code="disk_full",
            )
        return StorageError(
            f"The database {self.path} cannot be used ({getattr(error, 'strerror', error)}). "
            "Check that it is a file that you may write, or name another with LONGREIN_DATABASE."
        )


def damaged(path: Path | str, detail: str) -> StorageError:
    return StorageError(
        f"The database {path} is corrupt or is not a database ({detail}). It was left as it is. "
        "Restore a backup, or move the file aside to start a new one.",
        code="corrupt",
    )


def _use_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this switch needs, so processes that start together retry."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
