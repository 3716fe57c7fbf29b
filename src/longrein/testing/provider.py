"""A scripted chat-completions server on loopback. Like a strict provider, it refuses a malformed request."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Request = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[tuple[str, dict[str, Any]]] = ()
    finish: str | None = None
    usage: dict[str, Any] | None = field(default_factory=lambda: {"prompt_tokens": 100, "completion_tokens": 10})
    pace: float = 0
    """Seconds between the pieces of the stream."""


@dataclass(frozen=True)
class Raw:
    """A response exactly as given."""

    body: bytes
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


Turn = str | Reply | Raw | Callable[[Request], "str | Reply | Raw"]


def call(name: str, /, **arguments: Any) -> Reply:
    return Reply(calls=[(name, arguments)])


class Provider:
    """Answers the nth request with the nth turn. `then` answers all that come after the script."""

    def __init__(self, *script: Turn, then: Turn | None = None) -> None:
        self.script, self.then = list(script), then
        self.requests: list[Request] = []
        self.bodies: list[bytes] = []
        self.headers: list[dict[str, str]] = []
        self.faults: list[str] = []
        """Why requests were refused."""
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path: str, headers: dict[str, str], body: bytes) -> tuple[int, Reply | Raw]:
        request = json.loads(body)
        with self._lock:
            number = len(self.requests)
            self.bodies.append(body)
            self.headers.append(headers)
            self.requests.append(request)
        turn = self.script[number] if number < len(self.script) else self.then
        fault = f"no such path: {path}" if path != "/v1/chat/completions" else malformed(request)
        if fault or turn is None:
            self.faults.append(fault or f"the script has no turn {number + 1}")
            error = json.dumps({"error": {"message": self.faults[-1]}}).encode()
            return number, Raw(error, 400, {"Content-Type": "application/json"})
        answer = turn(request) if callable(turn) else turn
        return number, Reply(answer) if isinstance(answer, str) else answer


def malformed(request: Request) -> str | None:
    """What a strict server would object to."""
    if request.get("tools") == []:
        return "tools is empty"
    unanswered: list[str] = []
    used: set[str] = set()
    previous = None
    for number, message in enumerate(request["messages"]):
        role, calls = message["role"], message.get("tool_calls")
        if role == "tool":
            if not unanswered or unanswered.pop(0) != message["tool_call_id"]:
                return f"message {number} answers no open call, or answers out of order"
        elif unanswered:
            return f"the call {unanswered[0]} has no result"
        elif role == previous or (role == "system") != (number == 0):
            return f"message {number} cannot have the role {role}"
        if calls == [] or not (calls or message["content"]):
            return f"message {number} is empty"
        for made in calls or ():
            with suppress(ValueError):
                if made["id"] not in used and isinstance(json.loads(made["function"]["arguments"]), dict):
                    unanswered.append(made["id"])
                    used.add(made["id"])
                    continue
            return f"the call {made['id']} is repeated, or its arguments do not parse"
        previous = role
    return "the last message calls for no reply" if unanswered or previous not in ("user", "tool") else None


def _events(number: int, reply: Reply) -> Iterator[object]:
    def delta(finish: str | None = None, **fields: object) -> object:
        return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}

    yield delta(role="assistant")
    yield from (delta(content=word) for word in re.findall(r"\s*\S+|\s+", reply.text))
    for index, (name, arguments) in enumerate(reply.calls):
        opening = {"index": index, "id": f"call_{number}_{index}", "type": "function", "function": {"name": name}}
        text = json.dumps(arguments)
        yield delta(tool_calls=[opening])
        for piece in text[: len(text) // 2], text[len(text) // 2 :]:
            yield delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield delta(reply.finish or ("tool_calls" if reply.calls else "stop"))
    if reply.usage:
        yield {"choices": [], "usage": reply.usage}


class _Server(ThreadingHTTPServer):
    provider: Provider
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            return
        number, answer = self.server.provider._answer(self.path, dict(self.headers), body)
        with suppress(ConnectionError):  # the client may have been killed meanwhile
            raw = answer if isinstance(answer, Raw) else Raw(b"")
            self.send_response(raw.status)
            for name, value in raw.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(raw.body)
            if isinstance(answer, Reply):
                for event in _events(number, answer):
                    self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
                    time.sleep(answer.pace)
                self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: object) -> None:
        pass
