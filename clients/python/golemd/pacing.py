"""Spreads text out in time, for display."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from golemd import v1 as pb
from golemd.backoff import Clock

# A word, cut short so that scripts without spaces are paced too.
_PIECE = re.compile(r"\s*\S{1,12}|\s+")


async def paced(
    events: AsyncGenerator[pb.StreamEvent, None], seconds: float, clock: Clock
) -> AsyncGenerator[pb.StreamEvent, None]:
    """Yield text a word at a time, `seconds` apart. Each piece's sequence is a true cursor."""
    due = clock.now()
    async with aclosing(events):
        async for event in events:
            if not event.HasField("text"):
                yield event
                continue
            content = event.text.content
            sequence = event.sequence - len(content.encode())
            for word in _PIECE.findall(content):
                sequence += len(word.encode())
                await clock.sleep(max(0, due - clock.now()))
                due = clock.now() + seconds
                yield pb.StreamEvent(
                    sequence=sequence,
                    turn_id=event.turn_id,
                    create_time=event.create_time,
                    replayed=event.replayed,
                    text=pb.Text(content=word),
                )
