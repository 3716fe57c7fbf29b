"""A shop's refund desk: a FastAPI application with a Longrein runtime inside it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

import scripted
from agent import Outcome, refund_agent
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from orders import Order, Orders
from pydantic import BaseModel, Field

from longrein import Approval, ConfigError, LongreinError, NotFoundError, RefusedError, Run, Runtime

DATA = Path(os.environ.get("REFUNDS_DATA", "refunds-data"))
ROLES = {"clerk-1": "support", "clerk-2": "support", "finance-1": "finance", "finance-2": "finance"}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
    DATA.mkdir(mode=0o700, parents=True, exist_ok=True)
    orders = Orders(DATA / "orders.db")
    agent = refund_agent(scripted.model())
    # With take_over, it carries on what the last process left unfinished.
    async with Runtime(DATA / "agents.db", agents=[agent], deps=lambda: orders, take_over=True) as runtime:
        yield {"runtime": runtime, "agent": agent, "orders": orders}


app = FastAPI(title="Refunds", lifespan=lifespan)


def signed_in(x_user: Annotated[str, Header()] = "") -> str:
    """This trusts a header. A real application has its own sign-in here."""
    if x_user not in ROLES:
        raise HTTPException(401, f"Set X-User to one of: {', '.join(ROLES)}.")
    return x_user


User = Annotated[str, Depends(signed_in)]


class Claim(BaseModel, extra="forbid"):
    order: str = Field(max_length=40)
    reason: str = Field(min_length=1, max_length=2000)


class Decision(BaseModel, extra="forbid"):
    decision: Literal["approve", "deny"]
    reason: str | None = Field(default=None, max_length=2000)


class Case(BaseModel):
    id: str
    status: str
    outcome: Outcome | None
    approvals: list[Approval]
    error: str | None

    @classmethod
    def of(cls, run: Run[Outcome]) -> "Case":
        error = run.error.message if run.error else None
        return cls(id=run.id, status=run.status, outcome=run.output, approvals=run.approvals, error=error)


@app.get("/orders/{number}")
def order(number: str, request: Request, user: User) -> Order:
    found: Order | None = request.state.orders.find(number)
    if found is None:
        raise HTTPException(404, "There is no such order.")
    return found


@app.put("/refunds/{id}")
async def request_refund(id: str, claim: Claim, request: Request, user: User) -> Case:
    """The caller chooses the id, so a request that is sent twice is still one run."""
    await asyncio.to_thread(order, claim.order, request, user)
    goal, context = f"Order {claim.order}: {claim.reason}", {"order": claim.order}
    run = await request.state.runtime.start(request.state.agent, goal, run_id=id, owner=user, context=context)
    return Case.of(await run.wait())


@app.get("/refunds/{id}")
async def case(id: str, request: Request, user: User) -> Case:
    return Case.of(await request.state.runtime.get(id, owner=_scope(user)))


@app.get("/approvals")
async def approvals(request: Request, user: User) -> list[Approval]:
    runtime: Runtime = request.state.runtime
    return await runtime.approvals(owner=_scope(user))


@app.post("/approvals/{id}")
async def decide(id: str, body: Decision, request: Request, user: User) -> Case:
    """Longrein refuses any role but the tool's `approvers`, and the run's owner whatever their role."""
    runtime: Runtime = request.state.runtime
    run = await runtime.get((await runtime.approval(id, owner=_scope(user))).run_id)
    if body.decision == "approve":
        await run.approve(id, by=user, role=ROLES[user])
    else:
        await run.deny(id, body.reason, by=user, role=ROLES[user])
    return Case.of(await run.wait())


def _scope(user: str) -> str | None:
    """Finance sees every case, and a clerk only their own."""
    return None if ROLES[user] == "finance" else user


@app.exception_handler(RequestValidationError)
def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own answer quotes the input, and so fails on one that JSON cannot hold, such as NaN."""
    faults = (f"{fault['loc'][-1]!a}: {fault['msg']}." for fault in error.errors())
    return JSONResponse({"code": "invalid_request", "detail": " ".join(faults)}, 422)


@app.exception_handler(LongreinError)
def refused(request: Request, error: LongreinError) -> JSONResponse:
    statuses = {NotFoundError: 404, ConfigError: 422, RefusedError: 403 if error.code == "forbidden" else 409}
    return JSONResponse({"code": error.code, "detail": str(error)}, statuses.get(type(error), 503))
