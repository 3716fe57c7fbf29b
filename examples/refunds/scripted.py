"""A scripted model, so that the example needs no key. It asks for a full refund of every order."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from longrein import Model
from longrein.testing.provider import Provider, Reply, Request, call


@contextmanager
def model() -> Iterator[Model]:
    if name := os.environ.get("LONGREIN_MODEL"):
        yield Model(name)
        return
    print("The model is scripted. Set LONGREIN_MODEL to use a real one.", file=sys.stderr)
    with Provider(then=_turn) as provider:
        yield Model("openai-chat:scripted", base_url=provider.url)


def _turn(request: Request) -> Reply:
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if not results:
        return call("find_order")
    cents = json.loads(results[0])["paid_cents"]
    if len(results) == 1:
        return call("refund", cents=cents)
    paid = results[-1].startswith("Refunded")
    return call("final_answer", refunded_cents=cents if paid else 0, message=f"(Scripted.) {results[-1]}")
