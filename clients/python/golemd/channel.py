"""One session, kept as a `Conversation` for a user interface."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from golemd import errors
from golemd import v1 as pb
from golemd.backoff import Backoff
from golemd.chat_options import ChatOptions
from golemd.client import Client, Events
from golemd.conversation import Conversation
from golemd.errors import CallError
from golemd.listeners import notify
from golemd.messages import UserMessage
from golemd.resuming import ResumingStream

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ChannelState:
    is_connecting: bool
    """A message is being sent, or a reply is unfinished."""
    conversation: Conversation
    error: CallError | None = None
    """Why the channel cannot follow the session now."""


class ChannelOptions(TypedDict, total=False):
    observer: Callable[[ChannelState], object] | None
    """Called with the first state, and after each change."""
    live: bool
    """Also show what other clients and workers add. It keeps one stream open."""


class Channel:
    """Make one with `create` or `reset`.

    >>> async with await Channel.create(client, "user-123", observer=render) as channel:
    ...     await channel.send_message("Hello")
    """

    def __init__(
        self,
        client: Client,
        session_key: str,
        conversation: Conversation,
        *,
        observer: Callable[[ChannelState], object] | None = None,
        live: bool = False,
    ) -> None:
        self.client = client
        self.session_key = session_key
        self._conversation = conversation
        self._observer = observer
        self._live = live
        self._open_turns = set(conversation.open_turns)
        # Each send, with an event that is set once the server has its turn, or never will.
        self._sends: dict[asyncio.Task[pb.Completion], asyncio.Event] = {}
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._error: CallError | None = None
        self._published: ChannelState | None = None
        self._closed = False

    @classmethod
    async def create(
        cls,
        client: Client,
        session_key: str = "",
        *,
        conversation: Conversation | None = None,
        **options: Unpack[ChannelOptions],
    ) -> Self:
        """Start from a conversation, or else the history, and follow its unfinished turns."""
        if conversation is None:
            conversation = Conversation.from_history(await client.full_history(session_key))
        channel = cls(client, session_key, conversation, **options)
        channel._follow()
        channel._publish()
        return channel

    @classmethod
    async def reset(
        cls,
        client: Client,
        session_key: str = "",
        text: str = "",
        *,
        observer: Callable[[ChannelState], object] | None = None,
        live: bool = False,
        **message: Any,
    ) -> Self:
        """Erase the session, and send a first message if one is given as for `send_message`."""
        channel = cls(client, session_key, Conversation(), observer=observer, live=live)
        try:
            await channel.send_message(text, reset=True, **message)
        except BaseException:
            await channel.close()
            raise
        return channel

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def conversation(self) -> Conversation:
        return self._conversation

    @property
    def state(self) -> ChannelState:
        return ChannelState(bool(self._sends or self._open_turns), self._conversation, self._error)

    async def send_message(
        self,
        text: str = "",
        *,
        file_preview_urls: Sequence[str] = (),
        document_names: Sequence[str] = (),
        **options: Unpack[ChatOptions],
    ) -> pb.Completion:
        """Show the message at once, send it, and return when its turn has ended.

        The other keywords are those of `Client.chat`, such as `payload` and `blob_ids`.
        """
        if self._closed:
            raise errors.closed("channel")
        request_id = options["request_id"] = options.get("request_id") or str(uuid.uuid4())
        events = self.client.chat(text, self.session_key, **options)
        message = None
        if text.strip() or options.get("blob_ids"):
            message = UserMessage(
                id=request_id,
                text=text,
                blob_ids=tuple(options.get("blob_ids", ())),
                file_preview_urls=tuple(file_preview_urls),
                document_names=tuple(document_names),
            )
        # A task of its own, so that `close` can end it without cancelling the caller.
        arrived = asyncio.Event()
        send = asyncio.create_task(self._send(events, message, arrived))
        self._sends[send] = arrived
        self._show(message)
        self._publish()
        try:
            await asyncio.wait([send])
        finally:
            left_early = send.cancel() or send.cancelled() or send.exception() is not None
            del self._sends[send]
            arrived.set()
            if left_early or self._live:
                self._follow()
            self._publish()
        if send.cancelled():
            raise errors.closed("channel")
        return send.result()

    async def cancel(self, *, turn_id: str = "", include_queued: bool = False) -> bool:
        """As `Client.cancel`, but never overtakes a message that is on its way."""
        for arrived in list(self._sends.values()):
            await arrived.wait()
        return await self.client.cancel(
            self.session_key, turn_id=turn_id, include_queued=include_queued
        )

    async def close(self) -> None:
        """Stop following and observing. The client stays open, and turns go on."""
        self._closed = True
        tasks = [*self._sends, *self._followers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _send(
        self, events: Events, message: UserMessage | None, arrived: asyncio.Event
    ) -> pb.Completion:
        async with aclosing(events):
            async for event in events:
                arrived.set()
                self._apply(event)
                if event.HasField("reset"):
                    self._show(message)
                self._publish()
        return event.completion

    def _show(self, message: UserMessage | None) -> None:
        if message is not None and message.id not in self._conversation.messages:
            self._conversation = self._conversation.push_message(message)

    def _apply(self, event: pb.StreamEvent) -> None:
        before, self._conversation = self._conversation, self._conversation.on_message(event)
        self._error = None
        if self._conversation is before:
            return
        match event.WhichOneof("event"):
            case "accepted":
                self._open_turns.add(event.turn_id)
            case "message" if event.message.state == pb.MESSAGE_STATE_STREAMING:
                self._open_turns.add(event.turn_id)
            case "completion":
                self._open_turns.discard(event.turn_id)
            case "reset":
                self._open_turns = set(self._conversation.open_turns)

    def _follow(self) -> None:
        """Watch each unfinished turn, or the session, for which the empty turn id stands."""
        for turn_id in [""] if self._live else self._open_turns:
            follower = self._followers.get(turn_id)
            if not self._closed and (follower is None or follower.done()):
                self._followers[turn_id] = asyncio.create_task(self._watch(turn_id))

    async def _watch(self, turn_id: str) -> None:
        backoff = Backoff(self.client.connection.clock)
        while not turn_id or turn_id in self._open_turns:
            try:
                async with aclosing(self._events_of(turn_id)) as events:
                    async for event in events:
                        self._apply(event)
                        self._publish()
                return
            except CallError as error:
                logger.warning("cannot follow the session: %s", error)
                self._error = error
                if not error.transient:
                    self._open_turns -= {turn_id} if turn_id else set(self._open_turns)
                    self._publish()
                    return
                self._publish()
                await backoff.wait()

    def _events_of(self, turn_id: str) -> Events:
        if turn_id:
            cursor = self._conversation.open_turns[turn_id]
            return self.client.watch(self.session_key, after_sequence=cursor, turn_id=turn_id)
        # Not through the client, whose listeners would hear this channel's own turns twice.
        cursor = self._conversation.cursor
        request = pb.WatchRequest(session_key=self.session_key, after_sequence=cursor)
        return ResumingStream(self.client.connection, request).events()

    def _publish(self) -> None:
        state = self.state
        if state != self._published and not self._closed:
            self._published = state
            notify(self._observer, state)
