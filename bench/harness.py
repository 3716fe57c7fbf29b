"""What both contenders share: the tool, the clocks, and the check that the work was done."""

import asyncio
import json
import os
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

URL = os.environ["PROVIDER_URL"]
Run = Callable[[str, str], Awaitable[object]]
"""Takes a conversation's id and a goal, and gives the answer."""

calls = 0


async def echo(text: str) -> str:
    """Echo the text."""
    global calls
    calls += 1
    return f"RESULT {text} ".ljust(1024, "x")


async def measure(contender: Callable[[], AbstractAsyncContextManager[Run]], runs: int, steps: int, delay: int) -> None:
    async with contender() as run:
        assert await run("first", "steps=0 delay=0") == "done"
        cold = time.time() - float(os.environ["SPAWNED"])
        await run("warm", "steps=1 delay=0")
        before, began = calls, time.perf_counter()
        answers = await asyncio.gather(*(run(f"c{n}", f"steps={steps} delay={delay}") for n in range(runs)))
        seconds = time.perf_counter() - began
    assert set(answers) == {"done"} and calls - before == runs * steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "cold": cold, "memory": peak}))


def main(contender: Callable[[], AbstractAsyncContextManager[Run]]) -> None:
    asyncio.run(measure(contender, *map(int, sys.argv[1:])))
