"""Everything that can happen in a conversation. The journal is a list of these and nothing else.

Anyone may append a `Command`. Every other event is progress, which only the conversation's holder
appends. `type`, field names and defaults are the stored format. `public` lists the fields that hold
no content, and so appear in the timeline.
"""

import re
from typing import ClassVar, Literal, NamedTuple

from pydantic import JsonValue

from longrein.core.settings import Limits
from longrein.core.values import Call, Check, Entry, Failure, Finding, Outcome, Setup, Task, Tokens, Value

EVENTS: dict[str, type["Event"]] = {}


class Event(Value):
    type: ClassVar[str]
    public: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.type = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        EVENTS[cls.type] = cls


class Record(NamedTuple):
    """An event in its place in a conversation."""

    seq: int
    time: float
    run: str
    event: Event


# Commands


class Command(Event):
    public: ClassVar[tuple[str, ...]] = ("by",)
    by: str | None = None


class RunQueued(Command):
    """A message that starts a run."""

    run: str
    goal: str
    setup: Setup
    limits: Limits
    owner: str | None = None
    context: JsonValue = None
    client_driven: bool = False


class UserReplied(Command):
    text: str
    limits: Limits | None = None


class RunPaused(Command):
    pass


class RunResumed(Command):
    limits: Limits | None = None


class RunCancelled(Command):
    run: str


# A run's course


class RunStarted(Event):
    run: str


class RunContinued(Event):
    """A driver took the run up again: after a wait, a person's answer, a pause or a crash."""


class RunParked(Event):
    public = ("status",)
    status: Literal["waiting", "needs_input", "needs_approval"]


class RunEnded(Event):
    public = ("status", "latency")
    status: Literal["done", "awaiting_review", "failed"]
    output: str | None = None
    error: Failure | None = None
    open_questions: tuple[str, ...] = ()
    latency: float = 0
    """Seconds from the user's last message to this end."""


# The model


class PromptFixed(Event):
    """The system prompt and tools from here on. A second one rewrites the request's prefix."""

    system: str
    """A blob's hash."""
    fingerprint: str
    date: str


class NoteAdded(Event):
    """Context from the host: the model sees it, and the transcript does not."""

    public = ("source",)
    source: str
    text: str


class ModelCalled(Event):
    public = ("number", "model")
    number: int
    model: str


class ModelReplied(Event):
    public = ("stop", "tokens")
    text: str = ""
    calls: tuple[Call, ...] = ()
    stop: Literal["end", "length", "filter"] = "end"
    tokens: Tokens | None = None
    reasoning: dict[str, JsonValue] | None = None
    """The provider's own fields, replayed only to the model that made them."""


class ModelFailed(Event):
    public = ("kind", "retry_at")
    kind: str
    message: str
    retry_at: float | None = None
    """When to try again; `None` if that would not help."""


# Tools


class CallAdded(Event):
    """A call of the engine's own, such as a verification command."""

    call: Call


class ToolStarted(Event):
    public = ("call", "tool")
    call: str
    tool: str
    idempotent: bool = False


class ToolFinished(Event):
    public = ("call", "tool", "outcome")
    call: str
    tool: str
    text: str
    outcome: Outcome = "ok"
    whole: str | None = None
    """The blob with the whole result, where `text` is only its head and tail."""


class QuestionAsked(Event):
    question: str


class TimerSet(Event):
    public = ("until",)
    until: float
    call: str | None = None
    """The call that is answered when the time is up."""


class TasksChanged(Event):
    tasks: tuple[Task, ...]


class AnswerProposed(Event):
    """The model says that it is done. The run ends once the checks agree."""

    text: str
    call: str | None = None
    verification: str | None = None
    open_questions: tuple[str, ...] = ()


class AnswerChecked(Event):
    check: Check


class AnswerRejected(Event):
    pass


# Staged changes


class SandboxChosen(Event):
    """The form in which this run's commands are confined from here on."""

    public = ("kind", "network")
    kind: Literal["overlay", "landlock", "none"]
    network: bool = False
    passed_over: tuple[str, ...] = ()
    """Why each stronger form is not in force."""
    readable_secrets: tuple[str, ...] = ()


class FileSeen(Event):
    """The model read this version of a file."""

    key: str
    hash: str


class ChangesStaged(Event):
    public = ("changeset",)
    changeset: str
    entries: tuple[Entry, ...] = ()
    dropped: tuple[str, ...] = ()
    """Keys that are as in the target again."""


class FilesLeft(Event):
    """What commands changed in the view that will not be applied, each with the reason."""

    files: dict[str, str]


class ChangesValidated(Event):
    findings: tuple[Finding, ...] = ()


class Review(Event):
    """Something a person did to a change set."""

    public: ClassVar[tuple[str, ...]] = ("changeset", "by")
    run: str
    changeset: str
    by: str | None = None


class ChangesRefreshed(Review):
    entries: tuple[Entry, ...] = ()
    dropped: tuple[str, ...] = ()


class WriteStarted(Review):
    """The intent to apply entries to the target, or to undo the last apply."""

    public = ("changeset", "by", "undo")
    entries: tuple[Entry, ...]
    undo: bool = False
    token: str
    layout: dict[str, int]
    """What the target needs, beyond the entries, to put itself back: a folder's subfolders."""


class WriteAbandoned(Review):
    reason: str


class ChangesApplied(Review):
    pass


class ChangesUndone(Review):
    pass


class ChangesDiscarded(Review):
    pass
