"""All that is needed to act on one message."""

import asyncio
from dataclasses import dataclass, field

from golemd import Client
from golemd_server.directory.channel_config import ChannelConfig, StreamingConfig
from golemd_server.gateway.channel import ChannelAdapter
from golemd_server.gateway.inbox import Delivery, Inbox
from golemd_server.gateway.posting import Posting
from golemd_server.gateway.rooms import Rooms


@dataclass
class Lane:
    """Keeps one session's messages in order. Both locks are granted first come, first served."""

    sending: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held until the server has the message."""
    posting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Asked for the moment that `sending` is let go, and held until the answer is posted."""
    jobs: "list[Job]" = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Shared:
    """What all jobs use."""

    client: Client
    inbox: Inbox
    rooms: Rooms
    streaming: StreamingConfig
    transfers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))
    """Bounds the files that are in memory at once."""


@dataclass(eq=False, slots=True)
class Job:
    delivery: Delivery
    adapter: ChannelAdapter
    access: ChannelConfig
    posting: Posting
    lane: Lane
    shared: Shared
    interrupted: bool = False
    """A later /stop or /reset has come, and will tell the chat so."""
    withdrawn: bool = False
    """It was interrupted before the server took it."""
