"""What a change set needs from the thing that it changes, and the rules that all targets share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from longrein.core import events as ev
from longrein.core.blobs import Blobs
from longrein.core.errors import StorageError
from longrein.core.text import some
from longrein.core.values import Entry, Finding, Version


class ObstacleError(Exception):
    """Something that no entry describes stands where an entry goes."""


class Target(Protocol):
    place: str
    """Its name for people. One write at a time goes to a place."""

    def version(self, key: str, blobs: Blobs | None = None) -> Version | None:
        """What the key holds now. With `blobs`, its content is put there."""

    def obstacles(self, entries: Sequence[Entry]) -> Mapping[str, str]:
        """The keys that could not be written even if their bases match, each with what is in its way."""

    def validate(self, entries: Sequence[Entry], blobs: Blobs) -> list[Finding]: ...

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> tuple[bytes, bool] | None:
        """The merged content, and whether the merge was clean; `None` if these cannot be merged."""

    def reversal(self, applied: Entry, blobs: Blobs) -> Entry:
        """What takes an applied entry back."""

    def layout(self, entries: Sequence[Entry]) -> dict[str, int]:
        """What must be noted before a write, so that it can be taken back exactly."""

    def write(self, entries: Sequence[Entry], blobs: Blobs, token: str) -> None:
        """Durably give each key its new version. Raises OSError."""

    def tidy(self, write: ev.WriteStarted, layout: Mapping[str, int] | None) -> None:
        """Clear up after writes, whole or cut off. With a layout, put that back."""


def conflicts(target: Target, entries: Sequence[Entry]) -> list[str]:
    """The keys that someone else has changed since they were staged."""
    changed = {entry.key for entry in entries if entry.raced or not _holds(target, entry.key, entry.base)}
    return sorted(changed | set(target.obstacles(entries)))


def carry_out(target: Target, write: ev.WriteStarted, blobs: Blobs, layout: Mapping[str, int] | None) -> str | None:
    """Bring a write that has been journalled to an end, whether it has not begun or was cut off.

    Returns `None` if it is now wholly done, or else the reason why it was wholly taken back.
    `layout` is what an undo puts back.
    """
    todo = _not_done(target, write.entries)
    if edited := [entry.key for entry in todo if not _holds(target, entry.key, entry.base)]:
        reason = f"{some(edited)} changed meanwhile"
    else:
        try:
            target.tidy(write, layout or write.layout)
            target.write(todo, blobs, write.token)
            target.tidy(write, layout)
        except OSError as error:
            reason = f"{error.filename or 'a file'} could not be written ({error.strerror})"
        else:
            return None
    try:
        target.tidy(write, write.layout)
        target.write([e.reversed() for e in write.entries if _holds(target, e.key, e.new)], blobs, write.token)
        target.tidy(write, write.layout)
    except OSError as error:
        raise StorageError(
            f"The changes are half written: {reason}, and taking them back failed too ({error.strerror}). "
            "Fix the cause and run any longrein command: it will finish the job.",
            code="half_written",
        ) from None
    return reason


def _not_done(target: Target, entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if not _holds(target, entry.key, entry.new)]


def _holds(target: Target, key: str, version: Version | None) -> bool:
    try:
        return target.version(key) == version
    except ObstacleError:
        return False
