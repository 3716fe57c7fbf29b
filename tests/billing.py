"""A provider's side of the ledger: it counts tokens, honours the output cap, and keeps its own bill."""

import json
import threading
from dataclasses import replace
from decimal import Decimal

PRICE = {"input": 2, "output": 8, "cached": 0.5}


def length(request):
    return len(json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode())


class Bill:
    def __init__(self):
        self.calls = []
        self._lock = threading.Lock()

    @property
    def total(self):
        return sum((cost for cost, _, _ in self.calls), Decimal(0))

    @property
    def reported(self):
        return sum((cost for cost, _, reported in self.calls if reported), Decimal(0))

    @property
    def tokens(self):
        return sum(tokens for _, tokens, _ in self.calls)

    def charge(self, request, reply, output=20, bytes_a_token=4, cached=0.0, reported=True):
        used = length(request) // bytes_a_token
        made, hit = min(output, request.get("max_tokens", output)), int(used * cached)
        with self._lock:
            self.calls.append((((used - hit) * 2 + hit * Decimal("0.5") + made * 8) / 10**6, used + made, reported))
        usage = {"prompt_tokens": used, "completion_tokens": made, "prompt_tokens_details": {"cached_tokens": hit}}
        return replace(reply, usage=usage if reported else None)
