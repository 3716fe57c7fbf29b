"""Reading and appending events, holds on conversations, and blobs."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from longrein.core import events as ev
from longrein.core.budget import Purse
from longrein.core.errors import NotFoundError, RefusedError, StorageError
from longrein.core.fold import extend, fold
from longrein.core.state import State
from longrein.journal import ledger, tables
from longrein.journal.outbox import Outbox
from longrein.journal.presence import Presence
from longrein.journal.sqlite import Database, damaged
from longrein.journal.watch import Watch


@dataclass(slots=True, eq=False)
class Hold:
    """The right to append progress to a conversation, until another holder takes a later epoch."""

    conversation: str
    epoch: int = 0
    released: bool = False


class Batch(NamedTuple):
    """A holder's next commit, already folded."""

    seen: State
    records: Sequence[ev.Record]
    results: int
    """So many of the records always commit. The rest are conditional."""
    after: State
    blobs: Mapping[str, bytes]


class Appended(NamedTuple):
    state: State
    records: Sequence[ev.Record]
    """All that the writer had not seen, its own events last."""
    overtaken: bool
    """Something came in first, so the conditional events were dropped."""
    room: int | None
    """After a reservation under caps, what is left in the tightest account."""


class Journal:
    def __init__(self, path: Path) -> None:
        """Open the journal. This blocks."""
        self.path = path
        self.state_folder = path.with_name(path.name + "-state")
        self._db = Database(path)
        self._presence = Presence(self.state_folder / "holders")
        self._holds: dict[str, Hold] = {}
        self.watch = Watch(self._db)
        self.outbox = Outbox(self._db)

    async def close(self) -> None:
        await self.watch.close()
        await asyncio.to_thread(self._db.close)
        self._presence.close()

    async def records(self, conversation: str, after: int = 0) -> list[ev.Record]:
        return await self._db.read(lambda db: tables.records(db, conversation, after))

    async def state(self, conversation: str, seen: State | None = None) -> State:
        """The state now. Passing an earlier one saves reading its events again."""
        start = seen or State()
        return await self._db.read(lambda db: fold(start, tables.records(db, conversation, start.seq)))

    async def command(
        self,
        conversation: str,
        seen: State,
        decide: Callable[[State, bool, float], Sequence[ev.Event]],
        owner: str | None = None,
        blobs: Mapping[str, bytes] | None = None,
    ) -> State:
        """Append what `decide(state, held, now)` returns for the state at the moment of the commit."""

        def work(db: sqlite3.Connection) -> State:
            db.execute(
                "INSERT INTO conversations (id, owner) VALUES (?, ?) ON CONFLICT DO NOTHING", (conversation, owner)
            )
            head = tables.head(db, conversation)
            assert head
            if owner is not None and head.owner != owner:
                raise NotFoundError(f'There is no conversation "{conversation}" of this owner. Use another id.')
            before = fold(seen, tables.records(db, conversation, seen.seq))
            now = time.time()
            after, new = extend(before, [(now, e) for e in decide(before, self._is_held(conversation, head), now)])
            if new and blobs:
                db.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", blobs.items())
            tables.insert(db, head.key, conversation, new, before, after)
            self.outbox.add(db, conversation, new, after, {})
            return after

        state = await self._db.write(work)
        self.watch.tell(conversation)
        return state

    async def hold(self, conversation: str) -> Hold | None:
        """Take the conversation, unless a live process has it."""
        claim = Hold(conversation)

        def work(db: sqlite3.Connection) -> Hold | None:
            head = tables.head(db, conversation)
            assert head
            if self._holds.get(conversation) is not claim and self._is_held(conversation, head):
                return None
            try:
                self._presence.announce()
            except OSError as error:
                message = f"Cannot write in {self.state_folder} ({error.strerror}). Fix that and try again."
                raise StorageError(message) from None
            db.execute(
                "UPDATE conversations SET holder = ?, epoch = epoch + 1 WHERE key = ?", (self._presence.id, head.key)
            )
            claim.epoch, self._holds[conversation] = head.epoch + 1, claim
            return claim

        try:
            return await self._db.write(work)
        except BaseException:  # a cancelled caller must not leave a hold that nobody releases
            self._release(claim).cancel()
            raise

    async def progress(self, hold: Hold, batch: Batch, caps: ledger.Caps, *, release: bool = False) -> Appended:
        """Append results; and the conditional events and the release, unless something came in first.

        That is a command, or another run's reservation which leaves no room under `caps` for ours.
        """
        conversation = hold.conversation

        def work(db: sqlite3.Connection) -> Appended:
            head = _fenced(db, hold)
            before, new, results, after, blobs = batch
            unseen = tables.records(db, conversation, before.seq) if head.seq != before.seq else []
            room = ledger.room(db, caps, new[results:])
            if overtaken := bool(unseen) or (room is not None and room < 0):
                before = fold(before, unseen)
                after, new = extend(before, [(record.time, record.event) for record in new[:results]])
            if blobs:
                db.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", blobs.items())
            tables.insert(db, head.key, conversation, new, before, after)
            self.outbox.add(db, conversation, new, after, caps)
            if release and not overtaken:
                db.execute("UPDATE conversations SET holder = NULL WHERE key = ?", (head.key,))
            return Appended(after, [*unseen, *new], overtaken, room)

        appended = await self._db.write(work)
        if release and not appended.overtaken:
            hold.released = True
            self._forget(hold)
        self.watch.tell(conversation, own_progress=True)
        return appended

    async def check(self, hold: Hold) -> None:
        """Raises RefusedError if the hold has been taken over."""
        await self._db.read(lambda db: _fenced(db, hold))

    async def release(self, hold: Hold) -> None:
        if not hold.released:
            with suppress(StorageError):  # then the hold ends with this process, which knows better meanwhile
                await self._release(hold)

    def _release(self, hold: Hold) -> asyncio.Future[None]:
        def work(db: sqlite3.Connection) -> None:
            sql = "UPDATE conversations SET holder = NULL WHERE id = ? AND epoch = ? AND holder = ?"
            db.execute(sql, (hold.conversation, hold.epoch, self._presence.id))
            self._forget(hold)

        hold.released = True
        return self._db.write(work)

    def _forget(self, hold: Hold) -> None:
        if self._holds.get(hold.conversation) is hold:
            del self._holds[hold.conversation]

    async def is_held(self, conversation: str) -> bool:
        def work(db: sqlite3.Connection) -> bool:
            head = tables.head(db, conversation)
            return head is not None and self._is_held(conversation, head)

        return await self._db.read(work)

    def _is_held(self, conversation: str, head: tables.Head) -> bool:
        if head.holder == self._presence.id:
            return conversation in self._holds and not self._holds[conversation].released
        return head.holder is not None and self._presence.is_alive(head.holder)

    def blob(self, hash: str) -> bytes:
        """This blocks."""
        row = self._db.read_blocking(lambda db: db.execute("SELECT data FROM blobs WHERE hash = ?", (hash,)).fetchone())
        if row is None:
            raise damaged(self.path, f"the content {hash[:12]} is missing")
        return bytes(row[0])

    async def runs(self, limit: int, **equal: str | None) -> list[tuple[str, str]]:
        """Run and conversation ids, newest first, filtered by the columns that are given a value."""
        filters = {column: value for column, value in equal.items() if value is not None}
        where = " AND ".join(f"{column} = ?" for column in filters) or "true"
        sql = f"SELECT id, conversation FROM runs WHERE {where} ORDER BY key DESC LIMIT ?"
        return await self._db.read(lambda db: db.execute(sql, (*filters.values(), limit)).fetchall())

    async def purses(self, caps: ledger.Caps) -> list[Purse]:
        def is_live(db: sqlite3.Connection, conversation: str) -> bool:
            head = tables.head(db, conversation)
            return head is not None and self._is_held(conversation, head)

        return await self._db.read(lambda db: ledger.purses(db, caps, partial(is_live, db)))

    async def ledger_entries(self, run: str) -> list[ledger.LedgerEntry]:
        return await self._db.read(lambda db: ledger.entries(db, run))

    async def spending(self, by: ledger.Grouping | None, since: float, owner: str | None) -> list[ledger.Spending]:
        return await self._db.read(lambda db: ledger.spending(db, by, since, owner))

    async def audit(self, run: str | None, after: int | None, limit: int) -> list[ev.Record]:
        return await self._db.read(lambda db: tables.audited(db, run, after, limit))

    async def approvals(self, id: str | None, owner: str | None) -> list[tuple[str, str]]:
        """Approval and conversation ids: of that one approval, or else of all that are open, oldest first."""
        which = "a.status = 'open'" if id is None else "a.id = :id"
        sql = (
            "SELECT a.id, r.conversation FROM approvals a JOIN runs r ON r.id = a.run "
            f"WHERE {which} AND (:owner IS NULL OR r.owner = :owner) ORDER BY a.key"
        )
        return await self._db.read(lambda db: db.execute(sql, {"id": id, "owner": owner}).fetchall())

    async def writing(self) -> list[str]:
        """The conversations with an apply or an undo that has begun and not ended."""
        rows = await self._db.read(lambda db: db.execute("SELECT id FROM conversations WHERE writing").fetchall())
        return [conversation for (conversation,) in rows]

    async def verify(self) -> None:
        (verdict,) = await self._db.read(lambda db: db.execute("PRAGMA quick_check(1)").fetchone())
        if verdict != "ok":
            raise damaged(self.path, " ".join(verdict.split()))


def _fenced(db: sqlite3.Connection, hold: Hold) -> tables.Head:
    head = tables.head(db, hold.conversation)
    if head is None or head.epoch != hold.epoch:
        raise RefusedError(f"Another process has taken over the conversation {hold.conversation}.", code="hold_lost")
    return head
