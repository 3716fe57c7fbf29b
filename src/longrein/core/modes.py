"""A mode is a pure policy over the one loop. It decides what comes next once nothing is pending."""

from collections.abc import Mapping
from typing import Protocol

from longrein.core import events as ev
from longrein.core.actions import Action, CallModel, write
from longrein.core.finishing import FINAL_ANSWER
from longrein.core.state import RunState

TYPED_ONLY = f"Text does not end this run. Give your answer by calling {FINAL_ANSWER}."


class Mode(Protocol):
    def fold(self, run: RunState, event: ev.Event) -> object:
        """The run's `memory` after this event."""

    def offers(self, run: RunState, tool: str) -> bool:
        """Whether the model may call this tool now."""

    def next(self, run: RunState) -> Action:
        """What to do when every call is answered and no answer is being checked."""


class React:
    """Call the model, run its calls, and again, until it answers."""

    def fold(self, run: RunState, event: ev.Event) -> object:
        return None

    def offers(self, run: RunState, tool: str) -> bool:
        return True

    def next(self, run: RunState) -> Action:
        if run.reply_due:
            return CallModel()
        text = "".join(reply.text for reply in run.replies)
        if run.request.setup.typed:
            return write(ev.AnswerRejected(), ev.NoteAdded(source="check", text=TYPED_ONLY))
        if run.request.setup.require_finish:
            return write(ev.QuestionAsked(question=text))
        return write(ev.AnswerProposed(text=text))


MODES: Mapping[str, Mode] = {"react": React()}
