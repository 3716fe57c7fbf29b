"""The closed set of things that the loop can be asked to do."""

from dataclasses import dataclass

from longrein.core import events as ev
from longrein.core.state import RunState
from longrein.core.values import Call, Failure, Outcome


@dataclass(frozen=True, slots=True)
class CallModel:
    pass


@dataclass(frozen=True, slots=True)
class Compact:
    """Call the model for a summary of the old turns."""


@dataclass(frozen=True, slots=True)
class CallTool:
    call: Call


@dataclass(frozen=True, slots=True)
class Sleep:
    """A wait so short that the driver keeps its hold."""

    until: float


@dataclass(frozen=True, slots=True)
class Write:
    """Append events that need no effect: starting, parking and ending are all of this kind."""

    events: tuple[ev.Event, ...]


@dataclass(frozen=True, slots=True)
class Rest:
    """Let go of the conversation, until a time or until a command comes."""

    until: float | None = None


Action = CallModel | Compact | CallTool | Sleep | Write | Rest


def write(*events: ev.Event) -> Write:
    return Write(events)


def result(call: Call, outcome: Outcome, text: str) -> ev.ToolFinished:
    return ev.ToolFinished(call=call.id, tool=call.name, text=text, outcome=outcome)


def failure(run: RunState, now: float, code: str, message: str) -> ev.RunEnded:
    return ev.RunEnded(status="failed", error=Failure(code=code, message=message), latency=round(now - run.asked, 3))
