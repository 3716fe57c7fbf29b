"""What it takes to work on one run: its model, tools, workspace and system prompt."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from longrein.core.history import ToolSpec
from longrein.core.modes import MODES
from longrein.core.state import State
from longrein.core.values import Setup
from longrein.engine.definition import Definition
from longrein.engine.prompts import system_prompt
from longrein.models import chat, providers
from longrein.tools import control
from longrein.tools.define import Tool

if TYPE_CHECKING:
    from longrein.sandbox.workspace import Workspace


def endpoint_for(agent: Definition, setup: Setup) -> providers.Endpoint:
    """A run keeps its model. The agent's address and key count only while it still names that model."""
    if agent.model == setup.model:
        return providers.resolve(setup.model, agent.base_url or setup.base_url, agent.api_key, agent.max_output)
    key = agent.api_key if (agent.base_url or "").rstrip("/") == setup.base_url else None
    return providers.resolve(setup.model, setup.base_url, key)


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

    def offered(self, state: State) -> dict[str, Tool]:
        run = state.current
        mode = MODES[run.request.setup.mode]
        tools = {control.read_result.name: control.read_result} if state.long_results else {}
        return {name: tool for name, tool in (self.tools | tools).items() if mode.offers(run, name)}

    def system(self, date: str) -> str:
        return self.redact(system_prompt(self.agent, self.setup, self.workspace, self.tools, date))

    def fingerprint(self, specs: Sequence[ToolSpec]) -> str:
        """Differs when the request's prefix would, apart from the date."""
        names = tuple(spec.name for spec in specs)
        if names not in self._fingerprints:
            parts = [self.setup.model, self.system(""), [[s.name, s.description, s.parameters] for s in specs]]
            self._fingerprints[names] = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
        return self._fingerprints[names]
