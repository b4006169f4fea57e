"""The prompt of `golemd chat`."""

import asyncio
import os
from pathlib import Path

from golemd import CallError
from golemd_server.cli.dialogue import Dialogue
from golemd_server.cli.keyboard import Keyboard
from golemd_server.errors import GolemError

HELP = "/attach FILE, /reset, /exit. Ctrl-C cancels a reply and Ctrl-D leaves."


async def converse(
    dialogue: Dialogue, keyboard: Keyboard, blob_ids: list[str], leaving: asyncio.Event
) -> None:
    """Takes messages until the user leaves. `blob_ids` go with the first."""
    dialogue.display.note("commands", HELP)
    while not leaving.is_set() and (line := await keyboard.message()) is not None:
        try:
            match line.strip().split(maxsplit=1):
                case []:
                    pass
                case ["/exit" | "/quit"]:
                    return
                case ["/reset"]:
                    await dialogue.send("", blob_ids, reset=True)
                    dialogue.display.note("reset", "the session's history is erased")
                case ["/attach", name]:
                    blob_ids.append(await dialogue.upload(_typed_path(name)))
                    dialogue.display.note("attached", f"{name} goes with the next message")
                case [word] if word.startswith("/") and word[1:].isalpha():
                    dialogue.display.note("commands", HELP)
                case _:
                    await dialogue.send(line, blob_ids)
                    blob_ids = []
        except (CallError, GolemError) as error:
            dialogue.display.note("error", str(error), "red")


def _typed_path(name: str) -> Path:
    """A file that is dropped on a terminal arrives quoted, or with its spaces escaped."""
    name = name.strip("'\"").replace("\\ ", " ")
    return Path(os.path.expanduser(name))  # noqa: PTH111 Path's own raises for an unknown ~user.
