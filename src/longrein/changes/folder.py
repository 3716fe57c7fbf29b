"""A real folder as a target. This is the only code that writes to one."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from longrein.changes import disk
from longrein.changes.merge import merge_text
from longrein.changes.target import ObstacleError
from longrein.changes.validate import validate
from longrein.core import events as ev
from longrein.core.blobs import Blobs, content_hash
from longrein.core.values import Entry, Finding, Version


class Folder:
    """As in git, folders follow their files: they are made when needed and removed when emptied."""

    def __init__(self, root: Path) -> None:
        self.root, self.place = root, str(root)
        self._made: set[str] = set()

    def version(self, key: str, blobs: Blobs | None = None) -> Version | None:
        try:
            info = disk.look(self.root, key)
            if info is None or disk.is_folder(info):
                return None
            if not disk.is_content(info):
                raise ObstacleError("it is not a regular file")
            if info.st_size > disk.LARGEST_FILE:
                raise ObstacleError(f"it is larger than {disk.LARGEST_FILE >> 20} MiB")
            data = disk.content(self.root / key, info)
        except OSError as error:
            raise ObstacleError(f"it cannot be read ({error.strerror})") from None
        return Version(hash=blobs.put(data) if blobs else content_hash(data), mode=disk.mode_of(info))

    def obstacles(self, entries: Sequence[Entry]) -> dict[str, str]:
        deleted = {entry.key for entry in entries if entry.new is None}

        def obstacle(key: str) -> str | None:
            for parent in disk.parents(key):
                info = disk.look(self.root, parent)
                if not disk.is_folder(info):
                    return parent if info and parent not in deleted else None
            inside = disk.walk(self.root, lambda _: True, key) if disk.is_folder(disk.look(self.root, key)) else ()
            return next((k for k, item in inside if not item.is_dir(follow_symlinks=False) and k not in deleted), None)

        with suppress(PermissionError):  # reading the bases reports it, by key
            return {entry.key: found for entry in entries if entry.new and (found := obstacle(entry.key))}
        return {}

    def validate(self, entries: Sequence[Entry], blobs: Blobs) -> list[Finding]:
        return validate(entries, blobs)

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> tuple[bytes, bool] | None:
        return merge_text(base, ours, theirs)

    def reversal(self, applied: Entry, blobs: Blobs) -> Entry:
        return applied.reversed()

    def layout(self, entries: Sequence[Entry]) -> dict[str, int]:
        found = ((key, disk.look(self.root, key)) for key in _places(entries))
        return {key: stat.S_IMODE(info.st_mode) for key, info in found if info and disk.is_folder(info)}

    def write(self, entries: Sequence[Entry], blobs: Blobs, token: str) -> None:
        # All content is on the disk before the first visible change, so a full disk changes nothing.
        ready = {entry.key: self._prepare(entry.key, entry.new, blobs, token) for entry in entries if entry.new}
        for entry in entries:
            if entry.new is None:
                (self.root / entry.key).unlink()
        for key, temporary in ready.items():
            for parent in disk.parents(key):
                self._make_folder(parent)
            path = self.root / key
            if disk.is_folder(disk.look(self.root, key)):
                for folder, _, _ in os.walk(path, topdown=False):
                    os.rmdir(folder)
            try:
                temporary.replace(path)
            except OSError as error:
                raise OSError(error.errno, error.strerror, key) from None
        self._sync(entries)

    def tidy(self, write: ev.WriteStarted, layout: Mapping[str, int] | None) -> None:
        entries, token = write.entries, write.token
        for entry in entries:
            for folder in "", *disk.parents(entry.key):
                leftover = disk.join(folder, _temporary_name(entry.key, token))
                if disk.look(self.root, leftover):
                    (self.root / leftover).unlink()
        if layout is None:
            surplus = _places(entry for entry in entries if entry.new is None)
        else:
            surplus = [key for key in _places(entries) if key not in layout]
        for key in reversed(surplus):
            if disk.is_folder(disk.look(self.root, key)):
                with suppress(OSError):  # it is not empty
                    (self.root / key).rmdir()
        for key, mode in sorted((layout or {}).items()):
            if disk.look(self.root, key) is None and disk.is_folder(disk.look(self.root, key.rpartition("/")[0])):
                self._make_folder(key)
            if (key in self._made or key not in write.layout) and disk.is_folder(disk.look(self.root, key)):
                (self.root / key).chmod(mode)
        self._sync(entries)

    def _prepare(self, key: str, version: Version, blobs: Blobs, token: str) -> Path:
        """The new content, in a temporary file as near to its place as the folders reach."""
        near = next(f for f in reversed(["", *disk.parents(key)]) if disk.is_folder(disk.look(self.root, f)))
        temporary = self.root / near / _temporary_name(key, token)
        try:
            disk.create(temporary, blobs.get(version.hash), version.mode, sync=True)
        except OSError as error:
            raise OSError(error.errno, error.strerror, key) from None
        old = disk.look(self.root, key)
        _own_like(temporary, old or temporary.parent.stat())
        if stat.S_ISREG(version.mode):
            temporary.chmod(stat.S_IMODE(version.mode))  # a change of owner clears setuid and setgid
            with suppress(OSError, AttributeError):
                for name in os.listxattr(self.root / key) if old and old.st_mode == version.mode else ():
                    os.setxattr(temporary, name, os.getxattr(self.root / key, name))
            disk.outdate(temporary, old)
        return temporary

    def _make_folder(self, key: str) -> None:
        if not disk.is_folder(disk.look(self.root, key)):
            path = self.root / key
            path.mkdir()
            self._made.add(key)
            _own_like(path, path.parent.stat())

    def _sync(self, entries: Sequence[Entry]) -> None:
        for key in {"", *(parent for entry in entries for parent in disk.parents(entry.key))}:
            with suppress(FileNotFoundError, NotADirectoryError):
                descriptor = os.open(self.root / key, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _places(entries: Iterable[Entry]) -> list[str]:
    """The keys and their parents, outermost first."""
    return sorted({place for entry in entries for place in (*disk.parents(entry.key), entry.key)})


def _temporary_name(key: str, token: str) -> str:
    return f".longrein-{hashlib.sha256(f'{token}:{key}'.encode()).hexdigest()[:16]}"


def _own_like(path: Path, model: os.stat_result) -> None:
    with suppress(OSError):  # only root may give a file away
        os.chown(path, model.st_uid, model.st_gid, follow_symlinks=False)
