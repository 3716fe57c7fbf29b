"""One tool call: through the gate, then run, and its result made fit for the journal and the model."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from pydantic_core import to_json

from longrein.core import events as ev
from longrein.core.actions import CallTool
from longrein.core.errors import StorageError, ToolError
from longrein.core.text import clean
from longrein.engine.gate import Passage, gate
from longrein.engine.session import Session, Step
from longrein.tools.define import Context
from longrein.tools.host import LONGEST_RESULT, Host, Result

HEAD, TAIL = 9000, 6000
LONGEST_KEPT = 16 * 2**20
CLIPPED = (
    '\n[… {left_out:,} characters are left out here. To read them, call read_result(id="{id}", offset={head}). …]\n'
)
TIMED_OUT = "The call timed out after {seconds:g} seconds. Its outcome is unknown: it may still take effect."

log = logging.getLogger("longrein")


async def prepare_tool_call(session: Session, action: CallTool) -> Step:
    passage = Passage(session, await session.kit(), action.call)
    if stop := await gate(passage):
        return Step(stop)
    started = ev.ToolStarted(call=action.call.id, tool=action.call.name, idempotent=passage.tool.idempotent)
    return Step([started], partial(_perform, passage))


async def _perform(passage: Passage) -> list[ev.Event]:
    session, call = passage.session, passage.call
    result = await _outcome(passage)
    if result.text is None:
        return list(result.events)
    text, whole = passage.kit.redact(clean(result.text)), None
    if len(text) > LONGEST_RESULT:
        if len(text) > LONGEST_KEPT:
            text = f"{text[: LONGEST_KEPT - TAIL]}\n[The rest was dropped, apart from its end.]\n{text[-TAIL:]}"
        whole = session.blobs.put(text.encode())
        text = text[:HEAD] + CLIPPED.format(left_out=len(text) - HEAD - TAIL, id=call.id, head=HEAD) + text[-TAIL:]
    finished = ev.ToolFinished(call=call.id, tool=call.name, text=text, outcome=result.outcome, whole=whole)
    return [*result.events, finished]


async def _outcome(passage: Passage) -> Result:
    tool = passage.tool
    timer = asyncio.timeout(tool.timeout)
    try:
        async with timer:
            value = await _invoke(passage)
        if isinstance(value, Result):
            return value
        if value is None or isinstance(value, str):
            return Result(value or "")
        return Result(_as_json(value))
    except ToolError as error:
        return Result(str(error), outcome="error")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if (task and task.cancelling()) or (isinstance(error, StorageError) and Host in tool.injected.values()):
            raise
        if timer.expired():
            return Result(TIMED_OUT.format(seconds=tool.timeout), outcome="error")
        text = f"{type(error).__name__}: {error}"
        log.info("The tool %s raised %s", tool.name, passage.kit.redact(text))
        return Result(text, outcome="error")


def _as_json(value: object) -> str:
    try:
        return to_json(value, fallback=str).decode()
    except ValueError:  # the call did work, so this must not read as a failure
        return repr(value)


async def _invoke(passage: Passage) -> object:
    tool = passage.tool
    given = {name: _host(passage) if kind is Host else _context(passage) for name, kind in tool.injected.items()}
    bound = partial(tool.function, **passage.arguments, **given)
    value = bound() if inspect.iscoroutinefunction(tool.function) else await _in_own_thread(bound)
    return await value if inspect.isawaitable(value) else value


def _host(passage: Passage) -> Host:
    session, call, redact = passage.session, passage.call, passage.kit.redact

    def show(text: str) -> None:
        session.publish("tool_output", call=call.id, text=redact(text))

    return Host(session.state, call, session.blobs, passage.kit.workspace, show)


def _context(passage: Passage) -> Context[object]:
    session = passage.session
    run = session.state.current
    key = f"{run.id}:{passage.call.id}"
    return Context(run.id, session.conversation, run.request.owner, run.request.context, session.services.deps, key)


async def _in_own_thread(work: Callable[[], object]) -> object:
    """Not a pool's: a tool that blocks must neither starve other runs nor keep the process from ending."""
    future: Future[object] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
            except BaseException as error:
                future.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="longrein-tool", daemon=True).start()
    return await asyncio.wrap_future(future)
