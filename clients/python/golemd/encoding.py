"""Turns Python values into text that protobuf accepts."""

import json


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace a lone half with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: object) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False))


def payload_json(payload: object) -> str:
    """Encode a payload, which may be a function that gives it. None means no payload."""
    value = payload() if callable(payload) else payload
    return "" if value is None else to_json(value)
