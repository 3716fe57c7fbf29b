"""Longrein through its public interface, on its default journal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harness import URL, Run, echo, main

from longrein import Agent, Limits, Runtime


@asynccontextmanager
async def contender() -> AsyncIterator[Run]:
    agent = Agent("openai-chat:mock", base_url=URL, tools=[echo], limits=Limits(turns=10_000))
    async with Runtime("store.db", agents=[agent]) as runtime:

        async def run(conversation: str, goal: str) -> object:
            started = await runtime.start(agent, goal, conversation_id=conversation)
            return (await started.wait()).output

        yield run


main(contender)
