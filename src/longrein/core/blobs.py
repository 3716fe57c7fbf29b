"""Large content, stored once by its hash."""

import hashlib
from collections.abc import Callable


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Blobs:
    """Stored blobs, and new ones that wait to be committed with the events that name them."""

    def __init__(self, stored: Callable[[str], bytes]) -> None:
        self._stored = stored
        self.new: dict[str, bytes] = {}

    def put(self, data: bytes) -> str:
        hash = content_hash(data)
        self.new[hash] = data
        return hash

    def get(self, hash: str) -> bytes:
        data = self.new.get(hash)
        return self._stored(hash) if data is None else data
