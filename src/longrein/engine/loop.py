"""The one loop. Every run, of every mode and door, and every recovery, goes through it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from longrein.core import events as ev
from longrein.core.actions import Action, CallModel, CallTool, Compact, Consult, Gather, Rest, Sleep, Spawn, Write
from longrein.core.decide import next_action
from longrein.core.state import State
from longrein.engine.asides import prepare_compaction, prepare_consult
from longrein.engine.gathering import prepare_gather
from longrein.engine.model_call import prepare_model_call
from longrein.engine.session import Session, Step
from longrein.engine.spawning import prepare_spawn
from longrein.engine.tool_call import prepare_tool_call


async def drive(session: Session, wanted: Callable[[State, Action], bool]) -> None:
    """Work until the conversation rests, or its next action is not `wanted` of this driver.

    A commit holds the last effect's results and the next effect's intent. If a command came in
    first, the results are kept, the intent is dropped, and the next action is chosen again.
    """
    while True:
        action = next_action(session.state, time.time())
        if isinstance(action, Rest) or not wanted(session.state, action):
            if await session.commit(release=True):
                return
            continue
        step = await _PREPARE[type(action)](session, action)
        session.intend(step.intent)
        if step.effect and await session.commit():
            session.record(await session.perform(step))


async def _write(session: Session, action: Write) -> Step:
    return Step(action.events)


async def _sleep(session: Session, action: Sleep) -> Step:
    return Step((), lambda: asyncio.sleep(action.until - time.time(), list[ev.Event]()), repeatable=True)


_PREPARE: Mapping[type, Callable[[Session, Any], Awaitable[Step]]] = {
    CallModel: prepare_model_call,
    Compact: prepare_compaction,
    Consult: prepare_consult,
    CallTool: prepare_tool_call,
    Spawn: prepare_spawn,
    Gather: prepare_gather,
    Write: _write,
    Sleep: _sleep,
}
