"""What it takes to work on one run: its model, tools, workspace and system prompt."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from longrein.core.errors import ConfigError, ToolError
from longrein.core.history import ToolSpec
from longrein.core.modes import MODES
from longrein.core.policy import Policy
from longrein.core.settings import Limits
from longrein.core.state import State
from longrein.core.values import Setup
from longrein.engine.definition import Definition, existing_folder
from longrein.engine.hooks import guard
from longrein.engine.prompts import system_prompt
from longrein.journal.ledger import Caps
from longrein.models import chat, prices, providers
from longrein.tools import control
from longrein.tools.define import Context, Tool
from longrein.tools.host import Host, Result

if TYPE_CHECKING:
    from longrein.sandbox.workspace import Workspace


def endpoint_for(agent: Definition, setup: Setup) -> providers.Endpoint:
    """A run keeps its model. The agent's settings for one count only while it still names that model."""
    same = agent.model == setup.model
    key = agent.api_key if same or (agent.base_url or "").rstrip("/") == setup.base_url else None
    if setup.own_key and not key and not same:
        raise ConfigError(
            f'This run uses "{setup.model}" with a key of its own. Resume it with its own agent.', code="no_key"
        )
    endpoint = providers.resolve(setup.model, (same and agent.base_url) or setup.base_url, key)
    described = ("price", "max_output", "context_window")
    return replace(endpoint, **{name: (same and getattr(agent, name)) or getattr(setup, name) for name in described})


def require_price(model: str, limits: Limits, caps: Caps) -> None:
    """For a model that has none: an unknown price is not zero, so no limit of money could hold."""
    if setting := "limits.cost" if limits.cost else next((name for _, name in caps.values()), None):
        raise ConfigError(
            f'{setting} is set, but no price is known for "{model}". '
            f'Add [models."{model}"].price, or Agent(price=...), in dollars for a million tokens.',
            code="no_price",
        )


def check_can_go_on(agent: Definition, setup: Setup, limits: Limits, caps: Caps) -> None:
    """Raise now what would stop the run later, before anything is stored."""
    endpoint = endpoint_for(agent, setup)
    if prices.price_of(endpoint, time.time()) is None:
        require_price(setup.model, limits, caps)
    if setup.workspace:
        existing_folder(setup.workspace)


@dataclass
class Kit:
    run_id: str
    agent: Definition
    setup: Setup
    workspace: "Workspace | None"
    encoder: tuple[str, chat.Encoder] | None = None
    """With the fingerprint of the prefix that it has encoded."""
    _fingerprints: dict[tuple[str, ...], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.endpoint = endpoint_for(self.agent, self.setup)
        self.redact = providers.Redactor(self.endpoint.key, self.agent.api_key)
        self.tools = self.agent.toolbox(self.workspace is not None, self.setup.require_finish)
        self.window = prices.window_of(self.endpoint)
        self.before_hooks = [hook.before_tool for hook in self.agent.hooks if hook.before_tool]
        self.has_guards = bool(self.before_hooks) or any(
            callable(t.approval) or t.resources for t in self.tools.values()
        )

    @cached_property
    def checks(self) -> dict[str, Tool]:
        """The tools with which the engine checks an answer."""

        async def check_answer(host: Host, context: Context[object]) -> Result:
            answer = host.state.current.answer
            assert answer
            for hook in self.agent.hooks:
                if hook.on_stop and await guard(hook.on_stop, answer.text, context) is not None:
                    raise ToolError("Blocked, because a hook returned a value. It must return None, or raise to block.")
            return Result("The hooks agree.")

        return self.tools | {"check_answer": Tool(check_answer, idempotent=True)}

    def offered(self, state: State, policy: Policy) -> dict[str, Tool]:
        run = state.current
        mode, withheld = MODES[run.request.setup.mode], self.withheld(state, policy)
        tools = {control.read_result.name: control.read_result} if state.long_results else {}
        return {
            name: tool for name, tool in (self.tools | tools).items() if name not in withheld and mode.offers(run, name)
        }

    def withheld(self, state: State, policy: Policy) -> tuple[str, ...]:
        """The tools for which the run's owner lacks the right."""
        role = policy.role_of(state.current.request.owner)
        return (
            tuple(n for n, tool in self.tools.items() if tool.right and tool.right not in role.rights) if role else ()
        )

    def usual_cap(self, input_tokens: int) -> int:
        """Some servers refuse a cap that would not fit the window beside the input."""
        most = self.endpoint.profile.max_output
        return (
            min(most, self.window // 2, max(self.window - input_tokens, self.window // 16)) or 1
            if self.window
            else most
        )

    def system(self, date: str, withheld: Sequence[str]) -> str:
        rights = sorted({self.tools[name].right or "" for name in withheld})
        return self.redact(system_prompt(self.agent, self.setup, self.workspace, self.tools, rights, date))

    def fingerprint(self, specs: Sequence[ToolSpec], withheld: Sequence[str]) -> str:
        """Differs when the request's prefix would, apart from the date."""
        names = tuple(spec.name for spec in specs)
        if names not in self._fingerprints:
            parts = [
                self.setup.model,
                self.system("", withheld),
                [[s.name, s.description, s.parameters] for s in specs],
            ]
            self._fingerprints[names] = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
        return self._fingerprints[names]
