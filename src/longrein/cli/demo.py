"""The whole main job on a bundled project. The model is scripted; everything else is real."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from longrein import diagnosis
from longrein.agent import Agent
from longrein.blocking import block
from longrein.cli import report
from longrein.cli.context import Cli
from longrein.cli.following import follow
from longrein.cli.output import Output, styled
from longrein.cli.render import coloured_diff
from longrein.core.errors import LongreinError
from longrein.core.settings import Sandbox
from longrein.run import Run
from longrein.runtime import Runtime
from longrein.testing.provider import Provider, Reply

GOAL = "A test of the bill splitter fails. Find out why and fix it."
NOTICE = "This demo's model is scripted, so it needs no key. The tools, the sandbox, the tests and the diff are real."
OLD = "    return [cents // people] * people\n"
NEW = "    share, extra = divmod(cents, people)\n    return [share + 1] * extra + [share] * (people - extra)\n"
SUMMARY = "split() dropped the remainder of its division, so cents went missing. The first few people now pay one more."


def _script(tests: str, pace: float) -> list[Reply]:
    def turn(text: str, *calls: tuple[str, dict[str, Any]]) -> Reply:
        return Reply(text, calls, pace=pace)

    def task(number: int, status: str) -> tuple[str, dict[str, Any]]:
        return "update_task", {"id": number, "status": status}

    plan = "plan_tasks", {"tasks": ["Reproduce the failure", "Fix the cause", "Run the tests"]}
    return [
        turn("I'll start by running the tests.", plan, task(1, "in_progress"), ("shell", {"command": tests})),
        turn("A cent is missing. Let me read the code.", task(1, "done"), ("read_file", {"path": "bill.py"})),
        turn(
            "The division throws its remainder away. I'll hand those cents out.",
            ("edit_file", {"path": "bill.py", "old": OLD, "new": NEW}),
            task(2, "done"),
        ),
        turn("", ("shell", {"command": tests}), task(3, "done")),
        turn("", ("finish", {"summary": SUMMARY, "verification": tests})),
    ]


def demo(cli: Cli) -> None:
    """See a run, its diff, apply and undo on a bundled project, with a scripted model and no key."""
    out = cli.out
    out.print(styled((NOTICE, "yellow")), "", styled(("Goal: ", "bold"), GOAL))
    python = Path(sys.executable).resolve()
    tests = f"{'python3' if shutil.which('python3') else shlex.quote(str(python))} -m unittest"
    with (
        tempfile.TemporaryDirectory(prefix="longrein-demo-") as place,
        Provider(*_script(tests, 0.03 * out.terminal)) as model,
    ):
        folder = Path(place, "bill-splitter")
        folder.mkdir()
        for name in "bill.py", "test_bill.py":
            (folder / name).write_bytes(files("longrein.cli").joinpath("demo-project", name).read_bytes())
        original = _contents(folder)
        # The script's commands are ours, so they may run even where nothing can confine them.
        form = diagnosis.strongest_sandbox(folder, Path(place, "demo.db"))
        sandbox = Sandbox(mode="none" if form == "none" else "auto", read=(sys.base_prefix,))
        agent = Agent("openai-chat:scripted", base_url=model.url, api_key="none", workspace=folder, sandbox=sandbox)
        runtime = Runtime(Path(place, "demo.db"), agents=[agent])
        run = block(runtime.start(agent, GOAL))
        follow(cli, runtime, run)
        _review(out, run, folder, original)
        out.print("", "Now on a folder of your own:", '  longrein run "GOAL" --model openai:gpt-6.1-sol')
        out.value(run.to_dict() | {"scripted": True})


def _review(out: Output, run: Run[Any], folder: Path, original: dict[str, bytes]) -> None:
    changeset = run.changeset
    if run.status != "awaiting_review" or changeset is None:
        raise LongreinError("The demo's tests did not pass in the sandbox; see above. Run: longrein doctor")
    out.print("", str(run.output), "", *report.outcome(run), "", coloured_diff(block(changeset.diff())))
    _check(
        out,
        "So far the real folder is untouched, and its tests fail.",
        _contents(folder) == original and not _passes(folder),
    )
    if out.interactive and out.ask("Apply these changes? [Y/n] ") not in ("", "y", "Y", "yes"):
        return
    block(changeset.apply(changeset.hash))
    _check(out, "Applied. The tests now pass in the real folder.", _passes(folder))
    block(changeset.undo())
    _check(out, "Undone. The folder is byte for byte what it was.", _contents(folder) == original)


def _check(out: Output, claim: str, true: bool) -> None:
    if not true:
        raise LongreinError(f'The demo could not confirm this: "{claim}" Run: longrein doctor')
    out.print(styled(("✓ ", "green"), claim))


def _contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() if path.is_file() else b"" for path in folder.rglob("*")}


def _passes(folder: Path) -> bool:
    return subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=folder, capture_output=True).returncode == 0
