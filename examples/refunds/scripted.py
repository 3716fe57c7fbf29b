"""A scripted model, so that the example needs no key. It asks for a full refund of every order."""

import json
import os
import sys
from typing import Any

from longrein import Model
from longrein.testing import Reply, ScriptedModel, call


def model() -> Model:
    if name := os.environ.get("LONGREIN_MODEL"):
        return Model(name)
    print("The model is scripted. Set LONGREIN_MODEL to use a real one.", file=sys.stderr)
    return ScriptedModel(then=_turn)


def _turn(request: dict[str, Any]) -> Reply:
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if not results:
        return call("find_order")
    cents = json.loads(results[0])["paid_cents"]
    if len(results) == 1:
        return call("refund", cents=cents)
    paid = results[-1].startswith("Refunded")
    return call("final_answer", refunded_cents=cents if paid else 0, message=f"(Scripted.) {results[-1]}")
