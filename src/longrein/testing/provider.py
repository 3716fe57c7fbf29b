"""A scripted server on loopback for all three wires. Like a strict provider, it refuses a malformed request."""

import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import urlsplit

from longrein.testing.script import Raw, Reply, Request, Turn, call
from longrein.testing.streams import STREAMS
from longrein.testing.strict import malformed

__all__ = ["Provider", "Raw", "Reply", "Request", "call"]


class Provider:
    """Answers the nth request with the nth turn. `then` answers all that come after the script."""

    def __init__(self, *script: Turn, then: Turn | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.script, self.then = list(script), then
        self.requests: list[Request] = []
        self.bodies: list[bytes] = []
        self.headers: list[dict[str, str]] = []
        """With their names in lower case."""
        self.paths: list[str] = []
        self.faults: list[str] = []
        """Why requests were refused."""
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, target: str, headers: dict[str, str], body: bytes) -> Raw:
        request, path = json.loads(body), urlsplit(target).path
        with self._lock:
            number = len(self.requests)
            self.bodies.append(body)
            self.headers.append(headers)
            self.paths.append(target)
            self.requests.append(request)
        turn = self.script[number] if number < len(self.script) else self.then
        fault = malformed(path, request) if path in STREAMS else f"no such path: {path}"
        if fault or turn is None:
            self.faults.append(fault or f"the script has no turn {number + 1}")
            return Raw(json.dumps({"error": {"message": self.faults[-1]}}).encode(), 400, {})
        answer = turn(request) if callable(turn) else turn
        if isinstance(answer, Raw):
            return answer
        reply = Reply(answer) if isinstance(answer, str) else answer
        events = STREAMS[path](request, number, reply)
        return Raw([piece for event in events for piece in (event, reply.pace)] if reply.pace else b"".join(events))


class _Server(ThreadingHTTPServer):
    provider: Provider
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            return
        answer = self.server.provider._answer(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        with suppress(OSError):  # the client may have been killed meanwhile
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in [answer.body] if isinstance(answer.body, bytes) else answer.body:
                if isinstance(piece, bytes):
                    self.wfile.write(piece)
                else:
                    time.sleep(piece)

    def log_message(self, format: str, *args: object) -> None:
        pass
