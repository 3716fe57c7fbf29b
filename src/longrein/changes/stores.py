"""The two places where documents are kept: a folder of JSON files, and an application's own store."""

import errno
import json
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from longrein.changes import disk
from longrein.changes.collection import LARGEST, Collection, held_by
from longrein.changes.documents import Documents, Store
from longrein.changes.folder import Folder
from longrein.changes.target import ObstacleError
from longrein.core import events as ev
from longrein.core.blobs import Blobs
from longrein.core.errors import StorageError
from longrein.core.fields import Document
from longrein.core.text import clean
from longrein.core.textfile import TextFile, decode
from longrein.core.values import Entry

TOO_LARGE = f"it is larger than {LARGEST >> 20} MiB"


def collection_of(documents: Documents) -> Collection:
    store = documents._store
    return InFolder(documents, store) if isinstance(store, Path) else InStore(documents, store)


def as_files(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    return tuple(entry.model_copy(update={"key": f"{entry.key}.json"}) for entry in entries)


class InFolder(Collection):
    """Writing is the folder target's, so undo restores bytes and modes here too."""

    def __init__(self, documents: Documents, root: Path) -> None:
        super().__init__(documents)
        self._folder = Folder(root)
        self.new_mode = stat.S_IFREG | (0o666 & ~disk.umask())

    def ids(self) -> list[str]:
        keys = (key for key, _ in disk.walk(self._folder.root, lambda key: key in self.schemas.kinds))
        return sorted(filter(self.has_id, (key.removesuffix(".json") for key in keys if key.endswith(".json"))))

    def read(self, id: str) -> tuple[bytes, int] | None:
        root, key = self._folder.root, f"{id}.json"
        try:
            info = disk.look(root, key)
            if info is None:
                return None
            if not stat.S_ISREG(info.st_mode):
                raise ObstacleError("it is not a regular file")
            if info.st_size > LARGEST:
                raise ObstacleError(TOO_LARGE)
            return disk.content(root / key, info), info.st_mode
        except OSError as error:
            raise ObstacleError(f"it cannot be read ({error.strerror})") from None

    def encode(self, document: Document, like: bytes | None) -> bytes:
        """With the file's own encoding, line endings, indentation and way of writing other scripts."""
        file = (like and decode(like)) or TextFile('{\n  "": 0\n}\n')
        old = file.text
        indent = re.search(r'\n([ \t]*)"', old)

        def written(escaped: bool) -> bytes:
            text = json.dumps(document, indent=indent[1] if indent else None, ensure_ascii=escaped, allow_nan=False)
            return file.encode((text + old[len(old.rstrip()) :]).replace("\n", file.newline))

        # An encoding that was guessed could be guessed otherwise after the edit.
        with suppress(UnicodeEncodeError):
            data = written(old.isascii() and "\\u" in old)
            if (again := decode(data)) and (again.encoding == file.encoding or data.isascii()):
                return data
        return written(True)

    def obstacles(self, entries: Sequence[Entry]) -> dict[str, str]:
        return {key.removesuffix(".json"): what for key, what in self._folder.obstacles(as_files(entries)).items()}

    def layout(self, entries: Sequence[Entry]) -> dict[str, int]:
        return self._folder.layout(as_files(entries))

    def write(self, entries: Sequence[Entry], blobs: Blobs, token: str) -> None:
        self._folder.write(as_files(entries), blobs, token)

    def tidy(self, write: ev.WriteStarted, layout: Mapping[str, int] | None) -> None:
        self._folder.tidy(write.model_copy(update={"entries": as_files(write.entries)}), layout)


class InStore(Collection):
    """A document's content is its JSON with sorted keys, since a database need not keep their order."""

    new_mode = stat.S_IFREG | 0o644

    def __init__(self, documents: Documents, store: Store) -> None:
        super().__init__(documents)
        self._store = store

    def ids(self) -> list[str]:
        with _reading():
            return sorted(filter(self.has_id, self._store.ids()))

    def read(self, id: str) -> tuple[bytes, int] | None:
        with _reading():
            document = self._store.get(id)
        if document is None:
            return None
        try:
            data = self.encode(document, None)
        except (TypeError, ValueError, RecursionError) as error:
            raise ObstacleError(f"it is not JSON ({error})") from None
        if len(data) > LARGEST:
            raise ObstacleError(TOO_LARGE)
        return data, self.new_mode

    def encode(self, document: Document, like: bytes | None) -> bytes:
        return (json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False, allow_nan=False) + "\n").encode()

    def obstacles(self, entries: Sequence[Entry]) -> dict[str, str]:
        return {}

    def layout(self, entries: Sequence[Entry]) -> dict[str, int]:
        return {}

    def write(self, entries: Sequence[Entry], blobs: Blobs, token: str) -> None:
        for entry in entries:
            document = held_by(entry.new, blobs)
            try:
                self._store.put(entry.key, document)
            except Exception as error:
                raise OSError(errno.EIO, clean(f"{type(error).__name__}: {error}"), entry.key) from error

    def tidy(self, write: ev.WriteStarted, layout: Mapping[str, int] | None) -> None:
        """Each `put` is whole, so nothing is left over."""


@contextmanager
def _reading() -> Iterator[None]:
    """A store that is down must not read as an edit, or a write that was cut off would be given up half done."""
    try:
        yield
    except Exception as error:
        reason = clean(f"{type(error).__name__}: {error}")
        raise StorageError(f"The documents cannot be read ({reason}). Fix that and try again.", code="store") from error
