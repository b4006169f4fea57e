"""An immutable reply that is folded only when it is read."""

from typing import NamedTuple

from golemd import v1 as pb
from golemd.fold import Fold


class _Folded(NamedTuple):
    message: pb.Message | None
    spare: list[Fold]
    """Holds the fold that made the message, until the first later reply to be read takes it."""


class LazyReply:
    """A snapshot, or an earlier reply and one event. Adding an event copies nothing."""

    __slots__ = ("_state",)

    def __init__(self, snapshot: pb.Message | None = None) -> None:
        self._state: _Folded | tuple[LazyReply, pb.StreamEvent] = _Folded(snapshot, [])

    def __reduce__(self) -> tuple[type["LazyReply"], tuple[pb.Message]]:
        # A long chain of events is too deep for `pickle` and `deepcopy`.
        return LazyReply, (self.message(),)

    def after(self, event: pb.StreamEvent) -> "LazyReply":
        later = object.__new__(LazyReply)
        later._state = self, event
        return later

    def message(self) -> pb.Message:
        state, unfolded = self._state, []
        while not isinstance(state, _Folded):
            earlier, event = state
            unfolded.append(event)
            state = earlier._state
        if state.message is not None and not unfolded:
            return state.message
        try:
            fold = state.spare.pop()
        except IndexError:
            fold = Fold()
            if state.message is not None:
                unfolded.append(pb.StreamEvent(message=state.message))
        for event in reversed(unfolded):
            fold.apply(event)
        message = fold.message()
        is_open = message.state == pb.MESSAGE_STATE_STREAMING
        self._state = _Folded(message, [fold] if is_open else [])
        return message
