"""The steps that a scripted reply is made of. A plain string is a piece of text."""

import asyncio
import json
import uuid
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field


class Signal:
    """Happens once. From any thread, `await signal` or `signal.wait()`."""

    def __init__(self):
        self._future = Future()
        self._future.set_running_or_notify_cancel()  # So that no waiter can cancel it.

    def set(self):
        with suppress(InvalidStateError):
            self._future.set_result(None)

    def is_set(self):
        return self._future.done()

    def wait(self, timeout=60):
        self._future.result(timeout)

    def __await__(self):
        return asyncio.wrap_future(self._future).__await__()


class Gate:
    """Holds the reply here until `release()`. As a first step it holds the headers too."""

    def __init__(self):
        self.reached = Signal()
        self.released = Signal()

    def release(self):
        self.released.set()


class Thinking:
    """One signed block of reasoning, sent in these pieces. A piece may be a Gate or a Cut."""

    def __init__(self, *pieces):
        self.pieces = pieces
        self.text = "".join(piece for piece in pieces if isinstance(piece, str))


@dataclass
class Redacted:
    """A block of encrypted reasoning. Only Anthropic's API has these."""


@dataclass
class Call:
    """A tool call. Arguments given as a string are sent as they are, valid or not."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:20]}")

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def pieces(self):
        half = len(self.json) // 2
        return self.json[:half], self.json[half:]


@dataclass
class HttpError:
    """An error status instead of a stream. Only gates may come before it."""

    status: int
    message: str = "scripted failure"
    retry_after: float | str | None = None
    headers: dict = field(default_factory=dict)
    code: str | None = None


@dataclass
class StreamError:
    """An error event under HTTP 200, of the kind that this status has. It ends the stream."""

    status: int = 529
    message: str = "scripted failure"


@dataclass
class Cut:
    """Drops the connection, or with `clean` ends the HTTP body properly but early."""

    clean: bool = False


@dataclass
class HangUp:
    """Drops the connection before any response. Only gates may come before it."""


@dataclass
class Raw:
    """Bytes to write as they are."""

    data: bytes


class Reply:
    """One model call's answer, for when a list of steps does not say enough.

    `stop` is one of Anthropic's stop reasons, which other dialects translate. `split` cuts the
    stream into writes of that many bytes. `hold=(n, gate)` stops before the nth wire event.
    """

    def __init__(self, *steps, stop=None, usage=True, split=None, hold=None):
        self.steps = steps
        self.calls = [step for step in steps if isinstance(step, Call)]
        self.text = "".join(step for step in steps if isinstance(step, str))
        self.thinking = "".join(step.text for step in steps if isinstance(step, Thinking))
        self.stop = stop or ("tool_use" if self.calls else "end_turn")
        self.usage = usage
        self.split = split
        self.hold = hold

    @property
    def output_tokens(self):
        return sum(isinstance(step, str | Thinking | Call) for step in self.steps)

    @classmethod
    def of(cls, script):
        if isinstance(script, cls):
            return script
        return cls(*script) if isinstance(script, list | tuple) else cls(script)
