"""Makes text from a model, a tool or a server safe to show on a terminal."""

import re

# Control characters drive the terminal, and bidirectional overrides reorder what is shown.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spells out each such character, as in `\\x1b`. The text may be any piece of a stream."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r", ""))
