"""The model's view of the journal: a list of messages that only grows at its end."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import JsonValue

from longrein.core import events as ev
from longrein.core.values import Call

NO_REPLY = "[This request was interrupted before I replied.]"
NO_OUTPUT = "(no output)"


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[tuple[str, Call], ...] = ()
    """Each with the id that it has on the wire."""
    answers: str | None = None
    """The wire id of the call that this result answers."""
    failed: bool = False
    model: str | None = None
    reasoning: dict[str, JsonValue] | None = None


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, JsonValue]


@dataclass
class History:
    messages: list[Message] = field(default_factory=list)
    _goals: dict[str, str] = field(default_factory=dict)
    _unanswered: dict[str, str] = field(default_factory=dict)
    _wire_ids: set[str] = field(default_factory=set)
    _model: str | None = None

    def add(self, event: ev.Event) -> None:
        match event:
            case ev.ModelCalled():
                self._model = event.model
            case ev.ModelReplied() if event.calls or event.text.strip():
                calls = tuple((self._wire_id(call), call) for call in event.calls)
                message = Message("assistant", event.text, calls, model=self._model, reasoning=event.reasoning)
                self.messages.append(message)
            case ev.ToolFinished() if event.call in self._unanswered:
                text = event.text if event.text.strip() else NO_OUTPUT
                wire_id = self._unanswered.pop(event.call)
                self.messages.append(Message("tool", text, answers=wire_id, failed=event.outcome != "ok"))
            case ev.RunQueued():
                self._goals[event.run] = event.goal
            case ev.RunStarted():
                if self.messages and self.messages[-1].role == "user":
                    self.messages.append(Message("assistant", NO_REPLY))
                self.messages.append(Message("user", self._goals.pop(event.run)))
            case ev.UserReplied() | ev.SteerDelivered(call=None):
                self.messages.append(Message("user", event.text))
            case ev.NoteAdded():
                self.messages.append(Message("user", f'<context source="{event.source}">\n{event.text}\n</context>'))

    def _wire_id(self, call: Call) -> str:
        """The provider's own id where that is unique, since some providers check their format."""
        wire_id = call.provider_id if call.provider_id and call.provider_id not in self._wire_ids else call.id
        self._wire_ids.add(wire_id)
        self._unanswered[call.id] = wire_id
        return wire_id
