"""Longrein runs LLM agents that you can leave alone."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longrein.agent import Agent
    from longrein.blocking import SyncRun
    from longrein.changes.documents import Documents, Store
    from longrein.changeset import ChangeSet
    from longrein.core.attachments import Attachment
    from longrein.core.errors import ConfigError, LongreinError, NotFoundError, RefusedError, StorageError, ToolError
    from longrein.core.policy import Policy, Role
    from longrein.core.rules import Rule
    from longrein.core.settings import Budget, Limits, PlanExec, Price, Sandbox
    from longrein.engine.hooks import Hook
    from longrein.models.providers import Model
    from longrein.run import Run
    from longrein.runtime import Runtime
    from longrein.snapshot import Approval
    from longrein.tools.define import Context, tool
    from longrein.tools.mcp.server import McpServer
    from longrein.tools.memory import Memory
    from longrein.tools.schedules import Schedules
    from longrein.tools.web.toolset import Web

__version__ = "0.1.0"
__all__ = [
    "Agent", "Approval", "Attachment", "Budget", "ChangeSet", "ConfigError", "Context", "Documents", "Hook", "Limits",
    "LongreinError", "McpServer", "Memory", "Model", "NotFoundError", "PlanExec", "Policy", "Price", "RefusedError",
    "Role", "Rule", "Run", "Runtime", "Sandbox", "Schedules", "StorageError", "Store", "SyncRun", "ToolError", "Web",
    "tool",
]  # fmt: skip

_HOMES = {
    "agent": ("Agent",),
    "blocking": ("SyncRun",),
    "changes.documents": ("Documents", "Store"),
    "changeset": ("ChangeSet",),
    "core.errors": ("ConfigError", "LongreinError", "NotFoundError", "RefusedError", "StorageError", "ToolError"),
    "core.policy": ("Policy", "Role"),
    "core.rules": ("Rule",),
    "core.settings": ("Budget", "Limits", "PlanExec", "Price", "Sandbox"),
    "engine.hooks": ("Hook",),
    "core.attachments": ("Attachment",),
    "models.providers": ("Model",),
    "run": ("Run",),
    "runtime": ("Runtime",),
    "snapshot": ("Approval",),
    "tools.define": ("Context", "tool"),
    "tools.mcp.server": ("McpServer",),
    "tools.web.toolset": ("Web",),
    "tools.memory": ("Memory",),
    "tools.schedules": ("Schedules",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that importing the package costs nothing."""
        for home, names in _HOMES.items():
            if name in names:
                return getattr(_load(home), name)
        raise AttributeError(f"module 'longrein' has no attribute {name!r}")

    def _load(home: str) -> object:
        """An import makes many objects and no garbage, so the collector would only slow it."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return import_module(f"longrein.{home}")
        finally:
            if collecting:
                gc.enable()

    def __dir__() -> list[str]:
        return __all__
