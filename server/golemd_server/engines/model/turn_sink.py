"""The part of a `Sink` that is the same for every model call of a turn."""

from asyncio import Future

from golemd import v1 as pb
from golemd_server.engines.contract import Turn


class TurnSink:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def warning(self, message: str) -> None:
        self._turn.warning(message)

    def add_usage(self, usage: pb.Usage) -> None:
        self._turn.add_usage(usage)

    def pace(self) -> Future[None] | None:
        return self._turn.pace()
