"""What the examples share: a small project, and a model. Set LONGREIN_MODEL to use a real one."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from longrein import Model, SyncRun
from longrein.testing import Reply, ScriptedModel


def model(*script: str | Reply, then: Callable[[dict], str | Reply] | None = None) -> Model:
    if name := os.environ.get("LONGREIN_MODEL"):
        return Model(name)
    print("The model is scripted.")
    return ScriptedModel(*script, then=then)


@contextmanager
def project() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "greet.py").write_text('def greet(name):\n    return "Helo, " + name\n')
        yield Path(folder)


def show(run: SyncRun[str]) -> None:
    for child in run.children:
        print(f"  {child.status}: {child.title}")
    print(f"{run.status}: {run.error.message if run.error else run.output}")
    if run.changeset:
        print(run.changeset.diff())
