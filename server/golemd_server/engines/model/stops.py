"""Applies stop sequences for a model that refuses to."""

import re
from collections.abc import Awaitable, Sequence

from golemd_server.engines.model.dialect import Reader


class _StoppedError(Exception):
    pass


async def stream_until(stops: Sequence[str], stream: Awaitable[None], reader: Reader) -> None:
    """Run the reader's stream, and hang up at the first stop sequence in its text."""
    pattern = re.compile("|".join(map(re.escape, stops)))
    longest, give, held = max(map(len, stops)), reader.give_text, ""

    def take(content: str) -> None:
        """The end of the text is held back while a stop sequence could begin in it."""
        nonlocal held
        text = held + content
        found = pattern.search(text)
        cut = found.start() if found else max(len(text) - longest + 1, 0)
        held = "" if found else text[cut:]
        if cut:
            give(text[:cut])
        if found:
            raise _StoppedError

    reader.give_text = take
    try:
        await stream
    except _StoppedError:
        reader.stop_reason = "stop_sequence"
    if held:
        give(held)
