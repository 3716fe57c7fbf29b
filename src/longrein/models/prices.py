"""What a model costs, from the data that ships with genai-prices. Nothing is fetched."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from longrein.core.settings import Price, PriceTier
from longrein.models.providers import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_OPENAI_NAME = re.compile(r"(gpt-(?!oss)|chatgpt-|o\d)")
_KEYS = {"input": "input_mtok", "output": "output_mtok", "cached": "cache_read_mtok", "cache_write": "cache_write_mtok"}
_UNCOUNTED = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
"""Charges on every call that tokens in and out do not tell us. With one of those, the price is not known."""


def price_of(endpoint: Endpoint, time: float) -> Price | None:
    """`None` is unknown, which is not free."""
    if endpoint.settings.price:
        return endpoint.settings.price
    return _listed_price(endpoint.profile.catalogue, endpoint.base_url, endpoint.name, int(time) // 60)


def window_of(endpoint: Endpoint) -> int | None:
    if endpoint.settings.context_window:
        return endpoint.settings.context_window
    listed = _listed(endpoint.profile.catalogue, endpoint.base_url, endpoint.name)
    return listed.context_window if listed else None


@lru_cache(256)
def _listed(provider: str | None, url: str, name: str) -> "ModelInfo | None":
    provider = provider or ("openai" if _OPENAI_NAME.match(name) else None)
    hosted = url.startswith("https://")
    if not (provider or hosted):
        return None  # without loading the catalogue, which takes longer than all the rest of a start
    from genai_prices.data_snapshot import get_snapshot

    for place in (None, url) if hosted else None, (provider, None) if provider else None:
        with suppress(LookupError):
            if place:
                return get_snapshot().find_provider_model(name, None, *place)[1]
    return None


@lru_cache(256)
def _listed_price(provider: str | None, url: str, name: str, minute: int) -> Price | None:
    listed = _listed(provider, url, name)
    if listed is None:
        return None
    prices = listed.get_prices(datetime.fromtimestamp(minute * 60, UTC))
    rates: dict[str, Any] = {ours: getattr(prices, theirs) for ours, theirs in _KEYS.items()}
    if not any(vars(prices).values()):  # the catalogue's way to say that a model is free
        return Price(input=Decimal(0), output=Decimal(0))
    if rates["input"] is None or rates["output"] is None or any(vars(prices).get(key) for key in _UNCOUNTED):
        return None

    def above(tokens: int) -> dict[str, Any]:
        def at(rate: Any) -> Decimal | None:
            reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
            found: Decimal | None = reached[-1] if reached else getattr(rate, "base", rate)
            return found

        return {name: at(rate) for name, rate in rates.items()}

    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
    return Price(**above(-1), tiers=tuple(PriceTier(above=start, **above(start)) for start in starts))
