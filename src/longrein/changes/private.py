"""Files that the agent may not see: secrets, and Longrein's own files if they lie in the folder."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from longrein.changes import disk

SECRET_NAME = re.compile(
    r"\.env(?!.*\.(?:example|sample|template|dist)$).*|.*\.(?:pem|key|p12|pfx|jks|keystore)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|\.netrc|\.pypirc|\.pgpass|\.git-credentials|credentials",
    re.IGNORECASE | re.DOTALL,
)


class Private:
    def __init__(self, root: Path, allowed: Iterable[str], own: Iterable[Path]) -> None:
        self._root = root
        self._allowed = set(allowed)
        self.own = frozenset(str(path.relative_to(root)) for path in own if path.is_relative_to(root) and path != root)

    @cached_property
    def linked(self) -> frozenset[str]:
        """Where links such as .env at the folder's top lead."""
        links = (item for _, item in disk.walk(self._root, lambda _: False) if item.is_symlink())
        goals = (Path(os.path.realpath(link)) for link in links if SECRET_NAME.fullmatch(link.name))
        return frozenset(str(g.relative_to(self._root)) for g in goals if g.is_relative_to(self._root) and g.is_file())

    def opening(self, key: str) -> "Private":
        return Private(self._root, [*self._allowed, key], (self._root / own for own in self.own))

    def is_own(self, key: str) -> bool:
        return bool(self.own) and not self.own.isdisjoint((key, *disk.parents(key)))

    def is_secret(self, key: str) -> bool:
        *folders, name = key.split("/")
        if not (SECRET_NAME.fullmatch(name) or key in self.linked) or not disk.DEPENDENCIES.isdisjoint(folders):
            return False
        if not self._allowed.isdisjoint((".", key, *disk.parents(key))):
            return False
        if name == "credentials":
            return folders[-1:] in ([".aws"], [".cargo"])
        return not (name.lower().endswith(".pem") and self._is_certificate(key))

    def _is_certificate(self, key: str) -> bool:
        with suppress(OSError):
            if (info := disk.look(self._root, key)) and disk.is_content(info) and info.st_size < 2**21:
                data = disk.content(self._root / key, info)
                return b"BEGIN CERTIFICATE" in data and b"PRIVATE KEY" not in data
        return False
