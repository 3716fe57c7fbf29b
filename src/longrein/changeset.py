"""A conversation's staged edits: look at them, apply them, and take them back."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from longrein.changes.patch import patch
from longrein.changes.target import conflicts
from longrein.core.blobs import Blobs
from longrein.core.errors import RefusedError
from longrein.engine import review
from longrein.engine.engine import Engine
from longrein.engine.session import busy, holding
from longrein.snapshot import ChangeSetSnapshot, Seen


class ChangeSet(ChangeSetSnapshot):
    def __init__(self, engine: Engine, seen: Seen, id: str) -> None:
        super().__init__(seen, id)
        self._engine = engine

    async def diff(self) -> str:
        """The changes that `hash` covers, as a unified diff for a person to read."""
        return (await self._patch(readable=True)).decode()

    async def patch(self) -> bytes:
        """The same as a patch for `git apply`, exact for binary files and any encoding."""
        return await self._patch(readable=False)

    async def conflicts(self) -> list[str]:
        """The files that someone else has changed since they were staged."""
        entries = list(self._changes.entries.values())
        return await asyncio.to_thread(conflicts, review.folder_of(self._seen.state), entries) if entries else []

    async def apply(
        self, hash: str, *, only: Sequence[str] = (), commit: bool = False, by: str | None = None
    ) -> review.Applied:
        """Write the changes to the folder: all that were chosen, or none. `hash` is the one that was reviewed."""
        async with self._review(by) as held:
            return await held.apply(hash, [only] if isinstance(only, str) else only, commit)

    async def undo(self, token: str | None = None, *, by: str | None = None) -> tuple[str, ...]:
        """Take back the latest apply, and return its files. Refused if one of them has been edited since."""
        async with self._review(by) as held:
            return await held.undo(token)

    async def refresh(self, *, by: str | None = None) -> tuple[str, ...]:
        """Merge in what was edited in the folder meanwhile. Returns the files where the edits clash."""
        async with self._review(by) as held:
            return await held.refresh()

    async def discard(self, *, by: str | None = None) -> None:
        async with self._review(by) as held:
            await held.discard()

    async def _patch(self, *, readable: bool) -> bytes:
        entries = self._changes.shown
        async with self._engine as engine:
            return await asyncio.to_thread(patch, entries, Blobs(engine.services.journal.blob), readable=readable)

    @asynccontextmanager
    async def _review(self, by: str | None) -> AsyncIterator[review.Review]:
        if self._seen.run.request.delegated:
            raise RefusedError(
                "A child's edits are reviewed with its parent's. Use that run's changes.", code="wrong_state"
            )
        async with self._engine as engine, holding(engine.services, self._seen.conversation) as session:
            if session is None:
                raise busy(self._seen.conversation)
            try:
                await review.recover(session)
                yield review.Review(session, self._seen.run_id, self.id, by)
            finally:
                self._seen.update(session.committed)
