"""An immutable model of a session, for display."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace

from golemd import v1 as pb
from golemd.messages import ConversationMessage, ErrorMessage, time_of
from golemd.persistent_map import PersistentMap
from golemd.turn_view import TurnView, id_of


class Conversation:
    """The messages of a session. Every change gives a new conversation.

    >>> conversation = Conversation()
    >>> async for event in client.chat("Hello"):
    ...     conversation = conversation.on_message(event)
    >>> [message.type for message in conversation.messages.values()]
    ['user', 'bot']

    Several streams may feed one conversation, as long as each turn's events have no gap.
    """

    __slots__ = ("_by_message", "_by_turn", "_count", "_floor", "_sequence", "_views")

    def __init__(self, messages: Iterable[ConversationMessage] = ()) -> None:
        # A turn's messages stay together, so the unit is the turn. Views are keyed by their
        # place, and the other two maps give that place.
        self._views = PersistentMap[int, TurnView]()
        self._by_turn = PersistentMap[str, int]()
        self._by_message = PersistentMap[str, int]()
        self._count = 0
        self._sequence = 0
        # Events up to here were erased by a reset, or are in the history that was loaded.
        self._floor = 0
        for message in messages:
            self._push(message)

    @classmethod
    def from_history(cls, history: pb.GetHistoryResponse) -> "Conversation":
        """The conversation that a history holds. Its messages must be oldest first."""
        conversation = cls()
        for message in history.messages:
            place, view = conversation._find(conversation._by_turn.get(message.turn_id))
            conversation._put(place, view.with_stored(message), id_of(message))
        conversation._floor = conversation._sequence = history.sequence
        return conversation

    @property
    def messages(self) -> Mapping[str, ConversationMessage]:
        """The messages by id, in order."""
        return _Messages(self)

    @property
    def open_turns(self) -> dict[str, int]:
        """The id of each unfinished turn, with the sequence to watch it from."""
        views = map(self._view, range(self._count))
        return {view.turn_id: view.sequence for view in views if view.is_open}

    @property
    def cursor(self) -> int:
        """The sequence to watch the session from."""
        return max(self._floor, min([self._sequence, *self.open_turns.values()]))

    def push_message(self, message: ConversationMessage) -> "Conversation":
        """Add a message at the end, or replace the one with its id."""
        changed = copy(self)
        changed._push(message)
        return changed

    def on_message(self, event: pb.StreamEvent) -> "Conversation":
        """Apply an event. One that is repeated, late or of an unknown turn gives `self`."""
        kind = event.WhichOneof("event")
        if kind == "error" and not event.sequence:
            return self._with_refusal(event)
        if event.sequence <= self._floor:
            return self
        if kind == "reset":
            return self._after_reset(event.sequence)

        place = self._by_turn.get(event.turn_id)
        ids: tuple[str, ...] = ()
        if place is not None:
            view = self._view(place)
            if not view.is_open or event.sequence <= view.sequence:
                return self
        elif kind == "accepted":
            ids = id_of(event.accepted.message), event.accepted.reply_id
            place, view = self._find(self._by_message.get(ids[0]))
        elif kind == "message":
            ids = (event.message.id,)
            place, view = self._find(None)
        else:
            return self
        changed = copy(self)
        changed._put(place, view.after(event), *ids)
        changed._sequence = max(self._sequence, event.sequence)
        return changed

    def __copy__(self) -> "Conversation":
        twin = object.__new__(type(self))
        for name in Conversation.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin

    def _with_refusal(self, event: pb.StreamEvent) -> "Conversation":
        """A refusal has no sequence, so only one that equals the last message is a repeat."""
        time = time_of(event)
        last = self._view(self._count - 1).first if self._count else None
        if isinstance(last, ErrorMessage) and (last.error, last.time) == (event.error, time):
            return self
        name = f"refusal#{self._count}"
        return self.push_message(ErrorMessage(id=name, error=event.error, time=time))

    def _after_reset(self, sequence: int) -> "Conversation":
        """Turns that another stream has delivered from after the reset stay."""
        changed = type(self)()
        for view in map(self._view, range(self._count)):
            if view.sequence > sequence:
                changed._put(changed._count, view, *view.ids())
        changed._floor = sequence
        changed._sequence = max(self._sequence, sequence)
        return changed

    def _view(self, place: int) -> TurnView:
        view = self._views.get(place)
        assert view is not None
        return view

    def _find(self, place: int | None) -> tuple[int, TurnView]:
        """The view at a place, or an empty one for the end."""
        return (self._count, TurnView()) if place is None else (place, self._view(place))

    def _place_of(self, message_id: str) -> int | None:
        # The ids of tool calls and errors are made from their reply's.
        for name in (message_id, message_id.rpartition("#")[0]):
            place = self._by_message.get(name)
            if place is not None and self._view(place).get(message_id):
                return place
        return None

    # These two change the object, and are called only on one that nobody has seen yet.

    def _push(self, message: ConversationMessage) -> None:
        place, view = self._find(self._place_of(message.id))
        if place == self._count or (view.first is not None and view.first.id == message.id):
            view = replace(view, first=message)
        else:
            view = replace(view, pushed={**view.pushed, message.id: message})
        self._put(place, view, message.id)

    def _put(self, place: int, view: TurnView, *message_ids: str) -> None:
        self._views = self._views.set(place, view)
        self._count = max(self._count, place + 1)
        for message_id in message_ids:
            self._by_message = self._by_message.set(message_id, place)
        if message_ids and view.turn_id:
            self._by_turn = self._by_turn.set(view.turn_id, place)


class _Messages(Mapping[str, ConversationMessage]):
    """Reads through to the conversation, so that getting at one message costs little."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._places = range(conversation._count)

    def __getitem__(self, message_id: str) -> ConversationMessage:
        place = self._conversation._place_of(message_id)
        message = None if place is None else self._conversation._view(place).get(message_id)
        if message is None:
            raise KeyError(message_id)
        return message

    def __iter__(self) -> Iterator[str]:
        for place in self._places:
            yield from self._conversation._view(place).ids()

    def __reversed__(self) -> Iterator[str]:
        for place in reversed(self._places):
            yield from self._conversation._view(place).ids(-1)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))
