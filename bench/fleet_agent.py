"""The agent of fleet.py. Its tool notes when and in which process each step is taken."""

import os
import time

from longrein import Agent, Context, Limits, Price


async def echo(text: str, context: Context) -> str:
    """Echo the text."""
    with open(os.environ["STEPS"], "a") as file:
        file.write(f"{context.run_id} {os.getpid()} {time.time()}\n")
    return f"RESULT {text} ".ljust(1024, "x")


agent = Agent(
    "openai-chat:mock",
    name="bench",
    base_url=os.environ["PROVIDER_URL"],
    tools=[echo],
    price=Price(input=1, output=4),
    limits=Limits(turns=10_000),
)
