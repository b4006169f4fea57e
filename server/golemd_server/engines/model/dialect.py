"""What differs between providers' APIs. All the rest of the package is shared."""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import msgspec

from golemd import v1 as pb
from golemd_server.engines.model.messages import Block, Call, Role, ToolSpec
from golemd_server.engines.model.options import EFFORTS, Settings


@dataclass(eq=False, slots=True)
class Model:
    """What is known of a model. The defaults hold until its provider says otherwise."""

    name: str
    window: int = 128_000
    max_tokens: int | None = None
    thinking: Sequence[str] = ("adaptive", "enabled", "disabled")
    efforts: Sequence[str] = EFFORTS
    sampling: bool = True
    images: bool = True
    pdfs: bool = True
    schemas: bool = True
    refused: set[tuple[str, object]] = field(default_factory=set)
    """The `Choice.key`s that the provider has turned down."""


class Choice(msgspec.Struct, frozen=True):
    """One way to send a setting that some models refuse. The first that is taken gets used."""

    setting: str
    variant: object
    fields: Mapping[str, Any]

    @property
    def key(self) -> tuple[str, object]:
        return self.setting, self.variant


class Prompt(msgspec.Struct, frozen=True):
    """The encoded input of one call."""

    head: bytes
    """The body up to its first message. It holds the model, the tools and the system prompt."""
    messages: Sequence[bytes]
    new_blocks: int = 0
    """How many blocks the last two messages have."""
    unthought_loop: bool = False
    """True within a tool loop whose first reply is sent without reasoning."""


class Sink(Protocol):
    """Takes a model call's output as it arrives."""

    def text(self, content: str) -> None: ...

    def thinking(self, content: str) -> None: ...

    def end_thought(self, kind: str, seal: str) -> None: ...

    def warning(self, message: str) -> None: ...

    def add_usage(self, usage: pb.Usage) -> None: ...

    def pace(self) -> Future[None] | None: ...


class Reader(ABC):
    """Decodes one call's stream. Tool calls are kept back: a cut-off reply must run none."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.give_text: Callable[[str], None] = sink.text
        """stops.py puts itself in between."""
        self.outputs = 0
        """How many times the sink got part of the reply."""
        self.calling = False
        """Whether a tool call has begun. Its tokens reach no sink, but are paced like text."""
        self.stop_reason: str | None = None
        """In Anthropic's words. None means that the reply is not whole."""
        self.ended = False
        self.input_tokens: int | None = None
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._used: dict[str, Any] = {}  # Fields of `Usage` that the sink has yet to get.

    def read(self, events: list[bytes]) -> None:
        """Take the data of the events of one socket read, and hand the sink what they hold."""
        try:
            try:
                self._feed(events)
            finally:
                self._flush()
        finally:
            if used := self._used:  # After the text, whose commit it then shares.
                self._used = {}
                self.sink.add_usage(pb.Usage(**used))

    @abstractmethod
    def _feed(self, events: list[bytes]) -> None: ...

    @abstractmethod
    def calls(self) -> list[Call]:
        """The tools that the whole reply calls."""

    def _flush(self) -> None:
        """Hand the sink all pieces so far as one."""
        if self._thinking:
            self.sink.thinking(self._gathered(self._thinking))
        if self._text:
            self.give_text(self._gathered(self._text))

    def _gathered(self, pieces: list[str]) -> str:
        self.outputs += 1
        content = "".join(pieces)
        pieces.clear()
        return content

    def _end_thought(self, kind: str, seal: str) -> None:
        self._flush()
        self.outputs += 1
        self.sink.end_thought(kind, seal)


class Dialect(ABC):
    official_url: ClassVar[str]
    key_variable: ClassVar[str]
    default_model: ClassVar[str]
    call_path: ClassVar[str]
    count_path: ClassVar[str | None] = None
    models_path: ClassVar[str | None] = None
    binds_thoughts_to_prefix: ClassVar[bool] = False
    blame: ClassVar[Mapping[str, str]]
    """For each setting, a pattern that finds it in a refusal. The first match counts."""

    @abstractmethod
    def headers(self, key: str | None) -> dict[str, str]: ...

    def describe(self, model: Model, description: bytes) -> None:  # noqa: B027
        """Update a model from what `models_path` says of it."""

    @abstractmethod
    def head(self, model: str, system: Sequence[str], tools: Sequence[ToolSpec]) -> bytes:
        """See `Prompt.head`. The first part of `system` is the same for all sessions."""

    @abstractmethod
    def message(self, role: Role, blocks: Sequence[Block]) -> bytes: ...

    @abstractmethod
    def choices(
        self, model: Model, settings: Settings, prompt: Prompt, max_tokens: int, official: bool
    ) -> list[Choice]:
        """Every field of the body that is not in the prompt."""

    @abstractmethod
    def body(self, prompt: Prompt, choices: Sequence[Choice]) -> bytes: ...

    @abstractmethod
    def reader(self, sink: Sink) -> Reader: ...
