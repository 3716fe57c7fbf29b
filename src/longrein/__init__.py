"""Longrein runs LLM agents that you can leave alone."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longrein.agent import Agent
    from longrein.blocking import SyncRun
    from longrein.changeset import ChangeSet
    from longrein.core.errors import ConfigError, LongreinError, NotFoundError, RefusedError, StorageError, ToolError
    from longrein.core.settings import Limits, Sandbox
    from longrein.run import Run
    from longrein.runtime import Runtime
    from longrein.tools.define import Context, tool

__version__ = "0.1.0"
__all__ = [
    "Agent", "ChangeSet", "ConfigError", "Context", "Limits", "LongreinError", "NotFoundError", "RefusedError",
    "Run", "Runtime", "Sandbox", "StorageError", "SyncRun", "ToolError", "tool",
]  # fmt: skip

_HOMES = {
    "Agent": "agent",
    "ChangeSet": "changeset",
    "Context": "tools.define",
    "Limits": "core.settings",
    "Run": "run",
    "Runtime": "runtime",
    "Sandbox": "core.settings",
    "SyncRun": "blocking",
    "tool": "tools.define",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that importing the package costs nothing."""
        if name not in __all__:
            raise AttributeError(f"module 'longrein' has no attribute {name!r}")
        return getattr(import_module(f"longrein.{_HOMES.get(name, 'core.errors')}"), name)

    def __dir__() -> list[str]:
        return __all__
