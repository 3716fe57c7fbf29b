"""State is a fold of events: one small rule for each kind."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from longrein.core import approvals, children, compaction, goals, limits, spending, staging
from longrein.core import events as ev
from longrein.core.history import NO_REPLY
from longrein.core.modes import mode_of
from longrein.core.state import RunState, Size, State
from longrein.core.values import FINAL_ANSWER, File, Goal

E = TypeVar("E", bound=ev.Event)
Rule = Callable[[State, E, float], State]
RunRule = Callable[[RunState, E, float], RunState]

_RULES: dict[type[ev.Event], Rule[Any]] = {**staging.RULES, **approvals.RULES, **children.RULES, **goals.RULES}
_RULES |= dict.fromkeys(
    (ev.ConversationTitled, ev.PhaseChanged, ev.AttemptJudged, ev.IntentsAdded, ev.ClaimDeferred),
    lambda state, event, time: state,
)  # these are for the run's mode or for a table
PATIENT_WAIT = 10
"""After a wait of this many seconds, asking the same thing again is polling and not a loop."""


def fold(state: State, records: Iterable[ev.Record]) -> State:
    for seq, time, _, event in records:
        before, state = state.run, _RULES[type(event)](state, event, time)
        run = state.run
        if run and before and run.id == before.id:
            run = spending.timed(before, run, event, time)
        if run and (memory := mode_of(run).fold(run, event)) is not run.memory:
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


_NAMES_ITS_RUN = (
    ev.ChildChanged,
    ev.ChildEnded,
    ev.RunQueued,
    ev.RunStarted,
    ev.RunCancelled,
    ev.RunSteered,
    ev.ApprovalDecided,
    ev.Review,
)


def _rule(kind: type[E]) -> Callable[[Rule[E]], None]:
    return lambda rule: _RULES.update({kind: rule})


def _run_rule(kind: type[E]) -> Callable[[RunRule[E]], None]:
    """A rule that changes only the current run."""

    def register(rule: RunRule[E]) -> None:
        _RULES[kind] = lambda state, event, time: state._replace(run=rule(state.current, event, time))

    return register


def _reopen(run: RunState, event: ev.UserReplied | ev.RunResumed) -> RunState:
    raised = event.limits.over(run.limits) if event.limits else run.limits
    run = run.moved("queued")._replace(limits=raised, output=None, error=None, spend=run.spend._replace(overrun=None))
    retrying = tuple(failed for failed in run.model_failures[-1:] if failed.retry_at)  # never early, even so
    return run._replace(
        route=run.route if retrying else 0,
        asleep=False,
        failures={},
        model_failures=retrying,
        poor_replies=0,
        recent=(),
        warned=False,
    )


def _said(state: State, text: str, files: Sequence[File] = ()) -> State:
    return state._replace(size=spending.grown(state.size, text, files=files))


def _typed(state: State, run: RunState, text: str, by: str | None) -> State:
    """Only the owner's own words open what is private, and not those of an admin who drives the run."""
    owner = run.request.owner
    return state._replace(typed=(*state.typed, text)) if None in (by, owner) or by == owner else state


@_rule(ev.RunQueued)
def _queued(state: State, event: ev.RunQueued, time: float) -> State:
    run = RunState(
        event.run, event, event.limits, time, time, keeps=event.reserve.last_round if event.reserve else None
    )
    if event.is_follow_up and event.kin and (parent := state.find(event.kin.run)):
        run = run._replace(round_began=parent.round_began - parent.turns)  # or a chain of them might never end
    if event.is_goal:
        run = run._replace(goals=(Goal(id=1, text=event.goal),))
    return state._replace(queue=(*state.queue, run))


@_rule(ev.RunStarted)
def _started(state: State, event: ev.RunStarted, time: float) -> State:
    request = state.queue[0].request
    if request.delegated:
        state = staging.from_snapshot(state, children.derived_id("cs", request.run), request.snapshot)
    staged = state.staged
    run = state.queue[0].moved("running")._replace(changeset=staged.id if staged else None)
    unheard = state.run.steers if state.run and state.run.status != "cancelled" else ()
    run = run._replace(clock=time, steers=unheard + run.steers)
    past = {**state.past, state.run.id: state.run} if state.run else state.past
    state = state._replace(run=run, queue=state.queue[1:], past=past, size=spending.grown(state.size, NO_REPLY))
    if request.briefing:
        state = state._replace(size=spending.grown(state.size, request.briefing, 2 * spending.MESSAGE_FRAMING))
    if request.kin or request.cause:  # no person typed it, so it opens nothing that is private
        return state._replace(size=spending.grown(state.size, request.goal, files=request.files))
    return staging.remind(_said(_typed(state, run, request.goal, request.by), request.goal, request.files))


@_rule(ev.UserReplied)
def _replied(state: State, event: ev.UserReplied, time: float) -> State:
    run = _reopen(state.current, event)._replace(question=None, asked=time, replies=(), reply_due=True, rounds=0)
    state = _typed(state._replace(run=run), run, event.text, event.by)
    return staging.remind(_said(state, event.text, event.files))


@_rule(ev.RunSteered)
def _steered(state: State, event: ev.RunSteered, time: float) -> State:
    def steered(run: RunState) -> RunState:
        if run.id != event.run:
            return run
        timer = run.timer.model_copy(update={"until": time}) if run.timer and run.timer.call else run.timer
        return run.woken()._replace(steers=(*run.steers, event.text), timer=timer)

    state = _typed(state, state.find(event.run) or state.current, event.text, event.by)
    return state._replace(run=state.run and steered(state.run), queue=tuple(map(steered, state.queue)))


@_rule(ev.SteerDelivered)
def _steer_delivered(state: State, event: ev.SteerDelivered, time: float) -> State:
    run = state.current._replace(steers=state.current.steers[1:], replies=(), reply_due=True, recent=(), warned=False)
    return _said(state._replace(run=run), event.text)


@_rule(ev.RunCancelled)
def _cancelled(state: State, event: ev.RunCancelled, time: float) -> State:
    run = state.find(event.run)
    assert run
    cancelled = run.moved("cancelled")._replace(question=None, error=None)
    if run is state.run:
        return approvals.closed(state._replace(run=cancelled), run.id)
    queue = tuple(other for other in state.queue if other is not run)
    return state._replace(queue=queue, past={**state.past, run.id: cancelled})


@_run_rule(ev.Warned)
def _warned(run: RunState, event: ev.Warned, time: float) -> RunState:
    return run._replace(warnings=(*run.warnings, event.text))


@_run_rule(ev.RunPaused)
def _paused(run: RunState, event: ev.RunPaused, time: float) -> RunState:
    return run.moved("paused")


@_run_rule(ev.RunResumed)
def _resumed(run: RunState, event: ev.RunResumed, time: float) -> RunState:
    if run.ending and event.limits:  # if the new limits are reached too, it winds up afresh
        run = run._replace(ending=None, last_round=None, replies=(), reply_due=True)
    if run.status == "failed" and run.told_to_stop:
        return _reopen(run, event)._replace(replies=(), reply_due=True, rounds=0)
    if run.status in ("failed", "paused", "needs_approval"):
        return _reopen(run, event)
    return run._replace(limits=event.limits.over(run.limits), asleep=False) if event.limits else run


@_run_rule(ev.RunContinued)
def _continued(run: RunState, event: ev.RunContinued, time: float) -> RunState:
    if run.status not in ("queued", "running", "waiting", "needs_approval"):  # a command was quicker than the driver
        return run
    over = run.timer and not run.timer.call and run.timer.until <= time
    return run.moved("running")._replace(timer=None if over else run.timer, asleep=False)


@_run_rule(ev.RunParked)
def _parked(run: RunState, event: ev.RunParked, time: float) -> RunState:
    return run.moved(event.status)._replace(parked_until=event.until, asleep=event.on_children)


@_run_rule(ev.LimitReached)
def _limit_reached(run: RunState, event: ev.LimitReached, time: float) -> RunState:
    if run.ending:  # not even the last turn is affordable
        return run._replace(last_turn_taken=True)
    run = run._replace(inherited_limit=event.inherited)
    return run._replace(
        ending=event, told_to_stop=True, timer=None, answer_results=(), last_checked=False, last_turn_taken=False
    )


@_rule(ev.RunEnded)
def _ended(state: State, event: ev.RunEnded, time: float) -> State:
    run = state.current
    run = run.moved(event.status)._replace(summary=(run.turns, event.output) if run.ending else run.summary)
    answered = event.error is None and (run.answer is not None or (run.answered and run.output is not None))
    run = run._replace(answered=answered, question=None, answer=None, answer_results=(), timer=None, ending=None)
    run = (goals.all_met(run) if answered else run)._replace(last_round=None, asleep=False, ended=time)
    state = state._replace(
        run=run._replace(output=event.output, error=event.error, open_questions=event.open_questions)
    )
    return approvals.closed(state, run.id) if event.error and event.error.code == "interrupted" else state


@_rule(ev.LastRoundBegan)
def _last_round_began(state: State, event: ev.LastRoundBegan, time: float) -> State:
    run = state.current
    size = spending.grown(spending.grown(Size(), run.request.goal, files=run.request.files), event.note)
    run = run._replace(last_round=run.turns, replies=(), model_failures=())
    return state._replace(run=run, size=size._replace(growth=0), prompt=None, compaction_due=False)


@_rule(ev.PromptFixed)
def _prompt_fixed(state: State, event: ev.PromptFixed, time: float) -> State:
    size = state.size._replace(bound=state.size.history + event.size, counted=0)
    return state._replace(prompt=event, date=event.date, size=size)


@_run_rule(ev.AddressChanged)
def _address_changed(run: RunState, event: ev.AddressChanged, time: float) -> RunState:
    routes = list(run.request.setup.routes)
    routes[event.route] = routes[event.route].model_copy(update={"base_url": event.base_url})
    setup = run.request.setup.model_copy(update={"routes": tuple(routes)})
    return run._replace(request=run.request.model_copy(update={"setup": setup}))


@_rule(ev.NoteAdded)
def _noted(state: State, event: ev.NoteAdded, time: float) -> State:
    state, run = (
        state._replace(size=spending.grown(state.size, event.text, 2 * spending.MESSAGE_FRAMING)),
        state.current,
    )
    match event.source:
        case "date":
            return state._replace(date=event.text)
        case "changes":
            return state._replace(news=())
        case "approvals":
            return state._replace(decisions=())
        case "goal":
            return state._replace(run=run._replace(goals_untold=False, replies=(), reply_due=True))
        case "loop":
            return state._replace(run=run._replace(warned=True))
        case "limit" | "resumed":
            return state._replace(run=run._replace(told_to_stop=event.source == "limit"))
    return state._replace(run=run._replace(reply_due=True))


@_run_rule(ev.ModelCalled)
def _model_called(run: RunState, event: ev.ModelCalled, time: float) -> RunState:
    last = run.on_last_word
    return run._replace(model_call=event, model_calls=event.number, waits=0, heard_at=0, last_turn_taken=last)


@_rule(ev.ModelReplied)
def _model_replied(state: State, event: ev.ModelReplied, time: float) -> State:
    run = state.current
    assert run.model_call
    spend = spending.settled(run.spend, run.model_call, event, time - run.clock)
    if event.aside:  # the overflows stay, so that a compaction which did not help is not repeated for ever
        overflows = tuple(failed for failed in run.model_failures if failed.kind == "overflow")
        return state._replace(run=run._replace(model_call=None, model_failures=overflows, spend=spend))
    run = run._replace(
        model_call=None,
        model_failures=(),
        turns=run.turns + 1,
        spend=spend,
        calls=event.calls,
        begun=(),
        failed_now=(),
        poor_replies=0 if event.calls or (event.stop == "end" and event.text.strip()) else run.poor_replies + 1,
        replies=() if event.calls else (*run.replies, event),
        reply_due=bool(event.calls),
    )
    if run.ending:
        earlier = run.summary[1] if run.last_round is not None and run.summary[0] > run.last_round else None
        run = run._replace(summary=(run.turns, limits.summary_of(event) or earlier))
    return state._replace(run=run, size=spending.replied(state.size, event))


@_rule(ev.ModelFailed)
def _model_failed(state: State, event: ev.ModelFailed, time: float) -> State:
    run = state.current
    assert run.model_call
    model, spend = run.model_call.model, spending.settled(run.spend, run.model_call, event, 0)
    run = run._replace(model_call=None, spend=spend, failed_cap=run.model_call.max_output)
    if event.kind != "interrupted":
        run = run._replace(model_failures=(*run.model_failures, event), route=event.next_route)
    if event.kind == "overflow" and event.retry_at and event.next_route == event.route:
        window = event.window or state.windows.get(model) or compaction.estimate(state.size)
        return state._replace(run=run, compaction_due=True, windows={**state.windows, model: window})
    return state._replace(run=run)


@_rule(ev.CompactionRequested)
def _compaction_requested(state: State, event: ev.CompactionRequested, time: float) -> State:
    return state._replace(compaction_due=True)


@_rule(ev.CompactionNeeded)
def _compaction_needed(state: State, event: ev.CompactionNeeded, time: float) -> State:
    return state._replace(compaction_due=True)


@_rule(ev.CompactionSkipped)
def _compaction_skipped(state: State, event: ev.CompactionSkipped, time: float) -> State:
    run = state.current if event.next_route is None else state.current._replace(route=event.next_route)
    return state._replace(run=run, compaction_due=False, compacted=state.size.history)


@_rule(ev.HistoryCompacted)
def _compacted(state: State, event: ev.HistoryCompacted, time: float) -> State:
    size = Size(event.size, event.size + (state.prompt.size if state.prompt else 0))
    return state._replace(size=size, compaction_due=False, compacted=event.size)


@_run_rule(ev.CallAdded)
def _call_added(run: RunState, event: ev.CallAdded, time: float) -> RunState:
    return run._replace(calls=(event.call, *run.calls))


@_rule(ev.ToolStarted)
def _tool_started(state: State, event: ev.ToolStarted, time: float) -> State:
    run = state.current
    counted = run.started is None and not run.calls[0].engine
    return approvals.used(state._replace(run=run._replace(started=event, tool_calls=run.tool_calls + counted)), event)


@_rule(ev.ToolFinished)
def _tool_finished(state: State, event: ev.ToolFinished, time: float) -> State:
    run = state.current
    call = run.calls[0]
    assert call.id == event.call, "calls are answered in their order"
    run = run._replace(calls=run.calls[1:], started=None, timer=None, spawning=None)
    if state.approvals:
        state = approvals.answered(state, call, event)
    if event.whole:
        state = state._replace(long_results={**state.long_results, call.id: event.whole})
    if call.engine:
        return state._replace(run=run._replace(answer_results=(*run.answer_results, event)))
    if event.outcome in ("error", "refused") or (event.outcome == "denied" and event.by != "person"):
        run = _failed_again(run, call.name)
    elif event.outcome == "ok" and call.name in run.failures:
        run = run._replace(failures={**run.failures, call.name: 0})
    made = call.name, call.arguments, event.whole or event.text, *(file.hash for file in event.files)
    recent = (*run.recent[1 - limits.LOOP_END * limits.LONGEST_CYCLE :], made)
    run = run._replace(recent=recent, warned=run.warned and made in run.recent)
    return state._replace(
        run=run, size=spending.grown(state.size, event.text + (call.provider_id or ""), files=event.files)
    )


def _failed_again(run: RunState, tool: str) -> RunState:
    """Once a turn: the model has had no chance to learn from a failure of the same turn."""
    if tool in run.failed_now:
        return run
    failures = {**run.failures, tool: run.failures.get(tool, 0) + 1}
    return run._replace(failures=failures, failed_now=(*run.failed_now, tool))


def _deferred(run: RunState) -> RunState:
    """The call in flight, if any, has run and will be answered later."""
    return run._replace(started=None, begun=(*run.begun, run.started.call)) if run.started else run


@_run_rule(ev.QuestionAsked)
def _asked(run: RunState, event: ev.QuestionAsked, time: float) -> RunState:
    return run if run.status in ("cancelled", "failed") else run._replace(question=event.question)


@_run_rule(ev.TimerSet)
def _timer_set(run: RunState, event: ev.TimerSet, time: float) -> RunState:
    recent = () if event.call and event.until - time >= PATIENT_WAIT - 1 else run.recent
    return _deferred(run)._replace(timer=event, waits=run.waits + 1, recent=recent)


@_run_rule(ev.PlanMade)
def _plan_made(run: RunState, event: ev.PlanMade, time: float) -> RunState:
    return _deferred(run)


@_run_rule(ev.TasksChanged)
def _tasks_changed(run: RunState, event: ev.TasksChanged, time: float) -> RunState:
    return run._replace(tasks=event.tasks)


@_run_rule(ev.AnswerProposed)
def _proposed(run: RunState, event: ev.AnswerProposed, time: float) -> RunState:
    return _deferred(run)._replace(answer=event, answer_results=(), replies=())


@_run_rule(ev.AnswerChecked)
def _checked(run: RunState, event: ev.AnswerChecked, time: float) -> RunState:
    others = (check for check in run.checks if check.command != event.check.command)
    return run._replace(checks=(*others, event.check), last_checked=True)


@_run_rule(ev.AnswerRejected)
def _rejected(run: RunState, event: ev.AnswerRejected, time: float) -> RunState:
    return _failed_again(run, FINAL_ANSWER if run.request.setup.typed else "finish")._replace(
        answer=None, answer_results=()
    )


@_run_rule(ev.AnswerWithdrawn)
def _withdrawn(run: RunState, event: ev.AnswerWithdrawn, time: float) -> RunState:
    return run._replace(answer=None, answer_results=(), begun=())
