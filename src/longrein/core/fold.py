"""State is a fold of events: one small rule for each kind."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from longrein.core import events as ev
from longrein.core import staging
from longrein.core.modes import MODES
from longrein.core.state import MOVES, RunState, State
from longrein.core.values import Status, Tokens

E = TypeVar("E", bound=ev.Event)
Rule = Callable[[State, E, float], State]
RunRule = Callable[[RunState, E, float], RunState]

_RULES: dict[type[ev.Event], Rule[Any]] = dict(staging.RULES)


def fold(state: State, records: Iterable[ev.Record]) -> State:
    for seq, time, _, event in records:
        state = _RULES[type(event)](state, event, time)
        run = state.run
        if run and (memory := MODES[run.request.setup.mode].fold(run, event)) is not run.memory:
            run = run._replace(memory=memory)
        state = state._replace(seq=seq, run=run)
    return state


def extend(state: State, timed: Iterable[tuple[float, ev.Event]]) -> tuple[State, list[ev.Record]]:
    """Give new events their places after the state's last, and fold them."""
    records = []
    for time, event in timed:
        run = event.run if isinstance(event, _NAMES_ITS_RUN) else state.current.id
        records.append(ev.Record(state.seq + 1, time, run, event))
        state = fold(state, records[-1:])
    return state, records


_NAMES_ITS_RUN = (ev.RunQueued, ev.RunStarted, ev.RunCancelled, ev.Review)


def _rule(kind: type[E]) -> Callable[[Rule[E]], None]:
    return lambda rule: _RULES.update({kind: rule})


def _run_rule(kind: type[E]) -> Callable[[RunRule[E]], None]:
    """A rule that changes only the current run."""

    def register(rule: RunRule[E]) -> None:
        _RULES[kind] = lambda state, event, time: state._replace(run=rule(state.current, event, time))

    return register


def _move(run: RunState, status: Status) -> RunState:
    if status != run.status and status not in MOVES[run.status]:
        raise AssertionError(f"run {run.id} cannot go from {run.status} to {status}")
    return run._replace(status=status)


def _reopen(run: RunState, event: ev.UserReplied | ev.RunResumed) -> RunState:
    limits = event.limits.over(run.limits) if event.limits else run.limits
    run = _move(run, "queued")._replace(limits=limits, output=None, error=None)
    return run._replace(failures={}, model_failures=())


@_rule(ev.RunQueued)
def _queued(state: State, event: ev.RunQueued, time: float) -> State:
    return state._replace(queue=(*state.queue, RunState(event.run, event, event.limits, time, time)))


@_rule(ev.RunStarted)
def _started(state: State, event: ev.RunStarted, time: float) -> State:
    staged = state.staged
    run = _move(state.queue[0], "running")._replace(changeset=staged.id if staged else None)
    past = {**state.past, state.run.id: state.run} if state.run else state.past
    return staging.remind(state._replace(run=run, queue=state.queue[1:], past=past))


@_rule(ev.UserReplied)
def _replied(state: State, event: ev.UserReplied, time: float) -> State:
    run = _reopen(state.current, event)._replace(question=None, asked=time, replies=(), reply_due=True)
    return staging.remind(state._replace(run=run))


@_rule(ev.RunCancelled)
def _cancelled(state: State, event: ev.RunCancelled, time: float) -> State:
    run = state.find(event.run)
    assert run
    cancelled = _move(run, "cancelled")._replace(question=None, error=None)
    if run is state.run:
        return state._replace(run=cancelled)
    queue = tuple(other for other in state.queue if other is not run)
    return state._replace(queue=queue, past={**state.past, run.id: cancelled})


@_run_rule(ev.RunPaused)
def _paused(run: RunState, event: ev.RunPaused, time: float) -> RunState:
    return _move(run, "paused")


@_run_rule(ev.RunResumed)
def _resumed(run: RunState, event: ev.RunResumed, time: float) -> RunState:
    if run.status == "failed":
        return _reopen(run, event)._replace(replies=(), reply_due=True)
    if run.status == "paused":
        return _reopen(run, event)
    return run._replace(limits=event.limits.over(run.limits)) if event.limits else run


@_run_rule(ev.RunContinued)
def _continued(run: RunState, event: ev.RunContinued, time: float) -> RunState:
    over = run.timer and not run.timer.call and run.timer.until <= time
    return _move(run, "running")._replace(timer=None if over else run.timer)


@_run_rule(ev.RunParked)
def _parked(run: RunState, event: ev.RunParked, time: float) -> RunState:
    return _move(run, event.status)


@_run_rule(ev.RunEnded)
def _ended(run: RunState, event: ev.RunEnded, time: float) -> RunState:
    run = _move(run, event.status)._replace(question=None, answer=None, answer_results=(), timer=None)
    return run._replace(output=event.output, error=event.error, open_questions=event.open_questions)


@_rule(ev.PromptFixed)
def _prompt_fixed(state: State, event: ev.PromptFixed, time: float) -> State:
    return state._replace(prompt=event, date=event.date)


@_rule(ev.NoteAdded)
def _noted(state: State, event: ev.NoteAdded, time: float) -> State:
    if event.source == "date":
        return state._replace(date=event.text)
    if event.source == "changes":
        return state._replace(news=())
    return state._replace(run=state.current._replace(reply_due=True))


@_run_rule(ev.ModelCalled)
def _model_called(run: RunState, event: ev.ModelCalled, time: float) -> RunState:
    return run._replace(model_call=event, model_calls=event.number)


@_run_rule(ev.ModelReplied)
def _model_replied(run: RunState, event: ev.ModelReplied, time: float) -> RunState:
    had, used = run.tokens, event.tokens or Tokens()
    return run._replace(
        model_call=None,
        model_failures=(),
        turns=run.turns + 1,
        tokens=Tokens(input=had.input + used.input, cached=had.cached + used.cached, output=had.output + used.output),
        calls=event.calls,
        begun=(),
        replies=() if event.calls else (*run.replies, event),
        reply_due=bool(event.calls),
    )


@_run_rule(ev.ModelFailed)
def _model_failed(run: RunState, event: ev.ModelFailed, time: float) -> RunState:
    counted = () if event.kind == "interrupted" else (event,)
    return run._replace(model_call=None, model_failures=run.model_failures + counted)


@_run_rule(ev.CallAdded)
def _call_added(run: RunState, event: ev.CallAdded, time: float) -> RunState:
    return run._replace(calls=(event.call, *run.calls))


@_run_rule(ev.ToolStarted)
def _tool_started(run: RunState, event: ev.ToolStarted, time: float) -> RunState:
    counted = run.started is None and not run.calls[0].engine
    return run._replace(started=event, tool_calls=run.tool_calls + counted)


@_rule(ev.ToolFinished)
def _tool_finished(state: State, event: ev.ToolFinished, time: float) -> State:
    run = state.current
    call = run.calls[0]
    assert call.id == event.call, "calls are answered in their order"
    run = run._replace(calls=run.calls[1:], started=None, timer=None)
    if call.engine:
        run = run._replace(answer_results=(*run.answer_results, event))
    elif event.outcome in ("error", "refused"):
        run = _failed_again(run, call.name)
    elif event.outcome == "ok" and call.name in run.failures:
        run = run._replace(failures={**run.failures, call.name: 0})
    if event.whole:
        return state._replace(run=run, long_results={**state.long_results, call.id: event.whole})
    return state._replace(run=run)


def _failed_again(run: RunState, tool: str) -> RunState:
    return run._replace(failures={**run.failures, tool: run.failures.get(tool, 0) + 1})


def _deferred(run: RunState) -> RunState:
    """The call in flight, if any, has run and will be answered later."""
    return run._replace(started=None, begun=(*run.begun, run.started.call)) if run.started else run


@_run_rule(ev.QuestionAsked)
def _asked(run: RunState, event: ev.QuestionAsked, time: float) -> RunState:
    return run if run.status in ("cancelled", "failed") else run._replace(question=event.question)


@_run_rule(ev.TimerSet)
def _timer_set(run: RunState, event: ev.TimerSet, time: float) -> RunState:
    return _deferred(run)._replace(timer=event)


@_run_rule(ev.TasksChanged)
def _tasks_changed(run: RunState, event: ev.TasksChanged, time: float) -> RunState:
    return run._replace(tasks=event.tasks)


@_run_rule(ev.AnswerProposed)
def _proposed(run: RunState, event: ev.AnswerProposed, time: float) -> RunState:
    return _deferred(run)._replace(answer=event, answer_results=(), replies=())


@_run_rule(ev.AnswerChecked)
def _checked(run: RunState, event: ev.AnswerChecked, time: float) -> RunState:
    others = (check for check in run.checks if check.command != event.check.command)
    return run._replace(checks=(*others, event.check))


@_run_rule(ev.AnswerRejected)
def _rejected(run: RunState, event: ev.AnswerRejected, time: float) -> RunState:
    return _failed_again(run, "finish")._replace(answer=None, answer_results=())
