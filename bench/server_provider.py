"""The stand-in provider of the server's benchmark. It prints its port. The goal says what the model does."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from listening import listen

SCRIPT = re.compile(rb"do=(\w+)(?: n=(\d+))?")
LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
CALLS = {
    "answer": ("plan_tasks", {"tasks": ["Answer"]}),
    "question": ("ask_user", {"question": "Which one?"}),
    "approval": ("write_file", {"path": "asked.txt", "content": "text\n"}),
    "review": ("write_file", {"path": "new.txt", "content": "text\n"}),
    "wait": ("wait", {"seconds": 86_400}),
}
PIECE, PACE, PIECES_TOGETHER = "word " * 20, 0.25, 20

crowd = 0


def chunk(delta: dict[str, object], finish: str | None = None) -> str:
    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 10}} if finish else {}
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}], **usage})}\n\n"


async def reply(body: bytes) -> AsyncIterator[str]:
    """`crowd` streams slowly until `n` replies do so, and a while longer. `flood` sends `n` pieces at once."""
    global crowd
    script, text = SCRIPT.search(body), chunk({"content": PIECE})
    what, n = (script[1].decode(), int(script[2] or 0)) if script else ("", 0)
    if what in CALLS and b'"tool_call_id"' not in body:
        function = {"name": CALLS[what][0], "arguments": json.dumps(CALLS[what][1])}
        call = {"index": 0, "id": f"call_{os.urandom(6).hex()}", "type": "function", "function": function}
        yield chunk({"tool_calls": [call]}, "tool_calls")
        return
    if what == "crowd":
        crowd, left = crowd + 1, PIECES_TOGETHER
        while left:
            left -= crowd >= n
            yield text
            await asyncio.sleep(PACE)
    for _ in range(n // 10 if what == "flood" else 0):
        yield text * 10
    yield chunk({"content": "done"}, "stop")


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while length := LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
            body = await reader.readexactly(int(length[1]))
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
            async for text in reply(body):
                writer.write(f"{len(text):x}\r\n{text}\r\n".encode())
                await writer.drain()
            writer.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")
    writer.close()


asyncio.run(listen(serve))
