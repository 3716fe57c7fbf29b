"""Committed events on their way to an observer, which has a thread of its own and so can hold up nothing."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from longrein.core import events as ev
from longrein.core.state import State

MOST_WAITING = 10_000
"""Commits kept for a slow observer. It loses those that come after."""
log = logging.getLogger("longrein")


class Commit(NamedTuple):
    """What this process has appended to one conversation in one transaction."""

    conversation: str
    records: Sequence[ev.Record]
    before: State


class Feed:
    def __init__(self, name: str, observe: Callable[[Commit], object], finish: Callable[[], object] | None = None):
        self.name, self._observe, self._finish = name, observe, finish
        self.dropped = 0
        self._waiting: queue.SimpleQueue[Commit | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=f"longrein-{name}", daemon=True)
        self._failed = False
        self._thread.start()

    def offer(self, commits: Iterable[Commit]) -> None:
        for commit in commits:
            if self._waiting.qsize() < MOST_WAITING:
                self._waiting.put(commit)
            else:
                self.dropped += 1

    def close(self, seconds: float) -> None:
        """This blocks, for so long at most, while the observer catches up."""
        self._waiting.put(None)
        self._thread.join(seconds)

    def _work(self) -> None:
        while commit := self._waiting.get():
            self._try(self._observe, commit)
        if self._finish:
            self._try(self._finish)

    def _try(self, work: Callable[..., object], *given: Commit) -> None:
        try:
            work(*given)
        except Exception as error:  # its text may quote content, so only its kind is logged
            if not self._failed:
                log.warning("Some %s are lost to %s. No run is affected.", self.name, type(error).__name__)
            self._failed = True
