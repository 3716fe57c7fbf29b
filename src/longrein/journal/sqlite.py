"""SQLite off the event loop: one thread commits for all runs together, and another reads."""

import asyncio
import errno
import os
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from longrein.core.errors import StorageError
from longrein.journal import schema

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]
_Job = tuple[Work[Any], asyncio.Future[Any]]
_Done = tuple[asyncio.Future[Any], object, BaseException | None]

LOCK_TIMEOUT = 5.0
PAGES_AT_ONCE = 1000


class Database:
    def __init__(self, path: Path) -> None:
        """Open the file, creating or migrating it. This blocks."""
        self.path = path
        try:
            self._writer = self._open()
            self._reader = self._connect()
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from None
        self._reading = threading.Lock()
        self._readers = ThreadPoolExecutor(1, "longrein-read")
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_batches, name="longrein-write", daemon=True)
        self._thread.start()

    def write(self, work: Work[T]) -> asyncio.Future[T]:
        """Do the work in a transaction. The future is done once that is synced to disk."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    def read(self, work: Work[T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._readers, self.read_blocking, work)

    def read_blocking(self, work: Work[T]) -> T:
        try:
            with self._reading:
                return work(self._reader)
        except sqlite3.Error as error:
            raise self._explained(error) from None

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
        """Finish the writes that are queued, then close. This blocks."""
        self._jobs.put(None)
        self._thread.join()
        self._readers.shutdown()
        with self._reading:
            self._reader.close()
        self._writer.close()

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
            if not version:  # it cannot be switched on later
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            _use_wal(db)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")
            if version < schema.FORMAT:
                schema.migrate(db, self.path)
        except BaseException:
            db.close()
            raise
        return db

    def _write_batches(self) -> None:
        while True:
            batch = [self._jobs.get()]
            while not self._jobs.empty():
                batch.append(self._jobs.get())
            if jobs := [job for job in batch if job]:
                done = self._commit(jobs.copy())
                with suppress(RuntimeError):  # the loop is closed, so nobody waits
                    jobs[0][1].get_loop().call_soon_threadsafe(_deliver, done)
            if None in batch:
                return

    def _commit(self, jobs: list[_Job]) -> list[_Done]:
        """One transaction for all. A job that raises is taken out, and the others run again."""
        db = self._writer
        failed: list[_Done] = []
        while jobs:
            done: list[_Done] = []
            try:
                db.execute("BEGIN IMMEDIATE")
                for work, future in jobs:
                    done.append((future, work(db), None))
                db.execute("COMMIT")
                return failed + done
            except Exception as error:
                with suppress(sqlite3.Error):
                    db.rollback()
                cause = self._explained(error) if isinstance(error, sqlite3.Error) else error
                if isinstance(error, sqlite3.OperationalError) or len(done) == len(jobs):
                    return failed + [(future, None, cause) for _, future in jobs]
                failed.append((jobs.pop(len(done))[1], None, cause))
        return failed

    def _explained(self, error: sqlite3.Error | OSError) -> StorageError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            return StorageError(
                f"The database {self.path} is locked by another program. Close that program and try again.",
                code="locked",
            )
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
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


def damaged(path: Path, detail: str) -> StorageError:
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


def _deliver(done: list[_Done]) -> None:
    for future, value, error in done:
        if future.cancelled():
            continue
        if error:
            future.set_exception(error)
        else:
            future.set_result(value)
