"""Whether a new run may start. All of this is checked before anything of it is stored."""

import logging
import sqlite3
import time
from collections.abc import Callable

from longrein.core import events as ev
from longrein.core.errors import RefusedError
from longrein.core.policy import ALL_AGENTS
from longrein.engine.definition import Definition
from longrein.engine.engine import Engine
from longrein.engine.kit import Kit, check_can_go_on
from longrein.engine.spawning import team_reserve
from longrein.journal import directory
from longrein.messages import Incoming


async def admit(
    engine: Engine, agent: Definition, conversation: str, new: ev.RunQueued, said: Incoming
) -> ev.RunQueued:
    """The message as it is to be stored."""
    policy, setup, owner = engine.policy(), new.setup, new.owner
    check_switches(engine, agent.name)
    if owner is not None and policy.knows(owner) and policy.role_name(owner) is None:
        raise RefusedError(
            f'The owner "{owner}" is disabled, or not among the policy\'s users. Add them.', code="forbidden"
        )
    endpoints = check_can_go_on(agent, setup, new.limits, policy.caps(owner, time.time()))
    said.check_for(endpoints[0])
    if unable := [model.name for model in agent.models if not model.tools]:
        if Kit(new.run, agent, setup, None).tools or setup.workspace or new.is_goal:
            raise RefusedError(
                f'The model "{unable[0]}" cannot call tools (tools = false), and this agent needs them. Use another.',
                code="no_tools",
            )
    workspace, team = None, setup.mode == "team"
    if setup.workspace and (team or (setup.sandbox and setup.sandbox.mode in ("overlay", "landlock"))):
        workspace = await engine.services.workspace(conversation, setup.workspace, setup.sandbox)
    if setup.notice:
        logging.getLogger("longrein").warning(setup.notice)
    if not team:
        return new
    reserve = team_reserve(Kit(new.run, agent, setup, workspace), policy, new)
    return new.model_copy(update={"reserve": reserve, "scope": new.run})


def check_switches(engine: Engine, agent: str) -> None:
    off = engine.policy().off
    for name, what in (ALL_AGENTS, "All agents are"), (agent, f'The agent "{agent}" is'):
        if name in off:
            raise RefusedError(f"{what} switched off: {off[name]}", code="switched_off")


def rate_check(engine: Engine, new: ev.RunQueued) -> Callable[[sqlite3.Connection], None] | None:
    """It runs in the appending transaction, so that starts at the same moment cannot pass the cap together."""
    role, owner = engine.policy().role_of(new.owner), new.owner
    if not (owner and role and (most := role.runs_per_hour)):
        return None
    return lambda db: directory.check_rate(db, owner, most, time.time())
