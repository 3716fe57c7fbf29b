"""Replies on their way out: drafts while the model writes, and then the outbox, until the service has taken it all."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any
from weakref import WeakValueDictionary

from longrein.channels.protocol import Channel, Inbox, Unavailable, Undeliverable
from longrein.channels.splitting import split
from longrein.core.errors import LongreinError
from longrein.core.replies import Button, Reply, fenced
from longrein.core.text import count, some
from longrein.core.values import Address
from longrein.installation import Installation
from longrein.journal.outbox import Posted
from longrein.run import Run

POLL_SECONDS, LEASE_SECONDS, SEND_SECONDS, LONGEST_PAUSE = 0.2, 6.0, 60.0, 60.0
LONGEST_DIFF = 12_000
TOO_LONG = "They are too long for a chat. Review them in the console."
SHOWN_HASH = 24
log = logging.getLogger("longrein")


def reason(error: Exception) -> str:
    """An SDK's own text could hold a token, as part of a URL."""
    return str(error) if isinstance(error, Unavailable | Undeliverable | LongreinError) else type(error).__name__


class Sender:
    def __init__(self, here: Installation, name: str, channel: Channel, inbox: Inbox) -> None:
        self._here, self._name, self._channel, self._inbox = here, name, channel, inbox
        self._drafting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def relay(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                for posted in await self._here.journal.outbox.claim_replies(self._name, LEASE_SECONDS):
                    tasks.create_task(self._attempt(posted))
                await asyncio.sleep(POLL_SECONDS)

    async def stream(self, run: Run[Any], to: Address) -> None:
        """Show the model's text in one message, which the run's next reply then becomes."""
        text, shown_at, lock = "", 0.0, self._drafting.setdefault(run.id, asyncio.Lock())
        with suppress(Exception):  # the reply itself comes through the outbox, whatever happens here
            async with aclosing(run.stream(run.seq)) as events:
                async for event in events:
                    if event.type in ("model_called", "text_reset"):
                        text = ""
                    elif event.type == "text_delta":
                        text, shown_at = text + event.data["text"], shown_at or time.monotonic()
                        if text.strip() and time.monotonic() - shown_at >= self._channel.edit_seconds:
                            async with lock, asyncio.timeout(SEND_SECONDS):
                                await self._draft(run.id, to, split(f"{text} …", self._channel.longest)[0], event.seq)
                            shown_at = time.monotonic()

    async def _draft(self, run_id: str, to: Address, text: str, seq: int) -> None:
        if (await self._here.runtime.get(run_id)).status != "running":
            return
        if draft := await self._inbox.recall(f"draft {run_id}"):
            await self._channel.edit(to, draft, text, ())
        else:
            await self._inbox.note(f"draft {run_id}", await self._channel.send(to, text, (), f"{run_id}.{seq}"))

    async def _attempt(self, posted: Posted) -> None:
        outbox, sending = self._here.journal.outbox, asyncio.create_task(self._deliver(posted))
        try:
            while not (await asyncio.wait([sending], timeout=LEASE_SECONDS / 3))[0]:
                await outbox.retry(posted.key, time.time() + LEASE_SECONDS)
            sending.result()
        except Undeliverable as error:
            log.warning("A reply on %s is dropped: %s. Its run still has it.", self._name, error)
        except Exception as error:
            pause = max(getattr(error, "retry_after", 0) or 0, min(0.25 * 2 ** min(posted.attempt, 10), LONGEST_PAUSE))
            log.warning("A reply on %s waits for %.0f s: %s", self._name, pause, reason(error))
            await outbox.retry(posted.key, time.time() + pause)
            return
        finally:
            sending.cancel()
        await outbox.remove(posted.key)

    async def _deliver(self, posted: Posted) -> None:
        reply = await self._with_review(posted.reply)
        parts = split(reply.text, self._channel.longest)
        async with self._drafting.setdefault(reply.run or "", asyncio.Lock()) if reply.run else asyncio.Lock():
            for number, part in list(enumerate(parts, 1))[posted.sent :]:
                buttons = reply.buttons if number == len(parts) else ()
                async with asyncio.timeout(SEND_SECONDS):
                    if not (number == 1 and await self._over_draft(reply, part, buttons)):
                        await self._channel.send(
                            reply.to, part, buttons, f"{reply.run or reply.to.message}.{posted.key}.{number}"
                        )
                await self._here.journal.outbox.note_sent(posted.key, number)
            if reply.run:
                await self._inbox.note(f"draft {reply.run}", None)

    async def _over_draft(self, reply: Reply, text: str, buttons: Sequence[Button]) -> bool:
        if reply.run and (draft := await self._inbox.recall(f"draft {reply.run}")):
            with suppress(Undeliverable):  # someone has deleted it
                await self._channel.edit(reply.to, draft, text, buttons)
                return True
        return False

    async def _with_review(self, reply: Reply) -> Reply:
        """Only changes that are shown in full can be applied from a chat."""
        if not (reply.review and reply.run):
            return reply
        changeset = (await self._here.runtime.get(reply.run)).changeset
        if changeset is None or changeset.hash != reply.review or changeset.status != "ready":
            return reply
        files, diff = changeset.files, await changeset.diff()
        heading = f"{reply.text}\n\n**{count(len(files), 'change')}, not yet applied**"
        if len(diff) > LONGEST_DIFF:
            text = f"{heading}\n\n{fenced(some(file.path for file in files))}\n\n{TOO_LONG}"
            return reply.model_copy(update={"text": text})
        diff = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in diff.removesuffix("\n"))
        apply, discard = f"/apply {changeset.id} {changeset.hash[:SHOWN_HASH]}", f"/discard {changeset.id}"
        buttons = Button(label="Apply", command=apply), Button(label="Discard", command=discard)
        text = f"{heading}\n\n{fenced(diff, 'diff')}\n\n`{apply}` or `{discard}`"
        return reply.model_copy(update={"text": text, "buttons": buttons})
