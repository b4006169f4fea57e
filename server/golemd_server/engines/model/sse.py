"""Splits a stream of server-sent events, and decodes all of a read at once."""

import json
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from golemd_server.engines.model.failures import unavailable
from golemd_server.limits import MIB

Event = TypeVar("Event")

_DATA = re.compile(rb"\ndata: ?(.+)")
_LINE_BYTES = 16 * MIB


class Splitter:
    """Gives each event's data. Both APIs put it on one line, and repeat the event's name in it."""

    def __init__(self) -> None:
        # The unfinished line keeps the newline before it, which gives _DATA a fast search.
        self._rest = bytearray(b"\n")

    def feed(self, chunk: bytes) -> list[bytes]:
        end = chunk.rfind(b"\n")
        if end < 0:
            self._rest += chunk
            if len(self._rest) > _LINE_BYTES:
                raise unavailable("the provider sent an event of over 16 MiB")
            return []
        lines = b"".join((self._rest, chunk))
        self._rest = bytearray(chunk[end:])
        return _DATA.findall(lines, 0, len(lines) - len(self._rest))


class EventDecoder(Generic[Event]):
    def __init__(self, kind: type[Event], is_new: Callable[[Any], bool] = lambda _: False) -> None:
        """`is_new` tells an event of a kind that we do not know, whose shape may be any."""
        self._kind, self._is_new = kind, is_new
        self._decoder = msgspec.json.Decoder(kind)

    def decode(self, events: list[bytes]) -> list[Event]:
        try:
            return self._decoder.decode_lines(b"\n".join(events))
        except (msgspec.DecodeError, UnicodeError):
            return self._leniently(events)

    def _leniently(self, events: list[bytes]) -> list[Event]:
        """msgspec refuses half of a surrogate pair, which a token may well end in."""
        try:
            values = [json.loads(each.decode(errors="replace")) for each in events if each.strip()]
            return [msgspec.convert(v, self._kind) for v in values if not self._is_new(v)]
        except (ValueError, msgspec.ValidationError):
            raise unavailable("the provider sent an event that is not of its API") from None
