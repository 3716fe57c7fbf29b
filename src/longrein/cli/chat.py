"""A conversation, one message after another."""

import secrets
import sys
from collections.abc import Iterator
from typing import Any

from longrein.blocking import block
from longrein.cli import agents
from longrein.cli.context import Cli
from longrein.cli.following import attend
from longrein.cli.options import AgentFlags, LimitFlags
from longrein.cli.output import Output, styled
from longrein.run import Run
from longrein.runtime import Runtime


def chat(cli: Cli, flags: AgentFlags, limits: LimitFlags) -> int:
    """Talk with an agent about a folder. Without a terminal, each line of input is a message."""
    agent = agents.for_new_run(cli, flags, limits.limits())
    setup = agent.setup()
    runtime = Runtime(cli.config.database, agents=[agent])
    conversation = flags.conversation or f"conv_{secrets.token_hex(8)}"
    place = f" in {setup.workspace}" if setup.workspace else ""
    cli.out.note(styled((f"{setup.model}{place}. Ctrl-C pauses a run, and Ctrl-D leaves.", "dim")))
    run: Run[Any] | None = None
    code = 0
    for message in _messages(cli.out):
        run = block(runtime.start(agent, message, conversation_id=conversation))
        code = attend(cli, runtime, run, chatting=True)
        if code == 130 and not cli.out.interactive:
            break
    if run:
        cli.out.note(styled((f"To go on later: {cli.command('chat', '--conversation', conversation)}", "dim")))
    cli.out.value(run and run.to_dict())
    return 0 if cli.out.interactive else code


def _messages(out: Output) -> Iterator[str]:
    if not out.interactive:
        lines = (line.decode(errors="replace").removeprefix("\ufeff").strip() for line in sys.stdin.buffer)
        yield from filter(None, lines)
        return
    from prompt_toolkit import PromptSession

    session: PromptSession[str] = PromptSession()
    while True:
        try:
            message = session.prompt("\n› ").strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if message in ("/exit", "/quit"):
            return
        if message:
            yield message
