"""The commands that start, carry on and stop runs."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from longrein.blocking import block
from longrein.cli import agents, report
from longrein.cli.context import Cli
from longrein.cli.following import attend
from longrein.cli.options import AgentFlags, AgentName, BaseUrl, Detach, Folder, LimitFlags, RunId
from longrein.cli.output import styled
from longrein.core.errors import ConfigError, LongreinError, RefusedError
from longrein.core.state import ACTIVE
from longrein.core.textfile import decode
from longrein.run import LONGEST_MESSAGE, Run
from longrein.runtime import Runtime


def run(
    cli: Cli,
    goal: Annotated[str, Argument(metavar="GOAL", help="What to do; - reads it from standard input.")],
    flags: AgentFlags,
    limits: LimitFlags,
    run_id: Annotated[str | None, Option(metavar="ID", help="The same id again carries that run on.")] = None,
    detach: Detach = False,
) -> int:
    """Have an agent work on a folder. Nothing in it changes until you apply the diff."""
    agent = agents.for_new_run(cli, flags, limits.limits())
    runtime = Runtime(cli.config.database, agents=[agent])
    started = block(runtime.start(agent, _text(goal), conversation_id=flags.conversation, run_id=run_id))
    if started.status == "running" and not started.crashed:
        raise RefusedError(f"The run {started.id} is busy in another process. Wait for it, or pause it.", code="busy")
    return _go(cli, runtime, started, detach)


def resume(
    cli: Cli,
    limits: LimitFlags,
    run_id: RunId = None,
    folder: Folder = None,
    agent: AgentName = None,
    base_url: BaseUrl = None,
    detach: Detach = False,
    background: Annotated[bool, Option("--background", hidden=True)] = False,
) -> int:
    """Carry on after a crash, a pause, a failure or a limit."""
    runtime, found = take_up(cli, cli.find(run_id, folder), agent, base_url)
    if background:  # not a resume: a pause that came first must stand
        return report.exit_code(block(found.wait()))
    block(found.resume(limits=limits.limits()))
    return _go(cli, runtime, found, detach, agent, base_url)


def reply(
    cli: Cli,
    words: Annotated[list[str], Argument(metavar="[RUN] TEXT", help="TEXT may be - for standard input.")],
    limits: LimitFlags,
    folder: Folder = None,
    agent: AgentName = None,
    base_url: BaseUrl = None,
    detach: Detach = False,
) -> int:
    """Answer a run's question, or ask for a revision of its changes."""
    found, text = run_and_text(cli, words, folder)
    runtime, found = take_up(cli, found, agent, base_url)
    block(found.reply(text, limits=limits.limits()))
    return _go(cli, runtime, found, detach, agent, base_url)


def pause(cli: Cli, run_id: RunId = None, folder: Folder = None) -> None:
    """Stop a run for now. A tool call that is under way ends first."""
    _say(cli, block(cli.find(run_id, folder).pause()))


def cancel(cli: Cli, run_id: RunId = None, folder: Folder = None) -> None:
    """Stop a run for good. Its staged changes are kept."""
    _say(cli, block(cli.find(run_id, folder).cancel()))


def run_and_text(cli: Cli, words: list[str], folder: Path | None) -> tuple[Run[Any], str]:
    if len(words) > 2 or (len(words) == 1 and words[0].startswith("run_") and " " not in words[0]):
        raise ConfigError("Give the run's id, if any, and then the text as one argument, in quotes.")
    return cli.find(words[0] if len(words) == 2 else None, folder), _text(words[-1])


def take_up(cli: Cli, found: Run[Any], reference: str | None, base_url: str | None) -> tuple[Runtime, Run[Any]]:
    """The run again, in a runtime that has its agent."""
    over = found.status in ("done", "cancelled")
    known = [] if over else [agents.for_stored_run(cli, found.setup, reference, base_url)]
    runtime = Runtime(cli.config.database, agents=known)
    return runtime, block(runtime.get(found.id))


def announce(cli: Cli, run: Run[Any]) -> None:
    place = f" in {run.setup.workspace}" if run.setup.workspace else ""
    cli.out.note(styled((f"{run.id}: {run.setup.model}{place}", "dim")))


def _go(
    cli: Cli, runtime: Runtime, run: Run[Any], detach: bool, agent: str | None = None, base_url: str | None = None
) -> int:
    if detach and run.status in ACTIVE:
        flags = {"--config": cli.config_file, "--agent": agent, "--base-url": base_url}
        words = [f"{flag}={value}" for flag, value in flags.items() if value]
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-P", "-m", "longrein", "resume", "--background", *words, "--", run.id]
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        cli.out.print(run.id)
        cli.out.note(styled((f"Working in the background. See how it goes with: {cli.command('show', run.id)}", "dim")))
        cli.out.value(run.to_dict())
        return 0
    announce(cli, run)
    try:
        code = attend(cli, runtime, run)
    except LongreinError as error:
        advice = f"The run's progress is stored; go on with: {cli.command('resume', run.id)}"
        raise type(error)(f"{error} {advice}", code=error.code) from None
    cli.out.value(run.to_dict())
    return code


def _say(cli: Cli, run: Run[Any]) -> None:
    cli.out.print(report.summary(run), *report.next_steps(cli, run))
    cli.out.value(run.to_dict())


def _text(argument: str) -> str:
    if argument != "-":
        return argument
    file = decode(sys.stdin.buffer.read(4 * LONGEST_MESSAGE + 8))
    if file is None:
        raise ConfigError("Standard input is not text. Pipe in the message itself.")
    return file.text.removesuffix("\n")
