"""Decides which messages the bot answers, and what the model is told of their setting."""

import json
import logging
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from golemd.encoding import well_formed
from golemd_server.directory.channel_config import GroupChatConfig
from golemd_server.gateway.channel import ChannelMessage, build_session_key
from golemd_server.gateway.inbox import Delivery

log = logging.getLogger(__name__)

_ROOMS = 2000
_QUIET_SECONDS = 3600
_LINE_CHARACTERS = 2000
_HISTORY_BYTES = 200_000

_MAY_PASS = (
    "It is not addressed to you. Speak only if you have something useful to add or to correct."
    " Otherwise make your whole reply [PASS]."
)


@dataclass(slots=True)
class _Room:
    overheard: deque[str]
    """What was said since the bot's last turn. The session itself holds all before that."""
    overheard_ids: deque[str] = field(default_factory=lambda: deque(maxlen=100))
    turns: int = 0
    """Since a person last spoke."""
    last_heard: float = 0


class Rooms:
    """Kept in memory, so that what people say among themselves is not written down."""

    def __init__(self, config: GroupChatConfig) -> None:
        self._config = config
        self._rooms: OrderedDict[str, _Room] = OrderedDict()

    def hear(self, message: ChannelMessage, text: str, addressed: bool) -> Delivery | None:
        """The delivery to answer, or None if the message is only overheard."""
        key, policy = build_session_key(message), self._config.group_policy
        room = self._room(key)
        wanted = addressed or policy != "mention-only"
        # An edit may add a mention to a message that was overheard.
        if message.message_id in room.overheard_ids and (message.from_bot or not addressed):
            return None
        if not message.from_bot or time.monotonic() - room.last_heard > _QUIET_SECONDS:
            room.turns = 0
        room.last_heard = time.monotonic()

        if wanted and room.turns < self._config.max_turns:
            room.turns += 1
            optional = policy == "smart" and not addressed
            delivery = Delivery(message, text, optional, list(room.overheard))
            room.overheard.clear()
            return delivery
        if wanted:
            log.info("maxTurns is reached: waiting for a person", extra={"session_key": key})
        room.overheard.append(_line(message))
        room.overheard_ids.append(message.message_id)
        return None

    def put_back(self, delivery: Delivery) -> None:
        """Its turn did not run, so the next one is told what this one would have been."""
        if delivery.message.chat_type == "group":
            overheard = self._room(delivery.session_key).overheard
            later = list(overheard)
            overheard.clear()
            overheard.extend([*delivery.overheard, _line(delivery.message), *later])

    def forget(self, session_key: str) -> None:
        self._rooms.pop(session_key, None)

    def _room(self, key: str) -> _Room:
        room = self._rooms.setdefault(key, _Room(deque(maxlen=self._config.history_limit)))
        self._rooms.move_to_end(key)
        if len(self._rooms) > _ROOMS:
            self._rooms.popitem(last=False)
        return room


def context_of(delivery: Delivery, quoted: str) -> str:
    message = delivery.message
    place = "a group chat" if message.chat_type == "group" else "a private chat"
    sender = f"{'the bot ' if message.from_bot else ''}{_quote(_name(message))}"
    lines = [f"This message is from {sender}, in {place} on {message.channel_type}."]
    if delivery.optional:
        lines.append(_MAY_PASS)
    if quoted:
        lines.append(f"It replies to: {_quote(quoted)}")
    history = deque(delivery.overheard)
    size = sum(len(line.encode()) for line in history)
    while size > _HISTORY_BYTES:
        size -= len(history.popleft().encode())
    if history:
        lines += ["Said here before it, and not to you:", *history]
    return "\n".join(lines)


def _line(message: ChannelMessage) -> str:
    files = "".join(f" [file {file.name}]" for file in message.attachments)
    who = f"{_quote(_name(message))}{' (a bot)' if message.from_bot else ''}"
    return f"{who}: {_quote(message.text + files)}"


def _name(message: ChannelMessage) -> str:
    return message.sender_name or message.sender_id


def _quote(text: str) -> str:
    """As a JSON string with no "<", so that it cannot pose as another line or end the context."""
    clipped = text if len(text) <= _LINE_CHARACTERS else text[:_LINE_CHARACTERS] + "…"
    return json.dumps(well_formed(clipped), ensure_ascii=False).replace("<", "\\u003c")
