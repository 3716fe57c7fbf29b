"""Files that go to a model with a message or a tool's result."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from longrein.core.blobs import Blobs
from longrein.core.errors import ConfigError
from longrein.core.text import clean, shorten
from longrein.core.textfile import decode
from longrein.core.values import File

MOST_FILES = 20
LARGEST_TEXT, LARGEST_IMAGE, LARGEST_PDF = 2**20, 5 * 2**20, 20 * 2**20
IMAGE_ALLOWANCE = PAGE_ALLOWANCE = 8000
"""Tokens reserved for an image, and for each page of a PDF."""
_KINDS = {
    rb"\x89PNG\r\n\x1a\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}


@dataclass(frozen=True)
class Attachment:
    """An image, a PDF or a text file. Its kind is told from its content."""

    data: bytes = field(repr=False)
    name: str = "attachment"


def media_type(data: bytes) -> str | None:
    return next((kind for magic, kind in _KINDS.items() if re.match(magic, data)), None)


def store(attachment: Attachment, blobs: Blobs, redact: Callable[[str], str] = str) -> File:
    """Raises ConfigError for a file that no model could be sent."""
    data, name = attachment.data, shorten(clean(" ".join(str(attachment.name).split())), 200)
    if not isinstance(data, bytes):
        raise ConfigError(f'The attachment "{name}" must hold bytes.')
    kind = media_type(data)
    largest = LARGEST_TEXT if kind is None else LARGEST_PDF if kind == "application/pdf" else LARGEST_IMAGE
    if len(data) > largest:
        raise ConfigError(
            f'"{name}" is larger than {largest >> 20} MiB, the limit for its kind. Attach a smaller file.'
        )
    if kind == "application/pdf":  # pages in compressed object streams cannot be seen, so size counts too
        pages = max(len(re.findall(rb"/Type\s*/Page\b", data)), len(data) // 20_000 if b"/ObjStm" in data else 0, 1)
        return File(name=name, media_type=kind, hash=blobs.put(data), allowance=pages * PAGE_ALLOWANCE)
    if kind:
        return File(name=name, media_type=kind, hash=blobs.put(data), allowance=IMAGE_ALLOWANCE)
    if (file := decode(data)) is None:
        raise ConfigError(
            f'"{name}" is not text, a PDF, or a PNG, JPEG, GIF or WebP image. Convert it to one of those.'
        )
    text = redact(file.text).encode()
    return File(name=name, media_type="text/plain", hash=blobs.put(text), allowance=len(text) + text.count(b"\n") + 300)
