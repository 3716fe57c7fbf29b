"""`kill -9` in the third of five tool calls, judged by what the tool and the provider see after a restart."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from contenders import Contender, provider, scratch

HEAD = "After kill -9 in the third tool call", "Carried on by", "Results kept", "The interrupted call", "Usage kept"
TOKENS_BEFORE = 3 * 110


def row(contender: Contender) -> list[str]:
    with scratch() as place, scratch() as notes, provider(notes / "requests") as url:
        effects, requests = notes / "effects", notes / "requests"
        with contender.start(place, url, "hang", EFFECTS=str(effects)) as victim:
            deadline = time.monotonic() + 120
            while len(lines(effects)) < 3 and victim.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            time.sleep(0.5)  # for a store that writes in the background
            victim.kill()
            errors = victim.communicate()[1]
        if len(lines(effects)) != 3:
            sys.exit(f"{contender.name} did not stop in its third tool call:\n{errors[-3000:]}")
        (*finished, interrupted), sent = lines(effects), len(lines(requests))
        after = contender.play(place, url, "recover", EFFECTS=str(effects))
        request = lines(requests)[sent]
        again = lines(effects).count(interrupted) > 1
    return [
        contender.name,
        "resuming" if after["resumed"] else "a new message",
        f"{sum(f'RESULT {text}' in request for text in finished)} of 2",
        fate(interrupted, again, json.loads(request)["messages"]),
        f"{after['tokens']} of {TOKENS_BEFORE} tokens",
    ]


def fate(text: str, again: bool, messages: list[dict[str, Any]]) -> str:
    """`messages` are those of the first request after the restart."""
    told = any("interrupt" in str(m.get("content")).lower() for m in messages if m["role"] in ("tool", "assistant"))
    ids = [call["id"] for m in messages for call in m.get("tool_calls") or () if text in call["function"]["arguments"]]
    if again:
        return "runs again" if told else "runs again, unannounced"
    if not ids:
        return "forgotten; the model is told of an interruption" if told else "forgotten"
    if not any(message.get("tool_call_id") in ids for message in messages):
        return "sent without a result"
    return "not repeated; the model is told" if told else "not repeated; given some other result"


def lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []
