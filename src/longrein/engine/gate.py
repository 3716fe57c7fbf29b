"""The one gate. Every tool call, the engine's own too, passes these steps in this order."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from longrein.core import events as ev
from longrein.core.actions import result
from longrein.core.errors import ToolError
from longrein.core.text import suggest
from longrein.core.values import Call
from longrein.engine.kit import Kit
from longrein.engine.session import Session
from longrein.tools.define import Tool

Stop = Sequence[ev.Event]
"""What is written in place of starting the call."""

UNCONFINED = (
    "Commands cannot be confined on this machine ({reasons}), so this one was not run. "
    "The user can allow unconfined commands with --sandbox none."
)


@dataclass
class Passage:
    """A call on its way through the gate. Each step may fill in more."""

    session: Session
    kit: Kit
    call: Call
    tool: Tool = field(init=False)
    arguments: dict[str, Any] = field(init=False)


async def gate(passage: Passage) -> Stop | None:
    for step in _STEPS:
        if stop := await step(passage):
            return stop
    return None


async def _offered(passage: Passage) -> Stop | None:
    call, kit = passage.call, passage.kit
    offered = kit.tools if call.engine else kit.offered(passage.session.state)
    if call.name in offered:
        passage.tool = offered[call.name]
        return None
    choices = f"The tools are: {', '.join(offered)}." if offered else "You have no tools; answer in text."
    return [result(call, "refused", f'Unknown tool "{call.name}".{suggest(call.name, offered)} {choices}')]


async def _valid(passage: Passage) -> Stop | None:
    call = passage.call
    if call.fault:
        return [result(call, "error", f"This call was not run. {call.fault}")]
    try:
        passage.arguments = passage.tool.validate(json.loads(call.arguments))
    except ToolError as error:
        return [result(call, "error", str(error))]
    except Exception as error:  # a validator of the user's own
        return [result(call, "error", passage.kit.redact(f"Invalid arguments: {error!r}"))]
    return None


async def _confined(passage: Passage) -> Stop | None:
    workspace = passage.kit.workspace
    if workspace and workspace.unconfined_unasked and passage.call.name == "shell":
        return [result(passage.call, "refused", UNCONFINED.format(reasons="; ".join(workspace.passed_over)))]
    return None


_STEPS: tuple[Callable[[Passage], Awaitable[Stop | None]], ...] = (_offered, _valid, _confined)
