"""The chat-completions wire: requests from messages, and a reply from a stream."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_json

from longrein.core import events as ev
from longrein.core.history import Message, ToolSpec
from longrein.core.text import clean, parse_json
from longrein.core.values import Tokens
from longrein.models.calls import MOST_CALLS, DraftCall, finish_calls
from longrein.models.failures import ModelError, from_event
from longrein.models.providers import OPENAI, Endpoint

PATH = "/chat/completions"


class Encoder:
    """Builds one request after another, encoding each message once. The prefix never changes."""

    def __init__(self, endpoint: Endpoint, system: str, tools: Sequence[ToolSpec]) -> None:
        self._endpoint = endpoint
        head: dict[str, Any] = {"model": endpoint.name, "stream": True, "stream_options": {"include_usage": True}}
        if tools:
            specs = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools)
            head["tools"] = [{"type": "function", "function": spec} for spec in specs]
        head["messages"] = [{"role": "system", "content": system}]
        self._body = bytearray(to_json(head)[:-2])
        self.prefix_size, self._has_tools = len(self._body), bool(tools)
        self._encoded = 0
        self._last: tuple[Message, int] | None = None

    def request(self, messages: Sequence[Message], max_output: int | None, *, no_calls: bool = False) -> bytes:
        for message in messages[self._encoded :]:
            self._append(message)
        self._encoded = len(messages)
        cap = b"max_completion_tokens" if self._endpoint.base_url == OPENAI else b"max_tokens"
        options = b',"%s":%d' % (cap, max_output) if max_output else b""
        options += b',"tool_choice":"none"' if no_calls and self._has_tools else b""
        return b"".join((self._body, b"]", options, b"}"))

    def _append(self, message: Message) -> None:
        if self._last and message.role == self._last[0].role == "user":  # many templates need the roles to alternate
            message = Message("user", f"{self._last[0].text}\n\n{message.text}")
            del self._body[self._last[1] :]
        self._last = message, len(self._body)
        self._body += b"," + to_json(self._wire(message))

    def _wire(self, message: Message) -> dict[str, Any]:
        if message.role == "tool":
            return {"role": "tool", "tool_call_id": message.answers, "content": message.text}
        wire: dict[str, Any] = {"role": message.role, "content": message.text or None}
        own = message.model == self._endpoint.model
        if message.calls:
            wire["tool_calls"] = [
                {"id": wire_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                | (call.extra or {} if own else {})
                for wire_id, call in message.calls
            ]
        return wire | (message.reasoning or {} if own else {})


class Decoder:
    """Gathers a reply from a stream's events. Servers omit, blank and repeat fields, so little is assumed."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.done = False
        self._on_text = on_text
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[DraftCall] = []
        self._by_index: dict[int, DraftCall] = {}
        self._finish: str | None = None
        self._tokens: Tokens | None = None

    @property
    def final_tokens(self) -> Tokens | None:
        """A count from before the end may be a running one."""
        return self._tokens if self._finish else None

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.done = True
        elif data and not self.done:
            try:
                self._event(json.loads(data.decode(errors="replace"), strict=False))
            except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
                raise ModelError("stream", "the reply is not in the chat-completions format") from None

    def reply(self) -> ev.ModelReplied:
        if not (self.done or self._finish):
            raise ModelError("stream", "the reply broke off before its end")
        reasoning: dict[str, JsonValue] = {"reasoning_content": clean("".join(self._reasoning))}
        return ev.ModelReplied(
            text=clean("".join(self._text)),
            calls=finish_calls(self._calls, cut=self._finish == "length"),
            stop="length" if self._finish == "length" else "filter" if self._finish == "content_filter" else "end",
            tokens=self._tokens,
            reasoning=reasoning if self._reasoning else None,
        )

    def _event(self, event: dict[str, Any]) -> None:
        if event.get("error"):
            raise from_event(event["error"])
        if usage := event.get("usage"):
            self._tokens = _tokens(usage) or self._tokens
        for choice in (event.get("choices") or ())[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            if text := _text(delta.get("content") or delta.get("refusal")):
                self._text.append(text)
                self._on_text(text)
            if thought := _text(delta.get("reasoning_content")):
                self._reasoning.append(thought)
            for call in delta.get("tool_calls") or ():
                self._call(call)
            self._finish = choice.get("finish_reason") or self._finish
            if self._finish in ("error", "insufficient_system_resource"):
                raise ModelError("stream", f'the reply ended with the reason "{self._finish}"')

    def _call(self, delta: dict[str, Any]) -> None:
        function = delta.get("function") or {}
        index, provider_id, name = delta.get("index"), str(delta.get("id") or ""), _text(function.get("name"))
        arguments = function.get("arguments")
        piece = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        call = self._by_index.get(index) if index is not None else self._calls[-1] if self._calls else None
        if call is None or _opens_another(call, provider_id, name, piece):
            if len(self._calls) >= MOST_CALLS:
                raise ModelError("too_large", f"the reply has more than {MOST_CALLS} tool calls")
            call = DraftCall()
            self._calls.append(call)
        if index is not None:
            self._by_index[index] = call
        call.provider_id = call.provider_id or provider_id
        call.name = call.name if name == call.name else call.name + name
        if piece:
            call.pieces.append(piece)
        if extra := delta.get("extra_content"):
            call.extra = {"extra_content": parse_json(json.dumps(extra))}


def _opens_another(call: DraftCall, provider_id: str, name: str, piece: str) -> bool:
    if provider_id and call.provider_id and provider_id != call.provider_id:
        return True
    if not (name and call.name and call.pieces):
        return False
    try:  # a name after complete arguments is the next call; before that it is a repeat
        json.loads("".join(call.pieces), strict=False)
    except ValueError:
        return False
    return True


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content)
    return content if isinstance(content, str) else ""


def _tokens(usage: dict[str, Any]) -> Tokens | None:
    def number(value: object) -> int:
        return int(value) if isinstance(value, int | float) and 0 < value < 10**10 else 0

    used, made = number(usage.get("prompt_tokens")), number(usage.get("completion_tokens"))
    details = usage.get("prompt_tokens_details") or {}
    cached = min(used, number(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")))
    written = min(used - cached, number(details.get("cache_write_tokens")))
    made = max(made, number(usage.get("total_tokens")) - used) if used else made  # some leave reasoning out of it
    return Tokens(input=used, cached=cached, written=written, output=made) if used or made else None
