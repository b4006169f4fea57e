"""Takes the adapters' messages, and gives each one that is to be acted on a task."""

import asyncio
import logging
import math
import os
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from golemd import CallError, Client
from golemd.connection import DEFAULT_ADDRESS, ConnectionOptions
from golemd_server.directory.channel_config import (
    GroupChatConfig,
    StreamingConfig,
    load_on_demand_keys,
    read_channels,
)
from golemd_server.directory.load import read_section
from golemd_server.errors import SetupError
from golemd_server.gateway import commands, notices
from golemd_server.gateway.answering import answer
from golemd_server.gateway.channel import (
    ChannelAdapter,
    ChannelError,
    ChannelMessage,
    ReadReceipt,
    build_session_key,
)
from golemd_server.gateway.inbox import Delivery, Inbox
from golemd_server.gateway.job import Job, Lane, Shared
from golemd_server.gateway.loading import load_channels
from golemd_server.gateway.mentions import has_mention, strip_mention
from golemd_server.gateway.outlet import Outlet
from golemd_server.gateway.posting import Posting
from golemd_server.gateway.rooms import Rooms

log = logging.getLogger(__name__)

GRACE_SECONDS = 10.0
_LAST_POST_SECONDS = 5
BACKLOG = 100
"""The unanswered messages of one session. As many again are kept for commands."""


class Gateway:
    """Making one checks the configuration. Nothing is connected until `start`."""

    def __init__(
        self,
        dir: str | os.PathLike[str],
        *,
        adapters: Mapping[str, ChannelAdapter] = {},
        on_read_receipt: Callable[[ReadReceipt], None] | None = None,
    ) -> None:
        directory = load_on_demand_keys(Path(dir), log.warning)
        self._streaming = read_section(directory, StreamingConfig, "streaming")
        self._rooms = Rooms(read_section(directory, GroupChatConfig, "groupChat"))
        self.channels = load_channels(directory, read_channels(directory, log.warning), adapters)
        for channel in self.channels.values():
            channel.adapter.on_read_receipt = on_read_receipt or _log_receipt
        self._outlets = {name: Outlet(each.adapter) for name, each in self.channels.items()}
        self._inbox = Inbox(directory.state / "gateway.db")
        self._opened = AsyncExitStack()
        self._receiving = asyncio.Lock()
        self._lanes: dict[str, Lane] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._held: list[Delivery] | None = []
        """While it starts or stops, messages are stored and wait here."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self, address: str, **options: Unpack[ConnectionOptions]) -> None:
        """Raises `SetupError`, or `CallError` if the server cannot be used."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._inbox.close)
            self._held = held = await self._inbox.open()
            client = await stack.enter_async_context(_client(address, options))
            self.name = (await client.get_assistant()).name
            self._shared = Shared(client, self._inbox, self._rooms, self._streaming)
            for name, channel in self.channels.items():
                stack.push_async_callback(channel.adapter.stop)
                try:
                    await channel.adapter.start(partial(self._receive, name))
                except ChannelError as error:
                    raise SetupError(f"channels.{name} cannot start: {error}") from None
                if not channel.access.allowed_user_ids:
                    log.warning("channels.%s answers nobody until allowedUserIds is set", name)
            self._opened = stack.pop_all()
        self._held = None
        for delivery in held:
            self._begin(delivery)

    async def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Gives open replies `grace` seconds. The next start posts what is left."""
        self._held = []
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=grace)
        finally:
            # The first round lets a post that is on its way finish, and the second does not.
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=_LAST_POST_SECONDS)
            await self._opened.aclose()

    async def _receive(self, channel: str, message: ChannelMessage) -> None:
        message = replace(message, channel_type=channel)
        if not self._allows(message):
            level = logging.INFO if message.chat_type == "dm" else logging.DEBUG
            text = "ignored user %s, who is not in channels.%s.allowedUserIds"
            log.log(level, text, message.sender_id, channel)
            return
        async with self._receiving:
            if not await self._inbox.knows(message) and (delivery := self._consider(message)):
                await self._inbox.add(delivery)
                self._begin(delivery)

    def _allows(self, message: ChannelMessage) -> bool:
        channel = self.channels.get(message.channel_type)
        return channel is not None and channel.access.allows(message.sender_id)

    def _consider(self, message: ChannelMessage) -> Delivery | None:
        text, addressed = message.text, message.chat_type == "dm" or message.mentioned
        if not (text.strip() or message.attachments):
            return None
        if message.chat_type == "group" and has_mention(text, self.name):
            # A bare mention asks about what was just said, so it is sent as it is.
            text, addressed = strip_mention(text, self.name) or text, True
        key, is_command = build_session_key(message), _command(message, text) is not None
        if key in self._lanes and len(self._lanes[key].jobs) >= BACKLOG * (1 + is_command):
            log.warning("dropped a message: too many are unanswered", extra={"session_key": key})
            return None
        return Delivery(message, text) if is_command else self._rooms.hear(message, text, addressed)

    def _begin(self, delivery: Delivery) -> None:
        if self._held is not None:
            self._held.append(delivery)
        # The configuration may have changed since an earlier run stored it.
        elif self._allows(delivery.message):
            name = delivery.message.channel_type
            channel = self.channels[name]
            lane = self._lanes.setdefault(delivery.session_key, Lane())
            posting = Posting(delivery, self._outlets[name], self._inbox)
            job = Job(delivery, channel.adapter, channel.access, posting, lane, self._shared)
            lane.jobs.append(job)
            task = asyncio.create_task(self._run(job))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run(self, job: Job) -> None:
        key = job.delivery.session_key
        try:
            try:
                await _act(job)
            except ChannelError as error:
                log.warning("an answer was not posted: %s", error, extra={"session_key": key})
            await self._inbox.finish(job.delivery)
        except Exception:
            log.exception("a message is left for the next start", extra={"session_key": key})
        finally:
            job.lane.jobs.remove(job)
            if not job.lane.jobs:
                del self._lanes[key]


def _client(address: str, options: ConnectionOptions) -> Client:
    # A message is never given up because the server is away.
    options.setdefault("retry_for", math.inf)
    try:
        return Client(address, **options)
    except ValueError as error:
        raise SetupError(str(error)) from None


async def _act(job: Job) -> None:
    delivery = job.delivery
    extra = {"session_key": delivery.session_key}
    try:
        command = _command(delivery.message, delivery.text)
        await (commands.obey(job, command) if command else answer(job))
        return
    except ChannelError:
        raise
    except CallError as error:
        if error.reason == "ID_REUSED":
            log.info("a redelivered message was answered before", extra=extra)
            return
        log.warning("the server refused a call: %s", error.reason or error.status.name, extra=extra)
    except Exception:
        log.exception("a message could not be answered", extra=extra)
    if not delivery.optional:
        await job.posting.notice("ending", notices.FAILED)


def _command(message: ChannelMessage, text: str) -> commands.Command | None:
    """A bot's text is never a command: a model may have written it."""
    return None if message.from_bot else commands.parse(text)


def _log_receipt(receipt: ReadReceipt) -> None:
    log.debug("user %s read message %s", receipt.reader_id, receipt.message_id)


async def start_gateway(
    dir: str | os.PathLike[str],
    address: str = DEFAULT_ADDRESS,
    *,
    adapters: Mapping[str, ChannelAdapter] = {},
    on_read_receipt: Callable[[ReadReceipt], None] | None = None,
    **options: Unpack[ConnectionOptions],
) -> Gateway:
    """Connect a directory's channels, and any `adapters` by name, to the server at `address`.

    The other keywords are those of `golemd.Client`, such as `api_key` and `tls`.

    >>> async with await start_gateway("my-bot", "127.0.0.1:50051"):
    ...     await asyncio.Event().wait()
    """
    gateway = Gateway(dir, adapters=adapters, on_read_receipt=on_read_receipt)
    await gateway.start(address, **options)
    return gateway
