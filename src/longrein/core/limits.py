"""When a run has reached one of its limits."""

from longrein.core.state import RunState
from longrein.core.text import count
from longrein.core.values import Failure

TOOL_FAILURES = 5
ROUND_TURNS = 200
LIMIT_CODES = frozenset({"max_turns", "max_tool_calls", "max_tokens", "max_cost", "timeout", "tool_failures", "loop"})


def before_turn(run: RunState) -> Failure | None:
    limits = run.limits
    turns = limits.turns
    if turns is None:
        turns = ROUND_TURNS if limits.round_turns is None else limits.round_turns
    if turns and run.turns >= turns:
        return Failure(code="max_turns", message=f"The run reached its limit of {count(turns, 'turn')}.")
    most = TOOL_FAILURES if limits.tool_failures is None else limits.tool_failures
    for tool, failures in run.failures.items():
        if most and failures >= most:
            return Failure(code="tool_failures", message=f'The tool "{tool}" failed {failures} times in a row.')
    return None


def before_call(run: RunState) -> Failure | None:
    most = run.limits.tool_calls
    if most and run.tool_calls >= most and not run.started:
        return Failure(code="max_tool_calls", message=f"The run reached its limit of {count(most, 'tool call')}.")
    return None
