"""Reads messages that other systems wrote as JSON."""

from collections.abc import Mapping
from typing import Any

# Each field's names, best first, without case or underscores.
_NAMES = {
    "id": ("id", "messageid"),
    "session_key": ("sessionkey", "conversationid", "sessionid", "channelid"),
    "type": ("type", "messagetype", "kind"),
    "content": ("content", "body", "text"),
    "sender_id": ("senderid", "sender", "userid", "from"),
    "reply_to": ("replyto", "replytoid", "inreplyto"),
    "create_time": ("createtime", "createdat", "timestamp"),
}


def normalize_message(value: object) -> dict[str, Any] | None:
    """Add golemd's field names to a foreign message, and keep all of its own.

    A field that it lacks is None. The result is None if it is no object or has no id.

    >>> normalize_message({"messageId": 7, "body": "Hi"})["content"]
    'Hi'
    """
    if not isinstance(value, Mapping):
        return None
    given = {str(k).replace("_", "").lower(): v for k, v in value.items() if v is not None}
    fields = {
        field: next((given[name] for name in names if name in given), None)
        for field, names in _NAMES.items()
    }
    if type(fields["id"]) not in (str, int) or fields["id"] == "":
        return None
    return {**value, **fields, "id": str(fields["id"])}
