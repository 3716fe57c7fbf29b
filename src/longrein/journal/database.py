"""A database off the event loop: one thread commits for all runs together, and another reads.

Write transactions are serial, across processes too, so work sees no other writer's change while it runs.
"""

import asyncio
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.05
MOST_IN_A_COMMIT = 32
"""With more, many runs would move in step, and all wait for their models at the same time."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """It takes SQLite's SQL. `dialect` lists the little that PostgreSQL gets in other words."""

    def execute(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...
    def rollback(self) -> None: ...


Work = Callable[[Connection], T]
Job = tuple[Work[Any], asyncio.Future[Any]]
Done = tuple[asyncio.Future[Any], object, BaseException | None]


class UnreadableError(Exception):
    """What is stored cannot be decoded."""


class Database(ABC):
    path: Path
    """The file; or for a server, a local name beside which this machine keeps its caches."""
    name: str
    """For messages. It holds no password."""
    identity: str
    """The same on every machine that reaches it."""
    holder: str
    """This process, as the holder of conversations."""
    broadcast: Callable[[str], None] | None = None
    """Tells the other processes something that is not stored, where the database can."""
    on_broadcast: Callable[[str], object] | None = None
    """Called on any thread with what another process has broadcast."""

    def _start(self) -> None:
        self._readers = ThreadPoolExecutor(1, "longrein-read")
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_batches, name="longrein-write", daemon=True)
        self._thread.start()

    def write(self, work: Work[T]) -> asyncio.Future[T]:
        """Do the work in a transaction, perhaps more than once. The future is done once that is synced to disk."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    def read(self, work: Work[T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._readers, self.read_blocking, work)

    def close(self) -> None:
        """Finish the writes that are queued, then close. This blocks."""
        self._jobs.put(None)
        self._thread.join()
        self._readers.shutdown()

    async def changed(self) -> None:
        """Returns when another process may have appended."""
        await asyncio.sleep(POLL_SECONDS)

    @abstractmethod
    def read_blocking(self, work: Work[T]) -> T: ...

    @abstractmethod
    def announce(self) -> None:
        """From now on, others can tell that this process is alive."""

    @abstractmethod
    def is_alive(self, db: Connection, holder: str) -> bool: ...

    @abstractmethod
    def try_lock(self, name: str) -> Callable[[], object] | None:
        """A lock among all the processes, which ends with this one at the latest. Gives what releases it."""

    @abstractmethod
    def verify(self) -> None:
        """Raises StorageError if it is damaged. This blocks."""

    @abstractmethod
    def shrink(self) -> None:
        """Give free space back. This blocks."""

    @abstractmethod
    def _commit(self, jobs: list[Job]) -> list[Done]:
        """One transaction for all. A job that raises is taken out, and the others run again."""

    def _write_batches(self) -> None:
        while True:
            batch = [self._jobs.get()]
            while not self._jobs.empty() and len(batch) < MOST_IN_A_COMMIT:
                batch.append(self._jobs.get())
            if jobs := [job for job in batch if job]:
                done = self._commit(jobs.copy())
                with suppress(RuntimeError):  # the loop is closed, so nobody waits
                    jobs[0][1].get_loop().call_soon_threadsafe(_deliver, done)
            if None in batch:
                return


def _deliver(done: list[Done]) -> None:
    for future, value, error in done:
        if future.cancelled():
            continue
        if error:
            future.set_exception(error)
        else:
            future.set_result(value)
