"""For a process that stays: finds the conversations that are due, whoever stored their work or left it unfinished."""

import asyncio
import logging
import time
from collections.abc import Callable

from longrein.core.decide import next_up
from longrein.core.errors import LongreinError
from longrein.core.state import RunState
from longrein.engine.dispatch import Dispatcher
from longrein.engine.services import Services

SWEEP_SECONDS = 0.25
PASSED_SECONDS = 15.0
"""How long a conversation is left alone that is another program's, or that could not be driven."""

log = logging.getLogger("longrein")


async def sweep(services: Services, dispatcher: Dispatcher, ours: Callable[[RunState], bool]) -> None:
    dispatcher.swept = True
    passed: dict[str, float] = {}
    while True:
        try:
            await services.journal.read_directory()
            due = await services.journal.due(time.time(), lambda conversation: conversation not in dispatcher)
            now = time.monotonic()
            passed = {id: when for id, when in passed.items() if now - when < PASSED_SECONDS}
            for conversation in due:
                failed = dispatcher.faults.get(conversation)
                if conversation in passed or (failed and now - failed[0] < PASSED_SECONDS):
                    continue
                try:
                    state = await services.journal.state(conversation)
                    if (run := next_up(state) or state.run) and ours(run):
                        services.agent(run)
                        dispatcher.nudge(conversation, run.id, state)
                    else:
                        passed[conversation] = now
                except LongreinError as error:
                    dispatcher.faults[conversation] = now, str(error)
        except LongreinError as error:
            log.warning("Runs that are due cannot be looked for. %s", error)
            await asyncio.sleep(2)
        await asyncio.sleep(SWEEP_SECONDS)
