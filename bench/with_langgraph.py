"""LangGraph's `create_agent` on SQLite, with `durability="sync"`. The variant "delta" uses the beta DeltaChannel."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from harness import URL, VARIANT, Driver, echo, main

# isort: split
from langchain.agents import AgentState, create_agent
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer


class DeltaState(AgentState):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def thread(conversation: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": conversation}, "recursion_limit": 1000}


@asynccontextmanager
async def contender() -> AsyncIterator[Driver]:
    async with AsyncSqliteSaver.from_conn_string("store.db") as saver:
        model = ChatOpenAI(model="mock", base_url=URL, use_responses_api=False)
        agent = create_agent(model, [echo], checkpointer=saver, state_schema=DeltaState if VARIANT else None)

        async def run(conversation: str, goal: str | None = None) -> object:
            given = {"messages": [{"role": "user", "content": goal}]} if goal else None
            state = await agent.ainvoke(given, thread(conversation), durability="sync")
            return state["messages"][-1].content

        async def tokens(conversation: str) -> int:
            messages = (await agent.aget_state(thread(conversation))).values["messages"]
            return sum(message.usage_metadata["total_tokens"] for message in messages if message.type == "ai")

        yield Driver(run, tokens, resume=run)


main(contender)
