"""Page tokens: opaque to callers, and good on any replica."""

import base64
from typing import TypeVar

import msgspec

from golemd_server.errors import invalid

T = TypeVar("T")


def write_token(place: object | None, newest_first: bool) -> str:
    if place is None:
        return ""
    return base64.urlsafe_b64encode(msgspec.msgpack.encode((newest_first, place))).decode()


def read_token(token: str, kind: type[T], newest_first: bool) -> T | None:
    if not token:
        return None
    try:
        data = base64.urlsafe_b64decode(token)
        order, place = msgspec.msgpack.decode(data, type=tuple[bool, msgspec.Raw])
        if order == newest_first:
            return msgspec.msgpack.decode(place, type=kind)
    except (ValueError, RecursionError):
        pass
    raise invalid("page_token", "is not one that this call gave, for this order")
