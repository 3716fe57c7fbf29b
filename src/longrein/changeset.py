"""A conversation's staged edits: look at them, apply them, and take them back."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from longrein.changes import describe
from longrein.changes.collection import Collection
from longrein.changes.patch import patch
from longrein.changes.stores import as_files
from longrein.changes.target import Target, conflicts
from longrein.core.blobs import Blobs
from longrein.core.errors import ConfigError, RefusedError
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

    async def entries(self) -> list[dict[str, Any]]:
        """Each `path`, `change` and `diff`, as JSON. A document also has `title`, `fields`, `hidden` and `preview`."""
        async with self._engine as engine:
            blobs = Blobs(engine.services.journal.blob)
            if self._of_documents:
                return await asyncio.to_thread(describe.documents, self._changes, blobs, self._collection())
            return await asyncio.to_thread(describe.files, self._changes.shown, blobs)

    async def preview(self, path: str) -> str | None:
        """A changed document as HTML, if its kind is rendered. Raises RefusedError if rendering fails."""
        entries = self._changes.shown
        async with self._engine as engine:
            if all(entry.key != path for entry in entries) or not (collection := self._collection()):
                return None
            return await asyncio.to_thread(collection.preview, path, entries, Blobs(engine.services.journal.blob))

    async def unpublished(self) -> list[str]:
        """The applied documents that are still hidden."""
        async with self._engine:
            collection, applied = self._collection(), review.applied_entries(self._changes)
            return await asyncio.to_thread(collection.unpublished, applied) if collection else []

    async def conflicts(self) -> list[str]:
        """The files that someone else has changed since they were staged."""
        entries = list(self._changes.entries.values())
        async with self._engine:
            return await asyncio.to_thread(conflicts, self._target(), entries) if entries else []

    async def apply(
        self, hash: str, *, only: Sequence[str] = (), commit: bool = False, by: str | None = None
    ) -> review.Applied:
        """Write the changes: all that were chosen, or none. `hash` is the one that was reviewed."""
        async with self._review(by) as held:
            return await held.apply(hash, [only] if isinstance(only, str) else only, commit)

    async def publish(self, *, by: str | None = None) -> list[str]:
        """Make the applied documents that are hidden visible, and return their ids."""
        async with self._review(by) as held:
            return await held.publish()

    async def undo(self, token: str | None = None, *, by: str | None = None) -> tuple[str, ...]:
        """Take back the latest apply, and return its files. Refused if one of them has been edited since."""
        async with self._review(by) as held:
            return await held.undo(token)

    async def refresh(self, *, by: str | None = None) -> tuple[str, ...]:
        """Merge in what was edited meanwhile, and validate again. Returns the files where the edits clash."""
        async with self._review(by) as held:
            return await held.refresh()

    async def discard(self, *, by: str | None = None) -> None:
        async with self._review(by) as held:
            await held.discard()

    @property
    def _of_documents(self) -> bool:
        return self._seen.run.request.setup.documents is not None

    def _target(self) -> Target:
        return review.target_for(self._seen.state, self._engine.services.agent)

    def _collection(self) -> Collection | None:
        """`None` also where the agent is not known, since a review can be read without it."""
        try:
            target = self._target() if self._of_documents else None
        except ConfigError:
            return None
        return target if isinstance(target, Collection) else None

    async def _patch(self, *, readable: bool) -> bytes:
        entries = as_files(self._changes.shown) if self._of_documents and not readable else self._changes.shown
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
