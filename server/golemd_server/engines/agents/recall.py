"""Works out from the journal which CLI session a conversation has, and what that has heard."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from golemd import v1 as pb
from golemd_server.engines.contract import Turn
from golemd_server.records import PastTurn, Record

_LINK = "agent.session"
_INPUT_AT_FAULT = (pb.ERROR_CODE_PROVIDER_REJECTED, pb.ERROR_CODE_BUDGET_EXCEEDED)
_FINISHED = (pb.COMPLETION_STATUS_COMPLETED, pb.COMPLETION_STATUS_SILENT)


class Link(msgspec.Struct, frozen=True):
    """Stored in a turn before its prompt is sent."""

    engine: str
    session: str
    process: str
    """Tells a warm process whether another has used the session since."""
    instructions: str = ""
    """A digest of the instructions and the list of skills."""

    def store(self, turn: Turn) -> None:
        turn.record(_LINK, msgspec.json.encode(self))


@dataclass(slots=True)
class Standing:
    """A fold of a conversation's past turns."""

    place: int = 0
    link: Link | None = None
    heard: int | None = None
    """The place up to which the session knows the turns. None if it never got a prompt."""
    spoiled: bool = False
    """The session holds a message that the provider turns down, so later ones would fail too."""
    used_at: float = 0
    spent: float = 0

    async def catch_up(self, turn: Turn) -> None:
        async for past in turn.past(self.place):
            self._fold(past)

    def _fold(self, past: PastTurn) -> None:
        events = events_of(past)
        self.place = past.place
        for data in records_of(past, _LINK):
            link = msgspec.json.decode(data, type=Link)
            if not self.link or link.session != self.link.session:
                self.heard, self.spent = None, 0
            self.link, self.used_at = link, events[-1].create_time.seconds
            self.spoiled = turned_down(events)
            self.spent += events[-1].completion.usage.cost_usd
            if finished(events):
                self.heard = past.place
            elif _has_output(events):
                # The prompt arrived, but a CLI keeps little or nothing of a reply cut short.
                self.heard = past.place - 1


def events_of(past: PastTurn) -> list[pb.StreamEvent]:
    return [entry for entry in past.entries if not isinstance(entry, Record)]


def records_of(past: PastTurn, kind: str) -> Iterator[bytes]:
    return (each.data for each in past.entries if isinstance(each, Record) and each.kind == kind)


def finished(events: list[pb.StreamEvent]) -> bool:
    return events[-1].completion.status in _FINISHED


def turned_down(events: list[pb.StreamEvent]) -> bool:
    refused = events[-1].completion.status == pb.COMPLETION_STATUS_REFUSED
    return refused or any(event.error.code in _INPUT_AT_FAULT for event in events[-2:])


def worth_retelling(events: list[pb.StreamEvent]) -> bool:
    return _has_output(events) or not turned_down(events)


def _has_output(events: list[pb.StreamEvent]) -> bool:
    return any(event.WhichOneof("event") in ("text", "thinking", "tool_call") for event in events)
