"""Reads and writes messages for connectrpc, which by default has a protobuf library of its own."""

import json
from typing import Any

from connectrpc.codec import Codec
from connectrpc.compat import google_protobuf_binary_codec
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message


class JsonCodec:
    """Writes a message on one line, and refuses a field that it does not know.

    Otherwise a misspelt `sessionKey` would silently mean the default session.
    """

    def name(self) -> str:
        return "json"

    def encode(self, message: Message) -> bytes:
        fields = MessageToDict(message)
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()

    def decode(self, data: bytes | bytearray, message_class: type[Message]) -> Message:
        fields = json.loads(data or b"{}")
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        return ParseDict(fields, message_class())


CODECS: list[Codec[Any, Any]] = [google_protobuf_binary_codec(), JsonCodec()]
