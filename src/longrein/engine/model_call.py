"""One attempt at a model turn: the reservation of its worst case, and then its reply or failure."""

import asyncio
import time
from collections.abc import Sequence
from datetime import date
from functools import partial

from longrein.core import budget, limits, money, spending
from longrein.core import events as ev
from longrein.core.actions import CallModel
from longrein.core.history import ToolSpec
from longrein.core.policy import Policy
from longrein.core.settings import Price
from longrein.core.values import Failure
from longrein.engine.kit import Kit, require_price
from longrein.engine.session import Session, Step
from longrein.models import chat, prices
from longrein.models.failures import ModelError, describe

FIRST_WAIT, LONGEST_WAIT = 0.1, 10.0
"""Seconds until a run looks again at money that other runs hold."""


async def prepare_model_call(session: Session, action: CallModel) -> Step:
    kit, policy, now = await session.kit(), session.services.policy(), time.time()
    run = session.state.current
    session.caps = policy.caps(run.request.owner, now)
    if session.caps and session.committed.run and session.committed.run.model_call:
        await session.commit()  # the shared accounts must show our own last call as settled
        return Step(())
    await _fix_prompt(session, kit, policy)

    price, size = prices.price_of(kit.endpoint, now), session.state.size
    if price is None:
        require_price(kit.endpoint.model, run.limits, session.caps)
    notes = [ev.NoteAdded(source="limit", text=limits.LAST_TURN)] if run.ending else []
    bound = spending.grown(size, limits.LAST_TURN, 2 * spending.MESSAGE_FRAMING).bound if notes else size.bound
    input_tokens, cap = min(bound, kit.window or bound), kit.endpoint.max_output
    purses = budget.own_purses(run) + (await session.services.journal.purses(session.caps) if session.caps else [])
    if purses or price:
        verdict = budget.output_cap(run, purses, price, input_tokens, size.growth, cap or kit.usual_cap(input_tokens))
        if isinstance(verdict, Failure):
            return Step([ev.LimitReached(error=verdict)])
        if isinstance(verdict, budget.Wait):
            return Step([ev.TimerSet(until=now + min(LONGEST_WAIT, FIRST_WAIT * 1.5 ** min(run.waits, 20)))])
        cap = verdict
    rates = money.dearest(price, input_tokens) if price else None
    called = ev.ModelCalled(
        number=run.model_calls + 1,
        model=kit.endpoint.model,
        input=input_tokens,
        max_output=cap,
        cost=min(input_tokens * rates[0] + (cap or 0) * rates[1], money.DEAREST_CALL) if rates else None,
        limited=bool(purses),
    )
    return Step([*notes, called], partial(_call, session, kit, cap, price), repeatable=True)


async def _fix_prompt(session: Session, kit: Kit, policy: Policy) -> None:
    """Keep the conversation's frozen prefix, unless the model, the instructions or the tools have changed."""
    state = session.state
    specs: Sequence[ToolSpec] = [tool.spec for tool in kit.offered(state, policy).values()]
    withheld = kit.withheld(state, policy)
    fingerprint = kit.fingerprint(specs, withheld)
    if state.prompt is None or state.prompt.fingerprint != fingerprint:
        today = date.today().isoformat()
        system = kit.system(today, withheld)
        kit.encoder = fingerprint, chat.Encoder(kit.endpoint, system, specs)
        blob, size = session.blobs.put(system.encode()), kit.encoder[1].prefix_size
        session.intend([ev.PromptFixed(system=blob, fingerprint=fingerprint, date=today, size=size)])
    elif kit.encoder is None or kit.encoder[0] != fingerprint:
        stored = await asyncio.to_thread(session.blobs.get, state.prompt.system)
        kit.encoder = fingerprint, chat.Encoder(kit.endpoint, stored.decode(), specs)


async def _call(session: Session, kit: Kit, cap: int | None, price: Price | None) -> list[ev.Event]:
    assert kit.encoder
    run, endpoint = session.state.current, kit.endpoint
    body = kit.encoder[1].request(session.history.messages, cap, no_calls=run.ending is not None)
    end: ev.ModelReplied | ev.ModelFailed
    try:
        end = await session.services.client.call(endpoint, body, lambda text: session.publish("text_delta", text=text))
    except ModelError as error:
        delay = error.retry_delay(len(run.model_failures) + 1)
        end = ev.ModelFailed(
            kind=error.kind,
            message=describe(endpoint, error, kit.redact),
            retry_at=None if delay is None else time.time() + delay,
            released=error.released,
            tokens=error.tokens,
        )
    return [end.model_copy(update={"cost": money.cost(price, end.tokens)}) if price and end.tokens else end]
