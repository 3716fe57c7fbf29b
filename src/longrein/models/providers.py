"""From a name such as `openai:gpt-5` to an address, a key and that provider's habits."""

import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from longrein.core.errors import ConfigError
from longrein.core.settings import Price
from longrein.core.text import suggest

OPENAI = "https://api.openai.com/v1"
SHORTEST_SECRET = 8
"""Shorter keys are placeholders such as "none", and replacing those would mangle ordinary text."""


@dataclass(frozen=True)
class Profile:
    """How one provider differs from the others, as data."""

    base_url: str
    url_variable: str
    key_variable: str
    example: str
    catalogue: str | None = None
    """The provider's id in genai-prices. Without one, its address decides."""
    max_output: int = 16_384
    """The output cap that is sent when a limit needs one and the user has set none."""


PROFILES: Mapping[str, Profile] = {
    "openai": Profile(OPENAI, "OPENAI_BASE_URL", "OPENAI_API_KEY", "gpt-5", "openai"),
    "openai-chat": Profile(OPENAI, "OPENAI_BASE_URL", "OPENAI_API_KEY", "gpt-5"),
}


@dataclass(frozen=True)
class Endpoint:
    model: str
    """The whole name, with its provider."""
    profile: Profile
    base_url: str
    key: str | None = field(repr=False)
    max_output: int | None = None
    context_window: int | None = None
    price: Price | None = None

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


def profile_of(model: str) -> Profile:
    provider, _, name = model.partition(":")
    if not name.strip():
        raise ConfigError(f'The model "{model}" is not of the form provider:name, such as "openai:gpt-5".')
    if provider not in PROFILES:
        raise ConfigError(
            f'The model "{model}" names an unknown provider.{suggest(provider, PROFILES)} '
            f'The providers are {", ".join(PROFILES)}; for a compatible server use "openai-chat:NAME" and a base URL.'
        )
    return PROFILES[provider]


def resolve(model: str, base_url: str | None, key: str | None) -> Endpoint:
    profile = profile_of(model)
    url = check_url(base_url or os.environ.get(profile.url_variable) or profile.base_url)
    key = (key or os.environ.get(profile.key_variable, "")).strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The key for {model} holds characters that no key has. Set {profile.key_variable} again.")
    endpoint = Endpoint(model, profile, url, key or None)
    if not key and not endpoint.is_local:
        raise ConfigError(f'The model "{model}" at {url} needs a key. Set {profile.key_variable}.', code="no_key")
    return endpoint


def check_url(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if "@" in url or "?" in url:  # the address is stored with the run, so it must not hold a secret
        raise ConfigError("A base URL cannot hold a password or a query. Give the key in its environment variable.")
    if not usable or not url.isprintable() or " " in url:
        raise ConfigError(f'The base URL "{url}" is not an HTTP address such as "http://127.0.0.1:8000/v1".')
    return url


def suggested_model() -> str | None:
    """A model whose key is in the environment."""
    return next((f"{name}:{p.example}" for name, p in PROFILES.items() if os.environ.get(p.key_variable)), None)


class Redactor:
    """Takes the keys that this process knows out of text on its way to the journal or a prompt."""

    def __init__(self, *keys: str | None) -> None:
        known = {*keys, *(value for name, value in os.environ.items() if name.endswith("_API_KEY"))}
        self._keys = sorted({k.strip() for k in known if k and len(k.strip()) >= SHORTEST_SECRET}, key=len)[::-1]

    def __call__(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "[redacted key]")
        return text
