"""Truthful results for work that was cut off, by a crash, a pause, a cancel or a new message."""

from longrein.core import events as ev
from longrein.core.actions import result
from longrein.core.state import ENDED, RunState
from longrein.core.values import Call

UNKNOWN = (
    "This call was interrupted while it ran, and its outcome is unknown: it may or may not have taken effect. "
    "It was not run again. Check before you repeat it."
)
UNKNOWN_COMMAND = " Edits that it had made to the workspace's files were not kept."
NOT_STARTED = "This call was not started: the run stopped before it."
CUT_SHORT = "This call was interrupted before it ended: the run stopped."


def interrupted(call: Call) -> ev.ToolFinished:
    return result(call, "interrupted", UNKNOWN + (UNKNOWN_COMMAND if call.name == "shell" else ""))


def loose_ends(run: RunState) -> list[ev.Event]:
    """What closes the run's open work. Valid only while nothing of it is really in flight."""
    events: list[ev.Event] = []
    if run.model_call:
        events.append(ev.ModelFailed(kind="interrupted", message="The call was cut off before its reply."))
    if run.status in ENDED:
        for call in run.calls:
            if run.started and run.started.call == call.id:
                events.append(interrupted(call))
            elif call.id in run.begun:
                events.append(result(call, "interrupted", CUT_SHORT))
            else:
                events.append(result(call, "skipped", NOT_STARTED))
    return events
