"""Makes any Python string fit a protobuf field, which holds only valid UTF-8."""


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace a lone half with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def clip(text: str, size: int) -> str:
    """The longest start of the text that has at most this many UTF-8 bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")
