"""A CLI's process, which reads and writes one JSON object a line."""

import asyncio
import json
import logging
import os
import re
import subprocess
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from golemd import v1 as pb
from golemd_server.errors import EngineError
from golemd_server.limits import KIB, MIB

log = logging.getLogger(__name__)

Json = dict[str, Any]

LINE_BYTES = 64 * MIB
_WARDEN = (
    *(sys.executable, "-I", "-S", str(Path(__file__).with_name("warden.py"))),
    str(Path(psutil.__file__).parents[1]),
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def engine_unavailable(message: str) -> EngineError:
    return EngineError(pb.ERROR_CODE_ENGINE_UNAVAILABLE, message, retryable=True)


class Child:
    def __init__(
        self,
        title: str,
        receive: Callable[[Json], None],
        pace: Callable[[], Awaitable[None]],
    ) -> None:
        self.usable = True
        self._failure: EngineError | None = None
        self._title, self._receive, self._pace = title, receive, pace
        self._expected: dict[Hashable, asyncio.Future[Json | None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._pipes: list[asyncio.BaseTransport] = []
        self._stdin: asyncio.WriteTransport | None = None
        self._warden: subprocess.Popen[bytes] | None = None
        self._stderr = b""

    async def start(self, command: list[str], environment: dict[str, str], folder: Path) -> None:
        theirs, self._lifeline = os.pipe()
        try:
            # Popen uses vfork where uvloop would fork, so gRPC's fork handlers stay out of it.
            self._warden = warden = subprocess.Popen(  # noqa: ASYNC220
                [*_WARDEN, str(theirs), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                cwd=folder,
                pass_fds=[theirs],
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._lifeline)
            raise engine_unavailable(f"cannot start {self._title}: {error}") from error
        finally:
            os.close(theirs)
        loop = asyncio.get_running_loop()
        self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, warden.stdin)
        self._pipes.append(self._stdin)
        stdout, stderr = await self._reader(warden.stdout), await self._reader(warden.stderr)
        self.spawn(self._read_output(stdout, self.spawn(self._read_errors(stderr))))

    def listening_port(self) -> int:
        """The TCP port that the CLI serves on."""
        assert self._warden
        for process in psutil.Process(self._warden.pid).children(recursive=True):
            with suppress(psutil.Error):
                for socket in process.net_connections("tcp4"):
                    if socket.status == psutil.CONN_LISTEN and socket.laddr:
                        return int(socket.laddr.port)
        raise engine_unavailable(f"{self._title} does not listen on a port")

    def send(self, message: Json) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(json.dumps(message).encode() + b"\n")

    @contextmanager
    def expecting(self, key: Hashable) -> Iterator[Callable[[], Awaitable[Json]]]:
        """Gives a function that waits until `settle` is called with this key."""

        waiting = self._expected[key] = asyncio.Future[Json | None]()

        async def wait() -> Json:
            answer = None if self._failure and not waiting.done() else await waiting
            if answer is None:
                assert self._failure
                raise self._failure
            return answer

        try:
            yield wait
        finally:
            del self._expected[key]

    async def exchange(self, message: Json, key: Hashable) -> Json:
        with self.expecting(key) as answer:
            self.send(message)
            return await answer()

    def settle(self, key: Hashable, answer: Json) -> None:
        waiting = self._expected.get(key)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    def fail(self, error: EngineError) -> None:
        """Make every exchange raise this, now and later. The first failure stands."""
        self.usable, self._failure = False, self._failure or error
        for waiting in self._expected.values():
            if not waiting.done():
                waiting.set_result(None)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns what is raised by a message of the wrong shape into a typed failure."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self._misspoke(error) from None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something until the process stops. If it raises, the process has failed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def stop(self) -> None:
        """Returns once the CLI and all that it started are gone."""
        self.fail(engine_unavailable(f"{self._title} was stopped"))
        warden, self._warden = self._warden, None
        if warden is None:
            return
        os.close(self._lifeline)
        try:
            await asyncio.to_thread(warden.wait)
        finally:
            for task in self._tasks:
                task.cancel()
            for pipe in self._pipes:
                pipe.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.sleep(0)  # A transport closes its file on the loop's next round.
        for file in (warden.stdin, warden.stdout, warden.stderr):
            assert file
            file.close()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, EngineError):
            self.fail(error)
        elif error:
            self.fail(self._misspoke(error))

    def _misspoke(self, error: BaseException) -> EngineError:
        # The error's own text may quote the message.
        where = traceback.extract_tb(error.__traceback__)[-1].name
        log.warning("%s sent what raised %s in %s", self._title, type(error).__name__, where)
        return engine_unavailable(f"{self._title} sent a message that golemd cannot read")

    async def _reader(self, pipe: IO[bytes] | None) -> asyncio.StreamReader:
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), pipe
        )
        self._pipes.append(transport)
        return reader

    async def _read_errors(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(64 * KIB):
            self._stderr = (self._stderr + data)[-4 * KIB :]

    async def _read_output(self, stdout: asyncio.StreamReader, errors: asyncio.Task[None]) -> None:
        async for line in self._lines(stdout):
            try:
                message = json.loads(line.decode(errors="replace"))
            except ValueError:
                continue  # A banner, or a stray line of a log.
            if isinstance(message, dict) and not self._failure:
                self._receive(message)
        self.usable = False  # Already, as finding out why takes a moment.
        # The warden holds both pipes too, so they end when it does.
        await asyncio.wait([errors], timeout=1)
        status = await asyncio.to_thread(self._warden.wait) if self._warden else 0
        said = _COLOUR.sub("", self._stderr.decode(errors="replace")).strip().rpartition("\n")[2]
        message = f"{self._title} exited with status {status}"
        raise engine_unavailable(f"{message}: {said}" if said else message)

    async def _lines(self, stdout: asyncio.StreamReader) -> AsyncIterator[bytearray]:
        line = bytearray()
        while data := await stdout.read(256 * KIB):
            *ends, rest = data.split(b"\n")
            for end in ends:
                line += end
                yield line
                line.clear()
            line += rest
            if len(line) > LINE_BYTES:
                raise engine_unavailable(f"{self._title} wrote a line of over {LINE_BYTES:,} bytes")
            await self._pace()
