"""Agno on its SQLite store. The variant is its `checkpoint` setting; without one it saves when a run ends."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from harness import URL, VARIANT, Driver, echo, main

# isort: split
from agno.agent import Agent
from agno.db.base import SessionType
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat


@asynccontextmanager
async def contender() -> AsyncIterator[Driver]:
    db = SqliteDb(db_file="store.db")
    agent = Agent(
        id="bench",
        model=OpenAIChat(id="mock", base_url=URL),
        tools=[echo],
        db=db,
        add_history_to_context=True,
        checkpoint=VARIANT or None,
        telemetry=False,
    )

    def stored(conversation: str) -> list[Any]:
        session = db.get_session(conversation, session_type=SessionType.AGENT)
        return (session and session.runs) or []

    async def run(conversation: str, goal: str) -> object:
        return (await agent.arun(goal, session_id=conversation)).content

    async def tokens(conversation: str) -> int:
        messages = [message for run in stored(conversation) for message in run.messages or ()]
        return sum(m.metrics.total_tokens for m in messages if m.metrics and not m.from_history)

    async def resume(conversation: str) -> object:
        if runs := stored(conversation):
            return (await agent.acontinue_run(run_id=runs[-1].run_id, session_id=conversation)).content
        return None

    yield Driver(run, tokens, resume)
    db.close()


main(contender)
