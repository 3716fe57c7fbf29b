"""AG-UI's route. The protocol's package is slow to import, so it is loaded at the first request."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from longrein.server import exchange
from longrein.server.access import Here, Json, Who

router = APIRouter(tags=["standard clients"])


@router.post("/ag-ui/{agent}")
async def run_agent(request: Request, here: Here, who: Who, agent: str, body: Annotated[Json, Body()]) -> Response:
    """Takes AG-UI's `RunAgentInput`, and answers with its events."""
    from longrein.server import agui_events, agui_threads

    exchange.require_agent(here, agent)
    asked = agui_threads.parse(body)
    telling = await agui_threads.carry_on(here, who, agent, asked)
    return exchange.event_stream(request, telling, agui_events.frames(here, asked, telling), agui_events.error_frame)
