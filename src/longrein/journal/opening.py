"""From a path or a URL to a database."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from longrein import extras
from longrein.core.errors import ConfigError
from longrein.journal.database import Database
from longrein.journal.sqlite import Sqlite

SILENCE_SECONDS = 20.0


@dataclass(frozen=True, repr=False)
class Server:
    """PostgreSQL's URL, which may hold a password, and so is never shown."""

    url: str
    silence: float = SILENCE_SECONDS
    """A process that the server has not heard from for so many seconds loses its conversations."""


def located(database: str) -> Path | Server:
    if re.match(r"postgres(ql)?(\+\w+)?://", database):
        return Server(database)
    scheme, is_url, _ = database.partition("://")
    if (is_url and not database.startswith("sqlite:///")) or database == ":memory:":
        what = f'"{scheme[:20]}" URL' if is_url else "place in memory"
        raise ConfigError(f"The database cannot be a {what}. Give a file's path, sqlite:///PATH or postgresql://….")
    return Path(os.path.realpath(os.path.expanduser(database.removeprefix("sqlite:///"))))


def opened(place: Path | Server) -> Database:
    """This blocks."""
    if isinstance(place, Path):
        return Sqlite(place)
    try:
        from longrein.journal.postgres import Postgres
    except ImportError:
        raise ConfigError(extras.needed("PostgreSQL", "postgres")) from None
    return Postgres(place.url, place.silence)
