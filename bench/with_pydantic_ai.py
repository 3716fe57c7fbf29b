"""Pydantic AI with no store. The variant "dbos" makes a run a DBOS workflow on SQLite, and the tool a step."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from harness import URL, VARIANT, Driver, echo, main

# isort: split
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

MODEL = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=URL))
UNLIMITED = UsageLimits(request_limit=None)
STORE = "sqlite:///store.db"


@asynccontextmanager
async def plain() -> AsyncIterator[Driver]:
    agent = Agent(MODEL, tools=[echo])

    async def run(conversation: str, goal: str) -> object:
        return (await agent.run(goal, usage_limits=UNLIMITED)).output

    yield Driver(run)


@asynccontextmanager
async def durable() -> AsyncIterator[Driver]:
    from dbos import DBOS, DBOSClient, SetWorkflowID
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    quiet = {"enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={"name": "bench", "system_database_url": STORE, "application_version": "1", **quiet})
    agent = Agent(MODEL, name="bench", tools=[DBOS.step()(echo)], capabilities=[DBOSDurability()])
    launch = cache(DBOS.launch)  # it recovers what is pending, so it must wait until `tokens` has looked

    @DBOS.workflow()
    async def turn(goal: str) -> object:
        return (await agent.run(goal, usage_limits=UNLIMITED)).output

    async def run(conversation: str, goal: str) -> object:
        launch()
        with SetWorkflowID(conversation):
            return await turn(goal)

    async def tokens(conversation: str) -> int:
        steps = await DBOSClient(system_database_url=STORE).list_workflow_steps_async(conversation)
        return sum(step["output"].usage.total_tokens for step in steps if hasattr(step["output"], "usage"))

    async def resume(conversation: str) -> object:
        launch()
        return await (await DBOS.retrieve_workflow_async(conversation)).get_result()

    yield Driver(run, tokens, resume)
    DBOS.destroy()


main(durable if VARIANT else plain)
