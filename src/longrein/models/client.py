"""One attempt at a model call, over HTTP."""

import asyncio
from collections.abc import Callable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from longrein.core import events as ev
from longrein.models import chat
from longrein.models.failures import ModelError, from_response
from longrein.models.providers import Endpoint
from longrein.models.sse import EventReader

CONNECT_SECONDS = 10
IDLE_SECONDS = 300
TOTAL_SECONDS = 1800
LARGEST_REPLY = 64 * 2**20
LARGEST_ERROR = 64 * 2**10


class Client:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=TOTAL_SECONDS, connect=CONNECT_SECONDS, sock_read=IDLE_SECONDS),
        )
        self._proxies: dict[str, str | None] = {}

    async def close(self) -> None:
        await self._session.close()

    async def call(self, endpoint: Endpoint, body: bytes, on_text: Callable[[str], None]) -> ev.ModelReplied:
        """Raises ModelError for every way in which the call can fail."""
        decoder = chat.Decoder(on_text)
        try:
            return await self._post(endpoint, body, decoder)
        except ModelError as error:
            error.tokens = decoder.final_tokens
            raise

    async def _post(self, endpoint: Endpoint, body: bytes, decoder: chat.Decoder) -> ev.ModelReplied:
        headers = {"Content-Type": "application/json", "User-Agent": "longrein"}
        if endpoint.key:
            headers["Authorization"] = f"Bearer {endpoint.key}"
        url = endpoint.base_url + chat.PATH
        try:
            # A redirect would take the prompt to an address that the user did not name.
            async with self._session.post(
                url, data=body, headers=headers, allow_redirects=False, proxy=self._proxy(endpoint)
            ) as response:
                if response.status != 200 or response.content_type == "text/html":
                    raise from_response(response.status, response.headers, await _read(response, LARGEST_ERROR))
                return await _reply(response, decoder)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            reason = getattr(error, "strerror", None) or error
            raise ModelError("network", f"no connection ({reason})", released=True) from None
        except TimeoutError:
            raise ModelError("stream", "the reply took too long") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ModelError("stream", f"the connection broke ({type(error).__name__})") from None

    def _proxy(self, endpoint: Endpoint) -> str | None:
        url = endpoint.base_url
        if url not in self._proxies:
            parts = urlsplit(url)
            direct = endpoint.is_local or proxy_bypass(parts.netloc)
            self._proxies[url] = None if direct else getproxies().get(parts.scheme)
        return self._proxies[url]


async def _reply(response: aiohttp.ClientResponse, decoder: chat.Decoder) -> ev.ModelReplied:
    if response.content_type == "application/json":  # a server that does not stream
        decoder.feed(await _read(response, LARGEST_REPLY))
        return decoder.reply()
    reader, size = EventReader(), 0
    while not decoder.done:
        chunk = await response.content.readany()
        size += len(chunk)
        if size > LARGEST_REPLY:
            raise ModelError("too_large", f"the reply is larger than {LARGEST_REPLY >> 20} MiB")
        for data in reader.feed(chunk) if chunk else reader.close():
            decoder.feed(data)
        if not chunk:
            break
    return decoder.reply()


async def _read(response: aiohttp.ClientResponse, most: int) -> bytes:
    try:
        return await response.content.readexactly(most)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
