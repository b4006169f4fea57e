"""Finds the server that holds an assistant directory, or becomes it."""

import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import golemd_server
from golemd_server.directory.load import load_directory
from golemd_server.directory.server_config import AuthConfig
from golemd_server.errors import SetupError
from golemd_server.rpc.advert import advertised

log = logging.getLogger(__name__)


@asynccontextmanager
async def holder_of(directory: Path) -> AsyncIterator[str]:
    """Gives the address to talk to."""
    # This comes before the config is read, as the holder may have keys that this shell lacks.
    if address := advertised(directory / ".golem"):
        yield address
        return
    assistant = golemd_server.create_assistant(directory)
    for warning in assistant.directory.warnings:
        log.warning("%s", warning)
    # Only its owner can enter this folder. A socket's whole path must be under 104 bytes.
    parent = None if len(tempfile.gettempdir().encode()) < 70 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="golemd-", dir=parent) as folder:
        server = await golemd_server.start_server(assistant, listen=f"unix:{folder}/socket")
        try:
            yield server.address
        except BaseException:
            await server.stop(grace=0)
            raise
        await server.stop()


def client_token(directory: Path) -> str | None:
    """The first unconfined client token in golem.yaml: whoever can read it may use it."""
    with suppress(SetupError):
        auth = load_directory(directory).config.auth
        if isinstance(auth, AuthConfig):
            usable = [entry for entry in auth.tokens if entry.role == "client" and not entry.user]
            return usable[0].token if usable else None
    return None
