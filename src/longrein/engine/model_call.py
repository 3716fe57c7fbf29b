"""One attempt at a model turn: its intent, and its reply or failure."""

import asyncio
import time
from collections.abc import Sequence
from datetime import date

from longrein.core import events as ev
from longrein.core.actions import CallModel
from longrein.core.history import ToolSpec
from longrein.engine.kit import Kit
from longrein.engine.session import Session, Step
from longrein.models import chat
from longrein.models.failures import ModelError, describe


async def prepare_model_call(session: Session, action: CallModel) -> Step:
    kit, state = await session.kit(), session.state
    specs = [tool.spec for tool in kit.offered(state).values()]
    intent: list[ev.Event] = []
    fingerprint = kit.fingerprint(specs)
    if state.prompt is None or state.prompt.fingerprint != fingerprint:
        today = date.today().isoformat()
        system = session.blobs.put(kit.system(today).encode())
        intent.append(ev.PromptFixed(system=system, fingerprint=fingerprint, date=today))
    intent.append(ev.ModelCalled(number=state.current.model_calls + 1, model=kit.endpoint.model))
    return Step(intent, lambda: _call(session, kit, specs), repeatable=True)


async def _call(session: Session, kit: Kit, specs: Sequence[ToolSpec]) -> list[ev.Event]:
    prompt, endpoint = session.state.prompt, kit.endpoint
    assert prompt
    if kit.encoder is None or kit.encoder[0] != prompt.fingerprint:
        system = await asyncio.to_thread(session.blobs.get, prompt.system)
        kit.encoder = prompt.fingerprint, chat.Encoder(endpoint, system.decode(), specs)
    body = kit.encoder[1].request(session.history.messages, endpoint.max_output)
    try:
        reply = await session.services.client.call(
            endpoint, body, lambda text: session.publish("text_delta", text=text)
        )
    except ModelError as error:
        delay = error.retry_delay(len(session.state.current.model_failures) + 1)
        retry_at = None if delay is None else time.time() + delay
        return [ev.ModelFailed(kind=error.kind, message=describe(endpoint, error, kit.redact), retry_at=retry_at)]
    return [reply]
