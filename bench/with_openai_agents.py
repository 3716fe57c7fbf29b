"""The OpenAI Agents SDK with its chat-completions model and a SQLiteSession, which stores no usage."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from harness import URL, Driver, echo, main

# isort: split
from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@asynccontextmanager
async def contender() -> AsyncIterator[Driver]:
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=URL))
    agent = Agent(name="bench", model=model, tools=[function_tool(echo)])

    async def run(conversation: str, goal: str) -> object:
        with closing(SQLiteSession(conversation, "store.db")) as session:
            return (await Runner.run(agent, goal, session=session, max_turns=1000)).final_output

    async def tokens(conversation: str) -> int:
        with closing(SQLiteSession(conversation, "store.db")) as session:
            return sum(item.get("usage", {}).get("total_tokens", 0) for item in await session.get_items())

    yield Driver(run, tokens)


main(contender)
