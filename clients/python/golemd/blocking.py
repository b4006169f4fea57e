"""The client for scripts that have no event loop."""

import asyncio
from collections import deque
from collections.abc import Coroutine, Generator
from contextlib import aclosing
from typing import Any, Self, TypeVar, Unpack

from golemd import errors
from golemd import v1 as pb
from golemd.chat_options import ChatOptions
from golemd.client import Client
from golemd.connection import DEFAULT_ADDRESS

T = TypeVar("T")


class BlockingClient:
    """Runs a `Client`, whose keywords it takes, on a private event loop. For one thread.

    >>> with BlockingClient("127.0.0.1:50051") as client:
    ...     print(client.ask("Hello"))
    ...     client.run(client.aio.reset_session())
    """

    def __init__(self, address: str = DEFAULT_ADDRESS, **options: Any) -> None:
        self.aio = Client(address, **options)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.aio.connection.closed:
            self.run(self.aio.close())
            self._runner.close()

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        """Wait for a call of any method of `aio`."""
        return self._runner.run(call)

    def ask(self, message: str = "", session_key: str = "", **options: Unpack[ChatOptions]) -> str:
        """As `Client.ask`."""
        return self.run(self.aio.ask(message, session_key, **options))

    def chat(
        self, message: str = "", session_key: str = "", **options: Unpack[ChatOptions]
    ) -> Generator[pb.StreamEvent, None, None]:
        """As `Client.chat`."""
        events = self.aio.chat(message, session_key, **options)
        loop = self._runner.get_loop()
        arrived: deque[pb.StreamEvent] = deque()
        waiting = False

        # One task that stops the loop for each event costs much less than a task for each.
        def wake(_: object = None) -> None:
            if waiting:  # Otherwise the loop is running for another call.
                loop.stop()

        async def read() -> None:
            async with aclosing(events):
                async for event in events:
                    arrived.append(event)
                    wake()

        reader = loop.create_task(read())
        reader.add_done_callback(wake)
        try:
            while arrived or not reader.done():
                if arrived:
                    yield arrived.popleft()
                else:
                    waiting = True
                    loop.run_forever()
                    waiting = False
            if reader.cancelled():
                raise errors.closed("client")
            reader.result()
        finally:
            waiting = False
            if not loop.is_closed() and reader.cancel():
                loop.run_until_complete(asyncio.wait([reader]))
