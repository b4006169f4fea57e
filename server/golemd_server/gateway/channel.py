"""What the gateway and a chat app's adapter know of each other."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from golemd_server.errors import GolemError

_SESSION_KEY_BYTES = 512


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file of a message. It is fetched only if the message is answered."""

    reference: str
    """What the adapter's `download` needs. It is stored, so it must hold no secret."""
    name: str = ""
    media_type: str = ""
    size: int = 0
    """In bytes, or 0 if the platform does not say."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelMessage:
    channel_type: str = ""
    """The channel's key in golem.yaml. The gateway sets it."""
    account_id: str = ""
    """The bot or workspace that received it, so that two on one server share no session."""
    chat_id: str
    chat_type: Literal["dm", "group"] = "dm"
    thread_id: str = ""
    message_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    """Unique in the chat. Give the platform's own, or a redelivery looks like a new message."""
    sender_id: str
    sender_name: str = ""
    from_bot: bool = False
    text: str = ""
    mentioned: bool = False
    """The platform says that it addresses the bot."""
    attachments: tuple[Attachment, ...] = ()
    raw: Any = field(default=None, repr=False)
    """For the adapter's own use. What JSON can hold of it survives a restart."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadReceipt:
    """Someone has read a message of the bot's."""

    channel_type: str
    chat_id: str
    message_id: str
    reader_id: str
    read_time: datetime


OnMessage = Callable[[ChannelMessage], Awaitable[None]]


class ChannelError(GolemError):
    """The platform refused a call, or could not be reached. The message is logged.

    With `retry_after`, the call is made again after at least that many seconds.
    """

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TooLargeError(ChannelError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"a file is over the limit of {limit:,} bytes")
        self.limit = limit


class ChannelAdapter(ABC):
    """One chat app. Only `start`, `reply` and `stop` are required. Text to post is Markdown."""

    max_message_length = 4000
    editable = False
    """Whether it has `edit` and `delete`, which streaming needs."""
    command_prefix = "/"
    """How the bot spells commands when it suggests them. "/" and "!" always work."""
    on_read_receipt: Callable[[ReadReceipt], None]
    """The gateway sets this before `start`. Call it if the platform reports reads."""

    @abstractmethod
    async def start(self, on_message: OnMessage) -> None:
        """Connect and return. From then on, await `on_message` for each message in order.

        When that returns, the message is on disk and may be acknowledged to the platform.
        Leave out the bot's own messages.
        """

    @abstractmethod
    async def reply(self, message: ChannelMessage, text: str) -> str | None:
        """Post in the message's chat or thread. An editable adapter returns the post's id."""

    @abstractmethod
    async def stop(self) -> None:
        """Disconnect. It is also called if `start` failed."""

    async def edit(self, message: ChannelMessage, post_id: str, text: str) -> None:
        raise ChannelError("this channel cannot edit")

    async def delete(self, message: ChannelMessage, post_id: str) -> None:
        raise ChannelError("this channel cannot delete")

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        """Raises `TooLargeError` rather than read more than `limit` bytes."""
        raise ChannelError("this channel cannot download files")

    async def send_file(self, message: ChannelMessage, name: str, data: bytes) -> None:
        raise ChannelError("this channel cannot send files")

    async def typing(self, message: ChannelMessage) -> None:  # noqa: B027
        """Show that a reply is coming. It is called every few seconds."""

    async def quoted(self, message: ChannelMessage) -> str:
        """The text that the message replies to, if the model may not have seen it."""
        return ""

    def length(self, text: str) -> int:
        """How much of `max_message_length` the text takes: by default, its UTF-16 units.

        It is called in a thread.
        """
        return len(text.encode("utf-16-le")) // 2

    def rate_limit(self, message: ChannelMessage, editing: bool) -> tuple[str, float]:
        """The name of the limit that a write counts against, and the seconds between two."""
        return message.chat_id, 1.0


def build_session_key(message: ChannelMessage) -> str:
    """A session for each sender of direct messages, and for each group or thread.

    >>> build_session_key(ChannelMessage(channel_type="irc", chat_id="a:b", sender_id="7"))
    'irc::dm:a%3Ab:7'
    """
    who = message.sender_id if message.chat_type == "dm" else message.thread_id
    parts = (message.channel_type, message.account_id, message.chat_type, message.chat_id, who)
    # Every part has its place and holds no colon, so no two lists of parts give one key.
    key = ":".join(quote(part, safe="", errors="surrogatepass") for part in parts)
    if len(key) > _SESSION_KEY_BYTES:
        return f"{key[:256]}#{hashlib.sha256(key.encode()).hexdigest()}"
    return key
