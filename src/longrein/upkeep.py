"""Looking after a journal: backup, restore, export and prune."""

import asyncio
import os
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from longrein.changes import disk
from longrein.changes.target import conflicts
from longrein.core import money
from longrein.core.errors import ConfigError
from longrein.core.policy import DAY
from longrein.core.state import Changes, State
from longrein.engine import review
from longrein.journal import backup as copies
from longrein.journal import moving, pruning, restoring
from longrein.journal.journal import Journal
from longrein.journal.opening import Server, located, opened
from longrein.run import Run
from longrein.runtime import Runtime

EXPORT_FORMAT = 1


@dataclass
class Pruned:
    conversations: list[str] = field(default_factory=list)
    runs: int = 0
    blobs: int = 0
    blob_bytes: int = 0
    kept: dict[str, str] = field(default_factory=dict)
    """Conversations that are old enough, each with the reason why it stays."""


def backup(runtime: Runtime, file: Path) -> None:
    """This blocks."""
    copies.save(_file(runtime), file)


async def restore(runtime: Runtime, file: Path) -> tuple[Path | None, restoring.Stilled]:
    """Gives the place where the present database is kept. This process must not have it open."""
    database = _file(runtime)
    with copies.unpacked(file, database) as copy:
        stilled = await restoring.still(copy)
        return copies.replace(database, copy), stilled


async def move(runtime: Runtime, url: str) -> dict[str, int]:
    """Copy the journal into an empty PostgreSQL schema. Gives each table's rows."""
    file, server = runtime._engine.database, located(url)
    if not (isinstance(file, Path) and file.is_file() and isinstance(server, Server)):
        raise ConfigError("copy goes from the configured SQLite file, which must exist, to a postgresql:// URL.")
    with (
        closing(await asyncio.to_thread(opened, file)) as source,
        closing(await asyncio.to_thread(opened, server)) as target,
    ):
        return await moving.copy(source, target)


def _file(runtime: Runtime) -> Path:
    if isinstance(place := runtime._engine.database, Path):
        return place
    raise ConfigError("This journal is on PostgreSQL. Back it up with pg_dump, and restore it with pg_restore.")


async def export(runtime: Runtime, run_id: str) -> dict[str, Any]:
    async with runtime:
        run = await runtime.get(run_id)
        children = [await _record(await runtime.get(child.id)) for child in run.children]
        return {"format": EXPORT_FORMAT, **await _record(run), "children": children}


async def _record(run: Run[Any]) -> dict[str, Any]:
    changes = run.changeset
    return {
        "run": run.to_dict(),
        "transcript": await run.transcript(),
        "timeline": [asdict(event) for event in await run.events()],
        "ledger": [asdict(e) | {"cost": None if e.cost is None else money.plain(e.cost)} for e in await run.ledger()],
        "diff": await changes.diff() if changes else None,
    }


async def prune(runtime: Runtime, days: float, *, dry_run: bool = False) -> Pruned:
    pruned, before = Pruned(), time.time() - days * DAY
    keys: set[int] = set()
    async with runtime._engine as engine:
        journal = engine.services.journal
        for root in await journal.read(partial(pruning.old_roots, before=before)):
            tree = await journal.read(partial(pruning.tree, root=root))
            if not tree or await journal.read(partial(pruning.last_active, seen=tree)) >= before:
                continue
            states = {conversation: await journal.state(conversation) for conversation in tree}
            if reason := await _reason_to_keep(journal, states):
                pruned.kept[root] = reason
            elif dry_run or await journal.write(partial(pruning.remove, seen=tree)):
                pruned.conversations += tree
                pruned.runs += sum(len(state.runs) for state in states.values())
                keys.update(head.key for head in tree.values())
                if not dry_run:
                    await asyncio.to_thread(_remove_views, journal.path, states)
        sizes, position = await pruning.unnamed_blobs(journal, keys)
        hashes = list(sizes) if dry_run else await pruning.remove_blobs(journal, list(sizes), position)
        pruned.blobs, pruned.blob_bytes = len(hashes), sum(sizes[hash] for hash in hashes)
        if not dry_run:
            await asyncio.to_thread(journal.database.shrink)
    return pruned


async def _reason_to_keep(journal: Journal, states: dict[str, State]) -> str | None:
    for conversation, state in states.items():
        changesets = state.changesets.values()
        statuses = {run.status for run in state.runs}
        if "awaiting_review" in statuses:
            return "awaiting_review"
        if statuses - {"done", "failed", "cancelled"} or any(run.model_call for run in state.runs):
            return "unfinished"
        if await journal.is_held(conversation) or any(changes.writing for changes in changesets):
            return "unfinished"
        if any(approval.status == "open" for approval in state.approvals.values()):
            return "open_approval"
        if state.entries and not state.current.request.delegated:
            return "staged"
        for applied in (changes for changes in changesets if changes.applied):
            if await asyncio.to_thread(_can_be_undone, state, applied):
                return "undoable"
    return None


def _can_be_undone(state: State, changes: Changes) -> bool:
    """In doubt, it can."""
    folder = state.current.request.setup.workspace
    if folder is None:
        return True
    try:
        os.stat(folder)
        return not conflicts(review.folder_of(state), [entry.reversed() for entry in changes.applied[-1].entries])
    except FileNotFoundError:
        return False
    except (OSError, ConfigError):
        return True


def _remove_views(database: Path, states: dict[str, State]) -> None:
    from longrein.sandbox.workspace import view_folder

    for conversation, state in states.items():
        if folder := state.run and state.run.request.setup.workspace:
            with suppress(OSError, ConfigError):  # it is only a cache
                disk.remove(view_folder(Path(folder), database, conversation))
