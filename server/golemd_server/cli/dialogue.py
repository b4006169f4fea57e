"""Runs the turns of `golemd chat`. Cancelling the task that awaits one cancels the turn."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from golemd import Client
from golemd import v1 as pb
from golemd_server.cli.display import Display
from golemd_server.cli.printable import printable
from golemd_server.errors import GolemError

if TYPE_CHECKING:
    from golemd_server.cli.keyboard import Keyboard

INTERRUPTED = 130
_EXIT_CODES = {
    pb.COMPLETION_STATUS_COMPLETED: 0,
    pb.COMPLETION_STATUS_SILENT: 0,
    pb.COMPLETION_STATUS_REFUSED: 3,
    pb.COMPLETION_STATUS_ABORTED: 4,
}


class Dialogue:
    def __init__(self, client: Client, session_key: str, keyboard: "Keyboard | None") -> None:
        self.display = Display()
        self._client = client
        self._session_key = session_key
        self._keyboard = keyboard
        self._asking = asyncio.Lock()
        self._task = asyncio.current_task()

    async def upload(self, file: Path) -> str:
        try:
            return (await self._client.upload_file(file, self._session_key)).id
        except OSError as error:
            raise GolemError(f"cannot attach {file}: {error.strerror}") from None

    async def send(self, message: str, blob_ids: Sequence[str], *, reset: bool = False) -> int:
        """Shows the turn to its end, and returns the exit code that stands for that end."""
        turn_id: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        reading = asyncio.create_task(self._read(message, blob_ids, reset, turn_id))
        try:
            try:
                return await asyncio.shield(reading)
            except asyncio.CancelledError:
                assert self._task is not None
                self._task.uncancel()
            # Only the turn's id keeps the cancel from hitting someone else's turn.
            either: list[asyncio.Future[Any]] = [turn_id, reading]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                await self._client.cancel(self._session_key, turn_id=turn_id.result())
            await reading
            return INTERRUPTED
        finally:
            reading.cancel()
            self.display.end()

    async def _read(
        self, message: str, blob_ids: Sequence[str], reset: bool, turn_id: asyncio.Future[str]
    ) -> int:
        async for event in self._client.chat(
            message, self._session_key, blob_ids=blob_ids, reset=reset, approve=self._approve
        ):
            if event.HasField("accepted"):
                turn_id.set_result(event.turn_id)
            try:
                self.display.show(event)
            except BrokenPipeError:
                # Nobody reads the rest, and it would keep the session busy.
                if turn_id.done():
                    await self._client.cancel(self._session_key, turn_id=turn_id.result())
                raise
        # A question that the turn's end made moot must leave the screen first.
        async with self._asking:
            return _EXIT_CODES.get(event.completion.status, 1)

    async def _approve(self, call: pb.ToolCall) -> bool | str:
        """True approves. Text denies, and tells the model why."""
        if self._keyboard is None:
            problem = f"{call.name} needs approval, and there is no terminal to ask at"
            self.display.note("denied", problem, "yellow")
            return "It needs approval, and nobody was there to give it."
        async with self._asking:
            with self.display.held():
                # The whole of the arguments, since that is what gets approved.
                self.display.note("approval", f"{call.name} {call.arguments_json}", "yellow")
                answer = await self._keyboard.answer(f"Run {printable(call.name)}? [y/N/reason] ")
            if answer is None:
                assert self._task is not None
                self._task.cancel()
                await asyncio.Future()  # A denial now would let the model go on meanwhile.
        answer = (answer or "").strip()
        if answer.lower() in ("y", "yes"):
            return True
        return False if answer.lower() in ("", "n", "no") else answer[:1000]
