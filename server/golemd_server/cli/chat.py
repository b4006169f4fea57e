"""`golemd chat`."""

import asyncio
import logging
import re
import signal
import sys
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

import click
import uvloop

from golemd import CallError, Client
from golemd.connection import DEFAULT_ADDRESS, ConnectionOptions
from golemd_server import limits
from golemd_server.cli.connecting import connection_options, credentials, explained
from golemd_server.cli.dialogue import INTERRUPTED, Dialogue
from golemd_server.cli.holder import client_token, holder_of
from golemd_server.cli.logs import configure_logging
from golemd_server.cli.options import FILE, PATH
from golemd_server.errors import GolemError, too_large


@click.command()
@click.argument(
    "words", nargs=-1, metavar="[MESSAGE]...", help="The message. A - adds standard input."
)
@click.option(
    "--dir",
    "-d",
    "directory",
    type=PATH,
    metavar="DIR",
    help="Use the server of this directory, or be it.",
)
@click.option("--session", "-s", default="default", metavar="KEY", help="The session.")
@click.option("--reset", is_flag=True, help="Erase the session first.")
@click.option("--attach", "-f", type=FILE, multiple=True, help="Attach a file. May be repeated.")
@connection_options
def chat(
    words: tuple[str, ...],
    directory: Path | None,
    session: str,
    reset: bool,
    attach: tuple[Path, ...],
    address: str | None,
    token: str | None,
    tls: bool,
    ca: Path | None,
    cert: Path | None,
    key: Path | None,
) -> None:
    """Talk to an assistant. It takes one message, standard input, or a conversation.

    With neither --dir nor --address, it uses this directory if it has a golem.yaml, and
    otherwise 127.0.0.1:50051.
    """
    if directory and address:
        raise click.UsageError("give --dir or --address, not both")
    if session.encode(errors="replace").decode() != session:
        raise click.UsageError("the session key is not UTF-8 text")
    if not directory and not address:
        _refuse_a_target_as_message(words)
        directory = Path() if Path("golem.yaml").exists() else None
    if directory:
        token = token or client_token(directory)
    server = holder_of(directory) if directory else nullcontext(address or DEFAULT_ADDRESS)
    options = ConnectionOptions(
        api_key=token, tls=credentials(tls, ca, cert, key), connect_timeout=1
    )
    message = _message(words)
    if message is not None and not (message.strip() or attach or reset):
        raise click.UsageError("the message is empty")

    configure_logging(logging.WARNING)
    try:
        code = uvloop.run(_chat(server, options, session, message, list(attach), reset))
    except asyncio.CancelledError:
        code = INTERRUPTED
    raise SystemExit(code)


async def _chat(
    server: AbstractAsyncContextManager[str],
    options: ConnectionOptions,
    session: str,
    message: str | None,
    files: list[Path],
    reset: bool,
) -> int:
    leaving = _cancel_on_signals()
    keyboard = None
    if sys.stdin.isatty() and (message is None or sys.stderr.isatty()):
        from golemd_server.cli.keyboard import Keyboard

        keyboard = Keyboard()
    async with server as address, _client(address, options) as client:
        try:
            assistant = await client.get_assistant()
            dialogue = Dialogue(client, session, keyboard)
            blob_ids = [await dialogue.upload(file) for file in files]
            if message is not None or keyboard is None:
                return await dialogue.send(message or "", blob_ids, reset=reset)
            if reset:
                await dialogue.send("", blob_ids, reset=True)
        except CallError as error:
            raise GolemError(explained(error, address)) from None
        from golemd_server.cli.interactive import converse

        about = f"{assistant.name} ({assistant.model or assistant.engine}), session {session}"
        dialogue.display.note("assistant", about)
        await converse(dialogue, keyboard, blob_ids, leaving)
        return INTERRUPTED if leaving.is_set() else 0


def _cancel_on_signals() -> asyncio.Event:
    """Each signal cancels this task. The event is set by those that mean "leave" too."""
    task, leaving = asyncio.current_task(), asyncio.Event()

    def on_signal(number: signal.Signals) -> None:
        assert task is not None
        task.cancel()
        if number != signal.SIGINT:
            leaving.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    return leaving


def _refuse_a_target_as_message(words: tuple[str, ...]) -> None:
    first = words[0] if words else ""
    if re.fullmatch(r"(localhost|[\w-]+\.[\w.-]+|\[[\w:]+\]):\d+|unix:\S+", first):
        raise click.UsageError(f"to connect to {first}, put --address before it")
    if re.fullmatch(r"\S{1,255}", first) and Path(first, "golem.yaml").exists():
        raise click.UsageError(f"to use the assistant in {first}, put --dir before it")


def _message(words: tuple[str, ...]) -> str | None:
    """None means that the user will type messages."""
    if not words:
        return None if sys.stdin.isatty() else _standard_input()
    typed = " ".join(word for word in words if word != "-")
    piped = _standard_input() if "-" in words else ""
    return "\n\n".join(filter(None, [typed, piped]))


def _standard_input() -> str:
    data = sys.stdin.buffer.read(limits.MESSAGE_BYTES + 1)
    if len(data) > limits.MESSAGE_BYTES:
        raise too_large("the message", limits.MESSAGE_BYTES)
    try:
        return data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise GolemError("standard input is not UTF-8 text: send a file with --attach") from None


def _client(address: str, options: ConnectionOptions) -> Client:
    if address.startswith("unix:"):
        options["tls"] = False  # The server never uses it there.
    try:
        return Client(address, **options)
    except ValueError as error:
        raise GolemError(str(error)) from None
