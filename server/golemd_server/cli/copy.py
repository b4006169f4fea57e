"""`golemd copy`."""

import asyncio
from pathlib import Path

import click

from golemd_server.cli.options import directory_option
from golemd_server.directory.load import load_directory
from golemd_server.errors import SetupError
from golemd_server.journal import transfer
from golemd_server.journal.postgres import Postgres


@click.command()
@directory_option
def copy(directory: Path) -> None:
    """Copy the SQLite store into the PostgreSQL that golem.yaml names."""
    assistant = load_directory(directory)
    if not assistant.config.database:
        raise SetupError("golem.yaml names no database to copy to: set database: postgresql://…")
    count = asyncio.run(_copy(assistant.state, assistant.config.database))
    sessions = "1 session" if count == 1 else f"{count:,} sessions"
    print(f"Copied {sessions}. The SQLite store in {assistant.state} is left as it was.")


async def _copy(folder: Path, url: str) -> int:
    target = await Postgres.open(url)
    try:
        return await transfer.copy(folder, target)
    finally:
        await target.close()
